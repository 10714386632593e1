//! The storage that the simulator's threads make their calls on. It finds each node's demands,
//! gives them to the kernel or to a ring, and keeps the accounts of where the time went.

mod rings;
mod trails;

use crate::demand::{Demand, Kind, flags::*};
use crate::disk::{Limit, Wait};
use crate::kernel::{Job, Kernel};
use crate::outcome::{Labels, Outcome, Source};
use crate::program::Calls;
use crate::records::Reader;
use crate::scenario::{Plan, Scenario};
use foldhash::HashMap;
use iotape_analyze::{Measure, Rule};
use iotape_model::{Nanos, request_flags};
use iotape_simulate::{Storage, StorageStep};
use iotape_workload::{Call, MappingOp, Node, NodeKind, Op, RingOp, RingWait, Slot};
use rings::{Request, Rings};
use std::io;
use trails::Trails;

/// A trail has the time for each of the disks' limits, and then that for each label.
const CAUSES: usize = Limit::OF_DISK.len();

/// What a thread waits for within a call.
#[derive(Clone, Copy, Default)]
enum Pending {
    #[default]
    Nothing,
    Job(Job),
    /// The completions that it needs; without any given, all, after which the ring is gone.
    Ring(Slot, Option<RingWait>),
}

#[derive(Clone, Default)]
struct Thread {
    /// The call's first demand.
    demand: Demand,
    started: Nanos,
    /// What it still has to compute, and to sleep on storage that has not moved.
    work: Nanos,
    unmoved: Nanos,
    pending: Pending,
    /// The demands after the current one, last first, with their volumes.
    later: Vec<(Demand, usize)>,
    /// Its current sleep, and the start of that.
    sleep: (Wait, Nanos),
}

pub struct Machine<'a> {
    calls: &'a Calls,
    plan: &'a Plan,
    goal: Option<&'a Rule>,
    labels: &'a Labels,
    /// Whether every call takes its recorded time, with the recorder's cost.
    is_as_recorded: bool,
    demands: Reader<'a, Demand>,
    kernel: Kernel<'a>,
    rings: Rings,
    threads: Vec<Thread>,
    trails: Trails,
    /// The time that all calls waited, by its cause.
    waited: [Nanos; CAUSES],
    totals: HashMap<Source, Nanos>,
    watched: Measure,
    failure: Option<io::Error>,
}

impl<'a> Machine<'a> {
    pub fn new(
        calls: &'a Calls,
        scenario: &'a Scenario,
        plan: &'a Plan,
        labels: &'a Labels,
    ) -> Self {
        let threads = calls.graph.threads.len();
        Machine {
            calls,
            plan,
            goal: scenario.goal.as_ref(),
            labels,
            is_as_recorded: plan.disks.is_empty(),
            demands: calls.demands.reader(),
            kernel: Kernel::new(calls, scenario, plan),
            rings: Rings::default(),
            threads: vec![Thread::default(); threads],
            trails: Trails::new(threads, CAUSES + labels.count()),
            waited: Default::default(),
            totals: HashMap::default(),
            watched: Measure::default(),
            failure: None,
        }
    }

    /// What the run came to, given that it took `time`.
    pub fn finish(mut self, time: Nanos) -> io::Result<Outcome> {
        self.watch_requests();
        self.failure.map_or(Ok(()), Err)?;
        let (causes, labelled) = self.trails.path().split_at(CAUSES);
        let devices = Vec::from_iter(self.kernel.volumes.iter().map(|volume| &volume.device));
        let on_path = std::array::from_fn(|at| causes[at]);
        Ok(Outcome {
            labelled: labelled.into(),
            totals: self.totals,
            ..Outcome::new(time, &devices, on_path, self.waited, self.watched)
        })
    }

    /// The demand of a tag, without the syncs that the scenario leaves out.
    #[inline]
    fn demand(&mut self, tag: u64) -> Demand {
        let mut demand = match tag.checked_sub(1).map(|number| self.demands.get(number)) {
            Some(Ok(demand)) => demand,
            Some(Err(error)) => {
                self.failure.get_or_insert(error);
                Demand::default()
            }
            None => Demand::default(),
        };
        let is_unsynced = self.plan.fates[demand.name as usize].is_unsynced;
        if is_unsynced && demand.is_sync() {
            demand = Demand {
                sys: demand.sys,
                name: demand.name,
                flags: SYNCS_DATA,
                ..Demand::default()
            };
        } else if is_unsynced && demand.has(SYNCS_DATA) {
            demand.flags &= !(SYNCS_DATA | SYNCS_TIMES);
            demand.slept = if demand.has(DIRECT) { demand.slept } else { 0 };
        }
        demand
    }

