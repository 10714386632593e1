//! How much slower work is on a CPU that storage leaves idle.
//!
//! Such a CPU may be clocked down, or be given half a core by its hypervisor. The recorder samples
//! by how much, and so does the replay. The planner takes the one out, and the clock puts the other
//! in. Both do so only for the slowness that storage can have caused: after a call that slept, for
//! as long again, in any thread.

use crate::pace::now;
use iotape_model::Nanos;
use std::hint::black_box;
use std::io::Write;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// How long a sample holds.
const PERIOD: Nanos = Nanos::MILLISECOND;
/// A sample that takes more times the best than this was interrupted.
const MOST: f64 = 4.0;

/// The time at full speed of work that took `time`, of which the first `slowed` took `percent` more.
#[inline]
pub fn without(time: Nanos, slowed: Nanos, percent: u16) -> Nanos {
    let slowed = slowed.min(time);
    time - slowed + Nanos((slowed.0 as f64 / (1.0 + f64::from(percent) / 100.0)) as u64)
}

/// The reverse of [`without`], for work that takes `factor` times as long.
fn with(work: Nanos, slowed: Nanos, factor: f64) -> Nanos {
    work + Nanos(((work.0 as f64).min(slowed.0 as f64 / factor) * (factor - 1.0)) as u64)
}

/// What all of a replay's lanes know of the CPUs.
pub struct Idling {
    best: AtomicU64,
    until: AtomicU64,
}

/// A lane's last sample.
#[derive(Default)]
pub struct Sample {
    taken_at: Nanos,
    factor: f64,
}

impl Idling {
    /// Takes the first sample. The calling thread should have been busy.
    pub fn new() -> Idling {
        Idling { best: sample().into(), until: 0.into() }
    }

    /// Notes a call that slept.
    pub fn slept(&self, took: Nanos, end: Nanos) {
        self.until.fetch_max((end + took).0, Relaxed);
    }

    /// The time that `work` takes if the calling thread starts it at `time`.
    #[inline]
    pub fn stretch(&self, work: Nanos, time: Nanos, last: &mut Sample) -> Nanos {
        let slowed = Nanos(self.until.load(Relaxed)) - time;
        if slowed == Nanos::ZERO {
            return work;
        }
        if time - last.taken_at > PERIOD {
            let took = sample();
            let factor = took as f64 / self.best.fetch_min(took, Relaxed).min(took) as f64;
            *last = Sample { taken_at: time, factor: if factor > MOST { 1.0 } else { factor } };
        }
        with(work, slowed, last.factor.max(1.0))
    }
}

/// The time of some ordinary code: the best of three runs, since the first finds the caches cold.
fn sample() -> u64 {
    let run = |_| {
        let (start, mut text) = (now(), [0; 64]);
        let [large, small] = black_box([1_234_567_890_123u64, 12_345]);
        for _ in 0..8 {
            _ = write!(black_box(&mut text[..]), "{large}/{large:x}/{small:12}");
        }
        (now() - start).0.max(1)
    };
    (0..3).map(run).min().unwrap_or(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_slowed_part_changes_and_the_two_ways_cancel() {
        assert_eq!(without(Nanos(1000), Nanos(300), 50), Nanos(900));
        assert_eq!(without(Nanos(1000), Nanos(5000), 100), Nanos(500));
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..1000 {
            let [time, slowed] = [(); 2].map(|()| Nanos(random.u64(..1_000_000)));
            let percent = random.u16(..300);
            let factor = 1.0 + f64::from(percent) / 100.0;
            let again = with(without(time, slowed, percent), slowed, factor);
            assert!(again.0.abs_diff(time.0) <= 5, "{again} for {time}");
        }
    }
}
