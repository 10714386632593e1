//! The block layer's recorder. Its events are those that blktrace would give.

mod audit;
mod copies;
mod decode;
mod devices;
mod owners;

#[allow(dead_code, reason = "generated, and shared with C")]
mod records {
    include!("../../bpf/block_records.rs");
}

use crate::convention::until_zero;
use crate::probe::{Item, Object, ProbeError, Session, Stream, Target, threadless};
use audit::DeviceAuditor;
use copies::Skips;
use devices::Traced;
use foldhash::HashMap;
use iotape_model::{
    Audit, BlockAction, Damage, Device, Event, EventKind, Header, Layers, Nanos, Origin, Pid,
    Source, SourceError, Tid,
};
use owners::Owners;
use records::{BlockRecord, DiskUser, MOST_POOLED_DISKS};
use std::collections::VecDeque;
use std::path::PathBuf;

const DIRTYING: &str = "writeback_dirty_folio";
const CHOOSING: &str = "choose the devices";
/// Names are told again after this many threads, so that a long recording stays small.
const MOST_NAMES: usize = 1 << 16;

/// Whether the recorder can run here. It attaches all programs, follows nobody, and detaches them.
pub fn check() -> Result<(), ProbeError> {
    let session = Session { ring_bytes: Some(0), ..Session::starting_now() };
    Loaded::following(&Target::Processes(Vec::new()), &session)?.begin(&session).map(drop)
}

/// A recorder whose programs are attached, and trace no disk yet. Loading is slow and beginning is
/// quick, so several recorders can begin at the same moment.
pub struct Loaded {
    object: Object,
    /// Empty if the devices are those that the target uses.
    traced: Vec<Traced>,
}

impl Loaded {
    /// Will record the devices at these paths: disks, partitions, device-mapper or loop devices.
    /// Their nodes are not opened.
    pub fn devices(paths: &[PathBuf], session: &Session) -> Result<Loaded, ProbeError> {
        let mut traced: Vec<Traced> = Vec::new();
        for path in paths {
            let device = Traced::at(path)?;
            if traced.iter().all(|known| known.info.device != device.info.device) {
                traced.push(device);
            }
        }
        Ok(Loaded { object: load(None, session)?, traced })
    }

    /// Will record each disk from the moment that one of the target's threads queues I/O for it or
    /// dirties a page on it; from then on, whoever uses it.
    pub fn following(target: &Target, session: &Session) -> Result<Loaded, ProbeError> {
        let mut object = load(Some(target), session)?;
        object.attach_following()?;
        // This loads the program that `begin` runs. No thread is chosen yet.
        object.visit_tasks("adopt_chosen")?;
        Ok(Loaded { object, traced: Vec::new() })
    }

    /// Starts to record. The session's time 0 may have moved since the recorder was loaded.
    pub fn begin(self, session: &Session) -> Result<Recorder, ProbeError> {
        let Loaded { mut object, traced } = self;
        object.set_session(session);
        let map = object.ebpf.map_mut("disks").expect("block.bpf.c's disks");
        let mut disks = aya::maps::HashMap::try_from(map).map_err(ProbeError::refused(CHOOSING))?;
        for device in &traced {
            disks.insert(device.disk.to_kernel(), 1u8, 0).map_err(ProbeError::refused(CHOOSING))?;
        }
        let mut devices: Vec<_> = traced.iter().map(|device| device.info.clone()).collect();
        let auditors =
            devices.iter().map(|info| (info.device, DeviceAuditor::start(info.device))).collect();
        if traced.is_empty() {
            object.follow_target()?;
            devices = devices::disks();
        }
        let header = Header {
            wall_clock: Some(session.wall_clock),
            layers: Layers { block: true, ..Layers::default() },
            devices,
            ..crate::snapshot::header(Origin::Bpf)
        };
        Ok(Recorder {
            header,
            skips: Skips::starting_now(&object)?,
            stream: object.into_stream(),
            traced,
            auditors,
            names: HashMap::default(),
            owners: Owners::default(),
            sequences: HashMap::default(),
            ready: VecDeque::new(),
            current: None,
            ticked: Nanos::ZERO,
            lost: 0,
        })
    }
}

/// A live source of block events.
pub struct Recorder {
    header: Header,
    stream: Stream,
    skips: Skips,
    /// Empty if the devices are those that the target uses.
    traced: Vec<Traced>,
    /// `None` for a device that has no statistics.
    auditors: HashMap<Device, Option<DeviceAuditor>>,
    names: HashMap<Tid, [u8; 16]>,
    owners: Owners,
    sequences: HashMap<(Device, u32), u32>,
    ready: VecDeque<Event>,
    current: Option<Event>,
    ticked: Nanos,
    lost: u64,
}

impl Recorder {
    /// Loads a recorder for these devices, and begins at once.
    pub fn start(devices: &[PathBuf], session: &Session) -> Result<Recorder, ProbeError> {
        Loaded::devices(devices, session)?.begin(session)
    }

