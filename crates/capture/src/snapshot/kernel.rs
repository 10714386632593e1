//! Two questions about other processes that only raw system calls answer.

#![allow(unsafe_code)]

use iotape_model::{Fd, Pid, Tid};
use rustix::process::{self, PidfdFlags, PidfdGetfdFlags};
use std::cmp::Ordering;
use std::ffi::c_long;
use std::os::fd::AsRawFd;

/// Something that two threads may share.
pub(super) enum Resource {
    /// The open file behind a descriptor of each.
    OpenFile(Fd, Fd),
    /// The table of descriptors.
    Files,
    /// The working directory and root.
    Directory,
}

/// Orders the two threads' resources; equal means shared. `None` where `kcmp` is refused.
pub(super) fn compare(a: Tid, b: Tid, resource: Resource) -> Option<Ordering> {
    let (kind, first, second): (c_long, c_long, c_long) = match resource {
        Resource::OpenFile(first, second) => (0, first.0.into(), second.0.into()),
        Resource::Files => (2, 0, 0),
        Resource::Directory => (3, 0, 0),
    };
    // SAFETY: these kinds of `kcmp` take only numbers.
    match unsafe { libc::syscall(libc::SYS_kcmp, a.0, b.0, kind, first, second) } {
        0 => Some(Ordering::Equal),
        1 => Some(Ordering::Less),
        2 => Some(Ordering::Greater),
        _ => None,
    }
}

/// The bytes of the process's open file that are in the page cache (`cachestat`, Linux 6.5).
pub(super) fn cached_bytes(pid: Pid, fd: Fd) -> Option<u64> {
    const CACHESTAT: c_long = 451;
    let pid = process::Pid::from_raw(pid.0 as i32)?;
    let process = process::pidfd_open(pid, PidfdFlags::empty()).ok()?;
    let file = process::pidfd_getfd(process, fd.0, PidfdGetfdFlags::empty()).ok()?;
    let (whole_file, mut pages) = ([0u64; 2], [0u64; 5]);
    // SAFETY: the arrays have the layouts of `struct cachestat_range` and `struct cachestat`.
    let result = unsafe { libc::syscall(CACHESTAT, file.as_raw_fd(), &whole_file, &mut pages, 0) };
    (result == 0).then(|| pages[0] * rustix::param::page_size() as u64)
}
