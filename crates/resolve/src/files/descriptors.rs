//! Finds the open file behind a descriptor, and follows the calls that make and copy descriptors.

use super::opens::{Open, OpenKey};
use super::table::Slot;
use super::{Acted, Files, TaskKey};
use crate::Alteration;
use crate::kinds::{self, KernelName};
use crate::names::{self, Birth, NodeKey};
use iotape_model::constants::*;
use iotape_model::{
    Action, Bytes, Call, Errno, Field, Fields, FileKind, OpenFile, OpenId, Sys, Text,
};

/// The flags that `F_SETFL` can change.
const STATUS_FLAGS: i64 = O_APPEND | O_NONBLOCK | O_DIRECT | O_NOATIME | FASYNC;

/// Where a call keeps what it has on one of its two files.
pub struct Side {
    pub fd: Field,
    pub path: Text,
    pub fd_path: Text,
    pub offset: Field,
    pub inode: Field,
    pub size: Field,
    pub position: Field,
}

pub const FIRST: Side = Side {
    fd: Field::Fd,
    path: Text::Path,
    fd_path: Text::FdPath,
    offset: Field::Offset,
    inode: Field::Inode,
    size: Field::Size,
    position: Field::Position,
};

pub const SECOND: Side = Side {
    fd: Field::Fd2,
    path: Text::Path2,
    fd_path: Text::Fd2Path,
    offset: Field::Offset2,
    inode: Field::Inode2,
    size: Field::Size2,
    position: Field::Position2,
};

impl Side {
    /// The attributes of this side's descriptor, under the first side's keys.
    fn attributes(&self, call: &Call) -> Fields {
        if call.text(self.path).is_some_and(|path| !path.is_empty()) {
            return Fields::default();
        }
        if self.fd == Field::Fd {
            return call.fields.clone();
        }
        let mut attributes = Fields::default();
        for (from, to) in [
            (Field::Device2, Field::Device),
            (Field::Inode2, Field::Inode),
            (Field::FileMode2, Field::FileMode),
            (Field::Size2, Field::Size),
            (Field::Position2, Field::Position),
        ] {
            call.get(from).into_iter().for_each(|value| attributes.set(to, value));
        }
        attributes
    }
}

impl Files {
    /// The open file behind one of the call's descriptors.
    #[inline(always)]
    pub(super) fn descriptor(
        &mut self,
        task: TaskKey,
        call: &Call,
        side: &Side,
    ) -> Option<OpenKey> {
        let fd = call.get(side.fd)? as i32;
        let slot = self.tasks.tables[self.tasks[task].table].value.slots.get(fd);
        if let Some(slot) = slot
            && call.texts().is_empty()
        {
            let open = &self.opens[slot.open];
            let known = open.file.inode.map(|(_, inode)| inode as i64);
            if call.get(side.inode).is_none_or(|inode| known == Some(inode)) {
                return Some(slot.open);
            }
        }
        self.examine(task, call, side, fd, slot.copied())
    }

    /// The same, where the call says something about the descriptor that may be news.
    fn examine(
        &mut self,
        task: TaskKey,
        call: &Call,
        side: &Side,
        fd: i32,
        slot: Option<Slot>,
    ) -> Option<OpenKey> {
        let name = call.text(side.fd_path);
        if fd < 0 || slot.is_none() && call.outcome.errno() == Some(Errno::EBADF) {
            return None;
        }
        let on_itself = call.text(side.path).is_none_or(|path| path.is_empty());
        // A layered file system gives `stat` other numbers than it has inside the kernel.
        let inode = call.get(side.inode).filter(|_| on_itself && call.action() != Action::Stat);
        if let Some(slot) = slot
            && self.is_same(slot.open, name, inode)
        {
            if inode.is_some() && self.opens[slot.open].file.inode.is_none() {
                self.describe(slot.open, &side.attributes(call), true);
            }
            return Some(slot.open);
        }
        let mut attributes = side.attributes(call);
        if call.action() == Action::Stat {
            attributes.remove(Field::Inode);
        }
        let open = self.inherit(Some(fd), name, &attributes);
        let moment = self.names.moment;
        match slot {
            // The number went to another file while the call was under way.
            Some(slot) if slot.since > moment.start && slot.maker != moment.thread => {
                self.opens.let_go(open);
            }
            _ => self.place(task, fd, open, slot.is_some_and(|slot| slot.close_on_exec)),
        }
        Some(open)
    }

    fn is_same(&mut self, key: OpenKey, name: Option<&Bytes>, inode: Option<i64>) -> bool {
        let open = &self.opens[key];
        if let (Some((_, known)), Some(inode)) = (open.file.inode, inode) {
            return known == inode as u64
                && (name.is_none() || open.file.kind != FileKind::Unknown);
        }
        let Some(name) = name.filter(|&name| *name != open.file.path) else { return true };
        let has_path = open.file.path.starts_with(b"/");
        match KernelName::parse(name) {
            KernelName::Label(_) => !has_path && open.file.kind != FileKind::Unknown,
            KernelName::Deleted(_) => has_path || open.file.kind == FileKind::Anonymous,
            // What the trace opened may have been renamed, or reached through a link.
            KernelName::Path(path) => {
                has_path && (!open.file.inherited || *self.names.path_of(open.node) == *path)
            }
        }
    }

