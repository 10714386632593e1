//! One demand's way through a file system, as a state machine that stops wherever a call would sleep.

use super::cache::{READAHEAD, REQUEST_PAGES};
use super::journal::Transaction;
use super::{Kernel, Volume};
use crate::demand::{Demand, Kind, flags::*};
use crate::disk::{Direction, FileSystem, Wait};
use crate::pages::PAGE;
use iotape_analyze::Op;
use iotape_model::Nanos;

/// The tick of the clock that files' times are set by, at Debian's 250 Hz.
const TICK: Nanos = Nanos(4_000_000);
/// How far a long read's recorded fetches run ahead of its copying, in pages.
const STRIDE: u64 = 4 * REQUEST_PAGES;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    /// Reads metadata; this many reads are left.
    Lookups(u16),
    Start,
    /// Reads on from a page. The recorded fetches before `fetched` have been made.
    Read {
        page: u64,
        fetched: u64,
    },
    /// Waits while too many pages are dirty.
    Throttle,
    /// A direct write has ended.
    Written {
        allocates: bool,
    },
    /// Writes the file's dirty pages, from one on.
    WriteOut(u64),
    /// Waits until all files' are written.
    WriteAll,
    Commit,
    AwaitCommit {
        transaction: Transaction,
        then_flush: bool,
    },
    Checkpoint,
    Flush,
    Done,
}

/// A demand that is being served.
#[derive(Clone, Copy, Debug)]
pub struct Job {
    pub demand: Demand,
    volume: usize,
    stage: Stage,
}

impl Job {
    #[inline]
    pub fn new(demand: Demand, volume: usize) -> Job {
        let stage = if demand.lookups > 0 { Stage::Lookups(demand.lookups) } else { Stage::Start };
        Job { demand, volume, stage }
    }
}

/// The next stage, and what must be waited for first.
type Next = (Stage, Option<Wait>);

