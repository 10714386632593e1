//! Keeps a replay in place from altering any file but the [`Expendable`] ones.
//!
//! The check before the run goes by the trace's names. This one asks the kernel which file a step
//! is about to reach. No plan is exempt: even one that makes no link can follow a link out of a
//! mapped folder, or meet a file that has appeared since that check.
//!
//! Only a new link, a link or folder that moves, or a new folder can make a path lead to another
//! file that exists. So steps that do the first two run alone, as does one whose path leads
//! nowhere yet. All others run side by side, and no lane can change what another has checked.

use super::expendable::{Expendable, FACTS};
use super::resolving::{At, Given, Held};
use super::{Issuer, error};
use crate::ReplayError;
use crate::plan::{Loaded, Op, Step};
use iotape_model::constants::*;
use iotape_model::{Action, Bytes, PathMap, Sys};
use iotape_resolve::Alteration;
use rustix::fs::{AtFlags, Mode, OFlags, Statx};
use rustix::io::Errno;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{OnceLock, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

pub struct Guard<'a> {
    expendable: Expendable,
    /// By slot, whether its file has been found expendable since it was opened.
    cleared: Vec<AtomicBool>,
    names: RwLock<()>,
    refused: OnceLock<(Bytes, Alteration)>,
    stop: &'a AtomicBool,
}

/// Leave to issue one step. It keeps the names as they were checked.
#[derive(Default)]
pub struct Leave<'g> {
    _shared: Option<RwLockReadGuard<'g, ()>>,
    _alone: Option<RwLockWriteGuard<'g, ()>>,
    /// Whether a success leaves a file of the replay's own at the step's path.
    makes: bool,
    /// The folders under a target that the step moves.
    moved: Vec<Held>,
}

/// Why a step is not let through.
enum Doubt {
    /// It can be judged or issued only while no other step works on names.
    NotAlone,
    Foreign(Bytes, Alteration),
    /// The check itself failed.
    Failed(Errno),
}

/// A file that a step reaches, with the arguments that found it.
struct Found<'p> {
    facts: Statx,
    at: At<'p>,
    follows: bool,
}

/// What a step does to the file at its first path.
#[derive(Clone, Copy)]
struct Effect {
    alters: Option<Alteration>,
    makes: bool,
    follows: bool,
}

impl Effect {
    fn of(step: &Step) -> Option<Effect> {
        use Alteration::*;
        let has = |bits| step.flags & bits == bits;
        let altering = |how, follows| Effect { alters: Some(how), makes: false, follows };
        Some(match (step.op, step.sys.action()) {
            (Op::Open, _) if has(O_TMPFILE) => Effect { alters: None, makes: true, follows: true },
            (Op::Open, _) if step.flags & (O_CREAT | O_TRUNC) != 0 => Effect {
                alters: (has(O_TRUNC) && !has(O_CREAT | O_EXCL)).then_some(Truncate),
                makes: has(O_CREAT),
                follows: !has(O_NOFOLLOW) && !has(O_CREAT | O_EXCL),
            },
            (Op::Arrive, _)
            | (Op::OnPath, Action::Mkdir | Action::Mknod | Action::Bind | Action::Symlink) => {
                Effect { alters: None, makes: true, follows: false }
            }
            (Op::Vanish, _) | (Op::OnPath, Action::Remove) => altering(Remove, false),
            (Op::Resize, _) | (Op::OnPath, Action::Truncate) => altering(Truncate, true),
            (Op::OnPath, Action::Rename) => altering(Rename, false),
            (Op::OnPath, Action::Link) => altering(Change, has(AT_SYMLINK_FOLLOW)),
            (
                Op::OnPath,
                Action::Chmod | Action::Utimes | Action::SetAttribute | Action::RemoveAttribute,
            ) => {
                let takes_no_flags = matches!(step.sys, Sys::Chmod | Sys::Utime | Sys::Utimes);
                altering(Change, takes_no_flags || !has(AT_SYMLINK_NOFOLLOW))
            }
            _ => return None,
        })
    }
}

/// The slot whose open file a step alters, and how.
fn altered_slot(Loaded { step, texts, .. }: &Loaded) -> Option<(u32, Alteration)> {
    let overwrites = |slot| Some((slot, Alteration::Overwrite));
    match (step.op, step.sys.action()) {
        (Op::Write, _) | (Op::Queue, Action::Write) | (Op::OnFile, Action::Allocate) => {
            overwrites(step.slot)
        }
        (Op::OnFile, Action::Copy) => overwrites(step.other as u32),
        (Op::OnMapping, Action::Map)
            if step.flags & MAP_SHARED != 0 && step.mode & PROT_WRITE != 0 =>
        {
            overwrites(step.slot)
        }
        (Op::Reopen, _) if step.flags & O_TRUNC != 0 => Some((step.slot, Alteration::Truncate)),
        (Op::OnPath, _) if texts[0] == b"\0" => Some((step.slot, Effect::of(step)?.alters?)),
        _ => None,
    }
}

