//! Counts each busy file's habits as the calls go by.

use super::habits::{Habits, Slow};
use super::lookups::Seekers;
use super::{Finding, Surroundings, judge, rank};
use crate::visit::{Moved, Other, Visit};
use crate::{Activity, FileSummary};
use foldhash::HashMap;
use foldhash::fast::FixedState;
use iotape_model::{Action, FileKind, Header, Health, Interface, Nanos, Sys, Thread, ThreadId};
use std::hash::{BuildHasher, Hash};

/// `(files, calls)`: until so many files are watched, another is after so many calls on it.
const ADMISSION: [(usize, u64); 3] = [(2_000, 0), (30_000, 32), (usize::MAX, 4096)];
const FINGERPRINTS: usize = 1 << 15;
const OUTLIER: Nanos = Nanos(10_000_000);
const STALL: Nanos = Nanos(500_000_000);
/// The time that a byte may take on top of those: 20 MB/s.
const NANOS_A_BYTE: u64 = 50;
/// No finding is about the length of a shorter call.
pub(super) const LOCK_WAIT: Nanos = Nanos(5_000_000);
/// Refusals of a lock that are further apart than this are not one wait.
const RETRY: Nanos = Nanos(250_000_000);

pub(crate) struct Watcher {
    files: Vec<Habits>,
    /// Hashes of recent reads and opens. A later one may take an earlier one's place, so repeats
    /// can be missed, and are as good as never made up.
    fingerprints: Vec<u32>,
    last_uncached: Nanos,
    last_refusals: HashMap<ThreadId, Nanos>,
    seekers: Seekers,
}

impl Default for Watcher {
    fn default() -> Watcher {
        Watcher {
            files: Vec::new(),
            fingerprints: vec![0; FINGERPRINTS],
            last_uncached: Nanos::ZERO,
            last_refusals: HashMap::default(),
            seekers: Seekers::default(),
        }
    }
}

impl Watcher {
    pub(crate) fn exit(&mut self, thread: ThreadId) {
        self.last_refusals.remove(&thread);
    }

    /// The place of the file's habits, if it is watched or should be from now on.
    #[inline(always)]
    fn admit(&mut self, index: usize, file: &mut FileSummary, urgent: bool) -> Option<usize> {
        match file.habits {
            0 => self.admit_new(index, file, urgent),
            place => Some(place as usize - 1),
        }
    }

    #[inline(never)]
    fn admit_new(&mut self, index: usize, file: &mut FileSummary, urgent: bool) -> Option<usize> {
        let watched = self.files.len();
        let (_, calls) = ADMISSION.into_iter().find(|(files, _)| watched < *files)?;
        if !file.kind.is_storage() || !file.found || file.calls() <= calls && !urgent {
            return None;
        }
        self.files.push(Habits { file: index, partial: file.calls() > 1, ..Habits::default() });
        file.habits = self.files.len() as u32;
        Some(watched)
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
        thread: &Thread,
        visit: &Visit,
        moved: &Moved,
    ) {
        let time = visit.time();
        let Some(at) = self.admit(index, file, time >= OUTLIER) else { return };
        if time >= OUTLIER {
            self.slow_call(at, thread, visit, usize::from(moved.write), moved.bytes);
        }
        if moved.bytes == 0 {
            return;
        }
        let habits = &mut self.files[at];
        habits.who.vote(thread);
        let direction = if moved.write { &mut habits.writes } else { &mut habits.reads };
        direction.all.add(time);
        direction.bytes = direction.bytes.saturating_add(moved.bytes);
        // Async requests end out of order.
        let slack =
            moved.bytes.saturating_mul(if visit.interface == Interface::Call { 4 } else { 32 });
        let jump = moved.offset.is_some_and(|offset| direction.place(offset, moved.bytes, slack));
        if jump {
            direction.jumps.add(time);
        } else if moved.small {
            direction.small.add(time);
            direction.small_bytes = direction.small_bytes.saturating_add(moved.bytes);
        }
        if moved.direct || jump && moved.fetched {
            habits.uncached += 1;
            if visit.start >= self.last_uncached {
                habits.alone.add(time);
            }
            self.last_uncached = self.last_uncached.max(visit.finish);
            if moved.direct && moved.misaligned {
                habits.misaligned.add(time);
            }
        }
        if !moved.write {
            self.read(at, thread, moved, time);
        } else if moved.synced {
            habits.synced_writes.add(time);
        } else {
            habits.unsynced_bytes = habits.unsynced_bytes.saturating_add(moved.bytes);
        }
    }

