//! Turns a trace's operations into a [`Graph`], in one pass.
//!
//! [`skip`] chooses the calls. [`names`], [`files`], [`data`], [`locks`], [`mappings`] and
//! [`rings`] make their nodes, [`order`] finds their edges, [`threads`] what the time between them
//! was, and [`writer`] writes them out. [`crossings`] stands in for the renames and links that lead
//! into or out of what is replayed.

mod attach;
mod children;
mod connections;
mod cost;
mod crossings;
mod data;
mod depth;
mod files;
mod history;
mod locks;
mod mappings;
mod names;
mod order;
mod paging;
mod releases;
mod resting;
mod ring_state;
mod rings;
mod skip;
mod sleeps;
mod synced;
mod threads;
mod writer;

pub use skip::Skip;

use crate::{Assumption, Call, FileOp, Graph, Needs, OUTSIDE, Op, Slot, Summary};
use foldhash::{HashMap, HashSet};
use iotape_model::constants::{O_CREAT, O_TRUNC};
use iotape_model::{
    Action, CallOp, Field, FileId, FileKind, Glob, Header, Interface, Nanos, OpenId, Operation,
    PathMap, Sys, Thread,
};
use iotape_resolve::{Resolver, StartingTree};
use writer::{Event, GraphWriter};

/// Which part of a trace a graph is built for.
#[derive(Clone, Copy)]
pub struct Settings<'a> {
    /// The paths that are moved or left out.
    pub map: &'a PathMap,
    /// The time in the trace at which it begins.
    pub from: Option<Nanos>,
    /// The time in the trace at which it ends.
    pub to: Option<Nanos>,
    /// Whether its paths lead to the real files and devices.
    pub in_place: bool,
    /// The names of the [rules](crate::rules) that are switched off.
    pub without_rules: &'a [&'a str],
}

/// Why a graph could not be built.
#[derive(Debug, thiserror::Error)]
pub enum BuildError {
    /// Its temporary file could not be written or read.
    #[error("cannot keep the replay's plan in {directory} ({0}); free some space there, or set TMPDIR to another directory", directory = std::env::temp_dir().display())]
    Spool(#[from] std::io::Error),
    /// The trace has nothing to replay.
    #[error("the trace has no system calls; a trace of a block device is replayed with --onto")]
    NoCalls,
    /// The trace has too many threads alive at once.
    #[error("the trace has more than 29,999 threads alive at once; replay a part with --to")]
    TooManyThreads,
    /// The trace has too many files open or mapped at once.
    #[error(
        "the trace has more than 16 million files open or mapped at once; replay a part with --pid, --path or --to"
    )]
    TooManyFiles,
}

/// Takes a trace's operations, from a resolver that infers the starting tree.
pub struct Builder<'a> {
    settings: Settings<'a>,
    header: Header,
    graph: GraphWriter,
    threads: threads::Threads<'a>,
    names: names::Names,
    synced: synced::SyncedFiles<'a>,
    slots: files::Slots,
    opens: HashMap<OpenId, files::Opened>,
    left_out: HashMap<OpenId, Skip>,
    /// Only if some paths are left out.
    crossings: Option<Box<crossings::Crossings>>,
    contents: resting::FileContents,
    locks: locks::Locks,
    paging: paging::Paging,
    /// When the trace's first thread appeared, and those that appeared then and have done nothing yet.
    attached_at: Option<Nanos>,
    unseen: HashMap<iotape_model::ThreadId, Nanos>,
    rings: ring_state::Rings,
    /// The rings whose last request is in a chain that has a link that was not queued.
    broken_chains: HashSet<ring_state::Key>,
    /// A close, until the next operation tells whether it was the open file's last.
    closing: Option<files::Closing>,

    needs: Needs,
    estimate: Option<cost::Estimate>,
    /// Whether the call being planned is selected. If not, only its effect is made, by the outside thread.
    selected: bool,
    /// What became of the last call.
    fate: Result<(), Skip>,
    tag: u64,
    prelude: Option<u64>,
    /// The first and the last time in the trace.
    span: Option<(Nanos, Nanos)>,
    skipped: [u64; Skip::ALL.len()],
    summary: Summary,
}

