//! Keeps a replay in place from altering or holding any file outside its [`WritableSet`].
//!
//! The check before the run goes by the trace's names. This one asks the kernel which file a node
//! is about to reach. No graph is exempt: even one that makes no link can follow a link out of a
//! mapped directory, or meet a file that has appeared since that check.
//!
//! Only a new link, a link or directory that moves, or a new directory can make a path lead to another
//! file that exists. So nodes that do the first two run alone, as does one whose path leads
//! nowhere yet. All others run side by side, and no thread can change what another has checked.

use super::resolving::{At, Given, Held};
use super::writable::{ATTRIBUTES, WritableSet};
use super::{Issuer, error};
use crate::ReplayError;
use iotape_model::constants::*;
use iotape_model::{Action, Bytes, PathMap, Sys};
use iotape_resolve::Alteration;
use iotape_workload::{Call, FileOp, Op, PathOp, RingOp, Slot};
use rustix::fs::{AtFlags, Mode, OFlags, Statx};
use rustix::io::Errno;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{OnceLock, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

pub struct Guard<'a> {
    writable: WritableSet,
    /// By slot, whether its file has been found writable since it was opened.
    cleared: Vec<AtomicBool>,
    names: RwLock<()>,
    refused: OnceLock<(Bytes, Alteration)>,
    stop: &'a AtomicBool,
}

/// Permission to issue one node. It keeps the names as they were checked.
#[derive(Default)]
pub struct Permit<'g> {
    _shared: Option<RwLockReadGuard<'g, ()>>,
    _alone: Option<RwLockWriteGuard<'g, ()>>,
    /// Whether a success leaves a file of the replay's own at the node's path.
    makes: bool,
    /// The directories under a target that the node moves.
    moved: Vec<Held>,
    pub form: Form,
}

/// The form in which a node that alters nothing is issued, so that it holds up no other program.
#[derive(Clone, Copy, Default)]
pub enum Form {
    #[default]
    AsPlanned,
    /// An open for writing breaks other programs' leases, wakes their watchers, and keeps them
    /// from running the file.
    ReadOnly,
    /// Not at all: it would lock the file, or evict its pages.
    Withheld,
}

/// Why a node is not let through.
enum Refusal {
    /// It can be judged or issued only while no other node works on names.
    NotAlone,
    Foreign(Bytes, Alteration),
    /// The check itself failed.
    Failed(Errno),
}

/// A file that a node reaches, with the arguments that found it.
struct Found<'p> {
    attributes: Statx,
    at: At<'p>,
    follows: bool,
}

/// What a node does to the file at its first path.
#[derive(Clone, Copy)]
struct Effect {
    alters: Option<Alteration>,
    makes: bool,
    follows: bool,
}

impl Effect {
    fn of(call: &Call) -> Option<Effect> {
        use Alteration::*;
        let Op::Path { flags, op, .. } = call.op else { return None };
        let has = |bits| flags & bits == bits;
        let altering = |how, follows| Effect { alters: Some(how), makes: false, follows };
        Some(match op {
            PathOp::Open { .. } if has(O_TMPFILE) => {
                Effect { alters: None, makes: true, follows: true }
            }
            PathOp::Open { .. } if flags & (O_CREAT | O_TRUNC | O_ACCMODE) != 0 => Effect {
                alters: (has(O_TRUNC) && !has(O_CREAT | O_EXCL)).then_some(Truncate),
                makes: has(O_CREAT),
                follows: !has(O_NOFOLLOW) && !has(O_CREAT | O_EXCL),
            },
            PathOp::Arrive { .. }
            | PathOp::Mkdir { .. }
            | PathOp::Mknod { .. }
            | PathOp::Symlink { .. } => Effect { alters: None, makes: true, follows: false },
            PathOp::Vanish | PathOp::Remove => altering(Remove, false),
            PathOp::Truncate { .. } => altering(Truncate, true),
            PathOp::Rename { .. } => altering(Rename, false),
            PathOp::Link { .. } => altering(Change, has(AT_SYMLINK_FOLLOW)),
            PathOp::Xattr { .. }
                if matches!(call.sys.action(), Action::GetAttribute | Action::ListAttributes) =>
            {
                return None;
            }
            PathOp::Chmod { .. } | PathOp::Utimes | PathOp::Xattr { .. } => {
                let takes_no_flags = matches!(call.sys, Sys::Chmod | Sys::Utime | Sys::Utimes);
                altering(Change, takes_no_flags || !has(AT_SYMLINK_NOFOLLOW))
            }
            PathOp::Open { .. } | PathOp::Stat { .. } | PathOp::Statfs | PathOp::Access { .. } => {
                return None;
            }
            PathOp::Readlink { .. } | PathOp::Chdir => return None,
        })
    }
}

