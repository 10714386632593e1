//! Numbers for paths, found without hashing while a file stays open.

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use iotape_model::Bytes;
use std::hash::BuildHasher;

/// Far more than the files that a program keeps busy, since two that share a place evict each other.
const RECENT: usize = 4096;

/// Numbers paths from 0 as they are first seen. The caller keeps the paths, beside its own figures.
pub(crate) struct Paths {
    table: HashTable<u32>,
    hasher: RandomState,
    /// Keyed by address. Holding the path keeps its address from being used for another.
    recent: Box<[Option<(Bytes, u32)>; RECENT]>,
}

impl Default for Paths {
    fn default() -> Paths {
        let recent = Box::new([const { None }; RECENT]);
        Paths { table: HashTable::new(), hasher: RandomState::default(), recent }
    }
}

impl Paths {
    /// Numbers `count` distinct paths in the order in which `known` gives them.
    pub(crate) fn of<'a>(count: usize, known: impl Fn(usize) -> &'a Bytes) -> Paths {
        let mut paths = Paths::default();
        (0..count).for_each(|index| _ = paths.index(known(index), &known));
        paths
    }

    /// The number of `path`. `known` gives the path of each number that was given out before.
    #[inline(always)]
    pub(crate) fn index<'a>(&mut self, path: &Bytes, known: impl Fn(usize) -> &'a Bytes) -> usize {
        let slot = ((path.as_ptr().addr() as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40)
            as usize
            % RECENT;
        match &self.recent[slot] {
            Some((recent, index)) if recent.as_ptr() == path.as_ptr() => *index as usize,
            _ => self.search(path, slot, known) as usize,
        }
    }

    #[inline(never)]
    fn search<'a>(&mut self, path: &Bytes, slot: usize, known: impl Fn(usize) -> &'a Bytes) -> u32 {
        let next = self.table.len() as u32;
        let entry = self.table.entry(
            self.hasher.hash_one(path),
            |&index| known(index as usize) == path,
            |&index| self.hasher.hash_one(known(index as usize)),
        );
        let index = *entry.or_insert(next).get();
        self.recent[slot] = Some((path.clone(), index));
        index
    }
}
