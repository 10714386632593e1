//! Whether a tree, and what its replay writes, fit on a file system.

use super::layout::Layout;
use super::root::Root;
use iotape_model::units::{Size, count};
use iotape_resolve::Content;
use std::os::fd::{AsFd, BorrowedFd};
use std::{fs, io};

const TMPFS_MAGIC: u32 = 0x0102_1994;
const RAMFS_MAGIC: u32 = 0x8584_58f6;

/// What a file system has left.
pub struct Free {
    pub bytes: u64,
    files: u64,
    block: u64,
    /// Whether it is memory that runs out first.
    memory: bool,
}

impl Free {
    pub fn at(folder: BorrowedFd) -> io::Result<Free> {
        let found = rustix::fs::fstatvfs(folder)?;
        // A file system that gives no totals, as some FUSE ones don't, has no known limit.
        let bytes = if found.f_blocks == 0 {
            u64::MAX
        } else {
            found.f_bavail.saturating_mul(found.f_frsize)
        };
        let files = if found.f_files == 0 { u64::MAX } else { found.f_favail };
        let in_memory =
            matches!(rustix::fs::fstatfs(folder)?.f_type as u32, TMPFS_MAGIC | RAMFS_MAGIC);
        let memory = in_memory.then(free_memory).flatten().filter(|&memory| memory < bytes);
        let block = found.f_frsize.clamp(512, 4096);
        Ok(Free { bytes: memory.unwrap_or(bytes), files, block, memory: memory.is_some() })
    }

    pub fn describe(&self) -> String {
        format!("{}{} is free", Size(self.bytes), if self.memory { " of memory" } else { "" })
    }
}

/// What is needed and what is free, if the first is more.
pub fn shortage(layout: &Layout, root: &Root) -> io::Result<Option<String>> {
    let mut free = Free::at(root.folder.as_fd())?;
    let blocks = |bytes: u64| bytes.div_ceil(free.block).saturating_mul(free.block);
    let in_files = layout.files().map(|(_, data)| data.bytes());
    let in_folders = layout.folders().map(|padding| padding.bytes.max(1));
    let tree = in_files.chain(in_folders).map(blocks).fold(0, u64::saturating_add);
    let files = layout.names();
    let bytes = tree.saturating_add(layout.growth);
    if bytes > free.bytes || files > free.files {
        let (old_bytes, old_files) = root.reclaimable()?;
        free.bytes = free.bytes.saturating_add(old_bytes);
        free.files = free.files.saturating_add(old_files);
    }
    Ok(if bytes > free.bytes {
        let (tree, growth) = (Size(tree), Size(layout.growth));
        Some(format!(
            "the tree needs {tree} and the replay's writes {growth}, but {}",
            free.describe()
        ))
    } else if files > free.files {
        Some(format!("the tree needs {} inodes, but {} are free", count(files), count(free.files)))
    } else {
        None
    })
}

/// Fails as a full disk would, but at once, if `content` does not fit.
pub fn require(folder: BorrowedFd, content: &Content) -> io::Result<()> {
    let free = Free::at(folder)?;
    match content {
        Content::File(data) if data.bytes() > free.bytes => Err(rustix::io::Errno::NOSPC.into()),
        Content::Folder(padding) if padding.entries > free.files => {
            Err(rustix::io::Errno::NOSPC.into())
        }
        _ => Ok(()),
    }
}

/// The memory that the machine, and each control group that this process is in, has left.
fn free_memory() -> Option<u64> {
    let machine = figure(&fs::read_to_string("/proc/meminfo").ok()?, "MemAvailable:")? * 1024;
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let group = groups.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or("");
    let group = std::path::Path::new("/sys/fs/cgroup").join(group);
    let left = group.ancestors().filter_map(|group| {
        let read = |file, key| figure(&fs::read_to_string(group.join(file)).ok()?, key);
        let evictable =
            read("memory.stat", "inactive_file ")? + read("memory.stat", "active_file ")?;
        Some((read("memory.max", "")? + evictable).saturating_sub(read("memory.current", "")?))
    });
    Some(left.fold(machine, u64::min))
}

/// The number after `key` at the start of a line.
fn figure(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(key))?.split_whitespace().next()?.parse().ok()
}
