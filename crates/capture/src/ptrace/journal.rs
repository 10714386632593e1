//! Turns what the tracer sees into events, and keeps each thread's call until it returns.

use super::decode::{self, Entered};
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
}

impl Thread {
    fn new(pid: Pid, root: Root) -> Thread {
        Thread { pid, root, call: None, renaming: false }
    }
}

/// The events that the reader has not taken yet.
struct Queue {
    events: Vec<Event>,
    open: bool,
    /// The time of the stop that is being answered.
    time: Nanos,
    told: HashSet<BlindSpot>,
}

impl Queue {
    fn push(&mut self, tid: Tid, pid: Pid, kind: EventKind) {
        if self.open {
            self.events.push(Event { time: self.time, tid, pid: Some(pid), kind });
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
    zero: Instant,
    queue: Queue,
    threads: HashMap<Tid, Thread>,
    files: Files,
    /// The first process whose memory could not be read.
    unreadable: Option<Pid>,
    over: bool,
}

impl Journal {
    pub(super) fn new() -> Journal {
        let (events, time, told) = Default::default();
        Journal {
            command_status: None,
            zero: Instant::now(),
            queue: Queue { events, open: true, time, told },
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

    pub(super) fn begin_running(&mut self, pids: &[Pid], threads: &HashSet<Tid>) {
        let mut snapshot = Snapshot::default();
        for &pid in pids {
            self.queue.events.extend(snapshot.running(pid, Nanos::ZERO).unwrap_or_default());
        }
        threads.iter().for_each(|&tid| self.add_thread(tid));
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

    pub(super) fn entered(&mut self, tid: Tid, audit_arch: u32, number: u32, registers: [u64; 6]) {
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        match filter::interest(audit_arch, number) {
            Interest::Recorded(arch, sys) => {
                let entered = thread.call.insert(decode::entry(tid, arch, sys, registers));
                // Taken last, to keep the tracer's own work out of the call's duration.
                entered.start = self.zero.elapsed().into();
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
        self.queue.time = self.now();
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        let (pid, call) = (thread.pid, thread.call.take());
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
        let received = call.sys == Sys::Recvmsg && !call.outcome.failed();
        self.queue.push(tid, pid, EventKind::Call(self.queue.timed(call, start)));
        if received {
            self.tell_received(tid, pid, &memory, registers[1]);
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
        self.threads.insert(child, Thread::new(pid, thread.root.clone()));
    }

    /// The thread that was `former` has a new program, and is now its process's leader.
    pub(super) fn executed(&mut self, tid: Tid, former: Tid) {
        self.queue.time = self.now();
        let pid = Pid(tid.0);
        if former != tid
            && let Some(thread) = self.threads.remove(&former)
        {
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

    /// Replaces `batch` with the waiting events and a tick.
    pub(super) fn take(&mut self, batch: &mut Vec<Event>) {
        batch.clear();
        mem::swap(batch, &mut self.queue.events);
        batch.push(Event { time: self.now(), tid: Tid(0), pid: None, kind: EventKind::Tick });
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
