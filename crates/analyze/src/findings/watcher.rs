//! Counts each busy file's habits as the calls go by.

use super::amplification::Amplification;
use super::cpu_waits::CpuWaits;
use super::habits::{Habits, Slow};
use super::lookups::Seekers;
use super::{Finding, judge, rank};
use crate::{Activity, FileSummary, Op};
use foldhash::HashMap;
use foldhash::fast::FixedState;
use iotape_model::constants::{O_DIRECT, O_DSYNC, RWF_DSYNC, RWF_SYNC};
use iotape_model::{
    Action, CallOp, Errno, Field, FileKind, Header, Health, Interface, Nanos, Operation, Sys,
    ThreadId, Transfer,
};
use std::hash::{BuildHasher, Hash};

pub(super) const SMALL: u64 = 1024;
const BLOCK: u64 = 4096;
/// `(files, calls)`: until so many files are watched, another is after so many calls on it.
const ADMISSION: [(usize, u64); 3] = [(2_000, 0), (30_000, 32), (usize::MAX, 4096)];
const FINGERPRINTS: usize = 1 << 15;
const OUTLIER: Nanos = Nanos(10_000_000);
const STALL: Nanos = Nanos(500_000_000);
/// The time that a byte may take on top of those: 20 MB/s.
const NANOS_A_BYTE: u64 = 50;
const LOCK_WAIT: Nanos = Nanos(5_000_000);
/// Refusals of a lock that are further apart than this are not one wait.
const RETRY: Nanos = Nanos(250_000_000);

pub(crate) struct Watcher {
    files: Vec<Habits>,
    /// Hashes of recent reads and opens. A later one may take an earlier one's place, so repeats
    /// can be missed, and are as good as never made up.
    fingerprints: Vec<u32>,
    last_uncached: Nanos,
    last_refusals: HashMap<ThreadId, Nanos>,
    cpu: CpuWaits,
    seekers: Seekers,
    amplification: Option<Amplification>,
}

impl Watcher {
    pub(crate) fn new(header: &Header) -> Watcher {
        Watcher {
            files: Vec::new(),
            fingerprints: vec![0; FINGERPRINTS],
            last_uncached: Nanos::ZERO,
            last_refusals: HashMap::default(),
            cpu: CpuWaits::default(),
            seekers: Seekers::default(),
            amplification: header.layers.block.then(Amplification::default),
        }
    }

    /// Takes an operation that is not a call.
    pub(crate) fn note(&mut self, operation: &Operation) {
        if let Some(amplification) = &mut self.amplification {
            amplification.note(operation);
        }
        self.cpu.note(operation);
        if let Operation::Exit { thread, .. } = operation {
            self.last_refusals.remove(&thread.id);
        }
    }

    /// The place of the file's habits, if it is watched or should be from now on.
    #[inline]
    fn admit(&mut self, index: usize, file: &mut FileSummary, urgent: bool) -> Option<usize> {
        if file.habits == 0 {
            let watched = self.files.len();
            let (_, calls) = ADMISSION.into_iter().find(|(files, _)| watched < *files)?;
            if !file.kind.is_storage() || !file.found || file.calls() <= calls && !urgent {
                return None;
            }
            self.files.push(Habits { file: index, partial: file.calls() > 1, ..Habits::default() });
            file.habits = self.files.len() as u32;
        }
        Some(file.habits as usize - 1)
    }

    #[inline]
    fn seen_before(&mut self, what: impl Hash) -> bool {
        let hash = FixedState::default().hash_one(what).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let print = hash as u32 | 1;
        let slot = (hash >> (u64::BITS - FINGERPRINTS.ilog2())) as usize;
        std::mem::replace(&mut self.fingerprints[slot], print) == print
    }

