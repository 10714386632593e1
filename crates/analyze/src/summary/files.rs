//! The per-path figures, laid out so that a million paths stay small.

use super::{Faults, Tally};
use crate::findings::Watcher;
use crate::gone::{self, Presence, Row, Sweeper};
use crate::{Access, Class};
use iotape_model::{Bytes, FileKind, Nanos, Thread, path};

/// What was done to one path.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FileSummary {
    /// The path that the file had when it was opened or named.
    pub path: Bytes,
    /// What it is.
    pub kind: FileKind,
    /// Whether any call found it.
    pub(crate) found: bool,
    pub(crate) presence: Presence,
    /// The number of paths that it is the sum of. It is 1 but for a row such as `/tmp/(removed files)`.
    pub paths: u32,
    /// One more than the place of its counters among those of watched files; 0 if it has none.
    pub(crate) watched: u32,
    /// The calls on it that failed, up to `u32::MAX`.
    pub errors: u32,
    /// Reads that did not fail.
    pub reads: Tally,
    /// Writes that did not fail.
    pub writes: Tally,
    /// Syncs that did not fail.
    pub syncs: Tally,
    /// All other calls. The time of a wait for a lock is left out.
    pub other: Tally,
    /// The bytes that calls read.
    pub bytes_read: u64,
    /// The bytes that calls wrote.
    pub bytes_written: u64,
    /// The bytes that storage was asked for, readahead included, as far as the trace shows.
    pub fetched: u64,
    /// The reads that the page cache is known to have served.
    pub cache_hits: u64,
    /// The reads that are known to have gone to storage.
    pub cache_misses: u64,
    /// The longest call or fault.
    pub slowest: Nanos,
    /// Page faults, if there were any.
    pub faults: Option<Box<Faults>>,
}

impl FileSummary {
    /// A path to which nothing was done.
    pub fn new(path: &Bytes, kind: FileKind) -> FileSummary {
        FileSummary {
            path: path.clone(),
            kind,
            found: false,
            presence: Presence::default(),
            paths: 1,
            watched: 0,
            errors: 0,
            reads: Tally::default(),
            writes: Tally::default(),
            syncs: Tally::default(),
            other: Tally::default(),
            bytes_read: 0,
            bytes_written: 0,
            fetched: 0,
            cache_hits: 0,
            cache_misses: 0,
            slowest: Nanos::ZERO,
            faults: None,
        }
    }

    /// Its page faults, which may be none.
    #[inline]
    pub fn mapped(&self) -> Faults {
        self.faults.as_deref().copied().unwrap_or_default()
    }

    /// The time of all calls and faults.
    pub fn time(&self) -> Nanos {
        let calls = self.reads.time + self.writes.time + self.syncs.time + self.other.time;
        calls + self.mapped().all.time
    }

    /// The number of calls.
    #[inline]
    pub fn calls(&self) -> u64 {
        self.reads.count + self.writes.count + self.syncs.count + self.other.count
    }

    /// Adds what was done to another path.
    pub fn merge(&mut self, other: &FileSummary) {
        self.errors = self.errors.saturating_add(other.errors);
        self.reads.merge(other.reads);
        self.writes.merge(other.writes);
        self.syncs.merge(other.syncs);
        self.other.merge(other.other);
        self.bytes_read = self.bytes_read.saturating_add(other.bytes_read);
        self.bytes_written = self.bytes_written.saturating_add(other.bytes_written);
        self.fetched = self.fetched.saturating_add(other.fetched);
        self.cache_hits += other.cache_hits;
        self.cache_misses += other.cache_misses;
        self.slowest = self.slowest.max(other.slowest);
        if let Some(faults) = &other.faults {
            self.faults.get_or_insert_default().merge(faults);
        }
    }

    /// Whether it is the sum of paths that are gone, and no path itself.
    pub fn is_folded(&self) -> bool {
        self.presence.is_folded()
    }

    /// Whether it existed, and something was done to it.
    pub(super) fn is_listed(&self) -> bool {
        self.found && (self.calls() > 0 || self.faults.is_some())
    }

