//! Gives a new file the data, holes and unwritten extents that the original had.

use super::Step;
use super::build::{Cursor, Wrote};
use super::layout::Layout;
use iotape_model::{PAGE, Ranges};
use iotape_resolve::Data;
use rustix::fs::{FallocateFlags, Mode, OFlags};
use rustix::io::Errno;
use std::fs::File;
use std::io;
use std::os::fd::BorrowedFd;
use std::os::unix::fs::FileExt;

const CHUNK: u64 = 1 << 20;

/// Every block is different, so that storage can neither compress nor share them.
pub fn fill(file: &File, data: &Data, wrote: Wrote) -> io::Result<()> {
    let whole = Ranges::from(0..data.size);
    let is_plain = Step::Allocation.is_left_out();
    let written = if is_plain { &whole } else { &data.written };
    // The size comes first, or XFS would fill the holes with the blocks that it reserves for appends.
    if *written != whole {
        file.set_len(data.size)?;
    }
    for range in data.unwritten.iter().filter(|_| !is_plain) {
        let length = range.end - range.start;
        match rustix::fs::fallocate(file, FallocateFlags::KEEP_SIZE, range.start, length) {
            // A hole is the nearest thing, and is what the program would have had there.
            Ok(()) | Err(Errno::OPNOTSUPP) => wrote(length)?,
            Err(error) => return Err(error.into()),
        }
    }
    // A write makes folios as large as itself, and the kernel evicts only whole ones. So none may
    // span warm and cold pages, or pages that the replay is to evict one by one.
    let most = if data.loses_pages && !data.cached.is_empty() { PAGE } else { CHUNK };
    let (mut random, mut buffer) = (fastrand::Rng::new(), vec![0; data.size.min(most) as usize]);
    for extent in written.iter() {
        let mut parts =
            Vec::from_iter(data.cached.within(extent.clone()).chain(data.cached.gaps(extent)));
        parts.sort_unstable_by_key(|part| part.start);
        for part in parts {
            for offset in part.clone().step_by(most as usize) {
                let chunk = &mut buffer[..(part.end - offset).min(most) as usize];
                random.fill(chunk);
                file.write_all_at(chunk, offset)?;
                wrote(chunk.len() as u64)?;
            }
        }
    }
    Ok(())
}

/// Writes the pages again that the original had dirty, once the tree is written back. The replay's
/// first sync of the file then has as much to do as the program's.
pub fn make_dirty(layout: &Layout, root: BorrowedFd) -> io::Result<()> {
    let (mut cursor, mut buffer) = (Cursor::new(root), Vec::new());
    for (path, data) in layout.files() {
        let Some(dirty) = &data.dirty else { continue };
        let flags = OFlags::WRONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let opened = cursor.enter(path).and_then(|(directory, name)| {
            Ok(rustix::fs::openat(directory, name, flags, Mode::empty())?)
        });
        // A file that could not be made has had its warning.
        let Ok(file) = opened.map(File::from) else { continue };
        for range in dirty.iter() {
            for offset in range.clone().step_by(CHUNK as usize) {
                buffer.resize((range.end - offset).min(CHUNK) as usize, 0);
                fastrand::fill(&mut buffer);
                file.write_all_at(&buffer, offset)?;
            }
        }
    }
    Ok(())
}