    /// Takes one side of a call that moved data, which is already counted in `file`.
    #[inline]
    pub(crate) fn transfer(
        &mut self,
        (index, file): (usize, &mut FileSummary),
        op: &CallOp,
        side: &Transfer,
        write: bool,
        time: Nanos,
    ) {
        let Some(at) = self.admit(index, file, time >= OUTLIER) else { return };
        if time >= OUTLIER {
            self.slow_call(at, op, usize::from(write), side.bytes);
        }
        if side.bytes == 0 {
            return;
        }
        let habits = &mut self.files[at];
        habits.who.vote(op.thread);
        let direction = if write { &mut habits.writes } else { &mut habits.reads };
        direction.all.add(time);
        direction.bytes = direction.bytes.saturating_add(side.bytes);
        // Async requests end out of order.
        let slack = side.bytes.saturating_mul(if op.interface == Interface::Call { 4 } else { 32 });
        let jump = side.offset.is_some_and(|offset| direction.place(offset, side.bytes, slack));
        if jump {
            direction.jumps.add(time);
        } else if side.asked.unwrap_or(side.bytes) <= SMALL {
            direction.small.add(time);
            direction.small_bytes = direction.small_bytes.saturating_add(side.bytes);
        }
        let direct = side.file.flags.is_some_and(|flags| flags & O_DIRECT != 0);
        if direct || jump && op.call.get(Field::Fetched) > Some(0) {
            self.uncached(at, op, side, direct, time);
        }
        if write { self.write(at, op, side, time) } else { self.read(at, op, side, time) }
    }

    fn uncached(&mut self, at: usize, op: &CallOp, side: &Transfer, direct: bool, time: Nanos) {
        let habits = &mut self.files[at];
        habits.uncached += 1;
        if op.start >= self.last_uncached {
            habits.alone.add(time);
        }
        self.last_uncached = self.last_uncached.max(op.finish);
        let edges = side.offset.unwrap_or(0) | side.asked.unwrap_or(0);
        if direct && !edges.is_multiple_of(BLOCK) {
            habits.misaligned.add(time);
        }
    }

    #[inline]
    fn read(&mut self, at: usize, op: &CallOp, side: &Transfer, time: Nanos) {
        let Some(offset) = side.offset else { return };
        let version = (self.files[at].life, self.files[at].writes.all.count);
        if self.seen_before((at, version, op.thread.process, offset, side.bytes)) {
            let habits = &mut self.files[at];
            habits.repeats.add(time);
            habits.repeated_bytes = habits.repeated_bytes.saturating_add(side.bytes);
        }
    }

    #[inline]
    fn write(&mut self, at: usize, op: &CallOp, side: &Transfer, time: Nanos) {
        let habits = &mut self.files[at];
        let takes_flags = op.call.sys == Sys::Pwritev2;
        if side.file.flags.is_some_and(|flags| flags & O_DSYNC != 0)
            || takes_flags && (op.call.has_flag(RWF_DSYNC) || op.call.has_flag(RWF_SYNC))
        {
            habits.synced_writes.add(time);
        } else {
            habits.unsynced_bytes = habits.unsynced_bytes.saturating_add(side.bytes);
        }
    }

