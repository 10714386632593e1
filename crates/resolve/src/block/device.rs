//! One device's requests, from queue to completion.

use super::appends;
use super::depth::{Depth, OVERDUE};
use super::endings::Endings;
use super::flushes::{self, Flushes};
use super::gaps::Gaps;
use super::in_flight::{InFlight, Rank};
use super::pending::{self, Pending, Step};
use super::pieces::Pieces;
use super::twins::{Pace, Standing};
use iotape_model::block_flags::{FUA, PASSTHROUGH, PREFLUSH};
use iotape_model::{BlockEvent, BlockOp, BlockRequest, Device, Errno, Nanos, Queued, Sector};

/// More unfinished requests than this mean that the trace lacks their completions.
pub const MOST_IN_FLIGHT: usize = 1 << 16;
/// A completion that follows from another event comes sooner than this after it.
const PROMPTLY: Nanos = Nanos(100_000_000);

type Sink<'a> = &'a mut dyn FnMut(&BlockRequest);

#[derive(Default)]
pub struct DeviceQueue {
    device: Device,
    first_event: Nanos,
    pub pieces: Pieces,
    issued: InFlight,
    flushes: Flushes,
    /// Writes whose data is done, and that wait for a flush in place of FUA.
    unflushed: Endings,
    /// Issued requests that have had a completion without a length.
    lengthless: Endings,
    depth: Depth,
    gaps: Gaps,
    /// Where the last read or write that was issued ends.
    head: Option<Sector>,
    has_issues: bool,
    /// The latest start of a request that completed. Without any, there is no depth.
    latest_completed: Option<Nanos>,
}

/// Whether the event is about a flush alone. Such a bio is an empty write.
fn is_flush(step: Step) -> bool {
    let block = step.block;
    let empty_write = block.bytes == 0 && block.op == BlockOp::Write;
    !step.has(PASSTHROUGH) && (block.op == BlockOp::Flush || empty_write)
}

/// The rank of a request for an event that names all of it.
fn by_size(step: Step) -> impl Fn(&InFlight, &Pending) -> Rank {
    move |_, request| Rank { misfit: request.bytes != step.bytes(), preference: 0 }
}

impl DeviceQueue {
    pub fn new(device: Device, first_event: Nanos) -> DeviceQueue {
        DeviceQueue { device, first_event, ..DeviceQueue::default() }
    }

    pub fn queue(&mut self, step: Step, part: Queued) {
        if is_flush(step) {
            return self.flushes.queue(step, part);
        }
        if step.has(PREFLUSH) {
            self.flushes.await_flush(step, &part);
        }
        self.pieces.queue(step, part);
    }

    pub fn allocate(&mut self, step: Step) {
        if is_flush(step) {
            if let Some(bio) = self.flushes.waiting.newest(flushes::PLACE) {
                bio.allocated.get_or_insert(step.time);
            }
            return;
        }
        self.pieces.allocate(step);
    }

    pub fn insert(&mut self, step: Step) {
        if !is_flush(step) {
            self.pieces.insert(step);
        }
    }

    pub fn issue(&mut self, step: Step) {
        self.has_issues |= !step.has(PASSTHROUGH);
        let mut request = if is_flush(step) {
            self.flushes.issue(step, &mut self.issued)
        } else {
            let mut request = self.pieces.gather(step).unwrap_or_else(|| step.pending());
            if request.requeues == 0 {
                self.seek(&mut request);
            }
            self.flushes.forget_write(request.sector);
            request
        };
        let (ticket, depth) = self.depth.enter(step.time, request.op, step.last_loss);
        (request.issued, request.depth) = (Some(step.time), Some(depth));
        (request.ticket, request.standing) = (Some(ticket), Standing::since(step.time));
        self.issued.put(request);
    }

    fn flush_pace(&self) -> Option<Pace> {
        self.issued.twins.pace(BlockOp::Flush)
    }

