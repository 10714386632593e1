//! Async requests, through Linux AIO or io_uring.

use super::memory::Vector;
use super::resolving::Given;
use super::{Issuer, News, call, close, error, failure, input, output};
use crate::pace;
use crate::payload::Payload;
use foldhash::HashMap;
use io_uring::squeue::{Entry, Flags};
use io_uring::types::{Fd, FsyncFlags, OpenHow};
use io_uring::{IoUring, opcode};
use iotape_model::constants::*;
use iotape_model::{Arch, Nanos, Outcome, Sys, request_flags};
use iotape_workload::{Call, FileOp, Op, RingOp, RingWait, Slot, Transfer};

/// An AIO context gets no more entries than this unless the trace fills them, since all contexts on
/// the machine share `fs.aio-max-nr`.
const AIO_ENTRIES: u32 = 128;

/// The kernel's `struct io_event`, which `libc` lacks.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct IoEvent {
    pub data: u64,
    obj: u64,
    pub res: i64,
    res2: i64,
}

enum Engine {
    Aio {
        context: i64,
        batch: Vec<libc::iocb>,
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
    /// By serial number.
    requests: HashMap<u64, Request>,
    /// The results that the kernel has given, and that have not been looked at.
    ended: Vec<(u64, i64)>,
    /// The requests that have not ended.
    flying: usize,
    /// How many more the recording had seen end by now.
    owed: isize,
    /// Those among them that must have ended.
    awaited: usize,
}

struct Request {
    /// The request as a plain call.
    call: Call<'static>,
    queued: Nanos,
    /// The kernel may read these as late as when it starts the request.
    _vectors: Vec<Vector>,
    /// A write's data, until it has ended.
    payload: Option<Payload>,
    outcome: Option<Outcome>,
    /// Once its `Expect` has come, whether that waits for it.
    awaited: Option<bool>,
}

impl Issuer<'_> {
    pub(super) fn on_ring(&mut self, node: &Call, serial: u64, slot: Slot, op: RingOp) -> i64 {
        let mut rest = self.slots.rest(slot);
        match (op, rest.ring.as_deref_mut()) {
            (RingOp::SetUp { uring, entries, flags }, _) => {
                let engine = self.set_up(uring, entries.clamp(1, 1 << 15) as u32, flags);
                let (requests, ended) = Default::default();
                rest.ring = Some(Box::new(Ring {
                    engine,
                    requests,
                    ended,
                    flying: 0,
                    owed: 0,
                    awaited: 0,
                }));
            }
            (RingOp::TearDown, _) => rest.ring = None,
            (_, None) => return error(libc::EBADF),
            (RingOp::Queue { file, request, flags }, Some(ring)) => {
                let call = Call {
                    lenient: node.lenient,
                    ..Call::own(node.sys, Op::File { file, op: request })
                };
                self.queue(ring, serial, call, flags);
                self.settle(ring, slot);
            }
            (RingOp::Expect { awaited }, Some(ring)) => {
                let Some(request) = ring.requests.get_mut(&serial) else { return 0 };
                (request.call.recorded, request.awaited) = (node.recorded, Some(awaited));
                request.call.lenient |= node.lenient;
                ring.owed += 1;
                ring.awaited += usize::from(awaited);
                ring.judge(serial, &mut self.news);
            }
            (RingOp::Enter { wait, collects }, Some(ring)) => {
                return self.enter_ring(ring, slot, wait, node.traced.then_some(collects));
            }
        }
        0
    }

    /// Makes a ring that is deep enough for the trace. If the kernel refuses, requests still run.
    fn set_up(&mut self, uring: bool, entries: u32, flags: i64) -> Engine {
        let depth = self.copy.run.graph.needs.depth;
        let engine = if uring {
            // An older kernel knows only the first of these flags.
            let ring = build(entries.max(depth), flags)
                .or_else(|_| build(entries.max(depth), flags & IORING_SETUP_SQPOLL));
            ring.map(|ring| Engine::Uring { ring: Box::new(ring), batch: Vec::new() })
        } else {
            let (entries, mut context) = (entries.min(AIO_ENTRIES).max(depth), 0i64);
            // SAFETY: the kernel writes one word to `context`.
            match unsafe { call(Sys::IoSetup, [entries.into(), output(&mut context)]) } {
                0 => Ok(Engine::Aio { context, batch: Vec::new() }),
                error => Err(error),
            }
        };
        engine.unwrap_or_else(|cause| {
            self.news.push(News::Warning(match uring {
                true => "this kernel refused an io_uring, so its requests were made one by one; see the setting kernel.io_uring_disabled",
                false if cause == error(libc::EAGAIN) => "the setting fs.aio-max-nr leaves no room for an AIO context, so its requests were made one by one",
                false => "this kernel refused an AIO context, so its requests were made one by one",
            }));
            Engine::Blocking
        })
    }

