//! File locks.
//!
//! All traced processes are threads of one, so each gets an open file of its own to hold its record
//! locks, as open-file-description locks. A file's lock calls are made in their recorded order and
//! never block: the unlock that let one through has been made by then.

mod held;

use super::files::Opened;
use super::order::take_turn;
use super::{Builder, Skip};
use crate::EdgeKind::{self, Descriptor};
use crate::{Call, Dependency, FileOp, Op, Slot};
use foldhash::HashMap;
use held::{HeldLocks, Lock};
use iotape_model::constants::*;
use iotape_model::{Action, CallOp, Errno, Field, FileId, OpenFile, Outcome, ProcessId, Sys};
use std::collections::BTreeSet;
use std::ops::Range;

/// The locks on all files.
#[derive(Default)]
pub struct Locks {
    files: HashMap<FileId, FileLocks>,
    /// The files on which each process has a slot for record locks, or has had one.
    owned: HashMap<ProcessId, BTreeSet<FileId>>,
}

impl Locks {
    pub fn remove(&mut self, file: &FileId) {
        self.files.remove(file);
    }
}

#[derive(Default)]
struct FileLocks {
    last: Dependency,
    held: HeldLocks,
    owners: Vec<Owner>,
}

/// The slot that holds a process's record locks.
#[derive(Clone, Copy)]
struct Owner {
    process: ProcessId,
    slot: Slot,
    /// Whether the slot is that of one of the program's open files.
    borrowed: bool,
}

impl Lock {
    /// The call that takes this lock with `kind`, one of `F_RDLCK`, `F_WRLCK` and `F_UNLCK`.
    fn call(&self, command: i64, kind: i64) -> Call<'static> {
        let Range { start, end } = self.bytes;
        let length = if end == i64::MAX { 0 } else { end - start };
        let (sys, op) = if self.whole && command == F_OFD_SETLK {
            (
                Sys::Flock,
                FileOp::Flock { operation: [LOCK_SH, LOCK_EX, LOCK_UN][kind as usize] | LOCK_NB },
            )
        } else {
            (Sys::Fcntl, FileOp::RecordLock { command, kind, start, length })
        };
        Call::own(sys, Op::File { file: self.slot, op })
    }
}

