//! The files that a trace started from.

use foldhash::HashMap;
use iotape_model::{Bytes, FileId, Ranges};
use std::ops::Range;

/// What must be there, and what must not, for a trace's calls to end as they did.
#[derive(Clone, Debug, Default)]
pub struct StartingTree {
    /// What was there, each directory before what is in it. Paths are as operations give them.
    pub items: Vec<Item>,
    /// The files that were open and had lost their name, each after the path that stands in for
    /// that name under a root. An item's own path is the lost one.
    pub unlinked: Vec<(Bytes, Item)>,
    /// Paths that were not there.
    pub absent: Vec<Bytes>,
    /// What each file that appeared behind the program's back turned out to be.
    pub arrivals: HashMap<FileId, Content>,
    /// Every path whose file a replay could alter or remove, whether or not the recorded call
    /// succeeded; sorted.
    pub altered: Vec<(Bytes, Alteration)>,
    /// Every path at which a replay could make a new name, whether or not the recorded call did;
    /// sorted.
    pub created: Vec<Bytes>,
    /// The most bytes that the trace's own writes took up at one time, by the directory written in.
    pub growth: Vec<(Bytes, u64)>,
    /// The directory that the trace started in: given, inferred, or the stand-in.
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
    /// A directory.
    Directory(Padding),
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
    /// The parts that hold data.
    pub written: Ranges,
    /// The parts that have blocks and no data, some perhaps beyond its end. The rest is holes.
    pub unwritten: Ranges,
    /// The parts that were in the page cache.
    pub cached: Ranges,
    /// The parts that were waiting to be written back, if the trace could write to the file.
    pub dirty: Option<Box<Ranges>>,
    /// Whether the trace had to fetch some of its pages again.
    pub loses_pages: bool,
    /// Whether it was a block device.
    pub device: bool,
}

impl Data {
    /// The parts that hold data, in order.
    pub fn extents(&self) -> impl Iterator<Item = Range<u64>> {
        self.written.iter()
    }

    /// The bytes that take up space.
    pub fn bytes(&self) -> u64 {
        self.written.bytes().saturating_add(self.unwritten.bytes())
    }
}

/// The entries that a directory's listing had and the trace never names.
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
    /// Make it.
    Create,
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
            Self::Create => "create",
            Self::Change => "change",
            Self::Overwrite => "overwrite",
            Self::Truncate => "truncate",
            Self::Rename => "rename",
            Self::Remove => "remove",
        }
    }
}
