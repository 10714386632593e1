//! Keeps a thread that works by a timer from holding the others to the recorded pace.
//!
//! After a timeout, such a thread may take a lock or write to a file that others use, and so they
//! come to wait for it. One that began to wait before the timer ran out truly waited for the timer.
//! One that began later met the thread by chance, and on faster storage would have passed before it
//! woke. The order must be kept, so instead the timeout ends when that thread comes to need it.

use crate::plan::{Mark, Shortcuts};
use iotape_model::Nanos;
use std::collections::VecDeque;

/// A wait for a thread is planned soon after its cause, so few timeouts can lie between.
const KEPT: usize = 16;
/// Beyond this many in a lane, timeouts end only with their wake-up.
const MOST_SHORTCUTS: usize = 1 << 16;

/// One lane's latest timeouts, and the wake-ups that ended their runs.
#[derive(Default)]
pub struct Ticks(VecDeque<Tick>);

struct Tick {
    step: u64,
    end: Nanos,
    timed_out: bool,
}

impl Ticks {
    /// Notes the step of a sleep that lasted until `end`.
    pub fn add(&mut self, step: u64, end: Nanos, timed_out: bool, shortcuts: &mut Shortcuts) {
        self.0.truncate(KEPT - 1);
        self.0.push_front(Tick { step, end, timed_out });
        if !timed_out && shortcuts.len() < MOST_SHORTCUTS {
            shortcuts.insert(step, None);
        }
    }

    /// Notes that another lane waits for `mark` of this one, after its step `progress` and since
    /// the recorded time `since`.
    #[inline]
    pub fn need(&self, mark: Mark, progress: Mark, since: Nanos, shortcuts: &mut Shortcuts) {
        let precedes = |tick: &&Tick| match mark.is_signal() {
            true => Mark::signal_at(mark.lane(), tick.end) <= mark,
            false => tick.step < mark.value(),
        };
        if let Some(tick) = self.0.iter().find(precedes).filter(|tick| tick.timed_out)
            && shortcuts.len() < MOST_SHORTCUTS
        {
            let shortcut = shortcuts.entry(tick.step).or_insert(Some(progress));
            shortcut.take_if(|_| since < tick.end);
        }
    }
}
