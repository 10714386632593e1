//! Whether a tree, and what its replay writes, fit on a file system.

use super::layout::Layout;
use super::root::Root;
use iotape_model::units::{Size, count};
use iotape_resolve::Content;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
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
    pub fn at(directory: BorrowedFd) -> io::Result<Free> {
        let found = rustix::fs::fstatvfs(directory)?;
        // A file system that gives no totals, as some FUSE ones don't, has no known limit.
        let bytes = if found.f_blocks == 0 {
            u64::MAX
        } else {
            found.f_bavail.saturating_mul(found.f_frsize)
        };
        let files = if found.f_files == 0 { u64::MAX } else { found.f_favail };
        let in_memory =
            matches!(rustix::fs::fstatfs(directory)?.f_type as u32, TMPFS_MAGIC | RAMFS_MAGIC);
        let memory = in_memory.then(free_memory).flatten().filter(|&memory| memory < bytes);
        let block = found.f_frsize.clamp(512, 4096);
        Ok(Free { bytes: memory.unwrap_or(bytes), files, block, memory: memory.is_some() })
    }

    pub fn describe(&self) -> String {
        format!("{}{} is free", Size(self.bytes), if self.memory { " of memory" } else { "" })
    }
}

/// What is needed and what is free, if the first is more.
pub fn shortage(layout: &Layout, root: &Root, copies: u64) -> io::Result<Option<String>> {
    let mut free = Free::at(root.directory.as_fd())?;
    let blocks = |bytes: u64| bytes.div_ceil(free.block).saturating_mul(free.block);
    let in_files = layout.files().map(|(_, data)| data.bytes());
    let in_directories = layout.directories().map(|padding| padding.bytes.max(1));
    let tree = in_files.chain(in_directories).map(blocks).fold(0, u64::saturating_add);
    let [tree, growth, files] =
        [tree, layout.growth, layout.names()].map(|one| one.saturating_mul(copies));
    let bytes = tree.saturating_add(growth);
    free.bytes = free.bytes.saturating_add(root.reclaimable.0);
    free.files = free.files.saturating_add(root.reclaimable.1);
    Ok(if bytes > free.bytes {
        let (tree, growth) = (Size(tree), Size(growth));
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
pub fn require(directory: BorrowedFd, content: &Content) -> io::Result<()> {
    let free = Free::at(directory)?;
    match content {
        Content::File(data) if data.bytes() > free.bytes => Err(rustix::io::Errno::NOSPC.into()),
        Content::Directory(padding) if padding.entries > free.files => {
            Err(rustix::io::Errno::NOSPC.into())
        }
        _ => Ok(()),
    }
}

/// The memory that the machine, and each control group that this process is in, has left.
fn free_memory() -> Option<u64> {
    let machine = figure(&fs::read_to_string("/proc/meminfo").ok()?, "MemAvailable:")? * 1024;
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let mounts = fs::read_to_string("/proc/self/mountinfo").unwrap_or_default();
    let hierarchies = mounts.lines().filter_map(|mount| own_group(mount, &groups));
    let left = hierarchies.flat_map(|(group, [limit, usage, prefix])| {
        let left = |group: &Path| {
            let read = |file, key: &str| figure(&fs::read_to_string(group.join(file)).ok()?, key);
            let cached = |list| read("memory.stat", &format!("{prefix}{list}_file "));
            Some(
                (read(limit, "")? + cached("inactive")? + cached("active")?)
                    .saturating_sub(read(usage, "")?),
            )
        };
        Vec::from_iter(group.ancestors().filter_map(left))
    });
    Some(left.fold(machine, u64::min))
}

/// If a line of `mountinfo` is a hierarchy that can limit memory, this process's group in it. Also
/// gives the files of a group's limit and usage, and the prefix of the figures that cover its children.
fn own_group(mount: &str, groups: &str) -> Option<(PathBuf, [&'static str; 3])> {
    let (place, file_system) = mount.split_once(" - ")?;
    let has_memory = |list: &str| list.split(',').any(|name| name == "memory");
    let (is_unified, names) = match Vec::from_iter(file_system.split(' '))[..] {
        ["cgroup2", ..] => (true, ["memory.max", "memory.current", ""]),
        ["cgroup", _, options] if has_memory(options) => {
            (false, ["memory.limit_in_bytes", "memory.usage_in_bytes", "total_"])
        }
        _ => return None,
    };
    let mut own = groups.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    let (_, group) =
        own.find(|(list, _)| if is_unified { list.is_empty() } else { has_memory(list) })?;
    let [_, _, _, top, point, ..] = Vec::from_iter(place.split(' '))[..] else { return None };
    Some((Path::new(point).join(Path::new(group).strip_prefix(top).ok()?), names))
}

/// The number after `key` at the start of a line.
fn figure(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(key))?.split_whitespace().next()?.parse().ok()
}
