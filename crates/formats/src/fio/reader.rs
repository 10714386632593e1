//! Reads a log as the calls that a synchronous job would make. A log has no outcomes and no
//! durations, so each request is taken to succeed in full.

use super::version;
use crate::text::{LineReader, decode_head};
use crate::{Error, Input, Place, Reader};
use foldhash::HashMap;
use iotape_model::constants::*;
use iotape_model::{
    Bytes, Call, Damage, Event, EventKind, Field, Header, Nanos, Origin, Outcome, Source,
    SourceError, Sys, Text, Tid, Times, escape,
};

/// How far into a log a line with a time is looked for.
const HEAD: usize = 1 << 20;

/// Reads the trace.
pub fn open(mut input: Input) -> Result<Reader, Error> {
    let head = decode_head(&input.head(HEAD)?);
    let is_timed = |line: &[u8]| {
        version(line) == Some(b"3")
            || Line::parse(line, false).is_some_and(|line| line.action == b"wait")
    };
    let timed = head.split(|&byte| byte == b'\n').any(is_timed);
    Ok(Box::new(Log {
        header: Header {
            origin: Origin::Fio,
            times: if timed { Times::Starts } else { Times::None },
            ..Header::default()
        },
        lines: LineReader::new(input)?,
        job: Job {
            stamped: None,
            base: Nanos(0),
            now: Nanos(0),
            open: HashMap::default(),
            free: Vec::new(),
        },
        event: Event {
            time: Nanos(0),
            tid: Tid(0),
            pid: None,
            kind: EventKind::Call(Call::new(Sys::Other)),
        },
        damage: Damage::default(),
    }))
}

struct Line<'a> {
    micros: Option<i64>,
    file: &'a [u8],
    action: &'a [u8],
    /// An offset and a length.
    range: Option<(i64, i64)>,
}

impl<'a> Line<'a> {
    /// Reads from both ends, since fio writes a name that has spaces as it is.
    fn parse(text: &'a [u8], stamped: bool) -> Option<Line<'a>> {
        let (mut text, mut micros) = (text.trim_ascii(), None);
        if stamped {
            let (first, rest) = text.split_at(text.iter().position(u8::is_ascii_whitespace)?);
            (text, micros) = (rest.trim_ascii_start(), Some(number(first)?));
        }
        let mut last_word = || {
            let (rest, word) = text.split_at(text.iter().rposition(u8::is_ascii_whitespace)? + 1);
            text = rest.trim_ascii_end();
            Some(word)
        };
        let (mut action, mut range) = (last_word()?, None);
        if let Some(length) = number(action) {
            range = Some((number(last_word()?)?, length));
            action = last_word()?;
        }
        Some(Line { micros, file: text, action, range })
    }
}

fn number(digits: &[u8]) -> Option<i64> {
    let add = |sum: i64, digit: &u8| {
        sum.checked_mul(10)?.checked_add(char::from(*digit).to_digit(10)?.into())
    };
    digits.iter().try_fold(0, add)
}

enum Step {
    Call,
    Nothing,
    NotUnderstood,
}

struct Job {
    /// Whether lines have times; `None` before fio's first line.
    stamped: Option<bool>,
    /// fio appends to a log that exists, and its times then start again.
    base: Nanos,
    now: Nanos,
    open: HashMap<Bytes, i64>,
    free: Vec<i64>,
}

impl Job {
    fn take(&mut self, text: &[u8], call: &mut Call) -> Result<Step, String> {
        if let Some(version) = version(text) {
            if !matches!(version, b"2" | b"3") {
                return Err(format!(
                    "version {} of fio's log is not supported; 2 and 3 are",
                    escape(&version[..version.len().min(20)])
                ));
            }
            (self.stamped, self.base) = (Some(version == b"3"), self.now);
            return Ok(Step::Nothing);
        }
        let (Some(stamped), [first, ..]) = (self.stamped, text.trim_ascii()) else {
            return Ok(Step::Nothing);
        };
        let Some(line) = Line::parse(text, stamped) else {
            return Ok(if *first == b'#' { Step::Nothing } else { Step::NotUnderstood });
        };
        if *first == b'#' && !self.open.contains_key(line.file) && line.action != b"open" {
            return Ok(Step::Nothing);
        }
        let nanos = |micros: i64| Nanos((micros as u64).saturating_mul(1000));
        self.now = line.micros.map_or(self.now, |micros| self.base + nanos(micros));
        let sys = match (line.action, line.range) {
            (b"add", _) => return Ok(Step::Nothing),
            (b"wait", Some((millis, _))) if !stamped => {
                self.now = self.now.max(self.base + nanos(millis.saturating_mul(1000)));
                return Ok(Step::Nothing);
            }
            (b"open" | b"close", _) => return Ok(self.open_or_close(&line, call)),
            (b"read", Some(_)) => Sys::Pread64,
            (b"write", Some(_)) => Sys::Pwrite64,
            (b"trim", Some(_)) => Sys::Fallocate,
            (b"sync", _) => Sys::Fsync,
            (b"datasync", _) => Sys::Fdatasync,
            (b"syncfs", _) => Sys::Syncfs,
            (b"sync_file_range", Some(_)) => Sys::SyncFileRange,
            _ => return Ok(Step::NotUnderstood),
        };
        let Some(&fd) = self.open.get(line.file) else {
            let file = escape(&line.file[..line.file.len().min(256)]);
            return Err(format!(
                "{file} is used while it is not open; put an `add` and an `open` line for it before this one"
            ));
        };
        request(call, sys, fd, line.range);
        Ok(Step::Call)
    }

