//! Internal to iotape: the selected part of a trace, as events that stand on their own.
//!
//! An [`Excerpt`] wraps a source. A selected call may use a descriptor or a working directory that
//! came from a call which is left out, so the excerpt says what they were, as a recorder does for a
//! program that it attaches to: at its start if only a time is selected, and otherwise just before
//! they are needed. A selected call also keeps the block requests that it waited for.
//!
//! A [`History`] does the same for a live source whose past cannot be read again. It keeps the latest
//! events in memory, and gives a [`Clip`] of them on demand.

mod clip;
mod extents;
mod history;
mod requests;
mod surroundings;

pub use clip::Clip;
pub use history::History;

use extents::Extents;
use foldhash::{HashMap, HashSet};
use iotape_analyze::explain::{Explainer, is_journal_thread};
use iotape_model::constants::*;
use iotape_model::{
    Action, Audit, Bytes, CallOp, Completion, Damage, Descriptor, Event, EventKind, Fault, Fd,
    Field, Fields, FileKind, Header, HeldDescriptor, Interface, Mapping, Nanos, OpenFile, OpenId,
    Operation, ProcessId, Source, SourceError, Subject, Text, Thread, ThreadId, Tid, request_flags,
};
use iotape_resolve::Resolver;
use iotape_transform::Selection;
use requests::Requests;
use std::collections::VecDeque;

/// How many events are held back, since a later call may turn out to have waited for a request.
const HELD: usize = 1 << 15;

/// A source that yields only what a selection keeps.
pub struct Excerpt<S> {
    source: S,
    header: Header,
    resolver: Resolver,
    told: Told,
    held: usize,
    current: Option<Event>,
    ended: bool,
}

/// The events that are ready, and what those before them have told a reader.
struct Told {
    explainer: Explainer,
    selection: Selection,
    ready: VecDeque<Event>,
    descriptors: HashMap<ProcessId, HashMap<Fd, OpenId>>,
    /// The first descriptor of each open file, among those at the excerpt's start.
    first_holders: HashMap<OpenId, (Tid, Fd)>,
    directories: HashMap<ProcessId, Bytes>,
    names: HashMap<ThreadId, Bytes>,
    mapped: HashSet<OpenId>,
    extents: Extents,
    requests: Requests,
}

impl<S: Source> Excerpt<S> {
    /// What `selection` keeps of `source`.
    pub fn new(source: S, selection: Selection) -> Excerpt<S> {
        let mut resolver = Resolver::new(source.header());
        // Their files may be renamed or removed before they are used.
        if let Some(from) =
            selection.from.filter(|_| selection.paths.is_empty() && selection.ids.is_empty())
        {
            resolver.describe_descriptors_at(from);
        }
        let mut header = Header { attached: true, ..source.header().clone() };
        // A thread's waits are kept only from its first call or descriptor on.
        header.layers.first_waits = false;
        let told = Told {
            explainer: Explainer::new(&header, 0),
            selection,
            ready: VecDeque::new(),
            descriptors: HashMap::default(),
            first_holders: HashMap::default(),
            directories: HashMap::default(),
            names: HashMap::default(),
            mapped: HashSet::default(),
            extents: Extents::default(),
            requests: Requests::default(),
        };
        let held = if header.layers.block { HELD } else { 0 };
        Excerpt { source, header, resolver, told, held, current: None, ended: false }
    }

    fn read_ahead(&mut self) -> Result<(), SourceError> {
        while self.told.ready.len() <= self.held && !self.ended {
            if let Some(event) = self.source.next_event()? {
                self.told.event(event);
                self.resolver.push(event, &mut |operation| self.told.operation(operation));
            } else {
                self.resolver.finish(&mut |operation| self.told.operation(operation));
                self.ended = true;
            }
        }
        Ok(())
    }
}

impl<S: Source> Source for Excerpt<S> {
    fn header(&self) -> &Header {
        &self.header
    }

    fn next_event(&mut self) -> Result<Option<&Event>, SourceError> {
        loop {
            self.read_ahead()?;
            self.current = self.told.ready.pop_front();
            if self.current.as_ref().is_none_or(|event| self.told.is_kept(event)) {
                return Ok(self.current.as_ref());
            }
        }
    }

    fn damage(&self) -> Damage {
        let mut damage = self.source.damage();
        damage.audit.excerpt = damage.audit != Audit::default();
        damage
    }
}

impl Told {
    fn event(&mut self, event: &Event) {
        let kept = match &event.kind {
            EventKind::Lost(_) | EventKind::Blind(_) | EventKind::Mount(_) => true,
            EventKind::Cgroup(_) => self.selection.paths.is_empty(),
            EventKind::Extent(extent) => {
                let parts = self.extents.map(extent).into_iter().map(EventKind::Extent);
                return self.ready.extend(parts.map(|kind| Event { kind, ..*event }));
            }
            EventKind::Name(name) => self.selection.paths.is_empty() || is_journal_thread(name),
            // `is_kept` decides when it is due.
            EventKind::Block(_) => true,
            _ => false,
        };
        if kept {
            self.ready.push_back(event.clone());
        }
    }

