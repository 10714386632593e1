//! Decides whether a directory may be used as a root, and takes it.
//!
//! A root holds a marker and what the marker's [`Inventory`] accounts for, and nothing else. The
//! iotape that uses it holds a lock on the marker. NFS shares the locks on a file between its
//! clients, and keeps those on a directory to each.

use super::PrepareError;
use super::inventory::{HEADING, Inventory, Owner, Seal};
use super::layout::Layout;
use super::removal::{self, Then};
use iotape_model::{Bytes, ROOT_MARKER};
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, Statx};
use rustix::io::Errno;
use std::fs::{DirBuilder, File, TryLockError};
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt};
use std::path::{Component, Path, PathBuf};

const DIRECTORY: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);
const MARKER: OFlags = OFlags::NOFOLLOW.union(OFlags::NONBLOCK).union(OFlags::CLOEXEC);

/// A directory that is new, empty, or holds only what iotape made.
pub struct Root<'a> {
    pub path: &'a Path,
    /// The directory, or if it is new the nearest one above it.
    pub directory: OwnedFd,
    /// The bytes and the files that a reset would free.
    pub reclaimable: (u64, u64),
    is_new: bool,
}

impl<'a> Root<'a> {
    /// Changes nothing.
    pub fn examine(path: &'a Path) -> Result<Root<'a>, PrepareError> {
        let mut reclaimable = (0, 0);
        let (directory, is_new) = match fs::open(path, DIRECTORY, Mode::empty()) {
            Ok(directory) => (directory, false),
            Err(Errno::NOENT) => (nearest(path).map_err(PrepareError::io("make", path))?, true),
            Err(error) => return Err(PrepareError::io("open", path)(error)),
        };
        if !is_new {
            if is_shared(directory.as_fd()) {
                return Err(PrepareError::Shared(path.into()));
            }
            let inventory = match open_marker(directory.as_fd(), path, OFlags::RDONLY)? {
                Some(marker) => read_locked(&marker, marker.try_lock_shared(), path)?,
                None => Inventory::default(),
            };
            each_own(directory.as_fd(), path, &inventory, Then::Enter, |found| {
                let names = if removal::is_directory(found) { 1 } else { found.stx_nlink.max(1) };
                reclaimable.0 += found.stx_blocks * 512 / u64::from(names);
                reclaimable.1 += 1;
            })?;
        }
        let wanted = fs::Access::WRITE_OK | fs::Access::EXEC_OK;
        fs::accessat(&directory, ".", wanted, AtFlags::EACCESS)
            .map_err(PrepareError::io("write in", path))?;
        Ok(Root { path, directory, reclaimable, is_new })
    }

    /// Makes, locks and empties the directory, and notes what `layout` will make in each of these
    /// directories of it.
    pub fn claim(self, layout: &Layout, directories: &[String]) -> Result<Claim, PrepareError> {
        let Root { path, mut directory, is_new, .. } = self;
        if is_new {
            // No other user can then swap a file under a replay that runs as root.
            let made = DirBuilder::new().recursive(true).mode(0o700).create(path);
            made.map_err(PrepareError::io("make", path))?;
            directory =
                fs::open(path, DIRECTORY, Mode::empty()).map_err(PrepareError::io("open", path))?;
        }
        let marker = open_marker(directory.as_fd(), path, OFlags::RDWR | OFlags::CREATE)?;
        let marker = marker.ok_or_else(|| PrepareError::io("write in", path)(Errno::NOENT))?;
        let earlier = read_locked(&marker, marker.try_lock(), path)?;
        each_own(directory.as_fd(), path, &earlier, Then::Remove, |_| {})?;
        let write_plan = || {
            marker.set_len(0)?;
            marker.write_all_at(HEADING, 0)?;
            let inventory = Inventory::plan(layout, directories, marker.metadata()?.mtime());
            marker.write_all_at(&inventory.encode_plan(), HEADING.len() as u64)?;
            marker.sync_data()?;
            Ok::<_, io::Error>(inventory)
        };
        let inventory = write_plan().map_err(PrepareError::io("write in", path))?;
        Ok(Claim { path: path.into(), directory, marker, inventory })
    }
}

/// A root that no other iotape can take. Dropping it seals its inventory.
pub struct Claim {
    pub path: PathBuf,
    pub directory: OwnedFd,
    marker: File,
    inventory: Inventory,
}

impl Claim {
    /// Removes what has been made since the root was claimed.
    pub fn reset(&self) -> Result<(), PrepareError> {
        let (directory, path) = (self.directory.as_fd(), &self.path);
        each_own(directory, path, &self.inventory, Then::Enter, |_| {})?;
        each_own(directory, path, &self.inventory, Then::Remove, |_| {})
    }

