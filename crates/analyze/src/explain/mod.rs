//! Why a call was slow: what the kernel had it wait for, its block requests, and its neighbours.
//!
//! An [`Explainer`] takes a trace's operations. It links each call on storage to block requests,
//! and says whose bytes each request carried ([`Traffic`]). Every link says whether it is observed
//! or inferred. Each of the slowest calls gets an [`Explanation`], with its time in [`Parts`] and
//! its [`Competitor`]s. [`Group`] and [`sentence`] sum those up for every view.

mod delays;
mod explanation;
mod extents;
mod files;
mod linker;
mod neighbours;
mod overview;
mod parts;
mod processes;

pub use explanation::{Explanation, Place};
pub use linker::is_journal_thread;
pub use neighbours::{Competitor, Neighbour, Program};
pub use overview::{Culprit, Group, OVERVIEW_CALLS, sentence};
pub use parts::{Parts, Stretch};

use crate::Activity;
use delays::{Delays, ThreadDelays};
use foldhash::HashMap;
use iotape_model::{
    BlockOp, Bytes, CallOp, Device, Header, Holder, Interface, LookupResult, Nanos, Operation, Pid,
    Scope, Sector, ThreadId, Window,
};
use linker::{Linker, Piece};
use neighbours::Neighbours;
use parts::{Ending, Known};
use std::collections::BTreeMap;
use std::ops::Range;

/// How a link between a call and a request is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Evidence {
    /// The calling thread queued the request during the call, or it carries the file's pages.
    Observed,
    /// The request fits the call by its time, device and kind.
    Inferred,
}

/// What a request did for a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    /// It carried a file's contents.
    Data,
    /// It carried the file system's own records.
    Metadata,
    /// It wrote the file system's journal.
    Journal,
    /// It emptied the device's cache.
    Flush,
}

impl Role {
    /// Its name in output.
    pub fn name(self) -> &'static str {
        match self {
            Role::Data => "data",
            Role::Metadata => "metadata",
            Role::Journal => "journal",
            Role::Flush => "flush",
        }
    }
}

/// A block request, or one thread's piece of a merged one, that a call waited for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link {
    /// The device.
    pub device: Device,
    /// What was asked of it.
    pub op: BlockOp,
    /// What that did for the call.
    pub role: Role,
    /// How the link is known.
    pub evidence: Evidence,
    /// The first sector.
    pub sector: Sector,
    /// The length.
    pub bytes: u64,
    /// When it was queued.
    pub queued: Nanos,
    /// When it went to the driver; when it was queued, if the trace does not show that.
    pub issued: Nanos,
    /// When it was done.
    pub completed: Nanos,
}

/// Bytes that reached a device, and the file that they were for.
#[derive(Clone, Copy, Debug)]
pub struct Traffic<'a> {
    /// The file and how that is known; `None` for what cannot be attributed.
    pub owner: Option<(&'a Bytes, Evidence)>,
    /// The device.
    pub device: Device,
    /// Whether they were written.
    pub write: bool,
    /// What they were.
    pub role: Role,
    /// When they were queued.
    pub time: Nanos,
    /// How many.
    pub bytes: u64,
}

/// A lookup that the dentry cache could not answer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Miss {
    /// The name, with the rest of the path after it.
    pub name: Bytes,
    /// When the file system worked on it.
    pub during: Range<Nanos>,
}

/// Explains the calls of one trace.
pub struct Explainer {
    /// Whether the trace has requests that its calls can be linked to.
    links_requests: bool,
    has_waits: bool,
    linker: Linker,
    delays: ThreadDelays,
    neighbours: Neighbours,
    links: Vec<Link>,
    explained: usize,
    slowest: BTreeMap<(Nanos, u64), Explanation>,
    /// The time that a call must exceed to be among the slowest, once there are enough of those.
    least: Option<Nanos>,
    /// The selected calls on storage that have been reported as still running, and their devices.
    unfinished: HashMap<ThreadId, (Explanation, Option<Vec<Device>>)>,
}

impl Explainer {
    /// An explainer that keeps the `explained` slowest calls.
    pub fn new(header: &Header, explained: usize) -> Explainer {
        let mut linker = Linker::default();
        header.devices.iter().for_each(|info| linker.files.learn(info.device, info.device));
        Explainer {
            links_requests: header.layers.block && !header.origin.sees_only_requests(),
            has_waits: header.layers.waits,
            linker,
            delays: ThreadDelays::default(),
            neighbours: Neighbours::default(),
            links: Vec::new(),
            explained,
            slowest: BTreeMap::new(),
            least: None,
            unfinished: HashMap::default(),
        }
    }

    /// Whether the trace that has this header can say anything of where a call's time went.
    pub fn has_evidence(header: &Header) -> bool {
        let layers = header.layers;
        layers.waits || layers.lookups || layers.block && !header.origin.sees_only_requests()
    }

