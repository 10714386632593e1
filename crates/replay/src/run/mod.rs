//! Replays a graph once.
//!
//! Each copy has a thread that confines itself and then starts the threads, which inherit its
//! confinement. All threads exist before the clock starts, and none ends before it stops.

mod clock;
mod confine;
mod kernel;
mod progress;
mod repeat;
mod tally;
mod thread;
mod usage;

pub use confine::Roots;
pub use kernel::IoEvent;
pub use tally::Tally;
pub use usage::Usage;

use crate::log::Logged;
use crate::{Confinement, Fences, Options, Place, Planned, ReplayError, Timing, pace};
use iotape_model::Nanos;
use iotape_model::units::Size;
use iotape_resolve::{Content, StartingTree};
use iotape_workload::{Coordinator, Graph, Service};
use kernel::{Guard, Memory, Paging, Resolution, Slots};
use progress::ProgressCounters;
use rustix::process::{Resource, getrlimit};
use std::os::fd::OwnedFd;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::thread::{Builder, Scope, ScopedJoinHandle, Thread};
use std::time::{Duration, SystemTime};

const STACK: usize = 256 << 10;

/// What all copies share.
struct Run<'a> {
    graph: &'a Graph,
    timing: Timing,
    tree: &'a StartingTree,
    options: &'a Options,
    log: Option<&'a Logged>,
    memory: Memory,
    /// In place, unless files that exist may be overwritten.
    guard: Option<Guard<'a>>,
    descriptors: Option<OwnedFd>,
    fences: OnceLock<Fences>,
    /// Whether more threads keep time than there are CPUs.
    crowded: bool,
    caller: Thread,
    /// Set if a thread could not do its part, so that the others give up.
    failed: AtomicBool,
    ready: Gate,
    done: Gate,
    notes_durations: bool,
    /// One for each copy.
    progress: Vec<ProgressCounters>,
}

/// What the threads of one copy share.
struct Copy<'a> {
    run: &'a Run<'a>,
    number: usize,
    resolution: Resolution<'a>,
    slots: Slots,
    paging: Paging,
    progress: &'a ProgressCounters,
    /// About as many nanoseconds as the quicker of the last syncs took.
    last_sync: AtomicU64,
}

/// Where threads gather, until the caller has seen them all and opens it at some time.
#[derive(Default)]
struct Gate {
    arrived: AtomicUsize,
    opened: OnceLock<Nanos>,
}

/// One run's figures.
pub struct Outcome {
    pub tally: Tally,
    pub elapsed: Nanos,
    /// What the process used meanwhile.
    pub usage: Usage,
    /// How long after the time asked for it started.
    pub delay: Duration,
    pub confinement: Option<Fences>,
    /// How the untraced clients were served, in the copy that was slowest.
    pub service: Option<Service>,
}

/// Refuses more threads than the process can map stacks for. Rust's runtime maps a signal stack
/// inside each new thread, and aborts if it cannot.
pub fn require_room(threads: u64) -> Result<(), ReplayError> {
    let most_mappings = std::fs::read_to_string("/proc/sys/vm/max_map_count").unwrap_or_default();
    // Two stacks with their guards, beside the program's own.
    let (mappings, bytes) = (4 * threads + 500, threads * (STACK as u64 + (32 << 10)));
    let lack = if most_mappings.trim().parse().is_ok_and(|most: u64| mappings > most) {
        format!("they need a vm.max_map_count of {mappings}")
    } else if getrlimit(Resource::As).current.is_some_and(|most| bytes > most) {
        format!("their stacks need {}", Size(bytes))
    } else {
        return Ok(());
    };
    Err(ReplayError::Resources(std::io::Error::other(lack)))
}

/// Runs one copy in each of `roots`. `progress` gets the nodes done.
pub fn run(
    planned @ &Planned { ref graph, ref tree, options, timing, .. }: &Planned,
    roots: &[Roots],
    start_at: Option<SystemTime>,
    log: Option<&Logged>,
    progress: &mut dyn FnMut(u64),
) -> Result<Outcome, ReplayError> {
    if graph.summary.faults > 0 {
        kernel::survive_bus_errors();
    }
    // Before Linux 6.4, the first reading of the clock needs /proc to find the vDSO.
    crate::pace::now();
    let _modes = Vec::from_iter(roots.iter().flat_map(Roots::all).map(confine::KeptMode::of));
    let threads = roots.len() * graph.threads.len();
    let pace = if timing == Timing::Asap { 0.0 } else { options.scale };
    let coordinator = |_| Coordinator::new(graph, &planned.inference.likely, pace);
    let coordinators = &Vec::from_iter(roots.iter().map(coordinator));
    let run = Run {
        graph,
        timing,
        tree,
        options,
        log,
        memory: Memory::new(&graph.needs, threads).map_err(ReplayError::Resources)?,
        guard: (options.place == Place::InPlace { overwrite: false })
            .then(|| Guard::new(&options.map, graph.needs.slots, &options.stop)),
        descriptors: std::fs::File::open("/proc/self/fd").ok().map(Into::into),
        fences: OnceLock::new(),
        crowded: threads - roots.len()
            > std::thread::available_parallelism().map_or(1, usize::from),
        caller: std::thread::current(),
        failed: false.into(),
        ready: Gate::default(),
        done: Gate::default(),
        notes_durations: planned.needs_durations(),
        progress: coordinators.iter().map(|it| ProgressCounters::new(it.counters())).collect(),
    };
    std::thread::scope(|scope| {
        let run = &run;
        let copies = roots.iter().enumerate().map(|(number, roots)| {
            run.spawn(scope, move || run.copy(number, roots, &coordinators[number]))
        });
        let copies: Vec<_> = copies.collect();
        run.gather(&run.ready, threads, &mut |_| {});
        let delay = start_at.map_or(Duration::ZERO, |time| time.elapsed().unwrap_or_default());
        let start = run.start_time(start_at, threads);
        let before = Usage::so_far();
        run.ready.opened.get_or_init(|| start);
        run.gather(&run.done, threads, progress);
        let usage = Usage::so_far().since(before);
        run.done.opened.get_or_init(pace::now);
        let mut tally = join(copies)?;
        if run.memory.has_repeated() {
            tally.trouble("over 1 GiB of writes was in flight, so some of their data is repeated");
        }
        run.guard.as_ref().map_or(Ok(()), Guard::verdict)?;
        if options.stop.load(Relaxed) {
            return Err(ReplayError::Stopped);
        }
        let confinement = run.fences.get().copied();
        let service =
            coordinators.iter().filter_map(Coordinator::service).max_by_key(|it| it.milestone_at);
        Ok(Outcome { elapsed: tally.end - start, tally, usage, delay, confinement, service })
    })
}

