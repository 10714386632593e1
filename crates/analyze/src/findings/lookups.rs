//! Storms of failed lookups.

use super::counters::Period;
use super::kinds;
use super::processes::Processes;
use super::rank::{Candidate, Verdict};
use crate::{Access, FileSummary, Tally};
use foldhash::HashMap;
use iotape_model::units::{count, counted};
use iotape_model::{Thread, escape, path};
use std::cmp::Reverse;

#[derive(Default)]
pub(super) struct FailedLookups {
    by: Processes,
    during: Period,
}

impl FailedLookups {
    pub(super) fn add(&mut self, thread: &Thread, access: &Access) {
        self.by.add(thread);
        self.during.add(access.start, access.finish);
    }

    /// Only paths that never turn up count: looking before making a file is no waste.
    pub(super) fn storm<'a>(&self, files: &'a [FileSummary]) -> Option<Candidate<'a>> {
        let mut missing: Vec<_> =
            files.iter().filter(|file| !file.found && file.other.count > 0).collect();
        missing.sort_by_key(|file| Reverse(file.other.count));
        let mut all = Tally::default();
        let mut directories: HashMap<&[u8], u64> = HashMap::default();
        for file in &missing {
            all.merge(file.other);
            *directories.entry(path::split(&file.path).0).or_default() += file.other.count;
        }
        let worst = missing.first()?;
        let (path, most) = if worst.other.count * 2 >= all.count && !worst.is_folded() {
            (&worst.path[..], format!("{} were of this path", count(worst.other.count)))
        } else {
            let most = |file: &&&FileSummary| Reverse(directories[path::split(&file.path).0]);
            let example = missing.iter().min_by_key(most)?;
            let (directory, name) = path::split(&example.path);
            let mut most = format!("{} were in this directory", count(directories[directory]));
            if !example.is_folded() {
                most += &format!(", such as {}", escape(name));
            }
            (directory, most)
        };
        let paths = missing.iter().map(|file| u64::from(file.paths)).sum();
        let (calls, paths) = (counted(all.count, "lookup"), counted(paths, "missing path"));
        let evidence = format!("{calls} of {paths} failed; {most}.");
        Some(Candidate {
            kind: &kinds::FAILED_LOOKUPS,
            verdict: Verdict { calls: all, who: self.by.leaders(), during: self.during, evidence },
            path: path.into(),
            pattern: None,
            paths: missing.iter().map(|file| &file.path).collect(),
        })
    }
}
