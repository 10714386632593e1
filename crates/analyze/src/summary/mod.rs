//! The summary of a trace: which files, calls and processes took the time.

mod calls;
mod collect;
mod directories;
mod files;
mod relay;
mod totals;
mod traffic;

pub use collect::Summarizer;
pub use directories::DirectorySummary;
pub use files::FileSummary;
pub use totals::{Faults, Totals};
pub(crate) use traffic::{DeviceBytes, FileTraffic};

use crate::devices::DeviceSummary;
use crate::explain::{self, Explainer, Explanation, Neighbour};
use crate::{Activity, Busy, Finding, Histogram};
use iotape_model::{Bytes, Header, Health, Nanos, Pid, Unit, Window};
use std::collections::BTreeSet;

/// What a trace adds up to. Lists are sorted by time, largest first.
///
/// Counts, bytes and times are of what starts inside the window. Busy time is clipped to it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Summary {
    /// What the trace says about itself.
    pub header: Header,
    /// How complete it was.
    pub health: Health,
    /// The time that was selected.
    pub window: Window,
    /// The calls and page faults on storage.
    pub totals: Totals,
    /// The time during which at least one of them was under way.
    pub storage_busy: Nanos,
    /// Where that time lies.
    pub busy: Busy,
    /// When at least one block request was under way, on any device.
    pub request_busy: Busy,
    /// What was already under way on storage when the window began.
    pub earlier: Option<Earlier>,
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
    /// The slowest calls taken apart: as many as were asked for, or as an overview needs.
    pub explanations: Vec<Explanation>,
    /// The programs that calls waited behind, the worst first.
    pub neighbours: Vec<Neighbour>,
    /// What cost time, and what to try.
    pub findings: Vec<Finding>,
}

impl Summary {
    /// One sentence on why the slowest calls were slow, if the trace tells. It is safe to print.
    pub fn why_slow(&self) -> Option<String> {
        explain::sentence(&self.explanations, &self.neighbours)
            .filter(|_| Explainer::has_evidence(&self.header))
    }

    /// The files, directories, links and block devices that existed and were used.
    pub fn storage_files(&self) -> impl Iterator<Item = &FileSummary> + Clone {
        self.files.iter().filter(|file| file.kind.is_storage())
    }

    /// The number of those, with each that was folded into a row for its directory.
    pub fn storage_file_count(&self) -> u64 {
        self.storage_files().map(|file| u64::from(file.paths)).sum()
    }

    /// The directories at which the time divides, each with everything under it.
    pub fn directories(&self) -> Vec<DirectorySummary> {
        directories::totals(self.storage_files())
    }
}

/// The calls and faults on storage that began before the window and ran on into it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Earlier {
    /// How many there were.
    pub calls: u64,
    /// The name of the longest.
    pub name: Bytes,
    /// Its file.
    pub path: Option<Bytes>,
    /// Its whole time.
    pub duration: Nanos,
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

/// What the processes of one name did on storage.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ProgramSummary {
    /// The name, as the kernel has it, if the trace does.
    pub name: Option<Bytes>,
    /// The first process of that name.
    pub pid: Pid,
    /// The first few of the cgroups that they ran in.
    pub cgroups: Vec<Bytes>,
    /// Their calls and page faults on storage.
    pub totals: Totals,
}

impl ProgramSummary {
    /// The containers and services of its `cgroups`.
    pub fn units(&self) -> BTreeSet<Unit> {
        self.cgroups.iter().filter_map(|cgroup| Unit::of(cgroup)).collect()
    }
}
