//! Files and the names that lead to them.

use super::allocation::Allocation;
use super::residency::Residency;
use super::size::Size;
use crate::arena::Key;
use crate::kinds::FileSystemClass;
use foldhash::HashMap;
use iotape_model::{Bytes, FileId, FileKind, Nanos, Ranges, ThreadId};
use std::cell::Cell;

pub type NodeKey = Key<Node>;
pub type EntryKey = Key<Entry>;

/// When, and by whom, the call at hand was made.
#[derive(Clone, Copy, Default)]
pub struct Moment {
    pub thread: ThreadId,
    pub serial: u64,
    pub start: Nanos,
    pub finish: Nanos,
}

/// How a file came to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Birth {
    /// It was there at the start.
    Start,
    /// It may not exist: only calls that failed have passed it, or may have.
    Ghost,
    /// An open would have made it. It was there at the start only if it proves to have had data.
    Perhaps,
    /// The trace made it.
    Made,
    /// It appeared behind the program's back.
    Arrived,
}

/// A file, whatever its names.
pub struct Node {
    pub id: FileId,
    pub birth: Birth,
    pub class: FileSystemClass,
    pub kind: FileKind,
    /// Whether the trace showed `kind`; if not, it is a guess.
    pub sure: bool,
    /// Whether the trace showed that it is no directory, if nothing more.
    pub never_directory: bool,
    /// Its latest name, even if that is gone.
    pub home: Option<EntryKey>,
    pub names: u32,
    /// The file that this one turned out to be.
    pub same_as: Option<NodeKey>,
    pub size: Size,
    /// The finish of the last call that changed its size or bytes.
    pub written: Option<Nanos>,
    /// How many open files could write to it.
    pub writers: u32,
    /// Its first permissions, and whether it is too late to learn them.
    pub mode: Option<u16>,
    pub mode_changed: bool,
    /// `R_OK`, `W_OK` and `X_OK`, for what calls did with it.
    pub needs: u8,
    pub residency: Residency,
    pub directory: Option<Box<Directory>>,
    pub rare: Option<Box<Rare>>,
}

/// What few files have.
#[derive(Default)]
pub struct Rare {
    pub target: Option<Target>,
    /// Whether only the kernel's names for files suggest this link.
    pub guessed: bool,
    /// The bytes that a sparse file took up at the start.
    pub allocated: Option<u64>,
    /// Present if the recorder maps the file's extents.
    pub allocation: Option<Box<Allocation>>,
    /// What was read of a file that may be sparse, once the reads have left a gap.
    pub read: Option<Box<Ranges>>,
    /// Its size before the writes that are only guessed to have appended.
    pub size_before_guess: Option<u64>,
    /// Whether such a guess has been wrong.
    pub overwritten_in_place: bool,
    /// Extended attributes, each with its length at the start if it was there.
    pub attributes: HashMap<Bytes, Option<u64>>,
    pub space: Space,
}

/// The space that the trace's writes to a file take up.
#[derive(Clone, Copy, Default)]
pub struct Space {
    pub account: Option<usize>,
    pub written: u64,
    pub charged: u64,
}

/// Where a symbolic link leads.
#[derive(Clone)]
pub enum Target {
    Path(Bytes),
    /// The trace doesn't say. This entry, which is in no directory's list, holds what is there.
    Hidden(EntryKey),
}

#[derive(Default)]
pub struct Directory {
    pub entries: HashMap<Bytes, EntryKey>,
    /// Whether a name that is not among the entries is known to be absent.
    pub complete: bool,
    /// Its path, and the epoch in which that was right.
    pub path: Option<(u64, Bytes)>,
    /// What the trace added to its listing, less what it removed.
    pub added: Listing,
    /// The longest listing seen, less what the trace had added by then.
    pub listed: Listing,
    /// Whether it was removed, which shows that the trace named all that it held.
    pub emptied: bool,
    /// Whether it held something that the trace does not name.
    pub crowded: bool,
    /// The last name that was filled since then and may not have been free, and what filled it.
    pub overwritten: Option<(EntryKey, NodeKey)>,
    /// The census in which its names were last counted, and how many stand for a file.
    pub occupants: Cell<Option<(u64, i64)>>,
}

