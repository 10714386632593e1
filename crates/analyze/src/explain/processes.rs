//! What the trace has said of each process, traced or not, in bounded memory.

use foldhash::{HashMap, HashSet};
use iotape_model::{Bytes, Nanos, Pid, Queued};

/// How many processes are remembered at least. One that is in use is never forgotten.
const REMEMBERED: usize = 1 << 14;
/// How long the pages that a process dirtied can outlive it. Later its id may be another's.
const LONGEST_DIRTY: Nanos = Nanos(60_000_000_000);

/// A process, as far as the trace shows it.
#[derive(Clone, Default)]
pub(super) struct Process {
    pub name: Option<Bytes>,
    pub cgroup: Option<Bytes>,
    /// When it ended, if it was traced.
    ended: Option<Nanos>,
}

#[derive(Default)]
pub(super) struct Processes {
    recent: HashMap<Pid, Process>,
    older: HashMap<Pid, Process>,
    living: HashSet<Pid>,
}

impl Processes {
    pub(super) fn get(&self, pid: Pid) -> Option<&Process> {
        self.recent.get(&pid).or_else(|| self.older.get(&pid))
    }

    pub(super) fn entry(&mut self, pid: Pid) -> &mut Process {
        if self.recent.len() >= REMEMBERED {
            let forgotten = std::mem::replace(&mut self.older, std::mem::take(&mut self.recent));
            self.older.extend(forgotten.into_iter().filter(|(pid, _)| self.living.contains(pid)));
        }
        self.recent.entry(pid).or_insert_with(|| self.older.remove(&pid).unwrap_or_default())
    }

    pub(super) fn start_traced(&mut self, pid: Pid) {
        self.living.insert(pid);
    }

    pub(super) fn end_traced(&mut self, pid: Pid, time: Nanos) {
        self.living.remove(&pid);
        self.entry(pid).ended = Some(time);
    }

    /// Whether the process that had this id at that time was traced.
    pub(super) fn is_traced(&self, pid: Pid, time: Nanos) -> bool {
        let ended = || self.get(pid)?.ended;
        self.living.contains(&pid) || ended().is_some_and(|ended| time - ended < LONGEST_DIRTY)
    }

    /// Whether a traced process had ended by that time.
    pub(super) fn had_ended(&self, pid: Pid, time: Nanos) -> bool {
        let ended = || self.get(pid)?.ended;
        !self.living.contains(&pid) && ended().is_some_and(|ended| ended <= time)
    }
}

/// The process that a request's part is for; `None` for the kernel's own work.
pub(super) fn owner_of(part: &Queued) -> Option<Pid> {
    // A recording that gives no owners shows the kernel's threads only by their names.
    const KERNEL_THREADS: [&[u8]; 10] = [
        b"kworker/",
        b"ksoftirqd/",
        b"kswapd",
        b"kcompactd",
        b"xfsaild/",
        b"ext4lazyinit",
        b"btrfs-",
        b"f2fs_",
        b"dmcrypt_write",
        b"swapper",
    ];
    let is_kernels = |name: &[u8]| {
        super::is_journal_thread(name) || KERNEL_THREADS.iter().any(|start| name.starts_with(start))
    };
    let queuer = || part.pid.filter(|_| !part.name.as_deref().is_some_and(is_kernels));
    part.owner.or_else(queuer).filter(|pid| pid.0 != 0)
}
