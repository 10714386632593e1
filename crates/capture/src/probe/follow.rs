//! Aiming an object that includes `follow.h` at its target.

use super::records::*;
use super::{Object, ProbeError};
use aya::maps::{CgroupArray, HashMap};
use iotape_model::Pid;
use std::fs::{self, File};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// The threads to trace. The recorder's own are never among them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// A launched command that is held before its `execve`, and all that it starts.
    Held(Pid),
    /// Running processes, with all their threads and later children.
    Processes(Vec<Pid>),
    /// Whatever runs in this cgroup v2 folder or below it.
    Cgroup(PathBuf),
    /// Every process in this PID namespace.
    All,
}

impl Target {
    /// Whether the recording is over once the threads that are followed have ended.
    pub(super) fn can_end(&self) -> bool {
        matches!(self, Target::Held(_) | Target::Processes(_))
    }

    pub(super) fn settings(&self) -> Result<Vec<(&'static str, u32)>, ProbeError> {
        let scope = match self {
            Target::Held(_) | Target::Processes(_) => SCOPE_CHOSEN,
            Target::Cgroup(_) => SCOPE_CGROUP,
            Target::All => SCOPE_ALL,
        };
        let namespace =
            fs::metadata("/proc/self/ns/pid").map_err(ProbeError::refused("read /proc/self/ns"))?;
        let (namespace, pid) = (namespace.ino() as u32, std::process::id());
        Ok(vec![("scope", scope), ("own_namespace", namespace), ("own_pid", pid)])
    }
}

impl Object {
    /// Attaches the programs of `follow.h`, and starts to follow the target.
    pub fn follow(&mut self) -> Result<(), ProbeError> {
        self.attach_following()?;
        self.follow_target()
    }

    /// The first half of [`Object::follow`].
    pub(crate) fn attach_following(&mut self) -> Result<(), ProbeError> {
        self.attach("follow_exit", "sched_process_exit")?;
        self.attach("follow_exec", "sched_process_exec")?;
        self.attach("follow_spawn", "task_newtask")
    }

    /// The second half of [`Object::follow`].
    pub(crate) fn follow_target(&mut self) -> Result<(), ProbeError> {
        self.set_counter(COUNTER_BEGUN, super::now().0);
        match self.target.clone() {
            Some(Target::Held(pid)) => self.adopt(&[pid.0], CHOSEN_HELD),
            Some(Target::Processes(pids)) => {
                self.adopt(&pids.iter().map(|pid| pid.0).collect::<Vec<_>>(), CHOSEN_RUNNING)
            }
            Some(Target::Cgroup(folder)) => self.set_cgroup(&folder),
            Some(Target::All) | None => Ok(()),
        }
    }

    /// Follows members of a cgroup, or of the machine, without waiting for their next call.
    pub(crate) fn follow_members(&mut self, pids: &[Pid]) -> Result<(), ProbeError> {
        self.adopt(&pids.iter().map(|pid| pid.0).collect::<Vec<_>>(), CHOSEN_MEMBER)
    }

    /// Follows one thread of the recorder itself.
    pub(crate) fn follow_own_thread(&mut self, tid: u32) -> Result<(), ProbeError> {
        self.adopt(&[tid], CHOSEN_RUNNING)
    }

    fn adopt(&mut self, ids: &[u32], how: u32) -> Result<(), ProbeError> {
        const DOING: &str = "choose the target";
        let map = self.ebpf.map_mut("chosen").expect("follow.h's map");
        let mut chosen =
            HashMap::<_, u32, u32>::try_from(map).map_err(ProbeError::refused(DOING))?;
        for id in ids {
            chosen.insert(id, how, 0).map_err(ProbeError::refused(DOING))?;
        }
        // A thread that was not yet followed may have made another behind the visit's back.
        loop {
            let before = self.counter(COUNTER_ADOPTED);
            self.visit_tasks("adopt_chosen")?;
            if self.counter(COUNTER_ADOPTED) == before {
                return Ok(());
            }
        }
    }

    fn set_cgroup(&mut self, path: &Path) -> Result<(), ProbeError> {
        let unusable = |cause: &dyn std::fmt::Display| {
            ProbeError::Target(format!(
                "{}: {cause}; give a folder of the cgroup v2 file system, such as /sys/fs/cgroup/system.slice/NAME.service",
                path.display()
            ))
        };
        let folder = File::open(path).map_err(|error| unusable(&error))?;
        let map = self.ebpf.map_mut("cgroup").expect("follow.h's map");
        let mut slot =
            CgroupArray::try_from(map).map_err(ProbeError::refused("choose the cgroup"))?;
        slot.set(0, folder.as_fd(), 0).map_err(|_| unusable(&"not a cgroup"))
    }
}