/// An amount of directory entries.
#[derive(Clone, Copy, Default)]
pub struct Listing {
    pub entries: i64,
    pub bytes: i64,
}

impl Listing {
    /// One entry, as `getdents64` gives it.
    pub fn of(name: &[u8]) -> Listing {
        Listing { entries: 1, bytes: (name.len() + 20).next_multiple_of(8) as i64 }
    }

    pub fn add(&mut self, other: Listing, times: i64) {
        self.entries = self.entries.saturating_add(other.entries.saturating_mul(times));
        self.bytes = self.bytes.saturating_add(other.bytes.saturating_mul(times));
    }
}

/// What a name stands for.
#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Unknown,
    Absent,
    Is(NodeKey),
}

impl State {
    pub fn node(self) -> Option<NodeKey> {
        match self {
            State::Is(node) => Some(node),
            _ => None,
        }
    }
}

/// A name in a directory.
pub struct Entry {
    pub id: u64,
    pub directory: NodeKey,
    pub name: Bytes,
    pub now: State,
    pub start: State,
    /// Whether every call so far would have followed a link here, so that it may yet prove one.
    pub may_be_link: bool,
    /// The last change, and the state before it.
    pub changed: Option<Box<(Moment, State)>>,
}

impl Node {
    pub fn new(id: FileId, birth: Birth, class: FileSystemClass, kind: FileKind) -> Node {
        Node {
            id,
            birth,
            class,
            kind,
            sure: false,
            never_directory: false,
            home: None,
            names: 0,
            same_as: None,
            size: if birth == Birth::Made { Size::EMPTY } else { Size::UNKNOWN },
            written: None,
            writers: 0,
            mode: None,
            mode_changed: false,
            needs: 0,
            residency: Residency::default(),
            directory: None,
            rare: None,
        }
    }

    /// Its kind as operations give it.
    #[inline]
    pub fn shown_kind(&self) -> FileKind {
        self.class.kind().unwrap_or(self.kind)
    }

    /// Whether it has a size and offsets.
    #[inline]
    pub fn holds_data(&self) -> bool {
        matches!(self.shown_kind(), FileKind::Regular | FileKind::BlockDevice)
    }

    /// Whether a replay leaves holes in it.
    #[inline]
    pub fn is_sparse(&self) -> bool {
        self.kind == FileKind::BlockDevice
            || self.rare.as_ref().is_some_and(|rare| {
                rare.allocated.is_some()
                    || rare.allocation.as_deref().is_some_and(Allocation::has_holes)
            })
    }

    #[inline]
    pub fn allocation(&mut self) -> Option<&mut Allocation> {
        self.rare.as_mut()?.allocation.as_deref_mut()
    }

    /// Whether it may yet prove to be a directory, or to be none.
    pub fn is_undecided(&self) -> bool {
        !self.sure
            && !self.never_directory
            && matches!(self.birth, Birth::Start | Birth::Ghost | Birth::Arrived)
            && self.size.at_least() == 0
            && self.class.kind().is_none()
    }

    /// Whether, as a directory, it holds only the names that are among its entries.
    pub fn is_complete(&self) -> bool {
        let is_new = matches!(self.birth, Birth::Made | Birth::Arrived);
        self.directory.as_ref().map_or(is_new, |directory| directory.complete)
    }

    pub fn as_directory(&mut self) -> &mut Directory {
        let complete = self.is_complete();
        self.directory
            .get_or_insert_with(|| Box::new(Directory { complete, ..Directory::default() }))
    }

    pub fn rare(&mut self) -> &mut Rare {
        self.rare.get_or_insert_default()
    }

    pub fn target(&self) -> Option<&Target> {
        self.rare.as_ref()?.target.as_ref()
    }

    /// Takes the kind that a call showed. False if the trace has shown another.
    pub fn settle(&mut self, kind: FileKind) -> bool {
        let same = self.kind == kind
            || matches!(
                (self.kind, kind),
                (FileKind::Terminal, FileKind::CharDevice)
                    | (FileKind::CharDevice, FileKind::Terminal)
            );
        if self.sure && !same {
            return false;
        }
        if !same || kind == FileKind::Terminal {
            self.kind = kind;
        }
        self.sure = true;
        true
    }
}
