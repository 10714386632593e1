//! Which calls are not issued, and why.

use super::Builder;
use iotape_model::constants::*;
use iotape_model::{
    Action, CallOp, Errno, Field, FileKind, Named, OpenFile, Outcome, Placed, Subject, Sys, Text,
    names_root_marker,
};

/// No longer path is replayed.
const LONGEST_PATH: usize = 1 << 15;

macro_rules! reasons {
    ($($reason:ident $name:literal,)*) => {
        /// Why a call is not replayed. Its recorded time is kept.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Skip { $(#[doc = $name] $reason,)* }

        impl Skip {
            pub(crate) const ALL: &[Skip] = &[$(Skip::$reason),*];

            /// Its key in a report's `skipped`.
            pub fn name(self) -> &'static str {
                [$($name),*][self as usize]
            }
        }
    };
}

reasons! {
    Pipe "pipe", Socket "socket", Terminal "terminal", CharDevice "character-device", Proc "procfs",
    Sys "sysfs", Anonymous "anonymous", Unknown "unknown-descriptor", NoFile "no-file",
    Interrupted "interrupted", User "depends-on-user", Mounts "depends-on-mounts",
    Unsupported "unsupported", Device "device-write", Outside "outside-only", Ignored "ignored",
    Unselected "unselected", LiveFile "live-file", Limits "depends-on-limits",
    Injected "injected", Unlinked "unlinked", SharedSync "shared-sync",
}

fn by_kind(kind: FileKind) -> Result<(), Skip> {
    Err(match kind {
        FileKind::Regular | FileKind::Directory | FileKind::Symlink | FileKind::BlockDevice => {
            return Ok(());
        }
        FileKind::CharDevice => Skip::CharDevice,
        FileKind::Terminal => Skip::Terminal,
        FileKind::Pipe => Skip::Pipe,
        FileKind::Socket => Skip::Socket,
        FileKind::Proc => Skip::Proc,
        FileKind::Sys => Skip::Sys,
        FileKind::Anonymous => Skip::Anonymous,
        FileKind::Unknown => Skip::Unknown,
    })
}

fn has_stand_in(sys: Sys) -> bool {
    use Sys::*;
    matches!(
        sys,
        NameToHandleAt
            | Cachestat
            | FileGetattr
            | FileSetattr
            | OpenTree
            | OpenTreeAttr
            | IoctlDiscard
            | IoctlZeroout
    )
}

