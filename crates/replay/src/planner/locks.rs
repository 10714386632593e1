//! File locks.
//!
//! All traced processes are threads of one, so each gets an open file of its own to hold its record
//! locks, as open-file-description locks. A file's lock calls are made in their recorded order and
//! never block: the unlock that let one through has been made by then.

use super::Planner;
use super::files::Opened;
use super::order::take_turn;
use crate::plan::{Mark, Op, Step, traits};
use crate::report::Skip;
use iotape_model::constants::*;
use iotape_model::{Action, CallOp, Errno, Field, FileId, OpenFile, ProcessId, Sys};
use std::ops::Range;

/// The locks on one file.
#[derive(Default)]
pub struct Locks {
    last: Mark,
    held: Vec<Lock>,
    owners: Vec<Owner>,
}

#[derive(Clone)]
struct Lock {
    slot: u32,
    /// Whether `flock` made it; such locks and record locks do not see each other.
    whole: bool,
    exclusive: bool,
    bytes: Range<i64>,
}

/// The slot that holds a process's record locks.
#[derive(Clone, Copy)]
struct Owner {
    process: ProcessId,
    slot: u32,
    /// Whether the slot is that of one of the program's open files.
    borrowed: bool,
}

impl Lock {
    fn meets(&self, other: &Lock) -> bool {
        self.whole == other.whole
            && self.bytes.start < other.bytes.end
            && other.bytes.start < self.bytes.end
    }

    fn blocks(&self, other: &Lock) -> bool {
        self.slot != other.slot && self.meets(other) && (self.exclusive || other.exclusive)
    }

    /// The step that takes this lock with `kind`, one of `F_RDLCK`, `F_WRLCK` and `F_UNLCK`.
    fn step(&self, kind: i64, from: Step) -> Step {
        let step = Step { op: Op::OnFile, slot: self.slot, ..from };
        if self.whole {
            let command = [LOCK_SH, LOCK_EX, LOCK_UN][kind as usize] | LOCK_NB;
            return Step { sys: Sys::Flock, command, ..step };
        }
        let Range { start, end } = self.bytes;
        let count = if end == i64::MAX { 0 } else { end - start };
        Step { command: F_OFD_SETLK, mode: kind, offset: start, count, ..step }
    }
}

impl Locks {
    /// Takes the bytes of `lock` out of those that its slot holds.
    fn clear(&mut self, lock: &Lock) {
        let own = |held: &mut Lock| held.slot == lock.slot && held.meets(lock);
        for held in self.held.extract_if(.., own).collect::<Vec<_>>() {
            let rests = [held.bytes.start..lock.bytes.start, lock.bytes.end..held.bytes.end];
            let rests = rests.into_iter().filter(|rest| !rest.is_empty());
            self.held.extend(rests.map(|bytes| Lock { bytes, ..held }));
        }
    }
}

