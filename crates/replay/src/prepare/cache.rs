//! Puts the prepared files in the page cache or out of it, one by one, so that no other file's
//! pages are touched.

use super::build::{Cursor, is_about_one_file};
use super::layout::Layout;
use super::unless_stopped;
use iotape_resolve::Data;
use rustix::fs::{self, Advice, Mode, OFlags};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::BorrowedFd;
use std::os::unix::fs::FileExt;
use std::sync::atomic::AtomicBool;

pub const READ: OFlags = OFlags::RDONLY.union(OFlags::NONBLOCK).union(OFlags::CLOEXEC);
/// Above this many files, one flush of the file system is quicker than one of each.
const MOST_SINGLE_FLUSHES: usize = 500;
const PAGE: u64 = 4096;

/// What the page cache holds of the prepared files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Cache {
    /// Nothing.
    Cold,
    /// Everything.
    Warm,
    /// What it held when the trace was recorded.
    #[default]
    Recorded,
}

impl Cache {
    fn bytes_of(self, data: &Data) -> u64 {
        match self {
            Cache::Cold => 0,
            Cache::Warm => data.size,
            Cache::Recorded => data.cached,
        }
    }
}

/// Writes the tree out, so that the replay does not pay for that, and sets what is cached.
pub fn settle(
    layout: &Layout,
    root: BorrowedFd,
    cache: Cache,
    stop: &AtomicBool,
) -> io::Result<()> {
    let files: Vec<_> = layout.files().filter(|(_, data)| data.size > 0).collect();
    let singly = files.len() <= MOST_SINGLE_FLUSHES;
    if !singly {
        fs::syncfs(root)?;
    }
    let mut cursor = Cursor::new(root);
    for (path, data) in files {
        unless_stopped(stop)?;
        let opened = cursor.enter(path).and_then(|(folder, name)| {
            Ok(fs::openat(folder, name, READ | OFlags::NOFOLLOW, Mode::empty())?)
        });
        let file = match opened {
            Ok(file) => File::from(file),
            Err(error) if is_never_read(&error) => continue,
            Err(error) => return Err(error),
        };
        if singly {
            file.sync_data()?;
        }
        set(&file, data, cache);
    }
    Ok(())
}

/// Whether the file could not be made, which has had its warning, or the trace could not read it.
fn is_never_read(error: &io::Error) -> bool {
    is_about_one_file(error)
        || matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied)
}

/// As [`set`], for a file that may have dirty pages, which cannot be evicted.
pub fn flush_and_set(file: &File, data: &Data, cache: Cache) {
    if cache.bytes_of(data) < data.size {
        let _ = file.sync_data();
    }
    set(file, data, cache);
}

/// The kernel takes all of this as advice, so a failure is no error.
fn set(file: &File, data: &Data, cache: Cache) {
    let cached = cache.bytes_of(data);
    if cached < data.size {
        let _ = fs::fadvise(file, 0, None, Advice::DontNeed);
        // Readahead would load more than is asked for.
        let _ = fs::fadvise(file, 0, None, Advice::Random);
    }
    let mut buffer = vec![0; cached.next_multiple_of(PAGE).min(1 << 20) as usize];
    let mut left = cached;
    for extent in data.extents() {
        let mut offset = extent.start;
        while offset < extent.end && left > 0 {
            let length = left.min(extent.end - offset).min(buffer.len() as u64);
            match file.read_at(&mut buffer[..length as usize], offset) {
                Ok(0) | Err(_) => return,
                Ok(read) => (offset, left) = (offset + read as u64, left - read as u64),
            }
        }
    }
}
