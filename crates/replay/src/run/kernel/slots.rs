//! The descriptors, mappings and rings of one copy of a replay.

use super::resolving::Held;
use super::rings::Ring;
use super::{call, close};
use iotape_model::Sys;
use iotape_workload::Slot;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// The slots. Posting a node's dependency is what makes its stores here seen.
pub struct Slots(Vec<Entry>);

struct Entry {
    fd: AtomicI64,
    /// A duplicate, kept for the next close that is not the last.
    spare: AtomicI64,
    rest: Mutex<Rest>,
}

/// What a slot holds beside its descriptor.
#[derive(Default)]
pub struct Rest {
    /// For messages.
    pub path: Vec<u8>,
    /// Another open of the file that holds its `flock`, where the first may not.
    pub(super) lock_holder: Option<Held>,
    pub(super) mapping: Option<Mapping>,
    pub(super) ring: Option<Box<Ring>>,
}

#[derive(Clone, Copy)]
pub struct Mapping {
    pub address: i64,
    pub length: i64,
    pub writable: bool,
}

impl Slots {
    pub fn new(highest: u32) -> Slots {
        let slot = |_| Entry { fd: (-1).into(), spare: (-1).into(), rest: Mutex::default() };
        Slots((0..=highest).map(slot).collect())
    }

    #[inline]
    pub fn fd(&self, slot: Slot) -> i64 {
        self.0[slot.0 as usize].fd.load(Relaxed)
    }

    pub fn rest(&self, slot: Slot) -> MutexGuard<'_, Rest> {
        self.0[slot.0 as usize].rest.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Keeps what an open returned. No slot is for an open that should have failed.
    pub(super) fn fill(&self, slot: Slot, result: i64, path: &[u8]) {
        if slot == Slot::NONE {
            return close_if_open(result);
        }
        close_if_open(self.0[slot.0 as usize].fd.swap(result.max(-1), Relaxed));
        path.clone_into(&mut self.rest(slot).path);
    }

    /// Empties a slot, and gives its descriptor for the caller to close.
    pub(super) fn take(&self, slot: Slot) -> i64 {
        self.keep_spare(slot, -1);
        self.rest(slot).lock_holder = None;
        self.0[slot.0 as usize].fd.swap(-1, Relaxed)
    }

    pub(super) fn keep_spare(&self, slot: Slot, fd: i64) {
        close_if_open(self.0[slot.0 as usize].spare.swap(fd.max(-1), Relaxed));
    }

    pub(super) fn take_spare(&self, slot: Slot) -> Option<i64> {
        Some(self.0[slot.0 as usize].spare.swap(-1, Relaxed)).filter(|&fd| fd >= 0)
    }
}

fn close_if_open(fd: i64) {
    if fd >= 0 {
        close(fd);
    }
}

impl Drop for Slots {
    fn drop(&mut self) {
        let slots = (0..self.0.len() as u32).map(Slot);
        // Rings wait for their requests, which need the descriptors.
        slots.clone().for_each(|slot| self.rest(slot).ring = None);
        for slot in slots {
            if let Some(Mapping { address, length, .. }) = self.rest(slot).mapping.take() {
                // SAFETY: the slot owned the mapping, and nothing refers to its memory.
                unsafe { call(Sys::Munmap, [address, length]) };
            }
            close_if_open(self.take(slot));
        }
    }
}
