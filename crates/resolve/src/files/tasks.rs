//! Threads, and what `clone`, `exec` and `exit` do to the things that they share.

use super::mappings::Space;
use super::table::Table;
use super::{Files, Sink};
use crate::arena::{Arena, Key, Shared};
use crate::limits::{self, Beyond};
use crate::names::NodeKey;
use foldhash::{HashMap, HashSet};
use iotape_model::constants::*;
use iotape_model::{
    Bytes, Call, Field, Nanos, Operation, Pid, ProcessId, Sys, Thread, ThreadId, Tid,
};
use std::collections::VecDeque;
use std::ops::{Index, IndexMut};

pub type TaskKey = Key<Task>;

const AS_THREAD: i64 = CLONE_FILES | CLONE_FS | CLONE_VM | CLONE_THREAD;
/// The most names kept for threads that have not been seen yet.
const MOST_EARLY_NAMES: usize = 4096;
const MOST_DEPARTED: usize = 256;

pub struct Task {
    pub thread: Thread,
    pub table: Key<Shared<Table>>,
    pub directories: Key<Shared<Directories>>,
    pub space: Key<Shared<Space>>,
    /// The number of its process's threads is this one's count of users.
    pub process: Key<Shared<()>>,
    /// Whether the child of the `clone` that it is in has been started already.
    pub announced: bool,
    pub seen: bool,
    pub exiting: bool,
}

#[derive(Clone, Copy)]
pub struct Directories {
    pub root: NodeKey,
    pub cwd: NodeKey,
}

#[derive(Default)]
pub struct Tasks {
    tasks: Arena<Task>,
    by_tid: HashMap<Tid, TaskKey>,
    /// The last one looked up; most events are of the same thread as the one before.
    recent: Option<(Tid, TaskKey)>,
    pub tables: Arena<Shared<Table>>,
    pub directories: Arena<Shared<Directories>>,
    pub spaces: Arena<Shared<Space>>,
    processes: Arena<Shared<()>>,
    early_names: HashMap<Tid, Bytes>,
    early_cgroups: HashMap<Pid, Bytes>,
    /// The threads that ended last; one wakes its parent after its exit.
    departed: VecDeque<(Tid, ThreadId)>,
    /// The processes that still have threads, though their first has ended.
    leaderless: HashSet<Pid>,
    next_thread: u64,
    next_process: u64,
}

impl Tasks {
    #[inline]
    pub fn find(&mut self, tid: Tid) -> Option<TaskKey> {
        if self.recent.is_none_or(|(recent, _)| recent != tid) {
            self.recent = Some((tid, *self.by_tid.get(&tid)?));
        }
        self.recent.map(|(_, task)| task)
    }

