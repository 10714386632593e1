//! Finds the parents that keep several children running, and start another whenever any has ended,
//! as `make -j` and `xargs -P` do. Such a parent waits for a number of exits, and not for one child.

use crate::Clue;
use foldhash::HashMap;
use iotape_model::constants::WNOHANG;
use iotape_model::{CallOp, Field, ProcessId};

/// Fewer starts in a vacant place show no pattern. A shell's loop beside a background job has none.
const LEAST_REFILLS: u64 = 8;
/// The parents that are kept. Each needs a progress counter.
const MOST_POOLS: usize = 256;

#[derive(Default)]
pub struct Families {
    living: HashMap<ProcessId, Family>,
    pools: Vec<(ProcessId, u64)>,
}

#[derive(Default)]
struct Family {
    /// The children that have started, exited, and been waited for.
    started: u64,
    exited: u64,
    reaped: u64,
    /// The most that the parent has had at once.
    most: u64,
    /// The last child, until that is waited for.
    youngest: Option<u32>,
    /// Whether the last wait took whichever child had ended, and left a younger one running.
    has_vacancy: bool,
    refills: u64,
}

impl Families {
    /// Gives the clue of a child's first node.
    pub fn start(&mut self, parent: ProcessId, child: u32) -> Clue {
        let family = self.living.entry(parent).or_default();
        family.started += 1;
        family.refills += u64::from(std::mem::take(&mut family.has_vacancy));
        family.most = family.most.max(family.started - family.reaped);
        family.youngest = Some(child);
        Clue::ChildStarts { parent, number: family.started }
    }

    /// Gives the clue of its last node.
    pub fn exit(&mut self, parent: ProcessId) -> Clue {
        let Some(family) = self.living.get_mut(&parent) else { return Clue::None };
        family.exited += 1;
        Clue::ChildExits { parent }
    }

    /// Gives the clue of a sleep that a child's exit has ended.
    pub fn woken(&self, parent: ProcessId) -> Option<Clue> {
        let family = self.living.get(&parent)?;
        Some(Clue::AwaitsChildren { parent, exits: family.exited.min(family.reaped + 1) })
    }

    /// Gives the clue of a `wait` that returned a child.
    pub fn reap(&mut self, op: &CallOp) -> Clue {
        let parent = op.thread.process;
        let Some(family) = self.living.get_mut(&parent) else { return Clue::None };
        family.reaped = family.exited.min(family.reaped + 1);
        family.youngest.take_if(|&mut child| op.call.outcome.value() == Some(child.into()));
        let takes_any = op.call.get(Field::Value).is_some_and(|chosen| chosen <= 0);
        family.has_vacancy = takes_any && family.youngest.is_some();
        // One that only looks waits for nothing, unless it was looking for the last child's end.
        let only_looks = op.call.has_flag(WNOHANG) && family.reaped < family.started;
        let exits = if only_looks { 0 } else { family.reaped };
        if takes_any { Clue::AwaitsChildren { parent, exits } } else { Clue::None }
    }

    /// Notes that a process has ended.
    pub fn end(&mut self, process: ProcessId) {
        let Some(family) = self.living.remove(&process) else { return };
        let is_pool = family.refills >= LEAST_REFILLS.max(family.reaped / 4);
        if is_pool && self.pools.len() < MOST_POOLS {
            self.pools.push((process, family.most));
        }
    }

    /// Each such parent, with the number of children that it keeps running.
    pub fn finish(mut self) -> Vec<(ProcessId, u64)> {
        let mut living = Vec::from_iter(self.living.keys().copied());
        living.sort_unstable();
        living.into_iter().for_each(|process| self.end(process));
        self.pools
    }
}
