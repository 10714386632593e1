//! The pieces that the kernel side sends ahead of a call: its strings and structs.

use super::records::{Head, PIECES};
use foldhash::HashMap;

/// The pieces of one call.
#[derive(Default)]
pub struct Pieces {
    tag: u32,
    present: u8,
    bytes: [Vec<u8>; PIECES as usize],
}

impl Pieces {
    #[inline]
    pub fn get(&self, piece: u32) -> Option<&[u8]> {
        (self.present & 1 << piece != 0).then(|| &self.bytes[piece as usize][..])
    }
}

/// Each thread's latest pieces. Their memory is used again for the thread's next call.
#[derive(Default)]
pub struct Stash {
    by_thread: HashMap<u32, Pieces>,
    none: Pieces,
}

impl Stash {
    pub fn add(&mut self, head: &Head, bytes: &[u8]) {
        let pieces = self.by_thread.entry(head.tid).or_default();
        if pieces.tag != head.number {
            (pieces.tag, pieces.present) = (head.number, 0);
        }
        pieces.present |= 1 << head.detail;
        bytes.clone_into(&mut pieces.bytes[usize::from(head.detail)]);
    }

    /// The pieces of the call with this head, which began at `start`.
    #[inline]
    pub fn of(&self, head: &Head, start: u64) -> &Pieces {
        if !head.has(super::records::CALL_HAS_PIECES) {
            return &self.none;
        }
        let found = self.by_thread.get(&head.tid).filter(|pieces| pieces.tag == start as u32);
        found.unwrap_or(&self.none)
    }

    pub fn rename(&mut self, former: u32, tid: u32) {
        if let Some(pieces) = self.by_thread.remove(&former) {
            self.by_thread.insert(tid, pieces);
        }
    }

    pub fn forget(&mut self, tid: u32) {
        self.by_thread.remove(&tid);
    }
}
