//! What is counted for one file.

use crate::Tally;
use iotape_model::{Bytes, Nanos, Pid, Thread};

/// The sequential streams that are told apart within one file.
const STREAMS: usize = 16;

/// The process behind most of some calls, by Boyer and Moore's majority vote.
#[derive(Clone, Default)]
pub(super) struct Who {
    pub pid: Pid,
    pub name: Option<Bytes>,
    votes: u64,
}

impl Who {
    #[inline]
    pub(super) fn vote(&mut self, thread: &Thread) {
        let address = |name: &Option<Bytes>| name.as_ref().map(|name| name.as_ptr());
        if self.votes > 0 && self.pid != thread.pid {
            return self.votes -= 1;
        }
        if address(&self.name) != address(&thread.name) {
            self.name.clone_from(&thread.name);
        }
        (self.pid, self.votes) = (thread.pid, self.votes + 1);
    }
}

/// The reads, or the writes, that moved bytes.
#[derive(Default)]
pub(super) struct Direction {
    pub all: Tally,
    pub bytes: u64,
    /// Those that are small and follow on from another, so that a buffer would join them.
    pub small: Tally,
    pub small_bytes: u64,
    /// Those that are not near the end of a recent one.
    pub jumps: Tally,
    /// The bytes of those whose offset is known, and the range that they fall in.
    pub placed_bytes: u64,
    pub range: Option<(u64, u64)>,
    ends: [u64; STREAMS],
    latest: usize,
    oldest: usize,
}

impl Direction {
    /// Notes a transfer's place, and says whether it is a jump of more than `slack` bytes.
    #[inline]
    pub(super) fn place(&mut self, offset: u64, bytes: u64, slack: u64) -> bool {
        let end = offset.saturating_add(bytes);
        let (low, high) = self.range.unwrap_or((offset, end));
        self.range = Some((low.min(offset), high.max(end)));
        self.placed_bytes = self.placed_bytes.saturating_add(bytes);
        let mut jump = false;
        if self.ends[self.latest].abs_diff(offset) > slack {
            let stream = self.ends.iter().position(|&end| end == offset);
            jump = stream.is_none();
            self.oldest = (self.oldest + usize::from(jump)) % STREAMS;
            self.latest = stream.unwrap_or(self.oldest);
        }
        self.ends[self.latest] = end;
        jump
    }

    pub(super) fn span(&self) -> u64 {
        self.range.map_or(0, |(low, high)| high - low)
    }
}

/// The calls that are far too slow for their size, of one kind on one file.
#[derive(Default)]
pub(super) struct Slow {
    pub calls: Tally,
    pub worst: Nanos,
    pub worst_start: Nanos,
    pub worst_name: &'static str,
    pub who: Who,
}

/// What few files ever have.
#[derive(Default)]
pub(super) struct Troubles {
    pub lock_waits: Tally,
    pub lock_refusals: Tally,
    pub waiter: Who,
    pub refused_direct: Tally,
    /// For reads, writes, syncs and other calls.
    pub outliers: [Slow; 4],
    pub stalls: Slow,
}

#[derive(Default)]
pub(super) struct Habits {
    /// The file's place among the summary's files.
    pub file: usize,
    /// Whether some of the file's calls came before the counting began.
    pub partial: bool,
    pub who: Who,
    pub reads: Direction,
    pub writes: Direction,
    /// Counts the times that the path was removed or given to another file.
    pub life: u64,
    /// The spans of the reads in earlier lives.
    pub earlier_spans: u64,
    /// Reads that their process had made before, with no write between.
    pub repeats: Tally,
    pub repeated_bytes: u64,
    /// Writes that sync by themselves.
    pub synced_writes: Tally,
    pub unsynced_bytes: u64,
    /// Transfers that the page cache did not serve, and those of them that overlapped no other.
    pub uncached: u64,
    pub alone: Tally,
    pub misaligned: Tally,
    pub opens: Tally,
    pub reopens: u64,
    pub closes: Tally,
    pub troubles: Option<Box<Troubles>>,
}
