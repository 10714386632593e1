//! What is kept only for the starting tree: the paths that a replay could alter, and the space
//! that its writes need.

use super::constraints::Constraint;
use super::hazards::Hazards;
use super::{Names, NodeKey};
use crate::{Alteration, Content};
use foldhash::{HashMap, HashSet};
use iotape_model::{Bytes, ChangeKind, Device, FileId};

#[derive(Default)]
pub struct TreeEvidence {
    pub altered: HashMap<Bytes, Alteration>,
    pub created: HashSet<Bytes>,
    pub hazards: Hazards,
    pub arrivals: HashMap<FileId, Content>,
    pub inodes: HashMap<(Device, u64), NodeKey>,
    /// The files whose extents the recorder maps.
    pub mapped: HashMap<(Device, u64), NodeKey>,
    /// The files that were first seen without a name, each with the path that it once had.
    pub unlinked: HashMap<FileId, (Bytes, NodeKey)>,
    /// The outcomes that are yet to be explained, each with its number in the trace's order.
    pub constraints: HashMap<Constraint, usize>,
    /// An account for each directory that is written in.
    pub directories: HashMap<Bytes, usize>,
    pub accounts: Vec<Account>,
}

#[derive(Clone, Copy, Default)]
pub struct Account {
    now: u64,
    pub peak: u64,
}

impl Names {
    /// Takes it that a replay could do this to whatever is at `path`.
    pub fn may_alter(&mut self, path: &Bytes, how: Alteration) {
        if let Some(evidence) = &mut self.evidence {
            let follows_last = how <= Alteration::Truncate;
            evidence.hazards.follow(if follows_last {
                path
            } else {
                iotape_model::path::split(path).0
            });
            let worst = evidence.altered.entry(path.clone()).or_insert(how);
            *worst = how.max(*worst);
        }
    }

    /// Takes it that a replay could make a new name at `path`.
    pub fn may_create(&mut self, path: &Bytes) {
        if let Some(evidence) = &mut self.evidence {
            evidence.created.insert(path.clone());
        }
    }

    pub(super) fn note_outside(&mut self, path: &Bytes, kind: ChangeKind) {
        if kind == ChangeKind::Made {
            self.may_create(path);
        }
        let how = match kind {
            ChangeKind::Made => Alteration::Overwrite,
            ChangeKind::Removed => Alteration::Remove,
            ChangeKind::Resized(_) => Alteration::Truncate,
        };
        self.may_alter(path, how);
    }

    /// Takes `bytes` more written to the file. They need space only as far as it has grown.
    #[inline]
    pub(super) fn charge(&mut self, key: NodeKey, bytes: u64) {
        let node = &mut self.nodes[key];
        let size = node.size.at_least();
        let room = if node.is_sparse() { size } else { size.saturating_sub(node.size.start) };
        if room == 0 && node.rare.is_none() {
            return;
        }
        let space = &mut node.rare().space;
        space.written = space.written.saturating_add(bytes).min(room);
        let written = space.written;
        if written != space.charged {
            self.book(key, written);
        }
    }

    /// Gives back the space of a file that has no name, and that nothing more is written to.
    pub fn free_if_nameless(&mut self, key: NodeKey) {
        let node = &self.nodes[key];
        let charged = node.rare.as_ref().is_some_and(|rare| rare.space.charged > 0);
        if charged && node.names == 0 && node.writers == 0 {
            self.book(key, 0);
        }
    }

    fn book(&mut self, key: NodeKey, bytes: u64) {
        let space = self.nodes[key].rare().space;
        let directory = space.account.is_none().then(|| self.path_of(self.parent(key)));
        let Some(evidence) = &mut self.evidence else { return };
        let index = directory.map(|directory| {
            *evidence.directories.entry(directory).or_insert_with(|| {
                evidence.accounts.push(Account::default());
                evidence.accounts.len() - 1
            })
        });
        let Some(index) = index.or(space.account) else { return };
        let account = &mut evidence.accounts[index];
        account.now = account.now.saturating_sub(space.charged).saturating_add(bytes);
        account.peak = account.peak.max(account.now);
        let space = &mut self.nodes[key].rare().space;
        (space.account, space.charged) = (Some(index), bytes);
    }
}
