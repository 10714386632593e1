//! Operations: what events meant. They borrow from the resolver, so none allocates.

use crate::{
    BlockRequest, Bytes, Call, Device, Fault, Fd, FileId, KernelWait, Lookup, Mount, Nanos, OpenId,
    Pid, ProcessId, ThreadId, Tid, Wait,
};

/// What an event meant. Operations come in the order of their events, except that a resolver which
/// infers the starting tree puts overlapping calls on one name in the order that their outcomes show.
#[derive(Clone, Copy, Debug)]
pub enum Operation<'a> {
    /// A call or async request that finished.
    Call(&'a CallOp<'a>),
    /// A call that has not returned yet; its `finish` is now.
    Pending(&'a CallOp<'a>),
    /// An async request at its submission. It comes again as a `Call`, with the same `serial`.
    Submit(&'a CallOp<'a>),
    /// A fault on a file mapping.
    Fault {
        /// Who faulted.
        thread: &'a Thread,
        /// When the fault ended.
        time: Nanos,
        /// The mapped file, if the trace shows the mapping.
        file: Option<&'a OpenFile>,
        /// The fault.
        fault: &'a Fault,
    },
    /// The pages that the next call or fault fetched. Only a resolver that infers the starting tree
    /// reports these.
    Fetch(&'a Fetch<'a>),
    /// A dentry lookup, which belongs to the thread's next call.
    Lookup {
        /// Who looked.
        thread: &'a Thread,
        /// When the lookup ended.
        time: Nanos,
        /// The lookup.
        lookup: &'a Lookup,
    },
    /// A block request that is done, or that was still in flight at the end.
    Request(&'a BlockRequest),
    /// A thread starts. It comes before any other operation of the thread.
    Spawn {
        /// The new thread.
        thread: &'a Thread,
        /// The thread that made it, if the trace shows that.
        parent: Option<&'a Thread>,
        /// When.
        time: Nanos,
    },
    /// A thread ends.
    Exit {
        /// The thread.
        thread: &'a Thread,
        /// Whether it was its process's last.
        last: bool,
        /// When.
        time: Nanos,
    },
    /// A thread is on a CPU again.
    Wait {
        /// The thread.
        thread: &'a Thread,
        /// The thread that woke it.
        waker: Option<ThreadId>,
        /// When it ran again.
        time: Nanos,
        /// The wait.
        wait: &'a Wait,
    },
    /// The kernel held a thread up, within the thread's next call.
    KernelWait {
        /// The thread.
        thread: &'a Thread,
        /// When that ended.
        time: Nanos,
        /// How long, and why.
        wait: &'a KernelWait,
    },
    /// A thread, traced or not, has this name from now on.
    Name(Tid, &'a Bytes),
    /// A process, traced or not, is in this cgroup from now on.
    Cgroup(Pid, &'a Bytes),
    /// The last descriptor or mapping of an open file is gone. It follows the close, exec or exit.
    Release {
        /// The thread that let it go.
        thread: &'a Thread,
        /// The open file.
        file: &'a OpenFile,
        /// When.
        time: Nanos,
    },
    /// Something that was not traced changed a file, as the next call's outcome shows. Only a
    /// resolver that infers the starting tree reports these.
    Outside {
        /// The thread whose call showed it.
        thread: &'a Thread,
        /// That call's start.
        time: Nanos,
        /// The change.
        change: &'a Change,
    },
    /// A descriptor that is open at the moment that the resolver was asked to describe.
    Descriptor(&'a HeldDescriptor<'a>),
    /// No later operation has this file, so a view can drop what it keeps for it.
    Forget(FileId),
    /// A mounted file system.
    Mount(&'a Mount),
    /// Events were dropped.
    Lost {
        /// When.
        time: Nanos,
        /// How many.
        count: u64,
    },
    /// A live source has nothing earlier than this to come.
    Tick(Nanos),
}

/// Pages of a file that a call or fault brought into the page cache, readahead included.
#[derive(Clone, Debug)]
pub struct Fetch<'a> {
    /// Who fetched them.
    pub thread: &'a Thread,
    /// Their file.
    pub file: &'a OpenFile,
    /// When the call or fault started.
    pub start: Nanos,
    /// From the first of them to the last. Those between may have been cached.
    pub range: std::ops::Range<u64>,
    /// Whether the trace had had them cached before, so that something must have evicted them. In a
    /// stream of readahead, the range is then the part that lies two windows further on.
    pub again: bool,
}

/// A descriptor of a file on storage, as it is at one moment.
#[derive(Clone, Debug)]
pub struct HeldDescriptor<'a> {
    /// A thread that has it.
    pub thread: &'a Thread,
    /// Its number.
    pub fd: Fd,
    /// Its open file.
    pub file: &'a OpenFile,
    /// What `/proc/PID/fd` would show: the file's latest name, with ` (deleted)` if that is gone.
    pub name: Bytes,
    /// The file's size, if the trace has shown it.
    pub size: Option<u64>,
    /// The open file's position, if the trace has shown it.
    pub position: Option<u64>,
    /// Whether an exec closes it.
    pub close_on_exec: bool,
}

/// A change made behind the program's back.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    /// The absolute path, with links resolved but for the last name.
    pub path: Bytes,
    /// The file that came, went or changed.
    pub file: FileId,
    /// What happened to it.
    pub kind: ChangeKind,
    /// The names on the way to it, as in [`CallOp::entries`]; none if it has no name left.
    pub entries: Vec<EntryUse>,
    /// The open files that lose their path by it, as in [`CallOp::displaced`].
    pub displaced: Vec<OpenFile>,
    /// For a file that has no name left, an open file that can write to it.
    pub through: Option<OpenFile>,
    /// Whether nothing untraced happened, and it only takes back the resolver's guess that writes
    /// at an unknown position made the file longer.
    pub corrects_guess: bool,
}

