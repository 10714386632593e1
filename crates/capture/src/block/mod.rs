//! The block layer's recorder. Its events are those that blktrace would give.

mod decode;
mod devices;

#[allow(dead_code, reason = "generated, and shared with C")]
mod records {
    include!("../../bpf/block_records.rs");
}

use crate::convention::until_zero;
use crate::probe::{Item, Object, ProbeError, Session, Stream, Target, threadless};
use devices::Traced;
use foldhash::HashMap;
use iotape_model::{
    Device, Event, EventKind, Header, Layers, Nanos, Origin, Pid, Source, SourceError, Tid,
};
use records::BlockRecord;
use std::collections::VecDeque;
use std::os::fd::{AsFd, AsRawFd};
use std::path::PathBuf;

/// Each program has the name of its tracepoint. Completion comes first, so that every request
/// that is seen to start is seen to end.
const TRACEPOINTS: [&str; 15] = [
    "block_rq_complete",
    "block_bio_complete",
    "block_rq_requeue",
    "block_rq_issue",
    "block_rq_insert",
    "block_rq_merge",
    "block_unplug",
    "block_plug",
    "block_getrq",
    "block_bio_backmerge",
    "block_bio_frontmerge",
    "block_split",
    "block_bio_queue",
    "block_rq_remap",
    "block_bio_remap",
];
const DIRTYING: &str = "writeback_dirty_folio";
/// Names are told again after this many threads, so that a long recording stays small.
const MOST_NAMES: usize = 1 << 16;

/// Whether the recorder can run here. It attaches all programs, follows nobody, and detaches them.
pub fn check() -> Result<(), ProbeError> {
    let session = Session { ring_bytes: Some(0), ..Session::starting_now() };
    Recorder::following(&Target::Processes(Vec::new()), &session).map(drop)
}

/// A live source of block events.
pub struct Recorder {
    header: Header,
    stream: Stream,
    /// Empty if the devices are those that the target uses.
    traced: Vec<Traced>,
    names: HashMap<Tid, [u8; 16]>,
    sequences: HashMap<(Device, u32), u32>,
    ready: VecDeque<Event>,
    current: Option<Event>,
    missed: u64,
    /// The latest tick, and the one at which `missed` was last read.
    clock: (Nanos, Nanos),
}

impl Recorder {
    /// Records the devices at these paths: disks, partitions, device-mapper or loop devices.
    /// Their nodes are not opened.
    pub fn start(devices: &[PathBuf], session: &Session) -> Result<Recorder, ProbeError> {
        let mut traced: Vec<Traced> = Vec::new();
        for path in devices {
            let device = Traced::at(path)?;
            if traced.iter().all(|known| known.info.device != device.info.device) {
                traced.push(device);
            }
        }
        let mut object = load(None, session)?;
        let map = object.ebpf.map_mut("disks").expect("block.bpf.c's disks");
        let mut disks =
            aya::maps::HashMap::try_from(map).map_err(ProbeError::refused("choose the devices"))?;
        for device in &traced {
            disks
                .insert(device.disk.to_kernel(), 1u8, 0)
                .map_err(ProbeError::refused("choose the devices"))?;
        }
        let infos = traced.iter().map(|device| device.info.clone()).collect();
        Ok(Recorder::new(object, traced, infos, session))
    }

    /// Records each disk from the moment that one of the target's threads queues I/O for it or
    /// dirties a page on it; from then on, whoever uses it.
    pub fn following(target: &Target, session: &Session) -> Result<Recorder, ProbeError> {
        let mut object = load(Some(target), session)?;
        if object.has_tracepoint(DIRTYING) {
            object.attach(DIRTYING, DIRTYING)?;
        }
        object.follow()?;
        Ok(Recorder::new(object, Vec::new(), devices::disks(), session))
    }

    fn new(
        object: Object,
        traced: Vec<Traced>,
        devices: Vec<iotape_model::DeviceInfo>,
        session: &Session,
    ) -> Recorder {
        let header = Header {
            wall_clock: Some(session.wall_clock),
            layers: Layers { block: true, ..Layers::default() },
            devices,
            ..crate::snapshot::header(Origin::Bpf)
        };
        let (names, sequences, ready, clock) = Default::default();
        Recorder {
            header,
            stream: object.into_stream(),
            traced,
            names,
            sequences,
            ready,
            current: None,
            missed: 0,
            clock,
        }
    }