impl<'a> Builder<'a> {
    /// Starts a graph for the trace that has this header.
    pub fn new(header: &Header, settings: Settings<'a>) -> Result<Builder<'a>, BuildError> {
        let mut threads = threads::Threads::default();
        (threads.has_waits, threads.without_rules) = (header.layers.waits, settings.without_rules);
        threads.sleep_calls = sleeps::SleepCalls::new(header);
        Ok(Builder {
            settings,
            header: header.clone(),
            graph: GraphWriter::new()?,
            threads,
            names: Default::default(),
            synced: Default::default(),
            slots: Default::default(),
            opens: Default::default(),
            left_out: Default::default(),
            crossings: settings.map.leaves_out().then(Box::default),
            contents: Default::default(),
            locks: Default::default(),
            paging: Default::default(),
            attached_at: None,
            unseen: Default::default(),
            rings: Default::default(),
            broken_chains: Default::default(),
            closing: None,
            needs: Needs::default(),
            estimate: (header.cost.is_none() && header.origin.stops_threads())
                .then(Default::default),
            selected: true,
            fate: Ok(()),
            tag: 0,
            prelude: None,
            span: None,
            skipped: Default::default(),
            summary: Summary {
                replayed: vec![Default::default(); Sys::ALL.len()],
                ..Summary::default()
            },
        })
    }

    /// Has the nodes of the next operations carry `tag`, by which a storage model finds what it
    /// knows about them.
    #[inline]
    pub fn tag(&mut self, tag: u64) {
        self.tag = tag;
    }

    /// Takes the user's word for how the files that match `glob` are used. A later one overrides it.
    pub fn assume(&mut self, assumption: Assumption, glob: &'a Glob) {
        self.synced.assumptions.push((assumption, glob, false));
    }

    /// The assumptions that no read, write or sync so far was about.
    pub fn unused_assumptions(&self) -> impl Iterator<Item = usize> {
        self.synced.assumptions.iter().enumerate().filter(|(_, it)| !it.2).map(|(place, _)| place)
    }

    /// Takes the next operation. A call that is not `selected` is not replayed, but what it did to
    /// names and sizes is still done, since selected calls may depend on it.
    #[inline]
    pub fn push(&mut self, operation: &Operation, selected: bool) -> Result<(), BuildError> {
        if self.closing.is_some() {
            self.finish_close(operation);
        }
        if self.lacks_first_waits() {
            self.add_first_wait(operation)?;
        }
        self.selected = selected;
        match *operation {
            Operation::Call(op) => {
                self.enter(op.thread, op.start, op.finish)?;
                self.graph.event = Event { tag: self.tag, ..Event::of(op) };
                self.call(op);
            }
            _ => self.other(operation)?,
        }
        self.graph.failure.take().map_or(Ok(()), |error| Err(BuildError::Spool(error)))
    }

    /// Whether the last call that was pushed is replayed, or else why not.
    #[inline]
    pub fn fate(&self) -> Result<(), Skip> {
        self.fate
    }

    fn other(&mut self, operation: &Operation) -> Result<(), BuildError> {
        self.paging.note(operation);
        match *operation {
            Operation::Fetch(fetch) if !self.is_past(fetch.start) => {
                self.enter(fetch.thread, fetch.start, fetch.start)?;
                self.fetch(fetch);
            }
            Operation::Submit(op) if self.selected => {
                self.enter(op.thread, op.start, op.start)?;
                self.graph.event = Event { tag: self.tag, ..Event::of(op) };
                self.submit(op);
            }
            Operation::Fault { thread, time, file: Some(file), fault } if self.selected => {
                self.enter(thread, time, time)?;
                self.graph.event.file = Some(file.file);
                // Its hooks cost the recorder about what those of a call do.
                self.graph.thread().think.skipped_calls += u64::from(self.threads.has_waits);
                self.fault(thread, time, file, fault);
            }
            Operation::Spawn { thread, parent, time } if !self.is_past(time) => {
                self.enter(thread, time, time)?;
                self.threads.spawn(parent, time, &mut self.graph);
                self.names.leave_directory(self.graph.current);
            }
            Operation::Exit { thread, last, time } if !self.is_past(time) => {
                self.enter(thread, time, time)?;
                self.threads.exit(thread, last, time, &mut self.graph);
                if last {
                    self.drop_process_locks(thread.process);
                    self.drop_process_rings(thread.process);
                }
            }
            Operation::Wait { thread, waker, time, wait } if !self.is_past(time) => {
                self.enter(thread, time, time)?;
                if time > self.graph.begin {
                    self.threads.wait(waker, time, wait, &mut self.graph);
                }
            }
            Operation::Release { thread, file, time } if !self.is_past(time) => {
                self.enter(thread, time, time)?;
                if file.kind == FileKind::Pipe {
                    self.threads.close_pipe(file.file, thread, time);
                }
                if self.prelude.is_none() {
                    self.graph.current = OUTSIDE;
                }
                self.left_out.remove(&file.id);
                self.graph.event.file = Some(file.file);
                self.release(file.id, None);
            }
            Operation::Outside { thread, time, change } if !self.is_past(time) => {
                self.graph.event = Event {
                    thread: thread.id,
                    file: Some(change.file),
                    start: time,
                    ..self.graph.event
                };
                self.graph.current = OUTSIDE;
                self.crossings.iter_mut().for_each(|crossings| crossings.note_change(change));
                self.outside_change(change, time);
            }
            Operation::Forget(file) => {
                self.threads.forget(file);
                self.names.forget(file);
                self.synced.forget(file);
                self.crossings.iter_mut().for_each(|crossings| crossings.forget(file));
                self.contents.remove(&file);
                self.locks.remove(&file);
            }
            _ => {}
        }
        Ok(())
    }

    #[inline]
    fn is_past(&self, time: Nanos) -> bool {
        self.settings.to.is_some_and(|to| time >= to)
    }

    #[inline]
    fn enter(&mut self, thread: &Thread, start: Nanos, finish: Nanos) -> Result<(), BuildError> {
        let (_, last) = self.span.get_or_insert_with(|| {
            self.graph.begin = start.max(self.settings.from.unwrap_or_default());
            (self.graph.begin, finish)
        });
        *last = finish.max(*last);
        self.graph.event =
            Event { thread: thread.id, file: None, start, tag: self.tag, ..self.graph.event };
        self.threads.enter(thread, &mut self.graph).ok_or(BuildError::TooManyThreads)
    }

    #[inline]
    fn call(&mut self, op: &CallOp) {
        if self.crossings.is_some() {
            self.complete_crossings(op);
        }
        let index = self.graph.current;
        if let Some(delay) = op.call.unsigned(Field::DelayBefore) {
            self.leave_out_delay(delay, op.start);
        }
        let outcome = match op.interface {
            _ if !self.selected => self.unselected(op),
            Interface::Call => match op.call.action() {
                Action::AsyncSetup | Action::AsyncControl | Action::AsyncEnter => {
                    self.ring_call(op)
                }
                _ => self.admit(op).and_then(|()| self.issue(op)),
            },
            Interface::Aio | Interface::Uring => self.complete(op),
        };
        self.graph.current = index;
        if self.crossings.is_some() {
            self.follow_crossings(op);
        }
        self.fate = outcome;
        match outcome {
            Ok(()) => {
                let (count, time) = &mut self.summary.replayed[op.call.sys as usize];
                *count += 1;
                *time += op.untraced_duration();
            }
            Err(reason) => self.skipped[reason as usize] += 1,
        }
        if op.interface != Interface::Call || self.is_past(op.start) || op.start < self.graph.begin
        {
            return;
        }
        if outcome.is_ok() && self.threads.has_waits {
            self.synced.note(op, self.graph.event.file);
            self.threads.note_replayed(op, &self.graph);
        }
        if outcome.is_err() {
            if op.call.action() == Action::Chdir {
                self.names.others_leave(None, op.thread.process);
            }
            if outcome == Err(Skip::User) && skip::changes_attributes(op) {
                self.threads.imitate_call(op, &mut self.graph);
            } else {
                self.threads.skip_call(op, &mut self.graph);
            }
        }
        if let Some(delay) = op.call.unsigned(Field::DelayWithin) {
            self.leave_out_delay(delay, op.finish);
        }
        if let Some(overhead) = op.call.unsigned(Field::Overhead) {
            self.graph.work_until(op.finish);
            self.graph.delay_until(op.finish + Nanos(overhead).min(Nanos::MILLISECOND));
        }
        self.threads.note_data(op, &mut self.graph);
        let gap = self.threads.returned(op, index);
        if let Some(estimate) = &mut self.estimate {
            estimate.add(op, gap);
        }
    }

    /// Takes a tracer's `delay` out of the think time before `limit`. That is all of its cost, so
    /// no estimate of that applies any more.
    fn leave_out_delay(&mut self, delay: u64, limit: Nanos) {
        let thread = self.graph.thread();
        thread.think.skipped_calls = 0;
        let end = (thread.cursor + Nanos(delay)).min(limit);
        self.graph.delay_until(end);
        self.header.cost.iter_mut().for_each(|cost| cost.outside = Nanos::ZERO);
    }

    fn unselected(&mut self, op: &CallOp) -> Result<(), Skip> {
        if op.start < self.graph.begin {
            self.paging.precede(op);
        }
        let flags = op.call.get(Field::Flags).unwrap_or(O_CREAT);
        let lasts = match op.call.action() {
            // A file that is opened before the replay begins may have another name by its first use.
            Action::Open => op.start < self.graph.begin || flags & (O_CREAT | O_TRUNC) != 0,
            Action::Write | Action::Copy | Action::Truncate | Action::Fallocate => true,
            action => names::changes(action),
        };
        if lasts && !self.is_past(op.start) && !op.call.outcome.failed() && self.admit(op).is_ok() {
            self.graph.current = OUTSIDE;
            _ = self.issue(op);
        }
        Err(Skip::Unselected)
    }

    /// Adds the nodes of a call that has been admitted.
    #[inline]
    fn issue(&mut self, op: &CallOp) -> Result<(), Skip> {
        match op.call.action() {
            Action::Read | Action::Write | Action::Copy => self.transfer(op),
            Action::Map | Action::Unmap | Action::Remap | Action::AdviseMap => self.on_mapping(op),
            Action::Sync if op.call.sys == Sys::Msync => self.on_mapping(op),
            Action::Open => self.open(op),
            Action::Close => self.close(op),
            Action::Flock => self.lock(op),
            Action::Fcntl if op.call.is_record_lock() => self.lock(op),
            Action::Sync
            | Action::Dup
            | Action::Fcntl
            | Action::Ioctl
            | Action::Seek
            | Action::Fallocate
            | Action::Advise
            | Action::ReadDir => self.on_file(op),
            _ => self.on_path(op),
        }
    }

    /// Brings the thread up to a call, and says how it is judged. The caller fills in what it does.
    #[inline(always)]
    fn begin(&mut self, op: &CallOp) -> Call<'static> {
        if self.selected {
            self.reach(op.thread, op.start);
        }
        if self.rings.any() {
            self.settle_rings(op);
        }
        Call {
            lenient: self.selected && op.raced,
            timed: self.selected,
            traced: self.selected,
            via_ring: self.selected && op.interface == Interface::Uring,
            recorded: op.call.outcome,
            cold_metadata: self.cold_metadata(op),
            ..Call::own(op.call.sys, Op::File { file: Slot::NONE, op: FileOp::Close })
        }
    }

