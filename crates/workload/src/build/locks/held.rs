//! Who holds which bytes of one file.

use crate::Slot;
use std::collections::BTreeMap;
use std::ops::Range;

#[derive(Clone, Debug, PartialEq)]
pub struct Lock {
    pub slot: Slot,
    /// Whether `flock` made it; such locks and record locks do not see each other.
    pub whole: bool,
    pub exclusive: bool,
    pub bytes: Range<i64>,
}

/// One holder's locks, which do not overlap, by their ends.
type Ranges = BTreeMap<i64, Lock>;

/// The locks by slot and kind.
#[derive(Default)]
pub struct HeldLocks(BTreeMap<(u32, bool), Ranges>);

fn overlapping<'a>(ranges: &'a Ranges, bytes: &'a Range<i64>) -> impl Iterator<Item = &'a Lock> {
    let later = ranges.range(bytes.start + 1..).map(|(_, held)| held);
    later.take_while(|held| held.bytes.start < bytes.end)
}

impl HeldLocks {
    /// The locks of other slots that keep `lock` from being granted.
    pub fn blocking(&self, lock: &Lock) -> Vec<Lock> {
        let others = self.0.iter().filter(|(key, _)| key.0 != lock.slot.0 && key.1 == lock.whole);
        let met = others.flat_map(|(_, ranges)| overlapping(ranges, &lock.bytes));
        met.filter(|held| held.exclusive || lock.exclusive).cloned().collect()
    }

    /// Takes the bytes of `lock` out of those that its slot holds.
    pub fn clear(&mut self, lock: &Lock) {
        let Some(ranges) = self.0.get_mut(&(lock.slot.0, lock.whole)) else { return };
        for held in Vec::from_iter(overlapping(ranges, &lock.bytes).cloned()) {
            ranges.remove(&held.bytes.end);
            let rests = [held.bytes.start..lock.bytes.start, lock.bytes.end..held.bytes.end];
            let rests = rests.into_iter().filter(|rest| !rest.is_empty());
            ranges.extend(rests.map(|bytes| (bytes.end, Lock { bytes, ..held })));
        }
    }

    /// Adds a lock on bytes that its slot does not hold. As in the kernel, it joins one that it continues.
    pub fn add(&mut self, mut lock: Lock) {
        let ranges = self.0.entry((lock.slot.0, lock.whole)).or_default();
        if ranges.get(&lock.bytes.start).is_some_and(|before| before.exclusive == lock.exclusive)
            && let Some(before) = ranges.remove(&lock.bytes.start)
        {
            lock.bytes.start = before.bytes.start;
        }
        ranges.insert(lock.bytes.end, lock);
    }

    /// Drops all of a slot's locks of one kind, and says whether it had any.
    pub fn release(&mut self, slot: Slot, whole: bool) -> bool {
        self.0.remove(&(slot.0, whole)).is_some_and(|ranges| !ranges.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lock_is_blocked_exactly_where_a_map_of_each_byte_says() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut locks, mut by_byte) = (HeldLocks::default(), [[None; 40]; 3]);
        for _ in 0..5000 {
            let (slot, start) = (random.usize(..3), random.usize(..39));
            let (end, exclusive) = (random.usize(start + 1..40.min(start + 9)), random.bool());
            let bytes = start as i64..end as i64;
            let lock = Lock { slot: Slot(slot as u32), whole: false, exclusive, bytes };
            let others = (0..3).filter(|&other| other != slot);
            let mut held = others.flat_map(|other| &by_byte[other][start..end]).flatten();
            let is_blocked = held.any(|&theirs: &bool| theirs || exclusive);
            assert_eq!(!locks.blocking(&lock).is_empty(), is_blocked);
            let takes = !is_blocked && random.bool();
            locks.clear(&lock);
            by_byte[slot][start..end].fill(takes.then_some(exclusive));
            if takes {
                locks.add(lock);
            }
        }
    }
}
