//! Reads, writes, copies and seeks: where in the file they were, and what they show of its size.

use super::descriptors::{FIRST, SECOND, Side};
use super::opens::OpenKey;
use super::{Acted, Files, Moved, TaskKey};
use crate::Alteration;
use crate::names::{Listing, NodeKey};
use iotape_model::constants::*;
use iotape_model::{Action, Call, Errno, Field, FileKind, Outcome, Sys, pages_of};

/// The kernel moves no more in one call, so a read of this much does not show a file's end.
const LONGEST_READ: u64 = 0x7fff_f000;

impl Files {
    /// Takes a call of the read, write or copy families.
    pub(super) fn transfer(&mut self, call: &Call, acted: &mut Acted) {
        let writes = match call.action() {
            Action::Write => true,
            Action::Copy => {
                acted.read = acted.first.map(|open| self.read(open, call, &FIRST));
                acted.write = acted.second.map(|open| self.write(open, call, &SECOND));
                return;
            }
            Action::Vmsplice => acted.first.is_some_and(|open| self.opens[open].writer),
            _ => false,
        };
        match acted.first {
            Some(open) if writes => acted.write = Some(self.write(open, call, &FIRST)),
            Some(open) => acted.read = Some(self.read(open, call, &FIRST)),
            None => {}
        }
    }

    /// Takes in the size and position that came with a call. Gives the file, if it has offsets.
    #[inline(always)]
    fn before_transfer(&mut self, key: OpenKey, call: &Call, side: &Side) -> Option<NodeKey> {
        if self.opens[key].file.kind == FileKind::Directory && call.outcome.value().is_some() {
            self.names.decide(self.names.live(self.opens[key].node), false);
            self.refresh(key);
        }
        let open = &mut self.opens[key];
        open.moved_data = true;
        if !matches!(open.file.kind, FileKind::Regular | FileKind::BlockDevice) {
            return None;
        }
        if let Some(position) = call.unsigned(side.position) {
            open.seek(position);
        }
        let node = self.names.live(open.node);
        if let Some(size) = call.unsigned(side.size)
            && open.file.kind == FileKind::Regular
        {
            self.names.saw_size(node, size);
        }
        Some(node)
    }

    #[inline(always)]
    pub(super) fn read(&mut self, key: OpenKey, call: &Call, side: &Side) -> Moved {
        let bytes = moved(call);
        let Some(node) = self.before_transfer(key, call, side) else {
            return Moved { open: key, offset: None, bytes };
        };
        let given = call.unsigned(side.offset);
        let open = &mut self.opens[key];
        if call.outcome.value().is_none() {
            let offset = given.or(open.position_known.then_some(open.position));
            self.failed_read(key, node, call);
            return Moved { open: key, offset, bytes };
        }
        let at_end = call.unsigned(Field::Count).is_some_and(|asked| bytes < asked)
            && call.action() == Action::Read
            && bytes < LONGEST_READ
            && !call.has_flag(RWF_NOWAIT);
        let file = &mut self.names.nodes[node];
        if at_end
            && given.is_none()
            && !open.position_known
            && let Some(position) = file.size.get().and_then(|size| size.checked_sub(bytes))
        {
            open.seek(position);
        }
        let (offset, known) =
            (given.unwrap_or(open.position), given.is_some() || open.position_known);
        let end = offset.saturating_add(bytes);
        if given.is_none() {
            open.position = end;
        }
        let guessed = open.position_guessed;
        if at_end && known && (bytes > 0 || offset <= file.size.at_least()) {
            self.names.saw_size(node, end);
            let file = &mut self.names.nodes[node];
            file.size.read_to_end |= file.written.is_none() && end == file.size.start;
        } else if at_end && known {
            self.names.nodes[node].size.presume_at_most(end);
        }
        if bytes > 0 && self.names.evidence.is_some() {
            self.names.saw_data(node, offset, end);
            self.names.nodes[node].needs |= R_OK as u8;
            self.read_pages(key, call, offset..end);
        }
        Moved { open: key, offset: (known || guessed).then_some(offset), bytes }
    }

