//! The queued calls that name a path: where each path starts, and which calls could have raced.

use super::path_call;
use crate::files::descriptors::{FIRST, SECOND, Side};
use crate::files::{Files, TaskKey, clone_flags, verdict};
use crate::names::NodeKey;
use foldhash::HashMap;
use iotape_model::constants::{AT_FDCWD, CLONE_FILES, F_DUPFD, F_DUPFD_CLOEXEC};
use iotape_model::{Action, Call, Errno, Event, EventKind, Field, Nanos, Tid, path};
use std::ops::Range;

/// The most calls under way that are examined at one point, and the most that may go ahead there.
/// The rest keep their finish order.
const MOST_UNDER_WAY: usize = 256;
const MOST_RIVALS: usize = 32;

/// The directory that a path starts from.
#[derive(Clone, Copy)]
pub enum Base {
    Known(NodeKey),
    /// The one that the listed call with this index opened or entered.
    FoundBy(usize),
    Unknown,
}

#[derive(Clone, Copy)]
pub struct Path<'a> {
    pub root: Base,
    pub start: Base,
    pub spelling: &'a [u8],
    last_name: &'a [u8],
}

pub struct PathCall<'a> {
    /// Its place in the queue.
    pub place: usize,
    pub call: &'a Call,
    pub paths: [Option<Path<'a>>; 2],
    /// Whether it made, removed or replaced a name, or may have.
    pub changes: bool,
    /// Whether its outcome depends on all the names in a directory.
    tests_emptiness: bool,
    rivals: Range<usize>,
}

/// The calls, in finish order.
#[derive(Default)]
pub struct PathCalls<'a> {
    pub calls: Vec<PathCall<'a>>,
    rivals: Vec<usize>,
}

/// What a process's paths start from, as the queued calls change it.
#[derive(Clone)]
struct Process {
    /// The thread whose descriptors it has, but for those listed here.
    task: Option<TaskKey>,
    root: Base,
    cwd: Base,
    descriptors: HashMap<i32, Base>,
}

struct Processes<'a> {
    files: &'a Files,
    all: Vec<Process>,
    by_thread: HashMap<Tid, usize>,
    by_table: HashMap<usize, usize>,
}

impl<'a> PathCalls<'a> {
    pub fn new(files: &Files, queue: impl Iterator<Item = (usize, &'a Event)>) -> PathCalls<'a> {
        let (all, by_thread, by_table) = Default::default();
        let mut processes = Processes { files, all, by_thread, by_table };
        let mut list = PathCalls::default();
        // For each thread, how many calls had been listed after its last event.
        let mut listed: HashMap<Tid, usize> = HashMap::default();
        let mut latest_finishes: Vec<Nanos> = Vec::new();
        let mut overlaps = Vec::new();
        for (place, event) in queue {
            use EventKind::*;
            // These happen during a call, and don't keep it from going ahead.
            if matches!(
                event.kind,
                Wait(_) | KernelWait(_) | Lookup(_) | Pending(_) | Fault(_) | Extent(_) | Tick
            ) {
                continue;
            }
            let index = list.calls.len();
            if let Some(call) = path_call(event) {
                let paths = [FIRST, SECOND].map(|side| processes.path(event.tid, call, &side));
                list.calls.push(PathCall::new(place, call, paths));
                let first = latest_finishes.partition_point(|&finish| finish < event.start());
                let first = first.max(listed.get(&event.tid).copied().unwrap_or(0));
                overlaps.extend((first < index).then_some((first, index)));
                latest_finishes
                    .push(latest_finishes.last().map_or(event.time, |&last| last.max(event.time)));
            }
            listed.insert(event.tid, list.calls.len());
            processes.follow(event, index);
        }
        overlaps.sort_unstable();
        list.find_rivals(&overlaps);
        list
    }

    /// The calls that were under way when the one at `position` finished, and that bear on it
    /// directly or through one another; the direct ones first.
    pub fn rivals(&self, position: usize) -> &[usize] {
        &self.rivals[self.calls[position].rivals.clone()]
    }

    /// `overlaps` has the first call that each overlapping one could precede, and that one.
    fn find_rivals(&mut self, overlaps: &[(usize, usize)]) {
        let mut overlaps = overlaps.iter().peekable();
        let mut under_way: Vec<usize> = Vec::new();
        for position in 0..self.calls.len() {
            under_way.retain(|&call| call > position);
            while let Some(&(_, call)) = overlaps.next_if(|(first, _)| *first <= position) {
                under_way.insert(under_way.partition_point(|&other| other < call), call);
            }
            let first = self.rivals.len();
            let (mut subject, mut examined) = (Some(position), first);
            while let Some(one) = subject.map(|subject| &self.calls[subject]) {
                for &call in under_way.iter().take(MOST_UNDER_WAY) {
                    let (other, found) = (&self.calls[call], &self.rivals[first..]);
                    if found.len() < MOST_RIVALS
                        && !found.contains(&call)
                        && (one.affects(other) || other.affects(one))
                    {
                        self.rivals.push(call);
                    }
                }
                subject = self.rivals.get(examined).copied();
                examined += 1;
            }
            self.calls[position].rivals = first..self.rivals.len();
        }
    }
}

impl<'a> PathCall<'a> {
    fn new(place: usize, call: &'a Call, paths: [Option<Path<'a>>; 2]) -> PathCall<'a> {
        let action = call.action();
        let moves = matches!(action, Action::Remove | Action::Rename | Action::Link);
        let changes = (moves || verdict::creates(call)) && call.outcome.value().is_some();
        let tests_emptiness = call.outcome.errno() == Some(Errno::ENOTEMPTY)
            || changes && action == Action::Rename
            || changes && action == Action::Remove && verdict::wants_directory(call, b"");
        PathCall { place, call, paths, changes, tests_emptiness, rivals: 0..0 }
    }

