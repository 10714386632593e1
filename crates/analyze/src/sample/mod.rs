//! Turns operations into samples, which are all that any view adds up.
//!
//! Most calls make one [`Access`] directly. A copy's time is shared out in `copy`, by what
//! `off_cpu` knows of its waits, and `aio` works out when a request completed.

mod aio;
mod copy;
mod off_cpu;

use crate::explain::{Explainer, Explanation, Link, Neighbour, Traffic};
use crate::{Access, Activity, Class};
use aio::Completions;
use foldhash::HashMap;
use iotape_model::{
    Action, BlockRequest, Bytes, CallOp, Device, FileKind, Header, Interface, Operation, Pid,
    Scope, Thread, Window,
};
use off_cpu::{OffCpu, Waits};
use std::ops::Deref;

/// An access, with the file and the thread that it belongs to.
#[derive(Clone, Copy)]
pub struct Sample<'a> {
    /// The file, or the name of a block request's device. Some calls have none.
    pub path: Option<&'a Bytes>,
    /// The thread that made the call or the fault.
    pub thread: Option<&'a Thread>,
    /// The call. An AIO request that succeeded lacks it, if its time was only known later.
    pub call: Option<&'a CallOp<'a>>,
    /// The block request, if it is one.
    pub request: Option<&'a BlockRequest>,
    /// The block requests that the call waited for.
    pub links: &'a [Link],
    /// What was done.
    pub access: Access,
}

impl Deref for Sample<'_> {
    type Target = Access;

    #[inline]
    fn deref(&self) -> &Access {
        &self.access
    }
}

impl<'a> Sample<'a> {
    #[inline(always)]
    fn of_thread(path: Option<&'a Bytes>, thread: &'a Thread, access: Access) -> Sample<'a> {
        Sample { path, thread: Some(thread), call: None, request: None, links: &[], access }
    }

    /// The process; for a block request, the one that queued its first piece, or else 0.
    #[inline]
    pub fn pid(&self) -> Pid {
        let queued = || self.request?.parts.first().map(|part| part.pid.unwrap_or(Pid(part.tid.0)));
        self.thread.map(|thread| thread.pid).or_else(queued).unwrap_or_default()
    }

    /// The cgroup of the thread that made the call or the fault.
    #[inline]
    pub fn cgroup(&self) -> Option<&'a Bytes> {
        self.thread?.cgroup.as_ref()
    }

    /// The name of that process's thread.
    pub fn process(&self) -> Option<&'a Bytes> {
        match self.thread {
            Some(thread) => thread.name.as_ref(),
            None => self.request?.parts.first()?.name.as_ref(),
        }
    }
}

/// Takes what a [`Sampler`] makes of the selected operations.
pub trait Observer {
    /// Takes a sample that is selected.
    fn sample(&mut self, sample: &Sample);

    /// Takes a sample that began before the window, and ran on into it.
    fn earlier(&mut self, _sample: &Sample) {}

    /// Takes bytes that reached a device, some time after their request.
    fn traffic(&mut self, _traffic: Traffic) {}

    /// Takes paths that a summary has folded, each with the row that now has its figures.
    fn folded(&mut self, _paths: &[(Bytes, Bytes)]) {}
}

impl<F: FnMut(&Sample)> Observer for F {
    #[inline(always)]
    fn sample(&mut self, sample: &Sample) {
        self(sample);
    }
}

#[inline(always)]
fn deliver(observer: &mut impl Observer, scope: Scope, sample: &Sample) {
    match scope {
        Scope::Selected => observer.sample(sample),
        Scope::Earlier => observer.earlier(sample),
        Scope::Other => {}
    }
}

/// How a trace is to be added up.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// The time that is selected.
    pub window: Window,
    /// How many of the slowest calls are taken apart.
    pub explained: usize,
    /// How many stretches of busy time are kept apart.
    pub busy_spans: usize,
}

impl Default for Options {
    fn default() -> Options {
        Options { window: Window::default(), explained: 0, busy_spans: 4096 }
    }
}

