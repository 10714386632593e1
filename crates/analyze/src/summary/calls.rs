//! The figures by call, activity and program.

use super::{CallSummary, ProgramSummary, Tally};
use crate::{Access, Activity, Class};
use foldhash::HashMap;
use iotape_model::{Bytes, Thread};

const MOST_CGROUPS: usize = 8;

#[derive(Default)]
pub(super) struct Calls {
    pub activities: [Tally; Activity::ALL.len()],
    /// By the number of the name, which is not filled in.
    pub by_name: Vec<CallSummary>,
    pub failed_lookups: Tally,
    pub programs: Programs,
}

impl Calls {
    /// Takes an access of a fault, or of a call whose name has the number `name`.
    #[inline]
    pub(super) fn take(&mut self, thread: &Thread, name: usize, access: &Access) {
        if access.is_storage() {
            self.programs.of(thread).totals.add(access);
        }
        if access.class == Class::Fault {
            return;
        }
        if name >= self.by_name.len() {
            self.by_name.resize_with(name + 1, CallSummary::default);
        }
        let share = Tally { count: access.counted.into(), time: access.spent() };
        let (call, failed) = (&mut self.by_name[name], u64::from(access.failed && access.counted));
        self.activities[access.activity as usize].merge(share);
        call.all.merge(share);
        call.errors += failed;
        if access.activity.is_storage() {
            call.storage.merge(share);
            call.storage_errors += failed;
            if let Some(time) = access.storage_time().filter(|_| access.counted) {
                call.latency.record(time.0);
            }
        }
        if access.missing {
            self.failed_lookups.merge(share);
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
        let program = &mut self.all[self.last];
        if let Some(cgroup) = &thread.cgroup
            && program.cgroups.len() < MOST_CGROUPS
            && !program.cgroups.contains(cgroup)
        {
            program.cgroups.push(cgroup.clone());
        }
        program
    }
}