    #[inline]
    fn read(&mut self, at: usize, thread: &Thread, moved: &Moved, time: Nanos) {
        let Some(offset) = moved.offset else { return };
        let version = (self.files[at].life, self.files[at].writes.all.count);
        if self.seen_before((at, version, thread.process, offset, moved.bytes)) {
            let habits = &mut self.files[at];
            habits.repeats.add(time);
            habits.repeated_bytes = habits.repeated_bytes.saturating_add(moved.bytes);
        }
    }

    /// Takes a call that moved no data, which is already counted in `file`.
    pub(crate) fn other_call(
        &mut self,
        (index, file): (usize, &mut FileSummary),
        thread: &Thread,
        visit: &Visit,
        other: &Other,
    ) {
        if !file.found {
            return self.seekers.add(thread);
        }
        let (time, Other { activity, refused_lock, refused_direct, .. }) = (visit.duration, *other);
        let urgent = time >= LOCK_WAIT || refused_lock || refused_direct;
        let Some(at) = self.admit(index, file, urgent) else { return };
        if refused_lock || activity == Activity::Locks {
            return self.lock(at, thread, visit, refused_lock);
        }
        if refused_direct {
            self.files[at].who.vote(thread);
            self.files[at].troubles.get_or_insert_default().refused_direct.add(time);
        }
        let is_sync = visit.sys.action() == Action::Sync;
        let flushed = if is_sync { std::mem::take(&mut self.files[at].unsynced_bytes) } else { 0 };
        // How much a sync of a file system or a mapping has to write is not known.
        let judged = !matches!(visit.sys, Sys::Syncfs | Sys::Msync);
        if time >= OUTLIER && activity.is_storage() && judged {
            self.slow_call(at, thread, visit, if is_sync { 2 } else { 3 }, flushed);
        }
        match visit.sys.action() {
            _ if other.failed => {}
            Action::Open if file.kind == FileKind::Regular => {
                let again = self.seen_before((at, self.files[at].life, thread.process));
                let habits = &mut self.files[at];
                habits.who.vote(thread);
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

    fn lock(&mut self, at: usize, thread: &Thread, visit: &Visit, refused: bool) {
        if refused {
            let last = self.last_refusals.insert(thread.id, visit.finish);
            let since = last.map(|last| visit.finish - last).filter(|&since| since <= RETRY);
            let troubles = self.files[at].troubles.get_or_insert_default();
            troubles.lock_refusals.add(since.unwrap_or_default());
            troubles.waiter.vote(thread);
        } else if visit.blocked >= LOCK_WAIT {
            let troubles = self.files[at].troubles.get_or_insert_default();
            troubles.lock_waits.add(visit.duration);
            troubles.waiter.vote(thread);
        }
    }

    #[cold]
    fn slow_call(&mut self, at: usize, thread: &Thread, visit: &Visit, class: usize, bytes: u64) {
        let excess = visit.blocked - Nanos(bytes.saturating_mul(NANOS_A_BYTE));
        // An AIO request lasts until the program cares to reap it.
        if excess >= OUTLIER && visit.interface != Interface::Aio {
            let troubles = self.files[at].troubles.get_or_insert_default();
            let slow =
                if excess >= STALL { &mut troubles.stalls } else { &mut troubles.outliers[class] };
            slow.add(thread, visit);
        }
    }

    /// The findings, with the most time at stake first. `files` are as they were given before.
    pub(crate) fn findings(
        &self,
        files: &[FileSummary],
        Surroundings { cpu, amplification }: Surroundings,
        header: &Header,
        health: &Health,
    ) -> Vec<Finding> {
        let mut suspicions = Vec::new();
        for habits in &self.files {
            suspicions.extend(judge::file(habits, &files[habits.file]));
        }
        suspicions.extend(self.seekers.storm(files));
        // Writes that the trace cannot see would pass for amplification.
        if let Some(amplification) = amplification.filter(|_| health.blind_spots.is_empty()) {
            suspicions.extend(amplification.judge(files, &self.files));
        }
        rank::rank(suspicions, header, health.duration, cpu.unhindered(health.duration))
    }
}

impl Slow {
    fn add(&mut self, thread: &Thread, visit: &Visit) {
        let time = visit.duration;
        self.calls.add(time);
        self.who.vote(thread);
        if time > self.worst {
            (self.worst, self.worst_start, self.worst_name) = (time, visit.start, visit.sys.name());
        }
    }
}
