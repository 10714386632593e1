//! The figures by call, activity and program.

use super::busy::Busy;
use super::{CallSummary, ProgramSummary, Tally};
use crate::Activity;
use foldhash::HashMap;
use iotape_model::{Bytes, CallOp, Nanos, Thread, Transfer};

/// What these figures need of a call or a fault.
#[derive(Clone, Copy)]
pub(super) struct Counted {
    finish: Nanos,
    time: Nanos,
    /// The bytes read from storage, and written to it.
    stored: (u64, u64),
    /// The number of the call's name; a fault has none.
    name: Option<u16>,
    activity: Activity,
    timed: bool,
    failed: bool,
}

impl Counted {
    #[inline(always)]
    pub(super) fn call(op: &CallOp, name: u16, activity: Activity) -> Counted {
        let stored = |side: &Option<Transfer>| match side {
            Some(side) if side.file.kind.is_storage() => side.bytes,
            _ => 0,
        };
        Counted {
            finish: op.finish,
            time: op.call.duration.unwrap_or_default(),
            stored: (stored(&op.read), stored(&op.write)),
            name: Some(name),
            activity,
            timed: op.call.duration.is_some(),
            failed: op.call.outcome.failed(),
        }
    }

    pub(super) fn fault(finish: Nanos, time: Nanos) -> Counted {
        let activity = Activity::Storage;
        Counted { finish, time, stored: (0, 0), name: None, activity, timed: true, failed: false }
    }
}

#[derive(Default)]
pub(super) struct Calls {
    pub busy: Busy,
    pub activities: [Tally; Activity::ALL.len()],
    /// By the number of the name, which is not filled in.
    pub by_name: Vec<CallSummary>,
    pub programs: Programs,
}

impl Calls {
    #[inline]
    pub(super) fn take(&mut self, thread: &Thread, counted: &Counted) {
        let Counted { finish, time, stored: (read, written), activity, .. } = *counted;
        if activity.is_storage() {
            self.busy.add(finish - time, finish);
        }
        let Some(name) = counted.name.map(usize::from) else { return };
        if name >= self.by_name.len() {
            self.by_name.resize_with(name + 1, CallSummary::default);
        }
        self.activities[activity as usize].add(time);
        let (call, failed) = (&mut self.by_name[name], u64::from(counted.failed));
        call.all.add(time);
        call.errors += failed;
        if activity.is_storage() {
            call.storage.add(time);
            call.storage_errors += failed;
            if counted.timed {
                call.latency.record(time.0);
            }
        }
        if activity.is_storage() || read > 0 || written > 0 {
            let program = self.programs.of(thread);
            program.storage.add(if activity.is_storage() { time } else { Nanos::ZERO });
            program.bytes_read = program.bytes_read.saturating_add(read);
            program.bytes_written = program.bytes_written.saturating_add(written);
        }
    }
}

/// By name and not by process, so that a build's ten thousand compilers are one row.
#[derive(Default)]
pub(super) struct Programs {
    pub all: Vec<ProgramSummary>,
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
