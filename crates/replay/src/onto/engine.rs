//! What the two async interfaces have in common.

use iotape_model::{BlockOp, Nanos};
use std::io;

/// A read, write or flush.
#[derive(Clone, Copy)]
pub struct Transfer {
    /// Comes back with its completion.
    pub tag: u64,
    pub op: BlockOp,
    pub offset: u64,
    pub bytes: u32,
    pub fua: bool,
}

/// A way to have many transfers in flight on one target.
pub trait Engine {
    /// Starts a transfer.
    fn submit(&mut self, transfer: Transfer) -> io::Result<()>;

    /// Waits up to `patience` for a completion, and adds all that there are to `done`: each one's
    /// tag, and its bytes or its error number negated.
    fn reap(&mut self, patience: Nanos, done: &mut Vec<(u64, i64)>) -> io::Result<()>;
}

/// The memory that transfers use. All reads share one buffer, since nobody looks at it, and
/// writes come from changing places in random bytes, so that a device cannot compress them.
///
/// It must not be dropped while the kernel has a transfer.
pub struct Buffers {
    read: Vec<u8>,
    written: Vec<u8>,
    longest: usize,
    random: fastrand::Rng,
}

impl Buffers {
    const ALIGNMENT: usize = 4096;
    const VARIETY: usize = 16 << 20;

    /// Buffers for transfers of up to `longest` bytes.
    pub fn new(longest: usize) -> Buffers {
        let mut random = fastrand::Rng::new();
        // Touching the pages now keeps their faults out of the replay.
        let read = vec![1; longest + Self::ALIGNMENT];
        let mut written = vec![0; longest + Self::VARIETY + Self::ALIGNMENT];
        random.fill(&mut written);
        Buffers { read, written, longest, random }
    }

    /// The address of a buffer that is long enough for `transfer`.
    pub fn address(&mut self, transfer: &Transfer) -> *mut u8 {
        assert!(transfer.bytes as usize <= self.longest);
        let (memory, start) = match transfer.op {
            BlockOp::Read => (self.read.as_mut_ptr(), 0),
            _ => (self.written.as_mut_ptr(), self.random.usize(..Self::VARIETY / Self::ALIGNMENT)),
        };
        memory.wrapping_add(memory.align_offset(Self::ALIGNMENT) + start * Self::ALIGNMENT)
    }
}
