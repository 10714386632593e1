//! Totals for each block device, from its requests.

mod sizes;
mod summary;

pub use summary::{DeviceOp, DeviceProcess, DeviceSummary, Spread, Stage};

use crate::{Class, Histogram};
use foldhash::HashMap;
use iotape_model::{BlockRequest, Bytes, Device, DeviceInfo, Header, Nanos, Queued};
use sizes::Sizes;
use std::cmp::Reverse;
use std::collections::BTreeMap;

const OPS: [&str; 5] = ["read", "write", "flush", "discard", "other"];
const READ: usize = 0;
const WRITE: usize = 1;
const FLUSH: usize = 2;
const DISCARD: usize = 3;

/// With more processes than this on a device, the half that moved least are summed by name.
const PROCESSES: usize = 4096;
/// The most names that such sums have. Those of further names are summed without one.
const NAMES: usize = 256;

const STAGES: [(&str, &str); 6] = [
    ("q2g", "queued, until given a request"),
    ("g2i", "then until in the scheduler"),
    ("i2d", "in the scheduler, until issued"),
    ("q2d", "all the wait before the device"),
    ("d2c", "at the device, until complete"),
    ("q2c", "in all, from queued to complete"),
];

/// A process's part in a block request.
#[derive(Clone, Copy, Debug)]
pub struct Share<'a> {
    /// The process, or the thread if the trace does not give its process. It is absent if the
    /// request's queueing is not in the trace.
    pub pid: Option<u32>,
    /// The name of the thread that queued the piece.
    pub name: Option<&'a Bytes>,
    /// 1 for the process that queued the first piece, and 0 for the others.
    pub count: u64,
    /// The bytes that it queued.
    pub bytes: u64,
    by_leader: bool,
}

/// Shares a request out. Its count and latency go to the process that queued its first piece, and
/// each piece's bytes to the process that queued that piece.
#[inline]
pub fn shares<'a>(request: &'a BlockRequest) -> impl Iterator<Item = Share<'a>> {
    let share = |part: Option<&'a Queued>, count, bytes| Share {
        pid: part.map(|part| part.pid.map_or(part.tid.0, |pid| pid.0)),
        name: part.and_then(|part| part.name.as_ref()),
        count,
        bytes,
        by_leader: part.is_some_and(|part| part.pid.is_none_or(|pid| pid.0 == part.tid.0)),
    };
    let merged = request.parts.iter().skip(1);
    let claimed: u64 = merged.clone().map(|part| u64::from(part.bytes)).sum();
    let first = share(request.parts.first(), 1, request.bytes.saturating_sub(claimed));
    std::iter::once(first).chain(merged.map(move |part| share(Some(part), 0, part.bytes.into())))
}

/// Adds up requests by device.
pub struct Devices {
    known: Vec<DeviceInfo>,
    totals: BTreeMap<Device, Totals>,
}

impl Devices {
    /// No requests yet.
    pub fn new(header: &Header) -> Devices {
        Devices { known: header.devices.clone(), totals: BTreeMap::new() }
    }

    /// Counts a request.
    pub fn add(&mut self, request: &BlockRequest) {
        self.totals.entry(request.device).or_default().add(request);
    }

    /// The figures of each device that had a request, by device number. Rates are over the
    /// `window`, if one was selected, and otherwise over the time that the device was in use.
    pub fn finish(self, window: Option<Nanos>) -> Vec<DeviceSummary> {
        let summarise = |(device, totals): (Device, Totals)| DeviceSummary {
            device: device.to_string(),
            name: self
                .known
                .iter()
                .find(|info| info.device == device)
                .map(|info| info.name.lossy()),
            ..totals.summary(window)
        };
        self.totals.into_iter().map(summarise).collect()
    }
}

#[derive(Default)]
struct Amount {
    count: u64,
    bytes: u64,
}

impl Amount {
    fn add(&mut self, count: u64, bytes: u64) {
        self.count += count;
        self.bytes = self.bytes.saturating_add(bytes);
    }
}

#[derive(Default)]
struct Latencies {
    q2c: Histogram,
    d2c: Histogram,
}

impl Latencies {
    fn add(&mut self, request: &BlockRequest) {
        record(&mut self.q2c, request.queued(), request.completed);
        record(&mut self.d2c, request.issued, request.left_device());
    }
}

