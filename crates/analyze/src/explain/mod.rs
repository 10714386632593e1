//! Why a call was slow: the block requests and dentry lookups that it waited for.
//!
//! An [`Explainer`] takes a trace's operations. It links each call on storage to block requests,
//! splits the time of the slowest calls into [`Parts`], and says whose bytes each request carried
//! ([`Traffic`]). Every link says whether it is observed or inferred.

mod extents;
mod linker;
mod parts;

pub use parts::Parts;

use crate::Activity;
use foldhash::HashMap;
use iotape_model::{
    BlockOp, Bytes, CallOp, Device, Header, Interface, LookupResult, Nanos, Operation, Sector,
    ThreadId, Tid,
};
use linker::Linker;
use std::collections::BTreeMap;
use std::ops::Range;

/// The most links or missed lookups that one [`Explanation`] lists.
const LISTED: usize = 16;
/// The most missed lookups or waits for a CPU that are held for a thread's next call.
const HELD: usize = 4096;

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

/// One slow call, taken apart.
#[derive(Clone, Debug)]
pub struct Explanation {
    /// The calling thread.
    pub tid: Tid,
    /// When the call ran.
    pub during: Range<Nanos>,
    /// Where its time went.
    pub parts: Parts,
    /// The number of requests that it waited for.
    pub link_count: usize,
    /// The longest of them, in the order in which they were queued.
    pub links: Vec<Link>,
    /// The number of lookups that missed.
    pub miss_count: usize,
    /// The first of them.
    pub misses: Vec<Miss>,
}

/// What a thread went through since its last call.
#[derive(Default)]
struct Delays {
    misses: Vec<Miss>,
    runnable: Vec<Range<Nanos>>,
}

/// Explains the calls of one trace.
pub struct Explainer {
    active: bool,
    linker: Linker,
    delays: HashMap<ThreadId, Delays>,
    links: Vec<Link>,
    kept: usize,
    slowest: BTreeMap<(Nanos, u64), Explanation>,
}

impl Explainer {
    /// An explainer that keeps the `kept` slowest calls.
    pub fn new(header: &Header, kept: usize) -> Explainer {
        Explainer {
            active: header.layers.block || header.layers.lookups,
            linker: Linker::default(),
            delays: HashMap::default(),
            links: Vec::new(),
            kept,
            slowest: BTreeMap::new(),
        }
    }

    /// Takes the next operation. For a call, it gives the requests that the call waited for.
    /// `sink` gets each request's bytes once, some time after the request.
    #[inline]
    pub fn push(&mut self, operation: &Operation, sink: &mut impl FnMut(Traffic)) -> &[Link] {
        self.links.clear();
        if self.active {
            self.take(operation, sink);
        }
        &self.links
    }

    /// Gives `sink` the traffic that was held back, and returns the slowest calls, slowest first.
    pub fn finish(mut self, sink: &mut impl FnMut(Traffic)) -> Vec<Explanation> {
        self.linker.settle(0, sink);
        self.slowest.into_values().rev().collect()
    }

    fn take(&mut self, operation: &Operation, sink: &mut impl FnMut(Traffic)) {
        match *operation {
            Operation::Call(op) => self.call(op),
            Operation::Request(request) => {
                self.linker.request(request);
                self.linker.settle(linker::WINDOW, sink);
            }
            Operation::Fault { thread, time, file: Some(file), fault } => {
                self.linker.fault(
                    thread.tid,
                    file,
                    time - fault.duration.unwrap_or_default()..time,
                );
            }
            Operation::Lookup { thread, time, lookup } if lookup.result == LookupResult::Miss => {
                let misses = &mut self.delays.entry(thread.id).or_default().misses;
                if misses.len() < HELD {
                    let during = time - lookup.duration.unwrap_or_default()..time;
                    misses.push(Miss { name: lookup.name.clone(), during });
                }
            }
            Operation::Wait { thread, time, wait, .. } => {
                let runnable = &mut self.delays.entry(thread.id).or_default().runnable;
                if runnable.len() == HELD {
                    runnable.drain(..HELD / 2);
                }
                runnable.push(time - wait.runnable..time);
            }
            Operation::Exit { thread, .. } => {
                self.delays.remove(&thread.id);
                self.linker.forget(thread.tid);
            }
            _ => {}
        }
    }

    fn call(&mut self, op: &CallOp) {
        // An async request does not hold up its thread, so the thread's delays are not its own.
        let blocking = op.interface == Interface::Call;
        let delays = blocking.then(|| self.delays.remove(&op.thread.id)).flatten();
        if !Activity::of(op).is_storage() {
            return;
        }
        self.linker.call(op, &mut self.links);
        let rank = (op.finish - op.start, op.serial);
        if self.slowest.len() == self.kept {
            if self.slowest.first_key_value().is_none_or(|(least, _)| rank.0 <= least.0) {
                return;
            }
            self.slowest.pop_first();
        }
        self.slowest.insert(rank, explain(op, &self.links, delays.unwrap_or_default()));
    }
}

/// The links, with the pieces of each merged request as one.
fn joined(links: &[Link]) -> Vec<Link> {
    let request =
        |link: &Link| (link.device, link.op, link.issued, link.completed, link.role, link.evidence);
    let join = |pieces: &[Link]| {
        pieces[1..].iter().fold(pieces[0], |whole, piece| Link {
            sector: whole.sector.min(piece.sector),
            bytes: whole.bytes + piece.bytes,
            queued: whole.queued.min(piece.queued),
            ..whole
        })
    };
    links.chunk_by(|a, b| request(a) == request(b)).map(join).collect()
}

fn explain(op: &CallOp, links: &[Link], mut delays: Delays) -> Explanation {
    let during = op.start..op.finish;
    let parts = Parts::of(&during, links, &delays.misses, &delays.runnable);
    let mut listed = joined(links);
    let link_count = listed.len();
    listed.sort_by_key(|link| std::cmp::Reverse(link.completed - link.queued));
    listed.truncate(LISTED);
    listed.shrink_to_fit();
    listed.sort_by_key(|link| link.queued);
    let miss_count = delays.misses.len();
    delays.misses.truncate(LISTED);
    Explanation {
        tid: op.thread.tid,
        during,
        parts,
        link_count,
        links: listed,
        miss_count,
        misses: delays.misses,
    }
}
