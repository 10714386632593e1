//! The cgroup tree, and where processes are in it.

use foldhash::HashMap;
use iotape_model::{Bytes, Pid, Tid};
use std::fs;
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::PathBuf;

const MOST_KNOWN: usize = 1 << 12;

/// The path of a process's cgroup. Where version 2 is not in use, that of systemd's hierarchy.
pub(crate) fn cgroup(pid: Pid) -> Option<Bytes> {
    let text = fs::read(format!("/proc/{pid}/cgroup")).ok()?;
    let path_in = |hierarchy: &[u8]| {
        text.split(|&byte| byte == b'\n').find_map(|line| {
            line[line.iter().position(|&byte| byte == b':')?..].strip_prefix(hierarchy)
        })
    };
    let unified = path_in(b"::");
    let path = unified.filter(|path| path != b"/").or(path_in(b":name=systemd:")).or(unified)?;
    Some(path.strip_suffix(b" (deleted)").unwrap_or(path).into())
}

/// The cgroup v2 file system.
pub(crate) struct CgroupTree {
    root: PathBuf,
}

impl CgroupTree {
    /// The tree that this process sees, if one is mounted.
    pub fn mounted() -> Option<CgroupTree> {
        let mounts = super::mounts::of(Tid(std::process::id())).into_iter();
        let unified = mounts.filter(|mount| &*mount.file_system == b"cgroup2");
        Some(CgroupTree {
            root: unified.min_by_key(|mount| mount.path.len())?.path.as_path().into(),
        })
    }

    /// The directory of the cgroup that has this path.
    pub fn directory(&self, cgroup: &Bytes) -> PathBuf {
        self.root.join(cgroup.as_path().strip_prefix("/").unwrap_or(cgroup.as_path()))
    }

    /// The path and id of each cgroup but the root, parents first.
    pub fn cgroups(&self) -> Vec<(Bytes, u64)> {
        let (mut found, mut parent, mut next) = (Vec::new(), Bytes::from("/"), 0);
        loop {
            for entry in fs::read_dir(self.directory(&parent)).into_iter().flatten().flatten() {
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    let path = parent.as_path().join(entry.file_name());
                    found.push((Bytes::from(&*path), entry.ino()));
                }
            }
            let Some((path, _)) = found.get(next) else { return found };
            (parent, next) = (path.clone(), next + 1);
        }
    }
}

/// Finds the paths of cgroups that a BPF program knows by the lower half of their ids.
#[derive(Default)]
pub(crate) struct CgroupPaths {
    known: HashMap<u32, Option<Bytes>>,
}

impl CgroupPaths {
    /// The path of the cgroup that the process was in a moment ago.
    pub(crate) fn of(&mut self, id: u32, pid: Pid) -> Option<Bytes> {
        if let Some(known) = self.known.get(&id) {
            return known.clone();
        }
        if self.known.len() >= MOST_KNOWN {
            self.known.clear();
        }
        let (tree, present) = (CgroupTree::mounted(), cgroup(pid));
        let Some(tree) = tree else { return self.known.entry(id).or_insert(present).clone() };
        let has_id = |path: &Bytes| {
            fs::metadata(tree.directory(path)).is_ok_and(|found| found.ino() as u32 == id)
        };
        // The process may have moved on or ended, and its cgroup may be gone too.
        let search = || Some(tree.cgroups().into_iter().find(|cgroup| cgroup.1 as u32 == id)?.0);
        let likely = present.clone().into_iter().chain(["/".into()]).find(has_id);
        self.known.entry(id).or_insert(likely.or_else(search).or(present)).clone()
    }
}
