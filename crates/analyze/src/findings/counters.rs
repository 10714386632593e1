//! What is counted for one file. The time of a stall is in no other finding's tally.

use super::processes::Processes;
use crate::{Class, Tally};
use iotape_model::Nanos;
use std::ops::Range;

/// The sequential streams that are told apart within one file.
const STREAMS: usize = 16;

/// The classes of access whose slow ones are told apart.
pub(super) const CLASSES: [Class; 5] =
    [Class::Read, Class::Write, Class::Sync, Class::Other, Class::Fault];

pub(super) fn place_of(class: Class) -> usize {
    CLASSES.iter().position(|&listed| listed == class).unwrap_or(3)
}

/// From the start of the first of some calls to the end of the last.
#[derive(Clone, Copy)]
pub(super) struct Period {
    first: Nanos,
    last: Nanos,
}

impl Default for Period {
    fn default() -> Period {
        Period { first: Nanos(u64::MAX), last: Nanos::ZERO }
    }
}

impl Period {
    #[inline]
    pub(super) fn add(&mut self, start: Nanos, finish: Nanos) {
        (self.first, self.last) = (self.first.min(start), self.last.max(finish));
    }

    pub(super) fn merge(&mut self, other: Period) {
        self.add(other.first, other.last);
    }

    pub(super) fn range(self) -> Range<Nanos> {
        self.first.min(self.last)..self.last
    }
}

/// The reads, the writes or the faults that moved bytes.
#[derive(Clone, Default)]
pub(super) struct Direction {
    pub all: Tally,
    pub bytes: u64,
    pub by: Processes,
    /// Those that are small and follow on from another, so that a buffer would join them.
    pub small: Tally,
    pub small_bytes: u64,
    /// Those that are not near the end of a recent one.
    pub jumps: Tally,
    /// The bytes of those whose offset is known, and the range that they fall in.
    pub placed_bytes: u64,
    pub range: Option<(u64, u64)>,
    /// The lengths of the ranges of files that had the path before, or that were merged in.
    pub other_spans: u64,
    ends: [u64; STREAMS],
    latest: usize,
    oldest: usize,
}

impl Direction {
    /// Notes a transfer's place, and says whether it jumps: more than `slack` bytes from the end of
    /// the one before, and more than `gap` bytes past the end of any other stream.
    #[inline]
    pub(super) fn place(&mut self, offset: u64, bytes: u64, slack: u64, gap: u64) -> bool {
        let end = offset.saturating_add(bytes);
        let (low, high) = self.range.unwrap_or((offset, end));
        self.range = Some((low.min(offset), high.max(end)));
        self.placed_bytes = self.placed_bytes.saturating_add(bytes);
        let mut jump = false;
        if self.ends[self.latest].abs_diff(offset) > slack {
            let stream = self.ends.iter().position(|&end| offset.wrapping_sub(end) <= gap);
            jump = stream.is_none();
            self.oldest = (self.oldest + usize::from(jump)) % STREAMS;
            self.latest = stream.unwrap_or(self.oldest);
        }
        self.ends[self.latest] = end;
        jump
    }

    pub(super) fn span(&self) -> u64 {
        self.range.map_or(0, |(low, high)| high - low).saturating_add(self.other_spans)
    }

    pub(super) fn merge(&mut self, other: &Direction) {
        self.all.merge(other.all);
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.by.merge(&other.by);
        self.small.merge(other.small);
        self.small_bytes = self.small_bytes.saturating_add(other.small_bytes);
        self.jumps.merge(other.jumps);
        self.placed_bytes = self.placed_bytes.saturating_add(other.placed_bytes);
        self.other_spans = self.other_spans.saturating_add(other.span());
    }
}

/// Calls that are far too slow for their size.
#[derive(Clone, Default)]
pub(super) struct Slow {
    pub calls: Tally,
    pub worst: Nanos,
    pub worst_start: Nanos,
    pub worst_name: &'static str,
    pub by: Processes,
    pub during: Period,
}

