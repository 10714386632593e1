//! Linux AIO: requests as strace shows them, and the pairing of results with submissions.
//!
//! The kernel names a request by its address, which strace shows only in the result. So a result
//! goes to the oldest request in flight with the same `aio_data`, and of those to one whose length
//! it equals. Totals are exact unless such twins end differently.

use super::cursor::Cursor;
use super::structures::vector_bytes;
use foldhash::HashMap;
use iotape_model::{Call, Completion, EventKind, Field, Outcome, Sys};
use std::collections::VecDeque;

/// The kernel's default limit on requests in flight. A program that reaps without a system call
/// would otherwise make the list grow for ever.
const MOST_IN_FLIGHT: usize = 1 << 16;
/// How far from the oldest request a result's is looked for.
const SEARCHED: usize = 4096;

/// An `iocb`, or the `io_event` that answers one.
#[derive(Clone, Copy, Default)]
pub(super) struct Request {
    data: i64,
    sys: Option<Sys>,
    fd: Option<i64>,
    offset: Option<i64>,
    bytes: Option<i64>,
    vectors: Option<i64>,
    flags: Option<i64>,
    result: Option<i64>,
}

impl Request {
    pub fn submitted(iocb: Cursor) -> Option<Request> {
        let mut request = Request::default();
        for (name, mut value) in iocb.members() {
            match name.strip_prefix(b"aio_").unwrap_or(name) {
                b"data" => request.data = value.address()?,
                b"lio_opcode" => request.sys = operation(value),
                b"" if request.sys.is_none() => request.sys = operation(value),
                b"fildes" | b"filedes" => request.fd = value.number(),
                b"offset" => request.offset = value.number(),
                b"nbytes" => request.bytes = value.number(),
                b"rw_flags" => {
                    request.flags = super::names::Flags::parse(&mut value).map(|f| f.bits())
                }
                b"buf" | b"iovec" if value.peek() == b'[' => {
                    request.bytes = vector_bytes(value);
                    request.vectors =
                        request.bytes.and(value.items()).map(|all| all.count() as i64);
                }
                _ => {}
            }
        }
        request.fd.map(|_| request)
    }

    pub fn reaped(event: Cursor) -> Option<Request> {
        let mut values = event.members().map(|(_, mut value)| value.address());
        Some(Request { data: values.next()??, result: Some(values.nth(1)??), ..Request::default() })
    }
}

fn operation(mut opcode: Cursor) -> Option<Sys> {
    opcode.eat(b"IOCB_CMD_");
    match &opcode.word().to_ascii_lowercase()[..] {
        b"pread" | b"0" => Some(Sys::Pread64),
        b"pwrite" | b"1" | b"0x1" => Some(Sys::Pwrite64),
        b"fsync" | b"2" | b"0x2" => Some(Sys::Fsync),
        b"fdsync" | b"3" | b"0x3" => Some(Sys::Fdatasync),
        b"preadv" | b"7" | b"0x7" => Some(Sys::Preadv),
        b"pwritev" | b"8" | b"0x8" => Some(Sys::Pwritev),
        _ => None,
    }
}

#[derive(Default)]
struct Ring {
    in_flight: VecDeque<(i64, Request)>,
    /// Results that one thread reaped before another's `io_submit` had returned.
    early: VecDeque<Request>,
}

/// The requests in flight.
#[derive(Default)]
pub(super) struct Rings {
    rings: HashMap<i64, Ring>,
    submitted: i64,
}

impl Rings {
    /// The submission, and its completion if that was seen first.
    pub fn submit(&mut self, id: i64, request: &Request) -> (EventKind, Option<EventKind>) {
        self.submitted += 1;
        let mut call = Call::new(request.sys.unwrap_or(Sys::Poll));
        let fields = [
            (Field::Ring, Some(id)),
            (Field::Request, Some(self.submitted)),
            (Field::RequestFlags, Some(0)),
            (Field::Fd, request.fd),
            (Field::Offset, request.offset),
            (Field::Count, request.bytes),
            (Field::Vectors, request.vectors),
            (Field::Flags, request.flags),
        ];
        for (field, value) in fields {
            value.inspect(|&value| call.set(field, value));
        }
        let ring = self.rings.entry(id).or_default();
        if ring.in_flight.len() == MOST_IN_FLIGHT {
            ring.in_flight.pop_front();
        }
        ring.in_flight.push_back((self.submitted, *request));
        let early = ring.early.iter().position(|result| result.data == request.data);
        let early = early.and_then(|at| ring.early.remove(at));
        (EventKind::Submit(call), early.and_then(|result| self.reap(id, &result, true)))
    }

    /// The completion for `result`. `submitting` says that some `io_submit` has yet to return.
    pub fn reap(&mut self, id: i64, result: &Request, submitting: bool) -> Option<EventKind> {
        let ring = self.rings.entry(id).or_default();
        let twins = ring.in_flight.iter().take(SEARCHED).enumerate();
        let mut twins = twins.filter(|(_, (_, request))| request.data == result.data);
        let exact = twins.clone().find(|(_, (_, request))| request.bytes == result.result);
        let long_enough = twins.clone().find(|(_, (_, request))| request.bytes >= result.result);
        let Some((at, _)) = exact.or(long_enough).or_else(|| twins.next()) else {
            if submitting && ring.early.len() < SEARCHED {
                ring.early.push_back(*result);
            }
            return None;
        };
        let (request, _) = ring.in_flight.remove(at)?;
        let outcome = Outcome::from_kernel(result.result?);
        Some(EventKind::Complete(Completion { ring: id, request, outcome }))
    }
}
