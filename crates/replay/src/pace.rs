//! Keeping time: the clock, waiting for a deadline, and how late the waits ended.

use iotape_model::Nanos;
pub use iotape_workload::Timing;
use rustix::time::{ClockId, clock_gettime};
use std::num::NonZeroU64;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// How long a request to stop can go unseen.
pub(crate) const LONGEST_SLEEP: Nanos = Nanos(250_000_000);

/// The nanoseconds that all of the process's pacers have spun for, but for the shortest waits.
static SPUN: AtomicU64 = AtomicU64::new(0);

/// How long this process has kept CPUs busy only to end its waits on time.
pub(crate) fn spun() -> Nanos {
    Nanos(SPUN.load(Relaxed))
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
    most_margin: Nanos,
    crowded: bool,
}

impl Pacer {
    const LEAST_MARGIN: Nanos = Nanos(100_000);
    const MOST_MARGIN: Nanos = Nanos(2_000_000);

    /// A pacer for the calling thread, whose timer slack it removes.
    pub fn for_this_thread() -> Pacer {
        // With the default slack the margin merely grows.
        let _ = rustix::thread::set_current_timer_slack(NonZeroU64::new(1));
        Pacer { margin: Self::LEAST_MARGIN, most_margin: Self::MOST_MARGIN, crowded: false }
    }

    /// Says whether more threads keep time than there are CPUs. Each then spins only briefly, and
    /// gives way to any that has a call to make.
    pub fn crowded(self, crowded: bool) -> Pacer {
        Pacer { crowded, ..self }.spinning_briefly(crowded)
    }

    /// Says whether it is better to wake a little late than to use a CPU for long.
    pub fn spinning_briefly(self, is_brief: bool) -> Pacer {
        Pacer { most_margin: if is_brief { Self::LEAST_MARGIN } else { self.most_margin }, ..self }
    }

    /// Returns at `deadline` on the clock of [`now`], or soon after `stop` is set; gives the time.
    #[inline]
    pub fn wait_until(&mut self, deadline: Nanos, stop: &AtomicBool) -> Nanos {
        let mut time = now();
        let spin = (deadline - time).min(self.margin);
        if spin > Nanos(5_000) {
            SPUN.fetch_add(spin.0, Relaxed);
        }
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
        self.margin = decayed.max(over + over).clamp(Self::LEAST_MARGIN, self.most_margin);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_never_ends_early_unless_it_is_stopped() {
        let mut pacer = Pacer::for_this_thread();
        let deadline = now() + Nanos(3_000_000);
        assert!(pacer.wait_until(deadline, &AtomicBool::new(false)) >= deadline);
        assert!(pacer.wait_until(Nanos(u64::MAX), &AtomicBool::new(true)) < Nanos(u64::MAX));
    }
}
