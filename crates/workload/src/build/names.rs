//! Calls that name a path, and changes made from outside.

use super::order::{Dependencies, Shared};
use super::writer::GraphWriter;
use super::{Builder, Skip};
use crate::EdgeKind::{Data, Name};
use crate::{Call, Op, PathArgument, PathOp, Slot};
use foldhash::HashMap;
use iotape_model::constants::*;
use iotape_model::{
    Action, Bytes, CallOp, Change, ChangeKind, EntryUse, Errno, Field, FileId, FileKind, Nanos,
    OpenId, Placed, ProcessId, Sys, Text, path,
};
use std::ffi::{CStr, CString};

/// The names in directories, and each replay thread's working directory.
#[derive(Default)]
pub struct Names {
    entries: Vec<Shared>,
    /// The changes of names, by directory and in all.
    changes_in: HashMap<FileId, Dependencies>,
    changes: Dependencies,
    /// The opens of inherited files, which have looked up names that are not known.
    pub late_opens: Dependencies,
    /// By directory, the calls that failed because it was not empty.
    found_occupied: HashMap<FileId, Dependencies>,
    /// By replay thread, the directory that it is in, and for which process.
    directories: HashMap<usize, (Bytes, ProcessId)>,
    spare_texts: Vec<Vec<u8>>,
}

/// A path as the replayer is given it.
#[derive(Default)]
pub struct Spelled {
    /// The absolute path, and a zero byte.
    text: Vec<u8>,
    /// Where the part starts that the program gave, if that was relative; else 0.
    pub relative: usize,
    /// The open directory that it is relative to; without one, the working directory.
    pub directory: Option<OpenId>,
}

impl Spelled {
    pub fn text(&self) -> &CStr {
        CStr::from_bytes_until_nul(&self.text).unwrap_or_default()
    }
}

/// A text as the kernel would read it, which is up to its first zero byte.
pub fn c_text(text: &[u8]) -> CString {
    CString::new(text.split(|&byte| byte == 0).next().unwrap_or_default()).unwrap_or_default()
}

impl Names {
    /// Orders the next node by the names that it looks up or changes.
    pub fn order(&mut self, uses: &[EntryUse], graph: &mut GraphWriter) {
        for used in uses {
            let entry = self.entry(used);
            if used.changed {
                entry.changes(Name, graph);
                self.late_opens.precede(Name, graph);
                self.found_occupied
                    .get(&used.directory)
                    .inspect(|calls| calls.precede(Name, graph));
                self.changes_in.entry(used.directory).or_default().add(graph.next_node());
                self.changes.add(graph.next_node());
            } else {
                entry.uses(Name, graph);
            }
        }
    }

    fn entry(&mut self, used: &EntryUse) -> &mut Shared {
        if used.id as usize >= self.entries.len() {
            self.entries.resize_with(used.id as usize + 1, Shared::default);
        }
        &mut self.entries[used.id as usize]
    }

    pub fn after_changes_in(&self, directory: FileId, graph: &mut GraphWriter) {
        if let Some(changes) = self.changes_in.get(&directory) {
            changes.precede(Name, graph);
        }
    }

    /// For a node whose names are not known.
    pub fn after_all_changes(&self, graph: &mut GraphWriter) {
        self.changes.precede(Name, graph);
    }

    pub fn leave_directory(&mut self, index: usize) {
        self.directories.remove(&index);
    }

    /// After a `chdir`, the same path may be another directory than the one that a replay thread is in.
    pub fn others_leave(&mut self, moved: Option<usize>, process: ProcessId) {
        self.directories.retain(|&other, (_, owner)| Some(other) == moved || *owner != process);
    }

    pub fn forget(&mut self, file: FileId) {
        self.changes_in.remove(&file);
        self.found_occupied.remove(&file);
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

impl Builder<'_> {
    /// Chooses how the first or second path of a call is given, and opens or enters its directory.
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
        let placed = self.settings.map.place(resolved);
        let plain =
            path::components(base).chain(path::components(given)).eq(path::components(resolved));
        let detour = self.settings.map.is_empty()
            && subject.named.is_some_and(|named| {
                // Such a spelling would start from another root in the replay.
                let starts_elsewhere = given.starts_with(b"/") && *named.base != *b"/";
                named.via.is_none() && !named.confined && !starts_elsewhere
            })
            && !given.contains(&0)
            && if self.settings.in_place { !changes } else { op.call.outcome.failed() };
        if placed != Placed::Same || !(plain || detour) {
            let moved = if let Placed::Moved(moved) = &placed { moved } else { resolved };
            spelled.text.extend_from_slice(moved);
            if given.ends_with(b"/") {
                spelled.text.push(b'/');
            }
            spelled.text.push(0);
            return spelled;
        }
        spelled.text.extend_from_slice(base);
        if !base.is_empty() && !base.ends_with(b"/") {
            spelled.text.push(b'/');
        }
        let relative = spelled.text.len();
        spelled.text.extend_from_slice(given);
        spelled.text.push(0);
        match (subject.open, subject.named) {
            _ if base.is_empty()
                || self.settings.map.apply(base).is_some_and(|to| *to != *base) => {}
            (Some(directory), _) if self.opens.contains_key(&directory.id) => {
                (spelled.relative, spelled.directory) = (relative, Some(directory.id));
            }
            (None, Some(named))
                if !second
                    || op.first.named.is_none_or(|first| {
                        first.base == named.base || op.first.open.is_some()
                    }) =>
            {
                self.enter_directory(&named.base, op);
                spelled.relative = relative;
            }
            _ => {}
        }
        spelled
    }

