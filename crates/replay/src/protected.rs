//! The directories in which a replay in place makes no file.
//!
//! A new file can do as much harm as an overwritten one: `/etc/nologin` locks users out, and a
//! `postmaster.pid` or a journal beside a database stops its server. So no file is made among the
//! system's own, or in a directory of another user that only root's privilege lets the replay into.

use foldhash::HashMap;
use iotape_model::{Bytes, PathMap, Placed};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Protected with all that is under them.
const SYSTEM_TREES: [&str; 9] =
    ["/bin", "/boot", "/etc", "/lib", "/lib32", "/lib64", "/sbin", "/usr", "/var/spool"];
/// Protected themselves.
const SYSTEM_DIRECTORIES: [&str; 3] = ["/", "/dev", "/run"];

/// Those of the `traced` paths that are unmapped, absent, and would be made in a protected
/// directory. Of a path and those under it, only the first is given.
pub fn among<'a>(traced: impl Iterator<Item = &'a Bytes>, map: &PathMap) -> Vec<Bytes> {
    let here = std::env::current_dir().ok().filter(|here| {
        !SYSTEM_TREES.iter().chain(&SYSTEM_DIRECTORIES).any(|system| here == Path::new(system))
    });
    let mut verdicts: HashMap<&Path, bool> = HashMap::default();
    let mut found: Vec<Bytes> = Vec::new();
    for path in traced.filter(|path| map.place(path) == Placed::Same) {
        let real = path.as_path();
        let is_listed = found.last().is_some_and(|last| real.starts_with(last.as_path()));
        let Some(directory) = real.parent().filter(|_| !is_listed) else { continue };
        let judge = || is_protected(directory, here.as_deref());
        if *verdicts.entry(directory).or_insert_with(judge) && real.symlink_metadata().is_err() {
            found.push(path.clone());
        }
    }
    found
}

/// Goes by the nearest directory that exists. The user chose `here`, so all under it is allowed.
fn is_protected(directory: &Path, here: Option<&Path>) -> bool {
    let nearest = directory.ancestors().find_map(|above| above.canonicalize().ok());
    let real = nearest.unwrap_or_else(|| PathBuf::from("/"));
    if here.is_some_and(|here| real.starts_with(here)) {
        return false;
    }
    let is_of_system = SYSTEM_TREES.iter().any(|tree| real.starts_with(tree))
        || SYSTEM_DIRECTORIES.iter().any(|system| real == Path::new(system));
    is_of_system || needs_privilege(&real)
}

fn needs_privilege(directory: &Path) -> bool {
    const WRITABLE_BY_ALL: u32 = 0o002;
    let caller = std::env::var("SUDO_UID").ok().and_then(|uid| uid.parse().ok()).unwrap_or(0);
    let is_anothers = |found: fs::Metadata| {
        ![0, caller].contains(&found.uid()) && found.mode() & WRITABLE_BY_ALL == 0
    };
    rustix::process::geteuid().is_root() && fs::metadata(directory).is_ok_and(is_anothers)
}
