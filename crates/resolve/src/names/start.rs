//! Reads the starting tree off the names' first states.

use super::node::{Node, Target};
use super::{Birth, EntryKey, Listing, Names, NodeKey, State};
use crate::arena::Arena;
use crate::limits::{self, Beyond};
use crate::{Alteration, Content, Data, Item, Padding, StartingTree};
use iotape_model::constants::{R_OK, W_OK, X_OK};
use iotape_model::{Bytes, FileKind, Ranges, first_bytes, pages_of, path};

/// A name that was there at the start, with all of its item that depends on other names.
struct Found {
    path: Bytes,
    node: NodeKey,
    /// Its place among all such names.
    rank: u32,
    rare: Option<Box<(Option<Bytes>, Padding)>>,
}

impl Names {
    pub fn starting_tree(mut self) -> StartingTree {
        self.satisfy_constraints();
        self.keep_arrivals(|_| true);
        let mut tree = StartingTree::default();
        match self.first_names() {
            Ok((found, absent)) => {
                // The items take much memory, and can have that of the names.
                self.entries = Arena::default();
                let item = |found: Found| item(&self.nodes[found.node], found);
                for (&file, (path, node)) in
                    self.evidence.iter().flat_map(|evidence| &evidence.unlinked)
                {
                    let found =
                        Found { path: path.clone(), node: self.live(*node), rank: 0, rare: None };
                    tree.unlinked.push((crate::unlinked_stand_in(file), item(found)));
                }
                tree.unlinked.sort_by(|(one, _), (other, _)| one.cmp(other));
                (tree.items, tree.absent) = (items(found, &mut self.nodes), absent);
            }
            Err(beyond) => tree.beyond_limit = Some(beyond.to_string()),
        }
        let mut evidence = self.evidence.unwrap_or_default();
        for target in evidence.hazards.targets() {
            evidence.altered.entry(target).or_insert(Alteration::Overwrite);
        }
        tree.arrivals = evidence.arrivals;
        tree.altered = evidence.altered.into_iter().collect();
        tree.altered.sort();
        tree.created = evidence.created.into_iter().collect();
        tree.created.sort();
        let peaks =
            evidence.directories.into_iter().map(|(path, at)| (path, evidence.accounts[at].peak));
        tree.growth = peaks.collect();
        tree.growth.sort();
        tree
    }

    /// The names that were there at the start, in the tree's order, and those that were not.
    fn first_names(&self) -> Result<(Vec<Found>, Vec<Bytes>), Beyond> {
        let crowded = (self.entries.len() > limits::NAMES).then_some(Beyond::Names);
        if let Some(beyond) = self.beyond.or(crowded) {
            return Err(beyond);
        }
        let (mut found, mut absent) = (Vec::new(), Vec::new());
        let mut seen = vec![false; self.nodes.span()];
        let mut stack = Vec::new();
        self.push_children(self.root, b"", &mut stack);
        while let Some((entry, path)) = stack.pop() {
            if path.len() > limits::PATH_BYTES || path::components(&path).count() > limits::DEPTH {
                return Err(Beyond::Path);
            }
            let (behind, stand_in) = self.behind_link(entry);
            let start = self.entries[behind].start;
            if start == State::Absent && self.guess(entry).0.kind().is_none() {
                absent.push(path.clone());
            }
            let Some(node) = start.node().map(|node| self.live(node)) else { continue };
            if self.nodes[node].class.kind().is_none()
                && !std::mem::replace(&mut seen[node.index()], true)
            {
                self.push_children(node, &path, &mut stack);
            }
            if self.at_start(behind).is_some() {
                let rare = (stand_in, self.padding(&self.nodes[node]));
                let rare = (rare != Default::default()).then(|| Box::new(rare));
                found.push(Found { path, node, rank: found.len() as u32, rare });
            }
        }
        Ok((found, absent))
    }

    /// The file that `entry` stood for at the start, if a replay needs it.
    fn at_start(&self, entry: EntryKey) -> Option<NodeKey> {
        let key = self.live(self.entries[entry].start.node()?);
        let node = &self.nodes[key];
        let there = match node.birth {
            Birth::Start => true,
            Birth::Perhaps => {
                node.size.start > 0
                    || node.rare.as_ref().is_some_and(|rare| {
                        rare.allocation.as_ref().is_some_and(|blocks| blocks.were_reserved())
                    })
                    || node.kind != FileKind::Regular
            }
            Birth::Ghost | Birth::Made | Birth::Arrived => false,
        };
        let device = matches!(node.kind, FileKind::CharDevice | FileKind::Terminal);
        (there && !device && node.class.kind().is_none()).then_some(key)
    }

    fn push_children(&self, directory: NodeKey, path: &[u8], stack: &mut Vec<(EntryKey, Bytes)>) {
        let Some(directory) = &self.nodes[directory].directory else { return };
        let first = stack.len();
        let paths =
            directory.entries.iter().map(|(name, &e)| (e, [path, b"/", name].concat().into()));
        stack.extend(paths);
        stack[first..].sort_by(|(_, one), (_, other)| other.cmp(one));
    }

