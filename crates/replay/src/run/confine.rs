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
