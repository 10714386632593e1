//! The thread that answers the tracees' stops.
//!
//! Tracees belong to this thread, and its exit is what detaches them. Unlike `PTRACE_DETACH` that
//! needs no stop, so it breaks no call, and it works on a thread that is stuck in the kernel.

use super::delay::{Meters, Reason};
use super::job_control::{JobControl, Unstoppable};
use super::journal::Journal;
use super::kernel::{self, Edge, Request, Stop};
use super::{Error, attach, restart};
use crate::launch::signals;
use crate::snapshot;
use foldhash::{HashMap, HashSet};
use iotape_model::{Errno, Nanos, Outcome, Pid, Tid};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{io, mem};

/// With this many events waiting, the reader is woken.
const BATCH: usize = 2048;
/// With this many, the tracees wait for the reader: they slow down, and nothing is lost.
const BACKLOG: usize = 16 * BATCH;
/// How long a process that was running already waits so, or a command that has been asked to
/// end. Then it runs on, and events are lost.
const PATIENCE: Duration = Duration::from_millis(500);
/// How often the end of the recording is looked for.
const POLL: Duration = Duration::from_millis(20);

/// What ends a recording, beside the end of its tracees.
#[derive(Default)]
pub(super) struct Ending {
    pub(super) duration: Option<Nanos>,
    pub(super) stop: Arc<AtomicBool>,
}

/// Whom to trace.
pub(super) enum Subject {
    /// A held command.
    Command(Pid),
    /// A held child that only makes calls to be timed.
    Rehearsal(Pid),
    Processes {
        ids: Vec<Pid>,
        descendants: bool,
    },
}

struct Shared {
    /// Locked while a stop is answered, so that whoever holds it knows no earlier event is to come.
    journal: Mutex<Journal>,
    filled: Condvar,
    emptied: Condvar,
}

impl Shared {
    fn journal(&self) -> MutexGuard<'_, Journal> {
        self.journal.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The reader's handle on the thread.
pub(super) struct Tracer {
    shared: Arc<Shared>,
    /// The thread of [`supervise`].
    thread: Option<JoinHandle<io::Result<()>>>,
    filtered: bool,
}

impl Tracer {
    /// Returns once the subject is traced. `filtered` says that it has, or will have, the filter.
    pub(super) fn start(
        subject: Subject,
        filtered: bool,
        ending: Ending,
        meters: Meters,
    ) -> Result<Tracer, Error> {
        let journal = Mutex::new(Journal::new(meters));
        let shared = Arc::new(Shared { journal, filled: Condvar::new(), emptied: Condvar::new() });
        let (report, attached) = mpsc::channel();
        let mut session = Session::new(Arc::clone(&shared), filtered);
        let thread = thread::Builder::new().name("iotape-ptrace".into()).spawn(move || {
            let result = session.attach(subject);
            let go_on = result.is_ok();
            let _ = report.send(result);
            if go_on { session.run() } else { Ok(()) }
        })?;
        let watched = Arc::clone(&shared);
        let supervisor = move || supervise(thread, &watched, filtered, &ending);
        let thread = thread::Builder::new().name("iotape-detach".into()).spawn(supervisor)?;
        let tracer = Tracer { shared, thread: Some(thread), filtered };
        attached.recv().map_err(io::Error::other)??;
        Ok(tracer)
    }

    pub(super) fn is_filtered(&self) -> bool {
        self.filtered
    }

    pub(super) fn journal(&self) -> MutexGuard<'_, Journal> {
        self.shared.journal()
    }

    /// Waits for a batch of events, for the tracer's end, or for `patience`.
    pub(super) fn await_events(&self, patience: Duration) -> MutexGuard<'_, Journal> {
        let idle = |journal: &mut Journal| journal.waiting() < BATCH && !journal.is_over();
        let waited = self.shared.filled.wait_timeout_while(self.journal(), patience, idle);
        waited.unwrap_or_else(PoisonError::into_inner).0
    }

    /// Says that the events were taken.
    pub(super) fn made_room(&self) {
        self.shared.emptied.notify_one();
    }

    pub(super) fn stop_recording(&self) {
        let mut journal = self.journal();
        journal.close();
        journal.take(&mut Vec::new());
        self.shared.filled.notify_all();
        self.made_room();
    }

    /// Ends the recording, and waits for the thread: under a filter, until no tracee is left.
    pub(super) fn join(&mut self) -> io::Result<()> {
        if !self.journal().is_over() {
            self.stop_recording();
        }
        let Some(thread) = self.thread.take() else { return Ok(()) };
        result_of(thread)
    }
}

fn result_of(thread: JoinHandle<io::Result<()>>) -> io::Result<()> {
    thread.join().unwrap_or_else(|_| Err(io::Error::other("its thread panicked")))
}

