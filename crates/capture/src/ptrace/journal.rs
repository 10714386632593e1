//! Turns what the tracer sees into events, and keeps each thread's call until it returns.

use super::attach::Seized;
use super::decode::{self, Entered};
use super::delay::{Meter, Meters, Reason};
use super::filter::{self, Interest};
use super::memory::Memory;
use super::{aio, layouts};
use crate::snapshot::{self, Files, Root, Snapshot};
use foldhash::{HashMap, HashSet};
use iotape_model::constants::*;
use iotape_model::{
    Action, BlindSpot, Call, Event, EventKind, Fd, Field, Nanos, Pid, Sys, Text, Tid,
};
use std::mem;
use std::time::{Instant, SystemTime};

struct Thread {
    pid: Pid,
    root: Root,
    call: Option<Entered>,
    renaming: bool,
    meter: Meter,
}

impl Thread {
    fn new(pid: Pid, root: Root) -> Thread {
        Thread { pid, root, call: None, renaming: false, meter: Meter::default() }
    }
}

/// The events that the reader has not taken yet.
struct Queue {
    events: Vec<Event>,
    open: bool,
    /// The time of the stop that is being answered.
    time: Nanos,
    told: HashSet<BlindSpot>,
    /// While the reader is stalled and the tracees run on, the events that have been dropped.
    dropped: Option<u64>,
}

impl Queue {
    fn push(&mut self, tid: Tid, pid: Pid, kind: EventKind) {
        match &mut self.dropped {
            _ if !self.open => {}
            Some(dropped) => *dropped += 1,
            None => self.events.push(Event { time: self.time, tid, pid: Some(pid), kind }),
        }
    }

    fn blind(&mut self, tid: Tid, pid: Pid, spot: BlindSpot) {
        if self.told.insert(spot) {
            self.push(tid, pid, EventKind::Blind(spot));
        }
    }

    /// Reports the first `count` requests of an `io_submit`. They have the time of its entry, since
    /// the kernel does a buffered request's whole work within the call.
    fn submit(&mut self, tid: Tid, pid: Pid, entered: &mut Entered, count: usize) {
        let now = mem::replace(&mut self.time, entered.start);
        for request in entered.requests.take_accepted(count) {
            self.push(tid, pid, EventKind::Submit(request));
        }
        self.time = now;
    }

    /// The call, with the time from `start` until now.
    fn timed(&self, mut call: Call, start: Nanos) -> Call {
        call.duration = Some(self.time - start);
        call
    }

    /// Reports the thread's call, if it is in one, as never to return.
    fn abandon(&mut self, tid: Tid, thread: &mut Thread) {
        if let Some(Entered { call, start, .. }) = thread.call.take() {
            self.push(tid, thread.pid, EventKind::Call(self.timed(call, start)));
        }
    }
}

pub(super) struct Journal {
    /// The command's status from `wait`, once it has ended.
    pub(super) command_status: Option<i32>,
    pub(super) meters: Meters,
    zero: Instant,
    queue: Queue,
    threads: HashMap<Tid, Thread>,
    files: Files,
    /// The first process whose memory could not be read.
    unreadable: Option<Pid>,
    over: bool,
}

impl Journal {
    pub(super) fn new(meters: Meters) -> Journal {
        let (events, time, told) = Default::default();
        Journal {
            command_status: None,
            meters,
            zero: Instant::now(),
            queue: Queue { events, open: true, time, told, dropped: None },
            threads: HashMap::default(),
            files: Files::default(),
            unreadable: None,
            over: false,
        }
    }

    pub(super) fn now(&self) -> Nanos {
        self.zero.elapsed().into()
    }

    /// Time 0, since the Unix epoch.
    pub(super) fn wall_clock(&self) -> Option<Nanos> {
        Some(Nanos::from(SystemTime::UNIX_EPOCH.elapsed().ok()?) - self.now())
    }

    pub(super) fn begin_held(&mut self, pid: Pid) {
        self.queue.events = Snapshot::default().held(pid).unwrap_or_default();
        self.threads.insert(Tid(pid.0), Thread::new(pid, Root::of(Tid(pid.0)).unwrap_or_default()));
        self.zero = Instant::now();
    }

