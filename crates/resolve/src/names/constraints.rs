//! What outcomes show of whether files are directories, where that has several explanations.
//!
//! `ENOTDIR` does not say which name was at fault, and a `rename` over a file shows only that both
//! were of one kind. Later calls may tell, so the choice is put off until the trace has ended.

use super::{Birth, Names, NodeKey, Place, State, Trust};
use iotape_model::FileKind;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Constraint {
    /// A call failed with `ENOTDIR`.
    NotDirectory {
        /// The files on its way that may be either kind, in the order in which it met them.
        suspects: Vec<NodeKey>,
        /// The other explanation, if there is one: all the suspects were directories, and each of
        /// these files was a directory (`true`) or none.
        otherwise: Option<Vec<(NodeKey, bool)>>,
    },
    /// The first file was renamed over the second.
    SameKind([NodeKey; 2]),
}

impl Constraint {
    pub fn nodes(&self) -> Vec<NodeKey> {
        match self {
            Constraint::NotDirectory { suspects, otherwise } => {
                let others = otherwise.iter().flatten().map(|(node, _)| node);
                suspects.iter().chain(others).copied().collect()
            }
            Constraint::SameKind(both) => both.to_vec(),
        }
    }
}

/// What walks with [`Trust::NotDirectory`] have met.
#[derive(Default)]
pub struct Obstacles {
    pub suspects: Vec<NodeKey>,
    /// Whether one ended at a file that is known to be no directory.
    pub met_file: bool,
}

impl Names {
    /// Takes it that the file exists, and is a directory or none, unless the trace has shown otherwise.
    pub fn decide(&mut self, key: NodeKey, is_directory: bool) {
        self.decide_kind(key, is_directory);
        self.confirm(key);
    }

    /// The same, for a file that may not exist.
    fn decide_kind(&mut self, key: NodeKey, is_directory: bool) {
        let node = &mut self.nodes[key];
        if node.is_undecided() && is_directory {
            node.settle(FileKind::Directory);
        } else if node.is_undecided() {
            node.never_directory = true;
            if node.kind == FileKind::Directory {
                node.kind = FileKind::Regular;
            }
        }
    }

    /// Takes it that a call needed a directory at `place`, and found that or something on the way to be none.
    pub fn suspect(&mut self, place: &Place) {
        self.enter(place, Trust::NotDirectory);
    }

    /// Takes an `ENOTDIR`, after the walks of the call's paths. A `rename` gives both its places.
    pub fn not_directory(&mut self, renamed: Option<[&Place; 2]>) {
        let Obstacles { suspects, met_file } = std::mem::take(&mut self.obstacles);
        let otherwise = match renamed {
            _ if met_file => Some(Vec::new()),
            Some([from, to]) => self
                .could_be(from, true)
                .and_then(|from| Some(from.into_iter().chain(self.could_be(to, false)?).collect())),
            None => None,
        };
        let explanations = suspects.len() + usize::from(otherwise.is_some());
        let constraint = Constraint::NotDirectory { suspects, otherwise };
        if explanations > 1 { self.put_off(constraint) } else { self.satisfy(&constraint) }
    }

    /// Nothing if the file at `place` cannot be of this kind; else what is left to decide for that.
    fn could_be(&mut self, place: &Place, is_directory: bool) -> Option<Option<(NodeKey, bool)>> {
        let node = match *place {
            Place::Entry(entry) if self.entries[entry].now == State::Unknown => self.ghost(entry),
            Place::Entry(entry) => self.live(self.entries[entry].now.node()?),
            _ => return None,
        };
        let is_open = self.nodes[node].is_undecided() || self.nodes[node].birth == Birth::Ghost;
        self.can_be(node, is_directory).then_some(is_open.then_some((node, is_directory)))
    }

    fn can_be(&self, node: NodeKey, is_directory: bool) -> bool {
        let node = &self.nodes[node];
        node.is_undecided() || (node.kind == FileKind::Directory) == is_directory
    }