    fn take(&mut self, record: &BlockRecord) {
        let (time, tid) = (self.stream.session().time(record.time), Tid(record.tid));
        let event = |kind| Event { time, tid, pid: Some(Pid(record.pid)), kind };
        let Some(block) = decode::event(record) else { return };
        let wanted = self
            .traced
            .iter()
            .filter(|device| device.holds(&block))
            .map(|device| device.info.device);
        for device in wanted.chain(self.traced.is_empty().then_some(block.device)) {
            if self.names.len() >= MOST_NAMES {
                self.names.clear();
            }
            // Thread 0 stands for every idle task, and for all outside this PID namespace.
            let is_named = tid.0 != 0
                || (record.name.starts_with(b"swapper") && !self.names.contains_key(&tid));
            if is_named && self.names.insert(tid, record.name) != Some(record.name) {
                self.ready.push_back(event(EventKind::Name(until_zero(&record.name).into())));
            }
            let sequence = self.sequences.entry((device, record.cpu)).or_default();
            *sequence = sequence.wrapping_add(1);
            let block =
                iotape_model::BlockEvent { device, sequence: Some(*sequence), ..block.clone() };
            self.ready.push_back(event(EventKind::Block(block)));
        }
    }

    fn note(&mut self, time: Nanos, kind: EventKind) {
        self.ready.push_back(threadless(time, kind));
    }

    /// The kernel skips a program that an interrupt enters while it is already running on that
    /// CPU, and counts that only in the program's descriptor.
    ///
    /// The count is of all tasks, since the skip comes before a program's own filter. So it is not
    /// [`Stream`]'s: a recorder of a few processes would report the others' events as its loss.
    fn count_missed(&mut self) {
        let missed_by = |program: &aya::programs::Program| {
            let fd = program.fd().ok()?.as_fd().as_raw_fd();
            let facts = std::fs::read_to_string(format!("/proc/self/fdinfo/{fd}")).ok()?;
            facts
                .lines()
                .find_map(|line| line.strip_prefix("recursion_misses:"))?
                .trim()
                .parse::<u64>()
                .ok()
        };
        let missed: u64 = self
            .stream
            .object()
            .ebpf
            .programs()
            .filter_map(|(_, program)| missed_by(program))
            .sum();
        if missed > self.missed {
            self.note(self.clock.0, EventKind::Lost(missed - self.missed));
            self.missed = missed;
        }
        self.clock.1 = self.clock.0;
    }
}

fn load(target: Option<&Target>, session: &Session) -> Result<Object, ProbeError> {
    let settings = [("follows_threads", &[u8::from(target.is_some())][..])];
    // Without a target nobody is followed, but the object still needs the settings for one.
    let target = target.unwrap_or(&Target::All);
    let mut object =
        Object::load(include_bytes!("../../bpf/block.bpf.o"), &settings, Some(target), session)?;
    TRACEPOINTS.iter().try_for_each(|name| object.attach(name, name))?;
    Ok(object)
}

impl Source for Recorder {
    fn header(&self) -> &Header {
        &self.header
    }

    fn next_event(&mut self) -> Result<Option<&Event>, SourceError> {
        while self.ready.is_empty() {
            match self.stream.next_item() {
                Some(Item::Record(bytes)) => {
                    let record = bytemuck::try_pod_read_unaligned(bytes)
                        .map_err(|_| "a block record has the wrong size")?;
                    self.take(&record);
                }
                Some(Item::Lost(time, count)) => self.note(time, EventKind::Lost(count)),
                Some(Item::Tick(time)) => {
                    self.clock.0 = time;
                    if time - self.clock.1 >= Nanos(100_000_000) {
                        self.count_missed();
                    }
                    self.note(time, EventKind::Tick);
                }
                None => break,
            }
        }
        self.current = self.ready.pop_front();
        Ok(self.current.as_ref())
    }
}