    fn enter_directory(&mut self, directory: &Bytes, op: &CallOp) {
        let wanted = (directory.clone(), op.thread.process);
        if self.names.directories.get(&self.graph.current) == Some(&wanted) {
            return;
        }
        self.names.directories.insert(self.graph.current, wanted);
        op.entries.iter().for_each(|used| self.names.entry(used).uses(Name, &mut self.graph));
        self.graph.own_call(Sys::Chdir, Op::at(&c_text(directory), PathOp::Chdir));
    }

    /// The next node uses the directory that `path` is relative to.
    fn argument<'p>(&mut self, path: &'p Spelled) -> PathArgument<'p> {
        let base = path.directory.map_or(Slot::NONE, |directory| self.use_open(directory));
        PathArgument { text: path.text(), relative: path.relative, base }
    }

    /// Adds a call on a path, or on a descriptor where the call has both forms.
    pub(super) fn on_path(&mut self, op: &CallOp) -> Result<(), Skip> {
        let (call, action) = (op.call, op.call.action());
        let (mut node, mut flags) = (self.begin(op), path_flags(op));
        let via = op.first.named.and_then(|named| named.via);
        let via = via.filter(|via| self.opens.contains_key(via) && !changes_name(action));
        if via.is_some() && action == Action::Utimes {
            // The descriptor may be one that only stands for its file.
            flags |= AT_EMPTY_PATH;
        }
        self.keep_open(op.displaced);
        let mut first = Spelled::default();
        match (op.first.named, op.first.open) {
            _ if via.is_some() => first.directory = via,
            (Some(named), _) => first = self.spell(op, false, &named.path, changes(action)),
            (None, Some(file)) => {
                self.ensure_open(file);
                first.directory = Some(file.id);
            }
            (None, None) => {}
        }
        let second = op.second.named.filter(|_| matches!(action, Action::Link | Action::Rename));
        let second =
            second.map(|named| self.spell(op, true, &named.path, true)).unwrap_or_default();
        let (path, to) = (self.argument(&first), self.argument(&second));
        self.names.order(op.entries, &mut self.graph);
        self.order_by_file(op);
        let text =
            call.text(if action == Action::Symlink { Text::Target } else { Text::Attribute });
        let text = text.map(|text| c_text(&self.link_target(action, text)));
        let text = text.as_deref().unwrap_or_default();
        // File systems differ in whether they know the system's attributes at all.
        node.lenient |= action == Action::GetAttribute && !text.to_bytes().starts_with(b"user.");
        let path_op = path_op(op, text, to);
        self.needs.pipes |= matches!(path_op, PathOp::Mknod { mode } if mode & S_IFMT == S_IFIFO);
        self.graph.call(Call { op: Op::Path { path, flags, op: path_op }, ..node }, op.finish);
        if action == Action::Chdir {
            self.names.leave_directory(self.graph.current);
            let entered = op.first.named.filter(|_| !call.outcome.failed());
            let entered = entered.map(|named| (named.path.clone(), op.thread.process));
            self.names.directories.extend(entered.map(|directory| (self.graph.current, directory)));
            self.names.others_leave(Some(self.graph.current), op.thread.process);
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
            true => match self.settings.map.place(&path::absolute(b"/", text)) {
                Placed::Moved(moved) => moved.into_owned().into(),
                _ => text.into(),
            },
            false => text.into(),
        }
    }

    fn order_by_file(&mut self, op: &CallOp) {
        let action = op.call.action();
        if matches!(action, Action::Remove | Action::Rename)
            && let Some(directory) = op.second.named.or(op.first.named).and_then(|named| named.file)
        {
            // Whether a directory can be removed or replaced depends on all names in it.
            self.names.after_changes_in(directory, &mut self.graph);
            if matches!(op.call.outcome.errno(), Some(Errno::ENOTEMPTY | Errno::EEXIST)) {
                self.names.found_occupied.entry(directory).or_default().add(self.graph.next_node());
            }
        }
        let is_directory = |named: Option<&iotape_model::Named>| {
            named.is_some_and(|named| named.kind == FileKind::Directory)
        };
        let moves_directory = matches!(action, Action::Remove | Action::Rename)
            && (is_directory(op.first.named)
                || is_directory(op.second.named)
                || op.call.sys == Sys::Rmdir);
        let file = op.first.named.map_or(op.first.open.map(|open| open.file), |named| named.file);
        let Some(file) = file else { return };
        let graph = &mut self.graph;
        match action {
            Action::Truncate => {
                let size = op.call.unsigned(Field::Count).filter(|_| !op.call.outcome.failed());
                let contents = self.contents.entry(file).or_default();
                contents.resize(size, (op.start, op.finish), graph);
            }
            Action::Chmod | Action::SetAttribute | Action::RemoveAttribute => {
                self.contents.entry(file).or_default().whole.changes(Data, graph);
            }
            Action::Remove if moves_directory => {
                self.contents.entry(file).or_default().whole.changes(Data, graph);
            }
            Action::Access | Action::GetAttribute | Action::ListAttributes => {
                self.contents.entry(file).or_default().whole.uses(Data, graph);
            }
            _ => {}
        }
    }

    pub(super) fn outside_change(&mut self, change: &Change, time: Nanos) {
        let admitted = match &change.through {
            Some(file) => self.admit_write(file),
            None => self.admit_path(&change.path),
        };
        if admitted.is_err() {
            return;
        }
        change.through.iter().for_each(|file| self.ensure_open(file));
        self.summary.outside_changes += u64::from(!change.corrects_guess);
        self.keep_open(&change.displaced);
        self.names.order(&change.entries, &mut self.graph);
        let op = match change.kind {
            ChangeKind::Made => PathOp::Arrive { file: change.file },
            ChangeKind::Removed => PathOp::Vanish,
            ChangeKind::Resized(size) => {
                let contents = self.contents.entry(change.file).or_default();
                contents.resize(Some(size), (time, time), &mut self.graph);
                PathOp::Truncate { size: size as i64 }
            }
        };
        if let Some(file) = &change.through {
            let path = PathArgument { base: self.use_open(file.id), ..PathArgument::default() };
            return self.graph.own_call(Sys::Ftruncate, Op::Path { path, flags: 0, op });
        }
        let path = c_text(&self.settings.map.apply(&change.path).unwrap_or_default());
        self.graph.own_call(Sys::Other, Op::at(&path, op));
    }
}

