//! Mapped files. A mapping is found by its open file and offset, so a child needs no copy of it.

use super::Planner;
use super::order::{Access, Shared};
use crate::plan::{Op, Step, traits};
use crate::report::Skip;
use iotape_model::constants::*;
use iotape_model::{Action, CallOp, Fault, Field, Nanos, OpenFile, OpenId, ProcessId, Sys, Thread};

/// The mappings of one open file that are kept; a program can leave any number behind.
const VIEWS: usize = 1024;
/// How much is mapped around a fault whose mapping the trace does not show.
const WINDOW: u64 = 1 << 30;

/// A mapping that the replay has too.
pub struct View {
    slot: u32,
    life: Shared,
    process: ProcessId,
    address: Option<u64>,
    offset: u64,
    length: u64,
    writes_file: bool,
}

impl View {
    fn holds(&self, address: u64) -> bool {
        self.address.is_some_and(|start| address >= start && address - start < self.length)
    }
}

impl Planner<'_> {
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

        let number = |field| op.call.get(field).unwrap_or(0);
        let mut step = Step {
            offset: offset as i64,
            count: number(Field::Count),
            flags: number(Field::Flags),
            command: number(Field::Command),
            ..self.begin_on_mapping(op)
        };
        if op.call.sys == Sys::Msync {
            self.contents.entry(file.file).or_default().sync(op.start, &mut self.lanes);
        }
        let Some(open) = self.opens.get_mut(&file.id) else { return Ok(()) };
        let whole = own.is_some() && offset == 0 && step.count as u64 >= length;
        if op.call.action() == Action::Unmap && whole {
            let view = open.views.remove(at);
            self.unmap(view, step);
        } else {
            let view = &mut open.views[at];
            if op.call.action() == Action::Remap {
                view.life.changes(&mut self.lanes);
                view.address =
                    op.call.outcome.value().map(|moved| (moved as u64).wrapping_sub(offset));
                view.length = offset.saturating_add(step.count as u64);
                step.count = view.length as i64;
            } else {
                view.life.uses(&mut self.lanes);
                // The rest stays mapped, so a part is only emptied.
                step.mode = i64::from(op.call.action() == Action::Unmap);
            }
            step.slot = view.slot;
            self.lanes.emit(step);
        }
        if step.has(traits::TIMED) {
            self.lanes.resume_at(op.finish);
        }
        Ok(())
    }

    /// Without faults the replay's mappings are empty and cheaper than the program's were, so
    /// their calls keep their recorded time.
    fn begin_on_mapping(&mut self, op: &CallOp) -> Step {
        let mut step = self.begin(op, Op::OnMapping);
        if !self.header.layers.faults {
            step.traits &= !traits::TIMED;
        }
        step
    }

    fn map_call(&mut self, op: &CallOp, file: &OpenFile) -> Result<(), Skip> {
        let number = |field| op.call.get(field).unwrap_or(0);
        let shared = number(Field::Flags) & MAP_SHARED != 0;
        let flags = if shared { MAP_SHARED } else { MAP_PRIVATE };
        // Nothing is run, and a file system may forbid mapping for that.
        let mode = number(Field::Mode) & PROT_WRITE | PROT_READ;
        let writes_file = shared && mode & PROT_WRITE != 0;
        if writes_file {
            self.admit_write(file)?;
        }
        let step = Step {
            offset: number(Field::Offset),
            count: number(Field::Count),
            flags: flags | number(Field::Flags) & MAP_POPULATE,
            mode,
            ..self.begin_on_mapping(op)
        };
        self.ensure_open(file);
        let address = op.call.outcome.value().map(|address| address as u64);
        self.map(file.id, step, op.thread.process, address);
        if step.has(traits::TIMED) {
            self.lanes.resume_at(op.finish);
        }
        Ok(())
    }

    fn map(&mut self, id: OpenId, mut step: Step, process: ProcessId, address: Option<u64>) {
        let Some(open) = self.opens.get_mut(&id) else { return };
        if open.views.len() >= VIEWS {
            let oldest = open.views.remove(0);
            self.unmap(oldest, Step::new(Op::OnMapping, Sys::Munmap));
        }
        step.slot = self.use_open(id);
        if let Some(open) = self.opens.get_mut(&id).filter(|_| step.expect == 0) {
            let mut view = View {
                slot: self.slots.take(&mut self.lanes),
                life: Shared::default(),
                process,
                address,
                offset: step.offset as u64,
                length: step.count as u64,
                writes_file: step.flags & MAP_SHARED != 0 && step.mode & PROT_WRITE != 0,
            };
            view.life.changes(&mut self.lanes);
            step.other = view.slot.into();
            open.views.push(view);
        }
        self.lanes.emit(step);
    }

    pub(super) fn unmap(&mut self, mut view: View, step: Step) {
        view.life.changes(&mut self.lanes);
        self.slots.give(view.slot, &self.lanes);
        self.lanes.emit(Step { slot: view.slot, ..step });
    }

    pub(super) fn fault(&mut self, thread: &Thread, time: Nanos, file: &OpenFile, fault: &Fault) {
        if if fault.write { self.admit_write(file) } else { self.admit_open(file) }.is_err() {
            return;
        }
        let start = time - fault.duration.unwrap_or_default();
        self.reach(thread, start);
        self.ensure_open(file);
        if self.view_for(file.id, thread, fault).is_none() {
            let map = Step {
                offset: (fault.offset / WINDOW * WINDOW) as i64,
                count: WINDOW as i64,
                flags: MAP_SHARED,
                mode: if fault.write { PROT_READ | PROT_WRITE } else { PROT_READ },
                ..Step::new(Op::OnMapping, Sys::Mmap)
            };
            self.map(file.id, map, thread.process, None);
        }
        let at = self.view_for(file.id, thread, fault);
        let Some((open, at)) = self.opens.get_mut(&file.id).zip(at) else { return };
        let view = &mut open.views[at];
        view.life.uses(&mut self.lanes);
        // The page is there only once a write has reached it. Touching it changes no size.
        let access =
            Access { bytes: fault.offset..fault.offset.saturating_add(1), start, finish: time };
        self.contents.entry(file.file).or_default().read(access, 1, true, &mut self.lanes);
        let step = Step {
            slot: view.slot,
            offset: (fault.offset - view.offset) as i64,
            offset2: fault.offset as i64,
            mode: fault.write.into(),
            // A fault of unknown length is part of the gap, and is paid for out of that.
            traits: if fault.duration.is_some() { traits::TIMED } else { 0 },
            ..Step::new(Op::Touch, Sys::Other)
        };
        self.report.faults += 1;
        self.needs.faults = true;
        self.end(step, [&[], &[]], time);
    }

    /// The mapping that faulted, or else any that reaches the page.
    fn view_for(&self, id: OpenId, thread: &Thread, fault: &Fault) -> Option<usize> {
        let fits = |view: &View| {
            fault.offset.checked_sub(view.offset).is_some_and(|within| within < view.length)
                && (view.writes_file || !fault.write)
        };
        let own = |view: &View| {
            view.process == thread.process
                && fault.address.is_some_and(|address| view.holds(address))
        };
        let views = &self.opens.get(&id)?.views;
        views
            .iter()
            .rposition(|view| fits(view) && own(view))
            .or_else(|| views.iter().rposition(fits))
    }
}
