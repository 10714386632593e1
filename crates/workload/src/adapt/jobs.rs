//! A pool's queue. Its threads' nodes are cut into jobs, and each worker takes the oldest job that
//! is left, whichever thread had it in the recording.
//!
//! A thread's progress counter shows how many of its nodes are done without a gap, so an edge means
//! what it does in the recorded order. Nodes also have edges to their own thread, for this purpose.
//!
//! Jobs are taken in the order in which the builder added their first nodes, and edges lead only
//! backwards in that order. Take the oldest unfinished node. Of each thread at most one job begins
//! before it and ends after it, and there are as many workers as threads. So one is free for its
//! job, and a pool cannot deadlock.

use crate::packing::Pack;
use crate::patterns::{Pool, Reading};
use crate::{
    Clue, Dependency, EdgeKind, Graph, Node, NodeKind, NodeReader, Op, PathArgument, PathOp, Slot,
};
use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::io;

/// A job ends only where this many of the next calls do not depend on it. The worker that took
/// them would only wait.
const INDEPENDENT_CALLS: usize = 3;
/// The nodes that are read ahead to find those calls.
const LOOK_AHEAD: usize = 16;
/// A longer job is handed to its worker in pieces of this many nodes.
const PIECE: usize = 256;

/// A job, or a piece of one, that a worker is on.
#[derive(Clone, Copy)]
pub struct Job {
    /// The replay thread whose nodes these are, and its place in the pool.
    pub(crate) thread: usize,
    member: usize,
    /// Its number among that thread's jobs, and that thread's nodes before it.
    number: u64,
    before: u64,
    /// The nodes before this piece, and those of the piece that are left, signals included.
    pub(crate) done: u64,
    pub(crate) left: usize,
    has_more: bool,
}

impl Job {
    /// Whether `point` is one of the job's own nodes, which its worker does in order.
    pub(crate) fn holds(&self, point: Dependency) -> bool {
        point.thread() == self.thread && !point.is_signal() && point.value() > self.before
    }
}

pub struct JobQueue<'a> {
    graph: &'a Graph,
    reading: &'a Reading,
    pool: &'a Pool,
    is_started: bool,
    members: Vec<Member<'a>>,
    /// The members that have a job to give, by the sequence number of its first node.
    ready: BinaryHeap<Reverse<(u64, usize)>>,
}

/// One thread's nodes.
struct Member<'a> {
    reader: NodeReader<'a>,
    /// The nodes that are read and not taken yet, each packed by itself.
    ahead: VecDeque<Vec<u8>>,
    spare: Vec<Vec<u8>>,
    /// The nodes and the highest signal that have been read, and the nodes that have been taken.
    read: (u64, u64),
    taken: u64,
    /// The jobs that have been taken, from the oldest unfinished one on, which has this number.
    open: VecDeque<Progress>,
    oldest: u64,
}

#[derive(Clone, Copy)]
struct Progress {
    done: u64,
    signalled: u64,
    is_finished: bool,
}

