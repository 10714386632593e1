//! Goes through a tree or removes it, following no link and crossing no mount.
//!
//! Only one directory is open at a time, so that no depth can use up the descriptors or the stack.

use iotape_model::escape;
use rustix::fs::{self, AtFlags, Dir, FileType, Mode, OFlags, Statx, StatxFlags};
use rustix::io::Errno;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

pub const DIRECTORY: OFlags =
    OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// What becomes of an entry that [`walk`] has come to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Then {
    /// It stays, and the walk does not go into it.
    Skip,
    /// It stays, and the walk goes into it.
    Enter,
    /// It is removed; a directory, after the walk has gone through it.
    Remove,
}

/// Removes `name` from `directory` with all that is under it, following no link and crossing no mount.
pub fn remove(directory: BorrowedFd, name: &[u8]) -> io::Result<()> {
    walk(directory, vec![name.into()], |_, _| Ok(Then::Remove))
}

/// The names in a directory.
pub fn names(directory: BorrowedFd) -> io::Result<Vec<Vec<u8>>> {
    let mut names = Vec::new();
    for entry in Dir::read_from(directory)? {
        let name = entry?.file_name().to_bytes().to_vec();
        if name != b"." && name != b".." {
            names.push(name);
        }
    }
    Ok(names)
}

/// A directory that is being gone through.
struct Level {
    /// The length of its path.
    end: usize,
    found: Statx,
    then: Then,
    left: Vec<Vec<u8>>,
}

/// Gives `judge` each of the `first` names in `top` and all that is under them, a directory before
/// its contents. The paths start with a slash. A directory that a replay has shut is opened up
/// for the while.
pub fn walk(
    top: BorrowedFd,
    first: Vec<Vec<u8>>,
    mut judge: impl FnMut(&[u8], &Statx) -> io::Result<Then>,
) -> io::Result<()> {
    if first.iter().any(|name| matches!(&name[..], b"" | b"." | b"..") || name.contains(&b'/')) {
        return Err(Errno::INVAL.into());
    }
    let start = examine(top, b"")?;
    let mut levels = vec![Level { end: 0, found: start, then: Then::Enter, left: first }];
    let mut here: OwnedFd = top.try_clone_to_owned()?;
    let mut path = Vec::new();
    while let Some(level) = levels.last_mut() {
        path.truncate(level.end);
        let Some(name) = level.left.pop() else {
            let (Some(done), Some(above)) = (levels.pop(), levels.last()) else { break };
            here = open_same(here.as_fd(), b"..", &above.found)?;
            leave(here.as_fd(), &path[above.end + 1..], &done.found, done.then)?;
            continue;
        };
        let found = examine(here.as_fd(), &name)?;
        // On a layered file system, files have other device numbers than their directories.
        let foreign = is_directory(&found) && device(&found) != device(&start);
        if foreign || found.stx_mnt_id != start.stx_mnt_id {
            let problem = format!("a file system is mounted on {}; unmount it", escape(&name));
            return Err(io::Error::other(problem));
        }
        path.push(b'/');
        path.extend_from_slice(&name);
        match judge(&path, &found)? {
            Then::Skip => {}
            then if is_directory(&found) => {
                here = enter(here.as_fd(), &name, &found)?;
                levels.push(Level { end: path.len(), found, then, left: names(here.as_fd())? });
            }
            then => leave(here.as_fd(), &name, &found, then)?,
        }
    }
    Ok(())
}

fn is_shut(found: &Statx) -> bool {
    is_directory(found) && found.stx_mode & 0o700 != 0o700 && !rustix::process::geteuid().is_root()
}

fn enter(directory: BorrowedFd, name: &[u8], found: &Statx) -> io::Result<OwnedFd> {
    if is_shut(found) {
        fs::chmodat(directory, name, Mode::RWXU, AtFlags::empty())?;
    }
    open_same(directory, name, found)
}

fn leave(directory: BorrowedFd, name: &[u8], found: &Statx, then: Then) -> io::Result<()> {
    if then == Then::Remove {
        let flags = if is_directory(found) { AtFlags::REMOVEDIR } else { AtFlags::empty() };
        fs::unlinkat(directory, name, flags)?;
    } else if is_shut(found) {
        fs::chmodat(directory, name, Mode::from_raw_mode(found.stx_mode.into()), AtFlags::empty())?;
    }
    Ok(())
}

/// Opens a directory, which must still be the one that was `found`.
fn open_same(directory: BorrowedFd, name: &[u8], found: &Statx) -> io::Result<OwnedFd> {
    // Before Linux 5.8 `statx` cannot tell a bind mount, but from 5.6 this can.
    let opened =
        match fs::openat2(directory, name, DIRECTORY, Mode::empty(), fs::ResolveFlags::NO_XDEV) {
            Err(Errno::NOSYS | Errno::PERM) => {
                fs::openat(directory, name, DIRECTORY, Mode::empty())
            }
            opened => opened,
        }?;
    let now = examine(opened.as_fd(), b"")?;
    if (device(&now), now.stx_ino, now.stx_mnt_id)
        != (device(found), found.stx_ino, found.stx_mnt_id)
    {
        return Err(io::Error::other("a directory in it was moved meanwhile; try again"));
    }
    Ok(opened)
}

fn examine(directory: BorrowedFd, name: &[u8]) -> io::Result<Statx> {
    let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH | AtFlags::NO_AUTOMOUNT;
    Ok(fs::statx(directory, name, flags, StatxFlags::BASIC_STATS | StatxFlags::MNT_ID)?)
}

fn device(found: &Statx) -> (u32, u32) {
    (found.stx_dev_major, found.stx_dev_minor)
}

pub fn is_directory(found: &Statx) -> bool {
    FileType::from_raw_mode(found.stx_mode.into()) == FileType::Directory
}
