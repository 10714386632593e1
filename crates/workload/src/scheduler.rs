//! What a replay thread may do next. Each thread has a scheduler of its own, and they share only
//! the progress counters and the state of the patterns, so nothing dispatches from a central place.

use crate::adapt::Adapter;
use crate::rules::{Effect, Runs, TimerConditions};
use crate::{Clue, Coordinator, Dependency, Edge, Node, NodeKind, NodeReader, OUTSIDE};
use iotape_model::{Nanos, RecorderCost};
use std::io;

/// The most of the recorder's cost that is carried over from think times that were shorter than it.
const MOST_CREDIT: Nanos = Nanos::MILLISECOND;

/// How calls are placed in time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Timing {
    /// Keep each thread's think time between calls, so that faster storage finishes sooner.
    #[default]
    Diff,
    /// Start each call at its recorded time.
    Exact,
    /// Keep only the dependencies.
    Asap,
}

impl Timing {
    /// Its name on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Timing::Diff => "diff",
            Timing::Exact => "exact",
            Timing::Asap => "asap",
        }
    }
}

/// What a thread must do before it asks its scheduler again.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Directive<'a> {
    /// Spend this much think time.
    Think(Nanos),
    /// Wait until this is reached.
    Await(Dependency),
    /// Wait until this long after the start.
    StartAt(Nanos),
    /// Give the [`conditions`](crate::Graph::conditions) of these runs and this node number to [`Scheduler::arm`].
    LookUp(Runs, u64),
    /// Sleep for this long, or until one of these is reached.
    Sleep(Nanos, &'a [Dependency]),
    /// Make the node's call, or take the time of its skipped change.
    Perform,
    /// Publish this progress, and go on to the next node.
    Post(Dependency),
    /// Publish this progress, and ask again. This and those below come only in the adaptive order.
    Release(Dependency),
    /// Wait until one of these is reached.
    AwaitEither([Dependency; 2]),
    /// Sleep until this long after the start, which no scale applies to.
    SleepUntil(Nanos),
    /// Give the time since the start to [`Scheduler::set_time`].
    ReadClock,
    /// Count the node's sync as one that another has covered.
    ShareSync,
    /// Make the call of [`Scheduler::repeated`], which the recording did not make here.
    Repeat,
}

/// Where a thread is within a node.
#[derive(Clone, Copy)]
enum Phase {
    Think,
    /// The edges in this many of their bytes are known to be reached.
    Edges(usize),
    /// The adapter has steps to take.
    Adapt,
    Act,
    Sleep,
    Overtime,
    Post,
    /// A job's signals are posted, and its nodes are next.
    PostNodes(Dependency),
}

/// One replay thread's way through its nodes.
pub struct Scheduler<'g> {
    /// The timing that this thread keeps.
    pub timing: Timing,
    /// What is taken out of think time for each call, as the recorder's.
    pub cost: RecorderCost,
    /// The nodes that are done, of the thread whose node it is on.
    pub done: u64,
    thread: usize,
    begin: Nanos,
    /// The nodes and the signal that the thread must reach, and the highest signal so far.
    goal: (u64, u64),
    signalled: u64,
    credit: Nanos,
    phase: Phase,
    conditions: TimerConditions,
    interrupts: Vec<Dependency>,
    adapter: Option<Box<Adapter<'g>>>,
}

