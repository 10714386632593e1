//! A block of lines, parsed as far as is possible without knowing what came before it.

use super::arguments::{Arguments, Mark};
use super::cursor::Cursor;
use super::line::{Ending, Leader, Naming, before_interruption, split_duration};
use super::{names, prefix};
use crate::text::Next;
use foldhash::fast::FixedState;
use iotape_model::{Arch, Outcome, Sys};
use std::hash::BuildHasher;

/// How many unfinished calls of a block wait for their other halves here. The rest are joined later.
const MOST_OPEN: usize = 256;

/// What a line is, from its first words.
pub(super) enum Body<'a> {
    /// A call's name, and what follows its opening parenthesis.
    Call(&'a [u8], &'a [u8]),
    /// A call's name, and what follows `resumed>`.
    Resumed(&'a [u8], &'a [u8]),
    /// What follows `+++ `.
    End(&'a [u8]),
    Signal,
    Other,
}

impl<'a> Body<'a> {
    /// Splits a line; one whose leader is malformed has none.
    #[inline(always)]
    pub fn parse(line: &'a [u8]) -> (Leader, Body<'a>) {
        let mut rest = Cursor(line);
        Leader::parse(&mut rest)
            .map_or((Leader::default(), Body::Other), |leader| (leader, Body::after_leader(rest)))
    }