/// Turns a trace's operations into samples. It needs those that are not selected too, since they
/// explain those that are.
pub struct Sampler {
    devices: HashMap<Device, Bytes>,
    /// What `sync` acts on.
    everything: Bytes,
    explainer: Option<Box<Explainer>>,
    completions: Option<Completions>,
    waits: Option<Waits>,
}

impl Sampler {
    /// A sampler for the trace that has this header.
    pub fn new(header: &Header, options: &Options) -> Sampler {
        let explainer = Explainer::new(header, options.explained).within(options.window);
        Sampler {
            explainer: explainer.is_active().then(|| Box::new(explainer)),
            completions: Some(Completions::default()),
            ..Sampler::of_latencies(header)
        }
    }

    /// A sampler whose accesses add up to the totals of [`Sampler::new`]'s. It links nothing.
    pub(crate) fn of_totals(header: &Header) -> Sampler {
        Sampler { completions: Some(Completions::default()), ..Sampler::of_latencies(header) }
    }

    /// A sampler for a view that uses durations alone. It links nothing, and holds nothing back.
    pub(crate) fn of_latencies(header: &Header) -> Sampler {
        let devices = header.devices.iter().map(|info| (info.device, info.name.clone()));
        Sampler {
            devices: devices.collect(),
            everything: "(all file systems)".into(),
            explainer: None,
            completions: None,
            waits: header.layers.waits.then(Waits::default),
        }
    }

    /// Takes the next operation, and gives `observer` the samples that it completes.
    #[inline(always)]
    pub fn push(&mut self, operation: &Operation, scope: Scope, observer: &mut impl Observer) {
        if let Some(explainer) = &mut self.explainer {
            explainer.push_scoped(operation, scope, &mut |traffic| observer.traffic(traffic));
        }
        match *operation {
            Operation::Call(op) => self.call(op, scope, observer),
            _ => self.note(operation, scope, observer),
        }
    }

    /// The programs that selected calls have waited behind, the worst first.
    pub(crate) fn neighbours(&mut self) -> Vec<Neighbour> {
        let name_of = |device| self.devices.get(&device).cloned().unwrap_or_default();
        self.explainer.as_mut().map(|explainer| explainer.neighbours(name_of)).unwrap_or_default()
    }

    /// Gives `observer` what was held back, and returns the slowest calls, slowest first.
    pub fn finish(self, observer: &mut impl Observer) -> Vec<Explanation> {
        if let Some(completions) = self.completions {
            completions.finish(observer);
        }
        let finish = |explainer: Box<Explainer>| explainer.finish(&mut |one| observer.traffic(one));
        self.explainer.map(finish).unwrap_or_default()
    }

    /// Gives `each` the samples of a call that has not returned yet.
    pub(crate) fn unfinished(&self, op: &CallOp, mut each: impl FnMut(&Sample)) {
        accesses(op, None, &self.everything, |path, access| {
            each(&Sample { call: Some(op), ..Sample::of_thread(path, op.thread, access) });
        });
    }

    #[inline(always)]
    fn call(&mut self, op: &CallOp, scope: Scope, observer: &mut impl Observer) {
        let off_cpu = self.waits.as_mut().map(|waits| waits.take(op.thread.id, op.start));
        // Most calls of a large trace are plain reads and writes. Their samples are made in place.
        if let (Some(side), None) | (None, Some(side)) = (&op.read, &op.write)
            && (scope, op.interface) == (Scope::Selected, Interface::Call)
            && side.file.kind != FileKind::Anonymous
            && self.explainer.as_ref().is_none_or(|explainer| !explainer.links_requests())
        {
            let mut access = Access::of_transfer(op, Activity::of(op), side, op.write.is_some());
            access.runnable = off_cpu.unwrap_or_default().runnable;
            let sample = Sample::of_thread(Some(&side.file.path), op.thread, access);
            observer.sample(&Sample { call: Some(op), ..sample });
        } else {
            self.any_call(op, off_cpu, scope, observer);
        }
    }

