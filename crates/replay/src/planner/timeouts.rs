//! Which of a thread's timeouts were only a way to wait for another thread.
//!
//! On slow storage a thread that looks up now and then does so more often. Were its sleeps kept as
//! they are, no replay could end sooner than the recording. Two habits are told from true sleeps:
//!
//! - It times out on something, and in the end is woken on that same thing. The wake-up would have
//!   ended any of those sleeps.
//! - It sleeps again and again with no I/O between, and stops once a thread or child has exited, or
//!   once another thread has begun to wait for it. It was polling for that.

use crate::plan::{Cuts, Mark, Poll, Step};
use iotape_model::Nanos;
use std::ops::RangeInclusive;

/// A thread is taken to have polled only if it slept this often, since by chance another ends
/// within the last two of a few true sleeps.
const LEAST_POLLS: i64 = 5;
/// The things that a thread's timeouts are remembered on.
const OBJECTS: usize = 4;

/// One thread's timeouts.
#[derive(Default)]
pub struct Timeouts {
    /// Those since the thread was last woken on each thing.
    runs: Vec<Run>,
    /// Those since it last did I/O or started a thread.
    polls: Option<Polls>,
}

struct Run {
    object: Option<u64>,
    number: i64,
    longest: Nanos,
}

struct Polls {
    number: i64,
    count: i64,
    last: RangeInclusive<Nanos>,
}

impl Timeouts {
    /// Notes a timeout on `object`, and puts in its `step` which runs it belongs to.
    pub fn time_out(
        &mut self,
        object: Option<u64>,
        span: RangeInclusive<Nanos>,
        step: &mut Step,
        cuts: &mut Cuts,
    ) {
        let at = self.runs.iter().position(|run| run.object == object).unwrap_or_else(|| {
            self.runs.truncate(OBJECTS - 1);
            self.runs.insert(0, Run { object, number: cuts.new_run(), longest: Nanos::ZERO });
            0
        });
        let run = &mut self.runs[at];
        run.longest = run.longest.max(*span.end() - *span.start());
        step.other = run.number;
        if object.is_some() {
            let (number, count) = match self.polls.take() {
                Some(polls) => (polls.number, polls.count + 1),
                None => (cuts.new_run(), 1),
            };
            // A loop may well sleep once more after it has seen what it looked for.
            if cuts.polls.get(&number).is_some_and(|poll| count > poll.last + 1) {
                cuts.polls.remove(&number);
            }
            (step.offset, step.mode) = (number, count);
            self.polls = Some(Polls { number, count, last: span });
        }
    }

    /// Notes a wake-up on `object`, after a wait of `length`. True if it ends a run of timeouts.
    pub fn wake(
        &mut self,
        object: Option<u64>,
        length: Nanos,
        mark: Mark,
        cuts: &mut Cuts,
    ) -> bool {
        let Some(at) = self.runs.iter().position(|run| run.object == object) else { return false };
        let run = self.runs.remove(at);
        // Where a trace does not say what was slept on, a wait that outlasts the timeouts cannot
        // have been one more of them.
        if object.is_some() || run.longest >= length.max(Nanos::MILLISECOND) {
            cuts.wake_ups.insert(run.number, mark);
        }
        true
    }

    /// Whether something that happened at `time` may be what the thread was polling for.
    pub fn may_poll_for(&self, time: Nanos) -> bool {
        let polls = self.polls.as_ref();
        polls.is_some_and(|polls| polls.count >= LEAST_POLLS && polls.last.contains(&time))
    }

    /// Takes it that it was; `mark` stands for that.
    pub fn polled_for(&self, mark: Mark, insists: bool, cuts: &mut Cuts) {
        let polls = self.polls.iter();
        cuts.polls.extend(polls.map(|run| (run.number, Poll { mark, last: run.count, insists })));
    }

    /// Notes that the thread did more than look.
    #[inline]
    pub fn end_polls(&mut self) {
        self.polls = None;
    }
}
