//! The second pass: how the threads' calls and waits lie to each other, taken in the order of time.

use super::census::Census;
use super::roles::Roles;
use super::{Clients, Scope};
use crate::{CallClass, Clue, Graph, Node, NodeKind, OUTSIDE, Release};
use foldhash::HashMap;
use iotape_model::{FileId, Nanos};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap, VecDeque};
use std::io;

/// The files and roles that are followed. Beyond that, those with the fewest calls are forgotten.
const MOST_SCOPES: usize = 1 << 15;
/// No thread waits this long for a mutex that is held for some computing.
pub const LONGEST_CONTENTION: Nanos = Nanos(20_000_000);

pub struct Survey {
    pub uses: HashMap<(Scope, CallClass), Use>,
    /// By role; only for those with several threads.
    pub backlogs: HashMap<usize, Backlog>,
    pub clients: Clients,
    /// By thread, the sync that released it last, until its next step shows what that meant.
    released: Vec<Option<Released>>,
    /// By thread, the requests that it has read since its last reply or sync.
    requests: Vec<u64>,
}

/// The calls of one class on one file, or by one role.
#[derive(Debug, Default)]
pub struct Use {
    pub calls: u64,
    /// Those that began while another was under way.
    pub overlaps: u64,
    /// The slow calls, by how many other slow ones were under way at their start.
    pub slow: Vec<u64>,
    /// The first caller, and whether there were others.
    pub caller: usize,
    pub is_shared: bool,
    /// The roles of the callers.
    pub roles: BTreeSet<usize>,
    /// The slow calls after which the caller woke a thread that had slept during them.
    pub handovers: u64,
    pub commits: Commits,
    /// The ends of the calls under way, and whether each is slow.
    running: Vec<(Nanos, bool)>,
}

/// What became of the threads that syncs released.
#[derive(Debug, Default)]
pub struct Commits {
    /// The waits that a sync ended soon enough to have been a commit's, by thread.
    pub waits: BTreeMap<usize, u64>,
    /// The syncs that released several threads.
    pub batches: u64,
    /// The syncs that came after several requests, and before their replies.
    pub gathered: u64,
    /// The released threads that went on without a sync of their own.
    pub served: u64,
    /// Those that made one, though they had waited since before the last began.
    pub unserved: u64,
    /// The ends of the latest syncs that released any, and the first thread of each.
    recent: VecDeque<(Nanos, Option<usize>)>,
}

#[derive(Clone, Copy)]
struct Released {
    file: FileId,
    was_covered: bool,
}

/// When a role's threads all had work. Only then can a thread's next call have been a job that
/// waited in a queue; while one is idle, the queue is empty.
#[derive(Clone, PartialEq)]
pub struct Backlog {
    begin: Nanos,
    step: u64,
    /// The threads' idle time within each step.
    idle: Vec<u64>,
}

impl Backlog {
    const STEPS: u64 = 1024;

    fn new(begin: Nanos, end: Nanos) -> Backlog {
        let step = (end - begin).0 / Self::STEPS + 1;
        Backlog { begin, step, idle: vec![0; Self::STEPS as usize] }
    }

    fn add_idle(&mut self, from: Nanos, to: Nanos) {
        let (from, to) = ((from - self.begin).0, (to - self.begin).0);
        for at in from / self.step..Self::STEPS.min(to / self.step + 1) {
            let (start, end) = (at * self.step, (at + 1).saturating_mul(self.step));
            let idle = &mut self.idle[at as usize];
            *idle = idle.saturating_add(to.min(end).saturating_sub(from.max(start)));
        }
    }

    /// Whether no thread was idle for most of the time around `time`.
    pub fn holds_at(&self, time: Nanos) -> bool {
        let idle = self.idle.get(((time - self.begin).0 / self.step) as usize);
        idle.is_some_and(|&idle| idle <= self.step / 2)
    }

    /// The same times, with work for all at each of them.
    pub fn constant(&self) -> Backlog {
        Backlog { idle: vec![0; self.idle.len()], ..*self }
    }
}

impl Use {
    pub fn slow_calls(&self) -> u64 {
        self.slow.iter().sum()
    }

    /// The slow calls that began while another was under way.
    pub fn slow_overlaps(&self) -> u64 {
        self.slow.iter().skip(1).sum()
    }

    fn add(&mut self, node: &Node, thread: usize, role: usize) {
        if self.calls == 0 {
            self.caller = thread;
        }
        self.calls += 1;
        self.is_shared |= thread != self.caller;
        self.roles.insert(role);
        self.running.retain(|&(end, _)| end > node.start);
        self.overlaps += u64::from(!self.running.is_empty());
        let is_slow = node.duration >= CallClass::SLOW;
        if is_slow {
            let others = self.running.iter().filter(|&&(_, is_slow)| is_slow).count();
            self.slow.resize(self.slow.len().max(others + 1), 0);
            self.slow[others] += 1;
        }
        self.running.push((node.start + node.duration, is_slow));
    }
}

impl Commits {
    fn add(&mut self, thread: usize, ended: Nanos) {
        *self.waits.entry(thread).or_default() += 1;
        match self.recent.iter_mut().find(|(end, _)| *end == ended) {
            Some((_, first)) => {
                self.batches += u64::from(first.take_if(|it| *it != thread).is_some())
            }
            None => {
                self.recent.truncate(7);
                self.recent.push_front((ended, Some(thread)));
            }
        }
    }
}

