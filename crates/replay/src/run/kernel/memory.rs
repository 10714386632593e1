//! The memory that reads fill and writes send. It is aligned for `O_DIRECT`. Nobody looks at what is
//! read, so threads may share that memory, but each write in flight has a [`Payload`] to itself.

use crate::payload::Payload;
use iotape_workload::Needs;
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};
use std::io;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

const PAGE: usize = 4096;
/// Enough for any call that is no read or write.
const LEAST: usize = 1 << 16;
/// A longer read uses the same memory several times over.
const LONGEST: usize = 32 << 20;
/// Threads have memory of their own to read into until it adds up to this.
const ALL_READS: usize = 64 << 20;
/// The payloads that are made before the clock starts add up to this, or are one.
const READY_WRITES: usize = 64 << 20;
/// All payloads add up to no more than this. A write that finds none left repeats some data.
const ALL_WRITES: usize = 1 << 30;
/// A thread keeps a payload of up to this size for its next write, and shares a larger one.
const KEPT: usize = 1 << 20;
/// The most data that is repeated. The longest write of all fits in 1,024 halves of it.
const REPEATED: usize = 4 << 20;

/// One buffer of a vector.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Vector(libc::iovec);

// SAFETY: only the kernel follows the pointer.
unsafe impl Send for Vector {}

/// The memory of all threads.
pub struct Memory {
    sink: Region,
    read: usize,
    spare: Mutex<Vec<Payload>>,
    /// The bytes that further payloads may take.
    allowance: AtomicUsize,
    repeated: Payload,
    has_repeated: AtomicBool,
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
    pub fn new(needs: &Needs, threads: usize) -> io::Result<Memory> {
        let read = (needs.read as usize).clamp(LEAST, LONGEST).next_multiple_of(PAGE);
        let sink = Region::new(read * threads.clamp(1, ALL_READS / read))?;
        let (write, at_once) = (needs.write as usize, threads + needs.depth as usize);
        let ready = match write {
            1..=ALL_WRITES => at_once.clamp(1, (READY_WRITES / write.max(LEAST)).max(1)),
            _ => 0,
        };
        let spare = Vec::from_iter((0..ready).map_while(|_| Payload::new(write)));
        let repeated = Payload::new(write.clamp(LEAST, REPEATED));
        Ok(Memory {
            sink,
            read,
            allowance: (ALL_WRITES - spare.len() * write).into(),
            spare: Mutex::new(spare),
            repeated: repeated.ok_or(io::ErrorKind::OutOfMemory)?,
            has_repeated: false.into(),
        })
    }

    pub fn buffers(&self, thread: usize) -> Buffers<'_> {
        let sink = self.sink.address + thread * self.read % self.sink.length;
        Buffers { memory: self, sink, kept: Vec::new(), vectors: Vec::new() }
    }

    /// Whether some write had no payload of its own.
    pub fn has_repeated(&self) -> bool {
        self.has_repeated.load(Relaxed)
    }

    /// The smallest spare payload that holds `count` bytes, or else a new one.
    fn payload(&self, count: usize) -> Option<Payload> {
        let mut spare = self.spare.lock().unwrap_or_else(PoisonError::into_inner);
        let fitting = (0..spare.len()).filter(|&at| spare[at].capacity() >= count);
        if let Some(at) = fitting.min_by_key(|&at| spare[at].capacity()) {
            return Some(spare.swap_remove(at));
        }
        drop(spare);
        let bytes = count.checked_next_power_of_two()?.max(PAGE);
        self.allowance.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(bytes)).ok()?;
        Payload::new(bytes)
    }
}

/// One thread's part of the memory.
pub struct Buffers<'a> {
    memory: &'a Memory,
    sink: usize,
    kept: Vec<Payload>,
    vectors: Vec<Vector>,
}

/// Memory that is good for one call: `length` bytes at `address`.
#[derive(Clone, Copy)]
pub struct Buffer {
    pub address: usize,
    pub length: usize,
}

impl Buffer {
    #[inline]
    fn of(bytes: &[u8]) -> Buffer {
        Buffer { address: bytes.as_ptr().expose_provenance(), length: bytes.len() }
    }
}

impl Buffers<'_> {
    #[inline]
    pub(super) fn sink(&self) -> Buffer {
        Buffer { address: self.sink, length: self.memory.read }
    }

    /// Random bytes that are the same each time.
    pub(super) fn repeated(&self) -> Buffer {
        Buffer::of(self.memory.repeated.bytes())
    }

    /// New data for a write of `count` bytes. It is good until the payload is given back.
    #[inline]
    pub(super) fn source(&mut self, count: usize) -> (Buffer, Option<Payload>) {
        let kept = self.kept.iter().rposition(|payload| payload.capacity() >= count);
        let kept = kept.map(|at| self.kept.swap_remove(at));
        let Some(mut payload) = kept.or_else(|| self.memory.payload(count)) else {
            self.memory.has_repeated.store(true, Relaxed);
            return (self.repeated(), None);
        };
        payload.renew(count);
        (Buffer::of(payload.bytes()), Some(payload))
    }

    /// Takes back the payload of a write that has ended.
    #[inline]
    pub(super) fn give_back(&mut self, payload: Option<Payload>) {
        match payload {
            Some(payload) if payload.capacity() <= KEPT => self.kept.push(payload),
            Some(payload) => {
                self.memory.spare.lock().unwrap_or_else(PoisonError::into_inner).push(payload)
            }
            None => {}
        }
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
            let start = buffer.address + if fits { part * each } else { 0 };
            Vector(libc::iovec {
                iov_base: std::ptr::with_exposed_provenance_mut(start),
                iov_len: length.min(buffer.length),
            })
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
            assert_eq!(vectors.iter().map(|part| part.0.iov_len).sum::<usize>(), count);
            assert!(
                vectors.iter().all(|Vector(part)| part.iov_base.addr() + part.iov_len
                    <= sink.address + sink.length)
            );
        }
    }
}
