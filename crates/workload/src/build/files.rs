//! Open files. Each has one real descriptor in a slot, however many the program had.

use super::mappings::View;
use super::names::{c_text, creation_mode};
use super::order::{Access, Position, Shared};
use super::writer::{Event, GraphWriter};
use super::{Builder, Skip};
use crate::EdgeKind::{Data, Descriptor};
use crate::{Call, Dependency, FileOp, Op, PathArgument, PathOp, Slot};
use iotape_model::constants::*;
use iotape_model::{
    Action, CallOp, Field, FileId, FileKind, Nanos, OpenFile, OpenId, Operation, ProcessId, Sys,
};
use std::collections::VecDeque;

/// The flags that a replayed open keeps. Without `FASYNC`, nothing sends the replayer signals.
const OPEN_FLAGS: i64 = O_ACCMODE
    | O_CREAT
    | O_EXCL
    | O_NOCTTY
    | O_TRUNC
    | O_APPEND
    | O_NONBLOCK
    | O_SYNC
    | O_DIRECT
    | O_LARGEFILE
    | O_TMPFILE
    | O_NOFOLLOW
    | O_NOATIME
    | O_CLOEXEC
    | O_PATH;

/// A freed slot goes to another replay thread only after this many more, so that the replay thread need not wait.
const RESTING_SLOTS: usize = 1024;
/// The highest slot.
const LAST_SLOT: u32 = (1 << 24) - 1;

/// The slots of descriptors, mappings and rings.
#[derive(Default)]
pub struct Slots {
    highest: u32,
    free: VecDeque<(Slot, Dependency)>,
    descriptors: u64,
    most_descriptors: u64,
}

impl Slots {
    /// A slot for the next node to fill.
    pub fn take(&mut self, graph: &mut GraphWriter) -> Slot {
        // The edge to its last close would tie each of a pool's jobs to the one before.
        let is_own =
            |freed: Dependency| freed.thread() == graph.current && !graph.keeps_all_edges();
        let own = self.free.pop_back_if(|&mut (_, freed)| is_own(freed));
        let rested = || if self.free.len() > RESTING_SLOTS { self.free.pop_front() } else { None };
        let Some((slot, freed)) = own.or_else(rested) else {
            self.highest = self.highest.saturating_add(1);
            return Slot(self.highest.min(LAST_SLOT));
        };
        graph.after(Descriptor, freed);
        slot
    }

    /// The next node empties `slot`.
    pub fn give(&mut self, slot: Slot, graph: &GraphWriter) {
        self.free.push_back((slot, graph.next_node()));
    }

    pub fn take_descriptor(&mut self, graph: &mut GraphWriter) -> Slot {
        self.descriptors += 1;
        self.most_descriptors = self.most_descriptors.max(self.descriptors);
        self.take(graph)
    }

    pub fn give_descriptor(&mut self, slot: Slot, graph: &GraphWriter) {
        self.descriptors -= 1;
        self.give(slot, graph);
    }

    pub fn highest(&self) -> Option<u32> {
        (self.highest < LAST_SLOT).then_some(self.highest)
    }

    pub fn most_descriptors(&self) -> u64 {
        self.most_descriptors
    }
}

/// An open file that the replay has open too.
pub struct Opened {
    pub slot: Slot,
    pub file: FileId,
    /// Its opening, its flags and its closing change this.
    pub life: Shared,
    /// Where the replay's position is, if that is certain.
    pub position: Option<u64>,
    /// The nodes that have used the position.
    pub mover: Position,
    pub views: Vec<View>,
    /// The process whose record locks it holds, if any.
    pub lock_owner: Option<ProcessId>,
    pub reads_and_writes: bool,
    /// The slots of the rings that it has had requests on.
    pub rings: Vec<Slot>,
}

/// A close that has not been given a node yet.
pub struct Closing {
    open: OpenId,
    thread: usize,
    event: Event,
    call: Call<'static>,
    finish: Nanos,
}

