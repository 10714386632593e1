//! Renames and links between the paths that are replayed and those that `--only` or `--ignore`
//! leave out.
//!
//! Such a call is skipped, and the world stands in for it: what leaves is removed, and what comes
//! in is made as the trace has left it. For that, the names and sizes of all files are followed.
//! What a folder holds that the trace has not named by then is made before its first use.

use super::Planner;
use super::history::History;
use crate::plan::{Op, Step, WORLD, traits};
use crate::report::Skip;
use foldhash::{HashMap, HashSet};
use iotape_model::constants::*;
use iotape_model::{
    Action, CallOp, Change, ChangeKind, EntryUse, FileId, FileKind, OpenFile, Sys, Text,
};
use iotape_resolve::{Content, StartingTree};
use std::collections::BTreeMap;

/// The most that one step writes.
const PIECE: u64 = 1 << 30;

#[derive(Default)]
pub struct Crossings {
    names: BTreeMap<Vec<u8>, FileId>,
    files: HashMap<FileId, History>,
    /// What came in, and so may hold files that have not been made.
    brought: HashSet<FileId>,
    /// Each file that came in, and what it was before its writes, unless the starting tree says.
    arrivals: Vec<(Option<FileId>, Content)>,
}

impl Crossings {
    /// Takes out `folder` and the names under it; gives what follows `folder` in each, in order.
    fn take(&mut self, folder: &[u8]) -> Vec<(Vec<u8>, FileId)> {
        let inside = [folder, b"/"].concat()..[folder, b"0"].concat();
        let inside = Vec::from_iter(self.names.range(inside).map(|(name, _)| name.clone()));
        let taken = |name: Vec<u8>| Some((name[folder.len()..].into(), self.names.remove(&name)?));
        [folder.to_vec()].into_iter().chain(inside).filter_map(taken).collect()
    }

    /// If `name` is under a folder that came in, the folders between that are not known yet.
    fn missing_above(&self, name: &[u8]) -> Option<Vec<Vec<u8>>> {
        let ends = (1..name.len()).filter(|&at| name[at] == b'/').map(|end| &name[..end]);
        let mut below = ends.skip_while(|&folder| {
            !self.names.get(folder).is_some_and(|file| self.brought.contains(file))
        });
        below.next()?;
        Some(below.filter(|&folder| !self.names.contains_key(folder)).map(Vec::from).collect())
    }

    /// Takes a change that something untraced made.
    pub fn note_change(&mut self, change: &Change) {
        match change.kind {
            ChangeKind::Made => _ = self.names.insert(change.path.to_vec(), change.file),
            ChangeKind::Removed => _ = self.take(&change.path),
            ChangeKind::Resized(size) => {
                let history = self.files.entry(change.file).or_default();
                history.truncate(size);
            }
        }
    }

    pub fn forget(&mut self, file: FileId) {
        self.files.remove(&file);
        self.brought.remove(&file);
    }

    /// Adds what comes in to the tree's arrivals.
    pub fn finish(self, tree: &mut StartingTree) {
        let at_start: HashMap<_, _> = match self.arrivals.is_empty() {
            true => return,
            false => tree.items.iter().map(|item| (item.file, &item.content)).collect(),
        };
        for (number, (file, otherwise)) in self.arrivals.into_iter().enumerate() {
            let known = file.and_then(|file| {
                at_start.get(&file).copied().or_else(|| tree.arrivals.get(&file)).cloned()
            });
            tree.arrivals.insert(arrival(number), known.unwrap_or(otherwise));
        }
    }
}

/// An id that no traced file has.
fn arrival(number: usize) -> FileId {
    FileId(u64::MAX - number as u64)
}

