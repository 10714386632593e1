//! ioapps' binary format: [`Record`]s, one after another, with no header.

mod calls;
mod record;

pub use record::{Record, Records, Tag};

use crate::{Error, Input, LeftOut, Reader};
use iotape_model::{
    Action, Call, CallOp, Damage, Event, EventKind, Field, Header, Nanos, Operation, Origin,
    Source, SourceError, Sys, Tid,
};
use std::io::{self, BufWriter, Write};

/// How many records must follow one another, in a file that has as many, to tell the format.
const CHAIN: usize = 3;
/// Times that start before this were never dates: it is 1 January 1980.
const FIRST_DATE: Nanos = Nanos(315_532_800_000_000_000);

/// The starts of the records at the head of a file, as far as they are plausible.
fn starts(mut head: &[u8]) -> (Vec<Nanos>, bool) {
    let (mut record, mut starts) = (Record::default(), Vec::new());
    loop {
        match record.read(&mut head) {
            Ok(0) | Err(record::Fault::Cut) => return (starts, true),
            Ok(_) if (0..1_000_000).contains(&record.micros) && record.tid >= 0 => {
                starts.push(start(&record))
            }
            _ => return (starts, false),
        }
    }
}

fn start(record: &Record) -> Nanos {
    Nanos(u64::from(record.seconds) * 1_000_000_000 + record.micros.max(0) as u64 * 1000)
}

/// Whether a file that starts so is of this format.
pub fn detect(head: &[u8]) -> bool {
    let (starts, to_the_end) = starts(head);
    starts.len() >= if to_the_end { 1 } else { CHAIN }
}

/// Reads the trace.
pub fn open(mut input: Input) -> Result<Reader, Error> {
    let zero = starts(&input.head(64 << 10)?).0.into_iter().min().unwrap_or_default();
    let wall_clock = Some(zero).filter(|&zero| zero >= FIRST_DATE);
    Ok(Box::new(Ioapps {
        header: Header { origin: Origin::Ioapps, wall_clock, ..Header::default() },
        records: Records::new(input),
        zero,
        event: Event {
            time: zero,
            tid: Tid(0),
            pid: None,
            kind: EventKind::Call(Call::new(Sys::Other)),
        },
    }))
}

struct Ioapps {
    header: Header,
    records: Records,
    zero: Nanos,
    event: Event,
}

impl Source for Ioapps {
    fn header(&self) -> &Header {
        &self.header
    }

    fn next_event(&mut self) -> Result<Option<&Event>, SourceError> {
        let Some(record) = self.records.next_record()? else { return Ok(None) };
        if let EventKind::Call(call) = &mut self.event.kind {
            record.to_call(call);
            self.event.time = start(record) - self.zero + call.duration.unwrap_or_default();
        }
        self.event.tid = Tid(record.tid as u32);
        Ok(Some(&self.event))
    }

    fn damage(&self) -> Damage {
        let warnings: Vec<_> = self.records.cut_short().iter().map(Error::to_string).collect();
        Damage { truncated: !warnings.is_empty(), warnings, ..Damage::default() }
    }
}

/// Writes operations as the records nearest in meaning: `openat` as `open` with an absolute path,
/// `readv` as `read`, an async request as `pread`.
pub struct Writer<W: Write> {
    out: BufWriter<W>,
    zero: Nanos,
    record: Record,
    left_out: LeftOut,
}

impl<W: Write> Writer<W> {
    /// Starts a file.
    pub fn new(out: W, header: &Header) -> Writer<W> {
        let zero = header.wall_clock.unwrap_or_default();
        Writer {
            out: BufWriter::new(out),
            zero,
            record: Record::default(),
            left_out: LeftOut::default(),
        }
    }

    /// Writes the operation, or counts it as left out.
    pub fn write(&mut self, operation: &Operation) -> io::Result<()> {
        match operation {
            Operation::Call(op) => return self.write_call(op),
            Operation::Request(_) => self.left_out.add(b"block requests"),
            Operation::Fault { .. } => self.left_out.add(b"page faults"),
            Operation::Lookup { .. } => self.left_out.add(b"dentry lookups"),
            _ => {}
        }
        Ok(())
    }

    fn write_call(&mut self, op: &CallOp) -> io::Result<()> {
        let (call, start) = (op.call, self.zero + op.start);
        self.record.set_time(op.thread.tid, start, op.finish - op.start);
        let path = op.first.named.map(|named| &named.path[..]);
        if self.record.set_call(call, path).is_some() {
            return self.record.write(&mut self.out);
        }
        if call.action() != Action::Copy || call.sys == Sys::Tee {
            self.left_out.add(call.name());
            return Ok(());
        }
        // A copy to an offset has no record, but its halves do.
        for (sys, fd, offset) in
            [(Sys::Read, Field::Fd, Field::Offset), (Sys::Write, Field::Fd2, Field::Offset2)]
        {
            let mut half = Call::new(sys).with(Field::Fd, call.get(fd).unwrap_or(-1));
            half.set(Field::Offset, call.get(offset).unwrap_or(-1));
            half.outcome = call.outcome;
            if self.record.set_call(&half, None).is_some() {
                self.record.write(&mut self.out)?;
            }
            self.record.set_time(op.thread.tid, self.zero + op.finish, Nanos(0));
        }
        Ok(())
    }

    /// Ends the file, and says what it lacks.
    pub fn finish(mut self) -> io::Result<LeftOut> {
        self.out.flush()?;
        Ok(self.left_out)
    }
}