impl<'a> JobQueue<'a> {
    pub fn new(graph: &'a Graph, reading: &'a Reading, pool: &'a Pool) -> JobQueue<'a> {
        let member = |&thread: &usize| Member {
            reader: graph.nodes(thread),
            ahead: VecDeque::new(),
            spare: Vec::new(),
            read: (0, 0),
            taken: 0,
            open: VecDeque::new(),
            oldest: 0,
        };
        let members = Vec::from_iter(pool.threads.iter().map(member));
        JobQueue { graph, reading, pool, is_started: false, members, ready: BinaryHeap::new() }
    }

    /// Puts the nodes of a worker's next job, or of the next piece of its `last`, into `bytes`.
    pub fn take(&mut self, last: Option<Job>, bytes: &mut Vec<u8>) -> io::Result<Option<Job>> {
        if !std::mem::replace(&mut self.is_started, true) {
            (0..self.members.len()).try_for_each(|member| self.offer(member))?;
        }
        let mut job = match last.filter(|job| job.has_more) {
            Some(job) => job,
            None => {
                let Some(Reverse((_, member))) = self.ready.pop() else { return Ok(None) };
                let Member { open, oldest, taken: before, .. } = &mut self.members[member];
                let (thread, number) = (self.pool.threads[member], *oldest + open.len() as u64);
                open.push_back(Progress { done: *before, signalled: 0, is_finished: false });
                Job { thread, member, number, before: *before, done: 0, left: 0, has_more: true }
            }
        };
        (job.done, job.left) = (self.members[job.member].taken, 0);
        // What the replay does to set the scene for a call stays with that call.
        let mut sets_scene = false;
        while job.has_more && job.left < PIECE {
            let member = &mut self.members[job.member];
            let Some(packed) = member.ahead.pop_front() else { break };
            let kind = Node::unpack(&mut &packed[..]).kind;
            if !matches!(kind, NodeKind::Signal { .. }) {
                member.taken += 1;
                sets_scene = matches!(kind, NodeKind::Call { call } if !call.timed);
            }
            bytes.extend(&packed);
            member.spare.push(packed);
            job.left += 1;
            self.read_ahead(job.member)?;
            job.has_more =
                !self.members[job.member].ahead.is_empty() && (sets_scene || !self.ends_here(&job));
        }
        if !job.has_more {
            self.offer(job.member)?;
        }
        Ok(Some(job))
    }

    fn offer(&mut self, member: usize) -> io::Result<()> {
        self.read_ahead(member)?;
        let first = self.members[member].ahead.front().map(|packed| Node::unpack(&mut &packed[..]));
        self.ready.extend(first.map(|first| Reverse((first.sequence, member))));
        Ok(())
    }

    fn read_ahead(&mut self, member: usize) -> io::Result<()> {
        let goal = &self.graph.threads[self.pool.threads[member]];
        let Member { reader, ahead, spare, read, .. } = &mut self.members[member];
        while ahead.len() < LOOK_AHEAD
            && (read.0 < goal.needed || read.1 < goal.signals)
            && let Some(node) = reader.next_node()?
        {
            match node.kind {
                NodeKind::Signal { value } => read.1 = read.1.max(value),
                _ => read.0 += 1,
            }
            let mut packed = spare.pop().unwrap_or_default();
            packed.clear();
            without_working_directory(node).pack(&mut packed);
            ahead.push_back(packed);
        }
        Ok(())
    }

    /// Whether another job begins with the member's next node.
    fn ends_here(&self, job: &Job) -> bool {
        let member = &self.members[job.member];
        let mut nodes = member.ahead.iter().map(|packed| Node::unpack(&mut &packed[..])).peekable();
        let Some(next) = nodes.peek().filter(|next| next.sequence >= self.graph.own_edges_from)
        else {
            return false;
        };
        let has_backlog = self.pool.backlog.holds_at(next.start);
        match (next.kind, next.clue) {
            (NodeKind::Call { .. }, _) if has_backlog => {}
            // It was idle until it was woken for this job.
            (NodeKind::Wait { .. }, Clue::Futex { .. } | Clue::Poll { .. })
                if !self.reading.is_contention(next, self.reading.threads[job.thread]) => {}
            _ => return false,
        }
        let calls = nodes.filter(|node| matches!(node.kind, NodeKind::Call { .. }));
        !calls.take(INDEPENDENT_CALLS).flat_map(|call| call.edges).any(|edge| {
            edge.kind != EdgeKind::WriteOrder
                && job.holds(edge.on)
                && edge.on.value() <= member.taken
        })
    }

    /// Notes how far a job has come, and gives its thread's progress: its signals, then its nodes.
    pub fn advance(&mut self, job: &Job, done: u64, signalled: u64) -> [Dependency; 2] {
        let member = &mut self.members[job.member];
        let own = &mut member.open[(job.number - member.oldest) as usize];
        let is_finished = job.left == 0 && !job.has_more;
        *own = Progress { done, signalled: own.signalled.max(signalled), is_finished };
        let (mut done, mut signalled) = (0, 0);
        while let Some(&first) = member.open.front() {
            (done, signalled) = (first.done, first.signalled.max(signalled));
            if !first.is_finished {
                break;
            }
            member.open.pop_front();
            member.oldest += 1;
        }
        if member.open.is_empty() && member.ahead.is_empty() {
            (done, signalled) = (Dependency::END, Dependency::END);
        }
        [Dependency::signal(job.thread, signalled), Dependency::node(job.thread, done)]
    }
}

/// The same node with absolute paths, since each worker has a working directory of its own.
fn without_working_directory(mut node: Node) -> Node {
    let anchor = |path: &mut PathArgument| {
        if path.base == Slot::NONE {
            path.relative = 0;
        }
    };
    if let NodeKind::Call { call } = &mut node.kind
        && let Op::Path { path, op, .. } = &mut call.op
    {
        anchor(path);
        if let PathOp::Rename { to } | PathOp::Link { to } = op {
            anchor(to);
        }
    }
    node
}