    pub fn get(&self, tid: Tid) -> Option<TaskKey> {
        self.by_tid.get(&tid).copied()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Task> {
        self.tasks.iter().map(|(_, task)| task)
    }

    /// The thread that has `tid`, or had it a moment ago.
    pub fn waker(&mut self, tid: Tid) -> Option<ThreadId> {
        let live = self.find(tid).map(|task| self[task].thread.id);
        live.or_else(|| Some(self.departed.iter().find(|(departed, _)| *departed == tid)?.1))
    }

    pub fn is_empty(&self) -> bool {
        self.by_tid.is_empty()
    }

    pub fn name(&mut self, tid: Tid, name: &Bytes) {
        match self.find(tid) {
            Some(task) => self[task].thread.name = Some(name.clone()),
            None => {
                if self.early_names.len() == MOST_EARLY_NAMES {
                    self.early_names.clear();
                }
                self.early_names.insert(tid, name.clone());
            }
        }
    }

    /// Moves the process `pid`, which has the thread `tid`, to a cgroup.
    pub fn set_cgroup(&mut self, tid: Tid, pid: Pid, path: &Bytes) {
        match self.find(tid).or_else(|| self.find(Tid(pid.0))) {
            Some(task) if self[task].thread.cgroup.as_ref() == Some(path) => {}
            Some(task) if self.processes[self[task].process].users == 1 => {
                self[task].thread.cgroup = Some(path.clone());
            }
            Some(task) => {
                let process = self[task].process;
                self.tasks.retain(|_, other| {
                    if other.process == process {
                        other.thread.cgroup = Some(path.clone());
                    }
                    true
                });
            }
            None => {
                if self.early_cgroups.len() == MOST_EARLY_NAMES {
                    self.early_cgroups.clear();
                }
                self.early_cgroups.insert(pid, path.clone());
            }
        }
    }

    /// A thread of the process `pid`, or of the oldest process.
    fn of_process(&mut self, pid: Option<Pid>) -> Option<TaskKey> {
        let leader = pid.and_then(|pid| self.find(Tid(pid.0)));
        let mut members =
            self.tasks.iter().filter(|(_, task)| pid.is_none_or(|pid| task.thread.pid == pid));
        leader.or_else(|| members.next().map(|(key, _)| key))
    }

    pub fn table(&mut self, task: TaskKey) -> &mut Table {
        &mut self.tables[self.tasks[task].table].value
    }

    pub fn directories(&mut self, task: TaskKey) -> &mut Directories {
        &mut self.directories[self.tasks[task].directories].value
    }

    pub fn set_umask(&mut self, task: TaskKey, umask: u32) {
        let directories = self[task].directories;
        self[task].thread.umask = Some(umask);
        if self.directories[directories].users > 1 {
            self.tasks.retain(|_, other| {
                if other.directories == directories {
                    other.thread.umask = Some(umask);
                }
                true
            });
        }
    }
}

impl Index<TaskKey> for Tasks {
    type Output = Task;

    #[inline]
    fn index(&self, key: TaskKey) -> &Task {
        &self.tasks[key]
    }
}

impl IndexMut<TaskKey> for Tasks {
    #[inline]
    fn index_mut(&mut self, key: TaskKey) -> &mut Task {
        &mut self.tasks[key]
    }
}

/// The flags of a call that makes a thread.
pub fn clone_flags(call: &Call) -> i64 {
    match call.sys {
        Sys::Vfork => CLONE_VM | CLONE_VFORK,
        _ => call.get(Field::Flags).unwrap_or(0),
    }
}

impl Files {
    /// Starts a thread whose making the trace does not show.
    #[cold]
    pub(super) fn adopt(&mut self, tid: Tid, pid: Option<Pid>, time: Nanos, sink: Sink) -> TaskKey {
        self.make_room(tid, time, sink);
        // Without a process id it is most likely one more thread of a process that was attached to.
        let sibling =
            self.tasks.of_process(pid).filter(|_| pid != Some(Pid(tid.0)) || self.attached);
        let mut task = match sibling {
            Some(sibling) => self.child_of(sibling, tid, AS_THREAD),
            None => self.new_process(tid, pid),
        };
        task.seen = true;
        let key = self.start(task, None, time, sink);
        if sibling.is_none() {
            self.assume_standard_streams(key);
        }
        key
    }

    fn new_process(&mut self, tid: Tid, pid: Option<Pid>) -> Task {
        let directories = Directories { root: self.names.root, cwd: self.starting_directory() };
        let tasks = &mut self.tasks;
        tasks.next_process += 1;
        let (process, pid) = (ProcessId(tasks.next_process - 1), pid.unwrap_or(Pid(tid.0)));
        Task {
            thread: Thread {
                id: ThreadId(0),
                process,
                tid,
                pid,
                name: None,
                umask: self.umask,
                cgroup: None,
            },
            table: tasks.tables.own(Table::default()),
            directories: tasks.directories.own(directories),
            space: tasks.spaces.own(Space::default()),
            process: tasks.processes.own(()),
            announced: false,
            seen: false,
            exiting: false,
        }
    }

