//! What each thread has gone through since its last call: the evidence for its next one.

use super::{Miss, Parts};
use foldhash::HashMap;
use iotape_model::{Cause, KernelWait, Nanos, ThreadId, Wait};
use std::ops::Range;

/// The most entries of each kind that are held for a thread's next call.
const HELD: usize = 2048;
/// The most sums of older intervals that are held beside them.
const SUMS: usize = 32;

/// An off-CPU interval: asleep from `start`, and ready to run from `woken` until `end`.
#[derive(Clone, Copy)]
pub(super) struct OffCpu {
    pub start: Nanos,
    pub woken: Nanos,
    pub end: Nanos,
    pub uninterruptible: bool,
}

/// One thread's evidence, each list in order of time.
#[derive(Clone, Default)]
pub(super) struct Delays {
    pub misses: Vec<Miss>,
    pub off_cpu: Vec<OffCpu>,
    pub in_kernel: Vec<(Range<Nanos>, KernelWait)>,
    /// Stretches of time whose intervals were too many to keep, split by the kernel's word alone.
    pub summed: Vec<(Range<Nanos>, Parts)>,
}

impl Delays {
    /// The time since `start` that the thread slept as it does for storage.
    pub(super) fn on_storage_since(&self, start: Nanos) -> Nanos {
        let on_storage = self.off_cpu.iter().filter(|one| one.uninterruptible);
        on_storage.map(|one| one.woken - one.start.max(start)).sum()
    }

    /// Makes room, by summing up all that has ended by `now`.
    #[cold]
    fn sum_up(&mut self, now: Nanos) {
        let firsts = [
            self.off_cpu.first().map(|one| one.start),
            self.in_kernel.first().map(|(during, _)| during.start),
        ];
        let first = firsts.into_iter().flatten().min().unwrap_or(now);
        let during = self.summed.last().map_or(first, |(last, _)| last.end)..now;
        let parts = Parts::of_delays(&during, self);
        self.off_cpu.clear();
        self.in_kernel.clear();
        if self.summed.len() == SUMS {
            let (oldest, its_parts) = self.summed.remove(0);
            self.summed[0].0.start = oldest.start;
            self.summed[0].1.merge(&its_parts);
        }
        self.summed.push((during, parts));
    }
}

/// The delays of all threads. Most threads have none most of the time.
#[derive(Default)]
pub(super) struct ThreadDelays {
    threads: HashMap<ThreadId, Delays>,
    /// Emptied lists, so that a wait allocates nothing.
    spare: Vec<Delays>,
}

impl ThreadDelays {
    fn of(&mut self, thread: ThreadId) -> &mut Delays {
        self.threads.entry(thread).or_insert_with(|| self.spare.pop().unwrap_or_default())
    }

    pub(super) fn get(&self, thread: ThreadId) -> Option<&Delays> {
        self.threads.get(&thread)
    }

    pub(super) fn add_miss(&mut self, thread: ThreadId, miss: Miss) {
        let misses = &mut self.of(thread).misses;
        if misses.len() < HELD {
            misses.push(miss);
        }
    }

    pub(super) fn add_wait(&mut self, thread: ThreadId, end: Nanos, wait: &Wait) {
        let delays = self.of(thread);
        let (start, woken) = (end - wait.duration, end - wait.runnable.min(wait.duration));
        delays.off_cpu.push(OffCpu { start, woken, end, uninterruptible: wait.uninterruptible });
        if delays.off_cpu.len() >= HELD {
            delays.sum_up(end);
        }
    }

    pub(super) fn add_kernel_wait(&mut self, thread: ThreadId, end: Nanos, wait: &KernelWait) {
        let delays = self.of(thread);
        let start = end - wait.duration;
        // A later report of one sleep says all that the earlier ones did.
        delays.in_kernel.pop_if(|(during, last)| last.unfinished && during.end > start);
        delays.in_kernel.push((start..end, wait.clone()));
        // A sleep's own `Wait` is still to come, and makes room then.
        let is_on_cpu = wait.cause == Cause::Reclaim;
        if delays.in_kernel.len() >= if is_on_cpu { HELD } else { 2 * HELD } {
            delays.sum_up(end);
        }
    }

    /// Forgets what a thread has gone through, once its call has returned.
    #[inline]
    pub(super) fn clear(&mut self, thread: ThreadId) {
        if !self.threads.is_empty()
            && let Some(mut delays) = self.threads.remove(&thread)
        {
            delays.misses.clear();
            delays.off_cpu.clear();
            delays.in_kernel.clear();
            delays.summed.clear();
            self.spare.push(delays);
        }
    }
}
