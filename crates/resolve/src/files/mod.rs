//! Turns the events of threads into operations on files.
//!
//! Each call goes through three steps: find what its descriptors stand for, apply its effects, and
//! give the operation. Open files that it let go live until the last step is over.

mod batches;
mod blind;
mod checkpoint;
mod data;
mod descriptors;
mod equivalents;
mod giving;
mod held;
mod inherited;
mod locate;
mod mappings;
mod opens;
mod paging;
mod paths;
mod races;
mod renames;
mod requests;
mod slots;
mod table;
mod tasks;
mod verdict;

pub use races::{Overtaking, path_call};
pub use tasks::clone_flags;
pub use verdict::creates;

use crate::kinds::FileSystemClass;
use crate::names::{EntryKey, Fetched, Moment, Names, NodeKey};
use crate::{STAND_IN_DIRECTORY, StartingTree};
use blind::Blind;
use descriptors::{FIRST, SECOND};
use equivalents::Handles;
use giving::Stage;
use iotape_model::constants::MAP_ANONYMOUS;
use iotape_model::units::counted;
use iotape_model::{
    Action, Bytes, Call, Event, EventKind, Field, Header, Health, Interface, Mount, Named, Nanos,
    OpenFile, OpenId, Operation, Origin, Pid, Sys, Text, Tid, Times,
};
use opens::{OpenKey, Opens};
use requests::Requests;
use std::collections::BTreeMap;
use tasks::{TaskKey, Tasks};

pub type Sink<'a> = &'a mut dyn FnMut(&Operation);

pub struct Files {
    names: Names,
    opens: Opens,
    tasks: Tasks,
    requests: Requests,
    handles: Handles,
    blind: Blind,
    origin: Origin,
    /// The starting directory, once it is known.
    pub cwd: Option<Bytes>,
    used_stand_in: bool,
    umask: Option<u32>,
    attached: bool,
    /// Whether the source tells of each child and each descriptor that no call made.
    descriptors_described: bool,
    /// The kernel's name for the file being opened, where the trace knows it by another.
    real_name: Option<EntryKey>,
    /// The inherited open files that a replay can still open by their paths.
    reachable: BTreeMap<(Bytes, OpenId), OpenKey>,
    /// Those of them that the call at hand takes the path from.
    displaced: Vec<OpenFile>,
    /// What the call or fault at hand fetched.
    fetches: Vec<(OpenKey, Fetched)>,
    batches: batches::Batches,
    /// The descriptors are described before the first call that starts at this time or later.
    pub describe_at: Nanos,
    next_serial: u64,
}

/// What a call acted on.
#[derive(Default)]
struct Acted {
    first: Option<OpenKey>,
    second: Option<OpenKey>,
    opened: Option<OpenKey>,
    named: Option<Named>,
    named2: Option<Named>,
    read: Option<Moved>,
    write: Option<Moved>,
}

#[derive(Clone, Copy)]
struct Moved {
    open: OpenKey,
    offset: Option<u64>,
    bytes: u64,
}

/// Whether traces of this origin tell of threads, directories and descriptors in events of their own.
pub fn describes_itself(origin: Origin) -> bool {
    matches!(origin, Origin::Bpf | Origin::Ptrace)
}

impl Files {
    pub fn new(header: &Header, with_tree: bool) -> Files {
        Files {
            names: Names::new(with_tree, header.times == Times::Full),
            opens: Opens::default(),
            tasks: Tasks::default(),
            requests: Requests::default(),
            handles: Handles::default(),
            blind: Blind::new(header),
            origin: header.origin,
            cwd: header.cwd.clone().filter(|cwd| cwd.starts_with(b"/")),
            used_stand_in: false,
            umask: header.umask,
            attached: header.attached,
            descriptors_described: describes_itself(header.origin),
            real_name: None,
            reachable: BTreeMap::new(),
            displaced: Vec::new(),
            fetches: Vec::new(),
            batches: Default::default(),
            describe_at: Nanos(u64::MAX),
            next_serial: 0,
        }
    }

    /// Whether a call of `tid` needs no introduction. With no thread alive, none can come.
    #[inline]
    pub fn knows(&mut self, tid: Tid) -> bool {
        self.tasks.find(tid).is_some_and(|task| !self.tasks[task].exiting) || self.tasks.is_empty()
    }

    /// Starts `child` ahead of its parent's `clone` call.
    pub fn announce(&mut self, parent: &Event, child: Tid, flags: i64, time: Nanos, sink: Sink) {
        let task = self.task(parent, time, sink);
        self.tasks[task].announced = true;
        self.spawn(task, child, flags, time, sink);
    }

