//! The frame of a line: the thread and time before a call, and the result after it.

use super::cursor::{Cursor, leading_digits};
use iotape_model::{Errno, Outcome};

pub(super) const SECOND: u64 = 1_000_000_000;

/// How a line names its thread.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Naming {
    #[default]
    None,
    /// `123 `, on every line of a file written with `-f -o`.
    Column,
    /// `[pid 123] `, only while there are several threads.
    Bracket,
}

/// How a line gives its time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Stamp {
    #[default]
    None,
    TimeOfDay,
    /// Since the epoch, or since the line before.
    Seconds,
}

/// What comes before the call.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Leader {
    pub naming: Naming,
    pub stamp: Stamp,
    /// Whether the thread's name follows its id.
    pub named: bool,
    pub tid: u32,
    pub nanos: u64,
}

impl Leader {
    /// Reads as much of a leader as there is.
    #[inline(always)]
    pub fn parse(line: &mut Cursor) -> Option<Leader> {
        let mut leader = Leader::default();
        line.spaces();
        if line.eat(b"[pid ") {
            line.spaces();
            leader.naming = Naming::Bracket;
            leader.tid = line.digits().0.try_into().ok()?;
            leader.pass_name(line)?;
            line.expect(b"]")?;
            line.spaces();
        }
        let (mut number, mut length) = line.digits();
        let is_id = leader.naming == Naming::None && (1..9).contains(&length) && number > 0;
        if is_id && matches!(line.peek(), b' ' | b'<' | b'\t') {
            leader.naming = Naming::Column;
            leader.tid = number as u32;
            leader.pass_name(line)?;
            line.spaces();
            (number, length) = line.digits();
        }
        // A security context stands before the time.
        if length == 0 && matches!(line.0, [b'[', b'a'..=b'z', ..]) {
            line.through(b']')?;
            line.spaces();
            (number, length) = line.digits();
        }
        if length > 0 {
            leader.read_time(line, number, length)?;
        }
        // A relative time beside an absolute one, the call's number, its address, a security context.
        while let [b'[', ..] | [b'(', b'+', ..] = line.0 {
            if line.0.starts_with(b"[ Process") {
                break;
            }
            line.through(if line.peek() == b'[' { b']' } else { b')' })?;
            line.spaces();
        }
        Some(leader)
    }

    #[inline(always)]
    fn pass_name(&mut self, line: &mut Cursor) -> Option<()> {
        if line.peek() == b'<' {
            self.named = true;
            line.through(b'>')?;
        }
        Some(())
    }

    #[inline(always)]
    fn read_time(&mut self, line: &mut Cursor, mut seconds: u64, length: usize) -> Option<()> {
        self.stamp = Stamp::Seconds;
        if length <= 2 && line.eat(b":") {
            let (minutes, 2) = line.digits() else { return None };
            line.expect(b":")?;
            let (rest, 2) = line.digits() else { return None };
            seconds = seconds * 3600 + minutes * 60 + rest;
            self.stamp = Stamp::TimeOfDay;
        }
        if length > 10 {
            return None;
        }
        self.nanos = seconds * SECOND + line.fraction()?;
        if !matches!(line.peek(), b' ' | b'\t') {
            return None;
        }
        line.spaces();
        Some(())
    }

    pub fn is_empty(&self) -> bool {
        self.naming == Naming::None && self.stamp == Stamp::None
    }
}

/// What comes after the call's closing parenthesis.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ending<'a> {
    pub outcome: Outcome,
    pub duration: Option<u64>,
    /// What `-y` says of the result.
    pub decoration: Option<&'a [u8]>,
    /// Whether strace made up the outcome, and kept the kernel from running the call.
    pub injected: bool,
}

impl<'a> Ending<'a> {
    /// Of a call that never returned.
    pub const UNKNOWN: Ending<'static> =
        Ending { outcome: Outcome::Unknown, duration: None, decoration: None, injected: false };

