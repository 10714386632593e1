//! Puts overlapping calls on shared names in an order that explains their outcomes.
//!
//! A call takes effect at some moment between its start and its finish. So it can see a change
//! whose own call has not returned yet, and can return long after a change that it did not see. In
//! finish order either would look like a change from outside.
//!
//! [`calls`] lists the queued calls that name a path, [`search`] looks for an order in which each
//! ends as it did on the [`model`], and [`replaced`] decides by file sizes where any order would do.

mod calls;
mod model;
mod replaced;
mod search;

use super::Files;
use calls::PathCalls;
use iotape_model::{Action, Call, Event, EventKind, Text};

/// A call that may have to go ahead of one that finished earlier. Both are places in the queue.
#[derive(Clone, Copy)]
pub struct Overtaking {
    pub call: usize,
    pub before: usize,
    /// Whether it does so only if [`Files::came_first`] says so when its turn comes.
    pub by_size: bool,
}

/// The call, if it names a path and can be moved.
#[inline]
pub fn path_call(event: &Event) -> Option<&Call> {
    let EventKind::Call(call) = &event.kind else { return None };
    (call.text(Text::Path).is_some_and(|path| !path.is_empty()) && call.action() != Action::Exec)
        .then_some(call)
}

impl Files {
    pub fn is_alone(&self) -> bool {
        self.names.alone
    }

    /// How to reorder the events before the place `end`, given the whole queue with each event's place.
    pub fn order_races<'a>(
        &'a self,
        queue: impl Iterator<Item = (usize, &'a Event)>,
        end: usize,
    ) -> Vec<Overtaking> {
        let list = PathCalls::new(self, queue);
        let due = list.calls.partition_point(|call| call.place < end);
        if (0..due).all(|position| list.rivals(position).is_empty()) {
            return Vec::new();
        }
        let mut moves = Vec::new();
        for (call, position) in search::order(&self.names, &list) {
            if position >= due {
                break;
            }
            let overtaking = |call: usize, by_size| Overtaking {
                call: list.calls[call].place,
                before: list.calls[position].place,
                by_size,
            };
            if call != position {
                moves.push(overtaking(call, false));
                continue;
            }
            let renames = |call: usize| list.calls[call].call.action() == Action::Rename;
            let rivals = list.rivals(position).iter();
            let by_size = rivals.filter(|&&rival| renames(rival) != renames(position));
            moves.extend(by_size.map(|&rival| overtaking(rival, true)));
        }
        moves
    }
}
