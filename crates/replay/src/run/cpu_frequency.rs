//! Samples how much slower the CPUs are while storage leaves them idle.

use crate::pace::now;
use iotape_model::{Nanos, Wait};
use iotape_workload::rules::cpu_frequency::{HOLDS, Woken};
use std::hint::black_box;
use std::io::Write;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// What all of a replay's threads know of the CPUs.
pub struct CpuFrequency {
    best: AtomicU64,
    until: AtomicU64,
}

/// A replay thread's last wake-up, and when it last took a sample.
#[derive(Default)]
pub struct Sample {
    pub woken: Woken,
    taken_at: Nanos,
}

impl CpuFrequency {
    /// Takes the first sample. The calling thread should have been busy.
    pub fn new() -> CpuFrequency {
        CpuFrequency { best: sample().into(), until: 0.into() }
    }

    /// Notes a call that slept.
    pub fn slept(&self, took: Nanos, end: Nanos) {
        self.until.fetch_max((end + took).0, Relaxed);
    }

    /// The time that `work` takes if the calling thread starts it at `time`.
    #[inline]
    pub fn stretch(&self, work: Nanos, time: Nanos, last: &mut Sample) -> Nanos {
        let until = Nanos(self.until.load(Relaxed));
        if last.woken.slowed(time, until) == Nanos::ZERO {
            return work;
        }
        if time - last.taken_at > HOLDS {
            let took = sample();
            let slowdown = Wait::slowdown_of(took, self.best.fetch_min(took, Relaxed));
            (last.taken_at, last.woken.slowdown) = (time, slowdown.unwrap_or(0));
        }
        last.woken.with(work, time, until)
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

    const WOKEN: Woken = Woken { at: Nanos(1000), slowdown: 100 };

    #[test]
    fn a_thread_is_slowed_after_any_call_that_slept() {
        let (cpus, last) = (CpuFrequency::new(), &mut Sample { woken: WOKEN, taken_at: WOKEN.at });
        assert_eq!(cpus.stretch(Nanos(100), WOKEN.at, last), Nanos(100));
        cpus.slept(Nanos(500), WOKEN.at);
        assert_eq!(cpus.stretch(Nanos(100), WOKEN.at, last), Nanos(200));
        assert_eq!(cpus.stretch(Nanos(100), Nanos(1500), last), Nanos(100));
    }
}
