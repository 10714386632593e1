//! The file system as far as the trace has shown it: now, and at the start.
//!
//! Each name has two states. The first call to look at a name sets both; later changes move only
//! the present one. Names belong to their directory, not to a path, so what is learned in a renamed
//! directory lands where that directory started. An outcome that contradicts the present state is either
//! a race between traced threads or a change from outside.

mod allocation;
mod constraints;
mod contents;
mod evidence;
mod hazards;
mod links;
mod node;
mod occupants;
mod residency;
mod size;
mod start;
mod sweep;
mod unlinked;
mod walk;

pub use contents::inode;
pub use node::{Birth, EntryKey, Listing, Moment, NodeKey, State, Target};
pub use residency::{Access, Fetched, Route};
pub use walk::{Place, Trust, Walk};

use crate::arena::Arena;
use crate::kinds::FileSystemClass;
use crate::limits::Beyond;
use constraints::Obstacles;
use evidence::TreeEvidence;
use iotape_model::constants::W_OK;
use iotape_model::{Bytes, Change, ChangeKind, EntryUse, FileId, FileKind};
use node::{Entry, Node};
use walk::{SPELLED, Spelled};

/// In a trace without durations, calls this close together may have overlapped.
const NEARBY_CALLS: u64 = 16;

pub struct Names {
    pub nodes: Arena<Node>,
    pub entries: Arena<Entry>,
    pub root: NodeKey,
    /// Present if the starting tree is wanted.
    pub evidence: Option<TreeEvidence>,
    pub beyond: Option<Beyond>,
    /// The call at hand, and what it has shown so far.
    pub moment: Moment,
    pub uses: Vec<EntryUse>,
    pub changes: Vec<Change>,
    pub raced: bool,
    pub obstacles: Obstacles,
    /// Whether only one thread is alive, so that nothing can race.
    pub alone: bool,
    has_durations: bool,
    /// Goes up whenever a directory's path may have changed.
    epoch: u64,
    /// Goes up whenever the directories' counts of names may have become wrong.
    census: u64,
    spelled: Box<[Option<Spelled>; SPELLED]>,
    next_file: u64,
    next_entry: u64,
    sweep_at: usize,
}

