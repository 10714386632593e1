//! The page cache through time: evictions, cold metadata, and what calls that are left out loaded.

use super::Builder;
use crate::EdgeKind::Descriptor;
use crate::{ColdMetadata, FileOp, MappingOp, Op, Transfer};
use foldhash::HashMap;
use iotape_model::constants::{O_CLOEXEC, O_DIRECT, O_WRONLY};
use iotape_model::{
    Action, CallOp, Fetch, Field, FileId, Nanos, Operation, PAGE, Ranges, Sys, ThreadId, pages_of,
};
use iotape_resolve::{Content, DirtyPages, StartingTree};
use std::collections::VecDeque;
use std::ops::Range;

/// The most waits for storage that are counted within one call.
const WAITS: usize = 64;
/// The longest read of metadata, and write of dirty pages.
const LONGEST_TRANSFER: u64 = 1 << 20;
/// The most separate ranges that are kept for a file.
const MOST_RANGES: usize = 1 << 20;

#[derive(Default)]
pub struct Paging {
    /// What calls that are not replayed brought into the cache, for replayed ones to find there.
    loaded: HashMap<FileId, Ranges>,
    /// What was written before the replay begins.
    written: HashMap<FileId, Ranges>,
    dirty: DirtyPages,
    /// When each thread's latest waits for storage ended.
    waits: HashMap<ThreadId, VecDeque<Nanos>>,
    /// The thread and start of the last call that fetched a file's own pages.
    fetched_data: Option<(ThreadId, Nanos)>,
}

impl Paging {
    /// Takes an operation that is no call.
    pub fn note(&mut self, operation: &Operation) {
        match *operation {
            Operation::Wait { thread, time, wait, .. } if wait.uninterruptible => {
                let waits = self.waits.entry(thread.id).or_default();
                if waits.len() == WAITS {
                    waits.pop_front();
                }
                waits.push_back(time);
            }
            Operation::Exit { thread, .. } => _ = self.waits.remove(&thread.id),
            Operation::Forget(file) => {
                self.loaded.remove(&file);
                self.written.remove(&file);
                self.dirty.forget(file);
            }
            _ => {}
        }
    }

    fn load(&mut self, file: FileId, bytes: Range<u64>) {
        let loaded = self.loaded.entry(file).or_default();
        loaded.insert(pages_of(bytes));
        loaded.limit(MOST_RANGES);
    }

    /// Takes a call that ended before the replay begins.
    pub fn precede(&mut self, op: &CallOp) {
        self.dirty.note(op);
        let buffered = op.read.filter(|read| read.file.flags.unwrap_or(0) & O_DIRECT == 0);
        if let Some((read, offset)) = buffered.and_then(|read| Some((read, read.offset?))) {
            self.load(read.file.file, offset..offset.saturating_add(read.bytes));
        }
    }

    /// Whether a write before the replay begins is the first to any of its blocks. Only such a one
    /// can change how they are allocated.
    pub fn is_first_write(&mut self, file: FileId, bytes: Range<u64>) -> bool {
        let (written, pages) = (self.written.entry(file).or_default(), pages_of(bytes));
        let is_first = !written.covers(pages.clone());
        written.insert(pages);
        written.limit(MOST_RANGES);
        is_first
    }

    /// Makes warm at the start what the calls that are not replayed had loaded.
    pub fn finish(self, tree: &mut StartingTree) {
        let unlinked = tree.unlinked.iter_mut().map(|(_, item)| item);
        for item in tree.items.iter_mut().chain(unlinked) {
            if let (Content::File(data), Some(loaded)) =
                (&mut item.content, self.loaded.get(&item.file))
            {
                data.cached.extend(loaded.within(0..data.size));
            }
        }
    }
}

