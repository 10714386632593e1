//! Events: what was observed.

use crate::{BlockEvent, Bytes, Call, Device, Fd, Fields, KernelWait, Nanos, Outcome, Pid, Tid};

/// Something that a source observed.
#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    /// When it finished, since the trace's start; 0 throughout a trace without times.
    ///
    /// Events come in finish order, but a tracer's clock readings can be slightly out of step
    /// with that order.
    pub time: Nanos,
    /// The thread.
    pub tid: Tid,
    /// The thread's process, if the source says.
    pub pid: Option<Pid>,
    /// What happened.
    pub kind: EventKind,
}

impl Event {
    /// When it started: for a call of known duration its entry, else [`Event::time`].
    #[inline]
    pub fn start(&self) -> Nanos {
        match &self.kind {
            EventKind::Call(call) | EventKind::Pending(call) => {
                self.time - call.duration.unwrap_or_default()
            }
            _ => self.time,
        }
    }
}

/// The kinds of event.
#[derive(Clone, Debug, PartialEq)]
pub enum EventKind {
    /// A call that finished, or that never will (its outcome is then unknown).
    Call(Call),
    /// A call that has not returned yet. It can be reported many times before it finishes.
    Pending(Call),
    /// An async request was submitted. It has the fields `Ring`, `Request` and `RequestFlags`.
    Submit(Call),
    /// An async request completed (io_uring) or was reaped (AIO).
    Complete(Completion),
    /// The thread made another. A source that has these sends one before any event of the child,
    /// and the `clone` call later; with other sources, only that call tells.
    Spawn {
        /// The new thread.
        child: Tid,
        /// The `clone` flags; at least `CLONE_FILES`, `CLONE_FS`, `CLONE_VM` and `CLONE_THREAD`.
        flags: i64,
    },
    /// A thread that was not the leader ran `execve`, and goes on under the event's `tid`.
    /// It comes before that call's event.
    Superseded {
        /// The id that the thread had.
        former: Tid,
    },
    /// The thread ended.
    Exit {
        /// Its status, as `wait` gives it.
        status: Option<i32>,
    },
    /// The thread's name (`comm`) from now on.
    Name(Bytes),
    /// The cgroup of the thread's process from now on, as `/proc/PID/cgroup` spells it.
    Cgroup(Bytes),
    /// The thread's working directory, where no call in the trace set it.
    Directory(Bytes),
    /// A descriptor that no call in the trace made, or a file registered with a ring.
    Descriptor(Descriptor),
    /// A file mapping that no call in the trace made.
    Mapping(Mapping),
    /// How a part of an open file is allocated. It belongs to no thread.
    Extent(crate::Extent),
    /// A mounted file system, as the traced program sees it.
    Mount(Mount),
    /// The thread is on a CPU again after a time off it.
    Wait(Wait),
    /// Why the kernel held the thread up. It belongs to the thread's next call event.
    KernelWait(KernelWait),
    /// A fault on a file mapping.
    Fault(Fault),
    /// A lookup in the dentry cache. It belongs to the thread's next call event.
    Lookup(Lookup),
    /// A step in the life of a block request.
    Block(BlockEvent),
    /// This many events were dropped here.
    Lost(u64),
    /// The program did something that this recording cannot see.
    Blind(BlindSpot),
    /// No event earlier than this one is still to come. Live sources send one several times a
    /// second. Ticks are neither counted nor stored.
    Tick,
}

/// The end of an async request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Completion {
    /// The submission's [`Field::Ring`](crate::Field::Ring).
    pub ring: i64,
    /// The submission's [`Field::Request`](crate::Field::Request).
    pub request: i64,
    /// How it ended.
    pub outcome: Outcome,
}

/// An open descriptor.
#[derive(Clone, Debug, PartialEq)]
pub struct Descriptor {
    /// Its number, or its slot among a ring's registered files.
    pub fd: Fd,
    /// The ring that it is registered with, if it is no ordinary descriptor.
    pub ring: Option<i64>,
    /// The kernel's name for it, as `/proc/PID/fd` shows it.
    pub path: Option<Bytes>,
    /// A descriptor, already in the trace, of the same open file.
    pub same_as: Option<(Tid, Fd)>,
    /// Attributes of the file, and `OpenFlags` with `O_CLOEXEC` for the descriptor's own flag.
    pub attributes: Fields,
}

