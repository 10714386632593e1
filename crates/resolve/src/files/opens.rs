//! Open files, each kept for as long as a descriptor, mapping or request holds it.

use crate::arena::{Arena, Key};
use crate::names::{Listing, NodeKey};
use iotape_model::constants::{O_ACCMODE, O_RDONLY};
use iotape_model::{Bytes, OpenFile, OpenId};
use std::ops::{Index, IndexMut};

pub type OpenKey = Key<Open>;

pub struct Open {
    pub file: OpenFile,
    pub node: NodeKey,
    holders: u32,
    /// The position; if it is not known, as if the file had been opened at its start.
    pub position: u64,
    pub position_known: bool,
    /// Whether a write through it was given a place by a guess, so that a replay's position is not `position`.
    pub position_guessed: bool,
    /// The path that the open's own spelling led to, where the kernel names another.
    pub spelled: Option<Bytes>,
    /// Whether it is among its node's writers.
    pub writer: bool,
    /// Whether the kernel's attributes have been taken in, and its path listed as written to.
    pub described: bool,
    pub listed_as_written: bool,
    /// Whether any call moved data through it.
    pub moved_data: bool,
    /// Whether it has been mapped so that writes reach the file, and whether as part of a program.
    pub mapped_writable: bool,
    pub mapped_by_loader: bool,
    /// The listing under way.
    pub listing: Option<Listing>,
}

impl Open {
    pub fn new(file: OpenFile, node: NodeKey) -> Open {
        Open {
            writer: file.flags.is_none_or(|flags| flags & O_ACCMODE != O_RDONLY),
            position_known: !file.inherited,
            file,
            node,
            holders: 0,
            position: 0,
            position_guessed: false,
            spelled: None,
            described: false,
            listed_as_written: false,
            moved_data: false,
            mapped_writable: false,
            mapped_by_loader: false,
            listing: None,
        }
    }

    #[inline]
    pub fn has_flag(&self, flag: i64) -> bool {
        self.file.has_flag(flag)
    }

    #[inline]
    pub fn seek(&mut self, position: u64) {
        (self.position, self.position_known) = (position, true);
    }
}

#[derive(Default)]
pub struct Opens {
    opens: Arena<Open>,
    next_id: u64,
    /// Those that lost their last holder. They stay until the operation at hand has been given.
    pub released: Vec<OpenKey>,
}

impl Opens {
    /// Adds an open file, with one hold on it.
    pub fn add(&mut self, mut open: Open) -> OpenKey {
        (open.file.id, open.holders) = (OpenId(self.next_id), 1);
        self.next_id += 1;
        self.opens.insert(open)
    }

    pub fn hold(&mut self, key: OpenKey) -> OpenKey {
        self.opens[key].holders += 1;
        if self.opens[key].holders == 1 {
            self.released.retain(|&released| released != key);
        }
        key
    }

    pub fn let_go(&mut self, key: OpenKey) {
        self.opens[key].holders -= 1;
        if self.opens[key].holders == 0 {
            self.released.push(key);
        }
    }

    pub fn remove(&mut self, key: OpenKey) -> Open {
        self.opens.remove(key)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Open> {
        self.opens.iter().map(|(_, open)| open)
    }
}

impl Index<OpenKey> for Opens {
    type Output = Open;

    #[inline]
    fn index(&self, key: OpenKey) -> &Open {
        &self.opens[key]
    }
}

impl IndexMut<OpenKey> for Opens {
    #[inline]
    fn index_mut(&mut self, key: OpenKey) -> &mut Open {
        &mut self.opens[key]
    }
}