/// Closes the recording when it is due, and has the `tracer` let go of its tracees. The reader
/// cannot see to that, since it may be stuck in writing to a full pipe or a stalled disk.
fn supervise(
    tracer: JoinHandle<io::Result<()>>,
    shared: &Shared,
    filtered: bool,
    ending: &Ending,
) -> io::Result<()> {
    let mut journal = shared.journal();
    while !journal.is_over() {
        let left = ending.duration.map_or(POLL, |duration| (duration - journal.now()).into());
        let is_due = left.is_zero() || ending.stop.load(Relaxed);
        if is_due && journal.is_open() && journal.has_begun() {
            journal.close();
            shared.emptied.notify_one();
        }
        if !journal.is_open() && !filtered {
            // A signal that comes just before the thread blocks wakes nothing, so this repeats.
            kernel::wake(&tracer);
        }
        let pause = if left.is_zero() { POLL } else { left.min(POLL) };
        let waited = shared.filled.wait_timeout(journal, pause);
        journal = waited.unwrap_or_else(PoisonError::into_inner).0;
    }
    drop(journal);
    result_of(tracer)
}

impl Drop for Tracer {
    fn drop(&mut self) {
        let _ = self.join();
    }
}

/// The thread's own state.
struct Session {
    shared: Arc<Shared>,
    filtered: bool,
    command: Option<Tid>,
    job_control: Option<JobControl>,
    /// Declared after `job_control`, which restores the signal's action that this has set.
    unstoppable: Option<Unstoppable>,
    /// Whether the tracees were running already.
    is_attached: bool,
    /// Seized threads whose first stop has not been answered.
    fresh: HashSet<Tid>,
    /// New threads that stopped before their parent reported them. They wait for that.
    early: HashMap<Tid, Stop>,
    stops: Vec<(Tid, Stop)>,
}

impl Session {
    fn new(shared: Arc<Shared>, filtered: bool) -> Session {
        let (command, job_control, unstoppable, is_attached, fresh, early, stops) =
            Default::default();
        Session {
            shared,
            filtered,
            command,
            job_control,
            unstoppable,
            is_attached,
            fresh,
            early,
            stops,
        }
    }

    fn attach(&mut self, subject: Subject) -> Result<(), Error> {
        kernel::allow_waking();
        let seized = match &subject {
            Subject::Processes { ids, descendants } => {
                let process = |&id: &Pid| snapshot::process_of(Tid(id.0)).unwrap_or(id);
                let mut seen = HashSet::default();
                let pids: Vec<_> = ids.iter().map(process).filter(|&p| seen.insert(p)).collect();
                self.unstoppable = Some(Unstoppable::while_attached());
                self.is_attached = true;
                let seized = attach::seize(&pids, *descendants)?;
                self.shared.journal().begin_running(&seized);
                seized
            }
            &(Subject::Command(pid) | Subject::Rehearsal(pid)) => {
                let seized = attach::seize(&[pid], false).map_err(|error| match error {
                    Error::Attach { reason, .. } => Error::Refused(reason),
                    other => other,
                })?;
                self.command = Some(Tid(pid.0));
                if kernel::edge(Tid(pid.0)).is_err_and(|e| e.raw_os_error() == Some(libc::EIO)) {
                    return Err(Error::Refused("the recorder needs Linux 5.3 or later".into()));
                }
                self.shared.journal().begin_held(pid);
                seized
            }
        };
        if let Subject::Command(pid) = subject {
            self.unstoppable = Some(Unstoppable::after_command());
            self.job_control = Some(JobControl::new(pid));
        }
        (self.fresh, self.stops) = (seized.threads, seized.stops);
        Ok(())
    }