impl Names {
    pub fn new(with_tree: bool, has_durations: bool) -> Names {
        let mut nodes = Arena::default();
        let mut root =
            Node::new(FileId(0), Birth::Start, FileSystemClass::Root, FileKind::Directory);
        root.sure = true;
        Names {
            root: nodes.insert(root),
            nodes,
            entries: Arena::default(),
            evidence: with_tree.then(TreeEvidence::default),
            beyond: None,
            moment: Moment::default(),
            uses: Vec::new(),
            changes: Vec::new(),
            raced: false,
            alone: true,
            has_durations,
            epoch: 0,
            census: 0,
            obstacles: Obstacles::default(),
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
        let mut node = Node::new(FileId(self.next_file), birth, FileSystemClass::Storage, kind);
        node.sure = kind != FileKind::Unknown;
        self.next_file += 1;
        self.nodes.insert(node)
    }

    /// A file for `entry`, which is not yet told.
    pub fn node_for(&mut self, entry: EntryKey, birth: Birth, kind: Option<FileKind>) -> NodeKey {
        let (class, guess) = self.guess(entry);
        let key = self.nameless(birth, kind.unwrap_or(guess));
        let node = &mut self.nodes[key];
        (node.class, node.sure, node.home) = (class, kind.is_some(), Some(entry));
        key
    }

    /// A new file in `directory` that has no name there.
    pub fn unnamed_in(&mut self, directory: NodeKey) -> NodeKey {
        let entry = self.new_entry(directory, "(unnamed)".into());
        self.node_for(entry, Birth::Made, Some(FileKind::Regular))
    }

    fn guess(&self, entry: EntryKey) -> (FileSystemClass, FileKind) {
        let entry = &self.entries[entry];
        self.nodes[entry.directory].class.child(&entry.name)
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
                let (class, guess) = self.guess(*entry);
                class.kind().unwrap_or(guess)
            }
            (None, Place::Blocked(path)) => {
                FileSystemClass::at(path).kind().unwrap_or(FileKind::Regular)
            }
            (None, Place::Node(_)) => FileKind::Directory,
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
        self.confirm(self.entries[entry].directory);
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
        if kind.is_none_or(|kind| node.settle(kind)) || guessed || node.class.kind().is_some() {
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
        self.confirm(self.entries[entry].directory);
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
        self.confirm(self.entries[entry].directory);
        let node = self.node_for(entry, Birth::Perhaps, None);
        self.nodes[node].size.presume_at_most(0);
        self.set(entry, State::Is(node));
        self.entries[entry].start = State::Is(node);
        Some(node)
    }

    /// Sets what a name stands for now, and stood for at the start.
    fn begin(&mut self, key: EntryKey, state: State) {
        let was_present = self.present(&Place::Entry(key)).is_some();
        let entry = &mut self.entries[key];
        (entry.start, entry.now) = (state, state);
        if let State::Is(node) = state {
            self.nodes[node].names += 1;
        }
        if !was_present && self.present(&Place::Entry(key)).is_some() {
            self.found_occupant(key);
        }
    }

    /// Puts a file that may not exist at a name that the trace has not shown yet.
    fn ghost(&mut self, entry: EntryKey) -> NodeKey {
        let ghost = self.node_for(entry, Birth::Ghost, None);
        self.begin(entry, State::Is(ghost));
        ghost
    }

    /// Changes what a name stands for.
    pub fn set(&mut self, key: EntryKey, state: State) {
        let before = self.present(&Place::Entry(key));
        if let (None, State::Is(new), false) =
            (before, state, self.entries[key].now == State::Absent)
        {
            self.overwrite_unknown(key, new);
        }
        let entry = &mut self.entries[key];
        entry.changed = Some(Box::new((self.moment, before.map_or(State::Absent, State::Is))));
        (entry.now, entry.may_be_link) = (state, false);
        let (id, directory) = (entry.id, entry.directory);
        let added = i64::from(state.node().is_some()) - i64::from(before.is_some());
        self.nodes[directory].needs |= W_OK as u8;
        self.nodes[directory].as_directory().added.add(Listing::of(&entry.name), added);
        self.count_occupant(key, added);
        if self.evidence.is_some() {
            self.uses.push(EntryUse { id, directory: self.nodes[directory].id, changed: true });
        }
        if let State::Is(node) = state {
            let node = &mut self.nodes[node];
            node.names += 1;
            node.home = Some(key);
            self.epoch += u64::from(node.directory.is_some());
        }
        if let Some(before) = before {
            self.nodes[before].names = self.nodes[before].names.saturating_sub(1);
            self.free_if_nameless(before);
        }
    }

    /// Takes it that `node` exists, and so the directories above it.
    fn confirm(&mut self, mut node: NodeKey) {
        while self.nodes[node].birth == Birth::Ghost {
            self.nodes[node].birth = Birth::Start;
            self.home(node).into_iter().for_each(|home| self.found_occupant(home));
            node = self.parent(node);
            if self.nodes[node].is_undecided() {
                self.nodes[node].kind = FileKind::Directory;
            }
        }
    }

    pub fn parent(&self, node: NodeKey) -> NodeKey {
        self.nodes[node].home.map_or(node, |home| self.live(self.entries[home].directory))
    }

    /// The name that `node` still has, if it is its latest.
    pub fn home(&self, node: NodeKey) -> Option<EntryKey> {
        self.nodes[node].home.filter(|&home| self.entries[home].now == State::Is(node))
    }

    /// The state before another thread's change, if the call at hand overlapped that.
    fn before_race(&self, entry: EntryKey) -> Option<State> {
        let (change, before) = *self.entries[entry].changed.as_deref()?;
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
        if let Some((moment, _)) = self.entries[entry].changed.as_deref_mut() {
            *moment = Moment::default();
        }
    }

    fn report(&mut self, entry: EntryKey, node: NodeKey, kind: ChangeKind) {
        if self.evidence.is_none() || !self.nodes[node].shown_kind().is_storage() {
            return;
        }
        let path: Bytes = self.path_of_entry(entry);
        let (file, displaced) = (self.nodes[node].id, Vec::new());
        let mut entries = Vec::new();
        if kind == ChangeKind::Removed || self.home(node) == Some(entry) {
            self.trail(Some(entry), &mut entries);
        }
        if let Some(last) = entries.last_mut() {
            last.changed = true;
        }
        self.note_outside(&path, kind);
        self.changes.push(Change {
            path,
            file,
            kind,
            entries,
            displaced,
            through: None,
            corrects_guess: false,
        });
    }
}
