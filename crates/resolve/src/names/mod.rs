//! The file system as far as the trace has shown it: now, and at the start.
//!
//! Each name has two states. The first call to look at a name sets both; later changes move only
//! the present one. Names belong to their folder, not to a path, so what is learned in a renamed
//! folder lands where that folder started. An outcome that contradicts the present state is either
//! a race between traced threads or a change from outside.

mod contents;
mod hazards;
mod ledger;
mod links;
mod node;
mod size;
mod start;
mod sweep;
mod walk;
mod warmth;

pub use contents::inode;
pub use node::{Birth, EntryKey, Listing, Moment, NodeKey, State};
pub use walk::{Place, Trust, Walk};

use crate::arena::Arena;
use crate::kinds::Realm;
use crate::limits::Beyond;
use iotape_model::constants::W_OK;
use iotape_model::{Bytes, Change, ChangeKind, EntryUse, FileId, FileKind};
use ledger::Ledger;
use node::{Entry, Node};
use walk::{SPELLED, Spelled};

/// In a trace without durations, calls this close together may have overlapped.
const NEARBY_CALLS: u64 = 16;

pub struct Names {
    pub nodes: Arena<Node>,
    pub entries: Arena<Entry>,
    pub root: NodeKey,
    /// Present if the starting tree is wanted.
    pub ledger: Option<Ledger>,
    pub beyond: Option<Beyond>,
    /// The call at hand, and what it has shown so far.
    pub moment: Moment,
    pub uses: Vec<EntryUse>,
    pub changes: Vec<Change>,
    pub raced: bool,
    /// Whether only one thread is alive, so that nothing can race.
    pub alone: bool,
    has_durations: bool,
    /// Goes up whenever a folder's path may have changed.
    epoch: u64,
    spelled: Box<[Option<Spelled>; SPELLED]>,
    next_file: u64,
    next_entry: u64,
    sweep_at: usize,
}

impl Names {
    pub fn new(with_tree: bool, has_durations: bool) -> Names {
        let mut nodes = Arena::default();
        let mut root = Node::new(FileId(0), Birth::Start, Realm::Root, FileKind::Folder);
        root.sure = true;
        Names {
            root: nodes.insert(root),
            nodes,
            entries: Arena::default(),
            ledger: with_tree.then(Ledger::default),
            beyond: None,
            moment: Moment::default(),
            uses: Vec::new(),
            changes: Vec::new(),
            raced: false,
            alone: true,
            has_durations,
            epoch: 0,
            spelled: Box::new([const { None }; SPELLED]),
            next_file: 1,
            next_entry: 0,
            sweep_at: sweep::LEAST,
        }
    }

    /// The node that stands for `node` now.
    #[inline]
    pub fn live(&self, mut node: NodeKey) -> NodeKey {
        while let Some(same) = self.nodes[node].same_as {
            node = same;
        }
        node
    }

    /// A file without a name.
    pub fn nameless(&mut self, birth: Birth, kind: FileKind) -> NodeKey {
        let mut node = Node::new(FileId(self.next_file), birth, Realm::Storage, kind);
        node.sure = kind != FileKind::Unknown;
        self.next_file += 1;
        self.nodes.insert(node)
    }

    /// A file for `entry`, which is not yet told.
    pub fn node_for(&mut self, entry: EntryKey, birth: Birth, kind: Option<FileKind>) -> NodeKey {
        let (realm, guess) = self.guess(entry);
        let key = self.nameless(birth, kind.unwrap_or(guess));
        let node = &mut self.nodes[key];
        (node.realm, node.sure, node.home) = (realm, kind.is_some(), Some(entry));
        key
    }

    /// A new file in `folder` that has no name there.
    pub fn unnamed_in(&mut self, folder: NodeKey) -> NodeKey {
        let entry = self.new_entry(folder, "(unnamed)".into());
        self.node_for(entry, Birth::Made, Some(FileKind::Regular))
    }

    fn guess(&self, entry: EntryKey) -> (Realm, FileKind) {
        let entry = &self.entries[entry];
        self.nodes[entry.folder].realm.child(&entry.name)
    }

    /// The file at `place`, if the trace has shown one.
    pub fn present(&self, place: &Place) -> Option<NodeKey> {
        let node = match *place {
            Place::Entry(entry) => self.entries[entry].now.node()?,
            Place::Node(node) => node,
            Place::Blocked(_) => return None,
        };
        Some(self.live(node)).filter(|&node| self.nodes[node].birth != Birth::Ghost)
    }