    /// A new open file, with one hold on it.
    pub(super) fn open(
        &mut self,
        node: NodeKey,
        path: Bytes,
        flags: Option<i64>,
        inherited: bool,
    ) -> OpenKey {
        let known = &mut self.names.nodes[node];
        let (file, kind, opened) = (known.id, known.shown_kind(), self.names.moment.finish);
        let file = OpenFile {
            id: OpenId(0),
            file,
            path,
            kind,
            flags,
            inode: None,
            inherited,
            unlinked: false,
            opened,
            code: 0..0,
        };
        let open = Open::new(file, node);
        known.writers += u32::from(open.writer);
        self.opens.add(open)
    }

    /// Takes in attributes of an open file; `inside` if they have the kernel's own inode number.
    pub(super) fn describe(&mut self, key: OpenKey, attributes: &Fields, inside: bool) {
        let node = self.names.live(self.opens[key].node);
        let open = &mut self.opens[key];
        if let Some(kind) = kinds::from_attributes(attributes) {
            let known = &mut self.names.nodes[node];
            // A file on storage is of no use without its path.
            if known.kind != FileKind::Unknown || !kind.is_storage() {
                known.settle(kind);
            }
            open.described = true;
        }
        if inside {
            open.file.inode = open.file.inode.or(names::inode(attributes));
        }
        open.file.flags = open.file.flags.or(attributes.get(Field::OpenFlags));
        if let Some(position) = attributes.get(Field::Position).filter(|_| !open.position_known) {
            open.seek(position.max(0) as u64);
        }
        self.names.saw_attributes(node, attributes);
        self.refresh(key);
    }

    /// Brings an open file's kind up to what is known of its file.
    pub(super) fn refresh(&mut self, key: OpenKey) {
        let open = &mut self.opens[key];
        open.file.kind = self.names.nodes[self.names.live(open.node)].shown_kind();
    }

    pub(super) fn list_as_altered(&mut self, key: OpenKey, how: Alteration) {
        let open = &self.opens[key];
        if open.file.kind.is_storage() && !open.file.unlinked {
            for path in std::iter::once(&open.file.path).chain(&open.spelled) {
                self.names.may_alter(path, how);
            }
        }
    }

    /// Puts `open`, with its hold, at a number that the call chose.
    pub(super) fn place(&mut self, task: TaskKey, fd: i32, open: OpenKey, close_on_exec: bool) {
        let slot = self.slot(open, close_on_exec);
        self.tasks.table(task).install(fd, slot, None, &mut self.opens);
    }

    /// Puts `open`, with its hold, at a number that the kernel found free.
    pub(super) fn install(&mut self, task: TaskKey, fd: i64, open: OpenKey, close_on_exec: bool) {
        let slot = self.slot(open, close_on_exec);
        let table = self.tasks[task].table;
        let table = &mut self.tasks.tables[table];
        let racing = (table.users > 1).then_some(self.names.moment);
        table.value.install(fd as i32, slot, racing, &mut self.opens);
    }

    fn slot(&self, open: OpenKey, close_on_exec: bool) -> Slot {
        let moment = self.names.moment;
        Slot { open, close_on_exec, since: moment.finish, maker: moment.thread }
    }

    pub(super) fn close(&mut self, task: TaskKey, call: &Call) -> Option<OpenKey> {
        let (fd, moment) = (call.get(Field::Fd)? as i32, self.names.moment);
        if call.outcome.errno() == Some(Errno::EBADF) {
            // Unless another thread has just been given the number, an unseen call closed it.
            let stale = |slot: &Slot| slot.since < moment.start || slot.maker == moment.thread;
            self.tasks.table(task).close_where(fd..=fd, stale, &mut self.opens);
            return None;
        }
        let open = self.tasks.table(task).close(fd, &moment).or_else(|| {
            (fd >= 0 && !call.outcome.failed())
                .then(|| self.inherit(Some(fd), call.text(Text::FdPath), &call.fields))
        })?;
        self.opens.let_go(open);
        Some(open)
    }

    pub(super) fn close_range(&mut self, task: TaskKey, call: &Call) {
        let bound = |field| call.get(field).map(|fd| (fd as u32).min(i32::MAX as u32) as i32);
        let (Some(first), Some(last)) = (bound(Field::Fd), bound(Field::Value)) else { return };
        if call.outcome.failed() || first > last {
            return;
        }
        if call.has_flag(CLOSE_RANGE_UNSHARE) {
            self.unshare(task, CLONE_FILES);
        }
        let table = self.tasks.table(task);
        if call.has_flag(CLOSE_RANGE_CLOEXEC) {
            for fd in table.slots.numbers(first..=last) {
                table.slots.get_mut(fd).into_iter().for_each(|slot| slot.close_on_exec = true);
            }
        } else {
            table.close_where(first..=last, |_| true, &mut self.opens);
        }
    }

