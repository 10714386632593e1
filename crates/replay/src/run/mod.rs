//! Runs a plan once.
//!
//! Each copy has a thread that confines itself and then starts the lanes, which inherit its
//! confinement. All threads exist before the clock starts, and none ends before it stops.

mod board;
mod clock;
mod confine;
mod kernel;
mod lane;
mod tally;

pub use tally::Tally;

use crate::idling::Idling;
use crate::log::Log;
use crate::plan::Plan;
use crate::{Confinement, Options, Place, ReplayError, pace};
use board::Board;
use iotape_model::Nanos;
use iotape_model::units::Size;
use iotape_resolve::{Content, StartingTree};
use kernel::{Guard, Memory, Slots, Way};
use rustix::process::{Resource, getrlimit};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread::{self, Scope, ScopedJoinHandle, Thread};
use std::time::{Duration, SystemTime};

const STACK: usize = 256 << 10;

/// What all copies share.
struct Run<'a> {
    plan: &'a Plan,
    tree: &'a StartingTree,
    options: &'a Options,
    log: Option<&'a Log>,
    memory: Memory,
    /// In place, unless files that exist may be overwritten.
    guard: Option<Guard<'a>>,
    descriptors: Option<OwnedFd>,
    /// Whether more lanes keep time than there are CPUs.
    crowded: bool,
    idling: Option<Idling>,
    caller: Thread,
    /// Set if a thread could not do its part, so that the others give up.
    failed: AtomicBool,
    ready: Gate,
    done: Gate,
    /// One for each copy.
    boards: Vec<Board>,
}

/// What the lanes of one copy share.
struct Copy<'a> {
    run: &'a Run<'a>,
    number: usize,
    way: Way<'a>,
    slots: Slots,
    board: &'a Board,
}

/// Where lanes gather, until the caller has seen them all and opens it at some time.
#[derive(Default)]
struct Gate {
    arrived: AtomicUsize,
    opened: OnceLock<Nanos>,
}

