//! Keeps a thread that works by a timer from holding the others to the recorded pace.
//!
//! After a timeout, such a thread may take a lock or write to a file that others use, and so they
//! come to wait for it. One that began to wait before the timer ran out truly waited for the timer.
//! One that began later met the thread by chance, and on faster storage would have passed before it
//! woke. The order must be kept, so instead the timeouts end when that thread comes to need them.

use super::{Condition, Conditions, Effect, OBJECTS, Rule, Sleep, Verdict};
use crate::Dependency;
use iotape_model::Nanos;
use std::collections::VecDeque;

/// A wait for a thread is seen soon after its cause, so few timeouts can lie between.
const KEPT: usize = 16;

#[derive(Default)]
pub struct Timers {
    /// The latest timeouts, and the wake-ups that ended a series of them; the newest first.
    ticks: VecDeque<Tick>,
    /// What the thread has timed out on since it was last woken on that.
    objects: Vec<Option<u64>>,
    /// The run that the next tick with a verdict will end.
    run: u64,
}

struct Tick {
    node: u64,
    end: Nanos,
    /// Whether the timers up to here have a verdict, and who met them by chance, if all did.
    verdict: Option<Option<Dependency>>,
}

impl Timers {
    fn keep(&mut self, count: usize, conditions: &mut Conditions) {
        for tick in self.ticks.drain(count.min(self.ticks.len())..).rev() {
            let Some(waiter) = tick.verdict else { continue };
            let condition = waiter.map(|on| Condition { on, effect: Effect::Hastens });
            let next = conditions.new_run();
            let run = std::mem::replace(&mut self.run, next);
            conditions.table.set(run, Some(Verdict { condition, last: tick.node, next }));
        }
    }
}

impl Rule for Timers {
    fn timed_out(&mut self, sleep: &Sleep, conditions: &mut Conditions) -> u64 {
        if self.run == 0 {
            self.run = conditions.new_run();
        }
        if !self.objects.contains(&sleep.object) {
            self.objects.truncate(OBJECTS - 1);
            self.objects.insert(0, sleep.object);
        }
        self.keep(KEPT - 1, conditions);
        self.ticks.push_front(Tick { node: sleep.node, end: *sleep.span.end(), verdict: None });
        self.run
    }

    fn woken(&mut self, sleep: &Sleep, _: Dependency, conditions: &mut Conditions) {
        if self.objects.extract_if(.., |object| *object == sleep.object).count() > 0 {
            self.keep(KEPT - 1, conditions);
            let end = *sleep.span.end();
            self.ticks.push_front(Tick { node: sleep.node, end, verdict: Some(None) });
        }
    }

    fn awaited(&mut self, progress: Dependency, waiter: Dependency, since: Nanos) {
        let precedes = |tick: &&mut Tick| match progress.is_signal() {
            true => Dependency::signal_at(progress.thread(), tick.end) <= progress,
            false => tick.node < progress.value(),
        };
        if let Some(tick) = self.ticks.iter_mut().find(precedes) {
            tick.verdict.get_or_insert(Some(waiter)).take_if(|_| since < tick.end);
        }
    }

    fn finish(&mut self, conditions: &mut Conditions) {
        self.keep(0, conditions);
    }
}
