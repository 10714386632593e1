//! The adaptive order: what a thread does in place of the waits that a [`Reading`] drops.
//!
//! The threads of one run share a [`Coordinator`]. Each has an [`Adapter`] within its scheduler,
//! which turns a node into a few steps on the coordinator's semaphores, [`logs`], [`jobs`] and
//! [`requests`].
//!
//! None of this can deadlock. A thread lets go of a lock before it waits for anything else. A
//! sync's leader waits for nothing but its calls. A wait for a message, or for a log's writer, also
//! ends with the recorded edge that it stands for. And [`jobs`] are taken in an order that all
//! edges follow. A parent waits for no more of its children's exits than the recording had by then.
//!
//! [`Reading`]: crate::Reading

mod coordinator;
mod jobs;
mod logs;
mod requests;

pub use coordinator::Coordinator;
pub use requests::Service;

use crate::patterns::{LONGEST_CONTENTION, Part, Scope, Syncer};
use crate::{CallClass, Clue, Dependency, Directive, Edge, EdgeKind, Node, NodeKind, NodeReader};
use iotape_model::{FileId, Nanos};
use jobs::Job;
use logs::{Commit, Turn};
use requests::Batch;
use std::collections::VecDeque;
use std::io;

/// A thread that computes for longer than this between a write and a sync holds no lock for both.
const LONGEST_HOLD: Nanos = Nanos::MILLISECOND;
/// At saturation a timer this long is background work, which must not set the pace.
const BACKGROUND_TIMER: Nanos = Nanos::MILLISECOND;

/// One thread's way through the patterns.
pub(crate) struct Adapter<'a> {
    pub shared: &'a Coordinator<'a>,
    pub part: Part,
    thread: usize,
    /// The job that it is on, if it is one of a pool.
    pub job: Option<Job>,
    steps: VecDeque<Step>,
    /// Whether the steps stand for all that the node does.
    pub replaces_node: bool,
    /// The lock that it holds from a write until the sync of that file.
    held: Option<(usize, FileId)>,
    uncovered: Option<Uncovered>,
    batch: Option<Batch<'a>>,
    /// Reads its nodes once more, to see what follows a write to a log.
    ahead: Option<NodeReader<'a>>,
    /// Whether it has become a log's leader at its write, so that its sync is next.
    is_leading: bool,
    /// The call of a [`Directive::Repeat`].
    pub repeated: Option<Node<'static>>,
    /// The answer to a [`Directive::ReadClock`].
    pub now: Nanos,
}

/// A commit that has waited only for syncs which began before it did.
#[derive(Clone, Copy)]
struct Uncovered {
    log: usize,
    since: Nanos,
    edge: Dependency,
}

#[derive(Clone, Copy)]
enum Step {
    Do(Directive<'static>),
    /// Takes from a semaphore, unless the recorded edge is reached first.
    Take(usize, Option<Dependency>),
    Give(usize),
    Commit(Commit),
    /// Repeats a log's last write, or its last sync.
    Repeat(usize, CallClass),
    EndSync(usize),
    /// Keeps a log's last calls from being repeated, since its file is about to change otherwise.
    Disturb(usize),
    Request {
        connection: u64,
        arrival: Nanos,
        gap: Option<Nanos>,
    },
    Reply(u64),
    /// Makes an event loop's sync, or leaves it to the next.
    EndBatch,
    SendReplies,
}

impl<'a> Adapter<'a> {
    pub fn new(shared: &'a Coordinator<'a>, thread: usize) -> Option<Adapter<'a>> {
        Some(Adapter {
            shared,
            part: *shared.reading.threads.get(thread)?,
            thread,
            job: None,
            steps: VecDeque::new(),
            replaces_node: false,
            held: None,
            uncovered: None,
            batch: None,
            ahead: None,
            is_leading: false,
            repeated: None,
            now: Nanos::ZERO,
        })
    }