    fn queue(&mut self, ring: &mut Ring, serial: u64, call: Call<'static>, how: i64) {
        let Op::File { file, op } = call.op else { return };
        let (fd, data) = (self.slots.fd(file), op.transfer().unwrap_or_default());
        let count = data.count as usize;
        let (buffer, payload) = if let FileOp::Write { .. } = op {
            self.buffers.source(count)
        } else {
            (self.buffers.sink(), None)
        };
        let vectored = data.vectors > 0 || count > buffer.length;
        let vectors = if vectored {
            self.buffers.vectors(buffer, count, data.vectors).to_vec()
        } else {
            Vec::new()
        };
        let memory = if vectored {
            (input(&vectors[..]), vectors.len())
        } else {
            (buffer.address as i64, count)
        };
        let (queued, _vectors) = (pace::now(), vectors);
        let request = Request { call, queued, _vectors, payload, outcome: None, awaited: None };
        ring.requests.insert(serial, request);
        ring.flying += 1;
        match &mut ring.engine {
            Engine::Aio { batch, .. } => {
                batch.push(iocb(serial, call.sys, op, fd, memory, vectored))
            }
            Engine::Uring { batch, .. } => {
                batch.push(entry(call.sys, op, how, fd, memory, vectored).user_data(serial))
            }
            Engine::Blocking => ring.ended.push((serial, self.on_file(&call, file, op))),
        }
    }

    /// Submits the batch and waits. If the program made the call, `recorded` says whether it collected.
    fn enter_ring(
        &mut self,
        ring: &mut Ring,
        slot: Slot,
        wait: Option<RingWait>,
        mut recorded: Option<bool>,
    ) -> i64 {
        let mut wanted = |ring: &mut Ring| {
            self.settle(ring, slot);
            wait.map_or(0, |wait| ring.wanted(wait))
        };
        while wait.is_some_and(|wait| wait.spins) && wanted(ring) > 0 && ring.turn(0, None) >= 0 {
            std::hint::spin_loop();
        }

        let mut count = wanted(ring);
        loop {
            let result = ring.turn(count, recorded.take());
            count = wanted(ring);
            if result < 0 || count == 0 {
                return result;
            }
        }
    }

    /// Takes note of the requests that have ended.
    fn settle(&mut self, ring: &mut Ring, slot: Slot) {
        ring.collect();
        let mut ended = std::mem::take(&mut ring.ended);
        for (serial, mut result) in ended.drain(..) {
            let Some(request) = ring.requests.get_mut(&serial) else { continue };
            self.buffers.give_back(request.payload.take());
            if result < 0 {
                result = self.substitute(&request.call, result);
            }
            let (sys, outcome) = (request.call.sys, Outcome::from_kernel(result));
            self.news.push(News::Ended {
                sys,
                ring: slot,
                serial,
                outcome,
                took: pace::now() - request.queued,
            });
            (request.outcome, ring.flying, ring.owed) =
                (Some(outcome), ring.flying - 1, ring.owed - 1);
            ring.judge(serial, &mut self.news);
        }
        ring.ended = ended;
    }

