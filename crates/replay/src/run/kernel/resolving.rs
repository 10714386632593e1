//! From a step's path to something that a call can be given without leaving the root.
//!
//! With a private root, or in place, that is the path itself. Otherwise the kernel resolves it with
//! `RESOLVE_IN_ROOT`, and the call gets a descriptor: of the file, or, if the call acts on a name
//! and never follows it, of the name's folder.

use super::{call, close, error, input};
use iotape_model::constants::*;
use iotape_model::{Arch, Sys};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

/// How one copy of a replay finds its files.
pub struct Way<'a> {
    /// The folder that stands for `/`; none in place.
    pub root: Option<BorrowedFd<'a>>,
    /// Whether each path must be resolved within it here.
    pub by_descriptor: bool,
    /// Whether each lane then keeps a descriptor of its working folder.
    pub holds_folders: bool,
    /// Whether a path could lead to a pipe or a device, which must not be opened.
    pub wary: bool,
    /// `/proc/self/fd`. It is only ever given the number of a slot's descriptor.
    pub descriptors: Option<&'a OwnedFd>,
}

/// One lane's way.
pub struct Finder<'a> {
    pub way: &'a Way<'a>,
    /// Whether the thread has a working folder of its own, and whether that is the one planned.
    pub(super) own_folder: bool,
    pub(super) in_folder: bool,
    /// What stands for the working folder where paths go through descriptors.
    pub(super) held_folder: Option<Held>,
}

/// A step's path.
#[derive(Clone, Copy)]
pub struct Given<'a> {
    /// Absolute, and ends in a zero byte.
    pub text: &'a [u8],
    pub relative: usize,
    /// What the part from `relative` on starts from: a descriptor, or `AT_FDCWD`.
    pub folder: i64,
}

/// A descriptor that is closed when it is dropped.
pub struct Held(pub i64);

impl Drop for Held {
    fn drop(&mut self) {
        close(self.0);
    }
}

/// A folder and a path from it, which ends in a zero byte.
pub struct At<'a> {
    pub folder: i64,
    pub name: &'a [u8],
    _held: Option<Held>,
}

pub fn raw(fd: BorrowedFd) -> i64 {
    fd.as_raw_fd().into()
}

fn held(result: i64) -> Result<Held, i64> {
    if result < 0 { Err(result) } else { Ok(Held(result)) }
}

impl<'a> Finder<'a> {
    pub fn new(way: &'a Way<'a>) -> Finder<'a> {
        let own_folder = super::own_folders().is_ok();
        if own_folder {
            // The plan's modes have the program's own mask applied.
            rustix::process::umask(rustix::fs::Mode::empty());
        }
        Finder {
            way,
            own_folder: own_folder && !way.by_descriptor,
            in_folder: false,
            held_folder: None,
        }
    }

    /// What a path that is relative to the working folder starts from.
    pub(super) fn working_folder(&self) -> i64 {
        self.held_folder.as_ref().map_or(AT_FDCWD, |folder| folder.0)
    }

    /// The path as it is, unless paths must go through descriptors.
    pub(super) fn direct<'p>(&self, path: Given<'p>) -> Option<At<'p>> {
        let starts =
            path.relative > 0 && (path.folder >= 0 || path.folder == AT_FDCWD && self.in_folder);
        let (folder, name) =
            if starts { (path.folder, &path.text[path.relative..]) } else { (AT_FDCWD, path.text) };
        (!self.way.by_descriptor).then_some(At { folder, name, _held: None })
    }

    /// Opens a path.
    pub(super) fn open(&self, path: Given, flags: i64, mode: i64) -> i64 {
        let flags = Arch::HOST.native_open_flags(flags);
        if let Some(at) = self.direct(path) {
            // SAFETY: the name ends in a zero byte.
            return unsafe { call(Sys::Openat, [at.folder, input(at.name), flags, mode]) };
        }
        if path.relative > 0 && path.folder >= 0 {
            let name = &path.text[path.relative..];
            let result = open_within(path.folder, name, [flags, mode, RESOLVE_BENEATH]);
            if result != error(libc::EXDEV) {
                return result;
            }
        }
        open_within(self.way.root.map_or(-1, raw), path.text, [flags, mode, RESOLVE_IN_ROOT])
    }

    /// A descriptor that stands for the file.
    pub(super) fn file(&self, path: Given, follows: bool) -> Result<Held, i64> {
        held(self.open(path, O_PATH | O_CLOEXEC | if follows { 0 } else { O_NOFOLLOW }, 0))
    }

    /// For a call that makes, removes or moves the last name, and so does not follow it.
    pub(super) fn name<'p>(&self, path: Given<'p>) -> Result<At<'p>, i64> {
        self.direct(path).map_or_else(|| self.in_its_folder(path), Ok)
    }

    /// The last name, and a descriptor of its folder.
    pub(super) fn in_its_folder<'p>(&self, path: Given<'p>) -> Result<At<'p>, i64> {
        let text = &path.text[..path.text.len() - 1];
        let last = text.iter().rposition(|&byte| byte != b'/');
        let start = last.and_then(|last| text[..last].iter().rposition(|&byte| byte == b'/'));
        let (start, name) =
            start.map_or((text.len(), &b".\0"[..]), |at| (at + 1, &path.text[at + 1..]));
        if path.relative == start && path.folder >= 0 {
            return Ok(At { folder: path.folder, name, _held: None });
        }
        let folder = [&text[..start], b".\0"].concat();
        let relative = if path.relative <= start { path.relative } else { 0 };
        let folder = self.file(Given { text: &folder, relative, ..path }, true)?;
        Ok(At { folder: folder.0, name, _held: Some(folder) })
    }

    /// The folder and name under which `/proc` has a descriptor's file.
    pub(super) fn link_to(&self, fd: i64) -> (i64, String) {
        (self.way.descriptors.map_or(-1, |folder| folder.as_raw_fd().into()), format!("{fd}\0"))
    }
}

fn open_within(folder: i64, name: &[u8], mut how: [i64; 3]) -> i64 {
    how[2] |= RESOLVE_NO_MAGICLINKS;
    let mut result = 0;
    // The kernel gives up on a `..` while anything on the machine is being renamed.
    for _ in 0..1000 {
        // SAFETY: the name ends in a zero byte, and `how` has the layout of `struct open_how`.
        result = unsafe { call(Sys::Openat2, [folder, input(name), input(&how), 24]) };
        if result != error(libc::EAGAIN) {
            break;
        }
    }
    result
}