    /// Where `entry` was a link with an unknown target that led to something: the entry of that,
    /// and a target for the link. It goes beside the link, unless that directory has to end up empty.
    fn behind_link(&self, entry: EntryKey) -> (EntryKey, Option<Bytes>) {
        let link = self.at_start(entry).map(|link| &self.nodes[link]);
        let Some((link, &Target::Hidden(hidden))) =
            link.and_then(|link| Some((link, link.target()?)))
        else {
            return (entry, None);
        };
        if self.at_start(hidden).is_none() {
            return (entry, None);
        }
        let directory = &self.nodes[self.entries[entry].directory].directory;
        let place =
            if directory.as_ref().is_some_and(|directory| directory.emptied) { "/" } else { "" };
        (hidden, Some(format!("{place}{}{}", crate::STAND_IN_TARGET, link.id).as_str().into()))
    }

    pub(super) fn content(&self, node: &Node) -> Content {
        content(node, self.padding(node))
    }

    fn padding(&self, node: &Node) -> Padding {
        let Some(directory) = node.directory.as_deref().filter(|directory| !directory.emptied)
        else {
            return Padding::default();
        };
        let mut left = directory.listed;
        left.add(Listing::of(b"."), -2);
        for (name, &entry) in &directory.entries {
            if self.at_start(entry).is_some() {
                left.add(Listing::of(name), -1);
            }
        }
        let shortest = Listing::of(b".").bytes;
        let bytes = left.bytes.max(if directory.crowded { shortest } else { 0 });
        // Where the trace does not count the entries, they get a usual length.
        let entries = if left.entries > 0 { left.entries } else { (bytes + 31) / 32 };
        Padding { entries: entries.min(bytes / shortest) as u64, bytes: bytes as u64 }
    }
}

/// The items of these names, in their order. Each takes about the memory of a node, so they are made
/// from the last node to the first, and the nodes are freed on the way.
fn items(mut found: Vec<Found>, nodes: &mut Arena<Node>) -> Vec<Item> {
    const FREED_AT_ONCE: usize = 1 << 14;
    found.sort_unstable_by_key(|found| found.node.index());
    let (mut items, mut ranks) = (Vec::with_capacity(found.len()), Vec::with_capacity(found.len()));
    while let Some(last) = found.pop() {
        if last.node.index() + FREED_AT_ONCE < nodes.span() {
            nodes.truncate(last.node.index() + 1);
            found.shrink_to_fit();
        }
        ranks.push(last.rank as usize);
        items.push(item(&nodes[last.node], last));
    }
    for at in 0..items.len() {
        while ranks[at] != at {
            let rank = ranks[at];
            items.swap(at, rank);
            ranks.swap(at, rank);
        }
    }
    items
}

fn item(node: &Node, Found { path, rare, .. }: Found) -> Item {
    let (stand_in, padding) = rare.map(|rare| *rare).unwrap_or_default();
    let usual = if node.kind == FileKind::Directory { 0o755 } else { 0o644 };
    let needs =
        if node.kind == FileKind::Directory { R_OK | W_OK | X_OK } else { node.needs.into() };
    let attributes = node.rare.iter().flat_map(|rare| &rare.attributes);
    let mut attributes: Box<[(Bytes, u64)]> =
        attributes.filter_map(|(name, length)| Some((name.clone(), (*length)?))).collect();
    attributes.sort();
    Item {
        path,
        stand_in,
        file: node.id,
        content: content(node, padding),
        // Whoever replays owns the file, and must be able to do what the program did.
        mode: u32::from(node.mode.unwrap_or(usual)) | (needs as u32) << 6,
        needs: node.needs,
        attributes,
    }
}

fn content(node: &Node, padding: Padding) -> Content {
    match (node.kind, node.target()) {
        (FileKind::Symlink, Some(Target::Path(target))) => Content::Link(target.clone()),
        (FileKind::Symlink, _) => Content::Link(crate::STAND_IN_TARGET.into()),
        (FileKind::Directory, _) => Content::Directory(padding),
        (FileKind::Regular | FileKind::BlockDevice, _) => Content::File(data(node)),
        (FileKind::Pipe, _) => Content::Pipe,
        _ => Content::Special,
    }
}

fn data(node: &Node) -> Data {
    let device = node.kind == FileKind::BlockDevice;
    let size = if device { node.size.at_least().max(node.size.start) } else { node.size.start };
    let allocated = node.rare.as_ref().and_then(|rare| rare.allocated);
    let allocated = if device { 0 } else { allocated.unwrap_or(size).min(size) };
    let allocation = node.rare.as_ref().and_then(|rare| rare.allocation.as_deref());
    let mapped = allocation.and_then(|allocation| allocation.at_start(size));
    let writable = allocation.filter(|_| node.written.is_some() || node.writers > 0);
    let dirty = writable.map(|allocation| allocation.dirty(size)).filter(|dirty| !dirty.is_empty());
    let (written, unwritten) =
        mapped.unwrap_or_else(|| (place_data(node, size, allocated), Ranges::default()));
    Data {
        size,
        needed: node.size.read_to.min(size),
        read_to_end: node.size.read_to_end,
        written,
        unwritten,
        cached: node.residency.at_start(size),
        dirty: dirty.map(Box::new),
        loses_pages: node.residency.loses_pages(),
        device,
    }
}

/// Where a file that was not mapped has data: in what was read, and with what is left of the
/// `allocated` bytes, at the start.
fn place_data(node: &Node, size: u64, allocated: u64) -> Ranges {
    let span = Ranges::from(pages_of(node.size.read_from..node.size.read_to));
    let read = node.rare.as_ref().and_then(|rare| rare.read.as_deref()).unwrap_or(&span);
    let mut written = Ranges::from_iter(read.within(0..size));
    written.extend(first_bytes(read.gaps(0..size), allocated.saturating_sub(written.bytes())));
    written
}
