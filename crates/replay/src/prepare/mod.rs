//! Builds the tree that a trace started from.
//!
//! `layout` decides where each item goes, `root` whether the folder may be used, and `space`
//! whether it all fits. Only then does `build` write. Every step below the root is taken one name
//! at a time from an open folder, following no link, so no path can lead outside it.

mod build;
mod cache;
pub(crate) mod layout;
mod removal;
pub(crate) mod root;
pub(crate) mod space;

pub use build::make;
pub use cache::Cache;
pub use removal::remove;

use iotape_model::units::{Size, count};
use iotape_model::{Bytes, PathMap};
use iotape_resolve::{Content, StartingTree, limits};
use layout::Layout;
use root::Root;
use rustix::fs::{Mode, OFlags};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fs, io};

/// The most bytes that are ever prepared, or allowed for the replay's own writes.
pub const MOST_BYTES: u64 = 64 << 40;

/// A prepared root. No other iotape can reset it while this lives.
#[derive(Debug)]
pub struct Prepared {
    /// The folder, open for reading.
    pub root: OwnedFd,
    /// The files, links and pipes made, without padding.
    pub files: u64,
    /// The folders made.
    pub folders: u64,
    /// The bytes written.
    pub bytes: u64,
    /// What could not be made as the trace shows it; safe to print.
    pub warnings: Vec<String>,
}

/// Why a root could not be prepared.
#[derive(Debug, thiserror::Error)]
pub enum PrepareError {
    /// The trace is beyond a limit of the resolver's, which comes before any rule.
    #[error("{0}; record less, or cut a part out with `iotape convert` and --path, --pid or --to")]
    Unresolved(String),
    /// What the rules leave of the tree is beyond a limit.
    #[error("{0}; leave some of it out with --only or --ignore, or record less")]
    Limit(String),
    /// The folder holds something of the user's.
    #[error(
        "{0} is not empty and iotape did not prepare it, so it is left alone; give a new or empty folder"
    )]
    Foreign(Bytes),
    /// The folder is one that other programs put their files in.
    #[error(
        "{0} is shared with other programs, and a root is emptied before each replay; give a new folder in it"
    )]
    Shared(Bytes),
    /// Another iotape holds the folder.
    #[error("{0} is in use by another iotape; wait for that, or give another folder")]
    Busy(Bytes),
    /// The tree and the replay's writes do not fit.
    #[error(
        "no space in {root}: {shortage}; free some, give another folder, or leave files out with --only or --ignore"
    )]
    NoSpace {
        /// The root.
        root: Bytes,
        /// What is needed and what is free.
        shortage: String,
    },
    /// A call failed.
    #[error("cannot {doing} {path}: {error}{}", cure(error))]
    Io {
        /// A verb for what was tried.
        doing: &'static str,
        /// The real path.
        path: Bytes,
        /// The cause.
        error: io::Error,
    },
}

fn cure(error: &io::Error) -> &'static str {
    use io::ErrorKind::*;
    match error.kind() {
        PermissionDenied | ReadOnlyFilesystem => "; give a folder that this user can write to",
        StorageFull | QuotaExceeded => "; free some space, or give another folder",
        NotADirectory => "; give a folder",
        FileTooLarge => {
            "; give a folder on another file system, or leave the file out with --ignore"
        }
        _ => "",
    }
}

impl PrepareError {
    fn io<E: Into<io::Error>>(doing: &'static str, path: &Path) -> impl FnOnce(E) -> PrepareError {
        move |error| PrepareError::Io { doing, path: path.into(), error: error.into() }
    }
}

/// Whether `tree` could be built in `root`. Changes nothing.
pub(crate) fn admit(tree: &StartingTree, layout: &Layout, root: &Root) -> Result<(), PrepareError> {
    if let Some(limit) = &tree.beyond_limit {
        return Err(PrepareError::Unresolved(limit.clone()));
    }
    if layout.names() > limits::NAMES as u64 {
        let (names, most) = (count(layout.names()), count(limits::NAMES as u64));
        let limit = format!("the tree has {names} files, beyond the limit of {most}");
        return Err(PrepareError::Limit(limit));
    }
    let largest = layout.items.iter().map(|placed| placed.data().map_or(0, |data| data.size)).max();
    let bytes = layout.bytes().saturating_add(layout.growth).max(largest.unwrap_or(0));
    if bytes > MOST_BYTES {
        let (bytes, most) = (count(bytes), Size(MOST_BYTES));
        let limit = format!("the trace needs {bytes} bytes of space, beyond the limit of {most}");
        return Err(PrepareError::Limit(limit));
    }
    match space::shortage(layout, root).map_err(PrepareError::io("examine", root.path))? {
        Some(shortage) => Err(PrepareError::NoSpace { root: root.path.into(), shortage }),
        None => Ok(()),
    }
}

/// Makes or resets `root`, and builds `tree` in it. `progress` gets the bytes done and their total.
/// It fails soon after `stop` is set, and the root can then be prepared again.
pub fn prepare(
    stop: &AtomicBool,
    tree: &StartingTree,
    root: &Path,
    map: &PathMap,
    cache: Cache,
    progress: &mut dyn FnMut(u64, u64),
) -> Result<Prepared, PrepareError> {
    let layout = Layout::new(tree, map);
    let found = Root::examine(root)?;
    admit(tree, &layout, &found)?;
    let prepared = build::build(&layout, found.claim()?, root, stop, progress)?;
    cache::settle(&layout, prepared.root.as_fd(), cache, stop)
        .map_err(PrepareError::io("flush", root))?;
    Ok(prepared)
}

fn unless_stopped(stop: &AtomicBool) -> io::Result<()> {
    if stop.load(Ordering::Relaxed) { Err(io::ErrorKind::Interrupted.into()) } else { Ok(()) }
}

/// Evicts or loads the tree's files where they really are, for a replay in place.
pub fn set_cache_in_place(tree: &StartingTree, map: &PathMap, cache: Cache) {
    for item in &tree.items {
        let (Content::File(data), Some(path)) = (&item.content, map.apply(&item.path)) else {
            continue;
        };
        let path = Bytes::from(&path[..]);
        // Merely to open a device or a pipe can have effects.
        if fs::metadata(path.as_path()).is_ok_and(|found| found.is_file())
            && let Ok(file) = rustix::fs::open(path.as_path(), cache::READ, Mode::empty())
        {
            cache::flush_and_set(&file.into(), data, cache);
        }
    }
}

/// Makes those of the tree's files that are missing where they really belong, and gives their
/// paths. Nothing that exists is changed, and no device is stood in for.
pub fn create_missing(tree: &StartingTree, map: &PathMap) -> Result<Vec<Bytes>, PrepareError> {
    let is_device = |content: &Content| matches!(content, Content::File(data) if data.device);
    let items = tree.items.iter().filter(|item| !is_device(&item.content));
    let placed = items.filter_map(|item| Some((Bytes::from(&map.apply(&item.path)?[..]), item)));
    let mut made = Vec::new();
    for (path, item) in placed {
        let real = path.as_path();
        let missing =
            fs::symlink_metadata(real).is_err_and(|e| e.kind() == io::ErrorKind::NotFound);
        let (Some(folder), true) = (real.parent(), missing) else { continue };
        let create = || {
            fs::create_dir_all(folder)?;
            let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
            let folder = rustix::fs::open(folder, flags, Mode::empty())?;
            space::require(folder.as_fd(), &item.content)?;
            make(folder.as_fd(), iotape_model::path::split(&path).1, &item.content)
        };
        create().map_err(PrepareError::io("make", real))?;
        made.push(path);
    }
    Ok(made)
}
