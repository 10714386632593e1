//! Async requests, through Linux AIO or io_uring.

use super::memory::Vector;
use super::resolving::{Given, raw};
use super::{Issuer, call, close, error, failure, input, output};
use crate::pace;
use crate::plan::{Step, traits};
use foldhash::HashMap;
use io_uring::squeue::{Entry, Flags};
use io_uring::types::{Fd, FsyncFlags, OpenHow};
use io_uring::{IoUring, opcode};
use iotape_model::constants::*;
use iotape_model::{Action, Arch, Nanos, Sys, request_flags};

/// News of an async request. It may end before or after the plan says how it should have.
pub enum Finished {
    /// It ended, this long after it was queued.
    Ended { request: Step, result: i64, took: Nanos },
    /// Both its result and its `Expect` step are known.
    Judged { expected: Step, result: i64 },
}

/// A `struct iocb`, in little-endian words.
type Iocb = [i64; 8];

enum Engine {
    Aio {
        context: i64,
        batch: Vec<Iocb>,
    },
    /// A polling thread takes what it sees, so a batch reaches the queue all at once.
    Uring {
        ring: Box<IoUring>,
        batch: Vec<Entry>,
    },
    /// The kernel refused the ring, so requests are made one by one.
    Blocking,
}

/// A ring, and the requests that have been given to it and not judged.
pub struct Ring {
    engine: Engine,
    requests: HashMap<i64, Request>,
    /// The requests that have not ended.
    flying: usize,
    /// How many more the recording had seen end by now.
    owed: isize,
    /// Those among them that must have ended.
    awaited: usize,
}

struct Request {
    step: Step,
    queued: Nanos,
    /// The kernel may read these as late as when it starts the request.
    _vectors: Vec<Vector>,
    result: Option<i64>,
    expected: Option<Step>,
}

