//! The raw ptrace interface.
//!
//! A tracee can be killed at any moment. Requests then fail, and its death is the next thing that
//! `wait` reports, so most failures need no handling.

#![allow(unsafe_code)]

use iotape_model::Tid;
use std::ffi::{c_int, c_long};
use std::os::unix::thread::JoinHandleExt;
use std::sync::Once;
use std::thread::JoinHandle;
use std::{io, mem, ptr};

/// Why `wait` reported a thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stop {
    /// It ended with this status.
    Ended(i32),
    /// It is entering or leaving a call.
    Call,
    /// It made a thread or a process.
    Spawned,
    /// It has a new program.
    Executed,
    /// This signal stopped its process.
    Suspended(c_int),
    /// It is new, was interrupted by the tracer, or was continued.
    Paused,
    /// It is about to get this signal.
    Signal(c_int),
}

impl Stop {
    fn from_status(status: c_int) -> Stop {
        if !libc::WIFSTOPPED(status) {
            return Stop::Ended(status);
        }
        match (status >> 16, libc::WSTOPSIG(status)) {
            (0, signal) if signal == libc::SIGTRAP | 0x80 => Stop::Call,
            (0, signal) => Stop::Signal(signal),
            (libc::PTRACE_EVENT_SECCOMP, _) => Stop::Call,
            (libc::PTRACE_EVENT_EXEC, _) => Stop::Executed,
            (libc::PTRACE_EVENT_STOP, libc::SIGTRAP) => Stop::Paused,
            (libc::PTRACE_EVENT_STOP, signal) => Stop::Suspended(signal),
            _ => Stop::Spawned,
        }
    }
}

/// The next stop of this thread's tracees; other children of the process are left alone.
pub(super) fn wait(block: bool) -> io::Result<Option<(Tid, Stop)>> {
    let flags = libc::__WALL | libc::__WNOTHREAD | if block { 0 } else { libc::WNOHANG };
    let mut status = 0;
    // SAFETY: the call only fills `status`.
    match unsafe { libc::waitpid(-1, &mut status, flags) } {
        -1 => Err(io::Error::last_os_error()),
        0 => Ok(None),
        tid => Ok(Some((Tid(tid as u32), Stop::from_status(status)))),
    }
}

/// # Safety
/// Where `request` takes `data` as a pointer, it must be valid for what the kernel writes there.
pub(super) unsafe fn ptrace(
    request: c_long,
    tid: Tid,
    address: usize,
    data: usize,
) -> io::Result<()> {
    // SAFETY: left to the caller.
    match unsafe { libc::syscall(libc::SYS_ptrace, request, tid.0 as c_long, address, data) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}

/// The requests that take only a number.
#[derive(Clone, Copy)]
pub(super) enum Request {
    Continue = 7,
    ContinueToCall = 24,
    SetOptions = 0x4200,
    Seize = 0x4206,
    Interrupt = 0x4207,
    Listen = 0x4208,
}

pub(super) fn request(request: Request, tid: Tid, number: c_int) -> io::Result<()> {
    // SAFETY: none of these requests takes a pointer.
    unsafe { ptrace(request as c_long, tid, 0, number as usize) }
}

/// The other thread that a `Spawned` or `Executed` stop is about.
pub(super) fn other_thread(tid: Tid) -> Option<Tid> {
    let mut message = 0u64;
    // SAFETY: PTRACE_GETEVENTMSG writes one `long`.
    unsafe { ptrace(0x4201, tid, 0, &raw mut message as usize) }.ok()?;
    Some(Tid(message as u32))
}

/// Where in a call a thread has stopped.
pub(super) enum Edge {
    Entry { audit_arch: u32, number: u32, registers: [u64; 6] },
    Exit(i64),
    Neither,
}

pub(super) fn edge(tid: Tid) -> io::Result<Edge> {
    // `struct ptrace_syscall_info`: kind and convention, two pointers, and the kind's own words.
    let mut info = [0u64; 11];
    // SAFETY: PTRACE_GET_SYSCALL_INFO writes at most the given size.
    unsafe { ptrace(0x420e, tid, size_of_val(&info), &raw mut info as usize) }?;
    let [head, _, _, first, registers @ .., _] = info;
    Ok(match head as u8 {
        1 | 3 => Edge::Entry { audit_arch: (head >> 32) as u32, number: first as u32, registers },
        2 => Edge::Exit(first as i64),
        _ => Edge::Neither,
    })
}

/// Copies from the thread's memory, and gives the number of bytes copied.
pub(super) fn read_memory(tid: Tid, address: u64, buffer: &mut [u8]) -> io::Result<usize> {
    let local = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    let remote = libc::iovec { iov_base: address as *mut _, iov_len: buffer.len() };
    // SAFETY: the kernel writes only to `buffer`, and checks the other process's address.
    let count = unsafe { libc::process_vm_readv(tid.0 as i32, &local, 1, &remote, 1, 0) };
    usize::try_from(count).map_err(|_| io::Error::last_os_error())
}

/// Breaks the thread's `wait`, if it is in one.
pub(super) fn wake<T>(thread: &JoinHandle<T>) {
    extern "C" fn do_nothing(_: c_int) {}
    static HANDLER: Once = Once::new();
    // SAFETY: the handler does nothing, and a thread that has a handle has not been joined.
    unsafe {
        HANDLER.call_once(|| {
            let mut action: libc::sigaction = mem::zeroed();
            action.sa_sigaction = do_nothing as *const () as usize;
            libc::sigaction(libc::SIGURG, &action, ptr::null_mut());
        });
        libc::pthread_kill(thread.as_pthread_t() as _, libc::SIGURG);
    }
}

/// Lets [`wake`] reach the calling thread, whatever signal mask iotape inherited.
pub(super) fn allow_waking() {
    // SAFETY: all zeroes is an empty set, which these calls only read and fill.
    unsafe {
        let mut set = mem::zeroed();
        libc::sigaddset(&mut set, libc::SIGURG);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &set, ptr::null_mut());
    }
}
