//! Links that were there at the start.
//!
//! A program goes through a link many times before a call shows that it is one, if any does. What
//! was learned under the link's name until then is moved to where the link leads.

use super::node::Target;
use super::{Birth, EntryKey, Names, NodeKey, Place, State, Trust, Walk};
use iotape_model::{Bytes, Device, FileKind, path};

impl Names {
    /// Takes it that a call which follows no link found none at `place`.
    pub fn not_link(&mut self, place: &Place) {
        if let Place::Entry(entry) = *place {
            self.entries[entry].may_be_link = false;
        }
    }

    /// Takes it that a call made a link.
    pub fn make_link(&mut self, place: &Place, target: Option<&Bytes>) -> Option<NodeKey> {
        let link = self.make(place, FileKind::Symlink)?;
        self.aim(link, target);
        Some(link)
    }

    fn aim(&mut self, link: NodeKey, target: Option<&Bytes>) {
        let Some(home) = self.nodes[link].home else { return };
        if let (Some(target), Birth::Arrived) = (target, self.nodes[link].birth) {
            let path = self.path_of_entry(home);
            self.evidence.iter_mut().for_each(|evidence| evidence.hazards.link(&path, target));
        }
        let target = target.cloned().map(Target::Path).unwrap_or_else(|| {
            let home = &self.entries[home];
            Target::Hidden(self.new_entry(home.directory, home.name.clone()))
        });
        self.nodes[link].rare().target = Some(target);
    }

    /// Takes it that a call found a link at `place`.
    pub fn found_link(&mut self, place: &Place, target: Option<&Bytes>) -> Option<NodeKey> {
        let Place::Entry(entry) = *place else { return self.found(place, None) };
        // What a link of the kernel's leads to depends on who asks.
        if self.guess(entry).0.kind().is_some() {
            return self.found(place, None);
        }
        let is_link = |node: NodeKey| self.nodes[node].target().is_some();
        if self.may_prove_link(entry) && !self.present(place).is_some_and(is_link) {
            self.put_link_before(entry);
        }
        let mut link = self.found(place, Some(FileKind::Symlink))?;
        match (self.nodes[link].target().cloned(), target) {
            _ if self.nodes[link].kind != FileKind::Symlink => {}
            (None, _) => self.aim(link, target),
            (Some(Target::Hidden(hidden)), Some(target)) => self.reveal(link, hidden, target),
            (Some(Target::Path(known)), Some(target)) if known != *target => {
                if self.nodes[link].rare().guessed || self.before_race(entry).is_some() {
                    return Some(link);
                }
                self.vanish(entry);
                link = self.arrive(entry, Some(FileKind::Symlink));
                self.aim(link, Some(target));
            }
            _ => {}
        }
        Some(link)
    }

    /// Whether the name may yet turn out to have been a link from the start.
    pub fn may_prove_link(&self, entry: EntryKey) -> bool {
        let entry = &self.entries[entry];
        entry.may_be_link && entry.start == entry.now
    }

    /// Makes `entry` a link from the start, to what it was thought to be.
    fn put_link_before(&mut self, entry: EntryKey) -> (NodeKey, EntryKey) {
        let old = &self.entries[entry];
        let (directory, name, state) = (old.directory, old.name.clone(), old.now);
        let hidden = self.new_entry(directory, name);
        (self.entries[hidden].start, self.entries[hidden].now) = (state, state);
        if let Some(node) = state.node().filter(|&node| self.nodes[node].home == Some(entry)) {
            self.nodes[node].home = Some(hidden);
        }
        let link = self.node_for(entry, Birth::Start, Some(FileKind::Symlink));
        self.nodes[link].rare().target = Some(Target::Hidden(hidden));
        self.begin(entry, State::Is(link));
        self.entries[entry].may_be_link = false;
        (link, hidden)
    }

    fn reveal(&mut self, link: NodeKey, hidden: EntryKey, target: &Bytes) {
        self.nodes[link].rare().target = Some(Target::Path(target.clone()));
        if self.entries[hidden].now == State::Unknown {
            return;
        }
        let there = self.present(&Place::Entry(hidden));
        let trust = if there.is_some() { Trust::Reached } else { Trust::Unknown };
        let uses = self.uses.len();
        let place = self.walk(self.parent(link), target, true, &mut Walk::new(self.root, trust));
        self.uses.truncate(uses);
        let mut pairs = Vec::new();
        match (place, there) {
            (Place::Entry(entry), _) => pairs.push((hidden, entry)),
            (Place::Node(node), Some(there)) => self.merge(there, node, &mut pairs),
            _ => {}
        }
        while let Some((from, to)) = pairs.pop() {
            self.graft(from, to, &mut pairs);
        }
        self.epoch += 1;
        self.census += 1;
    }

