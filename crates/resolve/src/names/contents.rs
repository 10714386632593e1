//! What calls show of a file's size, permissions, attributes and listing.

use super::allocation::Allocation;
use super::{Birth, Listing, Names, NodeKey};
use iotape_model::{
    Bytes, ChangeKind, Device, Extent, Field, Fields, FileKind, counts_blocks_in_inode,
    is_on_local_disk, pages_of,
};
use std::ops::Range;

impl Names {
    /// Takes a size that a call showed.
    #[inline]
    pub fn saw_size(&mut self, node: NodeKey, size: u64) {
        if !self.nodes[node].size.observe(size) {
            self.resized(node, size);
        } else if let Some(rare) = &mut self.nodes[node].rare {
            rare.size_before_guess = None;
        }
    }

    /// Where a write at an unknown position is taken to be, if at the file's end.
    pub fn guess_append(&mut self, node: NodeKey) -> Option<u64> {
        let node = &mut self.nodes[node];
        let size = node.size.get().filter(|_| node.kind == FileKind::Regular)?;
        let rare = Some(node.rare()).filter(|rare| !rare.overwritten_in_place)?;
        rare.size_before_guess.get_or_insert(size);
        Some(size)
    }

    /// Takes a read of `offset..end`.
    #[inline]
    pub fn saw_data(&mut self, node: NodeKey, offset: u64, end: u64) {
        let file = &mut self.nodes[node];
        let span = file.size.read_from..file.size.read_to;
        let fits = file.size.read(offset, end);
        // Until a call shows its blocks, a file may yet prove sparse.
        let most = match file.is_sparse() {
            true => SPARSE_RANGES,
            false if file.mode.is_none() => UNPROVEN_RANGES,
            false => 0,
        };
        let has_gap = !span.is_empty() && (offset > span.end || end < span.start);
        let is_listed = file.rare.as_ref().is_some_and(|rare| rare.read.is_some());
        if most > 0 && (has_gap || is_listed) && self.evidence.is_some() {
            let original = offset..end.min(file.size.start);
            let read = file.rare().read.get_or_insert_default();
            if !is_listed {
                read.insert(pages_of(span));
            }
            read.insert(pages_of(original));
            read.limit(most);
        }
        if !fits {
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
        let is_guessed =
            node.rare.as_ref().is_some_and(|rare| rare.size_before_guess == Some(size));
        let early = node.writers > 0 && (size > known || size == 0 && !is_guessed);
        if !self.alone && (stale || early) {
            self.raced = true;
            return;
        }
        node.size.set(size);
        let before_guess = node.rare.as_mut().and_then(|rare| rare.size_before_guess.take());
        let corrects_guess = before_guess.is_some_and(|before| (before..known).contains(&size));
        if corrects_guess {
            node.rare().overwritten_in_place = true;
        }
        if let Some(home) = self.nodes[key].home {
            let reported = self.changes.len();
            self.report(home, key, ChangeKind::Resized(size));
            self.changes[reported..]
                .iter_mut()
                .for_each(|change| change.corrects_guess = corrects_guess);
        }
    }

    /// Takes a call that changed the file, and needed space for `bytes` of it.
    #[inline]
    pub fn wrote(&mut self, node: NodeKey, bytes: u64) {
        self.nodes[node].written = Some(self.moment.finish);
        if self.evidence.is_some() {
            self.charge(node, bytes);
        }
    }

    /// Takes a write, which gives `bytes` their blocks.
    #[inline]
    pub fn filled(&mut self, node: NodeKey, bytes: Range<u64>) {
        if let Some(allocation) = self.nodes[node].allocation() {
            allocation.write(bytes, self.moment.start);
        }
    }

    /// Takes a call that gave or took the blocks of `bytes` without writing them.
    pub fn reshaped(&mut self, node: NodeKey, bytes: Range<u64>) {
        if let Some(allocation) = self.nodes[node].allocation() {
            allocation.reshape(bytes, self.moment.start);
        }
    }

    pub fn truncate(&mut self, node: NodeKey, size: u64) {
        if self.nodes[node].shown_kind() == FileKind::Regular {
            self.reshaped(node, size..u64::MAX);
            self.nodes[node].size.set(size);
            self.wrote(node, 0);
        }
    }

    /// Takes the kernel's attributes of a call's first file, but for its kind.
    pub fn saw_attributes(&mut self, key: NodeKey, attributes: &Fields) {
        let unsigned = |field| attributes.get(field).and_then(|value| u64::try_from(value).ok());
        let node = &mut self.nodes[key];
        if let Some(class) =
            attributes.get(Field::FileSystem).and_then(crate::kinds::FileSystemClass::from_magic)
            && node.home.is_some()
        {
            node.class = class;
        }
        if !node.mode_changed && node.mode.is_none() {
            node.mode = attributes.get(Field::FileMode).map(|mode| mode as u16 & 0o777);
        }
        if !node.holds_data() {
            return;
        }
        let pristine = node.written.is_none();
        if let Some(cached) = unsigned(Field::Cached).filter(|_| pristine) {
            node.residency
                .count(cached, attributes.get(Field::FileSystem).is_none_or(is_on_local_disk));
        }
        // Only an excerpt tells of an open file and not of its file system.
        let is_from_excerpt = attributes.get(Field::OpenFlags).is_some()
            && attributes.get(Field::FileSystem).is_none();
        // A device node's own size is 0, whatever the device holds.
        let size = unsigned(Field::Size).filter(|&size| size > 0 || node.kind == FileKind::Regular);
        // Older tapes have a count of 0 where the recorder had none.
        let is_real = |&blocks: &u64| {
            blocks > 0 || attributes.get(Field::FileSystem).is_none_or(counts_blocks_in_inode)
        };
        let allocated =
            unsigned(Field::Blocks).filter(is_real).map(|blocks| blocks.saturating_mul(512));
        if let (Some(size), Some(allocated)) = (size, allocated)
            && pristine
            && allocated.saturating_add(SPARSE_GAP) < size
        {
            node.rare().allocated.get_or_insert(allocated);
        }
        if let (Some(evidence), Some(inode)) = (&mut self.evidence, inode(attributes))
            && pristine
            && (Extent::are_recorded_for(attributes) || is_from_excerpt)
        {
            evidence.mapped.insert(inode, key);
            node.rare().allocation.get_or_insert_with(|| Box::new(Allocation::new(allocated)));
        }
        if let (Some(evidence), Some(inode)) = (&mut self.evidence, inode(attributes))
            && node.birth == Birth::Start
            && attributes.get(Field::Links) != Some(1)
        {
            evidence.inodes.insert(inode, key);
        }
        if let Some(size) = size {
            self.saw_size(key, size);
        }
    }

    /// Takes what the first call about an extended attribute shows of it: its length, or absence.
    pub fn saw_xattr(&mut self, node: NodeKey, name: &Bytes, length: Option<u64>) {
        let node = &mut self.nodes[node];
        if self.evidence.is_some() && node.birth == Birth::Start && name.starts_with(b"user.") {
            node.rare().attributes.entry(name.clone()).or_insert(length);
        }
    }

    /// Takes a listing of `directory` so far, less what the trace had added when it began.
    pub fn saw_listing(&mut self, directory: NodeKey, listing: Listing) {
        let listed = &mut self.nodes[directory].as_directory().listed;
        *listed = std::cmp::max_by_key(*listed, listing, |listing| listing.bytes);
    }
}

/// The most separate ranges of reads that are kept for a sparse file, and for one that may be.
const SPARSE_RANGES: usize = 1 << 20;
const UNPROVEN_RANGES: usize = 1 << 10;

/// Blocks must fall this far short of a size to show holes; small files can live in their inodes.
const SPARSE_GAP: u64 = 64 << 10;

/// The device and inode number of a call's first file.
#[inline]
pub fn inode(attributes: &Fields) -> Option<(Device, u64)> {
    let device = Device::from_kernel(attributes.get(Field::Device)? as u32);
    Some((device, attributes.get(Field::Inode)? as u64))
}