    #[inline(always)]
    fn task(&mut self, event: &Event, time: Nanos, sink: Sink) -> TaskKey {
        match self.tasks.find(event.tid) {
            Some(task) if self.tasks[task].seen => task,
            found => self.first_seen(found, event, time, sink),
        }
    }

    #[cold]
    fn first_seen(
        &mut self,
        found: Option<TaskKey>,
        event: &Event,
        time: Nanos,
        sink: Sink,
    ) -> TaskKey {
        match found {
            Some(task) => {
                (self.tasks[task].seen, self.blind.saw_children) = (true, true);
                task
            }
            None => {
                self.names.moment.finish = time;
                self.adopt(event.tid, event.pid, time, sink)
            }
        }
    }

    #[inline]
    pub fn push(&mut self, event: &Event, sink: &mut impl FnMut(&Operation)) {
        let EventKind::Call(call) = &event.kind else { return self.push_other(event, sink) };
        let start = event.time - call.duration.unwrap_or_default();
        let task = self.task(event, start, sink);
        if start >= self.describe_at {
            self.give_descriptors(sink);
        }
        self.begin(task, start, event.time);
        if call.get(Field::Injected).is_some() {
            return self.give_unmade(Stage::Done, task, call, sink);
        }
        if let action @ (Action::Read | Action::Write) = call.action()
            && let Some(open) = self.descriptor(task, call, &FIRST)
        {
            return self.push_transfer(task, call, open, action == Action::Write, sink);
        }
        self.push_call(task, call, sink);
    }

    fn push_call(&mut self, task: TaskKey, call: &Call, sink: Sink) {
        let mut equivalent = self.handles.equivalent(call);
        if let Some(clone) = equivalent.as_mut().filter(|call| call.sys == Sys::IoctlClone) {
            self.measure_clone(task, clone);
        }
        let call = equivalent.as_deref().unwrap_or(call);
        let mut acted = Acted::default();
        if call.action() == Action::Close {
            acted.first = self.close(task, call);
        } else {
            self.subjects(task, call, &mut acted);
            self.apply(task, call, &mut acted);
        }
        if call.sys == Sys::NameToHandleAt {
            let open = acted.first.map(|open| &self.opens[open].file.path);
            self.handles.remember(call, acted.named.as_ref().map(|named| &named.path).or(open));
        }
        self.give(Stage::Done, task, call, Interface::Call, &acted, sink);
        self.after_call(task, call, self.names.moment.finish, sink);
    }

    /// Gives a call that the kernel has not finished or never ran, and learns nothing from it.
    #[cold]
    fn give_unmade(&mut self, stage: Stage, task: TaskKey, call: &Call, sink: Sink) {
        let mut acted = Acted::default();
        self.subjects(task, call, &mut acted);
        self.intend(task, call, &mut acted);
        self.give(stage, task, call, Interface::Call, &acted, sink);
    }

    fn push_other(&mut self, event: &Event, sink: Sink) {
        let (tid, time) = (event.tid, event.time);
        match &event.kind {
            EventKind::Complete(completion) => self.complete(tid, completion, time, sink),
            // An excerpt of strace text tells of a child that the `clone` before has started.
            EventKind::Spawn { child, .. }
                if self.origin == Origin::Strace
                    && self.tasks.find(*child).is_some_and(|child| !self.tasks[child].seen) => {}
            EventKind::Spawn { child, flags } => self.announce(event, *child, *flags, time, sink),
            EventKind::Superseded { former } => self.supersede(tid, *former, time, sink),
            EventKind::Exit { .. } => {
                if let Some(task) = self.tasks.find(tid) {
                    self.blind.saw_children |= !self.tasks[task].seen;
                    self.end(task, time, sink);
                }
            }
            EventKind::Name(name) => {
                self.tasks.name(tid, name);
                sink(&Operation::Name(tid, name));
            }
            EventKind::Cgroup(path) => {
                let pid = event.pid.unwrap_or(Pid(tid.0));
                self.tasks.set_cgroup(tid, pid, path);
                sink(&Operation::Cgroup(pid, path));
            }
            EventKind::KernelWait(wait) => {
                let Some(task) = self.tasks.find(tid) else { return };
                sink(&Operation::KernelWait { thread: &self.tasks[task].thread, time, wait });
            }
            EventKind::Mount(mount) => {
                self.mount(mount);
                sink(&Operation::Mount(mount));
            }
            // A thread's last switch comes after its exit.
            EventKind::Wait(wait) => {
                let Some(task) = self.tasks.find(tid) else { return };
                let waker = wait.waker.and_then(|waker| self.tasks.waker(waker));
                sink(&Operation::Wait { thread: &self.tasks[task].thread, waker, time, wait });
            }
            EventKind::Extent(extent) => self.map_extent(extent, time),
            EventKind::Lost(count) => sink(&Operation::Lost { time, count: *count }),
            EventKind::Blind(spot) => self.blind.tell(*spot),
            EventKind::Tick => sink(&Operation::Tick(time)),
            EventKind::Call(_) | EventKind::Block(_) => {}
            _ => self.push_of_thread(event, sink),
        }
        self.sweep_if_due(sink);
    }

