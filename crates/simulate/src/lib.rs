//! Internal to iotape: runs a workload graph on a virtual clock.
//!
//! [`simulate`] obeys the same [`Scheduler`]s as a replay, but makes no call and never sleeps. A
//! function stands for the storage and says how long each call takes; with [`recorded`] and
//! [`Cpus::AsRecorded`], the result is the recorded run time. The same input gives the same result.
//!
//! [`simulate_reading`] runs the adaptive order. [`bounds`] and [`headroom`] use it to give the range
//! of a prediction and the verdict on a server.

mod cpus;
mod forecast;
mod storage;

pub use cpus::Cpus;
pub use forecast::{Bounds, bounds, headroom, keeps_up, margin};
pub use storage::{Storage, StorageStep};

use cpus::RunQueue;
use iotape_model::{Nanos, RecorderCost};
use iotape_workload::{
    CallClass, Coordinator, Dependency, Directive, Graph, Node, NodeKind, NodeReader, Reading,
    Scheduler, Service, Timing,
};
use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

/// Why a simulation did not end.
#[derive(Debug, thiserror::Error)]
pub enum SimulateError {
    /// The graph's temporary file could not be read.
    #[error("cannot read the workload's temporary file: {0}")]
    Spool(#[from] std::io::Error),
    /// Threads waited for each other, which no graph from a builder lets them do.
    #[error("{0} threads wait for each other in a circle")]
    Deadlock(usize),
}

/// Storage on which each call takes as long as it did in the recording.
pub fn recorded(node: &Node, _start: Nanos) -> Nanos {
    node.duration
}

/// Gives the time that `graph` takes. `storage` gets each call and its start, in the order of the
/// starts, and gives its duration.
pub fn simulate(
    graph: &Graph,
    timing: Timing,
    cpus: Cpus,
    mut storage: impl FnMut(&Node, Nanos) -> Nanos,
) -> Result<Nanos, SimulateError> {
    simulate_on(graph, timing, cpus, &mut storage)
}

/// The same on storage whose calls affect each other.
pub fn simulate_on(
    graph: &Graph,
    timing: Timing,
    cpus: Cpus,
    storage: &mut impl Storage,
) -> Result<Nanos, SimulateError> {
    Ok(run(graph, &Coordinator::new(graph, &Reading::default(), 1.0), timing, cpus, storage)?.time)
}

/// What came of a simulation.
#[derive(Clone, Debug, Default)]
pub struct Simulated {
    /// How long it took.
    pub time: Nanos,
    /// The recorded syncs that another covered, and those that were made beyond the recorded ones.
    pub shared_syncs: u64,
    /// See `shared_syncs`.
    pub added_syncs: u64,
    /// How untraced clients were served, if the reading has any.
    pub service: Option<Service>,
}

/// Runs `graph` in `diff` timing, and in the order of one reading of its patterns. The times of
/// untraced clients' requests are multiplied by `pace`.
pub fn simulate_reading(
    graph: &Graph,
    reading: &Reading,
    pace: f64,
    cpus: Cpus,
    storage: &mut impl Storage,
) -> Result<Simulated, SimulateError> {
    run(graph, &Coordinator::new(graph, reading, pace), Timing::Diff, cpus, storage)
}

fn run<'a>(
    graph: &'a Graph,
    shared: &'a Coordinator<'a>,
    timing: Timing,
    cpus: Cpus,
    storage: &mut impl Storage,
) -> Result<Simulated, SimulateError> {
    let count = graph.threads.len();
    let mut threads = Vec::from_iter((0..count).map(|index| {
        let mut scheduler = Scheduler::new(shared, index, timing);
        if cpus == Cpus::AsRecorded {
            scheduler.cost = RecorderCost::default();
        }
        Thread { index, scheduler, nodes: graph.nodes(index), unposted: None, is_in_call: false }
    }));
    let mut world = World {
        now: Nanos::ZERO,
        cpus,
        run_queue: RunQueue::new(cpus),
        counters: vec![0; 2 * shared.counters()],
        timers: (0..count).map(|index| Reverse((Nanos::ZERO, index))).collect(),
        waiters: vec![BTreeSet::new(); 2 * shared.counters()],
        sleeps: vec![Sleep { deadline: Some(Nanos::ZERO), until: Vec::new() }; count],
        woken: Vec::new(),
        result: Simulated::default(),
    };
    let mut unfinished = count;
    while let Some(index) = world.next_thread() {
        if threads[index].run(graph, &mut world, storage)? {
            unfinished -= 1;
            // As in a replay, no one waits for a thread that will do nothing more.
            if !threads[index].scheduler.is_worker() {
                world.post(Dependency::node(index, Dependency::END));
                world.post(Dependency::signal(index, Dependency::END));
            }
            world.report_woken(index, storage);
            storage.ended(index, world.now);
        }
    }
    if unfinished > 0 {
        return Err(SimulateError::Deadlock(unfinished));
    }
    Ok(Simulated { time: world.now, service: shared.service(), ..world.result })
}