    #[inline]
    fn watch(&mut self, demand: &Demand, took: Nanos) {
        if let Some(goal) = self.goal
            && self.plan.fates[demand.name as usize].is_watched
            && demand.op().is_some_and(|op| goal.covers_op(op))
        {
            let moves = matches!(demand.kind, Kind::Read | Kind::Write);
            self.watched.count += 1;
            self.watched.bytes += if moves { demand.bytes } else { 0 };
            self.watched.latency.record(took.0);
        }
    }

    #[inline]
    fn watch_requests(&mut self) {
        while let Some((demand, took)) = self.rings.ended.pop() {
            self.watch(&demand, took);
        }
    }

    /// Books a call that has taken this long.
    #[inline]
    fn account(&mut self, thread: usize, demand: &Demand, took: Nanos) {
        self.watch(demand, took);
        self.trails.add_work(thread, took);
        match self.labels {
            Labels::None => {}
            Labels::Totals => *self.totals.entry(Source::of(demand)).or_default() += took,
            Labels::Follow(labels) => {
                if let Some(&label) = labels.of_source.get(&Source::of(demand)) {
                    self.trails.of(thread)[CAUSES + label] += took;
                }
            }
            Labels::Without(_) => {}
        }
    }

    /// A call with its recorded duration.
    #[inline]
    fn as_recorded(&mut self, thread: usize, node: &Node, demand: &Demand) -> StorageStep {
        let has_changed = self.plan.fates[demand.name as usize].is_unsynced
            && (demand.kind == Kind::Write || demand.has(SYNCS_DATA));
        let took = match has_changed {
            _ if self.labels.leaves_out(demand) => Nanos::ZERO,
            true => Nanos(demand.work) + Nanos(demand.slept),
            false => node.duration,
        };
        self.account(thread, demand, took);
        StorageStep::EndAfter(took)
    }

    /// What a call computes on a file system with a disk under it.
    #[inline]
    fn work(&self, demand: &Demand, has_moved: bool) -> Nanos {
        let graph = &self.calls.graph;
        let tracer = if graph.has_waits { Nanos::ZERO } else { graph.cost.inside };
        let was_in_memory = has_moved && self.calls.is_in_memory[demand.name as usize];
        Nanos(demand.work) - tracer + if was_in_memory { beyond_tmpfs(demand) } else { Nanos::ZERO }
    }

    /// Gives a thread the demands of its next call.
    #[inline]
    fn prepare(&mut self, index: usize, tag: u64, first: Demand) {
        let second = first.has(MORE).then(|| self.demand(tag + 1));
        let mut has_moved = false;
        for demand in [second, Some(first)].into_iter().flatten() {
            let disk = self.plan.fates[demand.name as usize].disk.map(usize::from);
            let later = &mut self.threads[index].later;
            match disk {
                _ if demand.kind == Kind::SyncAll => {
                    later.extend((0..self.plan.disks.len()).map(|volume| (demand, volume)));
                }
                Some(_) if demand.kind == Kind::Look && demand.lookups == 0 => {}
                Some(volume) => later.push((demand, volume)),
                None => {}
            }
            has_moved |= disk.is_some();
        }
        let work = self.work(&first, has_moved);
        let thread = &mut self.threads[index];
        thread.work += work;
        thread.unmoved = if has_moved { Nanos::ZERO } else { Nanos(first.slept) };
    }

    fn on_ring(&mut self, thread: usize, node: &Node, ring: Slot, op: RingOp, now: Nanos) {
        match op {
            RingOp::SetUp { .. } => {}
            RingOp::Queue { file, flags, .. } => {
                let mut demand = self.demand(node.tag);
                if self.labels.leaves_out(&demand) {
                    demand = Demand::default();
                }
                let disk = self.plan.fates[demand.name as usize].disk;
                let job = disk.map(|volume| Job::new(demand, volume.into()));
                let is_linked = flags & (request_flags::LINK | request_flags::HARD_LINK) != 0;
                self.rings
                    .queue(ring, Request { serial: node.serial, file, demand, job, is_linked });
            }
            RingOp::Expect { awaited } => self.rings.expect(ring, node.serial, awaited),
            RingOp::Enter { wait, .. } => {
                self.rings.submit(ring, &mut self.kernel, now);
                if wait.is_some() {
                    self.threads[thread].pending = Pending::Ring(ring, wait);
                }
            }
            RingOp::TearDown => {
                self.rings.submit(ring, &mut self.kernel, now);
                self.threads[thread].pending = Pending::Ring(ring, None);
            }
        }
    }