impl Kernel<'_> {
    /// Takes a job as far as it gets at `now`, and gives its next wait unless it is done.
    #[inline]
    pub fn serve(&mut self, job: &mut Job, now: Nanos) -> Option<Wait> {
        while job.stage != Stage::Done {
            let wait;
            (job.stage, wait) = self.step(job, now);
            if let Some(wait) = wait.filter(|wait| wait.until > now) {
                return Some(wait);
            }
            self.advance(now);
            if now == Nanos(u64::MAX) {
                break;
            }
        }
        None
    }

    #[inline]
    fn step(&mut self, job: &Job, now: Nanos) -> Next {
        let (demand, volume) = (&job.demand, &mut self.volumes[job.volume]);
        match job.stage {
            Stage::Lookups(left) if left > 0 && !self.is_warm => {
                let is_own = matches!(demand.kind, Kind::Read | Kind::Sync);
                let pages = if is_own { 0 } else { demand.extra_pages / u32::from(demand.lookups) };
                let bytes = u64::from(pages.max(1)) * PAGE;
                (Stage::Lookups(left - 1), Some(volume.device.submit(now, Direction::Read, bytes)))
            }
            Stage::Lookups(_) => (Stage::Start, None),
            Stage::Start => self.start(job, now),
            Stage::Read { page, fetched } => self.read(job, page, fetched, now),
            Stage::Throttle => match volume.throttle() {
                Some(wait) => (Stage::Throttle, Some(wait)),
                None if demand.has(SYNCS_DATA) => (Stage::WriteOut(demand.pages().start), None),
                None => (Stage::Done, None),
            },
            Stage::Written { allocates } => {
                if allocates {
                    volume.change(demand.file, true, 0, now);
                }
                let is_durable = volume.disk.fua && !allocates && !demand.has(SYNCS_TIMES);
                (
                    if demand.has(SYNCS_DATA) && !is_durable { Stage::Commit } else { Stage::Done },
                    None,
                )
            }
            Stage::WriteOut(page) => write_out(volume, demand, page, now),
            Stage::WriteAll => match volume.writing_all() {
                Some(wait) => (Stage::WriteAll, Some(wait)),
                None => (Stage::Commit, None),
            },
            Stage::Commit => commit(volume, demand, now),
            Stage::AwaitCommit { transaction, then_flush } => {
                match volume.journal.commit(transaction, now) {
                    Some(wait) => (job.stage, Some(wait)),
                    None if demand.is_sync_of_all() => (Stage::Checkpoint, None),
                    None => (if then_flush { Stage::Flush } else { Stage::Done }, None),
                }
            }
            Stage::Checkpoint => (Stage::Flush, volume.checkpoint(now)),
            Stage::Flush => (Stage::Done, Some(volume.device.flush(now))),
            Stage::Done => (Stage::Done, None),
        }
    }

    /// Whether the page cache does for this demand what it did in the recording.
    #[inline]
    fn is_as_recorded(&self, job: &Job) -> bool {
        self.has_recorded_cache
            && job.demand.has(OBSERVED)
            && self.volumes[job.volume].disk.readahead.is_none()
    }

    #[inline]
    fn start(&mut self, job: &Job, now: Nanos) -> Next {
        let (demand, is_as_recorded) = (&job.demand, self.is_as_recorded(job));
        let (file, pages, volume) = (demand.file, demand.pages(), &mut self.volumes[job.volume]);
        let next = match demand.kind {
            Kind::Look => return (Stage::Done, None),
            Kind::Read if !demand.has(DIRECT) => return self.read(job, pages.start, 0, now),
            Kind::Read | Kind::Write if demand.has(DIRECT) && volume.is_dirty(file, &pages) => {
                volume.write_out(file, pages.clone(), now);
                (Stage::Start, volume.writing(file, &pages, now))
            }
            Kind::Read => (Stage::Done, Some(direct(volume, demand, Direction::Read, now))),
            Kind::Write => {
                let starting = || self.calls.starting.get(&file);
                let bytes = demand.offset..demand.offset.saturating_add(demand.bytes);
                let allocates = demand.has(ALLOCATES)
                    || volume.file_system == FileSystem::Btrfs
                    || demand.has(FIRST)
                        && starting().is_none_or(|file| !file.written.covers(bytes));
                write(volume, demand, allocates && !demand.has(RAW), now)
            }
            Kind::Prefetch if is_as_recorded => {
                volume.fetch(file, demand.fetched(), now);
                return (Stage::Done, None);
            }
            Kind::Prefetch => (Stage::Done, None),
            Kind::Evict | Kind::StartWriteback | Kind::Sync => {
                if demand.op() == Some(Op::Rename) {
                    volume.change(file, true, 1, now);
                }
                (Stage::WriteOut(pages.start), None)
            }
            Kind::Change | Kind::Allocate | Kind::Discard => change(volume, demand, now),
            Kind::SyncFileSystem | Kind::SyncAll => {
                volume.start_writing_all(now);
                (Stage::WriteAll, None)
            }
        };
        if self.is_cache_modelled && next.0 != Stage::Start {
            self.cache.change(demand);
            self.cache.fetches.drain(..).for_each(|run| volume.fetch(file, run, now));
        }
        next
    }

    #[inline]
    fn read(&mut self, job: &Job, page: u64, mut fetched: u64, now: Nanos) -> Next {
        let (demand, is_as_recorded) = (&job.demand, self.is_as_recorded(job));
        let (file, end, volume) = (demand.file, demand.pages().end, &mut self.volumes[job.volume]);
        let reached;
        if is_as_recorded {
            reached = end.min(page + STRIDE);
            let all = demand.fetched();
            let from = all.start.max(fetched);
            fetched = if reached == end { all.end } else { all.end.min(reached + STRIDE) };
            if from < fetched {
                volume.fetch(file, from..fetched, now);
            }
        } else {
            reached = self.cache.read(demand, page, volume.disk.readahead.unwrap_or(READAHEAD));
            self.cache.fetches.drain(..).for_each(|run| volume.fetch(file, run, now));
        }
        let stage =
            if reached == end { Stage::Done } else { Stage::Read { page: reached, fetched } };
        (stage, volume.fetching(file, &(page..reached), now))
    }
}

fn direct(volume: &mut Volume, demand: &Demand, direction: Direction, now: Nanos) -> Wait {
    let requests = u64::from(demand.requests).max(demand.bytes.div_ceil(REQUEST_PAGES * PAGE));
    volume.device.submit_split(now, direction, demand.bytes, requests)
}

