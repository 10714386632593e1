//! What the BPF recorders share: loading an object, following a target, and reading its rings.
//!
//! An [`Object`] is loaded and its programs attached; [`Object::follow`] aims it at a [`Target`];
//! [`Object::into_stream`] then gives its records in time order. The C side is `bpf/ring.h` and
//! `bpf/follow.h`.

mod btf;
mod clock;
mod follow;
mod growth;
mod kernel;
mod object;
mod preemption;
mod rings;
mod stream;
mod syscalls;

#[allow(dead_code, reason = "generated, and shared with C")]
mod records {
    include!("../../bpf/probe_records.rs");
}

pub use clock::now;
pub use follow::Target;
pub use growth::ring_count;
pub use kernel::Kernel;
pub use object::Object;
pub(crate) use preemption::preempts_tasks;
pub(crate) use rings::SharedWords;
pub(crate) use stream::threadless;
pub use stream::{Item, Stream};

use iotape_model::Nanos;
use std::error::Error;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// What the recorders of one recording have in common.
#[derive(Clone, Debug)]
pub struct Session {
    /// The trace's time 0, on the clock of [`now`].
    pub zero: Nanos,
    /// The same moment, since the Unix epoch.
    pub wall_clock: Nanos,
    /// Once set, each recorder hands over what it has, and ends.
    pub stop: Arc<AtomicBool>,
    /// Set by a recorder once it has fixed the time of its end.
    pub ended: Arc<AtomicBool>,
    /// The bytes in each kernel ring, if they are not to grow with the load; rounded up to a power of two pages.
    pub ring_bytes: Option<u64>,
    /// A tracepoint that no program is attached to, so that a test can see the audit notice it.
    pub left_out: Option<&'static str>,
}

impl Session {
    /// A session whose time 0 is now.
    pub fn starting_now() -> Session {
        let (zero, wall_clock) = (now(), clock::wall_clock());
        Session {
            zero,
            wall_clock,
            stop: Arc::default(),
            ended: Arc::default(),
            ring_bytes: None,
            left_out: None,
        }
    }

    /// A session with the same time 0, which stops when this one's recorder ends, and no sooner.
    pub fn follower(&self) -> Session {
        Session { stop: self.ended.clone(), ended: Arc::default(), ..self.clone() }
    }

    /// Moves time 0 to now.
    pub fn restart(&mut self) {
        Session { zero: self.zero, wall_clock: self.wall_clock, .. } = Session::starting_now();
    }

    /// Whether the recorders have been told to end.
    pub fn is_stopped(&self) -> bool {
        self.stop.load(Ordering::Relaxed)
    }

    /// A reading of `bpf_ktime_get_ns` as a time in the trace.
    #[inline]
    pub fn time(&self, kernel_time: u64) -> Nanos {
        Nanos(kernel_time) - self.zero
    }
}

/// Why a BPF recorder cannot run.
#[derive(Debug, thiserror::Error)]
pub enum ProbeError {
    /// The user lacks the privilege.
    #[error("BPF needs root (or CAP_BPF and CAP_PERFMON); run it with sudo")]
    NotPermitted,
    /// The kernel does not describe its types.
    #[error(
        "BPF needs the kernel's type information, and /sys/kernel/btf/vmlinux cannot be read; use a kernel built with CONFIG_DEBUG_INFO_BTF"
    )]
    NoBtf,
    /// The kernel lacks a tracepoint.
    #[error("this kernel has no tracepoint {0}; `iotape doctor` lists what it offers")]
    NoHook(String),
    /// The target is not there.
    #[error("{0}")]
    Target(String),
    /// The kernel refused a step.
    #[error("cannot {doing}: {cause}; `iotape doctor` lists what this kernel offers")]
    Refused {
        /// The step.
        doing: String,
        /// The kernel's answer.
        cause: String,
    },
}

impl ProbeError {
    /// For `map_err`: the kernel refused to do this.
    pub fn refused<E: Error + 'static>(doing: &str) -> impl FnOnce(E) -> ProbeError {
        move |error| {
            let chain = || std::iter::successors(Some(&error as &dyn Error), |&e| e.source());
            let denied = chain()
                .filter_map(|cause| cause.downcast_ref::<io::Error>())
                .any(|cause| cause.raw_os_error() == Some(libc::EPERM));
            if denied && !is_privileged() {
                return ProbeError::NotPermitted;
            }
            let mut cause = chain().map(|cause| last_lines(&cause.to_string())).collect::<Vec<_>>();
            if denied {
                cause.push("kernel lockdown, a security module or a container forbids it".into());
            }
            ProbeError::Refused { doing: doing.into(), cause: cause.join(": ") }
        }
    }
}

/// The end of a message, which is where the verifier's long log gives its verdict.
fn last_lines(message: &str) -> String {
    let is_statistic = |line: &&str| line.starts_with("subprog ");
    let lines: Vec<&str> = message.trim_end().lines().filter(|line| !is_statistic(line)).collect();
    lines[lines.len().saturating_sub(6)..].join("; ")
}

/// Whether this process has the capabilities that tracing with BPF takes.
pub fn is_privileged() -> bool {
    use rustix::thread::{CapabilitySet, capabilities};
    capabilities(None).is_ok_and(|sets| {
        sets.effective.contains(CapabilitySet::SYS_ADMIN)
            || sets.effective.contains(CapabilitySet::BPF | CapabilitySet::PERFMON)
    })
}
