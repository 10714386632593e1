//! Whom a request is for, from what `bpf/block/owners.h` says of the processes that use a disk.

use super::records::{BlockRecord, DiskUser, QUEUED_BY_KERNEL};
use crate::snapshot;
use foldhash::HashMap;
use iotape_model::{BlockEvent, BlockOp, Bytes, Pid, block_flags};
use std::os::unix::fs::DirEntryExt;
use std::path::{Path, PathBuf};

/// The tables are emptied at this size, so that a long recording stays small.
const MOST: usize = 1 << 16;
/// The most processes that one commit is shared among.
const MOST_SHARES: usize = 64;
/// A pause this long, in nanoseconds, between writes of metadata ends a commit.
const PAUSE: u64 = 1_000_000;

/// A process's claim on a commit.
struct Share {
    pid: Pid,
    dirtyings: u64,
    bytes: u64,
}

/// The metadata and journal of one disk. The kernel does not say whose changes a commit carries, so
/// its bytes are shared in proportion to the pages and inodes that were dirtied since the one before.
#[derive(Default)]
struct Commits {
    current: Vec<Share>,
    next: Vec<Share>,
    last_write: u64,
}

impl Commits {
    fn add(&mut self, pid: Pid, dirtyings: u64) {
        if let Some(share) = self.next.iter_mut().find(|share| share.pid == pid) {
            share.dirtyings += dirtyings;
        } else if self.next.len() < MOST_SHARES {
            self.next.push(Share { pid, dirtyings, bytes: 0 });
        } else if let Some(least) = self.next.iter_mut().min_by_key(|share| share.dirtyings) {
            *least = Share { pid, dirtyings, bytes: 0 };
        }
    }

    fn owner(&mut self, time: u64, bytes: u64) -> Option<Pid> {
        if time.saturating_sub(std::mem::replace(&mut self.last_write, time)) >= PAUSE
            && !self.next.is_empty()
        {
            self.current = std::mem::take(&mut self.next);
        }
        let load =
            |share: &&mut Share| (share.bytes + bytes).saturating_mul(1 << 16) / share.dirtyings;
        let share = self.current.iter_mut().min_by_key(load)?;
        share.bytes += bytes;
        Some(share.pid)
    }
}

#[derive(Default)]
pub struct Owners {
    /// The id of the cgroup that each process was last said to be in.
    told: HashMap<Pid, u64>,
    paths: HashMap<u64, Option<Bytes>>,
    commits: HashMap<u32, Commits>,
    /// The disks whose open files have been searched for early dirtiers.
    searched: Vec<u32>,
}

impl Owners {
    /// Takes news of a process, and gives its cgroup if that is news too.
    pub fn meet(&mut self, user: &DiskUser) -> Option<Bytes> {
        let pid = Pid(user.pid);
        if user.dirtyings > 0 {
            self.commits.entry(user.disk).or_default().add(pid, user.dirtyings.into());
        }
        if self.told.len().max(self.paths.len()) >= MOST {
            self.told.clear();
            self.paths.clear();
        }
        if self.told.insert(pid, user.cgroup) == Some(user.cgroup) {
            return None;
        }
        // The process may have ended already.
        snapshot::cgroup(pid).or_else(|| {
            self.paths.entry(user.cgroup).or_insert_with(|| path_of(user.cgroup)).clone()
        })
    }

    /// Whether this is a disk's first writeback of pages that were dirtied before it was traced.
    pub fn calls_for_search(&mut self, record: &BlockRecord, block: &BlockEvent) -> bool {
        let is_early =
            block.owner == Some(Pid(0)) && block.inode.is_some() && block.op == BlockOp::Write;
        let is_first = is_early && !self.searched.contains(&record.disk);
        self.searched.extend(is_first.then_some(record.disk));
        is_first
    }

    /// The [`BlockEvent::owner`] of a queueing.
    pub fn owner(&mut self, record: &BlockRecord, block: &BlockEvent) -> Option<Pid> {
        let by_kernel = record.value & u64::from(QUEUED_BY_KERNEL) != 0;
        let is_metadata = block.flags & block_flags::META != 0 || record.name.starts_with(b"jbd2/");
        if record.dirtier != 0 {
            (record.dirtier != record.pid).then_some(Pid(record.dirtier))
        } else if by_kernel && is_metadata && block.op == BlockOp::Write && block.inode.is_none() {
            let commits = self.commits.get_mut(&record.disk);
            Some(
                commits
                    .and_then(|all| all.owner(record.time, block.bytes.into()))
                    .unwrap_or(Pid(0)),
            )
        } else {
            by_kernel.then_some(Pid(0))
        }
    }
}

/// The path of the cgroup that has this id, which is its directory's inode number.
fn path_of(id: u64) -> Option<Bytes> {
    let roots = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"].map(Path::new);
    let root = roots.into_iter().find(|root| root.join("cgroup.controllers").exists())?;
    if rustix::fs::stat(root).is_ok_and(|root| root.st_ino == id) {
        return Some("/".into());
    }
    let mut directories = vec![PathBuf::from(root)];
    while let Some(directory) = directories.pop() {
        for entry in directory.read_dir().into_iter().flatten().flatten() {
            if entry.ino() == id {
                return Some(
                    Path::new("/").join(entry.path().strip_prefix(root).ok()?).as_path().into(),
                );
            }
            directories
                .extend(entry.file_type().is_ok_and(|kind| kind.is_dir()).then(|| entry.path()));
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_commit_is_shared_among_those_who_dirtied_since_the_one_before() {
        let mut commits = Commits::default();
        let write = |commits: &mut Commits, start: u64| -> Vec<u32> {
            (0..8).map(|block| commits.owner(start + block, 4096).unwrap().0).collect()
        };
        [(1, 20), (2, 10), (1, 10)]
            .into_iter()
            .for_each(|(pid, pages)| commits.add(Pid(pid), pages));
        assert_eq!(write(&mut commits, PAUSE).iter().filter(|&&pid| pid == 1).count(), 6);
        commits.add(Pid(2), 1);
        assert_eq!(write(&mut commits, 3 * PAUSE), [2; 8]);
    }
}
