//! Open files that no call in the trace made: from before it began, or come by an unseen way.

use super::opens::OpenKey;
use super::{Files, TaskKey};
use crate::kinds::{self, FileSystemClass, KernelName};
use crate::names::{self, Birth, NodeKey, Place};
use iotape_model::constants::*;
use iotape_model::{Bytes, Descriptor, Field, Fields, FileKind, OpenFile, OpenId};

impl Files {
    /// An open file that no call in the trace made.
    pub(super) fn inherit(
        &mut self,
        fd: Option<i32>,
        name: Option<&Bytes>,
        attributes: &Fields,
    ) -> OpenKey {
        let shown = kinds::from_attributes(attributes);
        let named = name.map(|name| (name, KernelName::parse(name)));
        let unlinked = matches!(named, Some((_, KernelName::Deleted(path)))
            if FileSystemClass::at(path) == FileSystemClass::Storage && shown.is_none_or(|kind| kind == FileKind::Regular));
        let (node, path) = match named {
            Some((_, KernelName::Deleted(path))) if unlinked => {
                (self.names.unlinked_file(path, names::inode(attributes)), path.into())
            }
            Some((_, KernelName::Path(path))) => (self.file_at(path, attributes), path.into()),
            Some((_, KernelName::Deleted(path))) => {
                (self.deleted_file(path, attributes), path.into())
            }
            Some((_, KernelName::Label(kind))) => {
                (self.nameless(kind, attributes), kind.name().into())
            }
            None => {
                let kind = shown.filter(|kind| !kind.is_storage()).unwrap_or(FileKind::Unknown);
                let label = match (kind, fd) {
                    (FileKind::Unknown, Some(fd)) => format!("descriptor {fd}").as_str().into(),
                    _ => kind.name().into(),
                };
                (self.nameless(kind, attributes), label)
            }
        };
        let flags = attributes.get(Field::OpenFlags).map(|flags| flags & !O_CLOEXEC);
        let open = self.open(node, path, flags, true);
        self.describe(open, attributes, true);
        let file = &mut self.opens[open].file;
        file.unlinked = unlinked;
        if !unlinked && file.kind.is_storage() && self.names.evidence.is_some() {
            self.reachable.insert((file.path.clone(), file.id), open);
        }
        open
    }

    /// Takes out the inherited open files at or under `path`, which is being renamed or removed.
    pub(super) fn displace(&mut self, path: &Bytes) -> Vec<OpenFile> {
        if self.reachable.is_empty() {
            return Vec::new();
        }
        let key = |suffix: &[u8]| (Bytes::from([path, suffix].concat()), OpenId(0));
        let [at, under] =
            [key(b"")..key(b"\0"), key(b"/")..key(b"0")].map(|range| self.reachable.range(range));
        let files: Vec<OpenFile> =
            at.chain(under).map(|(_, &open)| self.opens[open].file.clone()).collect();
        for file in &files {
            self.reachable.remove(&(file.path.clone(), file.id));
        }
        files
    }

    fn file_at(&mut self, path: &[u8], attributes: &Fields) -> NodeKey {
        let place = self.names.walk_absolute(path, true);
        names::inode(attributes)
            .into_iter()
            .for_each(|inode| self.names.share_by_inode(&place, inode));
        let node = self.names.found(&place, kinds::from_attributes(attributes));
        node.unwrap_or_else(|| self.names.nameless(Birth::Start, FileKind::Unknown))
    }

    /// A removed directory, device or the like stands at its name, if the trace has no other use for that.
    fn deleted_file(&mut self, path: &[u8], attributes: &Fields) -> NodeKey {
        let place = self.names.walk_absolute(path, false);
        match place {
            Place::Entry(entry) if self.names.entries[entry].now == names::State::Unknown => {
                self.file_at(path, attributes)
            }
            _ => self.names.nameless(Birth::Start, FileKind::Unknown),
        }
    }

    /// A thing without a path. Two descriptors of one pipe get the same.
    fn nameless(&mut self, kind: FileKind, attributes: &Fields) -> NodeKey {
        let inode = names::inode(attributes).filter(|_| kind == FileKind::Pipe);
        let other = inode.and_then(|_| self.opens.iter().find(|open| open.file.inode == inode));
        other.map(|open| open.node).unwrap_or_else(|| self.names.nameless(Birth::Start, kind))
    }

    /// Children share these with their parent, even if the parent never used them.
    pub(super) fn assume_standard_streams(&mut self, task: TaskKey) {
        if self.descriptors_described {
            return;
        }
        for fd in 0..3 {
            let open = self.inherit(Some(fd), None, &Fields::default());
            self.place(task, fd, open, false);
        }
    }

    /// Takes a descriptor that no call in the trace made.
    pub(super) fn describe_descriptor(&mut self, task: TaskKey, descriptor: &Descriptor) {
        let Descriptor { fd, ring, path, same_as, attributes } = descriptor;
        let same = same_as.and_then(|(tid, fd)| {
            let task = self.tasks.find(tid)?;
            Some(self.tasks.table(task).slots.get(fd.0)?.open)
        });
        let open = match same.or_else(|| self.registered_as(task, descriptor)) {
            Some(open) => self.opens.hold(open),
            None => self.inherit(Some(fd.0), path.as_ref(), attributes),
        };
        let close_on_exec =
            attributes.get(Field::OpenFlags).is_some_and(|flags| flags & O_CLOEXEC != 0);
        match ring {
            Some(ring) => {
                self.tasks.table(task).register((*ring, fd.0), Some(open), &mut self.opens)
            }
            None => self.place(task, fd.0, open, close_on_exec),
        }
    }

    /// The thread's own open file that a ring's registered one is, going by its inode.
    fn registered_as(&mut self, task: TaskKey, descriptor: &Descriptor) -> Option<OpenKey> {
        let inode = names::inode(&descriptor.attributes).filter(|_| descriptor.ring.is_some())?;
        let wanted = descriptor.attributes.get(Field::OpenFlags);
        let fits = |file: &OpenFile| {
            let differ = file.flags.zip(wanted).map_or(0, |(one, other)| one ^ other);
            file.inode == Some(inode) && differ & (O_ACCMODE | O_DIRECT | O_APPEND) == 0
        };
        self.tasks.table(task).held().find(|&open| fits(&self.opens[open].file))
    }
}
