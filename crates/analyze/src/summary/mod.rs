//! The summary of a trace: which files, calls and processes took the time.

mod busy;
mod calls;
mod collect;
mod files;
mod relay;

pub use collect::Summarizer;

use crate::devices::DeviceSummary;
use crate::{Activity, Finding, Histogram};
use iotape_model::{Bytes, FileKind, Header, Health, Nanos, Pid};

/// What a trace adds up to. Lists are sorted by time, largest first.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Summary {
    /// What the trace says about itself.
    pub header: Header,
    /// How complete it was.
    pub health: Health,
    /// The time during which at least one call or request on storage was under way.
    pub storage_busy: Nanos,
    /// The calls by what their time went to; activities without a call are left out.
    pub activities: Vec<(Activity, Tally)>,
    /// The calls by name.
    pub calls: Vec<CallSummary>,
    /// One entry a path, without those that were only looked for in vain.
    pub files: Vec<FileSummary>,
    /// Pipes, sockets and other things without a path, by label.
    pub unnamed: Vec<FileSummary>,
    /// The calls that failed because a path does not exist.
    pub failed_lookups: Tally,
    /// The processes by program name.
    pub programs: Vec<ProgramSummary>,
    /// The block devices, if the trace has their requests.
    pub devices: Vec<DeviceSummary>,
    /// What cost time, and what to try.
    pub findings: Vec<Finding>,
}

/// A number of calls, and their summed time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// How many.
    pub count: u64,
    /// How long, where the trace has durations.
    pub time: Nanos,
}

impl Tally {
    /// Adds a call.
    #[inline]
    pub fn add(&mut self, time: Nanos) {
        self.count += 1;
        self.time += time;
    }

    /// Adds other calls.
    pub fn merge(&mut self, other: Tally) {
        self.count += other.count;
        self.time += other.time;
    }
}

/// The calls of one name.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CallSummary {
    /// The call's name; an async request's starts with `aio:` or `io_uring:`.
    pub name: Bytes,
    /// All of them.
    pub all: Tally,
    /// Those that failed.
    pub errors: u64,
    /// Those on storage.
    pub storage: Tally,
    /// Those on storage that failed.
    pub storage_errors: u64,
    /// The nanoseconds that each of those on storage took.
    pub latency: Histogram,
}

/// What was done to one path.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FileSummary {
    /// The path that the file had when it was opened or named.
    pub path: Bytes,
    /// What it is.
    pub kind: FileKind,
    /// Whether any call found it.
    pub(crate) found: bool,
    /// One more than the place of its habits among those that are watched; 0 if it is not.
    pub(crate) habits: u32,
    /// The calls on it that failed, up to `u32::MAX`.
    pub errors: u32,
    /// Reads that did not fail. A copy's time goes to one side only.
    pub reads: Tally,
    /// Writes that did not fail.
    pub writes: Tally,
    /// Syncs that did not fail.
    pub syncs: Tally,
    /// All other calls, but for waits for locks, whose time is left out.
    pub other: Tally,
    /// The bytes read.
    pub bytes_read: u64,
    /// The bytes written.
    pub bytes_written: u64,
    /// The longest call.
    pub slowest: Nanos,
    /// Page faults, if there were any.
    pub faults: Option<Box<Faults>>,
}

impl FileSummary {
    /// The time of all calls and faults.
    pub fn time(&self) -> Nanos {
        let faults = self.faults.as_ref().map_or(Nanos::ZERO, |faults| faults.all.time);
        self.reads.time + self.writes.time + self.syncs.time + self.other.time + faults
    }

    /// The number of calls.
    #[inline]
    pub fn calls(&self) -> u64 {
        self.reads.count + self.writes.count + self.syncs.count + self.other.count
    }
}

/// The page faults on a file's mappings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Faults {
    /// All of them.
    pub all: Tally,
    /// Those known to have waited for storage.
    pub major: u64,
    /// The bytes of the pages that were read.
    pub bytes_read: u64,
    /// The bytes of the pages that were written.
    pub bytes_written: u64,
}

/// What the processes of one name did on storage.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ProgramSummary {
    /// The name, as the kernel has it, if the trace does.
    pub name: Option<Bytes>,
    /// The first process of that name.
    pub pid: Pid,
    /// Their calls and requests on storage.
    pub storage: Tally,
    /// The bytes that they read from storage.
    pub bytes_read: u64,
    /// The bytes that they wrote to storage.
    pub bytes_written: u64,
}