    /// The same explainer, for a selection that has this window.
    pub fn within(mut self, window: Window) -> Explainer {
        self.linker.selected = window;
        self
    }

    /// Whether it has anything to do.
    pub(crate) fn is_active(&self) -> bool {
        self.links_requests || self.explained > 0
    }

    /// Whether calls can have links.
    #[inline]
    pub(crate) fn links_requests(&self) -> bool {
        self.links_requests
    }

    /// Takes the next operation. For a call, it gives the requests that the call waited for.
    /// `sink` gets each request's bytes once, some time after the request.
    #[inline]
    pub fn push(&mut self, operation: &Operation, sink: &mut impl FnMut(Traffic)) -> &[Link] {
        self.push_scoped(operation, Scope::Selected, sink);
        &self.links
    }

    /// Takes the next operation, selected or not. Only selected calls are explained, but by all
    /// that the trace has, and `sink` gets only the bytes that belong to what is selected.
    #[inline(always)]
    pub(crate) fn push_scoped(
        &mut self,
        operation: &Operation,
        scope: Scope,
        sink: &mut impl FnMut(Traffic),
    ) {
        self.links.clear();
        match *operation {
            Operation::Call(op) if !self.links_requests && !self.is_slow(op) => self.returned(op),
            _ if self.is_active() => self.take(operation, scope == Scope::Selected, sink),
            _ => {}
        }
    }

    /// Whether the page cache served the latest operation, a read, if its links show that.
    pub(crate) fn was_cached(&self, op: &CallOp) -> Option<bool> {
        if self.links.iter().any(|link| link.op == BlockOp::Read) {
            return Some(false);
        }
        let is_traced = op.read.is_some_and(|read| self.linker.files.is_traced(read.file));
        // A kernel worker may have made an async read's requests.
        (is_traced && op.interface == Interface::Call).then_some(true)
    }

    /// The requests that the latest operation waited for.
    pub(crate) fn links(&self) -> &[Link] {
        &self.links
    }

    /// The programs that selected calls have waited behind, the worst first, once the trace has ended.
    pub(crate) fn neighbours(&mut self, name_of: impl Fn(Device) -> Bytes) -> Vec<Neighbour> {
        self.explain_unfinished();
        self.neighbours.blamed(name_of)
    }

    /// Gives `sink` the traffic that was held back, and returns the slowest calls, slowest first.
    pub fn finish(mut self, sink: &mut impl FnMut(Traffic)) -> Vec<Explanation> {
        self.explain_unfinished();
        self.linker.settle(0, sink);
        self.slowest.into_values().rev().take(self.explained).collect()
    }

    fn explain_unfinished(&mut self) {
        let none = Delays::default();
        for (thread, (mut call, devices)) in std::mem::take(&mut self.unfinished) {
            let (during, delays) = (&call.during.clone(), self.delays.get(thread).unwrap_or(&none));
            let known = Known {
                during,
                links: &[],
                delays,
                has_waits: self.has_waits,
                is_unfinished: true,
            };
            let split = known.split(|_| None);
            call.parts = split.parts;
            if call.parts.on_device() > Nanos::ZERO {
                self.neighbours.compete(&mut call, self.linker.completed(&devices, during));
                self.neighbours.blame(&call);
            }
            call.list(split, &[], delays);
            // No finished call has such a serial number.
            self.slowest.insert((call.duration(), u64::MAX - thread.0), call);
        }
    }

    #[inline(never)]
    fn take(&mut self, operation: &Operation, kept: bool, sink: &mut impl FnMut(Traffic)) {
        match *operation {
            Operation::Call(op) => {
                self.call(op, kept);
                self.returned(op);
            }
            Operation::Request(request) if self.links_requests => {
                self.linker.request(request, kept);
                self.linker.settle(self.linker.capacity(), sink);
                if self.explained > 0 {
                    self.neighbours.request(request);
                }
            }
            Operation::Fault { thread, time, file: Some(file), fault } if self.links_requests => {
                let during = time - fault.duration.unwrap_or_default()..time;
                self.linker.fault(thread.tid, file, during, fault.write, kept);
            }
            Operation::Mount(mount) => self.linker.files.mount(mount),
            Operation::Exit { thread, last, time } => {
                self.delays.clear(thread.id);
                self.linker.forget(thread.tid);
                if last && self.explained > 0 {
                    self.neighbours.processes.end_traced(thread.pid, time);
                }
            }
            _ if self.explained > 0 => self.note(operation, kept),
            _ => {}
        }
    }

