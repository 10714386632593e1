//! What the first lines of a trace tell: the options that strace ran with, and the header.

use super::assembler::Assembler;
use super::batch::{Batch, Body, Kind, Record};
use super::cursor::{Cursor, unescape};
use super::feed::{Clock, Feed};
use super::line::{Ending, Leader, Naming, SECOND, Stamp, before_interruption};
use super::names;
use super::prefix::LONGEST_PREFIX;
use crate::Error;
use crate::text::Next;
use iotape_model::constants::AT_FDCWD;
use iotape_model::{
    Action, Arch, Bytes, Event, EventKind, Field, Header, Nanos, Origin, Sys, Text, Times,
};
use memchr::memmem;

/// A clock that shows less than this was never set: it is 1 January 1980.
const PLAUSIBLE_DATE: u64 = 315_532_800 * SECOND;

/// Calls outside the table that are enough to tell strace's text from other text.
const TELLTALES: &[&[u8]] = &[
    b"brk",
    b"mprotect",
    b"getpid",
    b"rt_sigaction",
    b"rt_sigprocmask",
    b"restart_syscall",
    b"kill",
    b"clock_gettime",
    b"gettimeofday",
];

#[derive(Clone, Copy)]
pub(super) struct Dialect {
    pub naming: Naming,
    /// As it stands before the first line.
    pub clock: Clock,
    /// The time of the first line.
    pub zero: u64,
    /// Whether stamps are whole seconds.
    pub coarse: bool,
    pub durations: bool,
    pub arch: Arch,
    /// The first thread's id, if its lines lack it.
    pub first_id: Option<u32>,
}

impl Dialect {
    pub fn of(batch: &Batch) -> Dialect {
        let lines = batch.records.iter().filter_map(|record| own_line(batch, record));
        let lines: Vec<(Leader, bool)> = lines.collect();
        let most = |test: &dyn Fn(&Leader) -> bool| {
            2 * lines.iter().filter(|line| test(&line.0)).count() > lines.len()
        };
        let stamps = [Stamp::Seconds, Stamp::TimeOfDay];
        let stamp = stamps
            .into_iter()
            .find(|&stamp| most(&|leader| leader.stamp == stamp))
            .unwrap_or_default();
        let times = lines.iter().filter(|line| line.0.stamp == stamp).map(|line| line.0.nanos);
        let times: Vec<u64> = times.collect();
        let first = times.first().copied().unwrap_or(0);
        let relative = stamp == Stamp::Seconds
            && first < PLAUSIBLE_DATE
            && (first < SECOND || times.iter().any(|&time| time < first / 2));
        let zero = if relative {
            first
        } else {
            times
                .iter()
                .copied()
                .filter(|&time| first.saturating_sub(time) < 3600 * SECOND)
                .min()
                .unwrap_or(0)
        };
        Dialect {
            naming: if most(&|leader| leader.naming == Naming::Column) {
                Naming::Column
            } else {
                Naming::None
            },
            clock: Clock {
                stamp,
                relative,
                now: if relative { 0 } else { first },
                ..Clock::default()
            },
            zero,
            coarse: times.iter().all(|time| time % SECOND == 0),
            durations: lines.iter().any(|line| line.1),
            arch: batch.arguments.arch,
            first_id: None,
        }
    }

    /// Whether each of strace's lines has an id or a time.
    #[inline(always)]
    pub fn has_leaders(&self) -> bool {
        self.naming == Naming::Column || self.clock.stamp != Stamp::None
    }

    /// Whether a line of this trace could start so.
    pub fn fits(&self, leader: &Leader) -> bool {
        leader.stamp == self.clock.stamp
            && (leader.naming == Naming::Column) == (self.naming == Naming::Column)
    }

    /// Whether this trace's times are dates, and the line starts with some other number, as the
    /// program's own output can.
    pub fn is_no_date(&self, leader: &Leader) -> bool {
        let has_dates = self.clock.stamp == Stamp::Seconds && self.clock.now >= PLAUSIBLE_DATE;
        has_dates && leader.nanos < PLAUSIBLE_DATE
    }

    /// Where one of strace's lines begins inside `line`; `has_ending` says that it ends as one.
    pub fn find_call(&self, line: &[u8], has_ending: bool) -> Option<(usize, Leader)> {
        let window = &line[..line.len().min(LONGEST_PREFIX + 256)];
        let last_start = memchr::memrchr3(b'(', b'<', b'+', window)?.min(LONGEST_PREFIX);
        (1..=last_start).find_map(|at| {
            let (leader, body) = Body::parse(&window[at..]);
            let is_call = match body {
                Body::Call(..) if !leader.is_empty() => true,
                Body::Call(name, _) if has_ending => is_telltale(name),
                Body::Call(name, rest) => {
                    name == b"write" && matches!(rest, [b'1' | b'2', b',' | b'<', ..])
                }
                Body::Resumed(..) | Body::End(_) => true,
                Body::Signal | Body::Other => false,
            };
            (is_call && self.fits(&leader)).then_some((at, leader))
        })
    }

