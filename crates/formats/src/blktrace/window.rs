//! Sorts records that come nearly in time order.

use super::{Next, Record};
use crate::Error;
use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

/// How long the window holds a record, in nanoseconds of the trace.
const WINDOW: u64 = 5_000_000_000;
/// How many it holds while all came in order, and once some did not.
pub(crate) const FEW: usize = 1 << 16;
const MANY: usize = 1 << 20;
/// A record that belongs among the last so many is put in its place, which is quicker than a tree.
const NEAR: usize = 64;

#[derive(Default)]
pub(crate) struct Window {
    /// Whether someone waits for the records. If not, [`FEW`] are held however long they span.
    is_live: bool,
    /// When a pipe was opened, until it is known to be live.
    opened: Option<Instant>,
    in_order: VecDeque<Record>,
    stragglers: BTreeMap<(u64, u64), Record>,
    straggled: u64,
    newest: u64,
    draining: bool,
    ended: bool,
}

impl Window {
    pub fn new(is_pipe: bool) -> Window {
        Window { opened: is_pipe.then(Instant::now), ..Window::default() }
    }

    /// The earliest record, after taking from `supply` as many as the window holds.
    #[inline]
    pub fn next(&mut self, mut supply: impl FnMut() -> Result<Next, Error>) -> Result<Next, Error> {
        loop {
            let straggler = self.stragglers.first_key_value().map(|(key, _)| key.0);
            let front = self.in_order.front().map(|record| record.time);
            let held = self.in_order.len() + self.stragglers.len();
            let full = held >= if self.straggled == 0 { FEW } else { MANY };
            match front.into_iter().chain(straggler).min() {
                Some(time) if self.draining || full || self.has_expired(time, held) => {
                    let record = if front == Some(time) {
                        self.in_order.pop_front()
                    } else {
                        self.stragglers.pop_first().map(|(_, record)| record)
                    };
                    return Ok(record.map_or(Next::End, Next::Record));
                }
                None if self.ended => return Ok(Next::End),
                None if std::mem::take(&mut self.draining) => return Ok(Next::Idle),
                _ => {}
            }
            match supply()? {
                Next::Record(record) => self.take_in(record),
                Next::Idle => self.draining = true,
                Next::End => (self.draining, self.ended) = (true, true),
            }
        }
    }

    #[inline]
    fn has_expired(&mut self, time: u64, held: usize) -> bool {
        if self.newest - time <= WINDOW {
            return false;
        }
        // A pipe that brings the trace faster than it happened is a saved one.
        let pace = Duration::from_nanos(WINDOW / 2);
        self.is_live |=
            self.opened.take_if(|opened| held < FEW && opened.elapsed() > pace).is_some();
        self.is_live || held >= FEW
    }

    #[inline]
    pub fn take_in(&mut self, record: Record) {
        if record.time >= self.newest {
            self.newest = record.time;
            self.in_order.push_back(record);
            return;
        }
        self.straggled += 1;
        let later = self.in_order.iter().rev().take(NEAR).take_while(|one| one.time > record.time);
        match later.count() {
            // A straggler of the same time must stay ahead of it.
            later @ ..NEAR
                if self.stragglers.last_key_value().is_none_or(|(key, _)| key.0 < record.time) =>
            {
                self.in_order.insert(self.in_order.len() - later, record);
            }
            _ => _ = self.stragglers.insert((record.time, self.straggled), record),
        }
    }
}
