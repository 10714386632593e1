//! A descriptor table.
//!
//! A close frees its number at its start, so another thread can be given that number before the
//! close returns. The descriptor that is pushed aside is kept for that close to find.

use super::opens::{OpenKey, Opens};
use super::slots::Slots;
use crate::names::Moment;
use iotape_model::{Nanos, ThreadId};
use std::collections::BTreeMap;
use std::ops::RangeInclusive;

/// The most descriptors that wait for their close.
const MOST_DISPLACED: usize = 64;

#[derive(Clone, Copy)]
pub struct Slot {
    pub open: OpenKey,
    pub close_on_exec: bool,
    /// The finish of the call that made it, and that call's thread.
    pub since: Nanos,
    pub maker: ThreadId,
}

struct Displaced {
    fd: i32,
    slot: Slot,
    by: Moment,
}

#[derive(Default)]
pub struct Table {
    pub slots: Slots<Slot>,
    displaced: Vec<Displaced>,
    /// The files that are registered with each ring, by ring and slot.
    pub registered: BTreeMap<(i64, i32), OpenKey>,
}

impl Table {
    /// Takes over a hold on the slot's open file. `racing` is the call, if it was given a free
    /// number in a table that other threads use.
    pub fn install(&mut self, fd: i32, slot: Slot, racing: Option<Moment>, opens: &mut Opens) {
        match (self.slots.insert(fd, slot), racing) {
            (Some(slot), Some(by)) => {
                if self.displaced.len() == MOST_DISPLACED {
                    opens.let_go(self.displaced.remove(0).slot.open);
                }
                self.displaced.push(Displaced { fd, slot, by });
            }
            (Some(old), None) => opens.let_go(old.open),
            (None, _) => {}
        }
    }

    /// Removes the descriptor that a close at `moment` meant, and hands over its hold.
    pub fn close(&mut self, fd: i32, moment: &Moment) -> Option<OpenKey> {
        let overlaps = |old: &Displaced| {
            old.fd == fd && old.by.thread != moment.thread && moment.start <= old.by.finish
        };
        match self.displaced.iter().position(overlaps) {
            Some(at) => Some(self.displaced.remove(at).slot.open),
            None => self.slots.remove(fd).map(|slot| slot.open),
        }
    }

    pub fn close_where(
        &mut self,
        range: RangeInclusive<i32>,
        chosen: impl Fn(&Slot) -> bool,
        opens: &mut Opens,
    ) {
        for fd in self.slots.numbers(range) {
            if let Some(&slot) = self.slots.get(fd).filter(|slot| chosen(slot)) {
                self.slots.remove(fd);
                opens.let_go(slot.open);
            }
        }
    }

    /// Puts `open`, with its hold, in a ring's slot, or empties that.
    pub fn register(&mut self, slot: (i64, i32), open: Option<OpenKey>, opens: &mut Opens) {
        let old = match open {
            Some(open) => self.registered.insert(slot, open),
            None => self.registered.remove(&slot),
        };
        old.into_iter().for_each(|old| opens.let_go(old));
    }

    pub fn lowest_free(&self) -> i32 {
        (0..).find(|fd| self.slots.get(*fd).is_none()).unwrap_or(i32::MAX)
    }

    pub fn copy(&self, opens: &mut Opens) -> Table {
        let (slots, registered) = (self.slots.clone(), self.registered.clone());
        let copy = Table { slots, registered, displaced: Vec::new() };
        copy.held().for_each(|open| _ = opens.hold(open));
        copy
    }

    pub fn held(&self) -> impl Iterator<Item = OpenKey> {
        let slots = self.slots.values().chain(self.displaced.iter().map(|old| &old.slot));
        slots.map(|slot| slot.open).chain(self.registered.values().copied())
    }
}
