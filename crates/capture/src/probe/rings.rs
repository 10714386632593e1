//! The kernel's ring buffers, read in place and merged by time.
//!
//! A record's time is taken before its place in a ring is reserved. So whatever precedes record A
//! in its ring is older than any record that A caused, and merging the rings by their first records
//! never puts an effect before its cause, even where one ring is slightly out of order.

#![allow(unsafe_code)]

use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ffi::c_void;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::{io, ptr, slice};

const BUSY: u32 = 1 << 31;
const DISCARDED: u32 = 1 << 30;
const HEADER: usize = 8;
/// The kernel repeats a ring's start after its end. Mapping only this much of the repeat keeps the
/// ring from counting twice in the recorder's resident memory.
const LONGEST_RECORD: usize = 64 << 10;
/// How much is read before the kernel is told; each telling takes a cache line from the writer.
const RELEASE_STEP: u64 = 64 << 10;

struct Mapped {
    start: *mut c_void,
    bytes: usize,
}

// SAFETY: the mapping belongs to the process, not to the thread that made it.
unsafe impl Send for Mapped {}

impl Mapped {
    fn new(map: impl AsFd, offset: usize, bytes: usize, access: ProtFlags) -> io::Result<Mapped> {
        // SAFETY: a new mapping at an address of the kernel's choosing aliases nothing.
        let start =
            unsafe { mmap(ptr::null_mut(), bytes, access, MapFlags::SHARED, map, offset as u64)? };
        Ok(Mapped { start, bytes })
    }

    fn position(&self) -> &AtomicU64 {
        // SAFETY: both of a ring's mappings start with an aligned position, updated atomically.
        unsafe { &*self.start.cast() }
    }
}

impl Drop for Mapped {
    fn drop(&mut self) {
        // SAFETY: the range is this mapping, and no borrow of it outlives `self`.
        let _ = unsafe { munmap(self.start, self.bytes) };
    }
}

/// The values of an array map that has `BPF_F_MMAPABLE`, as 64-bit words.
pub(crate) struct SharedWords(Mapped);

impl SharedWords {
    pub fn new(map: impl AsFd, count: usize) -> io::Result<SharedWords> {
        Mapped::new(map, 0, 8 * count, ProtFlags::READ | ProtFlags::WRITE).map(SharedWords)
    }

    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is aligned and this long, and the programs change it atomically.
        unsafe { slice::from_raw_parts(self.0.start.cast(), self.0.bytes / 8) }
    }
}

/// One of the kernel's ring buffers.
pub(super) struct Ring {
    consumer: Mapped,
    producer: Mapped,
    page: usize,
    mask: u64,
    read: u64,
    released: u64,
    end: u64,
    /// The length of the record at `read`, once `first_time` has found one.
    length: usize,
    /// Whether the programs have turned to other rings. All of its records come before theirs.
    is_superseded: bool,
}

impl Ring {
    pub fn new(map: impl AsFd, bytes: usize) -> io::Result<Ring> {
        let page = rustix::param::page_size();
        let mapped = page + bytes + bytes.min(LONGEST_RECORD);
        Ok(Ring {
            consumer: Mapped::new(&map, 0, page, ProtFlags::READ | ProtFlags::WRITE)?,
            producer: Mapped::new(&map, page, mapped, ProtFlags::READ)?,
            page,
            mask: bytes as u64 - 1,
            read: 0,
            released: 0,
            end: 0,
            length: 0,
            is_superseded: false,
        })
    }

    fn offset(&self) -> usize {
        self.page + (self.read & self.mask) as usize
    }

    /// The time by which the first unread record is merged.
    #[inline]
    fn first_time(&mut self) -> Option<u64> {
        while self.read < self.end {
            // SAFETY: the offset is an aligned one inside the mapping, where the kernel keeps a header.
            let header: &AtomicU32 = unsafe { &*self.producer.start.add(self.offset()).cast() };
            let header = header.load(Ordering::Acquire);
            if header & BUSY != 0 {
                std::thread::yield_now();
                continue;
            }
            self.length = (header & !DISCARDED) as usize;
            if header & DISCARDED == 0 {
                let time = self.record().first_chunk().filter(|_| !self.is_superseded);
                return Some(time.map_or(0, |time| u64::from_ne_bytes(*time)));
            }
            self.skip();
        }
        None
    }

    #[inline]
    fn record(&self) -> &[u8] {
        let start = self.offset() + HEADER;
        assert!(start + self.length <= self.producer.bytes, "a record longer than ring.h allows");
        // SAFETY: the range is inside the mapping, and the kernel leaves a finished record alone
        // until it is released, which takes `&mut self`.
        unsafe { slice::from_raw_parts(self.producer.start.add(start).cast(), self.length) }
    }

    #[inline]
    fn skip(&mut self) {
        self.read += (HEADER + self.length).next_multiple_of(8) as u64;
        if self.read - self.released >= RELEASE_STEP {
            self.release();
        }
    }

    fn release(&mut self) {
        self.released = self.read;
        self.consumer.position().store(self.read, Ordering::Release);
    }
}

/// All the rings of one object.
#[derive(Default)]
pub(super) struct Rings {
    rings: Vec<Ring>,
    /// The time of each waiting ring's first record.
    waiting: BinaryHeap<Reverse<(u64, usize)>>,
    current: Option<usize>,
    horizon: u64,
}

impl Rings {
    pub fn new(rings: Vec<Ring>) -> Rings {
        Rings { rings, ..Rings::default() }
    }

    /// Adds the rings that the programs now use in place of the others. Call it between passes.
    pub fn succeed_with(&mut self, rings: Vec<Ring>) {
        self.rings.iter_mut().for_each(|ring| ring.is_superseded = true);
        self.rings.extend(rings);
    }

    /// Call it between passes.
    pub fn drop_superseded(&mut self) {
        self.rings.retain(|ring| !ring.is_superseded);
    }

    pub fn unread_bytes(&self) -> u64 {
        let unread = |ring: &Ring| ring.producer.position().load(Ordering::Relaxed) - ring.read;
        self.rings.iter().map(unread).sum()
    }

    /// Starts a pass over the records that are there now and no later than `horizon`.
    pub fn look(&mut self, horizon: u64) {
        self.horizon = horizon;
        for (index, ring) in self.rings.iter_mut().enumerate() {
            ring.end = ring.producer.position().load(Ordering::Acquire);
            let first = ring.first_time().filter(|&time| time <= horizon);
            self.waiting.extend(first.map(|time| Reverse((time, index))));
        }
    }

    /// Moves to the pass's next record, if it has one.
    #[inline]
    pub fn advance(&mut self) -> bool {
        if let Some(index) = self.current {
            let ring = &mut self.rings[index];
            ring.skip();
            match ring.first_time().filter(|&time| time <= self.horizon) {
                Some(time) if self.waiting.peek().is_none_or(|next| time <= next.0.0) => {
                    return true;
                }
                Some(time) => self.waiting.push(Reverse((time, index))),
                None => ring.release(),
            }
        }
        self.current = self.waiting.pop().map(|Reverse((_, index))| index);
        self.current.is_some()
    }

    /// The record that `advance` moved to.
    #[inline]
    pub fn record(&self) -> &[u8] {
        self.current.map_or(&[], |index| self.rings[index].record())
    }
}
