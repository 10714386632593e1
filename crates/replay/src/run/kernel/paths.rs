//! Calls on paths.

use super::files::duplicate;
use super::resolving::{At, Given, Held};
use super::{Issuer, call, error, failure, input, is_native, output};

use crate::prepare;
use iotape_model::constants::*;
use iotape_model::{Action, Arch, Sys};
use iotape_resolve::Content;
use iotape_workload::{Call, PathArgument, PathOp, Slot};
use std::ffi::CStr;
use std::os::fd::BorrowedFd;

/// The file that a call acts on.
enum Object<'a> {
    /// By a path that may be given as it is.
    Named(At<'a>),
    /// One of the program's open files.
    Open(i64),
    /// By a descriptor that only stands for it.
    Resolved(Held),
}

impl Object<'_> {
    /// The directory, name and flags for a call of the `*at` kind.
    fn at(&self, flags: i64) -> [i64; 3] {
        match self {
            Object::Named(at) => [at.directory, input(at.name), flags],
            Object::Open(fd) | Object::Resolved(Held(fd)) => {
                [*fd, input(c""), flags | AT_EMPTY_PATH]
            }
        }
    }

    /// The path for an older call that takes no directory, if `sys` is one and can be made as it was.
    fn plain(&self, sys: Sys, older: &[Sys]) -> Option<i64> {
        let Object::Named(at) = self else { return None };
        plain(at, sys, older)
    }
}

fn plain(at: &At, sys: Sys, older: &[Sys]) -> Option<i64> {
    (at.directory == AT_FDCWD && older.contains(&sys) && is_native(sys)).then(|| input(at.name))
}

