//! How much slower work is after a sleep.
//!
//! The recorder measures what a cold CPU adds to one short stretch of code. Longer work touches
//! more, but ever less of it is new: by the usual rule for caches, what it adds grows with the
//! square root of its length. The builder takes that out after a call that slept in the recording,
//! and the replay puts it in after one that sleeps there, so on like storage they cancel.

use iotape_model::{Nanos, WarmUp};

/// After this many of the measured stretches, about a millisecond, the CPU counts as warm.
const STRETCHES: f64 = 256.0;

/// A thread's work since it slept.
#[derive(Clone, Copy)]
pub struct ColdCachePenalty {
    /// The measured stretch's warm time, and what this sleep adds to it.
    stretch: f64,
    added: f64,
    /// The warm time of the work so far, in stretches.
    done: f64,
}

impl ColdCachePenalty {
    /// After a move to another CPU all is cold; else the same rule holds for the sleep's length.
    pub fn after(work: WarmUp, sleep: Nanos, moved: bool) -> Self {
        let part =
            if moved { 1.0 } else { (sleep.seconds() / WarmUp::SLEEP.seconds()).min(1.0).sqrt() };
        Self {
            stretch: work.warm.0 as f64,
            added: (work.cold - work.warm).0 as f64 * part,
            done: 0.0,
        }
    }

    /// The time that `stretches` of work take, from the sleep on.
    fn time(&self, stretches: f64) -> f64 {
        stretches * self.stretch + self.added * stretches.min(stretches.min(STRETCHES).sqrt())
    }

    /// The reverse of [`ColdCachePenalty::time`].
    fn stretches(&self, time: f64) -> f64 {
        let Self { stretch, added, .. } = *self;
        if time <= self.time(1.0) {
            time / (stretch + added)
        } else if time < self.time(STRETCHES) {
            (((added * added + 4.0 * stretch * time).sqrt() - added) / (2.0 * stretch)).powi(2)
        } else {
            (time - added * STRETCHES.sqrt()) / stretch
        }
    }

    /// The time of the next work on a warm CPU, given that it took `cold`.
    #[inline]
    pub fn without(penalty: &mut Option<Self>, cold: Nanos) -> Nanos {
        let Some(state) = penalty else { return cold };
        let work = state.stretches(state.time(state.done) + cold.0 as f64) - state.done;
        let warm = Nanos((work * state.stretch).round() as u64);
        Self::advance(penalty, work);
        warm.min(cold)
    }

    /// The time of the next work, given that it takes `warm` on a warm CPU.
    #[inline]
    pub fn with(penalty: &mut Option<Self>, warm: Nanos) -> Nanos {
        let Some(state) = penalty else { return warm };
        let work = warm.0 as f64 / state.stretch;
        let cold = Nanos((state.time(state.done + work) - state.time(state.done)).round() as u64);
        Self::advance(penalty, work);
        cold
    }

    fn advance(penalty: &mut Option<Self>, work: f64) {
        penalty.take_if(|state| {
            state.done += work;
            state.done >= STRETCHES
        });
    }
}

#[cfg(test)]
mod tests {
    use super::{ColdCachePenalty as Penalty, *};

    const WORK: WarmUp = WarmUp { warm: Nanos(1000), cold: Nanos(3000) };

    #[test]
    fn what_is_added_grows_with_the_work_then_with_its_root_then_not_at_all() {
        let time = |sleep, moved, warm| {
            Penalty::with(&mut Some(Penalty::after(WORK, sleep, moved)), Nanos(warm)).0
        };
        let long = [500, 1000, 9000, 1_000_000].map(|warm| time(Nanos::SECOND, false, warm));
        assert_eq!(long, [1500, 3000, 15_000, 1_032_000]);
        assert_eq!(time(Nanos(1), true, 1000), 3000);
        assert_eq!(time(Nanos(WarmUp::SLEEP.0 / 4), false, 1000), 2000);
    }

    #[test]
    fn taking_it_out_undoes_putting_it_in_gap_by_gap() {
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..200 {
            let [mut planned, mut played] =
                [Some(Penalty::after(WORK, Nanos(random.u64(..600_000)), false)); 2];
            for _ in 0..20 {
                let warm = Nanos(random.u64(..200_000) >> random.u32(..12));
                let again = Penalty::without(&mut planned, Penalty::with(&mut played, warm));
                assert!(again.0.abs_diff(warm.0) <= 2, "{again} for {warm}");
            }
        }
    }
}
