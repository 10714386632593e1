//! The per-path figures, laid out so that a million paths stay small.

use super::{FileSummary, Tally};
use crate::findings::Watcher;
use crate::visit::{Deed, Visit};
use iotape_model::{Action, Bytes, FileKind, Nanos, Thread};

#[derive(Default)]
pub(super) struct Files {
    pub(super) all: Vec<FileSummary>,
    pub(super) watcher: Watcher,
}

impl Files {
    pub(super) fn add(&mut self, path: &Bytes, kind: FileKind) {
        self.all.push(FileSummary::new(path, kind));
    }

    /// Takes a visit to the file at `index`, which showed it to be of `kind`.
    #[inline]
    pub(super) fn take(&mut self, index: usize, kind: FileKind, thread: &Thread, visit: &Visit) {
        let (file, time) = (&mut self.all[index], visit.time());
        // A named path counts as a regular file until the trace shows better.
        if kind != FileKind::Regular {
            file.kind = kind;
        }
        match &visit.deed {
            Deed::Moved(moved) => {
                let (calls, bytes) = match moved.write {
                    true => (&mut file.writes, &mut file.bytes_written),
                    false => (&mut file.reads, &mut file.bytes_read),
                };
                calls.add(time);
                *bytes = bytes.saturating_add(moved.bytes);
                file.slowest = file.slowest.max(time);
                file.found = true;
                self.watcher.transfer((index, file), thread, visit, moved);
            }
            Deed::Other(other) => {
                match visit.sys.action() {
                    Action::Sync if !other.failed => file.syncs.add(time),
                    _ => file.other.add(time),
                }
                file.errors = file.errors.saturating_add(other.failed.into());
                file.slowest = file.slowest.max(time);
                file.found |= !other.missing;
                self.watcher.other_call((index, file), thread, visit, other);
            }
            Deed::Replaced { failed } => {
                self.watcher.replaced(file);
                // Those who looked for it before were right to.
                file.found |= !failed;
            }
            &Deed::Fault { write, major, bytes } => {
                file.found = true;
                let faults = file.faults.get_or_insert_default();
                faults.all.add(time);
                faults.major += u64::from(major);
                let sum = if write { &mut faults.bytes_written } else { &mut faults.bytes_read };
                *sum = sum.saturating_add(bytes);
            }
        }
    }

    /// The files that exist and the things without a path, each with the longest time first.
    pub(super) fn finish(self) -> (Vec<FileSummary>, Vec<FileSummary>) {
        let mut files = self.all;
        files.retain(|file| file.found && (file.calls() > 0 || file.faults.is_some()));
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

impl FileSummary {
    fn new(path: &Bytes, kind: FileKind) -> FileSummary {
        FileSummary {
            path: path.clone(),
            kind,
            found: false,
            habits: 0,
            errors: 0,
            reads: Tally::default(),
            writes: Tally::default(),
            syncs: Tally::default(),
            other: Tally::default(),
            bytes_read: 0,
            bytes_written: 0,
            slowest: Nanos::ZERO,
            faults: None,
        }
    }
}