impl<'a> Guard<'a> {
    /// A guard that sets `stop` once it refuses a step.
    pub fn new(map: &PathMap, highest_slot: u32, stop: &'a AtomicBool) -> Guard<'a> {
        Guard {
            expendable: Expendable::new(map),
            cleared: (0..=highest_slot).map(|_| false.into()).collect(),
            names: RwLock::default(),
            refused: OnceLock::new(),
            stop,
        }
    }

    /// The error, if a step was refused.
    pub fn verdict(&self) -> Result<(), ReplayError> {
        self.refused
            .get()
            .map_or(Ok(()), |(path, how)| Err(ReplayError::Spared(path.clone(), *how)))
    }

    /// Gives leave to issue a step, or else the result that stands for it.
    pub fn before(&self, issuer: &Issuer, loaded: &Loaded) -> Result<Leave<'_>, i64> {
        let step = &loaded.step;
        if matches!(step.op, Op::Open | Op::Reopen) {
            self.cleared[step.other as usize].store(false, Relaxed);
        }
        let judged = if let Some((slot, how)) = altered_slot(loaded) {
            self.on_slot(issuer, slot, how)
        } else if let Some(effect) = Effect::of(step) {
            // A file that looks foreign may be one that another lane has yet to note as made.
            let shared = self.names.read().unwrap_or_else(PoisonError::into_inner);
            if let Ok(leave) = self.on_path(issuer, loaded, effect, false) {
                return Ok(Leave { _shared: Some(shared), ..leave });
            }
            drop(shared);
            let _alone = Some(self.names.write().unwrap_or_else(PoisonError::into_inner));
            self.on_path(issuer, loaded, effect, true).map(|leave| Leave { _alone, ..leave })
        } else {
            Ok(Leave::default())
        };
        judged.map_err(|doubt| match doubt {
            Doubt::Foreign(path, how) => {
                self.refused.get_or_init(|| (path, how));
                self.stop.store(true, Relaxed);
                error(libc::EPERM)
            }
            Doubt::Failed(cause) => error(cause.raw_os_error()),
            Doubt::NotAlone => error(libc::EAGAIN),
        })
    }

    /// Notes what the step made or moved.
    pub fn after(&self, leave: Leave, issuer: &Issuer, loaded: &Loaded, result: i64) {
        let step = &loaded.step;
        if result < 0 {
            return;
        }
        if leave.makes && step.op == Op::Open && step.other != 0 {
            facts_of(issuer.slots.fd(step.other as u32)).iter().for_each(|made| {
                self.expendable.add(made);
                self.cleared[step.other as usize].store(true, Relaxed);
            });
        } else if leave.makes
            && !is_nameless(step)
            && let Ok(Some(made)) = find(issuer, issuer.first(loaded), step.op == Op::Open, true)
        {
            self.expendable.add(&made.facts);
        }
        let moved = leave.moved.iter().filter_map(|folder| real_path(issuer, folder.0));
        moved.filter(|path| !self.expendable.covers(path)).for_each(|path| {
            self.expendable.add_target(path);
        });
    }

