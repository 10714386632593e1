//! The first pass: what each thread does, taken one thread at a time.

use super::Assumption;
use crate::{CallClass, Clue, Graph, Histogram, Node, NodeKind, OUTSIDE, Op, PathOp};
use foldhash::{HashMap, HashSet};
use iotape_model::{Action, Nanos, ThreadId};
use std::collections::BTreeMap;
use std::io;

/// The futexes and poll sets that are told apart. A program's locks come early and often.
const MOST_OBJECTS: usize = 1 << 16;
/// The longest path that works from any working directory.
const PATH_MAX: usize = 4096;
/// A client that asks again this soon after a reply may have been waiting for that reply.
pub const LONGEST_TURNAROUND: Nanos = Nanos::MILLISECOND;

#[derive(Default)]
pub struct Census {
    /// By replay thread.
    pub threads: Vec<ThreadCensus>,
    /// The futexes on which threads wake each other in both directions.
    pub mutexes: HashSet<u64>,
    /// The short gaps between a reply and the next request, and how many there were.
    pub turnarounds: (Histogram, u64),
}

#[derive(Default)]
pub struct ThreadCensus {
    /// Its calls, by action; messages count as one more.
    pub profile: BTreeMap<Option<Action>, u64>,
    /// What it sent and received, by the other thread.
    pub messages: BTreeMap<usize, [u64; 2]>,
    pub replies: u64,
    /// When it started, and when it did its last node.
    pub life: (Nanos, Nanos),
    /// Whether its calls can only be made by its own replay thread.
    pub is_bound: bool,
    /// Whether it takes turns with another thread on one poll set, as the threads of a runtime do
    /// that schedules tasks of its own.
    pub shares_poll_set: bool,
    /// Whether it uses a file that the user has said a pool works on.
    pub is_assumed_pooled: bool,
    /// What it slept on for longest, and for how long; and whether a sync ever ended a sleep.
    pub longest_sleep: Option<(Nanos, Option<u64>)>,
    pub has_committed: bool,
    traced: Option<ThreadId>,
}

/// The first few threads that slept on a futex, and that woke another there.
#[derive(Default)]
struct Users {
    sleepers: Vec<usize>,
    wakers: Vec<usize>,
}

impl Users {
    fn add(&mut self, sleeper: usize, waker: usize) {
        for (threads, thread) in [(&mut self.sleepers, sleeper), (&mut self.wakers, waker)] {
            if threads.len() < 8 && !threads.contains(&thread) {
                threads.push(thread);
            }
        }
    }

    /// Two threads that wake each other may as well be passing work back and forth.
    fn is_mutex(&self) -> bool {
        let both = self.sleepers.iter().filter(|thread| self.wakers.contains(thread)).count();
        both >= 2 && self.sleepers.len() + self.wakers.len() - both >= 3
    }
}

impl Census {
    pub fn take(graph: &Graph) -> io::Result<Census> {
        let mut census = Census::default();
        census.threads.resize_with(graph.threads.len(), ThreadCensus::default);
        let (mut futexes, mut pollers) = (HashMap::<u64, Users>::default(), HashMap::default());
        for index in OUTSIDE + 1..graph.threads.len() {
            let mut nodes = graph.nodes(index);
            while let Some(node) = nodes.next_node()? {
                census.threads[index].count(&node, graph);
                match (node.clue, node.waker()) {
                    (Clue::Futex { object, .. }, Some((waker, _)))
                        if futexes.len() < MOST_OBJECTS || futexes.contains_key(&object) =>
                    {
                        futexes.entry(object).or_default().add(index, waker);
                    }
                    (Clue::Poll { object: Some(object) }, _) if pollers.len() < MOST_OBJECTS => {
                        let first = *pollers.entry(object).or_insert(index);
                        if first != index {
                            census.threads[first].shares_poll_set = true;
                            census.threads[index].shares_poll_set = true;
                        }
                    }
                    (Clue::Request { gap: Some(gap), .. }, _) if gap <= LONGEST_TURNAROUND => {
                        census.turnarounds.0.add(gap);
                        census.turnarounds.1 += 1;
                    }
                    _ => {}
                }
            }
        }
        let mutexes = futexes.into_iter().filter(|(_, users)| users.is_mutex());
        census.mutexes.extend(mutexes.map(|(object, _)| object));
        Ok(census)
    }
}

impl ThreadCensus {
    fn count(&mut self, node: &Node, graph: &Graph) {
        if self.traced.is_none() {
            self.life.0 = node.waker().map_or(node.start, |(_, spawned)| spawned);
        }
        self.life.1 = node.start + node.duration;
        self.is_bound |= self.traced.replace(node.thread).is_some_and(|last| last != node.thread);
        match node.clue {
            Clue::Send { to } => self.messages.entry(to).or_default()[0] += 1,
            Clue::Receive { from } => self.messages.entry(from).or_default()[1] += 1,
            Clue::Reply { .. } => self.replies += 1,
            _ => {}
        }
        let length = node.waker().map_or(node.duration, |(_, woken)| woken - node.start);
        match node.clue {
            Clue::Futex { release: Some(release), .. }
                if release.class == CallClass::Sync && !release.is_overdue =>
            {
                self.has_committed = true;
            }
            Clue::Futex { object, .. } => {
                self.longest_sleep = self.longest_sleep.max(Some((length, Some(object))))
            }
            Clue::Poll { object } => {
                self.longest_sleep = self.longest_sleep.max(Some((length, object)))
            }
            _ => {}
        }
        if matches!(node.clue, Clue::Receive { .. } | Clue::Request { .. }) {
            *self.profile.entry(None).or_default() += 1;
        }
        let NodeKind::Call { call } = node.kind else { return };
        self.is_bound |= call.via_ring
            || match call.op {
                Op::Ring { .. } => true,
                Op::Path { op: PathOp::Chdir, .. } => call.traced,
                Op::Path { path, .. } => path.text.count_bytes() >= PATH_MAX,
                Op::File { .. } | Op::Mapping { .. } => false,
            };
        if let Some(class) = node.class() {
            *self.profile.entry(Some(call.sys.action())).or_default() += 1;
            let assumed = node.file.and_then(|file| graph.named.assumed.get(&file));
            self.is_assumed_pooled |=
                class != CallClass::Other && assumed == Some(&Assumption::Pool);
        }
    }

    /// What it waits on when it has nothing to do.
    pub fn idles_on(&self) -> Option<Option<u64>> {
        self.longest_sleep.map(|(_, object)| object)
    }

    /// Whether it makes calls of this class itself.
    pub fn makes(&self, class: CallClass) -> bool {
        let action = match class {
            CallClass::Sync => Action::Sync,
            CallClass::Write => Action::Write,
            CallClass::Read => Action::Read,
            CallClass::Other => return self.calls() > 0,
        };
        self.profile.contains_key(&Some(action))
    }

    /// All that its profile counts.
    pub fn calls(&self) -> u64 {
        self.profile.values().sum()
    }
}
