//! Totals for directories, each with everything under it.

use super::FileSummary;
use foldhash::HashMap;
use iotape_model::{FileKind, path};
use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// What was done to a directory and to everything under it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DirectorySummary {
    /// The number of paths that are added up.
    pub paths: u64,
    /// Their sum, under the directory's path.
    pub sum: FileSummary,
}

impl DirectorySummary {
    fn empty(path: &[u8]) -> DirectorySummary {
        DirectorySummary { paths: 0, sum: FileSummary::new(&path.into(), FileKind::Directory) }
    }

    /// The time, or the calls in a trace that has no times.
    fn weight(&self) -> u128 {
        u128::from(self.sum.time().0) + u128::from(self.sum.calls())
    }
}

/// The directories at which the time divides, with the longest time first. One that has two thirds
/// of its time under one subdirectory is left out, since its row would only lead to that one's.
pub(super) fn totals<'a>(files: impl Iterator<Item = &'a FileSummary>) -> Vec<DirectorySummary> {
    // Each with the weight of its heaviest subdirectory.
    let mut open: HashMap<&[u8], (DirectorySummary, u128)> = HashMap::default();
    for file in files.filter(|file| file.path.starts_with(b"/")) {
        let is_directory = file.kind == FileKind::Directory;
        let directory = if is_directory { &file.path } else { path::split(&file.path).0 };
        let (row, _) =
            open.entry(directory).or_insert_with(|| (DirectorySummary::empty(directory), 0));
        row.paths += u64::from(file.paths);
        row.sum.merge(file);
    }
    // A directory's path is longer than its parent's, so it is complete before that is.
    let mut longest: BinaryHeap<_> = open.keys().map(|path| (path.len(), *path)).collect();
    let mut rows = Vec::new();
    while let Some((_, directory)) = longest.pop() {
        let Some((row, heaviest)) = open.remove(directory) else { continue };
        let parent = path::split(directory).0;
        if parent.len() < directory.len() {
            let (above, heaviest) = open.entry(parent).or_insert_with(|| {
                longest.push((parent.len(), parent));
                (DirectorySummary::empty(parent), 0)
            });
            above.paths += row.paths;
            above.sum.merge(&row.sum);
            *heaviest = row.weight().max(*heaviest);
        }
        if heaviest * 3 < row.weight() * 2 {
            rows.push(row);
        }
    }
    rows.reverse();
    rows.sort_by_key(|row| Reverse((row.sum.time(), row.sum.calls())));
    rows
}
