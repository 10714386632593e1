//! The CPUs on which think time is spent.

use iotape_model::Nanos;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::num::NonZeroU32;

/// How think time passes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cpus {
    /// As in the recording, with its waits for a CPU and the recorder's cost.
    AsRecorded,
    /// Only the program's own work is kept, and the threads that have some share this many CPUs.
    Count(NonZeroU32),
}

/// The threads that are computing. Each gets an equal share of the CPUs, and at most one.
pub struct RunQueue {
    cpus: u64,
    /// The CPU time that a thread would have had by now, had it always been computing.
    served: Nanos,
    /// The value of that at which each is done.
    threads: BinaryHeap<Reverse<(Nanos, usize)>>,
}

impl RunQueue {
    pub fn new(cpus: Cpus) -> RunQueue {
        let cpus = if let Cpus::Count(count) = cpus { count.get() } else { u32::MAX };
        RunQueue { cpus: cpus.into(), served: Nanos::ZERO, threads: BinaryHeap::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.threads.is_empty()
    }

    /// Gives a thread some work, and says whether that is any.
    pub fn add(&mut self, thread: usize, work: Nanos) -> bool {
        self.threads.extend((work > Nanos::ZERO).then_some(Reverse((self.served + work, thread))));
        work > Nanos::ZERO
    }

    /// The threads, if they are more than the CPUs and so must share them.
    fn sharers(&self) -> Option<u64> {
        Some(self.threads.len() as u64).filter(|&threads| threads > self.cpus)
    }

    /// When the first thread will be done if no other comes, and which it is.
    pub fn next(&self, now: Nanos) -> Option<(Nanos, usize)> {
        let &Reverse((done, thread)) = self.threads.peek()?;
        let Nanos(work) = done - self.served;
        let shared = |sharers| (u128::from(work) * u128::from(sharers)).div_ceil(self.cpus.into());
        let time = self.sharers().map_or(work, |it| shared(it).try_into().unwrap_or(u64::MAX));
        Some((now + Nanos(time), thread))
    }

    pub fn remove_next(&mut self) {
        self.threads.pop();
    }

    pub fn advance(&mut self, time: Nanos) {
        let share = |sharers| u128::from(time.0) * u128::from(self.cpus) / u128::from(sharers);
        self.served += self.sharers().map_or(time, |sharers| Nanos(share(sharers) as u64));
    }
}
