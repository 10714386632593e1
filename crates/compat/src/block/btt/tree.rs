//! A red-black tree that can be walked by its shape.
//!
//! btt's choice among equally common seek distances, and the order of the lines in its latency
//! files, follow the shape of such a tree, which no ordered map of a library shows.

/// A node's place. Node 0 is a black sentinel that stands for no node.
pub type Id = usize;

const NONE: Id = 0;

#[derive(Default)]
struct Node<V> {
    key: u64,
    value: V,
    parent: Id,
    /// The smaller and the larger side.
    children: [Id; 2],
    red: bool,
}

pub struct Tree<V> {
    nodes: Vec<Node<V>>,
    free: Vec<Id>,
    root: Id,
}

impl<V: Default> Default for Tree<V> {
    fn default() -> Tree<V> {
        Tree { nodes: vec![Node::default()], free: Vec::new(), root: NONE }
    }
}

impl<V: Default> Tree<V> {
    pub fn value(&mut self, id: Id) -> &mut V {
        &mut self.nodes[id].value
    }

    /// The node with this key, which is made if it is missing.
    pub fn entry(&mut self, key: u64) -> Id {
        let (mut parent, mut at) = (NONE, self.root);
        while at != NONE {
            if self.nodes[at].key == key {
                return at;
            }
            (parent, at) = (at, self.nodes[at].children[usize::from(key > self.nodes[at].key)]);
        }
        let id = self.free.pop().unwrap_or_else(|| {
            self.nodes.push(Node::default());
            self.nodes.len() - 1
        });
        self.nodes[id] = Node { key, red: true, ..Node::default() };
        self.attach(parent, usize::from(key > self.nodes[parent].key), id);
        self.balance_insertion(id);
        id
    }

    /// Descends to the first node for which `holds` is true, past those with larger keys than `key`.
    pub fn descend(&self, key: u64, holds: impl Fn(u64, &V) -> bool) -> Option<Id> {
        let mut at = self.root;
        while at != NONE {
            let node = &self.nodes[at];
            if holds(node.key, &node.value) {
                return Some(at);
            }
            at = node.children[usize::from(key >= node.key)];
        }
        None
    }

    /// Visits a node and then those of its two sides that `visit` asks for.
    pub fn top_down(&self, visit: &mut impl FnMut(Id, u64, &V) -> [bool; 2]) {
        self.top_down_from(self.root, visit);
    }

    fn top_down_from(&self, id: Id, visit: &mut impl FnMut(Id, u64, &V) -> [bool; 2]) {
        if id != NONE {
            let node = &self.nodes[id];
            for (wanted, child) in visit(id, node.key, &node.value).into_iter().zip(node.children) {
                self.top_down_from(if wanted { child } else { NONE }, visit);
            }
        }
    }

    /// Visits each node after both of its sides.
    pub fn bottom_up(&self, visit: &mut impl FnMut(u64, &V)) {
        self.bottom_up_from(self.root, visit);
    }

    fn bottom_up_from(&self, id: Id, visit: &mut impl FnMut(u64, &V)) {
        if id != NONE {
            let node = &self.nodes[id];
            node.children.into_iter().for_each(|child| self.bottom_up_from(child, visit));
            visit(node.key, &node.value);
        }
    }

    /// Removes a node. Other nodes keep their ids.
    pub fn remove(&mut self, id: Id) -> V {
        let [smaller, larger] = self.nodes[id].children;
        let mut was_red = self.nodes[id].red;
        let moved_up;
        if smaller == NONE || larger == NONE {
            moved_up = smaller.max(larger);
            self.replace(id, moved_up);
        } else {
            let mut next = larger;
            while self.nodes[next].children[0] != NONE {
                next = self.nodes[next].children[0];
            }
            moved_up = self.nodes[next].children[1];
            if next == larger {
                self.nodes[moved_up].parent = next;
            } else {
                self.replace(next, moved_up);
                self.attach(next, 1, larger);
            }
            self.replace(id, next);
            self.attach(next, 0, smaller);
            std::mem::swap(&mut was_red, &mut self.nodes[next].red);
        }
        if !was_red {
            self.balance_removal(moved_up);
        }
        self.free.push(id);
        std::mem::take(&mut self.nodes[id].value)
    }

