//! A file system's journal.
//!
//! Changes join the running transaction. One transaction commits at a time, so all who ask for a
//! commit while one is under way share the next.

use crate::disk::{Device, Direction, FileSystem, Limit, Wait};
use crate::pages::PAGE;
use iotape_model::Nanos;

/// The time that the journal's thread takes to wake and gather a transaction.
const GATHERING: Nanos = Nanos(20_000);
/// The blocks of any commit: a descriptor, an inode table's, a bitmap and a group's descriptor.
pub const LEAST_BLOCKS: u64 = 4;
/// What the first change of a name adds to that: the directory's block and inode, the inode bitmap,
/// the superblock and the list of orphans.
const NAME_BLOCKS: u64 = 5;
/// How many more such changes add a block, since inodes and entries share theirs.
const CHANGES_IN_A_BLOCK: u64 = 12;

/// A transaction's number. They count up from 1, so 0 is always committed.
pub type Transaction = u64;

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Gather,
    /// Writes the changed metadata.
    Log,
    /// Makes all writes so far durable, files' data too.
    Barrier,
    /// Writes the block that says that the transaction is whole.
    Record,
    /// Makes the last write durable, on a disk without FUA.
    Flush,
}

struct Commit {
    /// The current phase, and those after it.
    phases: &'static [Phase],
    wait: Wait,
    blocks: u64,
}

pub struct Journal {
    phases: &'static [Phase],
    /// Whether metadata that is being logged cannot be changed meanwhile.
    shadows: bool,
    running: Transaction,
    /// The changes of names in it, if it has any change.
    changes: Option<u64>,
    is_requested: bool,
    /// The blocks that are committed, and not yet written to their own places.
    unwritten: u64,
    commit: Option<Commit>,
}

impl Journal {
    pub fn new(file_system: FileSystem, fua: bool) -> Journal {
        use Phase::*;
        let phases: &[Phase] = match file_system {
            FileSystem::Ext4 | FileSystem::Btrfs => &[Gather, Log, Barrier, Record, Flush],
            FileSystem::Xfs => &[Gather, Barrier, Log, Flush],
        };
        Journal {
            phases: &phases[..phases.len() - usize::from(fua)],
            shadows: file_system == FileSystem::Ext4,
            running: 1,
            changes: None,
            is_requested: false,
            unwritten: 0,
            commit: None,
        }
    }

    /// Adds a change, which made or removed this many names, and gives its transaction.
    #[inline]
    pub fn change(&mut self, names: u64) -> Transaction {
        *self.changes.get_or_insert(0) += names;
        self.running
    }

    /// The last transaction that has any change.
    pub fn latest(&self) -> Transaction {
        self.running - u64::from(self.changes.is_none())
    }

    /// What a change must wait for first. ext4 writes metadata to the log from its place in memory.
    #[inline]
    pub fn stall(&self) -> Option<Wait> {
        let commit = self.commit.as_ref().filter(|_| self.shadows)?;
        (commit.phases[0] == Phase::Log).then_some(commit.wait)
    }

    /// Whether a transaction's commit has its barrier still to come, and so also covers data that
    /// has been written by now.
    pub fn will_flush(&self, transaction: Transaction) -> bool {
        let is_early = |commit: &Commit| commit.phases[1..].contains(&Phase::Barrier);
        transaction == self.running
            || transaction + 1 == self.running && self.commit.as_ref().is_some_and(is_early)
    }

    /// Asks for a transaction to be committed. Unless it is, gives the time at which to ask again.
    pub fn commit(&mut self, transaction: Transaction, now: Nanos) -> Option<Wait> {
        if transaction == self.running {
            self.is_requested = true;
            self.start(now);
        }
        self.commit.as_ref().filter(|_| transaction + 1 >= self.running).map(|commit| commit.wait)
    }

    fn start(&mut self, now: Nanos) {
        if self.commit.is_none() && std::mem::take(&mut self.is_requested) {
            let names = self.changes.take().unwrap_or(0);
            let blocks = LEAST_BLOCKS + NAME_BLOCKS * names.min(1) + names / CHANGES_IN_A_BLOCK;
            let wait = Wait::because(Limit::Latency, now + GATHERING);
            self.commit = Some(Commit { phases: self.phases, wait, blocks });
            self.running += 1;
            self.unwritten = self.unwritten.max(LEAST_BLOCKS) + names / CHANGES_IN_A_BLOCK;
        }
    }

    pub fn take_unwritten_blocks(&mut self) -> u64 {
        std::mem::take(&mut self.unwritten)
    }

    /// When the current phase of a commit ends.
    #[inline]
    pub fn due(&self) -> Option<Nanos> {
        self.commit.as_ref().map(|commit| commit.wait.until)
    }

    /// Goes on to the next phase, at the time that was due.
    pub fn advance(&mut self, now: Nanos, device: &mut Device) {
        let Some(commit) = &mut self.commit else { return };
        commit.phases = &commit.phases[1..];
        commit.wait = match commit.phases.first() {
            Some(Phase::Log) => device.submit(now, Direction::Write, commit.blocks * PAGE),
            Some(Phase::Record) => device.submit(now, Direction::Write, PAGE),
            Some(_) => device.flush(now),
            None => {
                self.commit = None;
                return self.start(now);
            }
        };
    }
}
