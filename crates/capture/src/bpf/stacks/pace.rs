//! Keeping the number of stacks within a budget, however many calls the target makes.

use super::records::{PACE_PERIOD, PACE_SAMPLES_ALL};
use crate::probe::SharedWords;
use iotape_model::Nanos;
use std::sync::atomic::Ordering;

/// The bounds of the time from which a call is sure to get a stack, in nanoseconds.
const SHORTEST_PERIOD: f64 = 20e3;
const LONGEST_PERIOD: f64 = 10e6;
const STACKS_A_SECOND: f64 = 2000.0;
/// Every sync gets one besides, while they stay within this rate and burst.
const SYNCS_A_SECOND: f64 = 2000.0;
const SYNC_BURST: f64 = 10_000.0;

/// What the programs are told, apart from the map that tells them.
struct Budget {
    period: f64,
    sync_credit: f64,
    /// The stacks since the last adjustment, but for those of syncs.
    taken: f64,
    adjusted: Nanos,
}

impl Budget {
    const FULL: Budget =
        Budget { period: SHORTEST_PERIOD, sync_credit: SYNC_BURST, taken: 0.0, adjusted: Nanos(0) };

    fn adjust(&mut self, time: Nanos, is_behind: bool) {
        let seconds = (time - std::mem::replace(&mut self.adjusted, time)).0 as f64 / 1e9;
        let load = std::mem::take(&mut self.taken) / (STACKS_A_SECOND * seconds).max(1.0);
        let factor = if is_behind { 2.0 } else { load.sqrt().max(0.8) };
        self.period = (self.period * factor).clamp(SHORTEST_PERIOD, LONGEST_PERIOD);
        self.sync_credit =
            (self.sync_credit + SYNCS_A_SECOND * seconds).clamp(-SYNCS_A_SECOND, SYNC_BURST);
    }
}

pub struct Pace {
    words: SharedWords,
    budget: Budget,
}

impl Pace {
    pub fn new(words: SharedWords) -> Pace {
        let pace = Pace { words, budget: Budget::FULL };
        pace.publish(false);
        pace
    }

    pub fn count(&mut self, is_for_sync: bool) {
        if is_for_sync {
            self.budget.sync_credit -= 1.0;
        } else {
            self.budget.taken += 1.0;
        }
    }

    /// Call this on each tick, with whether the stacks so far are more than can be unwound.
    pub fn adjust(&mut self, time: Nanos, is_behind: bool) {
        self.budget.adjust(time, is_behind);
        self.publish(is_behind || self.budget.sync_credit <= 0.0);
    }

    fn publish(&self, samples_all: bool) {
        let words = self.words.words();
        words[PACE_PERIOD as usize].store(self.budget.period as u64, Ordering::Relaxed);
        words[PACE_SAMPLES_ALL as usize].store(samples_all.into(), Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_settles_at_the_budget_and_the_period_returns_when_the_load_ends() {
        let (mut budget, tick) = (Budget::FULL, 10_000_000);
        let mut run = |ticks: std::ops::Range<u64>, busy_threads: f64| {
            for number in ticks {
                budget.taken = busy_threads * tick as f64 / budget.period;
                budget.adjust(Nanos(number * tick), false);
            }
            budget.period
        };
        let rate = 8.0 * 1e9 / run(1..12, 8.0);
        assert!((rate / STACKS_A_SECOND - 1.0).abs() < 0.01, "{rate}");
        assert_eq!(run(12..50, 0.0), SHORTEST_PERIOD);
    }
}