    #[inline(always)]
    fn after_leader(mut rest: Cursor<'a>) -> Body<'a> {
        let name = rest.word();
        if !name.is_empty() {
            if rest.eat(b"(") { Body::Call(name, rest.0) } else { Body::Other }
        } else if rest.eat(b"<... ") {
            let name = rest.take_while(|byte| byte != b' ');
            if rest.eat(b" resumed>") { Body::Resumed(name, rest.0) } else { Body::Other }
        } else if rest.eat(b"+++ ") {
            Body::End(rest.0)
        } else if rest.eat(b"--- ") {
            Body::Signal
        } else {
            let name = rest.take_while(|byte| byte == b'?');
            if !name.is_empty() && rest.eat(b"(") { Body::Call(name, rest.0) } else { Body::Other }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// A whole call.
    Call,
    /// The first half of a call whose second half is in the same block.
    FirstHalf,
    /// That second half, with all the call's arguments; the first is the record at this index.
    SecondHalf(u32),
    /// Anything else. It is read again, in order.
    Raw,
}

/// One line.
#[derive(Clone, Copy)]
pub(super) struct Record {
    pub kind: Kind,
    pub sys: Sys,
    pub leader: Leader,
    pub outcome: Outcome,
    pub duration: Option<u64>,
    /// Where the line starts and ends in the block.
    pub line: (u32, u32),
    /// Where its arguments start and end.
    pub marks: (Mark, Mark),
}

pub(super) struct Batch {
    pub block: Vec<u8>,
    /// Whether each line has something before strace's own text.
    pub has_prefixes: bool,
    pub next: Next,
    pub records: Vec<Record>,
    pub arguments: Arguments,
    /// Unfinished calls: the thread, the record, and the range of the block that has the arguments.
    open: Vec<(u32, u32, usize, usize)>,
    joined: Vec<u8>,
    /// Programs repeat themselves, so most calls need no parsing. By the hash of a call's text, these
    /// are the range of the block where it last stood, and its record.
    seen: Vec<(u32, u32, u32)>,
}

impl Batch {
    pub fn new(arch: Arch) -> Batch {
        let (block, next, records, open, joined, seen) = Default::default();
        Batch {
            block,
            has_prefixes: false,
            next,
            records,
            arguments: Arguments::new(arch),
            open,
            joined,
            seen,
        }
    }

    /// An empty batch for more of the same file.
    pub fn sibling(&self) -> Batch {
        Batch { has_prefixes: self.has_prefixes, ..Batch::new(self.arguments.arch) }
    }

    /// Makes a record of each line of the block.
    pub fn parse(&mut self) {
        self.records.clear();
        self.open.clear();
        self.arguments.rewind(Mark::default());
        remove_styling(&mut self.block);
        if self.has_prefixes {
            prefix::remove(&mut self.block);
        }
        let block = std::mem::take(&mut self.block);
        self.seen.clear();
        self.seen.resize((block.len() / 256).next_power_of_two(), (0, 0, 0));
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', &block) {
            self.parse_line(&block, start, end);
            start = end + 1;
        }
        if start < block.len() {
            // It may have been cut off, which is for the reader to judge.
            let record = self.raw_record(start, block.trim_ascii_end().len().max(start));
            self.records.push(Record { leader: Body::parse(&block[start..]).0, ..record });
        }
        self.block = block;
    }

    #[inline(always)]
    fn raw_record(&self, start: usize, end: usize) -> Record {
        Record {
            kind: Kind::Raw,
            sys: Sys::Other,
            leader: Leader::default(),
            outcome: Outcome::Unknown,
            duration: None,
            line: (start as u32, end as u32),
            marks: Default::default(),
        }
    }

    #[inline(always)]
    fn parse_line(&mut self, block: &[u8], start: usize, end: usize) {
        let line = block[start..end].trim_ascii_end();
        let end = start + line.len();
        let mut rest = Cursor(line);
        let Some(leader) = Leader::parse(&mut rest) else {
            return self.records.push(self.raw_record(start, end));
        };
        let (text, duration) = split_duration(rest.0);
        let slot = FixedState::default().hash_one(text) as usize & (self.seen.len() - 1);
        let (from, to, index) = self.seen[slot];
        if to > from && block[from as usize..to as usize] == *text {
            let same = &self.records[index as usize];
            return self.records.push(Record {
                leader,
                duration,
                line: (start as u32, end as u32),
                ..*same
            });
        }
        let from = end - rest.0.len();
        let mut record = Record { leader, ..self.raw_record(start, end) };
        record.marks.0 = self.arguments.mark();
        match Body::after_leader(Cursor(text)) {
            Body::Call(name, rest) => {
                record.sys = names::call(name);
                if let Some(first) = rest.strip_suffix(b" <unfinished ...>") {
                    let from = from + name.len() + 1;
                    self.hold(&record, from, from + first.len());
                } else if let Some(ending) = self.arguments.read(record.sys, name, rest) {
                    record.finish(Kind::Call, ending);
                    if ending.duration.is_none() {
                        self.seen[slot] =
                            (from as u32, (from + text.len()) as u32, self.records.len() as u32);
                    }
                } else {
                    // This may be the call that the thread resumes next.
                    self.open.retain(|open| open.0 != leader.tid);
                }
            }
            Body::Resumed(name, rest) => _ = self.join(block, &mut record, name, rest),
            Body::End(_) => self.open.retain(|open| open.0 != leader.tid),
            Body::Other if leader.is_empty() => self.take_wrapped_duration(line),
            _ => {}
        }
        record.duration = record.duration.or(duration);
        record.marks.1 = self.arguments.mark();
        self.records.push(record);
    }

    /// Gives the call on the line before a duration that was wrapped onto a line of its own.
    fn take_wrapped_duration(&mut self, line: &[u8]) {
        if let Some(call) = self.records.last_mut().filter(|last| last.duration.is_none()) {
            let mut rest = Cursor(line.trim_ascii_start());
            call.duration = rest
                .eat(b"<")
                .then(|| Ending::duration(&mut rest))
                .flatten()
                .filter(|_| rest.0.is_empty());
        }
    }

    fn hold(&mut self, record: &Record, from: usize, to: usize) {
        // Without an id, only the lines before can tell whose the call is; and the reader must
        // know of every submission and exec that is under way.
        let ordinary = !matches!(record.sys, Sys::IoSubmit | Sys::Execve | Sys::Execveat);
        let tid = record.leader.tid;
        self.open.retain(|open| open.0 != tid);
        if ordinary && record.leader.naming != Naming::None && self.open.len() < MOST_OPEN {
            self.open.push((tid, self.records.len() as u32, from, to));
        }
    }

    fn join(&mut self, block: &[u8], record: &mut Record, name: &[u8], rest: &[u8]) -> Option<()> {
        let at = self.open.iter().position(|open| open.0 == record.leader.tid)?;
        let (_, index, from, to) = self.open.swap_remove(at);
        if !block[..from - 1].ends_with(name) || before_interruption(rest).is_some() {
            return None;
        }
        self.joined.clear();
        self.joined.extend_from_slice(&block[from..to]);
        self.joined.extend_from_slice(rest);
        let first = &mut self.records[index as usize];
        record.finish(Kind::SecondHalf(index), self.arguments.read(first.sys, name, &self.joined)?);
        record.sys = first.sys;
        first.kind = Kind::FirstHalf;
        Some(())
    }

    pub fn line(&self, record: &Record) -> &[u8] {
        &self.block[record.line.0 as usize..record.line.1 as usize]
    }
}

/// Undoes a terminal's colours and a web page's no-break spaces. strace escapes both in its strings.
pub(super) fn remove_styling(text: &mut Vec<u8>) {
    if memchr::memchr2(0x1b, 0xa0, text).is_none() {
        return;
    }
    let (mut rest, mut plain) = (Cursor(text), Vec::with_capacity(text.len()));
    while !rest.0.is_empty() {
        if rest.eat(b"\x1b[") {
            rest.take_while(|byte| byte.is_ascii_digit() || byte == b';');
            _ = rest.eat(b"m") || rest.eat(b"K");
        } else if rest.eat(b"\xc2\xa0") {
            plain.push(b' ');
        } else {
            plain.extend_from_slice(rest.take(1));
        }
    }
    *text = plain;
}

impl Record {
    #[inline(always)]
    fn finish(&mut self, kind: Kind, ending: Ending) {
        (self.kind, self.outcome, self.duration) = (kind, ending.outcome, ending.duration);
    }
}
