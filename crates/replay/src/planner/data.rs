//! Reads, writes and copies.

use super::Planner;
use super::order::{Access, take_turn};
use crate::plan::{Op, Step, traits};
use crate::report::Skip;
use iotape_model::constants::{O_APPEND, RWF_APPEND, RWF_NOWAIT, SEEK_SET};
use iotape_model::{Action, CallOp, Field, Interface, Nanos, OpenId, Sys, Transfer};

/// The most that one call moves on Linux.
const LARGEST: u64 = 0x7fff_f000;
/// What a call is taken to have asked for if the trace does not say and it got nothing.
const PAGE: u64 = 4096;

/// One file's side of a call.
#[derive(Clone, Copy)]
pub struct Side {
    pub open: OpenId,
    pub offset: Option<u64>,
    pub asked: u64,
    pub moved: u64,
    pub writes: bool,
    pub appends: bool,
    /// The offset that the call gives, if it does not use the file's position.
    pub given: Option<i64>,
    pub size: Option<u64>,
    pub start: Nanos,
    pub finish: Nanos,
}

impl Side {
    #[inline]
    pub fn new(op: &CallOp, transfer: &Transfer, writes: bool) -> Side {
        let target = writes && op.call.action() == Action::Copy;
        let (offset, size) =
            if target { (Field::Offset2, Field::Size2) } else { (Field::Offset, Field::Size) };
        let flags = transfer.file.flags.unwrap_or(0);
        let asked =
            transfer.asked.unwrap_or(if transfer.bytes > 0 { transfer.bytes } else { PAGE });
        Side {
            open: transfer.file.id,
            offset: transfer.offset,
            asked: asked.min(LARGEST),
            moved: transfer.bytes,
            writes,
            appends: writes && (flags & O_APPEND != 0 || !target && op.call.has_flag(RWF_APPEND)),
            given: op.call.get(offset).filter(|&offset| offset != -1 || op.call.outcome.failed()),
            size: op.call.unsigned(size),
            start: op.start,
            finish: op.finish,
        }
    }

    #[inline]
    pub fn access(&self) -> Access {
        let length = if self.writes { self.moved } else { self.asked };
        let bytes = match self.offset {
            Some(offset) if !self.appends => offset..offset.saturating_add(length),
            offset => offset.unwrap_or(0)..u64::MAX,
        };
        Access { bytes, start: self.start, finish: self.finish }
    }
}

