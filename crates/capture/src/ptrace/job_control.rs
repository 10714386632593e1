//! Makes Ctrl-Z work through the tracer.
//!
//! A tracee gets no signal while its tracer is stopped. If iotape stopped at once, an editor could
//! not restore the terminal, and a program that ignores SIGTSTP would freeze. So iotape takes note
//! of the signal, and stops only after the command has. While it traces processes that are not part
//! of its job, it does not stop at all.

#![allow(unsafe_code)]

use crate::launch::signals::pass_on;
use iotape_model::Pid;
use std::ffi::{c_int, c_void};
use std::fs::File;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::SeqCst};
use std::time::{Duration, Instant};
use std::{mem, ptr};

/// The time that the command's children get to run their own handlers.
const GRACE: Duration = Duration::from_millis(100);

/// The command while it runs; 0 while it is stopped, and once it has ended.
static RUNNING: AtomicI32 = AtomicI32::new(0);
static ASKED_TO_STOP: AtomicBool = AtomicBool::new(false);
/// One Ctrl-Z reaches both, and the command's stop can be seen before iotape's own signal.
static STOP_IS_DUE: AtomicBool = AtomicBool::new(false);

extern "C" fn on_stop_request(_: c_int, info: &libc::siginfo_t, _: *mut c_void) {
    match RUNNING.load(SeqCst) {
        _ if STOP_IS_DUE.load(SeqCst) => {}
        // SAFETY: `raise` is async-signal-safe.
        0 => drop(unsafe { libc::raise(libc::SIGSTOP) }),
        pid => {
            ASKED_TO_STOP.store(true, SeqCst);
            pass_on(info, pid);
        }
    }
}

/// Keeps some signals from stopping iotape, and with it the tracees, for as long as it is kept.
pub(super) struct Unstoppable(Vec<(c_int, libc::sigaction)>);

impl Unstoppable {
    /// For processes that were running already.
    pub(super) fn while_attached() -> Unstoppable {
        // A write to the terminal would raise SIGTTOU again and again, unless that is ignored.
        let terminal = [libc::SIGTTIN, libc::SIGTTOU];
        let mut kept = Unstoppable::after_command();
        kept.0.extend(terminal.map(|signal| (signal, set_action(signal, libc::SIG_IGN))));
        kept
    }

    /// For what a command leaves running. Until the command ends, [`JobControl`] takes its place.
    pub(super) fn after_command() -> Unstoppable {
        let former = set_action(libc::SIGTSTP, decline_to_stop as *const () as usize);
        Unstoppable(vec![(libc::SIGTSTP, former)])
    }
}

impl Drop for Unstoppable {
    fn drop(&mut self) {
        for (signal, former) in &self.0 {
            // SAFETY: restores the action that the kernel gave.
            unsafe { libc::sigaction(*signal, former, ptr::null_mut()) };
        }
    }
}

extern "C" fn decline_to_stop(_: c_int) {
    const NOTE: &[u8] =
        b"iotape: not stopping, since that would freeze the traced processes; Ctrl-C ends the recording\n";
    // A full pipe would block the thread that this runs on, which can be the tracer's.
    let stderr = rustix::stdio::stderr();
    if rustix::termios::isatty(stderr) {
        _ = rustix::io::write(stderr, NOTE);
    }
}

/// Follows the command's stops, for as long as it is kept.
pub(super) struct JobControl {
    command: i32,
    former: libc::sigaction,
    due: Option<(Instant, c_int)>,
}

impl JobControl {
    pub(super) fn new(command: Pid) -> JobControl {
        let command = command.0 as i32;
        RUNNING.store(command, SeqCst);
        let former = set_action(libc::SIGTSTP, on_stop_request as *const () as usize);
        JobControl { command, former, due: None }
    }

    /// The command has stopped. A SIGSTOP from elsewhere is not followed: its sender will continue
    /// the command alone, and the command could not run under a stopped tracer.
    pub(super) fn suspended(&mut self, signal: c_int) {
        if ASKED_TO_STOP.swap(false, SeqCst) || (signal == libc::SIGTSTP && in_foreground()) {
            self.due = Some((Instant::now() + GRACE, signal));
            STOP_IS_DUE.store(true, SeqCst);
        }
        RUNNING.store(0, SeqCst);
    }

    pub(super) fn continued(&mut self) {
        RUNNING.store(self.command, SeqCst);
        STOP_IS_DUE.store(false, SeqCst);
        self.due = None;
    }

    /// Whether iotape is about to stop, so that the tracer must not block.
    pub(super) fn is_stopping(&self) -> bool {
        self.due.is_some()
    }

    /// Stops iotape if it is time to. It returns once iotape is continued, as then is the command.
    pub(super) fn stop_if_due(&mut self) {
        let Some((_, signal)) = self.due.take_if(|(due, _)| *due <= Instant::now()) else { return };
        let handler = set_action(libc::SIGTSTP, libc::SIG_DFL);
        STOP_IS_DUE.store(false, SeqCst);
        // SAFETY: these take only numbers. The command has not been reaped, so its id is its own.
        unsafe {
            libc::raise(signal);
            libc::kill(self.command, libc::SIGCONT);
        }
        set_action(libc::SIGTSTP, handler.sa_sigaction);
    }
}

impl Drop for JobControl {
    fn drop(&mut self) {
        STOP_IS_DUE.store(false, SeqCst);
        RUNNING.store(0, SeqCst);
        // SAFETY: restores the action that the kernel gave.
        unsafe { libc::sigaction(libc::SIGTSTP, &self.former, ptr::null_mut()) };
    }
}

/// Gives the former action.
fn set_action(signal: c_int, handler: usize) -> libc::sigaction {
    // SAFETY: all zeroes is a valid `sigaction`. The handlers of this file are async-signal-safe.
    unsafe {
        let (mut action, mut former): (libc::sigaction, _) = mem::zeroed();
        action.sa_sigaction = handler;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
        libc::sigaction(signal, &action, &mut former);
        former
    }
}

fn in_foreground() -> bool {
    let group = File::open("/dev/tty").ok().and_then(|tty| rustix::termios::tcgetpgrp(tty).ok());
    group == Some(rustix::process::getpgrp())
}
