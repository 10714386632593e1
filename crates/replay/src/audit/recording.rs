//! Adds up what the replayed calls did in the recording.

use super::left_out::{Omissions, Omitted};
use crate::Options;
use iotape_model::constants::O_DIRECT;
use iotape_model::{
    Action, BlindSpot, Bytes, CallOp, Device, Fault, Field, Header, Health, Interface, Nanos,
    OpenFile, Origin, PAGE, PathMap, Sys,
};
use iotape_workload::{FineHistogram, Graph, Skip};

/// The file systems that are remembered as having been read from.
const MOST_SOURCES: usize = 16;

/// The recording's side of the audit.
#[derive(Default)]
pub struct Recording {
    /// The durations of the replayed calls, by row of the call table.
    pub latencies: Vec<FineHistogram>,
    /// The time that a tracer added to all threads, if the calls say.
    pub delay: Option<Nanos>,
    pub(super) host: Option<Bytes>,
    /// The time in those calls, and in the replayed faults.
    pub(super) time: Nanos,
    pub(super) written: u64,
    pub(super) syncs: u64,
    pub(super) fetches: Option<Fetches>,
    /// The CPU time of the part that is replayed, and of the whole recording.
    pub(super) cpu: Option<Nanos>,
    pub(super) whole_cpu: Option<Nanos>,
    pub(super) omissions: Omissions,
    /// What the trace lacks, if that may be much of the I/O.
    pub(super) lack: Option<String>,
}

/// What the calls and faults had storage read.
#[derive(Default)]
pub struct Fetches {
    of_calls: u64,
    /// An async request's fetch is counted for whichever thread starts it, and that may be one of
    /// the kernel's. So these are the counts of the ring calls, and the direct reads' own bytes.
    of_rings: (u64, u64),
    /// The calls and faults that fetched something, and their time.
    pub misses: u64,
    pub time: Nanos,
    /// The bytes that they would have fetched without readahead.
    pub demanded: u64,
    /// Whether a file was read on a file system that has no block device, and may count no fetch.
    pub has_uncounted: bool,
    /// The file systems that they were on, each with one of the paths.
    pub sources: Vec<(Option<Device>, Bytes)>,
}

impl Fetches {
    pub fn bytes(&self) -> u64 {
        self.of_calls.saturating_add(self.of_rings.0.max(self.of_rings.1))
    }

    fn miss(&mut self, demanded: u64, time: Nanos, source: Option<(Option<Device>, &Bytes)>) {
        self.misses += 1;
        self.time += time;
        self.demanded = self.demanded.saturating_add(demanded);
        if let Some((device, path)) = source
            && self.sources.len() < MOST_SOURCES
            && self.sources.iter().all(|(known, _)| *known != device)
        {
            self.sources.push((device, path.clone()));
        }
    }

    #[inline]
    fn call(&mut self, op: &CallOp) {
        let mut fetched = op.call.unsigned(Field::Fetched).unwrap_or(0);
        let mut sum = &mut self.of_calls;
        if let Some(read) = op.read {
            self.has_uncounted |= device_of(read.file).is_some_and(|device| device.major == 0);
            if op.interface != Interface::Call && read.file.flags.unwrap_or(0) & O_DIRECT != 0 {
                (fetched, sum) = (read.bytes, &mut self.of_rings.1);
            }
        } else if op.call.action() == Action::AsyncEnter {
            return self.of_rings.0 = self.of_rings.0.saturating_add(fetched);
        }
        if fetched > 0 {
            *sum = sum.saturating_add(fetched);
            let open = op.read.or(op.write).map(|data| data.file).or(op.opened).or(op.first.open);
            let device = open.and_then(device_of).or(op.call.device(Field::Device));
            let demanded = op.read.map_or(PAGE, |read| read.bytes.max(PAGE)).min(fetched);
            self.miss(demanded, op.untraced_duration(), op.file().map(|(path, _)| (device, path)));
        }
    }
}

fn device_of(file: &OpenFile) -> Option<Device> {
    file.inode.map(|(device, _)| device)
}

impl Recording {
    pub fn new(header: &Header) -> Recording {
        Recording {
            latencies: vec![FineHistogram::default(); Sys::ALL.len()],
            host: header.host.clone(),
            fetches: (header.origin == Origin::Bpf).then(Fetches::default),
            ..Recording::default()
        }
    }

