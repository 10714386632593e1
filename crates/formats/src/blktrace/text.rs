//! blkparse's default text as a source of events.

use super::text_line::{Line, parse};
use super::{Record, action, decode, source};
use crate::text::{Blocks, Next, decode_head};
use crate::{Error, Input, Place, Reader};
use foldhash::{HashMap, HashSet};
use iotape_model::{
    Bytes, Damage, Device, Event, EventKind, Header, Nanos, Source, SourceError, Tid, escape,
};
use std::collections::VecDeque;
use std::ops::Range;

const BLOCK: usize = 64 << 10;
const MOST_WARNINGS: usize = 5;
/// More remaps in a row than any stack of devices makes.
const MOST_REMAPS: usize = 64;

/// Whether a file that starts so is of this format.
pub fn detect_text(head: &[u8]) -> bool {
    let head = decode_head(head);
    let lines = head.split(|byte| *byte == b'\n').map(parse);
    let lines = lines.filter(|line| !matches!(line, Line::Remark));
    lines.take(20).any(|line| matches!(line, Line::Event(..)))
}

/// Reads the trace.
pub fn open_text(input: Input) -> Result<Reader, Error> {
    Ok(Box::new(Text {
        header: source::header(),
        name: input.name.clone(),
        blocks: Blocks::new(input, BLOCK)?,
        block: Vec::new(),
        after_block: Next::More,
        line: 0..0,
        number: 0,
        names: HashMap::default(),
        traced: HashSet::default(),
        ready: VecDeque::new(),
        event: None,
        damage: Damage::default(),
    }))
}

struct Text {
    header: Header,
    name: String,
    blocks: Blocks,
    block: Vec<u8>,
    after_block: Next,
    /// The current line's place in `block`.
    line: Range<usize>,
    number: u64,
    names: HashMap<Tid, Bytes>,
    /// The devices that have had events other than remaps.
    traced: HashSet<Device>,
    ready: VecDeque<Event>,
    event: Option<Event>,
    damage: Damage,
}

impl Text {
    /// Reads lines up to an event that is no remap.
    fn read_on(&mut self) -> Result<(), Error> {
        while self.ready.len() < MOST_REMAPS && self.read_line()? {
            let (record, name) = match parse(&self.block[self.line.clone()]) {
                Line::Event(record, name) => (record, name),
                Line::Remark => continue,
                Line::Unknown => {
                    self.complain();
                    continue;
                }
            };
            let (time, tid) = (Nanos(record.time), Tid(record.pid));
            if let Some(name) = name
                && self.names.get(&tid).is_none_or(|known| **known != *name)
            {
                self.names.insert(tid, name.into());
                self.ready.push_back(Event {
                    time,
                    tid,
                    pid: None,
                    kind: EventKind::Name(name.into()),
                });
            }
            let kind = match decode::loss(&record) {
                Some(count) => EventKind::Lost(count),
                None => EventKind::Block(decode::block_event(&record)),
            };
            self.ready.push_back(Event { time, tid, pid: None, kind });
            if record.code != action::REMAP {
                self.claim_remaps(&record);
                break;
            }
        }
        Ok(())
    }

    /// blkparse shows a remap under its target, which may be a partition of the traced device.
    fn claim_remaps(&mut self, next: &Record) {
        let device = Device::from_kernel(next.device);
        self.traced.insert(device);
        for event in &mut self.ready {
            if let EventKind::Block(block) = &mut event.kind
                && !self.traced.contains(&block.device)
            {
                block.device = device;
            }
        }
    }

    /// Moves `line` on, and says whether there is one.
    fn read_line(&mut self) -> Result<bool, Error> {
        self.number += 1;
        while self.line.end == self.block.len() {
            match std::mem::replace(&mut self.after_block, Next::End) {
                Next::More => self.after_block = self.blocks.fill(&mut self.block),
                last => {
                    self.damage.truncated |= matches!(last, Next::Cut);
                    return last.error(&self.name, self.number).map_or(Ok(false), Err);
                }
            }
            self.line = 0..0;
        }
        let start = self.line.end;
        let length = memchr::memchr(b'\n', &self.block[start..]);
        self.line = start..length.map_or(self.block.len(), |length| start + length + 1);
        Ok(true)
    }

    fn complain(&mut self) {
        let line = &self.block[self.line.clone()];
        if !line.ends_with(b"\n") {
            self.damage.truncated = true;
            return;
        }
        self.damage.unparsed += 1;
        if self.damage.warnings.len() < MOST_WARNINGS {
            let start = escape(line[..line.len().min(80)].trim_ascii());
            let problem = format!("this is not a line of blkparse's default output: {start}");
            let fault = Error::invalid(&self.name, Place::Line(self.number), problem);
            self.damage.warnings.push(fault.to_string());
        }
    }
}

impl Source for Text {
    fn header(&self) -> &Header {
        &self.header
    }

    fn next_event(&mut self) -> Result<Option<&Event>, SourceError> {
        if self.ready.is_empty() {
            self.read_on()?;
        }
        self.event = self.ready.pop_front();
        Ok(self.event.as_ref())
    }

    fn damage(&self) -> Damage {
        self.damage.clone()
    }
}