    /// What is, or would be, at `place`.
    pub fn kind_at(&self, place: &Place) -> FileKind {
        match (self.present(place), place) {
            (Some(node), _) => self.nodes[node].shown_kind(),
            (None, Place::Entry(entry)) => {
                let (realm, guess) = self.guess(*entry);
                realm.kind().unwrap_or(guess)
            }
            (None, Place::Blocked(path)) => {
                let names = iotape_model::path::components(path);
                let realm = names.fold(Realm::Root, |realm, name| realm.child(name).0);
                realm.kind().unwrap_or(FileKind::Regular)
            }
            (None, Place::Node(_)) => FileKind::Folder,
        }
    }

    /// Takes it that a call found something at `place`, of `kind` if it showed that.
    pub fn found(&mut self, place: &Place, kind: Option<FileKind>) -> Option<NodeKey> {
        let entry = match *place {
            Place::Entry(entry) => entry,
            Place::Node(node) => {
                self.confirm(node);
                return Some(node);
            }
            Place::Blocked(_) => return None,
        };
        self.confirm(self.entries[entry].folder);
        Some(match self.entries[entry].now {
            State::Unknown => {
                let node = self.node_for(entry, Birth::Start, kind);
                self.begin(entry, State::Is(node));
                node
            }
            State::Absent => match self.before_race(entry) {
                Some(State::Is(node)) => {
                    self.raced = true;
                    self.live(node)
                }
                _ => self.arrive(entry, kind),
            },
            State::Is(node) => self.found_again(entry, self.live(node), kind),
        })
    }

    fn found_again(&mut self, entry: EntryKey, key: NodeKey, kind: Option<FileKind>) -> NodeKey {
        self.confirm(key);
        let node = &mut self.nodes[key];
        let guessed = node.rare.as_ref().is_some_and(|rare| rare.guessed);
        if kind.is_none_or(|kind| node.settle(kind)) || guessed || node.realm.kind().is_some() {
            return key;
        }
        if self.before_race(entry).is_some() {
            self.raced = true;
            return key;
        }
        self.vanish(entry);
        self.arrive(entry, kind)
    }

    /// Takes it that a call found nothing at `place`.
    pub fn missed(&mut self, place: &Place) {
        let Place::Entry(entry) = *place else { return };
        if self.present(place).is_none() {
            if self.entries[entry].now != State::Absent {
                self.begin(entry, State::Absent);
            }
        } else if self.before_race(entry).is_some() {
            self.raced = true;
        } else {
            self.vanish(entry);
        }
    }

    /// Takes it that a call made a file at `place`, which must have been free.
    pub fn make(&mut self, place: &Place, kind: FileKind) -> Option<NodeKey> {
        let entry = self.vacate(place)?;
        let node = self.node_for(entry, Birth::Made, Some(kind));
        self.set(entry, State::Is(node));
        Some(node)
    }

    /// Takes it that `place` was free for a call to fill.
    pub fn vacate(&mut self, place: &Place) -> Option<EntryKey> {
        let Place::Entry(entry) = *place else { return None };
        self.confirm(self.entries[entry].folder);
        self.missed(place);
        Some(entry)
    }

    /// Takes an open that made the file at `place` unless it was there.
    pub fn find_or_make(&mut self, place: &Place) -> Option<NodeKey> {
        let (&Place::Entry(entry), None) = (place, self.present(place)) else {
            return self.found(place, None);
        };
        if self.entries[entry].now == State::Absent {
            let node = self.make(place, self.kind_at(place))?;
            self.nodes[node].sure = false;
            return Some(node);
        }
        self.confirm(self.entries[entry].folder);
        let node = self.node_for(entry, Birth::Perhaps, None);
        self.nodes[node].size.doubt_beyond(0);
        self.set(entry, State::Is(node));
        self.entries[entry].start = State::Is(node);
        Some(node)
    }

    /// Sets what a name stands for now, and stood for at the start.
    fn begin(&mut self, entry: EntryKey, state: State) {
        let entry = &mut self.entries[entry];
        (entry.start, entry.now) = (state, state);
        if let State::Is(node) = state {
            self.nodes[node].names += 1;
        }
    }

