//! What is kept only for the starting tree: the paths that a replay could alter, and the space
//! that its writes need.

use super::hazards::Hazards;
use super::{Names, NodeKey};
use crate::{Alteration, Content};
use foldhash::HashMap;
use iotape_model::{Bytes, ChangeKind, Device, FileId, FileKind};

#[derive(Default)]
pub struct Ledger {
    pub altered: HashMap<Bytes, Alteration>,
    pub hazards: Hazards,
    pub arrivals: HashMap<FileId, Content>,
    pub inodes: HashMap<(Device, u64), NodeKey>,
    /// An account for each folder that is written in.
    pub folders: HashMap<Bytes, usize>,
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
        if let Some(ledger) = &mut self.ledger {
            let follows_last = how <= Alteration::Truncate;
            ledger.hazards.follow(if follows_last {
                path
            } else {
                iotape_model::path::split(path).0
            });
            let worst = ledger.altered.entry(path.clone()).or_insert(how);
            *worst = how.max(*worst);
        }
    }

    pub(super) fn note_outside(&mut self, path: &Bytes, kind: ChangeKind) {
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
        let sparse = node.kind == FileKind::BlockDevice
            || node.rare.as_ref().is_some_and(|rare| rare.allocated.is_some());
        let room = if sparse { size } else { size.saturating_sub(node.size.start) };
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
        let folder = space.account.is_none().then(|| self.path_of(self.parent(key)));
        let Some(ledger) = &mut self.ledger else { return };
        let index = folder.map(|folder| {
            *ledger.folders.entry(folder).or_insert_with(|| {
                ledger.accounts.push(Account::default());
                ledger.accounts.len() - 1
            })
        });
        let Some(index) = index.or(space.account) else { return };
        let account = &mut ledger.accounts[index];
        account.now = account.now.saturating_sub(space.charged).saturating_add(bytes);
        account.peak = account.peak.max(account.now);
        let space = &mut self.nodes[key].rare().space;
        (space.account, space.charged) = (Some(index), bytes);
    }
}