impl Builder<'_> {
    pub(super) fn open(&mut self, op: &CallOp) -> Result<(), Skip> {
        let named = op.first.named.ok_or(Skip::Unsupported)?;
        let call = self.begin(op);
        let given = op.call.get(Field::Flags).or(op.opened.and_then(|file| file.flags));
        let flags = match op.call.sys {
            Sys::Creat => O_CREAT | O_WRONLY | O_TRUNC,
            _ => given.unwrap_or(O_RDWR),
        };
        let nameless = flags & O_TMPFILE == O_TMPFILE;
        let flags = self.open_flags(flags, op.opened.map_or(named.kind, |file| file.kind));
        let creates = flags & O_CREAT != 0 || flags & O_TMPFILE == O_TMPFILE;
        let mode = if creates { creation_mode(op, 0o666) } else { 0 };
        let resolved = op.opened.filter(|_| !nameless).map_or(&named.path, |file| &file.path);
        let spelled = self.spell(op, false, resolved, flags & (O_ACCMODE | O_CREAT | O_TRUNC) != 0);
        let via = named.via.filter(|via| self.opens.contains_key(via));
        let base = via.or(spelled.directory).map_or(Slot::NONE, |open| self.use_open(open));
        self.names.order(op.entries, &mut self.graph);
        let mut into = Slot::NONE;
        if let Some(file) = op.opened {
            let contents = self.contents.entry(file.file).or_default();
            if flags & O_TRUNC != 0 {
                contents.resize(Some(0), (op.start, op.finish), &mut self.graph);
            } else {
                contents.whole.uses(Data, &mut self.graph);
            }
            into = self.adopt(file, flags);
        }
        let path = PathArgument { text: spelled.text(), relative: spelled.relative, base };
        let open = match via {
            Some(_) => Op::File { file: base, op: FileOp::Reopen { flags, mode, into } },
            None => Op::Path { path, flags, op: PathOp::Open { mode, into } },
        };
        self.graph.call(Call { op: open, ..call }, op.finish);
        self.names.recycle(spelled);
        Ok(())
    }

    fn open_flags(&self, flags: i64, kind: FileKind) -> i64 {
        if flags & O_PATH != 0 {
            flags & (O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)
        } else if self.is_real_device(kind) {
            flags & (O_DIRECT | O_NONBLOCK | O_CLOEXEC)
        } else {
            flags & OPEN_FLAGS
        }
    }

    /// Gives a slot to the open file that the next node opens.
    fn adopt(&mut self, file: &OpenFile, flags: i64) -> Slot {
        let mut open = Opened {
            slot: self.slots.take_descriptor(&mut self.graph),
            file: file.file,
            life: Shared::default(),
            position: Some(0),
            mover: Position::default(),
            views: Vec::new(),
            lock_owner: None,
            reads_and_writes: flags & O_ACCMODE == O_RDWR,
            rings: Vec::new(),
        };
        open.life.changes(Descriptor, &mut self.graph);
        self.opens.entry(file.id).insert_entry(open).get().slot
    }

    /// Opens a file that the replay has not opened, because the trace or the selection lacks that.
    #[inline]
    pub(super) fn ensure_open(&mut self, file: &OpenFile) {
        if !self.opens.contains_key(&file.id) {
            self.open_late(file);
        }
    }

    /// Opens inherited files before the next node takes their paths away.
    pub(super) fn keep_open(&mut self, files: &[OpenFile]) {
        for file in files {
            if self.admit_open(file).is_ok() {
                self.ensure_open(file);
            }
        }
    }

    fn open_late(&mut self, file: &OpenFile) {
        let guess = if file.kind == FileKind::Directory { O_RDONLY } else { O_RDWR };
        let flags = file.flags.unwrap_or(guess) & !(O_CREAT | O_EXCL | O_TRUNC);
        let flags = if flags & O_TMPFILE == O_TMPFILE { flags & !O_TMPFILE } else { flags };
        let flags = self.open_flags(flags, file.kind);
        self.names.after_all_changes(&mut self.graph);
        self.names.late_opens.add(self.graph.next_node());
        self.contents.entry(file.file).or_default().whole.uses(Data, &mut self.graph);
        let op = PathOp::Open { mode: 0, into: self.adopt(file, flags) };
        let text = &match file.unlinked {
            true => c_text(&iotape_resolve::unlinked_stand_in(file.file)),
            false => c_text(&self.settings.map.apply(&file.path).unwrap_or_default()),
        };
        let path = PathArgument { text, ..PathArgument::default() };
        self.graph.own_call(Sys::Openat, Op::Path { path, flags, op });
    }

    /// The next node uses `file`, which [`Self::ensure_open`] has been given; gives its slot.
    #[inline]
    pub(super) fn use_open(&mut self, id: OpenId) -> Slot {
        let Some(open) = self.opens.get_mut(&id) else { return Slot::NONE };
        open.life.uses(Descriptor, &mut self.graph);
        open.slot
    }

    pub(super) fn close(&mut self, op: &CallOp) -> Result<(), Skip> {
        let file = op.first.open.ok_or(Skip::Unknown)?;
        let call = self.begin(op);
        self.ensure_open(file);
        self.drop_locks_on_close(file.file, op.thread.process);
        let GraphWriter { current: thread, event, .. } = self.graph;
        self.closing = Some(Closing { open: file.id, thread, event, call, finish: op.finish });
        Ok(())
    }

    /// Gives the pending close its node, now that `next` has come.
    pub(super) fn finish_close(&mut self, next: &Operation) {
        let Some(Closing { open, thread, event, call, finish }) = self.closing.take() else {
            return;
        };
        (self.graph.current, self.graph.event) = (thread, event);
        if matches!(next, Operation::Release { file, .. } if file.id == open) {
            self.release(open, Some((call, finish)));
        } else {
            let op = Op::File { file: self.use_open(open), op: FileOp::CloseDuplicate };
            self.graph.call(Call { op, ..call }, finish);
        }
    }

    /// Closes an open file for good, with the program's own `close` if it made one.
    pub(super) fn release(&mut self, id: OpenId, close: Option<(Call, Nanos)>) {
        if self.rings.any() {
            self.await_requests(id);
        }
        let Some(mut open) = self.opens.remove(&id) else { return };
        for view in std::mem::take(&mut open.views) {
            self.drop_view(view);
        }
        self.drop_locks_of(&open);
        open.life.changes(Descriptor, &mut self.graph);
        self.contents.rest(open.file);
        self.slots.give_descriptor(open.slot, &self.graph);
        let op = Op::File { file: open.slot, op: FileOp::Close };
        let (call, finish) = close.unwrap_or((Call::own(Sys::Close, op), Nanos::ZERO));
        self.graph.call(Call { op, ..call }, finish);
    }

    /// Adds a call that only a descriptor can be given to.
    pub(super) fn on_file(&mut self, op: &CallOp) -> Result<(), Skip> {
        let (call, file_op, mut slot) = (self.begin(op), file_op(op), Slot::NONE);
        if let Some(file) = op.first.open {
            self.ensure_open(file);
            if let FileOp::Seek { offset, whence: SEEK_CUR, reached: Some(reached) } = file_op {
                self.seek_to(
                    file.id,
                    reached.checked_sub(offset).and_then(|from| from.try_into().ok()),
                );
            }
            slot = self.use_open(file.id);
            self.order_on_file(op, file, file_op);
        }
        self.graph.call(Call { op: Op::File { file: slot, op: file_op }, ..call }, op.finish);
        Ok(())
    }

    fn order_on_file(&mut self, op: &CallOp, file: &OpenFile, file_op: FileOp) {
        let Some(open) = self.opens.get_mut(&file.id) else { return };
        let (contents, graph) = (self.contents.entry(file.file).or_default(), &mut self.graph);
        match file_op {
            FileOp::Sync { .. } => contents.sync(op.start, graph),
            FileOp::Fallocate { .. } => contents.resize(None, (op.start, op.finish), graph),
            FileOp::Seek { offset, whence, reached } => {
                open.mover.moves(graph);
                if whence >= SEEK_DATA || whence == SEEK_END && offset < 0 {
                    let access = Access { bytes: 0..u64::MAX, start: op.start, finish: op.finish };
                    contents.read(access, 0, true, graph);
                }
                if !op.call.outcome.failed() {
                    open.position = reached.map(|position| position as u64);
                }
            }
            FileOp::ReadDir { size } => {
                open.mover.moves(graph);
                contents.whole.uses(Data, graph);
                self.names.after_changes_in(file.file, graph);
                self.needs.read = self.needs.read.max(size as u64);
            }
            FileOp::Fcntl { command: F_SETFL, .. } => open.life.changes(Descriptor, graph),
            _ => {}
        }
    }
}

