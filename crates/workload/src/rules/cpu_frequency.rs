//! How much slower work is on a CPU that storage leaves idle.
//!
//! Such a CPU may be clocked down, or be given half a core by its hypervisor. The recorder samples
//! by how much, and so does the replay. The builder takes the one out, and the replay puts the other
//! in. Both do so only for the slowness that storage can have caused, which is after any thread's
//! call has slept, for as long again; and only while the sample of the thread's wake-up holds.

use iotape_model::Nanos;

/// How long a sample holds.
pub const HOLDS: Nanos = Nanos::MILLISECOND;

/// A thread's last wake-up.
#[derive(Clone, Copy, Default)]
pub struct Woken {
    /// When it was.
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
    pub fn slowed(self, time: Nanos, until: Nanos) -> Nanos {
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
    pub fn with(self, work: Nanos, time: Nanos, until: Nanos) -> Nanos {
        let slowed = (work.0 as f64).min(self.slowed(time, until).0 as f64 / self.factor());
        work + Nanos((slowed * (self.factor() - 1.0)) as u64)
    }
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
