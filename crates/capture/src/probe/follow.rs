//! Aiming an object that includes `follow.h` at its target.

use super::records::*;
use super::{Object, ProbeError};
use crate::snapshot;
use aya::maps::{Array, CgroupArray, HashMap};
use iotape_model::{Glob, Pid};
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
    /// The same, and the descendants that they have already.
    Trees(Vec<Pid>),
    /// The processes whose name matches, now or later, and their descendants.
    Named(Glob),
    /// Whatever runs in this cgroup v2 directory or below it, even if that is made anew.
    Cgroup(PathBuf),
    /// Every process in this PID namespace.
    All,
}

impl Target {
    /// Whether the recording is over once the threads that are followed have ended.
    pub(super) fn can_end(&self) -> bool {
        matches!(self, Target::Held(_) | Target::Processes(_) | Target::Trees(_))
    }

    pub(super) fn settings(&self) -> Result<Vec<(&'static str, u32)>, ProbeError> {
        let scope = match self {
            Target::Held(_) | Target::Processes(_) | Target::Trees(_) => SCOPE_CHOSEN,
            Target::Named(_) => SCOPE_NAMED,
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
        self.follow_target().map(drop)
    }

    /// The first half of [`Object::follow`].
    pub(crate) fn attach_following(&mut self) -> Result<(), ProbeError> {
        if self.kernel.is_old() {
            self.attach("follow_free", "sched_process_free")?;
        }
        match self.target.clone() {
            Some(Target::Named(pattern)) => self.attach_naming(&pattern)?,
            Some(Target::Cgroup(_)) => {
                self.attach("follow_removed_cgroup", "cgroup_rmdir")?;
                self.attach("follow_made_cgroup", "cgroup_mkdir")?;
            }
            _ => {}
        }
        self.attach("follow_exit", "sched_process_exit")?;
        self.attach("follow_exec", "sched_process_exec")?;
        self.attach("follow_spawn", "task_newtask")
    }

    /// The second half of [`Object::follow`]. Gives the running processes that it chose by their ids.
    pub(crate) fn follow_target(&mut self) -> Result<Vec<Pid>, ProbeError> {
        self.set_counter(COUNTER_BEGUN, super::now().0);
        match self.target.clone() {
            Some(Target::Held(pid)) => _ = self.adopt(&[pid], CHOSEN_HELD)?,
            Some(Target::Processes(pids)) => {
                return self.adopt(&pids, CHOSEN_RUNNING).map(|_| pids);
            }
            Some(Target::Trees(roots)) => return self.adopt_trees(roots),
            Some(Target::Named(pattern)) => {
                let named =
                    snapshot::process_names().into_iter().filter(|one| one.matches(&pattern));
                return self.adopt_trees(named.map(|process| process.pid).collect());
            }
            Some(Target::Cgroup(directory)) => self.set_cgroup(&directory)?,
            Some(Target::All) | None => {}
        }
        Ok(Vec::new())
    }

    /// A process can have a child between the look at `/proc` and its adoption, so this looks again
    /// until it finds only children that were followed from their start.
    fn adopt_trees(&mut self, roots: Vec<Pid>) -> Result<Vec<Pid>, ProbeError> {
        let mut pids = roots;
        loop {
            let found = snapshot::with_descendants(&pids);
            if !self.adopt(&found, CHOSEN_RUNNING)? {
                return Ok(pids);
            }
            pids = found;
        }
    }

    /// Follows members of a cgroup, or of the machine, without waiting for their next call.
    pub(crate) fn follow_members(&mut self, pids: &[Pid]) -> Result<(), ProbeError> {
        self.adopt(pids, CHOSEN_MEMBER).map(drop)
    }

    /// Follows one thread of the recorder itself.
    pub(crate) fn follow_own_thread(&mut self, tid: u32) -> Result<(), ProbeError> {
        self.adopt(&[Pid(tid)], CHOSEN_RUNNING).map(drop)
    }

    /// Says whether any of their threads was not followed yet.
    fn adopt(&mut self, ids: &[Pid], how: u32) -> Result<bool, ProbeError> {
        const DOING: &str = "choose the target";
        let map = self.ebpf.map_mut("chosen").expect("follow.h's map");
        let mut chosen =
            HashMap::<_, u32, u32>::try_from(map).map_err(ProbeError::refused(DOING))?;
        for id in ids {
            chosen.insert(id.0, how, 0).map_err(ProbeError::refused(DOING))?;
        }
        let at_first = self.counter(COUNTER_ADOPTED);
        // A thread that was not yet followed may have made another behind the visit's back.
        loop {
            let before = self.counter(COUNTER_ADOPTED);
            self.visit_tasks("adopt_chosen")?;
            if self.counter(COUNTER_ADOPTED) == before {
                return Ok(before > at_first);
            }
        }
    }

    fn attach_naming(&mut self, pattern: &Glob) -> Result<(), ProbeError> {
        const DOING: &str = "set the pattern of names";
        let automaton = automaton(pattern).ok_or_else(|| {
            ProbeError::Target(format!("--name {}: the pattern has over 63 characters", pattern.0))
        })?;
        let map = self.ebpf.map_mut("name_pattern").expect("follow_name.h's map");
        let mut slot = Array::<_, [u8; size_of::<NamePattern>()]>::try_from(map)
            .map_err(ProbeError::refused(DOING))?;
        let bytes: [u8; size_of::<NamePattern>()] = bytemuck::cast(automaton);
        slot.set(0, bytes, 0).map_err(ProbeError::refused(DOING))?;
        self.attach("follow_renamed", "task_rename")?;
        self.attach("follow_executed", "sched_process_exec")
    }

    fn set_cgroup(&mut self, path: &Path) -> Result<(), ProbeError> {
        let unusable = |cause: &dyn std::fmt::Display| {
            ProbeError::Target(format!(
                "{}: {cause}; give a directory of the cgroup v2 file system, such as /sys/fs/cgroup/system.slice/NAME.service",
                path.display()
            ))
        };
        let directory = File::open(path).map_err(|error| unusable(&error))?;
        let map = self.ebpf.map_mut("cgroup").expect("follow.h's map");
        let mut slot =
            CgroupArray::try_from(map).map_err(ProbeError::refused("choose the cgroup"))?;
        slot.set(0, directory.as_fd(), 0).map_err(|_| unusable(&"not a cgroup"))?;
        self.set_cgroup_path(&path.canonicalize().map_err(|error| unusable(&error))?)
    }

    /// Tells `follow_cgroup.h` the names that lead to the cgroup, and the cgroups that have them now.
    fn set_cgroup_path(&mut self, path: &Path) -> Result<(), ProbeError> {
        const DOING: &str = "note the cgroup's path";
        let maps = self.ebpf.maps_disjoint_mut(["cgroup_steps", "cgroup_distances"]);
        let [steps, distances] = maps.map(|map| map.expect("follow_cgroup.h's map"));
        let mut steps = HashMap::<_, [u8; size_of::<CgroupStep>()], u32>::try_from(steps)
            .map_err(ProbeError::refused(DOING))?;
        let mut distances =
            HashMap::<_, u64, u32>::try_from(distances).map_err(ProbeError::refused(DOING))?;
        let device = fs::metadata(path).ok().map(|found| found.dev());
        for (distance, cgroup) in (0..MOST_CGROUP_STEPS).zip(path.ancestors()) {
            let parent = cgroup.parent().and_then(|parent| fs::metadata(parent).ok());
            let parent = parent.filter(|parent| Some(parent.dev()) == device);
            let (Some(parent), Some(name)) = (parent, cgroup.file_name()) else { break };
            let name = std::array::from_fn(|at| *name.as_encoded_bytes().get(at).unwrap_or(&0));
            let step: [u8; size_of::<CgroupStep>()] = bytemuck::cast(CgroupStep { distance, name });
            steps.insert(step, 0, 0).map_err(ProbeError::refused(DOING))?;
            distances.insert(parent.ino(), distance + 1, 0).map_err(ProbeError::refused(DOING))?;
        }
        Ok(())
    }
}

/// The pattern in the form that `follow_name.h` runs, unless it has too many elements.
fn automaton(pattern: &Glob) -> Option<NamePattern> {
    let mut automaton = NamePattern { advancing: [0; 256], stars: 0, accepting: 1 };
    for element in pattern.elements() {
        let bit = automaton.accepting;
        let Some(bytes) = element else {
            automaton.stars |= bit;
            continue;
        };
        bytes.into_iter().for_each(|byte| automaton.advancing[usize::from(byte)] |= bit);
        automaton.accepting = bit.checked_mul(2)?;
    }
    Some(automaton)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_automaton_matches_what_the_pattern_does() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut text = |parts: &[&str]| -> String {
            (0..random.usize(..6)).map(|_| parts[random.usize(..parts.len())]).collect()
        };
        let mut matched = 0;
        for _ in 0..2000 {
            let pattern = text(&["a", "b", "*", "?", "[!a]", "[ab]", "[", r"\*", r"\"]);
            let (pattern, name) = (Glob(pattern.as_str().into()), text(&["a", "b", "*", "["]));
            let NamePattern { advancing, stars, accepting } = automaton(&pattern).unwrap();
            let step =
                |states: u64, byte| (states & advancing[usize::from(byte)]) << 1 | states & stars;
            let matches = name.bytes().fold(1, step) & accepting != 0;
            assert_eq!(matches, pattern.matches(name.as_bytes()), "{pattern:?} {name}");
            matched += u32::from(matches);
        }
        assert!(matched > 100);
        assert!(automaton(&Glob("a".repeat(64).as_str().into())).is_none());
    }
}
