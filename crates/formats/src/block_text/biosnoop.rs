//! The output of bcc's and libbpf-tools' `biosnoop`: a line for each request, when it completes.

use super::disks::Disks;
use super::{Cursor, Layout, Line, Records};
use crate::blktrace::{Record, action, categories, category};

/// Added to each time, since the first requests were issued before the first line's time 0.
const HEADROOM: u64 = 1 << 50;

#[derive(Default)]
pub(super) struct Biosnoop {
    pub disks: Disks,
    /// How many digits the latest latency had after its point.
    decimals: usize,
}

/// `TIME(s) COMM PID DISK T SECTOR BYTES [QUE(ms)] LAT(ms) [PATTERN]`.
pub(super) struct Row<'a> {
    pub disk: &'a [u8],
    name: &'a [u8],
    /// The completion, without its device.
    record: Record,
    /// The nanoseconds in the queue and at the device.
    waits: [u64; 2],
    decimals: usize,
}

/// Takes the last word off `rest`.
fn last_word<'a>(rest: &mut &'a [u8]) -> &'a [u8] {
    let all = rest.trim_ascii_end();
    let word;
    (*rest, word) =
        all.split_at(all.iter().rposition(u8::is_ascii_whitespace).map_or(0, |at| at + 1));
    word
}

impl<'a> Row<'a> {
    /// It is read from the right, since a name can have spaces.
    pub fn of(line: &'a [u8]) -> Option<Row<'a>> {
        let mut start = Cursor(line);
        let time = start.time()?.checked_add(HEADROOM)?;
        let rest = &mut start.0;
        let mut word = last_word(rest);
        if matches!(word, b"R" | b"S") {
            word = last_word(rest);
        }
        let decimals = word.len() - memchr::memchr(b'.', word)?;
        let millis = |word: &[u8]| Some(Cursor(word).whole(Cursor::time)? / 1000);
        let (at_device, mut in_queue) = (millis(word)?, 0);
        word = last_word(rest);
        if word.contains(&b'.') {
            // It is -1 where the request never was in the queue.
            in_queue = if word.starts_with(b"-") { 0 } else { millis(word)? };
            word = last_word(rest);
        }
        let bytes = Cursor(word).whole(Cursor::number)?;
        let sector = match last_word(rest) {
            b"-1" => 0,
            word => Cursor(word).whole(Cursor::number)?,
        };
        let letters = last_word(rest);
        let (categories, extended) = match categories(letters) {
            // bcc calls a flush a read or a write.
            _ if bytes == 0 && !letters.starts_with(b"N") => (category::READ | category::FLUSH, 0),
            _ if letters.starts_with(b"N") => (category::READ | category::PASSTHROUGH, 0),
            known => known?,
        };
        let disk = last_word(rest);
        let pid = Cursor(last_word(rest)).whole(Cursor::number)?;
        let code = action::COMPLETE;
        let record =
            Record { time, sector, bytes, pid, code, categories, extended, ..Record::default() };
        Some(Row { disk, name: rest.trim_ascii(), record, waits: [in_queue, at_device], decimals })
    }
}

impl Layout for Biosnoop {
    const LINES: &str = "a line of biosnoop's output";
    const STARTS_AT_ZERO: bool = false;

    fn parse(&mut self, line: &[u8], records: &mut Records) -> Line {
        let Some(Row { disk, name, mut record, waits, decimals }) = Row::of(line) else {
            return match line.trim_ascii() {
                [] | [b'^', b'C'] | [b'T', b'I', b'M', b'E', ..] => Line::Remark,
                _ if Cursor(line).time().is_some() => Line::Damaged,
                _ => Line::Foreign,
            };
        };
        if decimals < std::mem::replace(&mut self.decimals, decimals) && !line.ends_with(b"\n") {
            return Line::Damaged;
        }
        record.device = self.disks.number(disk);
        let issued = record.time.saturating_sub(waits[1]);
        let mut queue =
            Record { time: issued.saturating_sub(waits[0]), code: action::QUEUE, ..record.clone() };
        if record.bytes == 0 && record.is(category::FLUSH) {
            // A flush is asked for by an empty write.
            queue.categories = category::WRITE | category::FLUSH;
        }
        if name != b"?" {
            records.name(&queue, name);
        }
        records.push(queue);
        records.push(Record { time: issued, code: action::ISSUE, ..record.clone() });
        records.push(record);
        Line::Events
    }
}