    fn is_kept(&mut self, event: &Event) -> bool {
        let EventKind::Block(step) = &event.kind else { return true };
        self.requests.keeps(event.time, step, self.selection.keeps_event(event))
    }

    fn operation(&mut self, operation: &Operation) {
        let links = self.explainer.push(operation, &mut |_| {});
        if !self.selection.keeps(operation) {
            return self.extents.pass_over(operation);
        }
        links.iter().for_each(|link| self.requests.need(link));
        self.tell(operation);
        let time = self.ready.back().map_or(Nanos::ZERO, |last| last.time);
        let extents = self.extents.keep(operation, time).into_iter().map(EventKind::Extent);
        self.ready.extend(extents.map(|kind| Event { time, tid: Tid(0), pid: None, kind }));
    }

    fn tell(&mut self, operation: &Operation) {
        match *operation {
            Operation::Submit(op) => self.call(op),
            Operation::Call(op) if op.interface == Interface::Call => self.call(op),
            Operation::Call(op) => {
                let [ring, request] =
                    [Field::Ring, Field::Request].map(|field| op.call.get(field).unwrap_or(0));
                self.put(
                    op.thread,
                    op.finish,
                    EventKind::Complete(Completion { ring, request, outcome: op.call.outcome }),
                );
            }
            Operation::Pending(op) => {
                self.introduce(op, op.first, Field::Fd, Text::Path);
                self.introduce(op, op.second, Field::Fd2, Text::Path2);
                self.put(op.thread, op.finish, EventKind::Pending(op.call.clone()));
            }
            Operation::Fault { thread, time, file, fault } => self.fault(thread, time, file, fault),
            Operation::Lookup { thread, time, lookup } if self.selection.paths.is_empty() => {
                self.put(thread, time, EventKind::Lookup(lookup.clone()));
            }
            Operation::Wait { thread, time, wait, .. } if self.names.contains_key(&thread.id) => {
                self.put(thread, time, EventKind::Wait(*wait));
            }
            Operation::KernelWait { thread, time, wait } if self.names.contains_key(&thread.id) => {
                self.put(thread, time, EventKind::KernelWait(wait.clone()));
            }
            Operation::Descriptor(held) => self.describe(held),
            Operation::Spawn { thread, parent: Some(parent), time } => {
                self.spawn(thread, parent, time)
            }
            Operation::Exit { thread, last, time } => {
                if self.names.remove(&thread.id).is_some() {
                    self.ready.push_back(Event {
                        time,
                        tid: thread.tid,
                        pid: Some(thread.pid),
                        kind: EventKind::Exit { status: None },
                    });
                }
                if last {
                    self.descriptors.remove(&thread.process);
                    self.directories.remove(&thread.process);
                }
            }
            _ => {}
        }
    }

    fn put(&mut self, thread: &Thread, time: Nanos, kind: EventKind) {
        let event = |kind| Event { time, tid: thread.tid, pid: Some(thread.pid), kind };
        let name = thread.name.clone().unwrap_or_default();
        if self.names.insert(thread.id, name.clone()).as_ref() != Some(&name) && !name.is_empty() {
            self.ready.push_back(event(EventKind::Name(name)));
        }
        self.ready.push_back(event(kind));
    }

    /// Tells a descriptor that is open at the excerpt's start.
    fn describe(&mut self, held: &HeldDescriptor) {
        let HeldDescriptor { thread, fd, file, .. } = *held;
        let mut attributes = attributes_of(file);
        let flags =
            file.flags.map(|flags| if held.close_on_exec { flags | O_CLOEXEC } else { flags });
        let [size, position] = [held.size, held.position].map(|value| Some(value? as i64));
        for (field, value) in
            [(Field::OpenFlags, flags), (Field::Size, size), (Field::Position, position)]
        {
            value.into_iter().for_each(|value| attributes.set(field, value));
        }
        // Only a number tells files without a name apart. No file system has device 0.
        if file.inode.is_none() && held.name.ends_with(b" (deleted)") {
            attributes.set(Field::Device, 0);
            attributes.set(Field::Inode, file.file.0 as i64);
        }
        let first = *self.first_holders.entry(file.id).or_insert((thread.tid, fd));
        let same_as = Some(first).filter(|&first| first != (thread.tid, fd));
        let descriptor =
            Descriptor { fd, ring: None, path: Some(held.name.clone()), same_as, attributes };
        self.descriptors.entry(thread.process).or_default().insert(fd, file.id);
        self.put(
            thread,
            self.selection.from.unwrap_or_default(),
            EventKind::Descriptor(descriptor),
        );
    }

