//! How many samples a place has had, and how far they reach in time and offset.

use super::Sample;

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
    #[inline]
    pub fn note(&mut self, sample: &Sample) {
        self.count += 1;
        self.times = (self.times.0.min(sample.start), self.times.1.max(sample.start));
        if let Some(offset) = sample.offset {
            self.offsets = (self.offsets.0.min(offset), self.offsets.1.max(offset));
        }
    }
}
