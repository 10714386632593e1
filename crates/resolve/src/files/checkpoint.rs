//! Tells all that is known of the living threads as events, so that a trace can begin here.
//!
//! The events are those that a recorder gives for a program that it attaches to.

use super::opens::OpenKey;
use super::{Files, TaskKey};
use foldhash::HashMap;
use iotape_model::constants::*;
use iotape_model::{
    Bytes, Descriptor, Event, EventKind, Fd, Field, Fields, FileKind, Mapping, Nanos, ProcessId,
    Tid,
};

struct Checkpoint<'a> {
    files: &'a mut Files,
    time: Nanos,
    each: &'a mut dyn FnMut(&Event),
    /// The first descriptor of each open file.
    first_holders: HashMap<OpenKey, (Tid, Fd)>,
}

impl Files {
    pub fn checkpoint(&mut self, time: Nanos, each: &mut dyn FnMut(&Event)) {
        let mut tasks: Vec<_> = self.tasks.iter().map(|task| &task.thread).collect();
        tasks.sort_unstable_by_key(|thread| thread.id);
        let tasks: Vec<_> =
            tasks.iter().filter_map(|one| Some((self.tasks.get(one.tid)?, one.process))).collect();
        let mut checkpoint =
            Checkpoint { files: self, time, each, first_holders: HashMap::default() };
        let mut first_threads: HashMap<ProcessId, TaskKey> = HashMap::default();
        for (task, process) in tasks {
            let first = *first_threads.entry(process).or_insert(task);
            checkpoint.thread(task, Some(first).filter(|&first| first != task));
        }
        for (task, call) in checkpoint.files.requests.unfinished() {
            checkpoint.put(task, EventKind::Submit(call));
        }
    }
}

