//! Numbered records in a temporary file, so that memory stays flat in the events.

use bytemuck::{CheckedBitPattern, NoUninit};
use std::fs::File;
use std::io;
use std::marker::PhantomData;
use std::os::unix::fs::FileExt;

/// The records that are written at once.
const BUFFERED: usize = 4096;
/// The records that are read at once, and the blocks of them that a reader holds. Simulated
/// threads drift apart, so each needs a block of its own.
const BLOCK: usize = 128;
const BLOCKS: usize = 512;

pub struct Records<T> {
    file: File,
    /// The number of records that are in the file, and the bytes of those after them.
    written: u64,
    buffer: Vec<u8>,
    record: PhantomData<T>,
}

impl<T: NoUninit + CheckedBitPattern> Records<T> {
    const SIZE: usize = size_of::<T>();

    pub fn new() -> io::Result<Records<T>> {
        let file = tempfile::tempfile()?;
        Ok(Records { file, written: 0, buffer: Vec::new(), record: PhantomData })
    }

    #[inline]
    pub fn len(&self) -> u64 {
        self.written + (self.buffer.len() / Self::SIZE) as u64
    }

    #[inline]
    pub fn push(&mut self, record: &T) -> io::Result<()> {
        self.buffer.extend_from_slice(bytemuck::bytes_of(record));
        if self.buffer.len() >= BUFFERED * Self::SIZE { self.flush() } else { Ok(()) }
    }

    pub fn replace(&mut self, number: u64, record: &T) -> io::Result<()> {
        let bytes = bytemuck::bytes_of(record);
        match number.checked_sub(self.written) {
            Some(at) => {
                self.buffer[at as usize * Self::SIZE..][..Self::SIZE].copy_from_slice(bytes)
            }
            None => self.file.write_all_at(bytes, number * Self::SIZE as u64)?,
        }
        Ok(())
    }

    /// Must come between the last change and the first reader.
    pub fn flush(&mut self) -> io::Result<()> {
        self.file.write_all_at(&self.buffer, self.written * Self::SIZE as u64)?;
        self.written = self.len();
        self.buffer.clear();
        Ok(())
    }

    pub fn reader(&self) -> Reader<'_, T> {
        Reader { records: self, blocks: vec![(u64::MAX, Vec::new()); BLOCKS] }
    }

    /// All records, in order.
    pub fn iter(&self) -> impl Iterator<Item = io::Result<T>> {
        let mut reader = Reader { records: self, blocks: vec![(u64::MAX, Vec::new())] };
        (0..self.written).map(move |number| reader.get(number))
    }
}

pub struct Reader<'a, T> {
    records: &'a Records<T>,
    /// The number and bytes of each block. How many there are is a power of two.
    blocks: Vec<(u64, Vec<u8>)>,
}

impl<T: NoUninit + CheckedBitPattern> Reader<'_, T> {
    #[inline]
    pub fn get(&mut self, number: u64) -> io::Result<T> {
        let (size, block) = (size_of::<T>(), number / BLOCK as u64);
        let place = block as usize & (self.blocks.len() - 1);
        let (held, bytes) = &mut self.blocks[place];
        if *held != block {
            let first = block * BLOCK as u64;
            bytes.resize((self.records.written - first).min(BLOCK as u64) as usize * size, 0);
            self.records.file.read_exact_at(bytes, first * size as u64)?;
            *held = block;
        }
        let bytes = &bytes[number as usize % BLOCK * size..][..size];
        bytemuck::checked::try_pod_read_unaligned(bytes)
            .map_err(|_| io::ErrorKind::InvalidData.into())
    }
}