    fn seal(&self) -> io::Result<()> {
        let (mut seal, directory) = (Seal::default(), self.directory.as_fd());
        removal::walk(directory, contents(directory)?, |path, found| {
            if self.inventory.owner(path, found) != Owner::Iotape {
                return Ok(Then::Skip);
            }
            seal.add(path, found);
            Ok(Then::Enter)
        })?;
        self.marker.write_all_at(&seal.encode(), self.marker.metadata()?.len())
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        // Without a seal the plan holds, as it does after a crash.
        _ = self.seal();
    }
}

/// The nearest directory at or above `path` that exists.
pub fn nearest(path: &Path) -> io::Result<OwnedFd> {
    let path = std::path::absolute(path)?;
    for above in path.ancestors() {
        match fs::open(above, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty()) {
            // Where `new/..` leads would show only once `new` had been made.
            Err(Errno::NOENT) if above.components().next_back() != Some(Component::ParentDir) => {}
            opened => return Ok(opened?),
        }
    }
    Err(Errno::NOENT.into())
}

/// Other programs put their files in these at any time.
fn is_shared(directory: BorrowedFd) -> bool {
    let identity = |found: fs::Stat| (found.st_dev, found.st_ino);
    let Ok(own) = fs::fstat(directory).map(identity) else { return false };
    let shared = ["/tmp", "/var/tmp", "/dev/shm", "/run/lock"];
    shared.into_iter().any(|shared| fs::stat(shared).map(identity) == Ok(own))
}

fn foreign(root: &Path, entry: &[u8], owner: Owner) -> PrepareError {
    let entry = Bytes::from(entry.strip_prefix(b"/").unwrap_or(entry));
    PrepareError::Foreign { root: root.into(), entry, changed: owner == Owner::Changed }
}

fn open_marker(
    directory: BorrowedFd,
    path: &Path,
    how: OFlags,
) -> Result<Option<File>, PrepareError> {
    let failed = || PrepareError::io::<Errno>("open the marker of", path);
    match fs::statat(directory, ROOT_MARKER, AtFlags::SYMLINK_NOFOLLOW) {
        Ok(found) => {
            // Whoever can write in a shared directory must not be able to have it wiped.
            let own = fs::fstat(directory).map_err(failed())?;
            let owners = [0, own.st_uid, rustix::process::geteuid().as_raw()];
            let is_file = FileType::from_raw_mode(found.st_mode) == FileType::RegularFile;
            if !is_file || !owners.contains(&found.st_uid) {
                return Err(foreign(path, ROOT_MARKER.as_bytes(), Owner::Other));
            }
        }
        Err(Errno::NOENT) if how.contains(OFlags::CREATE) => {}
        Err(Errno::NOENT) => return Ok(None),
        Err(error) => return Err(failed()(error)),
    }
    let marker = fs::openat(directory, ROOT_MARKER, how | MARKER, Mode::from(0o644));
    Ok(Some(marker.map_err(failed())?.into()))
}

/// Reads a marker, given how the attempt to lock it ended.
fn read_locked(
    mut marker: &File,
    locked: Result<(), TryLockError>,
    path: &Path,
) -> Result<Inventory, PrepareError> {
    // Any other failure means that the file system has no locks.
    if matches!(locked, Err(TryLockError::WouldBlock)) {
        return Err(PrepareError::Busy(path.into()));
    }
    let mut content = Vec::new();
    marker.read_to_end(&mut content).map_err(PrepareError::io("read the marker of", path))?;
    Inventory::decode(&content).ok_or_else(|| foreign(path, ROOT_MARKER.as_bytes(), Owner::Other))
}

/// Goes through a root, and fails at the first entry that `inventory` does not account for.
fn each_own(
    directory: BorrowedFd,
    path: &Path,
    inventory: &Inventory,
    then: Then,
    mut each: impl FnMut(&Statx),
) -> Result<(), PrepareError> {
    let judge = |entry: &[u8], found: &Statx| match inventory.owner(entry, found) {
        Owner::Iotape => {
            each(found);
            Ok(then)
        }
        owner => Err(io::Error::other(foreign(path, entry, owner))),
    };
    let walked = contents(directory).and_then(|names| removal::walk(directory, names, judge));
    walked.map_err(|error| error.downcast().unwrap_or_else(PrepareError::io("reset", path)))
}

/// The names in a root, but for the marker. A new ext4 file system has a `lost+found`, and is
/// empty all the same.
fn contents(directory: BorrowedFd) -> io::Result<Vec<Vec<u8>>> {
    let device = |path| fs::statat(directory, path, AtFlags::empty()).map(|found| found.st_dev);
    let is_mount_point = device("..") != device(".");
    let mut names = removal::names(directory)?;
    names.retain(|name| {
        name != ROOT_MARKER.as_bytes() && !(is_mount_point && name == b"lost+found")
    });
    Ok(names)
}
