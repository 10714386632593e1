//! Threads: which lane plays each, and what it did between its calls.
//!
//! A gap is parted into work, sleeps, and waits for another thread. A wait becomes a signal in the
//! waker's lane and a step that waits for it, so it ends when its cause does in the replay. Time
//! spent waiting for a CPU is left out: the replay's threads compete for CPUs in their turn.

use super::lanes::{Lanes, signed};
use super::timeouts::Timeouts;
use crate::Timing;
use crate::idling::Woken;
use crate::plan::{Cuts, Mark, Op, Step, traits};
use foldhash::HashMap;
use iotape_model::{
    Action, CallOp, FileId, FileKind, Nanos, ProcessId, Sys, Text, Thread, ThreadId, Wait,
};
use std::collections::VecDeque;

/// A lane is left idle until this many are, so that its next thread seldom waits for its last.
const IDLE_LANES: usize = 32;
/// The waits that are held until it is known whether they lay within a replayed call.
const HELD_WAITS: usize = 4096;
/// In a trace without wake-ups, a thread that goes on this soon after another's exit joined it.
const JOIN: Nanos = Nanos::MILLISECOND;

/// The traced threads.
#[derive(Default)]
pub struct Threads {
    pub cuts: Cuts,
    /// Whether the trace has the threads' waits.
    pub has_waits: bool,
    /// Whether they tell the CPUs' speed.
    pub has_speeds: bool,
    /// By lane. A thread stays until its lane is needed, since it wakes its parent after its exit.
    played: Vec<Played>,
    lane_of: HashMap<ThreadId, usize>,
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
    held: VecDeque<Held>,
    /// When its last call ended.
    returned: Nanos,
    has_called: bool,
    timeouts: Timeouts,
}

/// A time off the CPU.
#[derive(Clone, Copy)]
struct Held {
    from: Nanos,
    to: Nanos,
    cause: Off,
    object: Option<u64>,
    moved: bool,
    slowdown: Option<u16>,
}

