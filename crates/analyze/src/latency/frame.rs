//! Who did what in one interval, and the ways to group that.

use super::{SlowCall, container_label};
use crate::{Access, Class, Histogram, Op, Totals};
use iotape_model::{Bytes, Device, Mount, Nanos, Pid};
use std::collections::BTreeMap;
use std::sync::Arc;

/// What some calls and page faults on storage, or some block requests, add up to.
#[derive(Clone, Debug, Default)]
pub struct Usage {
    /// The sums, as `stats` has them. A block request counts as a call.
    pub totals: Totals,
    /// The nanoseconds that each call, request or major fault took.
    pub latency: Histogram,
    /// The calls that hang at the interval's end. They are in no other figure yet.
    pub hanging: u64,
}

impl Usage {
    #[inline]
    pub(super) fn add(&mut self, access: &Access) {
        self.totals.add(&Access {
            is_request: false,
            counted: access.counted || access.is_request,
            ..*access
        });
        let is_minor_fault = access.class == Class::Fault && access.cached != Some(false);
        if let Some(busy) = access.busy().filter(|_| !is_minor_fault) {
            self.latency.record((busy.end - busy.start).0);
        }
    }

    /// Adds other calls.
    pub fn merge(&mut self, other: &Usage) {
        self.totals.merge(&other.totals);
        self.latency.merge(&other.latency);
        self.hanging += other.hanging;
    }

    /// The time that `percent` of them did not exceed.
    pub fn percentile(&self, percent: f64) -> Option<Nanos> {
        self.latency.percentile(percent).map(Nanos)
    }
}

/// A process under one name and in one cgroup. The sum of lesser ones has the id 0.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Process {
    /// Its id.
    pub pid: Pid,
    /// The name of its first thread.
    pub name: Option<Bytes>,
    /// Its cgroup.
    pub cgroup: Option<Bytes>,
}

/// What a row stands for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    /// A process.
    Process(Process),
    /// A container, a service or a cgroup, by its [`container_label`].
    Container(Bytes),
    /// A file; absent for the sum of lesser ones.
    File(Option<Bytes>),
    /// The calls on a file system, if the trace shows which.
    FileSystem(Option<Device>),
    /// The requests of a block device.
    Requests(Bytes),
    /// An operation; absent for the few calls that belong to none.
    Op(Option<Op>),
}

/// A kind of [`Subject`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grouping {
    /// By process.
    Process,
    /// By container.
    Container,
    /// By file.
    File,
    /// Calls by file system, and block requests by device.
    Device,
    /// By operation.
    Op,
}

/// What one process did to one file with one operation.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Place {
    pub process: Process,
    pub path: Option<Bytes>,
    pub op: Option<Op>,
    pub device: Option<Device>,
}

impl Place {
    fn subject(&self, grouping: Grouping) -> Subject {
        match grouping {
            Grouping::Process => Subject::Process(self.process.clone()),
            Grouping::Container => {
                Subject::Container(container_label(self.process.cgroup.as_ref()))
            }
            Grouping::File => Subject::File(self.path.clone()),
            Grouping::Device => Subject::FileSystem(self.device),
            Grouping::Op => Subject::Op(self.op),
        }
    }

    fn is_within(&self, subject: &Subject) -> bool {
        match subject {
            Subject::Process(process) => self.process == *process,
            Subject::Container(_) => self.subject(Grouping::Container) == *subject,
            Subject::File(path) => self.path == *path,
            Subject::FileSystem(device) => self.device == *device,
            Subject::Requests(_) => false,
            Subject::Op(op) => self.op == *op,
        }
    }
}

/// One interval. A call belongs to the interval in which it ends.
#[derive(Debug, Default)]
pub struct Frame {
    /// Its start, since the trace's.
    pub start: Nanos,
    /// Its length.
    pub length: Nanos,
    /// The events that were dropped in it.
    pub lost: u64,
    /// The calls on storage that hang at its end, the longest first.
    pub hanging: Vec<SlowCall>,
    /// Where each file system is mounted.
    pub mounts: Arc<BTreeMap<Device, Mount>>,
    pub(super) calls: Vec<(Place, Usage)>,
    pub(super) requests: BTreeMap<(Bytes, Option<Op>), Usage>,
}

impl Frame {
    /// The sum of all its calls and page faults.
    pub fn total(&self) -> Usage {
        let mut total = Usage::default();
        self.calls.iter().for_each(|(_, usage)| total.merge(usage));
        total
    }

    /// The sums for each subject of one kind, of what belongs to all the subjects `within`.
    pub fn rows(&self, grouping: Grouping, within: &[Subject]) -> Vec<(Subject, Usage)> {
        let mut rows: BTreeMap<Subject, Usage> = BTreeMap::new();
        for (place, usage) in &self.calls {
            if within.iter().all(|subject| place.is_within(subject)) {
                rows.entry(place.subject(grouping)).or_default().merge(usage);
            }
        }
        for ((device, op), usage) in &self.requests {
            let subject = match (grouping, within) {
                (Grouping::Device, []) => Subject::Requests(device.clone()),
                (Grouping::Op, [Subject::Requests(chosen)]) if chosen == device => Subject::Op(*op),
                _ => continue,
            };
            rows.entry(subject).or_default().merge(usage);
        }
        rows.into_iter().collect()
    }

    /// About how much memory it holds.
    pub fn bytes(&self) -> usize {
        let of_call = |(place, usage): &(Place, Usage)| {
            let path = place.path.as_ref().map_or(0, |path| path.len());
            size_of::<(Place, Usage)>() + path + usage.latency.bytes()
        };
        size_of::<Frame>()
            + self.calls.iter().map(of_call).sum::<usize>()
            + self.requests.values().map(|usage| usage.latency.bytes()).sum::<usize>()
            + self.hanging.len() * size_of::<SlowCall>()
    }
}
