//! A small model of directories and names, on which a call can be tried and taken back.
//!
//! It is a layer of changes over what [`Names`] knows now. A name that the trace has not shown yet
//! becomes whatever the first call on it needs.

use super::calls::{Base, Path, PathCall};
use crate::files::verdict::{self, Verdict};
use crate::names::{Birth, Names, NodeKey, State, Target, Trust};
use foldhash::HashMap;
use foldhash::fast::FixedState;
use iotape_model::constants::{O_EXCL, O_TMPFILE, RENAME_EXCHANGE, RENAME_NOREPLACE};
use iotape_model::{Action, Call, Errno, Field, FileKind, Text, path};
use std::hash::{BuildHasher, Hash};

/// The most links within links that are followed.
const MOST_LINKS: u8 = 3;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Id {
    Known(NodeKey),
    /// Made by the listed call with this index.
    Made(usize),
    /// There from the start, at the name with this hash.
    Unseen(u64),
}

#[derive(Clone, Copy)]
struct File<'a> {
    id: Id,
    is_directory: Option<bool>,
    target: Option<&'a [u8]>,
    inode: Option<i64>,
}

impl File<'_> {
    fn new(id: Id, is_directory: Option<bool>) -> Self {
        File { id, is_directory, target: None, inode: None }
    }
}

#[derive(Clone, Copy)]
enum Slot<'a> {
    /// If something is there, it has this id.
    Unknown(Id),
    Absent,
    Is(File<'a>),
}

/// A directory, and a name in it.
type Name<'a> = (Id, &'a [u8]);

/// Where a path leads.
#[derive(Clone, Copy)]
enum End<'a> {
    /// To a name; `sure` if the directories on the way are known to exist.
    Name {
        name: Name<'a>,
        sure: bool,
    },
    Directory(Id),
    /// Through a directory that is not there.
    Missing,
    NotDirectory,
    /// The model cannot tell, so any outcome fits.
    Anywhere,
}

/// How strictly a call is judged.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Judging {
    /// A file that the trace does not show can explain an `ENOTEMPTY` or an `ENOTDIR`.
    Usual,
    /// Other changes were under way, so such a file is no excuse.
    Contested,
    /// Whatever does not fit was changed from outside.
    Forced,
}

pub struct Model<'a> {
    names: &'a Names,
    slots: HashMap<Name<'a>, Slot<'a>>,
    /// For each directory, the names that it has gained, less those that it has lost.
    gained: HashMap<Id, i64>,
    /// What each listed call found, once it has been applied.
    found: Vec<Option<Id>>,
    /// Each change, with what was there before it.
    log: Vec<(Name<'a>, Slot<'a>)>,
    /// Equal for states that no call can tell apart.
    pub digest: u64,
    judging: Judging,
}

pub fn hash(value: impl Hash) -> u64 {
    // A second round, so that sums of hashes of small numbers don't collide.
    FixedState::with_seed(1).hash_one(FixedState::default().hash_one(value))
}

