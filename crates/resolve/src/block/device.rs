//! One device's requests, from queue to completion.

use super::flushes::Flushes;
use super::in_flight::{InFlight, Key, Step, cut, end, join};
use iotape_model::block_flags::{FUA, PASSTHROUGH, PREFLUSH};
use iotape_model::{BlockOp, BlockRequest, Nanos, Queued, Sector};

/// More unfinished requests than this mean that the trace lacks their completions.
pub const MOST_IN_FLIGHT: usize = 1 << 16;

#[derive(Default)]
pub struct DeviceQueue {
    /// Not yet with the driver.
    waiting: InFlight,
    issued: InFlight,
    flushes: Flushes,
    /// Where the last read or write that was issued ends.
    head: Option<Sector>,
    /// Without completions, the number of issued requests is not a depth.
    has_completions: bool,
    /// The latest loss of events, and how many requests from before it are still in `issued`.
    doubtful: (Nanos, usize),
}

/// Whether the event is about a flush alone. Such a bio is an empty write.
fn is_flush(step: Step) -> bool {
    let block = step.block;
    let empty_write = block.bytes == 0 && block.op == BlockOp::Write;
    block.flags & PASSTHROUGH == 0 && (block.op == BlockOp::Flush || empty_write)
}

impl DeviceQueue {
    pub fn queue(&mut self, step: Step, part: Queued) {
        if is_flush(step) {
            return self.flushes.queue(step, part);
        }
        if step.block.flags & PREFLUSH != 0 {
            self.flushes.precede(step, &part);
        }
        self.waiting.put(Box::new(BlockRequest { parts: vec![part], ..step.request() }));
    }

    pub fn allocate(&mut self, step: Step) {
        if is_flush(step) {
            return self.flushes.allocate(step);
        }
        // A passed-through command is not described yet, so nothing later could be matched to it.
        if step.block.bytes > 0
            && let Some(key) = self.reach(step, |request| request.allocated.is_some())
        {
            self.waiting.cut(key, step.block.bytes.into());
            if let Some(request) = self.waiting.get(key) {
                request.allocated.get_or_insert(step.time);
            }
        }
    }

    pub fn insert(&mut self, step: Step) {
        if is_flush(step) {
            return;
        }
        let key = self.reach(step, |request| request.inserted.is_some());
        let key = key.unwrap_or_else(|| self.waiting.put(Box::new(step.request())));
        if let Some(request) = self.waiting.get(key) {
            request.inserted.get_or_insert(step.time);
        }
    }

    pub fn split(&mut self, step: Step, at: Sector) {
        let spans = |request: &BlockRequest| request.allocated.is_none() && end(request) > at;
        if let Some(key) = self.waiting.find_before(step.block.op, at, spans) {
            self.waiting.cut(key, (at.0 - key.1.0) * 512);
        }
    }

    pub fn issue(&mut self, step: Step) {
        let depth = Some(self.depth(step) + 1);
        if is_flush(step) {
            return self.flushes.issue(step, depth);
        }
        let mut request = self.gather(step).unwrap_or_else(|| Box::new(step.request()));
        request.issued = Some(step.time);
        request.depth = depth;
        if request.requeues == 0 {
            self.seek(&mut request);
        }
        self.flushes.forget_write(request.sector);
        self.issued.put(request);
    }

    pub fn requeue(&mut self, step: Step) {
        if is_flush(step) {
            return self.flushes.requeue();
        }
        if let Some(mut request) = self.take_issued(step) {
            request.requeues = request.requeues.saturating_add(1);
            self.waiting.put(request);
        }
    }

    pub fn complete(&mut self, step: Step, sink: &mut impl FnMut(&BlockRequest)) {
        self.has_completions = true;
        if is_flush(step) {
            return self.flushes.complete(step, sink);
        }
        // Only a command can be done without having moved anything.
        if step.block.bytes == 0 && step.request().op != BlockOp::Other {
            return;
        }
        let mut request = match self.take_issued(step) {
            Some(mut request) => {
                // The driver finished only the start of it.
                if let Some(mut rest) = cut(&mut request, step.block.bytes.into()) {
                    (rest.seek, rest.depth) = (None, None);
                    self.doubtful.1 += usize::from(rest.issued < Some(self.doubtful.0));
                    self.issued.put(rest);
                }
                request.bytes = request.bytes.max(step.block.bytes.into());
                if request.flags & FUA != 0 && step.block.flags & FUA == 0 {
                    self.flushes.follow(step, &request);
                }
                request
            }
            None => match self.complete_unissued(step) {
                // It was told not to wait for a free request, and its owner will queue it again.
                _ if step.block.error == iotape_model::Errno::EAGAIN.0 => return,
                Some(request) => request,
                // An empty completion of something unknown says nothing.
                None if step.block.bytes == 0 => return,
                None => Box::new(step.request()),
            },
        };
        request.completed = Some(step.time);
        request.error = step.block.error;
        sink(&request);
    }

