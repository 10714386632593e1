//! The files that the kernel knows, by the backing directory's inode numbers.
//!
//! A node is reached by name, since a descriptor for each would exceed the limit on open files.

use fuser::{FUSE_ROOT_ID, FileAttr, FileType};
use rustix::fs::{Mode, OFlags};
use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Metadata};
use std::io::Result;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, UNIX_EPOCH};

/// A directory's node, and a name in it.
pub(super) type Name<'a> = (u64, &'a OsStr);

#[derive(Default)]
struct Node {
    lookups: u64,
    names: Vec<(u64, OsString)>,
    /// Keeps a file that has lost its last known name reachable, and its number from being reused.
    nameless: Option<File>,
}

pub(super) struct Nodes {
    root: PathBuf,
    known: HashMap<u64, Node>,
}

/// A path that leads to an open file itself.
pub(super) fn by_descriptor(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

fn pin(path: PathBuf) -> Result<File> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(rustix::fs::open(path, flags, Mode::empty())?.into())
}

impl Nodes {
    pub(super) fn new(root: PathBuf) -> Nodes {
        Nodes { root, known: HashMap::new() }
    }

    fn node(&self, node: u64) -> Result<&Node> {
        self.known.get(&node).ok_or(rustix::io::Errno::STALE.into())
    }

    pub(super) fn path(&self, node: u64) -> Result<PathBuf> {
        if node == FUSE_ROOT_ID {
            return Ok(self.root.clone());
        }
        let node = self.node(node)?;
        match (node.names.first(), &node.nameless) {
            (Some((parent, name)), _) => self.child((*parent, name)),
            (None, Some(file)) => Ok(by_descriptor(file)),
            (None, None) => Err(rustix::io::Errno::STALE.into()),
        }
    }

    pub(super) fn child(&self, (parent, name): Name) -> Result<PathBuf> {
        Ok(self.path(parent)?.join(name))
    }

    /// An `O_PATH` descriptor of the node, which for a link is the link itself.
    pub(super) fn pin(&self, node: u64) -> Result<File> {
        match self.known.get(&node).and_then(|node| node.nameless.as_ref()) {
            Some(file) => file.try_clone(),
            None => pin(self.path(node)?),
        }
    }

    /// Counts one more reference of the kernel's to what `name` leads to.
    pub(super) fn look_up(&mut self, name: Name) -> Result<FileAttr> {
        let metadata = fs::symlink_metadata(self.child(name)?)?;
        self.known.entry(metadata.ino()).or_default().lookups += 1;
        self.add_name(metadata.ino(), name);
        Ok(attributes(metadata.ino(), &metadata))
    }

    pub(super) fn forget(&mut self, node: u64, lookups: u64) {
        if let Some(known) = self.known.get_mut(&node) {
            known.lookups = known.lookups.saturating_sub(lookups);
            if known.lookups == 0 {
                self.known.remove(&node);
            }
        }
    }

    /// Runs `change`, which removes or moves some of these names, and brings the nodes up to date.
    pub(super) fn change(
        &mut self,
        names: &[Name],
        change: impl FnOnce(&[PathBuf]) -> Result<()>,
    ) -> Result<()> {
        let paths = names.iter().map(|&name| self.child(name)).collect::<Result<Vec<_>>>()?;
        let before: Vec<_> = paths.iter().map(|path| pin(path.clone()).ok()).collect();
        change(&paths)?;
        for (&(parent, name), file) in names.iter().zip(before) {
            let Some(file) = file else { continue };
            if let Some(node) = self.known.get_mut(&file.metadata()?.ino()) {
                node.names.retain(|known| known.0 != parent || known.1 != name);
                node.nameless = node.names.is_empty().then_some(file);
            }
        }
        for (&name, path) in names.iter().zip(paths) {
            if let Ok(metadata) = fs::symlink_metadata(path) {
                self.add_name(metadata.ino(), name);
            }
        }
        Ok(())
    }

    fn add_name(&mut self, node: u64, (parent, name): Name) {
        if let Some(node) = self.known.get_mut(&node) {
            if !node.names.iter().any(|known| known.0 == parent && known.1 == name) {
                node.names.push((parent, name.into()));
            }
            node.nameless = None;
        }
    }
}

pub(super) fn kind(kind: fs::FileType) -> FileType {
    use std::os::unix::fs::FileTypeExt;
    match kind {
        _ if kind.is_dir() => FileType::Directory,
        _ if kind.is_symlink() => FileType::Symlink,
        _ if kind.is_fifo() => FileType::NamedPipe,
        _ if kind.is_socket() => FileType::Socket,
        _ if kind.is_block_device() => FileType::BlockDevice,
        _ if kind.is_char_device() => FileType::CharDevice,
        _ => FileType::RegularFile,
    }
}

pub(super) fn attributes(node: u64, metadata: &Metadata) -> FileAttr {
    let ctime = UNIX_EPOCH + Duration::new(metadata.ctime() as u64, metadata.ctime_nsec() as u32);
    FileAttr {
        ino: node,
        size: metadata.size(),
        blocks: metadata.blocks(),
        atime: metadata.accessed().unwrap_or(ctime),
        mtime: metadata.modified().unwrap_or(ctime),
        ctime,
        crtime: ctime,
        kind: kind(metadata.file_type()),
        perm: (metadata.mode() & 0o7777) as u16,
        nlink: metadata.nlink() as u32,
        uid: metadata.uid(),
        gid: metadata.gid(),
        rdev: metadata.rdev() as u32,
        blksize: 4096,
        flags: 0,
    }
}
