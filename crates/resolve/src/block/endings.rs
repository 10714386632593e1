//! Requests that have had a completion which may not be their last.
//!
//! A FUA write on a device without FUA completes once for its data, and again, without a length,
//! after the flush that follows. And a completion without a length may be a driver's way to say
//! that nothing was done, just before it requeues the request. If nothing more comes, the first
//! completion stands.

use super::pending::Pending;
use iotape_model::{BlockOp, Nanos, Sector};
use std::collections::VecDeque;

/// Beyond this many, the oldest is passed on with the completion that it has.
const MOST_HELD: usize = 4096;

#[derive(Default)]
pub struct Endings(VecDeque<Pending>);

impl Endings {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn hold(&mut self, request: Pending) {
        self.0.push_back(request);
    }

    /// Takes out the latest one at `place`.
    pub fn take(&mut self, place: (BlockOp, Sector)) -> Option<Pending> {
        self.take_if(place, Nanos(u64::MAX))
    }

    /// Takes out the latest one at `place` that completed before `time`.
    pub fn take_if(&mut self, place: (BlockOp, Sector), time: Nanos) -> Option<Pending> {
        let fits = |held: &Pending| (held.op, held.sector) == place && held.completed < Some(time);
        let at = self.0.iter().rposition(fits)?;
        self.0.remove(at)
    }

    /// Takes out the oldest, if it completed before `time`.
    #[inline]
    pub fn take_before(&mut self, time: Nanos) -> Option<Pending> {
        let is_due = self.0.front()?.completed < Some(time) || self.0.len() > MOST_HELD;
        is_due.then(|| self.0.pop_front())?
    }

    pub fn drain(&mut self) -> impl Iterator<Item = Pending> {
        self.0.drain(..)
    }
}
