//! An operation as one flat row.

use iotape_model::{
    Action, BlockOp, BlockRequest, Bytes, CallOp, Errno, FileKind, Header, Interface, LookupResult,
    Nanos, Operation, Outcome, Pid, Thread, Tid, Times,
};
use std::borrow::Cow;

/// What every row of one trace has in common.
#[derive(Clone, Debug)]
pub struct Origin {
    host: Option<Bytes>,
    trace: Bytes,
    wall_clock: Option<Nanos>,
    pub(crate) timed: bool,
}

impl Origin {
    /// For the trace with this header, known to the reader by the name `trace`.
    pub fn new(header: &Header, trace: Bytes) -> Origin {
        let timed = header.times != Times::None;
        Origin {
            host: header.host.clone(),
            trace,
            wall_clock: header.wall_clock.filter(|_| timed),
            timed,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Type {
    Text,
    Number,
    /// Microseconds since the Unix epoch, the finest that every engine reads.
    Timestamp,
}

pub enum Cell<'a> {
    Null,
    Text(Cow<'a, [u8]>),
    Number(i64),
}

#[derive(Default)]
pub struct Row<'a> {
    pub start: Nanos,
    pub duration: Option<Nanos>,
    pub pid: Option<Pid>,
    pub tid: Option<Tid>,
    pub process: Option<&'a Bytes>,
    pub layer: &'static str,
    pub op: &'a [u8],
    class: &'static str,
    pub path: Option<&'a Bytes>,
    kind: Option<FileKind>,
    offset: Option<u64>,
    path2: Option<&'a Bytes>,
    kind2: Option<FileKind>,
    offset2: Option<u64>,
    bytes_read: Option<u64>,
    bytes_written: Option<u64>,
    result: Option<i64>,
    error: Option<Option<Errno>>,
    pub device: Option<iotape_model::Device>,
}

/// A column's name, its type, and how to get its cell.
pub type Column = (&'static str, Type, for<'a> fn(&'a Origin, &'a Row<'a>) -> Cell<'a>);

/// The columns that say where and when; a timeline shows these by position.
pub const PLACING_COLUMNS: usize = 10;

pub const COLUMNS: &[Column] = &[
    ("host", Type::Text, |origin, _| text(origin.host.as_deref())),
    ("trace", Type::Text, |origin, _| text(Some(&origin.trace))),
    ("time", Type::Timestamp, |origin, row| {
        number(origin.wall_clock.map(|zero| (zero + row.start).0 / 1000))
    }),
    ("start_ns", Type::Number, |origin, row| number(origin.timed.then_some(row.start.0))),
    ("duration_ns", Type::Number, |_, row| number(row.duration.map(|time| time.0))),
    ("pid", Type::Number, |_, row| number(row.pid.map(|pid| pid.0.into()))),
    ("tid", Type::Number, |_, row| number(row.tid.map(|tid| tid.0.into()))),
    ("process", Type::Text, |_, row| text(row.process.map(|name| &name[..]))),
    ("layer", Type::Text, |_, row| word(Some(row.layer))),
    ("op", Type::Text, |_, row| text(Some(row.op))),
    ("class", Type::Text, |_, row| word(Some(row.class))),
    ("path", Type::Text, |_, row| text(row.path.map(|path| &path[..]))),
    ("path_hex", Type::Text, |_, row| made(row.path.and_then(Bytes::hex_unless_utf8))),
    ("kind", Type::Text, |_, row| word(row.kind.map(FileKind::name))),
    ("offset", Type::Number, |_, row| number(row.offset)),
    ("path2", Type::Text, |_, row| text(row.path2.map(|path| &path[..]))),
    ("path2_hex", Type::Text, |_, row| made(row.path2.and_then(Bytes::hex_unless_utf8))),
    ("kind2", Type::Text, |_, row| word(row.kind2.map(FileKind::name))),
    ("offset2", Type::Number, |_, row| number(row.offset2)),
    ("bytes_read", Type::Number, |_, row| number(row.bytes_read)),
    ("bytes_written", Type::Number, |_, row| number(row.bytes_written)),
    ("result", Type::Number, |_, row| row.result.map_or(Cell::Null, Cell::Number)),
    ("error", Type::Text, |_, row| match row.error {
        Some(Some(errno)) => {
            errno.name().map_or_else(|| made(Some(errno.to_string())), |name| word(Some(name)))
        }
        error => word(error.map(|_| "unknown")),
    }),
    ("device", Type::Text, |_, row| made(row.device.map(|device| device.to_string()))),
];

fn text(text: Option<&[u8]>) -> Cell<'_> {
    text.map_or(Cell::Null, |text| Cell::Text(text.into()))
}

fn word(word: Option<&'static str>) -> Cell<'static> {
    text(word.map(str::as_bytes))
}

fn made(text: Option<String>) -> Cell<'static> {
    text.map_or(Cell::Null, |text| Cell::Text(text.into_bytes().into()))
}

fn number(number: Option<u64>) -> Cell<'static> {
    number.map_or(Cell::Null, |number| Cell::Number(number.try_into().unwrap_or(i64::MAX)))
}

impl<'a> Row<'a> {
    pub fn of(operation: &Operation<'a>) -> Option<Row<'a>> {
        Some(match *operation {
            Operation::Call(op) => Row::of_call(op),
            Operation::Request(request) => Row::of_request(request),
            Operation::Fault { thread, time, file, fault } => {
                let op = if fault.write { "write" } else { "read" };
                Row {
                    layer: "fault",
                    op: op.as_bytes(),
                    class: op,
                    path: file.map(|file| &file.path),
                    kind: file.map(|file| file.kind),
                    offset: Some(fault.offset),
                    bytes_read: (!fault.write).then_some(fault.bytes),
                    bytes_written: fault.write.then_some(fault.bytes),
                    ..Row::ending(thread, time, fault.duration)
                }
            }
            Operation::Lookup { thread, time, lookup } => Row {
                layer: "dcache",
                op: match lookup.result {
                    LookupResult::Hit => b"hit",
                    LookupResult::NegativeHit => b"negative-hit",
                    LookupResult::Miss => b"miss",
                },
                class: "other",
                path: Some(&lookup.name),
                ..Row::ending(thread, time, lookup.duration)
            },
            _ => return None,
        })
    }

    fn ending(thread: &'a Thread, finish: Nanos, duration: Option<Nanos>) -> Row<'a> {
        let start = finish - duration.unwrap_or_default();
        Row {
            start,
            duration,
            pid: Some(thread.pid),
            tid: Some(thread.tid),
            process: thread.name.as_ref(),
            ..Row::default()
        }
    }

    fn of_call(op: &'a CallOp<'a>) -> Row<'a> {
        let mut sides = [op.read, op.write].into_iter().flatten();
        let (one, two) = (sides.next(), sides.next());
        let file = |transfer: iotape_model::Transfer<'a>| (&transfer.file.path, transfer.file.kind);
        let (path, kind) = one.map(file).or(op.file()).unzip();
        let renamed = op.second.named.map(|named| (&named.path, named.kind));
        let (path2, kind2) = two.map(file).or(renamed).unzip();
        Row {
            start: op.start,
            layer: match op.interface {
                Interface::Call => "call",
                Interface::Aio => "aio",
                Interface::Uring => "io_uring",
            },
            op: op.call.name(),
            class: match (op.call.action(), op.read, op.write) {
                (Action::Sync, ..) => "sync",
                (_, Some(_), Some(_)) => "copy",
                (_, Some(_), None) => "read",
                (_, None, Some(_)) => "write",
                _ => "other",
            },
            path,
            kind,
            offset: one.and_then(|transfer| transfer.offset),
            path2,
            kind2,
            offset2: two.and_then(|transfer| transfer.offset),
            bytes_read: op.read.map(|transfer| transfer.bytes),
            bytes_written: op.write.map(|transfer| transfer.bytes),
            result: op.call.outcome.value(),
            error: if let Outcome::Failed(errno) = op.call.outcome { Some(errno) } else { None },
            ..Row::ending(op.thread, op.finish, op.call.duration)
        }
    }

    fn of_request(request: &'a BlockRequest) -> Row<'a> {
        let owner = request.parts.first();
        let moved = |op| (request.op == op && request.completed.is_some()).then_some(request.bytes);
        Row {
            start: request.start(),
            duration: request.completed.map(|completed| completed - request.start()),
            pid: owner.and_then(|owner| owner.pid),
            tid: owner.map(|owner| owner.tid),
            process: owner.and_then(|owner| owner.name.as_ref()),
            layer: "block",
            op: request.op.name().as_bytes(),
            class: match request.op {
                BlockOp::Read => "read",
                BlockOp::Write => "write",
                BlockOp::Flush => "sync",
                _ => "other",
            },
            offset: (request.bytes > 0).then(|| request.sector.0.saturating_mul(512)),
            bytes_read: moved(BlockOp::Read),
            bytes_written: moved(BlockOp::Write),
            error: (request.error != 0).then_some(Some(Errno(request.error))),
            device: Some(request.device),
            ..Row::default()
        }
    }
}