    fn push_of_thread(&mut self, event: &Event, sink: Sink) {
        if let (EventKind::Directory(path), None) = (&event.kind, &self.cwd) {
            self.cwd = Some(path.clone()).filter(|path| path.starts_with(b"/"));
        }
        let (start, time) = (event.start(), event.time);
        let task = self.task(event, start, sink);
        let thread = self.tasks[task].thread.id;
        self.names.moment = Moment { thread, serial: self.next_serial, start, finish: time };
        match &event.kind {
            EventKind::Pending(call) => self.give_unmade(Stage::Pending, task, call, sink),
            EventKind::Submit(call) => {
                let equivalent = self.handles.equivalent(call);
                self.submit(task, equivalent.as_deref().unwrap_or(call), time, sink);
            }
            EventKind::Directory(path) => {
                if let Some(directory) = self.directory_at(path) {
                    self.tasks.directories(task).cwd = directory;
                }
            }
            EventKind::Descriptor(descriptor) => self.describe_descriptor(task, descriptor),
            EventKind::Mapping(mapping) => self.describe_mapping(task, mapping),
            EventKind::Fault(fault) => {
                let file = self.fault(task, fault);
                self.give_changes(task, sink);
                self.give_fetches(task, time - fault.duration.unwrap_or_default(), sink);
                let file = file.map(|open| &self.opens[open].file);
                sink(&Operation::Fault { thread: &self.tasks[task].thread, time, file, fault });
            }
            EventKind::Lookup(lookup) => {
                sink(&Operation::Lookup { thread: &self.tasks[task].thread, time, lookup });
            }
            _ => {}
        }
        self.give_changes(task, sink);
        self.tidy(task, sink);
    }

    fn mount(&mut self, mount: &Mount) {
        if let Some(class) = FileSystemClass::from_type(&mount.file_system)
            && let Some(node) = self.names.mount_point(&mount.path)
        {
            self.names.nodes[node].class = class;
        }
    }

    #[inline]
    fn begin(&mut self, task: TaskKey, start: Nanos, finish: Nanos) {
        let thread = self.tasks[task].thread.id;
        self.names.moment = Moment { thread, serial: self.next_serial, start, finish };
        self.next_serial += 1;
    }

    /// Finds the open files behind the call's descriptors or address.
    fn subjects(&mut self, task: TaskKey, call: &Call, acted: &mut Acted) {
        // An absolute path makes the kernel ignore the directory's descriptor, whatever it is.
        let relative = |path| call.text(path).is_none_or(|path: &Bytes| !path.starts_with(b"/"));
        match (call.action(), call.sys) {
            (Action::Unmap | Action::Remap | Action::AdviseMap, _) | (_, Sys::Msync) => {
                acted.first = self.mapped(task, call);
            }
            (Action::Map, _) if call.has_flag(MAP_ANONYMOUS) => {}
            (Action::CloseRange, _) | (_, Sys::OpenByHandleAt) => {}
            (Action::Dup | Action::Bind | Action::Connect, _) | (_, Sys::Openat2) => {
                acted.first = self.descriptor(task, call, &FIRST);
            }
            _ => {
                if relative(Text::Path) {
                    acted.first = self.descriptor(task, call, &FIRST);
                }
                if relative(Text::Path2) {
                    acted.second = self.descriptor(task, call, &SECOND);
                }
            }
        }
    }

    /// Fills in what an unfinished call means to do.
    fn intend(&mut self, task: TaskKey, call: &Call, acted: &mut Acted) {
        self.intended_transfer(call, acted);
        acted.named = self.peek(task, call, &FIRST, acted.first);
        acted.named2 = self.peek(task, call, &SECOND, acted.second);
    }

