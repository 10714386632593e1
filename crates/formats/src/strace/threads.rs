//! Whose a line is. On its standard error, strace names the thread only while it has several.

use super::line::{Leader, Naming};
use foldhash::HashMap;

#[derive(Clone, Copy)]
struct Life {
    /// Counts up with each new thread.
    rank: u64,
    exiting: bool,
}

/// What a line does, as far as that tells whose it is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Deed {
    Starts,
    Resumes,
    Ends,
}

#[derive(Default)]
pub(super) struct Threads {
    /// The id that the first thread goes by: its own, or 0 if that was learnt too late.
    first: u32,
    /// Whether lines without an id have been given to the first thread before its id was known.
    nameless: bool,
    /// The first thread's own id, once it is known.
    pub first_id: Option<u32>,
    /// Whether any line has named a thread.
    pub any_named: bool,
    /// Whether every line does, so that nothing need be tracked.
    all_named: bool,
    live: HashMap<u32, Life>,
    born: u64,
    /// The thread of the last line, while it is the only one.
    sole: Option<u32>,
    latest_child: Option<u32>,
}

impl Threads {
    pub fn new(first_id: Option<u32>) -> Threads {
        Threads { first: first_id.unwrap_or(0), first_id, ..Threads::default() }
    }

    /// The thread of a line. `is_waiting` tells whether a thread has an unfinished call.
    #[inline(always)]
    pub fn owner(&mut self, leader: &Leader, deed: Deed, is_waiting: impl Fn(u32) -> bool) -> u32 {
        match (leader.naming, self.sole) {
            (Naming::Column, _) => {
                (self.any_named, self.all_named) = (true, true);
                leader.tid
            }
            (Naming::None, Some(tid)) => tid,
            (Naming::None, None) => self.survivor(deed, &is_waiting),
            (Naming::Bracket, _) => self.named(leader.tid, deed, &is_waiting),
        }
    }

    fn named(&mut self, id: u32, deed: Deed, is_waiting: &dyn Fn(u32) -> bool) -> u32 {
        (self.any_named, self.sole) = (true, None);
        if self.nameless && self.first_id.is_none() && self.latest_child != Some(id) {
            // A child can print before its parent's clone returns, but cannot be the one to resume it.
            let is_first = match is_waiting(self.first) {
                true => deed == Deed::Resumes && !is_waiting(id),
                false => !self.live.contains_key(&id),
            };
            if is_first {
                self.first_id = Some(id);
                self.live.remove(&id);
            }
        }
        let tid = self.known_as(id);
        self.add(tid);
        tid
    }

    pub fn known_as(&self, id: u32) -> u32 {
        if self.first_id == Some(id) { self.first } else { id }
    }

    fn survivor(&mut self, deed: Deed, is_waiting: &dyn Fn(u32) -> bool) -> u32 {
        let fitness = |&(&tid, life): &(&u32, &Life)| {
            (
                deed == Deed::Resumes && !is_waiting(tid),
                life.exiting != (deed == Deed::Ends),
                life.rank,
            )
        };
        let best = self.live.iter().min_by_key(fitness);
        let tid = match (best, self.latest_child) {
            (Some((_, life)), Some(child)) if life.exiting && deed == Deed::Starts => child,
            (Some((&tid, _)), _) | (None, Some(tid)) => tid,
            (None, None) => self.first,
        };
        self.nameless |= self.born == 0;
        self.add(tid);
        self.live.retain(|&other, _| other == tid);
        self.sole = Some(tid);
        tid
    }

    fn add(&mut self, tid: u32) {
        self.born += 1;
        self.live.entry(tid).or_insert(Life { rank: self.born, exiting: false });
    }

    /// A clone returned `child`, or strace says that it attached to it.
    pub fn announce(&mut self, child: u32) {
        if self.all_named {
            return;
        }
        if self.born == 0 {
            (self.first, self.first_id) = (child, Some(child));
        } else {
            self.latest_child = Some(child);
        }
        self.add(child);
        self.sole = None;
    }

    /// A call told `tid` its own id.
    pub fn identify(&mut self, tid: u32, id: u32) {
        if self.nameless && tid == self.first {
            self.first_id.get_or_insert(id);
        }
    }

    /// The thread called `exit`; under `-qq` no more is heard of it.
    pub fn exiting(&mut self, tid: u32) {
        if let Some(life) = self.live.get_mut(&tid) {
            life.exiting = true;
            self.sole = None;
        }
    }

    pub fn remove(&mut self, tid: u32) {
        self.live.remove(&tid);
        self.latest_child.take_if(|child| *child == tid);
        self.sole = None;
    }
}