    pub(super) fn begin_running(&mut self, seized: &Seized) {
        let mut snapshot = Snapshot::default();
        for &pid in &seized.processes {
            self.queue.events.extend(snapshot.running(pid, Nanos::ZERO).unwrap_or_default());
        }
        seized.threads.iter().for_each(|&tid| self.add_thread(tid));
        if let Some(&pid) = seized.processes.first().filter(|_| seized.was_refused) {
            self.queue.blind(Tid(pid.0), pid, BlindSpot::Children);
        }
        self.zero = Instant::now();
    }

    /// Takes in a thread whose parent is unknown.
    pub(super) fn adopt(&mut self, tid: Tid) {
        self.add_thread(tid);
        if self.queue.open && self.threads[&tid].pid.0 == tid.0 {
            let events = Snapshot::default().running(Pid(tid.0), self.now());
            self.queue.events.extend(events.unwrap_or_default());
        }
    }

    fn add_thread(&mut self, tid: Tid) {
        let pid = snapshot::process_of(tid).unwrap_or(Pid(tid.0));
        self.threads.insert(tid, Thread::new(pid, Root::of(tid).unwrap_or_default()));
    }

    /// Accounts for a thread's time up to this stop, and gives the stop's time.
    pub(super) fn stopped(&mut self, tid: Tid, reason: Reason) -> Nanos {
        let now = self.now();
        if let Some(thread) = self.threads.get_mut(&tid) {
            self.meters.stopped(&mut thread.meter, tid, reason, now);
        }
        now
    }

    /// Notes that a thread is about to go on.
    pub(super) fn resumed(&mut self, tid: Tid) {
        if let Some(thread) = self.threads.get_mut(&tid) {
            thread.meter.resume(self.zero.elapsed().into());
        }
    }

    /// Whether to stop a thread once more, to measure what a stop costs.
    pub(super) fn probes(&mut self, tid: Tid) -> bool {
        self.threads.get_mut(&tid).is_some_and(|thread| self.meters.probes(&mut thread.meter))
    }

    pub(super) fn is_probed(&self, tid: Tid) -> bool {
        self.threads.get(&tid).is_some_and(|thread| thread.meter.is_probed)
    }

    pub(super) fn entered(&mut self, tid: Tid, audit_arch: u32, number: u32, registers: [u64; 6]) {
        self.stopped(tid, Reason::Entry);
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        match filter::interest(audit_arch, number) {
            Interest::Recorded(arch, sys) => {
                let entered = thread.call.insert(decode::entry(tid, arch, sys, registers));
                // Taken last, to keep the tracer's own work out of the call's duration.
                entered.start = self.zero.elapsed().into();
                self.meters.entered(&mut thread.meter, &mut entered.call, entered.start);
                if sys.action() == Action::Exit {
                    self.queue.time = entered.start;
                    self.queue.abandon(tid, thread);
                }
            }
            Interest::Control => thread.renaming = registers[0] as i32 == libc::PR_SET_NAME,
            Interest::Foreign => {
                self.queue.time = self.zero.elapsed().into();
                self.queue.blind(tid, thread.pid, BlindSpot::ForeignCalls);
            }
            Interest::None => {}
        }
    }

    pub(super) fn returned(&mut self, tid: Tid, result: i64) {
        self.queue.time = self.stopped(tid, Reason::Exit);
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        let (pid, mut call) = (thread.pid, thread.call.take());
        if let Some(entered) = &mut call {
            self.meters.returned(&mut thread.meter, &mut entered.call, self.queue.time);
        }
        if mem::take(&mut thread.renaming) {
            self.tell_name(tid, pid);
        }
        let Some(mut entered) = call else { return };
        decode::exit(&mut entered, result);
        if entered.memory.was_refused() {
            self.unreadable.get_or_insert(pid);
            return self.queue.push(tid, pid, EventKind::Lost(1));
        }
        if let Some(value) = entered.call.outcome.value() {
            self.succeeded(tid, pid, &mut entered, value);
        }
        let Entered { call, start, memory, registers, .. } = entered;
        let messages = match (call.sys, call.outcome.value()) {
            (Sys::Recvmsg, Some(_)) => 1,
            (Sys::Recvmmsg | Sys::RecvmmsgTime64, Some(count)) => count as u64,
            _ => 0,
        };
        self.queue.push(tid, pid, EventKind::Call(self.queue.timed(call, start)));
        for index in 0..messages {
            // A `struct mmsghdr` has eight words, and starts with a `struct msghdr`.
            let message = registers[1].wrapping_add(index * 8 * memory.word() as u64);
            self.tell_received(tid, pid, &memory, message);
        }
    }