    /// A stacked device, such as device-mapper's, completes pieces without issuing them. Of a
    /// piece that it split it may report only the last part, once all are done.
    fn complete_unissued(&mut self, step: Step) -> Option<Box<BlockRequest>> {
        let mut request = self.gather(step)?;
        self.flushes.forget_write(request.sector);
        let is_bare_part =
            |part: &BlockRequest| part.split && part.allocated.or(part.issued).is_none();
        while is_bare_part(&request) {
            let sibling = |other: &BlockRequest| {
                is_bare_part(other)
                    && other.queued() == request.queued()
                    && end(other) == request.sector
            };
            let key = self.waiting.find_before(request.op, request.sector, sibling);
            let Some(mut front) = key.and_then(|key| self.waiting.take(key)) else { break };
            join(&mut front, &mut request);
            if let [first, last] = &mut front.parts[..] {
                first.bytes = first.bytes.saturating_add(last.bytes);
                front.parts.pop();
            }
            request = front;
        }
        if request.issued.is_none() {
            self.seek(&mut request);
        }
        Some(request)
    }

    fn seek(&mut self, request: &mut BlockRequest) {
        if matches!(request.op, BlockOp::Read | BlockOp::Write) {
            let from = self.head.replace(end(request));
            request.seek = from.map(|from| request.sector.0.wrapping_sub(from.0) as i64);
        }
    }

    /// The requests at the device, less those whose completions may have been dropped.
    fn depth(&mut self, step: Step) -> u32 {
        if self.doubtful.0 != step.last_loss {
            self.doubtful = (step.last_loss, self.issued.len());
        }
        (self.issued.len().saturating_sub(self.doubtful.1) + self.flushes.at_device()) as u32
    }

    fn take_issued(&mut self, step: Step) -> Option<Box<BlockRequest>> {
        let wanted = step.request();
        let key = self.issued.find(wanted.op, wanted.sector, |request| {
            (request.issued < Some(step.last_loss), request.bytes != wanted.bytes)
        });
        let request = self.issued.take(key?)?;
        if request.issued < Some(self.doubtful.0) {
            self.doubtful.1 = self.doubtful.1.saturating_sub(1);
        }
        Some(request)
    }

    /// The waiting piece that starts where the event does, by preference one not `past` this step.
    /// A piece that merely spans that sector was split without a word, and is cut there.
    fn reach(&mut self, step: Step, past: impl Fn(&BlockRequest) -> bool) -> Option<Key> {
        let wanted = step.request();
        let rank = |request: &BlockRequest| {
            (request.start() < step.last_loss, past(request), request.bytes != wanted.bytes)
        };
        self.waiting.find(wanted.op, wanted.sector, rank).or_else(|| {
            let spans = |request: &BlockRequest| {
                request.allocated.is_none() && end(request) > wanted.sector
            };
            let key = self.waiting.find_before(wanted.op, wanted.sector, spans)?;
            self.waiting.cut(key, (wanted.sector.0 - key.1.0) * 512)
        })
    }

    /// Takes the waiting pieces that the event covers, as one request.
    fn gather(&mut self, step: Step) -> Option<Box<BlockRequest>> {
        let bytes = u64::from(step.block.bytes);
        let key = self.reach(step, |request| request.allocated.is_none())?;
        self.waiting.cut(key, bytes);
        let mut request = self.waiting.take(key)?;
        while request.bytes < bytes && request.op != BlockOp::Other {
            let missing = bytes - request.bytes;
            // A piece with a request of its own is the less likely to have been merged.
            let rank = |next: &BlockRequest| {
                (next.start() < step.last_loss, next.bytes > missing, next.allocated.is_some())
            };
            let Some(key) = self.waiting.find(request.op, end(&request), rank) else { break };
            self.waiting.cut(key, missing);
            let Some(mut next) = self.waiting.take(key) else { break };
            join(&mut request, &mut next);
        }
        request.parts.sort_by_key(|part| part.time);
        request.bytes = bytes;
        request.flags |= step.block.flags;
        Some(request)
    }

    /// Gives up on the older half of the requests when there are too many, so memory stays flat.
    pub fn shed(&mut self, sink: &mut impl FnMut(&BlockRequest)) {
        if self.waiting.len() + self.issued.len() + self.flushes.len() > MOST_IN_FLIGHT {
            let starts = self.waiting.starts().chain(self.issued.starts());
            let mut starts: Vec<Nanos> = starts.chain(self.flushes.starts()).collect();
            let middle = starts.len() / 2;
            let until = *starts.select_nth_unstable(middle).1;
            self.give_up(until).iter().for_each(sink);
        }
    }

    pub fn drain(&mut self) -> Vec<BlockRequest> {
        self.give_up(Nanos(u64::MAX))
    }

    fn give_up(&mut self, until: Nanos) -> Vec<BlockRequest> {
        let mut taken: Vec<_> = self.issued.take_until(until).collect();
        self.doubtful.1 = self.doubtful.1.saturating_sub(taken.len());
        taken.extend(self.waiting.take_until(until));
        taken.extend(self.flushes.take_until(until));
        if !self.has_completions {
            taken.iter_mut().for_each(|request| request.depth = None);
        }
        taken.sort_by_key(BlockRequest::start);
        taken
    }
}
