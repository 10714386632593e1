//! Who waits for a flush of a device's cache.
//!
//! The kernel issues one flush for all who want one: empty flush bios, writes that ask for a flush
//! first, and FUA writes on a device without FUA. Afterwards it reports an empty completion for
//! each of them, which is no request.

use super::device::MOST_IN_FLIGHT;
use super::in_flight::{Found, InFlight, Rank};
use super::pending::{Pending, Step};
use super::twins::Pace;
use iotape_model::{BlockOp, Nanos, Queued, Sector};
use std::collections::BTreeMap;

/// Where every flush is filed.
pub const PLACE: (BlockOp, Sector) = (BlockOp::Flush, Sector(0));
/// An idle device gets a flush sooner than this after it is asked for.
const LONGEST_DELAY: Nanos = Nanos(1_000_000_000);

#[derive(Default)]
pub struct Flushes {
    /// Empty flush bios that no flush has served yet.
    pub waiting: InFlight,
    /// The writes that need the next flush, by their first sectors.
    writes: BTreeMap<Sector, Queued>,
    /// The latest issue or completion of a flush.
    pub last_seen: Nanos,
    /// Old kernels issue a flush as an empty write, and complete it as one.
    pub issued_as_write: bool,
    /// Whether the trace shows flushes themselves, which a stacked device does not have.
    pub are_requests: bool,
    /// Whether the latest completion was a flush's, so that its waiters' empty ones are due.
    pub has_just_ended: bool,
    /// Whether a flush has completed on another CPU than issued it. Where none does, each CPU has
    /// a hardware queue of its own.
    change_cpu: bool,
    /// How often a flush has completed while a later one was at the device.
    overlaps: u64,
}

/// The flush that this event describes.
pub fn flush(step: Step) -> Box<Pending> {
    let mut flush = step.pending();
    (flush.op, flush.sector) = PLACE;
    flush.bytes = 0;
    flush
}

impl Flushes {
    pub fn queue(&mut self, step: Step, part: Queued) {
        let mut bio = flush(step);
        bio.parts.push(part);
        self.waiting.put(bio);
    }

    /// Notes that a write needs a flush from now on.
    pub fn await_flush(&mut self, step: Step, write: &Queued) {
        // So many can only be in a trace that shows no flushes to give them to.
        if self.writes.len() == MOST_IN_FLIGHT {
            self.writes.clear();
        }
        self.writes.insert(write.sector, Queued { time: step.time, bytes: 0, ..write.clone() });
    }

    /// A write that goes on its way no longer waits for a flush.
    #[inline]
    pub fn forget_write(&mut self, sector: Sector) {
        self.writes.remove(&sector);
    }

    /// The flush that `step` issues. A hardware queue has one at a time, so an earlier one from
    /// the same CPU has ended.
    pub fn issue(&mut self, step: Step, issued: &mut InFlight) -> Box<Pending> {
        self.are_requests = true;
        self.issued_as_write = step.block.op == BlockOp::Write;
        issued.pass_over_latest(PLACE, |earlier| earlier.cpu == Some(step.block.cpu));
        let mut flush = self.serve(step, step.time, issued.twins.pace(BlockOp::Flush));
        flush.cpu = Some(step.block.cpu);
        flush
    }

    /// The issued flush that `step` completes; `None` if its issue is missing.
    pub fn find(&self, step: Step, issued: &mut InFlight) -> Option<Found> {
        let goes_by_cpu = !self.change_cpu || self.overlaps >= 2;
        let is_own = |issued: &InFlight, flush: &Pending| {
            flush.cpu == Some(step.block.cpu)
                && !flush.standing.is_passed_over()
                && issued.twins.is_plausible(step, BlockOp::Flush, flush.standing)
        };
        let found = issued.find(step, PLACE, |issued, flush| Rank {
            misfit: goes_by_cpu && !is_own(issued, flush),
            preference: 0,
        })?;
        let standing = issued.get(found.key)?.standing;
        // With several hardware queues, someone is nearly always waiting for the next flush.
        let may_be_back =
            self.overlaps >= 2 || issued.twins.expects_back(step, BlockOp::Flush, standing);
        let has_ended = found.is_passed_over && !may_be_back;
        (!(has_ended && self.has_waiters())).then_some(found)
    }

    /// Notes the completion of `flush`.
    pub fn end(&mut self, step: Step, flush: &Pending, issued: &mut InFlight) {
        let later = issued.newest(PLACE).filter(|other| other.issued > flush.issued);
        self.overlaps += u64::from(flush.issued.is_some() && later.is_some());
        (self.are_requests, self.has_just_ended, self.last_seen) = (true, true, step.time);
        self.change_cpu |= flush.cpu.is_some_and(|cpu| cpu != step.block.cpu);
    }

    /// One flush for all who waited at `until`, or else for the first.
    ///
    /// A waiter is left out if its own flush has passed unseen: no flush has been seen since it
    /// came, and either its thread has asked again, or it has waited far too long.
    pub fn serve(&mut self, step: Step, until: Nanos, pace: Option<Pace>) -> Box<Pending> {
        let bio_starts = self.waiting.starts();
        let first = bio_starts.chain(self.writes.values().map(|write| write.time)).min();
        let until = first.map_or(until, |first| first.max(until));
        let mut bios: Vec<Pending> = self.waiting.take_until(until).collect();
        let writes = self.writes.extract_if(.., |_, write| write.time <= until);
        let mut parts: Vec<Queued> = writes.map(|(_, write)| write).collect();
        let seen = std::mem::replace(&mut self.last_seen, step.time);
        if bios.len() + parts.len() > 1 {
            let all = bios.iter().flat_map(|bio| &bio.parts).chain(&parts);
            let mut latest = foldhash::HashMap::default();
            let mut newest = Nanos::ZERO;
            for part in all {
                let of_thread = latest.entry(part.tid).or_insert(part.time);
                (*of_thread, newest) = (part.time.max(*of_thread), part.time.max(newest));
            }
            let is_stale = |part: &Queued| {
                let asked_again = latest[&part.tid] - part.time;
                let had_time = pace.is_some_and(|pace| asked_again.0 > pace.fastest);
                part.time >= seen && (had_time || newest - part.time > LONGEST_DELAY)
            };
            parts.retain(|part| !is_stale(part));
            let stale = bios.extract_if(.., |bio| bio.parts.first().is_some_and(is_stale));
            self.waiting.abandoned.extend(stale);
        }
        let mut bios = bios.into_iter();
        let mut request = bios.next().map_or_else(|| flush(step), Box::new);
        request.parts.extend(bios.flat_map(|other| other.request.parts));
        request.parts.append(&mut parts);
        request.parts.sort_by_key(|part| part.time);
        request
    }

    pub fn has_waiters(&self) -> bool {
        self.waiting.len() + self.writes.len() > 0
    }
}
