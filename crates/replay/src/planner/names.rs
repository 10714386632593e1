//! Calls that name a path, and changes made from outside.

use super::Planner;
use super::lanes::Lanes;
use super::order::{Marks, Shared};
use crate::plan::{Op, Step, traits};
use crate::report::Skip;
use foldhash::HashMap;
use iotape_model::constants::*;
use iotape_model::{
    Action, Bytes, CallOp, Change, ChangeKind, EntryUse, Field, FileId, FileKind, Nanos, OpenId,
    Placed, ProcessId, Sys, Text, path,
};

/// The names in folders, and each lane's working folder.
#[derive(Default)]
pub struct Names {
    entries: Vec<Shared>,
    /// The changes of names, by folder and in all.
    changes_in: HashMap<FileId, Marks>,
    changes: Marks,
    /// By lane, the folder that it is in, and for which process.
    folders: HashMap<usize, (Bytes, ProcessId)>,
    spare_texts: Vec<Vec<u8>>,
}

/// A path as the replayer is given it.
#[derive(Default)]
pub struct Spelled {
    /// The absolute path.
    pub text: Vec<u8>,
    /// Where the part starts that the program gave, if that was relative; else 0.
    pub relative: i64,
    /// The open folder that it is relative to; without one, the working folder.
    pub folder: Option<OpenId>,
    pub slot: u32,
}

impl Names {
    /// Orders the next step by the names that it looks up or changes.
    pub fn order(&mut self, uses: &[EntryUse], lanes: &mut Lanes) {
        for used in uses {
            let entry = self.entry(used);
            if used.changed {
                entry.changes(lanes);
                self.changes_in.entry(used.folder).or_default().add(lanes.mark());
                self.changes.add(lanes.mark());
            } else {
                entry.uses(lanes);
            }
        }
    }

    fn entry(&mut self, used: &EntryUse) -> &mut Shared {
        if used.id as usize >= self.entries.len() {
            self.entries.resize_with(used.id as usize + 1, Shared::default);
        }
        &mut self.entries[used.id as usize]
    }

    pub fn after_changes_in(&self, folder: FileId, lanes: &mut Lanes) {
        if let Some(changes) = self.changes_in.get(&folder) {
            changes.precede(lanes);
        }
    }

    /// For a step whose names are not known.
    pub fn after_all_changes(&self, lanes: &mut Lanes) {
        self.changes.precede(lanes);
    }

    pub fn leave_folder(&mut self, lane: usize) {
        self.folders.remove(&lane);
    }

    /// After a `chdir`, the same path may be another folder than the one that a lane is in.
    pub fn others_leave(&mut self, moved: Option<usize>, process: ProcessId) {
        self.folders.retain(|&other, (_, owner)| Some(other) == moved || *owner != process);
    }

    pub fn forget(&mut self, file: FileId) {
        self.changes_in.remove(&file);
    }

    pub fn recycle(&mut self, mut spelled: Spelled) {
        if spelled.text.capacity() > 0 {
            spelled.text.clear();
            self.spare_texts.push(spelled.text);
        }
    }
}

/// Whether a call of this kind changes the file that it names, or the name.
pub fn changes(action: Action) -> bool {
    use Action::*;
    matches!(
        action,
        Truncate
            | SetAttribute
            | RemoveAttribute
            | Chmod
            | Utimes
            | Mkdir
            | Mknod
            | Bind
            | Remove
            | Link
            | Symlink
            | Rename
    )
}

/// The permissions of a new file: without set-id bits, and with the thread's mask applied.
pub fn creation_mode(op: &CallOp, usual: i64) -> i64 {
    op.call.get(Field::Mode).unwrap_or(usual) & 0o1777 & !i64::from(op.thread.umask.unwrap_or(0o22))
}

