//! The system calls of a replay, made raw so that each is the very call that was recorded.
//! Results are as the kernel gives them: a value, or an error number negated.
//!
//! Descriptors here are plain numbers from [`Slots`]. The plan orders each use of a slot between
//! the step that fills it and the one that empties it, and an empty slot holds -1.

#![allow(unsafe_code)]

mod expendable;
mod files;
mod guard;
mod mappings;
mod memory;
mod paths;
mod resolving;
mod rings;
mod slots;
pub mod stopwatch;

pub use guard::Guard;
pub use mappings::survive_bus_errors;
pub use memory::{Buffers, Memory};
pub use resolving::{Finder, Way};
pub use rings::Finished;
pub use slots::Slots;

use iotape_model::{Arch, Sys};
use std::io;

/// Issues one lane's steps.
pub struct Issuer<'a> {
    pub slots: &'a Slots,
    pub finder: Finder<'a>,
    pub buffers: Buffers<'a>,
    /// The async requests that have ended since the lane last looked.
    pub finished: Vec<Finished>,
    /// For the opens and closes that the program made through a ring.
    own_ring: Option<Box<io_uring::IoUring>>,
}

impl<'a> Issuer<'a> {
    pub fn new(slots: &'a Slots, way: &'a Way<'a>, buffers: Buffers<'a>) -> Issuer<'a> {
        Issuer { slots, finder: Finder::new(way), buffers, finished: Vec::new(), own_ring: None }
    }
}

/// Gives the calling thread a root, a working folder and a creation mask of its own.
pub fn own_folders() -> io::Result<()> {
    // SAFETY: unlike CLONE_FILES, this leaves every descriptor valid in every thread.
    if unsafe { libc::unshare(libc::CLONE_FS) } == 0 {
        Ok(())
    } else {
        Err(io::Error::last_os_error())
    }
}

/// How often the calling thread has given up its CPU to wait for something.
pub fn sleeps() -> i64 {
    // SAFETY: a `struct rusage` is plain numbers, and the kernel writes no more than one.
    unsafe {
        let mut usage = std::mem::zeroed::<libc::rusage>();
        libc::getrusage(libc::RUSAGE_THREAD, &mut usage);
        usage.ru_nvcsw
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
