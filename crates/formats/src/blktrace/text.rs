//! blkparse's default text.

use super::text_line::{self, Parsed};
use super::{Record, action, category, source};
use crate::block_text::{self, Layout, Line, Records};
use crate::text::decode_head;
use crate::{Error, Input, Reader};
use foldhash::HashSet;

/// More remaps in a row than any stack of devices makes. Further ones keep the device that they show.
const MOST_REMAPS: usize = 64;

/// Whether one of the first `lines` lines of a file that starts so is an event of this format.
pub fn detect_text(head: &[u8], lines: usize) -> bool {
    let head = decode_head(head);
    let written = head.split(|byte| *byte == b'\n').filter(|line| !text_line::is_remark(line));
    written
        .take(lines)
        .filter_map(text_line::find)
        .any(|parsed| !parsed.record.is(category::NOTE) || parsed.prefix.is_empty())
}

/// Reads the trace.
pub fn open_text(input: Input) -> Result<Reader, Error> {
    block_text::open(input, Blkparse::default(), source::header())
}

#[derive(Default)]
struct Blkparse {
    /// The devices that have had events other than remaps, and the latest of them.
    traced: HashSet<u32>,
    latest: Option<u32>,
    /// The remaps since the last other event.
    remaps: Vec<Record>,
    /// Whether the lines have their last column, so that one without it has been cut.
    has_last_column: bool,
    /// What stood before the latest event.
    prefix: Vec<u8>,
}

impl Blkparse {
    /// blkparse shows a remap under its target, which may be a partition of the traced device.
    fn claim_remaps(&mut self, device: u32, records: &mut Records) {
        if self.latest.replace(device) != Some(device) {
            self.traced.insert(device);
        }
        for mut remap in self.remaps.drain(..) {
            if !self.traced.contains(&remap.device) {
                remap.device = device;
            }
            records.push(remap);
        }
    }

    fn judge(&self, line: &[u8]) -> Line {
        // A prefix is the same on each line, or at least has as many words.
        let mut rest = line.trim_ascii();
        rest = rest.strip_prefix(self.prefix.trim_ascii()).unwrap_or(rest);
        let words = self.prefix.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        for _ in 0..=words.count() {
            if text_line::is_remark(rest) {
                return Line::Remark;
            }
            let word = rest.iter().take_while(|byte| !byte.is_ascii_whitespace()).count();
            rest = rest[word..].trim_ascii_start();
        }
        if text_line::cpu(line).is_some() { Line::Damaged } else { Line::Foreign }
    }
}

impl Layout for Blkparse {
    const LINES: &str = "a line of blkparse's default output";
    const STARTS_AT_ZERO: bool = true;
    const NAMES_CPUS: bool = true;

    #[inline]
    fn parse(&mut self, line: &[u8], records: &mut Records) -> Line {
        let Some(Parsed { record, name, prefix, last_column }) = text_line::find(line) else {
            return self.judge(line);
        };
        if prefix.trim_ascii_end() == b"#" {
            return Line::Remark;
        }
        match last_column {
            Some(false) if self.has_last_column => return Line::Damaged,
            Some(is_there) => self.has_last_column = is_there,
            None => {}
        }
        self.prefix.clear();
        self.prefix.extend_from_slice(prefix);
        if record.code == action::REMAP && self.remaps.len() < MOST_REMAPS {
            self.remaps.push(record);
            return Line::Events;
        }
        self.claim_remaps(record.device, records);
        name.inspect(|name| records.name(&record, name));
        records.push(record);
        Line::Events
    }

    fn finish(&mut self, records: &mut Records) {
        self.remaps.drain(..).for_each(|remap| records.push(remap));
    }

    fn cpu(line: &[u8]) -> Option<u32> {
        text_line::cpu(line)
    }
}
