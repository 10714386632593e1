//! blkparse's default text as a source of events.

use super::text_line::{Line, parse};
use super::{Record, action, decode, source};
use crate::{Error, Input, Place, Reader};
use foldhash::{HashMap, HashSet};
use iotape_model::{
    Bytes, Damage, Device, Event, EventKind, Header, Nanos, Source, SourceError, Tid, escape,
};
use std::collections::VecDeque;
use std::io::{BufRead, ErrorKind, Read};

const LONGEST_LINE: u64 = 1 << 16;
const MOST_WARNINGS: usize = 5;
/// More remaps in a row than any stack of devices makes.
const MOST_REMAPS: usize = 64;

/// Whether a file that starts so is of this format.
pub fn detect_text(head: &[u8]) -> bool {
    let lines = head.split(|byte| *byte == b'\n').map(parse);
    let lines = lines.filter(|line| !matches!(line, Line::Remark));
    lines.take(20).any(|line| matches!(line, Line::Event(..)))
}

/// Reads the trace.
pub fn open_text(input: Input) -> Result<Reader, Error> {
    Ok(Box::new(Text {
        header: source::header(),
        input,
        line: Vec::new(),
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
    input: Input,
    line: Vec<u8>,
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
            let (record, name) = match parse(&self.line) {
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

    fn read_line(&mut self) -> Result<bool, Error> {
        self.line.clear();
        self.number += 1;
        let reader = &mut self.input.reader;
        let mut read = reader.take(LONGEST_LINE).read_until(b'\n', &mut self.line);
        if self.line.len() as u64 == LONGEST_LINE && !self.line.ends_with(b"\n") {
            read = reader.skip_until(b'\n');
            self.line.push(b'\n');
        }
        match read {
            Err(cause) if cause.kind() == ErrorKind::UnexpectedEof => {
                self.damage.truncated = true;
                Ok(false)
            }
            Err(cause) => Err(Error::io(&self.input.name, cause)),
            Ok(_) => Ok(!self.line.is_empty()),
        }
    }

    fn complain(&mut self) {
        if !self.line.ends_with(b"\n") {
            self.damage.truncated = true;
            return;
        }
        self.damage.unparsed += 1;
        if self.damage.warnings.len() < MOST_WARNINGS {
            let start = escape(self.line[..self.line.len().min(80)].trim_ascii());
            let problem = format!("this is not a line of blkparse's default output: {start}");
            let fault = Error::invalid(&self.input.name, Place::Line(self.number), problem);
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