/// What a call on a descriptor does, if it is no transfer, lock or close.
pub fn file_op(op: &CallOp) -> FileOp {
    let call = op.call;
    let [offset, count, flags, command, value] =
        [Field::Offset, Field::Count, Field::Flags, Field::Command, Field::Value]
            .map(|field| call.get(field).unwrap_or(0));
    match call.action() {
        Action::Sync => FileOp::Sync { offset, count, flags },
        Action::Fallocate => FileOp::Fallocate { mode: flags, offset, count },
        Action::Advise => FileOp::Advise { offset, count, advice: command },
        Action::ReadDir => {
            FileOp::ReadDir { size: call.get(Field::Count).unwrap_or(1 << 15).clamp(0, 1 << 20) }
        }
        Action::Ioctl => FileOp::Ioctl { request: command },
        Action::Seek => {
            let reached = match call.sys {
                Sys::Llseek => call.get(Field::Value).filter(|_| !call.outcome.failed()),
                _ => call.outcome.value(),
            };
            // A directory's positions mean nothing on another file system.
            let is_directory = op.first.open.is_some_and(|file| file.kind == FileKind::Directory);
            FileOp::Seek { offset, whence: command, reached: reached.filter(|_| !is_directory) }
        }
        Action::Fcntl if (F_GETFD..=F_SETFL).contains(&command) => {
            FileOp::Fcntl { command, flags: value & OPEN_FLAGS }
        }
        _ => FileOp::Duplicate,
    }
}
