//! A row of the page's tables, and a bin of them. Times are in nanoseconds, and offsets in bytes.
//!
//! No figure is defined here: a row holds the values of one of `analyze`'s samples.

/// A sample, with numbers for its names. The slower is the greater.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Row {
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
    /// Of a request's duration, the part in a queue; of a call's, the part that is not its file's.
    pub wait: u64,
    /// The last part of a write's duration, in which it had left the device and waited for a flush.
    pub flushing: u64,
    /// Whether it did not start where the one before it ended.
    pub seek: bool,
    /// Of a request, the depth at its issue; of a call or fault, the bytes that it fetched.
    pub load: u32,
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
    pub flushing: u64,
    pub seeks: u64,
    pub load: u64,
    /// The lowest offset; above `high` if no sample has one.
    pub low: u64,
    /// The highest offset plus size.
    pub high: u64,
}

impl From<&Row> for Cell {
    #[inline]
    fn from(sample: &Row) -> Cell {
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
            flushing: sample.flushing,
            seeks: sample.seek.into(),
            load: sample.load.into(),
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
        self.flushing = self.flushing.saturating_add(other.flushing);
        self.seeks += other.seeks;
        self.load = self.load.saturating_add(other.load);
        self.low = self.low.min(other.low);
        self.high = self.high.max(other.high);
    }

    /// The mean of one of its sums.
    #[inline]
    pub fn mean(&self, sum: u64) -> u64 {
        if self.count == 1 { sum } else { sum / self.count }
    }
}