    fn apply(&mut self, task: TaskKey, call: &Call, acted: &mut Acted) {
        use Action::*;
        let done = call.outcome.value().is_some();
        match call.action() {
            Read | Write | Copy | Vmsplice => self.transfer(call, acted),
            Seek => acted.first.into_iter().for_each(|open| self.seek(open, call)),
            ReadDir => acted.first.into_iter().for_each(|open| self.list(open, call)),
            CloseRange => self.close_range(task, call),
            Dup => self.dup(task, call, acted),
            Fcntl | Ioctl => self.control(task, call, acted),
            Pipe | Socket | AnonymousFd => self.make_nameless(task, call, acted),
            Map | Unmap | Remap => self.change_mapping(task, call, acted),
            AsyncSetup | AsyncEnter => {
                self.blind.entered(call);
                self.end_batch(task, call);
                if call.sys == Sys::IoUringSetup {
                    self.make_nameless(task, call, acted);
                }
            }
            Getcwd => {
                if let Some(name) = call.text(Text::Target).filter(|_| done) {
                    self.saw_working_directory(task, name);
                }
            }
            Umask => {
                if let Some(umask) = call.get(Field::Mode) {
                    self.tasks.set_umask(task, umask as u32 & 0o777);
                }
            }
            Unshare if done => self.unshare(task, call.get(Field::Flags).unwrap_or(0)),
            Exec => {
                self.on_file(task, call, acted);
                if done {
                    self.exec(task, call.text(Text::Path).map(|path| &path[..]));
                }
            }
            Open | Truncate | Fallocate | Stat | Statfs | Access | Readlink | GetAttribute
            | ListAttributes | SetAttribute | RemoveAttribute | Chmod | Chown | Utimes | Mkdir
            | Mknod | Remove | Link | Symlink | Rename | Chdir | Chroot | Bind | Connect => {
                self.on_file(task, call, acted);
            }
            Advise | AdviseMap => self.advise_pages(task, call, acted),
            Close | Sync | Flock | Socketcall | Clone | Unshare | Exit | Wait | AsyncControl
            | Sleep | Other => {}
        }
    }

    /// Starts and ends the threads that only calls tell of.
    fn after_call(&mut self, task: TaskKey, call: &Call, time: Nanos, sink: Sink) {
        let other = call.outcome.value().filter(|&id| id > 0).map(|id| Tid(id as u32));
        let told = self.descriptors_described || self.origin == Origin::Replay;
        match (call.action(), other) {
            (Action::Clone, Some(child)) => {
                self.blind.made_children = true;
                if !std::mem::take(&mut self.tasks[task].announced) && !told {
                    self.spawn(task, child, clone_flags(call), time, sink);
                }
            }
            (Action::Exit, _) => self.tasks[task].exiting = true,
            (Action::Wait, child) if !told => {
                let shown = call.get(Field::EndedChild).map(|child| Tid(child as u32));
                // Otherwise it may only have stopped, unless it said that it was leaving or was never followed.
                let is_gone = |&child: &Tid| {
                    let child = self.tasks.get(child).map(|child| &self.tasks[child]);
                    child.is_some_and(|child| child.exiting || !child.seen)
                };
                if let Some(child) = shown.or(child.filter(is_gone)) {
                    self.end_process(Pid(child.0), task, time, sink);
                }
            }
            _ => {}
        }
        self.sweep_if_due(sink);
    }

    fn sweep_if_due(&mut self, sink: Sink) {
        if !self.names.wants_sweep() {
            return;
        }
        let directories = self.tasks.directories.iter().map(|(_, shared)| shared.value);
        let held = directories.flat_map(|directories| [directories.root, directories.cwd]);
        let held: Vec<NodeKey> = held.chain(self.opens.iter().map(|open| open.node)).collect();
        self.names.sweep(held, |file| sink(&Operation::Forget(file)));
    }

    pub fn finish(&mut self, time: Nanos, sink: Sink) {
        self.abandon_requests(|_| true, time, sink);
        self.end_where(|task| task.exiting, time, sink);
    }

    /// Adds what the trace turned out not to show.
    pub fn report(&self, health: &mut Health) {
        health.blind_spots =
            self.blind.spots(self.descriptors_described, self.origin == Origin::Bpf);
        let warnings = &mut health.damage.warnings;
        if self.used_stand_in {
            warnings.push(format!(
                "the trace does not say which directory the program started in, so {STAND_IN_DIRECTORY} stands in for it; give the real one with --cwd"
            ));
        }
        warnings
            .extend(self.names.beyond.map(|beyond| format!("{beyond}, so some paths are wrong")));
        if self.requests.abandoned > 0 {
            let requests = counted(self.requests.abandoned, "async request");
            warnings.push(format!("gave up waiting for {requests} to complete"));
        }
        if self.requests.strays > 0 && self.attached {
            let requests = counted(self.requests.strays, "async request");
            warnings.push(format!("left out {requests} whose submission is not in the trace"));
        }
    }

    pub fn starting_tree(self) -> StartingTree {
        let cwd = self.cwd.unwrap_or_else(|| STAND_IN_DIRECTORY.into());
        StartingTree { cwd: Some(cwd), ..self.names.starting_tree() }
    }
}