    fn child_of(&mut self, parent: TaskKey, tid: Tid, flags: i64) -> Task {
        let Tasks { tasks, tables, directories, spaces, processes, next_process, .. } =
            &mut self.tasks;
        let (parent, opens) = (&tasks[parent], &mut self.opens);
        let mut thread = Thread { tid, ..parent.thread.clone() };
        let process = if flags & CLONE_THREAD == 0 {
            (thread.process, thread.pid) = (ProcessId(*next_process), Pid(tid.0));
            *next_process += 1;
            processes.own(())
        } else {
            processes.share(parent.process)
        };
        Task {
            thread,
            process,
            table: match flags & CLONE_FILES {
                0 => tables.own(tables[parent.table].value.copy(opens)),
                _ => tables.share(parent.table),
            },
            directories: match flags & CLONE_FS {
                0 => directories.own(directories[parent.directories].value),
                _ => directories.share(parent.directories),
            },
            space: match flags & CLONE_VM {
                0 => spaces.own(spaces[parent.space].value.copy(opens)),
                _ => spaces.share(parent.space),
            },
            announced: false,
            seen: false,
            exiting: false,
        }
    }

    fn start(
        &mut self,
        mut task: Task,
        parent: Option<TaskKey>,
        time: Nanos,
        sink: Sink,
    ) -> TaskKey {
        let (tasks, tid) = (&mut self.tasks, task.thread.tid);
        task.thread.id = ThreadId(tasks.next_thread);
        task.thread.name = tasks.early_names.remove(&tid).or(task.thread.name);
        task.thread.cgroup = task.thread.cgroup.or(tasks.early_cgroups.remove(&task.thread.pid));
        tasks.next_thread += 1;
        let key = tasks.tasks.insert(task);
        tasks.by_tid.insert(tid, key);
        self.names.alone = tasks.tasks.len() == 1;
        let parent = parent.map(|parent| &tasks[parent].thread);
        sink(&Operation::Spawn { thread: &tasks[key].thread, parent, time });
        key
    }

    /// Starts the child of `parent`.
    pub(super) fn spawn(&mut self, parent: TaskKey, tid: Tid, flags: i64, time: Nanos, sink: Sink) {
        let parent_tid = self.tasks[parent].thread.tid;
        if parent_tid == tid {
            return;
        }
        self.make_room(tid, time, sink);
        if let Some(parent) = self.tasks.find(parent_tid) {
            let child = self.child_of(parent, tid, flags);
            self.start(child, Some(parent), time, sink);
        }
    }

    /// Ends the thread that last had `tid`, and others if there are too many.
    fn make_room(&mut self, tid: Tid, time: Nanos, sink: Sink) {
        if let Some(old) = self.tasks.find(tid) {
            self.end(old, time, sink);
        }
        if self.tasks.tasks.len() >= limits::THREADS {
            self.end_where(|task| task.exiting || !task.seen, time, sink);
            if self.tasks.tasks.len() >= limits::THREADS / 10 * 9 {
                self.names.beyond = Some(Beyond::Threads);
                let recent = self.tasks.next_thread - limits::THREADS as u64 / 2;
                self.end_where(|task| task.thread.id.0 < recent, time, sink);
            }
        }
    }

    pub(super) fn end_where(&mut self, chosen: impl Fn(&Task) -> bool, time: Nanos, sink: Sink) {
        let ended = self.tasks.tasks.iter().filter(|(_, task)| chosen(task));
        for task in ended.map(|(key, _)| key).collect::<Vec<_>>() {
            self.end(task, time, sink);
        }
    }

    /// Ends all threads of the process that `waiter` has reaped.
    pub(super) fn end_process(&mut self, pid: Pid, waiter: TaskKey, time: Nanos, sink: Sink) {
        if self.tasks[waiter].thread.tid.0 == pid.0 {
            return;
        }
        let own = self.tasks[waiter].process;
        if let Some(leader) = self.tasks.find(Tid(pid.0)) {
            self.end(leader, time, sink);
        }
        if self.tasks.leaderless.remove(&pid) {
            self.end_where(|task| task.thread.pid == pid && task.process != own, time, sink);
        }
    }

