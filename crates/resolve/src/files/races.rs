//! Orders two threads' overlapping calls on one name by what their outcomes show.
//!
//! A call can see a change whose own call has not returned yet, and can return after a change that
//! it did not see. In finish order either would look like a change from outside.

use super::descriptors::{FIRST, SECOND, Side};
use super::replaced::Got;
use super::verdict::{self, Verdict};
use super::{Files, TaskKey};
use crate::names::{Place, State, Trust};
use iotape_model::constants::{O_EXCL, RENAME_EXCHANGE, RENAME_NOREPLACE};
use iotape_model::{Action, Call, Errno, Event, EventKind, Text};

/// What a call has to do with one name. In each, `true` is that something is there.
#[derive(Clone, Copy)]
struct Stake {
    entry: u64,
    now: Option<bool>,
    needs: Option<bool>,
    leaves: Option<bool>,
}

/// The call, if it names a path and can be moved.
#[inline]
pub fn path_call(event: &Event) -> Option<&Call> {
    let EventKind::Call(call) = &event.kind else { return None };
    (call.text(Text::Path).is_some_and(|path| !path.is_empty()) && call.action() != Action::Exec)
        .then_some(call)
}

fn changes_names(call: &Call) -> bool {
    let changes = matches!(call.action(), Action::Remove | Action::Rename | Action::Link);
    (changes || verdict::creates(call)) && call.outcome.value().is_some()
}

/// What the call needs and leaves at its first path and at its second.
fn terms(call: &Call) -> [(Option<bool>, Option<bool>); 2] {
    let (there, free, nothing) = ((Some(true), None), (Some(false), Some(true)), (None, None));
    match (Verdict::of(call), call.action()) {
        (Verdict::Done, Action::Rename) if call.has_flag(RENAME_EXCHANGE) => [there, there],
        (Verdict::Done, Action::Rename) => {
            let replaces = (call.has_flag(RENAME_NOREPLACE).then_some(false), Some(true));
            [(Some(true), Some(false)), replaces]
        }
        (Verdict::Done, Action::Link) => [there, free],
        (Verdict::Done, Action::Remove) => [(Some(true), Some(false)), nothing],
        (Verdict::Done, Action::Open) if verdict::creates(call) && !call.has_flag(O_EXCL) => {
            [(None, Some(true)), nothing]
        }
        (Verdict::Done, _) if verdict::creates(call) => [free, nothing],
        (Verdict::There(_), _) if call.outcome.errno() == Some(Errno::EEXIST) => [there, there],
        (Verdict::Done | Verdict::There(_), _) => [there, nothing],
        (Verdict::Missing, _) => [(Some(false), None), nothing],
        _ => [nothing, nothing],
    }
}

impl Files {
    pub fn is_alone(&self) -> bool {
        self.names.alone
    }

    /// Whether `later`, which overlapped `next` and finished after it, must have come first.
    /// `following` gives the events that are waiting after each of the two.
    pub fn came_first<'a>(
        &mut self,
        later: &Event,
        next: &Event,
        following: [impl Iterator<Item = &'a Event>; 2],
    ) -> bool {
        let (Some(later_call), Some(next_call)) = (path_call(later), path_call(next)) else {
            return false;
        };
        let (Some(later_task), Some(next_task)) =
            (self.tasks.find(later.tid), self.tasks.find(next.tid))
        else {
            return false;
        };
        let changes = changes_names(later_call);
        if !changes && !changes_names(next_call) {
            return false;
        }
        let (theirs, ours) =
            (self.stakes(later_task, later_call), self.stakes(next_task, next_call));
        let possible = theirs
            .iter()
            .all(|stake| stake.now.zip(stake.needs).is_none_or(|(now, needs)| now == needs));
        let precedes = |their: &Stake, our: &Stake| {
            let enables =
                their.leaves.is_some() && their.leaves == our.needs && our.now != our.needs;
            let spoiled =
                our.leaves.zip(their.needs).is_some_and(|(leaves, needs)| leaves != needs);
            // An exclusive creation beats one that would have taken the file as it was.
            enables || spoiled && (!changes || our.needs.is_none())
        };
        if !possible {
            return false;
        }
        let [after_later, after_next] = following;
        let (second, first) = ((later_task, later_call), (next_task, next_call));
        theirs
            .iter()
            .any(|their| ours.iter().any(|our| our.entry == their.entry && precedes(their, our)))
            || self.got(second, first, after_later.filter(|event| event.tid == later.tid))
                == Some(Got::Old)
            || self.got(first, second, after_next.filter(|event| event.tid == next.tid))
                == Some(Got::New)
    }

    fn stakes(&mut self, task: TaskKey, call: &Call) -> Vec<Stake> {
        let mut stakes = Vec::new();
        for (side, (needs, leaves)) in [FIRST, SECOND].iter().zip(terms(call)) {
            let Some(place) = self.glance(task, call, side) else { continue };
            let reached = Verdict::of(call).trust(call) == Trust::Reached;
            let folders = self.names.uses.drain(..).map(|used| Stake {
                entry: used.id,
                now: None,
                needs: reached.then_some(true),
                leaves: None,
            });
            let first = stakes.len();
            stakes.extend(folders);
            let Some(last) = stakes[first..].last_mut() else { continue };
            match place {
                Place::Entry(entry) => {
                    let absent = self.names.entries[entry].now == State::Absent;
                    let now = self.names.present(&place).map(|_| true).or(absent.then_some(false));
                    *last = Stake { now, needs, leaves, ..*last };
                }
                // The walk ended at a folder that is not there.
                Place::Blocked(_) => (last.now, last.needs) = (Some(false), Some(reached)),
                Place::Node(_) => {}
            }
        }
        self.names.uses.clear();
        stakes
    }

    /// Where a path of a call that is yet to come leads now.
    pub(super) fn glance(&mut self, task: TaskKey, call: &Call, side: &Side) -> Option<Place> {
        let slot = call.fd(side.fd).and_then(|fd| self.tasks.table(task).slots.get(fd.0));
        let from = slot.map(|slot| slot.open);
        let follow = side.fd == FIRST.fd && verdict::follows(call, call.text(side.path)?);
        Some(self.locate(task, call, side, from, follow, Trust::Doubt)?.place)
    }
}
