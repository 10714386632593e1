//! Turns a trace's operations into a [`Plan`], in one pass.
//!
//! [`skip`] chooses the calls. [`names`], [`files`], [`data`], [`locks`], [`mappings`] and
//! [`rings`] make their steps, [`order`] finds what each waits for, [`threads`] what the time
//! between them was, and [`lanes`] writes them out. [`crossings`] stands in for the renames and
//! links that lead into or out of what is replayed.

mod cost;
mod crossings;
mod data;
mod depth;
mod files;
mod history;
mod lanes;
mod locks;
mod mappings;
mod names;
mod order;
mod ring_state;
mod rings;
mod skip;
mod threads;
mod ticks;
mod timeouts;

use crate::plan::{Mark, Needs, Op, Plan, Step, WORLD, traits};
use crate::report::Skip;
use crate::{CallTimes, Options, Place, Planned, ReplayError, Report, Timing};
use foldhash::{HashMap, HashSet};
use iotape_model::constants::{O_CREAT, O_TRUNC};
use iotape_model::{
    Action, CallOp, Field, FileId, FileKind, Header, Interface, Nanos, OpenId, Operation, Sys,
    Thread, Times, WarmUp,
};
use iotape_resolve::StartingTree;
use lanes::Lanes;
use std::sync::atomic::Ordering::Relaxed;

/// Takes a trace's operations, from a resolver that infers the starting tree.
pub struct Planner<'a> {
    options: &'a Options,
    header: Header,
    lanes: Lanes,
    threads: threads::Threads,
    names: names::Names,
    slots: files::Slots,
    opens: HashMap<OpenId, files::Opened>,
    left_out: HashMap<OpenId, Skip>,
    /// Only if some paths are left out.
    crossings: Option<Box<crossings::Crossings>>,
    contents: HashMap<FileId, order::Contents>,
    locks: HashMap<FileId, locks::Locks>,
    rings: ring_state::Rings,
    /// The rings whose last request is in a chain that has a link that was not queued.
    broken_chains: HashSet<ring_state::Key>,
    /// A close, until the next operation tells whether it was the open file's last.
    closing: Option<files::Closing>,
    lenient: HashSet<Mark>,
    needs: Needs,
    estimate: Option<cost::Estimate>,
    /// Whether the call being planned is selected. If not, only its effect is made, by the world.
    selected: bool,
    prelude: Option<u64>,
    /// The first and the last time in the trace.
    span: Option<(Nanos, Nanos)>,
    /// The count and recorded time of the replayed calls, by call.
    replayed: Vec<(u64, Nanos)>,
    skipped: [u64; Skip::NAMES.len()],
    report: Report,
}

