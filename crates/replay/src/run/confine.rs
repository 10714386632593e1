//! Has the kernel keep a thread, and the threads that it starts, inside a folder.
//!
//! A root and a Landlock domain belong to a thread, so the rest of the process stays free.

use super::kernel;
use crate::{Confinement, ReplayError};
use landlock::{
    ABI, Access, AccessFs, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreatedAttr, RulesetError,
};
use rustix::fs::{Mode, OFlags, ResolveFlags};
use std::os::fd::{BorrowedFd, OwnedFd};

const MOST_RULES: usize = 4096;

/// Confines the calling thread to `root` for good, in the way asked for or the first that works.
/// `folders` are those in it that the replay will use.
pub fn confine(
    root: BorrowedFd,
    way: Option<Confinement>,
    folders: impl Iterator<Item = impl AsRef<[u8]>>,
) -> Result<Confinement, ReplayError> {
    let private = || private_root(root).map(|()| Confinement::PrivateRoot);
    let descriptors = || can_resolve_in(root).map(|()| Confinement::Descriptors);
    let taken = match way {
        Some(Confinement::PrivateRoot) => private(),
        Some(Confinement::Descriptors) => descriptors(),
        None => private().or_else(|_| descriptors()),
    };
    let taken = taken.map_err(ReplayError::Unconfined)?;
    // This is a second fence, and older kernels lack it.
    let open = |path: &[u8]| {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let within = ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
        rustix::fs::openat2(root, path, flags, Mode::empty(), within).ok()
    };
    _ = restrict_changes(root, folders.take(MOST_RULES).filter_map(|path| open(path.as_ref())));
    Ok(taken)
}

fn private_root(root: BorrowedFd) -> std::io::Result<()> {
    kernel::own_folders()?;
    rustix::process::fchdir(root)?;
    Ok(rustix::process::chroot(".")?)
}

fn can_resolve_in(root: BorrowedFd) -> std::io::Result<()> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    rustix::fs::openat2(root, "/", flags, Mode::empty(), ResolveFlags::IN_ROOT)?;
    Ok(())
}

/// For each open, Landlock climbs from the file to the nearest folder that has a rule, at a cost
/// that the program did not have. So the `folders` repeat the root's rule.
fn restrict_changes(
    root: BorrowedFd,
    folders: impl Iterator<Item = OwnedFd>,
) -> Result<(), RulesetError> {
    let changes = AccessFs::from_all(ABI::V3) & !AccessFs::from_read(ABI::V3);
    let allowed = changes & !(AccessFs::MakeChar | AccessFs::MakeBlock);
    Ruleset::default()
        // Where this right is unknown, Landlock forbids every move to another folder.
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::Refer)?
        .set_compatibility(CompatLevel::BestEffort)
        .handle_access(changes)?
        .create()?
        .add_rule(PathBeneath::new(root, allowed))?
        .add_rules(folders.map(|folder| Ok::<_, RulesetError>(PathBeneath::new(folder, allowed))))?
        .restrict_self()?;
    Ok(())
}

/// Gives a root its permissions back when dropped, in case a trace reached it through a link.
pub struct KeptMode<'a>(BorrowedFd<'a>, Option<Mode>);

impl KeptMode<'_> {
    pub fn of(root: BorrowedFd) -> KeptMode {
        KeptMode(root, mode_of(root))
    }
}

impl Drop for KeptMode<'_> {
    fn drop(&mut self) {
        if let Some(mode) = self.1.filter(|_| mode_of(self.0) != self.1) {
            _ = rustix::fs::fchmod(self.0, mode);
        }
    }
}

fn mode_of(folder: BorrowedFd) -> Option<Mode> {
    rustix::fs::fstat(folder).ok().map(|facts| Mode::from_raw_mode(facts.st_mode))
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::fd::AsFd;

    #[test]
    fn a_root_gets_its_permissions_back() {
        let folder = tempfile::tempdir().unwrap();
        let root = std::fs::File::open(folder.path()).unwrap();
        let (before, kept) = (mode_of(root.as_fd()), KeptMode::of(root.as_fd()));
        rustix::fs::fchmod(&root, Mode::from_raw_mode(0o757)).unwrap();
        assert_ne!(mode_of(root.as_fd()), before);
        drop(kept);
        assert_eq!(mode_of(root.as_fd()), before);
    }
}