/// The slot whose open file a call alters, and how.
fn altered_slot(call: &Call) -> Option<(Slot, Alteration)> {
    let (file, op) = match call.op {
        Op::File { file, op } | Op::Ring { op: RingOp::Queue { file, request: op, .. }, .. } => {
            (file, op)
        }
        Op::Path { path, .. } if path.text.is_empty() => {
            return Some((path.base, Effect::of(call)?.alters?));
        }
        _ => return None,
    };
    match op {
        FileOp::Write { .. } | FileOp::Fallocate { .. } => Some((file, Alteration::Overwrite)),
        FileOp::Copy { target, .. } => Some((target, Alteration::Overwrite)),
        FileOp::Map { flags, protection, .. }
            if flags & MAP_SHARED != 0 && protection & PROT_WRITE != 0 =>
        {
            Some((file, Alteration::Overwrite))
        }
        FileOp::Reopen { flags, .. } if flags & O_TRUNC != 0 => Some((file, Alteration::Truncate)),
        _ => None,
    }
}

/// A call's slot, and the form that the call takes if the slot's file is not writable.
fn harmless_form(call: &Call) -> Option<(Slot, Form)> {
    let Op::File { file, op } = call.op else { return None };
    match op {
        FileOp::Flock { .. }
        | FileOp::RecordLock { command: F_OFD_SETLK, .. }
        | FileOp::Advise { advice: POSIX_FADV_DONTNEED, .. } => Some((file, Form::Withheld)),
        _ => opens_to_write(call).then_some((file, Form::ReadOnly)),
    }
}

/// An open that failed in the trace is left as it is, so that it fails again.
fn opens_to_write(call: &Call) -> bool {
    call.read_only() != *call && !call.recorded.failed()
}

impl<'a> Guard<'a> {
    /// A guard that sets `stop` once it refuses a node.
    pub fn new(map: &PathMap, highest_slot: u32, stop: &'a AtomicBool) -> Guard<'a> {
        Guard {
            writable: WritableSet::new(map),
            cleared: (0..=highest_slot).map(|_| false.into()).collect(),
            names: RwLock::default(),
            refused: OnceLock::new(),
            stop,
        }
    }

    /// The error, if a node was refused.
    pub fn verdict(&self) -> Result<(), ReplayError> {
        self.refused
            .get()
            .map_or(Ok(()), |(path, how)| Err(ReplayError::Spared(path.clone(), *how)))
    }

    /// Gives a permit to issue a node, or else the result that stands for it.
    pub fn before(&self, issuer: &Issuer, call: &Call) -> Result<Permit<'_>, i64> {
        if let Op::Path { op: PathOp::Open { into, .. }, .. }
        | Op::File { op: FileOp::Reopen { into, .. }, .. } = call.op
        {
            self.cleared[into.0 as usize].store(false, Relaxed);
        }
        let judged = if let Some((slot, how)) = altered_slot(call) {
            self.on_slot(issuer, slot, how)
        } else if let Some((slot, form)) = harmless_form(call) {
            match self.on_slot(issuer, slot, Alteration::Change) {
                Err(Refusal::Foreign(..)) => Ok(Permit { form, ..Permit::default() }),
                judged => judged,
            }
        } else if let Some(effect) = Effect::of(call) {
            // A file that looks foreign may be one that another thread has yet to note as made.
            let shared = self.names.read().unwrap_or_else(PoisonError::into_inner);
            if let Ok(permit) = self.on_path(issuer, call, effect, false) {
                return Ok(Permit { _shared: Some(shared), ..permit });
            }
            drop(shared);
            let _alone = Some(self.names.write().unwrap_or_else(PoisonError::into_inner));
            self.on_path(issuer, call, effect, true).map(|permit| Permit { _alone, ..permit })
        } else {
            Ok(Permit::default())
        };
        judged.map_err(|refusal| match refusal {
            Refusal::Foreign(path, how) => {
                self.refused.get_or_init(|| (path, how));
                self.stop.store(true, Relaxed);
                error(libc::EPERM)
            }
            Refusal::Failed(cause) => error(cause.raw_os_error()),
            Refusal::NotAlone => error(libc::EAGAIN),
        })
    }

