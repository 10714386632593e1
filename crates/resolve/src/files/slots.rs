//! A map from descriptor numbers, as quick as an array for the low ones that the kernel gives out.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

/// The array grows to at most this many places for each descriptor, whatever numbers a trace has.
const SPREAD: usize = 8;

/// A number is in `low` if that is long enough for it, and else in `rest`.
#[derive(Clone)]
pub struct Slots<T> {
    low: Vec<Option<T>>,
    rest: BTreeMap<i32, T>,
    count: usize,
}

impl<T> Default for Slots<T> {
    fn default() -> Self {
        Slots { low: Vec::new(), rest: BTreeMap::new(), count: 0 }
    }
}

impl<T> Slots<T> {
    #[inline]
    pub fn get(&self, fd: i32) -> Option<&T> {
        self.low.get(fd as usize).map_or_else(|| self.rest.get(&fd), Option::as_ref)
    }

    pub fn get_mut(&mut self, fd: i32) -> Option<&mut T> {
        self.low.get_mut(fd as usize).map_or_else(|| self.rest.get_mut(&fd), Option::as_mut)
    }

    pub fn insert(&mut self, fd: i32, value: T) -> Option<T> {
        let length = self.low.len();
        if (length..SPREAD * (self.count + 2)).contains(&(fd as usize)) {
            self.low.resize_with(fd as usize + 1, || None);
            for (moved, value) in self.rest.extract_if(length as i32..=fd, |_, _| true) {
                self.low[moved as usize] = Some(value);
            }
        }
        let old = match self.low.get_mut(fd as usize) {
            Some(place) => place.replace(value),
            None => self.rest.insert(fd, value),
        };
        self.count += usize::from(old.is_none());
        old
    }

    pub fn remove(&mut self, fd: i32) -> Option<T> {
        let old = self.low.get_mut(fd as usize).map_or_else(|| self.rest.remove(&fd), Option::take);
        self.count -= usize::from(old.is_some());
        old
    }

    /// The numbers in use within `range`, lowest first.
    pub fn numbers(&self, range: RangeInclusive<i32>) -> Vec<i32> {
        let low = (*range.start()).max(0)..=(*range.end()).min(self.low.len() as i32 - 1);
        let low = low.filter(|&fd| self.low[fd as usize].is_some());
        low.chain(self.rest.range(range).map(|(&fd, _)| fd)).collect()
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.low.iter().flatten().chain(self.rest.values())
    }

    /// Gives back the memory of the free numbers at the array's end.
    pub fn trim(&mut self) {
        self.low.truncate(self.low.iter().rposition(Option::is_some).map_or(0, |last| last + 1));
        self.low.shrink_to(2 * self.low.len());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_acts_as_an_ordered_map_and_stays_small() {
        let mut random = fastrand::Rng::with_seed(1);
        for top in [4, 40, 400, 40_000, i32::MAX] {
            let (mut slots, mut map) = (Slots::default(), BTreeMap::new());
            for value in 0..2000 {
                let fd = random.i32(0..=top);
                match random.u8(..20) {
                    0 => slots.trim(),
                    1..8 => assert_eq!(slots.remove(fd), map.remove(&fd)),
                    _ => assert_eq!(slots.insert(fd, value), map.insert(fd, value)),
                }
                let other = random.i32(-1..=top);
                assert_eq!(slots.get(other), map.get(&other));
                let range = fd.min(other)..=fd.max(other);
                assert!(slots.numbers(range.clone()).iter().eq(map.range(range).map(|(fd, _)| fd)));
            }
            assert!(slots.values().eq(map.values()));
            assert!(slots.low.len() <= SPREAD * 2002);
        }
    }
}
