//! Adds operations up into a summary.

use super::calls::Counted;
use super::relay::{Figures, Relay};
use super::{CallSummary, Summary, Tally};
use crate::Activity;
use crate::devices::Devices;
use crate::findings::Surroundings;
use crate::visit::{Deed, Moved, Other, Visit};
use foldhash::HashMap;
use iotape_model::{Action, Bytes, CallOp, Header, Health, Interface, Operation, Sys, Transfer};
use std::cmp::Reverse;

const PREFIXES: [&str; 3] = ["", "aio:", "io_uring:"];
/// A damaged trace can hold any number of names; the rest count as `other`.
const MOST_UNLISTED: usize = 1024;

/// Takes a trace's operations, and gives its [`Summary`].
pub struct Summarizer {
    header: Header,
    /// The calls' names, by interface and then by [`Sys`]; those outside the table follow.
    names: Vec<Bytes>,
    unlisted: HashMap<Bytes, usize>,
    relay: Relay,
    failed_lookups: Tally,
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
            names: names.collect(),
            unlisted: HashMap::default(),
            relay: Relay::default(),
            failed_lookups: Tally::default(),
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
                self.relay.visit((&file.path, file.kind), thread, visit);
                self.relay.count(thread, Counted::fault(time, visit.duration));
            }
            Operation::Request(request) => {
                self.devices.add(request);
                self.surroundings.note(operation);
            }
            Operation::Exit { thread, .. } => {
                self.relay.exit(thread.id);
                self.surroundings.note(operation);
            }
            _ => self.surroundings.note(operation),
        }
    }

    fn call(&mut self, op: &CallOp) {
        let activity = Activity::of(op);
        let mut name = op.interface as usize * Sys::ALL.len() + op.call.sys as usize;
        if op.call.sys == Sys::Other && op.interface == Interface::Call {
            name = self.unlisted_call(op.call.name()).unwrap_or(name);
        }
        self.relay.count(op.thread, Counted::call(op, name as u16, activity));
        self.charge_files(op, activity);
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
        self.relay.visit((&side.file.path, side.file.kind), op.thread, visit);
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
        self.relay.visit((path, kind), op.thread, visit);
        if let (Action::Rename, Some(target)) = (op.call.action(), op.second.named) {
            let visit = Visit { deed: Deed::Replaced { failed: other.failed }, ..visit };
            self.relay.visit((&target.path, target.kind), op.thread, visit);
        }
    }

    /// The summary, given how complete the trace turned out to be.
    pub fn finish(self, health: Health) -> Summary {
        let Figures { calls: totals, files } = self.relay.finish();
        let mut activities: Vec<_> = Activity::ALL.into_iter().zip(totals.activities).collect();
        activities.retain(|(_, tally)| tally.count > 0);
        activities.sort_by_key(|(_, tally)| Reverse(tally.time));
        let named = self.names.into_iter().zip(totals.by_name);
        let mut calls: Vec<_> = named.map(|(name, call)| CallSummary { name, ..call }).collect();
        calls.retain(|call| call.all.count > 0);
        calls.sort_by_key(|call| Reverse((call.all.time, call.all.count)));
        let mut programs = totals.programs.all;
        programs.sort_by_key(|program| Reverse((program.storage.time, program.storage.count)));
        let findings = files.watcher.findings(&files.all, self.surroundings, &self.header, &health);
        let (files, unnamed) = files.finish();
        Summary {
            header: self.header,
            health,
            storage_busy: totals.busy.total(),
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
