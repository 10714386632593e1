//! Holds events back until later ones explain them.
//!
//! In a trace that only has calls, a child can run before its parent's `clone` returns, and the
//! starting folder shows only after paths have been taken from it.

use crate::files::{self, Files, Sink};
use crate::limits;
use crate::origin::Clues;
use foldhash::HashMap;
use iotape_model::{Action, Event, EventKind, Header, Origin, Tid};
use std::collections::VecDeque;

pub struct Lookahead {
    queue: VecDeque<Event>,
    /// The number of events that have left the queue.
    passed: u64,
    /// Where in the trace the queued `clone` of each child is.
    clones: HashMap<Tid, u64>,
    /// Present while the starting folder is sought.
    clues: Option<Clues>,
    seeks_parents: bool,
}

fn child(event: &Event) -> Option<(Tid, i64)> {
    let EventKind::Call(call) = &event.kind else { return None };
    let child = call.outcome.value().filter(|&id| id > 0 && call.action() == Action::Clone)?;
    Some((Tid(child as u32), files::clone_flags(call)))
}

impl Lookahead {
    pub fn new(header: &Header) -> Lookahead {
        let only_calls = matches!(header.origin, Origin::Strace | Origin::Ioapps | Origin::Unknown);
        Lookahead {
            queue: VecDeque::new(),
            passed: 0,
            clones: HashMap::default(),
            clues: (only_calls && header.cwd.is_none()).then(Clues::default),
            seeks_parents: only_calls,
        }
    }

    /// Whether `event` can go straight to `files`.
    #[inline]
    pub fn lets_through(&self, event: &Event, files: &mut Files) -> bool {
        self.queue.is_empty() && self.clues.is_none() && !self.is_orphan(event, files)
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
        if let Some((child, _)) = child(event) {
            self.clones.entry(child).or_insert(self.passed + self.queue.len() as u64);
        }
        self.queue.push_back(event.clone());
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
        while let Some(event) = self.queue.front() {
            if self.is_orphan(event, files)
                && !self.introduce(event, files, sink)
                && self.queue.len() <= keep
            {
                return;
            }
            if let Some((child, _)) = child(event)
                && self.clones.get(&child) == Some(&self.passed)
            {
                self.clones.remove(&child);
            }
            files.push(event, &mut |operation| sink(operation));
            self.queue.pop_front();
            self.passed += 1;
        }
    }

    /// Starts the thread of `event`, if its `clone` and those of its unknown forebears are queued.
    fn introduce(&self, event: &Event, files: &mut Files, sink: Sink) -> bool {
        let mut line: Vec<&Event> = Vec::new();
        let mut tid = event.tid;
        while !files.knows(tid) {
            match self.clones.get(&tid).map(|at| &self.queue[(at - self.passed) as usize]) {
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
