//! Finds the parts of a file that no write has reached: its holes and unwritten extents.

use iotape_resolve::Data;
use rustix::fs::{self, SeekFrom};
use rustix::io::Errno;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;

/// Gives `each` those parts of a range. An unwritten extent passes for data while its zeros are in
/// the page cache, and so does all of a file whose file system cannot tell.
pub fn each(
    file: &File,
    mut range: Range<u64>,
    mut each: impl FnMut(Range<u64>) -> io::Result<()>,
) -> io::Result<()> {
    while !range.is_empty() {
        let data = match fs::seek(file, SeekFrom::Data(range.start)) {
            Ok(data) => data.min(range.end),
            Err(Errno::NXIO) => range.end,
            Err(_) => return Ok(()),
        };
        if data > range.start {
            each(range.start..data)?;
        }
        if data == range.end {
            break;
        }
        range.start = fs::seek(file, SeekFrom::Hole(data))?.max(data + 1);
    }
    Ok(())
}

/// The bytes of a range that lie in such parts.
pub fn bytes(file: &File, range: Range<u64>) -> io::Result<u64> {
    let mut bytes = 0;
    let add = |hole: Range<u64>| {
        bytes += hole.end - hole.start;
        Ok(())
    };
    each(file, range, add).map(|()| bytes)
}

/// The bytes of holes and unwritten extents in the files that a replay starts from.
#[derive(Clone, Copy, Debug, Default)]
pub struct Unwritten {
    /// As the trace shows them.
    pub recorded: u64,
    /// As the file system shows them.
    pub found: u64,
}

impl Unwritten {
    /// Adds a file that is to hold `data`, before any of its pages is loaded.
    pub fn add(&mut self, file: &File, data: &Data) {
        let length = |range: Range<u64>| range.end - range.start;
        let within: u64 = data.written.gaps(0..data.size).map(length).sum();
        let beyond: u64 = data.unwritten.within(data.size..u64::MAX).map(length).sum();
        if within == 0 && beyond == 0 {
            return;
        }
        // Only the count of its blocks shows those beyond a file's end.
        let found = bytes(file, 0..data.size).unwrap_or(0);
        let spare = |it: std::fs::Metadata| {
            (it.blocks() * 512).saturating_sub(it.len().saturating_sub(found))
        };
        let found_beyond = file.metadata().map_or(0, spare).min(beyond);
        *self += Unwritten { recorded: within.saturating_add(beyond), found: found + found_beyond };
    }
}

impl std::ops::AddAssign for Unwritten {
    fn add_assign(&mut self, other: Unwritten) {
        self.recorded = self.recorded.saturating_add(other.recorded);
        self.found = self.found.saturating_add(other.found);
    }
}
