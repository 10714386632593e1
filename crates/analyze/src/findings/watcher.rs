//! Keeps the counters of each busy file up to date as the calls go by.

use super::cold_files::ColdFiles;
use super::counters::{Counters, Slow, place_of};
use super::lookups::FailedLookups;
use super::rank::{self, Bar, Candidate};
use super::{Finding, RunLength, amplification, groups, judge};
use crate::summary::FileTraffic;
use crate::{Access, Activity, Busy, Class, FileSummary};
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
const LOCK_WAIT: Nanos = Nanos(5_000_000);
/// Refusals of a lock that are further apart than this are not one wait.
const RETRY: Nanos = Nanos(250_000_000);
/// One fault maps this much of what is cached around it, so the faults of a scan are so far apart.
const FAULT_AROUND: u64 = 64 << 10;

pub(crate) struct Watcher {
    files: Vec<Counters>,
    /// Hashes of recent reads and opens. A later one may take an earlier one's place, so repeats
    /// can be missed, and are as good as never made up.
    fingerprints: Vec<u32>,
    last_uncached: Nanos,
    last_refusals: HashMap<ThreadId, Nanos>,
    failed_lookups: FailedLookups,
    cold_files: ColdFiles,
    stalled: Busy,
}

impl Default for Watcher {
    fn default() -> Watcher {
        Watcher {
            files: Vec::new(),
            fingerprints: vec![0; FINGERPRINTS],
            last_uncached: Nanos::ZERO,
            last_refusals: HashMap::default(),
            failed_lookups: FailedLookups::default(),
            cold_files: ColdFiles::default(),
            stalled: Busy::new(1024),
        }
    }
}

impl Watcher {
    pub(crate) fn exit(&mut self, thread: ThreadId) {
        self.last_refusals.remove(&thread);
    }

    /// Whether a finding may need the file's own row.
    pub(crate) fn needs(&self, (index, file): (usize, &FileSummary)) -> bool {
        file.watched > 0 || self.cold_files.has(index)
    }

    /// Follows the files to their new places in the summary.
    pub(crate) fn renumber(&mut self, places: &[u32]) {
        self.files.iter_mut().for_each(|counters| counters.file = places[counters.file] as usize);
        self.cold_files.renumber(places);
    }

    /// Takes an access, which is already counted in `file`.
    #[inline]
    pub(crate) fn take(
        &mut self,
        (index, file): (usize, &mut FileSummary),
        thread: &Thread,
        access: &Access,
    ) {
        if !file.kind.is_storage() {
            return;
        }
        let mut time = access.time;
        if !file.found {
            self.failed_lookups.add(thread, access);
        } else if let Some(at) = self.admit(index, file, access) {
            self.files[at].during.add(access.start, access.finish);
            if time >= OUTLIER && self.is_stall(at, thread, access) {
                time = Nanos::ZERO;
            }
            match access.class {
                Class::Read | Class::Write => self.transfer(at, thread, access, time),
                Class::Fault => self.fault(at, thread, access, time),
                _ => self.other_call((at, file), thread, access, time),
            }
        }
        self.cold_files.take((index, file), thread, access, time);
    }

    /// The place of the file's counters, if it is watched or should be from now on.
    #[inline(always)]
    fn admit(&mut self, index: usize, file: &mut FileSummary, access: &Access) -> Option<usize> {
        match file.watched {
            0 => self.admit_new(index, file, access),
            place => Some(place as usize - 1),
        }
    }

    #[inline(never)]
    fn admit_new(
        &mut self,
        index: usize,
        file: &mut FileSummary,
        access: &Access,
    ) -> Option<usize> {
        let (watched, uses) = (self.files.len(), file.calls() + file.mapped().all.count);
        let (_, calls) = ADMISSION.into_iter().find(|(files, _)| watched < *files)?;
        let is_slow =
            access.spent() >= if access.activity == Activity::Locks { LOCK_WAIT } else { OUTLIER };
        let urgent = is_slow
            || access.hints.refused_lock
            || access.hints.refused_direct
            || access.hints.executes;
        if uses <= calls && !urgent {
            return None;
        }
        self.files.push(Counters { file: index, partial: uses > 1, ..Counters::default() });
        file.watched = self.files.len() as u32;
        Some(watched)
    }