    pub fn requeue(&mut self, step: Step) {
        let place = if is_flush(step) { flushes::PLACE } else { step.place() };
        // A driver hands a request back at once, so of several twins it is the latest.
        let request = self.take_lengthless(place).or_else(|| self.issued.take_newest(place));
        let Some(mut request) = request else { return };
        request.ticket.take().map(|ticket| self.depth.leave(ticket));
        request.requeues = request.requeues.saturating_add(1);
        request.standing = Standing::since(step.time);
        if is_flush(step) {
            self.flushes.last_seen = step.time;
            self.flushes.waiting.put(request);
        } else {
            self.pieces.waiting.put(request);
        }
    }

    /// Takes back a request whose completion without a length turns out not to have been its end.
    fn take_lengthless(&mut self, place: (BlockOp, Sector)) -> Option<Box<Pending>> {
        let mut request = self.lengthless.take(place)?;
        request.completed = None;
        Some(Box::new(request))
    }

    pub fn complete(&mut self, step: Step, sink: Sink) {
        self.latest_completed.get_or_insert_default();
        let is_old_flush = self.flushes.issued_as_write && self.issued.has(flushes::PLACE);
        if is_flush(step) && (step.block.op == BlockOp::Flush || is_old_flush) {
            self.complete_flush(step, sink);
        } else if step.block.bytes > 0 || step.has(PASSTHROUGH) {
            self.flushes.has_just_ended = false;
            self.complete_range(step, sink);
        } else {
            self.complete_empty(step, sink);
        }
        while let Some(request) = self.lengthless.take_before(step.time - PROMPTLY) {
            sink(&request);
        }
        if self.unflushed.is_empty() {
            return;
        }
        // A write's last completion is missing if it has not come promptly after the flush.
        let flushed = self.flushes.last_seen;
        let is_settled = step.time - flushed > PROMPTLY && !self.issued.has(flushes::PLACE);
        let until = if is_settled { flushed } else { Nanos::ZERO };
        while let Some(write) = self.unflushed.take_before(until) {
            sink(&write);
        }
    }

    fn complete_flush(&mut self, step: Step, sink: Sink) {
        let found = self.flushes.find(step, &mut self.issued);
        let request = match found.and_then(|found| self.issued.claim(found)) {
            Some(request) => request,
            None => {
                // Who came while it was at the device waits for the next.
                let pace = self.flush_pace();
                let issued = step.time - Nanos(pace.map_or(0, |pace| pace.mean));
                self.flushes.serve(step, issued, pace)
            }
        };
        self.flushes.end(step, &request, &mut self.issued);
        sink(&self.finish(step, request));
    }

    fn complete_range(&mut self, step: Step, sink: Sink) {
        let place = step.place();
        let issued = self.take_issued(step).or_else(|| self.take_lengthless(place));
        // An append that was issued comes before one of the same length that still waits.
        let issued = issued.or_else(|| self.pieces.has_appends.then(|| self.take_append(step))?);
        let mut request = match issued {
            Some(request) => request,
            None => match self.complete_unissued(step) {
                // It was told not to wait for a free request, and its owner will queue it again.
                _ if step.block.error == Errno::EAGAIN.0 => return,
                Some(request) => request,
                // An empty completion of something unknown says nothing.
                None if step.block.bytes == 0 => return,
                None => self.take_append(step).unwrap_or_else(|| {
                    let mut request = step.pending();
                    if !self.has_issues {
                        self.seek(&mut request);
                    }
                    request
                }),
            },
        };
        // The driver finished only the start of it.
        if request.issued.is_some()
            && let Some(mut rest) = request.cut(step.bytes())
        {
            (rest.seek, rest.depth, request.ticket) = (None, None, None);
            self.issued.put(rest);
        }
        request.bytes = request.bytes.max(step.bytes());
        let request = self.finish(step, request);
        if request.issued.is_none() || request.flags & FUA == 0 || step.has(FUA) {
            return sink(&request);
        }
        if let Some(owner) = request.parts.first() {
            self.flushes.await_flush(step, owner);
        }
        // An earlier write of the sector has had its flush, and lacks only its last completion.
        if let Some(earlier) = self.unflushed.take_if(place, self.flushes.last_seen) {
            sink(&earlier);
        }
        self.unflushed.hold(*request);
    }

