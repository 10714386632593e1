//! How many requests a program lets a ring hold.
//!
//! An io_uring request can complete long before the program looks. It holds its place until then,
//! so the depth that the program allows is the most that were in flight or not yet reaped. On fast
//! storage that is far more than were ever in flight.

use iotape_model::Nanos;
use std::collections::VecDeque;

/// A ring's depth is the most that it held during this many submissions, or the ones before them.
const WINDOW: u64 = 1024;
/// The entries of the longest completion queue.
const LONGEST_QUEUE: usize = 1 << 16;

#[derive(Default)]
pub struct Depth {
    submitted: u64,
    /// The most held in this window and the last.
    peaks: [usize; 2],
    /// All completions, those of requests that are not replayed too.
    completed: u64,
    /// The latest completions of replayed requests: each one's number among all, and its time.
    latest: VecDeque<(u64, Nanos)>,
}

impl Depth {
    /// The most that the ring has held lately.
    pub fn peak(&self) -> usize {
        self.peaks[0].max(self.peaks[1])
    }

    /// Notes a submission that leaves `flying` replayed requests in flight, and gives how many more
    /// would have fitted.
    pub fn submit(&mut self, flying: usize, unreaped: u64) -> usize {
        self.submitted += 1;
        if self.submitted.is_multiple_of(WINDOW) {
            self.peaks = [0, self.peaks[0]];
        }
        let reaped = self.completed.saturating_sub(unreaped);
        let held = self.latest.len() - self.latest.partition_point(|&(number, _)| number <= reaped);
        self.peaks[0] = self.peaks[0].max(flying + held);
        self.latest.drain(..self.latest.len().saturating_sub(self.peak()));
        self.peak() - flying
    }

    /// Notes a completion.
    pub fn complete(&mut self, time: Nanos, is_replayed: bool) {
        self.completed += 1;
        if is_replayed {
            if self.latest.len() == LONGEST_QUEUE {
                self.latest.pop_front();
            }
            self.latest.push_back((self.completed, time));
        }
    }

    /// The time of the completion that made a place for a submission which left this much `room`.
    pub fn freed(&self, room: usize) -> Option<Nanos> {
        self.latest.iter().nth_back(room).map(|&(_, time)| time)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_hold_their_place_until_they_are_reaped() {
        let mut depth = Depth::default();
        for request in 0..20 {
            let room = depth.submit(1, request.min(7));
            assert_eq!(room as u64, request.min(7));
            assert_eq!(depth.freed(room), request.checked_sub(8).map(Nanos));
            depth.complete(Nanos(request), true);
        }
    }

    #[test]
    fn completions_of_other_requests_take_no_place() {
        let mut depth = Depth::default();
        depth.submit(1, 0);
        depth.complete(Nanos(1), true);
        (0..5).for_each(|_| depth.complete(Nanos(2), false));
        assert_eq!(depth.submit(1, 5), 0);
        assert_eq!(depth.submit(1, 6), 1);
    }
}
