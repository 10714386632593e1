//! Adds operations up into a summary.

use super::busy::Busy;
use super::relay::Relay;
use super::{CallSummary, ProgramSummary, Summary, Tally};
use crate::Activity;
use crate::devices::Devices;
use crate::findings::Surroundings;
use crate::visit::{Deed, Moved, Other, Visit};
use foldhash::HashMap;
use iotape_model::{
    Action, Bytes, CallOp, Header, Health, Interface, Nanos, Operation, Sys, Thread, Transfer,
};
use std::cmp::Reverse;

const PREFIXES: [&str; 3] = ["", "aio:", "io_uring:"];
/// A damaged trace can hold any number of names; the rest count as `other`.
const MOST_UNLISTED: usize = 1024;

/// Takes a trace's operations, and gives its [`Summary`].
pub struct Summarizer {
    header: Header,
    busy: Busy,
    activities: [Tally; Activity::ALL.len()],
    /// By interface and then by [`Sys`]; those outside the table follow.
    calls: Vec<CallSummary>,
    unlisted: HashMap<Bytes, usize>,
    files: Relay,
    failed_lookups: Tally,
    programs: Programs,
    surroundings: Surroundings,
    devices: Devices,
}

impl Summarizer {
    /// A summarizer for the trace that has this header.
    pub fn new(header: &Header) -> Summarizer {
        let names = PREFIXES.iter().flat_map(|prefix| {
            Sys::ALL.iter().map(move |sys| format!("{prefix}{}", sys.name()).into_bytes().into())
        });
        Summarizer {
            header: header.clone(),
            busy: Busy::default(),
            activities: Default::default(),
            calls: names.map(|name| CallSummary { name, ..CallSummary::default() }).collect(),
            unlisted: HashMap::default(),
            files: Relay::default(),
            failed_lookups: Tally::default(),
            programs: Programs::default(),
            surroundings: Surroundings::new(header),
            devices: Devices::new(header),
        }
    }

    /// Takes the next operation.
    #[inline]
    pub fn push(&mut self, operation: &Operation) {
        match *operation {
            Operation::Call(op) => self.call(op),
            _ => self.note(operation),
        }
    }

    fn note(&mut self, operation: &Operation) {
        match *operation {
            Operation::Fault { file: Some(file), fault, time, thread } => {
                let visit = Visit::of_fault(fault, time);
                self.files.visit((&file.path, file.kind), thread, visit);
                self.busy.add(visit.start, time);
            }
            Operation::Request(request) => {
                self.devices.add(request);
                self.surroundings.note(operation);
            }
            Operation::Exit { thread, .. } => {
                self.files.exit(thread.id);
                self.surroundings.note(operation);
            }
            _ => self.surroundings.note(operation),
        }
    }

    fn call(&mut self, op: &CallOp) {
        let activity = Activity::of(op);
        let time = op.call.duration.unwrap_or_default();
        let failed = u64::from(op.call.outcome.failed());
        self.activities[activity as usize].add(time);
        let call = self.call_named(op);
        call.all.add(time);
        call.errors += failed;
        if activity.is_storage() {
            call.storage.add(time);
            call.storage_errors += failed;
            if op.call.duration.is_some() {
                call.latency.record(time.0);
            }
            self.busy.add(op.finish - time, op.finish);
        }
        self.charge_program(op, activity, time);
        self.charge_files(op, activity);
    }

    #[inline]
    fn call_named(&mut self, op: &CallOp) -> &mut CallSummary {
        let mut index = op.interface as usize * Sys::ALL.len() + op.call.sys as usize;
        if op.call.sys == Sys::Other && op.interface == Interface::Call {
            index = self.unlisted_call(op.call.name()).unwrap_or(index);
        }
        &mut self.calls[index]
    }

    fn unlisted_call(&mut self, name: &[u8]) -> Option<usize> {
        let known = self.unlisted.get(name).copied();
        if known.is_some() || self.unlisted.len() == MOST_UNLISTED || name == b"other" {
            return known;
        }
        self.unlisted.insert(name.into(), self.calls.len());
        self.calls.push(CallSummary { name: name.into(), ..CallSummary::default() });
        Some(self.calls.len() - 1)
    }