#[inline]
fn write(volume: &mut Volume, demand: &Demand, allocates: bool, now: Nanos) -> Next {
    let (stall, stamp) = (volume.journal.stall(), now.0 / TICK.0 + 1);
    let file = volume.file(demand.file);
    if file.locked.until > now {
        return (Stage::Start, Some(file.locked));
    }
    if file.stamp != stamp && !demand.has(RAW) {
        if stall.is_some() {
            return (Stage::Start, stall);
        }
        file.stamp = stamp;
        volume.change(demand.file, false, 0, now);
    }
    if !demand.has(DIRECT) {
        if allocates && demand.has(FIRST) && demand.offset.is_multiple_of(PAGE) {
            volume.extend(demand.file, demand.offset / PAGE);
        }
        volume.dirty(demand.file, &demand.pages(), allocates, now);
        return (Stage::Throttle, None);
    }
    let wait = direct(volume, demand, Direction::Write, now);
    if demand.has(ALLOCATES) && volume.file_system != FileSystem::Btrfs {
        volume.file(demand.file).locked = wait;
    }
    (Stage::Written { allocates }, Some(wait))
}

/// Changes a name, an attribute or a file's extents.
fn change(volume: &mut Volume, demand: &Demand, now: Nanos) -> Next {
    let (file, pages) = (demand.file, demand.pages());
    let discards = demand.kind == Kind::Discard;
    let writing = volume.writing(file, &pages, now).filter(|_| discards);
    if let Some(wait) = volume.journal.stall().or(writing) {
        return (Stage::Start, Some(wait));
    }
    let affects_data = !matches!(demand.op(), Some(Op::Setattr | Op::Xattr));
    volume.change(file, affects_data, demand.has(NAMES).into(), now);
    if discards {
        volume.discard(file, &pages, matches!(demand.op(), None | Some(Op::Unlink | Op::Close)));
    }
    (Stage::Done, None)
}

fn write_out(volume: &mut Volume, demand: &Demand, page: u64, now: Nanos) -> Next {
    let (file, pages) = (demand.file, demand.pages());
    let (is_first, waits) = (page == pages.start, demand.has(SYNCS_DATA | AWAITS_WRITEBACK));
    if is_first && waits {
        let stall = volume.journal.stall().filter(|_| volume.file(file).allocates);
        if let Some(wait) = volume.rewriting(file, now).or(stall) {
            return (Stage::WriteOut(page), Some(wait));
        }
    }
    let mut unseen = if demand.kind == Kind::Sync { u64::from(demand.extra_pages) } else { 0 };
    // On tmpfs only the first write to a mapped page faults, so later ones are not in the trace.
    if is_first && demand.has(MAPPED) && !volume.is_dirty(file, &pages) {
        unseen = unseen.max(1);
    }
    if demand.kind == Kind::Sync && demand.has(OBSERVED) {
        volume.forget_seams(file);
    }
    if let Some((next, room)) = volume.write_out(file, page..pages.end, now) {
        return (Stage::WriteOut(next), Some(room));
    }
    let wait = if unseen > 0 || demand.requests > 0 {
        Some(direct(volume, &Demand { bytes: unseen * PAGE, ..*demand }, Direction::Write, now))
    } else {
        volume.writing(file, &pages, now).filter(|_| waits)
    };
    (if demand.has(SYNCS_DATA) { Stage::Commit } else { Stage::Done }, wait)
}

/// Makes durable what has been written: by a commit if the inode has changed, else by a flush.
fn commit(volume: &mut Volume, demand: &Demand, now: Nanos) -> Next {
    volume.finish_writes(demand.file, now);
    let (latest, file_system) = (volume.journal.latest(), volume.file_system);
    let file = volume.file(demand.file);
    let mut transaction = match demand.kind {
        _ if demand.is_sync_of_all() || demand.has(DIRECTORY) => latest,
        _ if demand.has(SYNCS_TIMES) => file.changed,
        _ => file.data_changed,
    };
    if demand.kind == Kind::Sync && demand.has(ALLOCATES) && !volume.journal.will_flush(transaction)
    {
        transaction = volume.journal.change(0);
    }
    let needs_flush = !demand.has(DIRECTORY) && file_system != FileSystem::Btrfs;
    let then_flush = needs_flush && !volume.journal.will_flush(transaction);
    (Stage::AwaitCommit { transaction, then_flush }, None)
}