impl Held {
    fn woken(&self) -> Woken {
        Woken { at: self.to, slowdown: self.slowdown.unwrap_or(0) }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Off {
    Preempted,
    Storage,
    Timeout,
    Until(Mark),
}

impl Threads {
    /// How many threads are alive.
    pub fn alive(&self) -> usize {
        self.lane_of.len() - self.idle.len()
    }

    /// Makes the thread's lane the current one; fails if there are too many threads.
    #[inline]
    pub fn enter(&mut self, thread: &Thread, lanes: &mut Lanes) -> Option<()> {
        lanes.current = match self.last {
            Some((id, lane)) if id == thread.id => lane,
            _ => match self.lane_of.get(&thread.id) {
                Some(&lane) => lane,
                None => self.assign(thread, lanes)?,
            },
        };
        self.last = Some((thread.id, lanes.current));
        Some(())
    }

    fn assign(&mut self, thread: &Thread, lanes: &mut Lanes) -> Option<usize> {
        let fresh = if self.idle.len() < IDLE_LANES { lanes.add(thread.tid) } else { None };
        let lane = fresh.or_else(|| self.idle.pop_front())?;
        self.played.resize_with(lanes.all.len(), Played::default);
        let played = Played {
            id: thread.id,
            process: thread.process,
            pid: thread.pid.0,
            ..Played::default()
        };
        let former = std::mem::replace(&mut self.played[lane], played);
        if fresh.is_none() {
            self.lane_of.remove(&former.id);
            if self.exits.get(&former.pid).is_some_and(|exit| exit.thread == former.id) {
                self.exits.remove(&former.pid);
            }
        } else {
            lanes.all[lane].cursor = lanes.begin;
        }
        self.lane_of.insert(thread.id, lane);
        Some(lane)
    }

    /// Starts the current lane's thread.
    pub fn spawn(&mut self, parent: Option<&Thread>, time: Nanos, lanes: &mut Lanes) {
        self.played[lanes.current].returned = time;
        let (from, process) = (lanes.lane().cursor, self.played[lanes.current].process);
        let cause = parent.and_then(|parent| self.signal(Cause { thread: parent.id, time }, lanes));
        let cause = cause.map_or(Off::Storage, Off::Until);
        self.settle_one(
            Held { from, to: time, cause, object: None, moved: false, slowdown: None },
            lanes,
        );
        let Some(parent) = parent else { return };
        if parent.process != process {
            self.parents.insert(process, parent.process);
        }
        if let Some(&lane) = self.lane_of.get(&parent.id) {
            self.played[lane].timeouts.end_polls();
        }
    }

    /// Ends the current lane's thread.
    pub fn exit(&mut self, thread: &Thread, last: bool, time: Nanos, lanes: &mut Lanes) {
        self.settle(Nanos(u64::MAX), lanes);
        let cause = Cause { thread: thread.id, time };
        // A thread that makes no call at all, not even to exit, is one of io_uring's. Its work is
        // the storage's, and it ends with the others.
        let has_called = self.played[lanes.current].has_called;
        if last {
            if let Some(exit) = self.partial_exits.remove(&thread.process).filter(|_| !has_called)
                && let Some(mark) = self.signal(exit, lanes)
            {
                self.wait_for(mark, Nanos::ZERO, exit.time, lanes);
            }
            self.infer_join(thread, time, lanes);
            self.exits.insert(thread.pid.0, cause);
            self.departures.remove(&thread.process);
            self.departures.extend(self.parents.remove(&thread.process).map(|up| (up, cause)));
        } else {
            self.sibling_exit = Some((thread.process, cause));
            if has_called {
                self.partial_exits.insert(thread.process, cause);
                self.departures.insert(thread.process, cause);
            }
        }
        // Without waits, the last gap of a thread that its process outlives is most often idle.
        if last || self.has_waits && has_called {
            lanes.work_until(time);
        }
        let traits = if last { traits::AWAITED } else { 0 };
        lanes.emit(Step { traits, ..Step::new(Op::Wait, Sys::Other) });
        lanes.resume_at(time);
        if !self.idle.contains(&lanes.current) {
            self.idle.push_back(lanes.current);
        }
    }

    /// Notes that the current lane's thread was off the CPU until `time`.
    pub fn wait(&mut self, waker: Option<ThreadId>, time: Nanos, wait: &Wait, lanes: &mut Lanes) {
        self.has_speeds |= wait.slowdown.is_some();
        let woken = waker.filter(|_| !wait.uninterruptible && wait.runnable < wait.duration);
        let cause = woken.map(|thread| Cause { thread, time: time - wait.runnable });
        let cause = match cause.and_then(|cause| self.signal(cause, lanes)) {
            Some(mark) => {
                self.end_polls_of(woken, time - wait.duration, lanes);
                Off::Until(mark)
            }
            None if lanes.timing != Timing::Diff => return,
            None if wait.runnable >= wait.duration => Off::Preempted,
            None if wait.uninterruptible => Off::Storage,
            None => Off::Timeout,
        };
        let held = &mut self.played[lanes.current].held;
        held.push_back(Held {
            from: time - wait.duration,
            to: time,
            cause,
            object: wait.object,
            moved: wait.moved == Some(true),
            slowdown: wait.slowdown,
        });
        if held.len() > HELD_WAITS
            && let Some(oldest) = held.pop_front()
        {
            self.settle_one(oldest, lanes);
        }
    }

    /// The current lane's thread began at `time` to wait for `waker`, which may have polled for that.
    fn end_polls_of(&mut self, waker: Option<ThreadId>, time: Nanos, lanes: &mut Lanes) {
        let Some(&poller) = waker.and_then(|waker| self.lane_of.get(&waker)) else { return };
        if self.played[poller].timeouts.may_poll_for(time) {
            let waiter = std::mem::replace(&mut lanes.current, poller);
            if let Some(mark) = self.signal(Cause { thread: self.played[waiter].id, time }, lanes) {
                self.played[poller].timeouts.polled_for(mark, false, &mut self.cuts);
            }
            lanes.current = waiter;
        }
    }

    /// Brings the current lane up to the start of a call that is replayed. The waits within the
    /// call were the storage's, and are dropped.
    #[inline]
    pub fn begin_call(&mut self, thread: &Thread, start: Nanos, lanes: &mut Lanes) {
        let (mut slept, mut moved) = (Nanos::ZERO, false);
        let mut last = None;
        if !self.played[lanes.current].held.is_empty() {
            self.settle(start, lanes);
            let within = self.played[lanes.current].held.drain(..);
            for held in within.filter(|held| held.cause != Off::Preempted) {
                (slept, moved) = (slept + (held.to - held.from), moved || held.moved);
                last = Some(held);
            }
        }
        if self.sibling_exit.is_some() {
            self.infer_join(thread, start, lanes);
        }
        lanes.work_until(start);
        if let Some(last) = last {
            lanes.cool(slept, last.to, moved);
            lanes.lane().woken = last.woken();
        }
    }

    /// Brings the current lane up to a time that may lie within a call of its thread.
    pub fn catch_up(&mut self, time: Nanos, lanes: &mut Lanes) {
        self.settle(time, lanes);
        lanes.work_until(time);
    }

    /// Notes the end of any call, and gives the gap before it.
    #[inline]
    pub fn returned(&mut self, op: &CallOp, lane: usize) -> Nanos {
        self.played[lane].has_called = true;
        op.start - std::mem::replace(&mut self.played[lane].returned, op.finish)
    }

    /// Keeps the time of a call that is not replayed, but for what it waited for.
    pub fn skip_call(&mut self, op: &CallOp, lanes: &mut Lanes) {
        // The BPF recorder sends a path as a record of its own, at about the cost of a call's.
        let has_path = self.has_waits && op.call.text(Text::Path).is_some();
        lanes.lane().skipped += 1 + i64::from(has_path);
        let sleeps = op.call.action() == Action::Sleep;
        self.infer_join(op.thread, if sleeps { op.finish } else { op.start }, lanes);
        if let Some(cause) = self.cause_of(op) {
            self.await_cause(cause, op, lanes);
        }
        self.settle(op.finish, lanes);
    }

    /// Gives a call that is not issued the time that a like one takes in the replay.
    pub fn imitate_call(&mut self, op: &CallOp, lanes: &mut Lanes) {
        self.begin_call(op.thread, op.start, lanes);
        lanes.lane().skipped += 1;
        let count = signed(op.finish - op.start);
        lanes.emit(Step { count, traits: traits::TIMED, ..Step::new(Op::Sleep, Sys::Other) });
        lanes.resume_at(op.finish);
    }

    /// Notes what a call read or wrote.
    #[inline]
    pub fn note_data(&mut self, op: &CallOp, lane: usize) {
        let moved = op.write.or(op.read).is_some_and(|data| data.file.kind.is_storage());
        if moved || op.call.action() == Action::Sync {
            self.played[lane].timeouts.end_polls();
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

    fn await_cause(&mut self, mut cause: Cause, op: &CallOp, lanes: &mut Lanes) {
        let lane = lanes.current;
        let within = |held: &Held| held.from >= op.start && held.cause != Off::Preempted;
        let blocked = self.played[lane].held.iter().rposition(within);
        let blocked = blocked.map(|at| (at, self.played[lane].held[at]));
        match blocked {
            Some((_, Held { cause: Off::Until(_), .. })) => {}
            Some((at, held)) => {
                cause.time = cause.time.max(held.from).min(held.to);
                if let Some(mark) = self.signal(cause, lanes) {
                    self.played[lane].held[at].cause = Off::Until(mark);
                }
            }
            None => {
                if let Some(mark) = self.signal(cause, lanes) {
                    self.settle(op.start, lanes);
                    let to = if self.has_waits { op.start } else { cause.time.min(op.finish) };
                    self.wait_for(mark, op.start, to, lanes);
                }
            }
        }
    }

    fn infer_join(&mut self, thread: &Thread, time: Nanos, lanes: &mut Lanes) {
        let Some((process, exit)) = self.sibling_exit else { return };
        if self.has_waits || time - exit.time > JOIN {
            self.sibling_exit = None;
            return;
        }
        let from = self.played[lanes.current].returned;
        if process == thread.process
            && (from..=time).contains(&exit.time)
            && let Some(mark) = self.signal(exit, lanes)
        {
            self.wait_for(mark, from, exit.time, lanes);
        }
    }

    /// Plans the signal of a cause, if its thread still has a lane and is another than this one.
    fn signal(&mut self, cause: Cause, lanes: &mut Lanes) -> Option<Mark> {
        let waiter = lanes.current;
        lanes.current = *self.lane_of.get(&cause.thread).filter(|&&lane| lane != waiter)?;
        self.settle(cause.time, lanes);
        let waker = std::mem::replace(&mut lanes.current, waiter);
        Some(lanes.signal(waker, cause.time))
    }

    /// Turns the current lane's waits that began before `time` into steps.
    fn settle(&mut self, time: Nanos, lanes: &mut Lanes) {
        while let Some(held) = self.played[lanes.current].held.pop_front_if(|held| held.from < time)
        {
            self.settle_one(held, lanes);
        }
    }

    fn settle_one(&mut self, held: Held, lanes: &mut Lanes) {
        let Held { from, to, cause, object, .. } = held;
        lanes.work_until(from);
        lanes.lane().woken = held.woken();
        // The hooks of a wait cost the recorder what those of a call do. So do, between them, the
        // unrecorded calls in which one thread sleeps and another wakes it.
        lanes.lane().skipped += 1 + i64::from(matches!(cause, Off::Until(_)));
        lanes.lane().chill.take_if(|_| cause != Off::Preempted);
        let length = to - lanes.lane().cursor;
        let timeouts = &mut self.played[lanes.current].timeouts;
        let mut sleep = Step { count: signed(length), ..Step::new(Op::Sleep, Sys::Other) };
        match cause {
            Off::Preempted => return lanes.pass_over(to),
            Off::Until(mark) => {
                let ends_run = timeouts.wake(object, length, mark, &mut self.cuts);
                self.wait_for(mark, from, to, lanes);
                if ends_run {
                    lanes.tick(false);
                }
                return;
            }
            Off::Storage => {}
            Off::Timeout => {
                timeouts.time_out(object, from..=to, &mut sleep, &mut self.cuts);
                self.look_for_departure(lanes);
            }
        }
        if lanes.timing == Timing::Diff && length > Nanos::ZERO {
            lanes.emit(sleep);
        }
        lanes.resume_at(to);
        if cause == Off::Timeout {
            lanes.tick(true);
        }
    }

    /// The current lane's thread may have been polling for the exit of a thread or a child.
    fn look_for_departure(&mut self, lanes: &mut Lanes) {
        let Played { process, timeouts, .. } = &self.played[lanes.current];
        if let Some(&exit) = self.departures.get(process)
            && timeouts.may_poll_for(exit.time)
            && let Some(mark) = self.signal(exit, lanes)
        {
            self.played[lanes.current].timeouts.polled_for(mark, true, &mut self.cuts);
        }
    }

    fn wait_for(&mut self, mark: Mark, from: Nanos, to: Nanos, lanes: &mut Lanes) {
        lanes.work_until(from);
        lanes.after(mark);
        lanes.emit(Step::new(Op::Wait, Sys::Other));
        lanes.resume_at(to);
    }

    /// Plays out the calls that the threads still alive made after their last step.
    pub fn finish(&mut self, end: Nanos, lanes: &mut Lanes) {
        for lane in
            (1..self.played.len()).filter(|lane| !self.idle.contains(lane)).collect::<Vec<_>>()
        {
            lanes.current = lane;
            let returned = self.played[lane].returned.min(end);
            self.settle(returned, lanes);
            lanes.work_until(returned);
            lanes.emit(Step { traits: traits::AWAITED, ..Step::new(Op::Wait, Sys::Other) });
        }
    }
}
