//! The rules that tell the program's own time from what the recorded storage caused.
//!
//! On slow storage a thread that polls does so more often, and were its sleeps kept as they are, no
//! replay could end sooner than the recording. So a timer is a wait for a [`Condition`],
//! with a timeout. Each rule watches one thread, and puts each of its timers in a run. The
//! condition of a run is known only after its timers are written, so it goes in a table beside them.

use crate::Dependency;
use crate::packing::packed;
use crate::spool::Table;
use iotape_model::Nanos;
use std::io;
use std::ops::RangeInclusive;

/// Declares each rule's module, and lists it under the name by which it is switched off.
macro_rules! rules {
    ($($name:literal: $module:ident::$rule:ident,)*) => {
        $(mod $module;)*
        const RULES: &[(&str, NewRule)] = &[$(($name, || Box::<$module::$rule>::default())),*];
    };
}

rules! {
    "wake-ups": wake_ups::WakeUps,
    "polls": polls::Polls,
    "timers": timers::Timers,
}

type NewRule = fn() -> Box<dyn Rule>;

/// The things that a rule remembers one thread's timeouts on.
const OBJECTS: usize = 4;

/// The number of a timer's run under each rule; 0 is none.
pub type Runs = [u64; RULES.len()];
/// The condition of each of those runs.
pub type TimerConditions = [Option<Condition>; RULES.len()];

packed! {
    /// What the timers of a run were waiting for.
    pub struct Condition {
        /// The other thread's progress.
        on: Dependency,
        /// What it does to them.
        effect: Effect,
    }

    /// What a condition does to a timer.
    pub enum Effect {
        /// The timer ends as soon as it holds.
        Interrupts,
        /// The same, but only for a timer that another condition can interrupt.
        Hastens,
        /// The timer does not start if it holds already.
        Skips,
        /// The same, and the run's last timer lasts until it holds.
        Ends,
    }

    /// What a rule has found about a run.
    pub struct Verdict {
        /// Absent if the timers were true sleeps.
        condition: Option<Condition>,
        /// The number of the last node that it covers.
        last: u64,
        /// The run that later nodes belong to.
        next: u64,
    }
}

/// The verdicts on all runs.
#[derive(Default)]
pub(crate) struct Conditions {
    pub table: Table<32>,
    runs: u64,
}

impl Conditions {
    fn new_run(&mut self) -> u64 {
        self.runs += 1;
        self.runs
    }

    /// Gives a condition to the timers of `run`, up to the node numbered `last`.
    fn set(&mut self, run: u64, on: Dependency, effect: Effect, last: u64) {
        self.table
            .set(run, Some(Verdict { condition: Some(Condition { on, effect }), last, next: 0 }));
    }

    pub fn of(&self, runs: Runs, number: u64) -> io::Result<TimerConditions> {
        let mut conditions = TimerConditions::default();
        for (mut run, found) in runs.into_iter().zip(&mut conditions) {
            while run != 0
                && let Some(Verdict { condition, last, next }) = self.table.get(run)?
            {
                (*found, run) = if number <= last { (condition, 0) } else { (None, next) };
                if let Some(early) =
                    found.as_mut().filter(|c| c.effect == Effect::Ends && number < last)
                {
                    early.effect = Effect::Skips;
                }
            }
        }
        Ok(conditions)
    }
}

/// One of a thread's sleeps.
pub(crate) struct Sleep {
    /// The number of its node.
    pub node: u64,
    /// What it slept on, if the trace says.
    pub object: Option<u64>,
    pub span: RangeInclusive<Nanos>,
}

/// A rule's view of one thread, from its first timeout on. The methods are what it is told.
#[allow(unused_variables)]
pub(crate) trait Rule {
    /// The thread slept until its timer ran out. Gives the run of that timer, or 0.
    fn timed_out(&mut self, sleep: &Sleep, conditions: &mut Conditions) -> u64;
    /// The thread slept until another woke it.
    fn woken(&mut self, sleep: &Sleep, by: Dependency, conditions: &mut Conditions) {}
    /// The thread did I/O, or started another.
    fn worked(&mut self) {}
    /// Whether the rule would hear that at `time` a thread exited, or began to wait for this one.
    fn watches(&self, time: Nanos) -> bool {
        false
    }
    /// That happened, and `event` stands for it.
    fn saw(&mut self, event: Dependency, is_exit: bool, conditions: &mut Conditions) {}
    /// Another thread, having reached `waiter`, has waited `since` then for this one's `progress`.
    fn awaited(&mut self, progress: Dependency, waiter: Dependency, since: Nanos) {}
    /// Nothing more will be told.
    fn finish(&mut self, conditions: &mut Conditions) {}
}

/// The rules that are on, for one thread, each with its place in [`Runs`].
#[derive(Default)]
pub(crate) struct Rules(Vec<(usize, Box<dyn Rule>)>);

impl Rules {
    pub fn timed_out(&mut self, sleep: &Sleep, off: &[&str], conditions: &mut Conditions) -> Runs {
        if self.0.is_empty() {
            let on = RULES.iter().enumerate().filter(|(_, (name, _))| !off.contains(name));
            self.0.extend(on.map(|(place, (_, new))| (place, new())));
        }
        let mut runs = Runs::default();
        self.0
            .iter_mut()
            .for_each(|(place, rule)| runs[*place] = rule.timed_out(sleep, conditions));
        runs
    }

    #[inline]
    pub fn each(&mut self) -> impl Iterator<Item = &mut Box<dyn Rule>> {
        self.0.iter_mut().map(|(_, rule)| rule)
    }
}
