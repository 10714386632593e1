//! The kinds of finding: their words, and how much it takes to be one.

use iotape_model::Nanos;

pub(super) struct Kind {
    pub id: &'static str,
    pub title: &'static str,
    pub advice: &'static str,
    /// The fewest calls that show a habit.
    pub calls: u64,
    /// The least share of the run that is worth a reader's attention.
    pub share: f64,
    /// The least time that is, however short the run.
    pub time: Nanos,
    pub grouping: Grouping,
}

/// Which files add up to one finding.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Grouping {
    /// One program's files in one directory, and then all that are each too slight.
    Directory,
    /// The former alone.
    DirectoryOnly,
    /// All of them.
    All,
}

const HABIT: Kind = Kind {
    id: "",
    title: "",
    advice: "",
    calls: 500,
    share: 0.02,
    time: Nanos::ZERO,
    grouping: Grouping::Directory,
};

pub(super) const SMALL_READS: Kind = Kind {
    id: "small-reads",
    title: "Small reads",
    advice: "Read through a buffer of 64 KiB or more.",
    ..HABIT
};
pub(super) const SMALL_WRITES: Kind = Kind {
    id: "small-writes",
    title: "Small writes",
    advice: "Collect them in a buffer of 64 KiB or more, or use writev.",
    ..HABIT
};
pub(super) const SYNC_EVERY_WRITE: Kind = Kind {
    id: "sync-every-write",
    title: "A sync after every write or few",
    advice: "Sync once for a batch (one transaction, or group commit), or use storage whose write \
             cache survives power loss.",
    calls: 30,
    ..HABIT
};
pub(super) const RANDOM_ACCESS: Kind = Kind {
    id: "random-access",
    title: "Random access",
    advice: "Sort the requests by offset, keep what is used together close, or cache more of the \
             file.",
    calls: 200,
    share: 0.05,
    ..HABIT
};
pub(super) const REPEATED_READS: Kind = Kind {
    id: "repeated-reads",
    title: "The same bytes read again",
    advice: "Keep the data in memory, or enlarge the program's own cache.",
    calls: 1,
    grouping: Grouping::DirectoryOnly,
    ..HABIT
};
pub(super) const MISALIGNED_DIRECT: Kind = Kind {
    id: "misaligned-direct-io",
    title: "Misaligned direct I/O",
    advice: "Align offsets, lengths and buffers to 4 KiB, or open the file without O_DIRECT.",
    calls: 16,
    ..HABIT
};
/// A refusal takes no time, and matters all the same.
pub(super) const REFUSED_DIRECT: Kind = Kind { calls: 1, share: 0.0, ..MISALIGNED_DIRECT };
pub(super) const REPEATED_OPENS: Kind = Kind {
    id: "repeated-opens",
    title: "Repeated open and close",
    advice: "Keep the file open.",
    calls: 100,
    ..HABIT
};
pub(super) const FAILED_LOOKUPS: Kind = Kind {
    id: "failed-lookups",
    title: "A storm of failed lookups",
    advice: "Shorten or reorder the search path, or remember what is missing.",
    share: 0.05,
    ..HABIT
};
pub(super) const QUEUE_DEPTH_ONE: Kind = Kind {
    id: "queue-depth-one",
    title: "Queue depth of one",
    advice: "Keep several requests in flight (io_uring, AIO or threads), or make each larger.",
    calls: 200,
    share: 0.1,
    ..HABIT
};
pub(super) const LOCK_WAITS: Kind = Kind {
    id: "lock-waits",
    title: "Waits for a lock",
    advice: "Hold the lock for less time, lock smaller ranges, or let one process do the writing.",
    calls: 1,
    share: 0.05,
    ..HABIT
};
pub(super) const AMPLIFIED_BY_JOURNAL: Kind = Kind {
    id: "write-amplification",
    title: "Write amplification",
    advice: "Sync less often, or fill the file with zeros first and then overwrite it with \
             fdatasync or O_DSYNC, which leaves no metadata to commit. Space from fallocate does not do that.",
    calls: 30,
    ..HABIT
};
pub(super) const AMPLIFIED_BY_PAGES: Kind = Kind {
    advice: "Each sync writes whole pages, so collect more bytes for each one.",
    ..AMPLIFIED_BY_JOURNAL
};
pub(super) const MAPPED_READAHEAD: Kind = Kind {
    id: "mapped-readahead",
    title: "Wasted readahead on a mapped file",
    advice: "Turn it off for the mapping with madvise(MADV_RANDOM), read the file with pread, or \
             lower the device's read_ahead_kb.",
    calls: 50,
    share: 0.05,
    ..HABIT
};
pub(super) const COLD_CODE: Kind = Kind {
    id: "cold-code",
    title: "Code paged in from storage",
    advice: "Keep the program and its libraries in the page cache, or read them through once before it starts.",
    calls: 4,
    share: 0.1,
    time: Nanos(100_000_000),
    grouping: Grouping::All,
};
pub(super) const SMALL_COLD_FILES: Kind = Kind {
    id: "small-cold-files",
    title: "Many small cold files",
    advice: "Read several at once (threads or io_uring), or pack them into one file and read that in order.",
    calls: 24,
    share: 0.1,
    ..HABIT
};
pub(super) const OUTLIERS: Kind = Kind {
    id: "outliers",
    title: "Outliers",
    advice: "Run `iotape explain` on a recording made as root, to see what the slowest calls waited for.",
    calls: 1,
    share: 0.1,
    grouping: Grouping::DirectoryOnly,
    ..HABIT
};
pub(super) const STALLS: Kind = Kind {
    id: "stalls",
    title: "Stalls",
    advice: "Look for writeback throttling, a frozen file system, a busy or failing device or a slow \
             server at that time. `iotape explain` names the cause, in a recording made as root.",
    calls: 1,
    share: 0.0,
    grouping: Grouping::All,
    ..HABIT
};
