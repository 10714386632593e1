//! Puts the prepared files in the page cache or out of it, one by one, so that no other file's
//! pages are evicted.

use super::build::{Cursor, is_about_one_file};
use super::layout::Layout;
use super::{Step, unless_stopped};
use crate::Unwritten;
use iotape_model::{Ranges, pages_of};
use iotape_resolve::Data;
use rustix::fs::{self, Advice, Mode, OFlags};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::num::NonZeroU64;
use std::os::fd::BorrowedFd;
use std::os::unix::fs::FileExt;
use std::sync::atomic::AtomicBool;

pub const READ: OFlags = OFlags::RDONLY.union(OFlags::NONBLOCK).union(OFlags::CLOEXEC);
/// Above this many files, one flush of the file system is quicker than one of each.
const MOST_SINGLE_FLUSHES: usize = 500;
const LONGEST_READ: u64 = 1 << 20;

/// What the page cache holds of the prepared files at the start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Cache {
    /// Nothing.
    Cold,
    /// Everything, and nothing is evicted or read in place of metadata later.
    Warm,
    /// What it held when the trace was recorded.
    #[default]
    Recorded,
}

impl Cache {
    fn ranges_of(self, data: &Data) -> Ranges {
        match self {
            _ if Step::Cache.is_left_out() => (0..data.size).into(),
            Cache::Cold => Ranges::default(),
            Cache::Warm => (0..data.size).into(),
            Cache::Recorded => data.cached.clone(),
        }
    }
}

/// Writes the tree out, so that the replay does not pay for that, and sets what is cached.
pub fn settle(
    layout: &Layout,
    root: BorrowedFd,
    cache: Cache,
    stop: &AtomicBool,
) -> io::Result<Unwritten> {
    let mut unwritten = Unwritten::default();
    let files: Vec<_> =
        layout.files().filter(|(_, data)| data.size > 0 || !data.unwritten.is_empty()).collect();
    let singly = files.len() <= MOST_SINGLE_FLUSHES;
    if !singly {
        fs::syncfs(root)?;
    }
    let mut cursor = Cursor::new(root);
    for (path, data) in files {
        unless_stopped(stop)?;
        let opened = cursor.enter(path).and_then(|(directory, name)| {
            Ok(fs::openat(directory, name, READ | OFlags::NOFOLLOW, Mode::empty())?)
        });
        let file = match opened {
            Ok(file) => File::from(file),
            Err(error) if is_never_read(&error) => continue,
            Err(error) => return Err(error),
        };
        if singly {
            file.sync_data()?;
        }
        unwritten.add(&file, data);
        set(&file, data, &cache.ranges_of(data));
    }
    Ok(unwritten)
}

/// Whether the file could not be made, which has had its warning, or the trace could not read it.
fn is_never_read(error: &io::Error) -> bool {
    is_about_one_file(error)
        || matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied)
}

/// As [`set`], for a file that iotape did not write. Dirty pages cannot be evicted, nor a part of a folio.
pub fn flush_and_set(file: &File, data: &Data, cache: Cache) {
    let cached = cache.ranges_of(data);
    if !cached.covers(0..data.size) {
        let _ = file.sync_data();
        let _ = fs::fadvise(file, 0, None, Advice::DontNeed);
    }
    set(file, data, &cached);
}

/// The kernel takes all of this as advice, so a failure is no error.
fn set(file: &File, data: &Data, cached: &Ranges) {
    for cold in cached.gaps(0..data.size).map(pages_of) {
        let _ =
            fs::fadvise(file, cold.start, NonZeroU64::new(cold.end - cold.start), Advice::DontNeed);
    }
    if !cached.covers(0..data.size) {
        // Readahead would load more than is asked for.
        let _ = fs::fadvise(file, 0, None, Advice::Random);
    }
    let mut buffer = vec![0; cached.bytes().min(LONGEST_READ) as usize];
    for warm in data.extents().flat_map(|extent| cached.within(extent)) {
        for offset in warm.clone().step_by(LONGEST_READ as usize) {
            let length = (warm.end - offset).min(LONGEST_READ) as usize;
            if file.read_exact_at(&mut buffer[..length], offset).is_err() {
                return;
            }
        }
    }
}