    /// Adds what only the kernel knows about a call, and the events that come before its own.
    fn succeeded(&mut self, tid: Tid, pid: Pid, entered: &mut Entered, value: i64) {
        let call = &mut entered.call;
        match (call.action(), call.sys) {
            (Action::Open, _) => {
                let (fd, root) = (Fd(value as i32), &self.threads[&tid].root);
                if let Some(path) = self.files.inspect(tid, fd, root, &mut call.fields) {
                    call.set_text(Text::OpenedPath, path);
                    Files::add_cached(pid, fd, &mut call.fields);
                }
            }
            (Action::Clone, _) if call.has_flag(libc::CLONE_UNTRACED.into()) => {
                self.queue.blind(tid, pid, BlindSpot::Children);
            }
            (_, Sys::IoUringSetup | Sys::IoUringEnter) => {
                self.queue.blind(tid, pid, BlindSpot::Uring);
            }
            (_, Sys::IoSubmit) => {
                self.queue.submit(tid, pid, entered, value as usize);
            }
            (Action::AsyncEnter, _) => {
                for completion in aio::completions(entered, value as usize) {
                    self.submit_if_overtaken(pid, completion.ring, completion.request);
                    self.queue.push(tid, pid, EventKind::Complete(completion));
                }
            }
            _ => {}
        }
    }

    /// One thread can reap a request before another's `io_submit` of it has returned.
    fn submit_if_overtaken(&mut self, pid: Pid, ring: i64, request: i64) {
        for (&tid, thread) in self.threads.iter_mut().filter(|(_, thread)| thread.pid == pid) {
            let Some(entered) = &mut thread.call else { continue };
            if let Some(at) = entered.requests.position(ring, request) {
                self.queue.submit(tid, pid, entered, at + 1);
            }
        }
    }

    /// Tells of the descriptors that came with a message.
    fn tell_received(&mut self, tid: Tid, pid: Pid, memory: &Memory, message: u64) {
        for fd in layouts::passed_descriptors(memory, message) {
            if let Some(open) = self.files.descriptor(tid, fd, &self.threads[&tid].root) {
                self.queue.push(tid, pid, EventKind::Descriptor(open));
            }
        }
    }

    fn tell_name(&mut self, tid: Tid, pid: Pid) {
        if let Some(name) = snapshot::name(tid) {
            self.queue.push(tid, pid, EventKind::Name(name));
        }
    }

    pub(super) fn spawned(&mut self, parent: Tid, child: Tid) {
        self.queue.time = self.now();
        let (Some(thread), false) = (self.threads.get(&parent), self.knows(child)) else { return };
        let call = thread.call.as_ref().map(|entered| &entered.call);
        let flags = match call.map(|call| (call.sys, call.get(Field::Flags))) {
            Some((_, Some(flags))) => flags,
            Some((Sys::Vfork, _)) => CLONE_VM | CLONE_VFORK,
            None if snapshot::process_of(child) == Some(thread.pid) => {
                CLONE_VM | CLONE_THREAD | CLONE_FILES | CLONE_FS
            }
            _ => 0,
        };
        self.queue.push(parent, thread.pid, EventKind::Spawn { child, flags });
        let pid = if flags & CLONE_THREAD == 0 { Pid(child.0) } else { thread.pid };
        let meter = Meter::born(self.queue.time);
        self.threads.insert(child, Thread { meter, ..Thread::new(pid, thread.root.clone()) });
    }

