//! Makes the files, directories and links of a layout.

use super::contents::fill;
use super::layout::{Layout, Placed};
use super::removal::DIRECTORY;
use super::{PrepareError, Prepared, unless_stopped};
use foldhash::HashMap;
use iotape_model::{Bytes, FileId, path};
use iotape_resolve::{Content, Padding};
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, XattrFlags};
use rustix::io::Errno;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::atomic::AtomicBool;

const NEW_FILE: OFlags =
    OFlags::WRONLY.union(OFlags::CREATE).union(OFlags::EXCL).union(OFlags::CLOEXEC);
/// The kernel's limit on an extended attribute.
const LONGEST_ATTRIBUTE: u64 = 64 << 10;
const MOST_WARNINGS: usize = 10;

/// Is told of each amount of data written, and can end the work with an error.
pub type Wrote<'a> = &'a mut dyn FnMut(u64) -> io::Result<()>;

/// An open directory under the root, which moves as paths ask for others.
pub struct Cursor<'a> {
    root: BorrowedFd<'a>,
    at: Option<(Vec<u8>, OwnedFd)>,
}

impl<'a> Cursor<'a> {
    pub fn new(root: BorrowedFd<'a>) -> Cursor<'a> {
        Cursor { root, at: None }
    }

    /// The directory of the absolute `path`, made if need be, and its last name.
    pub fn enter<'p>(&mut self, path: &'p [u8]) -> io::Result<(BorrowedFd<'_>, &'p [u8])> {
        let (directory, name) = path::split(path);
        let near = self.at.take().and_then(|(at, open)| Some((path::under(directory, &at)?, open)));
        let (rest, mut open) = match near {
            Some(near) => near,
            None => (directory, self.root.try_clone_to_owned()?),
        };
        for step in path::components(rest) {
            if step == b".." {
                return Err(Errno::INVAL.into());
            }
            open = match fs::openat(&open, step, DIRECTORY, Mode::empty()) {
                Err(Errno::NOENT) => make_directory(open.as_fd(), step, 0o755)?,
                opened => opened?,
            };
        }
        Ok((self.at.insert((directory.into(), open)).1.as_fd(), name))
    }
}

struct Builder<'a> {
    cursor: Cursor<'a>,
    /// The first name of each file, for its other names to link to.
    first_names: HashMap<FileId, &'a Bytes>,
    written: u64,
    total: u64,
    stop: &'a AtomicBool,
    progress: &'a mut dyn FnMut(u64, u64),
    warnings: Vec<String>,
}

pub fn build(
    layout: &Layout,
    root: OwnedFd,
    root_path: &Path,
    stop: &AtomicBool,
    progress: &mut dyn FnMut(u64, u64),
) -> Result<Prepared, PrepareError> {
    let mut builder = Builder {
        cursor: Cursor::new(root.as_fd()),
        first_names: HashMap::default(),
        written: 0,
        total: layout.bytes(),
        stop,
        progress,
        warnings: Vec::new(),
    };
    let (mut files, mut directories) = (0, 0);
    for placed in layout.items.iter().filter(|placed| placed.path.len() > 1) {
        let is_directory =
            placed.link.is_none() && matches!(placed.item.content, Content::Directory(_));
        let outcome = builder.place(placed);
        if builder.judge(outcome, &placed.path, root_path)? {
            *if is_directory { &mut directories } else { &mut files } += 1;
        }
    }
    for holder in &layout.holders {
        let outcome = builder.cursor.enter(&path::absolute(holder, b"file")).map(drop);
        builder.judge(outcome, holder, root_path)?;
    }
    let Builder { written: bytes, mut warnings, .. } = builder;
    if let Some(more) = warnings.len().checked_sub(MOST_WARNINGS).filter(|&more| more > 0) {
        warnings.truncate(MOST_WARNINGS);
        warnings.push(format!("and {more} more like these"));
    }
    Ok(Prepared { root, files, directories, bytes, unwritten: Default::default(), warnings })
}

/// Whether the rest of the tree is still worth making: the map put one file in another's way, or
/// this file system cannot hold a thing of this kind or name.
pub fn is_about_one_file(error: &io::Error) -> bool {
    use Errno as E;
    let errno = Errno::from_io_error(error);
    matches!(errno, Some(E::EXIST | E::NOTDIR | E::LOOP | E::NAMETOOLONG | E::INVAL | E::ILSEQ))
        || matches!(errno, Some(E::NOTSUP | E::NOSYS | E::PERM | E::MLINK))
}

