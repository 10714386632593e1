//! Parts a call's recorded time into its work, which any disk leaves as it is, and its sleeps.

use foldhash::HashMap;
use iotape_model::{Nanos, ThreadId, Wait};
use std::collections::VecDeque;
use std::ops::Range;

/// The most waits that are held for a thread's next call. Beyond that the oldest are joined.
const HELD: usize = 1024;

/// The time that a thread was off the CPU.
#[derive(Clone, Copy, Default)]
pub struct OffCpu {
    pub asleep: Nanos,
    pub runnable: Nanos,
    /// The number of uninterruptible sleeps.
    pub sleeps: u64,
}

impl OffCpu {
    fn add(&mut self, other: OffCpu) {
        self.asleep += other.asleep;
        self.runnable += other.runnable;
        self.sleeps += other.sleeps;
    }
}

/// Each thread's waits since its last call, with their ends.
#[derive(Default)]
pub struct Waits(HashMap<ThreadId, VecDeque<(Nanos, OffCpu)>>);

impl Waits {
    pub fn add(&mut self, thread: ThreadId, end: Nanos, wait: &Wait) {
        let held = self.0.entry(thread).or_default();
        if held.len() == HELD
            && let Some((_, oldest)) = held.pop_front()
        {
            held[0].1.add(oldest);
        }
        let asleep = wait.duration - wait.runnable;
        let sleeps = u64::from(wait.uninterruptible && asleep > Nanos::ZERO);
        held.push_back((end, OffCpu { asleep, runnable: wait.runnable, sleeps }));
    }

    /// Adds up the waits within a fault. They may lie within a call as well, which has them too.
    pub fn within(&self, thread: ThreadId, during: &Range<Nanos>) -> OffCpu {
        let mut sum = OffCpu::default();
        let latest = self.0.get(&thread).into_iter().flatten().rev();
        latest.take_while(|(end, _)| *end > during.start).for_each(|&(_, wait)| sum.add(wait));
        sum
    }

    /// The same for a call, after which the thread's waits so far are of no more use.
    #[inline]
    pub fn take(&mut self, thread: ThreadId, during: &Range<Nanos>) -> OffCpu {
        if self.0.is_empty() {
            return OffCpu::default();
        }
        let sum = self.within(thread, during);
        self.forget(thread);
        sum
    }

    pub fn forget(&mut self, thread: ThreadId) {
        self.0.remove(&thread);
    }
}
