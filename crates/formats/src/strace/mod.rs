//! strace's text, whatever the options and the version.
//!
//! The file is cut into blocks, which worker threads parse into records ([`batch`], from
//! [`line`] and [`arguments`]). A [`feed`] gives them back in order, or a [`set`] merges several
//! feeds. The [`assembler`] makes events of them, and [`pieces`] joins what no block could.
//! [`survey`] tells the options from the first block.

mod aio;
mod arguments;
mod assembler;
mod batch;
mod blind;
mod children;
mod cursor;
mod feed;
mod line;
mod mending;
mod names;
mod pieces;
mod prefix;
mod runs;
mod set;
mod steps;
mod structures;
mod survey;
mod threads;

use crate::text::{Blocks, decode_head};
use crate::{Error, Input, Place, Reader};
use assembler::Assembler;
use batch::Batch;
pub(crate) use cursor::unescape;
use feed::Feed;
use iotape_model::{Arch, Damage, Event, Header, Source, SourceError, Sys};
use line::Naming;
use memchr::memmem;
use set::Set;
pub(crate) use set::split_name;
use std::path::{Path, PathBuf};
use survey::Dialect;

const BLOCK: usize = 256 << 10;
const MOST_WORKERS: usize = 4;

const NO_CALLS: &str = "it has no system calls (strace -c writes only a summary); record with `strace -f -ttt -T -o FILE CMD` or `iotape record -- CMD`";

/// Whether a file that starts so is of this format, or is an empty member of a set.
pub fn detect(head: &[u8], path: Option<&Path>) -> bool {
    if head.is_empty() {
        return siblings(path).len() > 1;
    }
    let mut text = decode_head(head);
    batch::remove_styling(&mut text);
    if prefix::is_used(&text) {
        return true;
    }
    let signs = ["% time     seconds", "+++ exited with ", "+++ killed by ", "strace: ", "--- SIG"];
    let starts_with_call = matches!(batch::Body::parse(&text).1, batch::Body::Call(name, _) if Sys::from_name(name).is_some());
    text.split(|&byte| byte == b'\n').any(|line| survey::is_call(line.trim_ascii_end()))
        || signs.iter().any(|sign| memmem::find(&text, sign.as_bytes()).is_some())
        || starts_with_call && !text.contains(&b'\n')
}

/// A member of the set that has this prefix.
pub fn first_member(prefix: &Path) -> Option<PathBuf> {
    set::members(prefix).into_iter().next().map(|(_, path)| path)
}

/// The files of the set that has this prefix or member.
pub(crate) fn members(path: &Path) -> Vec<PathBuf> {
    set::members(path).into_iter().chain(siblings(Some(path))).map(|(_, path)| path).collect()
}

fn siblings(path: Option<&Path>) -> Vec<(u32, PathBuf)> {
    path.and_then(set::split_name).map(|(prefix, _)| set::members(&prefix)).unwrap_or_default()
}

/// Reads the trace. A member of an `-ff` set brings in the others.
pub fn open(input: Input) -> Result<Reader, Error> {
    let (name, progress) = (input.name.clone(), input.progress.clone());
    let files = siblings(input.path.as_deref());
    let named = input.path.as_deref().and_then(split_name).filter(|_| !input.stands_for_set);
    let (batch, blocks) = first_batch(input, BLOCK, None)?;
    let mut dialect = Dialect::of(&batch);
    let names_threads = dialect.naming == Naming::Column
        || batch.records.iter().any(|record| record.leader.naming == Naming::Bracket);
    let (lines, header) = if files.len() > 1 && !names_threads {
        let no_calls = || Error::invalid(&name, Place::Whole, NO_CALLS);
        let (set, batch) =
            Set::open(files, named.map(|(_, tid)| tid), &progress)?.ok_or_else(no_calls)?;
        dialect = set.dialect();
        (Lines::Set(Box::new(set)), dialect.header(&batch)?)
    } else {
        let header = dialect.header(&batch)?;
        let workers = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_WORKERS);
        let mut feed = Feed::new(name.clone(), batch, Some(blocks), workers)?;
        feed.clock = dialect.clock;
        feed.tid = files.first().filter(|_| !names_threads).map(|(tid, _)| *tid);
        (Lines::File(Box::new(feed)), header)
    };
    Ok(Box::new(Strace {
        name,
        header,
        lines,
        assembler: Assembler::new(dialect),
        queued: None,
        ended: false,
    }))
}