impl Issuer<'_> {
    pub(super) fn given<'p>(
        &self,
        PathArgument { text, relative, base }: PathArgument<'p>,
    ) -> Given<'p> {
        let directory =
            if base == Slot::NONE { self.finder.working_directory() } else { self.slots.fd(base) };
        Given { text: text.to_bytes_with_nul(), relative, directory }
    }

    fn object<'p>(&self, path: PathArgument<'p>, follows: bool) -> Result<Object<'p>, i64> {
        if path.text.is_empty() {
            return Ok(Object::Open(self.slots.fd(path.base)));
        }
        match self.finder.direct(self.given(path)) {
            Some(at) => Ok(Object::Named(at)),
            None => self.finder.file(self.given(path), follows).map(Object::Resolved),
        }
    }

    /// Fails if the path cannot be resolved, and else gives the call's own result.
    pub(super) fn on_path(
        &mut self,
        node: &Call,
        path: PathArgument,
        flags: i64,
        op: PathOp,
    ) -> Result<i64, i64> {
        match op {
            PathOp::Open { mode, into } => Ok(self.open(node, path, flags, mode, into)),
            PathOp::Mkdir { .. }
            | PathOp::Mknod { .. }
            | PathOp::Remove
            | PathOp::Symlink { .. } => self.on_name(node.sys, path, flags, op),
            PathOp::Rename { to } | PathOp::Link { to } => {
                self.on_two_names(node.sys, path, to, flags)
            }
            PathOp::Chdir => self.enter(node, path),
            PathOp::Stat { .. }
            | PathOp::Access { .. }
            | PathOp::Readlink { .. }
            | PathOp::Utimes => self.inspect(node.sys, path, flags, op),
            PathOp::Chmod { mode } => self.chmod(node.sys, path, flags, mode),
            PathOp::Truncate { size } => {
                self.without_at_form(Action::Truncate, path, flags, c"", size)
            }
            PathOp::Statfs => self.without_at_form(Action::Statfs, path, flags, c"", 0),
            PathOp::Xattr { name, size } => {
                self.without_at_form(node.sys.action(), path, flags, name, size)
            }
            PathOp::Arrive { file } => self.replace(
                path,
                Some(self.copy.run.tree.arrivals.get(&file).ok_or(error(libc::ENOENT))?),
            ),
            PathOp::Vanish => match self.replace(path, None) {
                Err(cause) if cause == error(libc::ENOENT) && node.lenient => Ok(0),
                result => result,
            },
        }
    }

    fn open(&mut self, node: &Call, path: PathArgument, flags: i64, mode: i64, into: Slot) -> i64 {
        let given = self.given(path);
        let mut result = self.open_path(node, given, flags, mode);
        if result < 0 && !node.traced {
            // The flags were a guess.
            result = self.open_path(node, given, flags & !O_ACCMODE, mode);
        }
        self.slots.fill(into, result, path.text.to_bytes());
        // The trace showed only later that this is a pipe, and its calls on it are skipped.
        let is_pipe = result == error(libc::ESPIPE) && self.finder.resolution.roots.main.is_some();
        if is_pipe { node.recorded_result() } else { result }
    }

    fn open_path(&mut self, node: &Call, path: Given, mut flags: i64, mode: i64) -> i64 {
        if self.finder.resolution.roots.main.is_none()
            && flags & O_CREAT == 0
            && flags & O_TMPFILE != O_TMPFILE
        {
            // On a real block device this flag would keep every other user out.
            flags &= !O_EXCL;
        }
        if self.finder.resolution.wary && flags & O_PATH == 0 {
            let object = self
                .finder
                .direct(path)
                .map(Object::Named)
                .map_or_else(|| self.finder.file(path, true).map(Object::Resolved), Ok);
            if let Some(refusal) = object.ok().and_then(|object| refusal(&object, flags)) {
                return refusal;
            }
        }
        if node.via_ring {
            return self.open_through_ring(path, flags, mode);
        }
        let direct = self.finder.direct(path);
        // `creat` takes no flags, so it would truncate what the graph opens only to read.
        let older: &[Sys] =
            if flags & O_TRUNC != 0 { &[Sys::Open, Sys::Creat] } else { &[Sys::Open] };
        match direct.and_then(|at| plain(&at, node.sys, older)) {
            // SAFETY: the path ends in a zero byte.
            Some(path) => unsafe {
                call(node.sys, [path, if node.sys == Sys::Creat { mode } else { flags }, mode])
            },
            None => self.finder.open(path, flags, mode),
        }
    }

    pub(super) fn reopen(
        &mut self,
        node: &Call,
        file: Slot,
        flags: i64,
        mode: i64,
        into: Slot,
    ) -> i64 {
        let fd = self.slots.fd(file);
        let (directory, name) = self.finder.link_to(fd);
        let native = Arch::HOST.native_open_flags(flags & !O_NOFOLLOW);
        // SAFETY: the name ends in a zero byte.
        let open = |flags| unsafe { call(Sys::Openat, [directory, input(&*name), flags, mode]) };
        let mut result = refusal(&Object::Open(fd), flags).unwrap_or_else(|| open(native));
        if result < 0 && !node.traced {
            // SAFETY: it takes no pointer.
            let access = unsafe { call(Sys::Fcntl, [fd, F_GETFL]) } & O_ACCMODE;
            result = Some(open(access)).filter(|&fd| fd >= 0).unwrap_or_else(|| duplicate(fd));
        }
        let path = self.slots.rest(file).path.clone();
        self.slots.fill(into, result, &path);
        result
    }

    fn on_name(&self, sys: Sys, path: PathArgument, flags: i64, op: PathOp) -> Result<i64, i64> {
        let at = self.finder.name(self.given(path))?;
        let older = [Sys::Mkdir, Sys::Mknod, Sys::Rmdir, Sys::Unlink, Sys::Symlink];
        let (directory, name) = (at.directory, input(at.name));
        let (sys, arguments) = match (op, plain(&at, sys, &older)) {
            (PathOp::Symlink { target }, Some(path)) => (sys, [input(target), path, 0]),
            (PathOp::Symlink { target }, None) => {
                (Sys::Symlinkat, [input(target), directory, name])
            }
            (PathOp::Mkdir { mode } | PathOp::Mknod { mode }, Some(path)) => (sys, [path, mode, 0]),
            (PathOp::Mkdir { mode }, None) => (Sys::Mkdirat, [directory, name, mode]),
            (PathOp::Mknod { mode }, None) => (Sys::Mknodat, [directory, name, mode]),
            (_, Some(path)) => (sys, [path, 0, 0]),
            (_, None) => (Sys::Unlinkat, [directory, name, flags]),
        };
        // SAFETY: the names end in a zero byte.
        Ok(unsafe { call(sys, arguments) })
    }

    fn on_two_names(
        &self,
        sys: Sys,
        path: PathArgument,
        to: PathArgument,
        flags: i64,
    ) -> Result<i64, i64> {
        let old = match sys.action() {
            Action::Rename => Object::Named(self.finder.name(self.given(path))?),
            _ => self.object(path, flags & AT_SYMLINK_FOLLOW != 0)?,
        };
        let new = self.finder.name(self.given(to))?;
        let (older, link) = ([Sys::Rename, Sys::Link], self.finder.link_to(old.at(0)[0]));
        let [directory, name, flags] = match &old {
            Object::Named(_) => old.at(flags),
            _ => [link.0, input(&*link.1), AT_SYMLINK_FOLLOW],
        };
        let (sys, arguments) = match old.plain(sys, &older).zip(plain(&new, sys, &older)) {
            Some((old, new)) => (sys, [old, new, 0, 0, 0]),
            None => {
                let newer = match sys {
                    Sys::Link | Sys::Linkat => Sys::Linkat,
                    Sys::Rename | Sys::Renameat => Sys::Renameat,
                    _ => Sys::Renameat2,
                };
                (newer, [directory, name, new.directory, input(new.name), flags])
            }
        };
        // SAFETY: the names end in a zero byte.
        Ok(unsafe { call(sys, arguments) })
    }

    fn enter(&mut self, node: &Call, path: PathArgument) -> Result<i64, i64> {
        if self.finder.resolution.holds_directories {
            return self.hold_directory(path);
        }
        let result = if self.finder.own_directory {
            let (sys, argument) = match self.object(path, true)? {
                Object::Named(at) => (Sys::Chdir, input(at.name)),
                object => (Sys::Fchdir, object.at(0)[0]),
            };
            // SAFETY: the name ends in a zero byte, and the working directory is this thread's alone.
            unsafe { call(sys, [argument]) }
        } else if node.traced {
            match kind_of(&self.object(path, true)?) {
                Ok(kind) if kind != S_IFDIR => error(libc::ENOTDIR),
                Ok(result) | Err(result) => result,
            }
        } else {
            0
        };
        self.finder.in_directory = self.finder.own_directory && result == 0;
        Ok(result)
    }

    /// Keeps a descriptor in place of a working directory, which lasts even if the directory is removed.
    fn hold_directory(&mut self, path: PathArgument) -> Result<i64, i64> {
        let entered = self.object(path, true).and_then(|object| match kind_of(&object)? {
            S_IFDIR => Ok(object),
            _ => Err(error(libc::ENOTDIR)),
        });
        self.finder.held_directory = None;
        self.finder.held_directory = match entered? {
            Object::Resolved(directory) => Some(directory),
            object => Some(duplicate(object.at(0)[0])).filter(|&fd| fd >= 0).map(Held),
        };
        Ok(0)
    }

    /// The calls that can be given a descriptor and an empty path.
    fn inspect(&self, sys: Sys, path: PathArgument, given: i64, op: PathOp) -> Result<i64, i64> {
        let follows = given & AT_SYMLINK_NOFOLLOW == 0 && !matches!(op, PathOp::Readlink { .. });
        let object = self.object(path, follows)?;
        let ([directory, name, flags], sink) = (object.at(given), self.buffers.sink());
        let (out, room) = (sink.address as i64, sink.length as i64);
        let older = [Sys::Stat, Sys::Lstat, Sys::Access, Sys::Readlink, Sys::Utime, Sys::Utimes];
        let (sys, arguments) = match (op, object.plain(sys, &older)) {
            (PathOp::Stat { .. }, Some(path)) => (sys, [path, out, 0, 0, 0]),
            (PathOp::Stat { mask }, None) => match sys {
                Sys::Statx => (sys, [directory, name, flags, mask, out]),
                Sys::Fstat | Sys::Fstat64 => (Sys::Fstat, [directory, out, 0, 0, 0]),
                _ => (Sys::Newfstatat, [directory, name, out, flags, 0]),
            },
            (PathOp::Readlink { size }, Some(path)) => (sys, [path, out, size.min(room), 0, 0]),
            (PathOp::Readlink { size }, None) => {
                (Sys::Readlinkat, [directory, name, out, size.min(room), 0])
            }
            (PathOp::Access { mode }, Some(path)) => (sys, [path, mode, 0, 0, 0]),
            (PathOp::Access { mode }, None) => {
                let is_older = flags == 0 && sys != Sys::Faccessat2;
                (
                    if is_older { Sys::Faccessat } else { Sys::Faccessat2 },
                    [directory, name, mode, flags, 0],
                )
            }
            (_, Some(path)) => (sys, [path, 0, 0, 0, 0]),
            // The times are set to now. An empty path would cost a lookup that the program had not.
            (_, None) if matches!(object, Object::Open(_)) && given == 0 => {
                (Sys::Utimensat, [directory, 0, 0, 0, 0])
            }
            (_, None) => (Sys::Utimensat, [directory, name, 0, flags, 0]),
        };
        // SAFETY: the names end in a zero byte; the sink holds `room` bytes, and any `stat`.
        let result = unsafe { call(sys, arguments) };
        let no_link = sys == Sys::Readlinkat && matches!(object, Object::Resolved(_));
        Ok(if no_link && result == error(libc::ENOENT) { error(libc::EINVAL) } else { result })
    }

    fn chmod(&self, sys: Sys, path: PathArgument, flags: i64, mode: i64) -> Result<i64, i64> {
        let object = self.object(path, flags & AT_SYMLINK_NOFOLLOW == 0)?;
        let [directory, name, _] = object.at(0);
        let link = self.finder.link_to(directory);
        let (sys, arguments) = match (&object, object.plain(sys, &[Sys::Chmod])) {
            (_, Some(path)) => (sys, [path, mode, 0, 0]),
            (Object::Open(_), _) if sys == Sys::Fchmod => (sys, [directory, mode, 0, 0]),
            (Object::Named(_), _) if flags != 0 => (Sys::Fchmodat2, [directory, name, mode, flags]),
            (Object::Named(_), _) => (Sys::Fchmodat, [directory, name, mode, 0]),
            _ => (Sys::Fchmodat, [link.0, input(&*link.1), mode, 0]),
        };
        // SAFETY: the names end in a zero byte.
        Ok(unsafe { call(sys, arguments) })
    }

    /// The calls that have a form for a path, one for a link and one for a descriptor.
    fn without_at_form(
        &mut self,
        action: Action,
        path: PathArgument,
        flags: i64,
        name: &CStr,
        count: i64,
    ) -> Result<i64, i64> {
        use Sys::*;

        let follows = flags & AT_SYMLINK_NOFOLLOW == 0;
        let (object, attribute) = (self.object(path, follows)?, input(name));
        let (sink, source) = (self.buffers.sink(), self.buffers.repeated());
        let (out, size) = (sink.address as i64, count.min(sink.length.min(source.length) as i64));
        let (forms, [a, b, c, d]) = match action {
            Action::Truncate => ([Truncate, Truncate, Ftruncate], [count, 0, 0, 0]),
            Action::Statfs => ([Statfs, Statfs, Fstatfs], [out, 0, 0, 0]),
            Action::GetAttribute => ([Getxattr, Lgetxattr, Fgetxattr], [attribute, out, size, 0]),
            Action::ListAttributes => ([Listxattr, Llistxattr, Flistxattr], [out, size, 0, 0]),
            Action::SetAttribute => {
                let value = source.address as i64;
                ([Setxattr, Lsetxattr, Fsetxattr], [attribute, value, size, flags & 3])
            }
            Action::RemoveAttribute => {
                ([Removexattr, Lremovexattr, Fremovexattr], [attribute, 0, 0, 0])
            }
            _ => return Err(error(libc::ENOSYS)),
        };
        let link;
        let (sys, subject) = match &object {
            Object::Named(at) if at.directory == AT_FDCWD => {
                (forms[usize::from(!follows)], input(at.name))
            }
            Object::Named(_) => (forms[usize::from(!follows)], input(path.text)),
            Object::Open(fd) => (forms[2], *fd),
            // This link leads to the very file that was resolved, even if that is a link itself.
            Object::Resolved(Held(fd)) => {
                link = format!("/proc/self/fd/{fd}\0");
                (forms[0], input(&*link))
            }
        };
        // SAFETY: the names end in a zero byte; both buffers hold `size` bytes, and any `statfs`.
        Ok(unsafe { call(sys, [subject, a, b, c, d]) })
    }

    /// Makes a file appear, or with no `content` vanish, as an untraced task did.
    fn replace(&self, path: PathArgument, content: Option<&Content>) -> Result<i64, i64> {
        let at = self.finder.in_its_directory(self.given(path))?;
        let name = &at.name[..at.name.len() - 1];
        if matches!(name, b"." | b"..") || name.contains(&b'/') {
            return Err(error(libc::EINVAL));
        }
        // SAFETY: `at` keeps the descriptor open.
        let directory = unsafe { BorrowedFd::borrow_raw(at.directory as i32) };
        let unlink = |flags| rustix::fs::unlinkat(directory, name, flags);
        let done = match content {
            Some(content) => prepare::make(directory, name, content),
            None if self.finder.resolution.roots.main.is_some() => prepare::remove(directory, name),
            // A real directory may hold files that the trace knows nothing of.
            None => unlink(rustix::fs::AtFlags::empty())
                .or_else(|_| unlink(rustix::fs::AtFlags::REMOVEDIR))
                .map_err(Into::into),
        };
        done.map(|()| 0).map_err(|cause| failure(&cause))
    }
}

fn kind_of(object: &Object) -> Result<i64, i64> {
    let [directory, name, flags] = object.at(0);
    // SAFETY: the struct holds only integers.
    let mut attributes: libc::statx = unsafe { std::mem::zeroed() };
    // SAFETY: the name ends in a zero byte.
    match unsafe { call(Sys::Statx, [directory, name, flags, STATX_TYPE, output(&mut attributes)]) }
    {
        0 => Ok(i64::from(attributes.stx_mode) & S_IFMT),
        error => Err(error),
    }
}

/// Opening a pipe can wait for ever, and a replay never writes to a device.
fn refusal(object: &Object, flags: i64) -> Option<i64> {
    match kind_of(object).ok()? {
        S_IFIFO => Some(error(libc::ESPIPE)),
        S_IFCHR => Some(error(libc::EPERM)),
        S_IFBLK if flags & O_ACCMODE != O_RDONLY => Some(error(libc::EPERM)),
        _ => None,
    }
}
