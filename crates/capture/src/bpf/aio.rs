//! Linux AIO: which requests `io_submit` accepted, and which of them each result belongs to.

use super::files;
use super::records::{self, AioSubmit, CALL_HAS_ATTRIBUTES};
use foldhash::HashMap;
use iotape_model::{BlindSpot, Call, Completion, EventKind, Field, Outcome, Sys};
use std::collections::VecDeque;

/// More than the kernel lets a context hold, unless `fs.aio-max-nr` was raised a great deal.
const MOST_IN_FLIGHT: usize = 1 << 20;

#[derive(Default)]
struct Context {
    submitted: i64,
    /// By the address of the iocb, which a program may use again while it is in flight.
    in_flight: HashMap<u64, VecDeque<i64>>,
    count: usize,
}

/// Takes each event, with the head of the record that it came from.
type Sink<'a> = &'a mut dyn FnMut(&records::Head, EventKind);

#[derive(Default)]
pub struct Aio {
    /// The requests of each thread's `io_submit`, until it says how many it took.
    offered: HashMap<u32, VecDeque<AioSubmit>>,
    contexts: HashMap<(u32, u64), Context>,
}

impl Aio {
    pub fn offer(&mut self, submit: AioSubmit) {
        let offered = self.offered.entry(submit.head.tid).or_default();
        if offered.back().is_some_and(|last| last.head.number >= submit.head.number) {
            offered.clear();
        }
        offered.push_back(submit);
    }

    /// The thread's `io_submit` has returned.
    pub fn accept(&mut self, tid: u32, accepted: i64, sink: Sink) {
        while let Some(submit) = self.offered.get_mut(&tid).and_then(VecDeque::pop_front) {
            if i64::from(submit.head.number) < accepted {
                self.submit(&submit, sink);
            }
        }
    }

    fn submit(&mut self, submit: &AioSubmit, sink: Sink) {
        let context = self.contexts.entry((submit.head.pid, submit.ring)).or_default();
        if context.count >= MOST_IN_FLIGHT {
            (context.in_flight, context.count) = Default::default();
            sink(&submit.head, EventKind::Blind(BlindSpot::Aio));
        }
        context.submitted += 1;
        context.count += 1;
        context.in_flight.entry(submit.request).or_default().push_back(context.submitted);
        sink(&submit.head, EventKind::Submit(request(submit, context.submitted)));
    }

    /// False if the request is unknown.
    pub fn complete(&mut self, record: &records::Completion, sink: Sink) -> bool {
        let key = (record.head.pid, record.ring);
        let Some(request) = self.take(key, record.request).or_else(|| {
            self.accept_early(record, sink);
            self.take(key, record.request)
        }) else {
            return false;
        };
        let outcome = Outcome::from_kernel(record.result);
        sink(
            &record.head,
            EventKind::Complete(Completion { ring: record.ring as i64, request, outcome }),
        );
        true
    }

    fn take(&mut self, key: (u32, u64), iocb: u64) -> Option<i64> {
        let context = self.contexts.get_mut(&key)?;
        let requests = context.in_flight.get_mut(&iocb)?;
        let request = requests.pop_front();
        if requests.is_empty() {
            context.in_flight.remove(&iocb);
        }
        context.count -= 1;
        request
    }

    /// Another thread can reap a request before its `io_submit` returns.
    fn accept_early(&mut self, record: &records::Completion, sink: Sink) {
        let is_it = |submit: &AioSubmit| {
            (submit.head.pid, submit.ring, submit.request)
                == (record.head.pid, record.ring, record.request)
        };
        let accepted = self.offered.values_mut().find_map(|offered| {
            let last = offered.iter().position(is_it)?;
            Some(offered.drain(..=last).collect::<Vec<_>>())
        });
        accepted.iter().flatten().for_each(|submit| self.submit(submit, sink));
    }

    /// The context is gone. True if it had requests whose reaping was not seen.
    pub fn destroy(&mut self, pid: u32, ring: u64) -> bool {
        self.contexts.remove(&(pid, ring)).is_some_and(|context| context.count > 0)
    }

    pub fn forget(&mut self, tid: u32) {
        self.offered.remove(&tid);
        self.contexts.retain(|&(pid, _), context| pid != tid || context.count > 0);
    }
}

fn request(submit: &AioSubmit, id: i64) -> Call {
    let iocb = &submit.iocb;
    let sys = match iocb.opcode {
        0 => Sys::Pread64,
        1 => Sys::Pwrite64,
        2 => Sys::Fsync,
        3 => Sys::Fdatasync,
        5 => Sys::Poll,
        7 => Sys::Preadv,
        8 => Sys::Pwritev,
        _ => Sys::Other,
    };
    let mut call = Call::new(sys).with(Field::Fd, iocb.fd.into());
    if matches!(sys, Sys::Pread64 | Sys::Pwrite64 | Sys::Preadv | Sys::Pwritev) {
        call.set(Field::Offset, iocb.offset);
        if submit.bytes >= 0 {
            call.set(Field::Count, submit.bytes);
        }
        if iocb.rw_flags != 0 {
            call.set(Field::Flags, iocb.rw_flags.into());
        }
    }
    if matches!(sys, Sys::Preadv | Sys::Pwritev) {
        call.set(Field::Vectors, iocb.count as i64);
    }
    if submit.head.has(CALL_HAS_ATTRIBUTES) {
        submit.attributes.put(files::FIRST, false, &mut call.fields);
    }
    call.with(Field::Ring, submit.ring as i64).with(Field::Request, id).with(Field::RequestFlags, 0)
}