    /// Tells of a child, so that it has its parent's descriptors and not new ones of the same paths.
    fn spawn(&mut self, child: &Thread, parent: &Thread, time: Nanos) {
        let is_kept = self.selection.window().from <= time && time < self.selection.window().to;
        if !is_kept || !self.selection.paths.is_empty() || !self.selection.ids.is_empty() {
            return;
        }
        let mut flags = CLONE_FILES | CLONE_FS | CLONE_VM | CLONE_THREAD;
        if child.process != parent.process {
            flags = 0;
            let inherited = self.descriptors.get(&parent.process).cloned().unwrap_or_default();
            self.descriptors.insert(child.process, inherited);
        }
        self.put(parent, time, EventKind::Spawn { child: child.tid, flags });
        self.names.insert(child.id, Bytes::default());
    }

    fn call(&mut self, op: &CallOp) {
        let mut call = op.call.clone();
        self.introduce(op, op.first, Field::Fd, Text::Path);
        self.introduce(op, op.second, Field::Fd2, Text::Path2);
        // Calls that moved the position may be left out too.
        let positions = [(Field::Offset, Field::Position), (Field::Offset2, Field::Position2)];
        for (transfer, (given, position)) in
            [op.read, op.write].into_iter().flatten().zip(positions)
        {
            if let (Some(offset), None) = (transfer.offset, call.unsigned(given)) {
                call.set(position, offset as i64);
            }
        }
        let known = self.descriptors.entry(op.thread.process).or_default();
        let duplicates = call.action() == Action::Fcntl
            && matches!(call.get(Field::Command), Some(F_DUPFD | F_DUPFD_CLOEXEC));
        match (call.action(), op.opened, call.outcome.value()) {
            (_, Some(opened), Some(fd)) => {
                known.insert(Fd(fd as i32), opened.id);
                if call.action() == Action::Open {
                    call.set_text(Text::OpenedPath, opened.path.clone());
                }
            }
            (Action::Close, ..) => _ = call.fd(Field::Fd).map(|fd| known.remove(&fd)),
            (action, _, Some(fd)) if action == Action::Dup || duplicates => {
                known.extend(op.first.open.map(|open| (Fd(fd as i32), open.id)));
            }
            // The calls that chose which descriptors these close may be left out.
            (Action::Exec | Action::CloseRange, ..) if !self.selection.paths.is_empty() => {
                known.clear()
            }
            (Action::Chdir, ..) => drop(self.directories.remove(&op.thread.process)),
            (Action::Map, ..) => self.mapped.extend(op.first.open.map(|open| open.id)),
            _ => {}
        }
        if op.interface == Interface::Call {
            self.put(op.thread, op.finish, EventKind::Call(call));
        } else {
            self.put(op.thread, op.start, EventKind::Submit(call));
        }
    }

    /// Tells the descriptor or the working directory behind one of a call's subjects, if it is news.
    fn introduce(&mut self, op: &CallOp, subject: Subject, fd: Field, path: Text) {
        let (thread, call) = (op.thread, op.call);
        if let (Some(fd), Some(open)) = (call.fd(fd), subject.open) {
            let fixed = call
                .get(Field::RequestFlags)
                .is_some_and(|flags| flags & request_flags::FIXED_FILE != 0);
            let ring = call.get(Field::Ring).filter(|_| fixed);
            let key = if fixed { Fd(!fd.0) } else { fd };
            if self.descriptors.entry(thread.process).or_default().insert(key, open.id)
                != Some(open.id)
            {
                let suffix: &[u8] = if open.unlinked { b" (deleted)" } else { b"" };
                let path =
                    (open.kind != FileKind::Unknown).then(|| [&open.path, suffix].concat().into());
                let descriptor =
                    Descriptor { fd, ring, path, same_as: None, attributes: attributes_of(open) };
                self.put(thread, op.start, EventKind::Descriptor(descriptor));
            }
        }
        let relative = call.text(path).is_some_and(|path| !path.starts_with(b"/"));
        if let Some(named) =
            subject.named.filter(|_| relative && call.get(fd).is_none_or(|fd| fd == AT_FDCWD))
            && self.directories.insert(thread.process, named.base.clone()).as_ref()
                != Some(&named.base)
        {
            self.put(thread, op.start, EventKind::Directory(named.base.clone()));
        }
    }

    fn fault(&mut self, thread: &Thread, time: Nanos, file: Option<&OpenFile>, fault: &Fault) {
        if let (Some(file), Some(address)) = (file, fault.address)
            && !self.mapped.contains(&file.id)
        {
            let mut fields = attributes_of(file);
            fields.set(Field::Address, address as i64);
            fields.set(Field::Count, fault.bytes as i64);
            fields.set(Field::Offset, fault.offset as i64);
            self.put(thread, time, EventKind::Mapping(Mapping { path: file.path.clone(), fields }));
        }
        self.put(thread, time, EventKind::Fault(*fault));
    }
}

fn attributes_of(open: &OpenFile) -> Fields {
    let mut attributes = Fields::default();
    let (device, inode) =
        open.inode.map(|(device, inode)| (device.to_kernel().into(), inode as i64)).unzip();
    for (field, value) in [
        (Field::FileMode, open.kind.typical_mode()),
        (Field::OpenFlags, open.flags),
        (Field::Device, device),
        (Field::Inode, inode),
    ] {
        value.into_iter().for_each(|value| attributes.set(field, value));
    }
    attributes
}
