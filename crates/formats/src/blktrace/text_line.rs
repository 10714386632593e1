//! One line of blkparse's default text.

use super::{Record, action, category, extended, note};
use crate::block_text::Cursor;

/// A line that has an event.
pub(super) struct Parsed<'a> {
    pub record: Record,
    /// The name of its thread, if the line gives it.
    pub name: Option<&'a [u8]>,
    /// What stands before the event, such as a mail's quote marks or a log collector's stamp.
    pub prefix: &'a [u8],
    /// Whether it has the column in brackets, if events of its kind have one.
    pub last_column: Option<bool>,
}

/// How the lines of blkparse's and blktrace's summaries start.
const REMARKS: &[&str] = &[
    "#",
    "CPU",
    "Total",
    "Read",
    "PC Read",
    "IO unplugs:",
    "Allocation wait:",
    "Dispatch wait:",
    "Completion wait:",
    "Throughput",
    "Events (",
    "Skips:",
    "Input file ",
    "Trace started at ",
    "=== ",
];

/// The event in a line, behind any prefix.
#[inline]
pub(super) fn find(line: &[u8]) -> Option<Parsed<'_>> {
    let line = line.trim_ascii();
    event(&mut Cursor(line)).or_else(|| {
        starts(line)
            .filter(|&at| at > 0)
            .find_map(|at| Some(Parsed { prefix: &line[..at], ..event(&mut Cursor(&line[at..]))? }))
    })
}

/// The places where a device's number could start.
fn starts(line: &[u8]) -> impl Iterator<Item = usize> {
    memchr::memchr_iter(b',', line).filter_map(|comma| {
        let digits = line[..comma].iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
        (digits > 0).then_some(comma - digits)
    })
}

/// The CPU of a line that starts as an event does.
#[inline]
pub(super) fn cpu(line: &[u8]) -> Option<u32> {
    starts(line).find_map(|at| {
        let mut rest = Cursor(&line[at..]);
        let (_, cpu, _) = (rest.device()?, rest.number()?, rest.wrapped()?);
        Some(cpu)
    })
}

/// Whether it is a blank line, a comment, or part of a summary.
pub(super) fn is_remark(line: &[u8]) -> bool {
    let line = line.trim_ascii();
    let is_known = REMARKS.iter().any(|start| line.starts_with(start.as_bytes()));
    is_known || line.is_empty() || is_process_heading(line)
}

/// Whether it is `NAME (PID)` or `NAME (PID, ...)`, from `blkparse -s`.
fn is_process_heading(line: &[u8]) -> bool {
    let Some(open) = memchr::memrchr(b'(', line).filter(|open| *open <= 17) else { return false };
    let mut rest = Cursor(&line[open + 1..]);
    rest.number::<u32>().is_some() && matches!(rest.0, b")" | b", ...)")
}

#[inline]
fn event<'a>(line: &mut Cursor<'a>) -> Option<Parsed<'a>> {
    let (device, cpu, sequence) = (line.device()?, line.number()?, line.wrapped()?);
    let (time, pid) = (line.time()?, line.number()?);
    let letters = line.run(u8::is_ascii_alphabetic);
    let (categories, extended) = categories(line.run(u8::is_ascii_alphabetic))?;
    let mut record =
        Record { device, cpu, sequence, time, pid, categories, extended, ..Record::default() };
    if letters == b"m" {
        (record.code, record.categories) = (note::MESSAGE, category::NOTE);
        record.payload = line.0.trim_ascii_start().into();
        return Some(Parsed { record, name: None, prefix: &[], last_column: None });
    }
    record.code = code(letters)?;
    details(line, &mut record)?;
    let column = line.enclosed(b'[', b']');
    let mut name = None;
    match record.code {
        action::COMPLETE | action::REQUEUE => {
            record.error = column.map_or(Some(0), |error| Cursor(error).wrapped())? as u16;
        }
        _ => name = column.filter(|name| *name != b"(null)"),
    }
    if column.is_some() && matches!(record.code, action::UNPLUG | action::UNPLUG_TIMER) {
        record.payload = line.number::<u64>()?.to_be_bytes()[..].into();
    }
    let last_column = (record.code != action::REMAP).then_some(column.is_some());
    line.0.trim_ascii().is_empty().then_some(Parsed { record, name, prefix: &[], last_column })
}