impl Issuer<'_> {
    /// Makes a ring of at least `depth` entries. One that fails still takes requests.
    pub fn set_up(&mut self, step: &Step, depth: u32) -> i64 {
        let entries = step.count.clamp(1, 1 << 15).max(depth.into());
        let engine = if step.mode == 1 {
            // An older kernel knows only the first of these flags.
            let ring = build(entries as u32, step.flags)
                .or_else(|_| build(entries as u32, step.flags & IORING_SETUP_SQPOLL));
            ring.map(|ring| Engine::Uring { ring: Box::new(ring), batch: Vec::new() })
        } else {
            let mut context = 0i64;
            // SAFETY: the kernel writes one word to `context`.
            match unsafe { call(Sys::IoSetup, [entries, output(&mut context)]) } {
                0 => Ok(Engine::Aio { context, batch: Vec::new() }),
                error => Err(error),
            }
        };
        let result = engine.as_ref().map_or_else(|&error| error, |_| 0);
        let engine = engine.unwrap_or(Engine::Blocking);
        let ring = Ring { engine, requests: HashMap::default(), flying: 0, owed: 0, awaited: 0 };
        self.slots.rest(step.slot).ring = Some(Box::new(ring));
        result
    }

    pub fn tear_down(&mut self, step: &Step) -> i64 {
        self.slots.rest(step.slot).ring = None;
        0
    }

    pub fn queue(&mut self, step: &Step) -> i64 {
        let mut rest = self.slots.rest(step.other as u32);
        let Some(ring) = &mut rest.ring else { return error(libc::EBADF) };
        let (action, count) = (step.sys.action(), step.count as usize);
        let buffer =
            if action == Action::Write { self.buffers.source(count) } else { self.buffers.sink() };
        let vectored = action != Action::Sync && (step.mode > 0 || count > buffer.length);
        let vectors = if vectored {
            self.buffers.vectors(buffer, count, step.mode).to_vec()
        } else {
            Vec::new()
        };
        let data = if vectored {
            (input(&vectors[..]), vectors.len())
        } else {
            (buffer.address as i64, count)
        };
        let request = Request {
            step: *step,
            queued: pace::now(),
            _vectors: vectors,
            result: None,
            expected: None,
        };
        ring.requests.insert(step.command, request);
        ring.flying += 1;
        let fd = self.slots.fd(step.slot);
        let result = match &mut ring.engine {
            Engine::Aio { batch, .. } => {
                batch.push(iocb(step, fd, data, vectored));
                None
            }
            Engine::Uring { batch, .. } => {
                batch.push(entry(step, fd, data, vectored));
                None
            }
            Engine::Blocking if action == Action::Read => Some(self.read(step)),
            Engine::Blocking if action == Action::Write => Some(self.write(step)),
            Engine::Blocking => Some(self.on_file(step)),
        };
        if let Some(result) = result {
            ring.ended(step.command, result, &mut self.finished);
        }
        0
    }

    pub fn expect(&mut self, step: &Step) -> i64 {
        let mut rest = self.slots.rest(step.other as u32);
        let Some(ring) = &mut rest.ring else { return error(libc::EBADF) };
        let Some(request) = ring.requests.get_mut(&step.command) else { return 0 };
        ring.owed += 1;
        let mut expected = Step { slot: request.step.slot, ..*step };
        expected.traits |= request.step.traits & traits::LENIENT;
        if let Some(result) = request.result {
            ring.requests.remove(&step.command);
            self.finished.push(Finished::Judged { expected, result });
        } else {
            request.expected = Some(expected);
            ring.awaited += usize::from(step.has(traits::AWAITED));
        }
        0
    }

    pub fn enter_ring(&mut self, step: &Step) -> i64 {
        let mut rest = self.slots.rest(step.other as u32);
        let Some(ring) = &mut rest.ring else { return error(libc::EBADF) };
        ring.collect(&mut self.finished);
        let wanted = |ring: &Ring| {
            if step.mode == 1 { ring.wanted(step.slot, step.count as isize) } else { 0 }
        };
        while step.flags == 1 && wanted(ring) > 0 && ring.turn(0, None, &mut self.finished) >= 0 {
            std::hint::spin_loop();
        }
        let recorded = Some(step).filter(|step| step.has(traits::COUNTED));
        let mut result = ring.turn(wanted(ring), recorded, &mut self.finished);
        while result >= 0 && wanted(ring) > 0 {
            result = ring.turn(wanted(ring), None, &mut self.finished);
        }
        result
    }

    pub(super) fn open_through_ring(&mut self, path: Given, flags: i64, mode: i64) -> i64 {
        let mut how =
            OpenHow::new().flags(Arch::HOST.native_open_flags(flags) as u64).mode(mode as u64);
        let (folder, name) = match self.finder.direct(path) {
            Some(at) => (at.folder, at.name),
            None => {
                how = how.resolve(libc::RESOLVE_IN_ROOT | libc::RESOLVE_NO_MAGICLINKS);
                (self.finder.way.root.map_or(-1, raw), path.text)
            }
        };
        let open = opcode::OpenAt2::new(Fd(folder as i32), name.as_ptr().cast(), &how).build();
        self.alone(&open).unwrap_or_else(|| self.finder.open(path, flags, mode))
    }

    pub(super) fn close_through_ring(&mut self, fd: i64) -> i64 {
        self.alone(&opcode::Close::new(Fd(fd as i32)).build()).unwrap_or_else(|| close(fd))
    }

    /// Makes one request and waits for it, if this kernel has io_uring.
    fn alone(&mut self, entry: &Entry) -> Option<i64> {
        if self.own_ring.is_none() {
            self.own_ring = Some(Box::new(IoUring::new(2).ok()?));
        }
        let ring = self.own_ring.as_mut()?;
        push(ring, std::slice::from_ref(entry)).ok()?;
        loop {
            if let Some(completion) = ring.completion().next() {
                return Some(completion.result().into());
            }
            if let Err(cause) = enter(ring, 1) {
                self.own_ring = None;
                return Some(cause);
            }
        }
    }
}

impl Ring {
    /// How many completions to wait for: all but `spare`, and all on the file in `slot`.
    fn wanted(&self, slot: u32, spare: isize) -> usize {
        let on_file = |request: &&Request| request.step.slot == slot && request.result.is_none();
        let on_file = if slot == 0 { 0 } else { self.requests.values().filter(on_file).count() };
        ((self.owed - spare).max(0) as usize).max(self.awaited).max(on_file).min(self.flying)
    }