/// One run's figures.
pub struct Outcome {
    pub tally: Tally,
    pub elapsed: Nanos,
    /// The CPU time that the process used meanwhile.
    pub cpu: Nanos,
    /// How long after the time asked for it started.
    pub delay: Duration,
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

/// Runs one copy in each of `roots`, where none is in place. `progress` gets the steps done.
pub fn run(
    (plan, tree, options): (&Plan, &StartingTree, &Options),
    roots: &[Option<BorrowedFd>],
    start_at: Option<SystemTime>,
    log: Option<&Log>,
    progress: &mut dyn FnMut(u64),
) -> Result<Outcome, ReplayError> {
    if plan.needs.faults {
        kernel::survive_bus_errors();
    }
    let _modes = Vec::from_iter(roots.iter().flatten().map(|&root| confine::KeptMode::of(root)));
    let threads = roots.len() * plan.lanes.len();
    let run = Run {
        plan,
        tree,
        options,
        log,
        memory: Memory::new(&plan.needs, threads).map_err(ReplayError::Resources)?,
        guard: (options.place == Place::InPlace { overwrite: false })
            .then(|| Guard::new(&options.map, plan.needs.slots, &options.stop)),
        descriptors: std::fs::File::open("/proc/self/fd").ok().map(Into::into),
        crowded: threads - roots.len() > thread::available_parallelism().map_or(1, usize::from),
        idling: plan.has_speeds.then(Idling::new),
        caller: thread::current(),
        failed: false.into(),
        ready: Gate::default(),
        done: Gate::default(),
        boards: roots.iter().map(|_| Board::new(plan.lanes.len())).collect(),
    };
    thread::scope(|scope| {
        let run = &run;
        let copies = roots
            .iter()
            .enumerate()
            .map(|(number, &root)| run.spawn(scope, move || run.copy(number, root)));
        let copies: Vec<_> = copies.collect();
        run.gather(&run.ready, threads, &mut |_| {});
        let delay = start_at.map_or(Duration::ZERO, |time| time.elapsed().unwrap_or_default());
        let start = run.start_time(start_at, threads);
        let cpu = pace::process_cpu_time();
        run.ready.opened.get_or_init(|| start);
        run.gather(&run.done, threads, progress);
        let cpu = pace::process_cpu_time() - cpu;
        run.done.opened.get_or_init(pace::now);
        let tally = join(copies)?;
        run.guard.as_ref().map_or(Ok(()), Guard::verdict)?;
        if options.stop.load(Relaxed) {
            return Err(ReplayError::Stopped);
        }
        Ok(Outcome { elapsed: tally.end - start, tally, cpu, delay })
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
        let builder = thread::Builder::new().name("replay".into()).stack_size(STACK);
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
        self.caller.unpark();
    }

    fn pass(&self, gate: &Gate) -> Nanos {
        if gate.arrived.fetch_add(1, SeqCst) + 1 == self.boards.len() * self.plan.lanes.len() {
            self.caller.unpark();
        }
        *gate.opened.wait()
    }

    fn gather(&self, gate: &Gate, threads: usize, progress: &mut dyn FnMut(u64)) {
        while gate.arrived.load(SeqCst) < threads && !self.failed.load(SeqCst) {
            thread::park_timeout(pace::LONGEST_SLEEP.into());
            progress(self.boards.iter().map(|board| board.steps(&self.plan.lanes)).sum());
        }
    }

    /// The time asked for, or one by which every thread will have woken.
    fn start_time(&self, asked: Option<SystemTime>, threads: usize) -> Nanos {
        let wait = asked.and_then(|time| time.duration_since(SystemTime::now()).ok());
        pace::now()
            + Nanos::from(wait.unwrap_or_default()).max(Nanos(300_000 + 30_000 * threads as u64))
    }

    /// Whether each lane can keep one more open, and leave the trace all that it needs.
    fn has_descriptors_to_spare(&self) -> bool {
        let each = self.plan.needs.descriptors + 4 * self.plan.lanes.len() as u64;
        let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
        limit.is_none_or(|limit| limit / 2 >= each * self.boards.len() as u64)
    }

    fn copy(&self, number: usize, root: Option<BorrowedFd>) -> Result<Tally, ReplayError> {
        let Options { map, confinement, .. } = self.options;
        let items = self.tree.items.iter();
        let folders = items.filter(|item| matches!(item.content, Content::Folder(_)));
        let folders = folders.filter_map(|item| map.apply(&item.path));
        let way = root.map(|root| confine::confine(root, *confinement, folders)).transpose()?;
        let contents =
            self.tree.items.iter().map(|item| &item.content).chain(self.tree.arrivals.values());
        let has_pipes =
            self.plan.needs.pipes || { contents }.any(|content| *content == Content::Pipe);
        let by_descriptor = way == Some(Confinement::Descriptors);
        let copy = Copy {
            run: self,
            number,
            way: Way {
                root,
                by_descriptor,
                holds_folders: by_descriptor && self.has_descriptors_to_spare(),
                wary: root.is_none() || has_pipes,
                descriptors: self.descriptors.as_ref(),
            },
            slots: Slots::new(self.plan.needs.slots),
            board: &self.boards[number],
        };
        thread::scope(|scope| {
            let copy = &copy;
            let lane = |index| {
                let started = self.spawn(scope, move || copy.lane(index));
                started.inspect_err(|_| copy.board.retire(index))
            };
            join((0..self.plan.lanes.len()).map(lane).collect())
        })
    }
}

impl Copy<'_> {
    fn lane(&self, index: usize) -> Result<Tally, ReplayError> {
        struct Retire<'a>(&'a Board, usize);
        impl Drop for Retire<'_> {
            fn drop(&mut self) {
                self.0.retire(self.1);
            }
        }
        let retire = Retire(self.board, index);
        let run = self.run;
        let tally = run.unless_failed(|| {
            lane::Lane::new(self, index).play(|| run.pass(&run.ready)).map_err(ReplayError::Spool)
        })?;
        drop(retire);
        // A thread's exit would cancel the async requests that it made.
        run.pass(&run.done);
        Ok(tally)
    }
}
