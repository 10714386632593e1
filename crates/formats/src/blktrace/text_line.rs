//! One line of blkparse's default text.

use super::{Record, action, category, note};
use iotape_model::Device;

/// What a line holds.
pub(super) enum Line<'a> {
    /// An event, and the name of its thread if the line gives it.
    Event(Record, Option<&'a [u8]>),
    /// A blank line, a comment, or part of a summary.
    Remark,
    Unknown,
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
    "=== ",
];

pub(super) fn parse(line: &[u8]) -> Line<'_> {
    let line = line.trim_ascii();
    if let Some((record, name)) = event(&mut Cursor(line)) {
        return Line::Event(record, name);
    }
    let is_remark = REMARKS.iter().any(|start| line.starts_with(start.as_bytes()));
    if is_remark || line.is_empty() || is_process_heading(line) {
        Line::Remark
    } else {
        Line::Unknown
    }
}

/// Whether it is `NAME (PID)` or `NAME (PID, ...)`, from `blkparse -s`.
fn is_process_heading(line: &[u8]) -> bool {
    let Some(open) = memchr::memrchr(b'(', line).filter(|open| *open <= 17) else { return false };
    let mut rest = Cursor(&line[open + 1..]);
    rest.number::<u32>().is_some() && matches!(rest.0, b")" | b", ...)")
}

struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    fn run(&mut self, belongs: impl Fn(&u8) -> bool) -> &'a [u8] {
        let rest = self.0.trim_ascii_start();
        let (run, rest) = rest.split_at(rest.iter().take_while(|byte| belongs(byte)).count());
        self.0 = rest;
        run
    }

    fn number<N: TryFrom<u64>>(&mut self) -> Option<N> {
        value(self.run(u8::is_ascii_digit))?.try_into().ok()
    }

    /// A 32-bit number, which blkparse prints as if it had a sign.
    fn wrapped(&mut self) -> Option<u32> {
        if self.take(b"-").is_some() { self.number().map(u32::wrapping_neg) } else { self.number() }
    }

    fn take(&mut self, text: &[u8]) -> Option<()> {
        self.0 = self.0.trim_ascii_start().strip_prefix(text)?;
        Some(())
    }

    fn device(&mut self) -> Option<u32> {
        let major = self.number().filter(|major| *major < 1 << 12)?;
        self.take(b",")?;
        let minor = self.number().filter(|minor| *minor < 1 << 20)?;
        Some(Device { major, minor }.to_kernel())
    }

    fn time(&mut self) -> Option<u64> {
        let seconds: u64 = self.number()?;
        self.take(b".")?;
        let digits = self.run(u8::is_ascii_digit);
        let nanos = 10u64.pow(9u32.checked_sub(digits.len().try_into().ok()?)?) * value(digits)?;
        seconds.checked_mul(1_000_000_000)?.checked_add(nanos)
    }

    /// What stands between `open` and the line's last `close`.
    fn enclosed(&mut self, open: u8, close: u8) -> Option<&'a [u8]> {
        let rest = self.0.trim_ascii_start().strip_prefix(&[open])?;
        let end = match open {
            b'[' => memchr::memrchr(close, rest)?,
            _ => memchr::memchr(close, rest)?,
        };
        self.0 = &rest[end + 1..];
        Some(&rest[..end])
    }
}

fn value(digits: &[u8]) -> Option<u64> {
    let add = |sum: u64, digit: &u8| sum.checked_mul(10)?.checked_add(u64::from(digit - b'0'));
    digits.iter().try_fold(0, add).filter(|_| !digits.is_empty())
}

fn event<'a>(line: &mut Cursor<'a>) -> Option<(Record, Option<&'a [u8]>)> {
    let (device, cpu, sequence) = (line.device()?, line.number()?, line.wrapped()?);
    let (time, pid) = (line.time()?, line.number()?);
    let letters = line.run(u8::is_ascii_alphabetic);
    let categories = categories(line.run(u8::is_ascii_alphabetic))?;
    let mut record = Record { device, cpu, sequence, time, pid, categories, ..Record::default() };
    if letters == b"m" {
        (record.code, record.categories) = (note::MESSAGE, category::NOTE);
        record.payload = line.0.trim_ascii_start().into();
        return Some((record, None));
    }
    record.code = code(letters)?;
    let name = details(line, &mut record)?;
    line.0.is_empty().then_some((record, name.filter(|name| *name != b"(null)")))
}

/// Reads what follows the standard header, and gives the thread's name if it is there.
fn details<'a>(line: &mut Cursor<'a>, record: &mut Record) -> Option<Option<&'a [u8]>> {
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
            return Some(None);
        }
        action::SPLIT => {
            line.take(b"/")?;
            // blkparse prints only the low 32 bits of the second part's sector.
            let sectors = (line.number::<u64>()? as u32).wrapping_sub(record.sector as u32);
            record.bytes = sectors.checked_mul(512).unwrap_or(0);
            record.payload = record.sector.checked_add(sectors.into())?.to_be_bytes()[..].into();
        }
        action::COMPLETE | action::REQUEUE => {
            parenthesis(line, record, first.is_none())?;
            record.error = Cursor(line.enclosed(b'[', b']')?).wrapped()? as u16;
            return Some(None);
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
    let name = line.enclosed(b'[', b']')?;
    if matches!(record.code, action::UNPLUG | action::UNPLUG_TIMER) {
        record.payload = line.number::<u64>()?.to_be_bytes()[..].into();
    }
    Some(Some(name))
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
        _ => return None,
    })
}

/// Reads the RWBS field, where an `F` is a flush before the direction and FUA after it.
fn categories(letters: &[u8]) -> Option<u16> {
    let (flush, letters) = match letters {
        [b'F', rest @ ..] => (category::FLUSH, rest),
        _ => (0, letters),
    };
    let (direction, flags) = letters.split_first()?;
    let direction = match direction {
        b'R' | b'N' => category::READ,
        b'W' => category::WRITE,
        b'D' => category::WRITE | category::DISCARD,
        _ => return None,
    };
    flags.iter().try_fold(flush | direction, |all, flag| match flag {
        b'F' => Some(all | category::FUA),
        b'A' => Some(all | category::AHEAD),
        b'S' => Some(all | category::SYNC),
        b'M' => Some(all | category::META),
        // A barrier, which the flush took the place of.
        b'B' => Some(all | category::FLUSH),
        _ => None,
    })
}
