//! Where lanes post their progress, and wait for each other's.

use crate::pace;
use crate::plan::{LanePlan, Mark};
use iotape_model::Nanos;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, PoisonError};
use std::thread::{self, Thread};

/// Each lane's steps done and highest signal, by [`Mark::track`].
pub struct Board(Vec<Track>);

/// Aligned so that lanes which post at once share no cache line.
#[repr(align(128))]
struct Track {
    reached: AtomicU64,
    /// The least value that a sleeper waits for.
    wanted: AtomicU64,
    /// By the value that each waits for, the least last.
    sleepers: Mutex<Vec<(u64, Thread)>>,
}

impl Board {
    pub fn new(lanes: usize) -> Board {
        let track =
            || Track { reached: 0.into(), wanted: u64::MAX.into(), sleepers: Mutex::default() };
        Board(std::iter::repeat_with(track).take(2 * lanes).collect())
    }

    #[inline]
    fn track(&self, mark: Mark) -> &Track {
        &self.0[usize::from(mark.track())]
    }

    #[inline]
    pub fn has(&self, mark: Mark) -> bool {
        self.track(mark).reached.load(Acquire) >= mark.value()
    }

    /// Posts a mark; if this says so, the caller must [`Board::wake`] its sleepers.
    ///
    /// A poster writes `reached` and then reads `wanted`, and a sleeper does the reverse, so at
    /// least one of them sees the other.
    #[inline]
    #[must_use]
    pub fn post(&self, mark: Mark) -> bool {
        let track = self.track(mark);
        track.reached.store(mark.value(), SeqCst);
        track.wanted.load(SeqCst) <= mark.value()
    }

    pub fn wake(&self, mark: Mark) {
        let track = self.track(mark);
        loop {
            let mut sleepers = track.sleepers.lock().unwrap_or_else(PoisonError::into_inner);
            let woken = sleepers.pop_if(|(value, _)| *value <= mark.value());
            let least = sleepers.last().map_or(u64::MAX, |&(value, _)| value);
            track.wanted.store(least, SeqCst);
            // The woken thread may take this CPU at once, and must not find the lock held.
            drop(sleepers);
            woken.iter().for_each(|(_, thread)| thread.unpark());
            if least > mark.value() {
                return;
            }
        }
    }

    /// The steps that all lanes have done.
    pub fn steps(&self, lanes: &[LanePlan]) -> u64 {
        let done = self.0.iter().step_by(2).map(|track| track.reached.load(Relaxed));
        done.zip(lanes).map(|(done, lane)| done.min(lane.needed)).sum()
    }

    /// Posts that a lane will do nothing more, so that no one waits for it.
    pub fn retire(&self, lane: usize) {
        for mark in [Mark::step(lane, Mark::END), Mark::signal(lane, Mark::END)] {
            if self.post(mark) {
                self.wake(mark);
            }
        }
    }

    /// Has the calling thread woken when `mark` is posted.
    fn want(&self, mark: Mark, may_repeat: bool) {
        let (track, me) = (self.track(mark), thread::current());
        let mut sleepers = track.sleepers.lock().unwrap_or_else(PoisonError::into_inner);
        let at = sleepers.partition_point(|&(value, _)| value > mark.value());
        let mut peers = sleepers[at..].iter().take_while(|&&(value, _)| value == mark.value());
        if !may_repeat || peers.all(|(_, thread)| thread.id() != me.id()) {
            sleepers.insert(at, (mark.value(), me));
        }
        track.wanted.fetch_min(mark.value(), SeqCst);
    }

    /// Sleeps until one of `marks` is posted or `deadline` has passed. A lane that stops retires,
    /// and no lane waits in a circle, so only a sleeper with a deadline needs to look at `stop`.
    pub fn wait(&self, marks: &[Mark], deadline: Option<Nanos>, stop: &AtomicBool) {
        // A run of timeouts waits for one mark many times.
        marks.iter().for_each(|&mark| self.want(mark, deadline.is_some()));
        while marks.iter().all(|&mark| self.track(mark).reached.load(SeqCst) < mark.value()) {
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
    fn either_of_two_marks_ends_a_wait() {
        let marks = [Mark::step(0, 1), Mark::signal(1, 5)];
        for posted in marks {
            let (board, deadline) = (Board::new(2), pace::now() + Nanos(60 * Nanos::SECOND.0));
            thread::scope(|scope| {
                scope.spawn(|| board.post(posted).then(|| board.wake(posted)));
                board.wait(&marks, Some(deadline), &AtomicBool::new(false));
                assert!(board.has(posted) && pace::now() < deadline);
            });
        }
    }
}