impl<'a> Planner<'a> {
    /// Starts a plan for the trace that has this header.
    pub fn new(header: &Header, options: &'a Options) -> Result<Planner<'a>, ReplayError> {
        let mut report = Report::default();
        report.timing = match (options.timing, header.times) {
            (Some(timing @ (Timing::Diff | Timing::Exact)), Times::None) => {
                return Err(ReplayError::NoTimes(timing.name()));
            }
            (None, Times::None) => {
                report.warnings.push("the trace has no times, so only asap timing applies".into());
                Timing::Asap
            }
            (timing, _) => timing.unwrap_or_default(),
        };
        let mut threads = threads::Threads::default();
        threads.has_waits = header.layers.waits;
        let estimates = report.timing == Timing::Diff && header.cost.is_none();
        let mut lanes = Lanes::new(report.timing).map_err(ReplayError::Spool)?;
        let is_credible = |work: &WarmUp| {
            Nanos::ZERO < work.warm && work.warm < work.cold && work.cold < Nanos::MILLISECOND
        };
        lanes.warm_up =
            header.warm_up.filter(is_credible).filter(|_| report.timing == Timing::Diff);
        Ok(Planner {
            options,
            header: header.clone(),
            lanes,
            threads,
            names: Default::default(),
            slots: Default::default(),
            opens: Default::default(),
            left_out: Default::default(),
            crossings: (!options.map.only.is_empty() || !options.map.ignored.is_empty())
                .then(Box::default),
            contents: Default::default(),
            locks: Default::default(),
            rings: Default::default(),
            broken_chains: Default::default(),
            closing: None,
            lenient: Default::default(),
            needs: Needs::default(),
            estimate: (estimates && header.origin.stops_threads()).then(Default::default),
            selected: true,
            prelude: None,
            span: None,
            replayed: vec![Default::default(); Sys::ALL.len()],
            skipped: Default::default(),
            report,
        })
    }

    /// Takes the next operation. A call that is not `selected` is not replayed, but what it did to
    /// names and sizes is still done, since selected calls may depend on it.
    #[inline]
    pub fn push(&mut self, operation: &Operation, selected: bool) -> Result<(), ReplayError> {
        if self.options.stop.load(Relaxed) {
            return Err(ReplayError::Stopped);
        }
        if self.closing.is_some() {
            self.finish_close(operation);
        }
        self.selected = selected;
        match *operation {
            Operation::Call(op) => {
                self.enter(op.thread, op.start, op.finish)?;
                self.call(op);
            }
            _ => self.other(operation)?,
        }
        self.lanes.failure.take().map_or(Ok(()), |error| Err(ReplayError::Spool(error)))
    }

    fn other(&mut self, operation: &Operation) -> Result<(), ReplayError> {
        match *operation {
            Operation::Submit(op) if self.selected => {
                self.enter(op.thread, op.start, op.start)?;
                self.submit(op);
            }
            Operation::Fault { thread, time, file: Some(file), fault } if self.selected => {
                self.enter(thread, time, time)?;
                self.fault(thread, time, file, fault);
            }
            Operation::Spawn { thread, parent, time } if !self.is_past(time) => {
                self.enter(thread, time, time)?;
                self.threads.spawn(parent, time, &mut self.lanes);
                self.names.leave_folder(self.lanes.current);
            }
            Operation::Exit { thread, last, time } if !self.is_past(time) => {
                self.enter(thread, time, time)?;
                self.threads.exit(thread, last, time, &mut self.lanes);
                if last {
                    self.drop_process_locks(thread.process);
                    self.drop_process_rings(thread.process);
                }
            }
            Operation::Wait { thread, waker, time, wait } if !self.is_past(time) => {
                self.enter(thread, time, time)?;
                if time > self.lanes.begin {
                    self.threads.wait(waker, time, wait, &mut self.lanes);
                }
            }
            Operation::Release { thread, file, time } if !self.is_past(time) => {
                self.enter(thread, time, time)?;
                if file.kind == FileKind::Pipe {
                    self.threads.close_pipe(file.file, thread, time);
                }
                if self.prelude.is_none() {
                    self.lanes.current = WORLD;
                }
                self.left_out.remove(&file.id);
                self.release(file.id, Step::new(Op::Close, Sys::Close));
            }
            Operation::Outside { time, change, .. } if !self.is_past(time) => {
                self.lanes.current = WORLD;
                self.crossings.iter_mut().for_each(|crossings| crossings.note_change(change));
                self.outside_change(change, time);
            }
            Operation::Forget(file) => {
                self.threads.forget(file);
                self.names.forget(file);
                self.crossings.iter_mut().for_each(|crossings| crossings.forget(file));
                self.contents.remove(&file);
                self.locks.remove(&file);
            }
            _ => {}
        }
        Ok(())
    }

    #[inline]
    fn is_past(&self, time: Nanos) -> bool {
        self.options.to.is_some_and(|to| time >= to)
    }

    #[inline]
    fn enter(&mut self, thread: &Thread, start: Nanos, finish: Nanos) -> Result<(), ReplayError> {
        let (_, last) = self.span.get_or_insert_with(|| {
            self.lanes.begin = start.max(self.options.from.unwrap_or_default());
            (self.lanes.begin, finish)
        });
        *last = finish.max(*last);
        self.threads.enter(thread, &mut self.lanes).ok_or(ReplayError::TooManyThreads)
    }

    #[inline]
    fn call(&mut self, op: &CallOp) {
        if self.crossings.is_some() {
            self.complete_crossings(op);
        }
        let lane = self.lanes.current;
        let outcome = match op.interface {
            _ if !self.selected => self.unselected(op),
            Interface::Call => match op.call.action() {
                Action::AsyncSetup | Action::AsyncControl | Action::AsyncEnter => {
                    self.ring_call(op)
                }
                _ => self.admit(op).and_then(|()| self.issue(op)),
            },
            Interface::Aio | Interface::Uring => self.complete(op),
        };
        self.lanes.current = lane;
        if self.crossings.is_some() {
            self.follow_crossings(op);
        }
        match outcome {
            Ok(()) => {
                let (count, time) = &mut self.replayed[op.call.sys as usize];
                *count += 1;
                *time += op.finish - op.start;
            }
            Err(reason) => self.skipped[reason as usize] += 1,
        }
        if op.interface != Interface::Call || self.is_past(op.start) || op.start < self.lanes.begin
        {
            return;
        }
        if outcome.is_err() {
            if op.call.action() == Action::Chdir {
                self.names.others_leave(None, op.thread.process);
            }
            if outcome == Err(Skip::User) && self.changes_attributes(op) {
                self.threads.imitate_call(op, &mut self.lanes);
            } else {
                self.threads.skip_call(op, &mut self.lanes);
            }
        }
        if let Some(overhead) = op.call.unsigned(Field::Overhead) {
            self.lanes.work_until(op.finish);
            self.lanes.pass_over(op.finish + Nanos(overhead).min(Nanos::MILLISECOND));
        }
        self.threads.note_data(op, lane);
        let gap = self.threads.returned(op, lane);
        if let Some(estimate) = &mut self.estimate {
            estimate.add(op, gap);
        }
    }

    fn unselected(&mut self, op: &CallOp) -> Result<(), Skip> {
        let flags = op.call.get(Field::Flags).unwrap_or(O_CREAT);
        let lasts = match op.call.action() {
            // A file that is opened before the replay begins may have another name by its first use.
            Action::Open => op.start < self.lanes.begin || flags & (O_CREAT | O_TRUNC) != 0,
            Action::Write | Action::Copy | Action::Truncate | Action::Allocate => true,
            action => names::changes(action),
        };
        if lasts && !self.is_past(op.start) && !op.call.outcome.failed() && self.admit(op).is_ok() {
            self.lanes.current = WORLD;
            _ = self.issue(op);
        }
        Err(Skip::Unselected)
    }

    /// Plans a call that has been admitted.
    #[inline]
    fn issue(&mut self, op: &CallOp) -> Result<(), Skip> {
        match op.call.action() {
            Action::Read | Action::Write | Action::Copy => self.transfer(op),
            Action::Map | Action::Unmap | Action::Remap | Action::AdviseMap => self.on_mapping(op),
            Action::Sync if op.call.sys == Sys::Msync => self.on_mapping(op),
            Action::Open => self.open(op),
            Action::Close => self.close(op),
            Action::Flock => self.lock(op),
            Action::Fcntl if op.call.is_record_lock() => self.lock(op),
            Action::Sync
            | Action::Dup
            | Action::Fcntl
            | Action::Ioctl
            | Action::Seek
            | Action::Allocate
            | Action::Advise
            | Action::List => self.on_file(op),
            _ => self.on_path(op),
        }
    }

    /// Brings the lane up to a call, and gives its step with the fields that all calls have.
    #[inline(always)]
    fn begin(&mut self, op: &CallOp, kind: Op) -> Step {
        let mut step = Step::new(kind, op.call.sys);
        if op.call.outcome.failed() {
            step.expect(op.call.outcome);
        }
        if self.selected {
            step.traits = traits::COUNTED | traits::TIMED;
            if op.raced {
                step.traits |= traits::LENIENT;
            }
            if op.interface == Interface::Uring {
                step.traits |= traits::VIA_RING;
            }
            self.reach(op.thread, op.start);
        }
        if self.rings.any() {
            self.settle_rings(op);
        }
        step
    }

    /// Brings the lane up to something that is replayed.
    #[inline]
    fn reach(&mut self, thread: &Thread, start: Nanos) {
        if self.prelude.is_none() {
            self.end_prelude();
        }
        self.threads.begin_call(thread, start, &mut self.lanes);
    }

    /// Adds a call's step, which stands for the time until `finish`.
    #[inline(always)]
    fn end(&mut self, step: Step, texts: [&[u8]; 2], finish: Nanos) {
        self.lanes.emit_with(step, texts);
        if step.has(traits::TIMED) {
            self.lanes.resume_at(finish);
        }
    }

    /// What the prelude wrote must not be left for the first replayed sync to write out.
    fn end_prelude(&mut self) {
        let lane = std::mem::replace(&mut self.lanes.current, WORLD);
        if self.needs.write > 0 {
            self.lanes.emit(Step::new(Op::OnFile, Sys::Sync));
        }
        self.prelude = Some(self.lanes.lane().steps);
        self.lanes.current = lane;
    }

    #[inline]
    fn in_place(&self) -> bool {
        matches!(self.options.place, Place::InPlace { .. })
    }

    #[inline]
    fn is_real_device(&self, kind: FileKind) -> bool {
        kind == FileKind::BlockDevice && self.in_place()
    }

    /// Ends the plan, once the trace has ended and the resolver has its starting tree.
    pub fn finish(mut self, mut tree: StartingTree) -> Result<Planned<'a>, ReplayError> {
        self.finish_close(&Operation::Tick(Nanos::ZERO));
        self.drain_rings();
        if let Some(crossings) = self.crossings.take() {
            crossings.finish(&mut tree);
        }
        let (begin, last) = self.span.unwrap_or_default();
        let end = self.options.to.map_or(last, |to| to.min(last));
        self.threads.finish(end, &mut self.lanes);
        (0..self.lanes.all.len()).for_each(|lane| self.lanes.flush(lane));
        if let Some(error) = self.lanes.failure.take() {
            return Err(ReplayError::Spool(error));
        }
        self.needs.slots = self.slots.highest().ok_or(ReplayError::TooManyFiles)?;
        self.needs.descriptors = self.slots.most_descriptors();
        self.report.original_s = (end - begin).seconds();
        self.count_calls();
        if self.report.calls == 0 && self.report.faults == 0 {
            return Err(ReplayError::NoCalls);
        }
        let plan = Plan {
            spool: self.lanes.spool,
            lanes: self.lanes.all.into_iter().map(|lane| lane.plan).collect(),
            prelude: self.prelude.unwrap_or(0),
            needs: self.needs,
            lenient: self.lenient,
            cuts: self.threads.cuts,
            cost: self.estimate.map(|times| times.cost()).or(self.header.cost).unwrap_or_default(),
            warm_up: self.lanes.warm_up,
            has_speeds: self.threads.has_speeds,
            works: self.header.layers.waits,
            report: self.report,
        };
        Ok(Planned::new(plan, tree, self.options))
    }

