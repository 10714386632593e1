//! The files that a replay in place may alter: those that it made, and those under a mapped target.

use foldhash::HashMap;
use iotape_model::{Bytes, PathMap, path};
use rustix::fs::{Statx, StatxFlags};
use std::fs;
use std::sync::{PoisonError, RwLock};

/// What is asked of `statx` about a file.
pub const ATTRIBUTES: StatxFlags =
    StatxFlags::TYPE.union(StatxFlags::INO).union(StatxFlags::NLINK).union(StatxFlags::BTIME);

pub struct WritableSet {
    /// By device and inode, the time of birth, which tells a file from a later one of its number.
    files: RwLock<HashMap<Inode, (i64, u32)>>,
    /// Paths without links. All that is under one is writable.
    targets: RwLock<Vec<Bytes>>,
}

type Inode = (u32, u32, u64);

fn inode(file: &Statx) -> Inode {
    (file.stx_dev_major, file.stx_dev_minor, file.stx_ino)
}

fn birth(file: &Statx) -> (i64, u32) {
    let is_known = file.stx_mask & StatxFlags::BTIME.bits() != 0;
    if is_known { (file.stx_btime.tv_sec, file.stx_btime.tv_nsec) } else { (0, 0) }
}

impl WritableSet {
    /// Takes the targets of `map` as they are now, so that no link made later can widen them.
    pub fn new(map: &PathMap) -> WritableSet {
        let mut targets = Vec::new();
        for new in map.targets() {
            let real = |path: &[u8]| fs::canonicalize(Bytes::from(path).as_path()).ok();
            let (directory, name) = path::split(&new);
            // A target may be a link, or not be there yet.
            let named =
                real(directory).map(|directory| directory.join(Bytes::from(name).as_path()));
            targets.extend(named.into_iter().chain(real(&new)).map(|path| Bytes::from(&*path)));
        }
        targets.sort_unstable();
        targets.dedup();
        WritableSet { files: RwLock::default(), targets: targets.into() }
    }

    pub fn has(&self, file: &Statx) -> bool {
        let files = self.files.read().unwrap_or_else(PoisonError::into_inner);
        files.get(&inode(file)) == Some(&birth(file))
    }

    pub fn add(&self, file: &Statx) {
        self.files.write().unwrap_or_else(PoisonError::into_inner).insert(inode(file), birth(file));
    }

    /// Whether this path, which has no links, is a target or under one.
    pub fn covers(&self, mut real: &[u8]) -> bool {
        let targets = self.targets.read().unwrap_or_else(PoisonError::into_inner);
        loop {
            let directory = path::split(real).0;
            match targets.binary_search_by(|target| target[..].cmp(real)) {
                Ok(_) => return true,
                Err(_) if directory.len() >= real.len() => return false,
                Err(_) => real = directory,
            }
        }
    }

    /// Notes the new path of a directory that was under a target.
    pub fn add_target(&self, real: Bytes) {
        let mut targets = self.targets.write().unwrap_or_else(PoisonError::into_inner);
        if let Err(at) = targets.binary_search(&real) {
            targets.insert(at, real);
        }
    }
}