    fn open_or_close(&mut self, line: &Line, call: &mut Call) -> Step {
        match (line.action == b"open", self.open.get(line.file).copied()) {
            (true, None) => {
                let fd = self.free.pop().unwrap_or(3 + self.open.len() as i64);
                self.open.insert(line.file.into(), fd);
                *call = Call::new(Sys::Open)
                    .with(Field::Flags, O_RDWR)
                    .with_text(Text::Path, line.file)
                    .returning(fd);
            }
            (false, Some(fd)) => {
                self.open.remove(line.file);
                self.free.push(fd);
                *call = Call::new(Sys::Close).with(Field::Fd, fd).returning(0);
            }
            _ => return Step::Nothing,
        }
        Step::Call
    }
}

fn request(call: &mut Call, sys: Sys, fd: i64, range: Option<(i64, i64)>) {
    call.reset(sys);
    call.set(Field::Fd, fd);
    call.outcome = Outcome::Returned(0);
    let Some((offset, length)) =
        range.filter(|_| !matches!(sys, Sys::Fsync | Sys::Fdatasync | Sys::Syncfs))
    else {
        return;
    };
    call.set(Field::Offset, offset);
    call.set(Field::Count, length);
    match sys {
        Sys::Fallocate => call.set(Field::Flags, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE),
        Sys::SyncFileRange => call.set(Field::Flags, SYNC_FILE_RANGE_WRITE),
        _ => call.outcome = Outcome::Returned(length),
    }
}

struct Log {
    header: Header,
    lines: LineReader,
    job: Job,
    event: Event,
    damage: Damage,
}

impl Source for Log {
    fn header(&self) -> &Header {
        &self.header
    }

    fn next_event(&mut self) -> Result<Option<&Event>, SourceError> {
        while let (Some(text), EventKind::Call(call)) = (self.lines.next()?, &mut self.event.kind) {
            let step = match self.job.take(text, call) {
                Ok(step) => step,
                Err(problem) => {
                    let place = Place::Line(self.lines.number);
                    return Err(Error::invalid(&self.lines.name, place, problem).into());
                }
            };
            match step {
                Step::Call => {
                    self.event.time =
                        if self.header.times == Times::None { Nanos(0) } else { self.job.now };
                    return Ok(Some(&self.event));
                }
                Step::Nothing => {}
                Step::NotUnderstood if !text.ends_with(b"\n") => self.damage.truncated = true,
                Step::NotUnderstood => {
                    let shown = escape(text[..text.len().min(100)].trim_ascii()).to_string();
                    let problem = || format!("not understood: {shown}");
                    self.damage.add_bad_line(&self.lines.name, self.lines.number, problem);
                }
            }
        }
        Ok(None)
    }

    fn damage(&self) -> Damage {
        let mut damage = self.damage.clone();
        damage.truncated |= self.lines.is_cut_off;
        if self.header.times == Times::None && self.job.now > Nanos(0) {
            damage.warnings.push(format!("{}: its first 1 MiB has no times, so later ones are not used; put a `wait` line near the top", self.lines.name));
        }
        damage
    }
}