#[inline]
fn record(histogram: &mut Histogram, from: Option<Nanos>, to: Option<Nanos>) {
    if let (Some(from), Some(to)) = (from, to) {
        histogram.record((to - from).0);
    }
}

#[derive(Default)]
struct OpTotals {
    done: Amount,
    unfinished: Amount,
    sizes: Sizes,
    latencies: Latencies,
}

#[derive(Default)]
struct ProcessTotals {
    name: Option<Bytes>,
    ops: [Amount; OPS.len()],
    latencies: Latencies,
}

impl ProcessTotals {
    fn bytes(&self) -> u64 {
        self.ops[READ].bytes.saturating_add(self.ops[WRITE].bytes)
    }

    fn merge(&mut self, other: &ProcessTotals) {
        self.ops.iter_mut().zip(&other.ops).for_each(|(sum, op)| sum.add(op.count, op.bytes));
        self.latencies.q2c.merge(&other.latencies.q2c);
        self.latencies.d2c.merge(&other.latencies.d2c);
    }
}

#[derive(Default)]
struct Totals {
    /// The counts that need no more work.
    plain: DeviceSummary,
    span: Option<(Nanos, Nanos)>,
    ops: [OpTotals; OPS.len()],
    stages: [Histogram; STAGES.len()],
    depths: Histogram,
    seeks: Histogram,
    processes: HashMap<Option<u32>, ProcessTotals>,
    by_name: BTreeMap<Option<Bytes>, ProcessTotals>,
}

impl Totals {
    fn add(&mut self, request: &BlockRequest) {
        let op = match Class::of_request(request) {
            Class::Read => READ,
            Class::Write => WRITE,
            Class::Flush => FLUSH,
            Class::Discard => DISCARD,
            _ => OPS.len() - 1,
        };
        self.add_shape(request, op);
        let totals = &mut self.ops[op];
        if request.completed.is_none() {
            totals.unfinished.add(1, request.bytes);
            if !self.plain.has_completions && op <= DISCARD {
                self.charge(request, op);
            }
            return;
        }
        if !std::mem::replace(&mut self.plain.has_completions, true) {
            self.processes.clear();
            self.by_name.clear();
        }
        totals.done.add(1, request.bytes);
        totals.latencies.add(request);
        self.plain.errors += u64::from(request.error != 0);
        if op <= WRITE {
            let BlockRequest { allocated, inserted, issued, completed, .. } = *request;
            let queued = request.queued();
            let steps = [
                (queued, allocated),
                (allocated, inserted),
                (inserted, issued),
                (queued, issued),
                (issued, request.left_device()),
                (queued, completed),
            ];
            for (histogram, (from, to)) in self.stages.iter_mut().zip(steps) {
                record(histogram, from, to);
            }
        }
        // A passed-through command is never queued, so nobody is known to have asked for it.
        if op <= DISCARD {
            self.charge(request, op);
        }
    }

    /// Counts what is known of a request even if it never completes.
    fn add_shape(&mut self, request: &BlockRequest, op: usize) {
        let start = request.start();
        let end = request.completed.or(request.issued).unwrap_or(start);
        let (first, last) = self.span.unwrap_or((start, end));
        self.span = Some((first.min(start), last.max(end)));
        if op != FLUSH {
            self.ops[op].sizes.record(request.bytes);
            self.plain.merges += request.parts.len().saturating_sub(1) as u64;
        }
        self.plain.splits += u64::from(request.split);
        self.plain.requeues += u64::from(request.requeues);
        if let Some(depth) = request.depth {
            self.depths.record(depth.into());
        }
        match request.seek {
            Some(0) => self.plain.sequential += 1,
            Some(sectors) => self.seeks.record(sectors.unsigned_abs().saturating_mul(512)),
            None => {}
        }
    }

    fn charge(&mut self, request: &BlockRequest, op: usize) {
        for share in shares(request) {
            let process = self.processes.entry(share.pid).or_default();
            // A process goes by the latest name of its leader, failing which by any thread's.
            let renamed = share.by_leader && process.name.as_ref() != share.name;
            if share.name.is_some() && (process.name.is_none() || renamed) {
                process.name = share.name.cloned();
            }
            process.ops[op].add(share.count, share.bytes);
            if share.count > 0 && op <= WRITE {
                process.latencies.add(request);
            }
        }
        if self.processes.len() > PROCESSES {
            self.sum_by_name();
        }
    }

