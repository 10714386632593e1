//! Measuring a trace's reads, writes and syncs.

use super::depth::Depths;
use super::sizes::Sizes;
use foldhash::HashMap;
use iotape_model::constants::{
    O_ACCMODE, O_DIRECT, O_DSYNC, O_RDONLY, O_SYNC, RWF_DSYNC, RWF_SYNC,
};
use iotape_model::{
    Action, BlockOp, BlockRequest, CallOp, Device, Field, FileId, FileKind, Interface, Operation,
    Sys, ThreadId, Transfer, block_flags,
};
use std::collections::BTreeMap;
use std::ops::Range;

const SYSTEM_DIRECTORIES: [&str; 6] = ["/usr/", "/lib/", "/lib64/", "/etc/", "/bin/", "/sbin/"];

/// What makes each write durable by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Durability {
    None,
    Data,
    All,
}

/// A way of doing I/O. One section of a job file can have only one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Method {
    pub interface: Interface,
    pub direct: bool,
    pub durability: Durability,
    /// Whether these are reads of the system's own files, as every program makes when it starts.
    pub is_system: bool,
}

/// The reads, or the writes, of one method.
#[derive(Clone, Default)]
pub struct Flow {
    pub sizes: Sizes,
    /// The requests that did not start where the one before had ended.
    pub random: u64,
    /// The reads that the page cache is known to have served.
    pub cached: u64,
    /// The summed lengths of the stretches of files that they lay in.
    pub extent: u64,
    pub fsyncs: u64,
    pub fdatasyncs: u64,
}

/// A method, and whether these are its writes.
pub type FlowKey = (Method, bool);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Place {
    File(FileId),
    Device(Device),
}

/// The reads, or the writes, of one file or device.
struct Cursor {
    end: u64,
    covered: Range<u64>,
    method: Method,
}

struct Request {
    place: Place,
    thread: Option<ThreadId>,
    key: FlowKey,
    offset: Option<u64>,
    bytes: u64,
}

/// The requests of one layer: calls, or the block layer.
pub struct Layer {
    pub flows: BTreeMap<FlowKey, Flow>,
    pub depths: Depths<FlowKey>,
    /// Syncs that follow no write of their own file, such as a directory's: fsyncs and fdatasyncs.
    pub stray_syncs: [u64; 2],
    cursors: HashMap<(Place, bool), Cursor>,
    /// Where each thread's last request ended, since several can go through one file side by side.
    threads: HashMap<(ThreadId, bool), (Place, u64)>,
}

impl Default for Layer {
    fn default() -> Layer {
        let (flows, stray_syncs, cursors, threads) = Default::default();
        Layer { flows, depths: Depths::new(), stray_syncs, cursors, threads }
    }
}

impl Layer {
    fn transfer(&mut self, Request { place, thread, key, offset, bytes }: Request) -> &mut Flow {
        let (method, write) = key;
        let last = self.cursors.get(&(place, write)).map(|cursor| cursor.end);
        let start = offset.or(last).unwrap_or(0);
        let end = start.saturating_add(bytes);
        let own_last = thread.and_then(|id| self.threads.insert((id, write), (place, end)));
        let new = Cursor { end, covered: start..start, method };
        let cursor = self.cursors.entry((place, write)).or_insert(new);
        let covered = cursor.covered.start.min(start)..cursor.covered.end.max(end);
        let growth = (cursor.covered.start - covered.start) + (covered.end - cursor.covered.end);
        *cursor = Cursor { end, covered, method };

        let flow = self.flows.entry(key).or_default();
        flow.sizes.add(bytes);
        flow.random += u64::from(last != Some(start) && own_last != Some((place, start)));
        flow.extent = flow.extent.saturating_add(growth);
        flow
    }

    fn sync(&mut self, place: Option<Place>, only_data: bool) {
        let written = place.and_then(|place| self.cursors.get(&(place, true)));
        match written.and_then(|cursor| self.flows.get_mut(&(cursor.method, true))) {
            Some(flow) if only_data => flow.fdatasyncs += 1,
            Some(flow) => flow.fsyncs += 1,
            None => self.stray_syncs[usize::from(only_data)] += 1,
        }
    }
}