    /// Changes what a name stands for.
    pub fn set(&mut self, key: EntryKey, state: State) {
        let before = self.present(&Place::Entry(key));
        let entry = &mut self.entries[key];
        entry.changed = Some((self.moment, before.map_or(State::Absent, State::Is)));
        (entry.now, entry.may_be_link) = (state, false);
        let (id, folder) = (entry.id, entry.folder);
        let added = i64::from(state.node().is_some()) - i64::from(before.is_some());
        self.nodes[folder].needs |= W_OK as u8;
        self.nodes[folder].as_folder().added.add(Listing::of(&entry.name), added);
        if self.ledger.is_some() {
            self.uses.push(EntryUse { id, folder: self.nodes[folder].id, changed: true });
        }
        if let State::Is(node) = state {
            let node = &mut self.nodes[node];
            node.names += 1;
            node.home = Some(key);
            self.epoch += u64::from(node.folder.is_some());
        }
        if let Some(before) = before {
            self.nodes[before].names = self.nodes[before].names.saturating_sub(1);
            self.free_if_nameless(before);
        }
    }

    /// Takes it that a call removed or replaced `folder`, which must have been empty.
    pub fn emptied(&mut self, folder: NodeKey) {
        let contents = self.nodes[folder].as_folder();
        (contents.emptied, contents.complete) = (true, true);
        let mut left: Vec<EntryKey> = contents.entries.values().copied().collect();
        left.retain(|&entry| self.present(&Place::Entry(entry)).is_some());
        left.sort_by_key(|&entry| self.entries[entry].id);
        left.into_iter().for_each(|entry| self.vanish(entry));
    }

    /// Takes it that a call found something in `folder`.
    pub fn not_empty(&mut self, folder: NodeKey) {
        let entries: Vec<EntryKey> =
            self.nodes[folder].as_folder().entries.values().copied().collect();
        if entries.iter().any(|&entry| self.present(&Place::Entry(entry)).is_some()) {
            return;
        }
        self.nodes[folder].as_folder().crowded = true;
    }

    /// Takes it that `node` exists, and so the folders above it.
    fn confirm(&mut self, mut node: NodeKey) {
        while self.nodes[node].birth == Birth::Ghost {
            self.nodes[node].birth = Birth::Start;
            node = self.parent(node);
        }
    }

    pub fn parent(&self, node: NodeKey) -> NodeKey {
        self.nodes[node].home.map_or(node, |home| self.live(self.entries[home].folder))
    }

    /// The name that `node` still has, if it is its latest.
    pub fn home(&self, node: NodeKey) -> Option<EntryKey> {
        self.nodes[node].home.filter(|&home| self.entries[home].now == State::Is(node))
    }

    /// The state before another thread's change, if the call at hand overlapped that.
    fn before_race(&self, entry: EntryKey) -> Option<State> {
        let (change, before) = self.entries[entry].changed?;
        let overlapped = if self.has_durations {
            change.finish >= self.moment.start
        } else {
            self.moment.serial.saturating_sub(change.serial) < NEARBY_CALLS
        };
        (overlapped && change.thread != self.moment.thread).then_some(before)
    }

    fn arrive(&mut self, entry: EntryKey, kind: Option<FileKind>) -> NodeKey {
        let node = self.node_for(entry, Birth::Arrived, kind);
        self.set_from_outside(entry, State::Is(node));
        self.report(entry, node, ChangeKind::Made);
        node
    }

    fn vanish(&mut self, entry: EntryKey) {
        let Some(node) = self.present(&Place::Entry(entry)) else { return };
        self.set_from_outside(entry, State::Absent);
        self.report(entry, node, ChangeKind::Removed);
    }

    fn set_from_outside(&mut self, entry: EntryKey, state: State) {
        let uses = self.uses.len();
        self.set(entry, state);
        self.uses.truncate(uses);
        // No traced call can have raced with this change.
        if let Some((moment, _)) = &mut self.entries[entry].changed {
            *moment = Moment::default();
        }
    }

    fn report(&mut self, entry: EntryKey, node: NodeKey, kind: ChangeKind) {
        if self.ledger.is_none() || !self.nodes[node].shown_kind().is_storage() {
            return;
        }
        let path: Bytes = self.path_of_entry(entry);
        let mut entries = Vec::new();
        self.trail(Some(entry), &mut entries);
        if let Some(last) = entries.last_mut() {
            last.changed = true;
        }
        self.note_outside(&path, kind);
        self.changes.push(Change { path, file: self.nodes[node].id, kind, entries });
    }
}
