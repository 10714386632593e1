//! How much slower work is on a CPU that storage leaves idle.
//!
//! Such a CPU may be clocked down, or be given half a core by its hypervisor. The recorder samples
//! by how much, and so does the replay. The planner takes the one out, and the clock puts the other
//! in. Both do so only for the slowness that storage can have caused, which is after any thread's
//! call has slept, for as long again; and only while the sample of the thread's wake-up holds.

use crate::pace::now;
use iotape_model::{Nanos, Wait};
use std::hint::black_box;
use std::io::Write;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// How long a sample holds.
const HOLDS: Nanos = Nanos::MILLISECOND;

/// A thread's last wake-up.
#[derive(Clone, Copy, Default)]
pub struct Woken {
    pub at: Nanos,
    /// How much longer code took then, in percent.
    pub slowdown: u16,
}

impl Woken {
    fn factor(self) -> f64 {
        1.0 + f64::from(self.slowdown) / 100.0
    }

    /// For how long after `time` the thread is slowed, if storage has left CPUs idle `until`.
    #[inline]
    fn slowed(self, time: Nanos, until: Nanos) -> Nanos {
        until.min(self.at + HOLDS) - time
    }

    /// The time at full speed of work that began at `time` and took `slow`.
    #[inline]
    pub fn without(self, slow: Nanos, time: Nanos, until: Nanos) -> Nanos {
        match self.slowed(time, until).min(slow) {
            Nanos::ZERO => slow,
            slowed => slow - slowed + Nanos((slowed.0 as f64 / self.factor()) as u64),
        }
    }

    /// The reverse of [`Woken::without`].
    fn with(self, work: Nanos, time: Nanos, until: Nanos) -> Nanos {
        let slowed = (work.0 as f64).min(self.slowed(time, until).0 as f64 / self.factor());
        work + Nanos((slowed * (self.factor() - 1.0)) as u64)
    }
}

/// What all of a replay's lanes know of the CPUs.
pub struct Idling {
    best: AtomicU64,
    until: AtomicU64,
}

/// A lane's last wake-up, and when it last took a sample.
#[derive(Default)]
pub struct Sample {
    pub woken: Woken,
    taken_at: Nanos,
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
    fn only_work_soon_after_both_a_sleep_on_storage_and_a_wake_up_is_slowed() {
        let warm = |slow, until| WOKEN.without(Nanos(slow), WOKEN.at, Nanos(until)).0;
        assert_eq!([warm(600, 0), warm(600, 1200), warm(600, 9000)], [600, 500, 300]);
        assert_eq!(warm(9_000_000, u64::MAX), 8_500_000);
    }

    #[test]
    fn a_lane_is_slowed_after_any_call_that_slept() {
        let (idling, last) = (Idling::new(), &mut Sample { woken: WOKEN, taken_at: WOKEN.at });
        assert_eq!(idling.stretch(Nanos(100), WOKEN.at, last), Nanos(100));
        idling.slept(Nanos(500), WOKEN.at);
        assert_eq!(idling.stretch(Nanos(100), WOKEN.at, last), Nanos(200));
        assert_eq!(idling.stretch(Nanos(100), Nanos(1500), last), Nanos(100));
    }

    #[test]
    fn putting_it_in_undoes_taking_it_out() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..1000 {
            let [slow, time, until] = [(); 3].map(|()| Nanos(random.u64(..2_000_000)));
            let woken = Woken { at: Nanos::ZERO, slowdown: random.u16(..300) };
            let again = woken.with(woken.without(slow, time, until), time, until);
            assert!(again.0.abs_diff(slow.0) <= 5, "{again} for {slow}");
        }
    }
}
