//! The nearest thing to a call that the target's kernel or file system refuses.
//!
//! Those that change names run only under a root: in place, the guard has not judged them.

use super::resolving::Held;
use super::{Issuer, News, call, input, output};
use crate::features::Feature;
use iotape_model::constants::*;
use iotape_model::{Errno, Outcome, Sys};
use iotape_workload::{Call, FileOp, Op, PathArgument, PathOp, Slot};
use rustix::fs::{Dir, FileType, Mode, OFlags};
use std::ffi::{CStr, CString};
use std::os::fd::{AsFd, BorrowedFd};

/// The flags of a read or write that say how it should be done, and not what it does.
const HINTS: i64 = RWF_HIPRI | RWF_NOWAIT | RWF_ATOMIC | RWF_DONTCACHE;

impl Issuer<'_> {
    /// Gives the result of what stands in for a call that failed with `result`, or else that.
    #[cold]
    pub(super) fn substitute(&mut self, node: &Call, result: i64) -> i64 {
        let (Outcome::Failed(Some(errno)), has_root) =
            (Outcome::from_kernel(result), self.finder.resolution.roots.main.is_some())
        else {
            return result;
        };
        if node.recorded.errno() == Some(errno) {
            return result;
        }
        let found = match node.op {
            Op::File { file, op } => self.on_file_instead(node, file, op, errno),
            Op::Path { path, flags, op } if has_root => {
                self.on_path_instead(node, path, flags, op, errno)
            }
            _ => None,
        };
        match found.filter(|&(_, again)| again >= 0 || again == node.recorded_result()) {
            Some((feature, again)) => {
                self.news.push(News::Warning(feature.substitute()));
                again
            }
            None => result,
        }
    }

    fn on_file_instead(
        &mut self,
        node: &Call,
        file: Slot,
        mut op: FileOp,
        errno: Errno,
    ) -> Option<(Feature, i64)> {
        match (&mut op, errno) {
            (FileOp::Read { transfer } | FileOp::Write { transfer }, Errno::EOPNOTSUPP)
                if transfer.flags & HINTS != 0 =>
            {
                transfer.flags &= !HINTS;
                Some((Feature::TransferFlags, self.on_file(node, file, op)))
            }
            (
                &mut FileOp::Copy { offset: Some(from), target, target_offset: Some(to), count },
                _,
            ) if node.sys == Sys::IoctlClone => {
                let (copy, mut done) = (Call { sys: Sys::CopyFileRange, ..*node }, 0);
                loop {
                    let [offset, target_offset] =
                        [from, to].map(|start| Some(start.saturating_add(done)));
                    match self.on_file(
                        &copy,
                        file,
                        FileOp::Copy { offset, target, target_offset, count: count - done as u64 },
                    ) {
                        ..0 => return None,
                        0 => return Some((Feature::Clone, done)),
                        more => done += more,
                    }
                }
            }
            (FileOp::Flock { .. }, Errno::EBADF) if self.slots.rest(file).lock_holder.is_none() => {
                self.on_file(node, file, FileOp::Flock { operation: LOCK_UN });
                let (directory, name) = self.finder.link_to(self.slots.fd(file));
                // SAFETY: the name ends in a zero byte.
                let holder =
                    unsafe { call(Sys::Openat, [directory, input(&*name), O_RDWR | O_CLOEXEC]) };
                self.slots.rest(file).lock_holder = Some(Held(Some(holder).filter(|&fd| fd >= 0)?));
                Some((Feature::LockWithoutAccess, self.on_file(node, file, op)))
            }
            _ => None,
        }
    }

    fn on_path_instead(
        &mut self,
        node: &Call,
        path: PathArgument,
        flags: i64,
        op: PathOp,
        errno: Errno,
    ) -> Option<(Feature, i64)> {
        let rename = |issuer: &mut Self, from, to| {
            issuer
                .on_path(&Call { sys: Sys::Renameat, ..*node }, from, 0, PathOp::Rename { to })
                .ok()
                .filter(|&result| result == 0)
        };
        match (op, errno) {
            // The kernel asks the file system only once it has found nothing at the new name.
            (PathOp::Rename { to }, Errno::EINVAL) if flags == RENAME_NOREPLACE => {
                Some((Feature::RenameFlags, rename(self, path, to)?))
            }
            (PathOp::Rename { to }, Errno::EINVAL) if flags == RENAME_EXCHANGE => {
                let text = &with_suffix(to.text, ".iotape")?;
                let aside = PathArgument { text, ..to };
                rename(self, to, aside)?;
                let moved = rename(self, path, to);
                rename(self, aside, if moved.is_some() { path } else { to })?;
                Some((Feature::RenameFlags, moved?))
            }
            (PathOp::Open { into, .. }, Errno::EOPNOTSUPP) if flags & O_TMPFILE == O_TMPFILE => {
                let text = &with_suffix(path.text, &format!("/.iotape-{}", into.0))?;
                let named = PathArgument { text, ..path };
                let opened =
                    self.on_path(node, named, flags & !O_TMPFILE | O_CREAT | O_EXCL, op).ok()?;
                _ = self.on_path(&Call { sys: Sys::Unlinkat, ..*node }, named, 0, PathOp::Remove);
                Some((Feature::NamelessFile, opened))
            }
            // Only a file that never had a name can be given one while it has none.
            (PathOp::Link { to }, Errno::ENOENT) if path.text.is_empty() => {
                let source = self.slots.fd(path.base);
                let made = self.finder.open(
                    self.given(to),
                    O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                    0o644,
                );
                let (target, mut offset) = (Held(Some(made).filter(|&fd| fd >= 0)?), 0i64);
                // SAFETY: the kernel writes one word to `offset`.
                while unsafe {
                    call(Sys::Sendfile, [target.0, source, output(&mut offset), 1 << 30])
                } > 0
                {}
                Some((Feature::NamelessFile, 0))
            }
            (PathOp::Remove, Errno::ENOTEMPTY) => {
                let directory = self.finder.file(self.given(path), false).ok()?;
                // SAFETY: `directory` keeps the descriptor open.
                let parent = unsafe { BorrowedFd::borrow_raw(directory.0 as i32) };
                (count_removed_files(parent, c".")? > 0).then_some((Feature::RemovedOpenFile, 0))
            }
            _ => None,
        }
    }
}

fn with_suffix(path: &CStr, suffix: &str) -> Option<CString> {
    CString::new([path.to_bytes(), suffix.as_bytes()].concat()).ok()
}

/// The files under a directory that NFS has renamed because they were removed while open, if it
/// holds nothing but those and directories that hold some.
fn count_removed_files(parent: BorrowedFd, name: &CStr) -> Option<usize> {
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let directory = rustix::fs::openat(parent, name, flags, Mode::empty()).ok()?;
    let counts = Dir::read_from(&directory).ok()?.map(|entry| {
        let entry = entry.ok()?;
        match entry.file_name().to_bytes() {
            b"." | b".." => Some(0),
            name if name.starts_with(b".nfs") && entry.file_type() != FileType::Directory => {
                Some(1)
            }
            _ => {
                count_removed_files(directory.as_fd(), entry.file_name()).filter(|&count| count > 0)
            }
        }
    });
    counts.sum()
}