    /// Brings the replay thread up to something that is replayed.
    #[inline]
    fn reach(&mut self, thread: &Thread, start: Nanos) {
        if self.prelude.is_none() {
            self.end_prelude();
        }
        self.threads.begin_call(thread, start, &mut self.graph);
    }

    /// What the prelude wrote must not be left for the first replayed sync to write out.
    fn end_prelude(&mut self) {
        let index = std::mem::replace(&mut self.graph.current, OUTSIDE);
        if self.needs.write > 0 {
            let op = FileOp::Sync { offset: 0, count: 0, flags: 0 };
            self.graph.own_call(Sys::Sync, Op::File { file: Slot::NONE, op });
        }
        self.dirty_again();
        self.prelude = Some(self.graph.thread().nodes);
        self.graph.current = index;
    }

    #[inline]
    fn is_real_device(&self, kind: FileKind) -> bool {
        kind == FileKind::BlockDevice && self.settings.in_place
    }

    /// Ends the graph once the trace has ended, and gives it with the tree that it starts from.
    pub fn finish(mut self, resolver: Resolver) -> Result<(Graph, StartingTree), BuildError> {
        self.finish_close(&Operation::Tick(Nanos::ZERO));
        self.drain_rings();
        // These and the tree are the largest things in memory, and need not be there together.
        drop(self.names);
        self.contents.finish()?;
        let mut tree = resolver.starting_tree();
        self.paging.finish(&mut tree);
        if let Some(crossings) = self.crossings.take() {
            crossings.finish(&mut tree);
        }
        let (begin, last) = self.span.unwrap_or_default();
        let end = self.settings.to.map_or(last, |to| to.min(last));
        let (mut graph, mut summary) = (self.graph, self.summary);
        self.threads.finish(end, &mut graph);
        for index in 0..graph.threads.len() {
            graph.finish_rules(index);
            graph.flush(index);
        }
        let tables = graph.raced_reads.failure.take().or(graph.conditions.table.failure.take());
        graph.failure.or(tables).or(graph.selected_bytes.failure.take()).map_or(Ok(()), Err)?;
        self.needs.slots = self.slots.highest().ok_or(BuildError::TooManyFiles)?;
        self.needs.descriptors = self.slots.most_descriptors();
        (summary.begin, summary.length) = (begin, end - begin);
        summary
            .skipped
            .extend(Skip::ALL.iter().copied().zip(self.skipped).filter(|skip| skip.1 > 0));
        let has_calls = summary.replayed.iter().any(|&(count, _)| count > 0);
        if !has_calls && summary.skipped.is_empty() && summary.faults == 0 {
            return Err(BuildError::NoCalls);
        }
        let graph = Graph {
            spool: graph.spool,
            conditions: graph.conditions,
            raced_reads: graph.raced_reads,
            selected_bytes: graph.selected_bytes,
            named: self.synced.named,
            own_edges_from: graph.own_edges_from,
            has_requests: self.threads.has_requests,
            child_pools: self.threads.families.finish(),
            threads: graph.threads.into_iter().map(|thread| thread.written).collect(),
            prelude: self.prelude.unwrap_or(0),
            needs: self.needs,
            summary,
            cost: self.estimate.map(|times| times.cost()).or(self.header.cost).unwrap_or_default(),
            has_waits: self.header.layers.waits,
        };
        Ok((graph, tree))
    }
}

/// The file that a call changes or names first, and its kind.
#[inline]
fn subject(op: &CallOp) -> Option<(FileId, FileKind)> {
    match (op.opened.or(op.write.map(|write| write.file)), op.first.named) {
        (Some(open), _) => Some((open.file, open.kind)),
        (None, Some(named)) => Some((named.file?, named.kind)),
        (None, None) => op.first.open.map(|open| (open.file, open.kind)),
    }
}
