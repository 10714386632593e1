//! Mapped files. A mapping is found by its open file and offset, so a child needs no copy of it.

use super::order::{Access, Shared};
use super::{Builder, Skip};
use crate::EdgeKind::Descriptor;
use crate::{Call, FileOp, MappingOp, Op, Slot};
use iotape_model::constants::*;
use iotape_model::{Action, CallOp, Fault, Field, Nanos, OpenFile, OpenId, ProcessId, Sys, Thread};

/// The mappings of one open file that are kept; a program can leave any number behind.
const VIEWS: usize = 1024;
/// How much is mapped around a fault whose mapping the trace does not show.
const WINDOW: u64 = 1 << 30;

/// A mapping that the replay has too.
pub struct View {
    pub slot: Slot,
    pub life: Shared,
    process: ProcessId,
    address: Option<u64>,
    pub offset: u64,
    pub length: u64,
    writes_file: bool,
    /// The kernel reads ahead less in code than in data.
    is_code: bool,
}

impl View {
    fn new(thread: &Thread, offset: u64, length: u64, protection: i64, flags: i64) -> View {
        let ((slot, life, address), process) = (Default::default(), thread.process);
        let (writes_file, is_code) = (writes_file(protection, flags), protection & PROT_EXEC != 0);
        View { slot, life, process, address, offset, length, writes_file, is_code }
    }

    fn holds(&self, address: u64) -> bool {
        self.address.is_some_and(|start| address >= start && address - start < self.length)
    }
}

fn writes_file(protection: i64, flags: i64) -> bool {
    flags & MAP_SHARED != 0 && protection & PROT_WRITE != 0
}

fn is_in_code(file: &OpenFile, fault: &Fault) -> bool {
    !fault.write && file.code.contains(&fault.offset)
}

