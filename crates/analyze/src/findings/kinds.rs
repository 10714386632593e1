//! The kinds of finding: their words, and how much it takes to be one.

pub(super) struct Kind {
    pub id: &'static str,
    pub title: &'static str,
    pub advice: &'static str,
    /// The fewest calls that show a habit.
    pub calls: u64,
    /// The least share of the run that is worth a reader's attention.
    pub share: f64,
    /// Whether files that are each too slight can add up to a finding.
    pub adds_up: bool,
}

const HABIT: Kind = Kind { id: "", title: "", advice: "", calls: 500, share: 0.02, adds_up: true };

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
    adds_up: false,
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
pub(super) const WRITE_AMPLIFICATION: Kind = Kind {
    id: "write-amplification",
    title: "Write amplification",
    advice: "Write whole 4 KiB blocks, sync less often, and allocate the file in advance so that \
             fdatasync has no metadata to commit.",
    calls: 30,
    ..HABIT
};
pub(super) const OUTLIERS: Kind = Kind {
    id: "outliers",
    title: "Outliers",
    advice: "Record --with block and open the report, to see what the slowest calls waited for.",
    calls: 1,
    share: 0.1,
    adds_up: false,
};
pub(super) const STALLS: Kind = Kind {
    id: "stalls",
    title: "Stalls",
    advice: "Look for writeback throttling, a busy or failing device or a slow server at that \
             time; `record --with block` shows which.",
    calls: 1,
    share: 0.0,
    adds_up: true,
};