impl Slow {
    fn merge(&mut self, other: &Slow) {
        self.calls.merge(other.calls);
        self.by.merge(&other.by);
        self.during.merge(other.during);
        if other.worst > self.worst {
            (self.worst, self.worst_start) = (other.worst, other.worst_start);
            self.worst_name = other.worst_name;
        }
    }
}

/// What few files ever have.
#[derive(Clone, Default)]
pub(super) struct Troubles {
    pub lock_waits: Tally,
    pub lock_refusals: Tally,
    pub waiters: Processes,
    pub refused_direct: Tally,
    pub refused: Processes,
    /// For each of [`CLASSES`].
    pub outliers: [Slow; CLASSES.len()],
    pub stalls: Slow,
    /// The stalls' time in each of [`CLASSES`].
    pub stalled: [Nanos; CLASSES.len()],
}

#[derive(Clone, Default)]
pub(super) struct Counters {
    /// The file's place among the summary's files.
    pub file: usize,
    /// Whether some of the file's calls came before the counting began.
    pub partial: bool,
    /// Whether the file was run, or mapped as code.
    pub executable: bool,
    pub during: Period,
    pub reads: Direction,
    pub writes: Direction,
    pub faults: Option<Box<Direction>>,
    pub cold_faults: Tally,
    /// Counts the times that the path was removed or given to another file.
    pub life: u64,
    /// Reads that their process had made before, with no write between.
    pub repeats: Tally,
    pub repeated_bytes: u64,
    /// Writes that sync by themselves.
    pub synced_writes: Tally,
    /// Who made those, and the syncs.
    pub syncers: Processes,
    pub range_syncs: Tally,
    pub unsynced_bytes: u64,
    /// Transfers that the page cache did not serve, and those of them that overlapped no other.
    pub uncached: u64,
    pub alone: Tally,
    pub misaligned: Tally,
    pub opens: Tally,
    pub openers: Processes,
    pub reopens: u64,
    pub closes: Tally,
    pub troubles: Option<Box<Troubles>>,
}

impl Counters {
    /// The time that stalls took of the file's accesses of one class.
    pub(super) fn stalled(&self, class: Class) -> Nanos {
        self.troubles.as_ref().map_or(Nanos::ZERO, |troubles| troubles.stalled[place_of(class)])
    }

    /// Adds another file's counts.
    pub(super) fn merge(&mut self, other: &Counters) {
        self.partial |= other.partial;
        self.executable |= other.executable;
        self.during.merge(other.during);
        self.reads.merge(&other.reads);
        self.writes.merge(&other.writes);
        if let Some(faults) = &other.faults {
            self.faults.get_or_insert_default().merge(faults);
        }
        self.cold_faults.merge(other.cold_faults);
        self.repeats.merge(other.repeats);
        self.repeated_bytes = self.repeated_bytes.saturating_add(other.repeated_bytes);
        self.synced_writes.merge(other.synced_writes);
        self.range_syncs.merge(other.range_syncs);
        self.syncers.merge(&other.syncers);
        self.uncached += other.uncached;
        self.alone.merge(other.alone);
        self.misaligned.merge(other.misaligned);
        self.opens.merge(other.opens);
        self.openers.merge(&other.openers);
        self.reopens += other.reopens;
        self.closes.merge(other.closes);
        if let Some(troubles) = &other.troubles {
            self.troubles.get_or_insert_default().merge(troubles);
        }
    }
}

impl Troubles {
    fn merge(&mut self, other: &Troubles) {
        self.lock_waits.merge(other.lock_waits);
        self.lock_refusals.merge(other.lock_refusals);
        self.waiters.merge(&other.waiters);
        self.refused_direct.merge(other.refused_direct);
        self.refused.merge(&other.refused);
        self.stalls.merge(&other.stalls);
        for class in 0..CLASSES.len() {
            self.outliers[class].merge(&other.outliers[class]);
            self.stalled[class] += other.stalled[class];
        }
    }
}
