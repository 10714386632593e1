//! Flushes of a device's cache, and who waited for them.
//!
//! The kernel issues one flush for all who want one: empty flush bios, writes that ask for a flush
//! first, and FUA writes on a device without FUA. Afterwards it reports an empty completion for
//! each of them, which is no request.

use super::in_flight::Step;
use iotape_model::{BlockOp, BlockRequest, Nanos, Queued, Sector};
use std::collections::VecDeque;

/// How many writes can be remembered as the cause of the next flush.
const MOST_WRITES: usize = 256;

#[derive(Default)]
pub struct Flushes {
    /// Empty flush bios that no flush has served yet.
    waiting: VecDeque<BlockRequest>,
    /// The writes that need the next flush.
    writes: VecDeque<Queued>,
    issued: VecDeque<BlockRequest>,
    /// Old kernels issue a flush as an empty write, and complete it as one.
    issued_as_write: bool,
    /// Whether the device has a driver's queue, and so issues its flushes.
    has_requests: bool,
    /// Whether the trace shows flushes themselves complete.
    has_completions: bool,
}

fn flush(step: Step) -> BlockRequest {
    BlockRequest { op: BlockOp::Flush, sector: Sector(0), bytes: 0, ..step.request() }
}

impl Flushes {
    pub fn len(&self) -> usize {
        self.waiting.len() + self.issued.len()
    }

    pub fn at_device(&self) -> usize {
        self.issued.len()
    }

    pub fn queue(&mut self, step: Step, part: Queued) {
        self.waiting.push_back(BlockRequest { parts: vec![part], ..flush(step) });
    }

    pub fn allocate(&mut self, step: Step) {
        if let Some(request) = self.waiting.back_mut() {
            request.allocated.get_or_insert(step.time);
        }
    }

    /// Notes that a write needs a flush from now on.
    pub fn precede(&mut self, step: Step, write: &Queued) {
        if self.writes.len() == MOST_WRITES {
            self.writes.pop_front();
        }
        self.writes.push_back(Queued { time: step.time, bytes: 0, ..write.clone() });
    }

    /// Notes that a write that just completed needs a flush in place of FUA.
    pub fn follow(&mut self, step: Step, write: &BlockRequest) {
        if let Some(owner) = write.parts.first() {
            self.precede(step, owner);
        }
    }

    /// A write that goes on its way no longer waits for a flush.
    pub fn forget_write(&mut self, sector: Sector) {
        self.writes.retain(|write| write.sector != sector);
    }

    pub fn issue(&mut self, step: Step, depth: Option<u32>) {
        self.has_requests = true;
        self.issued_as_write = step.block.op == BlockOp::Write;
        let mut request = self.serve(step);
        (request.issued, request.depth) = (Some(step.time), depth);
        self.issued.push_back(request);
    }

    /// One flush for all who wait.
    fn serve(&mut self, step: Step) -> BlockRequest {
        let mut request = self.waiting.pop_front().unwrap_or_else(|| flush(step));
        request.parts.extend(self.waiting.drain(..).flat_map(|other| other.parts));
        request.parts.extend(self.writes.drain(..));
        request.parts.sort_by_key(|part| part.time);
        request
    }

    pub fn requeue(&mut self) {
        if let Some(mut request) = self.issued.pop_back() {
            request.requeues = request.requeues.saturating_add(1);
            self.waiting.push_front(request);
        }
    }

    pub fn complete(&mut self, step: Step, sink: &mut impl FnMut(&BlockRequest)) {
        let request = if step.block.op == BlockOp::Flush {
            self.has_completions = true;
            self.take_issued(step, sink).or_else(|| Some(self.serve(step)))
        } else if self.issued_as_write {
            self.take_issued(step, sink)
        } else if self.has_requests || self.has_completions {
            None
        } else {
            self.waiting.pop_front()
        };
        if let Some(request) = request {
            sink(&BlockRequest { completed: Some(step.time), error: step.block.error, ..request });
        }
    }

    /// The oldest flush at the device. One from before a loss gives way to a later one.
    fn take_issued(
        &mut self,
        step: Step,
        sink: &mut impl FnMut(&BlockRequest),
    ) -> Option<BlockRequest> {
        loop {
            let request = self.issued.pop_front()?;
            if self.issued.is_empty() || request.issued >= Some(step.last_loss) {
                return Some(request);
            }
            sink(&request);
        }
    }

    pub fn starts(&self) -> impl Iterator<Item = Nanos> {
        self.waiting.iter().chain(&self.issued).map(BlockRequest::start)
    }

    pub fn take_until(&mut self, time: Nanos) -> Vec<BlockRequest> {
        let mut taken = Vec::new();
        for list in [&mut self.waiting, &mut self.issued] {
            let (old, young): (VecDeque<_>, _) =
                list.drain(..).partition(|request| request.start() <= time);
            *list = young;
            taken.extend(old);
        }
        taken
    }
}
