//! The per-path figures, laid out so that a million paths stay small.

use super::{FileSummary, Tally};
use crate::paths::Paths;
use iotape_model::{Bytes, Fault, FileKind, Nanos};

#[derive(Default)]
pub(super) struct Files {
    paths: Paths,
    pub(super) all: Vec<FileSummary>,
}

impl Files {
    /// The place of `path` in `all`, where it is added if it is new.
    #[inline]
    pub(super) fn index(&mut self, path: &Bytes, kind: FileKind) -> usize {
        let all = &self.all;
        let index = self.paths.index(path, |index| &all[index].path);
        if index == self.all.len() {
            self.all.push(FileSummary::new(path, kind));
        }
        // A named path counts as a regular file until the trace shows better.
        if kind != FileKind::Regular {
            self.all[index].kind = kind;
        }
        index
    }

    /// The files that exist and the things without a path, each with the longest time first.
    pub(super) fn finish(self) -> (Vec<FileSummary>, Vec<FileSummary>) {
        let Files { paths, all: mut files } = self;
        drop(paths);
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

    pub(super) fn add_fault(&mut self, fault: &Fault) {
        self.found = true;
        let faults = self.faults.get_or_insert_default();
        faults.all.add(fault.duration.unwrap_or_default());
        faults.major += u64::from(fault.major == Some(true));
        let bytes = if fault.write { &mut faults.bytes_written } else { &mut faults.bytes_read };
        *bytes = bytes.saturating_add(fault.bytes);
    }
}
