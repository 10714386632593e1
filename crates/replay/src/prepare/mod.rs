//! Builds the tree that a trace started from.
//!
//! `layout` decides where each item goes, `root` whether the directory may be used, and `space`
//! whether it all fits. Only then does `build` write, and only names that the root's `inventory`
//! lists. Every step below the root is taken one name
//! at a time from an open directory, following no link, so no path can lead outside it.

mod build;
mod cache;
mod contents;
mod inventory;
pub(crate) mod layout;
mod removal;
pub(crate) mod root;
pub(crate) mod space;

pub use build::make;
pub use cache::Cache;
pub use removal::remove;

use crate::{Unwritten, protected};
use iotape_model::units::{Size, count};
use iotape_model::{Bytes, PathMap, Placed};
use iotape_resolve::{Content, StartingTree, limits};
use layout::Layout;
use root::{Claim, Root};
use rustix::fs::{Mode, OFlags};
use std::num::NonZeroU32;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fs, io};

/// The most bytes that are ever prepared, or allowed for the replay's own writes.
pub const MOST_BYTES: u64 = 64 << 40;

/// A part of making the state under a replay what it was in the recording.
#[derive(Clone, Copy)]
pub(crate) enum Step {
    /// Holes and unwritten extents. Without it, files are written in full.
    Allocation,
    /// Evictions, before and during the replay. Without it, everything is cached.
    Cache,
}

impl Step {
    /// Whether a test of the replay's audit has asked for this step to be left out.
    pub(crate) fn is_left_out(self) -> bool {
        let name = match self {
            Step::Allocation => "allocation",
            Step::Cache => "cache",
        };
        left_out().contains(&name)
    }
}

/// The steps, timing rules and patterns that a test or a benchmark has switched off by their names.
pub(crate) fn left_out() -> &'static [&'static str] {
    static ASKED: LazyLock<String> =
        LazyLock::new(|| std::env::var("IOTAPE_SKIP_STEP").unwrap_or_default());
    static NAMES: LazyLock<Vec<&str>> = LazyLock::new(|| ASKED.split_terminator(',').collect());
    &NAMES
}

/// A starting tree that has been built.
#[derive(Debug)]
pub struct Prepared {
    /// The directory, open for reading.
    pub root: OwnedFd,
    /// The files, links and pipes made, without padding.
    pub files: u64,
    /// The directories made.
    pub directories: u64,
    /// The bytes written.
    pub bytes: u64,
    /// Its holes and unwritten extents.
    pub unwritten: Unwritten,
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
    /// The directory holds something of the user's.
    #[error(
        "{root} holds {entry}, and {}, so nothing there is removed; move that out, or give a new or empty directory",
        if *changed { "it has changed since iotape made it" } else { "iotape did not prepare it" }
    )]
    Foreign {
        /// The root.
        root: Bytes,
        /// The first such entry, by its path within the root.
        entry: Bytes,
        /// Whether iotape had made a file of that name.
        changed: bool,
    },
    /// The directory is one that other programs put their files in.
    #[error(
        "{0} is shared with other programs, and a root is emptied before each replay; give a new directory in it"
    )]
    Shared(Bytes),
    /// A missing file belongs in a directory where a new file can do harm.
    #[error(
        "{0} is missing, and belongs among the files of the system or of another user, so nothing was made; move it with --map, leave it out with --ignore, or allow this with --overwrite"
    )]
    Protected(Bytes),
    /// Another iotape holds the directory.
    #[error("{0} is in use by another iotape; wait for that, or give another directory")]
    Busy(Bytes),
    /// The tree and the replay's writes do not fit.
    #[error(
        "no space in {root}: {shortage}; free some, give another directory, or leave files out with --only or --ignore"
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
        PermissionDenied | ReadOnlyFilesystem => "; give a directory that this user can write to",
        StorageFull | QuotaExceeded => "; free some space, or give another directory",
        NotADirectory => "; give a directory",
        FileTooLarge => {
            "; give a directory on another file system, or leave the file out with --ignore"
        }
        _ => "",
    }
}

impl PrepareError {
    fn io<E: Into<io::Error>>(doing: &'static str, path: &Path) -> impl FnOnce(E) -> PrepareError {
        move |error| PrepareError::Io { doing, path: path.into(), error: error.into() }
    }
}

/// Whether this many copies of `tree` could be built in `root`. Changes nothing.
pub(crate) fn admit(
    tree: &StartingTree,
    layout: &Layout,
    root: &Root,
    copies: u64,
) -> Result<(), PrepareError> {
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
    match space::shortage(layout, root, copies).map_err(PrepareError::io("examine", root.path))? {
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
    let mut built = Site::claim(tree, root, map, NonZeroU32::MIN)?.build(stop, cache, progress)?;
    Ok(built.remove(0))
}

/// A root that is taken for a starting tree. No other iotape can reset it while this lives.
pub(crate) struct Site<'a> {
    layout: Layout<'a>,
    claim: Claim,
    /// Where each copy goes, by its path within the root.
    directories: Vec<String>,
}