    /// Submits the batch, and waits for `wanted` completions. A `recorded` call is made in any case.
    fn turn(
        &mut self,
        wanted: usize,
        recorded: Option<&Step>,
        finished: &mut Vec<Finished>,
    ) -> i64 {
        match &mut self.engine {
            Engine::Uring { ring, batch } => {
                let mut result = push(ring, batch);
                batch.clear();
                if wanted == 0 && recorded.is_some_and(|step| step.command == 1) {
                    result = result.and_then(|()| post_completions(ring));
                } else if recorded.is_some() || wanted > 0 || !ring.submission().is_empty() {
                    result = result.and_then(|()| enter(ring, wanted));
                }
                self.collect(finished);
                result.err().unwrap_or(0)
            }
            Engine::Aio { context, batch } => {
                let (context, mut batch) = (*context, std::mem::take(batch));
                let reaps = wanted > 0 || recorded.is_some() && batch.is_empty();
                self.submit(context, &batch, finished);
                batch.clear();
                self.engine = Engine::Aio { context, batch };
                if reaps { self.reap(context, wanted.min(self.flying), finished) } else { 0 }
            }
            Engine::Blocking => 0,
        }
    }

    fn submit(&mut self, context: i64, mut batch: &[Iocb], finished: &mut Vec<Finished>) {
        while let Some(first) = batch.first() {
            let mut addresses = [0; 256];
            addresses.iter_mut().zip(batch).for_each(|(address, iocb)| *address = input(iocb));
            let count = batch.len().min(addresses.len()) as i64;
            // SAFETY: the kernel copies the requests; their memory lasts until the ring is dropped.
            let taken = unsafe { call(Sys::IoSubmit, [context, count, input(&addresses)]) };
            if taken <= 0 {
                self.ended(first[0], taken, finished);
            }
            batch = &batch[taken.max(1) as usize..];
        }
    }

    fn reap(&mut self, context: i64, wanted: usize, finished: &mut Vec<Finished>) -> i64 {
        // Each is a `struct io_event`: our number, the request's address, and two results.
        let mut events = [[0i64; 4]; 128];
        let count = wanted.min(events.len()) as i64;
        // SAFETY: `events` has room for `count`.
        let got = unsafe { call(Sys::IoGetevents, [context, count, count, output(&mut events)]) };
        for &[request, _, result, _] in &events[..got.max(0) as usize] {
            self.ended(request, result, finished);
        }
        if got == error(libc::EINTR) { 0 } else { got }
    }

    /// Takes the completions that can be had without a call.
    fn collect(&mut self, finished: &mut Vec<Finished>) {
        while let Engine::Uring { ring, .. } = &mut self.engine
            && let Some(completion) = { ring.completion().next() }
        {
            self.ended(completion.user_data() as i64, completion.result().into(), finished);
        }
    }

    fn ended(&mut self, number: i64, result: i64, finished: &mut Vec<Finished>) {
        let Some(request) = self.requests.get_mut(&number) else { return };
        self.flying -= 1;
        self.owed -= 1;
        request.result = Some(result);
        finished.push(Finished::Ended {
            request: request.step,
            result,
            took: pace::now() - request.queued,
        });
        if let Some(expected) = request.expected {
            self.awaited -= usize::from(expected.has(traits::AWAITED));
            self.requests.remove(&number);
            finished.push(Finished::Judged { expected, result });
        }
    }
}

impl Drop for Ring {
    /// The kernel must be done with the replay's memory before that is freed.
    fn drop(&mut self) {
        match self.engine {
            // SAFETY: it takes no pointer; it waits for the requests in flight.
            Engine::Aio { context, .. } => _ = unsafe { call(Sys::IoDestroy, [context]) },
            _ => while self.flying > 0 && self.turn(self.flying, None, &mut Vec::new()) >= 0 {},
        }
    }
}

