//! Notes the files that patterns can be about: those that several threads sync, and those that
//! the user names.

use crate::CallClass;
use crate::patterns::{Assumption, NamedFiles};
use foldhash::HashMap;
use iotape_model::{CallOp, FileId, Glob, ThreadId};

#[derive(Default)]
pub struct SyncedFiles<'a> {
    /// Each with whether it has matched a file.
    pub assumptions: Vec<(Assumption, &'a Glob, bool)>,
    /// The first thread that synced each file that still exists.
    first: HashMap<FileId, ThreadId>,
    pub named: NamedFiles,
}

impl SyncedFiles<'_> {
    /// Notes a replayed call on `file`.
    #[inline]
    pub fn note(&mut self, op: &CallOp, file: Option<FileId>) {
        let class = CallClass::of(op.call.sys);
        if class != CallClass::Sync && (self.assumptions.is_empty() || class == CallClass::Other) {
            return;
        }
        let (Some(file), Some((path, _))) = (file, op.file()) else { return };
        if !self.named.assumed.contains_key(&file) {
            for (assumption, _, is_used) in
                self.assumptions.iter_mut().filter(|it| it.1.matches(path))
            {
                *is_used = true;
                self.named.assumed.insert(file, *assumption);
            }
        }
        if class == CallClass::Sync
            && *self.first.entry(file).or_insert(op.thread.id) != op.thread.id
            && self.named.paths.len() < NamedFiles::MOST_PATHS
        {
            self.named.paths.entry(file).or_insert_with(|| path.clone());
        }
    }

    pub fn forget(&mut self, file: FileId) {
        self.first.remove(&file);
    }
}
