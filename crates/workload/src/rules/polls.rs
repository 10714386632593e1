//! A thread that sleeps again and again with no I/O between, and stops once a thread or child has
//! exited, or once another thread has begun to wait for it, was polling for that.

use super::{Conditions, Effect, Rule, Sleep, Verdict};
use crate::Dependency;
use iotape_model::Nanos;
use std::ops::RangeInclusive;

/// A thread is taken to have polled only if it slept this often, since by chance another ends
/// within the last two of a few true sleeps.
const LEAST_POLLS: u64 = 5;

/// The timeouts since the thread last did I/O or started a thread.
#[derive(Default)]
pub struct Polls {
    run: u64,
    count: u64,
    /// The last one's node and time.
    last: Option<(u64, RangeInclusive<Nanos>)>,
    /// The count at which the thread saw what it may have looked for.
    seen_at: Option<u64>,
}

impl Rule for Polls {
    fn timed_out(&mut self, sleep: &Sleep, conditions: &mut Conditions) -> u64 {
        if sleep.object.is_none() {
            return 0;
        }
        if self.last.replace((sleep.node, sleep.span.clone())).is_none() {
            (self.run, self.count, self.seen_at) = (conditions.new_run(), 0, None);
        }
        self.count += 1;
        // A loop may well sleep once more after it has seen what it looked for, but not twice.
        if self.seen_at.take_if(|count| self.count > *count + 1).is_some() {
            conditions.table.set::<Verdict>(self.run, None);
        }
        self.run
    }

    fn worked(&mut self) {
        self.last = None;
    }

    fn watches(&self, time: Nanos) -> bool {
        self.count >= LEAST_POLLS
            && self.last.as_ref().is_some_and(|(_, span)| span.contains(&time))
    }

    fn saw(&mut self, event: Dependency, is_exit: bool, conditions: &mut Conditions) {
        let Some((node, _)) = self.last else { return };
        self.seen_at = Some(self.count);
        conditions.set(self.run, event, if is_exit { Effect::Ends } else { Effect::Skips }, node);
    }
}