    pub(super) fn dup(&mut self, task: TaskKey, call: &Call, acted: &mut Acted) {
        let (Some(open), Some(new)) = (acted.first, call.outcome.value()) else { return };
        if call.get(Field::Fd) == Some(new) {
            return;
        }
        self.opens.hold(open);
        if call.sys == Sys::Dup {
            return self.install(task, new, open, false);
        }
        acted.second = self.tasks.table(task).slots.get(new as i32).map(|slot| slot.open);
        self.place(task, new as i32, open, call.has_flag(O_CLOEXEC));
    }

    /// Takes an `fcntl` or an `ioctl`.
    pub(super) fn control(&mut self, task: TaskKey, call: &Call, acted: &Acted) {
        let (Some(open), Some(result)) = (acted.first, call.outcome.value()) else { return };
        let (Some(fd), Some(command)) = (call.fd(Field::Fd), call.get(Field::Command)) else {
            return;
        };
        let argument = call.get(Field::Value).unwrap_or(0);
        let is_stream = matches!(self.opens[open].file.kind, FileKind::Pipe | FileKind::Socket);
        let flags = &mut self.opens[open].file.flags;
        let close_on_exec = match (call.action(), command) {
            (Action::Fcntl, F_DUPFD | F_DUPFD_CLOEXEC) => {
                self.opens.hold(open);
                return self.install(task, result, open, command == F_DUPFD_CLOEXEC);
            }
            (Action::Fcntl, F_GETFL) => return *flags = flags.or(Some(result)),
            (Action::Fcntl, F_SETFL) => {
                return *flags = flags.map(|flags| flags & !STATUS_FLAGS | argument & STATUS_FLAGS);
            }
            (Action::Ioctl, FIONBIO) if is_stream => {
                let bit = if argument == 0 { 0 } else { O_NONBLOCK };
                return *flags = flags.map(|flags| flags & !O_NONBLOCK | bit);
            }
            (Action::Fcntl, F_SETFD) => argument & FD_CLOEXEC != 0,
            (Action::Ioctl, FIOCLEX | FIONCLEX) => command == FIOCLEX,
            (Action::Ioctl, TCGETS | TIOCGWINSZ) => {
                self.names.nodes[self.opens[open].node].settle(FileKind::Terminal);
                return self.refresh(open);
            }
            _ => return,
        };
        if let Some(slot) = self.tasks.table(task).slots.get_mut(fd.0) {
            slot.close_on_exec = close_on_exec;
        }
    }

    /// Takes a call that makes a pipe, a socket or another thing without a path.
    pub(super) fn make_nameless(&mut self, task: TaskKey, call: &Call, acted: &mut Acted) {
        let Some(result) = call.new_descriptor() else { return };
        let kind = match call.action() {
            Action::Pipe => FileKind::Pipe,
            Action::Socket => FileKind::Socket,
            _ => FileKind::Anonymous,
        };
        let close_on_exec = match call.sys {
            Sys::PidfdOpen | Sys::IoUringSetup | Sys::MqOpen | Sys::Bpf | Sys::Seccomp => true,
            Sys::LandlockCreateRuleset => true,
            Sys::MemfdCreate => call.has_flag(MFD_CLOEXEC),
            _ => call.has_flag(O_CLOEXEC),
        };
        let node = self.names.nameless(Birth::Made, kind);
        let ends: &[(Field, i64)] = match call.sys {
            Sys::Pipe | Sys::Pipe2 => &[(Field::NewFd, O_RDONLY), (Field::NewFd2, O_WRONLY)],
            Sys::Socketpair => &[(Field::NewFd, O_RDWR), (Field::NewFd2, O_RDWR)],
            _ => &[(Field::NewFd, O_RDWR)],
        };
        let nonblocking = kind != FileKind::Anonymous && call.has_flag(O_NONBLOCK);
        for &(field, mut flags) in ends {
            if nonblocking {
                flags |= O_NONBLOCK;
            }
            // `strace -s0` hides a pair's numbers, but the kernel always takes the lowest.
            let guess = |files: &mut Files| {
                (!files.attached).then(|| files.tasks.table(task).lowest_free().into())
            };
            let fd = if ends.len() == 1 {
                Some(result)
            } else {
                call.get(field).or_else(|| guess(self))
            };
            let Some(fd) = fd else { return };
            let open = self.open(node, kind.name().into(), Some(flags), false);
            acted.opened.get_or_insert(open);
            self.install_result(task, call, fd, open, close_on_exec);
        }
    }
}
