//! Adds operations up into a summary.

use super::relay::{Figures, Relay};
use super::traffic::FileTraffic;
use super::{CallSummary, Earlier, Summary, Totals};
use crate::devices::Devices;
use crate::explain::{Explainer, OVERVIEW_CALLS, Traffic};
use crate::findings::{self, RunLength};
use crate::{Access, Activity, Busy, Class, Observer, Op, Options, Sample, Sampler};
use foldhash::HashMap;
use iotape_model::{
    Bytes, CallOp, FileKind, Header, Health, Interface, Nanos, Operation, Scope, Sys, Window,
};
use std::cmp::Reverse;

const PREFIXES: [&str; 3] = ["", "aio:", "io_uring:"];
/// A damaged trace can hold any number of names; the rest count as `other`.
const MOST_UNLISTED: usize = 1024;

/// Takes a trace's operations, and gives its [`Summary`].
pub struct Summarizer {
    header: Header,
    sampler: Sampler,
    run: RunLength,
    sums: Sums,
}

/// What the samples go into.
struct Sums {
    window: Window,
    /// The calls' names, by interface and then by [`Sys`]; those outside the table follow.
    names: Vec<Bytes>,
    unlisted: HashMap<Bytes, usize>,
    relay: Relay,
    earlier: Option<Earlier>,
    traffic: FileTraffic,
    devices: Devices,
    request_busy: Busy,
}

/// Shows a view of the caller's exactly what the summary adds up.
struct Both<'a, O>(&'a mut Sums, &'a mut O);

impl<O: Observer> Observer for Both<'_, O> {
    #[inline(always)]
    fn sample(&mut self, sample: &Sample) {
        self.0.add(sample);
        self.1.sample(sample);
    }

    fn earlier(&mut self, sample: &Sample) {
        self.0.add_earlier(sample);
        self.1.earlier(sample);
    }

    fn traffic(&mut self, traffic: Traffic) {
        if let Some((path, _)) = traffic.owner {
            self.0.traffic.add(self.0.relay.number(path, FileKind::Regular), &traffic);
        }
        self.1.traffic(traffic);
    }
}

impl Summarizer {
    /// A summarizer for the whole of the trace that has this header.
    pub fn new(header: &Header) -> Summarizer {
        Summarizer::with(header, Options::default())
    }

    /// A summarizer for a window of the trace, or one that keeps more detail.
    pub fn with(header: &Header, mut options: Options) -> Summarizer {
        if Explainer::has_evidence(header) {
            options.explained = options.explained.max(OVERVIEW_CALLS);
        }
        let names = PREFIXES.iter().flat_map(|prefix| {
            Sys::ALL.iter().map(move |sys| format!("{prefix}{}", sys.name()).into_bytes().into())
        });
        let sums = Sums {
            window: options.window,
            names: names.collect(),
            unlisted: HashMap::default(),
            relay: Relay::new(&options),
            earlier: None,
            traffic: FileTraffic::default(),
            devices: Devices::new(header),
            request_busy: Busy::new(options.busy_spans),
        };
        let (sampler, run) = (Sampler::new(header, &options), RunLength::new(options.window));
        Summarizer { header: header.clone(), sampler, run, sums }
    }

    /// Takes the next operation of a trace of which everything is selected.
    #[inline]
    pub fn push(&mut self, operation: &Operation) {
        self.push_scoped(operation, Scope::Selected);
    }

    /// Takes the next operation, selected or not.
    pub fn push_scoped(&mut self, operation: &Operation, scope: Scope) {
        self.observe(operation, scope, &mut |_: &Sample| {});
    }

    /// Takes the next operation, and shows `observer` the samples that are added up.
    #[inline]
    pub fn observe(&mut self, operation: &Operation, scope: Scope, observer: &mut impl Observer) {
        self.sampler.push(operation, scope, &mut Both(&mut self.sums, observer));
        if self.sums.relay.wants_sweep() {
            self.sums.sweep(false, observer);
        }
        if !matches!(operation, Operation::Call(_)) && scope == Scope::Selected {
            self.run.note(operation);
            if let Operation::Exit { thread, .. } = operation {
                self.sums.relay.exit(thread.id);
            }
        }
    }

    /// The summary, given how complete the trace turned out to be.
    pub fn finish(self, health: Health) -> Summary {
        self.finish_observed(health, &mut |_: &Sample| {})
    }

