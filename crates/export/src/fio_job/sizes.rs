//! The sizes of requests, reduced to the whole percentages that fio's `bssplit` takes.

use std::collections::BTreeMap;

/// fio keeps a buffer of the largest size for each request in flight.
const LARGEST: u64 = 64 << 20;
/// How far the mean of the percentages may be from the true one.
const TOLERANCE: f64 = 0.02;

#[derive(Clone, Copy, Default)]
struct Bucket {
    count: u64,
    bytes: u64,
    /// The size that most of them have, if there is one, and its lead in the vote for that.
    usual: u64,
    lead: u64,
}

impl Bucket {
    fn mean(&self) -> f64 {
        self.bytes as f64 / self.count as f64
    }

    /// A few odd requests should not turn 4,096 into 4,093.
    fn size(&self) -> f64 {
        let is_typical = (self.usual as f64 / self.mean() - 1.0).abs() < TOLERANCE;
        if is_typical { self.usual as f64 } else { self.mean() }
    }
}

/// Two buckets for each power of two.
#[derive(Clone, Default)]
pub struct Sizes(BTreeMap<u32, Bucket>);

impl Sizes {
    pub fn add(&mut self, bytes: u64) {
        let size = bytes.clamp(1, LARGEST);
        let bucket = self.0.entry((size * size).next_power_of_two().ilog2()).or_default();
        bucket.count += 1;
        bucket.bytes += size;
        if bucket.lead == 0 {
            bucket.usual = size;
        }
        bucket.lead = if bucket.usual == size { bucket.lead + 1 } else { bucket.lead - 1 };
    }

    pub fn count(&self) -> u64 {
        self.0.values().map(|bucket| bucket.count).sum()
    }

    pub fn bytes(&self) -> u64 {
        self.0.values().map(|bucket| bucket.bytes).sum()
    }

    /// The variance of the sizes, over the square of their mean.
    pub fn relative_variance(&self) -> f64 {
        let squares: f64 = self.0.values().map(|bucket| bucket.bytes as f64 * bucket.mean()).sum();
        squares * self.count() as f64 / (self.bytes() as f64).powi(2) - 1.0
    }

    /// Multiples of `unit`, in order, each with its percentage of the requests.
    pub fn split(&self, unit: u64) -> Vec<(u64, u64)> {
        if self.0.is_empty() {
            return Vec::new();
        }
        let percentiles: Vec<_> = (0..100).map(|percent| self.percentile(percent)).collect();
        let mut sizes: Vec<f64> = percentiles.iter().map(|&(median, _)| median).collect();
        // A few large requests can carry most of the bytes. Their percentile then takes its mean.
        let mean = self.bytes() as f64 / self.count() as f64;
        for _ in 0..4 {
            if (sizes.iter().sum::<f64>() / 100.0 / mean - 1.0).abs() > TOLERANCE {
                let error = |at: &usize| (sizes[*at] - percentiles[*at].1).abs();
                let worst = (0..100).max_by(|a, b| error(a).total_cmp(&error(b))).unwrap_or(0);
                sizes[worst] = percentiles[worst].1;
            }
        }
        let mut split = BTreeMap::new();
        for size in sizes {
            *split.entry(((size / unit as f64).round() as u64).max(1) * unit).or_default() += 1;
        }
        split.into_iter().collect()
    }

    /// The median and the mean size of one hundredth of the requests.
    fn percentile(&self, percent: u32) -> (f64, f64) {
        let width = self.count() as f64 / 100.0;
        let (from, to) = (f64::from(percent) * width, f64::from(percent + 1) * width);
        let (mut below, mut median, mut bytes) = (0.0, 0.0, 0.0);
        for bucket in self.0.values() {
            let upto = below + bucket.count as f64;
            bytes += (upto.min(to) - from.max(below)).max(0.0) * bucket.mean();
            if below <= from + width / 2.0 {
                median = bucket.size();
            }
            below = upto;
        }
        (median, bytes / width)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sizes(counts: &[(u64, u64)]) -> Sizes {
        let mut sizes = Sizes::default();
        counts.iter().for_each(|&(size, count)| (0..count).for_each(|_| sizes.add(size)));
        sizes
    }

    #[test]
    fn usual_sizes_stay_as_they_are() {
        let split = sizes(&[(4000, 3), (4096, 698), (65536, 299)]).split(1);
        assert_eq!(split, [(4096, 70), (65536, 30)]);
    }

    #[test]
    fn any_sizes_keep_their_mean_and_fit_fios_list() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let mut any = |bits: u32| 1 + (random.u64(..1u64 << bits) >> random.u32(..bits));
            let counts: Vec<_> = (0..any(7)).map(|_| (any(24), any(9))).collect();
            let sizes = sizes(&counts);
            let split = sizes.split(1);
            let bytes: u64 = split.iter().map(|(size, percent)| size * percent).sum();
            let ratio = (bytes * sizes.count()) as f64 / (100 * sizes.bytes()) as f64;
            assert!((ratio - 1.0).abs() < 0.05 && split.len() <= 64, "{ratio} for {counts:?}");
            assert_eq!(split.iter().map(|(_, percent)| percent).sum::<u64>(), 100);
        }
    }
}
