//! The system calls of a replay, made raw so that each is the very call that was recorded.
//! Results are as the kernel gives them: a value, or an error number negated.
//!
//! Descriptors here are plain numbers from [`Slots`]. The graph orders each use of a slot between
//! the node that fills it and the one that empties it, and an empty slot holds -1.

#![allow(unsafe_code)]

mod files;
mod guard;
mod mappings;
mod memory;
mod paging;
mod paths;
mod resolving;
mod rings;
mod slots;
pub mod stopwatch;
mod substitutes;
mod writable;

pub use guard::{Form, Guard};
pub use mappings::survive_bus_errors;
pub use memory::{Buffers, Memory};
pub use paging::Paging;
use resolving::Finder;
pub use resolving::Resolution;

pub use rings::IoEvent;
pub use slots::Slots;

use super::Copy;
use iotape_model::{Arch, Nanos, Outcome, Sys};
use iotape_workload::{Call, Op, Slot};
use std::io;

/// Makes one replay thread's calls.
pub struct Issuer<'a> {
    copy: &'a Copy<'a>,
    slots: &'a Slots,
    finder: Finder<'a>,
    buffers: Buffers<'a>,
    /// What has happened since the thread last looked.
    pub news: Vec<News>,
    /// For the opens and closes that the program made through a ring.
    own_ring: Option<Box<io_uring::IoUring>>,
}

/// What a call brings about beside its result.
pub enum News {
    /// A request ended, this long after it was queued. That may be before or after its `Expect`.
    Ended { sys: Sys, ring: Slot, serial: u64, outcome: Outcome, took: Nanos },
    /// Both a request's outcome and its recorded one are known.
    Judged { request: Call<'static>, serial: u64, outcome: Outcome },
    /// The target lacks something, so the nearest thing was done.
    Warning(&'static str),
}

impl<'a> Issuer<'a> {
    pub fn new(copy: &'a Copy<'a>, buffers: Buffers<'a>) -> Issuer<'a> {
        let finder = Finder::new(&copy.resolution);
        Issuer { copy, slots: &copy.slots, finder, buffers, news: Vec::new(), own_ring: None }
    }

    /// Makes the call of the node that has this serial number.
    #[inline(always)]
    pub fn issue(&mut self, node: &Call, serial: u64) -> i64 {
        if let Some(metadata) = node.cold_metadata {
            self.fetch_metadata(node, metadata);
        }
        let result = match node.op {
            Op::File { file, op } => self.on_file(node, file, op),
            Op::Path { path, flags, op } => {
                self.on_path(node, path, flags, op).unwrap_or_else(|error| error)
            }
            Op::Mapping { mapping, op } => self.on_mapping(mapping, op),
            Op::Ring { ring, op } => self.on_ring(node, serial, ring, op),
        };
        if result < 0 { self.substitute(node, result) } else { result }
    }
}

/// Gives the calling thread a root, a working directory and a creation mask of its own.
pub fn own_directories() -> io::Result<()> {
    // SAFETY: unlike CLONE_FILES, this leaves every descriptor valid in every thread.
    if unsafe { libc::unshare(libc::CLONE_FS) } == 0 {
        Ok(())
    } else {
        Err(io::Error::last_os_error())
    }
}

/// Makes a call.
///
/// # Safety
/// Each argument that the call takes as a pointer must be valid for what the kernel does with it.
#[inline]
unsafe fn call<const N: usize>(sys: Sys, given: [i64; N]) -> i64 {
    let Some(number) = sys.number(Arch::HOST) else { return error(libc::ENOSYS) };
    let [a, b, c, d, e, f] = std::array::from_fn(|at| given.get(at).copied().unwrap_or(0));
    // SAFETY: the caller vouches for the arguments.
    stopwatch::around(|| match unsafe { libc::syscall(number.into(), a, b, c, d, e, f) } {
        -1 => failure(&io::Error::last_os_error()),
        value => value,
    })
}

fn close(fd: i64) -> i64 {
    // SAFETY: it takes no pointer, and every caller owns the descriptor.
    unsafe { call(Sys::Close, [fd]) }
}

fn error(number: i32) -> i64 {
    -i64::from(number)
}

fn failure(cause: &io::Error) -> i64 {
    error(cause.raw_os_error().unwrap_or(libc::EIO))
}

/// The address of something that the kernel reads.
#[inline]
fn input<T: ?Sized>(value: &T) -> i64 {
    std::ptr::from_ref(value).cast::<u8>().expose_provenance() as i64
}

/// The address of something that the kernel writes.
#[inline]
fn output<T: ?Sized>(value: &mut T) -> i64 {
    std::ptr::from_mut(value).cast::<u8>().expose_provenance() as i64
}

/// Whether this machine has the call, so that it need not be spelled as a newer one.
fn is_native(sys: Sys) -> bool {
    sys.number(Arch::HOST).is_some()
}