    fn take(&mut self, record: &BlockRecord) {
        let (time, tid) = (self.stream.session().time(record.time), Tid(record.tid));
        let event = |kind| Event { time, tid, pid: Some(Pid(record.pid)), kind };
        let Some(mut block) = decode::event(record) else { return };
        if block.action == BlockAction::Queue {
            block.owner = self.owners.owner(record, &block);
            if self.owners.calls_for_search(record, &block) {
                // If this is refused, that writeback stays the kernel's.
                let _ = self.stream.object().visit("explain_early_dirtiers", "task_file");
            }
        }
        let wanted = self
            .traced
            .iter()
            .filter(|device| device.holds(&block))
            .map(|device| device.info.device);
        for device in wanted.chain(self.traced.is_empty().then_some(block.device)) {
            // A disk that the target has only now used is audited from this moment.
            let auditor =
                self.auditors.entry(device).or_insert_with(|| DeviceAuditor::start(device));
            if let Some(auditor) = auditor {
                auditor.count(record, &block);
            }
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

    /// Tells the name and the cgroup of a process that uses a traced disk, if they are news.
    fn meet(&mut self, user: &DiskUser) {
        let (time, tid) = (self.stream.session().time(user.time), Tid(user.pid));
        let event = |kind| Event { time, tid, pid: Some(Pid(user.pid)), kind };
        if self.names.len() >= MOST_NAMES {
            self.names.clear();
        }
        if self.names.insert(tid, user.name) != Some(user.name) {
            self.ready.push_back(event(EventKind::Name(until_zero(&user.name).into())));
        }
        self.ready.extend(self.owners.meet(user).map(|path| event(EventKind::Cgroup(path))));
    }

    /// Takes the kernel's last counts, while the programs are still attached.
    fn close(&mut self) {
        self.auditors.values_mut().flatten().for_each(DeviceAuditor::close);
        let skipped = self.skips.count(self.stream.object());
        self.note_lost(self.ticked, skipped);
    }

    fn note_lost(&mut self, time: Nanos, count: u64) {
        if count > 0 {
            self.lost += count;
            self.ready.push_back(threadless(time, EventKind::Lost(count)));
        }
    }

    fn audit(&self) -> Audit {
        let auditors = self.auditors.values().flatten();
        let mut devices: Vec<_> = auditors.filter_map(DeviceAuditor::result).collect();
        devices.sort_by_key(|audited| audited.device);
        Audit { devices, ..Audit::default() }
    }

    /// Some kernels now and then run no program for a completion, and count no miss either. Only
    /// the audit finds those, and they are lost like any others.
    fn note_unreported_losses(&mut self) {
        let checks = self.audit().devices.into_iter().flat_map(|device| device.checks);
        let requests = checks.filter(|check| !check.counter.is_bytes());
        let missing: u64 = requests.map(|check| check.missing).sum();
        self.note_lost(self.ticked, missing.saturating_sub(self.lost));
    }
}

fn load(target: Option<&Target>, session: &Session) -> Result<Object, ProbeError> {
    let settings = [("follows_threads", &[u8::from(target.is_some())][..])];
    // Without a target nobody is followed, but the object still needs the settings for one.
    let target = target.unwrap_or(&Target::All);
    let mut object =
        Object::load(include_bytes!("../../bpf/block.bpf.o"), &settings, Some(target), session)?;
    copies::attach(&mut object)?;
    let names = [DIRTYING, "writeback_dirty_page"];
    if let Some(dirtying) = names.into_iter().find(|name| object.has_tracepoint(name)) {
        describe_pools(&mut object)?;
        for copy in 0..1 + usize::from(object.is_preemptible()) {
            object.attach(&format!("{DIRTYING}_copy{copy}"), dirtying)?;
        }
    }
    // Without it, a commit is shared out by the dirtied pages alone.
    let _ = object.attach("explain_dirty_inode", "writeback_mark_inode_dirty");
    Ok(object)
}

/// Tells the programs which disks each btrfs file system is on, under the name of each device.
fn describe_pools(object: &mut Object) -> Result<(), ProbeError> {
    let map = object.ebpf.map_mut("pools").expect("block.bpf.c's pools");
    let mut pools =
        aya::maps::HashMap::<_, [u8; 32], [u32; MOST_POOLED_DISKS as usize]>::try_from(map)
            .map_err(ProbeError::refused(CHOOSING))?;
    for members in devices::btrfs_pools() {
        let disks = std::array::from_fn(|index| {
            members.get(index).map_or(0, |member| member.disk.to_kernel())
        });
        for member in &members {
            let name =
                std::array::from_fn(|index| member.info.name.get(index).copied().unwrap_or(0));
            pools.insert(name, disks, 0).map_err(ProbeError::refused(CHOOSING))?;
        }
    }
    Ok(())
}

impl Source for Recorder {
    fn header(&self) -> &Header {
        &self.header
    }

    fn next_event(&mut self) -> Result<Option<&Event>, SourceError> {
        while self.ready.is_empty() {
            match self.stream.next_item() {
                Some(Item::Record(bytes)) if bytes.len() == size_of::<DiskUser>() => {
                    let user = bytemuck::pod_read_unaligned(bytes);
                    self.meet(&user);
                }
                Some(Item::Record(bytes)) => {
                    let record = bytemuck::try_pod_read_unaligned(bytes)
                        .map_err(|_| "a block record has the wrong size")?;
                    self.take(&record);
                }
                Some(Item::Lost(time, count)) => self.note_lost(time, count),
                Some(Item::Tick(time)) => {
                    self.ticked = time;
                    self.ready.push_back(threadless(time, EventKind::Tick));
                }
                Some(Item::Closing) => self.close(),
                None => {
                    self.note_unreported_losses();
                    break;
                }
            }
        }
        self.current = self.ready.pop_front();
        Ok(self.current.as_ref())
    }

    fn damage(&self) -> Damage {
        let warnings = self.stream.warning().into_iter().collect();
        Damage { warnings, ..Damage::default() }.audited(self.audit(), &self.header)
    }
}