    #[cold]
    fn failed_read(&mut self, open: OpenKey, node: NodeKey, call: &Call) {
        if call.outcome.errno() == Some(Errno::EISDIR) && call.action() == Action::Read {
            self.names.nodes[node].settle(FileKind::Directory);
            self.refresh(open);
        }
    }

    #[inline(always)]
    pub(super) fn write(&mut self, key: OpenKey, call: &Call, side: &Side) -> Moved {
        let bytes = moved(call);
        let Some(node) = self.before_transfer(key, call, side) else {
            return Moved { open: key, offset: None, bytes };
        };
        if !std::mem::replace(&mut self.opens[key].listed_as_written, true) {
            self.list_as_altered(key, Alteration::Overwrite);
            self.names.nodes[node].needs |= W_OK as u8;
        }
        let given = call.unsigned(side.offset);
        let appends = call.appends(self.opens[key].file.flags.unwrap_or(0));
        if !self.opens[key].position_known && given.is_none() && !appends {
            return self.write_anywhere(key, node, bytes);
        }
        let (open, size) = (&self.opens[key], &self.names.nodes[node].size);
        let (offset, known) = match given {
            _ if appends => (size.at_least(), size.get().is_some()),
            Some(offset) => (offset, true),
            None => (open.position, true),
        };
        if bytes > 0 {
            let end = offset.saturating_add(bytes);
            if self.names.evidence.is_some() {
                self.write_pages(key, node, call, offset..end);
            }
            let (open, size) = (&mut self.opens[key], &mut self.names.nodes[node].size);
            if appends {
                size.append(bytes)
            } else {
                size.write(offset, end)
            }
            if given.is_none() {
                (open.position, open.position_known) = (end, known);
            }
            self.names.wrote(node, bytes);
        }
        Moved { open: key, offset: known.then_some(offset), bytes }
    }

    /// Takes a write at a position that the trace does not show. Most such files are logs, so it is
    /// taken to be at the end, until a size shows otherwise. Only a replay is told of the guess.
    #[cold]
    fn write_anywhere(&mut self, key: OpenKey, node: NodeKey, bytes: u64) -> Moved {
        let open = &mut self.opens[key];
        let at_end = self.names.guess_append(node);
        let offset = at_end.unwrap_or(open.position);
        open.position_guessed |= at_end.is_some() && self.names.evidence.is_some();
        open.position = open.position.saturating_add(bytes);
        if bytes > 0 {
            self.names.nodes[node].size.write(offset, offset.saturating_add(bytes));
            self.names.wrote(node, bytes);
        }
        Moved { open: key, offset: open.position_guessed.then_some(offset), bytes }
    }

    /// Gives a clone the count and the result of a copy: the bytes that it covered.
    pub(super) fn measure_clone(&mut self, task: TaskKey, clone: &mut Call) {
        let source = self.descriptor(task, clone, &FIRST).map(|open| self.opens[open].node);
        let size = source.map_or(0, |node| self.names.nodes[self.names.live(node)].size.at_least());
        let to_end = size.saturating_sub(clone.unsigned(Field::Offset).unwrap_or(0));
        let length = clone.unsigned(Field::Count).filter(|&count| count > 0).unwrap_or(to_end);
        clone.set(Field::Count, length as i64);
        clone.outcome = Outcome::Returned(length as i64);
    }

    /// Where a call that has not finished is going to read or write.
    pub(super) fn intended_transfer(&self, call: &Call, acted: &mut Acted) {
        let side = |open: Option<OpenKey>, side: &Side| {
            let known = &self.opens[open?];
            let position = known.position_known.then_some(known.position);
            let offset = call.unsigned(side.offset).or(call.unsigned(side.position)).or(position);
            Some(Moved {
                open: open?,
                offset: offset.filter(|_| known.file.kind.is_storage()),
                bytes: 0,
            })
        };
        match call.action() {
            Action::Read => acted.read = side(acted.first, &FIRST),
            Action::Write => acted.write = side(acted.first, &FIRST),
            Action::Copy => {
                (acted.read, acted.write) =
                    (side(acted.first, &FIRST), side(acted.second, &SECOND));
            }
            _ => {}
        }
    }

