//! What a call's time can go to, and the kernel's evidence for it.

use crate::{Bytes, Nanos, Pid, Tid};

macro_rules! causes {
    ($($(#[$doc:meta])* $cause:ident $id:literal $words:literal,)*) => {
        /// What a part of a call's time went to. The list is closed, and the manual explains each.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum Cause { $($(#[$doc])* $cause,)* }

        impl Cause {
            /// Every cause, in order: `ALL[cause as usize] == cause`.
            pub const ALL: &[Cause] = &[$(Cause::$cause),*];

            /// Its name in tapes, JSON and tables.
            pub fn id(self) -> &'static str {
                match self { $(Cause::$cause => $id,)* }
            }

            /// What a call did for this cause, as the end of a sentence.
            pub fn predicate(self) -> &'static str {
                match self { $(Cause::$cause => $words,)* }
            }
        }
    };
}

causes! {
    /// The device worked on the call's requests.
    Device "device" "waited for the device",
    /// A request waited to be sent to the device, or the thread waited for a free request.
    Queue "queue" "waited in the device's queue",
    /// The device emptied its write cache.
    Flush "flush" "waited for the device to flush its cache",
    /// The file system committed its journal or log, or had no room in it.
    Journal "journal" "waited for the file system's journal",
    /// Dirty pages were being written back.
    Writeback "writeback" "waited for dirty pages to be written back",
    /// The kernel paused the writer, because too much memory was dirty.
    DirtyThrottling "dirty-throttling" "waited because too much memory was dirty",
    /// Another thread held the lock of a file or directory.
    InodeLock "inode-lock" "waited for an inode's lock",
    /// Another thread held the lock of a cached page or buffer.
    PageLock "page-lock" "waited for a page's lock",
    /// Another thread held some other lock of the kernel's.
    KernelLock "kernel-lock" "waited for a lock in the kernel",
    /// Another process held a file lock or a lease.
    FileLock "file-lock" "waited for a file lock or lease",
    /// The thread had to free or compact memory first.
    Reclaim "reclaim" "waited for memory to be reclaimed",
    /// The file system was frozen.
    Frozen "frozen" "waited for a frozen file system",
    /// A FUSE server had not answered.
    Fuse "fuse" "waited for a FUSE server",
    /// The server of a network file system had not answered.
    Network "network" "waited for a file server",
    /// A fanotify listener, such as a virus scanner, had not allowed the access.
    Fanotify "fanotify" "waited for a fanotify listener's permission",
    /// A cgroup's limit held the thread or its requests back.
    CgroupLimit "cgroup-limit" "waited because of a cgroup's limit",
    /// The file system looked up a name that the dentry cache lacked.
    Lookup "lookup" "waited for the lookup of a name",
    /// The thread could have run, and waited for a CPU.
    RunQueue "run-queue" "waited for a CPU",
    /// The thread ran.
    Cpu "cpu" "ran on the CPU",
    /// The trace does not tell.
    Unknown "unknown" "waited for something that the trace does not show",
}

impl Cause {
    /// The cause that has this id. One that only a later version knows is unknown here.
    pub fn of_id(id: &[u8]) -> Cause {
        let known = Cause::ALL.iter().find(|cause| cause.id().as_bytes() == id);
        known.copied().unwrap_or(Cause::Unknown)
    }
}

/// A time that the kernel held a thread up inside a call, and why. It ends at the event.
///
/// For a sleep that is the wake-up, and a [`Wait`](crate::Wait) follows once the thread runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KernelWait {
    /// How long it lasted.
    pub duration: Nanos,
    /// What the kernel's stacks or tracepoints showed.
    pub cause: Cause,
    /// The kernel function that told the cause; for an unknown cause, the innermost one.
    pub function: Option<Bytes>,
    /// For a lock, the thread that released it; for FUSE and fanotify, the one that answered.
    pub holder: Option<Holder>,
    /// Whether the thread is still asleep. Such a wait can be reported many times.
    pub unfinished: bool,
}

impl KernelWait {
    /// A recorder reports each sleep on storage that is this long, and a sample of shorter ones.
    pub const ALWAYS_FROM: Nanos = Nanos(250_000);
}

/// A thread that held a lock. It need not be traced.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Holder {
    /// The thread; 0 if it is outside the recorder's PID namespace.
    pub tid: Tid,
    /// Its process.
    pub pid: Pid,
    /// That process's name.
    pub name: Bytes,
}