    /// Notes what the node made or moved.
    pub fn after(&self, permit: Permit, issuer: &Issuer, call: &Call, result: i64) {
        let (Op::Path { path, op, .. }, 0..) = (call.op, result) else { return };
        let into = if let PathOp::Open { into, .. } = op { Some(into) } else { None };
        if let Some(slot) = into.filter(|&slot| permit.makes && slot != Slot::NONE) {
            attributes_of(issuer.slots.fd(slot)).iter().for_each(|made| {
                self.writable.add(made);
                self.cleared[slot.0 as usize].store(true, Relaxed);
            });
        } else if permit.makes
            && !is_nameless(call)
            && let Ok(Some(made)) = find(issuer, issuer.given(path), into.is_some(), true)
        {
            self.writable.add(&made.attributes);
        }
        let moved = permit.moved.iter().filter_map(|directory| real_path(issuer, directory.0));
        moved.filter(|path| !self.writable.covers(path)).for_each(|path| {
            self.writable.add_target(path);
        });
    }

    fn on_slot(&self, issuer: &Issuer, slot: Slot, how: Alteration) -> Result<Permit<'_>, Refusal> {
        let (cleared, fd) = (&self.cleared[slot.0 as usize], issuer.slots.fd(slot));
        if fd < 0 || cleared.load(Relaxed) {
            return Ok(Permit::default());
        }
        let attributes = attributes_of(fd).map_err(Refusal::Failed)?;
        let spelled = issuer.slots.rest(slot).path.clone();
        if !self.writable.has(&attributes)
            && let Err(path) = self.under_target(issuer, fd, &spelled)
        {
            // This waits for a thread that has made the file and has yet to note that.
            drop(self.names.write());
            if !self.writable.has(&attributes) {
                return Err(Refusal::Foreign(path, how));
            }
        }
        cleared.store(true, Relaxed);
        Ok(Permit::default())
    }

    fn on_path(
        &self,
        issuer: &Issuer,
        call: &Call,
        effect: Effect,
        alone: bool,
    ) -> Result<Permit<'_>, Refusal> {
        let Op::Path { path, flags, op } = call.op else { return Ok(Permit::default()) };
        let is_open = matches!(op, PathOp::Open { .. });
        if !alone && matches!(op, PathOp::Arrive { .. } | PathOp::Symlink { .. }) {
            return Err(Refusal::NotAlone);
        }
        let mut permit = Permit { makes: effect.makes, ..Permit::default() };
        if is_nameless(call) || effect.alters.is_none() && !effect.follows && !is_open {
            // Such a call succeeds only by making a new file.
            return Ok(permit);
        }
        let mut first = issuer.given(path);
        if first.directory != AT_FDCWD
            && matches!(op, PathOp::Xattr { .. } | PathOp::Truncate { .. })
        {
            // These are issued with the whole path, for want of a form that takes a directory.
            first.relative = 0;
        }
        let how =
            if flags & RENAME_EXCHANGE != 0 { Alteration::Rename } else { Alteration::Remove };
        let second = match op {
            PathOp::Rename { to } if flags & RENAME_NOREPLACE == 0 => {
                Some((issuer.given(to), Some(how)))
            }
            _ => None,
        };
        for (path, alters) in [(first, effect.alters)].into_iter().chain(second) {
            let Some(found) = find(issuer, path, effect.follows, alone)? else { continue };
            let kind = i64::from(found.attributes.stx_mode) & S_IFMT;
            if !alone
                && matches!(op, PathOp::Rename { .. } | PathOp::Link { .. })
                && kind != S_IFREG
            {
                return Err(Refusal::NotAlone);
            }
            // An open truncates nothing but a regular file.
            let alters = alters.filter(|_| !is_open || kind == S_IFREG);
            let is_known = self.writable.has(&found.attributes);
            permit.makes &= is_known;
            let spelled = &path.text[..path.text.len() - 1];
            if alters.is_none() && !is_known && kind == S_IFREG && opens_to_write(call) {
                let held = found.hold().map_err(Refusal::Failed)?;
                match self.under_target(issuer, held.0, spelled) {
                    Ok(()) => {}
                    Err(_) if alone => permit.form = Form::ReadOnly,
                    Err(_) => return Err(Refusal::NotAlone),
                }
            }
            let moves_directory = alters == Some(Alteration::Rename) && kind == S_IFDIR;
            let Some(how) = alters.filter(|_| !is_known || moves_directory) else { continue };
            let held = found.hold().map_err(Refusal::Failed)?;
            match self.under_target(issuer, held.0, spelled) {
                Ok(()) if moves_directory => permit.moved.push(held),
                // It stays writable under a new name or none, unless it has others elsewhere.
                Ok(()) if found.attributes.stx_nlink == 1 || how == Alteration::Rename => {
                    self.writable.add(&found.attributes);
                }
                Err(real) if !is_known => return Err(Refusal::Foreign(real, how)),
                _ => {}
            }
        }
        Ok(permit)
    }

    /// Fails with the path of a descriptor's file, unless that is under a mapped target.
    fn under_target(&self, issuer: &Issuer, fd: i64, spelled: &[u8]) -> Result<(), Bytes> {
        match real_path(issuer, fd) {
            Some(real) if self.writable.covers(&real) => Ok(()),
            real => Err(real.unwrap_or_else(|| spelled.into())),
        }
    }
}