type Started<'scope> = Result<ScopedJoinHandle<'scope, Result<Tally, ReplayError>>, ReplayError>;

fn join(threads: Vec<Started>) -> Result<Tally, ReplayError> {
    let mut all = Tally::default();
    for thread in threads {
        all.merge(thread?.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
    }
    Ok(all)
}

impl Run<'_> {
    fn spawn<'scope>(
        &'scope self,
        scope: &'scope Scope<'scope, '_>,
        body: impl FnOnce() -> Result<Tally, ReplayError> + Send + 'scope,
    ) -> Started<'scope> {
        let builder = Builder::new().name("replay".into()).stack_size(STACK);
        let started = builder.spawn_scoped(scope, move || self.unless_failed(body));
        started.inspect_err(|_| self.fail()).map_err(ReplayError::Resources)
    }

    /// Runs `body`; if it fails or panics, all give up.
    fn unless_failed<T>(
        &self,
        body: impl FnOnce() -> Result<T, ReplayError>,
    ) -> Result<T, ReplayError> {
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(body));
        if !matches!(outcome, Ok(Ok(_))) {
            self.fail();
        }
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    fn fail(&self) {
        self.failed.store(true, SeqCst);
        self.progress.iter().for_each(ProgressCounters::release_all);
        self.caller.unpark();
    }

    fn pass(&self, gate: &Gate) -> Nanos {
        if gate.arrived.fetch_add(1, SeqCst) + 1 == self.progress.len() * self.graph.threads.len() {
            self.caller.unpark();
        }
        *gate.opened.wait()
    }

    fn gather(&self, gate: &Gate, threads: usize, progress: &mut dyn FnMut(u64)) {
        while gate.arrived.load(SeqCst) < threads && !self.failed.load(SeqCst) {
            std::thread::park_timeout(pace::LONGEST_SLEEP.into());
            progress(
                self.progress.iter().map(|progress| progress.nodes(&self.graph.threads)).sum(),
            );
        }
    }

    /// The time asked for, or one by which every thread will have woken.
    fn start_time(&self, asked: Option<SystemTime>, threads: usize) -> Nanos {
        let wait = asked.and_then(|time| time.duration_since(SystemTime::now()).ok());
        pace::now()
            + Nanos::from(wait.unwrap_or_default()).max(Nanos(300_000 + 30_000 * threads as u64))
    }

    /// Whether each thread can keep one more open, and leave the trace all that it needs.
    fn has_descriptors_to_spare(&self) -> bool {
        let each = self.graph.needs.descriptors + 4 * self.graph.threads.len() as u64;
        let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
        limit.is_none_or(|limit| limit / 2 >= each * self.progress.len() as u64)
    }

    fn copy<'g>(
        &self,
        number: usize,
        roots: &Roots,
        shared: &'g Coordinator<'g>,
    ) -> Result<Tally, ReplayError> {
        let Options { map, confinement, .. } = self.options;
        let items = self.tree.items.iter();
        let directories = items.filter(|item| matches!(item.content, Content::Directory(_)));
        let directories = directories.filter_map(|item| map.apply(&item.path));
        let paging = Paging::new(roots, self.options.cache, self.graph.needs.metadata);
        let fences = confine::confine(roots, *confinement, directories)?;
        let paths = fences.map(|fences| {
            self.fences.get_or_init(|| fences);
            fences.paths
        });
        let contents =
            self.tree.items.iter().map(|item| &item.content).chain(self.tree.arrivals.values());
        let has_pipes =
            self.graph.needs.pipes || { contents }.any(|content| *content == Content::Pipe);
        let by_descriptor = paths == Some(Confinement::Descriptors);
        let copy = Copy {
            run: self,
            number,
            resolution: Resolution {
                roots,
                by_descriptor,
                holds_directories: by_descriptor && self.has_descriptors_to_spare(),
                wary: roots.main.is_none() || has_pipes,
                descriptors: self.descriptors.as_ref(),
            },
            slots: Slots::new(self.graph.needs.slots),
            paging,
            progress: &self.progress[number],
            last_sync: 0.into(),
        };
        std::thread::scope(|scope| {
            let copy = &copy;
            let thread = |index| self.spawn(scope, move || copy.thread(index, shared));
            join((0..self.graph.threads.len()).map(thread).collect())
        })
    }
}

impl Copy<'_> {
    fn thread<'g>(&self, index: usize, shared: &'g Coordinator<'g>) -> Result<Tally, ReplayError> {
        let run = self.run;
        let tally = run.unless_failed(|| {
            thread::ReplayThread::play(self, shared, index, || run.pass(&run.ready))
                .map_err(ReplayError::spool)
        })?;
        // A thread's exit would cancel the async requests that it made.
        run.pass(&run.done);
        Ok(tally)
    }
}
