//! Adds a stream of operations up into a [`Frame`] for each interval.

use super::frame::{Frame, Place, Process, Usage};
use super::in_flight::InFlight;
use super::intervals::Intervals;
use crate::{Op, Sample, Sampler};
use foldhash::HashMap;
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use iotape_model::{
    Bytes, Device, Field, Header, Mount, Nanos, Operation, Pid, Scope, Thread, path,
};
use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;

/// At this many places in one interval, those with the least time are summed.
const MOST_PLACES: usize = 20_000;
const MOST_MOUNTS: usize = 4096;

/// Takes a trace's operations, and gives [`Frame`]s as they become due. It counts as `stats` does.
pub struct Meter {
    sampler: Sampler,
    intervals: Intervals,
    in_flight: InFlight,
    hang: Nanos,
    sums: Sums,
    due: Vec<Frame>,
}

/// The open interval's sums, and what is needed to place a sample in them.
#[derive(Default)]
struct Sums {
    calls: HashTable<(Place, Usage)>,
    hasher: RandomState,
    requests: BTreeMap<(Bytes, Option<Op>), Usage>,
    lost: u64,
    /// The name of each living process's first thread.
    names: HashMap<Pid, Option<Bytes>>,
    mounts: Arc<BTreeMap<Device, Mount>>,
    mount_points: HashMap<Bytes, Device>,
}

impl Meter {
    /// A meter for the trace that has this header. A call hangs once it has taken the time `hang`.
    pub fn new(header: &Header, interval: Nanos, hang: Nanos) -> Meter {
        Meter {
            sampler: Sampler::of_totals(header),
            intervals: Intervals::new(Some(interval)),
            in_flight: InFlight::default(),
            hang,
            sums: Sums::default(),
            due: Vec::new(),
        }
    }

    /// Takes the next operation, selected or not.
    #[inline]
    pub fn push(&mut self, operation: &Operation, scope: Scope) {
        if scope == Scope::Selected {
            if let Some(now) = super::time_of(operation) {
                while let Some(over) = self.intervals.take_over(now, self.sums.is_empty()) {
                    self.due.push(self.sums.take(over, &self.in_flight, self.hang));
                }
            }
            self.follow(operation);
        }
        self.sampler.push(operation, scope, &mut |sample: &Sample| self.sums.add(sample));
    }

    /// Takes out the frames that are due.
    #[inline]
    pub fn frames(&mut self) -> impl Iterator<Item = Frame> {
        self.due.drain(..)
    }

    /// The last frame, which is cut short.
    pub fn finish(mut self) -> Frame {
        self.sampler.finish(&mut |sample: &Sample| self.sums.add(sample));
        self.sums.take(self.intervals.open(), &self.in_flight, self.hang)
    }

    #[inline]
    fn follow(&mut self, operation: &Operation) {
        let sums = &mut self.sums;
        match *operation {
            Operation::Call(call) => _ = self.in_flight.end(call),
            Operation::Submit(call) | Operation::Pending(call) => {
                self.in_flight.note(&[], &self.sampler, call);
            }
            Operation::Spawn { thread, .. } => {
                sums.names.entry(thread.pid).or_insert_with(|| thread.name.clone());
            }
            Operation::Name(tid, name) => {
                sums.names.entry(Pid(tid.0)).and_modify(|known| *known = Some(name.clone()));
            }
            Operation::Exit { thread, last, .. } => {
                self.in_flight.exit(thread, last);
                if last {
                    sums.names.remove(&thread.pid);
                }
            }
            Operation::Mount(mount) => sums.mount(mount),
            Operation::Lost { count, .. } => {
                sums.lost = sums.lost.saturating_add(count);
                self.in_flight.clear();
            }
            _ => {}
        }
    }
}

type Key<'a> = (Pid, Option<&'a Bytes>, Option<&'a Bytes>, Option<&'a Bytes>, Option<Op>);

/// What tells places apart. The device follows from the process and the path.
fn key_of(Place { process, path, op, .. }: &Place) -> Key<'_> {
    (process.pid, process.name.as_ref(), process.cgroup.as_ref(), path.as_ref(), *op)
}

fn hash(hasher: &RandomState, (pid, _, _, path, op): Key) -> u64 {
    hasher.hash_one((pid, path, op))
}

impl Sums {
    fn is_empty(&self) -> bool {
        self.calls.is_empty() && self.requests.is_empty()
    }

    /// The first mount of a file system is the host's, and later ones are those of containers.
    fn mount(&mut self, mount: &Mount) {
        let known = self.mounts.get(&mount.device);
        let is_new = known.is_none_or(|known| known.file_system != mount.file_system);
        if is_new && self.mounts.len() < MOST_MOUNTS {
            Arc::make_mut(&mut self.mounts).insert(mount.device, mount.clone());
        }
        if self.mount_points.len() < MOST_MOUNTS {
            self.mount_points.entry(mount.path.clone()).or_insert(mount.device);
        }
    }

