//! Keeping time: the clock, waiting for a deadline, and how late the waits ended.

use iotape_model::Nanos;
use rustix::time::{ClockId, clock_gettime};
use serde::Serialize;
use std::num::NonZeroU64;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

/// How long a request to stop can go unseen.
pub(crate) const LONGEST_SLEEP: Nanos = Nanos(250_000_000);

/// How a replay places its calls in time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Timing {
    /// Keep each thread's own time between calls, so that faster storage finishes sooner.
    #[default]
    Diff,
    /// Start each call at its recorded time.
    Exact,
    /// Keep only the dependencies.
    Asap,
}

impl Timing {
    /// Its name on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Timing::Diff => "diff",
            Timing::Exact => "exact",
            Timing::Asap => "asap",
        }
    }
}

/// The monotonic clock.
#[inline]
pub fn now() -> Nanos {
    read(ClockId::Monotonic)
}

/// The least time between two readings of that clock.
pub(crate) fn reading_time() -> Nanos {
    let readings = [(); 9].map(|()| now());
    readings.windows(2).map(|pair| pair[1] - pair[0]).min().unwrap_or_default()
}

/// The CPU time that this thread has used.
pub(crate) fn cpu_time() -> Nanos {
    read(ClockId::ThreadCPUTime)
}

/// The CPU time that this process has used.
pub(crate) fn process_cpu_time() -> Nanos {
    read(ClockId::ProcessCPUTime)
}

#[inline]
fn read(clock: ClockId) -> Nanos {
    let time = clock_gettime(clock);
    Nanos(time.tv_sec as u64 * Nanos::SECOND.0 + time.tv_nsec as u64)
}

/// `time` multiplied by `--scale`.
#[inline]
pub fn scaled(time: Nanos, scale: f64) -> Nanos {
    if scale == 1.0 { time } else { Nanos((time.0 as f64 * scale) as u64) }
}

/// Waits for absolute deadlines: it sleeps most of the way, and spins through the last part, which
/// it sizes by how late this machine's sleeps end.
pub struct Pacer {
    margin: Nanos,
    crowded: bool,
}

impl Pacer {
    const LEAST_MARGIN: Nanos = Nanos(100_000);
    const MOST_MARGIN: Nanos = Nanos(2_000_000);

    /// A pacer for the calling thread, whose timer slack it removes.
    pub fn for_this_thread() -> Pacer {
        // With the default slack the margin merely grows.
        let _ = rustix::thread::set_current_timer_slack(NonZeroU64::new(1));
        Pacer { margin: Self::LEAST_MARGIN, crowded: false }
    }

    /// Says whether more threads keep time than there are CPUs. Each then spins only briefly, and
    /// gives way to any that has a call to make.
    pub fn crowded(self, crowded: bool) -> Pacer {
        Pacer { crowded, ..self }
    }

    /// Returns at `deadline` on the clock of [`now`], or soon after `stop` is set; gives the time.
    #[inline]
    pub fn wait_until(&mut self, deadline: Nanos, stop: &AtomicBool) -> Nanos {
        let mut time = now();
        while time < deadline && !stop.load(Relaxed) {
            let left = deadline - time;
            if left > self.margin {
                self.sleep((left - self.margin).min(LONGEST_SLEEP), time);
            } else if self.crowded && left > Nanos(5_000) {
                std::thread::yield_now();
            }
            time = now();
        }
        time
    }

    fn sleep(&mut self, length: Nanos, from: Nanos) {
        std::thread::sleep(Duration::from(length));
        let over = now() - from - length;
        let decayed = self.margin - Nanos(self.margin.0 / 128);
        let most = if self.crowded { Self::LEAST_MARGIN } else { Self::MOST_MARGIN };
        self.margin = decayed.max(over + over).clamp(Self::LEAST_MARGIN, most);
    }
}

/// How late calls started, kept in buckets 3% wide.
#[derive(Clone, Debug, Default)]
pub struct Lateness {
    buckets: Vec<u64>,
    max: Nanos,
}

/// The percentiles of [`Lateness`], in microseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct LatenessSummary {
    /// The median.
    pub p50: f64,
    /// The 99th percentile.
    pub p99: f64,
    /// The largest.
    pub max: f64,
}

impl Lateness {
    /// Each doubling has this many bits of buckets.
    const BITS: u32 = 5;

    /// Counts one call.
    #[inline]
    pub fn add(&mut self, late: Nanos) {
        let shift = (late.0 | 1).ilog2().saturating_sub(Self::BITS);
        let bucket = ((shift as usize) << Self::BITS) + (late.0 >> shift) as usize;
        if bucket >= self.buckets.len() {
            self.buckets.resize(bucket + 1, 0);
        }
        self.buckets[bucket] += 1;
        self.max = self.max.max(late);
    }

    /// Counts the calls of `other` too.
    pub fn merge(&mut self, other: &Lateness) {
        self.buckets.resize(self.buckets.len().max(other.buckets.len()), 0);
        self.buckets.iter_mut().zip(&other.buckets).for_each(|(sum, count)| *sum += count);
        self.max = self.max.max(other.max);
    }

    /// The least lateness that this fraction of the calls stayed within; 0 if there were none.
    pub fn quantile(&self, fraction: f64) -> Nanos {
        let mut left = (self.buckets.iter().sum::<u64>() as f64 * fraction).ceil() as u64;
        let bucket = self.buckets.iter().position(|&count| {
            left = left.saturating_sub(count);
            left == 0 && count > 0
        });
        let bucket = bucket.unwrap_or(0) as u64;
        let shift = (bucket >> Self::BITS).saturating_sub(1);
        let lowest = (bucket - (shift << Self::BITS)) << shift;
        Nanos(lowest + ((1 << shift) - 1)).min(self.max)
    }

    /// The figures of the report.
    pub fn summary(&self) -> LatenessSummary {
        let [p50, p99] = [0.5, 0.99].map(|fraction| self.quantile(fraction).micros());
        LatenessSummary { p50, p99, max: self.max.micros() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_are_never_low_and_at_most_a_bucket_high() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut values: Vec<u64> = (0..1000).map(|_| random.u64(..) >> random.u32(..64)).collect();
        let (mut first, mut second) = (Lateness::default(), Lateness::default());
        values[..500].iter().for_each(|&value| first.add(Nanos(value)));
        values[500..].iter().for_each(|&value| second.add(Nanos(value)));
        first.merge(&second);
        values.sort_unstable();
        for rank in [125, 250, 500, 750, 1000] {
            let (found, truth) = (first.quantile(rank as f64 / 1000.0).0, values[rank - 1]);
            assert!(found >= truth && found - truth <= truth / 32, "{found} for {truth}");
        }
    }

    #[test]
    fn a_wait_never_ends_early_unless_it_is_stopped() {
        let mut pacer = Pacer::for_this_thread();
        let deadline = now() + Nanos(3_000_000);
        assert!(pacer.wait_until(deadline, &AtomicBool::new(false)) >= deadline);
        assert!(pacer.wait_until(Nanos(u64::MAX), &AtomicBool::new(true)) < Nanos(u64::MAX));
    }
}