    fn side(&self, id: Id) -> usize {
        usize::from(self.nodes[self.nodes[id].parent].children[0] != id)
    }

    fn attach(&mut self, parent: Id, side: usize, child: Id) {
        self.nodes[child].parent = parent;
        *if parent == NONE { &mut self.root } else { &mut self.nodes[parent].children[side] } =
            child;
    }

    fn replace(&mut self, old: Id, new: Id) {
        self.attach(self.nodes[old].parent, self.side(old), new);
    }

    /// Moves a node down to `side`; its child on the other side takes its place.
    fn rotate(&mut self, id: Id, side: usize) {
        let riser = self.nodes[id].children[1 - side];
        self.attach(id, 1 - side, self.nodes[riser].children[side]);
        self.replace(id, riser);
        self.attach(riser, side, id);
    }

    fn paint(&mut self, red: &[Id], black: &[Id]) {
        red.iter().for_each(|&id| self.nodes[id].red = true);
        black.iter().for_each(|&id| self.nodes[id].red = false);
    }

    fn balance_insertion(&mut self, mut id: Id) {
        while self.nodes[self.nodes[id].parent].red {
            let mut parent = self.nodes[id].parent;
            let (grandparent, side) = (self.nodes[parent].parent, self.side(parent));
            let uncle = self.nodes[grandparent].children[1 - side];
            if self.nodes[uncle].red {
                self.paint(&[grandparent], &[parent, uncle]);
                id = grandparent;
                continue;
            }
            if self.side(id) != side {
                self.rotate(parent, side);
                (id, parent) = (parent, id);
            }
            self.paint(&[grandparent], &[parent]);
            self.rotate(grandparent, 1 - side);
        }
        self.paint(&[], &[self.root]);
    }

    fn balance_removal(&mut self, mut id: Id) {
        while id != self.root && !self.nodes[id].red {
            let (parent, side) = (self.nodes[id].parent, self.side(id));
            let mut sibling = self.nodes[parent].children[1 - side];
            if self.nodes[sibling].red {
                self.paint(&[parent], &[sibling]);
                self.rotate(parent, side);
                sibling = self.nodes[parent].children[1 - side];
            }
            let [near, mut far] = [side, 1 - side].map(|side| self.nodes[sibling].children[side]);
            if !self.nodes[near].red && !self.nodes[far].red {
                self.paint(&[sibling], &[]);
                id = parent;
                continue;
            }
            if !self.nodes[far].red {
                self.rotate(sibling, 1 - side);
                (sibling, far) = (near, sibling);
            }
            self.nodes[sibling].red = self.nodes[parent].red;
            self.paint(&[], &[parent, far]);
            self.rotate(parent, side);
            id = self.root;
        }
        self.paint(&[], &[id]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeSet;

    /// Gathers the keys in order, and gives the number of black nodes on every path.
    fn check(tree: &Tree<()>, id: Id, keys: &mut Vec<u64>) -> usize {
        if id == NONE {
            return 0;
        }
        let Node { key, children: [smaller, larger], red, .. } = tree.nodes[id];
        assert!(!(red && (tree.nodes[smaller].red || tree.nodes[larger].red)));
        let height = check(tree, smaller, keys);
        keys.push(key);
        assert_eq!(height, check(tree, larger, keys));
        height + usize::from(!red)
    }

    #[test]
    fn it_stays_sorted_and_balanced() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut tree, mut model) = (Tree::default(), BTreeSet::new());
        for _ in 0..5000 {
            let key = random.u64(..200);
            let id = tree.entry(key);
            if !model.insert(key) {
                tree.remove(id);
                model.remove(&key);
            }
            let mut keys = Vec::new();
            check(&tree, tree.root, &mut keys);
            assert!(keys.iter().eq(&model));
        }
    }
}