    /// Whether the outcome of `other` may depend on it. This goes by names alone, whatever their directories.
    fn affects(&self, other: &PathCall) -> bool {
        let bears_on = |ours: &Path, theirs: &Path| {
            let directory = || path::components(ours.spelling).nth_back(1);
            path::components(theirs.spelling).any(|name| name == ours.last_name)
                || other.tests_emptiness && directory().is_none_or(|name| name == theirs.last_name)
        };
        let mut ours = self.paths.iter().flatten();
        self.changes
            && ours.any(|ours| other.paths.iter().flatten().any(|theirs| bears_on(ours, theirs)))
    }
}

impl Processes<'_> {
    fn of(&mut self, tid: Tid) -> usize {
        if let Some(&process) = self.by_thread.get(&tid) {
            return process;
        }
        let (tasks, new) = (&self.files.tasks, self.all.len());
        let task = tasks.get(tid);
        let shared =
            task.map(|task| *self.by_table.entry(tasks[task].table.index()).or_insert(new));
        let process = shared.unwrap_or(new);
        if process == new {
            let known = task.map(|task| tasks.directories[tasks[task].directories].value);
            self.all.push(Process {
                task,
                root: Base::Known(known.map_or(self.files.names.root, |known| known.root)),
                cwd: known.map_or(Base::Unknown, |known| Base::Known(known.cwd)),
                descriptors: HashMap::default(),
            });
        }
        self.by_thread.insert(tid, process);
        process
    }

    fn descriptor(&self, process: usize, fd: i32) -> Base {
        let (process, Files { tasks, opens, .. }) = (&self.all[process], self.files);
        let held = || tasks.tables[tasks[process.task?].table].value.slots.get(fd);
        match process.descriptors.get(&fd) {
            Some(&base) => base,
            None if fd == AT_FDCWD as i32 => process.cwd,
            None => held().map_or(Base::Unknown, |slot| Base::Known(opens[slot.open].node)),
        }
    }

    fn path<'a>(&mut self, tid: Tid, call: &'a Call, side: &Side) -> Option<Path<'a>> {
        let (spelling, process) = (&call.text(side.path)?[..], self.of(tid));
        let fd =
            call.get(side.fd).filter(|_| !matches!(call.action(), Action::Bind | Action::Connect));
        Some(Path {
            root: self.all[process].root,
            start: self.descriptor(process, fd.unwrap_or(AT_FDCWD) as i32),
            spelling,
            last_name: path::components(spelling).next_back().unwrap_or_default(),
        })
    }

    /// Takes an event, which is listed at `index` if it names a path.
    fn follow(&mut self, event: &Event, index: usize) {
        let call = match &event.kind {
            EventKind::Call(call) => call,
            EventKind::Spawn { child, flags } => return self.spawn(event.tid, *child, *flags),
            EventKind::Exit { .. } => {
                self.by_thread.remove(&event.tid);
                return;
            }
            _ => return,
        };
        let Some(result) = call.outcome.value() else { return };
        let duplicates = matches!(call.get(Field::Command), Some(F_DUPFD | F_DUPFD_CLOEXEC));
        let action = match call.action() {
            Action::Clone if result > 0 && !self.files.descriptors_described => {
                return self.spawn(event.tid, Tid(result as u32), clone_flags(call));
            }
            Action::Fcntl if duplicates => Action::Dup,
            action @ (Action::Open | Action::Dup | Action::Chdir | Action::Chroot) => action,
            _ => return,
        };
        let process = self.of(event.tid);
        let base = match call.get(Field::Fd) {
            _ if path_call(event).is_some() => Base::FoundBy(index),
            Some(fd) => self.descriptor(process, fd as i32),
            None => Base::Unknown,
        };
        let process = &mut self.all[process];
        match action {
            Action::Chdir => process.cwd = base,
            Action::Chroot => process.root = base,
            _ => _ = process.descriptors.insert(result as i32, base),
        }
    }

    fn spawn(&mut self, parent: Tid, child: Tid, flags: i64) {
        let mut process = self.of(parent);
        if flags & CLONE_FILES == 0 {
            self.all.push(self.all[process].clone());
            process = self.all.len() - 1;
        }
        self.by_thread.insert(child, process);
    }
}
