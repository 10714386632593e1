//! The number of requests at a device, less those whose completions are missing.
//!
//! A request stops counting once later ones have completed and it is far older than they were. It
//! can still be paired, so one that really stalled keeps its latency.

use super::twins::{Pace, Twins};
use iotape_model::{BlockOp, Nanos};
use std::collections::VecDeque;

/// A request is overdue at this many times the slowest recent latency.
pub const OVERDUE: u64 = 8;
/// In a shallow queue each request matters to the depth, so one counts for at least this long.
const GRACE: Nanos = Nanos(100_000_000);
const SHALLOW: usize = 64;
/// How long a request counts if none of its operation has completed yet.
const UNKNOWN_PACE: Nanos = Nanos(1_000_000_000);
/// A request stops counting when this many have been issued after it.
const MOST_SLOTS: usize = 1 << 17;

/// A request's number in the order of issue.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

#[derive(Default)]
pub struct Depth {
    /// From the oldest request that counts on: the issue of each, or `None` if it counts no more.
    slots: VecDeque<Option<(Nanos, BlockOp)>>,
    /// The ticket of the first slot.
    first: u64,
    counted: usize,
    /// The requests that stopped counting without a completion, and those that then had one.
    written_off: u64,
    returned: u64,
}

impl Depth {
    /// Counts a request that is issued, and gives the depth with it.
    pub fn enter(&mut self, time: Nanos, op: BlockOp, last_loss: Nanos) -> (Ticket, u32) {
        while let Some(&Some((issued, _))) = self.slots.front()
            && (issued < last_loss || self.slots.len() >= MOST_SLOTS)
        {
            self.write_off(Ticket(self.first));
        }
        let ticket = Ticket(self.first + self.slots.len() as u64);
        self.slots.push_back(Some((time, op)));
        self.counted += 1;
        (ticket, self.counted as u32)
    }

    /// Notes that a request has left the device. False if it had been written off.
    pub fn leave(&mut self, ticket: Ticket) -> bool {
        let counted = self.vacate(ticket);
        self.returned += u64::from(!counted);
        counted
    }

    /// Whether most of the requests that were written off have turned up after all.
    pub fn is_sound(&self) -> bool {
        self.written_off <= 2 * self.returned + 1
    }

    /// Stops counting a request whose completion seems to be missing. False if it had stopped.
    pub fn write_off(&mut self, ticket: Ticket) -> bool {
        let counted = self.vacate(ticket);
        self.written_off += u64::from(counted);
        counted
    }

    /// Writes off the overdue requests that the one with `ticket` has overtaken, and counts them.
    #[inline]
    pub fn overtake(&mut self, ticket: Ticket, op: BlockOp, now: Nanos, twins: &Twins) -> u32 {
        let mut count = 0;
        while self.first < ticket.0
            && let Some(&Some((issued, its_op))) = self.slots.front()
            && now - issued > self.patience(twins.pace(its_op), twins.pace(op))
        {
            self.write_off(Ticket(self.first));
            count += 1;
        }
        count
    }

    fn patience(&self, own: Option<Pace>, overtaking: Option<Pace>) -> Nanos {
        let Some(own) = own else { return UNKNOWN_PACE };
        let other = overtaking.unwrap_or(own);
        // Where most of those written off never turn up, waiting long would only inflate the depth.
        if !self.is_sound() {
            return Nanos(own.mean.max(other.mean).saturating_mul(2));
        }
        let overdue = Nanos(own.slowest.max(other.slowest).saturating_mul(OVERDUE));
        if self.counted < SHALLOW { overdue.max(GRACE) } else { overdue }
    }

    fn vacate(&mut self, Ticket(ticket): Ticket) -> bool {
        let slot = ticket.checked_sub(self.first).and_then(|at| self.slots.get_mut(at as usize));
        if slot.and_then(Option::take).is_none() {
            return false;
        }
        self.counted -= 1;
        while let Some(None) = self.slots.front() {
            self.slots.pop_front();
            self.first += 1;
        }
        true
    }
}