impl<'a> Model<'a> {
    pub fn new(names: &'a Names, calls: usize) -> Model<'a> {
        let (slots, gained, log) = Default::default();
        let found = vec![None; calls];
        Model { names, slots, gained, found, log, digest: 0, judging: Judging::Usual }
    }

    /// The point to which [`Self::undo`] can return.
    pub fn checkpoint(&self) -> usize {
        self.log.len()
    }

    pub fn undo(&mut self, checkpoint: usize) {
        while self.log.len() > checkpoint
            && let Some((name, slot)) = self.log.pop()
        {
            self.replace(name, slot);
        }
    }

    /// Makes the listed call at `index`. False if it would not end as it did; it must then be undone.
    pub fn apply(&mut self, index: usize, listed: &PathCall<'a>, judging: Judging) -> bool {
        let (call, verdict) = (listed.call, Verdict::of(listed.call));
        let [Some(first), second] = listed.paths else { return true };
        self.judging = judging;
        let reached = verdict.trust(call) == Trust::Reached;
        let from = self.locate(&first, verdict::follows(call, first.spelling), reached);
        let to = second.filter(|_| matches!(call.action(), Action::Rename | Action::Link));
        let to = to.map(|second| self.locate(&second, false, reached));
        let errno = call.outcome.errno();
        let fits = match (verdict, to) {
            (Verdict::Done, Some(to)) => self.give_name(call, from, to),
            (Verdict::Done, None) => self.succeed(index, call, from),
            (Verdict::There(_), _) if !reached => Some(()),
            (Verdict::There(_), _) if errno == Some(Errno::ENOTEMPTY) => {
                self.present(from).and_then(|_| self.occupied(to.unwrap_or(from)))
            }
            (Verdict::There(_), Some(to))
                if matches!(errno, Some(Errno::EEXIST | Errno::EISDIR)) =>
            {
                self.present(from).and_then(|_| self.present(to)).map(drop)
            }
            (Verdict::There(kind), _) => self.of_kind(from, kind.map(is_directory)).map(drop),
            (Verdict::Missing, _) => self.miss(call, &first, from, to),
            (Verdict::NotDirectory, None) => self.meet_file(call, &first, from),
            (Verdict::NotDirectory, Some(to)) => self.meet_file_on_either(listed, from, to),
            _ => Some(()),
        };
        fits.is_some() || judging == Judging::Forced
    }

    /// A successful call with one path.
    fn succeed(&mut self, index: usize, call: &'a Call, end: End<'a>) -> Option<()> {
        let opens = call.action() == Action::Open;
        let inode = call.get(Field::Inode).filter(|_| opens && !call.has_flag(O_TMPFILE));
        let End::Name { name, .. } = end else {
            self.found[index] = self.present(end)?.map(|file| file.id);
            return Some(());
        };
        let is_free = matches!(self.slot(name), Slot::Absent);
        if verdict::creates(call) && (is_free || !opens || call.has_flag(O_EXCL)) {
            self.absent(end)?;
            let target = call.text(Text::Target).map(|target| &target[..]);
            let made = File::new(Id::Made(index), Some(call.action() == Action::Mkdir));
            self.set(name, Slot::Is(File { target, inode, ..made }));
            return Some(());
        }
        let wants_directory = verdict::wants_directory(call, b"");
        let shown =
            crate::kinds::from_attributes(&call.fields).filter(|&kind| kind != FileKind::Symlink);
        let kind = match call.action() {
            Action::Remove => Some(wants_directory),
            _ if wants_directory => Some(true),
            _ if verdict::shows_no_directory(call, b"") => Some(false),
            _ => shown.map(is_directory),
        };
        let file = self.of_kind(end, kind)??;
        if call.action() == Action::Remove {
            self.empty(file)?;
            self.set(name, Slot::Absent);
        } else if inode.is_some() && file.inode != inode {
            self.require(file.inode.is_none())?;
            self.set(name, Slot::Is(File { inode, ..file }));
        }
        self.found[index] = Some(file.id);
        Some(())
    }

    /// A successful `rename` or `link`.
    fn give_name(&mut self, call: &Call, from: End<'a>, to: End<'a>) -> Option<()> {
        let (file, renames) = (self.present(from)?, call.action() == Action::Rename);
        let file = file.unwrap_or(File::new(Id::Unseen(0), None));
        let mut left = Slot::Absent;
        match to {
            End::Missing | End::NotDirectory => return None,
            _ if !renames || call.has_flag(RENAME_NOREPLACE) => self.absent(to)?,
            _ if call.has_flag(RENAME_EXCHANGE) => {
                left = self.present(to)?.map_or(Slot::Unknown(Id::Unseen(0)), Slot::Is);
            }
            End::Name { name, .. } => match self.slot(name) {
                Slot::Is(old) if old.id == file.id => return Some(()),
                Slot::Is(old) => {
                    let kinds = old.is_directory.zip(file.is_directory);
                    self.require(kinds.is_none_or(|(old, new)| old == new))?;
                    self.empty(old)?;
                }
                _ => {}
            },
            _ => {}
        }
        if let (End::Name { name, .. }, true) = (from, renames) {
            self.set(name, left);
        }
        if let End::Name { name, .. } = to {
            self.set(name, Slot::Is(file));
        }
        Some(())
    }

    /// A call that failed with `ENOENT`.
    fn miss(&mut self, call: &Call, path: &Path, from: End<'a>, to: Option<End<'a>>) -> Option<()> {
        match (from, to) {
            (End::NotDirectory, _) => None,
            (End::Name { sure: true, .. }, Some(End::NotDirectory))
                if call.action() == Action::Rename =>
            {
                None
            }
            (_, Some(End::Missing | End::Anywhere | End::Name { sure: false, .. })) => Some(()),
            _ if call.action() == Action::Rename && call.has_flag(RENAME_EXCHANGE) => Some(()),
            // The directory that it starts from may have been removed.
            (End::Name { sure, .. }, None) if verdict::creates(call) => {
                self.require(!sure || !path.spelling.contains(&b'/'))
            }
            (End::Name { .. }, _) => self.absent(from),
            _ => Some(()),
        }
    }

    /// A call with one path that failed with `ENOTDIR`.
    fn meet_file(&mut self, call: &Call, path: &Path, end: End<'a>) -> Option<()> {
        match end {
            End::Name { sure: true, .. } if verdict::wants_directory(call, path.spelling) => {
                self.of_kind(end, Some(false)).map(drop)
            }
            End::Name { sure: true, .. } | End::Missing => None,
            End::Name { .. } => self.require(self.judging != Judging::Contested),
            _ => Some(()),
        }
    }

    /// A `rename` or `link` that failed with `ENOTDIR`.
    fn meet_file_on_either(&mut self, listed: &PathCall, from: End<'a>, to: End<'a>) -> Option<()> {
        let has_slash = listed.paths.iter().flatten().any(|path| path.spelling.ends_with(b"/"));
        match (from, to) {
            (End::Missing, _) => None,
            (End::Name { sure: true, .. }, _) if has_slash => Some(()),
            (End::Name { sure: true, .. }, End::Missing) => None,
            (End::Name { sure: true, .. }, _) if listed.call.action() == Action::Link => {
                self.present(from)?;
                self.require(!matches!(to, End::Name { sure: true, .. }))
            }
            (End::Name { sure: true, .. }, End::Name { sure: true, .. }) => {
                self.of_kind(from, Some(true))?;
                self.of_kind(to, Some(false)).map(drop)
            }
            _ => Some(()),
        }
    }

    fn require(&self, holds: bool) -> Option<()> {
        (holds || self.judging == Judging::Forced).then_some(())
    }

    /// Requires that something is at `end`, and gives it if the model can tell what.
    fn present(&mut self, end: End<'a>) -> Option<Option<File<'a>>> {
        self.of_kind(end, None)
    }

    fn of_kind(&mut self, end: End<'a>, is_directory: Option<bool>) -> Option<Option<File<'a>>> {
        let name = match end {
            End::Name { name, .. } => name,
            End::Directory(id) => return Some(Some(File::new(id, Some(true)))),
            End::Missing | End::NotDirectory => return None,
            End::Anywhere => return Some(None),
        };
        let file = match self.slot(name) {
            Slot::Is(file) if is_directory.is_none() || file.is_directory == is_directory => {
                return Some(Some(file));
            }
            Slot::Is(file) if file.is_directory.is_none() => File { is_directory, ..file },
            Slot::Unknown(id) => File::new(id, is_directory),
            _ => {
                self.require(false)?;
                File::new(Id::Unseen(hash((name, self.log.len()))), is_directory)
            }
        };
        self.set(name, Slot::Is(file));
        Some(Some(file))
    }

    fn absent(&mut self, end: End<'a>) -> Option<()> {
        let End::Name { name, .. } = end else { return Some(()) };
        self.require(!matches!(self.slot(name), Slot::Is(_)))?;
        self.set(name, Slot::Absent);
        Some(())
    }

    fn empty(&self, file: File) -> Option<()> {
        self.require(self.occupants(file.id) <= 0)
    }

    fn occupied(&mut self, end: End<'a>) -> Option<()> {
        let Some(File { id, .. }) = self.of_kind(end, Some(true))? else { return Some(()) };
        let contents = match id {
            Id::Known(node) => self.names.nodes[node].directory.as_deref(),
            _ => None,
        };
        let may_hold_more = contents.is_some_and(|contents| contents.crowded)
            || self.judging == Judging::Usual && !self.is_complete(id);
        self.require(self.occupants(id) > 0 || may_hold_more)
    }

    fn occupants(&self, directory: Id) -> i64 {
        let known = if let Id::Known(node) = directory { self.names.occupants(node) } else { 0 };
        known + self.gained.get(&directory).unwrap_or(&0)
    }

    /// Whether the trace has shown every name in the directory.
    fn is_complete(&self, directory: Id) -> bool {
        match directory {
            Id::Known(node) => self.names.nodes[node].is_complete(),
            Id::Made(_) => true,
            Id::Unseen(_) => false,
        }
    }

    fn locate(&mut self, path: &Path<'a>, follow: bool, reached: bool) -> End<'a> {
        let [root, start] = [path.root, path.start].map(|base| match base {
            Base::Known(node) => Some(Id::Known(self.names.live(node))),
            Base::FoundBy(call) => self.found[call],
            Base::Unknown => None,
        });
        self.walk((root, start), path.spelling, (follow, reached), MOST_LINKS)
    }

    /// Follows `spelling`. If the call `reached` its last name, the directories on the way exist.
    fn walk(
        &mut self,
        (root, start): (Option<Id>, Option<Id>),
        spelling: &'a [u8],
        (follow, reached): (bool, bool),
        links_left: u8,
    ) -> End<'a> {
        let start = if spelling.starts_with(b"/") { root } else { start };
        let Some(mut end) = start.map(End::Directory) else { return End::Anywhere };
        let (mut names, mut sure) = (path::components(spelling).peekable(), true);
        while let Some(name) = names.next() {
            let directory = match end {
                End::Directory(directory) => directory,
                End::Name { name, sure: is_sure } => {
                    sure &= is_sure;
                    match self.slot(name) {
                        _ if reached => match self.of_kind(end, Some(true)).flatten() {
                            Some(file) => file.id,
                            None => return End::Missing,
                        },
                        Slot::Absent => return End::Missing,
                        Slot::Is(File { is_directory: Some(false), .. }) => {
                            return End::NotDirectory;
                        }
                        Slot::Is(File { id, is_directory: Some(true), .. }) => id,
                        Slot::Is(File { id, .. }) | Slot::Unknown(id) => {
                            sure = false;
                            id
                        }
                    }
                }
                _ => return end,
            };
            end = match (directory, name) {
                (_, b"..") if Some(directory) == root => End::Directory(directory),
                (Id::Known(node), b"..") => End::Directory(Id::Known(self.names.parent(node))),
                (_, b"..") => return End::Anywhere,
                (Id::Known(node), _)
                    if self.names.nodes[node].class.child(name).0.kind().is_some() =>
                {
                    return End::Anywhere;
                }
                _ => End::Name { name: (directory, name), sure },
            };
            if let (End::Name { name, .. }, true) = (end, follow || names.peek().is_some())
                && let Slot::Is(File { target: Some(target), .. }) = self.slot(name)
            {
                let Some(links_left) = links_left.checked_sub(1) else { return End::Anywhere };
                end = self.walk((root, Some(directory)), target, (true, reached), links_left);
            }
        }
        end
    }

    fn slot(&self, name: Name<'a>) -> Slot<'a> {
        if let Some(&slot) = self.slots.get(&name) {
            return slot;
        }
        let names = self.names;
        let entry = match name.0 {
            Id::Known(node) => {
                names.nodes[node].directory.as_ref().and_then(|d| d.entries.get(name.1))
            }
            _ => None,
        };
        let key = match entry.map(|&entry| names.entries[entry].now) {
            Some(State::Is(node)) => names.live(node),
            Some(State::Absent) => return Slot::Absent,
            None if self.is_complete(name.0) => return Slot::Absent,
            _ => return Slot::Unknown(Id::Unseen(hash(name))),
        };
        let node = &names.nodes[key];
        let kind = (!node.is_undecided()).then_some(is_directory(node.kind));
        match node.target() {
            _ if node.birth == Birth::Ghost => Slot::Unknown(Id::Known(key)),
            Some(Target::Hidden(hidden)) => {
                let behind = names.entries[*hidden].now.node().map(|node| names.live(node));
                Slot::Is(File::new(Id::Known(behind.unwrap_or(key)), None))
            }
            Some(Target::Path(target)) => {
                Slot::Is(File { target: Some(target), ..File::new(Id::Known(key), kind) })
            }
            None => Slot::Is(File::new(Id::Known(key), kind)),
        }
    }

    fn set(&mut self, name: Name<'a>, slot: Slot<'a>) {
        let before = self.replace(name, slot);
        self.log.push((name, before));
    }

    fn replace(&mut self, name: Name<'a>, slot: Slot<'a>) -> Slot<'a> {
        let before = self.slot(name);
        self.slots.insert(name, slot);
        for (slot, sign) in [(before, -1), (slot, 1)] {
            if let Slot::Is(File { id, is_directory, target, inode }) = slot {
                *self.gained.entry(name.0).or_default() += sign;
                let id = (is_directory != Some(false)).then_some(id);
                self.digest ^= hash((name, id, is_directory, target, inode));
            } else if let Slot::Unknown(_) = slot {
                self.digest ^= hash(name);
            }
        }
        before
    }
}

fn is_directory(kind: FileKind) -> bool {
    kind == FileKind::Directory
}