    /// Moves what is known of the name `from` to `to`, which turned out to be the same name.
    fn graft(&mut self, from: EntryKey, to: EntryKey, pairs: &mut Vec<(EntryKey, EntryKey)>) {
        let (start, now) = (self.entries[from].start, self.entries[from].now);
        let changed = self.entries[from].changed.clone();
        let is_link = |state: State| state.node().is_some_and(|n| self.nodes[n].target().is_some());
        match (start, self.entries[to].start) {
            _ if from == to => return,
            _ if self.entries[to].now == State::Unknown => {
                self.entries[to].may_be_link &= self.entries[from].may_be_link;
                (self.entries[to].start, self.entries[to].now) = (start, now);
            }
            // One side went through a link that the other has seen; the link's side knows more.
            (ours, theirs) if is_link(ours) != is_link(theirs) => {
                return self.graft_beside_link(from, to, is_link(ours), pairs);
            }
            (State::Is(ours), State::Is(theirs)) => self.merge(ours, theirs, pairs),
            _ => {}
        }
        if changed.is_some() {
            (self.entries[to].now, self.entries[to].changed) = (now, changed);
        }
        if let Some(node) = self.entries[to].now.node()
            && self.nodes[node].home == Some(from)
        {
            self.nodes[node].home = Some(to);
        }
    }

    fn graft_beside_link(
        &mut self,
        from: EntryKey,
        to: EntryKey,
        from_is_link: bool,
        pairs: &mut Vec<(EntryKey, EntryKey)>,
    ) {
        if from_is_link {
            let (ours, theirs) = (self.entries[from].start, self.entries[to].start);
            for (entry, state) in [(from, theirs), (to, ours)] {
                (self.entries[entry].start, self.entries[entry].now) = (state, state);
                if let State::Is(node) = state {
                    self.nodes[node].home = Some(entry);
                }
            }
        }
        let (name, uses) = (self.entries[to].name.clone(), self.uses.len());
        let mut walk = Walk::new(self.root, Trust::Unknown);
        if let Place::Entry(end) = self.walk(self.entries[to].directory, &name, true, &mut walk)
            && end != to
        {
            if self.present(&Place::Entry(from)).is_some() {
                self.confirm(self.entries[end].directory);
            }
            pairs.push((from, end));
        }
        self.uses.truncate(uses);
    }

    fn merge(&mut self, ours: NodeKey, theirs: NodeKey, pairs: &mut Vec<(EntryKey, EntryKey)>) {
        let (ours, theirs) = (self.live(ours), self.live(theirs));
        if ours == self.root || self.contains(ours, theirs) {
            return;
        }
        let old = &mut self.nodes[ours];
        old.same_as = Some(theirs);
        let (kind, sure, birth, size) = (old.kind, old.sure, old.birth, old.size.clone());
        let (mode, needs, writers, directory) =
            (old.mode, old.needs, old.writers, old.directory.take());
        if birth != Birth::Ghost {
            self.confirm(theirs);
        }
        let new = &mut self.nodes[theirs];
        if sure {
            new.settle(kind);
        }
        new.size.absorb(&size);
        if let Some(read) = new.rare.as_mut().and_then(|rare| rare.read.as_mut()) {
            read.insert(iotape_model::pages_of(size.read_from..size.read_to));
        }
        (new.mode, new.needs) = (new.mode.or(mode), new.needs | needs);
        new.writers += writers;
        let Some(directory) = directory else { return };
        let contents = new.as_directory();
        contents.listed =
            std::cmp::max_by_key(contents.listed, directory.listed, |list| list.bytes);
        for (name, entry) in directory.entries {
            self.entries[entry].directory = theirs;
            pairs.push((entry, *contents.entries.entry(name).or_insert(entry)));
        }
    }

    /// Takes it that `entry` is a link to the absolute `real`, if it can be one.
    pub fn guess_link(&mut self, entry: EntryKey, real: &[u8]) -> bool {
        let path = self.path_of_entry(entry);
        if !self.may_prove_link(entry) || path::under(real, &path).is_some() {
            return false;
        }
        let (link, hidden) = self.put_link_before(entry);
        self.nodes[link].rare().guessed = true;
        self.reveal(link, hidden, &real.into());
        true
    }

    /// Gives an unknown name the file that the start of the trace had under another.
    pub fn share(&mut self, place: &Place, node: NodeKey) -> bool {
        let Place::Entry(entry) = *place else { return false };
        let shared = self.entries[entry].now == State::Unknown
            && self.nodes[node].birth == Birth::Start
            && self.nodes[node].kind == FileKind::Regular;
        if shared {
            self.begin(entry, State::Is(node));
        }
        shared
    }

    /// Gives an unknown name the file that has this inode, so that hard links are one file.
    pub fn share_by_inode(&mut self, place: &Place, inode: (Device, u64)) {
        let known = self.evidence.as_ref().and_then(|evidence| evidence.inodes.get(&inode));
        // Without a name left, its number may have gone to another file.
        if let Some(node) = known.map(|&node| self.live(node))
            && self.nodes[node].names > 0
        {
            self.share(place, node);
        }
    }
}
