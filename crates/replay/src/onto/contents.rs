//! Tells whether a device or an image holds anybody's data.
//!
//! Each sector that a replay writes is random but for its last eight bytes, which are a hash of
//! the rest. So a target shows, sector by sector, what is blank, what a replay wrote, and what
//! something else has written since. No record of earlier replays is needed.

use rustix::fs::SeekFrom;
use rustix::io::Errno;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use twox_hash::XxHash64;

const SECTOR: usize = 512;
const TAG: usize = 8;
const CHUNK: u64 = 1 << 20;
/// Direct I/O takes a buffer that is aligned so.
const ALIGNMENT: usize = 4096;
/// A target with up to this many bytes is read whole.
const READ_WHOLE: u64 = 1 << 30;
/// Of a larger one, this much is read at each end, where file systems and volumes keep their labels.
const END: u64 = 32 << 20;
/// Between those, this many evenly spaced pieces are read, each of this size.
const SAMPLES: (u64, u64) = (1024, 64 << 10);

fn tag(sector: &[u8; SECTOR]) -> [u8; TAG] {
    XxHash64::oneshot(u64::from_le_bytes(*b"iotape\0\0"), &sector[..SECTOR - TAG]).to_le_bytes()
}

/// Makes sectors of random bytes recognisable as a replay's.
pub fn sign(sectors: &mut [u8]) {
    for sector in sectors.as_chunks_mut::<SECTOR>().0 {
        let tag = tag(sector);
        sector[SECTOR - TAG..].copy_from_slice(&tag);
    }
}

/// Erased flash can read as ones.
fn is_expendable(sector: &[u8; SECTOR]) -> bool {
    *sector == [0; SECTOR] || sector[SECTOR - TAG..] == tag(sector) || *sector == [0xff; SECTOR]
}

/// Reads parts of a target that is open for direct I/O.
pub struct Scanner<'a> {
    file: &'a File,
    block: u64,
    memory: Vec<u8>,
}

impl<'a> Scanner<'a> {
    /// For a target whose unit of direct I/O is `block`.
    pub fn new(file: &'a File, block: u64) -> Scanner<'a> {
        Scanner { file, block, memory: vec![0; CHUNK as usize + ALIGNMENT] }
    }

    /// Whether [`Scanner::survey`] reads all of a target of this size.
    pub fn reads_whole(size: u64) -> bool {
        size <= READ_WHOLE
    }

    /// The offset of some data in a target of `size` bytes, of which a large one is only sampled.
    pub fn survey(&mut self, size: u64) -> io::Result<Option<u64>> {
        if Self::reads_whole(size) {
            return self.data_in(0..size);
        }
        let (samples, length) = SAMPLES;
        let starts = (0..samples).map(|sample| size / samples * sample / length * length);
        let between = starts.map(|start| start..start + length);
        for range in [0..END, size - END..size].into_iter().chain(between) {
            if let Some(offset) = self.data_in(range)? {
                return Ok(Some(offset));
            }
        }
        Ok(None)
    }

    /// The offset of the first data in a range of whole blocks.
    pub fn data_in(&mut self, mut range: Range<u64>) -> io::Result<Option<u64>> {
        let start = self.memory.as_ptr().align_offset(ALIGNMENT);
        loop {
            // This passes over the holes of an image. A device refuses it.
            match rustix::fs::seek(self.file, SeekFrom::Data(range.start)) {
                Ok(next) => range.start = range.start.max(next - next % self.block),
                Err(Errno::NXIO) => return Ok(None),
                Err(_) => {}
            }
            if range.is_empty() {
                return Ok(None);
            }
            let chunk = &mut self.memory[start..][..(range.end - range.start).min(CHUNK) as usize];
            self.file.read_exact_at(chunk, range.start)?;
            if let Some(at) = chunk.as_chunks().0.iter().position(|one| !is_expendable(one)) {
                return Ok(Some(range.start + (at * SECTOR) as u64));
            }
            range.start += chunk.len() as u64;
        }
    }
}
