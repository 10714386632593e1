//! Where threads post their progress, and wait for each other's.

use crate::pace;
use iotape_model::Nanos;
use iotape_workload::{Dependency, ThreadNodes};
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, PoisonError};
use std::thread::{self, Thread};

/// Each thread's nodes done and highest signal, by [`Dependency::counter`].
pub struct ProgressCounters {
    counters: Vec<Counter>,
    is_released: AtomicBool,
}

/// Aligned so that threads which post at once share no cache line.
#[repr(align(128))]
struct Counter {
    reached: AtomicU64,
    /// The least value that a sleeper waits for.
    wanted: AtomicU64,
    /// By the value that each waits for, the least last.
    sleepers: Mutex<Vec<(u64, Thread)>>,
}

impl ProgressCounters {
    pub fn new(threads: usize) -> ProgressCounters {
        let counter =
            || Counter { reached: 0.into(), wanted: u64::MAX.into(), sleepers: Mutex::default() };
        let counters = std::iter::repeat_with(counter).take(2 * threads).collect();
        ProgressCounters { counters, is_released: false.into() }
    }

    #[inline]
    fn counter(&self, point: Dependency) -> &Counter {
        &self.counters[point.counter()]
    }

    #[inline]
    pub fn has(&self, point: Dependency) -> bool {
        self.counter(point).reached.load(Acquire) >= point.value()
    }

    /// Posts a dependency; if this says so, the caller must [`ProgressCounters::wake`] its sleepers.
    ///
    /// A poster writes `reached` and then reads `wanted`, and a sleeper does the reverse, so at
    /// least one of them sees the other.
    #[inline]
    #[must_use]
    pub fn post(&self, point: Dependency) -> bool {
        let counter = self.counter(point);
        counter.reached.fetch_max(point.value(), SeqCst);
        counter.wanted.load(SeqCst) <= point.value()
    }

    pub fn wake(&self, point: Dependency) {
        let counter = self.counter(point);
        loop {
            let mut sleepers = counter.sleepers.lock().unwrap_or_else(PoisonError::into_inner);
            let woken = sleepers.pop_if(|(value, _)| *value <= point.value());
            let least = sleepers.last().map_or(u64::MAX, |&(value, _)| value);
            counter.wanted.store(least, SeqCst);
            // The woken thread may take this CPU at once, and must not find the lock held.
            drop(sleepers);
            woken.iter().for_each(|(_, thread)| thread.unpark());
            if least > point.value() {
                return;
            }
        }
    }

    /// The nodes that all threads have done.
    pub fn nodes(&self, threads: &[ThreadNodes]) -> u64 {
        let done = self.counters.iter().step_by(2).map(|counter| counter.reached.load(Relaxed));
        done.zip(threads).map(|(done, thread)| done.min(thread.needed)).sum()
    }

    /// Lets every waiter go, for a run that ends early. Only the first call takes any time.
    pub fn release_all(&self) {
        if !self.is_released.swap(true, SeqCst) {
            (0..self.counters.len() / 2).for_each(|thread| self.retire(thread));
        }
    }

    /// Posts that a thread will do nothing more, so that no one waits for it.
    pub fn retire(&self, thread: usize) {
        for point in
            [Dependency::node(thread, Dependency::END), Dependency::signal(thread, Dependency::END)]
        {
            if self.post(point) {
                self.wake(point);
            }
        }
    }

    /// Has the calling thread woken when `dependency` is posted.
    fn want(&self, point: Dependency, may_repeat: bool) {
        let (counter, me) = (self.counter(point), thread::current());
        let mut sleepers = counter.sleepers.lock().unwrap_or_else(PoisonError::into_inner);
        let at = sleepers.partition_point(|&(value, _)| value > point.value());
        let mut peers = sleepers[at..].iter().take_while(|&&(value, _)| value == point.value());
        if !may_repeat || peers.all(|(_, thread)| thread.id() != me.id()) {
            sleepers.insert(at, (point.value(), me));
        }
        counter.wanted.fetch_min(point.value(), SeqCst);
    }

    /// Sleeps until one of `points` is posted or `deadline` has passed. A thread that stops releases all,
    /// and no thread waits in a circle, so only a sleeper with a deadline needs to look at `stop`.
    pub fn wait(&self, points: &[Dependency], deadline: Option<Nanos>, stop: &AtomicBool) {
        // A run of timeouts waits for one dependency many times.
        points.iter().for_each(|&point| self.want(point, deadline.is_some()));
        while points.iter().all(|&point| self.counter(point).reached.load(SeqCst) < point.value()) {
            match deadline.map(|deadline| deadline - pace::now()) {
                None => thread::park(),
                Some(left) if left == Nanos::ZERO || stop.load(Relaxed) => return,
                Some(left) => thread::park_timeout(left.min(pace::LONGEST_SLEEP).into()),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn either_of_two_dependencies_ends_a_wait() {
        let points = [Dependency::node(0, 1), Dependency::signal(1, 5)];
        for posted in points {
            let (progress, deadline) =
                (ProgressCounters::new(2), pace::now() + Nanos(60 * Nanos::SECOND.0));
            thread::scope(|scope| {
                scope.spawn(|| progress.post(posted).then(|| progress.wake(posted)));
                progress.wait(&points, Some(deadline), &AtomicBool::new(false));
                assert!(progress.has(posted) && pace::now() < deadline);
            });
        }
    }
}
