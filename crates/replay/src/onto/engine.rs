//! What the two async interfaces have in common.

use super::contents::sign;
use super::plan::MOST_DEPTH;
use crate::payload::Payload;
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

/// The memory that transfers use. All reads share one buffer, since nobody looks at it, and each
/// write in flight has new random bytes of its own.
///
/// It must not be dropped while the kernel has a transfer.
pub struct Buffers {
    read: Vec<u8>,
    /// By tag, each of which is in flight only once.
    written: Vec<Option<Payload>>,
    longest: usize,
    /// The bytes that further payloads may take. After that, writes repeat the data of `repeated`.
    allowance: usize,
    repeated: Payload,
}

impl Buffers {
    const ALIGNMENT: usize = 4096;
    const ALL_WRITES: usize = 1 << 30;

    /// Buffers for transfers of up to `longest` bytes.
    pub fn new(longest: usize) -> io::Result<Buffers> {
        let mut repeated = Payload::new(longest).ok_or(io::ErrorKind::OutOfMemory)?;
        sign(repeated.renew(longest));
        Ok(Buffers {
            // Touching the pages now keeps their faults out of the replay.
            read: vec![1; longest + Self::ALIGNMENT],
            written: (0..MOST_DEPTH).map(|_| None).collect(),
            longest,
            allowance: Self::ALL_WRITES,
            repeated,
        })
    }

    /// The address of a buffer that is long enough for `transfer`.
    pub fn address(&mut self, transfer: &Transfer) -> *mut u8 {
        let bytes = transfer.bytes as usize;
        assert!(bytes <= self.longest);
        if transfer.op != BlockOp::Write {
            let memory = self.read.as_mut_ptr();
            return memory.wrapping_add(memory.align_offset(Self::ALIGNMENT));
        }
        let own = &mut self.written[transfer.tag as usize];
        if own.as_ref().is_none_or(|payload| payload.capacity() < bytes) {
            self.allowance += own.take().map_or(0, |payload| payload.capacity());
            let capacity = bytes.next_power_of_two().max(Self::ALIGNMENT);
            *own = Some(capacity).filter(|&it| it <= self.allowance).and_then(Payload::new);
            self.allowance -= own.as_ref().map_or(0, Payload::capacity);
        }
        let Some(payload) = own else { return self.repeated.bytes().as_ptr().cast_mut() };
        let data = payload.renew(bytes);
        sign(data);
        data.as_mut_ptr()
    }
}
