//! Removes or measures a tree, following no link and crossing no mount.
//!
//! Only one folder is open at a time, so that no depth can use up the descriptors or the stack.

use iotape_model::escape;
use rustix::fs::{self, AtFlags, Dir, FileType, Mode, OFlags, Statx, StatxFlags};
use rustix::io::Errno;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

pub const FOLDER: OFlags =
    OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// Removes `name` from `folder` with all that is under it, following no link and crossing no mount.
pub fn remove(folder: BorrowedFd, name: &[u8]) -> io::Result<()> {
    visit(folder, name, true, &mut |folder, name, found| {
        let flags = if is_folder(found) { AtFlags::REMOVEDIR } else { AtFlags::empty() };
        Ok(fs::unlinkat(folder, name, flags)?)
    })
}

/// Adds the bytes and the files that removing `name` would free.
pub fn measure(folder: BorrowedFd, name: &[u8], total: &mut (u64, u64)) -> io::Result<()> {
    visit(folder, name, false, &mut |_, _, found| {
        let names = if is_folder(found) { 1 } else { found.stx_nlink.max(1) };
        *total = (total.0 + found.stx_blocks * 512 / u64::from(names), total.1 + 1);
        Ok(())
    })
}

/// The names in a folder.
pub fn names(folder: BorrowedFd) -> io::Result<Vec<Vec<u8>>> {
    let mut names = Vec::new();
    for entry in Dir::read_from(folder)? {
        let name = entry?.file_name().to_bytes().to_vec();
        if name != b"." && name != b".." {
            names.push(name);
        }
    }
    Ok(names)
}

/// A folder that is being gone through.
struct Level {
    name: Vec<u8>,
    found: Statx,
    left: Vec<Vec<u8>>,
}

type Visitor<'a> = &'a mut dyn FnMut(BorrowedFd, &[u8], &Statx) -> io::Result<()>;

/// Gives `each` all that is at or under `name`, a folder after its contents. A folder that a
/// replay has shut is opened up if `force`, and else passed over.
fn visit(top: BorrowedFd, name: &[u8], force: bool, each: Visitor) -> io::Result<()> {
    if matches!(name, b"" | b"." | b"..") || name.contains(&b'/') {
        return Err(Errno::INVAL.into());
    }
    let start = examine(top, b"")?;
    let mut levels = vec![Level { name: Vec::new(), found: start, left: vec![name.into()] }];
    let mut here: OwnedFd = top.try_clone_to_owned()?;
    while let Some(level) = levels.last_mut() {
        let Some(name) = level.left.pop() else {
            let (Some(done), Some(above)) = (levels.pop(), levels.last()) else { break };
            here = open_same(here.as_fd(), b"..", &above.found)?;
            each(here.as_fd(), &done.name, &done.found)?;
            continue;
        };
        let found = examine(here.as_fd(), &name)?;
        // On a layered file system, files have other device numbers than their folders.
        let foreign = is_folder(&found) && device(&found) != device(&start);
        if foreign || found.stx_mnt_id != start.stx_mnt_id {
            let name = escape(&name);
            return Err(io::Error::other(format!(
                "a file system is mounted on {name}; unmount it"
            )));
        }
        let shut = found.stx_mode & 0o700 != 0o700 && !rustix::process::geteuid().is_root();
        if !is_folder(&found) || shut && !force {
            each(here.as_fd(), &name, &found)?;
            continue;
        }
        if shut {
            fs::chmodat(&here, &name[..], Mode::RWXU, AtFlags::empty())?;
        }
        here = open_same(here.as_fd(), &name, &found)?;
        levels.push(Level { name, found, left: names(here.as_fd())? });
    }
    Ok(())
}

/// Opens a folder, which must still be the one that was `found`.
fn open_same(folder: BorrowedFd, name: &[u8], found: &Statx) -> io::Result<OwnedFd> {
    // Before Linux 5.8 `statx` cannot tell a bind mount, but from 5.6 this can.
    let opened = match fs::openat2(folder, name, FOLDER, Mode::empty(), fs::ResolveFlags::NO_XDEV) {
        Err(Errno::NOSYS | Errno::PERM) => fs::openat(folder, name, FOLDER, Mode::empty()),
        opened => opened,
    }?;
    let now = examine(opened.as_fd(), b"")?;
    if (device(&now), now.stx_ino, now.stx_mnt_id)
        != (device(found), found.stx_ino, found.stx_mnt_id)
    {
        return Err(io::Error::other("a folder in it was moved meanwhile; try again"));
    }
    Ok(opened)
}

fn examine(folder: BorrowedFd, name: &[u8]) -> io::Result<Statx> {
    let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH | AtFlags::NO_AUTOMOUNT;
    Ok(fs::statx(folder, name, flags, StatxFlags::BASIC_STATS | StatxFlags::MNT_ID)?)
}

fn device(found: &Statx) -> (u32, u32) {
    (found.stx_dev_major, found.stx_dev_minor)
}

fn is_folder(found: &Statx) -> bool {
    FileType::from_raw_mode(found.stx_mode.into()) == FileType::Directory
}