    fn run(&mut self) -> io::Result<()> {
        let shared = Arc::clone(&self.shared);
        loop {
            let mut journal = shared.journal();
            let before = journal.waiting();
            let mut stops = mem::take(&mut self.stops);
            stops.drain(..).for_each(|(tid, stop)| self.answer(&mut journal, tid, stop));
            self.stops = stops;
            self.adopt_orphans(&mut journal);
            if before < BATCH && journal.waiting() >= BATCH {
                shared.filled.notify_all();
            }
            let journal = self.await_room(&shared, journal);
            if !journal.is_open() && !self.filtered {
                return Ok(());
            }
            let several = journal.threads() > 1;
            drop(journal);
            match self.collect(several) {
                Err(error) if error.raw_os_error() == Some(libc::ECHILD) => return Ok(()),
                Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error),
                _ => {}
            }
        }
    }

    /// Holds the tracees while too many events wait for the reader.
    fn await_room<'a>(
        &self,
        shared: &'a Shared,
        mut journal: MutexGuard<'a, Journal>,
    ) -> MutexGuard<'a, Journal> {
        let mut since = None;
        while journal.waiting() >= BACKLOG && journal.is_filling() {
            let held = since.get_or_insert_with(Instant::now).elapsed();
            if held >= PATIENCE && (self.is_attached || signals::is_asked_to_end()) {
                journal.start_dropping();
            } else {
                let waited = shared.emptied.wait_timeout(journal, POLL);
                journal = waited.unwrap_or_else(PoisonError::into_inner).0;
            }
        }
        journal
    }

    /// Waits for a stop. With `several` threads it takes all that are ready, since `wait` favours
    /// the same ones each time and would starve the rest.
    fn collect(&mut self, several: bool) -> io::Result<()> {
        let stopping = self.job_control.as_mut().filter(|job| job.is_stopping());
        self.stops.extend(kernel::wait(stopping.is_none())?);
        while several && let Ok(Some(stop)) = kernel::wait(false) {
            self.stops.push(stop);
        }
        if let (Some(job), true) = (stopping, self.stops.is_empty()) {
            thread::sleep(Duration::from_millis(1));
            job.stop_if_due();
        }
        Ok(())
    }

    fn answer(&mut self, journal: &mut Journal, tid: Tid, stop: Stop) {
        if !journal.knows(tid) && stop != Stop::Executed {
            self.early.insert(tid, stop);
            return;
        }
        if !self.fresh.is_empty() && self.fresh.remove(&tid) {
            let _ = kernel::request(Request::SetOptions, tid, self.options());
            if stop == Stop::Paused {
                restart::broken_wait(tid);
            }
        }
        if Some(tid) == self.command && !(stop == Stop::Paused && journal.is_probed(tid)) {
            self.follow_command(journal, stop);
        }
        let mut signal = 0;
        match stop {
            Stop::Ended(status) => return journal.ended(tid, status),
            Stop::Suspended(_) => {
                journal.stopped(tid, Reason::Other);
                journal.resumed(tid);
                return drop(kernel::request(Request::Listen, tid, 0));
            }
            Stop::Call if journal.is_open() => match kernel::edge(tid) {
                Ok(Edge::Entry { audit_arch, number, registers }) => {
                    journal.entered(tid, audit_arch, number, registers);
                }
                Ok(Edge::Exit(result)) => self.returned(journal, tid, result),
                Ok(Edge::Neither) | Err(_) => {}
            },
            Stop::Spawned => self.spawned(journal, tid),
            Stop::Executed => journal.executed(tid, kernel::other_thread(tid).unwrap_or(tid)),
            Stop::Signal(number) => signal = number,
            Stop::Call | Stop::Paused => {}
        }
        // A request returns only once the thread is off its CPU, and its account is up to date.
        if stop != Stop::Call && kernel::edge(tid).is_ok() {
            journal.stopped(tid, Reason::Other);
        }
        journal.resumed(tid);
        // Under a filter, the next entry stops by itself.
        let watch = journal.is_open() && (!self.filtered || journal.is_in_call(tid));
        let request = if watch { Request::ContinueToCall } else { Request::Continue };
        let _ = kernel::request(request, tid, signal);
    }

    fn returned(&mut self, journal: &mut Journal, tid: Tid, result: i64) {
        // A probe's stop looks like the one that follows a SIGCONT, and would come between an
        // interrupted call and its signal.
        let is_stopping = self.job_control.as_ref().is_some_and(JobControl::is_stopping);
        let is_final = !Outcome::from_kernel(result).errno().is_some_and(Errno::is_interruption);
        let may_probe = is_final && journal.is_in_call(tid) && !is_stopping;
        journal.returned(tid, result);
        if may_probe && journal.probes(tid) {
            let _ = kernel::request(Request::Interrupt, tid, 0);
        }
    }

    fn options(&self) -> i32 {
        use libc::*;
        let family = PTRACE_O_TRACECLONE | PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK;
        // Without a tracer, each filtered call fails with ENOSYS. A program is better off dead.
        let filter = if self.filtered { PTRACE_O_TRACESECCOMP | PTRACE_O_EXITKILL } else { 0 };
        PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACEEXEC | family | filter
    }

    fn follow_command(&mut self, journal: &mut Journal, stop: Stop) {
        match (stop, &mut self.job_control) {
            (Stop::Ended(status), _) => {
                journal.command_status = Some(status);
                (self.command, self.job_control) = (None, None);
            }
            (Stop::Suspended(signal), Some(job)) => job.suspended(signal),
            (Stop::Paused, Some(job)) => job.continued(),
            _ => {}
        }
    }

    fn spawned(&mut self, journal: &mut Journal, parent: Tid) {
        let Some(child) = kernel::other_thread(parent) else { return };
        journal.spawned(parent, child);
        if let Some(stop) = self.early.remove(&child) {
            self.answer(journal, child, stop);
        }
    }

    /// Lets go of new threads whose parent was killed before it could report them.
    fn adopt_orphans(&mut self, journal: &mut Journal) {
        if !self.early.is_empty() && !journal.expects_children() {
            for (tid, stop) in mem::take(&mut self.early) {
                journal.adopt(tid);
                self.answer(journal, tid, stop);
            }
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.shared.journal().end();
        self.shared.filled.notify_all();
    }
}
