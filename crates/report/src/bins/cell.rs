//! One call or request, and a bin of them. Times are in nanoseconds, and offsets in bytes.

/// A call, one side of a copy, a page fault or a block request. The slower is the greater.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Sample {
    pub duration: u64,
    pub start: u64,
    /// The file or device.
    pub place: u32,
    /// The thread or program.
    pub actor: u32,
    /// What it did.
    pub op: u16,
    /// The op that stands for all of its kind.
    pub class: u16,
    pub bytes: u64,
    pub offset: Option<u64>,
    /// The first part of the duration, spent in a queue.
    pub wait: u64,
    /// Whether it did not start where the one before it ended.
    pub seek: bool,
}

/// The sum of some samples.
#[derive(Clone, Copy, Debug)]
pub struct Cell {
    /// The first start.
    pub start: u64,
    /// The last start.
    pub last: u64,
    /// The last finish.
    pub end: u64,
    pub place: u32,
    pub actor: u32,
    pub op: u16,
    pub count: u64,
    pub bytes: u64,
    pub duration: u64,
    pub wait: u64,
    pub seeks: u64,
    /// The lowest offset; above `high` if no sample has one.
    pub low: u64,
    /// The highest offset plus size.
    pub high: u64,
}

impl From<&Sample> for Cell {
    #[inline]
    fn from(sample: &Sample) -> Cell {
        Cell {
            start: sample.start,
            last: sample.start,
            end: sample.start.saturating_add(sample.duration),
            place: sample.place,
            actor: sample.actor,
            op: sample.op,
            count: 1,
            bytes: sample.bytes,
            duration: sample.duration,
            wait: sample.wait,
            seeks: sample.seek.into(),
            low: sample.offset.unwrap_or(u64::MAX),
            high: sample.offset.map_or(0, |offset| offset.saturating_add(sample.bytes)),
        }
    }
}

impl Cell {
    #[inline]
    pub fn has_offset(&self) -> bool {
        self.low <= self.high
    }

    #[inline]
    pub fn merge(&mut self, other: &Cell) {
        self.start = self.start.min(other.start);
        self.last = self.last.max(other.last);
        self.end = self.end.max(other.end);
        self.count += other.count;
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.duration = self.duration.saturating_add(other.duration);
        self.wait = self.wait.saturating_add(other.wait);
        self.seeks += other.seeks;
        self.low = self.low.min(other.low);
        self.high = self.high.max(other.high);
    }

    /// The mean of one of its sums.
    #[inline]
    pub fn mean(&self, sum: u64) -> u64 {
        if self.count == 1 { sum } else { sum / self.count }
    }
}
