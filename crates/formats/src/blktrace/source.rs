//! A binary trace as a source of events.

use super::{Ordered, Record, Repeats, action, category, decode, note, record, set};
use crate::{Error, Input, Reader};
use foldhash::HashMap;
use iotape_model::units::counted;
use iotape_model::{
    Damage, Device, DeviceInfo, Event, EventKind, Header, Layers, Nanos, Origin, Source,
    SourceError, Tid,
};
use std::collections::VecDeque;
use std::path::Path;

/// How many notes are read ahead in search of the first event.
const MOST_NOTES: usize = 1 << 16;

/// Whether a file that starts so is of this format, or is an empty member of a set.
pub fn detect(head: &[u8], path: Option<&Path>) -> bool {
    record::identify(head).is_some() || head.len() < 4 && path.and_then(set::member_name).is_some()
}

/// Reads a set, a merged file or a stream. Time 0 is the first event.
pub fn open(input: Input) -> Result<Reader, Error> {
    let mut records = Ordered::open(input)?;
    let mut ahead = VecDeque::new();
    while ahead.len() < MOST_NOTES && ahead.back().is_none_or(Record::is_aside) {
        let mut record = Record::default();
        if !records.wait(&mut record)? {
            break;
        }
        ahead.push_back(record);
    }
    let start = ahead.back().map_or(0, |first| first.time);
    let mut header = header();
    header.wall_clock = records.wall_clock(start).map(Nanos);
    let mut damage = Damage::default();
    if let Some(set) = records.set() {
        damage.warnings.extend(set.gap());
        header.devices.extend(ahead.back().map(|first| DeviceInfo {
            device: Device::from_kernel(first.device),
            name: set.name.clone(),
            bytes: None,
        }));
    }
    let event = Event { time: Nanos::ZERO, tid: Tid(0), pid: None, kind: EventKind::Tick };
    let (record, gaps, repeats, late) = Default::default();
    Ok(Box::new(Events {
        header,
        records,
        ahead,
        record,
        start,
        gaps,
        repeats,
        late,
        event,
        damage,
    }))
}

pub(super) fn header() -> Header {
    let layers = Layers { block: true, ..Layers::default() };
    Header { origin: Origin::Blktrace, layers, attached: true, ..Header::default() }
}

/// Finds the events that are missing from each CPU's numbering.
#[derive(Default)]
struct Gaps {
    last: HashMap<(u32, u32), u32>,
    /// Losses that a message has reported, and that a gap may show again.
    reported: u64,
}

impl Gaps {
    #[inline]
    fn before(&mut self, record: &Record) -> u64 {
        let last = self.last.entry((record.device, record.cpu)).or_insert(record.sequence);
        // A step back is a trace that was appended to another.
        let step = record.sequence.wrapping_sub(*last) as i32;
        // `blkparse -d` can file a remap under its target, which leaves a gap where none is due.
        if record.code == action::REMAP && step != 1 {
            self.reported = self.reported.saturating_add(1);
            return 0;
        }
        *last = record.sequence;
        let missing = u64::try_from(step).unwrap_or(0).saturating_sub(1);
        let known = missing.min(self.reported);
        self.reported -= known;
        missing - known
    }
}

struct Events {
    header: Header,
    records: Ordered,
    ahead: VecDeque<Record>,
    record: Record,
    start: u64,
    gaps: Gaps,
    repeats: Repeats,
    /// The events that came too late to be put in order.
    late: u64,
    event: Event,
    damage: Damage,
}

impl Events {
    /// Moves `record` on; false at the end.
    #[inline]
    fn advance(&mut self) -> Result<bool, Error> {
        if let Some(record) = self.ahead.pop_front() {
            self.record = record;
            return Ok(true);
        }
        if self.records.wait(&mut self.record)? {
            return Ok(true);
        }
        for fault in self.records.take_cut_off() {
            self.damage.truncated = true;
            self.damage.warnings.push(fault.to_string());
        }
        Ok(false)
    }

    /// Makes the event's kind of `record`; false if it stands for no event.
    #[inline]
    fn interpret(&mut self) -> bool {
        let (record, kind) = (&self.record, &mut self.event.kind);
        if record.is_aside() {
            if record.code != note::PROCESS {
                return false;
            }
            *kind = EventKind::Name(record.text().into());
        } else if let Some(count) = decode::loss(record) {
            self.gaps.reported = self.gaps.reported.saturating_add(count);
            *kind = EventKind::Lost(count);
        } else if !record.is(category::NOTE)
            && let missing @ 1.. = self.gaps.before(record)
        {
            self.ahead.push_front(record.clone());
            *kind = EventKind::Lost(missing);
        } else if self.repeats.has(record) {
            return false;
        } else {
            decode::set_block_event(kind, record);
        }
        true
    }
}

impl Source for Events {
    fn header(&self) -> &Header {
        &self.header
    }

    fn next_event(&mut self) -> Result<Option<&Event>, SourceError> {
        while self.advance()? {
            if !self.interpret() {
                continue;
            }
            let time = Nanos(self.record.time.saturating_sub(self.start));
            // A CPU's clock can step back a little; that is no disorder to speak of.
            let is_late = time + Nanos::MILLISECOND < self.event.time;
            self.late += u64::from(is_late && matches!(self.event.kind, EventKind::Block(_)));
            (self.event.time, self.event.tid) = (time, Tid(self.record.pid));
            return Ok(Some(&self.event));
        }
        Ok(None)
    }

    fn damage(&self) -> Damage {
        let mut damage = self.damage.clone();
        damage.warnings.extend(self.repeats.warning());
        if self.late > 0 {
            damage.warnings.push(format!(
                "time steps back at {}, so some latencies may be wrong; record to files, not to a pipe",
                counted(self.late, "place")
            ));
        }
        damage
    }
}
