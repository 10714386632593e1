//! The kernel's `block` tracepoints, as ftrace, `trace-cmd report` and `perf script` print them.
//!
//! The three differ only before the event's name, where each has a thread id, a CPU and a time.

use super::{Cursor, Layout, Line, Records};
use crate::blktrace::{Record, action, categories, category, decode};
use memchr::memmem;

#[derive(Default)]
pub(super) struct Tracepoints {
    /// Events that were dropped before the next one.
    lost: u64,
    latest: u64,
}

/// Whether a line is an event of a block request.
pub(super) fn fits(line: &[u8]) -> bool {
    Parts::of(line).is_some_and(|parts| parts.code().is_some() && parts.event().is_some())
}

impl Layout for Tracepoints {
    const LINES: &str = "a block event of ftrace or perf";
    const STARTS_AT_ZERO: bool = false;

    fn parse(&mut self, line: &[u8], records: &mut Records) -> Line {
        let Some(parts) = Parts::of(line) else { return self.other_line(line) };
        if parts.code().is_none() {
            return Line::Remark;
        }
        let Some((record, name)) = parts.event() else { return Line::Damaged };
        // A command to a controller has no disk.
        if record.device == 0 {
            return Line::Remark;
        }
        self.latest = record.time;
        self.finish(records);
        name.inspect(|name| records.name(&record, name));
        records.push(record);
        Line::Events
    }

    fn finish(&mut self, records: &mut Records) {
        if self.lost > 0 {
            records.push(decode::loss_record(self.latest, std::mem::take(&mut self.lost)));
        }
    }
}

impl Tracepoints {
    fn other_line(&mut self, line: &[u8]) -> Line {
        if let Some(count) = loss(line) {
            self.lost = self.lost.saturating_add(count);
            return Line::Remark;
        }
        // A frame of a stack, or an event of another subsystem.
        let is_frame = line.starts_with(b"\t") || line.trim_ascii_start().starts_with(b"=> ");
        let mut colons = memmem::find_iter(line, b": ");
        let is_event = colons.any(|colon| time_before(&line[..colon]).is_some());
        let is_comment = matches!(line.trim_ascii(), [] | [b'#', ..]);
        if is_frame || is_event || is_comment { Line::Remark } else { Line::Foreign }
    }
}

/// The number of events that a line says were dropped or overwritten.
fn loss(line: &[u8]) -> Option<u64> {
    let after = |sign: &[u8]| Some(Cursor(&line[memmem::find(line, sign)? + sign.len()..]));
    if let Some(mut counts) = after(b"entries-in-buffer/entries-written:") {
        let kept: u64 = counts.number()?;
        counts.take(b"/")?;
        return counts.number::<u64>()?.checked_sub(kept);
    }
    let dropped = || after(b" EVENTS DROPPED]").and(after(b" ["));
    after(b"[LOST ").or_else(|| after(b"PERF_RECORD_LOST lost")).or_else(dropped)?.number()
}

/// The time at the end of `text`, and what stands before it.
fn time_before(text: &[u8]) -> Option<(u64, &[u8])> {
    let length =
        text.iter().rev().take_while(|&&byte| byte.is_ascii_digit() || byte == b'.').count();
    let (before, time) = text.split_at(text.len() - length);
    Some((Cursor(time).time()?, before))
}

/// The number at the end of `text`, and what stands before it.
fn number_before(text: &[u8]) -> Option<(u32, &[u8])> {
    let text = text.trim_ascii_end();
    let length = text.iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
    let (before, digits) = text.split_at(text.len() - length);
    Some((Cursor(digits).number()?, before))
}

/// A line of one of these tracepoints.
struct Parts<'a> {
    /// The thread and the CPU.
    leader: &'a [u8],
    time: u64,
    /// What follows `block_`.
    name: &'a [u8],
    fields: &'a [u8],
}

