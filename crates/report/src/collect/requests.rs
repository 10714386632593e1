//! Block requests, and the files' shares in them, as samples.

use super::files::{Files, NO_FILE};
use super::ops::{Kind, Op, Ops};
use crate::bins::{Binner, Detail, Layout, Sample};
use foldhash::HashMap;
use iotape_analyze::explain::{Evidence, Role, Traffic};
use iotape_model::{BlockOp, BlockRequest, Bytes, Device, Header};

const EXACT: usize = 150_000;
const SLOWEST: usize = 1_000;
/// The most devices, and the most programs, that are told apart.
const NAMES: usize = 256;

const TIMELINE: Layout = Layout {
    name: "timeline",
    place: true,
    actor: true,
    op: true,
    detail: Detail::Latency,
    bits: 11,
    budget: 50_000,
};
const LAYOUTS: &[Layout] = &[
    TIMELINE,
    Layout { name: "pattern", detail: Detail::Offset, bits: 18, budget: 140_000, ..TIMELINE },
];
const TRAFFIC: &[Layout] =
    &[Layout { name: "files", detail: Detail::None, bits: 12, budget: 30_000, ..TIMELINE }];

/// Names, numbered as they are first seen. Those past a limit share the last.
pub struct Names<K> {
    pub all: Vec<String>,
    numbers: HashMap<K, u32>,
}

impl<K: Clone + Eq + std::hash::Hash> Names<K> {
    fn new() -> Names<K> {
        Names { all: Vec::new(), numbers: HashMap::default() }
    }

    fn number(&mut self, key: &K, name: impl FnOnce() -> String) -> u32 {
        if let Some(&number) = self.numbers.get(key) {
            return number;
        }
        if self.all.len() < NAMES {
            self.numbers.insert(key.clone(), self.all.len() as u32);
            self.all.push(name());
        } else if self.all.len() == NAMES {
            self.all.push("(others)".into());
        }
        self.all.len() as u32 - 1
    }
}

pub struct Requests {
    pub binner: Binner,
    pub ops: Ops,
    pub traffic: Binner,
    pub devices: Names<Device>,
    pub programs: Names<Option<Bytes>>,
    header: Header,
}

impl Requests {
    pub fn new(header: &Header, share: usize) -> Requests {
        Requests {
            binner: Binner::new(LAYOUTS, EXACT, SLOWEST, share),
            ops: Ops::default(),
            traffic: Binner::new(TRAFFIC, EXACT / 5, 0, share),
            devices: Names::new(),
            programs: Names::new(),
            header: header.clone(),
        }
    }

    pub fn request(&mut self, request: &BlockRequest) {
        // A write without data only asks for a flush, which is a request of its own.
        let (kind, name) = match kind(request.op) {
            Kind::Read | Kind::Write if request.bytes == 0 => (Kind::Other, "empty"),
            kind => (kind, request.op.name()),
        };
        let (timed, failed) = (request.completed.is_some(), request.error != 0);
        let issued = request.issued.is_some();
        let key = (request.op as u64) << 8
            | (kind as u64) << 3
            | u64::from(issued) << 2
            | u64::from(timed) << 1
            | u64::from(failed);
        let (op, class) = self.ops.number(key, || Op {
            name: name.into(),
            kind,
            error: failed.then(|| "failed".into()),
            timed,
            counted: true,
            issued,
        });
        let start = request.start();
        let duration = request.completed.map(|completed| completed - start).unwrap_or_default();
        let program = request.parts.first().and_then(|part| part.name.clone());
        let name = || program.as_ref().map_or("(unknown)".into(), Bytes::to_string);
        let sample = Sample {
            start: start.0,
            duration: duration.0,
            place: self.device(request.device),
            actor: self.programs.number(&program, name),
            op,
            class,
            bytes: request.bytes,
            offset: (request.bytes > 0).then(|| request.sector.0.saturating_mul(512)),
            wait: request.issued.map_or(0, |issued| (issued - start).0),
            seek: request.seek.is_some_and(|sectors| sectors != 0),
        };
        self.binner.add(sample);
    }

    /// Takes a file's share of a request. The page reads the sample's op as these bits.
    pub fn traffic(&mut self, traffic: Traffic, files: &mut Files) {
        let inferred = traffic.owner.is_some_and(|(_, evidence)| evidence == Evidence::Inferred);
        let overhead = traffic.role != Role::Data;
        let op = u16::from(traffic.write) | u16::from(overhead) << 1 | u16::from(inferred) << 2;
        let sample = Sample {
            start: traffic.time.0,
            place: traffic.owner.map_or(NO_FILE, |(path, _)| files.number(path)),
            actor: self.device(traffic.device),
            op,
            class: op,
            bytes: traffic.bytes,
            ..Sample::default()
        };
        self.traffic.add(sample);
    }

    fn device(&mut self, device: Device) -> u32 {
        self.devices.number(&device, || device_name(&self.header, device))
    }
}

/// A device's name and number, as far as the trace has them.
pub fn device_name(header: &Header, device: Device) -> String {
    let info = header.devices.iter().find(|info| info.device == device);
    info.map_or_else(|| device.to_string(), |info| format!("{} ({device})", info.name))
}

fn kind(op: BlockOp) -> Kind {
    match op {
        BlockOp::Read => Kind::Read,
        BlockOp::Write | BlockOp::WriteZeroes => Kind::Write,
        BlockOp::Flush => Kind::Flush,
        BlockOp::Discard => Kind::Discard,
        BlockOp::Other => Kind::Other,
    }
}
