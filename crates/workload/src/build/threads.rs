//! Threads: which replay thread plays each, and what it did between its calls.
//!
//! The time between calls is parted into work, sleeps, and waits for another thread. A wait becomes a signal in the
//! waker's replay thread and a node that waits for it, so it ends when its cause does in the replay. Time
//! spent waiting for a CPU is left out: the replay's threads compete for CPUs in their turn.

use super::children::Families;
use super::connections::{Connections, Turn};
use super::releases::{RecentSyncs, Releases};
use super::sleeps::{self, SleepCalls};
use super::writer::GraphWriter;
use crate::rules::Sleep;
use crate::{Clue, Dependency, EdgeKind, NodeKind};
use foldhash::HashMap;
use iotape_model::{
    Action, Bytes, CallOp, FileId, FileKind, Nanos, ProcessId, Text, Thread, ThreadId, Wait,
};
use std::collections::VecDeque;

/// A replay thread is left idle until this many are, so that its next thread seldom waits for its last.
const IDLE_THREADS: usize = 32;
/// The waits that are held until it is known whether they lay within a replayed call.
const HELD_WAITS: usize = 4096;
/// In a trace without wake-ups, a thread that goes on this soon after another's exit joined it.
const JOIN: Nanos = Nanos::MILLISECOND;

/// The traced threads.
#[derive(Default)]
pub struct Threads<'a> {
    /// The rules that are switched off.
    pub without_rules: &'a [&'a str],
    /// Whether the trace has the threads' waits.
    pub has_waits: bool,
    /// Whether any has read a request of an untraced client.
    pub has_requests: bool,
    pub sleep_calls: SleepCalls,
    pub families: Families,
    connections: Connections,
    syncs: RecentSyncs,
    /// By replay thread. A thread stays until its replay thread is needed, since it wakes its parent after its exit.
    played: Vec<Played>,
    index_of: HashMap<ThreadId, usize>,
    last: Option<(ThreadId, usize)>,
    idle: VecDeque<usize>,
    /// The last exit of each process id, and the last of a thread whose process lives on.
    exits: HashMap<u32, Cause>,
    sibling_exit: Option<(ProcessId, Cause)>,
    /// The last exit in each living process of a thread that made calls.
    partial_exits: HashMap<ProcessId, Cause>,
    /// The last exit among each living process's threads and children.
    departures: HashMap<ProcessId, Cause>,
    /// The parent of each living process.
    parents: HashMap<ProcessId, ProcessId>,
    /// The last write to each pipe.
    pipes: HashMap<FileId, Cause>,
}

#[derive(Clone, Copy)]
struct Cause {
    thread: ThreadId,
    time: Nanos,
}

#[derive(Default)]
struct Played {
    id: ThreadId,
    process: ProcessId,
    pid: u32,
    held: VecDeque<OffCpu>,
    /// When its last call ended.
    returned: Nanos,
    has_called: bool,
    /// Its process's parent, once both it and its process have exited.
    left_parent: Option<ProcessId>,
    name: Option<Bytes>,
    releases: Releases,
    /// When its last sleep on a poll set or socket ended, and whether a traced thread ended it.
    /// A slow call since then makes it forget that.
    polled: Option<(Nanos, bool)>,
}

/// An off-CPU interval.
#[derive(Clone, Copy)]
struct OffCpu {
    from: Nanos,
    to: Nanos,
    cause: Reason,
    object: Option<u64>,
    clue: Clue,
}

#[derive(Clone, Copy, PartialEq)]
enum Reason {
    Preempted,
    Storage,
    Timeout,
    Until(EdgeKind, Dependency),
}