impl<'a> Parts<'a> {
    fn of(line: &'a [u8]) -> Option<Parts<'a>> {
        memmem::find_iter(line, b"block_").find_map(|at| {
            let before = line[..at].strip_suffix(b"block:").unwrap_or(&line[..at]).trim_ascii_end();
            // perf can put a sample's period after the time.
            let before = number_before(before).map_or(before, |(_, rest)| rest.trim_ascii_end());
            let (time, leader) = time_before(before.strip_suffix(b":")?)?;
            let mut rest = Cursor(&line[at + b"block_".len()..]);
            let name = rest.run(|byte| byte.is_ascii_lowercase() || *byte == b'_');
            rest.take(b":")?;
            Some(Parts { leader, time, name, fields: rest.0.trim_ascii() })
        })
    }

    /// The action, unless the event repeats another or names no device.
    fn code(&self) -> Option<u16> {
        Some(match self.name {
            b"bio_queue" => action::QUEUE,
            b"bio_backmerge" | b"rq_merge" => action::BACK_MERGE,
            b"bio_frontmerge" => action::FRONT_MERGE,
            b"getrq" => action::GET_REQUEST,
            b"sleeprq" => action::SLEEP_REQUEST,
            b"rq_insert" => action::INSERT,
            b"rq_issue" => action::ISSUE,
            b"rq_requeue" => action::REQUEUE,
            b"rq_complete" | b"bio_complete" => action::COMPLETE,
            b"split" => action::SPLIT,
            b"bio_remap" | b"rq_remap" => action::REMAP,
            _ => return None,
        })
    }

    /// The thread's id and the CPU; 0 for what the line lacks.
    fn thread(&self) -> (u32, u32) {
        let bracket = memchr::memrchr(b'[', self.leader);
        let cpu = bracket.and_then(|at| Cursor(&self.leader[at + 1..]).number());
        let before = bracket.filter(|_| cpu.is_some()).map_or(self.leader, |at| &self.leader[..at]);
        // ftrace can give the process in parentheses after the thread.
        let before = match before.trim_ascii_end() {
            all @ [.., b')'] => &all[..memchr::memrchr(b'(', all).unwrap_or(0)],
            all => all,
        };
        // perf gives -1 for a thread that has gone.
        let tid = number_before(before).filter(|(_, rest)| !rest.ends_with(b" -"));
        (tid.map_or(0, |(tid, _)| tid), cpu.unwrap_or(0))
    }

    /// The event, and its thread's name if it gives that.
    fn event(&self) -> Option<(Record, Option<&'a [u8]>)> {
        let (mut fields, (pid, cpu)) = (Cursor(self.fields), self.thread());
        let (code, device) = (self.code()?, fields.device()?);
        let letters = fields.run(u8::is_ascii_alphabetic);
        // A request has its bytes and its command before its place.
        let mut ahead = fields;
        let bytes: Option<u32> = ahead.number();
        let command = ahead.enclosed(b'(', b')');
        if command.is_some() {
            fields = ahead;
        }
        let sector = Some(fields.number()?).filter(|&sector| sector != u64::MAX).unwrap_or(0);
        let mut record =
            Record { time: self.time, sector, pid, device, cpu, code, ..Record::default() };
        if code == action::SPLIT {
            fields.take(b"/")?;
            let at: u64 = fields.number()?;
            record.bytes = u32::try_from(at.checked_sub(sector)?).ok()?.checked_mul(512)?;
            record.payload = at.to_be_bytes()[..].into();
        } else {
            fields.take(b"+")?;
            record.bytes = fields.number::<u32>()?.checked_mul(512)?;
        }
        (record.categories, record.extended) = match letters {
            b"FF" => (category::READ | category::FLUSH, 0),
            _ => categories(letters)?,
        };
        if letters.starts_with(b"N") && record.bytes > 0 {
            // Writes of zeros and zone appends had no letters of their own before Linux 6.16.
            record.categories ^= category::READ | category::WRITE;
        } else if let Some(command) = command
            && (!command.is_empty() || letters.starts_with(b"N") && sector == 0)
        {
            record.categories |= category::PASSTHROUGH;
            record.bytes = bytes.unwrap_or(0);
        }
        if code == action::REMAP {
            fields.take(b"<- (")?;
            let devices = u128::from(fields.device()?) << 96 | u128::from(device) << 64;
            fields.take(b")")?;
            record.payload =
                (devices | u128::from(fields.number::<u64>()?)).to_be_bytes()[..].into();
            return Some((record, None));
        }
        // Newer kernels give the priority here.
        fields.run(|byte| *byte != b'[');
        let last = fields.enclosed(b'[', b']')?;
        if matches!(code, action::COMPLETE | action::REQUEUE) {
            record.error = Cursor(last).wrapped()? as u16;
            return Some((record, None));
        }
        Some((record, Some(last)))
    }
}
