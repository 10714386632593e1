//! Tries the kernel features that replay uses.

#![allow(unsafe_code)]

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
use rustix::process::{Pid, WaitOptions, waitpid};
use std::ffi::c_long;
use std::{io, ptr};

fn checked(result: c_long) -> io::Result<c_long> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Tries what a replay without a private root stands on.
pub(super) fn try_descriptors() -> io::Result<()> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let root = rustix::fs::openat(CWD, "/", flags, Mode::empty())?;
    rustix::fs::openat2(root, "/", flags, Mode::empty(), ResolveFlags::IN_ROOT)?;
    let descriptors = std::fs::metadata("/proc/self/fd");
    descriptors.map(drop).map_err(|error| io::Error::other(format!("/proc/self/fd: {error}")))
}

/// Has a child make a user namespace and change its root there, which AppArmor may forbid apart.
pub(super) fn try_user_namespace() -> io::Result<()> {
    // SAFETY: the child makes only async-signal-safe calls, and never returns.
    let child = checked(unsafe { libc::fork() }.into())?;
    if child == 0 {
        // SAFETY: as above; the path ends in a zero byte.
        unsafe {
            let works = libc::unshare(libc::CLONE_NEWUSER) == 0 && libc::chroot(c"/".as_ptr()) == 0;
            libc::_exit(if works { 0 } else { *libc::__errno_location() })
        }
    }
    let ended = waitpid(Pid::from_raw(child as i32), WaitOptions::empty())?;
    match ended.and_then(|(_, status)| status.exit_status()) {
        Some(0) => Ok(()),
        Some(libc::ENOSPC) => Err(io::Error::other("user.max_user_namespaces allows no more")),
        Some(errno) => Err(io::Error::from_raw_os_error(errno)),
        None => Err(io::Error::other("a sandbox killed the attempt")),
    }
}

pub(super) fn landlock_version() -> io::Result<c_long> {
    const ASK_VERSION: u32 = 1;
    // SAFETY: with this flag the call reads and writes no memory.
    let version = checked(unsafe {
        libc::syscall(libc::SYS_landlock_create_ruleset, ptr::null::<u8>(), 0usize, ASK_VERSION)
    })?;
    match version {
        1 => Err(io::Error::other("version 1, which forbids every move to another directory")),
        _ => Ok(version),
    }
}

/// Asks for a ring without parameters: a kernel that allows rings objects only to that.
pub(super) fn try_io_uring() -> io::Result<()> {
    // SAFETY: the kernel checks the null pointer, and makes nothing.
    match checked(unsafe { libc::syscall(libc::SYS_io_uring_setup, 1, ptr::null::<u8>()) }) {
        Err(error) if error.raw_os_error() != Some(libc::EFAULT) => Err(error),
        _ => Ok(()),
    }
}
