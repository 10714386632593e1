//! Calls on paths.

use super::files::duplicate;
use super::resolving::{At, Given, Held};
use super::{Issuer, call, error, failure, input, is_native, output};
use crate::plan::{Loaded, Step, traits};
use crate::prepare;
use iotape_model::constants::*;
use iotape_model::{Action, Arch, Sys};
use iotape_resolve::Content;
use std::os::fd::BorrowedFd;

const EMPTY: &[u8] = b"\0";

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
    /// The folder, name and flags for a call of the `*at` kind.
    fn at(&self, flags: i64) -> [i64; 3] {
        match self {
            Object::Named(at) => [at.folder, input(at.name), flags],
            Object::Open(fd) | Object::Resolved(Held(fd)) => {
                [*fd, input(EMPTY), flags | AT_EMPTY_PATH]
            }
        }
    }

    /// The path for an older call that takes no folder, if `sys` is one and can be made as it was.
    fn plain(&self, sys: Sys, older: &[Sys]) -> Option<i64> {
        let Object::Named(at) = self else { return None };
        plain(at, sys, older)
    }
}

fn plain(at: &At, sys: Sys, older: &[Sys]) -> Option<i64> {
    (at.folder == AT_FDCWD && older.contains(&sys) && is_native(sys)).then(|| input(at.name))
}

fn flatten(result: Result<i64, i64>) -> i64 {
    result.unwrap_or_else(|error| error)
}

