//! Linux AIO: requests as strace shows them, and the pairing of results with submissions.
//!
//! The kernel names a request by its address, which strace shows only in the result. So a result
//! goes to the oldest request in flight with the same `aio_data`, and of those to one whose length
//! it equals. Totals are exact unless such twins end differently.

use super::cursor::Cursor;
use super::structures::vector_bytes;
use iotape_model::units::{count, counted};
use iotape_model::{Call, Completion, EventKind, Field, Outcome, Sys};
use std::collections::BTreeMap;
use std::ops::RangeInclusive;

/// A program that reaps without a system call would make the requests in flight grow for ever.
const MOST_IN_FLIGHT: usize = 1 << 17;
/// How many requests with one `aio_data` are searched for a length that fits. If none does, the
/// result goes to the oldest.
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

/// Requests or results by ring, `aio_data` and order of arrival.
type ByData = BTreeMap<(i64, i64, i64), Request>;

fn with_data(ring: i64, data: i64) -> RangeInclusive<(i64, i64, i64)> {
    (ring, data, 0)..=(ring, data, i64::MAX)
}

/// The requests in flight.
#[derive(Default)]
pub(super) struct Rings {
    in_flight: ByData,
    /// Results that one thread reaped before another's `io_submit` had returned.
    early: ByData,
    submitted: i64,
    reaped_early: i64,
    /// The requests and results that were dropped because there were too many.
    forgotten: u64,
}

/// Makes room in a full map by dropping the older half, and says how many that was.
fn make_room(map: &mut ByData) -> u64 {
    if map.len() < MOST_IN_FLIGHT {
        return 0;
    }
    let mut arrivals: Vec<i64> = map.keys().map(|key| key.2).collect();
    let middle = *arrivals.select_nth_unstable(MOST_IN_FLIGHT / 2).1;
    map.retain(|key, _| key.2 >= middle);
    (MOST_IN_FLIGHT - map.len()) as u64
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
        self.forgotten += make_room(&mut self.in_flight);
        self.in_flight.insert((id, request.data, self.submitted), *request);
        let early = self.early.extract_if(with_data(id, request.data), |_, _| true).next();
        (EventKind::Submit(call), early.and_then(|(_, result)| self.reap(id, &result, true)))
    }

    /// The completion for `result`. `submitting` says that some `io_submit` has yet to return.
    pub fn reap(&mut self, id: i64, result: &Request, submitting: bool) -> Option<EventKind> {
        let mut twins = self.in_flight.range(with_data(id, result.data)).take(SEARCHED);
        let exact = twins.clone().find(|(_, request)| request.bytes == result.result);
        let long_enough = || twins.clone().find(|(_, request)| request.bytes >= result.result);
        let Some((&key, _)) = exact.or_else(long_enough).or_else(|| twins.next()) else {
            if submitting {
                self.forgotten += make_room(&mut self.early);
                self.reaped_early += 1;
                self.early.insert((id, result.data, self.reaped_early), *result);
            }
            return None;
        };
        self.in_flight.remove(&key);
        let outcome = Outcome::from_kernel(result.result?);
        Some(EventKind::Complete(Completion { ring: id, request: key.2, outcome }))
    }

    /// What the user should know about requests that could not be paired.
    pub fn warning(&self) -> Option<String> {
        let requests = (self.forgotten > 0).then(|| counted(self.forgotten, "AIO request"))?;
        let limit = count(MOST_IN_FLIGHT as u64);
        Some(format!(
            "left out the results of {requests}, because more than {limit} were in flight"
        ))
    }
}