    fn count_calls(&mut self) {
        let report = &mut self.report;
        let skipped = Skip::NAMES.into_iter().zip(self.skipped);
        report.skipped = skipped.filter(|&(_, count)| count > 0).collect();
        let mut calls: Vec<_> = Sys::ALL.iter().zip(&self.replayed).collect();
        calls.retain(|(_, (count, _))| *count > 0);
        calls.sort_by_key(|&(_, &(count, time))| std::cmp::Reverse((time, count)));
        let has_durations = calls.first().is_some_and(|(_, (_, time))| *time > Nanos::ZERO);
        report.by_call = Vec::from_iter(calls.into_iter().map(|(sys, &(count, time))| CallTimes {
            name: sys.name(),
            count,
            recorded_s: has_durations.then(|| time.seconds()),
            replayed_s: None,
        }));
        report.replayed = report.by_call.iter().map(|call| call.count).sum();
        report.calls = report.replayed + self.skipped.iter().sum::<u64>();
        if report.timing == Timing::Diff && self.header.origin.stops_threads() {
            report.warnings.push(format!(
                "the prediction is rough: most of the time in a trace from {} is the tracer's, which can \
                 only be estimated; for a close one, record as root with `iotape record`",
                self.header.origin.name()
            ));
        }
        if report.replayed == 0 && report.faults == 0 {
            report.warnings.push("no call was replayed; the reasons are under `skipped`".into());
        }
    }
}
