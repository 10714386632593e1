//! The one pass over a trace that gathers what the page and the pictures show.

mod calls;
mod files;
mod ops;
mod requests;
mod threads;

pub(crate) use ops::{Kind, Op};
pub(crate) use requests::device_name;
pub(crate) use threads::Life;

use crate::bins::Layer;
use calls::Calls;
use foldhash::HashSet;
use iotape_analyze::compare::{Comparison, Profile, Profiler};
use iotape_analyze::explain::{Explainer, Explanation};
use iotape_analyze::{Summarizer, Summary};
use iotape_model::units::counted;
use iotape_model::{Bytes, Device, Header, Health, Nanos, Operation, Times};
use requests::Requests;

/// How many of the slowest calls are taken apart.
const EXPLAINED: usize = 1000;

/// Takes a trace's operations, and gives what a report shows of them.
pub struct Collector {
    summarizer: Summarizer,
    explainer: Explainer,
    profiler: Option<Profiler>,
    calls: Calls,
    requests: Requests,
    /// In a trace without times, the number of calls so far, which stands in for the time.
    ordinal: Option<u64>,
    start: Nanos,
    end: Nanos,
    linked: u64,
}

/// What a report shows of one trace.
pub struct Collected {
    /// What the report calls the trace; safe to print.
    pub label: String,
    /// The flags that chose a part of the trace, if any did; safe to print.
    pub selection: Option<String>,
    /// What the trace adds up to.
    pub summary: Summary,
    /// From the first start to the last finish.
    pub(crate) span: (u64, u64),
    pub(crate) calls: Layer,
    pub(crate) call_ops: Vec<Op>,
    pub(crate) files: Vec<Bytes>,
    pub(crate) files_binned: bool,
    /// The file system of each file that was read or written, where the trace says.
    file_systems: Vec<Option<Device>>,
    pub(crate) threads: Vec<Life>,
    pub(crate) requests: Layer,
    pub(crate) request_ops: Vec<Op>,
    pub(crate) devices: Vec<String>,
    pub(crate) programs: Vec<String>,
    pub(crate) traffic: Layer,
    pub(crate) explanations: Vec<Explanation>,
    /// The number of calls that waited for a block request.
    pub(crate) linked: u64,
    profile: Option<Profile>,
    /// What changed from the trace before it.
    pub(crate) changes: Option<Comparison>,
}

/// Works out what changed from the first of two traces to the second.
pub fn compare(traces: &mut [Collected]) {
    if let [a, b] = traces {
        let profiles = a.profile.take().zip(b.profile.take());
        b.changes = profiles.map(|(a, b)| Comparison::new(a, b, &[]));
    }
}

impl Collector {
    /// A collector for one of the `traces` that share a report, and so its size.
    pub fn new(header: &Header, traces: usize) -> Collector {
        let share = traces.max(1);
        Collector {
            summarizer: Summarizer::new(header),
            explainer: Explainer::new(header, EXPLAINED.div_ceil(share)),
            profiler: (traces == 2).then(|| Profiler::new(header)),
            calls: Calls::new(share),
            requests: Requests::new(header, share),
            ordinal: (header.times == Times::None).then_some(0),
            start: Nanos(u64::MAX),
            end: Nanos::ZERO,
            linked: 0,
        }
    }

    /// Takes the next operation.
    #[inline]
    pub fn push(&mut self, operation: &Operation) {
        self.summarizer.push(operation);
        if let Some(profiler) = &mut self.profiler {
            profiler.push(operation);
        }
        let Collector { explainer, requests, calls, .. } = self;
        let links =
            explainer.push(operation, &mut |bytes| requests.traffic(bytes, &mut calls.files));
        self.linked += u64::from(!links.is_empty());
        match *operation {
            Operation::Call(op) => {
                self.ordinal = self.ordinal.map(|calls| calls + 1);
                let start = self.cover(op.start, op.finish);
                self.calls.call(op, start);
            }
            Operation::Fault { thread, time, file: Some(file), fault } => {
                let start = self.cover(time - fault.duration.unwrap_or_default(), time);
                self.calls.fault(thread, start, file, fault);
            }
            Operation::Request(request) => {
                self.cover(request.start(), request.completed.unwrap_or(request.start()));
                self.requests.request(request);
            }
            Operation::Spawn { thread, time, .. } => {
                self.calls.threads.number(thread, self.ordinal.map_or(time, Nanos));
            }
            Operation::Exit { thread, time, .. } => {
                self.calls.threads.exit(thread, self.ordinal.map_or(time, Nanos));
            }
            _ => {}
        }
    }

