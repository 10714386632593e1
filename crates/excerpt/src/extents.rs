//! The holes, unwritten extents and dirty pages that files have when an excerpt first uses them.

use foldhash::{HashMap, HashSet};
use iotape_model::constants::*;
use iotape_model::{
    Action, CallOp, Device, Extent, ExtentState, Field, Nanos, OpenFile, Operation, Ranges, Sys,
    pages_of,
};
use iotape_resolve::DirtyPages;
use std::ops::Range;

/// The files that are remembered as used.
const MOST_USED: usize = 1 << 16;
/// The separate ranges that are remembered of one file's writes.
const MOST_WRITTEN: usize = 1024;

#[derive(Default)]
pub struct Extents {
    /// Only for the files that have some, and that the excerpt has not used yet.
    gaps: HashMap<(Device, u64), Gaps>,
    used: HashSet<(Device, u64)>,
    /// What was written before the excerpt. A map shows such pages as unwritten until they are synced.
    written: HashMap<(Device, u64), Ranges>,
    dirty: DirtyPages,
}

/// The parts of a file that hold no data.
#[derive(Default)]
struct Gaps {
    holes: Ranges,
    unwritten: Ranges,
}

impl Gaps {
    fn set(&mut self, range: Range<u64>, state: ExtentState) {
        self.holes.remove(range.clone());
        self.unwritten.remove(range.clone());
        match state {
            ExtentState::Hole => self.holes.insert(range),
            ExtentState::Unwritten => self.unwritten.insert(range),
            ExtentState::Data | ExtentState::Delayed => {}
        }
    }

    /// Takes a successful call on the file, which had `size` bytes if the trace says.
    fn follow(&mut self, op: &CallOp, size: Option<u64>) {
        let end = size.map_or(u64::MAX, |size| pages_of(0..size).end);
        let [offset, count] =
            [Field::Offset, Field::Count].map(|at| op.call.unsigned(at).unwrap_or(0));
        let range = offset..offset.saturating_add(count);
        let whole_pages = pages_of(0..range.start).end..pages_of(range.end..u64::MAX).start;
        match (op.call.action(), op.write.and_then(|write| Some((write.offset?, write.bytes)))) {
            (_, Some((offset, bytes))) => {
                self.holes.extend(self.unwritten.gaps(end..offset));
                self.set(pages_of(offset..offset.saturating_add(bytes)), ExtentState::Data);
            }
            (Action::Open, _) if size == Some(0) => *self = Gaps::default(),
            (Action::Truncate, _) if count > end => {
                self.holes.extend(self.unwritten.gaps(end..count))
            }
            (Action::Truncate, _) => self.set(pages_of(0..count).end..u64::MAX, ExtentState::Data),
            (Action::Fallocate, _) if op.call.has_flag(FALLOC_FL_PUNCH_HOLE) => {
                self.set(whole_pages, ExtentState::Hole)
            }
            (Action::Fallocate, _) if op.call.has_flag(FALLOC_FL_ZERO_RANGE) => {
                self.set(whole_pages, ExtentState::Unwritten)
            }
            (Action::Fallocate, _)
                if op.call.get(Field::Flags).unwrap_or(0) <= FALLOC_FL_KEEP_SIZE =>
            {
                let range = pages_of(range);
                let mut reserved = Vec::from_iter(self.holes.within(range.clone()));
                reserved.push(range.start.max(end)..range.end);
                reserved.into_iter().for_each(|range| self.set(range, ExtentState::Unwritten));
            }
            _ => {}
        }
    }
}

/// The file that an operation changes, or else uses.
fn file_of<'a>(operation: &Operation<'a>) -> Option<&'a OpenFile> {
    match *operation {
        Operation::Call(op) => op.opened.or(op.write.map(|write| write.file)).or(op.first.open),
        Operation::Fault { file, .. } => file,
        Operation::Descriptor(held) => Some(held.file),
        _ => None,
    }
}