impl Issuer<'_> {
    pub(super) fn given<'p>(&self, text: &'p [u8], relative: i64, slot: u32) -> Given<'p> {
        let folder = if slot == 0 { self.finder.working_folder() } else { self.slots.fd(slot) };
        Given { text, relative: relative as usize, folder }
    }

    pub(super) fn first<'p>(&self, loaded: &Loaded<'p>) -> Given<'p> {
        self.given(loaded.texts[0], loaded.step.relative, loaded.step.slot)
    }

    fn object<'p>(&self, loaded: &Loaded<'p>, follows: bool) -> Result<Object<'p>, i64> {
        if loaded.texts[0] == EMPTY {
            return Ok(Object::Open(self.slots.fd(loaded.step.slot)));
        }
        match self.finder.direct(self.first(loaded)) {
            Some(at) => Ok(Object::Named(at)),
            None => self.finder.file(self.first(loaded), follows).map(Object::Resolved),
        }
    }

    pub fn open(&mut self, loaded: &Loaded) -> i64 {
        let (step, path) = (&loaded.step, self.first(loaded));
        let mut result = self.open_path(step, path, step.flags);
        if result < 0 && !step.has(traits::COUNTED) {
            // The flags were a guess.
            result = self.open_path(step, path, step.flags & !O_ACCMODE);
        }
        self.slots.fill(step.other as u32, result, &path.text[..path.text.len() - 1]);
        // The trace showed only later that this is a pipe, and its calls on it are skipped.
        if result == error(libc::ESPIPE) && self.finder.way.root.is_some() {
            step.expect
        } else {
            result
        }
    }

    fn open_path(&mut self, step: &Step, path: Given, flags: i64) -> i64 {
        if self.finder.way.wary && flags & O_PATH == 0 {
            let object = self
                .finder
                .direct(path)
                .map(Object::Named)
                .map_or_else(|| self.finder.file(path, true).map(Object::Resolved), Ok);
            if let Some(refusal) = object.ok().and_then(|object| refusal(&object, flags)) {
                return refusal;
            }
        }
        if step.has(traits::VIA_RING) {
            return self.open_through_ring(path, flags, step.mode);
        }
        let direct = self.finder.direct(path);
        // `creat` takes no flags, so it would truncate what the plan opens only to read.
        let older: &[Sys] =
            if flags & O_TRUNC != 0 { &[Sys::Open, Sys::Creat] } else { &[Sys::Open] };
        match direct.and_then(|at| plain(&at, step.sys, older)) {
            // SAFETY: the path ends in a zero byte.
            Some(path) => unsafe {
                call(
                    step.sys,
                    [path, if step.sys == Sys::Creat { step.mode } else { flags }, step.mode],
                )
            },
            None => self.finder.open(path, flags, step.mode),
        }
    }

    pub fn reopen(&mut self, step: &Step) -> i64 {
        let fd = self.slots.fd(step.slot);
        let (folder, name) = self.finder.link_to(fd);
        let flags = Arch::HOST.native_open_flags(step.flags & !O_NOFOLLOW);
        // SAFETY: the name ends in a zero byte.
        let open = |flags| unsafe { call(Sys::Openat, [folder, input(&*name), flags, step.mode]) };
        let mut result = refusal(&Object::Open(fd), step.flags).unwrap_or_else(|| open(flags));
        if result < 0 && !step.has(traits::COUNTED) {
            // SAFETY: it takes no pointer.
            let access = unsafe { call(Sys::Fcntl, [fd, F_GETFL]) } & O_ACCMODE;
            result = Some(open(access)).filter(|&fd| fd >= 0).unwrap_or_else(|| duplicate(fd));
        }
        let path = self.slots.rest(step.slot).path.clone();
        self.slots.fill(step.other as u32, result, &path);
        result
    }

    pub fn on_path(&mut self, loaded: &Loaded) -> i64 {
        flatten(match loaded.step.sys.action() {
            Action::Mkdir | Action::Mknod | Action::Bind | Action::Remove | Action::Symlink => {
                self.on_name(loaded)
            }
            Action::Rename | Action::Link => self.on_two_names(loaded),
            Action::Chdir => self.enter(loaded),
            Action::Stat | Action::Access | Action::Readlink | Action::Utimes => {
                self.inspect(loaded)
            }
            Action::Chmod => self.chmod(loaded),
            _ => self.without_at_form(loaded),
        })
    }

    fn on_name(&self, loaded: &Loaded) -> Result<i64, i64> {
        let Step { sys, mode, flags, .. } = loaded.step;
        let (at, target) = (self.finder.name(self.first(loaded))?, input(loaded.texts[1]));
        let older = [Sys::Mkdir, Sys::Mknod, Sys::Rmdir, Sys::Unlink, Sys::Symlink];
        let (folder, name) = (at.folder, input(at.name));
        let (sys, arguments) = match (sys.action(), plain(&at, sys, &older)) {
            (Action::Symlink, Some(path)) => (sys, [target, path, 0]),
            (_, Some(path)) => (sys, [path, mode, 0]),
            (Action::Symlink, None) => (Sys::Symlinkat, [target, folder, name]),
            (Action::Mkdir, None) => (Sys::Mkdirat, [folder, name, mode]),
            (Action::Remove, None) => (Sys::Unlinkat, [folder, name, flags]),
            (_, None) => (Sys::Mknodat, [folder, name, mode]),
        };
        // SAFETY: the names end in a zero byte.
        Ok(unsafe { call(sys, arguments) })
    }

    fn on_two_names(&self, loaded: &Loaded) -> Result<i64, i64> {
        let Step { sys, flags, relative2, other, .. } = loaded.step;
        let old = match sys.action() {
            Action::Rename => Object::Named(self.finder.name(self.first(loaded))?),
            _ => self.object(loaded, flags & AT_SYMLINK_FOLLOW != 0)?,
        };
        let new = self.finder.name(self.given(loaded.texts[1], relative2, other as u32))?;
        let (older, link) = ([Sys::Rename, Sys::Link], self.finder.link_to(old.at(0)[0]));
        let [folder, name, flags] = match &old {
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
                (newer, [folder, name, new.folder, input(new.name), flags])
            }
        };
        // SAFETY: the names end in a zero byte.
        Ok(unsafe { call(sys, arguments) })
    }

    fn enter(&mut self, loaded: &Loaded) -> Result<i64, i64> {
        if self.finder.way.holds_folders {
            return self.hold_folder(loaded);
        }
        let result = if self.finder.own_folder {
            let (sys, argument) = match self.object(loaded, true)? {
                Object::Named(at) => (Sys::Chdir, input(at.name)),
                object => (Sys::Fchdir, object.at(0)[0]),
            };
            // SAFETY: the name ends in a zero byte, and the working folder is this thread's alone.
            unsafe { call(sys, [argument]) }
        } else if loaded.step.has(traits::COUNTED) {
            match kind_of(&self.object(loaded, true)?) {
                Ok(kind) if kind != S_IFDIR => error(libc::ENOTDIR),
                kind => flatten(kind),
            }
        } else {
            0
        };
        self.finder.in_folder = self.finder.own_folder && result == 0;
        Ok(result)
    }

    /// Keeps a descriptor in place of a working folder, which lasts even if the folder is removed.
    fn hold_folder(&mut self, loaded: &Loaded) -> Result<i64, i64> {
        let entered = self.object(loaded, true).and_then(|object| match kind_of(&object)? {
            S_IFDIR => Ok(object),
            _ => Err(error(libc::ENOTDIR)),
        });
        self.finder.held_folder = None;
        self.finder.held_folder = match entered? {
            Object::Resolved(folder) => Some(folder),
            object => Some(duplicate(object.at(0)[0])).filter(|&fd| fd >= 0).map(Held),
        };
        Ok(0)
    }

    /// The calls that can be given a descriptor and an empty path.
    fn inspect(&self, loaded: &Loaded) -> Result<i64, i64> {
        let Step { sys, mode, flags, count, .. } = loaded.step;
        let follows = flags & AT_SYMLINK_NOFOLLOW == 0 && sys.action() != Action::Readlink;
        let object = self.object(loaded, follows)?;
        let ([folder, name, flags], sink) = (object.at(flags), self.buffers.sink());
        let (out, count) = (sink.address as i64, count.min(sink.length as i64));
        let older = [Sys::Stat, Sys::Lstat, Sys::Access, Sys::Readlink, Sys::Utime, Sys::Utimes];
        let (sys, arguments) = match (sys.action(), object.plain(sys, &older)) {
            (Action::Stat | Action::Readlink, Some(path)) => (sys, [path, out, count, 0, 0]),
            (Action::Stat, None) => match sys {
                Sys::Statx => (sys, [folder, name, flags, mode, out]),
                Sys::Fstat | Sys::Fstat64 => (Sys::Fstat, [folder, out, 0, 0, 0]),
                _ => (Sys::Newfstatat, [folder, name, out, flags, 0]),
            },
            (Action::Readlink, None) => (Sys::Readlinkat, [folder, name, out, count, 0]),
            (_, Some(path)) => (sys, [path, mode, 0, 0, 0]),
            (Action::Access, None) if flags == 0 && sys != Sys::Faccessat2 => {
                (Sys::Faccessat, [folder, name, mode, 0, 0])
            }
            (Action::Access, None) => (Sys::Faccessat2, [folder, name, mode, flags, 0]),
            // The times are set to now. An empty path would cost a lookup that the program had not.
            (_, None) if matches!(object, Object::Open(_)) && loaded.step.flags == 0 => {
                (Sys::Utimensat, [folder, 0, 0, 0, 0])
            }
            (_, None) => (Sys::Utimensat, [folder, name, 0, flags, 0]),
        };
        // SAFETY: the names end in a zero byte; the sink holds `count` bytes, and any `stat`.
        let result = unsafe { call(sys, arguments) };
        let no_link = sys == Sys::Readlinkat && matches!(object, Object::Resolved(_));
        Ok(if no_link && result == error(libc::ENOENT) { error(libc::EINVAL) } else { result })
    }

    fn chmod(&self, loaded: &Loaded) -> Result<i64, i64> {
        let Step { sys, mode, flags, .. } = loaded.step;
        let object = self.object(loaded, flags & AT_SYMLINK_NOFOLLOW == 0)?;
        let [folder, name, _] = object.at(0);
        let link = self.finder.link_to(folder);
        let (sys, arguments) = match (&object, object.plain(sys, &[Sys::Chmod])) {
            (_, Some(path)) => (sys, [path, mode, 0, 0]),
            (Object::Open(_), _) if sys == Sys::Fchmod => (sys, [folder, mode, 0, 0]),
            (Object::Named(_), _) if flags != 0 => (Sys::Fchmodat2, [folder, name, mode, flags]),
            (Object::Named(_), _) => (Sys::Fchmodat, [folder, name, mode, 0]),
            _ => (Sys::Fchmodat, [link.0, input(&*link.1), mode, 0]),
        };
        // SAFETY: the names end in a zero byte.
        Ok(unsafe { call(sys, arguments) })
    }

    /// The calls that have a form for a path, one for a link and one for a descriptor.
    fn without_at_form(&mut self, loaded: &Loaded) -> Result<i64, i64> {
        use Sys::*;
        let Step { sys, flags, count, .. } = loaded.step;
        let follows = flags & AT_SYMLINK_NOFOLLOW == 0;
        let (object, attribute) = (self.object(loaded, follows)?, input(loaded.texts[1]));
        let (sink, source) = (self.buffers.sink(), self.buffers.source(0));
        let (out, size) = (sink.address as i64, count.min(sink.length.min(source.length) as i64));
        let (forms, [a, b, c, d]) = match sys.action() {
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
            Object::Named(at) if at.folder == AT_FDCWD => {
                (forms[usize::from(!follows)], input(at.name))
            }
            Object::Named(_) => (forms[usize::from(!follows)], input(loaded.texts[0])),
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

    /// Makes a file appear, or with no `content` vanish, as something untraced did. A lenient step
    /// need not find it.
    pub fn replace(&mut self, loaded: &Loaded, content: Option<&Content>) -> i64 {
        let result = flatten(self.finder.in_its_folder(self.first(loaded)).and_then(|at| {
            let name = &at.name[..at.name.len() - 1];
            if matches!(name, b"." | b"..") || name.contains(&b'/') {
                return Err(error(libc::EINVAL));
            }
            // SAFETY: `at` keeps the descriptor open.
            let folder = unsafe { BorrowedFd::borrow_raw(at.folder as i32) };
            let unlink = |flags| rustix::fs::unlinkat(folder, name, flags);
            let done = match content {
                Some(content) => prepare::make(folder, name, content),
                None if self.finder.way.root.is_some() => prepare::remove(folder, name),
                // A real folder may hold files that the trace knows nothing of.
                None => unlink(rustix::fs::AtFlags::empty())
                    .or_else(|_| unlink(rustix::fs::AtFlags::REMOVEDIR))
                    .map_err(Into::into),
            };
            done.map(|()| 0).map_err(|cause| failure(&cause))
        }));
        if result == error(libc::ENOENT) && loaded.step.has(traits::LENIENT) { 0 } else { result }
    }

    /// Sets a file's size, as something untraced did.
    pub fn resize(&mut self, loaded: &Loaded) -> i64 {
        let step = Step { sys: Sys::Truncate, ..loaded.step };
        flatten(self.without_at_form(&Loaded { step, ..*loaded }))
    }
}

fn kind_of(object: &Object) -> Result<i64, i64> {
    let [folder, name, flags] = object.at(0);
    // `struct statx`, whose mode is its fifteenth 16-bit word.
    let mut facts = [0u16; 128];
    // SAFETY: the name ends in a zero byte, and `facts` has the size of a `struct statx`.
    match unsafe { call(Sys::Statx, [folder, name, flags, STATX_TYPE, output(&mut facts)]) } {
        0 => Ok(i64::from(facts[14]) & S_IFMT),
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
