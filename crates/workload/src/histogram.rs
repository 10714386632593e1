//! The distribution of some times, in little memory.

use iotape_model::Nanos;

/// Times, counted in buckets 3% wide.
pub type Histogram = Buckets<5>;
/// Times, counted in buckets under 1% wide, in four times the memory.
pub type FineHistogram = Buckets<7>;

/// Times, counted in buckets. Each doubling has `BITS` bits of them.
#[derive(Clone, Debug, Default)]
pub struct Buckets<const BITS: u32> {
    buckets: Vec<u64>,
    max: Nanos,
}

/// The percentiles of [`Histogram`], in microseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize)]
pub struct Percentiles {
    /// The median.
    pub p50: f64,
    /// The 99th percentile.
    pub p99: f64,
    /// The largest.
    pub max: f64,
}

impl<const BITS: u32> Buckets<BITS> {
    /// Counts one time.
    #[inline]
    pub fn add(&mut self, time: Nanos) {
        let shift = (time.0 | 1).ilog2().saturating_sub(BITS);
        let bucket = ((shift as usize) << BITS) + (time.0 >> shift) as usize;
        if bucket >= self.buckets.len() {
            self.buckets.resize(bucket + 1, 0);
        }
        self.buckets[bucket] += 1;
        self.max = self.max.max(time);
    }

    /// Counts the times of `other` too.
    pub fn merge(&mut self, other: &Self) {
        self.buckets.resize(self.buckets.len().max(other.buckets.len()), 0);
        self.buckets.iter_mut().zip(&other.buckets).for_each(|(sum, count)| *sum += count);
        self.max = self.max.max(other.max);
    }

    /// The least time that this fraction of them stayed within; 0 if there were none.
    pub fn quantile(&self, fraction: f64) -> Nanos {
        let mut left = (self.buckets.iter().sum::<u64>() as f64 * fraction).ceil() as u64;
        let bucket = self.buckets.iter().position(|&count| {
            left = left.saturating_sub(count);
            left == 0 && count > 0
        });
        let bucket = bucket.unwrap_or(0) as u64;
        let shift = (bucket >> BITS).saturating_sub(1);
        let lowest = (bucket - (shift << BITS)) << shift;
        Nanos(lowest + ((1 << shift) - 1)).min(self.max)
    }

    /// The median, the 99th percentile and the largest.
    pub fn summary(&self) -> Percentiles {
        let [p50, p99] = [0.5, 0.99].map(|fraction| self.quantile(fraction).micros());
        Percentiles { p50, p99, max: self.max.micros() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_are_never_low_and_at_most_a_bucket_high() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut values: Vec<u64> = (0..1000).map(|_| random.u64(..) >> random.u32(..64)).collect();
        let (mut first, mut second) = (Histogram::default(), Histogram::default());
        values[..500].iter().for_each(|&value| first.add(Nanos(value)));
        values[500..].iter().for_each(|&value| second.add(Nanos(value)));
        first.merge(&second);
        values.sort_unstable();
        for rank in [125, 250, 500, 750, 1000] {
            let (found, truth) = (first.quantile(rank as f64 / 1000.0).0, values[rank - 1]);
            assert!(found >= truth && found - truth <= truth / 32, "{found} for {truth}");
        }
    }
}
