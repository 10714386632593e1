//! Telling of processes whose start the recording did not see.

use crate::probe::Target;
use crate::snapshot::{self, CgroupPaths, Snapshot};
use foldhash::{HashMap, HashSet};
use iotape_model::constants::{CLONE_FILES, CLONE_FS, CLONE_THREAD, CLONE_VM};
use iotape_model::{Event, EventKind, Fd, Nanos, Pid, Tid};
use std::fs;
use std::path::Path;

/// Describes each running process once.
#[derive(Default)]
pub struct Running {
    snapshot: Snapshot,
    cgroups: CgroupPaths,
    /// Living threads that a description has told of.
    described: HashSet<Tid>,
    /// The processes that the kernel side described, each with the thread that it did so for.
    attached: HashMap<Pid, Attached>,
}

struct Attached {
    tid: Tid,
    /// Its first descriptor of each open file.
    open_files: HashMap<u64, Fd>,
}

impl Running {
    /// The events for a command that is held.
    pub fn describe_held(&mut self, pid: Pid, time: Nanos) -> Vec<Event> {
        let events = self.snapshot.held(pid).unwrap_or_default();
        events.into_iter().map(|event| Event { time, ..event }).collect()
    }

    /// The events for the thread's process, unless the thread is known. One that is gone by now
    /// has none; its calls still carry the attributes of their files.
    pub fn meet(&mut self, tid: Tid, pid: Pid, time: Nanos) -> Vec<Event> {
        if self.described.contains(&tid) {
            return Vec::new();
        }
        let events = self.snapshot.running(pid, time).unwrap_or_default();
        self.described.extend(events.iter().map(|event| event.tid));
        events
    }

    /// The kernel side is about to describe the thread's process, all but its mounts.
    pub fn meet_process(&mut self, tid: Tid, pid: Pid, time: Nanos) -> Vec<Event> {
        self.attached.insert(pid, Attached { tid, open_files: HashMap::default() });
        let mounts = self.snapshot.new_mounts(tid).into_iter();
        mounts.map(|kind| Event { time, tid, pid: Some(pid), kind }).collect()
    }

    /// Another thread of a process that the kernel side described.
    pub fn meet_sibling(&mut self, child: Tid, pid: Pid, time: Nanos) -> Vec<Event> {
        let flags = CLONE_VM | CLONE_THREAD | CLONE_FILES | CLONE_FS;
        match self.attached.get(&pid).filter(|_| self.is_news(child)) {
            Some(&Attached { tid, .. }) => {
                vec![Event { time, tid, pid: Some(pid), kind: EventKind::Spawn { child, flags } }]
            }
            None => self.meet(child, pid, time),
        }
    }

    /// The event for a thread that is in the cgroup with this id. To be in the root is no news,
    /// unless it `has_moved` there.
    pub fn cgroup(&mut self, pid: Pid, id: u32, has_moved: bool) -> Option<EventKind> {
        self.cgroups.of(id, pid).filter(|path| has_moved || &**path != b"/").map(EventKind::Cgroup)
    }

    /// An earlier descriptor of the newly attached process for the same open file.
    pub fn same_as(&mut self, pid: Pid, open_file: u64, fd: Fd) -> Option<(Tid, Fd)> {
        let process = self.attached.get_mut(&pid)?;
        let first = *process.open_files.entry(open_file).or_insert(fd);
        (first != fd).then_some((process.tid, first))
    }

    /// Whether a thread is news, and not one that was there in time to be described from `/proc`.
    pub fn is_news(&self, tid: Tid) -> bool {
        !self.described.contains(&tid)
    }

    pub fn exited(&mut self, tid: Tid) {
        self.described.remove(&tid);
        self.attached.retain(|_, process| process.tid != tid);
    }
}

/// The processes that are in the target's cgroup, or on the machine, now.
pub fn members_of(target: &Target) -> Vec<Pid> {
    let mut pids = match target {
        Target::Held(_) | Target::Processes(_) | Target::Trees(_) | Target::Named(_) => Vec::new(),
        Target::Cgroup(directory) => members(directory),
        Target::All => everyone(),
    };
    // A cgroup lists the members that this PID namespace cannot see as 0.
    pids.retain(|pid| pid.0 != std::process::id() && pid.0 != 0);
    pids
}

fn members(cgroup: &Path) -> Vec<Pid> {
    let listed = fs::read_to_string(cgroup.join("cgroup.procs")).unwrap_or_default();
    let mut pids: Vec<Pid> = listed.lines().filter_map(|line| line.parse().ok().map(Pid)).collect();
    for entry in fs::read_dir(cgroup).into_iter().flatten().flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            pids.extend(members(&entry.path()));
        }
    }
    pids
}

/// Every process but the kernel's threads, which have no program.
fn everyone() -> Vec<Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok().map(Pid));
    pids.filter(|pid| snapshot::status(Tid(pid.0), "VmSize").is_some()).collect()
}
