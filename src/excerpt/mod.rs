//! The selected part of a trace, as events that stand on their own.
//!
//! A selected call may use a descriptor or a working folder that came from a call which is left
//! out. So the excerpt says what they were just before they are needed, as a recorder does for a
//! program that it attaches to.

mod requests;

use foldhash::{HashMap, HashSet};
use iotape_model::constants::{AT_FDCWD, S_IFBLK, S_IFCHR, S_IFDIR, S_IFIFO, S_IFREG, S_IFSOCK};
use iotape_model::{
    Action, Bytes, CallOp, Completion, Damage, Descriptor, Event, EventKind, Fault, Fd, Field,
    Fields, FileKind, Header, Interface, Mapping, Nanos, OpenFile, OpenId, Operation, ProcessId,
    Source, SourceError, Subject, Text, Thread, ThreadId, request_flags,
};
use iotape_resolve::Resolver;
use iotape_transform::Selection;
use requests::Requests;
use std::collections::VecDeque;

/// A source that yields only what a selection keeps.
pub struct Excerpt<S> {
    source: S,
    header: Header,
    resolver: Resolver,
    told: Told,
    current: Option<Event>,
    ended: bool,
}

/// The events that are ready, and what those before them have told a reader.
#[derive(Default)]
struct Told {
    selection: Selection,
    ready: VecDeque<Event>,
    descriptors: HashMap<ProcessId, HashMap<Fd, OpenId>>,
    folders: HashMap<ProcessId, Bytes>,
    names: HashMap<ThreadId, Bytes>,
    mapped: HashSet<OpenId>,
    requests: Requests,
}

impl<S: Source> Excerpt<S> {
    pub fn new(source: S, selection: Selection) -> Excerpt<S> {
        let resolver = Resolver::new(source.header());
        let header = Header { attached: true, ..source.header().clone() };
        Excerpt {
            source,
            header,
            resolver,
            told: Told { selection, ..Told::default() },
            current: None,
            ended: false,
        }
    }
}

impl<S: Source> Source for Excerpt<S> {
    fn header(&self) -> &Header {
        &self.header
    }

    fn next_event(&mut self) -> Result<Option<&Event>, SourceError> {
        while self.told.ready.is_empty() && !self.ended {
            if let Some(event) = self.source.next_event()? {
                self.told.event(event);
                self.resolver.push(event, &mut |operation| self.told.operation(operation));
            } else {
                self.resolver.finish(&mut |operation| self.told.operation(operation));
                self.ended = true;
            }
        }
        self.current = self.told.ready.pop_front();
        Ok(self.current.as_ref())
    }

    fn damage(&self) -> Damage {
        self.source.damage()
    }
}

impl Told {
    fn event(&mut self, event: &Event) {
        let kept = match &event.kind {
            EventKind::Lost(_) | EventKind::Blind(_) | EventKind::Mount(_) => true,
            EventKind::Name(_) => self.selection.paths.is_empty(),
            EventKind::Block(step) => self.requests.keeps(step, self.selection.keeps_event(event)),
            _ => false,
        };
        if kept {
            self.ready.push_back(event.clone());
        }
    }

    fn operation(&mut self, operation: &Operation) {
        if !self.selection.keeps(operation) {
            return;
        }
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
            Operation::Fault { thread, time, file, fault } => self.fault(thread, time, file, fault),
            Operation::Lookup { thread, time, lookup } if self.selection.paths.is_empty() => {
                self.put(thread, time, EventKind::Lookup(lookup.clone()));
            }
            Operation::Wait { thread, time, wait, .. } if self.names.contains_key(&thread.id) => {
                self.put(thread, time, EventKind::Wait(*wait));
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
                    self.folders.remove(&thread.process);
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
        match (call.action(), op.opened, call.outcome.value()) {
            (_, Some(opened), Some(fd)) => {
                known.insert(Fd(fd as i32), opened.id);
                if call.action() == Action::Open {
                    call.set_text(Text::OpenedPath, opened.path.clone());
                }
            }
            (Action::Close, ..) => _ = call.fd(Field::Fd).map(|fd| known.remove(&fd)),
            (Action::Exec | Action::CloseRange | Action::Dup | Action::Clone, ..) => known.clear(),
            (Action::Chdir, ..) => drop(self.folders.remove(&op.thread.process)),
            (Action::Map, ..) => self.mapped.extend(op.first.open.map(|open| open.id)),
            _ => {}
        }
        if op.interface == Interface::Call {
            self.put(op.thread, op.finish, EventKind::Call(call));
        } else {
            self.put(op.thread, op.start, EventKind::Submit(call));
        }
    }

    /// Tells the descriptor or the working folder behind one of a call's subjects, if it is news.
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
                let path = (open.kind != FileKind::Unknown).then(|| open.path.clone());
                let descriptor = Descriptor { fd, ring, path, same_as: None, facts: facts(open) };
                self.put(thread, op.start, EventKind::Descriptor(descriptor));
            }
        }
        let relative = call.text(path).is_some_and(|path| !path.starts_with(b"/"));
        if let Some(named) =
            subject.named.filter(|_| relative && call.get(fd).is_none_or(|fd| fd == AT_FDCWD))
            && self.folders.insert(thread.process, named.base.clone()).as_ref() != Some(&named.base)
        {
            self.put(thread, op.start, EventKind::Folder(named.base.clone()));
        }
    }

    fn fault(&mut self, thread: &Thread, time: Nanos, file: Option<&OpenFile>, fault: &Fault) {
        if let (Some(file), Some(address)) = (file, fault.address)
            && !self.mapped.contains(&file.id)
        {
            let mut fields = facts(file);
            fields.set(Field::Address, address as i64);
            fields.set(Field::Count, fault.bytes as i64);
            fields.set(Field::Offset, fault.offset as i64);
            self.put(thread, time, EventKind::Mapping(Mapping { path: file.path.clone(), fields }));
        }
        self.put(thread, time, EventKind::Fault(*fault));
    }
}

fn facts(open: &OpenFile) -> Fields {
    let mut facts = Fields::default();
    let file_type = match open.kind {
        FileKind::Regular => Some(S_IFREG | 0o644),
        FileKind::Folder => Some(S_IFDIR | 0o755),
        FileKind::BlockDevice => Some(S_IFBLK | 0o660),
        FileKind::CharDevice | FileKind::Terminal => Some(S_IFCHR | 0o666),
        FileKind::Pipe => Some(S_IFIFO | 0o600),
        FileKind::Socket => Some(S_IFSOCK | 0o777),
        _ => None,
    };
    let (device, inode) =
        open.inode.map(|(device, inode)| (device.to_kernel().into(), inode as i64)).unzip();
    for (field, value) in [
        (Field::FileMode, file_type),
        (Field::OpenFlags, open.flags),
        (Field::Device, device),
        (Field::Inode, inode),
    ] {
        value.into_iter().for_each(|value| facts.set(field, value));
    }
    facts
}