fn is_nameless(call: &Call) -> bool {
    matches!(call.op, Op::Path { flags, op: PathOp::Open { .. }, .. } if flags & O_TMPFILE == O_TMPFILE)
}

/// The file at `path`. The directory is found first: once it is there, only a node that runs alone
/// can put a file that exists at the path.
fn find<'p>(
    issuer: &Issuer,
    path: Given<'p>,
    follows: bool,
    alone: bool,
) -> Result<Option<Found<'p>>, Refusal> {
    let unreachable = |cause: Errno| match cause {
        Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::ACCESS | Errno::NAMETOOLONG => {
            if alone { Ok(None) } else { Err(Refusal::NotAlone) }
        }
        _ => Err(Refusal::Failed(cause)),
    };
    let at = match issuer.finder.in_its_directory(path) {
        Ok(at) => at,
        Err(result) => return unreachable(Errno::from_raw_os_error(-result as i32)),
    };
    let look = |flags| rustix::fs::statx(borrow(at.directory), name_of(&at), flags, ATTRIBUTES);
    let attributes = match look(AtFlags::SYMLINK_NOFOLLOW) {
        // A slash at the end makes the kernel follow a link.
        Err(Errno::NOENT) if !name_of(&at).ends_with(b"/") => return Ok(None),
        Ok(link) if follows && i64::from(link.stx_mode) & S_IFMT == S_IFLNK => {
            look(AtFlags::empty())
        }
        attributes => attributes,
    };
    attributes.map_or_else(unreachable, |attributes| Ok(Some(Found { attributes, at, follows })))
}

impl Found<'_> {
    fn hold(&self) -> Result<Held, Errno> {
        let mut flags = OFlags::PATH | OFlags::CLOEXEC;
        flags.set(OFlags::NOFOLLOW, !self.follows);
        let (directory, name) = (borrow(self.at.directory), name_of(&self.at));
        let file = rustix::fs::openat(directory, name, flags, Mode::empty())?;
        Ok(Held(std::mem::ManuallyDrop::new(file).as_raw_fd().into()))
    }
}

fn name_of<'p>(at: &At<'p>) -> &'p [u8] {
    &at.name[..at.name.len() - 1]
}

fn borrow<'fd>(fd: i64) -> BorrowedFd<'fd> {
    assert!(fd >= 0);
    // SAFETY: each caller's descriptor is a slot's, or is held, until the node has ended.
    unsafe { BorrowedFd::borrow_raw(fd as i32) }
}

fn attributes_of(fd: i64) -> Result<Statx, Errno> {
    rustix::fs::statx(borrow(fd), c"", AtFlags::EMPTY_PATH, ATTRIBUTES)
}

/// The kernel's own path for a descriptor's file.
fn real_path(issuer: &Issuer, fd: i64) -> Option<Bytes> {
    let path =
        rustix::fs::readlinkat(issuer.finder.resolution.descriptors?, fd.to_string(), Vec::new());
    Some(path.ok()?.as_bytes().into())
}
