//! Finds where a call's paths lead, and squares that with the names that the kernel gives.

use super::descriptors::{FIRST, Side};
use super::opens::OpenKey;
use super::{Files, TaskKey};
use crate::STAND_IN_DIRECTORY;
use crate::kinds::KernelName;
use crate::names::{Birth, NodeKey, Place, Trust, Walk};
use iotape_model::constants::*;
use iotape_model::{Action, Bytes, Call, Field, FileKind, Named, Sys, Text, Tid, path};

/// One of a call's paths, followed.
pub struct Located {
    pub place: Place,
    base: NodeKey,
    pub via: Option<OpenKey>,
    confined: bool,
}

impl Files {
    /// Follows the path on `side`, which starts from the open directory `from` or the working one.
    pub(super) fn locate(
        &mut self,
        task: TaskKey,
        call: &Call,
        side: &Side,
        from: Option<OpenKey>,
        follow: bool,
        trust: Trust,
    ) -> Option<Located> {
        let spelling = &call.text(side.path)?[..];
        let by_descriptor = call.get(side.fd).is_some_and(|fd| fd as i32 != AT_FDCWD as i32)
            && !matches!(call.sys, Sys::Bind | Sys::Connect);
        if spelling.is_empty() && (by_descriptor || !call.has_flag(AT_EMPTY_PATH)) {
            return None;
        }
        if let Some(cwd) = call.text(side.fd_path).filter(|_| !by_descriptor) {
            self.saw_working_directory(task, cwd);
        }
        let directories = *self.tasks.directories(task);
        let confined = call.sys == Sys::Openat2
            && call.get(Field::Value).is_some_and(|how| how & RESOLVE_IN_ROOT != 0);
        let mut base = match from {
            _ if spelling.starts_with(b"/") && !confined => directories.root,
            Some(open) if by_descriptor => self.directory_of(open, trust)?,
            None if by_descriptor => return None,
            _ => directories.cwd,
        };
        let (mut rest, mut via) = (spelling, None);
        if let Some((node, open, tail)) = self.magic_link(task, spelling, follow) {
            (base, rest, via) = (node, tail, open);
        }
        let base = self.names.live(base);
        let mut walk = Walk::new(if confined { base } else { directories.root }, trust);
        let place = self.names.walk(base, rest, follow, &mut walk);
        Some(Located {
            place,
            base,
            via,
            confined: confined || directories.root != self.names.root,
        })
    }

    /// The directory behind a descriptor. One that the trace does not name gets a stand-in.
    pub(super) fn directory_of(&mut self, open: OpenKey, trust: Trust) -> Option<NodeKey> {
        if self.opens[open].file.kind == FileKind::Unknown {
            let path = format!("/unknown-folder-{}", self.opens[open].file.id);
            let place = self.names.walk_absolute(path.as_bytes(), false);
            let node = self.names.found(&place, Some(FileKind::Directory))?;
            let open = &mut self.opens[open];
            (open.node, open.writer) = (node, false);
            (open.file.path, open.file.file) = (path.as_str().into(), self.names.nodes[node].id);
        }
        let node = self.names.live(self.opens[open].node);
        if trust.shows_directories() {
            self.names.nodes[node].settle(FileKind::Directory);
        }
        self.refresh(open);
        self.opens[open].file.path.starts_with(b"/").then_some(node)
    }

