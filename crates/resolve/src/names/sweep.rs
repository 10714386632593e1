//! Forgets files, so that memory follows what is in use and not what has been.
//!
//! For a starting tree, only files that no name ever leads to again can go. Otherwise all go but
//! those in use, and links, which later paths may need.

use super::node::Target;
use super::{Birth, EntryKey, Names, NodeKey, State};
use crate::limits::{self, Beyond};
use iotape_model::FileId;

/// No sweep is made below this many files and names.
pub const LEAST: usize = 1 << 15;
/// The most links that are kept for their own sake.
const MOST_LINKS: usize = 1 << 14;

struct Marks {
    nodes: Vec<bool>,
    entries: Vec<bool>,
}

impl Names {
    #[inline]
    pub fn wants_sweep(&self) -> bool {
        self.nodes.len() + self.entries.len() > self.sweep_at
    }

    /// Drops what `held` does not need, and tells `forget` of each file.
    pub fn sweep(&mut self, mut held: Vec<NodeKey>, mut forget: impl FnMut(FileId)) {
        if self.entries.len() > limits::NAMES {
            (self.beyond, self.ledger) = (Some(Beyond::Names), None);
        }
        held.push(self.root);
        if self.ledger.is_none() {
            let links = self.nodes.iter().filter(|(_, n)| n.names > 0 && n.target().is_some());
            held.extend(links.map(|(key, _)| key).take(MOST_LINKS));
        }
        let marks = self.mark(held);
        self.keep_arrivals(|node| !marks.nodes[node.index()]);
        let kept = |state: &mut State| {
            if state.node().is_some_and(|node| !marks.nodes[node.index()]) {
                *state = State::Unknown;
            }
        };
        self.entries.retain(|key, entry| {
            kept(&mut entry.start);
            entry.changed.iter_mut().for_each(|(_, before)| kept(before));
            marks.entries[key.index()]
        });
        self.nodes.retain(|key, node| {
            if !marks.nodes[key.index()] {
                forget(node.id);
                return false;
            }
            if let Some(folder) = &mut node.folder {
                let before = folder.entries.len();
                folder.entries.retain(|_, entry| marks.entries[entry.index()]);
                folder.complete &= folder.entries.len() == before;
                folder.entries.shrink_to_fit();
            }
            true
        });
        if let Some(ledger) = &mut self.ledger {
            ledger.inodes.retain(|_, node| marks.nodes[node.index()]);
        }
        let left = self.nodes.len() + self.entries.len();
        self.sweep_at = LEAST.max(left + left.min(limits::NAMES / 4));
    }

    fn mark(&self, mut nodes: Vec<NodeKey>) -> Marks {
        let mut marks = Marks {
            nodes: vec![false; self.nodes.span()],
            entries: vec![false; self.entries.span()],
        };
        let whole = self.ledger.is_some();
        let mut entries: Vec<EntryKey> = Vec::new();
        while let Some(key) = nodes.pop() {
            if std::mem::replace(&mut marks.nodes[key.index()], true) {
                continue;
            }
            let node = &self.nodes[key];
            nodes.extend(node.same_as);
            entries.extend(node.home);
            if let Some(Target::Hidden(hidden)) = node.target() {
                entries.push(*hidden);
            }
            if let Some(folder) = node.folder.as_ref().filter(|_| whole) {
                entries.extend(folder.entries.values());
            }
            for key in entries.drain(..) {
                if !std::mem::replace(&mut marks.entries[key.index()], true) {
                    let entry = &self.entries[key];
                    nodes.push(entry.folder);
                    nodes.extend(entry.now.node());
                    nodes.extend(entry.start.node().filter(|_| whole));
                }
            }
        }
        marks
    }

    /// Writes down what the `chosen` files from outside turned out to be.
    pub(super) fn keep_arrivals(&mut self, chosen: impl Fn(NodeKey) -> bool) {
        let Some(mut ledger) = self.ledger.take() else { return };
        for (key, node) in self.nodes.iter() {
            if node.birth == Birth::Arrived && chosen(key) {
                ledger.arrivals.insert(node.id, self.content(node));
            }
        }
        self.ledger = Some(ledger);
    }
}
