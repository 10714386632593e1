//! What ioreplay keeps of a trace, and how its `-P` and `-S` show it.

use iotape_formats::LeftOut;
use iotape_formats::ioapps::{Record, Tag};
use iotape_model::constants::F_DUPFD;
use iotape_model::{
    Bytes, Call, Event, EventKind, Field, Header, Nanos, Outcome, Sys, Text, escape,
};
use std::collections::BTreeMap;
use std::io::{self, Write};

/// Turns events into the records that `ioreplay -c` makes, which are of a few calls only.
pub struct Converter {
    zero: Nanos,
    record: Record,
    /// The calls that have no record.
    pub dropped: LeftOut,
}

impl Converter {
    /// For the trace that has this header.
    pub fn new(header: &Header) -> Converter {
        let zero = header.wall_clock.unwrap_or_default();
        Converter { zero, record: Record::default(), dropped: LeftOut::default() }
    }

    /// The event's record, if it has one.
    pub fn convert(&mut self, event: &Event) -> Option<&Record> {
        let (EventKind::Call(call) | EventKind::Submit(call)) = &event.kind else { return None };
        let path = call.text(Text::Path).map(|path| &path[..]);
        let is_kept = is_known(call) && !path.is_some_and(|path| path.contains(&b'"'));
        if !is_kept || self.record.set_call(call, path).is_none() {
            self.dropped.add(call.name());
            return None;
        }
        self.record.set_time(
            event.tid,
            self.zero + event.start(),
            call.duration.unwrap_or_default(),
        );
        Some(&self.record)
    }
}

fn is_known(call: &Call) -> bool {
    use Sys::*;
    match call.sys {
        Fcntl => call.get(Field::Command) == Some(F_DUPFD),
        Read | Write | Pread64 | Pwrite64 | Lseek | Llseek | Sendfile => true,
        Open | Creat | Close | Dup | Dup2 | Dup3 | Pipe | Socket | Clone => true,
        Unlink | Mkdir | Access | Stat | Stat64 => true,
        _ => false,
    }
}

/// Writes the record's line of `-P`.
pub fn print(record: &Record, out: &mut impl Write) -> io::Result<()> {
    let [a, b, c, d, _] = record.numbers;
    let (hex_a, hex_b, hex_c) = (a as u32, b as u32, c as u32);
    // The path has strace's escapes already; only a file made by other means needs more.
    let plain = str::from_utf8(&record.path)
        .ok()
        .filter(|path| path.bytes().all(|byte| matches!(byte, b' '..=b'~')));
    let path = std::fmt::from_fn(|f| match plain {
        Some(path) => f.write_str(path),
        None => write!(f, "{}", escape(&record.path)),
    });
    write!(out, "{}.{}\t{}\t", record.seconds, record.micros, record.tid)?;
    match record.tag {
        Tag::Read => write!(out, "read({a}, addr, {b})"),
        Tag::Write => write!(out, "write({a}, addr, {b})"),
        Tag::Pread => write!(out, "pread({a}, addr, {b}, {c})"),
        Tag::Pwrite => write!(out, "pwrite({a}, addr, {b}, {c})"),
        Tag::Open => write!(out, "open({path}, {hex_a:#x}, {hex_b:#x})"),
        Tag::Close => write!(out, "close({a})"),
        Tag::Unlink => write!(out, "unlink({path})"),
        Tag::Lseek => write!(out, "lseek({a}, {c}, {b}x)"),
        Tag::Llseek => write!(out, "llseek({a}, offset={b}, result={c}, {d}x)"),
        Tag::Clone => write!(out, "clone(addr, addr, {hex_a:#x}, args..)"),
        Tag::Mkdir => write!(out, "mkdir({path}, {hex_a:#x})"),
        Tag::Rmdir => write!(out, "rmdir({path})"),
        Tag::Dup | Tag::Dup2 | Tag::Dup3 => write!(out, "dup2({b}, {a}, {hex_c:#x})"),
        Tag::Pipe => write!(out, "pipe({a}, {b}, {hex_c:#x})"),
        Tag::Access => write!(out, "access({path}, {hex_a:#x})"),
        Tag::Stat => write!(out, "stat({path}, addr)"),
        Tag::Socket => write!(out, "socket(domain, type, protocol)"),
        Tag::Sendfile => write!(out, "sendfile({a}, {b}, {c}, {d})"),
    }?;
    writeln!(out, " = {} <{}>", record.result(), record.duration)
}

/// The totals of `-S`: every call that has a duration, by name.
#[derive(Default)]
pub struct Totals(BTreeMap<Bytes, (u64, Nanos)>);

impl Totals {
    /// Counts the event, if it is such a call.
    pub fn add(&mut self, event: &Event) {
        let EventKind::Call(call) = &event.kind else { return };
        let Some(duration) = call.duration.filter(|_| call.outcome != Outcome::Unknown) else {
            return;
        };
        match self.0.get_mut(call.name()) {
            Some((count, time)) => (*count, *time) = (*count + 1, *time + duration),
            None => _ = self.0.insert(call.name().into(), (1, duration)),
        }
    }

    /// Writes a line for each name.
    pub fn print(&self, out: &mut impl Write) -> io::Result<()> {
        self.0.iter().try_for_each(|(name, (count, time))| {
            writeln!(out, "{name} : {count} ({:.2}ms)", (time.0 / 1000) as f64 / 1000.0)
        })
    }
}
