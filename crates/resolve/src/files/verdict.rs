//! Reads what a call's flags and outcome say about the paths that it names.

use crate::Alteration;
use crate::names::Trust;
use iotape_model::constants::*;
use iotape_model::{Action, Call, Errno, Field, FileKind, Outcome, Sys};

/// What an outcome shows of the path that a call names first.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    /// The call succeeded.
    Done,
    /// It failed on something that is there, of this kind if the error tells.
    There(Option<FileKind>),
    /// Something on the way is missing.
    Missing,
    /// Something on the way is no directory.
    NotDirectory,
    /// It failed, in a format that keeps no errors.
    Failed,
    /// Nothing.
    Silent,
}

impl Verdict {
    pub fn of(call: &Call) -> Verdict {
        use Action::*;
        let errno = match call.outcome {
            Outcome::Returned(_) => return Verdict::Done,
            Outcome::Failed(Some(errno)) => errno,
            Outcome::Failed(None) => return Verdict::Failed,
            Outcome::Unknown => return Verdict::Silent,
        };
        match (errno, call.action()) {
            (Errno::ENOENT, _) => Verdict::Missing,
            (Errno::ENOTDIR, _) => Verdict::NotDirectory,
            (Errno::EISDIR, Open | Remove | Truncate) if !creates(call) => {
                Verdict::There(Some(FileKind::Directory))
            }
            // It would have moved a directory into itself.
            (Errno::EINVAL, Rename) if call.get(Field::Flags).unwrap_or(0) == 0 => {
                Verdict::There(Some(FileKind::Directory))
            }
            (Errno::ENOTEMPTY, Remove) => Verdict::There(Some(FileKind::Directory)),
            (Errno::ELOOP, Open) if call.has_flag(O_NOFOLLOW) => {
                Verdict::There(Some(FileKind::Symlink))
            }
            (Errno::ECONNREFUSED, Connect) | (Errno::EADDRINUSE, Bind) => Verdict::There(None),
            (Errno::EINVAL, Readlink)
            | (Errno::EACCES, Access | Exec)
            | (Errno::EEXIST | Errno::EISDIR | Errno::ENOTEMPTY | Errno::EXDEV, _)
            | (Errno::ENODATA | Errno::ERANGE | Errno::ETXTBSY | Errno::ENOEXEC, _)
            | (Errno::EOPNOTSUPP, GetAttribute | SetAttribute | ListAttributes | Chmod) => {
                Verdict::There(None)
            }
            _ => Verdict::Silent,
        }
    }

    /// What it says of the directories on the way to the first path.
    pub fn trust(self, call: &Call) -> Trust {
        match self {
            // These can also come of a directory on the way.
            Verdict::There(_) if call.outcome.errno() == Some(Errno::EACCES) => Trust::Unknown,
            Verdict::Done | Verdict::There(_) => Trust::Reached,
            Verdict::Missing => Trust::Missing,
            Verdict::NotDirectory => Trust::NotDirectory,
            _ => Trust::Unknown,
        }
    }
}

pub fn open_flags(call: &Call) -> Option<i64> {
    match call.sys {
        Sys::Creat => Some(O_CREAT | O_WRONLY | O_TRUNC),
        _ => call.get(Field::Flags),
    }
}

/// Whether the call makes its first path if that is free.
pub fn creates(call: &Call) -> bool {
    match call.action() {
        Action::Open => open_flags(call).is_some_and(|flags| flags & (O_CREAT | O_PATH) == O_CREAT),
        Action::Mkdir | Action::Mknod | Action::Symlink | Action::Bind => true,
        _ => false,
    }
}

/// Whether the call follows a link at the end of its first path.
pub fn follows(call: &Call, spelling: &[u8]) -> bool {
    use Action::*;
    let asks = match (call.action(), call.sys) {
        (Mkdir | Mknod | Symlink | Bind | Remove | Rename, _) => return false,
        (Open, _) if creates(call) && call.has_flag(O_EXCL) => return false,
        (Open, _) => !call.has_flag(O_NOFOLLOW),
        (Link, _) => call.has_flag(AT_SYMLINK_FOLLOW),
        (Readlink, _)
        | (_, Sys::Lstat | Sys::Lstat64 | Sys::Lchown | Sys::Lchown32)
        | (_, Sys::Lgetxattr | Sys::Lsetxattr | Sys::Llistxattr | Sys::Lremovexattr) => false,
        _ => !call.has_flag(AT_SYMLINK_NOFOLLOW),
    };
    asks || spelling.ends_with(b"/")
}

/// Whether the call can succeed only on a directory.
pub fn wants_directory(call: &Call, spelling: &[u8]) -> bool {
    spelling.ends_with(b"/")
        || match call.action() {
            Action::Open => call.has_flag(O_DIRECTORY),
            Action::Remove => call.sys == Sys::Rmdir || call.has_flag(AT_REMOVEDIR),
            Action::Chdir | Action::Chroot => true,
            _ => false,
        }
}

/// Whether the outcome shows that the file at the call's first path is no directory.
pub fn shows_no_directory(call: &Call, spelling: &[u8]) -> bool {
    match (call.action(), call.outcome) {
        (Action::Rename, outcome) => outcome.errno() == Some(Errno::EISDIR),
        (Action::Remove | Action::Link | Action::Truncate | Action::Exec, Outcome::Returned(_)) => {
            !wants_directory(call, spelling)
        }
        (Action::Open, Outcome::Returned(_)) => open_flags(call).is_some_and(|flags| {
            flags & (O_PATH | O_DIRECTORY) == 0 && flags & (O_ACCMODE | O_CREAT) != 0
        }),
        _ => false,
    }
}

/// What the call could do to its first file, were it to succeed.
pub fn alteration(call: &Call) -> Option<Alteration> {
    use Action::*;
    match call.action() {
        Open if open_flags(call)? & O_TRUNC != 0 => Some(Alteration::Truncate),
        Truncate => Some(Alteration::Truncate),
        Fallocate => Some(Alteration::Overwrite),
        Remove => Some(Alteration::Remove),
        Rename => Some(Alteration::Rename),
        // A new name is a way to write to the file later.
        Link | Chmod | Utimes | SetAttribute | RemoveAttribute => Some(Alteration::Change),
        _ => None,
    }
}

/// Whether the call makes its first path if nothing is there.
pub fn may_create(call: &Call) -> bool {
    match call.action() {
        Action::Open => open_flags(call).is_some_and(|flags| flags & O_CREAT != 0),
        action => matches!(action, Action::Mkdir | Action::Mknod | Action::Bind | Action::Symlink),
    }
}

/// Whether a replay issues the call on a thing of this kind. It writes to neither `/dev/null` nor
/// `/proc`, but it does remove and rename pipes and sockets.
pub fn may_reach(call: &Call, kind: FileKind) -> bool {
    kind.is_storage()
        || matches!(kind, FileKind::Pipe | FileKind::Socket)
        || call.action() != Action::Open
}
