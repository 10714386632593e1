//! Calls, faults and block requests in one form, and the totals that rules are checked against.

use crate::{Histogram, Op};
use foldhash::HashMap;
use iotape_model::{BlockRequest, Bytes, CallOp, Device, FileKind, Header, Nanos, Operation, Pid};

/// One op on one file or device.
#[derive(Clone, Copy)]
pub(crate) struct Sample<'a> {
    pub op: Op,
    pub path: &'a Bytes,
    pub kind: FileKind,
    pub pid: Pid,
    pub process: Option<&'a Bytes>,
    pub finish: Nanos,
    pub duration: Option<Nanos>,
    pub offset: Option<u64>,
    pub bytes: u64,
    pub failed: bool,
}

impl Sample<'_> {
    /// Only a file can be synced, so that much is known of a descriptor of unknown kind.
    #[inline]
    pub(crate) fn is_storage(&self) -> bool {
        self.kind.is_storage() || self.kind == FileKind::Unknown && self.op.is_sync()
    }

    pub(crate) fn start(&self) -> Nanos {
        self.finish - self.duration.unwrap_or_default()
    }
}

/// Turns operations into samples.
pub(crate) struct Sampler {
    devices: HashMap<Device, Bytes>,
    /// What `sync` acts on.
    everything: Bytes,
}

impl Sampler {
    pub(crate) fn new(header: &Header) -> Sampler {
        let devices = header.devices.iter().map(|info| (info.device, info.name.clone()));
        Sampler { devices: devices.collect(), everything: "(all file systems)".into() }
    }

    /// Gives `each` the samples of a finished operation.
    #[inline]
    pub(crate) fn finished(&mut self, operation: &Operation, mut each: impl FnMut(&Sample)) {
        match *operation {
            Operation::Call(call) => self.call(call, each),
            Operation::Request(request) => self.request(request, each),
            Operation::Fault { thread, time, file: Some(file), fault } => each(&Sample {
                op: Op::Fault,
                path: &file.path,
                kind: file.kind,
                pid: thread.pid,
                process: thread.name.as_ref(),
                finish: time,
                duration: fault.duration,
                offset: Some(fault.offset),
                bytes: fault.bytes,
                failed: false,
            }),
            _ => {}
        }
    }

    /// A copy gives a read and a write, each with the whole duration.
    #[inline]
    pub(crate) fn call(&self, call: &CallOp, mut each: impl FnMut(&Sample)) {
        let mut give = |op, (path, kind): (&Bytes, FileKind), offset, bytes| {
            each(&Sample {
                op,
                path,
                kind,
                pid: call.thread.pid,
                process: call.thread.name.as_ref(),
                finish: call.finish,
                duration: call.call.duration,
                offset,
                bytes,
                failed: call.call.outcome.failed(),
            });
        };
        for (op, side) in [(Op::Read, call.read), (Op::Write, call.write)] {
            if let Some(side) = side {
                give(op, (&side.file.path, side.file.kind), side.offset, side.bytes);
            }
        }
        if call.read.is_none()
            && call.write.is_none()
            && let Some(op) = Op::of_call(call.call)
            && let Some(file) =
                call.file().or(op.is_sync().then_some((&self.everything, FileKind::Folder)))
        {
            give(op, file, None, 0);
        }
    }

    fn request(&mut self, request: &BlockRequest, mut each: impl FnMut(&Sample)) {
        let Some(op) = Op::of_request(request.op) else { return };
        let name = self.devices.entry(request.device);
        let owner = request.parts.first();
        let seen_to_start = owner.is_some() || request.issued.is_some();
        each(&Sample {
            op,
            path: name.or_insert_with(|| request.device.to_string().into_bytes().into()),
            kind: FileKind::BlockDevice,
            pid: owner.map_or(Pid(0), |owner| owner.pid.unwrap_or(Pid(owner.tid.0))),
            process: owner.and_then(|owner| owner.name.as_ref()),
            finish: request.completed.unwrap_or(request.start()),
            duration: request.completed.filter(|_| seen_to_start).map(|end| end - request.start()),
            offset: request.sector.0.checked_mul(512).filter(|_| request.bytes > 0),
            bytes: request.bytes,
            failed: request.error != 0,
        });
    }
}

/// The totals of some calls or requests.
#[derive(Clone, Debug, Default)]
pub struct Measure {
    /// How many there were.
    pub count: u64,
    /// How many failed.
    pub errors: u64,
    /// The bytes that they moved.
    pub bytes: u64,
    /// The nanoseconds that each took, where the trace says.
    pub latency: Histogram,
}

impl Measure {
    #[inline]
    pub(crate) fn add(&mut self, sample: &Sample) {
        self.count += 1;
        self.errors += u64::from(sample.failed);
        self.bytes = self.bytes.saturating_add(sample.bytes);
        if let Some(duration) = sample.duration {
            self.latency.record(duration.0);
        }
    }

    /// Adds other calls.
    pub fn merge(&mut self, other: &Measure) {
        self.count += other.count;
        self.errors += other.errors;
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.latency.merge(&other.latency);
    }

    /// Their summed time.
    pub fn time(&self) -> Nanos {
        Nanos(self.latency.sum())
    }

    /// The time that `percent` of them did not exceed.
    pub fn percentile(&self, percent: f64) -> Option<Nanos> {
        self.latency.percentile(percent).map(Nanos)
    }
}
