//! What a trace may use and a target may lack.

use crate::DirectUse;
use crate::prepare::root;
use foldhash::HashMap;
use iotape_model::constants::*;
use iotape_model::{Action, Field, FileId, FileKind, OpenId, Operation, PathMap};
use std::collections::BTreeSet;
use std::path::Path;

/// Something for which a replay can do the nearest thing.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Feature {
    TransferFlags,
    Clone,
    RenameFlags,
    NamelessFile,
    LockWithoutAccess,
    RemovedOpenFile,
}

impl Feature {
    /// Says what is lacking, and what is done instead.
    pub fn substitute(self) -> &'static str {
        match self {
            Self::TransferFlags => {
                "the target lacks RWF_DONTCACHE, RWF_ATOMIC or RWF_NOWAIT, so reads and writes are made without the flag"
            }
            Self::Clone => "the target refuses FICLONE, so the bytes of each clone are copied",
            Self::RenameFlags => {
                "the target lacks RENAME_NOREPLACE and RENAME_EXCHANGE, so plain renames stand in for them"
            }
            Self::NamelessFile => {
                "the target lacks O_TMPFILE, so such a file is made with a name and unlinked, and a link to it is a copy"
            }
            Self::LockWithoutAccess => {
                "the target has no exclusive flock on a read-only descriptor, nor a shared one on a write-only descriptor, so the file is opened again for the lock"
            }
            Self::RemovedOpenFile => {
                "the target keeps a removed file as .nfs* while it is open (a silly rename), so an rmdir of its directory is left undone"
            }
        }
    }
}

/// Finds which of the things that NFS lacks a trace uses, and what it asks of direct I/O.
#[derive(Default)]
pub struct FeatureUse {
    /// How its direct I/O is aligned.
    pub direct: DirectUse,
    used: BTreeSet<Feature>,
    /// The open files, and the directory from which each was removed.
    open: HashMap<FileId, (Vec<OpenId>, Option<FileId>)>,
}

impl FeatureUse {
    /// Takes the next operation.
    pub fn see(&mut self, operation: &Operation, map: &PathMap) {
        let op = match *operation {
            Operation::Call(op) if !op.call.outcome.failed() => op,
            Operation::Release { file, .. } => {
                let opens = self.open.get_mut(&file.file).map(|(opens, _)| opens);
                if opens.is_some_and(|opens| {
                    opens.extract_if(.., |id| *id == file.id).count() > 0 && opens.is_empty()
                }) {
                    self.open.remove(&file.file);
                }
                return;
            }
            _ => return,
        };
        self.direct.see(op);
        if let Some(file) = op.opened {
            self.open.entry(file.file).or_default().0.push(file.id);
        }
        let (flags, named) =
            (op.call.get(Field::Flags).unwrap_or(0), op.first.named.and_then(|named| named.file));
        let access = op.first.open.and_then(|file| file.flags).map(|flags| flags & O_ACCMODE);
        let feature =
            match (op.call.action(), op.call.get(Field::Command).map(|how| how & !LOCK_NB), access)
            {
                (Action::Rename, ..) if flags != 0 => Feature::RenameFlags,
                (Action::Open, ..) if flags & O_TMPFILE == O_TMPFILE => Feature::NamelessFile,
                (Action::Flock, Some(LOCK_EX), Some(O_RDONLY))
                | (Action::Flock, Some(LOCK_SH), Some(O_WRONLY)) => Feature::LockWithoutAccess,
                (Action::Remove, ..)
                    if op.first.named.is_some_and(|named| named.kind == FileKind::Directory) =>
                {
                    if !self.open.values().any(|&(_, from)| from.is_some() && from == named) {
                        return;
                    }
                    Feature::RemovedOpenFile
                }
                (Action::Remove, ..) => {
                    if let Some((_, from)) = named.and_then(|file| self.open.get_mut(&file)) {
                        *from = op.entries.last().map(|entry| entry.directory);
                    }
                    return;
                }
                _ => return,
            };
        if op.first.file().is_some_and(|(path, _)| map.apply(path).is_some()) {
            self.used.insert(feature);
        }
    }

    /// What the file system of `root` lacks of those, and what a replay does instead.
    pub fn lacking(&self, root: &Path) -> Vec<&'static str> {
        let found =
            root::nearest(root).ok().and_then(|directory| rustix::fs::fstatfs(directory).ok());
        let is_nfs = found.is_some_and(|found| found.f_type == rustix::fs::NFS_SUPER_MAGIC);
        self.used.iter().filter(|_| is_nfs).map(|feature| feature.substitute()).collect()
    }
}