/// What was done behind the program's back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChangeKind {
    /// It appeared. Later calls show what it is, so the starting tree has that, by file id.
    Made,
    /// It went, with all that was under it.
    Removed,
    /// Its size became this.
    Resized(u64),
}

/// A name in a directory, which a call looked up or changed. It need not have existed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EntryUse {
    /// The same for each use of this name in this directory; ids count up from 0.
    pub id: u64,
    /// The directory.
    pub directory: FileId,
    /// Whether the call made, removed or replaced what the name stands for, or may have.
    pub changed: bool,
}

/// A thread, as it is at one operation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Thread {
    /// Its life.
    pub id: ThreadId,
    /// Its process's life.
    pub process: ProcessId,
    /// The kernel's id for it.
    pub tid: Tid,
    /// The kernel's id for its process; its own id if the trace does not show one.
    pub pid: Pid,
    /// Its name, or that of the program that it runs.
    pub name: Option<Bytes>,
    /// Its file mode creation mask.
    pub umask: Option<u32>,
    /// The path of its process's cgroup, which tells its [`Unit`](crate::Unit).
    pub cgroup: Option<Bytes>,
}

/// What kind of thing a descriptor or a path stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum FileKind {
    /// A regular file, or a named one that the trace shows nothing else of.
    Regular,
    /// A directory.
    Directory,
    /// A symbolic link.
    Symlink,
    /// A block device.
    BlockDevice,
    /// A character device that is not a terminal.
    CharDevice,
    /// A terminal.
    Terminal,
    /// A pipe, named or not.
    Pipe,
    /// A socket.
    Socket,
    /// A file of procfs.
    Proc,
    /// A file of sysfs, or of another kernel file system mounted under it.
    Sys,
    /// An event, timer, ring, memory file or the like, which has no path.
    Anonymous,
    /// A descriptor that the trace neither opens nor describes.
    Unknown,
}

impl FileKind {
    /// Whether calls on it can reach storage.
    #[inline]
    pub fn is_storage(self) -> bool {
        matches!(self, Self::Regular | Self::Directory | Self::Symlink | Self::BlockDevice)
    }

    /// A mode that shows this kind, for a description of a file whose own mode is not known.
    pub fn typical_mode(self) -> Option<i64> {
        use crate::constants::*;
        match self {
            Self::Regular => Some(S_IFREG | 0o644),
            Self::Directory => Some(S_IFDIR | 0o755),
            Self::BlockDevice => Some(S_IFBLK | 0o660),
            Self::CharDevice | Self::Terminal => Some(S_IFCHR | 0o666),
            Self::Pipe => Some(S_IFIFO | 0o600),
            Self::Socket => Some(S_IFSOCK | 0o777),
            _ => None,
        }
    }

    /// Its name in output.
    pub fn name(self) -> &'static str {
        match self {
            Self::Regular => "file",
            Self::Directory => "folder",
            Self::Symlink => "link",
            Self::BlockDevice => "block-device",
            Self::CharDevice => "character-device",
            Self::Terminal => "terminal",
            Self::Pipe => "pipe",
            Self::Socket => "socket",
            Self::Proc => "procfs",
            Self::Sys => "sysfs",
            Self::Anonymous => "anonymous",
            Self::Unknown => "unknown",
        }
    }
}

/// An open file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OpenFile {
    /// This opening of it.
    pub id: OpenId,
    /// The file.
    pub file: FileId,
    /// The absolute path that it had when it was opened, with the links that the trace shows
    /// resolved. A thing without a path has a label that starts with no slash, such as `pipe`.
    pub path: Bytes,
    /// What it is, as far as the trace has shown.
    pub kind: FileKind,
    /// Its open flags, kept up with `F_SETFL`.
    pub flags: Option<i64>,
    /// Its device and inode number.
    pub inode: Option<(Device, u64)>,
    /// Whether it was open before the trace began, or came by a way that the trace does not show.
    pub inherited: bool,
    /// Whether it is inherited, and had lost its path when the trace first showed it.
    pub unlinked: bool,
    /// When it was opened, or first seen.
    pub opened: Nanos,
    /// The bytes of the file that it was last mapped to run.
    pub code: std::ops::Range<u64>,
}

