//! Threads that were running before the trace began, where it lacks their first waits.
//!
//! Nearly all of a server's threads are asleep at any moment. So the time until such a thread is
//! first seen counts as a sleep, and not as work that a replay would have to spin for.

use super::{BuildError, Builder};
use iotape_model::{Nanos, Operation, Wait};

/// A call that was under way at the attach has the recording's start as its own, give or take this.
const AT_ATTACH: Nanos = Nanos::MILLISECOND;

impl Builder<'_> {
    /// Whether the threads that the trace begins with may be asleep without its saying so.
    pub(super) fn lacks_first_waits(&self) -> bool {
        self.header.attached && self.header.layers.waits && !self.header.layers.first_waits
    }

    /// Adds the sleep that came before `operation`, if that is the first of such a thread.
    pub(super) fn add_first_wait(&mut self, operation: &Operation) -> Result<(), BuildError> {
        let (thread, start, finish) = match *operation {
            Operation::Spawn { thread, time, .. } => {
                if time <= *self.attached_at.get_or_insert(time) {
                    self.unseen.insert(thread.id, time);
                }
                return Ok(());
            }
            Operation::Call(op) | Operation::Submit(op) => (op.thread, op.start, op.finish),
            Operation::Fetch(fetch) => (fetch.thread, fetch.start, fetch.start),
            Operation::Fault { thread, time, fault, .. } => {
                (thread, time - fault.duration.unwrap_or_default(), time)
            }
            Operation::Wait { thread, time, wait, .. } => {
                (thread, time - wait.duration, time - wait.duration)
            }
            Operation::Exit { thread, time, .. } => (thread, time, time),
            _ => return Ok(()),
        };
        let Some(since) = self.unseen.remove(&thread.id) else { return Ok(()) };
        let time = if start <= since + AT_ATTACH { finish } else { start };
        let wait = Wait { duration: time - since, ..Wait::default() };
        self.other(&Operation::Wait { thread, waker: None, time, wait: &wait })
    }
}