impl Builder<'_> {
    pub(super) fn on_mapping(&mut self, op: &CallOp) -> Result<(), Skip> {
        let file = op.first.open.ok_or(Skip::NoFile)?;
        if op.call.action() == Action::Map {
            return self.map_call(op, file);
        }
        let address = op.call.get(Field::Address).unwrap_or(0) as u64;
        let views = self.opens.get(&file.id).map_or(&[][..], |open| &open.views);
        let own =
            views.iter().rposition(|view| view.holds(address) && view.process == op.thread.process);
        let at = own.or_else(|| views.iter().rposition(|view| view.holds(address)));
        let at = at.filter(|_| !op.call.outcome.failed()).ok_or(Skip::Unsupported)?;
        let (offset, length) = (address - views[at].address.unwrap_or(0), views[at].length);

        let [count, flags, advice] = [Field::Count, Field::Flags, Field::Command]
            .map(|field| op.call.get(field).unwrap_or(0));
        let call = self.begin_on_mapping(op);
        if op.call.sys == Sys::Msync {
            self.contents.entry(file.file).or_default().sync(op.start, &mut self.graph);
        }
        let Some(open) = self.opens.get_mut(&file.id) else { return Ok(()) };
        let (view, start) = (&mut open.views[at], offset as i64);
        let mapping_op = match op.call.action() {
            Action::Unmap if own.is_some() && offset == 0 && count as u64 >= length => {
                MappingOp::Unmap
            }
            // The rest stays mapped, so a part is only emptied.
            Action::Unmap => {
                MappingOp::Advise { offset: start, length: count, advice: MADV_DONTNEED }
            }
            Action::Remap => {
                view.address =
                    op.call.outcome.value().map(|moved| (moved as u64).wrapping_sub(offset));
                view.length = offset.saturating_add(count as u64);
                MappingOp::Remap { length: view.length as i64 }
            }
            Action::AdviseMap => MappingOp::Advise { offset: start, length: count, advice },
            _ => MappingOp::Sync { offset: start, length: count, flags },
        };
        let mapping = view.slot;
        match mapping_op {
            MappingOp::Unmap | MappingOp::Remap { .. } => {
                view.life.changes(Descriptor, &mut self.graph)
            }
            _ => view.life.uses(Descriptor, &mut self.graph),
        }
        if mapping_op == MappingOp::Unmap {
            self.slots.give(open.views.remove(at).slot, &self.graph);
        }
        self.graph.call(Call { op: Op::Mapping { mapping, op: mapping_op }, ..call }, op.finish);
        Ok(())
    }

    /// Without faults the replay's mappings are empty and cheaper than the program's were, so
    /// their calls keep their recorded time.
    fn begin_on_mapping(&mut self, op: &CallOp) -> Call<'static> {
        let call = self.begin(op);
        Call { timed: call.timed && self.header.layers.faults, ..call }
    }

    fn map_call(&mut self, op: &CallOp, file: &OpenFile) -> Result<(), Skip> {
        let number = |field| op.call.get(field).unwrap_or(0);
        let shared = number(Field::Flags) & MAP_SHARED != 0;
        let flags =
            if shared { MAP_SHARED } else { MAP_PRIVATE } | number(Field::Flags) & MAP_POPULATE;
        let protection = number(Field::Mode) & (PROT_WRITE | PROT_EXEC) | PROT_READ;
        if writes_file(protection, flags) {
            self.admit_write(file)?;
        }
        let call = self.begin_on_mapping(op);
        self.ensure_open(file);
        let (offset, length) = (number(Field::Offset), number(Field::Count));
        let view = op.call.outcome.value().map(|address| View {
            address: Some(address as u64),
            ..View::new(op.thread, offset as u64, length as u64, protection, flags)
        });
        let (file, into) = self.add_view(file.id, view);
        let map = FileOp::Map { offset, length, protection, flags, into };
        self.graph.call(Call { op: Op::File { file, op: map }, ..call }, op.finish);
        Ok(())
    }

    /// The next node maps an open file, and makes `view` unless it fails. Gives the slots of both.
    fn add_view(&mut self, id: OpenId, view: Option<View>) -> (Slot, Slot) {
        if let Some(open) = self.opens.get_mut(&id).filter(|open| open.views.len() >= VIEWS) {
            let oldest = open.views.remove(0);
            self.drop_view(oldest);
        }
        let (file, mut into) = (self.use_open(id), Slot::NONE);
        if let Some((open, mut view)) = self.opens.get_mut(&id).zip(view) {
            into = self.slots.take(&mut self.graph);
            view.life.changes(Descriptor, &mut self.graph);
            open.views.push(View { slot: into, ..view });
        }
        (file, into)
    }

    /// Unmaps what the program left mapped.
    pub(super) fn drop_view(&mut self, mut view: View) {
        view.life.changes(Descriptor, &mut self.graph);
        self.slots.give(view.slot, &self.graph);
        self.graph.own_call(Sys::Munmap, Op::Mapping { mapping: view.slot, op: MappingOp::Unmap });
    }

    pub(super) fn fault(&mut self, thread: &Thread, time: Nanos, file: &OpenFile, fault: &Fault) {
        if if fault.write { self.admit_write(file) } else { self.admit_open(file) }.is_err() {
            return;
        }
        let start = time - fault.duration.unwrap_or_default();
        self.reach(thread, start);
        self.ensure_open(file);
        if self.view_for(file, thread, fault).is_none() {
            let window = fault.offset / WINDOW * WINDOW;
            let (start, length, protection) = match fault.write {
                _ if is_in_code(file, fault) => {
                    (file.code.start, file.code.end - file.code.start, PROT_READ | PROT_EXEC)
                }
                true => (window, WINDOW, PROT_READ | PROT_WRITE),
                false => (window, WINDOW, PROT_READ),
            };
            let view = View::new(thread, start, length, protection, MAP_SHARED);
            let (slot, into) = self.add_view(file.id, Some(view));
            let (offset, length) = (start as i64, length as i64);
            let op = FileOp::Map { offset, length, protection, flags: MAP_SHARED, into };
            self.graph.own_call(Sys::Mmap, Op::File { file: slot, op });
        }
        let at = self.view_for(file, thread, fault);
        let Some((open, at)) = self.opens.get_mut(&file.id).zip(at) else { return };
        let view = &mut open.views[at];
        view.life.uses(Descriptor, &mut self.graph);
        let length = fault.bytes.max(1);
        // The page is there only once a write has reached it. Touching it changes no size.
        let access = Access {
            bytes: fault.offset..fault.offset.saturating_add(length),
            start,
            finish: time,
        };
        self.contents.entry(file.file).or_default().read(access, length, true, &mut self.graph);
        let offset = (fault.offset - view.offset) as i64;
        let op = MappingOp::Touch { offset, length, file_offset: fault.offset, write: fault.write };
        let call = Call::own(Sys::Other, Op::Mapping { mapping: view.slot, op });
        self.summary.faults += 1;
        // A fault of unknown length is part of the think time, and is paid for out of that.
        self.graph.call(Call { timed: fault.duration.is_some(), ..call }, time);
    }

    /// The mapping that faulted, or else any that reaches the page.
    fn view_for(&self, file: &OpenFile, thread: &Thread, fault: &Fault) -> Option<usize> {
        let fits = |view: &View| {
            fault.offset.checked_sub(view.offset).is_some_and(|within| within < view.length)
                && (view.writes_file || !fault.write)
        };
        let own = |view: &View| {
            view.process == thread.process
                && fault.address.is_some_and(|address| view.holds(address))
        };
        let is_alike = |view: &View| view.is_code || !is_in_code(file, fault);
        let views = &self.opens.get(&file.id)?.views;
        let own = views.iter().rposition(|view| fits(view) && own(view));
        own.or_else(|| views.iter().rposition(|view| fits(view) && is_alike(view)))
    }
}
