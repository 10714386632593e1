//! Makes signals reach a command as they would without iotape in between.

#![allow(unsafe_code)]

use iotape_model::Pid;
use signal_hook_registry::SigId;
use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::{mem, ptr};

const SIGNALS: std::ops::RangeInclusive<c_int> = 1..=64;

/// Bit N - 1 says that signal N was ignored when iotape started, as under `nohup`.
static IGNORED_AT_START: AtomicU64 = AtomicU64::new(0);

/// Runs before `main`, because Rust's runtime then overwrites the disposition of SIGPIPE.
#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_IGNORED: extern "C" fn() = {
    extern "C" fn note() {
        let bits = SIGNALS.filter(|&signal| is_ignored(signal)).map(|signal| 1 << (signal - 1));
        IGNORED_AT_START.store(bits.sum(), Relaxed);
    }
    note
};

static ASKED_TO_END: AtomicBool = AtomicBool::new(false);

static KEEPS_SIGUSR1: AtomicBool = AtomicBool::new(false);

/// Makes SIGUSR1 iotape's own: it is not passed on to a command that starts after this.
pub fn keep_sigusr1() {
    KEEPS_SIGUSR1.store(true, Relaxed);
}

/// Whether a signal has asked the command to end. A tracer must not hold it after that.
pub(crate) fn is_asked_to_end() -> bool {
    ASKED_TO_END.load(Relaxed)
}

fn is_ignored(signal: c_int) -> bool {
    // SAFETY: all zeroes is a valid `sigaction`, and the call only fills it.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

/// Gives a forked child the dispositions that iotape inherited.
pub(super) fn restore_inherited() {
    let ignored = IGNORED_AT_START.load(Relaxed);
    for signal in SIGNALS {
        let action = if ignored >> (signal - 1) & 1 == 1 { libc::SIG_IGN } else { libc::SIG_DFL };
        // SAFETY: installs no handler. Signals that cannot be changed just fail.
        unsafe { libc::signal(signal, action) };
    }
}

/// While SIGCHLD is ignored, the kernel throws exit statuses away.
pub(super) fn keep_children_waitable() {
    if is_ignored(libc::SIGCHLD) {
        // SAFETY: installs no handler.
        unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
    }
}

#[derive(Debug)]
struct Shared {
    /// The command, or 0 once it has ended.
    pid: AtomicI32,
    interruptions: AtomicU32,
}

/// Passes signals on to a command until it ends.
#[derive(Debug)]
pub(super) struct Forwarding {
    shared: Arc<Shared>,
    hooks: Vec<SigId>,
}

impl Forwarding {
    pub(super) fn to(pid: Pid) -> Forwarding {
        use libc::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
        let shared =
            Arc::new(Shared { pid: AtomicI32::new(pid.0 as i32), interruptions: 0.into() });
        let hook = |signal| {
            let shared = Arc::clone(&shared);
            let action = move |info: &libc::siginfo_t| {
                let pid = shared.pid.load(Relaxed);
                if signal == SIGINT || (pid == 0 && !matches!(signal, SIGUSR1 | SIGUSR2)) {
                    shared.interruptions.fetch_add(1, Relaxed);
                }
                ASKED_TO_END.fetch_or(!matches!(signal, SIGUSR1 | SIGUSR2), Relaxed);
                pass_on(info, pid);
            };
            // SAFETY: the action uses only atomics and async-signal-safe calls.
            unsafe { signal_hook_registry::register_sigaction(signal, action) }.ok()
        };
        let signals = [SIGINT, SIGQUIT, SIGHUP, SIGTERM, SIGUSR1, SIGUSR2];
        let is_passed_on = |&signal: &c_int| signal != SIGUSR1 || !KEEPS_SIGUSR1.load(Relaxed);
        let hooks = signals.into_iter().filter(is_passed_on).filter_map(hook).collect();
        Forwarding { shared, hooks }
    }

    pub(super) fn stop(&self) {
        self.shared.pid.store(0, Relaxed);
    }

    pub(super) fn interruptions(&self) -> u32 {
        self.shared.interruptions.load(Relaxed)
    }
}

impl Drop for Forwarding {
    fn drop(&mut self) {
        for &hook in &self.hooks {
            signal_hook_registry::unregister(hook);
        }
    }
}

/// Sends `pid` the signal, unless it has had it: the terminal signals the whole process group, and
/// so does a command that signals iotape. Only a hang-up goes to the session's leader alone.
pub(crate) fn pass_on(info: &libc::siginfo_t, pid: i32) {
    // SAFETY: these calls are async-signal-safe, and `si_pid` is set for signals from a process.
    unsafe {
        let missed = if info.si_code == libc::SI_KERNEL {
            info.si_signo == libc::SIGHUP && libc::getsid(0) == libc::getpid()
        } else {
            info.si_pid() != pid && info.si_pid() != libc::getpid()
        };
        if pid > 0 && missed {
            libc::kill(pid, info.si_signo);
        }
    }
}