    /// Reads from the closing parenthesis to the end of the line.
    #[inline(always)]
    pub fn parse(mut rest: Cursor<'a>) -> Option<Ending<'a>> {
        if !rest.eat(b") = ") {
            rest.expect(b")")?;
            while rest.eat(b"        ") {}
            rest.spaces();
            rest.expect(b"= ")?;
        }
        let mut ending = Ending::UNKNOWN;
        if !rest.eat(b"?") {
            let value = rest.number()?;
            ending.outcome =
                if value == -1 { Outcome::Failed(None) } else { Outcome::Returned(value) };
        }
        if rest.peek() == b'<' {
            ending.decoration = Some(rest.decoration()?);
            rest.eat(b"(deleted)");
        }
        if !matches!(rest.0, [] | [b' ', b'<', b'0'..=b'9', ..]) {
            ending.read_remarks(&mut rest)?;
        }
        if rest.eat(b" <") {
            ending.duration = Some(Ending::duration(&mut rest)?);
        }
        rest.0.is_empty().then_some(ending)
    }

    /// Reads a duration after its `<`.
    #[inline(always)]
    pub fn duration(rest: &mut Cursor) -> Option<u64> {
        let (seconds, 1..=9) = rest.digits() else { return None };
        let duration = seconds * SECOND + rest.fraction()?;
        rest.expect(b">").map(|()| duration)
    }

    /// Reads an error's name, and passes over explanations up to the duration.
    fn read_remarks(&mut self, rest: &mut Cursor) -> Option<()> {
        if rest.0.starts_with(b" E") {
            rest.take(1);
            let name = str::from_utf8(rest.word()).ok()?;
            let numbered = || name.strip_prefix("ERRNO_")?.parse().ok().map(Errno);
            self.outcome = Outcome::Failed(Errno::from_name(name).or_else(numbered));
        } else if rest.eat(b" (errno ") {
            self.outcome = Outcome::Failed(rest.digits().0.try_into().ok().map(Errno));
            rest.expect(b")")?;
        }
        rest.eat(b" <unavailable>");
        let timed = rest.0.ends_with(b">").then(|| memchr::memrchr(b'<', rest.0)).flatten();
        let remarks = rest.take(timed.map_or(usize::MAX, |at| at.saturating_sub(1)));
        // `(INJECTED: args)` is of a call that did run, on memory that strace had changed.
        let marks: [&[u8]; 2] = [b" (INJECTED)", b" (INJECTED: args, retval)"];
        self.injected = memchr::memchr(b'J', remarks).is_some()
            && marks.iter().any(|mark| memchr::memmem::find(remarks, mark).is_some());
        match remarks {
            [] | [b' ', b'(', .., b')'] | [b' ', b'[', .., b']'] | [b' ', b'/', b'*', .., b'/'] => {
                Some(())
            }
            _ => None,
        }
    }

    /// Finds the ending from the right, and where it starts, whatever comes before it.
    pub fn find(text: &'a [u8]) -> Option<(usize, Ending<'a>)> {
        let spaced = memchr::memrchr_iter(b'=', text).filter(|&at| text.get(at + 1) == Some(&b' '));
        spaced.take(4).find_map(|equals| {
            let close = text[..equals].trim_ascii_end().len().checked_sub(1)?;
            Some((close, Ending::parse(Cursor(&text[close..]))?))
        })
    }
}

/// Takes the usual form of duration, ` <0.000012>`, off the end of a line.
#[inline(always)]
pub(super) fn split_duration(line: &[u8]) -> (&[u8], Option<u64>) {
    if let Some((before, &[b' ', b'<', b'0', b'.', a, b, c, d, e, f, b'>'])) =
        line.split_last_chunk()
        && let (micros, 6) = leading_digits([a, b, c, d, e, f, 0, 0])
    {
        return (before, Some(micros * 1000));
    }
    (line, None)
}

/// The part of `text` before a note that the call was interrupted, if it ends in one.
#[inline]
pub(super) fn before_interruption(text: &[u8]) -> Option<&[u8]> {
    if let Some(before) = text.strip_suffix(b" <unfinished ...>") {
        return Some(before);
    }
    if !matches!(text, [.., b'.', b'>']) && !is_old_exit(text) {
        return None;
    }
    let (before, note) = text.split_at(memchr::memrchr(b'<', text)?);
    let notes: [&[u8]; 3] = [b"<unfinished ...", b"<detached ...", b"<pid changed to "];
    let before = before.strip_suffix(b" ").unwrap_or(before);
    notes.iter().any(|start| note.starts_with(start)).then_some(before)
}

/// Old versions end an exit with `<unfinished ... exit status 0>`.
#[inline]
fn is_old_exit(text: &[u8]) -> bool {
    let Some(mut rest) = text.strip_suffix(b">") else { return false };
    for _ in 0..3 {
        if let [before @ .., b'0'..=b'9'] = rest {
            rest = before;
        }
    }
    rest.ends_with(b"status ")
}
