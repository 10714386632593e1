//! What aya does not offer: a program on a disabled perf event, and a program's count of misses.

#![allow(unsafe_code)]

use aya_obj::generated::{bpf_attr, bpf_cmd, bpf_prog_info, perf_event_attr, perf_type_id};
use rustix::fs::{Mode, OFlags};
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

/// The directories of tracefs that have the recorders' tracepoints.
const SUBSYSTEMS: [&str; 5] = ["raw_syscalls", "task", "sched", "io_uring", "block"];
const PERF_FLAG_FD_CLOEXEC: libc::c_ulong = 8;
const PERF_EVENT_IOC_SET_BPF: libc::Ioctl = 0x4004_2408;

/// The root of tracefs. Where it is not mounted, this is a mount that is attached to no directory,
/// so nobody else sees it and it goes with the descriptor.
pub fn open_tracefs() -> io::Result<OwnedFd> {
    if let Ok(events) = File::open("/sys/kernel/tracing/events/..") {
        return Ok(events.into());
    }
    let context = fsopen("tracefs", FsOpenFlags::FSOPEN_CLOEXEC)?;
    fsconfig_create(&context)?;
    Ok(fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::MOUNT_ATTR_RDONLY)?)
}

/// Has the tracepoint run the program, on every CPU, for as long as the result is open.
pub fn attach_through_perf(
    program: BorrowedFd,
    tracefs: impl AsFd,
    tracepoint: &str,
) -> io::Result<OwnedFd> {
    let id = SUBSYSTEMS.iter().find_map(|subsystem| {
        let path = format!("events/{subsystem}/{tracepoint}/id");
        let file = rustix::fs::openat(&tracefs, path, OFlags::CLOEXEC, Mode::empty()).ok()?;
        io::read_to_string(File::from(file)).ok()?.trim().parse().ok()
    });
    // SAFETY: it is a struct of integers.
    let mut event: perf_event_attr = unsafe { std::mem::zeroed() };
    event.type_ = perf_type_id::PERF_TYPE_TRACEPOINT as u32;
    event.size = size_of::<perf_event_attr>() as u32;
    event.config = id.ok_or(io::ErrorKind::NotFound)?;
    // The program belongs to the tracepoint, and runs all the same. An enabled event would also count.
    event.set_disabled(1);
    // SAFETY: the kernel reads `size` bytes of the struct, and the descriptor that it makes is new.
    let event = unsafe {
        match libc::syscall(libc::SYS_perf_event_open, &event, 0, -1, -1, PERF_FLAG_FD_CLOEXEC) {
            ..0 => return Err(io::Error::last_os_error()),
            fd => OwnedFd::from_raw_fd(fd as i32),
        }
    };
    // SAFETY: the request takes a descriptor, and no pointer.
    match unsafe { libc::ioctl(event.as_raw_fd(), PERF_EVENT_IOC_SET_BPF, program.as_raw_fd()) } {
        0 => Ok(event),
        _ => Err(io::Error::last_os_error()),
    }
}

/// How often the kernel has skipped the program, because another was running on the CPU.
pub fn recursion_misses(program: BorrowedFd) -> u64 {
    // SAFETY: both are made of integers. The kernel writes at most `info_len` bytes to `info`, whose
    // own pointers are null.
    unsafe {
        let (mut info, mut request): (bpf_prog_info, bpf_attr) = std::mem::zeroed();
        request.info.bpf_fd = program.as_raw_fd() as u32;
        request.info.info_len = size_of::<bpf_prog_info>() as u32;
        request.info.info = &raw mut info as u64;
        let command = bpf_cmd::BPF_OBJ_GET_INFO_BY_FD as libc::c_int;
        libc::syscall(libc::SYS_bpf, command, &raw mut request, size_of::<bpf_attr>());
        info.recursion_misses
    }
}