    #[inline]
    fn seen_before(&mut self, what: impl Hash) -> bool {
        let hash = FixedState::default().hash_one(what).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let print = hash as u32 | 1;
        let slot = (hash >> (u64::BITS - FINGERPRINTS.ilog2())) as usize;
        std::mem::replace(&mut self.fingerprints[slot], print) == print
    }

    #[inline]
    fn transfer(&mut self, at: usize, thread: &Thread, access: &Access, time: Nanos) {
        let Access { bytes, hints, write, .. } = *access;
        if bytes == 0 {
            return;
        }
        let counters = &mut self.files[at];
        let direction = if write { &mut counters.writes } else { &mut counters.reads };
        direction.by.add(thread);
        direction.all.add(time);
        direction.bytes = direction.bytes.saturating_add(bytes);
        // Async requests end out of order.
        let slack = bytes.saturating_mul(if access.interface == Interface::Call { 4 } else { 32 });
        let jump = access.offset.is_some_and(|offset| direction.place(offset, bytes, slack, 0));
        if jump {
            direction.jumps.add(time);
        } else if hints.small {
            direction.small.add(time);
            direction.small_bytes = direction.small_bytes.saturating_add(bytes);
        }
        if hints.direct || jump && access.cached == Some(false) {
            counters.uncached += 1;
            if access.start >= self.last_uncached {
                counters.alone.add(time);
            }
            self.last_uncached = self.last_uncached.max(access.finish);
            if hints.direct && hints.misaligned {
                counters.misaligned.add(time);
            }
        }
        if !write {
            self.read(at, thread, access, time);
        } else if hints.synced {
            counters.synced_writes.add(time);
            counters.syncers.add(thread);
        } else {
            counters.unsynced_bytes = counters.unsynced_bytes.saturating_add(bytes);
        }
    }

    #[inline]
    fn read(&mut self, at: usize, thread: &Thread, access: &Access, time: Nanos) {
        let Some(offset) = access.offset else { return };
        let version = (self.files[at].life, self.files[at].writes.all.count);
        if self.seen_before((at, version, thread.process, offset, access.bytes)) {
            let counters = &mut self.files[at];
            counters.repeats.add(time);
            counters.repeated_bytes = counters.repeated_bytes.saturating_add(access.bytes);
        }
    }

    #[inline(never)]
    fn fault(&mut self, at: usize, thread: &Thread, access: &Access, time: Nanos) {
        let (counters, bytes) = (&mut self.files[at], access.bytes);
        if access.write {
            counters.unsynced_bytes = counters.unsynced_bytes.saturating_add(bytes);
        }
        // A minor fault can start readahead too.
        if access.cached == Some(false) || access.fetched > 0 {
            counters.cold_faults.add(time);
        }
        let faults = counters.faults.get_or_insert_default();
        faults.by.add(thread);
        faults.all.add(time);
        faults.bytes = faults.bytes.saturating_add(bytes);
        if access
            .offset
            .is_some_and(|offset| faults.place(offset, bytes, 4 * FAULT_AROUND, FAULT_AROUND))
        {
            faults.jumps.add(time);
        }
    }

    #[inline(never)]
    fn other_call(
        &mut self,
        (at, file): (usize, &FileSummary),
        thread: &Thread,
        access: &Access,
        time: Nanos,
    ) {
        if access.hints.refused_lock || access.activity == Activity::Locks {
            return self.lock(at, thread, access);
        }
        let counters = &mut self.files[at];
        counters.executable |= access.hints.executes;
        if access.hints.refused_direct {
            let troubles = counters.troubles.get_or_insert_default();
            troubles.refused.add(thread);
            troubles.refused_direct.add(time);
        }
        match access.sys.action() {
            _ if access.failed => {}
            Action::Sync if access.sys == Sys::SyncFileRange => counters.range_syncs.add(time),
            Action::Sync => {
                counters.syncers.add(thread);
                counters.unsynced_bytes = 0;
            }
            Action::Open if file.kind == FileKind::Regular => {
                counters.openers.add(thread);
                counters.opens.add(time);
                let life = counters.life;
                self.files[at].reopens += u64::from(self.seen_before((at, life, thread.process)));
            }
            Action::Close => counters.closes.add(time),
            Action::Remove | Action::Rename => self.replaced(file),
            _ => {}
        }
    }

