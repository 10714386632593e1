//! Reads, writes and copies.

use super::order::Access;
use super::{Builder, Skip};
use crate::EdgeKind::Descriptor;
use crate::{Call, FileOp, Op, Slot};
use iotape_model::constants::{RWF_NOAPPEND, RWF_NOWAIT, SEEK_SET};
use iotape_model::{Action, CallOp, Field, Interface, Nanos, OpenId, Outcome, Sys, Transfer};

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
        let asked =
            transfer.asked.unwrap_or(if transfer.bytes > 0 { transfer.bytes } else { PAGE });
        Side {
            open: transfer.file.id,
            offset: transfer.offset,
            asked: asked.min(LARGEST),
            moved: transfer.bytes,
            writes,
            appends: writes && op.call.appends(transfer.file.flags.unwrap_or(0)),
            given: op.call.get(offset).filter(|&offset| offset != -1 || op.call.outcome.failed()),
            size: op.call.unsigned(size),
            start: op.start,
            finish: op.finish,
        }
    }

    /// The read or write that it is.
    #[inline]
    pub fn op(&self, vectors: i64, flags: i64) -> FileOp {
        let transfer = crate::Transfer { offset: self.given, count: self.asked, vectors, flags };
        if self.writes { FileOp::Write { transfer } } else { FileOp::Read { transfer } }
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

impl Builder<'_> {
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
        let (mut call, mut side) = (self.begin(op), Side::new(op, transfer, writes));
        let [mut vectors, mut flags] =
            [Field::Vectors, Field::Flags].map(|field| op.call.get(field).unwrap_or(0));
        if op.call.action() == Action::Copy {
            // The other side set the length, and it is not there.
            (side.asked, vectors, flags) = (side.moved.min(LARGEST), 0, 0);
        }
        self.ensure_open(transfer.file);
        self.place(&side);
        let (file, raced) = self.use_buffer(&side);
        if op.raced {
            self.opens.entry(side.open).and_modify(|open| open.position = None);
        }
        call.lenient |= raced || flags & RWF_NOWAIT != 0;
        if !op.call.outcome.failed() {
            call.recorded = Outcome::Returned(side.moved.min(LARGEST) as i64);
        }
        self.graph
            .call(Call { op: Op::File { file, op: side.op(vectors, flags) }, ..call }, op.finish);
    }

    /// As [`Self::order`], for a side whose bytes pass through the replay's memory.
    #[inline]
    pub(super) fn use_buffer(&mut self, side: &Side) -> (Slot, bool) {
        let largest = if side.writes { &mut self.needs.write } else { &mut self.needs.read };
        *largest = side.asked.max(*largest);
        self.order(side)
    }

    fn copy(&mut self, op: &CallOp, read: &Transfer, write: &Transfer) {
        let mut call = self.begin(op);
        let (from, to) = (Side::new(op, read, false), Side::new(op, write, true));
        self.ensure_open(read.file);
        self.ensure_open(write.file);
        self.place(&from);
        self.place(&to);
        let ((file, raced), (target, _)) = (self.order(&from), self.order(&to));
        call.lenient |= raced;
        let count = if op.call.sys == Sys::IoctlClone { read.bytes } else { from.asked };
        let copy = FileOp::Copy { offset: from.given, target, target_offset: to.given, count };
        self.graph.call(Call { op: Op::File { file, op: copy }, ..call }, op.finish);
    }

    /// An unselected write that makes its file longer is made in full before the replay begins,
    /// and later only as a change of size. So is the first write to each block before it begins.
    fn stand_in_for_write(&mut self, op: &CallOp) {
        let Some(write) = op.write.filter(|write| self.admit_write(write.file).is_ok()) else {
            return;
        };
        let mut side = Side::new(op, &write, true);
        let end = side.offset.map(|offset| offset.saturating_add(side.moved));
        let contents = self.contents.entry(write.file.file).or_default();
        contents.reaches(side.size.unwrap_or(0));
        let earlier = side.offset.zip(end).filter(|_| op.start < self.graph.begin);
        let allocates = earlier
            .is_some_and(|(offset, end)| self.paging.is_first_write(write.file.file, offset..end));
        if !contents.would_grow(end.unwrap_or(u64::MAX)) && !allocates {
            return;
        }
        side.asked = side.moved.min(LARGEST);
        side.given = side.offset.map(|offset| offset as i64);
        self.ensure_open(write.file);
        let (file, _) = self.use_buffer(&side);
        if let Some(end) = end.filter(|_| op.start >= self.graph.begin && !side.appends) {
            // Writing the last byte alone cannot shorten a file that is longer than was known.
            (side.given, side.asked) = (Some(end.saturating_sub(1) as i64), side.asked.min(1));
        }
        self.graph.own_call(
            Sys::Write,
            Op::File { file, op: side.op(0, op.call.write_flags() & RWF_NOAPPEND) },
        );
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
            open.life.uses(Descriptor, &mut self.graph);
            open.mover.moves(&mut self.graph);
            let op = FileOp::Seek { offset: wanted as i64, whence: SEEK_SET, reached: None };
            self.graph.own_call(Sys::Lseek, Op::File { file: open.slot, op });
        }
    }

    /// Orders the next node by a side; gives the slot, and whether it raced with a write.
    #[inline]
    pub(super) fn order(&mut self, side: &Side) -> (Slot, bool) {
        let Some(open) = self.opens.get_mut(&side.open) else { return (Slot::NONE, false) };
        let (contents, graph) = (self.contents.entry(open.file).or_default(), &mut self.graph);
        open.life.uses(Descriptor, graph);
        let mut raced = false;
        if side.writes {
            contents.reaches(side.size.unwrap_or(0));
            contents.write(side.access(), side.given.is_none(), graph);
        } else {
            raced = contents.read(side.access(), side.moved, self.threads.alive() < 2, graph);
        }
        if side.given.is_none() {
            match side.writes {
                true => open.mover.writes(graph),
                false => open.mover.moves(graph),
            }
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
