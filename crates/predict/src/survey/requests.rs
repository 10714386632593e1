//! What the block requests that a call waited for say about it.

use crate::demand::{Demand, Kind, flags::*};
use crate::kernel::cache::REQUEST_PAGES;
use crate::pages::{ALL, PAGE, PageSet};
use iotape_analyze::explain::{Explainer, Link, Role};
use iotape_model::{BlockOp, BlockRequest, Header, Nanos, Operation};
use std::collections::VecDeque;
use std::ops::Range;

/// The most requests that are held for calls that have not come yet.
const HELD: usize = 1 << 17;

/// Links calls to requests. A resolver that infers the starting tree holds calls back and lets
/// requests pass, so this puts them in the order of their ends again.
pub struct Linker {
    explainer: Explainer,
    early: VecDeque<BlockRequest>,
    links: Vec<Link>,
    /// The end of the latest call that made data durable.
    last_sync: Nanos,
    pub has_linked: bool,
}

impl Linker {
    pub fn new(header: &Header) -> Linker {
        let (explainer, early) = (Explainer::new(header, 0), VecDeque::new());
        Linker { explainer, early, links: Vec::new(), last_sync: Nanos::ZERO, has_linked: false }
    }

    pub fn push(&mut self, operation: &Operation) {
        let now = match *operation {
            Operation::Request(request) => {
                self.early.push_back(request.clone());
                return self.release(Nanos::ZERO);
            }
            Operation::Call(op) => op.finish,
            Operation::Fault { time, .. } => time,
            _ => Nanos::ZERO,
        };
        self.release(now);
        self.links.clear();
        self.links.extend(self.explainer.push(operation, &mut |_| {}));
        self.has_linked |= !self.links.is_empty();
    }

    fn release(&mut self, now: Nanos) {
        loop {
            let is_full = self.early.len() > HELD;
            let is_due = |next: &mut BlockRequest| is_full || next.completed <= Some(now);
            let Some(request) = self.early.pop_front_if(is_due) else { return };
            self.explainer.push(&Operation::Request(&request), &mut |_| {});
        }
    }

    /// The latest call's requests of one kind, with the pieces of a merged one together.
    fn requests(&self, op: BlockOp, role: Role) -> impl Iterator<Item = &[Link]> {
        let key = |link: &Link| (link.op, link.role, link.issued, link.completed);
        let all = self.links.chunk_by(move |a, b| key(a) == key(b));
        all.filter(move |pieces| (pieces[0].op, pieces[0].role) == (op, role))
    }

    /// Their number and bytes.
    fn total(&self, op: BlockOp, role: Role) -> (u64, u64) {
        let bytes = |pieces: &[Link]| pieces.iter().map(|piece| piece.bytes).sum::<u64>();
        self.requests(op, role).fold((0, 0), |(count, sum), one| (count + 1, sum + bytes(one)))
    }

    /// The reads of metadata that the latest call waited for one after another, and their bytes.
    pub fn lookups(&self) -> Option<(u64, u64)> {
        let (mut rounds, mut reached) = (0, Nanos::ZERO);
        for pieces in self.requests(BlockOp::Read, Role::Metadata) {
            rounds += u64::from(pieces[0].queued >= reached);
            reached = reached.max(pieces[0].completed);
        }
        (rounds > 0).then(|| (rounds, self.total(BlockOp::Read, Role::Metadata).1))
    }

    /// Adds the number of its requests to the demand of the latest call, a transfer.
    pub fn explain_transfer(&mut self, demand: &mut Demand, finish: Nanos) {
        if demand.has(DIRECT) {
            let op = if demand.kind == Kind::Read { BlockOp::Read } else { BlockOp::Write };
            demand.requests = self.total(op, Role::Data).0.try_into().unwrap_or(u32::MAX);
        }
        if demand.has(SYNCS_DATA) {
            self.last_sync = finish;
        }
    }

    /// Tells the latest call, a sync, what the model could not know: whether it needed a commit, and
    /// what it wrote beyond the `dirty` pages that the trace shows, or in more pieces.
    pub fn explain_sync(&mut self, demand: &mut Demand, during: Range<Nanos>, mut dirty: PageSet) {
        // A commit or a write that overlapped another sync may have been that one's.
        if std::mem::replace(&mut self.last_sync, during.end) > during.start
            || self.links.is_empty()
        {
            return;
        }
        let runs = std::iter::from_fn(|| dirty.take_run(&ALL, REQUEST_PAGES));
        let (runs, pages) =
            runs.fold((0, 0), |(runs, pages), run| (runs + 1, pages + run.end - run.start));
        let (requests, bytes) = self.total(BlockOp::Write, Role::Data);
        let commit = self.requests(BlockOp::Write, Role::Journal).next();
        let has_committed = commit.is_some_and(|pieces| pieces[0].queued >= during.start);
        demand.set(ALLOCATES, has_committed && !demand.has(SYNCS_TIMES));
        demand.set(OBSERVED, true);
        demand.extra_pages = (bytes / PAGE).saturating_sub(pages).try_into().unwrap_or(u32::MAX);
        demand.requests = requests.saturating_sub(runs).try_into().unwrap_or(u32::MAX);
    }
}
