//! The one pass over a trace that gathers what the page and the pictures show.

mod calls;
mod files;
mod flames;
mod ops;
mod requests;
mod threads;

pub(crate) use flames::FlameGraph;
pub(crate) use ops::{Op, Traits};
pub(crate) use requests::{Program, device_name};
pub(crate) use threads::Life;

use crate::bins::{Layer, Row};
use calls::Calls;
use flames::Flames;
use foldhash::HashSet;
use iotape_analyze::compare::{Comparison, Profile, Profiler};
use iotape_analyze::explain::Traffic;
use iotape_analyze::{Observer, Options, Sample, Summarizer, Summary};
use iotape_model::units::counted;
use iotape_model::{Bytes, Device, Header, Health, Nanos, Operation, Scope, Times, Window};
use requests::Requests;

/// How many of the slowest calls are taken apart.
const EXPLAINED: usize = 1000;
/// How many stretches of busy time are kept exactly.
const BUSY_SPANS: usize = 65_536;

/// Takes a trace's operations, and gives what a report shows of them.
pub struct Collector {
    summarizer: Summarizer,
    tables: Tables,
    flames: Flames,
}

/// Files the samples that the summary adds up, so that the two cannot differ.
struct Tables {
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
    /// What is predicted for it, or why nothing is; safe to print.
    pub what_if: Option<Result<crate::WhatIf, String>>,
    /// The time axis.
    pub(crate) span: (u64, u64),
    pub(crate) calls: Layer,
    pub(crate) call_ops: Vec<Op>,
    pub(crate) files: Vec<Bytes>,
    /// The numbers in `files` that stand for none of the summary's files or for several, with how many.
    pub(crate) file_counts: Vec<(u32, u32)>,
    /// For each finding, the numbers of its files.
    pub(crate) finding_files: Vec<Vec<u32>>,
    pub(crate) files_binned: bool,
    /// The file system of each file that was read or written, where the trace says.
    file_systems: Vec<Option<Device>>,
    pub(crate) threads: Vec<Life>,
    pub(crate) requests: Layer,
    pub(crate) request_ops: Vec<Op>,
    pub(crate) devices: Vec<String>,
    device_numbers: Vec<Device>,
    /// For each device, whether no request completed, so that those that were issued are counted.
    pub(crate) only_issued: Vec<bool>,
    pub(crate) programs: Vec<Program>,
    /// Each process's bytes in the requests that several queued.
    pub(crate) shares: Layer,
    pub(crate) traffic: Layer,
    /// The number of calls that waited for a block request.
    pub(crate) linked: u64,
    pub(crate) flames: FlameGraph,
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
        Collector::within(header, Window::default(), traces)
    }

    /// The same, for a window of the trace's time.
    pub fn within(header: &Header, window: Window, traces: usize) -> Collector {
        let share = traces.max(1);
        let options = Options {
            window,
            explained: EXPLAINED.div_ceil(share),
            busy_spans: BUSY_SPANS / share,
        };
        let tables = Tables {
            profiler: (traces == 2).then(|| Profiler::new(header, &[])),
            calls: Calls::new(share),
            requests: Requests::new(share),
            ordinal: (header.times == Times::None).then_some(0),
            start: Nanos(u64::MAX),
            end: Nanos::ZERO,
            linked: 0,
        };
        Collector {
            summarizer: Summarizer::with(header, options),
            tables,
            flames: Flames::new(share),
        }
    }

    /// Takes the next operation, which is selected.
    pub fn push(&mut self, operation: &Operation) {
        self.observe(operation, Scope::Selected);
    }

    /// Takes the next operation, selected or not.
    #[inline]
    pub fn observe(&mut self, operation: &Operation, scope: Scope) {
        let Tables { calls, ordinal, .. } = &mut self.tables;
        match *operation {
            Operation::Call(_) => *ordinal = ordinal.map(|calls| calls + 1),
            Operation::Spawn { thread, time, .. } => {
                calls.threads.number(thread, ordinal.map_or(time, Nanos));
            }
            Operation::Exit { thread, time, .. } => {
                calls.threads.exit(thread, ordinal.map_or(time, Nanos));
            }
            _ => {}
        }
        if let (Operation::Call(op), Scope::Selected) = (operation, scope) {
            self.flames.add(op);
        }
        self.summarizer.observe(operation, scope, &mut self.tables);
    }

    /// What was collected, given what to call the trace and how complete it turned out to be.
    pub fn finish(mut self, label: String, health: Health) -> Collected {
        let summary = self.summarizer.finish_observed(health, &mut self.tables);
        let Tables { profiler, calls, mut requests, start, end, linked, .. } = self.tables;
        let start = start.min(end).0;
        let numbers =
            |paths: &[Bytes]| paths.iter().filter_map(|path| calls.files.find(path)).collect();
        Collected {
            label,
            selection: None,
            what_if: None,
            profile: profiler.map(|profiler| profiler.finish(&summary.health)),
            changes: None,
            span: (start, end.0.max(start.saturating_add(1))),
            file_counts: calls.files.unusual_counts(summary.storage_files()),
            finding_files: summary.findings.iter().map(|finding| numbers(&finding.paths)).collect(),
            calls: calls.binner.finish(),
            call_ops: calls.ops.all,
            files: calls.files.all,
            files_binned: calls.files.binned,
            file_systems: calls.files.devices,
            threads: calls.threads.all,
            only_issued: requests.count_only_issued(&summary.devices),
            requests: requests.binner.finish(),
            request_ops: requests.ops.all,
            devices: requests::device_names(&summary.header, &requests.devices),
            device_numbers: requests.devices,
            programs: requests.programs.finish(&summary.devices),
            shares: requests.shares.finish(),
            traffic: requests.traffic.finish(),
            linked,
            flames: self.flames.finish(),
            summary,
        }
    }
}

