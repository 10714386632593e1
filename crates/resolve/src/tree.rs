//! The files that a trace started from.

use foldhash::HashMap;
use iotape_model::{Bytes, FileId};
use std::ops::Range;

/// What must be there, and what must not, for a trace's calls to end as they did.
#[derive(Clone, Debug, Default)]
pub struct StartingTree {
    /// What was there, each folder before what is in it. Paths are as operations give them.
    pub items: Vec<Item>,
    /// Paths that were not there.
    pub absent: Vec<Bytes>,
    /// What each file that appeared behind the program's back turned out to be.
    pub arrivals: HashMap<FileId, Content>,
    /// Every path whose file a replay could alter or remove, whether or not the recorded call
    /// succeeded; sorted.
    pub altered: Vec<(Bytes, Alteration)>,
    /// The most bytes that the trace's own writes took up at one time, by the folder written in.
    pub growth: Vec<(Bytes, u64)>,
    /// The folder that the trace started in: given, inferred, or the stand-in.
    pub cwd: Option<Bytes>,
    /// The limit that the trace went beyond, if any. Such a tree has no items.
    pub beyond_limit: Option<String>,
}

/// One name in the starting tree.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Item {
    /// Its absolute path.
    pub path: Bytes,
    /// If the path is a link whose target the trace never shows: a target to stand in for it. The
    /// rest of the item is then about what the link leads to.
    pub stand_in: Option<Bytes>,
    /// The file; hard links share it.
    pub file: FileId,
    /// What it is.
    pub content: Content,
    /// Its permission bits, without set-id bits.
    pub mode: u32,
    /// What the trace did with it: `R_OK`, `W_OK` and `X_OK`.
    pub needs: u8,
    /// The names and lengths of the extended attributes that it had.
    pub attributes: Box<[(Bytes, u64)]>,
}

/// What a file is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Content {
    /// A regular file, or a block device that one stands in for.
    File(Data),
    /// A folder.
    Folder(Padding),
    /// A symbolic link to this target.
    Link(Bytes),
    /// A named pipe.
    Pipe,
    /// A socket or character device. Only its name matters, so an empty file stands in for it.
    Special,
}

/// The bytes of a file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Data {
    /// Its size, or the least that fits the trace.
    pub size: u64,
    /// How far the trace read into what it started with.
    pub needed: u64,
    /// Whether a read found its end there.
    pub read_to_end: bool,
    /// Where its first hole starts; its size, unless the trace shows that it was sparse.
    pub(crate) head: u64,
    /// The data beyond that hole.
    pub(crate) island: Range<u64>,
    /// How much of it was in the page cache.
    pub cached: u64,
    /// Whether it was a block device.
    pub device: bool,
}

impl Data {
    /// The parts that hold data, in order.
    pub fn extents(&self) -> impl Iterator<Item = Range<u64>> {
        [0..self.head, self.island.clone()].into_iter().filter(|extent| !extent.is_empty())
    }

    /// The bytes that hold data.
    pub fn bytes(&self) -> u64 {
        self.extents().map(|extent| extent.end - extent.start).sum()
    }
}

/// The entries that a folder's listing had and the trace never names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Padding {
    /// How many.
    pub entries: u64,
    /// The bytes that they take up in a listing.
    pub bytes: u64,
}

/// What a replay could do to a file, the mildest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Alteration {
    /// Change its permissions, times, attributes or number of names.
    Change,
    /// Write to it.
    Overwrite,
    /// Change its size.
    Truncate,
    /// Give it another name.
    Rename,
    /// Remove it, or put another file in its place.
    Remove,
}

impl Alteration {
    /// The verb for it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Change => "change",
            Self::Overwrite => "overwrite",
            Self::Truncate => "truncate",
            Self::Rename => "rename",
            Self::Remove => "remove",
        }
    }
}
