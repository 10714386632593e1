//! How many samples a place has had, and how far they reach in time and offset.

use super::Row;

#[derive(Clone, Copy)]
pub struct Reach {
    pub count: u64,
    /// The first and the last start.
    pub times: (u64, u64),
    /// The lowest and the highest offset at which a sample starts.
    pub offsets: (u64, u64),
}

impl Default for Reach {
    fn default() -> Reach {
        Reach { count: 0, times: (u64::MAX, 0), offsets: (u64::MAX, 0) }
    }
}

impl Reach {
    pub fn merge(&mut self, other: &Reach) {
        let both = |a: (u64, u64), b: (u64, u64)| (a.0.min(b.0), a.1.max(b.1));
        self.count += other.count;
        (self.times, self.offsets) =
            (both(self.times, other.times), both(self.offsets, other.offsets));
    }

    #[inline]
    pub fn note(&mut self, sample: &Row) {
        self.count += 1;
        self.times = (self.times.0.min(sample.start), self.times.1.max(sample.start));
        if let Some(offset) = sample.offset {
            self.offsets = (self.offsets.0.min(offset), self.offsets.1.max(offset));
        }
    }
}