/// The flags of a call on a path, with those that its name stands for.
fn path_flags(op: &CallOp) -> i64 {
    let given = op.call.get(Field::Flags).unwrap_or(0);
    match op.call.sys {
        Sys::Lstat | Sys::Lstat64 | Sys::Lgetxattr | Sys::Llistxattr | Sys::Lremovexattr => {
            AT_SYMLINK_NOFOLLOW
        }
        Sys::Lsetxattr => AT_SYMLINK_NOFOLLOW | given & (XATTR_CREATE | XATTR_REPLACE),
        Sys::Rmdir => AT_REMOVEDIR,
        _ => given,
    }
}

/// What a call on a path does, given its link target or attribute name, and its second path.
fn path_op<'a>(op: &CallOp, text: &'a CStr, to: PathArgument<'a>) -> PathOp<'a> {
    let (count, mode) = (op.call.get(Field::Count), op.call.get(Field::Mode));
    match op.call.action() {
        Action::Stat => PathOp::Stat { mask: mode.unwrap_or(STATX_BASIC_STATS) },
        Action::Statfs => PathOp::Statfs,
        Action::Access => PathOp::Access { mode: mode.unwrap_or(F_OK) },
        Action::Readlink => PathOp::Readlink { size: count.unwrap_or(4096).min(1 << 16) },
        Action::Utimes => PathOp::Utimes,
        Action::Chmod => PathOp::Chmod { mode: mode.unwrap_or(0o644) & 0o1777 },
        Action::Truncate => PathOp::Truncate { size: count.unwrap_or(0) },
        Action::Chdir => PathOp::Chdir,
        Action::Mkdir => PathOp::Mkdir { mode: creation_mode(op, 0o777) },
        Action::Bind => PathOp::Mknod { mode: S_IFSOCK | creation_mode(op, 0o777) },
        Action::Mknod => {
            let kind =
                mode.map(|mode| mode & S_IFMT).filter(|kind| matches!(*kind, S_IFIFO | S_IFSOCK));
            PathOp::Mknod { mode: kind.unwrap_or(S_IFREG) | creation_mode(op, 0o666) }
        }
        Action::Symlink => PathOp::Symlink { target: text },
        Action::Remove => PathOp::Remove,
        Action::Rename => PathOp::Rename { to },
        Action::Link => PathOp::Link { to },
        _ => PathOp::Xattr { name: text, size: count.unwrap_or(0).clamp(0, 1 << 16) },
    }
}

/// Whether the call acts on the name itself, so that a descriptor cannot stand in for it.
fn changes_name(action: Action) -> bool {
    use Action::*;
    matches!(action, Mkdir | Mknod | Bind | Remove | Symlink | Rename)
}