fn build(entries: u32, flags: i64) -> Result<IoUring, i64> {
    let mut builder = IoUring::builder();
    if flags & IORING_SETUP_SQPOLL != 0 {
        builder.setup_sqpoll(100);
    }
    if flags & IORING_SETUP_COOP_TASKRUN != 0 {
        builder.setup_coop_taskrun();
    }
    if flags & IORING_SETUP_DEFER_TASKRUN != 0 {
        builder.setup_single_issuer().setup_defer_taskrun();
    }
    builder.setup_clamp().build(entries).map_err(|cause| failure(&cause))
}

fn enter(ring: &IoUring, wanted: usize) -> Result<(), i64> {
    unless_transient(ring.submit_and_wait(wanted))
}

/// Submits, and has the kernel post the completions that it holds back.
fn post_completions(ring: &mut IoUring) -> Result<(), i64> {
    let wakes = if ring.submission().need_wakeup() { IORING_ENTER_SQ_WAKEUP } else { 0 };
    let (count, flags) = (ring.submission().len() as u32, (IORING_ENTER_GETEVENTS | wakes) as u32);
    // SAFETY: the call is given no pointer.
    unless_transient(unsafe { ring.submitter().enter::<()>(count, 0, flags, None) })
}

fn unless_transient(entered: std::io::Result<usize>) -> Result<(), i64> {
    match entered.map_err(|cause| failure(&cause)) {
        Err(cause) if ![libc::EINTR, libc::EBUSY, libc::EAGAIN].map(error).contains(&cause) => {
            Err(cause)
        }
        _ => Ok(()),
    }
}

fn push(ring: &mut IoUring, entries: &[Entry]) -> Result<(), i64> {
    for entries in entries.chunks(ring.params().sq_entries() as usize) {
        // SAFETY: every caller keeps what an entry points to until its request has ended.
        while unsafe { ring.submission().push_multiple(entries) }.is_err() {
            enter(ring, 0)?;
        }
    }
    Ok(())
}

fn iocb(step: &Step, fd: i64, (address, length): (i64, usize), vectored: bool) -> Iocb {
    let (opcode, address) = match step.sys.action() {
        Action::Read => (if vectored { 7 } else { 0 }, address),
        Action::Write => (if vectored { 8 } else { 1 }, address),
        _ => (if step.sys == Sys::Fsync { 2 } else { 3 }, 0),
    };
    let flags = if address == 0 { 0 } else { step.flags << 32 };
    [step.command, flags, fd << 32 | opcode, address, length as i64, step.offset, 0, 0]
}

fn entry(step: &Step, fd: i64, (address, length): (i64, usize), vectored: bool) -> Entry {
    let (fd, length, flags) = (Fd(fd as i32), length as u32, step.flags as i32);
    let data = std::ptr::with_exposed_provenance_mut::<u8>(address as usize);
    let offset = if step.has(traits::POSITIONED) { step.offset as u64 } else { u64::MAX };
    let entry = match (step.sys.action(), vectored) {
        (Action::Read, false) => {
            opcode::Read::new(fd, data, length).offset(offset).rw_flags(flags).build()
        }
        (Action::Read, true) => {
            opcode::Readv::new(fd, data.cast(), length).offset(offset).rw_flags(flags).build()
        }
        (Action::Write, false) => {
            opcode::Write::new(fd, data, length).offset(offset).rw_flags(flags).build()
        }
        (Action::Write, true) => {
            opcode::Writev::new(fd, data.cast(), length).offset(offset).rw_flags(flags).build()
        }
        _ if step.sys == Sys::Fsync => opcode::Fsync::new(fd).build(),
        _ => opcode::Fsync::new(fd).flags(FsyncFlags::DATASYNC).build(),
    };
    let ways = [
        (request_flags::LINK, Flags::IO_LINK),
        (request_flags::HARD_LINK, Flags::IO_HARDLINK),
        (request_flags::DRAIN, Flags::IO_DRAIN),
        (request_flags::ASYNC, Flags::ASYNC),
    ];
    let ways = ways.into_iter().filter(|(bit, _)| step.offset2 & bit != 0).map(|(_, flag)| flag);
    entry.flags(ways.collect()).user_data(step.command as u64)
}