/// Reads what stands between the standard header and the last column.
#[inline]
fn details(line: &mut Cursor, record: &mut Record) -> Option<()> {
    let first: Option<u64> = line.number();
    let has_range = first.is_some() && line.take(b"+").is_some();
    if has_range {
        record.bytes = line.number::<u32>()?.checked_mul(512)?;
    }
    record.sector = first.unwrap_or(0);
    match record.code {
        action::REMAP => {
            line.take(b"<- (")?;
            let from = u128::from(line.device()?) << 96 | u128::from(record.device) << 64;
            line.take(b")")?;
            record.payload = (from | u128::from(line.number::<u64>()?)).to_be_bytes()[..].into();
        }
        action::SPLIT => {
            line.take(b"/")?;
            // blkparse prints only the low 32 bits of the second part's sector.
            let sectors = (line.number::<u64>()? as u32).wrapping_sub(record.sector as u32);
            record.bytes = sectors.checked_mul(512).unwrap_or(0);
            record.payload = record.sector.checked_add(sectors.into())?.to_be_bytes()[..].into();
        }
        action::COMPLETE | action::REQUEUE => parenthesis(line, record, first.is_none())?,
        action::UNPLUG | action::UNPLUG_TIMER => {
            record.payload = std::mem::take(&mut record.sector).to_be_bytes()[..].into();
        }
        _ => {
            // A passed-through command has a number of bytes in place of a range.
            let is_command = first.is_some() && !has_range;
            if is_command {
                record.bytes = std::mem::take(&mut record.sector).try_into().ok()?;
            }
            parenthesis(line, record, is_command)?;
        }
    }
    Some(())
}

/// Reads a command's bytes, or passes over the elapsed time that `blkparse -t` adds.
fn parenthesis(line: &mut Cursor, record: &mut Record, is_command: bool) -> Option<()> {
    let inside = line.enclosed(b'(', b')').unwrap_or_default();
    if is_command {
        record.categories |= category::PASSTHROUGH;
        let pairs = str::from_utf8(inside).ok()?.split_ascii_whitespace();
        let bytes =
            pairs.filter(|pair| *pair != "..").map(|pair| u8::from_str_radix(pair, 16).ok());
        record.payload = bytes.collect::<Option<Vec<u8>>>()?[..].into();
    }
    Some(())
}

fn code(letters: &[u8]) -> Option<u16> {
    Some(match letters {
        b"Q" => action::QUEUE,
        b"M" => action::BACK_MERGE,
        b"F" => action::FRONT_MERGE,
        b"G" => action::GET_REQUEST,
        b"S" => action::SLEEP_REQUEST,
        b"R" => action::REQUEUE,
        b"D" => action::ISSUE,
        b"C" => action::COMPLETE,
        b"P" => action::PLUG,
        b"U" => action::UNPLUG,
        b"UT" | b"T" => action::UNPLUG_TIMER,
        b"I" => action::INSERT,
        b"X" => action::SPLIT,
        b"B" => action::BOUNCE,
        b"A" => action::REMAP,
        b"ZP" => action::ZONE_PLUG,
        b"ZU" => action::ZONE_UNPLUG,
        _ => return None,
    })
}

/// Reads the RWBS field, where an `F` is a flush before the direction and FUA after it. Gives the
/// bits of [`category`] and of [`extended`].
#[inline]
pub(crate) fn categories(letters: &[u8]) -> Option<(u16, u16)> {
    let (flush, letters) = match letters {
        [b'F', rest @ ..] => (category::FLUSH, rest),
        _ => (0, letters),
    };
    let (direction, extension, flags) = match letters {
        [b'Z', ..] | [b'W', b'Z', ..] => extended::LETTERS.iter().find_map(|&(name, bit)| {
            Some((extended::direction(bit), bit, letters.strip_prefix(name.as_bytes())?))
        })?,
        [b'R' | b'N', flags @ ..] => (category::READ, 0, flags),
        [b'W', flags @ ..] => (category::WRITE, 0, flags),
        [b'D', b'E', flags @ ..] | [b'D', flags @ ..] => {
            (category::WRITE | category::DISCARD, 0, flags)
        }
        _ => return None,
    };
    let categories = flags.iter().try_fold(flush | direction, |all, flag| match flag {
        b'F' => Some(all | category::FUA),
        b'A' => Some(all | category::AHEAD),
        b'S' => Some(all | category::SYNC),
        b'M' => Some(all | category::META),
        // A barrier, which the flush took the place of.
        b'B' => Some(all | category::FLUSH),
        // An atomic write, for which blktrace has no category.
        b'U' => Some(all),
        _ => None,
    })?;
    Some((categories, extension))
}
