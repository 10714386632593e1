//! Whether a directory is empty, and what an outcome that says so shows of the start.

use super::{Birth, EntryKey, Names, NodeKey, Place, State};

impl Names {
    /// How many names `directory` is known to hold. They are counted once, and the count is kept up.
    pub fn occupants(&self, directory: NodeKey) -> i64 {
        let Some(contents) = &self.nodes[directory].directory else { return 0 };
        if let Some((census, count)) = contents.occupants.get()
            && census == self.census
        {
            return count;
        }
        let present = contents.entries.values().filter_map(|&e| self.present(&Place::Entry(e)));
        let count = present.count() as i64;
        contents.occupants.set(Some((self.census, count)));
        count
    }

    /// Takes it that `key` has come to stand for a file (1), or has ceased to (-1).
    pub(super) fn count_occupant(&mut self, key: EntryKey, change: i64) {
        let entry = &self.entries[key];
        if let Some(contents) = &mut self.nodes[entry.directory].directory
            && let Some((_, count)) = contents.occupants.get_mut()
            && contents.entries.get(&entry.name) == Some(&key)
        {
            *count += change;
        }
    }

    /// Takes it that `entry` has stood for a file since the start, which explains every `ENOTEMPTY` so far.
    pub(super) fn found_occupant(&mut self, entry: EntryKey) {
        self.count_occupant(entry, 1);
        if let Some(contents) = &mut self.nodes[self.entries[entry].directory].directory {
            contents.crowded = false;
        }
    }

    /// Takes it that a call found something in `directory`.
    pub fn not_empty(&mut self, directory: NodeKey) {
        if self.occupants(directory) == 0 {
            self.nodes[directory].as_directory().crowded = true;
        }
    }

    /// Takes it that `new` takes a name that may or may not have been free.
    pub(super) fn overwrite_unknown(&mut self, entry: EntryKey, new: NodeKey) {
        if let State::Is(ghost) = self.entries[entry].now {
            // If something was there, it was of the same kind, and held nothing.
            self.nodes[ghost].directory.iter_mut().for_each(|contents| contents.emptied = true);
            if self.nodes[ghost].is_undecided() {
                self.same_kind(new, ghost);
            }
        }
        let contents = self.nodes[self.entries[entry].directory].as_directory();
        if contents.crowded && self.evidence.is_some() {
            contents.overwritten = Some((entry, new));
        }
    }

    /// Takes it that a call removed or replaced `directory`, which must have been empty.
    pub fn emptied(&mut self, directory: NodeKey) {
        let contents = self.nodes[directory].as_directory();
        (contents.emptied, contents.complete) = (true, true);
        let overwritten = contents.overwritten.take().filter(|_| contents.crowded);
        contents.crowded = false;
        let mut left: Vec<EntryKey> = contents.entries.values().copied().collect();
        left.retain(|&entry| self.present(&Place::Entry(entry)).is_some());
        left.sort_by_key(|&entry| self.entries[entry].id);
        left.into_iter().for_each(|entry| self.vanish(entry));
        // What once kept it from being removed is gone, so the trace did name that after all.
        if let Some((entry, new)) = overwritten {
            let first = self.entries[entry].start.node();
            let first = first.unwrap_or_else(|| self.node_for(entry, Birth::Start, None));
            self.nodes[first].birth = Birth::Start;
            self.entries[entry].start = State::Is(first);
            self.same_kind(new, first);
        }
    }
}