struct Thread<'a> {
    index: usize,
    scheduler: Scheduler<'a>,
    nodes: NodeReader<'a>,
    /// The end of a wait, while the thread is woken and does not run yet.
    unposted: Option<Dependency>,
    /// Whether it sleeps within a call, which the storage must resume.
    is_in_call: bool,
}

impl Thread<'_> {
    /// Runs until it must wait, or has finished; says whether it has.
    fn run(
        &mut self,
        graph: &Graph,
        world: &mut World,
        storage: &mut impl Storage,
    ) -> Result<bool, SimulateError> {
        let (index, timing) = (self.index, self.scheduler.timing);
        let keeps_delays = world.cpus == Cpus::AsRecorded && timing == Timing::Diff;
        if let Some(point) = self.unposted.take() {
            world.post(point);
            world.report_woken(index, storage);
        }
        if self.is_in_call {
            let step = storage.resume(index, world.now);
            if world.obey(index, step, storage, &mut self.is_in_call) {
                return Ok(false);
            }
        }
        while self.scheduler.proceeds(&mut self.nodes)?
            && let Some(node) = self.nodes.next_node()?
        {
            loop {
                let waits = match self.scheduler.next(&node, |point| world.has(point)) {
                    Directive::Think(time) if keeps_delays => {
                        world.pass(index, time + node.think.delay)
                    }
                    Directive::Think(time) => world.run_queue.add(index, time),
                    Directive::Await(point) => world.sleep(index, None, &[point]),
                    Directive::StartAt(time) => world.pass(index, time - world.now),
                    Directive::Sleep(length, until) => {
                        world.sleep(index, Some(world.now + length), until)
                    }
                    Directive::LookUp(runs, number) => {
                        self.scheduler.arm(graph.conditions(runs, number)?);
                        false
                    }
                    Directive::Perform => {
                        let step = storage.begin(index, &node, world.now);
                        world.obey(index, step, storage, &mut self.is_in_call)
                    }
                    Directive::AwaitEither(points) => world.sleep(index, None, &points),
                    Directive::SleepUntil(time) => {
                        time > world.now && world.pass(index, time - world.now)
                    }
                    Directive::ReadClock => {
                        self.scheduler.set_time(world.now);
                        false
                    }
                    Directive::ShareSync => {
                        world.result.shared_syncs += 1;
                        false
                    }
                    Directive::Repeat => self.scheduler.repeated().is_some_and(|node| {
                        world.result.added_syncs +=
                            u64::from(node.class() == Some(CallClass::Sync));
                        let step = storage.begin(index, &node, world.now);
                        world.obey(index, step, storage, &mut self.is_in_call)
                    }),
                    Directive::Release(point) => {
                        world.post(point);
                        world.report_woken(index, storage);
                        false
                    }
                    Directive::Post(point) => {
                        // A wait's duration lies between the end of its cause and its own.
                        let is_wait = matches!(node.kind, NodeKind::Wait { .. });
                        if is_wait && keeps_delays && world.pass(index, node.duration) {
                            self.unposted = Some(point);
                            return Ok(false);
                        }
                        world.post(point);
                        break world.report_woken(index, storage);
                    }
                };
                if waits {
                    self.nodes.put_back();
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }
}

/// The clock, and who waits for what.
struct World {
    now: Nanos,
    cpus: Cpus,
    run_queue: RunQueue,
    /// By [`Dependency::counter`].
    counters: Vec<u64>,
    /// An entry counts only while its time is its thread's deadline.
    timers: BinaryHeap<Reverse<(Nanos, usize)>>,
    /// By counter, each value that a thread waits for.
    waiters: Vec<BTreeSet<(u64, usize)>>,
    /// By thread, its entries in those two.
    sleeps: Vec<Sleep>,
    /// The threads that the last post woke.
    woken: Vec<usize>,
    result: Simulated,
}

#[derive(Clone)]
struct Sleep {
    deadline: Option<Nanos>,
    until: Vec<Dependency>,
}

impl World {
    fn has(&self, point: Dependency) -> bool {
        self.counters[point.counter()] >= point.value()
    }

    /// Moves the clock on to the next thread that can run.
    fn next_thread(&mut self) -> Option<usize> {
        let (timer, computed) = (self.first_timer(), self.run_queue.next(self.now));
        let (time, index) = timer.into_iter().chain(computed).min()?;
        self.run_queue.advance(time - self.now);
        self.now = time;
        if timer == Some((time, index)) {
            self.timers.pop();
            self.cancel(index);
        } else {
            self.run_queue.remove_next();
        }
        Some(index)
    }

    fn first_timer(&mut self) -> Option<(Nanos, usize)> {
        loop {
            let &Reverse((time, index)) = self.timers.peek()?;
            if self.sleeps[index].deadline == Some(time) {
                return Some((time, index));
            }
            self.timers.pop();
        }
    }

    /// Takes a call through its steps; says whether its thread must give way.
    fn obey(
        &mut self,
        index: usize,
        mut step: StorageStep,
        storage: &mut impl Storage,
        is_in_call: &mut bool,
    ) -> bool {
        loop {
            *is_in_call = matches!(step, StorageStep::Sleep(_));
            match step {
                StorageStep::Sleep(time) if self.pass(index, time) => return true,
                StorageStep::Sleep(_) => step = storage.resume(index, self.now),
                StorageStep::EndAfter(time) => return self.pass(index, time),
                StorageStep::EndAfterWork(work) => return self.run_queue.add(index, work),
            }
        }
    }

    fn report_woken(&mut self, waker: usize, storage: &mut impl Storage) {
        self.woken.drain(..).for_each(|woken| storage.woke(waker, woken, self.now));
    }

    /// Lets time pass for a thread; says whether it must give way.
    fn pass(&mut self, index: usize, time: Nanos) -> bool {
        let end = self.now + time;
        if self.run_queue.is_empty() && self.first_timer().is_none_or(|(next, _)| end < next) {
            self.now = end;
            return false;
        }
        self.sleep(index, Some(end), &[])
    }

    /// Has a thread sleep until the deadline or any of some points; says whether it does.
    fn sleep(&mut self, index: usize, deadline: Option<Nanos>, until: &[Dependency]) -> bool {
        if deadline == Some(self.now) || until.iter().any(|&point| self.has(point)) {
            return false;
        }
        deadline.into_iter().for_each(|deadline| self.set_timer(index, deadline));
        for &point in until {
            self.waiters[point.counter()].insert((point.value(), index));
            self.sleeps[index].until.push(point);
        }
        true
    }

    fn set_timer(&mut self, index: usize, deadline: Nanos) {
        // Sleeps that end early leave their entries behind.
        if self.timers.len() > 2 * self.sleeps.len() {
            let deadlines = self.sleeps.iter().enumerate();
            self.timers =
                deadlines.filter_map(|(at, it)| Some(Reverse((it.deadline?, at)))).collect();
        }
        self.sleeps[index].deadline = Some(deadline);
        self.timers.push(Reverse((deadline, index)));
    }

    fn cancel(&mut self, index: usize) {
        let Sleep { deadline, until } = &mut self.sleeps[index];
        *deadline = None;
        while let Some(point) = until.pop() {
            self.waiters[point.counter()].remove(&(point.value(), index));
        }
    }

    fn post(&mut self, point: Dependency) {
        let counter = &mut self.counters[point.counter()];
        *counter = point.value().max(*counter);
        while let Some(&(awaited, index)) = self.waiters[point.counter()].first()
            && awaited <= point.value()
        {
            self.cancel(index);
            self.set_timer(index, self.now);
            self.woken.push(index);
        }
    }
}