    #[inline]
    fn add(&mut self, access: &Access) {
        match access.class {
            Class::Read => {
                self.reads.add(access.time);
                self.bytes_read = self.bytes_read.saturating_add(access.bytes);
                self.cache_hits += u64::from(access.cached == Some(true));
                self.cache_misses += u64::from(access.cached == Some(false));
            }
            Class::Write => {
                self.writes.add(access.time);
                self.bytes_written = self.bytes_written.saturating_add(access.bytes);
            }
            Class::Sync => self.syncs.add(access.time),
            Class::Fault => self.faults.get_or_insert_default().add(access),
            _ => self.other.add(access.time),
        }
        self.fetched = self.fetched.saturating_add(access.fetched);
        self.errors = self.errors.saturating_add(access.failed.into());
        self.slowest = self.slowest.max(access.time);
        self.found |= !access.missing;
    }
}

/// What a sweep did.
pub(super) struct Folded {
    /// The paths that lost their rows, each with the row that took its figures.
    pub(super) paths: Vec<(Bytes, Bytes)>,
    /// Each row's new place, by its old one.
    pub(super) places: Vec<u32>,
}

#[derive(Default)]
pub(super) struct Files {
    pub(super) all: Vec<FileSummary>,
    pub(super) watcher: Watcher,
}

impl Files {
    /// Takes an access to the file at `index`.
    #[inline]
    pub(super) fn take(&mut self, index: usize, thread: &Thread, access: &Access) {
        let file = &mut self.all[index];
        // A named path counts as a regular file until the trace shows better.
        if access.kind != FileKind::Regular {
            file.kind = access.kind;
        }
        file.presence.note(access);
        if access.hints.replaced {
            self.watcher.replaced(file);
            // Those who looked for it before were right to.
            file.found |= !access.failed;
        } else {
            file.add(access);
            self.watcher.take((index, file), thread, access);
        }
    }

    /// Folds the rows of paths that are gone and did little, if there are very many.
    pub(super) fn sweep(&mut self, sweeper: &mut Sweeper, last: bool) -> Option<Folded> {
        let rows = self.all.iter_mut().enumerate().map(|(at, file)| {
            let bytes = file.bytes_read.saturating_add(file.bytes_written);
            let is_little = gone::did_little(file.time(), bytes)
                && file.kind.is_storage()
                && !self.watcher.needs((at, file));
            Row { path: &file.path, presence: &mut file.presence, is_little }
        });
        let mut moves = sweeper.sweep(rows, last);
        for (at, into) in &mut moves {
            let name = if self.all[*at].found { "(removed files)" } else { "(missing paths)" };
            *into = path::absolute(into, name.as_bytes()).into();
        }
        moves.retain(|(at, into)| self.all[*at].path != *into);
        if moves.is_empty() {
            return None;
        }
        let paths = moves.iter().map(|(at, into)| (self.all[*at].path.clone(), into.clone()));
        let paths = paths.collect();
        let new = |first: &FileSummary, path: &Bytes| FileSummary {
            found: first.found,
            presence: Presence::FOLDED,
            paths: 0,
            ..FileSummary::new(path, FileKind::Regular)
        };
        let places = gone::fold(
            &mut self.all,
            &moves,
            |file| &file.path,
            new,
            |sum, file| {
                // A name that only a rename gave, or only a late request, was never counted as a file.
                let counts = file.calls() > 0 || file.faults.is_some();
                sum.paths = sum.paths.saturating_add(if counts { file.paths } else { 0 });
                sum.merge(file);
            },
        );
        self.watcher.renumber(&places);
        Some(Folded { paths, places })
    }

    /// The files that exist and the things without a path, each with the longest time first.
    pub(super) fn finish(self) -> (Vec<FileSummary>, Vec<FileSummary>) {
        let mut files = self.all;
        files.retain(FileSummary::is_listed);
        files.sort_unstable_by(|a, b| {
            let weight = |file: &FileSummary| {
                (file.time(), file.bytes_read.saturating_add(file.bytes_written), file.calls())
            };
            weight(b).cmp(&weight(a)).then_with(|| a.path.cmp(&b.path))
        });
        let is_unnamed =
            |file: &mut FileSummary| !file.path.starts_with(b"/") && !file.kind.is_storage();
        let unnamed = files.extract_if(.., is_unnamed).collect();
        (files, unnamed)
    }
}
