//! The one pass over a trace, which builds its graph and notes what each call demands of storage.
//!
//! [`calls`] makes the demands, with each file's [`history`], the threads' waits ([`off_cpu`]) and
//! any block [`requests`]. Nothing here depends on the disks that will be asked about.

mod calls;
mod history;
mod names;
mod off_cpu;
mod requests;

use crate::PredictError;
use crate::block::{RequestList, RequestSorter};
use crate::demand::{Demand, Kind, flags::*};
use crate::disk::FileSystem;
use crate::program::{Basis, Calls, Program, Work};
use crate::records::Records;
use calls::{Demands, Files};
use foldhash::{HashMap, HashSet};
use iotape_model::{
    Bytes, CallOp, Field, Glob, Header, Health, Interface, Mount, Nanos, Operation, PathMap, Times,
    Window,
};
use iotape_resolve::{Content, Resolver};
use iotape_workload::{Assumption, BuildError, Builder, Settings};
use off_cpu::{OffCpu, Waits};
use requests::Linker;
use std::sync::LazyLock;

/// Every call is in the graph, since it is only decided later which files move.
static EVERYTHING: LazyLock<PathMap> = LazyLock::new(PathMap::default);

/// Takes a trace's operations, from a resolver that infers the starting tree, and gives its
/// [`Program`].
pub struct Survey<'a> {
    header: Header,
    builder: Builder<'a>,
    demands: Records<Demand>,
    files: Files,
    waits: Waits,
    /// The demands of the async requests in flight, by their serial numbers.
    in_flight: HashMap<u64, u64>,
    mounts: Vec<Mount>,
    /// The names that were written or synced.
    written: HashSet<u32>,
    /// Until a call comes, the trace may be one of requests alone.
    requests: Option<RequestSorter>,
    has_durations: bool,
    has_unobserved_reads: bool,
    has_mapped_reads: bool,
    /// Whether a tracer has said how long it held its threads up.
    has_delays: bool,
    operations: u64,
    pages_moved: u64,
}