    pub(super) fn open_through_ring(&mut self, path: Given, flags: i64, mode: i64) -> i64 {
        let mut how =
            OpenHow::new().flags(Arch::HOST.native_open_flags(flags) as u64).mode(mode as u64);
        let (directory, name) = match self.finder.direct(path) {
            Some(at) => (at.directory, at.name),
            None => {
                how = how.resolve(libc::RESOLVE_IN_ROOT | libc::RESOLVE_NO_MAGICLINKS);
                (self.finder.root_of(path), path.text)
            }
        };
        let open = opcode::OpenAt2::new(Fd(directory as i32), name.as_ptr().cast(), &how).build();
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
    /// How many completions to wait for.
    fn wanted(&self, RingWait { spare, file, .. }: RingWait) -> usize {
        let is_on_file = |request: &&Request| {
            request.outcome.is_none()
                && matches!(request.call.op, Op::File { file: own, .. } if own == file)
        };
        let on_file =
            if file == Slot::NONE { 0 } else { self.requests.values().filter(is_on_file).count() };
        ((self.owed - spare as isize).max(0) as usize)
            .max(self.awaited)
            .max(on_file)
            .min(self.flying)
    }

    /// Lets go of a request if both its outcome and the recorded one are known.
    fn judge(&mut self, serial: u64, news: &mut Vec<News>) {
        if let Some(&Request { call, outcome: Some(outcome), awaited: Some(awaited), .. }) =
            self.requests.get(&serial)
        {
            self.awaited -= usize::from(awaited);
            self.requests.remove(&serial);
            news.push(News::Judged { request: call, serial, outcome });
        }
    }

    /// Submits the batch, and waits for `wanted` completions. A `recorded` call is made in any case.
    fn turn(&mut self, wanted: usize, recorded: Option<bool>) -> i64 {
        match &mut self.engine {
            Engine::Uring { ring, batch } => {
                let mut result = push(ring, batch);
                batch.clear();
                if wanted == 0 && recorded == Some(true) {
                    result = result.and_then(|()| post_completions(ring));
                } else if recorded.is_some() || wanted > 0 || !ring.submission().is_empty() {
                    result = result.and_then(|()| enter(ring, wanted));
                }
                result.err().unwrap_or(0)
            }
            Engine::Aio { context, batch } => {
                let reaps = wanted > 0 || recorded.is_some() && batch.is_empty();
                submit(*context, batch, &mut self.ended);
                batch.clear();
                if reaps {
                    reap(*context, wanted.min(self.flying - self.ended.len()), &mut self.ended)
                } else {
                    0
                }
            }
            Engine::Blocking => 0,
        }
    }

    /// Takes the completions that can be had without a call.
    fn collect(&mut self) {
        if let Engine::Uring { ring, .. } = &mut self.engine {
            self.ended
                .extend(ring.completion().map(|done| (done.user_data(), i64::from(done.result()))));
        }
    }
}

impl Drop for Ring {
    /// The kernel must be done with the replay's memory before that is freed.
    fn drop(&mut self) {
        if let Engine::Aio { context, .. } = self.engine {
            // SAFETY: it takes no pointer; it waits for the requests in flight.
            unsafe { call(Sys::IoDestroy, [context]) };
            return;
        }
        while self.flying > self.ended.len() && self.turn(self.flying - self.ended.len(), None) >= 0
        {
            self.collect();
        }
    }
}

fn submit(context: i64, mut batch: &[libc::iocb], ended: &mut Vec<(u64, i64)>) {
    while let Some(first) = batch.first() {
        let mut addresses = [0; 256];
        addresses.iter_mut().zip(batch).for_each(|(address, iocb)| *address = input(iocb));
        let count = batch.len().min(addresses.len()) as i64;
        // SAFETY: the kernel copies the requests; their memory lasts until the ring is dropped.
        let taken = unsafe { call(Sys::IoSubmit, [context, count, input(&addresses)]) };
        ended.extend((taken <= 0).then_some((first.aio_data, taken)));
        batch = &batch[taken.max(1) as usize..];
    }
}

fn reap(context: i64, wanted: usize, ended: &mut Vec<(u64, i64)>) -> i64 {
    let mut events = [IoEvent::default(); 128];
    let count = wanted.min(events.len()) as i64;
    // SAFETY: `events` has room for `count`.
    let got = unsafe { call(Sys::IoGetevents, [context, count, count, output(&mut events)]) };
    ended.extend(events[..got.max(0) as usize].iter().map(|event| (event.data, event.res)));
    if got == error(libc::EINTR) { 0 } else { got }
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

fn iocb(
    serial: u64,
    sys: Sys,
    op: FileOp,
    fd: i64,
    (address, length): (i64, usize),
    vectored: bool,
) -> libc::iocb {
    // SAFETY: the struct holds only integers.
    let mut iocb: libc::iocb = unsafe { std::mem::zeroed() };
    (iocb.aio_data, iocb.aio_fildes) = (serial, fd as u32);
    // The `IOCB_CMD_*` numbers.
    iocb.aio_lio_opcode = match op {
        FileOp::Read { .. } => {
            if vectored {
                7
            } else {
                0
            }
        }
        FileOp::Write { .. } => {
            if vectored {
                8
            } else {
                1
            }
        }
        _ => {
            if sys == Sys::Fsync {
                2
            } else {
                3
            }
        }
    };
    if let Some(Transfer { offset, flags, .. }) = op.transfer() {
        (iocb.aio_buf, iocb.aio_nbytes) = (address as u64, length as u64);
        (iocb.aio_offset, iocb.aio_rw_flags) = (offset.unwrap_or(0), flags as i32);
    }
    iocb
}

fn entry(
    sys: Sys,
    op: FileOp,
    how: i64,
    fd: i64,
    (address, length): (i64, usize),
    vectored: bool,
) -> Entry {
    let Transfer { offset, flags, .. } = op.transfer().unwrap_or_default();
    let (fd, length, flags) = (Fd(fd as i32), length as u32, flags as i32);
    let data = std::ptr::with_exposed_provenance_mut::<u8>(address as usize);
    let offset = offset.unwrap_or(-1) as u64;
    let entry = match (op, vectored) {
        (FileOp::Read { .. }, false) => {
            opcode::Read::new(fd, data, length).offset(offset).rw_flags(flags).build()
        }
        (FileOp::Read { .. }, true) => {
            opcode::Readv::new(fd, data.cast(), length).offset(offset).rw_flags(flags).build()
        }
        (FileOp::Write { .. }, false) => {
            opcode::Write::new(fd, data, length).offset(offset).rw_flags(flags).build()
        }
        (FileOp::Write { .. }, true) => {
            opcode::Writev::new(fd, data.cast(), length).offset(offset).rw_flags(flags).build()
        }
        _ if sys == Sys::Fsync => opcode::Fsync::new(fd).build(),
        _ => opcode::Fsync::new(fd).flags(FsyncFlags::DATASYNC).build(),
    };
    let ways = [
        (request_flags::LINK, Flags::IO_LINK),
        (request_flags::HARD_LINK, Flags::IO_HARDLINK),
        (request_flags::DRAIN, Flags::IO_DRAIN),
        (request_flags::ASYNC, Flags::ASYNC),
    ];
    let ways = ways.into_iter().filter(|(bit, _)| how & bit != 0).map(|(_, flag)| flag);
    entry.flags(ways.collect())
}
