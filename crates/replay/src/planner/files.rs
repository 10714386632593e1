//! Open files. Each has one real descriptor in a slot, however many the program had.

use super::Planner;
use super::lanes::Lanes;
use super::mappings::View;
use super::order::{Access, Shared, take_turn};
use crate::plan::{LAST_SLOT, Mark, Op, Step, traits};
use crate::report::Skip;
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

/// A freed slot goes to another lane only after this many more, so that the lane need not wait.
const RESTING_SLOTS: usize = 1024;

/// The slots of descriptors, mappings and rings.
#[derive(Default)]
pub struct Slots {
    highest: u32,
    free: VecDeque<(u32, Mark)>,
    descriptors: u64,
    most_descriptors: u64,
}

impl Slots {
    /// A slot for the next step to fill.
    pub fn take(&mut self, lanes: &mut Lanes) -> u32 {
        let own = self.free.pop_back_if(|(_, freed)| freed.lane() == lanes.current);
        let rested = || if self.free.len() > RESTING_SLOTS { self.free.pop_front() } else { None };
        let Some((slot, freed)) = own.or_else(rested) else {
            self.highest = self.highest.saturating_add(1);
            return self.highest.min(LAST_SLOT);
        };
        lanes.after(freed);
        slot
    }

    /// The next step empties `slot`.
    pub fn give(&mut self, slot: u32, lanes: &Lanes) {
        self.free.push_back((slot, lanes.mark()));
    }

    pub fn take_descriptor(&mut self, lanes: &mut Lanes) -> u32 {
        self.descriptors += 1;
        self.most_descriptors = self.most_descriptors.max(self.descriptors);
        self.take(lanes)
    }

