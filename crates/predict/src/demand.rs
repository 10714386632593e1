//! What one call asks of storage, in terms that hold on any disk.

use crate::pages::{PAGE, pages_of};
use bytemuck::{CheckedBitPattern, NoUninit};
use iotape_analyze::Op;
use std::ops::Range;

/// The most that one call moves on Linux.
pub const LARGEST: u64 = 0x7fff_f000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, NoUninit, CheckedBitPattern)]
#[repr(u8)]
pub enum Kind {
    /// Changes nothing, though it may have to read metadata.
    #[default]
    Look,
    Read,
    Write,
    /// Starts readahead for the range.
    Prefetch,
    /// Starts writeback for the range, and drops its clean pages.
    Evict,
    /// Changes a name or an attribute.
    Change,
    /// Changes the file's extents, but not its pages.
    Allocate,
    /// Drops the range, as a truncation, a punched hole or a removal does.
    Discard,
    /// Starts writeback for the range.
    StartWriteback,
    /// Only syncs, as its flags say.
    Sync,
    /// Syncs the file's whole file system.
    SyncFileSystem,
    /// Syncs all file systems.
    SyncAll,
}

/// The bits of [`Demand::flags`].
pub mod flags {
    /// The next record belongs to the same call.
    pub const MORE: u16 = 1;
    /// It bypasses the page cache.
    pub const DIRECT: u16 = 1 << 1;
    /// It is a fault on a mapping, or a sync of one.
    pub const MAPPED: u16 = 1 << 2;
    /// It waits until the file's data is durable.
    pub const SYNCS_DATA: u16 = 1 << 3;
    /// And until its times are too.
    pub const SYNCS_TIMES: u16 = 1 << 4;
    /// It waits for writeback that is under way, and flushes nothing.
    pub const AWAITS_WRITEBACK: u16 = 1 << 5;
    /// A write that needs new blocks or a new size, or a sync that was seen to need a commit.
    pub const ALLOCATES: u16 = 1 << 6;
    /// The trace has not written these bytes before.
    pub const FIRST: u16 = 1 << 7;
    /// The trace shows what it fetched, if anything, or for a sync, its requests.
    pub const OBSERVED: u16 = 1 << 8;
    /// Its pages came from the disk in the recording, by this call or by readahead.
    pub const COLD: u16 = 1 << 9;
    /// It fetched pages that the cache had held before.
    pub const REFETCHES: u16 = 1 << 10;
    /// The program has advised random access.
    pub const RANDOM: u16 = 1 << 11;
    /// The program has advised sequential access.
    pub const SEQUENTIAL: u16 = 1 << 12;
    /// The file is a directory.
    pub const DIRECTORY: u16 = 1 << 13;
    /// The file is a block device, which has no journal.
    pub const RAW: u16 = 1 << 14;
    /// It makes or removes a file.
    pub const NAMES: u16 = 1 << 15;
}

/// A call's demand on one file. Its number in the program's list, plus one, is its nodes' tag.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, NoUninit, CheckedBitPattern)]
#[repr(C)]
pub struct Demand {
    pub offset: u64,
    pub bytes: u64,
    /// The nanoseconds of its recorded time that it spent on a CPU, without the recorder's.
    pub work: u64,
    /// Those for which it slept; for an async request, all.
    pub slept: u64,
    pub file: u32,
    /// Its path's place in the program's list.
    pub name: u32,
    /// The file's size in pages, at which readahead stops.
    pub file_pages: u32,
    /// The pages that the recording moved for it beyond what the model would: for a read or a
    /// prefetch the file's that it fetched, for a sync those that were dirty before the trace, and
    /// for any other call the metadata that it read.
    pub extra_pages: u32,
    /// Where the fetched pages start, counted from the call's first page.
    pub fetched_from: i32,
    /// If the trace has block requests: those that a direct transfer made, or those that a sync made
    /// beyond one for each run of its pages. Else 0.
    pub requests: u32,
    /// Its row of the system call table.
    pub sys: u16,
    pub flags: u16,
    /// The reads of metadata that it waited for, one after another.
    pub lookups: u16,
    /// One more than its place in [`Op::ALL`]; 0 if rules have no name for it.
    pub op: u8,
    pub kind: Kind,
}

impl Demand {
    /// Whether it has any of these flags.
    #[inline]
    pub fn has(&self, flags: u16) -> bool {
        self.flags & flags != 0
    }

    #[inline]
    pub fn set(&mut self, flags: u16, is_set: bool) {
        self.flags |= if is_set { flags } else { 0 };
    }

    #[inline]
    pub fn pages(&self) -> Range<u64> {
        pages_of(self.offset, self.bytes)
    }

    /// The pages that a read or prefetch fetched in the recording.
    #[inline]
    pub fn fetched(&self) -> Range<u64> {
        let start = (self.offset / PAGE).saturating_add_signed(self.fetched_from.into());
        start..start + u64::from(self.extra_pages)
    }

    #[inline]
    pub fn op(&self) -> Option<Op> {
        Op::ALL.get(usize::from(self.op).checked_sub(1)?).copied()
    }

    pub fn is_sync(&self) -> bool {
        self.kind == Kind::Sync || self.is_sync_of_all()
    }

    pub fn is_sync_of_all(&self) -> bool {
        matches!(self.kind, Kind::SyncFileSystem | Kind::SyncAll)
    }
}