    /// Lets go of the lock, unless `node` goes on with the same file at once.
    pub fn let_go(
        &mut self,
        node: &Node,
        is_reached: impl Fn(Dependency) -> bool,
    ) -> Option<Directive<'static>> {
        let (lock, file) = self.held?;
        let is_log_call = matches!(node.class(), Some(CallClass::Write | CallClass::Sync));
        let goes_on = (matches!(node.kind, NodeKind::Signal { .. })
            || is_log_call && node.file == Some(file))
            && node.think.cpu <= LONGEST_HOLD
            && { node.edges }.all(|edge| !self.keeps(node, edge) || is_reached(edge.on));
        self.held.take_if(|_| !goes_on).map(|_| Directive::Release(self.shared.give(lock)))
    }

    /// Whether `node` must wait for this edge.
    pub fn keeps(&self, node: &Node, edge: Edge) -> bool {
        let other = edge.on.thread();
        match (edge.kind, node.clue) {
            (EdgeKind::WriteOrder, _) => false,
            (_, Clue::AwaitsChildren { parent, .. }) => {
                !self.shared.reading.child_pools.contains_key(&parent)
            }
            (EdgeKind::Message, _) => self.channel_with(other).is_none(),
            (EdgeKind::WakeUp, Clue::Poll { .. }) => self.channel_with(other).is_none(),
            (EdgeKind::WakeUp, Clue::Futex { .. }) => {
                self.awaited_log(node).is_none()
                    && !self.shared.reading.is_contention(node, self.part)
            }
            _ => self.job.is_none_or(|job| !job.holds(edge.on)),
        }
    }

    /// The semaphores that it gives to and takes from, if its messages with `other` are anonymous.
    fn channel_with(&self, other: usize) -> Option<(usize, usize)> {
        match (self.part.channel, self.shared.reading.threads[other].channel) {
            (Some(own), _) if own.event_loop == other => Some((own.to_loop, own.from_loop)),
            (_, Some(its)) if its.event_loop == self.thread => Some((its.from_loop, its.to_loop)),
            _ => None,
        }
    }

    /// The log whose sync ended this wait, and when that sync's write began.
    fn awaited_log(&self, node: &Node) -> Option<(usize, Nanos)> {
        let Clue::Futex { release: Some(release), .. } = node.clue else { return None };
        let reading = self.shared.reading;
        let index = *reading.log_of.get(&release.file?)?;
        let log = &reading.logs[index];
        let is_commit = release.class == CallClass::Sync
            && !release.is_overdue
            && log.syncer != Syncer::EventLoop
            && log.roles.contains(&self.part.role);
        is_commit.then_some((index, release.began))
    }

    /// Chooses the steps for `node`, whose edges are reached. `is_last` is true of the last node
    /// that the thread needs to do.
    pub fn plan(&mut self, node: &Node, is_last: bool) {
        self.replaces_node = false;
        if let Some((log, began)) = self.awaited_log(node) {
            let since = self.uncovered.filter(|it| it.log == log).map_or(node.start, |it| it.since);
            let edge = { node.edges }.next().map(|edge| edge.on).unwrap_or_default();
            self.uncovered = Some(Uncovered { log, since, edge });
            if since <= began {
                self.plan_follower();
            }
            return;
        }
        let log = node.file.and_then(|file| self.shared.reading.log_of.get(&file)).copied();
        match (node.kind, node.clue) {
            (NodeKind::Signal { .. }, _) | (NodeKind::Wait { .. }, Clue::Futex { .. }) => return,
            (NodeKind::Call { .. }, _)
                if log.is_some() && log == self.uncovered.map(|it| it.log) => {}
            // Its bytes were in a sync that began before it went to sleep.
            _ => self.plan_follower(),
        }
        match node.kind {
            NodeKind::Call { .. } => self.plan_call(node, log, is_last),
            NodeKind::Timer { .. } => self.plan_timer(node),
            _ => {
                self.plan_message(node);
                self.steps.extend(self.among_children(node.clue));
            }
        }
    }

    /// The step of a child or its parent, if that keeps several running.
    fn among_children(&self, clue: Clue) -> Option<Step> {
        let (shared, pool) = (self.shared, |parent| self.shared.reading.child_pools.get(&parent));
        let point = match clue {
            Clue::ChildExits { parent } => return Some(Step::Give(*pool(parent)?)),
            Clue::ChildStarts { parent, number } => shared.turn(*pool(parent)?, number),
            Clue::AwaitsChildren { parent, exits } => shared.given(*pool(parent)?, exits),
            _ => return None,
        };
        Some(Step::Do(Directive::Await(point)))
    }

    fn plan_follower(&mut self) {
        if let Some(Uncovered { log, edge, .. }) = self.uncovered.take() {
            self.steps.push_back(Step::Commit(Commit::follower(log, edge)));
        }
    }

    fn plan_call(&mut self, node: &Node, log: Option<usize>, is_last: bool) {
        let (reading, class) = (self.shared.reading, node.class());
        match (log, class) {
            (Some(log), Some(CallClass::Sync)) => return self.plan_sync(node, log),
            (Some(log), Some(CallClass::Write)) if self.plan_leaders_write(node, log) => return,
            (Some(_), Some(CallClass::Write)) => {}
            (Some(log), _) if logs::is_disturbed_by(node) => {
                self.steps.push_back(Step::Disturb(log))
            }
            _ => {}
        }
        let Some(class) = class.filter(|_| !reading.locks.is_empty()) else { return };
        let on_file = |class| reading.locks.get(&(Scope::File(node.file?), class)).copied();
        // A write outside the lock would be written out by another thread's sync.
        let until_sync =
            on_file(CallClass::Sync).filter(|_| class == CallClass::Write && self.job.is_none());
        let by_role = || reading.locks.get(&(Scope::Role(self.part.role), class)).copied();
        let Some(lock) = until_sync.or_else(|| on_file(class)).or_else(by_role) else { return };
        if self.held.take().is_none() {
            self.steps.push_back(Step::Take(lock, None));
        }
        self.steps.push_back(Step::Do(Directive::Perform));
        self.replaces_node = true;
        self.held = until_sync.zip(node.file).filter(|_| !is_last);
        self.steps.extend(self.held.is_none().then_some(Step::Give(lock)));
    }

    /// Has a write wait for its turn, if its thread is to lead the next sync; says whether it is.
    fn plan_leaders_write(&mut self, node: &Node, log: usize) -> bool {
        let may_lead = self.shared.reading.logs[log].syncer == Syncer::Leader
            && self.part.pool.is_none()
            && self.steps.is_empty()
            && self.syncs_at_once(node);
        let mut state = self.shared.log(log);
        state.keep(node);
        let commit = may_lead.then(|| state.reserve(log)).flatten();
        self.steps.extend(commit.map(Step::Commit));
        self.is_leading = commit.is_some();
        self.is_leading
    }

    /// Whether the thread goes from `write` to a sync of that file, with nothing more to wait for.
    fn syncs_at_once(&mut self, write: &Node) -> bool {
        let mut ahead = self.ahead.take().unwrap_or_else(|| self.shared.graph.nodes(self.thread));
        let mut syncs = false;
        // A failure to read shows in the thread's own reader too.
        while let Ok(Some(next)) = ahead.next_node() {
            if next.sequence > write.sequence {
                let is_met = |edge: Edge| {
                    edge.on.thread() == self.thread || !self.keeps(&next, edge) || { write.edges }
                        .any(|its| its == edge)
                };
                syncs = next.class() == Some(CallClass::Sync)
                    && next.file == write.file
                    && next.think.cpu <= LONGEST_HOLD
                    && { next.edges }.all(is_met);
                break;
            }
        }
        self.ahead = Some(ahead);
        syncs
    }

    fn plan_sync(&mut self, node: &Node, log: usize) {
        (self.replaces_node, self.uncovered) = (true, None);
        if self.shared.reading.logs[log].syncer == Syncer::EventLoop {
            self.batch.get_or_insert_with(|| Batch::new(self.shared.graph.nodes(self.thread)));
            self.steps.extend([Step::Do(Directive::ReadClock), Step::EndBatch]);
        } else {
            self.shared.log(log).keep(node);
            match std::mem::take(&mut self.is_leading) {
                true => self.steps.extend([Step::Do(Directive::Perform), Step::EndSync(log)]),
                false => self.steps.push_back(Step::Commit(Commit::with_own_sync(log))),
            }
        }
    }

    fn plan_timer(&mut self, node: &Node) {
        let requests = &self.shared.requests;
        self.replaces_node = match node.clue {
            Clue::Futex { object, .. } if self.shared.reading.mutexes.contains(&object) => {
                node.duration <= LONGEST_CONTENTION
            }
            // It waited for its clients, who keep to the recorded times.
            Clue::Poll { .. } if self.part.serves => {
                let end = requests.scheduled(node.start + node.duration);
                self.steps.push_back(Step::Do(Directive::SleepUntil(end)));
                true
            }
            _ => requests.is_saturated() && node.duration >= BACKGROUND_TIMER && !self.part.serves,
        };
    }

    fn plan_message(&mut self, node: &Node) {
        let is_server = self.shared.reading.clients.is_some();
        match node.clue {
            Clue::Send { to } => {
                self.steps.extend(self.channel_with(to).map(|it| Step::Give(it.0)))
            }
            Clue::Receive { from } => {
                let edge = Some({ node.edges }.next().map(|edge| edge.on).unwrap_or_default());
                self.steps.extend(self.channel_with(from).map(|it| Step::Take(it.1, edge)));
            }
            Clue::Request { connection, arrival, gap } if is_server => {
                self.steps.push_back(Step::Request { connection, arrival, gap });
            }
            Clue::Reply { connection } if is_server => {
                self.steps.extend([Step::Do(Directive::ReadClock), Step::Reply(connection)]);
            }
            _ => {}
        }
    }

    /// Takes the planned steps up to the next that the thread must obey.
    pub fn step(&mut self, node: &Node) -> Option<Directive<'static>> {
        loop {
            let step = self.steps.pop_front()?;
            if let Some(directive) = self.take_step(step, node) {
                return Some(directive);
            }
        }
    }

    fn take_step(&mut self, step: Step, node: &Node) -> Option<Directive<'static>> {
        let shared = self.shared;
        match step {
            Step::Do(directive) => Some(directive),
            Step::Take(semaphore, None) => Some(Directive::Await(shared.take(semaphore))),
            Step::Take(semaphore, Some(edge)) => {
                Some(Directive::AwaitEither([shared.take(semaphore), edge]))
            }
            Step::Give(semaphore) => Some(Directive::Release(shared.give(semaphore))),
            Step::Commit(commit) => self.commit(commit),
            Step::Repeat(log, class) => {
                self.repeated = shared.log(log).kept(class);
                self.repeated.map(|_| Directive::Repeat)
            }
            Step::EndSync(log) => {
                Some(Directive::Release(shared.syncs_of(log, shared.log(log).end_sync())))
            }
            Step::Disturb(log) => {
                shared.log(log).disturb().map(|sync| Directive::Await(shared.syncs_of(log, sync)))
            }
            Step::Request { connection, arrival, gap } => {
                Some(Directive::SleepUntil(shared.requests.arrive(connection, arrival, gap)))
            }
            Step::Reply(connection) => {
                let arrived = shared.requests.answer(connection, self.now)?;
                match self.batch.as_mut().filter(|batch| batch.is_open) {
                    Some(batch) => batch.unanswered.push(arrived),
                    None => shared.requests.count(arrived, self.now),
                }
                None
            }
            Step::EndBatch => {
                let batch = self.batch.as_mut()?;
                if batch.goes_on(node, self.now, &shared.requests) {
                    return Some(Directive::ShareSync);
                }
                self.steps.extend([Step::Do(Directive::ReadClock), Step::SendReplies]);
                Some(Directive::Perform)
            }
            Step::SendReplies => {
                let unanswered = self.batch.as_mut()?.unanswered.drain(..);
                unanswered.for_each(|arrived| shared.requests.count(arrived, self.now));
                None
            }
        }
    }

    fn commit(&mut self, mut commit: Commit) -> Option<Directive<'static>> {
        let (shared, log) = (self.shared, commit.log);
        let turn = shared.log(log).next_turn(&mut commit, shared.reading.logs[log].syncer);
        let (directive, then): (_, &[Step]) = match turn {
            Turn::Served => (commit.has_sync.then_some(Directive::ShareSync), &[]),
            Turn::Wait(sync) => {
                (Some(Directive::Await(shared.syncs_of(log, sync))), &[Step::Commit(commit)])
            }
            Turn::WaitForWriter(sync) => (
                Some(Directive::AwaitEither([shared.syncs_of(log, sync), commit.edge])),
                &[Step::Commit(commit)],
            ),
            Turn::Lead if self.is_leading => (None, &[]),
            Turn::Lead if commit.has_sync => (Some(Directive::Perform), &[Step::EndSync(log)]),
            Turn::Lead => {
                let [write, sync] =
                    [CallClass::Write, CallClass::Sync].map(|it| Step::Repeat(log, it));
                (None, &[write, sync, Step::EndSync(log)])
            }
        };
        then.iter().rev().for_each(|&step| self.steps.push_front(step));
        directive
    }

    /// The first failure to read ahead in the graph.
    pub fn failure(&mut self) -> io::Result<()> {
        self.batch.as_mut().and_then(|batch| batch.failure.take()).map_or(Ok(()), Err)
    }
}

impl crate::Reading {
    /// Whether a wait on a futex, by a thread that has this part, was for a lock.
    fn is_contention(&self, node: &Node, part: Part) -> bool {
        let (Clue::Futex { object, release }, Some((waker, woken))) = (node.clue, node.waker())
        else {
            return false;
        };
        let (is_short, is_mutex) =
            (woken - node.start <= LONGEST_CONTENTION, self.mutexes.contains(&object));
        if self.threads[waker].role == part.role {
            (part.contends || is_mutex) && (is_short || release.is_some())
        } else {
            is_mutex && is_short && release.is_none_or(|release| !release.is_direct)
        }
    }
}