    pub fn give_descriptor(&mut self, slot: u32, lanes: &Lanes) {
        self.descriptors -= 1;
        self.give(slot, lanes);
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
    pub slot: u32,
    pub file: FileId,
    /// Its opening, its flags and its closing change this.
    pub life: Shared,
    /// Where the replay's position is, if that is certain.
    pub position: Option<u64>,
    /// The last step that used the position.
    pub mover: Mark,
    pub views: Vec<View>,
    /// The process whose record locks it holds, if any.
    pub lock_owner: Option<ProcessId>,
    pub reads_and_writes: bool,
    /// The slots of the rings that it has had requests on.
    pub rings: Vec<u32>,
}

/// A close that has not been given a step yet.
pub struct Closing {
    open: OpenId,
    lane: usize,
    step: Step,
    finish: Nanos,
}

impl Planner<'_> {
    pub(super) fn open(&mut self, op: &CallOp) -> Result<(), Skip> {
        let named = op.first.named.ok_or(Skip::Unsupported)?;
        let mut step = self.begin(op, Op::Open);
        let given = op.call.get(Field::Flags).or(op.opened.and_then(|file| file.flags));
        let flags = match op.call.sys {
            Sys::Creat => O_CREAT | O_WRONLY | O_TRUNC,
            _ => given.unwrap_or(O_RDWR),
        };
        step.flags = self.open_flags(flags, op.opened.map_or(named.kind, |file| file.kind));
        if step.flags & O_CREAT != 0 || step.flags & O_TMPFILE == O_TMPFILE {
            step.mode = super::names::creation_mode(op, 0o666);
        }
        let nameless = flags & O_TMPFILE == O_TMPFILE;
        let resolved = op.opened.filter(|_| !nameless).map_or(&named.path, |file| &file.path);
        let changes = step.flags & (O_ACCMODE | O_CREAT | O_TRUNC) != 0;
        let mut path = self.spell(op, false, resolved, changes);
        if let Some(open) = named.via.and_then(|via| self.opens.get_mut(&via)) {
            open.life.uses(&mut self.lanes);
            (step.op, step.slot) = (Op::Reopen, open.slot);
        } else {
            self.use_folder(&mut path);
            (step.slot, step.relative) = (path.slot, path.relative);
        }
        self.names.order(op.entries, &mut self.lanes);
        if let Some(file) = op.opened {
            let contents = self.contents.entry(file.file).or_default();
            if step.flags & O_TRUNC != 0 {
                contents.resize(Some(0), (op.start, op.finish), &mut self.lenient, &mut self.lanes);
            } else {
                contents.whole.uses(&mut self.lanes);
            }
            step.other = self.adopt(file, step.flags).into();
        }
        self.end(step, [&path.text, &[]], op.finish);
        self.names.recycle(path);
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

    /// Gives a slot to the open file that the next step opens.
    fn adopt(&mut self, file: &OpenFile, flags: i64) -> u32 {
        let mut open = Opened {
            slot: self.slots.take_descriptor(&mut self.lanes),
            file: file.file,
            life: Shared::default(),
            position: Some(0),
            mover: Mark::default(),
            views: Vec::new(),
            lock_owner: None,
            reads_and_writes: flags & O_ACCMODE == O_RDWR,
            rings: Vec::new(),
        };
        open.life.changes(&mut self.lanes);
        self.opens.entry(file.id).insert_entry(open).get().slot
    }

    /// Opens a file that the replay has not opened, because the trace or the selection lacks that.
    #[inline]
    pub(super) fn ensure_open(&mut self, file: &OpenFile) {
        if !self.opens.contains_key(&file.id) {
            self.open_late(file);
        }
    }

    fn open_late(&mut self, file: &OpenFile) {
        let guess = if file.kind == FileKind::Folder { O_RDONLY } else { O_RDWR };
        let flags = file.flags.unwrap_or(guess) & !(O_CREAT | O_EXCL | O_TRUNC);
        let flags = self.open_flags(flags, file.kind);
        self.names.after_all_changes(&mut self.lanes);
        self.contents.entry(file.file).or_default().whole.uses(&mut self.lanes);
        let other = self.adopt(file, flags).into();
        let path = self.options.map.apply(&file.path).unwrap_or_default();
        self.lanes
            .emit_with(Step { flags, other, ..Step::new(Op::Open, Sys::Openat) }, [&path, &[]]);
    }

    /// The next step uses `file`, which [`Self::ensure_open`] has been given; gives its slot.
    #[inline]
    pub(super) fn use_open(&mut self, id: OpenId) -> u32 {
        let Some(open) = self.opens.get_mut(&id) else { return 0 };
        open.life.uses(&mut self.lanes);
        open.slot
    }

    pub(super) fn close(&mut self, op: &CallOp) -> Result<(), Skip> {
        let file = op.first.open.ok_or(Skip::Unknown)?;
        let step = self.begin(op, Op::Close);
        self.ensure_open(file);
        self.drop_locks_on_close(file.file, op.thread.process);
        self.closing =
            Some(Closing { open: file.id, lane: self.lanes.current, step, finish: op.finish });
        Ok(())
    }

    /// Gives the pending close its step, now that `next` has come.
    pub(super) fn finish_close(&mut self, next: &Operation) {
        let Some(Closing { open, lane, step, finish }) = self.closing.take() else { return };
        self.lanes.current = lane;
        if matches!(next, Operation::Release { file, .. } if file.id == open) {
            self.release(open, step);
        } else {
            let slot = self.use_open(open);
            self.lanes.emit(Step { op: Op::CloseCopy, slot, ..step });
        }
        self.lanes.resume_at(finish);
    }

    /// Closes an open file for good, with `close`.
    pub(super) fn release(&mut self, id: OpenId, close: Step) {
        if self.rings.any() {
            self.await_requests(id);
        }
        let Some(mut open) = self.opens.remove(&id) else { return };
        for view in std::mem::take(&mut open.views) {
            self.unmap(view, Step::new(Op::OnMapping, Sys::Munmap));
        }
        self.drop_locks_of(&open);
        open.life.changes(&mut self.lanes);
        if let Some(contents) = self.contents.get_mut(&open.file) {
            contents.rest();
        }
        self.slots.give_descriptor(open.slot, &self.lanes);
        self.lanes.emit(Step { slot: open.slot, ..close });
    }

    /// Plans a call that only a descriptor can be given to.
    pub(super) fn on_file(&mut self, op: &CallOp) -> Result<(), Skip> {
        let number = |field| op.call.get(field).unwrap_or(0);
        let mut step = Step {
            offset: number(Field::Offset),
            count: number(Field::Count),
            flags: number(Field::Flags),
            command: number(Field::Command),
            ..self.begin(op, Op::OnFile)
        };
        if let Some(file) = op.first.open {
            self.ensure_open(file);
            if op.call.action() == Action::Seek {
                self.prepare_seek(op, file, &mut step);
            }
            step.slot = self.use_open(file.id);
            self.order_on_file(op, file, &mut step);
        }
        self.end(step, [&[], &[]], op.finish);
        Ok(())
    }

    fn prepare_seek(&mut self, op: &CallOp, file: &OpenFile, step: &mut Step) {
        let result = match op.call.sys {
            Sys::Llseek => op.call.get(Field::Value).filter(|_| !op.call.outcome.failed()),
            _ => op.call.outcome.value(),
        };
        if let (SEEK_CUR, Some(result)) = (step.command, result) {
            self.seek_to(
                file.id,
                result.checked_sub(step.offset).and_then(|from| from.try_into().ok()),
            );
        }
        // The replay's file can end elsewhere, so the replayer moves on to where the program was.
        if let Some(result) = result.filter(|_| file.kind != FileKind::Folder) {
            (step.offset2, step.traits) = (result, step.traits | traits::POSITIONED);
        }
    }

    fn order_on_file(&mut self, op: &CallOp, file: &OpenFile, step: &mut Step) {
        let Some(open) = self.opens.get_mut(&file.id) else { return };
        let (contents, lanes) = (self.contents.entry(file.file).or_default(), &mut self.lanes);
        let times = (op.start, op.finish);
        match op.call.action() {
            Action::Sync => contents.sync(op.start, lanes),
            Action::Allocate => {
                contents.resize(None, times, &mut self.lenient, lanes);
            }
            Action::Seek => {
                take_turn(&mut open.mover, lanes);
                if step.command >= SEEK_DATA || step.command == SEEK_END && step.offset < 0 {
                    let access = Access { bytes: 0..u64::MAX, start: op.start, finish: op.finish };
                    contents.read(access, 0, true, lanes);
                }
                if !op.call.outcome.failed() {
                    open.position = step.has(traits::POSITIONED).then_some(step.offset2 as u64);
                }
            }
            Action::List => {
                take_turn(&mut open.mover, lanes);
                contents.whole.uses(lanes);
                self.names.after_changes_in(file.file, lanes);
                step.count = op.call.get(Field::Count).unwrap_or(1 << 15).clamp(0, 1 << 20);
                self.needs.read = self.needs.read.max(step.count as u64);
            }
            Action::Fcntl if step.command == F_SETFL => {
                open.life.changes(lanes);
                step.flags = op.call.get(Field::Value).unwrap_or(0) & OPEN_FLAGS;
            }
            _ => {}
        }
    }
}
