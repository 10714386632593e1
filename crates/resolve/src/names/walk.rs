//! Follows a path name by name, as the kernel does, and spells paths out again.

use super::node::{Entry, Target};
use super::{Birth, EntryKey, Names, NodeKey, State};
use crate::limits::{self, Beyond};
use iotape_model::{Bytes, EntryUse, FileKind, path};

/// The kernel's limit on the links that one path goes through.
const MOST_LINKS: u8 = 40;
/// Stands in for a path beyond the limits.
const TOO_LONG: &str = "/(too long)";

/// How many paths are kept for reuse.
pub(super) const SPELLED: usize = 256;

/// An entry's path. A name that is used again then costs no allocation, here or in a view.
pub(super) struct Spelled {
    entry: u64,
    /// The path holds for as long as its directory's is this very one.
    directory: Bytes,
    path: Bytes,
}

/// Where a path leads.
#[derive(Clone)]
pub enum Place {
    /// To a name, which may stand for nothing.
    Entry(EntryKey),
    /// To a file by no name of its own, as `/` and `..` do.
    Node(NodeKey),
    /// Through something that is no directory. This is the path, as far as it can be resolved.
    Blocked(Bytes),
}

/// What a call's outcome says of the directories on its way.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Trust {
    /// They are all there.
    Reached,
    /// Those that are there are directories.
    Missing,
    /// One of them may be what is no directory.
    NotDirectory,
    /// It says nothing of them.
    Unknown,
}

impl Trust {
    /// Whether all that exists on the way is a directory.
    pub fn shows_directories(self) -> bool {
        matches!(self, Trust::Reached | Trust::Missing)
    }
}

pub struct Walk {
    root: NodeKey,
    trust: Trust,
    links_left: u8,
}

impl Walk {
    pub fn new(root: NodeKey, trust: Trust) -> Walk {
        Walk { root, trust, links_left: MOST_LINKS }
    }
}

impl Names {
    /// Where `spelling` leads from the directory `base`.
    pub fn walk(&mut self, base: NodeKey, spelling: &[u8], follow: bool, walk: &mut Walk) -> Place {
        let start = self.live(if spelling.starts_with(b"/") { walk.root } else { base });
        if spelling.len() > limits::SPELLING_BYTES {
            if walk.trust == Trust::Reached {
                self.beyond = Some(Beyond::Path);
            }
            return Place::Blocked(TOO_LONG.into());
        }
        if self.evidence.is_some() {
            let mut uses = std::mem::take(&mut self.uses);
            self.trail(self.nodes[start].home, &mut uses);
            self.uses = uses;
        }
        self.walk_from(start, spelling, follow, walk)
    }

    /// Where a path that the kernel gave leads. Its directories are there.
    pub fn walk_absolute(&mut self, path: &[u8], follow: bool) -> Place {
        let (root, uses) = (self.root, self.uses.len());
        let place = self.walk_from(root, path, follow, &mut Walk::new(root, Trust::Reached));
        self.uses.truncate(uses);
        place
    }

    /// Where the absolute `path` leads now. Nothing is learned of what exists.
    pub(super) fn peek(&mut self, path: &[u8], follow: bool) -> Place {
        let (root, uses) = (self.root, self.uses.len());
        let place = self.walk_from(root, path, follow, &mut Walk::new(root, Trust::Unknown));
        self.uses.truncate(uses);
        place
    }

    /// Whether the absolute `path` is a name of `node` now.
    pub fn leads_to(&mut self, path: &[u8], node: NodeKey) -> bool {
        let place = self.peek(path, false);
        self.present(&place) == Some(node)
    }

    /// The directory at `path`, which joins the starting tree only if a call finds it.
    pub fn mount_point(&mut self, path: &[u8]) -> Option<NodeKey> {
        let place = self.peek(path, true);
        self.enter(&place, Trust::Unknown).filter(|&node| node != self.root)
    }

    fn walk_from(&mut self, base: NodeKey, path: &[u8], follow: bool, walk: &mut Walk) -> Place {
        let mut place = Place::Node(if path.starts_with(b"/") { walk.root } else { base });
        let mut names = path.split(|&byte| byte == b'/').filter(|name| !name.is_empty()).peekable();
        let mut depth = 0;
        while let Some(name) = names.next() {
            depth += 1;
            let directory = self.enter(&place, walk.trust).filter(|_| depth <= limits::DEPTH);
            let Some(directory) = directory else {
                let rest: Vec<&[u8]> = std::iter::once(name).chain(names).collect();
                let reached = self.path_at(&place);
                return Place::Blocked(path::absolute(&reached, &rest.join(&b'/')).into());
            };
            place = match name {
                b"." => Place::Node(directory),
                b".." if directory == self.live(walk.root) => Place::Node(directory),
                b".." => Place::Node(self.parent(directory)),
                _ => {
                    let entry = self.look_up(directory, name);
                    if follow || names.peek().is_some() {
                        self.follow(entry, walk)
                    } else {
                        Place::Entry(entry)
                    }
                }
            };
        }
        place
    }

    fn follow(&mut self, entry: EntryKey, walk: &mut Walk) -> Place {
        let link = self.entries[entry].now.node().and_then(|node| self.nodes[node].target());
        let Some(target) = link.cloned() else { return Place::Entry(entry) };
        let Some(links_left) = walk.links_left.checked_sub(1) else {
            return Place::Blocked(self.path_of_entry(entry));
        };
        walk.links_left = links_left;
        match target {
            Target::Hidden(hidden) => self.follow(hidden, walk),
            Target::Path(path) => self.walk_from(self.entries[entry].directory, &path, true, walk),
        }
    }

