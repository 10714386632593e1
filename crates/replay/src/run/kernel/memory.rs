//! The memory that reads fill and writes send. It is aligned for `O_DIRECT`, and only the kernel
//! looks at it, so lanes may share it.

use crate::plan::Needs;
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};
use std::io;

const PAGE: usize = 4096;
/// Enough for any call that is no read or write.
const LEAST: usize = 1 << 16;
/// A longer read or write uses the same memory several times over.
const LONGEST: usize = 32 << 20;
/// Lanes have memory of their own to read into until it adds up to this.
const ALL_READS: usize = 64 << 20;
/// Successive writes start at different places in this much, so that few blocks are alike.
const VARIETY: usize = 256 << 10;

/// One buffer of a vector, laid out as `struct iovec`.
pub type Vector = [usize; 2];

/// The memory of all lanes.
pub struct Memory {
    sink: Region,
    source: Region,
    read: usize,
    write: usize,
}

struct Region {
    address: usize,
    length: usize,
}

impl Region {
    fn new(length: usize) -> io::Result<Region> {
        let (protection, flags) =
            (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::NORESERVE);
        // SAFETY: the kernel chooses the place, so no other memory is replaced.
        let start = unsafe { mmap_anonymous(std::ptr::null_mut(), length, protection, flags) }?;
        Ok(Region { address: start.expose_provenance(), length })
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: the region owns the mapping, and the buffers and rings that used it are gone.
        _ = unsafe { munmap(std::ptr::with_exposed_provenance_mut(self.address), self.length) };
    }
}

impl Memory {
    pub fn new(needs: &Needs, lanes: usize) -> io::Result<Memory> {
        let size = |bytes: u64| (bytes as usize).clamp(LEAST, LONGEST).next_multiple_of(PAGE);
        let (read, write) = (size(needs.read), size(needs.write));
        let sink = Region::new(read * lanes.clamp(1, ALL_READS / read))?;
        let source = Region::new(write + VARIETY)?;
        let start = std::ptr::with_exposed_provenance_mut(source.address);
        // SAFETY: the region is mapped, zeroed, and not shared yet.
        fastrand::fill(unsafe { std::slice::from_raw_parts_mut(start, source.length) });
        Ok(Memory { sink, source, read, write })
    }

    pub fn buffers(&self, lane: usize) -> Buffers<'_> {
        let sink = self.sink.address + lane * self.read % self.sink.length;
        Buffers { memory: self, sink, turn: 0, vectors: Vec::new() }
    }
}

/// One lane's part of the memory.
pub struct Buffers<'a> {
    memory: &'a Memory,
    sink: usize,
    turn: usize,
    vectors: Vec<Vector>,
}

/// Memory that is good for one call: `length` bytes at `address`.
#[derive(Clone, Copy)]
pub struct Buffer {
    pub address: usize,
    pub length: usize,
}

impl Buffers<'_> {
    #[inline]
    pub(super) fn sink(&self) -> Buffer {
        Buffer { address: self.sink, length: self.memory.read }
    }

    /// Incompressible data for a write of `count` bytes.
    #[inline]
    pub(super) fn source(&mut self, count: usize) -> Buffer {
        self.turn = (self.turn + count.next_multiple_of(PAGE)) % VARIETY;
        Buffer { address: self.memory.source.address + self.turn, length: self.memory.write }
    }

    /// Splits `count` bytes into `parts` vectors within `buffer`, or more if they do not fit.
    pub(super) fn vectors(&mut self, buffer: Buffer, count: usize, parts: i64) -> &[Vector] {
        let fits = count <= buffer.length;
        let least = if fits { 1 } else { count.div_ceil(buffer.length / 2) };
        let parts = (parts.max(0) as usize).max(least).min(1024);
        let unit = [PAGE, 512].into_iter().find(|&unit| count.is_multiple_of(unit)).unwrap_or(1);
        let each = count / parts / unit * unit;
        self.vectors.clear();
        self.vectors.extend((0..parts).map(|part| {
            let length = if part + 1 == parts { count - part * each } else { each };
            [buffer.address + if fits { part * each } else { 0 }, length.min(buffer.length)]
        }));
        &self.vectors
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn vectors_add_up_and_stay_within_the_buffer() {
        let memory = Memory::new(&Needs { read: u64::MAX, ..Needs::default() }, 3).unwrap();
        let (mut buffers, mut random) = (memory.buffers(2), fastrand::Rng::with_seed(3));
        let sink = buffers.sink();
        assert!(sink.address + sink.length <= memory.sink.address + memory.sink.length);
        for _ in 0..1000 {
            let count = random.usize(..0x7fff_f000) >> random.u32(..31) << random.u32(..2) >> 1;
            let vectors = buffers.vectors(sink, count, random.i64(-1..2000));
            assert_eq!(vectors.iter().map(|[_, length]| length).sum::<usize>(), count);
            assert!(vectors.iter().all(|[at, length]| at + length <= sink.address + sink.length));
        }
    }
}