impl Extents {
    /// Takes a part of the recorder's map, and gives what the excerpt needs of it now.
    pub fn map(&mut self, extent: &Extent) -> Vec<Extent> {
        let is_gap = matches!(extent.state, ExtentState::Hole | ExtentState::Unwritten);
        let ranges = match self.written.get(&extent.file).filter(|_| is_gap) {
            Some(written) => written.gaps(extent.range.clone()).collect(),
            None => vec![extent.range.clone()],
        };
        if self.used.contains(&extent.file) {
            return ranges.into_iter().map(|range| Extent { range, ..*extent }).collect();
        }
        for range in ranges.into_iter().filter(|_| is_gap) {
            self.gaps.entry(extent.file).or_default().set(range, extent.state);
        }
        Vec::new()
    }

    /// Takes an operation that the excerpt leaves out.
    pub fn pass_over(&mut self, operation: &Operation) {
        if let Operation::Call(op) = operation
            && matches!(op.call.sys, Sys::Sync | Sys::Syncfs)
        {
            self.dirty.note(op);
        }
        let file = file_of(operation).and_then(|file| file.inode);
        let Some(file) = file.filter(|file| !self.used.contains(file)) else { return };
        let mut gaps = self.gaps.remove(&file).unwrap_or_default();
        match *operation {
            Operation::Call(op) if !op.call.outcome.failed() => {
                let size =
                    if op.call.action() == Action::Copy { Field::Size2 } else { Field::Size };
                self.dirty.note(op);
                self.note_written(file, op);
                gaps.follow(op, op.call.unsigned(size));
            }
            Operation::Fault { fault, .. } if fault.write => {
                gaps.set(fault.offset..fault.offset.saturating_add(fault.bytes), ExtentState::Data)
            }
            _ => {}
        }
        if !gaps.holes.is_empty() || !gaps.unwritten.is_empty() {
            self.gaps.insert(file, gaps);
        }
    }

    fn note_written(&mut self, file: (Device, u64), op: &CallOp) {
        let is_emptied = op.opened.is_some() && op.call.unsigned(Field::Size) == Some(0);
        if is_emptied || matches!(op.call.action(), Action::Truncate | Action::Fallocate) {
            self.written.remove(&file);
        }
        let Some((Some(offset), bytes)) = op.write.map(|write| (write.offset, write.bytes)) else {
            return;
        };
        if self.written.len() >= MOST_USED {
            self.written.clear();
        }
        let written = self.written.entry(file).or_default();
        written.insert(pages_of(offset..offset.saturating_add(bytes)));
        written.limit(MOST_WRITTEN);
    }

    /// Takes an operation that the excerpt keeps, and gives the extents to tell after it.
    pub fn keep(&mut self, operation: &Operation, time: Nanos) -> Vec<Extent> {
        if let Operation::Forget(file) = *operation {
            self.dirty.forget(file);
        }
        let Some(open) = file_of(operation) else { return Vec::new() };
        let Some(file) = open.inode else { return Vec::new() };
        if self.used.len() >= MOST_USED {
            self.used.clear();
        }
        self.used.insert(file);
        let Gaps { holes, unwritten } = self.gaps.remove(&file).unwrap_or_default();
        let holes = holes.iter().map(|range| (range, ExtentState::Hole));
        let all = holes.chain(unwritten.iter().map(|range| (range, ExtentState::Unwritten)));
        let dirty = self.dirty.take(open.file, time);
        let all = all.chain(dirty.iter().map(|range| (range, ExtentState::Delayed)));
        all.map(|(range, state)| Extent { file, range, state }).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_map_that_comes_between_a_write_and_its_sync_leaves_the_write_as_data() {
        let (mut extents, file) = (Extents::default(), (Device::from_kernel(1), 1));
        extents.written.entry(file).or_default().insert(0..4096);
        extents.map(&Extent { file, range: 0..8192, state: ExtentState::Unwritten });
        let unwritten = &extents.gaps[&file].unwritten;
        assert!(!unwritten.contains(0) && unwritten.contains(4096));
    }
}