impl Survey {
    pub fn take(graph: &Graph, census: &Census, roles: &Roles) -> io::Result<Survey> {
        let replies = census.threads.iter().map(|thread| thread.replies).sum();
        let mut survey = Survey {
            uses: HashMap::default(),
            backlogs: backlogs(census, roles),
            clients: Clients { replies, ..Clients::default() },
            released: vec![None; graph.threads.len()],
            requests: vec![0; graph.threads.len()],
        };
        let mut readers = Vec::from_iter((0..graph.threads.len()).map(|index| graph.nodes(index)));
        let first = (OUTSIDE + 1..readers.len()).map(|index| Reverse((Nanos::ZERO, index)));
        let (mut queue, mut replied) = (BinaryHeap::from_iter(first), 0);
        while let Some(Reverse((_, index))) = queue.pop() {
            let limit = queue.peek().map_or(Nanos(u64::MAX), |next| next.0.0);
            while let Some(node) = readers[index].next_node()? {
                if node.start > limit {
                    queue.push(Reverse((node.start, index)));
                    readers[index].put_back();
                    break;
                }
                survey.see(&node, index, roles.of[index], census);
                if let Some(backlog) = survey.backlogs.get_mut(&roles.of[index])
                    && let Some(end) = idle_until(&node, census)
                {
                    backlog.add_idle(node.start, end);
                }
                if let Clue::Reply { .. } = node.clue {
                    replied += 1;
                    if replied == survey.clients.milestone() {
                        survey.clients.milestone_at = node.start - graph.summary.begin;
                    }
                }
            }
        }
        Ok(survey)
    }

    fn use_of(&mut self, scope: Scope, class: CallClass) -> &mut Use {
        if self.uses.len() >= MOST_SCOPES {
            let mut counts = Vec::from_iter(self.uses.values().map(|it| it.calls));
            let median = *counts.select_nth_unstable(MOST_SCOPES / 2).1;
            self.uses.retain(|_, it| it.calls > median);
        }
        self.uses.entry((scope, class)).or_default()
    }

    fn see(&mut self, node: &Node, thread: usize, role: usize, census: &Census) {
        if let Some(class) = node.class() {
            self.use_of(Scope::Role(role), class).add(node, thread, role);
            let Some(file) = node.file.filter(|_| class != CallClass::Other) else { return };
            self.use_of(Scope::File(file), class).add(node, thread, role);
            if class == CallClass::Sync && std::mem::take(&mut self.requests[thread]) > 1 {
                self.use_of(Scope::File(file), class).commits.gathered += 1;
            }
            if class == CallClass::Sync
                && let Some(last) = self.released[thread].take().filter(|last| last.file == file)
            {
                self.use_of(Scope::File(file), class).commits.unserved +=
                    u64::from(last.was_covered);
            }
            return;
        }
        match node.clue {
            Clue::Request { .. } => self.requests[thread] += 1,
            Clue::Reply { .. } => self.requests[thread] = 0,
            _ => {}
        }
        match (node.clue, node.kind) {
            (Clue::Futex { release: Some(release), .. }, _) => {
                self.see_release(node, release, (thread, role), census);
            }
            (Clue::Futex { .. }, _) => {}
            (Clue::Send { .. } | Clue::Reply { .. } | Clue::Poll { .. }, _)
            | (_, NodeKind::Timer { .. }) => {
                if let Some(Released { file, .. }) = self.released[thread].take() {
                    self.use_of(Scope::File(file), CallClass::Sync).commits.served += 1;
                }
            }
            _ => {}
        }
    }

    fn see_release(
        &mut self,
        node: &Node,
        release: Release,
        (thread, role): (usize, usize),
        census: &Census,
    ) {
        let Release { class, began, ended, .. } = release;
        // A thread that only joins the caller, or waits for its result, takes over no lock.
        let is_handover = release.is_direct
            && ended - began >= CallClass::SLOW
            && census.threads[thread].makes(class);
        self.use_of(Scope::Role(role), class).handovers += u64::from(is_handover);
        let Some(file) = release.file.filter(|_| class != CallClass::Other) else { return };
        let calls = self.use_of(Scope::File(file), class);
        calls.handovers += u64::from(is_handover);
        if class == CallClass::Sync {
            if !release.is_overdue {
                calls.commits.add(thread, ended);
            }
            self.released[thread] = Some(Released { file, was_covered: node.start <= began });
        }
    }
}

/// A backlog for each role of several threads, in which those that have ended count as idle.
fn backlogs(census: &Census, roles: &Roles) -> HashMap<usize, Backlog> {
    let several = roles.members.iter().enumerate().filter(|(_, members)| members.len() > 1);
    let backlog = |(role, members): (usize, &Vec<usize>)| {
        let lives = || members.iter().map(|&thread| census.threads[thread].life);
        let (begin, end) = (lives().map(|life| life.0).min()?, lives().map(|life| life.1).max()?);
        let mut backlog = Backlog::new(begin, end);
        backlog.add_idle(lives().map(|life| life.1).min()?, end);
        Some((role, backlog))
    };
    several.filter_map(backlog).collect()
}

/// If `node` is a wait for something to do, when that came.
fn idle_until(node: &Node, census: &Census) -> Option<Nanos> {
    let end = node.waker().map_or(node.start + node.duration, |(_, woken)| woken);
    match node.clue {
        Clue::Futex { object, .. } if census.mutexes.contains(&object) => {
            Some(end).filter(|&end| end - node.start > LONGEST_CONTENTION)
        }
        Clue::Futex { .. } | Clue::Poll { .. } => Some(end),
        _ => None,
    }
}
