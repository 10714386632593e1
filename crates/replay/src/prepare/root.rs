//! Decides whether a folder may be used as a root, and takes it.
//!
//! A root is reset only if its marker names that very folder by inode number and time of birth.
//! A copy of a marker therefore counts for nothing, and a replay, which writes only random bytes,
//! cannot forge one.

use super::{PrepareError, removal};
use iotape_model::ROOT_MARKER;
use rustix::fs::{self, AtFlags, FileType, FlockOperation, Mode, OFlags, StatxFlags};
use rustix::io::Errno;
use std::fs::{DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

const FOLDER: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

/// A folder that is new, empty, or prepared before.
pub struct Root<'a> {
    pub path: &'a Path,
    /// The folder, or if it is new the nearest one above it.
    pub folder: OwnedFd,
    state: State,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    New,
    Empty,
    Prepared,
}

impl<'a> Root<'a> {
    /// Changes nothing.
    pub fn examine(path: &'a Path) -> Result<Root<'a>, PrepareError> {
        let root = match fs::open(path, FOLDER, Mode::empty()) {
            Ok(folder) => Root { path, state: state(folder.as_fd(), path)?, folder },
            Err(Errno::NOENT) => {
                let folder = nearest(path).map_err(PrepareError::io("make", path))?;
                Root { path, folder, state: State::New }
            }
            Err(error) => return Err(PrepareError::io("open", path)(error)),
        };
        let wanted = fs::Access::WRITE_OK | fs::Access::EXEC_OK;
        fs::accessat(&root.folder, ".", wanted, AtFlags::EACCESS)
            .map_err(PrepareError::io("write in", path))?;
        Ok(root)
    }

    /// The bytes and the files that a reset would free.
    pub fn reclaimable(&self) -> io::Result<(u64, u64)> {
        let mut total = (0, 0);
        if self.state == State::Prepared {
            for name in contents(self.folder.as_fd())? {
                removal::measure(self.folder.as_fd(), &name, &mut total)?;
            }
        }
        Ok(total)
    }

    /// Makes, locks, marks and empties the folder.
    pub fn claim(self) -> Result<OwnedFd, PrepareError> {
        let Root { path, mut folder, state: before } = self;
        if before == State::New {
            // No other user can then swap a file under a replay that runs as root.
            let made = DirBuilder::new().recursive(true).mode(0o700).create(path);
            made.map_err(PrepareError::io("make", path))?;
            folder =
                fs::open(path, FOLDER, Mode::empty()).map_err(PrepareError::io("open", path))?;
        }
        // Some network file systems have no locks on folders; there the marker has to do.
        if fs::flock(&folder, FlockOperation::NonBlockingLockExclusive) == Err(Errno::WOULDBLOCK) {
            return Err(PrepareError::Busy(path.into()));
        }
        if state(folder.as_fd(), path)? == State::Empty {
            mark(folder.as_fd()).map_err(PrepareError::io("write in", path))?;
            return Ok(folder);
        }
        let reset = || {
            let names = contents(folder.as_fd())?;
            names.iter().try_for_each(|name| removal::remove(folder.as_fd(), name))
        };
        reset().map_err(PrepareError::io("reset", path))?;
        Ok(folder)
    }
}

/// The nearest folder at or above `path` that exists.
pub fn nearest(path: &Path) -> io::Result<OwnedFd> {
    let path = std::path::absolute(path)?;
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let mut tries = path.ancestors().map(|folder| fs::open(folder, flags, Mode::empty()));
    Ok(tries.find(|opened| !matches!(opened, Err(Errno::NOENT))).unwrap_or(Err(Errno::NOENT))?)
}

fn state(folder: BorrowedFd, path: &Path) -> Result<State, PrepareError> {
    if is_shared(folder) {
        return Err(PrepareError::Shared(path.into()));
    }
    if is_marked(folder).unwrap_or(false) {
        return Ok(State::Prepared);
    }
    let names = removal::names(folder).map_err(PrepareError::io("list", path))?;
    match names.iter().all(|name| belongs_to_file_system(folder, name) || is_blank(folder, name)) {
        true => Ok(State::Empty),
        false => Err(PrepareError::Foreign(path.into())),
    }
}

/// These can be empty now, and hold other programs' files at the next reset.
fn is_shared(folder: BorrowedFd) -> bool {
    let identity = |found: fs::Stat| (found.st_dev, found.st_ino);
    let Ok(own) = fs::fstat(folder).map(identity) else { return false };
    let shared = ["/tmp", "/var/tmp", "/dev/shm", "/run/lock"];
    shared.into_iter().any(|shared| fs::stat(shared).map(identity) == Ok(own))
}

/// Whether this is the marker of an iotape that was killed before it could write the text.
fn is_blank(folder: BorrowedFd, name: &[u8]) -> bool {
    name == ROOT_MARKER.as_bytes()
        && fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW).is_ok_and(|found| {
            FileType::from_raw_mode(found.st_mode) == FileType::RegularFile && found.st_size == 0
        })
}

/// A new ext4 file system has a `lost+found`, and is empty all the same.
fn belongs_to_file_system(folder: BorrowedFd, name: &[u8]) -> bool {
    let device = |path| fs::statat(folder, path, AtFlags::empty()).map(|found| found.st_dev);
    name == b"lost+found" && device("..") != device(".")
}

/// The names that a reset removes.
fn contents(folder: BorrowedFd) -> io::Result<Vec<Vec<u8>>> {
    let mut names = removal::names(folder)?;
    names.retain(|name| name != ROOT_MARKER.as_bytes() && !belongs_to_file_system(folder, name));
    Ok(names)
}

fn marker_text(folder: BorrowedFd) -> io::Result<String> {
    let found = fs::statx(folder, "", AtFlags::EMPTY_PATH, StatxFlags::INO | StatxFlags::BTIME)?;
    let born = (found.stx_mask & StatxFlags::BTIME.bits() != 0).then_some(found.stx_btime);
    let (seconds, nanos) = born.map_or((0, 0), |time| (time.tv_sec, time.tv_nsec));
    Ok(format!(
        "iotape prepared this folder, and removes all that is in it before the next replay.\n\
         inode {} born {seconds}.{nanos:09}\n",
        found.stx_ino
    ))
}

fn is_marked(folder: BorrowedFd) -> io::Result<bool> {
    let found = fs::statat(folder, ROOT_MARKER, AtFlags::SYMLINK_NOFOLLOW)?;
    // Whoever can write in a shared folder must not be able to have it wiped.
    let owners = [0, fs::fstat(folder)?.st_uid, rustix::process::geteuid().as_raw()];
    if FileType::from_raw_mode(found.st_mode) != FileType::RegularFile
        || !owners.contains(&found.st_uid)
    {
        return Ok(false);
    }
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let mut text = String::new();
    File::from(fs::openat(folder, ROOT_MARKER, flags, Mode::empty())?)
        .take(1024)
        .read_to_string(&mut text)?;
    Ok(text == marker_text(folder)?)
}

fn mark(folder: BorrowedFd) -> io::Result<()> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let text = marker_text(folder)?;
    if is_blank(folder, ROOT_MARKER.as_bytes()) {
        fs::unlinkat(folder, ROOT_MARKER, AtFlags::empty())?;
    }
    let mut marker = File::from(fs::openat(folder, ROOT_MARKER, flags, Mode::from(0o444))?);
    // Half a marker would make the folder look like the user's.
    marker
        .write_all(text.as_bytes())
        .inspect_err(|_| _ = fs::unlinkat(folder, ROOT_MARKER, AtFlags::empty()))
}
