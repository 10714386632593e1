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
use std::os::fd::BorrowedFd;

/// Confines the calling thread to `root` for good, in the way asked for or the first that works.
pub fn confine(root: BorrowedFd, way: Option<Confinement>) -> Result<Confinement, ReplayError> {
    let private = || private_root(root).map(|()| Confinement::PrivateRoot);
    let descriptors = || can_resolve_in(root).map(|()| Confinement::Descriptors);
    let taken = match way {
        Some(Confinement::PrivateRoot) => private(),
        Some(Confinement::Descriptors) => descriptors(),
        None => private().or_else(|_| descriptors()),
    };
    let taken = taken.map_err(ReplayError::Unconfined)?;
    // This is a second fence, and older kernels lack it.
    _ = restrict_changes(root);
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

fn restrict_changes(root: BorrowedFd) -> Result<(), RulesetError> {
    let changes = AccessFs::from_all(ABI::V3) & !AccessFs::from_read(ABI::V3);
    Ruleset::default()
        // Where this right is unknown, Landlock forbids every move to another folder.
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::Refer)?
        .set_compatibility(CompatLevel::BestEffort)
        .handle_access(changes)?
        .create()?
        .add_rule(PathBeneath::new(root, changes & !(AccessFs::MakeChar | AccessFs::MakeBlock)))?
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