impl<'a> Survey<'a> {
    /// Starts on the part of a trace that lies in `window`.
    pub fn new(header: &Header, window: Window) -> Result<Survey<'a>, PredictError> {
        let all = Window::default();
        let settings = Settings {
            map: &EVERYTHING,
            from: Some(window.from).filter(|&from| from != all.from),
            to: Some(window.to).filter(|&to| to != all.to),
            in_place: false,
            without_rules: &[],
        };
        let mut files = Files::default();
        files.linker = header.layers.block.then(|| Linker::new(header));
        Ok(Survey {
            header: header.clone(),
            builder: Builder::new(header, settings)?,
            demands: Records::new()?,
            files,
            waits: Waits::default(),
            in_flight: HashMap::default(),
            mounts: Vec::new(),
            written: HashSet::default(),
            requests: Some(RequestSorter::new()?),
            has_durations: false,
            has_unobserved_reads: false,
            has_mapped_reads: false,
            has_delays: false,
            operations: 0,
            pages_moved: 0,
        })
    }

    /// Takes it that the program uses the files that match `glob` in some pattern.
    pub fn assume(&mut self, assumption: Assumption, glob: &'a Glob) {
        self.builder.assume(assumption, glob);
    }

    /// The places, in the order in which they were given, of the assumptions that no file has matched.
    pub fn unused_assumptions(&self) -> impl Iterator<Item = usize> {
        self.builder.unused_assumptions()
    }

    /// A measure of how long a simulation of what it has taken would last: a selected operation counts
    /// as one, and so do each few pages that are moved.
    pub fn weight(&self) -> u64 {
        self.operations + self.pages_moved / 16
    }

    /// Takes the next operation. One that is not `selected` puts no load on the disks.
    #[inline]
    pub fn push(&mut self, operation: &Operation, selected: bool) -> Result<(), PredictError> {
        self.operations += u64::from(selected);
        if let Some(linker) = &mut self.files.linker {
            linker.push(operation);
        }
        let tag = match *operation {
            Operation::Call(op) => self.call(op, selected)?,
            _ => self.other(operation, selected)?,
        };
        self.builder.tag(tag);
        Ok(self.builder.push(operation, selected)?)
    }

    #[inline]
    fn call(&mut self, op: &CallOp, selected: bool) -> Result<u64, PredictError> {
        if self.header.times != Times::Full {
            return Err(PredictError::no_durations(&self.header));
        }
        self.requests = None;
        self.has_delays |= op.call.get(Field::DelayBefore).is_some();
        self.has_durations |= op.call.duration.is_some();
        let (during, is_async) = (op.start..op.finish, op.interface != Interface::Call);
        let off_cpu =
            if is_async { OffCpu::default() } else { self.waits.take(op.thread.id, &during) };
        let reserved = if is_async { self.in_flight.remove(&op.serial) } else { None };
        let Some(mut demands) = self.files.call(op, off_cpu) else { return Ok(0) };
        if is_async {
            demands.0.slept = (op.finish - op.start).0;
        } else {
            let tracer = Nanos(op.call.unsigned(Field::DelayWithin).unwrap_or(0));
            self.part_time(&mut demands.0, op.finish - op.start - tracer, off_cpu);
        }
        let Some(number) = reserved else {
            return if selected { self.keep(demands) } else { Ok(0) };
        };
        self.note(&demands.0);
        self.demands.replace(number, &Demand { flags: demands.0.flags & !MORE, ..demands.0 })?;
        Ok(number + 1)
    }

    fn other(&mut self, operation: &Operation, selected: bool) -> Result<u64, PredictError> {
        match *operation {
            Operation::Submit(op) if selected => {
                if let Some(demand) = self.files.submitted(op) {
                    self.in_flight.insert(op.serial, self.demands.len());
                    return self.keep((demand, None));
                }
            }
            Operation::Fault { thread, time, file: Some(file), fault }
                if file.kind.is_storage() =>
            {
                let mut demands = self.files.fault(file, fault);
                if let Some(duration) = fault.duration {
                    let off_cpu = self.waits.within(thread.id, &(time - duration..time));
                    self.part_time(&mut demands.0, duration, off_cpu);
                }
                if selected {
                    return self.keep(demands);
                }
            }
            Operation::Request(request) if selected => {
                self.requests.iter_mut().try_for_each(|requests| requests.push(request))?;
            }
            Operation::Wait { thread, time, wait, .. } => self.waits.add(thread.id, time, wait),
            Operation::Exit { thread, .. } => self.waits.forget(thread.id),
            Operation::Release { file, .. } => self.files.release(file.id),
            Operation::Forget(file) => self.files.forget(file),
            Operation::Mount(mount) => self.mounts.push(mount.clone()),
            _ => {}
        }
        Ok(0)
    }

    #[inline]
    fn part_time(&self, demand: &mut Demand, duration: Nanos, off_cpu: OffCpu) {
        if self.header.layers.waits {
            let recorder = self.header.cost.unwrap_or_default().inside;
            demand.work = (duration - off_cpu.asleep - off_cpu.runnable - recorder).0;
            demand.slept = off_cpu.asleep.min(duration).0;
        } else {
            // The tracer's share is only known at the end, and is taken off in the simulation.
            demand.work = duration.min(calls::most_work(demand)).0;
            demand.slept = duration.0 - demand.work;
        }
    }

    #[inline]
    fn note(&mut self, demand: &Demand) {
        if matches!(demand.kind, Kind::Read | Kind::Write) {
            self.pages_moved += demand.bytes >> 12;
        }
        if demand.kind == Kind::Sync || demand.kind == Kind::Write && demand.has(FIRST) {
            self.written.insert(demand.name);
        }
        if demand.kind == Kind::Read {
            self.has_unobserved_reads |= !demand.has(OBSERVED | DIRECT);
            self.has_mapped_reads |= demand.has(MAPPED) && demand.has(COLD);
        }
    }

    /// Keeps a call's demands, and gives their tag.
    #[inline]
    fn keep(&mut self, (first, second): Demands) -> Result<u64, PredictError> {
        let tag = self.demands.len() + 1;
        for demand in [Some(first), second].iter().flatten() {
            self.note(demand);
            self.demands.push(demand)?;
        }
        Ok(tag)
    }

    /// Ends the survey, once the trace has ended.
    pub fn finish(mut self, resolver: Resolver, health: &Health) -> Result<Program, PredictError> {
        if let Some(sorter) = self.requests.filter(|sorter| sorter.count() > 0) {
            let (list, names) = RequestList::new(sorter, &self.header, health)?;
            let (recorded, work) = (list.length, Work::Requests(list));
            return Ok(Program { names, recorded, basis: Basis::Block, work });
        }
        let (graph, tree) = self.builder.finish(resolver).map_err(|error| match error {
            BuildError::NoCalls => PredictError::Empty,
            error => error.into(),
        })?;
        if !self.has_durations {
            return Err(PredictError::no_durations(&self.header));
        }
        self.demands.flush()?;
        let starting = tree.items.into_iter().filter_map(|item| match item.content {
            Content::File(data) => Some((item.file.0 as u32, data)),
            _ => None,
        });
        let names = self.files.names.into_list();
        let types = Vec::from_iter(names.iter().map(|name| file_system_of(name, &self.mounts)));
        let written_on = |(name, kind)| {
            self.written.contains(&name).then(|| FileSystem::named(kind).unwrap_or_default())
        };
        let is_linked = self.files.linker.is_some_and(|linker| linker.has_linked);
        let calls = Calls {
            demands: self.demands,
            starting: starting.collect(),
            is_in_memory: types.iter().map(|kind| matches!(*kind, b"tmpfs" | b"ramfs")).collect(),
            file_systems: (0..).zip(types).map(written_on).collect(),
            cpus: self.header.cpus,
            is_attached: self.header.attached,
            warm_pages: self.files.warm_pages,
            has_unobserved_reads: self.has_unobserved_reads,
            has_mapped_reads: self.has_mapped_reads,
            inference: graph.infer(&[])?,
            is_rough: self.header.origin.stops_threads() && !self.has_delays,
            graph,
        };
        Ok(Program {
            names,
            recorded: calls.graph.summary.length,
            basis: if is_linked { Basis::Block } else { Basis::Calls },
            work: Work::Calls(Box::new(calls)),
        })
    }
}

/// The type of the file system that a path lies on; empty if the trace does not say.
fn file_system_of<'a>(path: &Bytes, mounts: &'a [Mount]) -> &'a [u8] {
    let above =
        mounts.iter().filter(|mount| iotape_model::path::under(path, &mount.path).is_some());
    above.max_by_key(|mount| mount.path.len()).map_or(&[], |mount| &mount.file_system)
}
