//! Block requests, and the files' shares in them, as rows.

use super::files::{Files, NO_FILE};
use super::ops::{Ops, Traits};
use crate::bins::{Binner, Detail, Layout, Row};
use foldhash::HashMap;
use iotape_analyze::Sample;
use iotape_analyze::devices::{DeviceSummary, Share, shares};
use iotape_analyze::explain::{Evidence, Role, Traffic};
use iotape_model::{BlockRequest, Bytes, Device, Header, escape};

const EXACT: usize = 150_000;
const SLOWEST: usize = 1_000;
/// The most devices and processes that are told apart, and the most names for further processes.
const DEVICES: usize = 256;
const PROCESSES: usize = 1024;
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
const SHARES: &[Layout] = &[Layout { detail: Detail::None, budget: 20_000, ..TIMELINE }];
const TRAFFIC: &[Layout] =
    &[Layout { name: "files", detail: Detail::None, bits: 12, budget: 30_000, ..TIMELINE }];

/// A process that queued requests, or those of one name once there are too many.
pub struct Program {
    pub name: String,
    pub pid: Option<u32>,
}

#[derive(Default)]
pub struct Programs {
    all: Vec<Program>,
    by_pid: HashMap<Option<u32>, u32>,
    by_name: HashMap<Option<Bytes>, u32>,
}

impl Programs {
    fn number(&mut self, share: &Share) -> u32 {
        if let Some(&number) = self.by_pid.get(&share.pid) {
            return number;
        }
        let (next, name) = (self.all.len() as u32, share.name.cloned());
        let shown =
            |name: &Option<Bytes>, lack: &str| name.as_ref().map_or(lack.into(), Bytes::to_string);
        if self.by_pid.len() < PROCESSES {
            self.by_pid.insert(share.pid, next);
            self.all.push(Program { name: shown(&name, "(unknown)"), pid: share.pid });
            return next;
        }
        let has_room = self.by_name.len() < NAMES || self.by_name.contains_key(&name);
        *self.by_name.entry(name.filter(|_| has_room)).or_insert_with_key(|name| {
            self.all.push(Program { name: shown(name, "(others)"), pid: None });
            next
        })
    }

    /// The programs, under the names that `stats` gives their processes.
    pub fn finish(mut self, devices: &[DeviceSummary]) -> Vec<Program> {
        for process in devices.iter().flat_map(|device| &device.processes) {
            if let (Some(&number), Some(name)) = (self.by_pid.get(&process.pid), &process.name) {
                self.all[number as usize].name = escape(name.as_bytes()).to_string();
            }
        }
        self.all
    }
}

pub struct Requests {
    pub binner: Binner,
    pub ops: Ops,
    pub shares: Binner,
    pub traffic: Binner,
    /// Numbered as they are first seen. Past a limit, the last stands for the rest.
    pub devices: Vec<Device>,
    pub programs: Programs,
    /// The device of each op of unfinished requests.
    unfinished: HashMap<u16, u32>,
}

impl Requests {
    pub fn new(share: usize) -> Requests {
        Requests {
            binner: Binner::new(LAYOUTS, EXACT, SLOWEST, share),
            ops: Ops::default(),
            shares: Binner::new(SHARES, EXACT / 5, 0, share),
            traffic: Binner::new(TRAFFIC, EXACT / 5, 0, share),
            devices: Vec::new(),
            programs: Programs::default(),
            unfinished: HashMap::default(),
        }
    }

    pub fn add(&mut self, sample: &Sample, request: &BlockRequest) {
        let Some(owner) = shares(request).find(|share| share.count > 0) else { return };
        let completed = request.completed.is_some();
        let traits = Traits {
            timed: sample.duration.is_some(),
            counted: completed,
            completed,
            issued: request.issued.is_some(),
            has_depth: request.depth.is_some(),
            shared: shares(request).any(|share| share.pid != owner.pid),
            ..Traits::of(sample.class, sample.failed)
        };
        let (start, place) = (sample.start.0, self.device(request.device));
        // Whether an unfinished request counts is settled at the end, for each device.
        let key = u64::from(if completed { 0 } else { place }) << 8 | request.op as u64;
        let (op, class) = self.ops.number(key, traits, || {
            (request.op.name().into(), sample.failed.then(|| "failed".into()))
        });
        if !completed {
            self.unfinished.insert(op, place);
        }
        let row = Row { start, place, op, class, ..Row::default() };
        for share in shares(request).filter(|_| traits.shared) {
            self.shares.add(Row { actor: self.programs.number(&share), bytes: share.bytes, ..row });
        }
        self.binner.add(Row {
            duration: sample.duration.unwrap_or_default().0,
            actor: self.programs.number(&owner),
            bytes: sample.bytes,
            offset: sample.offset,
            wait: request
                .issued
                .filter(|_| traits.timed)
                .map_or(0, |issued| (issued - sample.start).0),
            flushing: request.left_device().map_or(0, |left| (sample.finish - left).0),
            seek: request.seek.is_some_and(|sectors| sectors != 0),
            load: request.depth.unwrap_or(0),
            ..row
        });
    }

    /// Makes the issued requests count on each device that has no completion, and says which those are.
    pub fn count_only_issued(&mut self, summaries: &[DeviceSummary]) -> Vec<bool> {
        let lacks = |&device| summary_of(summaries, device).is_some_and(|one| !one.has_completions);
        let only_issued: Vec<bool> = self.devices.iter().map(lacks).collect();
        for (&op, &device) in &self.unfinished {
            self.ops.all[usize::from(op)].traits.counted = only_issued[device as usize];
        }
        only_issued
    }

    /// Takes a file's share of a request. The page reads the row's op as these bits.
    pub fn traffic(&mut self, traffic: Traffic, files: &mut Files) {
        let inferred = traffic.owner.is_some_and(|(_, evidence)| evidence == Evidence::Inferred);
        let overhead = traffic.role != Role::Data;
        let op = u16::from(traffic.write) | u16::from(overhead) << 1 | u16::from(inferred) << 2;
        let row = Row {
            start: traffic.time.0,
            place: traffic.owner.map_or(NO_FILE, |(path, _)| files.number(path)),
            actor: self.device(traffic.device),
            op,
            class: op,
            bytes: traffic.bytes,
            ..Row::default()
        };
        self.traffic.add(row);
    }

    fn device(&mut self, device: Device) -> u32 {
        let known = self.devices.iter().position(|&known| known == device);
        if known.is_none() && self.devices.len() <= DEVICES {
            self.devices.push(device);
        }
        known.unwrap_or(self.devices.len() - 1) as u32
    }
}

pub fn summary_of(summaries: &[DeviceSummary], device: Device) -> Option<&DeviceSummary> {
    let number = device.to_string();
    summaries.iter().find(|summary| summary.device == number)
}

/// The names of the numbered devices.
pub fn device_names(header: &Header, devices: &[Device]) -> Vec<String> {
    let name =
        |(at, &device)| if at < DEVICES { device_name(header, device) } else { "(others)".into() };
    devices.iter().enumerate().map(name).collect()
}

/// A device's name and number, as far as the trace has them.
pub fn device_name(header: &Header, device: Device) -> String {
    let info = header.devices.iter().find(|info| info.device == device);
    info.map_or_else(|| device.to_string(), |info| format!("{} ({device})", info.name))
}