    /// Takes a call that moved no data, which is already counted in `file`.
    pub(crate) fn other_call(
        &mut self,
        (index, file): (usize, &mut FileSummary),
        op: &CallOp,
        activity: Activity,
    ) {
        if !file.found {
            return self.seekers.add(op.thread);
        }
        let (time, outcome) = (op.call.duration.unwrap_or_default(), op.call.outcome);
        let refused_lock = matches!(outcome.errno(), Some(Errno::EAGAIN | Errno::EACCES))
            && Op::of_call(op.call) == Some(Op::Lock);
        let refused_direct = outcome.errno() == Some(Errno::EINVAL)
            && matches!(op.call.action(), Action::Read | Action::Write)
            && op.first.open.and_then(|open| open.flags).is_some_and(|flags| flags & O_DIRECT != 0);
        let urgent = time >= LOCK_WAIT || refused_lock || refused_direct;
        let Some(at) = self.admit(index, file, urgent) else { return };
        if refused_lock || activity == Activity::Locks {
            return self.lock(at, op, refused_lock);
        }
        if refused_direct {
            self.files[at].who.vote(op.thread);
            self.files[at].troubles.get_or_insert_default().refused_direct.add(time);
        }
        let is_sync = op.call.action() == Action::Sync;
        let flushed = if is_sync { std::mem::take(&mut self.files[at].unsynced_bytes) } else { 0 };
        // How much a sync of a file system or a mapping has to write is not known.
        let judged = !matches!(op.call.sys, Sys::Syncfs | Sys::Msync);
        if time >= OUTLIER && activity.is_storage() && judged {
            self.slow_call(at, op, if is_sync { 2 } else { 3 }, flushed);
        }
        match op.call.action() {
            _ if outcome.failed() => {}
            Action::Open if file.kind == FileKind::Regular => {
                let again = self.seen_before((at, self.files[at].life, op.thread.process));
                let habits = &mut self.files[at];
                habits.who.vote(op.thread);
                habits.opens.add(time);
                habits.reopens += u64::from(again);
            }
            Action::Close => self.files[at].closes.add(time),
            Action::Remove | Action::Rename => self.replaced(file),
            _ => {}
        }
    }

    /// Notes that the path no longer leads to the file that it did.
    pub(crate) fn replaced(&mut self, file: &FileSummary) {
        if let Some(habits) = self.files.get_mut((file.habits as usize).wrapping_sub(1)) {
            habits.life += 1;
            habits.earlier_spans = habits.earlier_spans.saturating_add(habits.reads.span());
            habits.reads.range = None;
        }
    }

    fn lock(&mut self, at: usize, op: &CallOp, refused: bool) {
        if refused {
            let last = self.last_refusals.insert(op.thread.id, op.finish);
            let since = last.map(|last| op.finish - last).filter(|&since| since <= RETRY);
            let troubles = self.files[at].troubles.get_or_insert_default();
            troubles.lock_refusals.add(since.unwrap_or_default());
            troubles.waiter.vote(op.thread);
        } else if op.call.duration >= Some(LOCK_WAIT) && self.cpu.blocked(op) >= LOCK_WAIT {
            let troubles = self.files[at].troubles.get_or_insert_default();
            troubles.lock_waits.add(op.call.duration.unwrap_or_default());
            troubles.waiter.vote(op.thread);
        }
    }

    #[cold]
    fn slow_call(&mut self, at: usize, op: &CallOp, class: usize, bytes: u64) {
        let excess = self.cpu.blocked(op) - Nanos(bytes.saturating_mul(NANOS_A_BYTE));
        // An AIO request lasts until the program cares to reap it.
        if excess >= OUTLIER && op.interface != Interface::Aio {
            let troubles = self.files[at].troubles.get_or_insert_default();
            let slow =
                if excess >= STALL { &mut troubles.stalls } else { &mut troubles.outliers[class] };
            slow.add(op);
        }
    }

    /// The findings, with the most time at stake first. `files` are as they were given before.
    pub(crate) fn finish(
        self,
        files: &[FileSummary],
        header: &Header,
        health: &Health,
    ) -> Vec<Finding> {
        let mut suspicions = Vec::new();
        for habits in &self.files {
            suspicions.extend(judge::file(habits, &files[habits.file]));
        }
        suspicions.extend(self.seekers.storm(files));
        // Writes that the trace cannot see would pass for amplification.
        if let Some(amplification) = self.amplification.filter(|_| health.blind_spots.is_empty()) {
            suspicions.extend(amplification.judge(files, &self.files));
        }
        rank::rank(suspicions, header, health.duration, self.cpu.unhindered(health.duration))
    }
}

impl Slow {
    fn add(&mut self, op: &CallOp) {
        let time = op.call.duration.unwrap_or_default();
        self.calls.add(time);
        self.who.vote(op.thread);
        if time > self.worst {
            (self.worst, self.worst_start, self.worst_name) = (time, op.start, op.call.sys.name());
        }
    }
}