impl Planner<'_> {
    #[inline]
    pub(super) fn transfer(&mut self, op: &CallOp) -> Result<(), Skip> {
        match (op.read, op.write) {
            _ if !self.selected => self.stand_in_for_write(op),
            (Some(read), None) => self.one_side(op, &read, false),
            (None, Some(write)) => self.one_side(op, &write, true),
            (Some(read), Some(write)) => {
                match (self.admit_open(read.file), self.admit_write(write.file)) {
                    (Ok(()), Ok(())) => self.copy(op, &read, &write),
                    // Why a copy failed cannot be told from one side.
                    (Err(reason), _) | (_, Err(reason)) if op.call.outcome.failed() => {
                        return Err(reason);
                    }
                    (Ok(()), Err(_)) => self.one_side(op, &read, false),
                    (Err(_), _) => self.one_side(op, &write, true),
                }
            }
            (None, None) => return Err(Skip::Unsupported),
        }
        Ok(())
    }

    #[inline]
    fn one_side(&mut self, op: &CallOp, transfer: &Transfer, writes: bool) {
        let mut step = self.begin(op, if writes { Op::Write } else { Op::Read });
        let mut side = Side::new(op, transfer, writes);
        if op.call.action() == Action::Copy {
            // The other side set the length, and it is not there.
            side.asked = side.moved.min(LARGEST);
        } else {
            step.flags = op.call.get(Field::Flags).unwrap_or(0);
            step.mode = op.call.get(Field::Vectors).unwrap_or(0);
        }
        self.ensure_open(transfer.file);
        self.place(&side);
        self.fill(&mut step, &side);
        if !op.call.outcome.failed() {
            step.expect = side.moved.min(LARGEST) as i64;
        }
        self.end(step, [&[], &[]], op.finish);
    }

    /// Puts a side's file, offset and length in the next step, and orders it.
    #[inline]
    pub(super) fn fill(&mut self, step: &mut Step, side: &Side) {
        let (slot, raced) = self.order(side);
        (step.slot, step.count) = (slot, side.asked as i64);
        step.traits |= traits::EXACT;
        if raced || step.flags & RWF_NOWAIT != 0 {
            step.traits |= traits::LENIENT;
        }
        if let Some(offset) = side.given {
            (step.offset, step.traits) = (offset, step.traits | traits::POSITIONED);
        }
        let largest = if side.writes { &mut self.needs.write } else { &mut self.needs.read };
        *largest = side.asked.max(*largest);
    }

    fn copy(&mut self, op: &CallOp, read: &Transfer, write: &Transfer) {
        let mut step = self.begin(op, Op::OnFile);
        let (source, target) = (Side::new(op, read, false), Side::new(op, write, true));
        self.ensure_open(read.file);
        self.ensure_open(write.file);
        self.place(&source);
        self.place(&target);
        let largest_read = self.needs.read;
        self.fill(&mut step, &source);
        self.needs.read = largest_read;
        step.other = self.order(&target).0.into();
        if let Some(offset) = target.given {
            (step.offset2, step.traits) = (offset, step.traits | traits::POSITIONED2);
        }
        step.expect(op.call.outcome);
        self.end(step, [&[], &[]], op.finish);
    }

    /// An unselected write that makes its file longer is made in full before the replay begins,
    /// and later only as a change of size.
    fn stand_in_for_write(&mut self, op: &CallOp) {
        let Some(write) = op.write.filter(|write| self.admit_write(write.file).is_ok()) else {
            return;
        };
        let mut side = Side::new(op, &write, true);
        let end = side.offset.map(|offset| offset.saturating_add(side.moved));
        let contents = self.contents.entry(write.file.file).or_default();
        contents.reaches(side.size.unwrap_or(0));
        if !contents.would_grow(end.unwrap_or(u64::MAX)) {
            return;
        }
        side.asked = side.moved.min(LARGEST);
        side.given = side.offset.map(|offset| offset as i64);
        self.ensure_open(write.file);
        let mut step = Step::new(Op::Write, Sys::Write);
        self.fill(&mut step, &side);
        if let Some(end) = end.filter(|_| op.start >= self.lanes.begin && !side.appends) {
            // Writing the last byte alone cannot shorten a file that is longer than was known.
            (step.offset, step.count) = (end.saturating_sub(1) as i64, step.count.min(1));
        }
        self.lanes.emit(step);
    }

    /// Moves the file's position to where a side starts, unless it is there.
    #[inline]
    fn place(&mut self, side: &Side) {
        if side.given.is_none() && !side.appends {
            self.seek_to(side.open, side.offset);
        }
    }

    #[inline]
    pub(super) fn seek_to(&mut self, id: OpenId, offset: Option<u64>) {
        if let (Some(open), Some(wanted)) = (self.opens.get_mut(&id), offset)
            && open.position != offset
        {
            open.position = offset;
            open.life.uses(&mut self.lanes);
            take_turn(&mut open.mover, &mut self.lanes);
            let seek = Step::new(Op::OnFile, Sys::Lseek);
            self.lanes.emit(Step {
                slot: open.slot,
                offset: wanted as i64,
                command: SEEK_SET,
                ..seek
            });
        }
    }

    /// Orders the next step by a side; gives the slot, and whether it raced with a write.
    #[inline]
    fn order(&mut self, side: &Side) -> (u32, bool) {
        let Some(open) = self.opens.get_mut(&side.open) else { return (0, false) };
        let (contents, lanes) = (self.contents.entry(open.file).or_default(), &mut self.lanes);
        open.life.uses(lanes);
        let mut raced = false;
        if side.writes {
            contents.reaches(side.size.unwrap_or(0));
            contents.write(side.access(), &mut self.lenient, lanes);
        } else {
            raced = contents.read(side.access(), side.moved, self.threads.alive() < 2, lanes);
        }
        if side.given.is_none() {
            take_turn(&mut open.mover, lanes);
            let certain = open.position.filter(|_| !side.appends && !raced);
            open.position = certain.map(|position| position.saturating_add(side.moved));
        }
        (open.slot, raced)
    }
}

/// Whether an async request is one that goes to the replay's ring as it went to the program's.
pub fn is_queued(op: &CallOp) -> bool {
    let syncs = matches!(op.call.sys, Sys::Fsync | Sys::Fdatasync);
    op.interface != Interface::Call
        && (syncs || matches!(op.call.action(), Action::Read | Action::Write))
}
