//! Which processes made some calls.

use foldhash::HashMap;
use iotape_model::{Bytes, Pid, Thread};
use std::cmp::Reverse;

/// At this many processes, the half that made fewest calls are only counted by name.
const MOST: usize = 256;

#[derive(Clone)]
struct Calls {
    /// Absent for the sum of a program's lesser processes.
    pid: Option<Pid>,
    name: Option<Bytes>,
    count: u64,
}

/// The calls of each process under each of its threads' names, in order of the processes' ids.
#[derive(Clone, Default)]
pub(super) struct Processes {
    all: Vec<Calls>,
    latest: usize,
}

/// The program that made most calls, and those of its processes that made most of these.
#[derive(Default)]
pub(super) struct Leaders {
    pub name: Option<Bytes>,
    pub pids: Vec<Pid>,
    pub more: bool,
}

impl Processes {
    #[inline]
    pub(super) fn add(&mut self, thread: &Thread) {
        let address = |name: &Option<Bytes>| name.as_ref().map(|name| name.as_ptr());
        match self.all.get_mut(self.latest) {
            Some(calls)
                if calls.pid == Some(thread.pid)
                    && address(&calls.name) == address(&thread.name) =>
            {
                calls.count += 1;
            }
            _ => self.add_calls(Some(thread.pid), &thread.name, 1),
        }
    }

    pub(super) fn merge(&mut self, other: &Processes) {
        other.all.iter().for_each(|calls| self.add_calls(calls.pid, &calls.name, calls.count));
    }

    #[inline(never)]
    fn add_calls(&mut self, pid: Option<Pid>, name: &Option<Bytes>, count: u64) {
        if self.all.len() >= MOST {
            self.sum_lesser_half();
        }
        let found = self.all.binary_search_by(|calls| (calls.pid, &calls.name).cmp(&(pid, name)));
        self.latest = found.unwrap_or_else(|at| {
            // Most files are used by one process.
            self.all.reserve_exact(usize::from(self.all.is_empty()));
            self.all.insert(at, Calls { pid, name: name.clone(), count: 0 });
            at
        });
        self.all[self.latest].count += count;
    }

    #[cold]
    fn sum_lesser_half(&mut self) {
        self.all.sort_by_key(|calls| Reverse(calls.count));
        let lesser = self.all.split_off(MOST / 2);
        self.all.sort_by(|a, b| (a.pid, &a.name).cmp(&(b.pid, &b.name)));
        for calls in lesser {
            if self.all.len() < MOST * 3 / 4 {
                self.add_calls(None, &calls.name, calls.count);
            }
        }
    }

    pub(super) fn leaders(&self) -> Leaders {
        let mut totals: HashMap<&Option<Bytes>, u64> = HashMap::default();
        self.all.iter().for_each(|calls| *totals.entry(&calls.name).or_default() += calls.count);
        let weight = |calls: &&Calls| (totals[&calls.name], calls.count, Reverse(calls.pid));
        let Some(leader) = self.all.iter().max_by_key(weight) else { return Leaders::default() };
        let mut own: Vec<&Calls> =
            self.all.iter().filter(|calls| calls.name == leader.name).collect();
        own.sort_by_key(|calls| (calls.pid.is_none(), Reverse(calls.count)));
        // One process with three quarters of the calls is the answer. Otherwise it takes those
        // that made a fair part of what the busiest did.
        let total = totals[&leader.name];
        let least = own[0].count / 10;
        let is_alone = own[0].count * 4 >= total * 3;
        own.retain(|calls| calls.count >= least);
        own.truncate(if is_alone { 1 } else { usize::MAX });
        Leaders {
            name: leader.name.clone(),
            pids: own.iter().filter_map(|calls| calls.pid).filter(|pid| pid.0 != 0).collect(),
            more: own.iter().any(|calls| calls.pid.is_none()),
        }
    }
}

impl Leaders {
    /// Whether they are of one program: they share a name, or their busiest process.
    pub(super) fn are_akin(&self, other: &Leaders) -> bool {
        self.name == other.name || self.pids.first() == other.pids.first()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn leaders(calls: impl IntoIterator<Item = (u32, &'static str, u64)>) -> Leaders {
        let mut processes = Processes::default();
        for (pid, name, count) in calls {
            processes.add_calls(Some(Pid(pid)), &Some(name.into()), count);
        }
        processes.leaders()
    }

    #[test]
    fn a_programs_processes_count_together_and_bystanders_are_not_named() {
        let found = leaders([(1, "db", 1), (2, "db", 90), (3, "db", 100), (4, "backup", 150)]);
        assert_eq!((found.name, found.pids), (Some("db".into()), vec![Pid(3), Pid(2)]));
    }

    #[test]
    fn ten_thousand_compilers_outweigh_one_linker() {
        let found = leaders((10..10_000).map(|pid| (pid, "cc1", 2)).chain([(5, "ld", 5000)]));
        assert_eq!((found.name, found.more), (Some("cc1".into()), true));
    }
}
