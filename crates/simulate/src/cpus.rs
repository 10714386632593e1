//! The CPUs on which think time is spent.

use iotape_model::Nanos;
use std::collections::BTreeSet;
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
    threads: BTreeSet<(Nanos, usize)>,
}

impl RunQueue {
    pub fn new(cpus: Cpus) -> RunQueue {
        let cpus = if let Cpus::Count(count) = cpus { count.get() } else { u32::MAX };
        RunQueue { cpus: cpus.into(), served: Nanos::ZERO, threads: BTreeSet::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.threads.is_empty()
    }

    /// Gives a thread some work, and says whether that is any.
    pub fn add(&mut self, thread: usize, work: Nanos) -> bool {
        work > Nanos::ZERO && self.threads.insert((self.served + work, thread))
    }

    /// The threads that share the CPUs, or the CPUs if they are more.
    fn sharers(&self) -> u128 {
        self.cpus.max(self.threads.len() as u64).into()
    }

    /// When the first thread will be done if no other comes, and which it is.
    pub fn next(&self, now: Nanos) -> Option<(Nanos, usize)> {
        let &(done, thread) = self.threads.first()?;
        let time = (u128::from((done - self.served).0) * self.sharers()).div_ceil(self.cpus.into());
        Some((now + Nanos(time.try_into().unwrap_or(u64::MAX)), thread))
    }

    pub fn remove_next(&mut self) {
        self.threads.pop_first();
    }

    pub fn advance(&mut self, time: Nanos) {
        self.served += Nanos((u128::from(time.0) * u128::from(self.cpus) / self.sharers()) as u64);
    }
}
