//! Requests' sizes. They take few values, and a median of 4,096 bytes should say just that.

use super::Spread;
use std::collections::BTreeMap;

/// Sizes with more significant bits are rounded down, which bounds the memory.
const BITS: u32 = 11;

#[derive(Default)]
pub struct Sizes {
    counts: BTreeMap<u64, u64>,
    sum: f64,
    range: Option<(u64, u64)>,
}

impl Sizes {
    pub fn record(&mut self, bytes: u64) {
        let dropped = (u64::BITS - bytes.leading_zeros()).saturating_sub(BITS);
        *self.counts.entry(bytes >> dropped << dropped).or_default() += 1;
        self.sum += bytes as f64;
        let (min, max) = self.range.unwrap_or((bytes, bytes));
        self.range = Some((min.min(bytes), max.max(bytes)));
    }

    pub fn spread(&self) -> Option<Spread> {
        let (min, max) = self.range?;
        let count: u64 = self.counts.values().sum();
        let [p50, p90, p99] = [50, 90, 99].map(|percent| {
            let mut seen = 0;
            let reached = self.counts.iter().find(|(_, here)| {
                seen += **here;
                seen * 100 >= count * percent
            });
            reached.map_or(max, |(size, _)| min.max(*size)) as f64
        });
        let (mean, min, max) = (self.sum / count as f64, min as f64, max as f64);
        Some(Spread { count, mean, min, p50, p90, p99, max })
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn common_sizes_are_exact() {
        let mut sizes = super::Sizes::default();
        [512, 4096, 4096, 1280 << 10].into_iter().for_each(|bytes| sizes.record(bytes));
        let spread = sizes.spread().unwrap();
        assert_eq!([spread.min, spread.p50, spread.p90], [512.0, 4096.0, 1_310_720.0]);
    }
}