    pub(super) fn end(&mut self, key: TaskKey, time: Nanos, sink: Sink) {
        let last = self.tasks.processes[self.tasks[key].process].users == 1;
        self.hand_over_requests(key, last, time, sink);
        let tasks = &mut self.tasks;
        let task = tasks.tasks.remove(key);
        tasks.by_tid.remove(&task.thread.tid);
        if last {
            tasks.leaderless.remove(&task.thread.pid);
        } else if task.thread.pid.0 == task.thread.tid.0 {
            tasks.leaderless.insert(task.thread.pid);
        }
        tasks.recent = None;
        tasks.departed.truncate(MOST_DEPARTED);
        tasks.departed.push_front((task.thread.tid, task.thread.id));
        tasks.processes.leave(task.process);
        tasks.directories.leave(task.directories);
        let (table, space) = (tasks.tables.leave(task.table), tasks.spaces.leave(task.space));
        let held = table.iter().flat_map(Table::held).chain(space.iter().flat_map(Space::held));
        held.for_each(|open| self.opens.let_go(open));
        self.names.alone = tasks.tasks.len() <= 1;
        sink(&Operation::Exit { thread: &task.thread, last, time });
        self.release(&task.thread, time, sink);
    }

    /// Another thread of the process, to take over what `task` leaves unfinished.
    pub(super) fn sibling(&self, task: TaskKey) -> Option<TaskKey> {
        let process = self.tasks[task].process;
        let mut others = self.tasks.tasks.iter();
        others.find(|(key, other)| *key != task && other.process == process).map(|(key, _)| key)
    }

    /// The thread `former` goes on as its process's leader `tid`.
    pub(super) fn supersede(&mut self, tid: Tid, former: Tid, time: Nanos, sink: Sink) {
        let Some(task) = self.tasks.find(former).filter(|_| former != tid) else { return };
        if let Some(leader) = self.tasks.find(tid) {
            self.end(leader, time, sink);
        }
        self.tasks.by_tid.remove(&former);
        self.tasks.by_tid.insert(tid, task);
        self.tasks.recent = None;
        self.tasks[task].thread.tid = tid;
    }

    /// Gives the thread its own copy of what `flags` names.
    pub(super) fn unshare(&mut self, key: TaskKey, flags: i64) {
        let Tasks { tasks, tables, directories, .. } = &mut self.tasks;
        let task = &mut tasks[key];
        if flags & CLONE_FILES != 0 && tables[task.table].users > 1 {
            tables.leave(task.table);
            task.table = tables.own(tables[task.table].value.copy(&mut self.opens));
        }
        if flags & (CLONE_FS | CLONE_NEWNS) != 0 && directories[task.directories].users > 1 {
            directories.leave(task.directories);
            task.directories = directories.own(directories[task.directories].value);
        }
    }

    pub(super) fn exec(&mut self, task: TaskKey, program: Option<&[u8]>) {
        self.unshare(task, CLONE_FILES);
        let opens = &mut self.opens;
        let table = self.tasks.table(task);
        table.close_where(0..=i32::MAX, |slot| slot.close_on_exec, opens);
        table.slots.trim();
        std::mem::take(&mut table.registered).into_values().for_each(|open| opens.let_go(open));
        let fresh = self.tasks.spaces.own(Space::default());
        let old = std::mem::replace(&mut self.tasks[task].space, fresh);
        let old = self.tasks.spaces.leave(old);
        old.iter().flat_map(Space::held).for_each(|open| opens.let_go(open));
        if let Some(name) = program.map(|path| iotape_model::path::split(path).1) {
            // The kernel keeps this much of it.
            self.tasks[task].thread.name = Some(name[..name.len().min(15)].into());
        }
    }
}
