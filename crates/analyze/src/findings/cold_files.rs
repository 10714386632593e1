//! Many small files that were not in the page cache, read one at a time.

use super::counters::Period;
use super::kinds;
use super::processes::Processes;
use super::rank::{Candidate, Verdict};
use crate::{Access, Busy, Class, FileSummary, Tally};
use foldhash::HashMap;
use iotape_model::units::{Size, counted};
use iotape_model::{FileKind, Nanos, Thread, path};
use std::cmp::Reverse;

/// A file of which more is read keeps storage busy by itself, through readahead.
const SMALL_FILE: u64 = 1 << 20;
/// Where the trace does not say what was fetched, a file's first read is taken to have gone to
/// storage if it took this long, plus a nanosecond a byte.
const SLOWEST_HIT: Nanos = Nanos(150_000);
/// With more fetches than this in flight on average, they are not made one at a time.
const ONE_AT_A_TIME: f64 = 2.0;

pub(super) struct ColdFiles {
    /// The time of the accesses that waited for storage, by the file's place in the summary.
    waits: HashMap<usize, Nanos>,
    /// When any of them was under way.
    busy: Busy,
    by: Processes,
    during: Period,
}

impl Default for ColdFiles {
    fn default() -> ColdFiles {
        let (by, during) = Default::default();
        ColdFiles { waits: HashMap::default(), busy: Busy::new(1024), by, during }
    }
}

fn is_small(file: &FileSummary) -> bool {
    file.bytes_read.saturating_add(file.mapped().bytes_read) <= SMALL_FILE
}

impl ColdFiles {
    pub(super) fn has(&self, index: usize) -> bool {
        self.waits.contains_key(&index)
    }

    pub(super) fn renumber(&mut self, places: &[u32]) {
        self.waits = self.waits.drain().map(|(at, time)| (places[at] as usize, time)).collect();
    }

    /// Takes an access that is already counted in `file`, with its time unless it stalled.
    #[inline]
    pub(super) fn take(
        &mut self,
        (index, file): (usize, &FileSummary),
        thread: &Thread,
        access: &Access,
        time: Nanos,
    ) {
        let is_slow_first_read = || {
            (access.class, access.cached, file.reads.count) == (Class::Read, None, 1)
                && time - access.runnable >= SLOWEST_HIT + Nanos(access.bytes)
        };
        let is_cold = access.fetched > 0 || access.cached == Some(false) || is_slow_first_read();
        if is_cold && !access.write && access.class != Class::Sync && is_small(file) {
            *self.waits.entry(index).or_default() += time;
            self.busy.add(access.start..access.start + time);
            self.by.add(thread);
            self.during.add(access.start, access.finish);
        }
    }

    pub(super) fn judge<'a>(&self, files: &'a [FileSummary]) -> Option<Candidate<'a>> {
        let depth =
            self.waits.values().copied().sum::<Nanos>().seconds() / self.busy.total().seconds();
        let mut waits: Vec<(usize, Nanos)> =
            self.waits.iter().map(|(&at, &time)| (at, time)).collect();
        waits.retain(|&(at, _)| is_small(&files[at]));
        waits.sort_unstable_by_key(|&(at, time)| (Reverse(time), at));
        // The time includes that of looking up the directories on the way.
        let time = waits.iter().map(|(_, time)| *time).sum();
        let mut cold: Vec<_> = waits.into_iter().map(|(at, time)| (&files[at], time)).collect();
        cold.retain(|(file, _)| {
            file.kind == FileKind::Regular && (file.bytes_read > 0 || file.faults.is_some())
        });
        if cold.is_empty() || depth.is_nan() || depth >= ONE_AT_A_TIME {
            return None;
        }
        let mut sum = FileSummary::new(&Default::default(), FileKind::Regular);
        cold.iter().for_each(|(file, _)| sum.merge(file));
        let calls = Tally { count: cold.len() as u64, time };
        let read = sum.bytes_read.saturating_add(sum.mapped().bytes_read);
        let mut evidence = format!(
            "{} had to come from storage, one at a time: {} and {} each, on average.",
            counted(calls.count, "file"),
            Size(read / calls.count),
            Nanos(time.0 / calls.count)
        );
        if sum.fetched / 2 > read {
            evidence += &format!(
                " {} was fetched for the {} that was read.",
                Size(sum.fetched),
                Size(read)
            );
        }
        Some(Candidate {
            kind: &kinds::SMALL_COLD_FILES,
            verdict: Verdict { calls, who: self.by.leaders(), during: self.during, evidence },
            path: main_directory(&cold).into(),
            pattern: None,
            paths: cold.iter().map(|(file, _)| &file.path).collect(),
        })
    }
}

/// The deepest directory that has two thirds of the files' time under it.
fn main_directory<'a>(files: &[(&'a FileSummary, Nanos)]) -> &'a [u8] {
    let total: Nanos = files.iter().map(|(_, time)| *time).sum();
    let mut sorted: Vec<_> = files.iter().map(|(file, time)| (&file.path, *time)).collect();
    sorted.sort_unstable();
    // What is under one directory stands together, so any with most of the time has the median.
    let mut passed = Nanos::ZERO;
    let median = sorted.iter().find(|(_, time)| {
        passed += *time;
        passed.0 >= total.0 / 2
    });
    let mut directory = median.map_or(&b"/"[..], |(path, _)| path::split(path).0);
    loop {
        let under = sorted.iter().filter(|(path, _)| path::under(path, directory).is_some());
        let time: Nanos = under.map(|(_, time)| *time).sum();
        if time.0 >= total.0 / 3 * 2 || directory.len() <= 1 {
            return directory;
        }
        directory = path::split(directory).0;
    }
}