    #[inline(never)]
    fn any_call(
        &mut self,
        op: &CallOp,
        off_cpu: Option<OffCpu>,
        scope: Scope,
        observer: &mut impl Observer,
    ) {
        let links = self.explainer.as_ref().map_or(&[][..], |explainer| explainer.links());
        if let Some(completions) = &mut self.completions
            && completions.is_concerned_with(op)
        {
            completions.note_call(op, observer);
        }
        accesses(op, off_cpu, &self.everything, |path, access| {
            let mut sample =
                Sample { call: Some(op), links, ..Sample::of_thread(path, op.thread, access) };
            if let Some(explainer) = &self.explainer
                && sample.class == Class::Read
                && sample.bytes > 0
            {
                // Either sign of a miss is enough.
                let signs = [sample.cached, explainer.was_cached(op)];
                sample.access.cached = signs.into_iter().flatten().min();
            }
            match &mut self.completions {
                Some(completions) if op.interface == Interface::Aio => {
                    completions.reaped(op, sample, scope, observer);
                }
                _ => deliver(observer, scope, &sample),
            }
        });
    }

    #[inline(never)]
    fn note(&mut self, operation: &Operation, scope: Scope, observer: &mut impl Observer) {
        match *operation {
            Operation::Request(request) => {
                let name = self.devices.entry(request.device);
                let name = name.or_insert_with(|| request.device.to_string().into_bytes().into());
                let sample = Sample {
                    path: Some(name),
                    thread: None,
                    call: None,
                    request: Some(request),
                    links: &[],
                    access: Access::of_request(request),
                };
                deliver(observer, scope, &sample);
            }
            Operation::Fault { thread, time, file: Some(file), fault } => {
                let mut access = Access::of_fault(fault, time, file.kind);
                if let Some(waits) = &self.waits {
                    access.runnable = waits.since(thread.id, access.start).runnable;
                }
                deliver(observer, scope, &Sample::of_thread(Some(&file.path), thread, access));
            }
            Operation::Submit(op) if op.interface == Interface::Aio => {
                self.completions.iter_mut().for_each(|completions| completions.submitted(op));
            }
            Operation::Wait { thread, time, wait, .. } => {
                self.waits.iter_mut().for_each(|waits| waits.add(thread.id, time, wait));
            }
            Operation::Exit { thread, last, .. } => {
                self.waits.iter_mut().for_each(|waits| waits.forget(thread.id));
                self.completions.iter_mut().for_each(|all| all.exit(thread, last, observer));
            }
            _ => {}
        }
    }
}

/// Gives `each` the accesses of a call, with their files.
#[inline(always)]
fn accesses<'a>(
    op: &'a CallOp,
    off_cpu: Option<OffCpu>,
    everything: &'a Bytes,
    mut each: impl FnMut(Option<&'a Bytes>, Access),
) {
    let activity = Activity::of(op);
    // An async request does not hold up its thread, so the thread's waits are not its own.
    let off_cpu = off_cpu.filter(|_| op.interface == Interface::Call);
    let runnable = off_cpu.unwrap_or_default().runnable;
    let (path, access) = match (&op.read, &op.write) {
        (Some(read), Some(write)) => {
            let [from, to] = copy::sides(op, activity, [read, write], off_cpu);
            each(Some(&read.file.path), Access { runnable, ..from });
            (Some(&write.file.path), to)
        }
        (Some(side), None) | (None, Some(side)) => {
            (Some(&side.file.path), Access::of_transfer(op, activity, side, op.write.is_some()))
        }
        (None, None) => {
            let is_sync = op.call.action() == Action::Sync;
            let (path, kind) = match op.file() {
                Some((path, kind)) => (Some(path), kind),
                None => (is_sync.then_some(everything), FileKind::Unknown),
            };
            (path, Access::of_other_call(op, activity, kind))
        }
    };
    each(path, Access { runnable, ..access });
}
