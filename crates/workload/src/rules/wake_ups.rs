//! A thread that times out on something, and in the end is woken on that same thing, was waiting
//! for the wake-up all along. It would have ended any of those sleeps.

use super::{Conditions, Effect, OBJECTS, Rule, Sleep};
use crate::Dependency;
use iotape_model::Nanos;

/// The timeouts since the thread was last woken on each thing.
#[derive(Default)]
pub struct WakeUps(Vec<Run>);

struct Run {
    object: Option<u64>,
    number: u64,
    longest: Nanos,
}

impl Rule for WakeUps {
    fn timed_out(&mut self, sleep: &Sleep, conditions: &mut Conditions) -> u64 {
        let at = self.0.iter().position(|run| run.object == sleep.object).unwrap_or_else(|| {
            self.0.truncate(OBJECTS - 1);
            let number = conditions.new_run();
            self.0.insert(0, Run { object: sleep.object, number, longest: Nanos::ZERO });
            0
        });
        let run = &mut self.0[at];
        run.longest = run.longest.max(*sleep.span.end() - *sleep.span.start());
        run.number
    }

    fn woken(&mut self, sleep: &Sleep, by: Dependency, conditions: &mut Conditions) {
        let Some(at) = self.0.iter().position(|run| run.object == sleep.object) else { return };
        let (run, length) = (self.0.remove(at), *sleep.span.end() - *sleep.span.start());
        // Where a trace does not say what was slept on, a wait that outlasts the timeouts cannot
        // have been one more of them.
        if sleep.object.is_some() || run.longest >= length.max(Nanos::MILLISECOND) {
            conditions.set(run.number, by, Effect::Interrupts, u64::MAX);
        }
    }
}
