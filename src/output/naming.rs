//! What becomes of a file that already has an output's name.
//!
//! iotape replaces only a file whose name the user typed. Under a name that iotape chose, an
//! earlier output moves to a numbered name, and an unrelated file stays where it is. A file that
//! another iotape is still writing is never touched.

use anyhow::{Result, bail};
use rustix::fs::{CWD, Mode, OFlags, RenameFlags};
use rustix::io::Errno;
use std::fs::{self, File, TryLockError};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

/// Who chose an output's name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Chooser {
    User,
    Iotape,
}

impl Chooser {
    /// The names that an earlier file at `path` can move to, the best first.
    pub fn names_aside(self, path: &Path) -> impl Iterator<Item = PathBuf> {
        (1u64..).map(move |number| match (self, number) {
            (Chooser::Iotape, _) => numbered(path, number),
            (Chooser::User, 1) => path.with_added_extension("earlier"),
            (Chooser::User, _) => path.with_added_extension(format!("earlier-{number}")),
        })
    }
}

/// `trace.1.iot` for `trace.iot`. In a name such as `sda.blktrace.0` a number has a meaning, so
/// that becomes `sda.blktrace.0.~1~`, as with `cp --backup=numbered`.
fn numbered(path: &Path, number: u64) -> PathBuf {
    match path.extension().and_then(|extension| extension.to_str()) {
        Some(word) if word.parse::<u64>().is_err() => {
            path.with_extension(format!("{number}.{word}"))
        }
        _ => path.with_added_extension(format!("~{number}~")),
    }
}

/// The name for an output that iotape would call `path`: that one, unless an unrelated file has it.
pub fn default_name(path: &Path) -> PathBuf {
    if !is_unrelated(path) {
        return path.into();
    }
    let is_free = |name: &PathBuf| name.symlink_metadata().is_err();
    Chooser::Iotape.names_aside(path).find(is_free).unwrap_or_default()
}

/// Scripts of the older tools read their outputs by fixed names, so those names are always taken.
fn is_unrelated(path: &Path) -> bool {
    let Ok(found) = path.symlink_metadata() else { return false };
    let is_ours: fn(&[u8]) -> bool = match path.extension().and_then(|ending| ending.to_str()) {
        Some("iot") => iotape_formats::tape::detect,
        Some("html") => iotape_report::page::detect,
        _ => return found.is_dir(),
    };
    let mut head = Vec::new();
    let read = open_regular(path).map(|file| file.take(4096).read_to_end(&mut head));
    read.is_none() || !is_ours(&head)
}

/// Opens the file at `path`, if it is a regular one. Merely to open a device can have effects.
pub fn open_regular(path: &Path) -> Option<File> {
    path.symlink_metadata().ok().filter(fs::Metadata::is_file)?;
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    rustix::fs::open(path, flags, Mode::empty()).ok().map(File::from)
}

/// Fails if the file at `path` is still being written. Until the result is dropped, no other
/// iotape replaces that file. A public output ignores the locks on an earlier public one, which is
/// never written under its name.
pub fn reserve(path: &Path, is_public: bool) -> Result<Option<File>> {
    let Some(file) = open_regular(path) else { return Ok(None) };
    if is_public && file.metadata()?.mode() & Mode::ROTH.bits() != 0 {
        return Ok(Some(file));
    }
    let locked = match file.try_lock() {
        // NFS gives an exclusive lock only to a writer.
        Err(TryLockError::Error(_)) => file.try_lock_shared(),
        locked => locked,
    };
    if matches!(locked, Err(TryLockError::WouldBlock)) || !names(path, &file) {
        bail!(
            "another iotape is still writing it, or another program has locked it; wait for that, or choose another name"
        );
    }
    Ok(Some(file))
}

/// Whether `path` is a name of `file`.
pub fn names(path: &Path, file: &File) -> bool {
    let identity = |found: fs::Metadata| (found.dev(), found.ino());
    let own = file.metadata().map(identity);
    path.symlink_metadata().map(identity).is_ok_and(|named| own.is_ok_and(|own| own == named))
}

/// Whether two files have the same bytes, so that nothing is lost if one replaces the other.
pub fn are_equal(one: &File, other: &File) -> io::Result<bool> {
    const CHUNK: u64 = 1 << 16;
    let length = one.metadata()?.len();
    if length != other.metadata()?.len() {
        return Ok(false);
    }
    let (mut first, mut second) = (vec![0; CHUNK as usize], vec![0; CHUNK as usize]);
    for offset in (0..length).step_by(CHUNK as usize) {
        let part = (length - offset).min(CHUNK) as usize;
        one.read_exact_at(&mut first[..part], offset)?;
        other.read_exact_at(&mut second[..part], offset)?;
        if first != second {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Gives the file at `from` the first of `names` that is free.
pub fn move_to_free(from: &Path, names: impl Iterator<Item = PathBuf>) -> io::Result<PathBuf> {
    for to in names {
        let moved = match rustix::fs::renameat_with(CWD, from, CWD, &to, RenameFlags::NOREPLACE) {
            // NFS and some FUSE file systems lack the flag.
            Err(Errno::INVAL) if to.symlink_metadata().is_ok() => Err(Errno::EXIST),
            Err(Errno::INVAL) => rustix::fs::rename(from, &to),
            moved => moved,
        };
        if moved != Err(Errno::EXIST) {
            return Ok(moved.map(|()| to)?);
        }
    }
    Err(Errno::EXIST.into())
}
