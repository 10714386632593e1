//! The running processes: their names and their descendants.

use foldhash::{HashMap, HashSet};
use iotape_model::{Bytes, Glob, Pid, Tid, path};
use std::fs;

/// The kernel keeps this many bytes of a process's name.
const KEPT: usize = 15;

/// A running process's name, as the kernel has it and as it was before the kernel cut it short.
pub(crate) struct ProcessName {
    pub pid: Pid,
    kept: Bytes,
    pub whole: Bytes,
}

impl ProcessName {
    pub fn matches(&self, pattern: &Glob) -> bool {
        [&self.kept, &self.whole].into_iter().any(|name| pattern.matches(path::split(name).1))
    }
}

/// Every process but this one, the kernel's threads and zombies.
pub(crate) fn process_names() -> Vec<ProcessName> {
    let named = |pid: Pid| {
        parent(pid).filter(|_| pid.0 != std::process::id())?;
        let kept = super::name(Tid(pid.0))?;
        let whole = (kept.len() == KEPT).then(|| whole_name(pid, &kept)).flatten();
        Some(ProcessName { pid, whole: whole.unwrap_or_else(|| kept.clone()), kept })
    };
    super::numbers("/proc").unwrap_or_default().into_iter().map(Pid).filter_map(named).collect()
}

/// The name of a script follows that of its interpreter, and perhaps one option.
fn whole_name(pid: Pid, kept: &[u8]) -> Option<Bytes> {
    let words = super::host::program_of(pid).into_iter().chain(super::command_line(pid)).take(4);
    let mut names = words.map(|word| Bytes::from(path::split(&word).1));
    names.find(|name| name.starts_with(kept) && !name[KEPT..].contains(&b' '))
}

/// The processes, and after them their living descendants, parents first.
///
/// The descendants leave out iotape, and the processes above it, such as `sudo`: those wait for
/// iotape, which would wait for them.
pub fn with_descendants(roots: &[Pid]) -> Vec<Pid> {
    let processes = super::numbers("/proc").unwrap_or_default().into_iter().map(Pid);
    let parents: HashMap<Pid, Pid> =
        processes.filter_map(|pid| Some((pid, parent(pid)?))).collect();
    let mut children: HashMap<Pid, Vec<Pid>> = HashMap::default();
    for (&child, &parent) in &parents {
        children.entry(parent).or_default().push(child);
    }
    let own = Pid(std::process::id());
    let above = std::iter::successors(Some(own), |pid| parents.get(pid).copied());
    let above: HashSet<Pid> = above.take(parents.len()).collect();

    let (mut found, mut next) = (roots.to_vec(), 0);
    let mut seen: HashSet<Pid> = roots.iter().copied().chain([own]).collect();
    while let Some(parent) = found.get(next) {
        let mut new = children.remove(parent).unwrap_or_default();
        new.retain(|&child| seen.insert(child));
        new.sort_unstable();
        found.extend(new);
        next += 1;
    }
    found.retain(|pid| !above.contains(pid) || roots.contains(pid));
    found
}

/// The parent of a process that is neither a kernel thread nor a zombie.
fn parent(pid: Pid) -> Option<Pid> {
    const PF_KTHREAD: u32 = 0x20_0000;
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The name comes before these, in parentheses, and can hold any byte.
    let after_name = &stat[stat.iter().rposition(|&byte| byte == b')')? + 1..];
    let words: Vec<&str> = str::from_utf8(after_name).ok()?.split_whitespace().collect();
    let number = |index: usize| words.get(index)?.parse::<u32>().ok();
    let (parent, flags, threads) = (number(1)?, number(6)?, number(17)?);
    let is_zombie = words[0] == "Z" && threads <= 1;
    (!is_zombie && flags & PF_KTHREAD == 0).then_some(Pid(parent))
}
