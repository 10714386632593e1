//! From a node's path to something that a call can be given without leaving the root.
//!
//! With a private root, or in place, that is the path itself. Otherwise the kernel resolves it with
//! `RESOLVE_IN_ROOT`, and the call gets a descriptor: of the file, or, if the call acts on a name
//! and never follows it, of the name's directory.

use super::{call, close, error, input};
use crate::run::Roots;
use io_uring::types::OpenHow;
use iotape_model::constants::*;
use iotape_model::{Arch, Sys};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

/// How one copy of a replay finds its files.
pub struct Resolution<'a> {
    pub roots: &'a Roots<'a>,
    /// Whether each path must be resolved within its root here.
    pub by_descriptor: bool,
    /// Whether each thread then keeps a descriptor of its working directory.
    pub holds_directories: bool,
    /// Whether a path could lead to a pipe or a device, which must not be opened.
    pub wary: bool,
    /// `/proc/self/fd`. It is only ever given the number of a slot's descriptor.
    pub descriptors: Option<&'a OwnedFd>,
}

/// One thread's means to find files.
pub struct Finder<'a> {
    pub resolution: &'a Resolution<'a>,
    /// Whether the thread has a working directory of its own, and whether that is the one planned.
    pub(super) own_directory: bool,
    pub(super) in_directory: bool,
    /// What stands for the working directory where paths go through descriptors.
    pub(super) held_directory: Option<Held>,
}

/// A node's path.
#[derive(Clone, Copy)]
pub struct Given<'a> {
    /// Absolute, and ends in a zero byte.
    pub text: &'a [u8],
    pub relative: usize,
    /// What the part from `relative` on starts from: a descriptor, or `AT_FDCWD`.
    pub directory: i64,
}

/// A descriptor that is closed when it is dropped.
pub struct Held(pub i64);

impl Drop for Held {
    fn drop(&mut self) {
        close(self.0);
    }
}

/// A directory and a path from it, which ends in a zero byte.
pub struct At<'a> {
    pub directory: i64,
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
    pub fn new(resolution: &'a Resolution<'a>) -> Finder<'a> {
        let own_directory = super::own_directories().is_ok();
        if own_directory {
            // The graph's modes have the program's own mask applied.
            rustix::process::umask(rustix::fs::Mode::empty());
        }
        Finder {
            resolution,
            own_directory: own_directory && !resolution.by_descriptor,
            in_directory: false,
            held_directory: None,
        }
    }

    /// What a path that is relative to the working directory starts from.
    pub(super) fn working_directory(&self) -> i64 {
        self.held_directory.as_ref().map_or(AT_FDCWD, |directory| directory.0)
    }

    /// The path as it is, unless paths must go through descriptors.
    pub(super) fn direct<'p>(&self, path: Given<'p>) -> Option<At<'p>> {
        let starts = path.relative > 0
            && (path.directory >= 0 || path.directory == AT_FDCWD && self.in_directory);
        let (directory, name) = if starts {
            (path.directory, &path.text[path.relative..])
        } else {
            (AT_FDCWD, path.text)
        };
        (!self.resolution.by_descriptor).then_some(At { directory, name, _held: None })
    }

    /// The descriptor of the root that holds a path.
    pub(super) fn root_of(&self, path: Given) -> i64 {
        self.resolution.roots.of(path.text).map_or(-1, raw)
    }

    /// Opens a path.
    pub(super) fn open(&self, path: Given, flags: i64, mode: i64) -> i64 {
        self.open_under(self.root_of(path), path, flags, mode)
    }

    fn open_under(&self, root: i64, path: Given, flags: i64, mode: i64) -> i64 {
        let flags = Arch::HOST.native_open_flags(flags);
        if let Some(at) = self.direct(path) {
            // SAFETY: the name ends in a zero byte.
            return unsafe { call(Sys::Openat, [at.directory, input(at.name), flags, mode]) };
        }
        if path.relative > 0 && path.directory >= 0 {
            let name = &path.text[path.relative..];
            let result = open_within(path.directory, name, flags, mode, RESOLVE_BENEATH);
            if result != error(libc::EXDEV) {
                return result;
            }
        }
        open_within(root, path.text, flags, mode, RESOLVE_IN_ROOT)
    }

    /// A descriptor that stands for the file.
    pub(super) fn file(&self, path: Given, follows: bool) -> Result<Held, i64> {
        held(self.open(path, O_PATH | O_CLOEXEC | if follows { 0 } else { O_NOFOLLOW }, 0))
    }

    /// For a call that makes, removes or moves the last name, and so does not follow it.
    pub(super) fn name<'p>(&self, path: Given<'p>) -> Result<At<'p>, i64> {
        self.direct(path).map_or_else(|| self.in_its_directory(path), Ok)
    }

    /// The last name, and a descriptor of its directory.
    pub(super) fn in_its_directory<'p>(&self, path: Given<'p>) -> Result<At<'p>, i64> {
        let text = &path.text[..path.text.len() - 1];
        let last = text.iter().rposition(|&byte| byte != b'/');
        let start = last.and_then(|last| text[..last].iter().rposition(|&byte| byte == b'/'));
        let (start, name) =
            start.map_or((text.len(), &b".\0"[..]), |at| (at + 1, &path.text[at + 1..]));
        if path.relative == start && path.directory >= 0 {
            return Ok(At { directory: path.directory, name, _held: None });
        }
        let directory = [&text[..start], b".\0"].concat();
        let relative = if path.relative <= start { path.relative } else { 0 };
        // The parent of a directory that is placed apart is in both roots.
        let parent = Given { text: &directory, relative, ..path };
        let directory = held(self.open_under(self.root_of(path), parent, O_PATH | O_CLOEXEC, 0))?;
        Ok(At { directory: directory.0, name, _held: Some(directory) })
    }

    /// The directory and name under which `/proc` has a descriptor's file.
    pub(super) fn link_to(&self, fd: i64) -> (i64, String) {
        (
            self.resolution.descriptors.map_or(-1, |directory| directory.as_raw_fd().into()),
            format!("{fd}\0"),
        )
    }
}

fn open_within(directory: i64, name: &[u8], flags: i64, mode: i64, resolve: i64) -> i64 {
    let how = OpenHow::new()
        .flags(flags as u64)
        .mode(mode as u64)
        .resolve((resolve | RESOLVE_NO_MAGICLINKS) as u64);
    let mut result = 0;
    // The kernel gives up on a `..` while anything on the machine is being renamed.
    for _ in 0..1000 {
        // SAFETY: the name ends in a zero byte.
        result = unsafe {
            call(Sys::Openat2, [directory, input(name), input(&how), size_of::<OpenHow>() as i64])
        };
        if result != error(libc::EAGAIN) {
            break;
        }
    }
    result
}
