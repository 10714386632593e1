//! The child's side of a launch. Between `fork` and `execve` it neither allocates nor locks.

#![allow(unsafe_code)]

use super::{Launch, User, signals};
use iotape_model::Pid;
use std::ffi::{CString, OsStr, c_char};
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{env, ptr};

// A report is one of these, and then an error number.
pub(super) const READY: u8 = 0;
pub(super) const USER_FAILED: u8 = 1;
pub(super) const FILTER_FAILED: u8 = 2;
const EXEC_FAILED: u8 = 3;

/// An array of strings as `execve` takes it.
struct Strings {
    _owned: Vec<CString>,
    pointers: Vec<*const c_char>,
}

impl Strings {
    fn new<S: AsRef<OsStr>>(words: impl IntoIterator<Item = S>) -> io::Result<Strings> {
        let owned = words.into_iter().map(|word| CString::new(word.as_ref().as_bytes()));
        let owned = owned.collect::<Result<Vec<_>, _>>()?;
        let pointers = owned.iter().map(|word| word.as_ptr()).chain([ptr::null()]).collect();
        Ok(Strings { _owned: owned, pointers })
    }
}

/// All that the child needs, made before the fork.
struct Plan<'a> {
    path: CString,
    arguments: Strings,
    /// For a script with no `#!` line, which shells give to `sh`.
    shell_arguments: Strings,
    environment: Strings,
    user: Option<&'a User>,
    filter: &'a [libc::sock_filter],
}

/// Forks. A byte in the returned writer releases the child; the reader has its reports.
pub(super) fn start(
    launch: &Launch,
    path: &Path,
    filter: &[libc::sock_filter],
) -> io::Result<(Pid, PipeWriter, PipeReader)> {
    let shell = [OsStr::new("/bin/sh"), path.as_os_str()];
    let rest = launch.command.iter().skip(1).map(|word| word.as_os_str());
    let plan = Plan {
        path: CString::new(path.as_os_str().as_bytes())?,
        arguments: Strings::new(&launch.command)?,
        shell_arguments: Strings::new(shell.into_iter().chain(rest))?,
        environment: environment(launch.user.as_ref())?,
        user: launch.user.as_ref(),
        filter,
    };
    let (gate, gate_writer) = io::pipe()?;
    let (report_reader, report) = io::pipe()?;
    signals::keep_children_waitable();
    // SAFETY: the child makes only async-signal-safe calls, and never returns.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        0 => {
            drop(gate_writer);
            run(&plan, gate.as_raw_fd(), report.as_raw_fd())
        }
        pid => Ok((Pid(pid as u32), gate_writer, report_reader)),
    }
}

fn environment(user: Option<&User>) -> io::Result<Strings> {
    let own = user.map(User::variables).unwrap_or_default();
    let inherited = env::vars_os().filter(|(name, _)| own.iter().all(|(own, _)| own != name));
    Strings::new(inherited.chain(own.clone()).map(|(mut entry, value)| {
        entry.push("=");
        entry.push(value);
        entry
    }))
}

fn run(plan: &Plan, gate: RawFd, report: RawFd) -> ! {
    signals::restore_inherited();
    if plan.user.is_some_and(|user| !become_user(user)) {
        fail(report, USER_FAILED);
    }
    send(report, READY, 0);
    if !released(gate) {
        // SAFETY: ends the process without running the parent's destructors.
        unsafe { libc::_exit(127) };
    }
    if !plan.filter.is_empty() && !install(plan.filter) {
        fail(report, FILTER_FAILED);
    }
    if plan.path.is_empty() {
        rehearse();
    }
    let environment = plan.environment.pointers.as_ptr();
    // SAFETY: each array ends in a null pointer, and its strings are alive.
    unsafe { libc::execve(plan.path.as_ptr(), plan.arguments.pointers.as_ptr(), environment) };
    if errno() == libc::ENOEXEC {
        let arguments = &plan.shell_arguments.pointers;
        // SAFETY: as above.
        unsafe { libc::execve(arguments[0], arguments.as_ptr(), environment) };
    }
    fail(report, EXEC_FAILED)
}

fn rehearse() -> ! {
    const CALLS: usize = 200;
    // SAFETY: `lseek` of no descriptor does nothing, and `_exit` runs no destructor of the parent.
    unsafe {
        for _ in 0..CALLS {
            libc::lseek(-1, 0, libc::SEEK_CUR);
        }
        libc::_exit(0)
    }
}

fn become_user(user: &User) -> bool {
    // SAFETY: the list of groups is alive and as long as stated.
    unsafe {
        (libc::getuid() == user.uid && libc::geteuid() == user.uid)
            || (libc::setgroups(user.groups.len(), user.groups.as_ptr()) == 0
                && libc::setgid(user.gid) == 0
                && libc::setuid(user.uid) == 0)
    }
}

/// Waits in `poll`, which no recorder traces. False if the parent went away instead.
fn released(gate: RawFd) -> bool {
    let mut entry = libc::pollfd { fd: gate, events: libc::POLLIN, revents: 0 };
    // SAFETY: the one entry is alive.
    while unsafe { libc::poll(&mut entry, 1, -1) } < 0 && errno() == libc::EINTR {}
    entry.revents & libc::POLLIN != 0
}

/// Gives up set-id privileges only where the kernel demands it, which is without `CAP_SYS_ADMIN`.
fn install(filter: &[libc::sock_filter]) -> bool {
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut() };
    // Before Linux 5.16 a filter would also turn on slow speculation defences.
    let flags = libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    // SAFETY: the kernel only reads the program, which is alive.
    let load = || unsafe {
        libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program) == 0
    };
    load() || (rustix::thread::set_no_new_privs(true).is_ok() && load())
}

fn errno() -> i32 {
    io::Error::last_os_error().raw_os_error().unwrap_or(0)
}

fn send(report: RawFd, step: u8, errno: u8) {
    // SAFETY: the two bytes are alive during the call.
    unsafe { libc::write(report, [step, errno].as_ptr().cast(), 2) };
}

fn fail(report: RawFd, step: u8) -> ! {
    send(report, step, errno() as u8);
    // SAFETY: ends the process without running the parent's destructors.
    unsafe { libc::_exit(127) }
}