    /// Where a spelling such as `/proc/self/fd/3/x` jumps to, and what is left of it.
    fn magic_link<'a>(
        &mut self,
        task: TaskKey,
        spelling: &'a [u8],
        follow: bool,
    ) -> Option<(NodeKey, Option<OpenKey>, &'a [u8])> {
        let (top, rest) = first_name(spelling.strip_prefix(b"/")?);
        let (second, rest) = first_name(rest);
        let (task, (link, rest)) = match (top, second) {
            (b"dev", b"fd" | b"stdin" | b"stdout" | b"stderr") => (task, (second, rest)),
            (b"proc", b"self" | b"thread-self") => (task, first_name(rest)),
            (b"proc", pid) => (self.tasks.find(Tid(number(pid)?))?, first_name(rest)),
            _ => return None,
        };
        let (fd, rest) = match link {
            b"stdin" => (0, rest),
            b"stdout" => (1, rest),
            b"stderr" => (2, rest),
            b"fd" => (number(first_name(rest).0)?, first_name(rest).1),
            b"cwd" if follow || !rest.is_empty() => {
                return Some((self.tasks.directories(task).cwd, None, rest));
            }
            b"root" if follow || !rest.is_empty() => {
                return Some((self.tasks.directories(task).root, None, rest));
            }
            _ => return None,
        };
        let open = self.tasks.table(task).slots.get(fd)?.open;
        let usable = if rest.is_empty() { follow } else { self.opens[open].file.kind.is_storage() };
        usable.then(|| (self.opens[open].node, Some(open), rest))
    }

    /// The path as operations give it.
    pub(super) fn named(&mut self, located: &Located, file: Option<NodeKey>) -> Named {
        let nameless = |open: &OpenKey| !self.opens[*open].file.path.starts_with(b"/");
        let (path, base) = match located.via.filter(nameless) {
            Some(open) => (self.opens[open].file.path.clone(), "/".into()),
            None => (self.names.path_at(&located.place), self.names.path_of(located.base)),
        };
        self.used_stand_in |=
            self.cwd.is_none() && path::under(&base, STAND_IN_DIRECTORY.as_bytes()).is_some();
        let node = file.map(|node| &self.names.nodes[node]);
        Named {
            path,
            base,
            file: node.map(|node| node.id),
            kind: node.map_or_else(|| self.names.kind_at(&located.place), |node| node.shown_kind()),
            via: located.via.map(|open| self.opens[open].file.id),
            confined: located.confined,
        }
    }

    pub(super) fn starting_directory(&mut self) -> NodeKey {
        let cwd = self.cwd.clone().unwrap_or_else(|| STAND_IN_DIRECTORY.into());
        self.directory_at(&cwd).unwrap_or(self.names.root)
    }

    pub(super) fn directory_at(&mut self, path: &[u8]) -> Option<NodeKey> {
        let place = self.names.walk_absolute(path, true);
        self.names.found(&place, Some(FileKind::Directory))
    }

    /// Takes the kernel's name for the working directory. If it is news, a link led there.
    pub(super) fn saw_working_directory(&mut self, task: TaskKey, name: &Bytes) {
        let directories = *self.tasks.directories(task);
        let KernelName::Path(real) = KernelName::parse(name) else { return };
        let cwd = self.names.live(directories.cwd);
        // Another thread's `chdir` may be under way.
        let shared = self.tasks.directories[self.tasks[task].directories].users > 1;
        if directories.root != self.names.root || *self.names.path_of(cwd) == *real || shared {
            return;
        }
        if let Some(home) = self.names.home(cwd) {
            self.names.guess_link(home, real);
        }
        if let Some(directory) = self.directory_at(real) {
            self.tasks.directories(task).cwd = directory;
        }
    }

    /// The kernel's name for the file that an open found at `place`. A recorder reads that after the
    /// open, so another last name, where no link can have led to it, is only that of a later rename.
    pub(super) fn real_path<'a>(
        &mut self,
        task: TaskKey,
        call: &'a Call,
        place: &Place,
        follow: bool,
    ) -> Option<&'a Bytes> {
        let name = call.text(Text::OpenedPath)?;
        let KernelName::Path(real) = KernelName::parse(name) else { return None };
        let is_renamed = match *place {
            Place::Entry(entry) if !call.has_flag(O_TMPFILE) => {
                *self.names.entries[entry].name != *path::split(real).1
                    && !(follow && self.names.may_prove_link(entry))
            }
            _ => false,
        };
        (!is_renamed && self.tasks.directories(task).root == self.names.root).then_some(name)
    }

    /// Takes the kernel's name for the file that an open is about to find at `located`. If it is
    /// another path, both lead to one file.
    pub(super) fn saw_real_path(&mut self, located: &mut Located, real: &[u8], creates: bool) {
        let Place::Entry(entry) = located.place else { return };
        let spelled = self.names.path_of_entry(entry);
        if *spelled == *real || self.names.kind_at(&located.place) != FileKind::Regular {
            return;
        }
        let there = self.names.walk_absolute(real, false);
        let known = self.names.present(&there);
        if creates || known.is_some_and(|node| self.names.nodes[node].birth != Birth::Start) {
            // Files come and go there, so only a link keeps the two names in step.
            let ((_, name), (real_directory, real_name)) =
                (path::split(&spelled), path::split(real));
            let directory = self.names.home(self.names.entries[entry].directory);
            let by_directory = name == real_name
                && directory
                    .is_some_and(|directory| self.names.guess_link(directory, real_directory));
            if by_directory || self.names.guess_link(entry, real) {
                located.place = self.names.walk_absolute(real, false);
            }
        } else if let Some(node) = known {
            self.names.share(&located.place, node);
        } else if let Place::Entry(there) = there {
            self.real_name = Some(there);
        }
    }

    /// Follows the paths of a call that has not finished, and learns nothing from them.
    pub(super) fn peek(
        &mut self,
        task: TaskKey,
        call: &Call,
        side: &Side,
        from: Option<OpenKey>,
    ) -> Option<Named> {
        let follow = side.fd == FIRST.fd && super::verdict::follows(call, call.text(side.path)?);
        let located = self.locate(task, call, side, from, follow, Trust::Unknown)?;
        let named = self.named(&located, self.names.present(&located.place));
        // A recorder says so of an open that waits for the other end of a named pipe.
        let is_pipe = call.action() == Action::Open
            && crate::kinds::from_attributes(&call.fields) == Some(FileKind::Pipe);
        Some(if is_pipe { Named { kind: FileKind::Pipe, ..named } } else { named })
    }
}

fn first_name(path: &[u8]) -> (&[u8], &[u8]) {
    let (name, rest) = path.split_at(path.iter().position(|&b| b == b'/').unwrap_or(path.len()));
    (name, &rest[rest.iter().take_while(|&&byte| byte == b'/').count()..])
}

fn number<T: std::str::FromStr>(digits: &[u8]) -> Option<T> {
    str::from_utf8(digits).ok()?.parse().ok()
}