impl Planner<'_> {
    /// Chooses how the first or second path of a call is given, and opens or enters its folder.
    ///
    /// The program's own spelling costs the same lookups, so it is kept where it plainly leads to
    /// `resolved`, and where its detours may be why the call failed.
    pub(super) fn spell(
        &mut self,
        op: &CallOp,
        second: bool,
        resolved: &[u8],
        changes: bool,
    ) -> Spelled {
        let (subject, key) = if second { (op.second, Text::Path2) } else { (op.first, Text::Path) };
        let mut spelled = Spelled {
            text: self.names.spare_texts.pop().unwrap_or_default(),
            ..Spelled::default()
        };
        let given = op.call.text(key).map_or(resolved, |given| given);
        let base = subject.named.map_or(&b"/"[..], |named| &named.base);
        let base = if given.starts_with(b"/") { &[] } else { base };
        let placed = self.options.map.place(resolved);
        let plain =
            path::components(base).chain(path::components(given)).eq(path::components(resolved));
        let detour = self.options.map.is_empty()
            && subject.named.is_some_and(|named| named.via.is_none())
            && !given.contains(&0)
            && if self.in_place() { !changes } else { op.call.outcome.failed() };
        if placed != Placed::Same || !(plain || detour) {
            let moved = if let Placed::Moved(moved) = &placed { moved } else { resolved };
            spelled.text.extend_from_slice(moved);
            if given.ends_with(b"/") {
                spelled.text.push(b'/');
            }
            return spelled;
        }
        spelled.text.extend_from_slice(base);
        if !base.is_empty() && !base.ends_with(b"/") {
            spelled.text.push(b'/');
        }
        let relative = spelled.text.len() as i64;
        spelled.text.extend_from_slice(given);
        match (subject.open, subject.named) {
            _ if base.is_empty() || self.options.map.apply(base).is_some_and(|to| *to != *base) => {
            }
            (Some(folder), _) if self.opens.contains_key(&folder.id) => {
                (spelled.relative, spelled.folder) = (relative, Some(folder.id));
            }
            (None, Some(named))
                if !second
                    || op.first.named.is_none_or(|first| {
                        first.base == named.base || op.first.open.is_some()
                    }) =>
            {
                self.enter_folder(&named.base, op);
                spelled.relative = relative;
            }
            _ => {}
        }
        spelled
    }

    fn enter_folder(&mut self, folder: &Bytes, op: &CallOp) {
        let wanted = (folder.clone(), op.thread.process);
        if self.names.folders.get(&self.lanes.current) == Some(&wanted) {
            return;
        }
        self.names.folders.insert(self.lanes.current, wanted);
        op.entries.iter().for_each(|used| self.names.entry(used).uses(&mut self.lanes));
        self.lanes.emit_with(Step::new(Op::OnPath, Sys::Chdir), [folder, &[]]);
    }

    /// The next step uses the folder that `path` is relative to.
    pub(super) fn use_folder(&mut self, path: &mut Spelled) {
        path.slot = path.folder.map_or(0, |folder| self.use_open(folder));
    }

    /// Plans a call on a path, or on a descriptor where the call has both forms.
    pub(super) fn on_path(&mut self, op: &CallOp) -> Result<(), Skip> {
        let (call, action) = (op.call, op.call.action());
        let mut step = self.begin(op, Op::OnPath);
        self.path_arguments(op, &mut step);
        let via = op.first.named.and_then(|named| named.via);
        let via = via.filter(|via| self.opens.contains_key(via) && !changes_name(action));
        if via.is_some() && action == Action::Utimes {
            // The descriptor may be one that only stands for its file.
            step.flags |= AT_EMPTY_PATH;
        }
        let mut first = Spelled::default();
        match (op.first.named, op.first.open) {
            _ if via.is_some() => first.folder = via,
            (Some(named), _) => first = self.spell(op, false, &named.path, changes(action)),
            (None, Some(file)) => {
                self.ensure_open(file);
                first.folder = Some(file.id);
            }
            (None, None) => {}
        }
        let second = op.second.named.filter(|_| matches!(action, Action::Link | Action::Rename));
        let mut second =
            second.map(|named| self.spell(op, true, &named.path, true)).unwrap_or_default();
        self.use_folder(&mut first);
        self.use_folder(&mut second);
        (step.slot, step.relative) = (first.slot, first.relative);
        (step.other, step.relative2) = (second.slot.into(), second.relative);
        self.names.order(op.entries, &mut self.lanes);
        self.order_by_file(op);
        let text =
            call.text(if action == Action::Symlink { Text::Target } else { Text::Attribute });
        let text = text.map(|text| self.link_target(action, text));
        self.end(step, [&first.text, text.as_deref().unwrap_or(&second.text)], op.finish);
        if action == Action::Chdir {
            self.names.leave_folder(self.lanes.current);
            let entered = op.first.named.filter(|_| !call.outcome.failed());
            let entered = entered.map(|named| (named.path.clone(), op.thread.process));
            self.names.folders.extend(entered.map(|folder| (self.lanes.current, folder)));
            self.names.others_leave(Some(self.lanes.current), op.thread.process);
        }
        self.names.recycle(first);
        self.names.recycle(second);
        Ok(())
    }

    /// An absolute link is moved with the file that it leads to.
    pub(super) fn link_target<'t>(
        &self,
        action: Action,
        text: &'t [u8],
    ) -> std::borrow::Cow<'t, [u8]> {
        match action == Action::Symlink && text.starts_with(b"/") {
            true => match self.options.map.place(&path::absolute(b"/", text)) {
                Placed::Moved(moved) => moved.into_owned().into(),
                _ => text.into(),
            },
            false => text.into(),
        }
    }

    fn path_arguments(&mut self, op: &CallOp, step: &mut Step) {
        let call = op.call;
        step.flags = match call.sys {
            Sys::Lstat | Sys::Lstat64 | Sys::Lgetxattr | Sys::Llistxattr | Sys::Lremovexattr => {
                AT_SYMLINK_NOFOLLOW
            }
            Sys::Lsetxattr => AT_SYMLINK_NOFOLLOW | call.get(Field::Flags).unwrap_or(0) & 3,
            Sys::Rmdir => AT_REMOVEDIR,
            _ => call.get(Field::Flags).unwrap_or(0),
        };
        let count = call.get(Field::Count);
        let kind = call.get(Field::Mode).unwrap_or(0) & S_IFMT;
        match call.action() {
            Action::Truncate => step.count = count.unwrap_or(0),
            Action::Readlink => step.count = count.unwrap_or(4096).min(1 << 16),
            Action::GetAttribute | Action::ListAttributes | Action::SetAttribute => {
                step.count = count.unwrap_or(0).clamp(0, 1 << 16);
            }
            Action::Stat => step.mode = call.get(Field::Mode).unwrap_or(STATX_BASIC_STATS),
            Action::Access => step.mode = call.get(Field::Mode).unwrap_or(F_OK),
            Action::Chmod => step.mode = call.get(Field::Mode).unwrap_or(0o644) & 0o1777,
            Action::Mkdir => step.mode = creation_mode(op, 0o777),
            Action::Bind => step.mode = S_IFSOCK | creation_mode(op, 0o777),
            Action::Mknod => {
                self.needs.pipes |= kind == S_IFIFO;
                let kind = if matches!(kind, S_IFIFO | S_IFSOCK) { kind } else { S_IFREG };
                step.mode = kind | creation_mode(op, 0o666);
            }
            _ => {}
        }
        // File systems differ in whether they know the system's attributes at all.
        if call.action() == Action::GetAttribute
            && call.text(Text::Attribute).is_some_and(|name| !name.starts_with(b"user."))
        {
            step.traits |= traits::LENIENT;
        }
    }

    fn order_by_file(&mut self, op: &CallOp) {
        let action = op.call.action();
        let is_folder = |named: Option<&iotape_model::Named>| {
            named.is_some_and(|named| named.kind == FileKind::Folder)
        };
        let moves_folder = matches!(action, Action::Remove | Action::Rename)
            && (is_folder(op.first.named)
                || is_folder(op.second.named)
                || op.call.sys == Sys::Rmdir);
        let file = op.first.named.map_or(op.first.open.map(|open| open.file), |named| named.file);
        let Some(file) = file else { return };
        let lanes = &mut self.lanes;
        match action {
            Action::Truncate => {
                let size = op.call.unsigned(Field::Count).filter(|_| !op.call.outcome.failed());
                let contents = self.contents.entry(file).or_default();
                contents.resize(size, (op.start, op.finish), &mut self.lenient, lanes);
            }
            Action::Chmod | Action::SetAttribute | Action::RemoveAttribute => {
                self.contents.entry(file).or_default().whole.changes(lanes);
            }
            Action::Remove if moves_folder => {
                self.contents.entry(file).or_default().whole.changes(lanes);
            }
            Action::Access | Action::GetAttribute | Action::ListAttributes => {
                self.contents.entry(file).or_default().whole.uses(lanes);
            }
            _ => {}
        }
    }

    pub(super) fn outside_change(&mut self, change: &Change, time: Nanos) {
        if self.admit_path(&change.path).is_err() {
            return;
        }
        self.report.outside_changes += 1;
        self.names.order(&change.entries, &mut self.lanes);
        let mut step = Step::new(Op::Arrive, Sys::Other);
        match change.kind {
            ChangeKind::Made => step.other = change.file.0 as i64,
            ChangeKind::Removed => step.op = Op::Vanish,
            ChangeKind::Resized(size) => {
                (step.op, step.count) = (Op::Resize, size as i64);
                let contents = self.contents.entry(change.file).or_default();
                contents.resize(Some(size), (time, time), &mut self.lenient, &mut self.lanes);
            }
        }
        let path = self.options.map.apply(&change.path).unwrap_or_default();
        self.lanes.emit_with(step, [&path, &[]]);
    }
}

/// Whether the call acts on the name itself, so that a descriptor cannot stand in for it.
fn changes_name(action: Action) -> bool {
    use Action::*;
    matches!(action, Mkdir | Mknod | Bind | Remove | Symlink | Rename)
}
