//! Which page a full cache gives up, by Linux's two lists.
//!
//! A new page joins the inactive list, from whose end pages are evicted. Its second use moves it to
//! the active list, which may take up half of a small cache and more of a large one. A page that
//! comes back so soon that the active list's room would have kept it is active at once.

/// No page.
const NONE: u32 = u32::MAX;
const PAGES_IN_A_GIB: u64 = 1 << 18;

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Absent,
    Evicted,
    Inactive,
    Referenced,
    Active,
}

#[derive(Clone, Copy, Default)]
struct Entry {
    /// For an evicted page, the age of the inactive list at its eviction.
    newer: u32,
    older: u32,
    state: State,
}

#[derive(Clone, Copy)]
struct List {
    newest: u32,
    oldest: u32,
    length: u64,
}

/// The order of pages, which the caller numbers densely.
pub struct Replacement {
    pub capacity: u64,
    /// How many active pages there may be for each inactive one.
    ratio: u64,
    entries: Vec<Entry>,
    /// The inactive list, then the active one.
    lists: [List; 2],
    /// Counts the pages that have left the inactive list.
    age: u32,
}

impl Replacement {
    pub fn new(capacity: u64) -> Replacement {
        Replacement {
            capacity,
            ratio: (10 * (capacity / PAGES_IN_A_GIB)).isqrt().max(1),
            entries: Vec::new(),
            lists: [List { newest: NONE, oldest: NONE, length: 0 }; 2],
            age: 0,
        }
    }

    fn link(&mut self, page: u32, state: State) {
        let list = &mut self.lists[usize::from(state == State::Active)];
        self.entries[page as usize] = Entry { newer: NONE, older: list.newest, state };
        match std::mem::replace(&mut list.newest, page) {
            NONE => list.oldest = page,
            older => self.entries[older as usize].newer = page,
        }
        list.length += 1;
    }

    fn unlink(&mut self, page: u32) {
        let Entry { newer, older, state } = std::mem::take(&mut self.entries[page as usize]);
        let list = &mut self.lists[usize::from(state == State::Active)];
        match newer {
            NONE => list.newest = older,
            _ => self.entries[newer as usize].older = older,
        }
        match older {
            NONE => list.oldest = newer,
            _ => self.entries[older as usize].newer = newer,
        }
        list.length -= 1;
    }

    /// Adds a page that is absent, and gives the one that must go for it.
    pub fn add(&mut self, page: u32) -> Option<u32> {
        if self.entries.len() <= page as usize {
            self.entries.resize((page as usize + 1).next_multiple_of(64), Entry::default());
        }
        let Entry { newer: evicted_at, state, .. } = self.entries[page as usize];
        let distance = u64::from(self.age.wrapping_sub(evicted_at));
        let is_back_soon = state == State::Evicted && distance <= self.lists[1].length;
        self.age = self.age.wrapping_add(is_back_soon.into());
        self.link(page, if is_back_soon { State::Active } else { State::Inactive });
        (self.lists[0].length + self.lists[1].length > self.capacity).then(|| self.evict())
    }

    fn evict(&mut self) -> u32 {
        while self.lists[0].length * self.ratio < self.lists[1].length {
            let demoted = self.lists[1].oldest;
            self.unlink(demoted);
            self.link(demoted, State::Inactive);
        }
        let victim = self.lists[0].oldest;
        self.unlink(victim);
        self.age = self.age.wrapping_add(1);
        self.entries[victim as usize] = Entry { newer: self.age, older: 0, state: State::Evicted };
        victim
    }

    /// Notes a read of a page that is present.
    #[inline]
    pub fn touch(&mut self, page: u32) {
        match self.entries[page as usize].state {
            State::Inactive => self.entries[page as usize].state = State::Referenced,
            State::Referenced => {
                self.unlink(page);
                self.link(page, State::Active);
                self.age = self.age.wrapping_add(1);
            }
            _ => {}
        }
    }

    /// Forgets a page, present or not.
    pub fn remove(&mut self, page: u32) {
        match self.entries.get(page as usize).map(|entry| entry.state) {
            None | Some(State::Absent) => {}
            Some(State::Evicted) => self.entries[page as usize] = Entry::default(),
            Some(_) => self.unlink(page),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeSet;

    /// Reads pages through a cache of 100, and gives those that it then holds.
    fn after(reads: impl Iterator<Item = u32>) -> BTreeSet<u32> {
        let (mut order, mut held) = (Replacement::new(100), BTreeSet::new());
        for page in reads {
            if held.insert(page) {
                order.add(page).inspect(|victim| assert!(held.remove(victim)));
            }
            order.touch(page);
            assert!(held.len() <= 100);
        }
        held
    }

    #[test]
    fn a_scan_evicts_pages_that_were_read_once_and_spares_those_that_were_read_twice() {
        let held = after((0..30).chain(0..20).chain(1000..2000));
        assert_eq!(held, (0..20).chain(1920..2000).collect());
    }

    #[test]
    fn a_new_working_set_displaces_an_old_one() {
        let held = after((0..60).cycle().take(180).chain((500..580).cycle().take(1600)));
        assert!((500..580).all(|page| held.contains(&page)));
    }
}