    #[cold]
    fn sum_by_name(&mut self) {
        let weights = self.processes.iter().filter_map(|(&pid, one)| Some((one.bytes(), pid?)));
        let mut lightest: Vec<_> = weights.collect();
        lightest.sort_unstable();
        for &(_, pid) in &lightest[..PROCESSES / 2] {
            let Some(process) = self.processes.remove(&Some(pid)) else { continue };
            let has_room = self.by_name.len() < NAMES || self.by_name.contains_key(&process.name);
            let name = process.name.clone().filter(|_| has_room);
            let sum = self.by_name.entry(name.clone()).or_default();
            sum.name = name;
            sum.merge(&process);
        }
    }

    fn summary(self, window: Option<Nanos>) -> DeviceSummary {
        let [read, write, flush, discard, _] = self.ops.each_ref().map(|op| &op.done);
        let duration_s =
            window.or(self.span.map(|(first, last)| last - first)).map_or(0.0, Nanos::seconds);
        let completes = duration_s > 0.0 && self.ops.iter().any(|op| op.done.count > 0);
        let rate = |a: u64, b: u64| completes.then(|| (a as f64 + b as f64) / duration_s);
        let stages = STAGES.iter().zip(&self.stages).filter_map(|(&(id, meaning), times)| {
            Some(Stage { id, meaning, time_s: Spread::seconds(times)? })
        });
        let stages: Vec<Stage> = stages.collect();
        let mean = |id| stages.iter().find(|stage| stage.id == id).map(|stage| stage.time_s.mean);
        let sums = self.by_name.values().map(|sum| (&None, sum));
        let mut processes: Vec<_> =
            self.processes.iter().chain(sums).map(process_summary).collect();
        processes.sort_by_key(|p| (Reverse(p.bytes_read.saturating_add(p.bytes_written)), p.pid));
        DeviceSummary {
            reads: read.count,
            writes: write.count,
            bytes_read: read.bytes,
            bytes_written: write.bytes,
            q2c_mean_s: mean("q2c"),
            d2c_mean_s: mean("d2c"),
            flushes: flush.count,
            discards: discard.count,
            bytes_discarded: discard.bytes,
            unfinished: self.ops.iter().map(|op| op.unfinished.count).sum(),
            duration_s,
            iops: rate(read.count, write.count),
            bytes_per_s: rate(read.bytes, write.bytes),
            depth: Spread::of(&self.depths, 1.0),
            seeks: self.seeks.count(),
            seek_bytes: Spread::of(&self.seeks, 1.0),
            ops: OPS.into_iter().zip(&self.ops).filter_map(op_summary).collect(),
            stages,
            processes,
            ..self.plain
        }
    }
}

fn op_summary((op, totals): (&'static str, &OpTotals)) -> Option<DeviceOp> {
    (totals.done.count + totals.unfinished.count > 0).then(|| DeviceOp {
        op,
        count: totals.done.count,
        bytes: totals.done.bytes,
        unfinished: totals.unfinished.count,
        unfinished_bytes: totals.unfinished.bytes,
        size_bytes: totals.sizes.spread(),
        q2c_s: Spread::seconds(&totals.latencies.q2c),
        d2c_s: Spread::seconds(&totals.latencies.d2c),
    })
}

fn process_summary((&pid, totals): (&Option<u32>, &ProcessTotals)) -> DeviceProcess {
    DeviceProcess {
        pid,
        name: totals.name.as_ref().map(Bytes::lossy),
        reads: totals.ops[READ].count,
        writes: totals.ops[WRITE].count,
        bytes_read: totals.ops[READ].bytes,
        bytes_written: totals.ops[WRITE].bytes,
        flushes: totals.ops[FLUSH].count,
        discards: totals.ops[DISCARD].count,
        q2c_s: Spread::seconds(&totals.latencies.q2c),
        d2c_s: Spread::seconds(&totals.latencies.d2c),
    }
}