impl<'g> Scheduler<'g> {
    /// A scheduler at the first node of one of the threads in a coordinator's run.
    pub fn new(shared: &'g Coordinator<'g>, thread: usize, timing: Timing) -> Scheduler<'g> {
        let graph = shared.graph;
        Scheduler {
            timing: if thread == OUTSIDE { Timing::Asap } else { timing },
            cost: graph.cost,
            done: 0,
            thread,
            begin: graph.summary.begin,
            goal: (graph.threads[thread].needed, graph.threads[thread].signals),
            signalled: 0,
            credit: Nanos::ZERO,
            phase: Phase::Think,
            conditions: TimerConditions::default(),
            interrupts: Vec::new(),
            adapter: Adapter::new(shared, thread).map(Box::new),
        }
    }

    /// Whether there is more to do than to pass time; if so, `nodes` gives the node that is next.
    /// It is the thread's own reader, and a pool's worker gets its jobs in it.
    #[inline]
    pub fn proceeds(&mut self, nodes: &mut NodeReader) -> io::Result<bool> {
        let is_finished = self.done >= self.goal.0 && self.signalled >= self.goal.1;
        let Some(adapter) = &mut self.adapter else { return Ok(!is_finished) };
        adapter.failure()?;
        let Some(pool) = adapter.part.pool else { return Ok(!is_finished) };
        if matches!(self.phase, Phase::Think) && adapter.job.is_none_or(|job| job.left == 0) {
            adapter.job =
                nodes.refill(|bytes| adapter.shared.pool(pool).take(adapter.job, bytes))?;
            let Some(job) = adapter.job else { return Ok(false) };
            (self.thread, self.done, self.signalled) = (job.thread, job.done, 0);
        }
        Ok(true)
    }

    /// Whether the thread is a pool's worker. Its own counters are then the pool's to end, since
    /// other workers may still be on its jobs.
    pub fn is_worker(&self) -> bool {
        self.adapter.as_ref().is_some_and(|adapter| adapter.part.pool.is_some())
    }

    /// Answers a [`Directive::ReadClock`].
    pub fn set_time(&mut self, now: Nanos) {
        self.adapter.iter_mut().for_each(|adapter| adapter.now = now);
    }

    /// The node whose call a [`Directive::Repeat`] is about.
    pub fn repeated(&self) -> Option<Node<'static>> {
        self.adapter.as_ref()?.repeated
    }

    /// What the thread waits for before it does anything at all, given its `first` node.
    pub fn first_wait(&self, first: &Node) -> Option<Dependency> {
        let thinks = self.timing == Timing::Diff && first.think.cpu > Nanos::ZERO;
        let only_waits = first.kind == NodeKind::Wait { required: false } && !thinks;
        let is_plain = matches!(first.clue, Clue::None | Clue::ChildStarts { .. });
        let only_waits = only_waits && !self.is_worker() && is_plain;
        { first.edges }.next().filter(|_| only_waits).map(|edge| edge.on)
    }

    /// Answers a [`Directive::LookUp`].
    pub fn arm(&mut self, conditions: TimerConditions) {
        self.conditions = conditions;
    }

    /// The next thing to do for `node`, which must be the same until this gives a `Post`.
    #[inline(always)]
    pub fn next(&mut self, node: &Node, is_reached: impl Fn(Dependency) -> bool) -> Directive<'_> {
        if let Phase::Think = self.phase {
            if let Some(release) = self.adapter.as_mut().and_then(|it| it.let_go(node, &is_reached))
            {
                return release;
            }
            self.phase = Phase::Edges(0);
            if self.timing == Timing::Diff {
                return Directive::Think(self.think_time(node));
            }
        }
        if let Phase::Edges(passed) = self.phase {
            let mut edges = crate::Edges(&node.edges.0[passed..]);
            let is_kept =
                |edge: &Edge| self.adapter.as_ref().is_none_or(|it| it.keeps(node, *edge));
            if let Some(edge) = edges.find(|edge| !is_reached(edge.on) && is_kept(edge)) {
                self.phase = Phase::Edges(node.edges.0.len() - edges.0.len());
                return Directive::Await(edge.on);
            }
            self.phase = Phase::Act;
            if let Some(adapter) = &mut self.adapter {
                adapter.plan(node, self.done + 1 >= self.goal.0);
                self.phase = Phase::Adapt;
            }
            if self.timing == Timing::Exact && node.kind.is_required() {
                return Directive::StartAt(node.start - self.begin);
            }
        }
        if let (Phase::Adapt, Some(adapter)) = (self.phase, &mut self.adapter) {
            if let Some(directive) = adapter.step(node) {
                return directive;
            }
            self.phase = if adapter.replaces_node { Phase::Post } else { Phase::Act };
        }
        match (self.phase, &node.kind, self.timing) {
            (Phase::Act, NodeKind::Call { .. }, _)
            | (Phase::Act, NodeKind::SkippedChange, Timing::Diff) => {
                self.phase = Phase::Post;
                Directive::Perform
            }
            (Phase::Act, &NodeKind::Timer { runs }, Timing::Diff) => {
                self.phase = Phase::Sleep;
                Directive::LookUp(runs, self.done + 1)
            }
            (Phase::Sleep, ..) => self.sleep(node.duration, is_reached),
            (Phase::Overtime, ..) => {
                self.phase = Phase::Post;
                Directive::Await(self.having(Effect::Ends).next().unwrap_or_default())
            }
            (Phase::PostNodes(point), ..) => {
                self.phase = Phase::Think;
                Directive::Post(point)
            }
            (_, &NodeKind::Signal { value }, _) => {
                (self.phase, self.signalled) = (Phase::Think, self.signalled.max(value));
                self.post(Dependency::signal(self.thread, self.signalled))
            }
            _ => {
                (self.phase, self.done) = (Phase::Think, self.done + 1);
                self.post(Dependency::node(self.thread, self.done))
            }
        }
    }

    /// Ends a node, which brings its thread to `point` unless earlier jobs are unfinished.
    #[inline(always)]
    fn post(&mut self, point: Dependency) -> Directive<'static> {
        if let Some(adapter) = &mut self.adapter
            && let (Some(job), Some(pool)) = (&mut adapter.job, adapter.part.pool)
        {
            job.left -= 1;
            let [signals, nodes] =
                adapter.shared.pool(pool).advance(job, self.done, self.signalled);
            self.phase = Phase::PostNodes(nodes);
            return Directive::Release(signals);
        }
        Directive::Post(point)
    }

    /// The think time before `node`, less what the recorder added to it.
    #[inline]
    fn think_time(&mut self, node: &Node) -> Nanos {
        let RecorderCost { inside, outside } = self.cost;
        let skipped = Nanos((inside + outside).0.saturating_mul(node.think.skipped_calls));

        let cost =
            self.credit + skipped + if node.kind.is_traced() { outside } else { Nanos::ZERO };
        self.credit = (cost - node.think.cpu).min(MOST_CREDIT);
        node.think.cpu - cost
    }

    fn having(&self, effect: Effect) -> impl Iterator<Item = Dependency> + use<> {
        self.conditions.into_iter().flatten().filter(move |c| c.effect == effect).map(|c| c.on)
    }

    fn sleep(&mut self, length: Nanos, is_reached: impl Fn(Dependency) -> bool) -> Directive<'_> {
        self.interrupts.clear();
        self.interrupts.extend(self.having(Effect::Interrupts));
        self.phase = Phase::Post;
        if !self.interrupts.is_empty() {
            self.interrupts.extend(self.having(Effect::Hastens));
        } else if self.having(Effect::Skips).chain(self.having(Effect::Ends)).any(is_reached) {
            return Directive::Sleep(Nanos::ZERO, &[]);
        } else if self.having(Effect::Ends).next().is_some() {
            self.phase = Phase::Overtime;
        }
        Directive::Sleep(length, &self.interrupts)
    }
}