    #[inline]
    fn charge_program(&mut self, op: &CallOp, activity: Activity, time: Nanos) {
        let stored = |side: Option<Transfer>| {
            side.filter(|side| side.file.kind.is_storage()).map_or(0, |side| side.bytes)
        };
        let (read, written) = (stored(op.read), stored(op.write));
        if activity.is_storage() || read > 0 || written > 0 {
            let program = self.programs.of(op.thread);
            program.storage.add(if activity.is_storage() { time } else { Nanos::ZERO });
            program.bytes_read = program.bytes_read.saturating_add(read);
            program.bytes_written = program.bytes_written.saturating_add(written);
        }
    }

    #[inline]
    fn charge_files(&mut self, op: &CallOp, activity: Activity) {
        let failed = op.call.outcome.failed();
        match (&op.read, &op.write) {
            (Some(read), Some(write)) if !failed => self.copy(op, read, write, activity),
            (Some(side), None) | (None, Some(side)) if !failed => {
                self.transfer(op, side, op.write.is_some(), true);
            }
            _ => self.other_call(op, activity),
        }
    }

    #[inline(never)]
    fn copy(&mut self, op: &CallOp, read: &Transfer, write: &Transfer, activity: Activity) {
        // The time goes to the side whose kind it was counted under; the target if both are.
        let fits = |side: &Transfer| side.file.kind.is_storage() == activity.is_storage();
        let to_reader = fits(read) && !fits(write);
        self.transfer(op, read, false, to_reader);
        self.transfer(op, write, true, !to_reader);
    }

    #[inline(always)]
    fn transfer(&mut self, op: &CallOp, side: &Transfer, write: bool, charged: bool) {
        let deed = Deed::Moved(Moved::of(op, side, write));
        let visit = Visit::of(op, self.surroundings.blocked(op), charged, deed);
        self.files.visit((&side.file.path, side.file.kind), op.thread, visit);
    }

    #[inline(never)]
    fn other_call(&mut self, op: &CallOp, activity: Activity) {
        let Some((path, kind)) = op.file() else { return };
        let other = Other::of(op, activity);
        let charged = activity.is_storage() || !kind.is_storage();
        let visit = Visit::of(op, self.surroundings.blocked(op), charged, Deed::Other(other));
        if other.missing {
            self.failed_lookups.add(visit.duration);
        }
        self.files.visit((path, kind), op.thread, visit);
        if let (Action::Rename, Some(target)) = (op.call.action(), op.second.named) {
            let visit = Visit { deed: Deed::Replaced { failed: other.failed }, ..visit };
            self.files.visit((&target.path, target.kind), op.thread, visit);
        }
    }

    /// The summary, given how complete the trace turned out to be.
    pub fn finish(self, health: Health) -> Summary {
        let mut activities: Vec<_> = Activity::ALL.into_iter().zip(self.activities).collect();
        activities.retain(|(_, tally)| tally.count > 0);
        activities.sort_by_key(|(_, tally)| Reverse(tally.time));
        let mut calls = self.calls;
        calls.retain(|call| call.all.count > 0);
        calls.sort_by_key(|call| Reverse((call.all.time, call.all.count)));
        let mut programs = self.programs.all;
        programs.sort_by_key(|program| Reverse((program.storage.time, program.storage.count)));
        let files = self.files.finish();
        let findings = files.watcher.findings(&files.all, self.surroundings, &self.header, &health);
        let (files, unnamed) = files.finish();
        Summary {
            header: self.header,
            health,
            storage_busy: self.busy.total(),
            activities,
            calls,
            files,
            unnamed,
            failed_lookups: self.failed_lookups,
            programs,
            devices: self.devices.finish(),
            findings,
        }
    }
}

/// By name and not by process, so that a build's ten thousand compilers are one row.
#[derive(Default)]
struct Programs {
    all: Vec<ProgramSummary>,
    by_name: HashMap<Option<Bytes>, usize>,
    last: usize,
}

impl Programs {
    #[inline]
    fn of(&mut self, thread: &Thread) -> &mut ProgramSummary {
        if self.all.get(self.last).is_none_or(|last| last.name != thread.name) {
            self.last = self.by_name.get(&thread.name).copied().unwrap_or_else(|| {
                let name = thread.name.clone();
                self.by_name.insert(name.clone(), self.all.len());
                self.all.push(ProgramSummary { name, pid: thread.pid, ..Default::default() });
                self.all.len() - 1
            });
        }
        &mut self.all[self.last]
    }
}