    /// Takes what only an explanation needs.
    fn note(&mut self, operation: &Operation, kept: bool) {
        let processes = &mut self.neighbours.processes;
        match *operation {
            Operation::Lookup { thread, time, lookup } if lookup.result == LookupResult::Miss => {
                let during = time - lookup.duration.unwrap_or_default()..time;
                self.delays.add_miss(thread.id, Miss { name: lookup.name.clone(), during });
            }
            Operation::Wait { thread, time, wait, .. } => {
                self.delays.add_wait(thread.id, time, wait)
            }
            Operation::KernelWait { thread, time, wait } => {
                self.delays.add_kernel_wait(thread.id, time, wait)
            }
            Operation::Pending(op) if kept && Activity::of(op) == Activity::Storage => {
                let call = Explanation { is_unfinished: true, ..self.unexplained(op) };
                self.unfinished.insert(op.thread.id, (call, self.linker.devices_of(op, &[])));
            }
            Operation::Spawn { thread, .. } => {
                processes.start_traced(thread.pid);
                if thread.tid.0 == thread.pid.0 {
                    processes.entry(thread.pid).name = thread.name.clone();
                }
            }
            // The first thread's name is the process's, and no process has another thread's id.
            Operation::Name(tid, name) => processes.entry(Pid(tid.0)).name = Some(name.clone()),
            Operation::Cgroup(pid, path) => processes.entry(pid).cgroup = Some(path.clone()),
            _ => {}
        }
    }

    #[inline(always)]
    fn is_slow(&self, op: &CallOp) -> bool {
        self.explained > 0 && self.least.is_none_or(|least| op.finish - op.start > least)
    }

    #[inline(always)]
    fn returned(&mut self, op: &CallOp) {
        // An async request does not hold up its thread, so the thread's delays are not its own.
        if op.interface == Interface::Call {
            self.delays.clear(op.thread.id);
            if !self.unfinished.is_empty() {
                self.unfinished.remove(&op.thread.id);
            }
        }
    }

    fn unexplained(&self, op: &CallOp) -> Explanation {
        let is_first = op.thread.tid.0 == op.thread.pid.0;
        let process = self.neighbours.processes.get(op.thread.pid).filter(|_| !is_first);
        Explanation::of(op, process.and_then(|process| process.name.clone()))
    }

    fn call(&mut self, op: &CallOp, kept: bool) {
        let is_storage = Activity::of(op).is_storage();
        let mut sides = [op.read, op.write].into_iter().flatten();
        if !is_storage && !sides.any(|side| side.file.kind.is_storage()) {
            return;
        }
        if self.links_requests {
            self.linker.call(op, kept, &mut self.links);
        }
        let may_compete =
            self.explained > 0 && self.neighbours.may_compete(op.thread.pid, op.start);
        if !kept || !(self.is_slow(op) || may_compete) {
            return;
        }
        let (none, blocks) = (Delays::default(), op.interface == Interface::Call);
        let delays = self.delays.get(op.thread.id).filter(|_| blocks).unwrap_or(&none);
        let (during, has_waits) = (op.start..op.finish, self.has_waits && blocks);
        // A copy to a pipe or a socket lasts as long as its peer likes, which is no fault of storage.
        let waits_for_storage = match has_waits {
            true => delays.on_storage_since(op.start).0 >= (op.finish - op.start).0 / 2,
            false => !self.links.is_empty(),
        };
        let never_slept = has_waits && delays.off_cpu.is_empty();
        if !is_storage && !waits_for_storage || never_slept && !self.is_slow(op) {
            return;
        }
        let devices = self.linker.devices_of(op, &self.links);
        let known =
            Known { during: &during, links: &self.links, delays, has_waits, is_unfinished: false };
        let split =
            known.split(|sleep| self.ending(op, self.linker.last_completed(&devices, sleep)?));
        let mut call = Explanation { parts: split.parts, ..self.unexplained(op) };
        if may_compete && call.parts.on_device() > Nanos::ZERO {
            self.neighbours.compete(&mut call, self.linker.completed(&devices, &during));
            self.neighbours.blame(&call);
        }
        if self.is_slow(op) {
            call.list(split, &self.links, delays);
            self.slowest.insert((call.duration(), op.serial), call);
            if self.slowest.len() > self.explained {
                self.slowest.pop_first();
            }
            let least = self.slowest.first_key_value().map(|((time, _), _)| *time);
            self.least = least.filter(|_| self.slowest.len() == self.explained);
        }
    }

    /// What it says of a sleep in this call that `piece` was the last to complete in it.
    fn ending(&self, op: &CallOp, piece: &Piece) -> Option<Ending> {
        if piece.throttled {
            return Some(Ending::Throttled(piece.link.queued));
        }
        let (_, inode) = op.read?.file.inode?;
        let is_anothers = piece.tid != op.thread.tid && piece.link.op == BlockOp::Read;
        let pid = piece.process.filter(|_| is_anothers && piece.inode == Some(inode))?;
        let name = self.neighbours.processes.get(pid)?.name.clone()?;
        Some(Ending::ReadBy(Holder { tid: piece.tid, pid, name }))
    }
}
