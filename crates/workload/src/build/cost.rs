//! Estimates what a tracer added to each call, for a trace that does not say.
//!
//! A tracer stops a thread at a call's entry and at its return. A call that does next to nothing
//! therefore lasts about as long as the tracer's part of any call, and the gap between two calls
//! holds a stop of the same order.

use crate::Histogram;
use iotape_model::{Action, CallOp, Nanos, RecorderCost, Sys};

/// No tracer takes longer than this to stop a thread and let it go on.
const LONGEST_STOP: Nanos = Nanos(100_000);

/// The times that the estimate is made from.
#[derive(Default)]
pub struct Estimate {
    trivial: Histogram,
    all: Histogram,
    gaps: Histogram,
}

impl Estimate {
    pub fn add(&mut self, op: &CallOp, gap: Nanos) {
        self.gaps.add(gap);
        let Some(duration) = op.call.duration else { return };
        self.all.add(duration);
        if matches!(op.call.action(), Action::Close | Action::Seek | Action::Dup | Action::Fcntl)
            || op.call.sys == Sys::Fstat
        {
            self.trivial.add(duration);
        }
    }

    pub fn cost(&self) -> RecorderCost {
        let known = |time: Nanos| Some(time).filter(|&time| time > Nanos::ZERO);
        let inside = known(self.trivial.quantile(0.5)).or(known(self.all.quantile(0.1)));
        match inside.map(|inside| inside.min(LONGEST_STOP)) {
            Some(inside) => {
                RecorderCost { inside, outside: self.gaps.quantile(0.5).min(Nanos(3 * inside.0)) }
            }
            None => RecorderCost {
                inside: Nanos::ZERO,
                outside: self.gaps.quantile(0.25).min(LONGEST_STOP),
            },
        }
    }
}
