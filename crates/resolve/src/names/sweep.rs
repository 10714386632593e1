//! Forgets files, so that memory follows what is in use and not what has been.
//!
//! For a starting tree, only files that no name ever leads to again can go. Otherwise all go but
//! those in use, and links, which later paths may need.

use super::constraints::Constraint;
use super::node::Target;
use super::{Birth, EntryKey, Names, NodeKey, State};
use crate::limits::{self, Beyond};
use iotape_model::FileId;

/// No sweep is made below this many files and names.
pub const LEAST: usize = 1 << 15;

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
            (self.beyond, self.evidence) = (Some(Beyond::Names), None);
        }
        held.push(self.root);
        self.census += 1;
        if let Some(evidence) = &self.evidence {
            held.extend(evidence.unlinked.values().map(|(_, node)| node));
            held.extend(evidence.constraints.keys().flat_map(Constraint::nodes));
        }
        if self.evidence.is_none() {
            let links = self.nodes.iter().filter(|(_, n)| n.names > 0 && n.target().is_some());
            let mut links = links.map(|(key, _)| key);
            held.extend(links.by_ref().take(limits::LINKS));
            if links.next().is_some() {
                self.beyond.get_or_insert(Beyond::Links);
            }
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
            entry.changed.iter_mut().for_each(|change| kept(&mut change.1));
            marks.entries[key.index()]
        });
        self.nodes.retain(|key, node| {
            if !marks.nodes[key.index()] {
                forget(node.id);
                return false;
            }
            if let Some(directory) = &mut node.directory {
                let before = directory.entries.len();
                directory.entries.retain(|_, entry| marks.entries[entry.index()]);
                directory.complete &= directory.entries.len() == before;
                directory.entries.shrink_to_fit();
            }
            true
        });
        if let Some(evidence) = &mut self.evidence {
            evidence.inodes.retain(|_, node| marks.nodes[node.index()]);
            evidence.mapped.retain(|_, node| marks.nodes[node.index()]);
        }
        let left = self.nodes.len() + self.entries.len();
        self.sweep_at = LEAST.max(left + left.min(limits::NAMES / 4));
    }

    fn mark(&self, mut nodes: Vec<NodeKey>) -> Marks {
        let mut marks = Marks {
            nodes: vec![false; self.nodes.span()],
            entries: vec![false; self.entries.span()],
        };
        let whole = self.evidence.is_some();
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
            if let Some((entry, new)) =
                node.directory.as_ref().and_then(|directory| directory.overwritten)
            {
                entries.push(entry);
                nodes.push(new);
            }
            if let Some(directory) = node.directory.as_ref().filter(|_| whole) {
                entries.extend(directory.entries.values());
            }
            for key in entries.drain(..) {
                if !std::mem::replace(&mut marks.entries[key.index()], true) {
                    let entry = &self.entries[key];
                    nodes.push(entry.directory);
                    nodes.extend(entry.now.node());
                    nodes.extend(entry.start.node().filter(|_| whole));
                }
            }
        }
        marks
    }

    /// Writes down what the `chosen` files from outside turned out to be.
    pub(super) fn keep_arrivals(&mut self, chosen: impl Fn(NodeKey) -> bool) {
        let Some(mut evidence) = self.evidence.take() else { return };
        for (key, node) in self.nodes.iter() {
            if node.birth == Birth::Arrived && chosen(key) {
                evidence.arrivals.insert(node.id, self.content(node));
            }
        }
        self.evidence = Some(evidence);
    }
}
