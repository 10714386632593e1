//! Reads the starting tree off the names' first states.

use super::node::{Node, Target};
use super::{Birth, EntryKey, Listing, Names, NodeKey, State};
use crate::arena::Arena;
use crate::limits::{self, Beyond};
use crate::{Alteration, Content, Data, Item, Padding, StartingTree};
use iotape_model::constants::{R_OK, W_OK, X_OK};
use iotape_model::{Bytes, FileKind, path};

/// A name that was there at the start, with all of its item that depends on other names.
struct Found {
    path: Bytes,
    node: NodeKey,
    rare: Option<Box<(Option<Bytes>, Padding)>>,
}

impl Names {
    pub fn starting_tree(mut self) -> StartingTree {
        self.keep_arrivals(|_| true);
        let mut tree = StartingTree::default();
        match self.first_names() {
            Ok((found, absent)) => {
                // The items take much memory, and can have that of the names.
                self.entries = Arena::default();
                let item = |found: Found| item(&self.nodes[found.node], found);
                (tree.items, tree.absent) = (found.into_iter().map(item).collect(), absent);
            }
            Err(beyond) => tree.beyond_limit = Some(beyond.to_string()),
        }
        let mut ledger = self.ledger.unwrap_or_default();
        for target in ledger.hazards.targets() {
            ledger.altered.entry(target).or_insert(Alteration::Overwrite);
        }
        tree.arrivals = ledger.arrivals;
        tree.altered = ledger.altered.into_iter().collect();
        tree.altered.sort();
        let peaks = ledger.folders.into_iter().map(|(path, at)| (path, ledger.accounts[at].peak));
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
            if self.nodes[node].realm.kind().is_none()
                && !std::mem::replace(&mut seen[node.index()], true)
            {
                self.push_children(node, &path, &mut stack);
            }
            if self.at_start(behind).is_some() {
                let rare = (stand_in, self.padding(&self.nodes[node]));
                let rare = (rare != Default::default()).then(|| Box::new(rare));
                found.push(Found { path, node, rare });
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
            Birth::Perhaps => node.size.start > 0 || node.kind != FileKind::Regular,
            Birth::Ghost | Birth::Made | Birth::Arrived => false,
        };
        let device = matches!(node.kind, FileKind::CharDevice | FileKind::Terminal);
        (there && !device && node.realm.kind().is_none()).then_some(key)
    }

    fn push_children(&self, folder: NodeKey, path: &[u8], stack: &mut Vec<(EntryKey, Bytes)>) {
        let Some(folder) = &self.nodes[folder].folder else { return };
        let first = stack.len();
        let paths = folder.entries.iter().map(|(name, &e)| (e, [path, b"/", name].concat().into()));
        stack.extend(paths);
        stack[first..].sort_by(|(_, one), (_, other)| other.cmp(one));
    }

    /// Where `entry` was a link with an unknown target that led to something: the entry of that,
    /// and a target for the link. It goes beside the link, unless that folder has to end up empty.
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
        let folder = &self.nodes[self.entries[entry].folder].folder;
        let place = if folder.as_ref().is_some_and(|folder| folder.emptied) { "/" } else { "" };
        (hidden, Some(format!("{place}{}{}", crate::STAND_IN_TARGET, link.id).as_str().into()))
    }

    pub(super) fn content(&self, node: &Node) -> Content {
        content(node, self.padding(node))
    }

    fn padding(&self, node: &Node) -> Padding {
        let Some(folder) = node.folder.as_deref().filter(|folder| !folder.emptied) else {
            return Padding::default();
        };
        let mut left = folder.listed;
        left.add(Listing::of(b"."), -2);
        for (name, &entry) in &folder.entries {
            if self.at_start(entry).is_some() {
                left.add(Listing::of(name), -1);
            }
        }
        let shortest = Listing::of(b".").bytes;
        let bytes = left.bytes.max(if folder.crowded { shortest } else { 0 });
        // Where the trace does not count the entries, they get a usual length.
        let entries = if left.entries > 0 { left.entries } else { (bytes + 31) / 32 };
        Padding { entries: entries.min(bytes / shortest) as u64, bytes: bytes as u64 }
    }
}

fn item(node: &Node, Found { path, rare, .. }: Found) -> Item {
    let (stand_in, padding) = rare.map(|rare| *rare).unwrap_or_default();
    let usual = if node.kind == FileKind::Folder { 0o755 } else { 0o644 };
    let needs = if node.kind == FileKind::Folder { R_OK | W_OK | X_OK } else { node.needs.into() };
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
        (FileKind::Folder, _) => Content::Folder(padding),
        (FileKind::Regular | FileKind::BlockDevice, _) => Content::File(data(node)),
        (FileKind::Pipe, _) => Content::Pipe,
        _ => Content::Special,
    }
}

fn data(node: &Node) -> Data {
    let device = node.kind == FileKind::BlockDevice;
    let size = if device { node.size.at_least().max(node.size.start) } else { node.size.start };
    let allocated = node.rare.as_ref().and_then(|rare| rare.allocated);
    let head = if device { 0 } else { allocated.unwrap_or(size).min(size) };
    // The trace doesn't say where a sparse file's holes were, so none is put where it read.
    let read = node.size.read_from..node.size.read_to.min(size);
    let (head, island) = if read.start <= head {
        (head.max(read.end), 0..0)
    } else {
        (head.saturating_sub(read.end.saturating_sub(read.start)), read)
    };
    Data {
        size,
        needed: node.size.read_to.min(size),
        read_to_end: node.size.read_to_end,
        head,
        island,
        cached: node.warmth.cached(size),
        device,
    }
}
