//! Follows the critical path as a simulation goes.
//!
//! Each thread has the sums of the chain of calls that has brought it to where it is, and one that
//! another wakes takes over that one's sums. A thread that polls for another's end is woken by no
//! one. So a thread also takes over the sums of any that has ended with more work behind it: it can
//! only have slept for the difference.

use iotape_model::Nanos;

pub struct Trails {
    width: usize,
    /// Each thread's work and sums, and then those of the longest chain that has ended.
    sums: Vec<Nanos>,
    ended: usize,
}

impl Trails {
    pub fn new(threads: usize, sums: usize) -> Trails {
        let width = 1 + sums;
        Trails { width, sums: vec![Nanos::ZERO; (threads + 1) * width], ended: threads }
    }

    #[inline]
    pub fn of(&mut self, thread: usize) -> &mut [Nanos] {
        &mut self.sums[thread * self.width..][1..self.width]
    }

    /// Adds time that a thread has computed, or has spent in a call.
    #[inline]
    pub fn add_work(&mut self, thread: usize, time: Nanos) {
        self.sums[thread * self.width] += time;
    }

    /// Has a thread that goes on follow the longest chain that has ended, if its own is shorter.
    #[inline]
    pub fn catch_up(&mut self, thread: usize) {
        if self.sums[thread * self.width] < self.sums[self.ended * self.width] {
            self.copy(self.ended, thread);
        }
    }

    #[inline]
    fn copy(&mut self, from: usize, to: usize) {
        self.sums.copy_within(from * self.width..(from + 1) * self.width, to * self.width);
    }

    #[inline]
    pub fn hand_over(&mut self, waker: usize, woken: usize) {
        self.copy(waker, woken);
    }

    pub fn end(&mut self, thread: usize) {
        self.catch_up(thread);
        self.copy(thread, self.ended);
    }

    pub fn path(&self) -> &[Nanos] {
        &self.sums[self.ended * self.width + 1..]
    }
}
