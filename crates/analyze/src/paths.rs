//! Numbers for paths, found without hashing while a file stays open.

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use iotape_model::Bytes;
use std::hash::BuildHasher;

const RECENT: usize = 256;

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
    /// The number of `path`. `known` gives the path of each number that was given out before.
    #[inline]
    pub(crate) fn index<'a>(&mut self, path: &Bytes, known: impl Fn(usize) -> &'a Bytes) -> usize {
        let slot = (path.as_ptr().addr().wrapping_mul(0x9e37_79b9) >> 20) % RECENT;
        match &self.recent[slot] {
            Some((recent, index)) if recent.as_ptr() == path.as_ptr() => *index as usize,
            _ => {
                let index = self.search(path, known);
                self.recent[slot] = Some((path.clone(), index));
                index as usize
            }
        }
    }

    #[inline(never)]
    fn search<'a>(&mut self, path: &Bytes, known: impl Fn(usize) -> &'a Bytes) -> u32 {
        let next = self.table.len() as u32;
        let entry = self.table.entry(
            self.hasher.hash_one(path),
            |&index| known(index as usize) == path,
            |&index| self.hasher.hash_one(known(index as usize)),
        );
        *entry.or_insert(next).get()
    }
}