impl Threads<'_> {
    /// How many threads are alive.
    pub fn alive(&self) -> usize {
        self.index_of.len() - self.idle.len()
    }

    /// Makes the traced thread's replay thread the current one; fails if there are too many threads.
    #[inline]
    pub fn enter(&mut self, thread: &Thread, graph: &mut GraphWriter) -> Option<()> {
        graph.current = match self.last {
            Some((id, index)) if id == thread.id => index,
            _ => match self.index_of.get(&thread.id) {
                Some(&index) => index,
                None => self.assign(thread, graph)?,
            },
        };
        if self.last.replace((thread.id, graph.current)).is_none_or(|(id, _)| id != thread.id)
            && self.played[graph.current].name != thread.name
        {
            self.note_kin(thread, graph);
        }
        Some(())
    }

    fn note_kin(&mut self, thread: &Thread, graph: &mut GraphWriter) {
        self.played[graph.current].name.clone_from(&thread.name);
        let name = thread.name.iter().flat_map(|name| name.iter());
        let stem = Vec::from_iter(name.filter(|byte| !byte.is_ascii_digit()));
        let written = &mut graph.thread().written;
        written.is_process = thread.tid.0 == thread.pid.0;
        written.kin = sleeps::hash((stem, (!written.is_process).then_some(thread.process)));
    }

    fn assign(&mut self, thread: &Thread, graph: &mut GraphWriter) -> Option<usize> {
        let fresh =
            if self.idle.len() < IDLE_THREADS { graph.add_thread(thread.tid) } else { None };
        let index = fresh.or_else(|| self.idle.pop_front())?;
        self.played.resize_with(graph.threads.len(), Played::default);
        let played = Played {
            id: thread.id,
            process: thread.process,
            pid: thread.pid.0,
            ..Played::default()
        };
        let former = std::mem::replace(&mut self.played[index], played);
        if fresh.is_none() {
            self.index_of.remove(&former.id);
            if self.exits.get(&former.pid).is_some_and(|exit| exit.thread == former.id) {
                self.exits.remove(&former.pid);
            }
            graph.finish_rules(index);
        }
        graph.threads[index].traced = thread.id;
        self.index_of.insert(thread.id, index);
        graph.current = index;
        self.note_kin(thread, graph);
        if self.has_waits && self.index_of.len() > 1 {
            graph.keep_all_edges();
        }
        Some(index)
    }

    /// Starts the current thread.
    pub fn spawn(&mut self, parent: Option<&Thread>, time: Nanos, graph: &mut GraphWriter) {
        self.played[graph.current].returned = time;
        let (from, process) = (graph.thread().cursor, self.played[graph.current].process);
        let cause = parent.and_then(|parent| self.signal(Cause { thread: parent.id, time }, graph));
        let cause = cause.map_or(Reason::Storage, |on| Reason::Until(EdgeKind::Spawn, on));
        let clue = match parent.filter(|parent| parent.process != process) {
            Some(parent) => {
                self.parents.insert(process, parent.process);
                self.families.start(parent.process, self.played[graph.current].pid)
            }
            None => Clue::None,
        };
        self.settle_one(OffCpu { from, to: time, cause, object: None, clue }, graph);
        let Some(parent) = parent else { return };
        if let Some(&index) = self.index_of.get(&parent.id) {
            graph.threads[index].rules.each().for_each(|rule| rule.worked());
        }
    }

    /// Ends the current thread.
    pub fn exit(&mut self, thread: &Thread, last: bool, time: Nanos, graph: &mut GraphWriter) {
        self.settle(Nanos(u64::MAX), graph);
        let cause = Cause { thread: thread.id, time };
        // A thread that makes no call at all, not even to exit, is one of io_uring's. Its work is
        // the storage's, and it ends with the others.
        let has_called = self.played[graph.current].has_called;
        if last {
            if let Some(exit) = self.partial_exits.remove(&thread.process).filter(|_| !has_called)
                && let Some(signal) = self.signal(exit, graph)
            {
                wait_for(EdgeKind::Join, signal, Nanos::ZERO, exit.time, graph);
            }
            self.infer_join(thread, time, graph);
            self.exits.insert(thread.pid.0, cause);
            self.departures.remove(&thread.process);
            self.families.end(thread.process);
            if let Some(parent) = self.parents.remove(&thread.process) {
                self.departures.insert(parent, cause);
                self.played[graph.current].left_parent = Some(parent);
                graph.clue = self.families.exit(parent);
            }
        } else {
            self.sibling_exit = Some((thread.process, cause));
            if has_called {
                self.partial_exits.insert(thread.process, cause);
                self.departures.insert(thread.process, cause);
            }
        }
        // Without waits, the last gap of a thread that its process outlives is most often idle.
        if last || self.has_waits && has_called {
            graph.work_until(time);
        }
        graph.add(NodeKind::Wait { required: last }, time, time);
        graph.resume_at(time);
        if !self.idle.contains(&graph.current) {
            self.idle.push_back(graph.current);
        }
    }

    /// Notes that the current thread was off the CPU until `time`.
    pub fn wait(
        &mut self,
        waker: Option<ThreadId>,
        time: Nanos,
        wait: &Wait,
        graph: &mut GraphWriter,
    ) {
        let woken = waker.filter(|_| !wait.uninterruptible && wait.runnable < wait.duration);
        let cause = woken.map(|thread| Cause { thread, time: time - wait.runnable });
        let cause = match cause.and_then(|cause| self.signal(cause, graph)) {
            Some(signal) => {
                self.note_waiter(woken, time - wait.duration, graph);
                Reason::Until(EdgeKind::WakeUp, signal)
            }
            None if wait.runnable >= wait.duration => Reason::Preempted,
            None if wait.uninterruptible => Reason::Storage,
            None => Reason::Timeout,
        };
        let clue = match cause {
            Reason::Preempted | Reason::Storage => Clue::None,
            _ => self.note_sleep(woken, time, wait, graph.current),
        };
        let held = &mut self.played[graph.current].held;
        held.push_back(OffCpu {
            clue,
            from: time - wait.duration,
            to: time,
            cause,
            object: wait.object,
        });
        if held.len() > HELD_WAITS
            && let Some(oldest) = held.pop_front()
        {
            self.settle_one(oldest, graph);
        }
    }

    /// Gives the clue of an interruptible sleep, which the replay thread `index` ended at `time`.
    fn note_sleep(
        &mut self,
        waker: Option<ThreadId>,
        time: Nanos,
        wait: &Wait,
        index: usize,
    ) -> Clue {
        let (from, woken) = (time - wait.duration, time - wait.runnable);
        let mut clue = self.sleep_calls.clue(wait.object, self.played[index].process);
        if let Clue::Futex { release, .. } = &mut clue {
            let waker = waker.and_then(|waker| self.index_of.get(&waker));
            *release =
                waker.and_then(|&it| self.played[it].releases.released(from, woken, &self.syncs));
            self.played[index].releases.slept_on_futex(woken, *release);
        } else {
            self.played[index].releases.slept(woken);
        }
        self.played[index].polled =
            matches!(clue, Clue::Poll { .. }).then_some((woken, waker.is_some()));
        let parent = waker.and_then(|waker| self.played[*self.index_of.get(&waker)?].left_parent);
        let parent = parent.filter(|&parent| parent == self.played[index].process);
        parent.and_then(|parent| self.families.woken(parent)).unwrap_or(clue)
    }

    /// Notes a call that is replayed.
    #[inline]
    pub fn note_replayed(&mut self, op: &CallOp, graph: &GraphWriter) {
        let played = &mut self.played[graph.current];
        played.polled.take_if(|_| op.finish - op.start >= crate::CallClass::SLOW);
        played.releases.called(op, graph.event.file, &mut self.syncs);
    }

    /// Adds the node of a call that starts a turn on a socket.
    fn take_turn(&mut self, turn: Turn, op: &CallOp, graph: &mut GraphWriter) {
        let index = graph.current;
        let other = |thread| self.index_of.get(&thread).copied().filter(|&other| other != index);
        let (clue, cause) = match turn {
            Turn::Send(thread) => (other(thread).map(|to| Clue::Send { to }), None),
            Turn::Receive(thread, time) => {
                let time = time.or(other(thread).map(|from| graph.threads[from].cursor));
                (
                    other(thread).map(|from| Clue::Receive { from }),
                    time.map(|time| Cause { thread, time }),
                )
            }
            Turn::Request(connection, replied) => {
                let woken = self.played[index].polled.map(|(time, _)| time);
                let arrival = woken.filter(|&time| Some(time) > replied).unwrap_or(op.start);
                self.has_requests = true;
                (
                    Some(Clue::Request {
                        connection,
                        arrival,
                        gap: replied.map(|time| arrival - time),
                    }),
                    None,
                )
            }
            Turn::Reply(connection) => (Some(Clue::Reply { connection }), None),
        };
        let Some(clue) = clue else { return };
        // A read may have slept until the data came, and a write may have been preempted after it went.
        let time = if op.read.is_some() { op.finish } else { op.start };
        let signal = cause.and_then(|cause| self.signal(cause, graph));
        self.catch_up(time, graph);
        signal.into_iter().for_each(|signal| graph.after(EdgeKind::Message, signal));
        graph.clue = clue;
        graph.add(NodeKind::Wait { required: false }, time, time);
    }

    /// The current thread began at `time` to wait for `waker`, which may have polled for that.
    fn note_waiter(&mut self, waker: Option<ThreadId>, time: Nanos, graph: &mut GraphWriter) {
        let Some(&poller) = waker.and_then(|waker| self.index_of.get(&waker)) else { return };
        let waiter = std::mem::replace(&mut graph.current, poller);
        self.show_rules(Cause { thread: self.played[waiter].id, time }, false, graph);
        graph.current = waiter;
    }

    /// Tells the current thread's rules of another's exit or wait, if they watch for it.
    fn show_rules(&mut self, cause: Cause, is_exit: bool, graph: &mut GraphWriter) {
        if graph.thread().rules.each().any(|rule| rule.watches(cause.time))
            && let Some(event) = self.signal(cause, graph)
        {
            let rules = graph.threads[graph.current].rules.each();
            let watching = rules.filter(|rule| rule.watches(cause.time));
            watching.for_each(|rule| rule.saw(event, is_exit, &mut graph.conditions));
        }
    }

    /// Brings the current replay thread up to the start of a call that is replayed. The waits within the
    /// call were the storage's, and are dropped.
    #[inline]
    pub fn begin_call(&mut self, thread: &Thread, start: Nanos, graph: &mut GraphWriter) {
        if !self.played[graph.current].held.is_empty() {
            self.settle(start, graph);
            self.played[graph.current].held.clear();
        }
        if self.sibling_exit.is_some() {
            self.infer_join(thread, start, graph);
        }
        graph.work_until(start);
    }

    /// Brings the current replay thread up to a time that may lie within a call of its thread.
    pub fn catch_up(&mut self, time: Nanos, graph: &mut GraphWriter) {
        self.settle(time, graph);
        graph.work_until(time);
    }

    /// Notes the end of any call, and gives the gap before it.
    #[inline]
    pub fn returned(&mut self, op: &CallOp, index: usize) -> Nanos {
        self.played[index].has_called = true;
        op.start - std::mem::replace(&mut self.played[index].returned, op.finish)
    }

    /// Keeps the time of a call that is not replayed, but for what it waited for.
    pub fn skip_call(&mut self, op: &CallOp, graph: &mut GraphWriter) {
        // The BPF recorder sends a path as a record of its own, at about the cost of a call's.
        let has_path = self.has_waits && op.call.text(Text::Path).is_some();
        graph.thread().think.skipped_calls += 1 + u64::from(has_path);
        let sleeps = op.call.action() == Action::Sleep;
        self.infer_join(op.thread, if sleeps { op.finish } else { op.start }, graph);
        if let Some(cause) = self.cause_of(op) {
            let kind = if op.read.is_some() { EdgeKind::Pipe } else { EdgeKind::Join };
            self.await_cause(kind, cause, op, graph);
        }
        let is_woken = self.played[graph.current].polled.is_some_and(|(_, is_traced)| is_traced);
        if let Some(turn) = self.connections.turn(op, is_woken) {
            self.take_turn(turn, op, graph);
        }
        self.settle(op.finish, graph);
    }

    /// Gives a call that is not issued the time that a like one takes in the replay.
    pub fn imitate_call(&mut self, op: &CallOp, graph: &mut GraphWriter) {
        self.begin_call(op.thread, op.start, graph);
        graph.thread().think.skipped_calls += 1;
        graph.add(NodeKind::SkippedChange, op.start, op.finish);
        graph.resume_at(op.finish);
    }

    /// Notes what a call read or wrote.
    #[inline]
    pub fn note_data(&mut self, op: &CallOp, graph: &mut GraphWriter) {
        let moved = op.write.or(op.read).is_some_and(|data| data.file.kind.is_storage());
        if moved || op.call.action() == Action::Sync {
            graph.thread().rules.each().for_each(|rule| rule.worked());
        }
        if let Some(write) = op.write.filter(|write| write.file.kind == FileKind::Pipe) {
            self.pipes.insert(write.file.file, Cause { thread: op.thread.id, time: op.start });
        }
    }

    /// Notes that a thread let go of one end of a pipe, which its reader may be waiting for.
    pub fn close_pipe(&mut self, pipe: FileId, thread: &Thread, time: Nanos) {
        self.pipes.insert(pipe, Cause { thread: thread.id, time });
    }

    pub fn forget(&mut self, file: FileId) {
        self.pipes.remove(&file);
        self.connections.forget(file);
    }

    /// What a call could not have returned without, whether or not it had to wait for it.
    fn cause_of(&self, op: &CallOp) -> Option<Cause> {
        let value = op.call.outcome.value()?;
        let cause = match op.read {
            Some(read) if read.file.kind == FileKind::Pipe => self.pipes.get(&read.file.file),
            _ if op.call.action() == Action::Wait => self.exits.get(&u32::try_from(value).ok()?),
            _ => None,
        };
        cause.copied().filter(|cause| cause.thread != op.thread.id)
    }

    fn await_cause(
        &mut self,
        kind: EdgeKind,
        mut cause: Cause,
        op: &CallOp,
        graph: &mut GraphWriter,
    ) {
        let index = graph.current;
        let within = |held: &OffCpu| held.from >= op.start && held.cause != Reason::Preempted;
        let blocked = self.played[index].held.iter().rposition(within);
        let blocked = blocked.map(|at| (at, self.played[index].held[at]));
        let clue = if kind == EdgeKind::Join { self.families.reap(op) } else { Clue::None };
        if let Some((at, _)) = blocked.filter(|_| kind == EdgeKind::Join) {
            self.played[index].held[at].clue = clue;
        }
        match blocked {
            Some((at, OffCpu { cause: Reason::Until(_, on), .. })) => {
                self.played[index].held[at].cause = Reason::Until(kind, on);
            }
            Some((at, held)) => {
                cause.time = cause.time.max(held.from).min(held.to);
                if let Some(signal) = self.signal(cause, graph) {
                    self.played[index].held[at].cause = Reason::Until(kind, signal);
                }
            }
            None => {
                if let Some(signal) = self.signal(cause, graph) {
                    self.settle(op.start, graph);
                    let to = cause.time.min(op.finish).max(op.start);
                    graph.clue = clue;
                    wait_for(kind, signal, op.start, to, graph);
                }
            }
        }
    }

    fn infer_join(&mut self, thread: &Thread, time: Nanos, graph: &mut GraphWriter) {
        let Some((process, exit)) = self.sibling_exit else { return };
        if self.has_waits || time - exit.time > JOIN {
            self.sibling_exit = None;
            return;
        }
        let from = self.played[graph.current].returned;
        if process == thread.process
            && (from..=time).contains(&exit.time)
            && let Some(signal) = self.signal(exit, graph)
        {
            wait_for(EdgeKind::Join, signal, from, exit.time, graph);
        }
    }

    /// Adds the signal of a cause, if its thread still has a replay thread and is another than this one.
    fn signal(&mut self, cause: Cause, graph: &mut GraphWriter) -> Option<Dependency> {
        let waiter = graph.current;
        graph.current = *self.index_of.get(&cause.thread).filter(|&&index| index != waiter)?;
        self.settle(cause.time, graph);
        let waker = std::mem::replace(&mut graph.current, waiter);
        Some(graph.signal(waker, cause.time))
    }

    /// Turns the current replay thread's waits that began before `time` into nodes.
    fn settle(&mut self, time: Nanos, graph: &mut GraphWriter) {
        while let Some(held) = self.played[graph.current].held.pop_front_if(|held| held.from < time)
        {
            self.settle_one(held, graph);
        }
    }

    fn settle_one(&mut self, held: OffCpu, graph: &mut GraphWriter) {
        let OffCpu { from, to, cause, object, clue } = held;
        graph.work_until(from);
        // The hooks of a wait cost the recorder what those of a call do. So do, between them, the
        // unrecorded calls in which one thread sleeps and another wakes it.
        graph.thread().think.skipped_calls += 1 + u64::from(matches!(cause, Reason::Until(..)));
        let thread = &mut graph.threads[graph.current];
        let sleep = Sleep { node: thread.nodes + 1, object, span: from..=to };
        let runs = match cause {
            Reason::Preempted => return graph.delay_until(to),
            Reason::Until(kind, by) => {
                thread.rules.each().for_each(|rule| rule.woken(&sleep, by, &mut graph.conditions));
                graph.clue = clue;
                return wait_for(kind, by, from, to, graph);
            }
            Reason::Storage if to <= thread.cursor => return graph.resume_at(to),
            Reason::Storage => Default::default(),
            Reason::Timeout => {
                thread.rules.timed_out(&sleep, self.without_rules, &mut graph.conditions)
            }
        };
        graph.clue = clue;
        graph.add(NodeKind::Timer { runs }, from, to);
        graph.resume_at(to);
        let departure = self.departures.get(&self.played[graph.current].process);
        if let Some(&exit) = departure.filter(|_| cause == Reason::Timeout) {
            self.show_rules(exit, true, graph);
        }
    }

    /// Plays out the calls that the threads still alive made after their last node.
    pub fn finish(&mut self, end: Nanos, graph: &mut GraphWriter) {
        for index in
            (1..self.played.len()).filter(|index| !self.idle.contains(index)).collect::<Vec<_>>()
        {
            graph.current = index;
            let returned = self.played[index].returned.min(end);
            self.settle(returned, graph);
            graph.work_until(returned);
            graph.add(NodeKind::Wait { required: true }, returned, returned);
        }
    }
}

/// Adds a wait for a signal, which lasted between these times in the recording.
fn wait_for(kind: EdgeKind, signal: Dependency, from: Nanos, to: Nanos, graph: &mut GraphWriter) {
    graph.work_until(from);
    graph.after(kind, signal);
    graph.add(NodeKind::Wait { required: false }, signal.time(), to);
    graph.resume_at(to);
}