    /// Takes a thread's call as far as it gets at `now`.
    #[inline]
    fn proceed(&mut self, index: usize, now: Nanos) -> StorageStep {
        let thread = &mut self.threads[index];
        loop {
            let wait = match &mut thread.pending {
                Pending::Nothing => None,
                Pending::Job(job) => self.kernel.serve(job, now),
                &mut Pending::Ring(ring, wanted) => {
                    let wait = self.rings.wait(ring, wanted).filter(|wait| wait.until > now);
                    if wait.is_none() && wanted.is_none() {
                        self.rings.remove(ring);
                    }
                    wait
                }
            };
            if let Some(wait) = wait {
                thread.sleep = (wait, now);
                return StorageStep::Sleep(wait.until - now);
            }
            let Some((demand, volume)) = thread.later.pop() else { break };
            thread.pending = Pending::Job(Job::new(demand, volume));
        }
        thread.pending = Pending::Nothing;
        if thread.unmoved > Nanos::ZERO {
            thread.sleep = (Wait::default(), Nanos(u64::MAX));
            return StorageStep::Sleep(std::mem::take(&mut thread.unmoved));
        }
        let (slept, work, demand) = (now - thread.started, thread.work, thread.demand);
        self.account(index, &demand, slept + work);
        StorageStep::EndAfterWork(work)
    }
}

/// Whether a node stands for the call that its tag describes, and is not a helper's to it.
#[inline]
fn is_own(call: &Call) -> bool {
    match call.op {
        Op::Mapping { op: MappingOp::Touch { .. }, .. } => true,
        Op::Ring { .. } => call.traced && call.timed,
        // A write or sync that the adaptive order adds is timed, and has the tag of the one it repeats.
        _ => call.timed,
    }
}

/// What ext4 computes for a call beyond what tmpfs does.
fn beyond_tmpfs(demand: &Demand) -> Nanos {
    Nanos(match demand.kind {
        Kind::Look | Kind::Prefetch | Kind::Evict => 0,
        Kind::Read | Kind::Write if demand.has(DIRECT) => 5_000,
        Kind::Read => 0,
        Kind::Write => 1_000,
        Kind::Change | Kind::Allocate | Kind::Discard if demand.has(NAMES) => 12_000,
        Kind::Change | Kind::Allocate | Kind::Discard => 3_000,
        Kind::StartWriteback | Kind::Sync | Kind::SyncFileSystem | Kind::SyncAll => 20_000,
    })
}

impl Storage for Machine<'_> {
    #[inline]
    fn begin(&mut self, index: usize, node: &Node, now: Nanos) -> StorageStep {
        let NodeKind::Call { call } = &node.kind else {
            return StorageStep::EndAfter(node.duration);
        };
        self.trails.add_work(index, node.think.cpu);
        self.trails.catch_up(index);
        let tag = if is_own(call) { node.tag } else { 0 };
        let demand = self.demand(tag);
        if self.is_as_recorded {
            if let Op::Ring { op: RingOp::Queue { .. }, .. } = call.op {
                let request = self.demand(node.tag);
                self.watch(&request, Nanos(request.slept));
            }
            if !call.timed {
                return StorageStep::EndAfterWork(Nanos::ZERO);
            }
            return self.as_recorded(index, node, &demand);
        }
        self.rings.advance(&mut self.kernel, now);
        self.watch_requests();
        let thread = &mut self.threads[index];
        (thread.demand, thread.started, thread.work) = (demand, now, Nanos::ZERO);
        if let Op::Ring { ring, op } = call.op {
            thread.work += Nanos(demand.work);
            self.on_ring(index, node, ring, op, now);
        } else if tag != 0 && !self.labels.leaves_out(&demand) {
            self.prepare(index, tag, demand);
        } else if tag == 0 && call.timed {
            thread.unmoved = node.duration;
        }
        self.proceed(index, now)
    }

    #[inline]
    fn resume(&mut self, index: usize, now: Nanos) -> StorageStep {
        let (wait, since) = self.threads[index].sleep;
        let mut causes = [Nanos::ZERO; CAUSES];
        wait.charge(since, now, &mut causes);
        for (at, time) in causes.into_iter().enumerate() {
            self.trails.of(index)[at] += time;
            self.waited[at] += time;
        }
        self.rings.advance(&mut self.kernel, now);
        self.proceed(index, now)
    }

    #[inline]
    fn woke(&mut self, waker: usize, woken: usize, _: Nanos) {
        self.trails.hand_over(waker, woken);
    }

    fn ended(&mut self, thread: usize, _: Nanos) {
        self.trails.end(thread);
    }
}