impl<'a> Builder<'a> {
    /// Whether `path` was made. If not, that is a warning or the end of the work.
    fn judge(
        &mut self,
        outcome: io::Result<()>,
        path: &Bytes,
        root: &Path,
    ) -> Result<bool, PrepareError> {
        let Err(error) = outcome else { return Ok(true) };
        if !is_about_one_file(&error) {
            let real = root.join(Bytes::from(path.strip_prefix(b"/").unwrap_or(path)).as_path());
            return Err(PrepareError::io("make", &real)(error));
        }
        self.warnings.push(format!("could not make {path}: {error}"));
        Ok(false)
    }

    fn place(&mut self, placed: &'a Placed) -> io::Result<()> {
        unless_stopped(self.stop)?;
        let (item, root) = (placed.item, self.cursor.root);
        let (directory, name) = self.cursor.enter(&placed.path)?;
        if let Some(target) = &placed.link {
            return Ok(link(&target[..], directory, name)?);
        }
        if placed.data().is_some() {
            let first = *self.first_names.entry(item.file).or_insert(&placed.path);
            if *first != placed.path {
                let mut other = Cursor::new(root);
                let (first_directory, first_name) = other.enter(first)?;
                return Ok(fs::linkat(
                    first_directory,
                    first_name,
                    directory,
                    name,
                    AtFlags::empty(),
                )?);
            }
        }
        let mut wrote = |bytes| {
            self.written += bytes;
            (self.progress)(self.written, self.total);
            unless_stopped(self.stop)
        };
        let Some(made) = create(directory, name, &item.content, &mut wrote)? else { return Ok(()) };
        for (attribute, length) in &item.attributes {
            let value = vec![b'x'; *length.min(&LONGEST_ATTRIBUTE) as usize];
            if let Err(error) = fs::fsetxattr(&made, &attribute[..], &value, XattrFlags::empty()) {
                self.warnings
                    .push(format!("could not give {} its {attribute}: {error}", placed.path));
            }
        }
        // A file system without permissions refuses this, and then they don't matter.
        let _ = fs::fchmod(&made, Mode::from(item.mode & 0o777));
        Ok(())
    }
}

/// Makes `name`, which must not exist, in `directory`.
pub fn make(directory: BorrowedFd, name: &[u8], content: &Content) -> io::Result<()> {
    if name.contains(&b'/') {
        return Err(Errno::INVAL.into());
    }
    super::space::require(directory, content)?;
    create(directory, name, content, &mut |_| Ok(())).map(drop)
}

/// Gives the new file or directory, open.
fn create(
    directory: BorrowedFd,
    name: &[u8],
    content: &Content,
    wrote: Wrote,
) -> io::Result<Option<OwnedFd>> {
    let mode = Mode::from(0o644);
    match content {
        Content::File(data) => {
            let file = File::from(fs::openat(directory, name, NEW_FILE, mode)?);
            fill(&file, data, wrote)?;
            return Ok(Some(file.into()));
        }
        Content::Directory(padding) => {
            let made = make_directory(directory, name, 0o755)?;
            pad(made.as_fd(), padding, wrote)?;
            return Ok(Some(made));
        }
        Content::Link(target) => link(&target[..], directory, name)?,
        Content::Pipe => fs::mknodat(directory, name, FileType::Fifo, mode, 0)?,
        Content::Special => drop(fs::openat(directory, name, NEW_FILE, mode)?),
    }
    Ok(None)
}

fn make_directory(directory: BorrowedFd, name: &[u8], mode: u32) -> io::Result<OwnedFd> {
    fs::mkdirat(directory, name, Mode::from(mode))?;
    Ok(fs::openat(directory, name, DIRECTORY, Mode::empty())?)
}

/// Adds empty files whose entries take up the padding's bytes in a listing.
fn pad(directory: BorrowedFd, padding: &Padding, wrote: Wrote) -> io::Result<()> {
    let mut bytes = padding.bytes;
    for left in (1..=padding.entries).rev() {
        // An entry is a head of 19 bytes, the name and a zero, rounded up to 8 bytes.
        let length = (bytes / left / 8 * 8).clamp(24, 272);
        bytes = bytes.saturating_sub(length);
        let name = format!("{:~>width$x}", left, width = length as usize - 21);
        match fs::openat(directory, format!("~{name}"), NEW_FILE, Mode::from(0o644)) {
            Ok(_) | Err(Errno::EXIST) => wrote(0)?,
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

/// Makes a link, which never leads to the root's marker.
fn link(target: &[u8], directory: BorrowedFd, name: &[u8]) -> rustix::io::Result<()> {
    let reaches_marker = iotape_model::names_root_marker(target);
    fs::symlinkat(if reaches_marker { b".iotape-nowhere" } else { target }, directory, name)
}