    #[inline]
    fn add(&mut self, sample: &Sample) {
        match (sample.thread, sample.path) {
            (Some(thread), _) if sample.is_storage() => self.add_call(thread, sample),
            (None, Some(device)) => {
                self.requests.entry((device.clone(), sample.op)).or_default().add(sample);
            }
            _ => {}
        }
    }

    #[inline]
    fn add_call(&mut self, thread: &Thread, sample: &Sample) {
        let of_process = || self.names.get(&thread.pid)?.as_ref();
        let name = if thread.tid.0 == thread.pid.0 { None } else { of_process() };
        let (name, cgroup) = (name.or(thread.name.as_ref()), thread.cgroup.as_ref());
        let key = (thread.pid, name, cgroup, sample.path, sample.op);
        let found = self.calls.find_mut(hash(&self.hasher, key), |(place, _)| key_of(place) == key);
        if let Some((_, usage)) = found {
            return usage.add(sample);
        }
        let place = Place {
            process: Process { pid: thread.pid, name: name.cloned(), cgroup: cgroup.cloned() },
            path: sample.path.cloned(),
            op: sample.op,
            device: self.device_of(sample),
        };
        self.make_room();
        self.usage_at(place).add(sample);
    }

    fn device_of(&self, sample: &Sample) -> Option<Device> {
        let shown = sample.call.and_then(|call| {
            let moved = [call.read, call.write].into_iter().flatten().map(|side| side.file);
            let mut files = moved.chain(call.opened).chain(call.first.open);
            let inode =
                files.find(|file| Some(&file.path) == sample.path).and_then(|file| file.inode);
            let of_stat = || Some(Device::from_kernel(call.call.get(Field::Device)? as u32));
            inode.map(|(device, _)| device).or_else(of_stat)
        });
        shown
            .filter(|device| self.mounts.contains_key(device))
            .or_else(|| self.device_at(sample.path?))
    }

    fn device_at(&self, path: &[u8]) -> Option<Device> {
        path::ancestors(path).find_map(|above| self.mount_points.get(above)).copied()
    }

    fn usage_at(&mut self, place: Place) -> &mut Usage {
        let rehash = |(place, _): &(Place, Usage)| hash(&self.hasher, key_of(place));
        let hashed = hash(&self.hasher, key_of(&place));
        let entry = self.calls.entry(hashed, |(other, _)| *other == place, rehash);
        &mut entry.or_insert_with(|| (place, Usage::default())).into_mut().1
    }

    /// Sums the lesser half over its files. Where that does not make room, over its processes too.
    fn make_room(&mut self) {
        if self.calls.len() < MOST_PLACES {
            return;
        }
        let time = |usage: &Usage| usage.totals.time_with_faults();
        let mut times: Vec<Nanos> = self.calls.iter().map(|(_, usage)| time(usage)).collect();
        let median = *times.select_nth_unstable(MOST_PLACES / 2).1;
        let coarsenings: [fn(&mut Place); 3] = [
            |place| place.path = None,
            |place| place.process.pid = Pid(0),
            |place| (place.process, place.device) = (Process::default(), None),
        ];
        for count in 1..=coarsenings.len() {
            let lesser = self.calls.extract_if(|(_, usage)| time(usage) <= median);
            for (mut place, usage) in lesser.collect::<Vec<_>>() {
                coarsenings[..count].iter().for_each(|coarsen| coarsen(&mut place));
                self.usage_at(place).merge(&usage);
            }
            if self.calls.len() <= MOST_PLACES / 4 * 3 {
                return;
            }
        }
    }

    #[cold]
    fn take(&mut self, over: Range<Nanos>, in_flight: &InFlight, hang: Nanos) -> Frame {
        let unfinished = in_flight.all().filter(|one| one.storage).map(|one| &one.call);
        let mut hanging: Vec<_> =
            unfinished.filter(|call| over.end - call.start >= hang).cloned().collect();
        hanging.sort_by_key(|call| (call.start, call.pid));
        for call in &mut hanging {
            call.duration = over.end - call.start;
            let name = self.names.get(&call.pid).cloned().flatten().or(call.process.clone());
            let process = Process { pid: call.pid, name, cgroup: call.cgroup.clone() };
            let (path, device) = (Some(call.path.clone()), self.device_at(&call.path));
            self.usage_at(Place { process, path, op: Some(call.op), device }).hanging += 1;
        }
        Frame {
            start: over.start,
            length: over.end - over.start,
            lost: std::mem::take(&mut self.lost),
            hanging,
            mounts: self.mounts.clone(),
            calls: self.calls.drain().collect(),
            requests: std::mem::take(&mut self.requests),
        }
    }
}
