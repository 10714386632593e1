//! Renames and links between the paths that are replayed and those that `--only` or `--ignore`
//! leave out.
//!
//! Such a call is skipped, and the outside thread stands in for it: what leaves is removed, and what comes
//! in is made as the trace has left it. For that, the names and sizes of all files are followed.
//! What a directory holds that the trace has not named by then is made before its first use.

use super::history::History;
use super::names::c_text;
use super::{Builder, Skip, subject};
use crate::{Call, FileOp, NodeKind, OUTSIDE, Op, PathArgument, PathOp, Transfer};
use foldhash::{HashMap, HashSet};
use iotape_model::constants::*;
use iotape_model::{
    Action, CallOp, Change, ChangeKind, EntryUse, FileId, FileKind, OpenFile, Sys, Text,
};
use iotape_resolve::{Content, StartingTree};
use std::collections::BTreeMap;
use std::ffi::{CStr, CString};

/// The most that one node writes.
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
    /// Takes out `directory` and the names under it; gives what follows `directory` in each, in order.
    fn take(&mut self, directory: &[u8]) -> Vec<(Vec<u8>, FileId)> {
        let inside = [directory, b"/"].concat()..[directory, b"0"].concat();
        let inside = Vec::from_iter(self.names.range(inside).map(|(name, _)| name.clone()));
        let taken =
            |name: Vec<u8>| Some((name[directory.len()..].into(), self.names.remove(&name)?));
        [directory.to_vec()].into_iter().chain(inside).filter_map(taken).collect()
    }

    /// If `name` is under a directory that came in, the directories between that are not known yet.
    fn missing_above(&self, name: &[u8]) -> Option<Vec<Vec<u8>>> {
        let ends = (1..name.len()).filter(|&at| name[at] == b'/').map(|end| &name[..end]);
        let mut below = ends.skip_while(|&directory| {
            !self.names.get(directory).is_some_and(|file| self.brought.contains(file))
        });
        below.next()?;
        Some(
            below.filter(|&directory| !self.names.contains_key(directory)).map(Vec::from).collect(),
        )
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

impl Builder<'_> {
    /// Before a call is planned, makes what it finds in a directory that came in.
    pub(super) fn complete_crossings(&mut self, op: &CallOp) {
        let is_past = self.is_past(op.start);
        let wanted = |crossings: &mut Box<Crossings>| !crossings.brought.is_empty() && !is_past;
        let Some(mut crossings) = self.crossings.take_if(wanted) else { return };
        let index = std::mem::replace(&mut self.graph.current, OUTSIDE);
        let nodes = self.graph.thread().nodes;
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
                || !self.bring_directories(op, &named.path, &mut crossings)
            {
                continue;
            }
            if let Some(file) = named.file.filter(|_| finds) {
                self.bring_in(op, &named.path, file, &mut crossings);
                crossings.names.insert(named.path.to_vec(), file);
            }
        }
        let made = self.graph.thread().nodes - nodes;
        if made > 0 {
            // The call, and any other that uses these names, waits for this node.
            let last = op.entries.iter().rev().take(made as usize);
            let changed = Vec::from_iter(last.map(|&used| EntryUse { changed: true, ..used }));
            self.names.order(&changed, &mut self.graph);
            self.graph.add(NodeKind::Wait { required: true }, op.start, op.start);
        }
        (self.graph.current, self.crossings) = (index, Some(crossings));
    }

    /// Says whether `name` is under a directory that came in, and makes the directories between.
    fn bring_directories(&mut self, op: &CallOp, name: &[u8], crossings: &mut Crossings) -> bool {
        let Some(missing) = crossings.missing_above(name) else { return false };
        for directory in missing {
            let file = arrival(crossings.arrivals.len());
            crossings.files.entry(file).or_default().other =
                Some(Content::Directory(Default::default()));
            self.bring_in(op, &directory, file, crossings);
            crossings.names.insert(directory, file);
        }
        true
    }

    /// Takes each call, whether it is issued or not, after it has been planned.
    pub(super) fn follow_crossings(&mut self, op: &CallOp) {
        if op.call.outcome.value().is_none() || self.is_past(op.start) {
            return;
        }
        let Some(mut crossings) = self.crossings.take() else { return };
        let index = std::mem::replace(&mut self.graph.current, OUTSIDE);
        self.note_file(op, &mut crossings);
        match (op.call.action(), op.first.named) {
            (Action::Remove, Some(named)) => _ = crossings.take(&named.path),
            (Action::Rename | Action::Link, _) => self.second_name(op, &mut crossings),
            _ => {}
        }
        (self.graph.current, self.crossings) = (index, Some(crossings));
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
            (FileKind::Directory, _) => {
                history.other = Some(Content::Directory(Default::default()))
            }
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
        let nodes = self.graph.thread().nodes;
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
                    // What the trace takes for a file may yet turn out to be a directory.
                    if rest.is_empty() && self.admit_path(&name).is_ok() {
                        crossings.brought.insert(file);
                    }
                    self.bring_directories(op, &name, crossings);
                    self.bring_in(op, &name, file, crossings);
                }
                crossings.names.insert(name, file);
            }
        }
        self.summary.outside_changes += u64::from(self.graph.thread().nodes > nodes);
    }

    /// Adds a node that stands for the call's change of names.
    fn stand_in(&mut self, op: &CallOp, call: Call) {
        self.names.order(op.entries, &mut self.graph);
        self.graph.call(call, op.start);
    }

    /// Where the replay has a traced path, unless it is left out.
    fn replayed_path(&self, name: &[u8]) -> Option<CString> {
        self.admit_path(name)
            .ok()
            .and_then(|()| self.settings.map.apply(name))
            .map(|path| c_text(&path))
    }

    fn take_away(&mut self, op: &CallOp, name: &[u8]) {
        if let Some(path) = self.replayed_path(name) {
            self.stand_in(
                op,
                Call { lenient: true, ..Call::own(Sys::Other, Op::at(&path, PathOp::Vanish)) },
            );
        }
    }

    fn bring_in(&mut self, op: &CallOp, name: &[u8], file: FileId, crossings: &mut Crossings) {
        let Some(path) = self.replayed_path(name) else { return };
        let history = crossings.files.get(&file).cloned().unwrap_or_default();
        let arrive = PathOp::Arrive { file: arrival(crossings.arrivals.len()) };
        let content = history.other.clone().unwrap_or(Content::File(Default::default()));
        crossings.arrivals.push(((history.cut != Some(0)).then_some(file), content));
        self.stand_in(op, Call::own(Sys::Other, Op::at(&path, arrive)));
        let grew = history.cut.is_some() || history.end > 0 || history.appended > 0;
        if grew && history.other.is_none() {
            self.write_out(op, &path, &history);
        }
        for open in history.opens {
            if self.left_out.remove(&open.id).is_some() {
                let nameless = |flags| flags & O_TMPFILE == O_TMPFILE;
                let flags = open.flags.map(|f| if nameless(f) { f & !O_TMPFILE } else { f });
                self.names.order(op.entries, &mut self.graph);
                self.ensure_open(&OpenFile { path: name.into(), flags, ..open });
            }
        }
        if let Some(mode) = history.mode {
            self.stand_in(op, Call::own(Sys::Fchmodat, Op::at(&path, PathOp::Chmod { mode })));
        }
    }

    /// Gives a file that has arrived the size and the bytes that the trace's calls gave it.
    fn write_out(&mut self, op: &CallOp, text: &CStr, history: &History) {
        let History { cut, end, written, appended, .. } = *history;
        if let Some(size) = cut.filter(|&size| size > 0) {
            self.stand_in(
                op,
                Call::own(Sys::Other, Op::at(text, PathOp::Truncate { size: size as i64 })),
            );
        }
        let file = self.slots.take_descriptor(&mut self.graph);
        let (path, open) = (
            PathArgument { text, ..PathArgument::default() },
            PathOp::Open { mode: 0, into: file },
        );
        self.stand_in(op, Call::own(Sys::Openat, Op::Path { path, flags: O_WRONLY, op: open }));
        let placed = written.max(u64::from(end > cut.unwrap_or(0))).min(end);
        for (start, bytes, flags) in [(end - placed, placed, 0), (0, appended, RWF_APPEND)] {
            for done in (0..bytes).step_by(PIECE as usize) {
                let count = (bytes - done).min(PIECE);
                self.needs.write = self.needs.write.max(count);
                let transfer =
                    Transfer { offset: Some((start + done) as i64), count, vectors: 0, flags };
                self.graph
                    .own_call(Sys::Pwritev2, Op::File { file, op: FileOp::Write { transfer } });
            }
        }
        self.slots.give_descriptor(file, &self.graph);
        self.stand_in(op, Call::own(Sys::Close, Op::File { file, op: FileOp::Close }));
    }
}