    /// The thread that was `former` has a new program, and is now its process's leader.
    pub(super) fn executed(&mut self, tid: Tid, former: Tid) {
        self.queue.time = self.now();
        let pid = Pid(tid.0);
        if former != tid
            && let Some(mut thread) = self.threads.remove(&former)
        {
            thread.meter.renumber();
            if let Some(mut leader) = self.threads.insert(tid, thread) {
                self.queue.abandon(tid, &mut leader);
            }
            self.queue.push(tid, pid, EventKind::Superseded { former });
        }
        self.tell_name(tid, pid);
    }

    pub(super) fn ended(&mut self, tid: Tid, status: i32) {
        self.queue.time = self.now();
        if let Some(mut thread) = self.threads.remove(&tid) {
            self.queue.abandon(tid, &mut thread);
            self.queue.push(tid, thread.pid, EventKind::Exit { status: Some(status) });
        }
    }

    /// Reports the calls that have been running for at least `age`.
    pub(super) fn report_pending(&mut self, age: Nanos) {
        self.queue.time = self.now();
        for (&tid, thread) in &self.threads {
            if let Some(entered) = &thread.call
                && self.queue.time - entered.start >= age
            {
                let call = self.queue.timed(entered.call.clone(), entered.start);
                self.queue.push(tid, thread.pid, EventKind::Pending(call));
            }
        }
    }

    /// Stops recording. Calls that are still running are reported as pending.
    pub(super) fn close(&mut self) {
        self.report_pending(Nanos::ZERO);
        self.threads.values_mut().for_each(|thread| thread.call = None);
        self.queue.open = false;
    }

    /// Drops and counts each new event, until the reader takes those that wait.
    pub(super) fn start_dropping(&mut self) {
        self.queue.dropped.get_or_insert(0);
    }

    /// Whether the tracees' events still add to those that wait.
    pub(super) fn is_filling(&self) -> bool {
        self.queue.open && self.queue.dropped.is_none()
    }

    /// Replaces `batch` with the waiting events and a tick.
    pub(super) fn take(&mut self, batch: &mut Vec<Event>) {
        batch.clear();
        mem::swap(batch, &mut self.queue.events);
        let lost = self.queue.dropped.take().filter(|&dropped| dropped > 0).map(EventKind::Lost);
        let (time, last) = (self.now(), self.queue.time);
        batch.extend(lost.map(|kind| Event { time: last, tid: Tid(0), pid: None, kind }));
        batch.push(Event { time, tid: Tid(0), pid: None, kind: EventKind::Tick });
    }

    pub(super) fn warnings(&self) -> Vec<String> {
        let warning = |pid| {
            format!(
                "process {pid} made itself undumpable, so its calls that name files are lost; \
                 record it as root"
            )
        };
        self.unreadable.map(warning).into_iter().collect()
    }

    /// Notes that the tracer's thread is done.
    pub(super) fn end(&mut self) {
        self.over = true;
    }

    /// Whether the subject is traced, and the clock has started.
    pub(super) fn has_begun(&self) -> bool {
        !self.threads.is_empty()
    }

    pub(super) fn is_over(&self) -> bool {
        self.over
    }

    pub(super) fn is_open(&self) -> bool {
        self.queue.open
    }

    pub(super) fn waiting(&self) -> usize {
        self.queue.events.len()
    }

    pub(super) fn knows(&self, tid: Tid) -> bool {
        self.threads.contains_key(&tid)
    }

    pub(super) fn is_in_call(&self, tid: Tid) -> bool {
        self.threads.get(&tid).is_some_and(|thread| thread.call.is_some() || thread.renaming)
    }

    /// Whether some thread is in a call that may yet report a child.
    pub(super) fn expects_children(&self) -> bool {
        let mut calls = self.threads.values().filter_map(|thread| thread.call.as_ref());
        calls.any(|entered| entered.call.action() == Action::Clone)
    }

    pub(super) fn threads(&self) -> usize {
        self.threads.len()
    }

    pub(super) fn processes(&self) -> usize {
        self.threads.values().map(|thread| thread.pid).collect::<HashSet<_>>().len()
    }
}