    fn on_slot(&self, issuer: &Issuer, slot: u32, how: Alteration) -> Result<Leave<'_>, Doubt> {
        let (cleared, fd) = (&self.cleared[slot as usize], issuer.slots.fd(slot));
        if fd < 0 || cleared.load(Relaxed) {
            return Ok(Leave::default());
        }
        let facts = facts_of(fd).map_err(Doubt::Failed)?;
        let spelled = issuer.slots.rest(slot).path.clone();
        if !self.expendable.has(&facts)
            && let Err(path) = self.under_target(issuer, fd, &spelled)
        {
            // This waits for a lane that has made the file and has yet to note that.
            drop(self.names.write());
            if !self.expendable.has(&facts) {
                return Err(Doubt::Foreign(path, how));
            }
        }
        cleared.store(true, Relaxed);
        Ok(Leave::default())
    }

    fn on_path(
        &self,
        issuer: &Issuer,
        loaded: &Loaded,
        effect: Effect,
        alone: bool,
    ) -> Result<Leave<'_>, Doubt> {
        let (step, action) = (&loaded.step, loaded.step.sys.action());
        if !alone && (step.op == Op::Arrive || action == Action::Symlink) {
            return Err(Doubt::NotAlone);
        }
        let mut leave = Leave { makes: effect.makes, ..Leave::default() };
        if is_nameless(step) || effect.alters.is_none() && !effect.follows && step.op != Op::Open {
            // Such a call succeeds only by making a new file.
            return Ok(leave);
        }
        let mut first = issuer.first(loaded);
        let is_attribute = matches!(action, Action::SetAttribute | Action::RemoveAttribute);
        if first.folder != AT_FDCWD && (is_attribute || action == Action::Truncate) {
            // These are issued with the whole path, for want of a form that takes a folder.
            first.relative = 0;
        }
        let replaces = action == Action::Rename && step.flags & RENAME_NOREPLACE == 0;
        let second = replaces.then(|| {
            let swaps = step.flags & RENAME_EXCHANGE != 0;
            let how = if swaps { Alteration::Rename } else { Alteration::Remove };
            (issuer.given(loaded.texts[1], step.relative2, step.other as u32), Some(how))
        });
        for (path, alters) in [(first, effect.alters)].into_iter().chain(second) {
            let Some(found) = find(issuer, path, effect.follows, alone)? else { continue };
            let kind = i64::from(found.facts.stx_mode) & S_IFMT;
            if !alone && matches!(action, Action::Rename | Action::Link) && kind != S_IFREG {
                return Err(Doubt::NotAlone);
            }
            // An open truncates nothing but a regular file.
            let alters = alters.filter(|_| step.op != Op::Open || kind == S_IFREG);
            let is_known = self.expendable.has(&found.facts);
            leave.makes &= is_known;
            let moves_folder = alters == Some(Alteration::Rename) && kind == S_IFDIR;
            let Some(how) = alters.filter(|_| !is_known || moves_folder) else { continue };
            let held = found.hold().map_err(Doubt::Failed)?;
            match self.under_target(issuer, held.0, &path.text[..path.text.len() - 1]) {
                Ok(()) if moves_folder => leave.moved.push(held),
                // It stays expendable under a new name or none, unless it has others elsewhere.
                Ok(()) if found.facts.stx_nlink == 1 || how == Alteration::Rename => {
                    self.expendable.add(&found.facts);
                }
                Err(real) if !is_known => return Err(Doubt::Foreign(real, how)),
                _ => {}
            }
        }
        Ok(leave)
    }

    /// Fails with the path of a descriptor's file, unless that is under a mapped target.
    fn under_target(&self, issuer: &Issuer, fd: i64, spelled: &[u8]) -> Result<(), Bytes> {
        match real_path(issuer, fd) {
            Some(real) if self.expendable.covers(&real) => Ok(()),
            real => Err(real.unwrap_or_else(|| spelled.into())),
        }
    }
}

fn is_nameless(step: &Step) -> bool {
    step.op == Op::Open && step.flags & O_TMPFILE == O_TMPFILE
}

/// The file at `path`. The folder is found first: once it is there, only a step that runs alone
/// can put a file that exists at the path.
fn find<'p>(
    issuer: &Issuer,
    path: Given<'p>,
    follows: bool,
    alone: bool,
) -> Result<Option<Found<'p>>, Doubt> {
    let unreachable = |cause: Errno| match cause {
        Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::ACCESS | Errno::NAMETOOLONG => {
            if alone { Ok(None) } else { Err(Doubt::NotAlone) }
        }
        _ => Err(Doubt::Failed(cause)),
    };
    let at = match issuer.finder.in_its_folder(path) {
        Ok(at) => at,
        Err(result) => return unreachable(Errno::from_raw_os_error(-result as i32)),
    };
    let look = |flags| rustix::fs::statx(borrow(at.folder), name_of(&at), flags, FACTS);
    let facts = match look(AtFlags::SYMLINK_NOFOLLOW) {
        // A slash at the end makes the kernel follow a link.
        Err(Errno::NOENT) if !name_of(&at).ends_with(b"/") => return Ok(None),
        Ok(link) if follows && i64::from(link.stx_mode) & S_IFMT == S_IFLNK => {
            look(AtFlags::empty())
        }
        facts => facts,
    };
    facts.map_or_else(unreachable, |facts| Ok(Some(Found { facts, at, follows })))
}

impl Found<'_> {
    fn hold(&self) -> Result<Held, Errno> {
        let mut flags = OFlags::PATH | OFlags::CLOEXEC;
        flags.set(OFlags::NOFOLLOW, !self.follows);
        let (folder, name) = (borrow(self.at.folder), name_of(&self.at));
        let file = rustix::fs::openat(folder, name, flags, Mode::empty())?;
        Ok(Held(std::mem::ManuallyDrop::new(file).as_raw_fd().into()))
    }
}

fn name_of<'p>(at: &At<'p>) -> &'p [u8] {
    &at.name[..at.name.len() - 1]
}

fn borrow<'fd>(fd: i64) -> BorrowedFd<'fd> {
    assert!(fd >= 0);
    // SAFETY: each caller's descriptor is a slot's, or is held, until the step has ended.
    unsafe { BorrowedFd::borrow_raw(fd as i32) }
}

fn facts_of(fd: i64) -> Result<Statx, Errno> {
    rustix::fs::statx(borrow(fd), c"", AtFlags::EMPTY_PATH, FACTS)
}

/// The kernel's own path for a descriptor's file.
fn real_path(issuer: &Issuer, fd: i64) -> Option<Bytes> {
    let path = rustix::fs::readlinkat(issuer.finder.way.descriptors?, fd.to_string(), Vec::new());
    Some(path.ok()?.as_bytes().into())
}
