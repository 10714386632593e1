//! How a file's blocks are allocated.

use crate::constants::{O_ACCMODE, O_DIRECT, O_PATH, O_RDONLY, S_IFMT, S_IFREG};
use crate::{Device, Field, Fields};
use std::ops::Range;

const EXT4: i64 = 0xef53;
const XFS: i64 = 0x5846_5342;
const BTRFS: i64 = 0x9123_683e;
const F2FS: i64 = 0xf2f5_2010;
const OVERLAY: i64 = 0x794c_7630;

/// A file that is only read is mapped from this size on. Smaller ones seldom have holes.
const LARGE_FILE: i64 = 1 << 20;

/// A run of a file's bytes that are allocated alike. The recorder looks soon after it first sees the
/// file open, so the calls that started before the event may have changed the run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Extent {
    /// The file's device and inode number.
    pub file: (Device, u64),
    /// Which bytes. Unwritten ones can lie beyond the file's end.
    pub range: Range<u64>,
    /// How they are allocated.
    pub state: ExtentState,
}

/// How some bytes of a file are allocated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExtentState {
    /// They have blocks, with data.
    Data,
    /// They have no blocks.
    Hole,
    /// They have blocks that were never written, as `fallocate` leaves them.
    Unwritten,
    /// They are dirty in the page cache, and get their blocks at writeback.
    Delayed,
}

impl ExtentState {
    /// Every state, with its name in tapes and output.
    pub const ALL: [(ExtentState, &str); 4] = [
        (Self::Data, "data"),
        (Self::Hole, "hole"),
        (Self::Unwritten, "unwritten"),
        (Self::Delayed, "delayed"),
    ];

    /// Its name in tapes and output.
    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].1
    }
}

impl Extent {
    /// Whether a recorder maps the extents of an open file that has these attributes.
    pub fn are_recorded_for(attributes: &Fields) -> bool {
        let [mode, flags, size, blocks, file_system] =
            [Field::FileMode, Field::OpenFlags, Field::Size, Field::Blocks, Field::FileSystem]
                .map(|field| attributes.get(field).unwrap_or(0));
        let writes = flags & O_ACCMODE != O_RDONLY;
        mode & S_IFMT == S_IFREG
            && flags & O_PATH == 0
            && is_on_local_disk(file_system)
            && (size > 0 || blocks > 0)
            && (writes || flags & O_DIRECT != 0 || size >= LARGE_FILE)
    }
}

/// Whether the file system with this magic number lies on a block device of this machine. Such a
/// one has extents, and the kernel counts what each thread fetches from it.
pub fn is_on_local_disk(magic: i64) -> bool {
    // The files of an overlay nearly always lie on one of the others.
    matches!(magic, EXT4 | XFS | BTRFS | F2FS | OVERLAY)
}

/// Whether the kernel's generic inode has the block count on this file system. Where it has not,
/// it says 0, and only `stat` gives the real one.
pub fn counts_blocks_in_inode(magic: i64) -> bool {
    !matches!(magic, XFS | OVERLAY)
}