impl Builder<'_> {
    /// Takes what the next call or fault fetched, and evicts it first if the replay has it cached.
    pub(super) fn fetch(&mut self, &Fetch { thread, file, start, ref range, again }: &Fetch) {
        self.paging.fetched_data = Some((thread.id, start));
        if !self.selected {
            if !again {
                self.paging.load(file.file, range.clone());
            }
            return;
        }
        // Other programs may need the pages of the real files.
        if !again || self.settings.in_place || self.admit_open(file).is_err() {
            return;
        }
        self.graph.event.file = Some(file.file);
        self.reach(thread, start);
        self.ensure_open(file);
        let views = self.opens.get_mut(&file.id).into_iter().flat_map(|open| &mut open.views);
        for view in views {
            let end = view.offset.saturating_add(view.length).min(range.end);
            let from = view.offset.max(range.start);
            if from < end {
                view.life.uses(Descriptor, &mut self.graph);
                let (offset, length) = ((from - view.offset) as i64, (end - from) as i64);
                let op = MappingOp::Evict { offset, length };
                self.graph.own_call(Sys::Madvise, Op::Mapping { mapping: view.slot, op });
            }
        }
        let op = FileOp::Evict { offset: range.start, count: range.end - range.start };
        let file = self.use_open(file.id);
        self.graph.own_call(Sys::Fadvise64, Op::File { file, op });
    }

    /// Ends the prelude, which has written everything back, with the pages of open files that the
    /// program had left dirty. Their next sync then has as much to do.
    pub(super) fn dirty_again(&mut self) {
        let open = self.opens.iter().filter(|_| !self.settings.in_place);
        let mut open = Vec::from_iter(open.map(|(&id, open)| (id, open.file)));
        open.sort_unstable();
        for (id, file) in open {
            let dirty = self.paging.dirty.take(file, self.graph.begin);
            if dirty.is_empty() {
                continue;
            }
            // The program's own descriptor may append.
            let (slot, into) = (self.use_open(id), self.slots.take_descriptor(&mut self.graph));
            let op = FileOp::Reopen { flags: O_WRONLY | O_CLOEXEC, mode: 0, into };
            self.graph.own_call(Sys::Openat, Op::File { file: slot, op });
            for range in dirty.iter() {
                for offset in range.clone().step_by(LONGEST_TRANSFER as usize) {
                    let count = LONGEST_TRANSFER.min(range.end - offset);
                    self.needs.write = self.needs.write.max(count);
                    let transfer =
                        Transfer { offset: Some(offset as i64), count, ..Transfer::default() };
                    self.graph.own_call(
                        Sys::Pwrite64,
                        Op::File { file: into, op: FileOp::Write { transfer } },
                    );
                }
            }
            self.slots.give_descriptor(into, &self.graph);
            self.graph.own_call(Sys::Close, Op::File { file: into, op: FileOp::Close });
        }
    }

    /// The inodes, directories and bitmaps that a call had to read.
    #[inline]
    pub(super) fn cold_metadata(&mut self, op: &CallOp) -> Option<ColdMetadata> {
        let bytes = op.call.unsigned(Field::Fetched).filter(|&bytes| bytes > 0 && self.selected)?;
        let is_data = match op.call.action() {
            Action::Read | Action::Copy | Action::Advise | Action::AdviseMap | Action::Map => true,
            Action::AsyncEnter | Action::Remap => true,
            _ => self.paging.fetched_data == Some((op.thread.id, op.start)),
        };
        if is_data {
            return None;
        }
        let pages = bytes.div_ceil(PAGE).min(WAITS as u64 * LONGEST_TRANSFER / PAGE);
        let waits = self.paging.waits.get(&op.thread.id).into_iter().flatten();
        let waits = waits.filter(|&&end| end > op.start).count() as u64;
        let reads = waits.clamp(pages.div_ceil(LONGEST_TRANSFER / PAGE), pages);
        self.needs.read = self.needs.read.max(pages.div_ceil(reads) * PAGE);
        self.needs.metadata = self.needs.metadata.saturating_add(pages * PAGE);
        Some(ColdMetadata { pages, reads })
    }
}