    /// The directory at `place`, unless there can be none.
    pub(super) fn enter(&mut self, place: &Place, trust: Trust) -> Option<NodeKey> {
        let key = match (place, trust) {
            (Place::Blocked(_), _) => return None,
            (_, Trust::Reached) => self.found(place, Some(FileKind::Directory))?,
            (&Place::Node(node), _) => node,
            (&Place::Entry(entry), _) => match self.entries[entry].now {
                State::Is(node) => node,
                State::Absent => return None,
                State::Unknown => self.ghost(entry),
            },
        };
        let key = self.live(key);
        let node = &mut self.nodes[key];
        if trust == Trust::NotDirectory && node.is_undecided() {
            self.obstacles.suspects.push(key);
            return Some(key);
        }
        if node.birth == Birth::Ghost && !node.sure {
            node.kind = FileKind::Directory;
        } else if trust.shows_directories() && node.birth != Birth::Ghost {
            node.settle(FileKind::Directory);
        }
        let passes = node.kind == FileKind::Directory || node.class.kind().is_some();
        self.obstacles.met_file |= !passes;
        passes.then_some(key)
    }

    pub(super) fn look_up(&mut self, directory: NodeKey, name: &[u8]) -> EntryKey {
        let known = self.nodes[directory].as_directory().entries.get(name).copied();
        let entry = known.unwrap_or_else(|| {
            let name = Bytes::from(name);
            let entry = self.new_entry(directory, name.clone());
            let contents = self.nodes[directory].as_directory();
            contents.entries.insert(name, entry);
            if contents.complete {
                self.entries[entry].now = State::Absent;
            }
            entry
        });
        if self.evidence.is_some() {
            let (id, directory) = (self.entries[entry].id, self.nodes[directory].id);
            self.uses.push(EntryUse { id, directory, changed: false });
        }
        entry
    }

    pub(super) fn new_entry(&mut self, directory: NodeKey, name: Bytes) -> EntryKey {
        self.next_entry += 1;
        self.entries.insert(Entry {
            id: self.next_entry - 1,
            directory,
            name,
            now: State::Unknown,
            start: State::Unknown,
            may_be_link: true,
            changed: None,
        })
    }

    /// The entries from `last` up to the root; cut short if a false trace made a loop of them.
    fn ancestry(&self, last: Option<EntryKey>) -> impl Iterator<Item = &Entry> {
        let above = |entry: &&Entry| self.nodes[self.live(entry.directory)].home;
        let first = last.map(|entry| &self.entries[entry]);
        std::iter::successors(first, move |entry| Some(&self.entries[above(entry)?]))
            .take(limits::DEPTH + 1)
    }

    /// Adds the entries from the root down to `last`.
    pub(super) fn trail(&self, last: Option<EntryKey>, uses: &mut Vec<EntryUse>) {
        let first = uses.len();
        uses.extend(self.ancestry(last).map(|entry| EntryUse {
            id: entry.id,
            directory: self.nodes[entry.directory].id,
            changed: false,
        }));
        uses[first..].reverse();
    }

    /// Whether `directory` is `node` or above it.
    pub fn contains(&self, directory: NodeKey, node: NodeKey) -> bool {
        node == directory
            || self.ancestry(self.nodes[node].home).any(|entry| entry.directory == directory)
    }

    pub fn path_at(&mut self, place: &Place) -> Bytes {
        match place {
            Place::Entry(entry) => self.path_of_entry(*entry),
            Place::Node(node) => self.path_of(*node),
            Place::Blocked(path) => path.clone(),
        }
    }

    pub fn path_of_entry(&mut self, entry: EntryKey) -> Bytes {
        let directory = self.path_of(self.entries[entry].directory);
        let Entry { id, name, .. } = &self.entries[entry];
        let recent = &mut self.spelled[*id as usize % SPELLED];
        if let Some(recent) = recent
            && (recent.entry, recent.directory.as_ptr()) == (*id, directory.as_ptr())
        {
            return recent.path.clone();
        }
        let path: Bytes =
            [directory.strip_suffix(b"/").unwrap_or(&directory), b"/", name].concat().into();
        *recent = Some(Spelled { entry: *id, directory, path: path.clone() });
        path
    }

    /// The path of the latest name of `node`.
    pub fn path_of(&mut self, node: NodeKey) -> Bytes {
        let node = self.live(node);
        if let Some(directory) = &self.nodes[node].directory
            && let Some((epoch, path)) = &directory.path
            && *epoch == self.epoch
        {
            return path.clone();
        }
        let mut names: Vec<&[u8]> =
            self.ancestry(self.nodes[node].home).map(|entry| &entry.name[..]).collect();
        let length: usize = names.iter().map(|name| name.len() + 1).sum();
        let path: Bytes = if names.len() > limits::DEPTH || length > limits::PATH_BYTES {
            self.beyond = Some(Beyond::Path);
            TOO_LONG.into()
        } else {
            names.reverse();
            [&b"/"[..], &names.join(&b'/')].concat().into()
        };
        if let Some(directory) = &mut self.nodes[node].directory {
            directory.path = Some((self.epoch, path.clone()));
        }
        path
    }
}