impl Planner<'_> {
    /// Before a call is planned, makes what it finds in a folder that came in.
    pub(super) fn complete_crossings(&mut self, op: &CallOp) {
        let is_past = self.is_past(op.start);
        let wanted = |crossings: &mut Box<Crossings>| !crossings.brought.is_empty() && !is_past;
        let Some(mut crossings) = self.crossings.take_if(wanted) else { return };
        let lane = std::mem::replace(&mut self.lanes.current, WORLD);
        let steps = self.lanes.lane().steps;
        let makes = !op.call.outcome.failed()
            && match op.call.action() {
                Action::Mkdir | Action::Mknod | Action::Bind | Action::Symlink => true,
                Action::Open => op.call.has_flag(O_CREAT) && op.call.has_flag(O_EXCL),
                _ => false,
            };
        for (named, finds) in [(op.first.named, !makes), (op.second.named, false)] {
            let Some(named) = named.filter(|named| named.file.is_some() || !finds) else {
                continue;
            };
            if crossings.names.contains_key(&named.path[..])
                || !self.bring_folders(op, &named.path, &mut crossings)
            {
                continue;
            }
            if let Some(file) = named.file.filter(|_| finds) {
                self.bring_in(op, &named.path, file, &mut crossings);
                crossings.names.insert(named.path.to_vec(), file);
            }
        }
        let made = self.lanes.lane().steps - steps;
        if made > 0 {
            // The call, and any other that uses these names, waits for this step.
            let last = op.entries.iter().rev().take(made as usize);
            let changed = Vec::from_iter(last.map(|&used| EntryUse { changed: true, ..used }));
            self.names.order(&changed, &mut self.lanes);
            self.lanes.emit(Step { traits: traits::AWAITED, ..Step::new(Op::Wait, Sys::Other) });
        }
        (self.lanes.current, self.crossings) = (lane, Some(crossings));
    }

    /// Says whether `name` is under a folder that came in, and makes the folders between.
    fn bring_folders(&mut self, op: &CallOp, name: &[u8], crossings: &mut Crossings) -> bool {
        let Some(missing) = crossings.missing_above(name) else { return false };
        for folder in missing {
            let file = arrival(crossings.arrivals.len());
            crossings.files.entry(file).or_default().other =
                Some(Content::Folder(Default::default()));
            self.bring_in(op, &folder, file, crossings);
            crossings.names.insert(folder, file);
        }
        true
    }

    /// Takes each call, whether it is issued or not, after it has been planned.
    pub(super) fn follow_crossings(&mut self, op: &CallOp) {
        if op.call.outcome.value().is_none() || self.is_past(op.start) {
            return;
        }
        let Some(mut crossings) = self.crossings.take() else { return };
        let lane = std::mem::replace(&mut self.lanes.current, WORLD);
        self.note_file(op, &mut crossings);
        match (op.call.action(), op.first.named) {
            (Action::Remove, Some(named)) => _ = crossings.take(&named.path),
            (Action::Rename | Action::Link, _) => self.second_name(op, &mut crossings),
            _ => {}
        }
        (self.lanes.current, self.crossings) = (lane, Some(crossings));
    }

    fn note_file(&self, op: &CallOp, crossings: &mut Crossings) {
        if let Some(named) = op.first.named.filter(|named| named.via.is_none())
            && let Some(file) = named.file
            && crossings.names.get(&named.path[..]) != Some(&file)
        {
            crossings.names.insert(named.path.to_vec(), file);
        }
        let Some((file, kind)) = subject(op) else { return };
        let history = crossings.files.entry(file).or_default();
        history.note(op);
        match (kind, op.call.text(Text::Target)) {
            (FileKind::Folder, _) => history.other = Some(Content::Folder(Default::default())),
            (FileKind::Pipe, _) => history.other = Some(Content::Pipe),
            (_, Some(target)) if op.call.action() == Action::Symlink => {
                let target = self.link_target(Action::Symlink, target);
                history.other = Some(Content::Link(target[..].into()));
            }
            _ => {}
        }
        let open = op.opened.or(op.write.map(|write| write.file));
        if let Some(open) = open.filter(|open| self.left_out.contains_key(&open.id))
            && history.opens.iter().all(|known| known.id != open.id)
        {
            history.opens.retain(|known| self.left_out.contains_key(&known.id));
            history.opens.push(open.clone());
        }
    }

    fn second_name(&mut self, op: &CallOp, crossings: &mut Crossings) {
        let (Some((old, _)), Some(new)) = (op.first.file(), op.second.named) else { return };
        let (old, new, renames) = (&old[..], &new.path[..], op.call.action() == Action::Rename);
        if old == new {
            return;
        }
        let (moved, replaced) = match renames {
            true => (crossings.take(old), crossings.take(new)),
            false => (Vec::from_iter(subject(op).map(|(file, _)| (Vec::new(), file))), Vec::new()),
        };
        let mut swapped = Vec::new();
        if renames && op.call.has_flag(RENAME_EXCHANGE) {
            swapped.clone_from(&replaced);
            if swapped.first().is_none_or(|(rest, _)| !rest.is_empty()) {
                let file = op.second.named.and_then(|named| named.file);
                swapped.splice(..0, file.map(|file| (Vec::new(), file)));
            }
        }
        let is_out = |path| matches!(self.admit_path(path), Err(Skip::Outside | Skip::Ignored));
        let crosses = is_out(old) || is_out(new);
        let steps = self.lanes.lane().steps;
        if crosses && renames {
            for (top, names) in [(old, &moved), (new, &replaced)] {
                let inside = names.iter().rev().filter(|(rest, _)| !rest.is_empty());
                inside.for_each(|(rest, _)| self.take_away(op, &[top, rest].concat()));
                self.take_away(op, top);
            }
        }
        for (top, names) in [(new, moved), (old, swapped)] {
            for (rest, file) in names {
                let name = [top, &rest].concat();
                if crosses {
                    // What the trace takes for a file may yet turn out to be a folder.
                    if rest.is_empty() && self.admit_path(&name).is_ok() {
                        crossings.brought.insert(file);
                    }
                    self.bring_folders(op, &name, crossings);
                    self.bring_in(op, &name, file, crossings);
                }
                crossings.names.insert(name, file);
            }
        }
        self.report.outside_changes += u64::from(self.lanes.lane().steps > steps);
    }

    /// Adds a step that stands for the call's change of names.
    fn stand_in(&mut self, op: &CallOp, step: Step, path: &[u8]) {
        self.names.order(op.entries, &mut self.lanes);
        self.lanes.emit_with(step, [path, &[]]);
    }

    /// Where the replay has a traced path, unless it is left out.
    fn replayed_path(&self, name: &[u8]) -> Option<Vec<u8>> {
        self.admit_path(name).ok().and_then(|()| self.options.map.apply(name)).map(Vec::from)
    }

    fn take_away(&mut self, op: &CallOp, name: &[u8]) {
        if let Some(path) = self.replayed_path(name) {
            let step = Step { traits: traits::LENIENT, ..Step::new(Op::Vanish, Sys::Other) };
            self.stand_in(op, step, &path);
        }
    }

    fn bring_in(&mut self, op: &CallOp, name: &[u8], file: FileId, crossings: &mut Crossings) {
        let Some(path) = self.replayed_path(name) else { return };
        let history = crossings.files.get(&file).cloned().unwrap_or_default();
        let other = arrival(crossings.arrivals.len()).0 as i64;
        let content = history.other.clone().unwrap_or(Content::File(Default::default()));
        crossings.arrivals.push(((history.cut != Some(0)).then_some(file), content));
        self.stand_in(op, Step { other, ..Step::new(Op::Arrive, Sys::Other) }, &path);
        let grew = history.cut.is_some() || history.end > 0 || history.appended > 0;
        if grew && history.other.is_none() {
            self.write_out(op, &path, &history);
        }
        for open in history.opens {
            if self.left_out.remove(&open.id).is_some() {
                let nameless = |flags| flags & O_TMPFILE == O_TMPFILE;
                let flags = open.flags.map(|f| if nameless(f) { f & !O_TMPFILE } else { f });
                self.names.order(op.entries, &mut self.lanes);
                self.ensure_open(&OpenFile { path: name.into(), flags, ..open });
            }
        }
        if let Some(mode) = history.mode {
            self.stand_in(op, Step { mode, ..Step::new(Op::OnPath, Sys::Fchmodat) }, &path);
        }
    }

    /// Gives a file that has arrived the size and the bytes that the trace's calls gave it.
    fn write_out(&mut self, op: &CallOp, path: &[u8], history: &History) {
        let History { cut, end, written, appended, .. } = *history;
        if let Some(size) = cut.filter(|&size| size > 0) {
            let resize = Step { count: size as i64, ..Step::new(Op::Resize, Sys::Other) };
            self.stand_in(op, resize, path);
        }
        let slot = self.slots.take_descriptor(&mut self.lanes);
        let open = Step { other: slot.into(), flags: O_WRONLY, ..Step::new(Op::Open, Sys::Openat) };
        self.stand_in(op, open, path);
        let placed = written.max(u64::from(end > cut.unwrap_or(0))).min(end);
        for (start, bytes, flags) in [(end - placed, placed, 0), (0, appended, RWF_APPEND)] {
            for done in (0..bytes).step_by(PIECE as usize) {
                let count = (bytes - done).min(PIECE);
                self.needs.write = self.needs.write.max(count);
                let (offset, count) = ((start + done) as i64, count as i64);
                let write = Step { slot, offset, count, ..Step::new(Op::Write, Sys::Pwritev2) };
                self.lanes.emit(Step { flags, traits: traits::POSITIONED, ..write });
            }
        }
        self.slots.give_descriptor(slot, &self.lanes);
        self.stand_in(op, Step { slot, ..Step::new(Op::Close, Sys::Close) }, &[]);
    }
}

/// The file that a call changes or names first, and its kind.
fn subject(op: &CallOp) -> Option<(FileId, FileKind)> {
    match (op.opened.or(op.write.map(|write| write.file)), op.first.named) {
        (Some(open), _) => Some((open.file, open.kind)),
        (None, Some(named)) => Some((named.file?, named.kind)),
        (None, None) => op.first.open.map(|open| (open.file, open.kind)),
    }
}