    pub(super) fn seek(&mut self, key: OpenKey, call: &Call) {
        let Some(result) = call.outcome.value() else { return };
        let position = if call.sys == Sys::Llseek { call.get(Field::Value) } else { Some(result) };
        let open = &mut self.opens[key];
        let Some(position) = position.and_then(|position| u64::try_from(position).ok()) else {
            open.position_known = false;
            return;
        };
        let (before, guessed) = (open.position, !open.position_known);
        open.seek(position);
        let offset = call.get(Field::Offset).unwrap_or(0);
        let origin = offset.checked_neg().and_then(|back| position.checked_add_signed(back));
        if call.get(Field::Command) == Some(SEEK_SET) {
            open.listing = None;
        }
        let (node, appends) = (self.names.live(open.node), open.has_flag(O_APPEND));
        if !self.names.nodes[node].holds_data() {
            return;
        }
        match (call.get(Field::Command), origin) {
            (Some(SEEK_END), Some(size)) => self.names.saw_size(node, size),
            // An append leaves the position at the end.
            (Some(SEEK_CUR), Some(size)) if appends && guessed && before > 0 => {
                self.names.saw_size(node, size);
            }
            (Some(SEEK_DATA), _) => self.names.saw_data(node, position, position.saturating_add(1)),
            (Some(SEEK_HOLE), _) if position > 0 => {
                self.names.saw_data(node, position - 1, position)
            }
            _ => {}
        }
    }

    pub(super) fn allocate(&mut self, node: NodeKey, call: &Call) {
        let (Some(offset), Some(length)) =
            (call.unsigned(Field::Offset), call.unsigned(Field::Count))
        else {
            return;
        };
        let end = offset.saturating_add(length);
        if call.has_flag(FALLOC_FL_COLLAPSE_RANGE) || call.has_flag(FALLOC_FL_INSERT_RANGE) {
            // Both work only inside the file.
            let collapses = call.has_flag(FALLOC_FL_COLLAPSE_RANGE);
            let inside = if collapses { end } else { offset };
            self.names.saw_data(node, inside, inside.saturating_add(1));
            self.names.reshaped(node, offset..u64::MAX);
            let size = self.names.nodes[node].size.at_least();
            let size =
                if collapses { size.saturating_sub(length) } else { size.saturating_add(length) };
            return self.names.truncate(node, size);
        }
        // Inside the file, a replay's own call makes the same of a hole and of an unwritten extent.
        let discards = call.has_flag(FALLOC_FL_PUNCH_HOLE) || call.has_flag(FALLOC_FL_ZERO_RANGE);
        let kept = if discards { 0 } else { pages_of(0..self.names.nodes[node].size.start).end };
        self.names.reshaped(node, offset.max(kept)..end);
        if !call.has_flag(FALLOC_FL_KEEP_SIZE) {
            self.names.nodes[node].size.write(u64::MAX, end);
        }
        self.names.wrote(node, if call.has_flag(FALLOC_FL_PUNCH_HOLE) { 0 } else { length });
    }

    pub(super) fn list(&mut self, key: OpenKey, call: &Call) {
        let Some(bytes) = call.outcome.value() else { return };
        let node = self.names.live(self.opens[key].node);
        let directory = &mut self.names.nodes[node];
        if directory.home.is_none() && node != self.names.root
            || !directory.settle(FileKind::Directory)
        {
            return;
        }
        directory.needs |= R_OK as u8;
        let listing = self.opens[key].listing.get_or_insert_with(|| {
            let mut listing = Listing::default();
            listing.add(directory.as_directory().added, -1);
            listing
        });
        listing.add(Listing { entries: call.get(Field::Value).unwrap_or(0), bytes }, 1);
        self.names.saw_listing(node, *listing);
        self.refresh(key);
    }
}

#[inline]
fn moved(call: &Call) -> u64 {
    call.outcome.value().map_or(0, |bytes| bytes.max(0) as u64)
}
