//! Takes hold of processes, and explains a refusal.

use super::Error;
use super::kernel::{self, Request, Stop};
use crate::snapshot;
use foldhash::HashSet;
use iotape_model::{Pid, Tid};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

/// How long to wait for threads to stop. One that is stuck in the kernel joins in later.
const PATIENCE: Duration = Duration::from_secs(1);
/// How long the others are held for threads that wait for storage.
const BRIEFLY: Duration = Duration::from_millis(20);

/// Threads that have been seized.
#[derive(Default)]
pub(super) struct Seized {
    pub(super) threads: HashSet<Tid>,
    /// Their processes, parents first.
    pub(super) processes: Vec<Pid>,
    /// Whether some descendant may not be traced.
    pub(super) was_refused: bool,
    /// Their first stops, which are still to be answered.
    pub(super) stops: Vec<(Tid, Stop)>,
}

/// Stops every thread of the processes, so that `/proc` shows one consistent moment.
/// A descendant that may not be traced is passed over.
pub(super) fn seize(pids: &[Pid], descendants: bool) -> Result<Seized, Error> {
    let mut seized = Seized::default();
    // A thread can make another until it has stopped, so look again until none is new.
    loop {
        let known = seized.threads.len();
        let result = pids.iter().try_for_each(|&pid| seized.add_threads_of(pid));
        if descendants && result.is_ok() {
            seized.add_descendants_of(pids);
        }
        seized.await_stops();
        if let Err(error) = result {
            seized.release();
            return Err(error);
        }
        if seized.threads.len() == known {
            return Ok(seized);
        }
    }
}

impl Seized {
    fn add_descendants_of(&mut self, roots: &[Pid]) {
        let tracer = rustix::thread::gettid().as_raw_nonzero().to_string();
        for pid in snapshot::with_descendants(roots).into_iter().skip(roots.len()) {
            // One that was born after its parent was seized is a tracee already.
            let is_tracee = || snapshot::status(Tid(pid.0), "TracerPid").as_ref() == Some(&tracer);
            self.was_refused |=
                self.add_threads_of(pid).is_err() && !has_ended(Tid(pid.0)) && !is_tracee();
        }
    }

    fn add_threads_of(&mut self, pid: Pid) -> Result<(), Error> {
        let refusal = |reason| Error::Attach { pid, reason };
        let threads = snapshot::threads(pid).unwrap_or_default();
        for &tid in &threads {
            if self.threads.contains(&tid) {
                continue;
            }
            match kernel::request(Request::Seize, tid, 0) {
                Ok(()) => {
                    self.threads.insert(tid);
                    let _ = kernel::request(Request::Interrupt, tid, 0);
                }
                Err(_) if has_ended(tid) => {}
                Err(error) => return Err(refusal(explain(tid, &error))),
            }
        }
        let any = self.threads.contains(&Tid(pid.0))
            || threads.iter().any(|tid| self.threads.contains(tid));
        if any && !self.processes.contains(&pid) {
            self.processes.push(pid);
        }
        if any { Ok(()) } else { Err(refusal("no such process".into())) }
    }

    fn await_stops(&mut self) {
        let start = Instant::now();
        while self.stops.len() < self.threads.len() && start.elapsed() < PATIENCE {
            match kernel::wait(false) {
                Ok(Some(stop)) => self.stops.push(stop),
                Ok(None) if start.elapsed() > BRIEFLY && self.rest_is_stuck() => break,
                Ok(None) => thread::sleep(Duration::from_micros(100)),
                Err(_) => break,
            }
        }
    }

    /// Whether each thread that has not stopped is in an uninterruptible sleep.
    fn rest_is_stuck(&self) -> bool {
        let stopped: HashSet<Tid> = self.stops.iter().map(|&(tid, _)| tid).collect();
        let is_stuck =
            |&tid: &Tid| snapshot::status(tid, "State").is_some_and(|state| state == "D");
        self.threads.difference(&stopped).all(is_stuck)
    }

    /// Undoes what the seizing did. The tracer's exit then detaches the threads.
    pub(super) fn release(&self) {
        for &(tid, stop) in &self.stops {
            match stop {
                Stop::Signal(signal) => drop(kernel::request(Request::Continue, tid, signal)),
                Stop::Paused => super::restart::broken_wait(tid),
                _ => {}
            }
        }
    }
}

fn has_ended(tid: Tid) -> bool {
    snapshot::status(tid, "State").is_none_or(|state| state == "Z" || state == "X")
}

/// Yama's `ptrace_scope`, if the kernel has Yama.
pub(crate) fn scope() -> Option<u8> {
    fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").ok()?.trim().parse().ok()
}

fn explain(tid: Tid, error: &io::Error) -> String {
    let number = |key| snapshot::status(tid, key).and_then(|text| text.parse::<u32>().ok());
    let me = rustix::process::geteuid();
    let own_child = number("PPid") == Some(std::process::id());
    match (number("TracerPid"), scope()) {
        _ if number("Tgid") == Some(std::process::id()) => "it is iotape itself".into(),
        _ if number("Kthread") == Some(1) => "it is a kernel thread".into(),
        (Some(tracer @ 1..), _) => {
            format!("process {tracer} already traces it; end that, or record as root with BPF")
        }
        (_, Some(3)) => {
            "kernel.yama.ptrace_scope is 3, which forbids it; record as root with BPF".into()
        }
        _ if me.is_root() => format!("{error}; a container needs --cap-add SYS_PTRACE"),
        _ if number("Uid") != Some(me.as_raw()) => "it is another user's; use sudo".into(),
        (_, Some(2)) => "kernel.yama.ptrace_scope is 2, which allows only root; use sudo".into(),
        (_, Some(1)) if !own_child => "kernel.yama.ptrace_scope is 1, which lets you trace only \
            what iotape starts; run the program with `-- CMD`, or use sudo"
            .into(),
        _ if own_child => format!("{error}; a sandbox or a security module forbids it"),
        _ => format!("{error}; it has changed its ids or made itself undumpable, so use sudo"),
    }
}