impl Builder<'_> {
    /// Whether a call that is no async request or ring call is issued.
    #[inline]
    pub(super) fn admit(&mut self, op: &CallOp) -> Result<(), Skip> {
        if op.call.get(Field::Injected).is_some() {
            return Err(Skip::Injected);
        }
        self.admit_subjects(op)?;
        // A link that the trace does not own up to could lead any such spelling to the marker.
        if op.call.texts().iter().any(|(_, text)| names_root_marker(text)) {
            return Err(Skip::Ignored);
        }
        match op.call.outcome {
            Outcome::Unknown => return Err(Skip::Interrupted),
            Outcome::Failed(Some(errno)) => admit_failure(op, errno)?,
            _ => {}
        }
        admit_arguments(op)
    }

    #[inline]
    fn admit_subjects(&mut self, op: &CallOp) -> Result<(), Skip> {
        match (op.read, op.write) {
            (Some(read), None) => return self.admit_open(read.file),
            (None, Some(write)) => return self.admit_write(write.file),
            (Some(read), Some(write)) => {
                return self.admit_write(write.file).or_else(|_| self.admit_open(read.file));
            }
            (None, None) => {}
        }
        match op.call.action() {
            Action::Pipe => Err(Skip::Pipe),
            Action::Socket | Action::Socketcall | Action::Connect => Err(Skip::Socket),
            Action::Bind if op.first.named.is_none() => Err(Skip::Socket),
            Action::AnonymousFd => Err(Skip::Anonymous),
            Action::Sync if op.call.sys == Sys::Sync => Ok(()),
            Action::CloseRange
            | Action::Getcwd
            | Action::Umask
            | Action::Clone
            | Action::Unshare
            | Action::Exec
            | Action::Exit
            | Action::Wait
            | Action::Sleep
            | Action::Other => Err(Skip::NoFile),
            Action::Map if op.call.has_flag(MAP_ANONYMOUS) => Err(Skip::NoFile),
            Action::Open => {
                if let Some(file) = op.opened {
                    self.admit_open(file)?;
                }
                op.first.named.map_or(Ok(()), |named| by_kind(named.kind))?;
                self.admit_subject(op, op.first)
            }
            Action::Link | Action::Rename => {
                self.admit_subject(op, op.first)?;
                let new = op.second.named.ok_or(Skip::Unsupported)?;
                self.admit_name(new)
            }
            Action::Truncate | Action::Fallocate if op.first.named.is_none() => {
                self.admit_write(op.first.open.ok_or(Skip::Unknown)?)
            }
            _ => self.admit_subject(op, op.first),
        }
    }

    fn admit_subject(&mut self, op: &CallOp, subject: Subject) -> Result<(), Skip> {
        match (subject.named, subject.open) {
            (Some(named), _) => self.admit_name(named),
            (None, Some(_)) if op.call.outcome.errno() == Some(Errno::ENOENT) => Err(Skip::NoFile),
            (None, Some(open)) => self.admit_open(open),
            (None, None) if op.call.get(Field::Fd).is_some_and(|fd| fd != AT_FDCWD) => {
                Err(Skip::Unknown)
            }
            (None, None) => Err(Skip::NoFile),
        }
    }

    /// A named pipe or socket is not opened, but its name is in the file system like any other.
    fn admit_name(&self, named: &Named) -> Result<(), Skip> {
        if !matches!(named.kind, FileKind::Pipe | FileKind::Socket) || named.via.is_some() {
            by_kind(named.kind)?;
        }
        self.admit_path(&named.path)
    }

    pub(super) fn admit_path(&self, path: &[u8]) -> Result<(), Skip> {
        if !path.starts_with(b"/") {
            return Err(Skip::Unknown);
        }
        // The kernel would take a path that is cut short for another.
        if path.contains(&0) || path.len() > LONGEST_PATH {
            return Err(Skip::Unsupported);
        }
        match self.settings.map.place(path) {
            Placed::Ignored => Err(Skip::Ignored),
            Placed::Outside => Err(Skip::Outside),
            Placed::Same | Placed::Moved(_) => Ok(()),
        }
    }

    #[inline]
    pub(super) fn admit_open(&mut self, file: &OpenFile) -> Result<(), Skip> {
        by_kind(file.kind)?;
        if self.opens.contains_key(&file.id) {
            return Ok(());
        }
        // Its path may be another file's now, and only a root has a stand-in for it.
        if file.unlinked && self.settings.in_place {
            return Err(Skip::Unlinked);
        }
        if let Some(&reason) = self.left_out.get(&file.id) {
            return Err(reason);
        }
        self.admit_path(&file.path).inspect_err(|&reason| _ = self.left_out.insert(file.id, reason))
    }

    #[inline]
    pub(super) fn admit_write(&mut self, file: &OpenFile) -> Result<(), Skip> {
        self.admit_open(file)?;
        if self.is_real_device(file.kind) { Err(Skip::Device) } else { Ok(()) }
    }
}