    /// A completion without a length: the last of a request that needed a flush, or the only one
    /// on a device that reports no lengths, as md's RAID 5 and 6 do.
    fn complete_empty(&mut self, step: Step, sink: Sink) {
        let (op, sector) = step.place();
        if let Some(mut write) = self.unflushed.take((op, sector)) {
            self.flushes.forget_write(sector);
            write.data_done = write.completed.replace(step.time);
            write.error = write.error.max(step.block.error);
            return sink(&write);
        }
        let is_command = |it: &InFlight| op == BlockOp::Other && it.has((op, sector));
        if is_command(&self.issued) || is_command(&self.pieces.waiting) {
            return self.complete_range(step, sink);
        }
        if op == BlockOp::Write && self.flushes.has_just_ended {
            return;
        }
        // blktrace gives a read without a length no direction.
        let op = if op == BlockOp::Other { BlockOp::Read } else { op };
        let any = |_: &InFlight, _: &Pending| Rank::default();
        if self.has_issues || self.flushes.are_requests {
            let found = self.issued.find(step, (op, sector), any).filter(|it| !it.is_passed_over);
            if let Some(request) = found.and_then(|found| self.issued.claim(found)) {
                let request = self.finish(step, request);
                return self.lengthless.hold(*request);
            }
            if self.flushes.are_requests {
                return;
            }
        }
        let may_be_flush = op == BlockOp::Write && self.flushes.waiting.len() > 0;
        let is_data = !(self.has_issues || may_be_flush && sector == Sector(0));
        let found = is_data.then(|| self.pieces.waiting.find(step, (op, sector), any)).flatten();
        if let Some(bytes) = found.and_then(|found| Some(self.pieces.waiting.get(found.key)?.bytes))
        {
            let block = BlockEvent { op, bytes: bytes as u32, ..step.block.clone() };
            self.complete_range(Step { block: &block, ..step }, sink);
        } else if may_be_flush {
            let bios = &mut self.flushes.waiting;
            let found = bios.find(step, flushes::PLACE, any);
            let Some(bio) = found.and_then(|found| bios.claim(found)) else { return };
            bios.twins.learn(BlockOp::Flush, step.time - bio.start());
            sink(&self.finish(step, bio));
        }
    }

    /// Gives a request its completion, and learns from it how long the device takes.
    fn finish(&mut self, step: Step, mut request: Box<Pending>) -> Box<Pending> {
        (request.completed, request.error) = (Some(step.time), step.block.error);
        let (op, start) = (request.op, request.start());
        let mut is_typical = !request.standing.is_passed_over();
        if let Some(ticket) = request.ticket.take() {
            is_typical &= self.depth.leave(ticket) || self.depth.is_sound();
            // Those that it shows to have ended unseen were counted in its own depth.
            let mut gone = self.depth.overtake(ticket, op, step.time, &self.issued.twins);
            for twin in self.issued.passed_over.drain(..) {
                gone += u32::from(self.depth.write_off(twin));
            }
            request.depth = request.depth.map(|depth| depth.saturating_sub(gone).max(1));
        }
        match request.issued {
            Some(issued) if is_typical => self.issued.twins.learn(op, step.time - issued),
            Some(_) => {}
            None if !self.has_issues || op == BlockOp::Other => {}
            None => {
                let is_cut_short = request.parts.is_empty() && !self.is_overdue(self.first_event);
                self.gaps.without_issue += u64::from(!is_cut_short);
            }
        }
        if is_typical && !request.parts.is_empty() {
            self.pieces.waiting.twins.learn(op, step.time - start);
        }
        if start < step.time {
            self.latest_completed = self.latest_completed.max(Some(start));
        }
        request
    }

    /// Whether what began at `start` should have completed, to judge by the requests that did.
    fn is_overdue(&self, start: Nanos) -> bool {
        let slowest = self.pieces.waiting.twins.slowest().max(self.issued.twins.slowest());
        let latest = self.latest_completed.unwrap_or_default();
        slowest.is_some_and(|slowest| (latest - start).0 > slowest.saturating_mul(OVERDUE))
    }

