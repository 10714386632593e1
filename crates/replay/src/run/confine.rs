//! Has the kernel keep a thread, and the threads that it starts, inside a directory.
//!
//! A root and a Landlock domain belong to a thread, so the rest of the process stays free.

use super::kernel;
use crate::{Confinement, Fences, ReplayError};
use iotape_model::path::under;
use landlock::{
    ABI, Access, AccessFs, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreatedAttr, RulesetError, RulesetStatus,
};
use rustix::fs::{Mode, OFlags, ResolveFlags};
use std::os::fd::{BorrowedFd, OwnedFd};

const MOST_RULES: usize = 4096;

/// The directories that one copy of a replay runs in. A replay in place has none.
#[derive(Default)]
pub struct Roots<'a> {
    /// The one that stands for `/`.
    pub main: Option<BorrowedFd<'a>>,
    /// The replayed directories that lie under another root, each with that root; the longest first.
    pub placed: Vec<(&'a [u8], BorrowedFd<'a>)>,
}

impl<'a> Roots<'a> {
    pub fn all(&self) -> impl Iterator<Item = BorrowedFd<'a>> {
        self.main.into_iter().chain(self.placed.iter().map(|&(_, root)| root))
    }

    /// The root that holds an absolute path.
    pub fn of(&self, path: &[u8]) -> Option<BorrowedFd<'a>> {
        let path = path.strip_suffix(b"\0").unwrap_or(path);
        let placed = self.placed.iter().find(|(directory, _)| under(path, directory).is_some());
        placed.map(|&(_, root)| root).or(self.main)
    }
}

/// Confines the calling thread to `roots` for good, in the way asked for or the first that works.
/// `directories` are those in them that the replay will use. In place, it does nothing.
pub fn confine(
    roots: &Roots,
    resolution: Option<Confinement>,
    directories: impl Iterator<Item = impl AsRef<[u8]>>,
) -> Result<Option<Fences>, ReplayError> {
    let Some(root) = roots.main else { return Ok(None) };
    let private = || private_root(root).map(|()| Confinement::PrivateRoot);
    let descriptors = || can_resolve_in(root).map(|()| Confinement::Descriptors);
    let taken = match resolution {
        // A thread has only one root directory.
        _ if !roots.placed.is_empty() => descriptors(),
        Some(Confinement::PrivateRoot) => private(),
        Some(Confinement::Descriptors) => descriptors(),
        None => private().or_else(|_| descriptors()),
    };
    let taken = taken.map_err(ReplayError::Unconfined)?;
    let open = |path: &[u8]| {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let within = ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
        rustix::fs::openat2(roots.of(path)?, path, flags, Mode::empty(), within).ok()
    };
    let directories = directories.take(MOST_RULES).filter_map(|path| open(path.as_ref()));
    let landlock = restrict_changes(roots, directories).map_err(ReplayError::Landlock)?;
    Ok(Some(Fences { paths: taken, landlock }))
}

fn private_root(root: BorrowedFd) -> std::io::Result<()> {
    kernel::own_directories()?;
    rustix::process::fchdir(root)?;
    Ok(rustix::process::chroot(".")?)
}

fn can_resolve_in(root: BorrowedFd) -> std::io::Result<()> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    rustix::fs::openat2(root, "/", flags, Mode::empty(), ResolveFlags::IN_ROOT)?;
    Ok(())
}

/// Puts up Landlock as a second fence, and says whether the kernel has it. Any other failure is
/// an error.
///
/// For each open, Landlock climbs from the file to the nearest directory that has a rule, at a cost
/// that the program did not have. So the `directories` repeat the root's rule.
fn restrict_changes(
    roots: &Roots,
    directories: impl Iterator<Item = OwnedFd>,
) -> Result<bool, RulesetError> {
    let changes = AccessFs::from_all(ABI::V3) & !AccessFs::from_read(ABI::V3);
    let allowed = changes & !(AccessFs::MakeChar | AccessFs::MakeBlock);
    // Where this right is unknown, Landlock forbids every move to another directory.
    let required = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    let ruleset = match required.handle_access(AccessFs::Refer) {
        Err(RulesetError::HandleAccesses(_)) => return Ok(false),
        ruleset => ruleset?,
    };
    let status = ruleset
        .set_compatibility(CompatLevel::BestEffort)
        .handle_access(changes)?
        .create()?
        .add_rules(roots.all().map(|root| Ok::<_, RulesetError>(PathBeneath::new(root, allowed))))?
        .add_rules(
            directories
                .map(|directory| Ok::<_, RulesetError>(PathBeneath::new(directory, allowed))),
        )?
        .restrict_self()?;
    Ok(status.ruleset != RulesetStatus::NotEnforced)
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

fn mode_of(directory: BorrowedFd) -> Option<Mode> {
    rustix::fs::fstat(directory).ok().map(|attributes| Mode::from_raw_mode(attributes.st_mode))
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::fd::AsFd;

    #[test]
    fn a_root_gets_its_permissions_back() {
        let directory = tempfile::tempdir().unwrap();
        let root = std::fs::File::open(directory.path()).unwrap();
        let (before, kept) = (mode_of(root.as_fd()), KeptMode::of(root.as_fd()));
        rustix::fs::fchmod(&root, Mode::from_raw_mode(0o757)).unwrap();
        assert_ne!(mode_of(root.as_fd()), before);
        drop(kept);
        assert_eq!(mode_of(root.as_fd()), before);
    }
}
