//! Holds events back until later ones explain them.
//!
//! In a trace that only has calls, a child can run before its parent's `clone` returns, and the
//! starting directory shows only after paths have been taken from it. For a starting tree,
//! calls that name a path also wait for those that overlapped them, which may have to go first.

use crate::files::{self, Files, Overtaking, Sink};
use crate::limits;
use crate::origin::Clues;
use foldhash::HashMap;
use iotape_model::{Action, Event, EventKind, Header, Nanos, Origin, Tid, Times};
use std::collections::VecDeque;

/// How many events a call waits for those that overlapped it. A thread can be kept off its CPU in
/// the middle of a call while the others make thousands.
const OVERLAP: usize = 32_000;
/// The order of this many events is settled at once; the rest of the queue only serves to check it.
const SETTLED: usize = OVERLAP / 4;

/// How many events after an open are searched for the size of the file that it got.
const SIZE_EVIDENCE: usize = 1024;

pub struct Lookahead {
    /// An event that has gone ahead leaves a gap.
    queue: VecDeque<Option<Event>>,
    /// The number of events that have left the queue.
    passed: u64,
    /// Where in the trace the queued `clone` of each child is.
    clones: HashMap<Tid, u64>,
    /// Present while the starting directory is sought.
    clues: Option<Clues>,
    seeks_parents: bool,
    orders_races: bool,
    /// The calls that go ahead, in order, and where in the trace their places count from.
    overtakings: VecDeque<Overtaking>,
    ordered_from: u64,
    /// Where in the trace the events end whose order is settled.
    ordered_to: u64,
    /// When the last queued path call finished, and where the last one is that overlapped another.
    last_path_call: Nanos,
    last_overlap: u64,
}

fn child(event: &Event) -> Option<(Tid, i64)> {
    let EventKind::Call(call) = &event.kind else { return None };
    let child = call.outcome.value().filter(|&id| id > 0 && call.action() == Action::Clone)?;
    Some((Tid(child as u32), files::clone_flags(call)))
}

impl Lookahead {
    pub fn new(header: &Header, with_tree: bool) -> Lookahead {
        let only_calls = matches!(header.origin, Origin::Strace | Origin::Ioapps | Origin::Unknown);
        Lookahead {
            queue: VecDeque::new(),
            passed: 0,
            clones: HashMap::default(),
            clues: (only_calls && header.cwd.is_none()).then(Clues::default),
            seeks_parents: only_calls,
            orders_races: with_tree && header.times == Times::Full,
            overtakings: VecDeque::new(),
            ordered_from: 0,
            ordered_to: 0,
            last_overlap: 0,
            last_path_call: Nanos::ZERO,
        }
    }

    /// Whether `event` can go straight to `files`.
    #[inline(always)]
    pub fn lets_through(&self, event: &Event, files: &mut Files) -> bool {
        self.queue.is_empty()
            && self.clues.is_none()
            && !self.is_orphan(event, files)
            && !self.may_race(event, files)
    }

    #[inline]
    fn may_race(&self, event: &Event, files: &Files) -> bool {
        self.orders_races && !files.is_alone() && files::path_call(event).is_some()
    }

    #[inline]
    fn is_orphan(&self, event: &Event, files: &mut Files) -> bool {
        self.seeks_parents
            && matches!(
                event.kind,
                EventKind::Call(_) | EventKind::Pending(_) | EventKind::Submit(_)
            )
            && !files.knows(event.tid)
    }

    pub fn hold(&mut self, event: &Event, files: &mut Files, sink: Sink) {
        if let Some(cwd) = self.clues.as_mut().and_then(|clues| clues.see(event)) {
            (files.cwd, self.clues) = (Some(cwd), None);
        }
        let at = self.passed + self.queue.len() as u64;
        if let Some((child, _)) = child(event) {
            self.clones.entry(child).or_insert(at);
        }
        if self.orders_races && files::path_call(event).is_some() {
            if event.start() <= self.last_path_call {
                self.last_overlap = at;
            }
            self.last_path_call = self.last_path_call.max(event.time);
        }
        self.queue.push_back(Some(event.clone()));
        // A live source must not be kept waiting.
        let keep = if matches!(event.kind, EventKind::Tick) { 0 } else { limits::LOOKAHEAD };
        self.drain(keep, files, sink);
    }

    /// Passes on the events that are ready, and others until no more than `keep` are left.
    pub fn drain(&mut self, keep: usize, files: &mut Files, sink: Sink) {
        if self.clues.is_some() && self.queue.len() <= keep {
            return;
        }
        if let Some(clues) = self.clues.take() {
            files.cwd = clues.likely;
        }
        while let Some(slot) = self.queue.front() {
            if let Some(event) = slot {
                let orphan = self.is_orphan(event, files) && !self.introduce(event, files, sink);
                let races = self.may_race(event, files);
                if orphan && self.queue.len() <= keep
                    || races && keep > 0 && self.queue.len() <= OVERLAP
                {
                    return;
                }
                if races && let Some(first) = self.take_forerunner(files) {
                    files.push(&first, &mut |operation| sink(operation));
                    continue;
                }
            }
            self.pass_front(files, sink);
        }
    }

    /// Events are large, so the first is given where it lies.
    fn pass_front(&mut self, files: &mut Files, sink: Sink) {
        let at = self.passed;
        self.passed += 1;
        if let Some(Some(event)) = self.queue.front() {
            if let Some((child, _)) = child(event)
                && self.clones.get(&child) == Some(&at)
            {
                self.clones.remove(&child);
            }
            files.push(event, &mut |operation| sink(operation));
        }
        self.queue.drain(..1);
    }

    /// A later call that must come before the one at the front of the queue.
    fn take_forerunner(&mut self, files: &mut Files) -> Option<Event> {
        if self.ordered_to <= self.passed && self.passed < self.last_overlap {
            let queue = self.queue.iter().enumerate();
            let queue = queue.filter_map(|(place, event)| Some((place, event.as_ref()?)));
            self.overtakings = files.order_races(queue, SETTLED).into();
            let settled = SETTLED.min(self.queue.len()) as u64;
            (self.ordered_from, self.ordered_to) = (self.passed, self.passed + settled);
        }
        let front = (self.passed - self.ordered_from) as usize;
        while let Some(due) = self.overtakings.pop_front_if(|next| next.before <= front) {
            let place = due.call.saturating_sub(front);
            let (Some(next), Some(later)) = (&self.queue[0], &self.queue[place]) else { continue };
            let following =
                [place, 0].map(|at| self.queue.range(at + 1..).take(SIZE_EVIDENCE).flatten());
            if due.before == front
                && files.knows(later.tid)
                && (!due.by_size || files.came_first(later, next, following))
            {
                return self.queue[place].take();
            }
        }
        None
    }

    /// Starts the thread of `event`, if its `clone` and those of its unknown forebears are queued.
    fn introduce(&self, event: &Event, files: &mut Files, sink: Sink) -> bool {
        let mut line: Vec<&Event> = Vec::new();
        let mut tid = event.tid;
        while !files.knows(tid) {
            match self
                .clones
                .get(&tid)
                .and_then(|at| self.queue[(at - self.passed) as usize].as_ref())
            {
                Some(clone) if line.len() < self.clones.len() => {
                    line.push(clone);
                    tid = clone.tid;
                }
                _ => return false,
            }
        }
        for clone in line.into_iter().rev() {
            if let Some((child, flags)) = child(clone) {
                files.announce(clone, child, flags, event.start(), sink);
            }
        }
        true
    }
}