    /// Reads `batch` once for the header and the first thread's id.
    pub fn header(&mut self, batch: &Batch) -> Result<Header, Error> {
        let mut copy = Batch::new(self.arch);
        (copy.block, copy.next) = (batch.block.clone(), Next::End);
        copy.parse();
        let mut feed = Feed::new(String::new(), copy, None, 0)?;
        feed.clock = self.clock;
        let mut assembler = Assembler::new(*self);
        let mut events = Vec::new();
        while feed.advance()? {
            events.extend(assembler.take(&feed).then(|| assembler.event.clone()));
            events.extend(assembler.queue.drain(..));
        }
        assembler.mend();
        events.extend(assembler.queue.drain(..));
        if let Some((line, _)) = feed.first_step {
            // The stamps after a step back are no earlier than the first.
            let before = batch.records.iter().take(line as usize - 1);
            let leaders = before.filter_map(|record| Some(own_line(batch, record)?.0));
            let stamped = leaders.filter(|leader| leader.stamp == self.clock.stamp);
            let times = stamped.map(|leader| leader.nanos).filter(|&time| time >= self.zero);
            self.zero = times.min().unwrap_or(self.zero);
        }
        self.first_id = assembler.threads.first_id;
        let command = Vec::from_iter(program(batch));
        let is_date = self.clock.stamp == Stamp::Seconds && self.zero >= PLAUSIBLE_DATE;
        Ok(Header {
            origin: Origin::Strace,
            times: match self.clock.stamp {
                Stamp::None => Times::None,
                _ if self.durations => Times::Full,
                _ => Times::Starts,
            },
            wall_clock: is_date.then_some(Nanos(self.zero)),
            attached: command.is_empty(),
            command,
            cwd: starting_directory(&events),
            ..Header::default()
        })
    }
}

/// The leader of a line that is surely strace's, and whether the line has a duration.
fn own_line(batch: &Batch, record: &Record) -> Option<(Leader, bool)> {
    if record.kind != Kind::Raw && (record.sys != Sys::Other || !record.leader.is_empty()) {
        return Some((record.leader, record.duration.is_some()));
    }
    let line = batch.line(record);
    let timed = Ending::find(line).is_some_and(|(_, ending)| ending.duration.is_some());
    is_call(line).then_some((record.leader, timed))
}

pub(super) fn is_telltale(name: &[u8]) -> bool {
    names::call(name) != Sys::Other || TELLTALES.contains(&name)
}

/// Whether the line is a call, or half of one.
pub(super) fn is_call(line: &[u8]) -> bool {
    match Body::parse(line) {
        (leader, Body::Call(name, rest)) => {
            let ends = Ending::find(rest).is_some() || before_interruption(rest).is_some();
            let known = is_telltale(name);
            ends && (known || !leader.is_empty()) || known && leader.stamp != Stamp::None
        }
        (_, body) => matches!(body, Body::Resumed(..)),
    }
}

/// Whose values the flags have that `-X raw` shows as numbers. 32-bit ARM has those of 64-bit ARM.
pub(super) fn architecture(block: &[u8]) -> Arch {
    let mentions =
        |words: &[&str]| words.iter().any(|word| memmem::find(block, word.as_bytes()).is_some());
    let x86 = ["arch_prctl(", "set_thread_area(", "/x86_64-linux-", "/i386-linux-", "x86-64"];
    let arm = ["aarch64", "set_tls(", "arm-linux-", "armhf", "armv7", "arm64"];
    if !mentions(&x86) && mentions(&arm) { Arch::Aarch64 } else { Arch::X86_64 }
}

/// The program of the `execve` that starts the trace: its first word, or its path where that is
/// not shown. The other words can hold passwords, and stay in the text.
fn program(batch: &Batch) -> Option<Bytes> {
    let first = batch.records.iter().find(|record| own_line(batch, record).is_some())?;
    let (_, Body::Call(b"execve", rest)) = Body::parse(batch.line(first)) else { return None };
    let text = |mut item: Cursor| {
        item.label();
        let mut bytes = Vec::new();
        unescape(item.string()?, &mut bytes);
        bytes.extend_from_slice(if item.eat(b"...") { b"..." } else { b"" });
        Some(Bytes::from(bytes))
    };
    let mut rest = Cursor(rest);
    let path = text(rest.item()?)?;
    let name = rest.item().and_then(|mut list| {
        list.label();
        text(list.items()?.next()?)
    });
    Some(name.unwrap_or(path))
}

/// What `-y` shows for `AT_FDCWD` before any change of directory.
fn starting_directory(events: &[Event]) -> Option<Bytes> {
    let calls = events.iter().filter_map(|event| match &event.kind {
        EventKind::Call(call) if event.tid == events[0].tid => Some(call),
        _ => None,
    });
    let mut calls =
        calls.take_while(|call| !matches!(call.action(), Action::Chdir | Action::Chroot));
    calls.find(|call| call.get(Field::Fd) == Some(AT_FDCWD))?.text(Text::FdPath).cloned()
}