/// A file mapping.
#[derive(Clone, Debug, PartialEq)]
pub struct Mapping {
    /// The file.
    pub path: Bytes,
    /// `Address`, `Count`, `Offset`, `Mode` and `Flags` as for `mmap`, and attributes of the file.
    pub fields: Fields,
}

/// A mounted file system.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mount {
    /// Where it is mounted.
    pub path: Bytes,
    /// Its device, as files on it report it.
    pub device: Device,
    /// Its type, such as `ext4`.
    pub file_system: Bytes,
}

/// A time that a thread spent off the CPU, inside a call or between two. It ends at the event.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Wait {
    /// The whole time off the CPU.
    pub duration: Nanos,
    /// The last part of it, when the thread could have run; all of it if it was preempted.
    pub runnable: Nanos,
    /// The traced thread that woke it; absent for a timer, an interrupt or an untraced task.
    pub waker: Option<Tid>,
    /// Whether the sleep was uninterruptible, as it is for storage.
    pub uninterruptible: bool,
    /// Whether the thread went on on another CPU. Only older tapes have it.
    pub moved: Option<bool>,
    /// A number that is the same each time the thread sleeps on one thing, such as a futex or a
    /// poll set. It is absent if an untraced task ended the sleep.
    pub object: Option<u64>,
    /// How much longer code took on the CPU that the thread went on on than at that machine's
    /// best, in percent. Only older tapes have it.
    pub slowdown: Option<u16>,
}

/// A fault on a file mapping.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault {
    /// The address of the page that was touched.
    pub address: Option<u64>,
    /// The file's device and inode number.
    pub file: Option<(Device, u64)>,
    /// That page's offset in the file.
    pub offset: u64,
    /// The page's length, or that of the range which a call such as `mlock` has just brought in.
    pub bytes: u64,
    /// The offset and length of the range that the kernel mapped with it (fault-around).
    pub around: Option<(u64, u64)>,
    /// Whether it was a write that reaches the file.
    pub write: bool,
    /// Whether it waited for storage.
    pub major: Option<bool>,
    /// The bytes that it asked storage for, readahead included.
    pub fetched: Option<u64>,
    /// How long it took; absent for a range, whose time is its call's.
    pub duration: Option<Nanos>,
}

/// The lookup of one name in the dentry cache.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lookup {
    /// The name, with the rest of the path after it.
    pub name: Bytes,
    /// What the cache held.
    pub result: LookupResult,
    /// Whether the lookup left the lock-free path.
    pub slow: bool,
    /// For a miss, the time that the file system took.
    pub duration: Option<Nanos>,
}

/// What the dentry cache held for a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LookupResult {
    /// The file.
    Hit,
    /// A note that there is no such file.
    NegativeHit,
    /// Nothing, so the file system was asked.
    Miss,
}

/// I/O that a program did and a trace does not show.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum BlindSpot {
    /// Requests made through io_uring.
    Uring,
    /// Requests made through Linux AIO.
    Aio,
    /// Reads and writes of mapped files.
    Mapping,
    /// Threads and children that were not followed.
    Children,
    /// Calls in a convention that the table does not have.
    ForeignCalls,
}

impl BlindSpot {
    /// Every blind spot.
    pub const ALL: &[BlindSpot] =
        &[Self::Uring, Self::Aio, Self::Mapping, Self::Children, Self::ForeignCalls];

    /// Its name in tapes and JSON.
    pub fn id(self) -> &'static str {
        match self {
            Self::Uring => "io_uring",
            Self::Aio => "aio",
            Self::Mapping => "mmap",
            Self::Children => "children",
            Self::ForeignCalls => "foreign-calls",
        }
    }

    /// What is missing, and the cure.
    pub fn message(self) -> &'static str {
        match self {
            Self::Uring => {
                "the program used io_uring, whose requests this trace cannot show; record as root with `iotape record --backend bpf`"
            }
            Self::Aio => {
                "the program used Linux AIO, whose requests this trace does not show; record with `iotape record`, or with strace on all calls and without -s0"
            }
            Self::Mapping => {
                "the program mapped files into memory, and this trace does not show what it read or wrote there; record as root with `iotape record --with mmap`"
            }
            Self::Children => {
                "the program started threads or children that this trace does not follow; record with `iotape record`, or add -f to strace"
            }
            Self::ForeignCalls => {
                "the program made calls in a convention that iotape cannot decode (x32, or 32-bit ARM); record it with strace"
            }
        }
    }
}
