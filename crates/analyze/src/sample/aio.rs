//! When an AIO request completed. A trace shows only when the program reaped it.
//!
//! The evidence, the best first:
//!
//! 1. The kernel does a buffered read or write inside `io_submit`.
//! 2. A direct one is over when the last of its block requests is.
//! 3. Otherwise it is taken to last until it is reaped, unless the program looked away. If a process
//!    makes no AIO call for a while, is not woken through an eventfd, and then finds the result
//!    ready, the request counts only up to the start of that lapse.

use super::{Observer, Sample, deliver};
use crate::Access;
use foldhash::HashMap;
use iotape_model::constants::O_DIRECT;
use iotape_model::{
    Action, Bytes, CallOp, FileKind, Interface, Nanos, ProcessId, Scope, Sys, Thread, ThreadId,
};
use std::collections::VecDeque;
use std::ops::Range;

/// A process that makes no AIO call for this long is not waiting for its requests.
const LAPSE: Nanos = Nanos(10_000_000);
/// A reaping call that takes this long had to wait for a request.
const WAITED: Nanos = Nanos::MILLISECOND;
const MOST_LAPSES: usize = 1024;
/// More than one call can reap.
const MOST_HELD: usize = 1 << 16;

#[derive(Default)]
pub(super) struct Completions {
    processes: HashMap<ProcessId, Attention>,
    submitters: HashMap<ThreadId, Submitter>,
    /// When each buffered request that has not been reaped was done, by its serial number.
    buffered: HashMap<u64, Nanos>,
}

/// Some sources give a request before the call that submits or reaps it, and others after it.
#[derive(Default)]
struct Submitter {
    last_call: Range<Nanos>,
    /// The buffered requests since that call, with their starts.
    since: Vec<(u64, Nanos)>,
}

#[derive(Default)]
struct Attention {
    /// The end of the last AIO call or notification.
    until: Nanos,
    /// The end of the last reaping call.
    reaped: Nanos,
    /// The starts of the lapses since requests were last seen to be in flight.
    lapses: VecDeque<Nanos>,
    /// Requests whose reaping call has yet to show whether it waited for them.
    held: Vec<(Option<Bytes>, Thread, Access, Scope)>,
}

impl Attention {
    fn lapse_since(&self, start: Nanos) -> Option<Nanos> {
        self.lapses.get(self.lapses.partition_point(|&lapse| lapse < start)).copied()
    }

    fn release(&mut self, observer: &mut impl Observer) {
        for (path, thread, mut access, scope) in std::mem::take(&mut self.held) {
            let completed = self.lapse_since(access.start);
            end_at(&mut access, completed);
            deliver(observer, scope, &Sample::of_thread(path.as_ref(), &thread, access));
        }
    }

    /// Releases requests that no call reaped: the process or the trace ended first.
    fn abandon(mut self, observer: &mut impl Observer) {
        self.lapses.push_back(self.until);
        self.release(observer);
    }
}

fn end_at(access: &mut Access, completed: Option<Nanos>) {
    if let Some(completed) = completed {
        access.time = access.time.min(completed - access.start);
    }
}

impl Completions {
    #[inline(always)]
    pub(super) fn is_concerned_with(&self, op: &CallOp) -> bool {
        op.call.action() == Action::AsyncEnter && op.call.sys != Sys::IoUringEnter
            || !self.processes.is_empty()
                && op.read.is_some_and(|read| read.file.kind == FileKind::Anonymous)
    }

    pub(super) fn submitted(&mut self, op: &CallOp) {
        let flags = op.read.or(op.write).and_then(|side| side.file.flags);
        if flags.is_some_and(|flags| flags & O_DIRECT == 0) {
            let submitter = self.submitters.entry(op.thread.id).or_default();
            if (submitter.last_call.start..=submitter.last_call.end).contains(&op.start) {
                self.buffered.insert(op.serial, submitter.last_call.end);
            }
            if submitter.since.len() < MOST_HELD {
                submitter.since.push((op.serial, op.start));
            }
        }
    }

    /// Takes a call that submits or reaps requests, or that reads an eventfd.
    #[inline(never)]
    pub(super) fn note_call(&mut self, op: &CallOp, observer: &mut impl Observer) {
        if op.interface != Interface::Call {
            return;
        }
        if op.call.action() != Action::AsyncEnter {
            if let Some(attention) = self.processes.get_mut(&op.thread.process) {
                attention.until = attention.until.max(op.finish);
            }
            return;
        }
        let attention = self.processes.entry(op.thread.process).or_default();
        if op.start - attention.until > LAPSE {
            if attention.lapses.len() == MOST_LAPSES {
                attention.lapses.pop_front();
            }
            attention.lapses.push_back(attention.until);
        }
        attention.until = attention.until.max(op.finish);
        if op.call.sys == Sys::IoSubmit {
            let submitter = self.submitters.entry(op.thread.id).or_default();
            submitter.last_call = op.start..op.finish;
            let own = submitter.since.drain(..).filter(|&(_, start)| start >= op.start);
            self.buffered.extend(own.map(|(serial, _)| (serial, op.finish)));
        } else {
            if op.finish - op.start >= WAITED || op.call.outcome.value() == Some(0) {
                attention.lapses.clear();
            }
            attention.reaped = op.finish;
            attention.release(observer);
        }
    }

    /// Gives `observer` a request's sample, now or once the call that reaped it is known.
    #[inline(never)]
    pub(super) fn reaped(
        &mut self,
        op: &CallOp,
        mut sample: Sample,
        scope: Scope,
        observer: &mut impl Observer,
    ) {
        let buffered = self.buffered.remove(&op.serial);
        if let (None, Some(submitter)) = (buffered, self.submitters.get_mut(&op.thread.id)) {
            submitter.since.retain(|&(serial, _)| serial != op.serial);
        }
        let mut completed = buffered.or(sample.links.iter().map(|link| link.completed).max());
        if let (None, Some(attention)) = (completed, self.processes.get_mut(&op.thread.process)) {
            completed = attention.lapse_since(op.start);
            let in_doubt = completed.is_some() || op.finish - attention.until > LAPSE;
            let can_wait = !sample.failed && attention.held.len() < MOST_HELD;
            if in_doubt && can_wait && attention.reaped < op.finish {
                let held = (sample.path.cloned(), op.thread.clone(), sample.access, scope);
                return attention.held.push(held);
            }
        }
        end_at(&mut sample.access, completed);
        deliver(observer, scope, &sample);
    }

    pub(super) fn exit(&mut self, thread: &Thread, last: bool, observer: &mut impl Observer) {
        self.submitters.remove(&thread.id);
        if last && let Some(attention) = self.processes.remove(&thread.process) {
            attention.abandon(observer);
        }
    }

    pub(super) fn finish(self, observer: &mut impl Observer) {
        let mut processes: Vec<_> = self.processes.into_iter().collect();
        processes.sort_by_key(|(process, _)| *process);
        processes.into_iter().for_each(|(_, attention)| attention.abandon(observer));
    }
}
