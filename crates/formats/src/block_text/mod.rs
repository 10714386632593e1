//! What the block traces in text share: each format is a [`Layout`] that turns a line into
//! blktrace's records. [`lines`] feeds it, [`order`] sorts the records, and [`open`] gives events.

mod ahead;
mod biosnoop;
mod cursor;
mod disks;
mod lines;
mod order;
mod published;
mod tracepoints;

use crate::blktrace::{Record, Repeats, decode, note};
use crate::text::decode_head;
use crate::{Error, Input, Place, Reader};
use ahead::Supply;
pub(crate) use cursor::Cursor;
use foldhash::HashMap;
use iotape_model::units::counted;
use iotape_model::{
    Bytes, Damage, Event, EventKind, Header, Layers, Nanos, Origin, Source, SourceError, Tid,
};
use lines::Lines;
pub(crate) use lines::Records;
use order::Sorted;

/// What a line was.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Line {
    /// One or more events.
    Events,
    /// Something that belongs to the format and is no event, such as a summary.
    Remark,
    /// It looks like an event, and cannot be read.
    Damaged,
    /// It has nothing of the format. Before the first event, that is a title.
    Foreign,
}

/// A format of block events in lines of text.
pub(crate) trait Layout: Send + 'static {
    /// What its lines are called in a warning.
    const LINES: &str;
    /// Whether its times count from the start of the trace.
    const STARTS_AT_ZERO: bool;
    /// Whether its lines name a CPU, so that one CPU's may all come before another's.
    const NAMES_CPUS: bool = false;

    /// Adds a line's records to `records`. The line has its line feed, unless it is the last.
    fn parse(&mut self, line: &[u8], records: &mut Records) -> Line;

    /// Adds the records that it has held back.
    fn finish(&mut self, _records: &mut Records) {}

    /// With `NAMES_CPUS`, a line's CPU, found with little work.
    fn cpu(_line: &[u8]) -> Option<u32> {
        None
    }
}

/// Reads a trace of ftrace, perf, biosnoop or a published set, if a file that starts so is one.
pub(crate) fn open_any(input: Input, head: &[u8]) -> Option<Result<Reader, Error>> {
    let head = decode_head(head);
    let lines = || head.split(|&byte| byte == b'\n');
    let layers = Layers { block: true, ..Layers::default() };
    let header = |origin| Header { origin, layers, attached: true, ..Header::default() };
    if lines().any(tracepoints::fits) {
        return Some(open(input, tracepoints::Tracepoints::default(), header(Origin::Tracepoints)));
    }
    let mut biosnoop = biosnoop::Biosnoop::default();
    for row in lines().filter_map(biosnoop::Row::of) {
        biosnoop.disks.number(row.disk);
    }
    if let devices @ [_, ..] = &biosnoop.disks.infos()[..] {
        return Some(open(
            input,
            biosnoop,
            Header { devices: devices.into(), ..header(Origin::Biosnoop) },
        ));
    }
    let mut header = header(Origin::Published);
    let Some(set) = published::Published::find(&head, &mut header) else {
        let problem = "this is like a row of a published block trace, but its numbers are formatted or a column is empty, as when a spreadsheet has saved it; use the original file, since a spreadsheet also rounds long numbers";
        let place = Place::Line(published::first_reformatted(&head)?);
        return Some(Err(Error::invalid(&input.name, place, problem)));
    };
    Some(open(input, set, header))
}

/// Reads a trace of this layout.
pub(crate) fn open<L: Layout>(input: Input, layout: L, header: Header) -> Result<Reader, Error> {
    let path = input.path.clone().filter(|path| path.is_file());
    let sorted = Sorted::new(Lines::new(input, layout)?, path.as_deref())?;
    let records =
        if path.is_some() { Supply::ahead(sorted)? } else { Supply::Direct(Box::new(sorted)) };
    Ok(Box::new(Text {
        header,
        records,
        start: L::STARTS_AT_ZERO.then_some(0),
        repeats: Repeats::default(),
        late: 0,
        names: HashMap::default(),
        event: Event { time: Nanos::ZERO, tid: Tid(0), pid: None, kind: EventKind::Tick },
    }))
}

/// Each line names its thread, so a name that has been forgotten is only told again.
const MOST_NAMES: usize = 4096;

struct Text<L> {
    header: Header,
    records: Supply<L>,
    start: Option<u64>,
    repeats: Repeats,
    /// The events that came too late to be put in order.
    late: u64,
    names: HashMap<u32, Bytes>,
    event: Event,
}

impl<L: Layout> Text<L> {
    /// Makes the event's kind of `record`; false if it stands for no event.
    #[inline]
    fn interpret(&mut self, record: &Record) -> bool {
        if record.is_aside() && record.code == note::PROCESS {
            if self.names.get(&record.pid).is_some_and(|known| **known == *record.payload) {
                return false;
            }
            let name = Bytes::from(&record.payload[..]);
            if self.names.len() == MOST_NAMES {
                self.names.clear();
            }
            self.names.insert(record.pid, name.clone());
            self.event.kind = EventKind::Name(name);
        } else if let Some(count) = decode::loss(record) {
            self.event.kind = EventKind::Lost(count);
        } else if self.repeats.has(record) {
            return false;
        } else {
            decode::set_block_event(&mut self.event.kind, record);
        }
        true
    }
}

impl<L: Layout> Source for Text<L> {
    fn header(&self) -> &Header {
        &self.header
    }

    fn next_event(&mut self) -> Result<Option<&Event>, SourceError> {
        while let Some(record) = self.records.next()? {
            if self.interpret(&record) {
                let time = Nanos(record.time) - Nanos(*self.start.get_or_insert(record.time));
                self.late += u64::from(time + Nanos::MILLISECOND < self.event.time);
                (self.event.time, self.event.tid) = (time, Tid(record.pid));
                return Ok(Some(&self.event));
            }
        }
        Ok(None)
    }

    fn damage(&self) -> Damage {
        let mut damage = self.records.damage();
        damage.warnings.extend(self.repeats.warning());
        if self.late > 0 {
            damage.warnings.push(format!(
                "time steps back at {}, so some latencies may be wrong; sort the lines by their times",
                counted(self.late, "place")
            ));
        }
        damage
    }
}
