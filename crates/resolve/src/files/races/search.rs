//! Searches for an order of overlapping calls in which each ends as it did.
//!
//! It goes through the calls in finish order. Where one does not fit, it tries the calls that were
//! under way before it, and then goes back to try them earlier still. So no call moves unless an
//! outcome needs that, and then no further than is needed. A call that no order explains is taken
//! as it is, and the resolver then finds a change from outside.

use super::calls::PathCalls;
use super::model::{Judging, Model, hash};
use crate::names::Names;
use foldhash::HashSet;
use iotape_model::{Action, Field};

/// How many calls are tried to get past one that does not fit.
const PATIENCE: usize = 50_000;
/// The same, once the search has tried `TRIES_PER_CALL` times as many calls as it has.
const IMPATIENCE: usize = 64;
const TRIES_PER_CALL: usize = 16;

/// A call that was taken, and how to take it back.
#[derive(Clone, Copy)]
struct Choice {
    /// The first call in finish order that had not been taken.
    position: usize,
    /// 0 for that call, and from 1 for its rivals.
    number: usize,
    call: usize,
    checkpoint: usize,
    taken: usize,
}

/// The furthest call that did not fit, and the way back to it.
struct DeadEnd {
    position: usize,
    /// How many of the choices that led to it still stand, and the others, the latest first.
    standing: usize,
    undone: Vec<Choice>,
    deadline: usize,
}

struct Search<'a> {
    list: &'a PathCalls<'a>,
    model: Model<'a>,
    is_taken: Vec<bool>,
    order: Vec<(usize, usize)>,
    /// The same for the same set of calls taken.
    digest: u64,
    choices: Vec<Choice>,
}

/// The calls in an order that fits, each with the call that it goes before, or with itself.
pub fn order<'a>(names: &'a Names, list: &'a PathCalls<'a>) -> Vec<(usize, usize)> {
    let count = list.calls.len();
    let (order, digest, choices) = Default::default();
    let (model, is_taken) = (Model::new(names, count), vec![false; count]);
    let mut search = Search { list, model, is_taken, order, digest, choices };
    let (mut visited, mut dead_end) = (HashSet::default(), None::<DeadEnd>);
    let (mut position, mut number, mut tries) = (0, 0usize, 0);
    while position < count {
        if search.is_taken[position] {
            position += 1;
            continue;
        }
        let rival = |rival| list.rivals(position).get(rival).copied();
        if let Some(call) = number.checked_sub(1).map_or(Some(position), rival) {
            let (checkpoint, taken) = (search.model.checkpoint(), search.order.len());
            let choice = Choice { position, number, call, checkpoint, taken };
            let is_open = number == 0 || !search.is_taken[call] && !search.goes_when_it_must(call);
            tries += 1;
            if is_open
                && search.take(call, position, false)
                && visited.insert((search.digest, search.model.digest))
            {
                search.choices.push(choice);
                number = 0;
            } else {
                search.undo(choice);
                number += 1;
            }
            continue;
        }
        let mut end = dead_end.take().filter(|end| end.position >= position).unwrap_or_else(|| {
            let patient = tries < TRIES_PER_CALL * count + PATIENCE;
            let deadline = tries + if patient { PATIENCE } else { IMPATIENCE };
            DeadEnd { position, standing: search.choices.len(), undone: Vec::new(), deadline }
        });
        if let Some(choice) = search.choices.pop_if(|_| tries < end.deadline) {
            search.undo(choice);
            if search.choices.len() < end.standing {
                end.standing = search.choices.len();
                end.undone.push(choice);
            }
            (position, number, dead_end) = (choice.position, choice.number + 1, Some(end));
        } else {
            (position, number) = (end.position, 0);
            search.force(end);
        }
    }
    search.order
}

impl Search<'_> {
    /// Whether a call needs no search. One that changes nothing can go just before the first change
    /// that it could not have seen. But an open with an inode number may fit a later file too, and
    /// then it got that one: no file gets the number of one that is still open.
    fn goes_when_it_must(&self, call: usize) -> bool {
        let listed = &self.list.calls[call];
        let has_inode =
            listed.call.action() == Action::Open && listed.call.get(Field::Inode).is_some();
        !listed.changes && !has_inode
    }

    /// Takes `call` before the one at `position`, or takes that one. False if it does not fit.
    fn take(&mut self, call: usize, position: usize, forced: bool) -> bool {
        let list = self.list;
        let mut waiting = list.rivals(position).to_vec();
        waiting.retain(|&rival| rival != call && !self.is_taken[rival]);
        let judging = match forced {
            true => Judging::Forced,
            false if waiting.iter().any(|&rival| list.calls[rival].changes) => Judging::Contested,
            false => Judging::Usual,
        };
        waiting.retain(|&rival| {
            list.calls[call].changes && self.goes_when_it_must(rival) && self.would_fit(rival)
        });
        if !self.model.apply(call, &list.calls[call], judging) {
            return false;
        }
        waiting.retain(|&rival| !self.would_fit(rival));
        for call in waiting.into_iter().chain([call]) {
            self.is_taken[call] = true;
            self.digest ^= hash(call);
            self.order.push((call, position));
        }
        true
    }

    fn would_fit(&mut self, call: usize) -> bool {
        let checkpoint = self.model.checkpoint();
        let fits = self.model.apply(call, &self.list.calls[call], Judging::Contested);
        self.model.undo(checkpoint);
        fits
    }

    fn undo(&mut self, choice: Choice) {
        self.model.undo(choice.checkpoint);
        for (call, _) in self.order.drain(choice.taken..) {
            self.is_taken[call] = false;
            self.digest ^= hash(call);
        }
    }

    /// Returns to a dead end, and takes its call whether or not it fits. That is never undone.
    fn force(&mut self, end: DeadEnd) {
        let is_before = |choice: &Choice| choice.position < end.position;
        let standing = self.choices[..end.standing].partition_point(is_before);
        if let Some(&choice) = self.choices.get(standing) {
            self.undo(choice);
        }
        for choice in end.undone.iter().rev().filter(|choice| is_before(choice)) {
            self.take(choice.call, choice.position, false);
        }
        self.take(end.position, end.position, true);
        self.choices.clear();
    }
}