/// Takes a trace's operations, and keeps what a job file needs of them.
#[derive(Default)]
pub struct Mix {
    pub(super) calls: Layer,
    /// Only for a trace without calls. In any other they are the same I/O over again.
    pub(super) requests: Layer,
    /// Those that went to no driver: all of a published set's, or the copies on a stacked device.
    pub(super) unissued: Layer,
    /// The faults that read storage or wrote to a file.
    pub(super) faults: u64,
    pub(super) discards: u64,
}

impl Mix {
    /// Takes the next operation.
    pub fn add(&mut self, operation: &Operation) {
        match *operation {
            Operation::Call(op) if op.call.outcome.value().is_some() => self.add_call(op),
            Operation::Request(request) if request.error == 0 => self.add_request(request),
            Operation::Fault { fault, .. } => {
                self.faults += u64::from(fault.write || fault.major == Some(true));
            }
            Operation::Forget(file) => {
                for write in [false, true] {
                    self.calls.cursors.remove(&(Place::File(file), write));
                }
            }
            Operation::Exit { thread, .. } => {
                for write in [false, true] {
                    self.calls.threads.remove(&(thread.id, write));
                }
            }
            _ => {}
        }
    }

    fn add_call(&mut self, op: &CallOp) {
        // This one only starts writeback, and makes nothing durable.
        if op.call.action() == Action::Sync && op.call.sys != Sys::SyncFileRange {
            let place = op.first.open.map(|open| Place::File(open.file));
            self.calls.sync(place, op.call.sys == Sys::Fdatasync);
            self.calls.depths.add(op.start..op.finish, None, 0);
        }
        let is_on_storage = |moved: &Transfer| {
            moved.bytes > 0 && matches!(moved.file.kind, FileKind::Regular | FileKind::BlockDevice)
        };
        let mut during = op.start..op.finish;
        for (moved, write) in [(op.read, false), (op.write, true)] {
            let Some(moved) = moved.filter(is_on_storage) else { continue };
            let key = (method_of(op, &moved, write), write);
            let (place, thread) = (Place::File(moved.file.file), Some(op.thread.id));
            let request = Request { place, thread, key, offset: moved.offset, bytes: moved.bytes };
            let was_cached = !write && !key.0.direct && op.call.get(Field::Fetched) == Some(0);
            self.calls.transfer(request).cached += u64::from(was_cached);
            let unreaped = op.call.unsigned(Field::Unreaped).unwrap_or(0);
            self.calls.depths.add(during.clone(), Some(key), unreaped);
            // A copy's two sides are not in flight together.
            during.start = during.end;
        }
    }

    fn add_request(&mut self, request: &BlockRequest) {
        let place = Place::Device(request.device);
        let layer = if request.issued.is_some() { &mut self.requests } else { &mut self.unissued };
        self.discards += u64::from(request.op == BlockOp::Discard);
        if request.op == BlockOp::Flush {
            layer.sync(Some(place), true);
        }
        if request.bytes == 0 || !matches!(request.op, BlockOp::Read | BlockOp::Write) {
            return;
        }
        let write = request.op == BlockOp::Write;
        let is_forced = write && request.flags & block_flags::FUA != 0;
        let durability = if is_forced { Durability::Data } else { Durability::None };
        let key = (
            Method { interface: Interface::Aio, direct: true, durability, is_system: false },
            write,
        );
        let offset = Some(request.sector.0.saturating_mul(512));
        layer.transfer(Request { place, thread: None, key, offset, bytes: request.bytes });
        let start = request.start();
        layer.depths.add(start..request.completed.unwrap_or(start), Some(key), 0);
    }
}

fn method_of(op: &CallOp, moved: &Transfer, write: bool) -> Method {
    let (flags, own) = (moved.file.flags.unwrap_or(0), op.call.write_flags());
    let durability = match write {
        true if flags & O_SYNC == O_SYNC || own & RWF_SYNC != 0 => Durability::All,
        true if flags & O_DSYNC != 0 || own & RWF_DSYNC != 0 => Durability::Data,
        _ => Durability::None,
    };
    let direct = flags & O_DIRECT != 0;
    let is_in = |directory: &&str| moved.file.path.starts_with(directory.as_bytes());
    let only_reads = flags & O_ACCMODE == O_RDONLY && !write && !direct;
    let is_system = only_reads && SYSTEM_DIRECTORIES.iter().any(is_in);
    Method { interface: op.interface, direct, durability, is_system }
}