impl Checkpoint<'_> {
    fn put(&mut self, task: TaskKey, kind: EventKind) {
        let thread = &self.files.tasks[task].thread;
        (self.each)(&Event { time: self.time, tid: thread.tid, pid: Some(thread.pid), kind });
    }

    /// Tells of a thread, and of what it does not share with the `first` of its process.
    fn thread(&mut self, task: TaskKey, first: Option<TaskKey>) {
        let tasks = &self.files.tasks;
        let (child, name) = (tasks[task].thread.tid, tasks[task].thread.name.clone());
        let shares_table = first.is_some_and(|first| tasks[first].table == tasks[task].table);
        let shares_directories =
            first.is_some_and(|first| tasks[first].directories == tasks[task].directories);
        let cgroup = tasks[task].thread.cgroup.clone().filter(|_| first.is_none());
        if let Some(first) = first {
            let table = if shares_table { CLONE_FILES } else { 0 };
            let directories = if shares_directories { CLONE_FS } else { 0 };
            let flags = CLONE_VM | CLONE_THREAD | table | directories;
            self.put(first, EventKind::Spawn { child, flags });
        }
        for kind in name.map(EventKind::Name).into_iter().chain(cgroup.map(EventKind::Cgroup)) {
            self.put(task, kind);
        }
        if !shares_directories {
            let cwd = self.files.tasks.directories(task).cwd;
            let path = self.files.names.path_of(cwd);
            let path = self.as_seen_by(task, path);
            self.put(task, EventKind::Directory(path));
        }
        if !shares_table {
            self.descriptors(task);
        }
        if first.is_none() {
            self.mappings(task);
        }
    }

    fn descriptors(&mut self, task: TaskKey) {
        let tid = self.files.tasks[task].thread.tid;
        let table = self.files.tasks.table(task);
        let numbers = table.slots.numbers(0..=i32::MAX).into_iter();
        let slots = numbers.filter_map(|fd| Some((fd, table.slots.get(fd)?)));
        let plain = slots.map(|(fd, slot)| (None, fd, slot.open, slot.close_on_exec));
        let registered =
            table.registered.iter().map(|(&(ring, slot), &open)| (Some(ring), slot, open, false));
        for (ring, fd, open, close_on_exec) in plain.chain(registered).collect::<Vec<_>>() {
            let (fd, same_as) = (Fd(fd), self.first_holders.get(&open).copied());
            if same_as.is_none() && ring.is_none() {
                self.first_holders.insert(open, (tid, fd));
            }
            let (path, mut attributes) = self.describe(task, open);
            let open = &self.files.opens[open];
            if let Some(flags) = open.file.flags {
                attributes.set(Field::OpenFlags, flags | if close_on_exec { O_CLOEXEC } else { 0 });
            }
            if open.position_known && open.file.kind.is_storage() {
                attributes.set(Field::Position, open.position as i64);
            }
            let descriptor = Descriptor { fd, ring, path, same_as, attributes };
            self.put(task, EventKind::Descriptor(descriptor));
        }
    }

    fn mappings(&mut self, task: TaskKey) {
        let Files { tasks, opens, .. } = &*self.files;
        let mut regions: Vec<_> = tasks.spaces[tasks[task].space].value.regions().collect();
        // The segments of a library make one.
        regions.dedup_by(|(next, open, _), (kept, kept_open, _)| {
            let joins = next.start == kept.end
                && opens[*open].node == opens[*kept_open].node
                && opens[*open].mapped_writable == opens[*kept_open].mapped_writable;
            if joins {
                kept.end = next.end;
            }
            joins
        });
        for (addresses, open, offset) in regions {
            let (Some(path), mut fields) = self.describe(task, open) else { continue };
            let open = &self.files.opens[open];
            let (mode, flags) = match (open.mapped_writable, open.mapped_by_loader) {
                (true, _) => (PROT_READ | PROT_WRITE, MAP_SHARED),
                (false, true) => (PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_DENYWRITE),
                (false, false) => (PROT_READ, MAP_PRIVATE),
            };
            fields.set(Field::Address, addresses.start as i64);
            fields.set(Field::Count, (addresses.end - addresses.start) as i64);
            fields.set(Field::Offset, offset as i64);
            fields.set(Field::Mode, mode);
            fields.set(Field::Flags, flags);
            self.put(task, EventKind::Mapping(Mapping { path, fields }));
        }
    }

    /// The name that `/proc/PID/fd` would show for an open file, and its file's attributes.
    fn describe(&mut self, task: TaskKey, key: OpenKey) -> (Option<Bytes>, Fields) {
        let Files { names, opens, .. } = &mut *self.files;
        let (file, node) = (&opens[key].file, names.live(opens[key].node));
        let mut attributes = Fields::default();
        if let Some(mode) = file.kind.typical_mode() {
            attributes.set(Field::FileMode, mode);
        }
        if let Some((device, inode)) = file.inode {
            attributes.set(Field::Device, device.to_kernel().into());
            attributes.set(Field::Inode, inode as i64);
        }
        if let (FileKind::Regular, Some(size)) = (file.kind, names.nodes[node].size.get()) {
            attributes.set(Field::Size, size as i64);
        }
        let name = match names.home(node) {
            _ if file.kind == FileKind::Unknown => return (None, attributes),
            _ if !file.kind.is_storage() || names.leads_to(&file.path, node) => file.path.clone(),
            Some(latest) => names.path_of_entry(latest),
            None => [&file.path[..], b" (deleted)"].concat().into(),
        };
        (Some(self.as_seen_by(task, name)), attributes)
    }

    /// The thread's later calls name paths from its own root, which the events cannot tell.
    fn as_seen_by(&mut self, task: TaskKey, path: Bytes) -> Bytes {
        let root = self.files.tasks.directories(task).root;
        if root == self.files.names.root {
            return path;
        }
        match iotape_model::path::under(&path, &self.files.names.path_of(root)) {
            Some([]) => "/".into(),
            Some(rest) => rest.into(),
            None => path.clone(),
        }
    }
}