impl Planner<'_> {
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
        let refused =
            matches!(op.call.outcome.errno(), Some(Errno::EAGAIN | Errno::EACCES | Errno::EDEADLK));
        let kind =
            kind.filter(|_| refused || !op.call.outcome.failed()).ok_or(Skip::Unsupported)?;
        let call = self.begin(op, Op::OnFile);
        self.ensure_open(file);
        let slot = match whole || command >= F_OFD_GETLK {
            true => self.use_open(file.id),
            false => self.owner_slot(file, op.thread.process),
        };
        let bytes = lock_range(number(Field::Offset), number(Field::Count));
        let lock = Lock { slot, whole, exclusive: kind == F_WRLCK, bytes };
        let mut step = lock.step(kind, call);
        let locks = self.locks.entry(file.file).or_default();
        let blockers = locks.held.iter().filter(|held| kind != F_UNLCK && held.blocks(&lock));
        let blockers: Vec<Lock> = blockers.cloned().collect();
        let asks = !whole && matches!(command, F_GETLK | F_GETLK64 | F_OFD_GETLK);
        if asks || refused && blockers.is_empty() {
            // Whoever held the lock was not traced, so the replay only looks.
            self.report.outside_changes += u64::from(refused);
            let look = Lock { whole: false, ..lock }.step(kind.min(F_WRLCK), call);
            step = Step {
                sys: Sys::Fcntl,
                command: F_OFD_GETLK,
                traits: look.traits | traits::LENIENT,
                ..look
            };
        } else if refused {
            step.expect = -i64::from(Errno::EAGAIN.0);
        } else {
            // An unlock takes effect before its call returns, so it can come later in the trace.
            for blocker in blockers {
                let freed = Lock { bytes: lock.bytes.clone(), ..blocker };
                locks.clear(&freed);
                take_turn(&mut locks.last, &mut self.lanes);
                self.lanes.emit(freed.step(F_UNLCK, Step::new(Op::OnFile, Sys::Fcntl)));
            }
            locks.clear(&lock);
            locks.held.extend((kind != F_UNLCK).then_some(lock));
        }
        take_turn(&mut locks.last, &mut self.lanes);
        self.use_open(file.id);
        self.end(step, [&[], &[]], op.finish);
        Ok(())
    }

    fn owner_slot(&mut self, file: &OpenFile, process: ProcessId) -> u32 {
        let locks = self.locks.entry(file.file).or_default();
        if let Some(owner) = locks.owners.iter().find(|owner| owner.process == process) {
            return owner.slot;
        }
        let Some(open) = self.opens.get_mut(&file.id) else { return 0 };
        let borrowed = open.reads_and_writes && *open.lock_owner.get_or_insert(process) == process;
        let mut slot = open.slot;
        if !borrowed {
            open.life.uses(&mut self.lanes);
            take_turn(&mut locks.last, &mut self.lanes);
            slot = self.slots.take_descriptor(&mut self.lanes);
            let reopen = Step::new(Op::Reopen, Sys::Openat);
            self.lanes.emit(Step { slot: open.slot, other: slot.into(), flags: O_RDWR, ..reopen });
        }
        locks.owners.push(Owner { process, slot, borrowed });
        slot
    }

    /// A process loses its record locks on a file when it closes any descriptor of it.
    pub(super) fn drop_locks_on_close(&mut self, file: FileId, process: ProcessId) {
        let Some(locks) = self.locks.get_mut(&file) else { return };
        let Some(at) = locks.owners.iter().position(|owner| owner.process == process) else {
            return;
        };
        let Owner { slot, borrowed, .. } = locks.owners.swap_remove(at);
        let all = Lock { slot, whole: false, exclusive: false, bytes: 0..i64::MAX };
        let holds = locks.held.iter().any(|held| held.slot == slot && !held.whole);
        locks.clear(&all);
        if !borrowed {
            take_turn(&mut locks.last, &mut self.lanes);
            self.slots.give_descriptor(slot, &self.lanes);
            self.lanes.emit(Step { slot, ..Step::new(Op::Close, Sys::Close) });
        } else if holds {
            take_turn(&mut locks.last, &mut self.lanes);
            self.lanes.emit(all.step(F_UNLCK, Step::new(Op::OnFile, Sys::Fcntl)));
        }
    }

    pub(super) fn drop_process_locks(&mut self, process: ProcessId) {
        let owns = |locks: &Locks| locks.owners.iter().any(|owner| owner.process == process);
        let mut files = Vec::from_iter(
            self.locks.iter().filter(|(_, locks)| owns(locks)).map(|(&file, _)| file),
        );
        files.sort_unstable();
        files.into_iter().for_each(|file| self.drop_locks_on_close(file, process));
    }

    /// The next step closes `open`, and so frees what it holds.
    pub(super) fn drop_locks_of(&mut self, open: &Opened) {
        if let Some(locks) = self.locks.get_mut(&open.file) {
            locks.held.retain(|held| held.slot != open.slot);
            locks.owners.retain(|owner| owner.slot != open.slot);
            take_turn(&mut locks.last, &mut self.lanes);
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