    /// Takes it that `moved` was renamed over `replaced`.
    pub fn same_kind(&mut self, moved: NodeKey, replaced: NodeKey) {
        let constraint = Constraint::SameKind([moved, replaced]);
        if self.nodes[moved].is_undecided() && self.nodes[replaced].is_undecided() {
            self.put_off(constraint);
        } else {
            self.satisfy(&constraint);
        }
    }

    fn put_off(&mut self, constraint: Constraint) {
        if let Some(evidence) = &mut self.evidence {
            let number = evidence.constraints.len();
            evidence.constraints.entry(constraint).or_insert(number);
        }
    }

    /// Chooses an explanation for each outcome that was put off.
    pub(super) fn satisfy_constraints(&mut self) {
        let Some(evidence) = &mut self.evidence else { return };
        let mut constraints = Vec::from_iter(std::mem::take(&mut evidence.constraints));
        // What a later rename shows of a file holds for the earlier ones too, and leaves fewer choices.
        constraints.sort_by_key(|(constraint, number)| match constraint {
            Constraint::SameKind(_) => -(*number as i64) - 1,
            Constraint::NotDirectory { .. } => *number as i64,
        });
        constraints.iter().for_each(|(constraint, _)| self.satisfy(constraint));
    }

    fn satisfy(&mut self, constraint: &Constraint) {
        match constraint {
            Constraint::NotDirectory { suspects, otherwise } => {
                self.blame(suspects, otherwise.as_deref())
            }
            Constraint::SameKind(both) => {
                let both = both.map(|node| self.live(node));
                let witness = &self.nodes[both[usize::from(self.nodes[both[0]].is_undecided())]];
                let is_directory = witness.kind == FileKind::Directory;
                both.into_iter().for_each(|node| self.decide_kind(node, is_directory));
            }
        }
    }

    fn blame(&mut self, all: &[NodeKey], otherwise: Option<&[(NodeKey, bool)]>) {
        // The call cannot have got past a name that turned out to be absent.
        let suspects: Vec<NodeKey> = all.iter().map_while(|&node| self.first_file(node)).collect();
        let still_fits = |&(node, is_directory): &(NodeKey, bool)| {
            let node = self.first_file(node).filter(|&node| self.can_be(node, is_directory))?;
            Some((node, is_directory))
        };
        let otherwise = otherwise.filter(|_| suspects.len() == all.len());
        let otherwise: Option<Vec<_>> =
            otherwise.and_then(|kinds| kinds.iter().map(still_fits).collect());
        let looks_like_file = |&node: &NodeKey| self.nodes[node].kind != FileKind::Directory;
        let is_file =
            |node: &NodeKey| looks_like_file(node) && self.nodes[*node].birth != Birth::Ghost;
        let culprit = match suspects.iter().position(is_file) {
            None if otherwise.is_none() => {
                let could_be_file = || suspects.iter().rposition(|&node| self.can_be(node, false));
                suspects.iter().rposition(looks_like_file).or_else(could_be_file)
            }
            found => found,
        };
        let passed = suspects[..culprit.unwrap_or(suspects.len())].iter().map(|&node| (node, true));
        let last = culprit.map(|at| vec![(suspects[at], false)]).or(otherwise);
        let Some(last) = last else { return };
        for (node, is_directory) in passed.chain(last) {
            self.decide(node, is_directory);
            if self.nodes[node].birth == Birth::Perhaps {
                self.nodes[node].birth = Birth::Start;
            }
        }
    }

    /// The file that was, or can have been, where `node` stood when it was first met.
    fn first_file(&self, node: NodeKey) -> Option<NodeKey> {
        let key = self.live(node);
        let (Birth::Ghost, Some(home)) = (self.nodes[key].birth, self.nodes[key].home) else {
            return Some(key);
        };
        let entry = &self.entries[home];
        let emptied = self.nodes[entry.directory]
            .directory
            .as_ref()
            .is_some_and(|directory| directory.emptied);
        let first = self.live(entry.start.node()?);
        (!emptied || entry.now != State::Is(key)).then_some(first)
    }
}