    /// Takes a call that lies in the replayed time, and what the graph made of it.
    #[inline]
    pub fn call(&mut self, op: &CallOp, fate: Result<(), Skip>, map: &PathMap) {
        if let Some(before) = op.call.unsigned(Field::DelayBefore) {
            let [within, cpu] =
                [Field::DelayWithin, Field::CpuTime].map(|it| op.call.unsigned(it).unwrap_or(0));
            *self.delay.get_or_insert_default() += Nanos(before) + Nanos(within);
            *self.cpu.get_or_insert_default() += Nanos(cpu);
        }
        if let Err(reason) = fate {
            return self.omit(op, reason);
        }
        let (time, action) = (op.untraced_duration(), op.call.action());
        self.latencies[op.call.sys as usize].add(time);
        if !matches!(action, Action::AsyncEnter | Action::Flock | Action::Fcntl) {
            self.time += time;
        }
        // Of a copy to a pipe, a socket or a file that is left out, only the reading is replayed.
        match op.write.filter(|write| write.file.kind.is_storage()) {
            Some(write) if op.read.is_some() && map.apply(&write.file.path).is_none() => {
                self.omit(op, Skip::Outside)
            }
            Some(write) => self.written = self.written.saturating_add(write.bytes),
            None => {}
        }
        self.syncs += u64::from(action == Action::Sync && !op.call.outcome.failed());
        if let Some(fetches) = &mut self.fetches {
            fetches.call(op);
        }
    }

    fn omit(&mut self, op: &CallOp, reason: Skip) {
        use Action::*;
        let action = op.call.action();
        let is_io = match (reason, op.file()) {
            // These wait for other programs, and not for storage.
            _ if matches!(action, Flock | Fcntl | Exec) => false,
            // Only a file takes an offset or a sync.
            (Skip::Unknown, _) => action == Sync || op.call.unsigned(Field::Offset).is_some(),
            (Skip::Outside | Skip::Ignored | Skip::Unselected, file)
            | (Skip::Device | Skip::Unlinked | Skip::Unsupported, file) => {
                file.is_some_and(|(_, kind)| kind.is_storage())
            }
            _ => false,
        };
        if is_io {
            let changes = matches!(
                action,
                Write | Sync | Truncate | Fallocate | Mkdir | Remove | Rename | Link | Symlink
            );
            self.omissions.add(Omitted {
                path: op.file().map_or(&[][..], |(path, _)| path),
                time: op.untraced_duration(),
                written: op.write.map_or(0, |write| write.bytes),
                alters: (changes || op.write.is_some()) && !op.call.outcome.failed(),
                fetches: op.call.unsigned(Field::Fetched).is_some_and(|bytes| bytes > 0),
            });
        }
    }

    /// Takes a fault that lies in the replayed time.
    pub fn fault(&mut self, file: &OpenFile, fault: &Fault, is_replayed: bool) {
        let (time, fetched) = (fault.duration.unwrap_or_default(), fault.fetched.unwrap_or(0));
        if !file.kind.is_storage() {
            return;
        }
        if !is_replayed {
            let (path, alters, fetches) = (&file.path[..], fault.write, fetched > 0);
            return self.omissions.add(Omitted { path, time, written: 0, alters, fetches });
        }
        self.time += time;
        if let Some(fetches) = self.fetches.as_mut().filter(|_| fetched > 0) {
            fetches.of_calls = fetches.of_calls.saturating_add(fetched);
            fetches.miss(fetched.min(fault.bytes), time, Some((device_of(file), &file.path)));
        }
    }

    /// The seconds that the recording would have taken without a tracer. The delays of threads that
    /// ran at once overlap, so for those it is known only if they are small.
    pub fn untraced(&self, graph: &Graph) -> Option<f64> {
        let (length, delay) = (graph.summary.length, self.delay.unwrap_or_default());
        let is_known = graph.threads.len() <= 2 || delay.0 <= length.0 / 10;
        is_known.then(|| (length - delay).seconds())
    }

    /// Takes what is known only at the trace's end.
    pub fn finish(&mut self, health: &Health, options: &Options) {
        self.omissions.settle();
        let audit = &health.damage.audit;
        self.whole_cpu = audit.tasks.as_ref().map(|tasks| tasks.cpu_time);
        if !audit.excerpt && options.from.is_none() && options.to.is_none() {
            self.cpu = self.whole_cpu.or(self.cpu);
        }
        let missing = health.lost.saturating_add(health.damage.unparsed);
        let unseen = health.blind_spots.iter().find_map(|spot| match spot {
            BlindSpot::Uring | BlindSpot::Aio => Some("async requests"),
            BlindSpot::Children => Some("threads or children"),
            BlindSpot::ForeignCalls => Some("calls of another convention"),
            BlindSpot::Mapping => None,
        });
        self.lack = if missing > health.events / 10 {
            let share = 100.0 * missing as f64 / (missing as f64 + health.events as f64);
            Some(format!("the trace lacks {share:.0}% of the program's events"))
        } else {
            unseen.map(|unseen| format!("the trace does not show the program's {unseen}"))
        };
    }
}