    /// Notes that the path no longer leads to the file that it did.
    pub(crate) fn replaced(&mut self, file: &FileSummary) {
        if let Some(counters) = self.files.get_mut((file.watched as usize).wrapping_sub(1)) {
            counters.life += 1;
            (counters.reads.other_spans, counters.reads.range) = (counters.reads.span(), None);
        }
    }

    fn lock(&mut self, at: usize, thread: &Thread, access: &Access) {
        if access.hints.refused_lock {
            let last = self.last_refusals.insert(thread.id, access.finish);
            let since = last.map(|last| access.finish - last).filter(|&since| since <= RETRY);
            let troubles = self.files[at].troubles.get_or_insert_default();
            troubles.lock_refusals.add(since.unwrap_or_default());
            troubles.waiters.add(thread);
        } else if access.spent() - access.runnable >= LOCK_WAIT {
            let troubles = self.files[at].troubles.get_or_insert_default();
            troubles.lock_waits.add(access.spent());
            troubles.waiters.add(thread);
        }
    }

    /// Notes a long access if it is an outlier or a stall, and says whether it is a stall.
    #[cold]
    fn is_stall(&mut self, at: usize, thread: &Thread, access: &Access) -> bool {
        // How much a sync of a file system or a mapping has to write is not known, and an AIO
        // request's end mostly is not either.
        if matches!(access.sys, Sys::Syncfs | Sys::Msync) || access.interface == Interface::Aio {
            return false;
        }
        let (counters, class) = (&mut self.files[at], place_of(access.class));
        let bytes = match access.sys.action() {
            Action::Sync => counters.unsynced_bytes,
            _ => access.bytes.max(access.fetched),
        };
        let excess = access.time - access.runnable - Nanos(bytes.saturating_mul(NANOS_A_BYTE));
        if excess >= STALL {
            let troubles = counters.troubles.get_or_insert_default();
            troubles.stalls.add(thread, access);
            troubles.stalled[class] += access.time;
            self.stalled.add(access.start..access.finish);
        } else if excess >= OUTLIER {
            counters.troubles.get_or_insert_default().outliers[class].add(thread, access);
        }
        excess >= STALL
    }

    /// The findings, with the most time at stake first. `files` are as they were given before.
    pub(crate) fn findings(
        &self,
        files: &[FileSummary],
        traffic: &FileTraffic,
        run: &RunLength,
        header: &Header,
        health: &Health,
    ) -> Vec<Finding> {
        let unhindered = run.unhindered(health.start, health.duration);
        // Other threads may have worked on while one stood still.
        let bar =
            Bar::new(header, (unhindered - self.stalled.total()).max(Nanos(unhindered.0 / 100)));
        let of_kind = |&test| groups::candidates(test, &self.files, files, &bar);
        let mut candidates: Vec<Candidate> = judge::TESTS.iter().flat_map(of_kind).collect();
        candidates.extend(self.failed_lookups.storm(files));
        candidates.extend(self.cold_files.judge(files));
        // Writes that the trace cannot see would pass for amplification.
        if health.blind_spots.is_empty() {
            for device in &traffic.0 {
                let Some(found) = amplification::judge(device, &self.files, files) else {
                    continue;
                };
                // A stacked device sees the same writes as the one under it.
                if !candidates
                    .iter()
                    .any(|one| (one.kind.id, &one.path) == (found.kind.id, &found.path))
                {
                    candidates.push(found);
                }
            }
        }
        rank::rank(candidates, &bar, health.duration)
    }
}

impl Slow {
    fn add(&mut self, thread: &Thread, access: &Access) {
        self.calls.add(access.time);
        self.by.add(thread);
        self.during.add(access.start, access.finish);
        if access.time > self.worst {
            (self.worst, self.worst_start) = (access.time, access.start);
            self.worst_name =
                if access.class == Class::Fault { "page fault" } else { access.sys.name() };
        }
    }
}