    #[inline]
    fn take_issued(&mut self, step: Step) -> Option<Box<Pending>> {
        let place = step.place();
        let found = self.issued.find(step, place, by_size(step))?;
        // A request that lacks its issue is likelier than one that returns after so long.
        if found.is_passed_over && self.pieces.waiting.has(place) {
            let standing = self.issued.get(found.key)?.standing;
            if !self.issued.twins.expects_back(step, place.0, standing) {
                return None;
            }
        }
        self.issued.claim(found)
    }

    /// Takes the issued zone append that has landed where the completion says.
    fn take_append(&mut self, step: Step) -> Option<Box<Pending>> {
        let is_sound = self.gaps.without_issue == 0;
        let found = appends::find(step, &mut self.issued, is_sound)?;
        let mut request = self.issued.claim(found)?;
        self.pieces.has_appends = true;
        request.move_to(step.block.sector);
        Some(request)
    }

    fn complete_unissued(&mut self, step: Step) -> Option<Box<Pending>> {
        let mut request = self.pieces.gather_unissued(step)?;
        self.flushes.forget_write(request.sector);
        if request.issued.is_none() {
            self.seek(&mut request);
        }
        Some(request)
    }

    fn seek(&mut self, request: &mut Pending) {
        if matches!(request.op, BlockOp::Read | BlockOp::Write) {
            let from = self.head.replace(request.end());
            request.seek = from.map(|from| request.sector.0.wrapping_sub(from.0) as i64);
        }
    }

    /// Passes on the requests that will have no completion. When there are too many in flight,
    /// that is the older half, so memory stays flat.
    #[inline]
    pub fn shed(&mut self, sink: Sink) {
        for stage in [&mut self.pieces.waiting, &mut self.issued, &mut self.flushes.waiting] {
            while let Some(mut request) = stage.abandoned.pop() {
                request.ticket.take().map(|ticket| self.depth.write_off(ticket));
                self.gaps.without_completion += 1;
                sink(&request);
            }
        }
        if self.pieces.waiting.len() + self.issued.len() + self.flushes.waiting.len()
            > MOST_IN_FLIGHT
        {
            let starts = self.pieces.waiting.starts().chain(self.issued.starts());
            let mut starts: Vec<Nanos> = starts.chain(self.flushes.waiting.starts()).collect();
            let middle = starts.len() / 2;
            let until = *starts.select_nth_unstable(middle).1;
            let (taken, explained) = self.give_up(until);
            self.gaps.shed += taken.len() as u64 - explained;
            taken.iter().for_each(sink);
        }
    }

    pub fn drain(&mut self) -> Vec<BlockRequest> {
        let held = self.unflushed.drain().chain(self.lengthless.drain());
        let mut rest: Vec<BlockRequest> = held.map(|held| held.request).collect();
        rest.extend(self.give_up(Nanos(u64::MAX)).0);
        rest
    }

    /// Takes the requests that started by `until`, and counts those whose completions are missing.
    fn give_up(&mut self, until: Nanos) -> (Vec<BlockRequest>, u64) {
        let mut taken = pending::merge_as_told(self.pieces.waiting.take_until(until));
        taken.extend(self.issued.take_until(until));
        taken.extend(self.flushes.waiting.take_until(until));
        let mut missing = 0;
        for request in &mut taken {
            request.ticket.take().map(|ticket| self.depth.write_off(ticket));
            if self.latest_completed.is_none() {
                request.depth = None;
            } else if request.standing.is_passed_over() || self.is_overdue(request.start()) {
                missing += 1;
            }
        }
        self.gaps.without_completion += missing;
        let mut taken: Vec<_> = taken.into_iter().map(|pending| pending.request).collect();
        taken.sort_by_key(BlockRequest::start);
        (taken, missing)
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        // A trace that was recorded without completions lacks nothing.
        self.gaps.warnings(self.device).filter(|_| self.latest_completed.is_some())
    }
}
