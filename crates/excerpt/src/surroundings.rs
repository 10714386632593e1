//! What a recorder tells only once, and the resolver does not keep: mounts, blind spots, and the
//! names and cgroups of the untraced tasks that use a disk.

use foldhash::{HashMap, HashSet};
use iotape_model::{BlindSpot, Bytes, Device, Event, EventKind, Mount, Nanos, Pid, Tid};
use std::collections::BTreeSet;
use std::hash::Hash;

/// The most entries of each kind. No event says that a mount or an untraced task has gone.
const MOST: usize = 1 << 13;

/// A map that drops the half that was used least lately when it is full.
struct Latest<K, V> {
    entries: HashMap<K, (u64, V)>,
    uses: u64,
}

impl<K, V> Default for Latest<K, V> {
    fn default() -> Self {
        Latest { entries: HashMap::default(), uses: 0 }
    }
}

impl<K: Hash + Eq, V> Latest<K, V> {
    fn insert(&mut self, key: K, value: V) {
        if self.entries.len() >= MOST {
            let mut uses: Vec<u64> = self.entries.values().map(|&(used, _)| used).collect();
            let median = *uses.select_nth_unstable(MOST / 2).1;
            self.entries.retain(|_, (used, _)| *used >= median);
        }
        self.uses += 1;
        self.entries.insert(key, (self.uses, value));
    }

    fn get(&mut self, key: &K) -> Option<&V> {
        let (used, value) = self.entries.get_mut(key)?;
        self.uses += 1;
        *used = self.uses;
        Some(value)
    }

    fn oldest_first(&self) -> impl Iterator<Item = (&K, &V)> {
        let mut entries: Vec<_> = self.entries.iter().collect();
        entries.sort_unstable_by_key(|(_, (used, _))| *used);
        entries.into_iter().map(|(key, (_, value))| (key, value))
    }
}

#[derive(Default)]
pub struct Surroundings {
    /// The host and its containers have different devices at one path.
    mounts: Latest<(Bytes, Device), Mount>,
    cgroups: Latest<Pid, Bytes>,
    names: Latest<Tid, Bytes>,
    /// The tasks that have been introduced since the last checkpoint.
    introduced: HashSet<Tid>,
    blind_spots: BTreeSet<BlindSpot>,
}

impl Surroundings {
    /// Takes an event. For a task's first block event since the last checkpoint, gives the events
    /// that say who it is.
    pub fn note(&mut self, event: &Event) -> Vec<Event> {
        let pid = event.pid.unwrap_or(Pid(event.tid.0));
        let mut introductions = Vec::new();
        match &event.kind {
            EventKind::Mount(mount) => {
                self.mounts.insert((mount.path.clone(), mount.device), mount.clone())
            }
            EventKind::Blind(spot) => _ = self.blind_spots.insert(*spot),
            EventKind::Cgroup(path) => self.cgroups.insert(pid, path.clone()),
            EventKind::Name(name) => self.names.insert(event.tid, name.clone()),
            EventKind::Exit { .. } => {
                self.names.entries.remove(&event.tid);
                self.cgroups.entries.remove(&Pid(event.tid.0));
            }
            EventKind::Block(step) => {
                self.introduce(event.tid, pid, event.time, &mut introductions);
                if let Some(owner) = step.owner {
                    self.introduce(Tid(owner.0), owner, event.time, &mut introductions);
                }
            }
            _ => {}
        }
        introductions
    }

    fn introduce(&mut self, tid: Tid, pid: Pid, time: Nanos, events: &mut Vec<Event>) {
        if self.introduced.insert(tid) {
            let name = self.names.get(&tid).cloned().map(EventKind::Name);
            let cgroup = self.cgroups.get(&pid).cloned().map(EventKind::Cgroup);
            let kinds = name.into_iter().chain(cgroup);
            events.extend(kinds.map(|kind| Event { time, tid, pid: Some(pid), kind }));
        }
    }

    pub fn checkpoint(&mut self, time: Nanos, each: &mut impl FnMut(&Event)) {
        self.introduced.clear();
        let mounts = self.mounts.oldest_first().map(|(_, mount)| EventKind::Mount(mount.clone()));
        for kind in mounts.chain(self.blind_spots.iter().copied().map(EventKind::Blind)) {
            each(&Event { time, tid: Tid(0), pid: None, kind });
        }
    }
}
