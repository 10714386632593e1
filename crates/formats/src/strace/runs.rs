//! Tells the runs of `strace -ff` apart, where several have left files with one prefix.
//!
//! A run starts with a file whose first call is `execve`, after all earlier files have ended, and
//! whose thread none of them made.

use super::batch::Body;
use super::feed::DAY;
use super::line::{Ending, Stamp};
use super::names;
use crate::text::LineReader;
use crate::{Error, Input};
use foldhash::HashSet;
use iotape_model::Action;
use std::path::Path;
use std::sync::Arc;

/// What stands before the `(` of a call that makes or ends a thread, or before a `+++`.
const ENDINGS: [&str; 6] = ["clone", "clone3", "fork", "exit", "exit_group", " "];

/// A member of a set.
pub(super) struct File<'a> {
    pub tid: u32,
    pub path: &'a Path,
    /// The time of its first line; 0 if it has no absolute times.
    pub start: u64,
    pub starts_program: bool,
}

/// The times at which the runs after the first start.
pub(super) fn later_starts(mut files: Vec<File>) -> Result<Vec<u64>, Error> {
    files.sort_by_key(|file| file.start);
    let (mut starts, mut past, mut read) = (Vec::new(), Past::default(), 0);
    for (index, file) in files.iter().enumerate().skip(1).filter(|(_, it)| it.starts_program) {
        // In most sets the first file outlasts all others, and no more need be read.
        while read < index && past.end < file.start {
            past.add(&files[read])?;
            read += 1;
        }
        if past.end < file.start && past.shows_ends && !past.children.contains(&file.tid.into()) {
            starts.push(file.start);
        }
    }
    Ok(starts)
}

/// What the files so far show.
#[derive(Default)]
struct Past {
    end: u64,
    children: HashSet<i64>,
    /// Whether any file shows a thread's end. With `-qq -e trace=file` none does, and none shows
    /// the making of a thread either.
    shows_ends: bool,
}

impl Past {
    fn add(&mut self, file: &File) -> Result<(), Error> {
        let mut lines = LineReader::new(Input::open(file.path, &Arc::default())?)?;
        let (mut last, mut has_ended) = (Vec::new(), false);
        while let Some(line) = lines.next()? {
            // Calls that make or end threads are rare, so most lines need no closer look.
            let head = &line[..line.len().min(64)];
            let name_end = memchr::memchr2(b'(', b'+', head).map_or(head, |at| &head[..at]);
            if ENDINGS.iter().any(|ending| name_end.ends_with(ending.as_bytes())) {
                has_ended |= self.see(line.trim_ascii_end());
            }
            if line.first().is_some_and(u8::is_ascii_digit) {
                last.clear();
                last.extend_from_slice(head);
            }
        }
        let leader = Body::parse(&last).0;
        let mut end = leader.nanos;
        if leader.stamp == Stamp::TimeOfDay {
            end += file.start / DAY * DAY;
            end += if end < file.start { DAY } else { 0 };
        }
        self.end = self.end.max(end).max(file.start);
        self.shows_ends |= has_ended;
        Ok(())
    }

    /// Notes a child that the line made, and says whether the line ends its thread.
    fn see(&mut self, line: &[u8]) -> bool {
        match Body::parse(line).1 {
            Body::Call(name, rest) => {
                let action = names::call(name).action();
                if action == Action::Clone {
                    self.children.extend(Ending::find(rest).and_then(|(_, it)| it.outcome.value()));
                }
                action == Action::Exit
            }
            body => matches!(body, Body::End(_)),
        }
    }
}