impl Observer for Tables {
    #[inline]
    fn sample(&mut self, sample: &Sample) {
        if let Some(profiler) = &mut self.profiler {
            profiler.add(sample);
        }
        let number = self.ordinal.map(|at| (Nanos(at), Nanos(at + 1)));
        let (start, finish) = number.unwrap_or((sample.start, sample.finish));
        self.start = self.start.min(start);
        self.end = self.end.max(finish);
        self.linked += u64::from(sample.counted && !sample.links.is_empty());
        match sample.request {
            Some(request) => self.requests.add(sample, request),
            None => self.calls.add(sample, start),
        }
    }

    fn traffic(&mut self, traffic: Traffic) {
        self.requests.traffic(traffic, &mut self.calls.files);
    }

    fn folded(&mut self, paths: &[(Bytes, Bytes)]) {
        let places = self.calls.files.fold(paths).into();
        self.calls.binner.renumber(&places);
        self.requests.traffic.renumber(&places);
    }
}

impl Collected {
    /// Whether it has block requests.
    pub fn has_requests(&self) -> bool {
        !self.devices.is_empty()
    }

    /// Makes the time axis that of the run or of its window, as in `stats`, and not that of the samples.
    pub fn span_the_run(&mut self) {
        let Summary { header, health, .. } = &self.summary;
        if header.times != Times::None {
            self.span = (health.start.0, health.start.0.saturating_add(health.duration.0.max(1)));
        }
    }

    /// The stretches of time with a call on storage under way, or in a trace without any, a request.
    /// A row's `wait` is the gaps in it.
    pub(crate) fn busy(&self) -> Layer {
        let of_requests = !self.has_calls() && self.has_requests();
        let busy = if of_requests { &self.summary.request_busy } else { &self.summary.busy };
        let rows = busy.spans().iter().map(|span| {
            let length = span.end - span.start;
            Row {
                start: span.start.0,
                duration: length.0,
                wait: (length - span.busy).0,
                ..Row::default()
            }
        });
        Layer { samples: rows.collect(), tables: Vec::new() }
    }

    /// For each device, the numbers of the traced devices that it passes its requests down to.
    pub(crate) fn beneath(&self) -> Vec<Vec<usize>> {
        let number = |device| self.device_numbers.iter().position(|&known| known == device);
        let beneath = |&device: &Device| {
            let pairs = self.summary.health.stacked.iter().filter(|(upper, _)| *upper == device);
            pairs.filter_map(|&(_, lower)| number(lower)).collect()
        };
        self.device_numbers.iter().map(beneath).collect()
    }

    /// For each device, the time that `stats` divides its counts by to give rates.
    pub(crate) fn device_seconds(&self) -> Vec<Option<f64>> {
        let seconds =
            |&device| Some(requests::summary_of(&self.summary.devices, device)?.duration_s);
        self.device_numbers.iter().map(seconds).collect()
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
        let words: Vec<String> = self.summary.header.shareable_command().iter().map(word).collect();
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
        let only_issued = self.devices.iter().zip(&self.only_issued).filter(|(_, only)| **only);
        let issued = only_issued.map(|(name, _)| {
            format!("the trace has no completions for {name}, so its figures are of the requests that were issued")
        });
        stated
            .into_iter()
            .flatten()
            .chain(issued)
            .chain(spots)
            .chain(health.damage.shareable_messages())
            .collect()
    }
}