/// The parsed start of a file, and the rest of it. Without `arch`, the text tells.
fn first_batch(input: Input, size: usize, arch: Option<Arch>) -> Result<(Batch, Blocks), Error> {
    let mut blocks = Blocks::new(input, size)?;
    let mut batch = Batch::new(Arch::HOST);
    batch.next = blocks.fill(&mut batch.block);
    batch::remove_styling(&mut batch.block);
    batch.has_prefixes = prefix::is_used(&batch.block);
    batch.arguments.arch = arch.unwrap_or_else(|| survey::architecture(&batch.block));
    batch.parse();
    Ok((batch, blocks))
}

enum Lines {
    File(Box<Feed>),
    Set(Box<Set>),
}

struct Strace {
    name: String,
    header: Header,
    lines: Lines,
    assembler: Assembler,
    /// The event that was last taken from the assembler's queue.
    queued: Option<Event>,
    ended: bool,
}

impl Strace {
    fn conclude(&mut self) -> Result<(), Error> {
        self.ended = true;
        let (several, cut) = match &mut self.lines {
            Lines::File(feed) => (false, feed.cut.then(|| (feed.name.clone(), feed.line_number()))),
            Lines::Set(set) => (set.len() > 1, set.cut.take()),
        };
        self.assembler.conclude(several);
        let (warnings, unknown_flags) = match &mut self.lines {
            Lines::File(feed) => ([feed.step_warning(), None], &mut feed.unknown_flags),
            Lines::Set(set) => {
                ([set.step_warning.take(), set.run_warning.take()], &mut set.unknown_flags)
            }
        };
        names::note_flags(unknown_flags, std::mem::take(&mut self.assembler.unknown_flags));
        let warnings = warnings.into_iter().flatten().chain(names::flag_warning(unknown_flags));
        self.assembler.damage.warnings.extend(warnings);
        if several && self.assembler.dialect.coarse {
            let warning = format!(
                "{}: the files of this set have no fine common clock, so the order of their calls is a guess; add -ttt to strace",
                self.name
            );
            self.assembler.damage.warnings.push(warning);
        }
        if let Some((file, line)) = cut {
            self.assembler.cut_off(&file, line);
        }
        if self.assembler.calls > 0 {
            return Ok(());
        }
        let problem = match self.assembler.damage.messages().next() {
            Some(first) => format!(
                "no system call in it can be read ({first}); record it again with `strace -f -ttt -T -o FILE CMD`"
            ),
            None => NO_CALLS.into(),
        };
        Err(Error::invalid(&self.name, Place::Whole, problem))
    }
}

impl Source for Strace {
    fn header(&self) -> &Header {
        &self.header
    }

    fn next_event(&mut self) -> Result<Option<&Event>, SourceError> {
        while self.assembler.queue.is_empty() && !self.ended {
            let feed = match &mut self.lines {
                Lines::File(feed) => feed.advance()?.then_some(&**feed),
                Lines::Set(set) => set.advance()?,
            };
            match feed {
                Some(feed) if self.assembler.take(feed) => return Ok(Some(&self.assembler.event)),
                Some(_) => {}
                None => self.conclude()?,
            }
        }
        self.queued = self.assembler.queue.pop_front();
        Ok(self.queued.as_ref())
    }

    fn damage(&self) -> Damage {
        self.assembler.damage.clone()
    }
}