impl<'a> Site<'a> {
    /// Takes `root` and empties it, unless it holds anything of the user's or has too little room.
    pub(crate) fn claim(
        tree: &'a StartingTree,
        root: &Path,
        map: &PathMap,
        copies: NonZeroU32,
    ) -> Result<Site<'a>, PrepareError> {
        let layout = Layout::new(tree, map);
        let found = Root::examine(root)?;
        admit(tree, &layout, &found, copies.get().into())?;
        let directories = match copies.get() {
            1 => vec![String::new()],
            copies => (1..=copies).map(|copy| format!("/copy-{copy}")).collect(),
        };
        let claim = found.claim(&layout, &directories)?;
        Ok(Site { layout, claim, directories })
    }

    /// Builds each copy afresh.
    pub(crate) fn build(
        &self,
        stop: &AtomicBool,
        cache: Cache,
        progress: &mut dyn FnMut(u64, u64),
    ) -> Result<Vec<Prepared>, PrepareError> {
        self.claim.reset()?;
        let mut cursor = build::Cursor::new(self.claim.directory.as_fd());
        let build_in = |directory: &String| {
            let path = self.claim.path.join(directory.trim_start_matches('/'));
            let inside = format!("{directory}/file");
            let top = cursor.enter(inside.as_bytes()).and_then(|(top, _)| top.try_clone_to_owned());
            let top = top.map_err(PrepareError::io("make", &path))?;
            let prepared = build::build(&self.layout, top, &path, stop, progress)?;
            let unwritten = cache::settle(&self.layout, prepared.root.as_fd(), cache, stop)
                .map_err(PrepareError::io("flush", &path))?;
            if cache != Cache::Cold {
                contents::make_dirty(&self.layout, prepared.root.as_fd())
                    .map_err(PrepareError::io("write to", &path))?;
            }
            Ok(Prepared { unwritten, ..prepared })
        };
        self.directories.iter().map(build_in).collect()
    }
}

fn unless_stopped(stop: &AtomicBool) -> io::Result<()> {
    if stop.load(Ordering::Relaxed) { Err(io::ErrorKind::Interrupted.into()) } else { Ok(()) }
}

/// Evicts or loads the tree's files where they really are, for a replay in place, and gives the
/// number of files that were spared, and the files' holes. Other programs may depend on the pages of a file that the
/// replay may not alter, so only [`Cache::Cold`] evicts those.
pub fn set_cache_in_place(
    tree: &StartingTree,
    map: &PathMap,
    cache: Cache,
    overwrite: bool,
) -> (u64, Unwritten) {
    let (mut spared, mut unwritten) = (0, Unwritten::default());
    for item in &tree.items {
        let (Content::File(data), Some(path)) = (&item.content, map.apply(&item.path)) else {
            continue;
        };
        let may_alter = overwrite || map.place(&item.path) != Placed::Same;
        let path = Bytes::from(&path[..]);
        // Merely to open a device or a pipe can have effects.
        if !fs::metadata(path.as_path()).is_ok_and(|found| found.is_file()) {
            continue;
        }
        let is_spared = cache == Cache::Recorded && !data.cached.covers(0..data.size) && !may_alter;
        spared += u64::from(is_spared);
        let Ok(file) = rustix::fs::open(path.as_path(), cache::READ, Mode::empty()) else {
            continue;
        };
        let file = fs::File::from(file);
        unwritten.add(&file, data);
        if !is_spared {
            cache::flush_and_set(&file, data, cache);
        }
    }
    (spared, unwritten)
}

/// Makes those of the tree's files that are missing where they really belong, and gives their
/// paths. Nothing that exists is changed, and no device is stood in for. Unless `anywhere`, it
/// makes nothing if one of them belongs in a directory of the system or of another user.
pub fn create_missing(
    tree: &StartingTree,
    map: &PathMap,
    anywhere: bool,
) -> Result<Vec<Bytes>, PrepareError> {
    let is_device = |content: &Content| matches!(content, Content::File(data) if data.device);
    let items = tree.items.iter().filter(|item| !is_device(&item.content));
    let protected = protected::among(items.clone().map(|item| &item.path), map);
    if let Some(first) = protected.into_iter().next().filter(|_| !anywhere) {
        return Err(PrepareError::Protected(first));
    }
    let placed = items.filter_map(|item| Some((Bytes::from(&map.apply(&item.path)?[..]), item)));
    let mut made = Vec::new();
    for (path, item) in placed {
        let real = path.as_path();
        let missing =
            fs::symlink_metadata(real).is_err_and(|e| e.kind() == io::ErrorKind::NotFound);
        let (Some(directory), true) = (real.parent(), missing) else { continue };
        let create = || {
            fs::create_dir_all(directory)?;
            let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
            let directory = rustix::fs::open(directory, flags, Mode::empty())?;
            space::require(directory.as_fd(), &item.content)?;
            make(directory.as_fd(), iotape_model::path::split(&path).1, &item.content)
        };
        create().map_err(PrepareError::io("make", real))?;
        made.push(path);
    }
    Ok(made)
}
