//! Files and the names that lead to them.

use super::size::Size;
use super::warmth::Warmth;
use crate::arena::Key;
use crate::kinds::Realm;
use foldhash::HashMap;
use iotape_model::{Bytes, FileId, FileKind, Nanos, ThreadId};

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
    /// A folder that may not exist: calls only failed to find things in it.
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
    pub realm: Realm,
    pub kind: FileKind,
    /// Whether the trace showed `kind`; if not, it is a guess.
    pub sure: bool,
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
    pub warmth: Warmth,
    pub folder: Option<Box<Folder>>,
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
    /// The trace doesn't say. This entry, which is in no folder's list, holds what is there.
    Hidden(EntryKey),
}

#[derive(Default)]
pub struct Folder {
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
}

/// An amount of folder entries.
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

/// A name in a folder.
pub struct Entry {
    pub id: u64,
    pub folder: NodeKey,
    pub name: Bytes,
    pub now: State,
    pub start: State,
    /// Whether every call so far would have followed a link here, so that it may yet prove one.
    pub may_be_link: bool,
    /// The last change, and the state before it.
    pub changed: Option<(Moment, State)>,
}

impl Node {
    pub fn new(id: FileId, birth: Birth, realm: Realm, kind: FileKind) -> Node {
        Node {
            id,
            birth,
            realm,
            kind,
            sure: false,
            home: None,
            names: 0,
            same_as: None,
            size: if birth == Birth::Made { Size::EMPTY } else { Size::UNKNOWN },
            written: None,
            writers: 0,
            mode: None,
            mode_changed: false,
            needs: 0,
            warmth: Warmth::default(),
            folder: None,
            rare: None,
        }
    }

    /// Its kind as operations give it.
    #[inline]
    pub fn shown_kind(&self) -> FileKind {
        self.realm.kind().unwrap_or(self.kind)
    }

    /// Whether it has a size and offsets.
    #[inline]
    pub fn holds_data(&self) -> bool {
        matches!(self.shown_kind(), FileKind::Regular | FileKind::BlockDevice)
    }

    pub fn as_folder(&mut self) -> &mut Folder {
        let complete = matches!(self.birth, Birth::Made | Birth::Arrived);
        self.folder.get_or_insert_with(|| Box::new(Folder { complete, ..Folder::default() }))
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
