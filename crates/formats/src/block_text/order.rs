//! Puts a text's records in time order.
//!
//! A window is enough for lines that are nearly in order. But a file can have all the lines of one
//! CPU and then all of the next. Such a file is sorted in runs, which go to a temporary file.

use super::Layout;
use super::lines::Lines;
use crate::blktrace::{FEW, Next, Ordered, Record, Window};
use crate::text::LineReader;
use crate::{Error, Input};
use std::fs::File;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

/// A step back by more nanoseconds than this shows that the lines are not nearly in order.
const FAR: u64 = 100_000_000;

pub(super) struct Sorted<L> {
    pub lines: Lines<L>,
    window: Window,
    runs: Option<Ordered>,
}

impl<L: Layout> Sorted<L> {
    /// `path` is that of the lines' file, if it can be read again.
    pub fn new(mut lines: Lines<L>, path: Option<&Path>) -> Result<Sorted<L>, Error> {
        let (mut window, mut runs) = (Window::new(path.is_none()), None);
        if let Some(path) = path {
            let mut first = Vec::new();
            fill(&mut first, &mut lines)?;
            if first.len() == FEW && is_in_parts::<L>(&first, path)? {
                runs = Some(sort_in_runs(first, &mut lines)?);
            } else {
                first.into_iter().for_each(|record| window.take_in(record));
            }
        }
        Ok(Sorted { lines, window, runs })
    }

    #[inline]
    pub fn next(&mut self) -> Result<Option<Record>, Error> {
        if let Some(runs) = &mut self.runs {
            let mut record = Record::default();
            return Ok(runs.wait(&mut record)?.then_some(record));
        }
        match self.window.next(|| Ok(self.lines.next()?.map_or(Next::End, Next::Record)))? {
            Next::Record(record) => Ok(Some(record)),
            Next::Idle | Next::End => Ok(None),
        }
    }
}

fn fill<L: Layout>(records: &mut Vec<Record>, lines: &mut Lines<L>) -> Result<(), Error> {
    while records.len() < FEW
        && let Some(record) = lines.next()?
    {
        records.push(record);
    }
    Ok(())
}

/// Whether a file that starts with these records has parts that each start over in time.
fn is_in_parts<L: Layout>(first: &[Record], path: &Path) -> Result<bool, Error> {
    if first.windows(2).any(|pair| pair[0].time.saturating_sub(pair[1].time) > FAR) {
        return Ok(true);
    }
    if !L::NAMES_CPUS || first.iter().any(|record| record.cpu != first[0].cpu) {
        return Ok(false);
    }
    // All are of one CPU so far, so the rest of the file must tell whether it has others.
    let mut reader = LineReader::new(Input::open(path, &Arc::default())?)?;
    while let Some(line) = reader.next()? {
        if L::cpu(line).is_some_and(|cpu| cpu != first[0].cpu) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Sorts `records` and the rest of the lines.
fn sort_in_runs<L: Layout>(
    mut records: Vec<Record>,
    lines: &mut Lines<L>,
) -> Result<Ordered, Error> {
    let name = format!("a temporary file for sorting {}", lines.name());
    let failed = |cause| Error::io(&name, cause);
    let mut file = tempfile::tempfile().map_err(failed)?;
    let (mut runs, mut bytes) = (Vec::<Range<u64>>::new(), Vec::new());
    let (mut end, mut latest) = (0, u64::MAX);
    while !records.is_empty() {
        records.sort_by_key(|record| record.time);
        bytes.clear();
        records.iter().for_each(|record| record.encode_whole(&mut bytes));
        file.write_all(&bytes).map_err(failed)?;
        let written = end..end + bytes.len() as u64;
        end = written.end;
        match runs.last_mut() {
            Some(run) if records[0].time >= latest => run.end = end,
            _ => runs.push(written),
        }
        latest = records[records.len() - 1].time;
        records.clear();
        fill(&mut records, lines)?;
    }
    let file = Arc::new(file);
    let run = |rest| Input::stream(&name, Run { file: file.clone(), rest });
    Ordered::merge(runs.into_iter().map(run).collect::<Result<_, _>>()?)
}

/// A part of a file.
struct Run {
    file: Arc<File>,
    rest: Range<u64>,
}

impl Read for Run {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = (self.rest.end - self.rest.start).min(buffer.len() as u64) as usize;
        let bytes = self.file.read_at(&mut buffer[..length], self.rest.start)?;
        self.rest.start += bytes as u64;
        Ok(bytes)
    }
}
