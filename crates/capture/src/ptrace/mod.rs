//! The recorder that needs no privilege.
//!
//! A thread of its own (`tracer`) answers the tracees' stops, and writes what it sees into a
//! `journal`. The [`Recorder`] takes the events from there in batches, so that no call pays for
//! waking the reader. A command runs under a seccomp `filter` that stops only the table's calls.
//! Each call says how much of its time, and of the gap before it, was the tracer's `delay`.

mod aio;
pub(crate) mod attach;
mod cost;
mod decode;
mod delay;
mod filter;
mod job_control;
mod journal;
mod kernel;
mod layouts;
mod memory;
mod restart;
mod tracer;

use crate::launch::{Child, Held, Launch, LaunchError};
use crate::snapshot;
use delay::Meters;
use iotape_model::{Damage, Event, Header, Nanos, Origin, Pid, Source, SourceError};
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;
use tracer::{Ending, Subject, Tracer};

/// How often the reader looks for events, and so the time between ticks.
const POLL: Duration = Duration::from_millis(50);
/// How long a call must have run to be reported as pending, and the time between such reports.
const PENDING: Nanos = Nanos(250_000_000);

/// What to record.
#[derive(Clone, Debug)]
pub enum Target {
    /// A command, and all that it starts.
    Command(Launch),
    /// Running processes: all their threads, and their later children.
    Processes(Vec<Pid>),
    /// The same, and the descendants that they have already.
    Trees(Vec<Pid>),
}

/// Why ptrace cannot record.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The command did not start.
    #[error(transparent)]
    Launch(#[from] LaunchError),
    /// A process cannot be traced.
    #[error("cannot trace process {pid}: {reason}")]
    Attach {
        /// The process.
        pid: Pid,
        /// The cause, and the cure.
        reason: String,
    },
    /// ptrace itself is not to be had.
    #[error("cannot use ptrace: {0}")]
    Refused(String),
    /// The tracer failed.
    #[error("the ptrace recorder failed: {0}")]
    Tracer(#[from] io::Error),
}

/// What ptrace offers here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Support {
    /// Whether a seccomp filter can spare the calls that are not recorded.
    pub filter: bool,
}

/// Traces a child of its own for a moment, to learn whether ptrace works.
pub fn probe() -> Result<Support, Error> {
    Ok(Support { filter: !cost::measure_best()?.0.is_empty() })
}

/// A running recording. Dropping it is as [`Recorder::finish`].
pub struct Recorder {
    header: Header,
    tracer: Tracer,
    child: Option<Child>,
    batch: Vec<Event>,
    next: usize,
    pending_due: Nanos,
    ended: bool,
}

impl Recorder {
    /// Starts to record. The events end when all tracees have exited, after `duration`, when
    /// `stop` is set, or on an interruption once the command itself has ended.
    pub fn start(
        target: Target,
        duration: Option<Nanos>,
        stop: Arc<AtomicBool>,
    ) -> Result<Recorder, Error> {
        let (filter, cost) = match target {
            Target::Command(_) => cost::measure_best()?,
            Target::Processes(_) | Target::Trees(_) => (Vec::new(), cost::measure(&[])?),
        };
        let (ending, meters) = (Ending { duration, stop }, Meters::new(cost.of_stop));
        let (mut header, tracer, child) = match target {
            Target::Command(launch) => {
                let held = launch.hold_filtered(&filter)?;
                let mut header = snapshot::header(Origin::Ptrace);
                snapshot::describe_process(&mut header, held.pid(), &launch.command);
                let subject = Subject::Command(held.pid());
                let (tracer, child) = run(held, subject, !filter.is_empty(), ending, meters)?;
                (header, tracer, Some(child))
            }
            Target::Processes(ref pids) | Target::Trees(ref pids) => {
                let mut header = snapshot::header(Origin::Ptrace);
                if let Some(&first) = pids.first() {
                    snapshot::describe_process(&mut header, first, &[]);
                }
                let descendants = matches!(target, Target::Trees(_));
                let subject = Subject::Processes { ids: pids.clone(), descendants };
                (header, Tracer::start(subject, false, ending, meters)?, None)
            }
        };
        header.cost = cost.of_call;
        header.wall_clock = tracer.journal().wall_clock();
        Ok(Recorder {
            header,
            tracer,
            child,
            batch: Vec::new(),
            next: 0,
            pending_due: PENDING,
            ended: false,
        })
    }

    /// How many processes [`Recorder::finish`] would wait for, because they carry its filter.
    pub fn lingering(&self) -> usize {
        if self.tracer.is_filtered() { self.tracer.journal().processes() } else { 0 }
    }

    /// Lets go of running processes, or waits for the command and the last of its descendants.
    /// Gives the command's status as a shell would.
    pub fn finish(mut self) -> Result<Option<u8>, Error> {
        self.wind_up()?;
        Ok(self.child.as_mut().map(Child::wait).transpose()?)
    }

    fn wind_up(&mut self) -> io::Result<()> {
        self.tracer.stop_recording();
        while self.tracer.is_filtered() && !self.tracer.await_events(POLL).is_over() {
            self.note_status();
        }
        let result = self.tracer.join();
        self.note_status();
        result
    }

    /// Tells the child what the tracer reaped. True once the command has ended.
    fn note_status(&mut self) -> bool {
        let status = self.tracer.journal().command_status;
        status.zip(self.child.as_mut()).map(|(status, child)| child.ended(status)).is_some()
    }

    fn refill(&mut self) {
        let interrupted =
            self.note_status() && self.child.as_ref().is_some_and(|c| c.interruptions() > 0);
        let mut journal = self.tracer.await_events(POLL);
        let now = journal.now();
        self.ended = journal.is_over() || !journal.is_open() || interrupted;
        if self.ended {
            journal.close();
        } else if now >= self.pending_due {
            journal.report_pending(PENDING);
            self.pending_due = now + PENDING;
        }
        self.next = 0;
        journal.take(&mut self.batch);
        drop(journal);
        self.tracer.made_room();
    }
}

/// Traces a held process, and lets it run.
fn run(
    held: Held,
    subject: Subject,
    filtered: bool,
    ending: Ending,
    meters: Meters,
) -> Result<(Tracer, Child), Error> {
    let tracer = Tracer::start(subject, filtered, ending, meters)?;
    Ok((tracer, held.release_traced()?))
}

impl Source for Recorder {
    fn header(&self) -> &Header {
        &self.header
    }

    fn next_event(&mut self) -> Result<Option<&Event>, SourceError> {
        if self.next >= self.batch.len() && !self.ended {
            self.refill();
        }
        self.next += 1;
        Ok(self.batch.get(self.next - 1))
    }

    fn damage(&self) -> Damage {
        Damage { warnings: self.tracer.journal().warnings(), ..Damage::default() }
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        // Only `finish` can report a failure.
        let _ = self.wind_up();
    }
}