impl OpenFile {
    /// Whether its flags are known, and have this one.
    #[inline]
    pub fn has_flag(&self, flag: i64) -> bool {
        self.flags.is_some_and(|flags| flags & flag != 0)
    }
}

/// A path that a call names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Named {
    /// Absolute, with the links that the call follows and the trace shows resolved.
    pub path: Bytes,
    /// The absolute path of the directory that the spelling starts from, as it is now.
    pub base: Bytes,
    /// The file that it led to, or that the call made.
    pub file: Option<FileId>,
    /// What is, or would be, there.
    pub kind: FileKind,
    /// The open file that the spelling went through, as `/proc/self/fd/3` and `/dev/stdin` do.
    pub via: Option<OpenId>,
    /// Whether the spelling was followed under another root than `/`, as after a `chroot`.
    pub confined: bool,
}

/// One of the things that a call acts on.
#[derive(Clone, Copy, Debug, Default)]
pub struct Subject<'a> {
    /// The open file behind the descriptor or mapped address; for an `*at` call, its directory.
    pub open: Option<&'a OpenFile>,
    /// The path, if the call names one that is not empty.
    pub named: Option<&'a Named>,
}

impl<'a> Subject<'a> {
    /// Its path and kind.
    #[inline]
    pub fn file(&self) -> Option<(&'a Bytes, FileKind)> {
        let named = self.named.map(|named| (&named.path, named.kind));
        named.or(self.open.map(|open| (&open.path, open.kind)))
    }
}

/// Bytes that a call moved, or tried to move, from or to one file.
#[derive(Clone, Copy, Debug)]
pub struct Transfer<'a> {
    /// The file.
    pub file: &'a OpenFile,
    /// Where in the file; absent for a stream, or where the trace does not show the position.
    pub offset: Option<u64>,
    /// The bytes asked for.
    pub asked: Option<u64>,
    /// The bytes moved; 0 if the call failed or has not finished.
    pub bytes: u64,
}

/// How a program asked for an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Interface {
    /// A system call.
    Call,
    /// Linux AIO.
    Aio,
    /// io_uring.
    Uring,
}

/// A call or async request, with the files that it acted on.
#[derive(Clone, Copy, Debug)]
pub struct CallOp<'a> {
    /// Its number in the trace, counting up.
    pub serial: u64,
    /// Who made it.
    pub thread: &'a Thread,
    /// The call as observed; for a finished async request, with its outcome and duration.
    pub call: &'a Call,
    /// How it was asked for.
    pub interface: Interface,
    /// Its entry or submission.
    pub start: Nanos,
    /// Its return, completion or reaping.
    pub finish: Nanos,
    /// What `Fd`, `Path` or `Address` stands for.
    pub first: Subject<'a>,
    /// What `Fd2` or `Path2` stands for.
    pub second: Subject<'a>,
    /// The open file that it made.
    pub opened: Option<&'a OpenFile>,
    /// What it read. A copy has both sides.
    pub read: Option<Transfer<'a>>,
    /// What it wrote.
    pub write: Option<Transfer<'a>>,
    /// The names from the root to each path that it names, links included; a name can come twice.
    /// Only a resolver that infers the starting tree fills this in.
    pub entries: &'a [EntryUse],
    /// Whether it overlapped another thread's change to one of those names, and its outcome shows
    /// the name as it was before; or saw a size that only another thread's unfinished write explains.
    pub raced: bool,
    /// The inherited open files that can no longer be opened by their path after this call, which
    /// renames or removes it. Only a resolver that infers the starting tree fills this in.
    pub displaced: &'a [OpenFile],
}

impl<'a> CallOp<'a> {
    /// Its time, less what the trace shows a tracer to have added.
    #[inline]
    pub fn untraced_duration(&self) -> Nanos {
        self.finish - self.start - Nanos(self.call.unsigned(crate::Field::DelayWithin).unwrap_or(0))
    }

    /// The path and kind of the file that the call's time is charged to. For a copy that is the
    /// side on storage, and the target if both are.
    #[inline]
    pub fn file(&self) -> Option<(&'a Bytes, FileKind)> {
        let moved = match (self.read, self.write) {
            (Some(read), Some(write)) if !write.file.kind.is_storage() => Some(read.file),
            (read, write) => write.or(read).map(|transfer| transfer.file),
        };
        match moved.or(self.opened) {
            Some(file) => Some((&file.path, file.kind)),
            None => self.first.file(),
        }
    }
}