/// Whether the cause of a failure is one that a replay has too. If not, the call would succeed.
pub fn admit_failure(op: &CallOp, errno: Errno) -> Result<(), Skip> {
    use Action::*;
    Err(match (errno, op.call.action()) {
        _ if errno.is_interruption() => Skip::Interrupted,
        // A lock that is held elsewhere can be refused with either error.
        (Errno::EACCES, Fcntl) => return Ok(()),
        (Errno::EACCES | Errno::EPERM, _) => Skip::User,
        // A root is one file system, and maybe of another kind.
        (Errno::EXDEV | Errno::EROFS | Errno::EBUSY | Errno::EOPNOTSUPP | Errno::EMLINK, _)
        | (Errno::EINVAL | Errno::EOVERFLOW, Copy)
        | (Errno::ENOSPC, SetAttribute) => Skip::Mounts,
        (
            Errno::EMFILE
            | Errno::ENFILE
            | Errno::ENOMEM
            | Errno::EFBIG
            | Errno::ENOLCK
            | Errno::ENOBUFS,
            _,
        ) => Skip::Limits,
        // A replay's locks never block.
        (Errno::EFAULT | Errno::ENOSYS | Errno::ETXTBSY | Errno::EDEADLK, _) => Skip::Unsupported,
        (Errno::ENOENT | Errno::ENOTDIR, _) => return Ok(()),
        // Their replay is another call, which fails only for want of the file.
        _ if has_stand_in(op.call.sys) => Skip::Unsupported,
        // These are given all that the program gave them.
        (Errno::EINVAL, Readlink | Seek | Truncate | Remove)
        | (Errno::ENODEV | Errno::EBADF, Map) => return Ok(()),
        (Errno::EINVAL, Rename) if op.call.get(Field::Flags).unwrap_or(0) == 0 => return Ok(()),
        // The others may have failed on a buffer, an address or a flag that is not kept.
        (Errno::EINVAL | Errno::E2BIG, _) | (Errno::ERANGE, SetAttribute) | (_, Map) => {
            Skip::Unsupported
        }
        _ => return Ok(()),
    })
}

/// Whether a call that was skipped for its user's sake took a replayed file's storage the time of a
/// change of attributes.
pub fn changes_attributes(op: &CallOp) -> bool {
    matches!(op.call.action(), Action::Chown | Action::SetAttribute)
        && op.call.outcome.value().is_some()
}

#[inline]
fn admit_arguments(op: &CallOp) -> Result<(), Skip> {
    let (call, command) = (op.call, op.call.get(Field::Command));
    let supported = match call.action() {
        Action::Read | Action::Write => {
            op.read.or(op.write).is_some() && call.outcome.errno() != Some(Errno::ENOTSOCK)
        }
        Action::Copy => op.read.or(op.write).is_some(),
        Action::Chown | Action::Chroot => return Err(Skip::User),
        Action::GetAttribute | Action::SetAttribute | Action::RemoveAttribute => {
            let name = call.text(Text::Attribute).ok_or(Skip::Unsupported)?;
            let absent = call.action() == Action::GetAttribute
                && call.outcome.errno() == Some(Errno::ENODATA);
            if !name.starts_with(b"user.") && !absent {
                return Err(Skip::User);
            }
            true
        }
        Action::Mknod if call.get(Field::Mode).is_some_and(|mode| mode & S_IFMT == S_IFCHR) => {
            return Err(Skip::CharDevice);
        }
        Action::Chmod if op.first.file().is_some_and(|(path, _)| **path == *b"/") => {
            return Err(Skip::User);
        }
        Action::Symlink => call.text(Text::Target).is_some(),
        Action::Truncate | Action::Fallocate => call.get(Field::Count).is_some(),
        Action::Rename => !call.has_flag(RENAME_WHITEOUT),
        Action::Bind => !call.outcome.failed(),
        Action::Dup | Action::Close | Action::Remap => !call.outcome.failed(),
        Action::Ioctl => {
            matches!(command, Some(TCGETS | TIOCGWINSZ | TIOCGPGRP | FIOCLEX | FIONCLEX))
        }
        Action::Fcntl => match command {
            Some(F_GETFD | F_SETFD | F_GETFL | F_SETFL) => true,
            Some(F_DUPFD | F_DUPFD_CLOEXEC) => !call.outcome.failed(),
            _ => call.is_record_lock() && call.get(Field::Value).is_some(),
        },
        Action::AdviseMap => command.is_some_and(|advice| {
            (MADV_NORMAL..=MADV_DONTNEED).contains(&advice)
                || (MADV_COLD..=MADV_POPULATE_READ).contains(&advice)
        }),
        Action::Vmsplice | Action::AsyncSetup | Action::AsyncControl | Action::AsyncEnter => false,
        _ => true,
    };
    if supported { Ok(()) } else { Err(Skip::Unsupported) }
}
