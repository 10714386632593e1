//! Storms of failed lookups.

use super::habits::Who;
use super::kinds;
use super::rank::Suspicion;
use crate::{FileSummary, Tally};
use foldhash::HashMap;
use iotape_model::units::{count, counted};
use iotape_model::{Bytes, Thread, escape, path};
use std::cmp::Reverse;

/// The failed lookups by program name, since no one process of a build has many.
#[derive(Default)]
pub(super) struct Seekers(HashMap<Option<Bytes>, (u64, Who)>);

impl Seekers {
    pub(super) fn add(&mut self, thread: &Thread) {
        let (lookups, who) = self.0.entry(thread.name.clone()).or_default();
        *lookups += 1;
        who.vote(thread);
    }

    pub(super) fn storm(&self, files: &[FileSummary]) -> Option<Suspicion> {
        storm(files, &self.0.values().max_by_key(|(lookups, who)| (*lookups, who.pid))?.1)
    }
}

/// Only paths that never turn up count: looking before making a file is no waste.
fn storm(files: &[FileSummary], who: &Who) -> Option<Suspicion> {
    let missing = files.iter().filter(|file| !file.found && file.other.count > 0);
    let (mut all, mut paths) = (Tally::default(), 0);
    let mut folders: HashMap<&[u8], u64> = HashMap::default();
    for file in missing.clone() {
        all.merge(file.other);
        paths += 1;
        *folders.entry(path::split(&file.path).0).or_default() += file.other.count;
    }
    let file = missing.max_by_key(|file| file.other.count)?;
    let (path, most) = if file.other.count * 2 >= all.count {
        (&file.path[..], format!("{} were of this path", count(file.other.count)))
    } else {
        let (folder, calls) =
            folders.into_iter().min_by_key(|&(path, calls)| (Reverse(calls), path))?;
        (
            folder,
            format!("{} were in this folder, such as {}", count(calls), example(files, folder)),
        )
    };
    let (calls, paths) = (counted(all.count, "lookup"), counted(paths, "missing path"));
    let evidence = format!("{calls} of {paths} failed; {most}.");
    let (kind, who) = (&kinds::FAILED_LOOKUPS, who.clone());
    Some(Suspicion { kind, path: path.into(), who, calls: all, evidence })
}

fn example(files: &[FileSummary], folder: &[u8]) -> String {
    let mut missing = files.iter().filter(|file| !file.found).map(|file| path::split(&file.path));
    escape(missing.find(|split| split.0 == folder).unwrap_or_default().1).to_string()
}
