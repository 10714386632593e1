//! Infers how a program's threads work together, so that on other storage they can meet otherwise
//! than they did in the recording.
//!
//! [`census`] counts what each thread does, and [`roles`] groups those that are alike. [`survey`]
//! then reads all threads in the order of time, and [`decide`] turns its counts into a [`Reading`]:
//! which waits are dropped, and which logs, locks, channels and pools take their place. Where the
//! trace allows more than one reading, the others bound the range of a prediction.

mod census;
mod decide;
mod roles;
mod survey;

pub(crate) use survey::LONGEST_CONTENTION;

use crate::{CallClass, Graph};
use foldhash::{HashMap, HashSet};
use iotape_model::{Bytes, FileId, Nanos, ProcessId};
use std::io;

/// What the user knows about the calls on some files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Assumption {
    /// One sync serves all the threads that wait for one.
    GroupCommit,
    /// One thread at a time writes and syncs.
    Lock,
    /// Each thread syncs for itself, whenever it is ready.
    Independent,
    /// The threads that use the files take their jobs from one queue, and sync for themselves.
    Pool,
}

impl Assumption {
    /// Each assumption, by its name on the command line.
    pub const ALL: [(&str, Assumption); 4] = [
        ("group-commit", Assumption::GroupCommit),
        ("lock", Assumption::Lock),
        ("independent", Assumption::Independent),
        ("pool", Assumption::Pool),
    ];
}

/// The files that the builder has kept a name or an assumption for.
#[derive(Default)]
pub(crate) struct NamedFiles {
    pub paths: HashMap<FileId, Bytes>,
    pub assumed: HashMap<FileId, Assumption>,
}

impl NamedFiles {
    pub const MOST_PATHS: usize = 4096;
}

/// What a trace shows of its threads' patterns.
#[derive(Default)]
pub struct Inference {
    /// The reading that fits the trace best.
    pub likely: Reading,
    /// The others that it allows.
    pub others: Vec<Reading>,
    /// The most synced file that they differ about, if that has a name.
    pub open_file: Option<Bytes>,
    /// The names of the patterns in the likely reading.
    pub found: Vec<&'static str>,
}

/// One way to take the threads' waits. The default is the recorded order.
#[derive(Clone, Default)]
pub struct Reading {
    /// By replay thread; empty for the recorded order.
    pub(crate) threads: Vec<Part>,
    /// The futexes that are locks, whose waits say nothing about other storage.
    pub(crate) mutexes: HashSet<u64>,
    /// The semaphore that calls of a class need, by their file or by their thread's role.
    pub(crate) locks: HashMap<(Scope, CallClass), usize>,
    /// How many threads each semaphore lets through before anything is given to it.
    pub(crate) semaphores: Vec<u64>,
    /// The files whose syncs are shared, and their places in `logs`.
    pub(crate) log_of: HashMap<FileId, usize>,
    pub(crate) logs: Vec<Log>,
    pub(crate) pools: Vec<Pool>,
    /// By a parent that keeps several children running, the semaphore that has a place for each.
    pub(crate) child_pools: HashMap<ProcessId, usize>,
    /// Present if untraced clients drive the program.
    pub clients: Option<Clients>,
}

/// What a lock covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Scope {
    File(FileId),
    Role(usize),
}

/// One thread's part in the patterns.
#[derive(Clone, Copy, Default)]
pub(crate) struct Part {
    pub role: usize,
    /// Whether its waits for threads of its own role were only contention.
    pub contends: bool,
    /// Its channel to the event loop that it exchanges messages with.
    pub channel: Option<Channel>,
    /// Whether it answers untraced clients.
    pub serves: bool,
    /// Its place in the reading's pools.
    pub pool: Option<usize>,
}

/// The messages between an event loop and threads of one role, as two semaphores.
#[derive(Clone, Copy)]
pub(crate) struct Channel {
    pub event_loop: usize,
    pub to_loop: usize,
    pub from_loop: usize,
}

/// A file whose syncs are shared.
#[derive(Clone)]
pub(crate) struct Log {
    /// The roles whose threads wait for it.
    pub roles: Vec<usize>,
    pub syncer: Syncer,
}

/// Who makes a log's syncs.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Syncer {
    /// Any of the threads that need one.
    Leader,
    /// One thread, for the others. In the recording each sync served this many commits.
    Writer { commits_per_sync: f64 },
    /// An event loop, before it answers the requests that it has read.
    EventLoop,
}

/// Threads that take their jobs from one queue.
#[derive(Clone, PartialEq)]
pub(crate) struct Pool {
    pub threads: Vec<usize>,
    pub backlog: survey::Backlog,
}

/// The untraced clients of a server.
#[derive(Clone, Copy, Debug, Default)]
pub struct Clients {
    /// The replies that they got.
    pub replies: u64,
    /// How long after the start they had got [`Clients::milestone`] of them.
    pub milestone_at: Nanos,
    /// How long a client takes to answer a reply with its next request, if it has one ready.
    pub(crate) turnaround: Nanos,
}

impl Clients {
    /// The count of replies at which a run's pace is measured. The last tenth is left out, since
    /// under overload some connections have run out of requests by then.
    pub fn milestone(&self) -> u64 {
        self.replies - self.replies / 10
    }
}

impl Reading {
    /// How many more threads' worth of progress counters a run needs.
    pub fn shared_counters(&self) -> usize {
        self.semaphores.len() + self.logs.len()
    }
}

impl Graph {
    /// Infers the patterns, but for those that are named in `without`.
    pub fn infer(&self, without: &[&str]) -> io::Result<Inference> {
        if !self.has_waits || self.threads.len() <= 2 && !self.has_requests {
            return Ok(Inference::default());
        }
        let census = census::Census::take(self)?;
        let roles = roles::assign(self, &census);
        let survey = survey::Survey::take(self, &census, &roles)?;
        Ok(decide::Evidence { graph: self, census, roles, survey, without }.decide())
    }
}