impl Builder<'_> {
    pub(super) fn lock(&mut self, op: &CallOp) -> Result<(), Skip> {
        let file = op.first.open.ok_or(Skip::Unknown)?;
        let number = |field| op.call.get(field).unwrap_or(0);
        let (command, whole) = (number(Field::Command), op.call.action() == Action::Flock);
        let kind = match whole {
            true => [LOCK_SH, LOCK_EX, LOCK_UN]
                .iter()
                .position(|&k| k == command & !LOCK_NB)
                .map(|k| k as i64),
            false => Some(number(Field::Value)).filter(|kind| (F_RDLCK..=F_UNLCK).contains(kind)),
        };
        let refused = matches!(op.call.outcome.errno(), Some(Errno::EAGAIN | Errno::EACCES));
        let kind =
            kind.filter(|_| refused || !op.call.outcome.failed()).ok_or(Skip::Unsupported)?;
        let mut call = self.begin(op);
        self.ensure_open(file);
        let slot = match whole || command >= F_OFD_GETLK {
            true => self.use_open(file.id),
            false => self.owner_slot(file, op.thread.process),
        };
        let bytes = lock_range(number(Field::Offset), number(Field::Count));
        let lock = Lock { slot, whole, exclusive: kind == F_WRLCK, bytes };
        call.op = lock.call(F_OFD_SETLK, kind).op;
        let locks = self.locks.files.entry(file.file).or_default();
        let blockers = if kind == F_UNLCK { Vec::new() } else { locks.held.blocking(&lock) };
        let asks = !whole && matches!(command, F_GETLK | F_GETLK64 | F_OFD_GETLK);
        if asks || refused && blockers.is_empty() {
            // Whoever held the lock was not traced, so the replay only looks.
            self.summary.outside_changes += u64::from(refused);
            call = Call {
                sys: Sys::Fcntl,
                lenient: true,
                op: lock.call(F_OFD_GETLK, kind.min(F_WRLCK)).op,
                ..call
            };
        } else if refused {
            call.recorded = Outcome::Failed(Some(Errno::EAGAIN));
        } else {
            // An unlock takes effect before its call returns, so it can come later in the trace.
            for blocker in blockers {
                let freed = Lock { bytes: lock.bytes.clone(), ..blocker };
                locks.held.clear(&freed);
                take_turn(&mut locks.last, EdgeKind::Lock, &mut self.graph);
                self.graph.call(freed.call(F_OFD_SETLK, F_UNLCK), Default::default());
            }
            locks.held.clear(&lock);
            if kind != F_UNLCK {
                locks.held.add(lock);
            }
        }
        take_turn(&mut locks.last, EdgeKind::Lock, &mut self.graph);
        self.use_open(file.id);
        self.graph.call(call, op.finish);
        Ok(())
    }

    fn owner_slot(&mut self, file: &OpenFile, process: ProcessId) -> Slot {
        let locks = self.locks.files.entry(file.file).or_default();
        if let Some(owner) = locks.owners.iter().find(|owner| owner.process == process) {
            return owner.slot;
        }
        let Some(open) = self.opens.get_mut(&file.id) else { return Slot::NONE };
        let borrowed = open.reads_and_writes && *open.lock_owner.get_or_insert(process) == process;
        let mut slot = open.slot;
        if !borrowed {
            open.life.uses(Descriptor, &mut self.graph);
            take_turn(&mut locks.last, EdgeKind::Lock, &mut self.graph);
            slot = self.slots.take_descriptor(&mut self.graph);
            let op = FileOp::Reopen { flags: O_RDWR, mode: 0, into: slot };
            self.graph.own_call(Sys::Openat, Op::File { file: open.slot, op });
        }
        locks.owners.push(Owner { process, slot, borrowed });
        self.locks.owned.entry(process).or_default().insert(file.file);
        slot
    }

    /// A process loses its record locks on a file when it closes any descriptor of it.
    pub(super) fn drop_locks_on_close(&mut self, file: FileId, process: ProcessId) {
        let Some(locks) = self.locks.files.get_mut(&file) else { return };
        self.locks.owned.entry(process).and_modify(|files| _ = files.remove(&file));
        let Some(at) = locks.owners.iter().position(|owner| owner.process == process) else {
            return;
        };
        let Owner { slot, borrowed, .. } = locks.owners.swap_remove(at);
        let all = Lock { slot, whole: false, exclusive: false, bytes: 0..i64::MAX };
        let holds = locks.held.release(slot, false);
        if !borrowed {
            take_turn(&mut locks.last, EdgeKind::Lock, &mut self.graph);
            self.slots.give_descriptor(slot, &self.graph);
            self.graph.own_call(Sys::Close, Op::File { file: slot, op: FileOp::Close });
        } else if holds {
            take_turn(&mut locks.last, EdgeKind::Lock, &mut self.graph);
            self.graph.call(all.call(F_OFD_SETLK, F_UNLCK), Default::default());
        }
    }

    pub(super) fn drop_process_locks(&mut self, process: ProcessId) {
        for file in self.locks.owned.remove(&process).unwrap_or_default() {
            self.drop_locks_on_close(file, process);
        }
    }

    /// The next node closes `open`, and so frees what it holds.
    pub(super) fn drop_locks_of(&mut self, open: &Opened) {
        if let Some(locks) = self.locks.files.get_mut(&open.file) {
            locks.held.release(open.slot, false);
            locks.held.release(open.slot, true);
            locks.owners.retain(|owner| owner.slot != open.slot);
            take_turn(&mut locks.last, EdgeKind::Lock, &mut self.graph);
        }
    }
}

fn lock_range(start: i64, length: i64) -> Range<i64> {
    let start = start.clamp(0, i64::MAX - 1);
    match length {
        0 => start..i64::MAX,
        ..0 => start.saturating_add(length).max(0)..start.max(1),
        _ => start..start.saturating_add(length),
    }
}
