//! The holes and unwritten extents of an image.
//!
//! A file system answers a read of those without its device, and commits its journal after a write
//! to them. A device does neither, so they are written before the replay.

use super::Target;
use super::contents::sign;
use crate::holes;
use crate::payload::Payload;
use rustix::fs::{self, Advice, SeekFrom};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

/// A file system allocates whole blocks of this size, and would zero the rest of one.
const BLOCK: u64 = 4096;
const CHUNK: usize = 1 << 20;

/// An unwritten extent passes for data while its zeros are in the page cache.
fn has_holes(target: &Target) -> bool {
    if target.is_device {
        return false;
    }
    _ = fs::fadvise(&target.file, 0, None, Advice::DontNeed);
    fs::seek(&target.file, SeekFrom::Hole(0)).is_ok_and(|first| first < target.size)
}

/// How many bytes of these ranges lie in holes.
pub fn count(
    target: &Target,
    ranges: impl Iterator<Item = io::Result<Range<u64>>>,
) -> io::Result<u64> {
    let has_holes = has_holes(target);
    ranges.take_while(|_| has_holes).map(|range| holes::bytes(&target.file, range?)).sum()
}

/// Writes a replay's data to the holes in these ranges, and to nothing else.
pub fn fill(
    target: &Target,
    ranges: impl Iterator<Item = io::Result<Range<u64>>>,
) -> io::Result<()> {
    if !has_holes(target) {
        return Ok(());
    }
    let mut payload = Payload::new(CHUNK).ok_or(io::ErrorKind::OutOfMemory)?;
    let mut write = |range: Range<u64>| {
        holes::each(&target.file, range, |hole| {
            let whole =
                hole.start.next_multiple_of(target.block)..hole.end - hole.end % target.block;
            whole.clone().step_by(CHUNK).try_for_each(|offset| {
                let data = payload.renew((whole.end - offset).min(CHUNK as u64) as usize);
                sign(data);
                target.file.write_all_at(data, offset)
            })
        })
    };
    // Requests that follow each other are joined, which makes for fewer writes and extents.
    let (unit, mut joined) = (target.block.max(BLOCK), 0..0);
    for range in ranges {
        let range = range?;
        let range =
            range.start - range.start % unit..range.end.next_multiple_of(unit).min(target.size);
        if (joined.start..=joined.end).contains(&range.start) {
            joined.end = joined.end.max(range.end);
        } else {
            write(std::mem::replace(&mut joined, range))?;
        }
    }
    write(joined)?;
    target.file.sync_all()
}