    /// Widens the time axis for an operation, and gives its place there.
    #[inline]
    fn cover(&mut self, start: Nanos, finish: Nanos) -> Nanos {
        let (start, finish) = self.ordinal.map_or((start, finish), |at| (Nanos(at), Nanos(at + 1)));
        self.start = self.start.min(start);
        self.end = self.end.max(finish);
        start
    }

    /// What was collected, given what to call the trace and how complete it turned out to be.
    pub fn finish(self, label: String, health: Health) -> Collected {
        let Collector { mut calls, mut requests, .. } = self;
        let explanations =
            self.explainer.finish(&mut |bytes| requests.traffic(bytes, &mut calls.files));
        let start = self.start.min(self.end).0;
        Collected {
            label,
            selection: None,
            profile: self.profiler.map(|profiler| profiler.finish(&health)),
            changes: None,
            summary: self.summarizer.finish(health),
            span: (start, self.end.0.max(start.saturating_add(1))),
            calls: calls.binner.finish(),
            call_ops: calls.ops.all,
            files: calls.files.all,
            files_binned: calls.files.binned,
            file_systems: calls.files.devices,
            threads: calls.threads.all,
            requests: requests.binner.finish(),
            request_ops: requests.ops.all,
            devices: requests.devices.all,
            programs: requests.programs.all,
            traffic: requests.traffic.finish(),
            explanations,
            linked: self.linked,
        }
    }
}

impl Collected {
    /// Whether it has block requests.
    pub fn has_requests(&self) -> bool {
        !self.devices.is_empty()
    }

    /// Stretches the time axis over the whole run, which can go on long after its last call.
    pub fn span_the_run(&mut self) {
        if self.summary.header.times != Times::None {
            self.span.1 =
                self.span.1.max(self.span.0.saturating_add(self.summary.health.duration.0));
        }
    }

    /// The files that are known to lie on a traced device. Of the others, that no request shows
    /// does not mean that the cache served them.
    pub(crate) fn files_on_traced_devices(&self) -> Vec<u32> {
        let file_system = |file: u32| self.file_systems.get(file as usize).copied().flatten();
        let reached: HashSet<u32> = self.traffic.cells("files").map(|cell| cell.place).collect();
        let named = self.summary.header.devices.iter().map(|info| info.device);
        let traced: HashSet<Device> =
            reached.iter().filter_map(|&file| file_system(file)).chain(named).collect();
        let is_traced = |file: &u32| {
            reached.contains(file)
                || file_system(*file).is_some_and(|device| traced.contains(&device))
        };
        (1..self.files.len() as u32).filter(is_traced).collect()
    }

    pub(crate) fn has_calls(&self) -> bool {
        !self.call_ops.is_empty()
    }

    /// The recorded command as one line, if the trace has it.
    pub(crate) fn command(&self) -> Option<String> {
        let word = |word: &Bytes| match word.is_empty() || word.contains(&b' ') {
            true => format!("'{word}'"),
            false => word.to_string(),
        };
        let words: Vec<String> = self.summary.header.command.iter().map(word).collect();
        (!words.is_empty()).then(|| words.join(" "))
    }

    /// What the trace lacks, as sentences without their full stops.
    pub(crate) fn gaps(&self) -> Vec<String> {
        let Summary { health, header, .. } = &self.summary;
        let stated = [
            (health.lost > 0).then(|| {
                format!("lost {}, so the figures are too low", counted(health.lost, "event"))
            }),
            (health.damage.unparsed > 0).then(|| {
                format!("could not understand {}", counted(health.damage.unparsed, "line"))
            }),
            health.damage.truncated.then(|| "the trace ends before the recording did".into()),
            match header.times {
                Times::None => {
                    Some("the trace has no times, so calls are placed by their number".into())
                }
                Times::Starts => Some("the trace does not say how long calls took".into()),
                Times::Full => None,
            },
        ];
        let spots = health.blind_spots.iter().map(|spot| spot.message().to_owned());
        stated.into_iter().flatten().chain(spots).chain(health.damage.warnings.clone()).collect()
    }
}