    /// The same, after showing `observer` what was held back.
    pub fn finish_observed(self, health: Health, observer: &mut impl Observer) -> Summary {
        let Summarizer { header, mut sampler, run, mut sums } = self;
        let neighbours = sampler.neighbours();
        let explanations = sampler.finish(&mut Both(&mut sums, observer));
        sums.sweep(true, observer);
        let Figures { busy, calls: by_call, mut files } = sums.relay.finish();
        let mut activities: Vec<_> = Activity::ALL.into_iter().zip(by_call.activities).collect();
        activities.retain(|(_, tally)| tally.count > 0 || tally.time > Nanos::ZERO);
        activities.sort_by_key(|(_, tally)| Reverse(tally.time));
        let named = sums.names.into_iter().zip(by_call.by_name);
        let mut calls: Vec<_> = named.map(|(name, call)| CallSummary { name, ..call }).collect();
        calls.retain(|call| call.all.count > 0);
        calls.sort_by_key(|call| Reverse((call.all.time, call.all.count)));
        let (mut programs, mut totals) = (by_call.programs.all, Totals::default());
        programs.retain(|program| program.totals != Totals::default());
        programs.sort_by_key(|one| Reverse((one.totals.time_with_faults(), one.totals.calls)));
        programs.iter().for_each(|program| totals.merge(&program.totals));
        totals.fetched = totals.fetched.saturating_add(sums.traffic.add_fetched(&mut files.all));
        let mut findings =
            files.watcher.findings(&files.all, &sums.traffic, &run, &header, &health);
        findings::add_competing_io(&mut findings, &neighbours, totals.time, health.duration);
        let (files, unnamed) = files.finish();
        let devices =
            sums.devices.finish((sums.window != Window::default()).then_some(health.duration));
        Summary {
            header,
            health,
            window: sums.window,
            totals,
            storage_busy: busy.total(),
            busy,
            request_busy: sums.request_busy,
            earlier: sums.earlier,
            activities,
            calls,
            files,
            unnamed,
            failed_lookups: by_call.failed_lookups,
            programs,
            devices,
            explanations,
            neighbours,
            findings,
        }
    }
}

impl Sums {
    #[inline(always)]
    fn add(&mut self, sample: &Sample) {
        let Some(thread) = sample.thread else { return self.add_request(sample) };
        let name = self.number_of_name(sample);
        // `sync` has a label in place of a path, and is in no file's row.
        let is_label =
            sample.kind == FileKind::Unknown && sample.call.is_some_and(|op| op.file().is_none());
        let path = sample.path.filter(|_| !is_label);
        self.relay.push(path, thread, name as u16, &sample.access);
        if sample.op == Some(Op::Rename)
            && let Some(op) = sample.call
        {
            self.add_replaced(op, sample.access);
        }
    }

    #[cold]
    fn sweep(&mut self, last: bool, observer: &mut impl Observer) {
        if let Some(folded) = self.relay.sweep(last) {
            self.traffic.renumber(&folded.places);
            observer.folded(&folded.paths);
        }
    }

    #[inline(never)]
    fn add_request(&mut self, sample: &Sample) {
        if let Some(request) = sample.request {
            self.devices.add(request);
        }
        if let Some(busy) = sample.busy() {
            self.request_busy.add(self.window.clip(busy));
        }
    }

    #[inline(never)]
    fn add_replaced(&mut self, op: &CallOp, rename: Access) {
        if let Some(target) = op.second.named {
            let mut access = Access { kind: target.kind, ..rename };
            (access.hints.replaced, access.hints.removes) = (true, false);
            self.relay.push(Some(&target.path), op.thread, 0, &access);
        }
    }

    #[cold]
    fn add_earlier(&mut self, sample: &Sample) {
        let Some(busy) = sample.busy().filter(|busy| busy.end > self.window.from) else { return };
        if sample.is_request {
            return self.request_busy.add(self.window.clip(busy));
        }
        let duration = busy.end - busy.start;
        self.relay.add_busy(busy);
        let calls = self.earlier.as_ref().map_or(0, |earlier| earlier.calls) + 1;
        match &mut self.earlier {
            Some(earlier) if earlier.duration >= duration => earlier.calls = calls,
            _ => {
                let number = self.number_of_name(sample);
                let name = match sample.class {
                    Class::Fault => "page fault".into(),
                    _ => self.names[number].clone(),
                };
                self.earlier = Some(Earlier { calls, name, path: sample.path.cloned(), duration });
            }
        }
    }

    #[inline(always)]
    fn number_of_name(&mut self, sample: &Sample) -> usize {
        let listed = sample.interface as usize * Sys::ALL.len() + sample.sys as usize;
        match sample.call {
            Some(op) if sample.sys == Sys::Other && sample.interface == Interface::Call => {
                self.unlisted_call(op.call.name()).unwrap_or(listed)
            }
            _ => listed,
        }
    }

    #[inline(never)]
    fn unlisted_call(&mut self, name: &[u8]) -> Option<usize> {
        let known = self.unlisted.get(name).copied();
        if known.is_some() || self.unlisted.len() == MOST_UNLISTED || name == b"other" {
            return known;
        }
        self.unlisted.insert(name.into(), self.names.len());
        self.names.push(name.into());
        Some(self.names.len() - 1)
    }
}
