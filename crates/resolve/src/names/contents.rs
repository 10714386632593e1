//! What calls show of a file's size, permissions, attributes and listing.

use super::{Birth, Listing, Names, NodeKey};
use iotape_model::{Bytes, ChangeKind, Device, Field, Fields, FileKind};

impl Names {
    /// Takes a size that a call showed.
    #[inline]
    pub fn saw_size(&mut self, node: NodeKey, size: u64) {
        if !self.nodes[node].size.observe(size) {
            self.resized(node, size);
        }
    }

    /// Takes a read of `offset..end`.
    #[inline]
    pub fn saw_data(&mut self, node: NodeKey, offset: u64, end: u64) {
        if !self.nodes[node].size.read(offset, end) {
            self.resized(node, end);
        }
    }

    /// Takes a size that the trace's finished calls don't explain.
    #[cold]
    fn resized(&mut self, key: NodeKey, size: u64) {
        let node = &mut self.nodes[key];
        let known = node.size.at_least();
        // Another thread's write may have finished since the call looked, or be yet to return.
        let stale = node.written.is_some_and(|written| written >= self.moment.start);
        let early = node.writers > 0 && (size > known || size == 0);
        if !self.alone && (stale || early) {
            return;
        }
        node.size.set(size);
        if let Some(home) = self.home(key) {
            self.report(home, key, ChangeKind::Resized(size));
        }
    }

    /// Takes a call that changed the file, and needed space for `bytes` of it.
    #[inline]
    pub fn wrote(&mut self, node: NodeKey, bytes: u64) {
        self.nodes[node].written = Some(self.moment.finish);
        if self.ledger.is_some() {
            self.charge(node, bytes);
        }
    }

    pub fn truncate(&mut self, node: NodeKey, size: u64) {
        if self.nodes[node].shown_kind() == FileKind::Regular {
            self.nodes[node].size.set(size);
            self.wrote(node, 0);
        }
    }

    /// Takes the kernel's facts about a call's first file, but for its kind.
    pub fn saw_facts(&mut self, key: NodeKey, facts: &Fields) {
        let unsigned = |field| facts.get(field).and_then(|value| u64::try_from(value).ok());
        let node = &mut self.nodes[key];
        if let Some(realm) = facts.get(Field::FileSystem).and_then(crate::kinds::Realm::from_magic)
            && node.home.is_some()
        {
            node.realm = realm;
        }
        if !node.mode_changed && node.mode.is_none() {
            node.mode = facts.get(Field::FileMode).map(|mode| mode as u16 & 0o777);
        }
        if !node.holds_data() {
            return;
        }
        let pristine = node.written.is_none();
        if let Some(cached) = unsigned(Field::Cached).filter(|_| pristine) {
            node.warmth.count(cached);
        }
        // A device node's own size is 0, whatever the device holds.
        let size = unsigned(Field::Size).filter(|&size| size > 0 || node.kind == FileKind::Regular);
        let allocated = unsigned(Field::Blocks).map(|blocks| blocks.saturating_mul(512));
        if let (Some(size), Some(allocated)) = (size, allocated)
            && pristine
            && allocated.saturating_add(SPARSE_GAP) < size
        {
            node.rare().allocated.get_or_insert(allocated);
        }
        if let (Some(ledger), Some(inode)) = (&mut self.ledger, inode(facts))
            && node.birth == Birth::Start
            && facts.get(Field::Links) != Some(1)
        {
            ledger.inodes.insert(inode, key);
        }
        if let Some(size) = size {
            self.saw_size(key, size);
        }
    }

    /// Takes what the first call about an extended attribute shows of it: its length, or absence.
    pub fn saw_attribute(&mut self, node: NodeKey, name: &Bytes, length: Option<u64>) {
        let node = &mut self.nodes[node];
        if self.ledger.is_some() && node.birth == Birth::Start && name.starts_with(b"user.") {
            node.rare().attributes.entry(name.clone()).or_insert(length);
        }
    }

    /// Takes a listing of `folder` so far, less what the trace had added when it began.
    pub fn saw_listing(&mut self, folder: NodeKey, listing: Listing) {
        let listed = &mut self.nodes[folder].as_folder().listed;
        *listed = std::cmp::max_by_key(*listed, listing, |listing| listing.bytes);
    }
}

/// Blocks must fall this far short of a size to show holes; small files can live in their inodes.
const SPARSE_GAP: u64 = 64 << 10;

/// The device and inode number of a call's first file.
#[inline]
pub fn inode(facts: &Fields) -> Option<(Device, u64)> {
    let device = Device::from_kernel(facts.get(Field::Device)? as u32);
    Some((device, facts.get(Field::Inode)? as u64))
}
