//! A file system on a disk: its files' dirty pages and requests in flight, and their writeback.

use super::cache::REQUEST_PAGES;
use super::journal::{Journal, LEAST_BLOCKS, Transaction};
use crate::disk::{Device, Direction, Disk, FileSystem, Wait};
use crate::pages::{ALL, PAGE, PageSet, overlap};
use foldhash::HashMap;
use iotape_model::Nanos;
use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;

/// `dirty_writeback_centisecs`, which is also how often ext4 commits by itself.
const INTERVAL: Nanos = Nanos(5_000_000_000);
/// `dirty_expire_centisecs`.
const EXPIRY: Nanos = Nanos(30_000_000_000);
/// The requests that background writeback keeps in flight.
const BACKGROUND_DEPTH: usize = 16;
/// The same while a sync waits for it, which is all that the queue usually holds.
const SYNC_DEPTH: usize = 128;
/// Files of up to this many pages get their blocks from one pool, in turn. So the writes of several
/// new ones merge, and those that grow by turns are interleaved.
const SMALL_FILE: u64 = 16;

/// A request for some of a file's pages.
struct Flight {
    pages: Range<u64>,
    wait: Wait,
    /// Whether its end changes the file's extents or size.
    allocates: bool,
}

/// Requests in the order of their ends.
#[derive(Default)]
struct Flights(VecDeque<Flight>);

impl Flights {
    /// The last of those for some pages that end after `now`.
    fn latest(&self, pages: &Range<u64>, now: Nanos) -> Option<Wait> {
        let mut pending = self.0.iter().rev().take_while(|flight| flight.wait.until > now);
        pending.find(|flight| overlap(&flight.pages, pages)).map(|flight| flight.wait)
    }

    /// Drops those that have ended, and gives the end of the last of them that allocated.
    fn land(&mut self, now: Nanos) -> Option<Nanos> {
        let landed = std::iter::from_fn(|| self.0.pop_front_if(|flight| flight.wait.until <= now));
        landed.filter(|flight| flight.allocates).map(|flight| flight.wait.until).last()
    }
}

#[derive(Default)]
pub struct File {
    dirty: PageSet,
    dirty_pages: u64,
    dirtied: Nanos,
    /// Whether writing its dirty pages needs new blocks or a new size.
    pub allocates: bool,
    /// The first of its pages that has no block yet, while it is small.
    unplaced: Option<u64>,
    /// A bit for each of its first pages whose block does not follow that of the page before.
    seams: u16,
    /// Where writeback goes on.
    cursor: u64,
    reads: Flights,
    writes: Flights,
    /// The transactions that `fsync` and `fdatasync` must wait for.
    pub changed: Transaction,
    pub data_changed: Transaction,
    /// The tick of the kernel's clock at which its times were last set, plus one.
    pub stamp: u64,
    /// The direct write that holds its inode's lock.
    pub locked: Wait,
}

pub struct Volume {
    pub disk: Disk,
    pub file_system: FileSystem,
    pub device: Device,
    pub journal: Journal,
    files: HashMap<u32, File>,
    dirty_files: BTreeSet<u32>,
    dirty_pages: u64,
    /// The dirty pages at which background writeback starts, and at which writers wait for it.
    thresholds: [u64; 2],
    /// The files that background writeback is working through, and its requests in flight.
    backlog: VecDeque<u32>,
    background: VecDeque<Wait>,
    /// Whether someone waits for all of that.
    is_syncing: bool,
    /// When old pages and changes are next looked for.
    timer: Option<Nanos>,
    /// The small file that was last given blocks.
    last_placed: Option<u32>,
    /// The end of the last fetch.
    fetching_until: Nanos,
}

impl Volume {
    /// A volume on a host whose page cache can take `memory` bytes.
    pub fn new(disk: &Disk, file_system: FileSystem, memory: u64) -> Volume {
        Volume {
            disk: disk.clone(),
            file_system,
            device: Device::new(disk),
            journal: Journal::new(file_system, disk.fua),
            files: HashMap::default(),
            dirty_files: BTreeSet::new(),
            dirty_pages: 0,
            // Linux starts at 10%, and holds writers to a point between 15% and 20%.
            thresholds: [memory / PAGE / 10, memory / PAGE * 7 / 40],
            backlog: VecDeque::new(),
            background: VecDeque::new(),
            is_syncing: false,
            timer: None,
            last_placed: None,
            fetching_until: Nanos::ZERO,
        }
    }

    #[inline]
    pub fn file(&mut self, file: u32) -> &mut File {
        self.files.entry(file).or_default()
    }

    /// Puts a change of a file's inode in the journal. `fdatasync` needs it if it `affects_data`.
    #[inline]
    pub fn change(&mut self, file: u32, affects_data: bool, names: u64, now: Nanos) {
        let transaction = self.journal.change(names);
        let file = self.file(file);
        file.changed = transaction;
        if affects_data {
            file.data_changed = transaction;
        }
        self.arm(now);
    }

    #[inline]
    fn arm(&mut self, now: Nanos) {
        self.timer.get_or_insert(now + INTERVAL);
    }

    pub fn fetch(&mut self, file: u32, pages: Range<u64>, now: Nanos) {
        let reads = &mut self.files.entry(file).or_default().reads;
        reads.land(now);
        for start in pages.clone().step_by(REQUEST_PAGES as usize) {
            let pages = start..pages.end.min(start + REQUEST_PAGES);
            let wait = self.device.submit(now, Direction::Read, (pages.end - start) * PAGE);
            self.fetching_until = wait.until;
            reads.0.push_back(Flight { pages, wait, allocates: false });
        }
    }

    /// The wait for those of a file's pages that are being fetched.
    #[inline]
    pub fn fetching(&self, file: u32, pages: &Range<u64>, now: Nanos) -> Option<Wait> {
        if self.fetching_until <= now {
            return None;
        }
        self.files.get(&file)?.reads.latest(pages, now)
    }

    /// The wait for those that are being written.
    pub fn writing(&self, file: u32, pages: &Range<u64>, now: Nanos) -> Option<Wait> {
        self.files.get(&file)?.writes.latest(pages, now)
    }

    /// The wait for those that are being written and are dirty again, so must then be written anew.
    pub fn rewriting(&self, file: u32, now: Nanos) -> Option<Wait> {
        let file = self.files.get(&file)?;
        let mut pending = file.writes.0.iter().rev().take_while(|flight| flight.wait.until > now);
        pending.find(|flight| file.dirty.has_any(&flight.pages)).map(|flight| flight.wait)
    }

    pub fn is_dirty(&self, file: u32, pages: &Range<u64>) -> bool {
        self.dirty_pages > 0 && self.files.get(&file).is_some_and(|file| file.dirty.has_any(pages))
    }

    #[inline]
    pub fn dirty(&mut self, id: u32, pages: &Range<u64>, allocates: bool, now: Nanos) {
        let file = self.files.entry(id).or_default();
        if file.dirty.is_empty() {
            file.dirtied = now;
            self.dirty_files.insert(id);
        }
        let added = file.dirty.insert(pages);
        file.dirty_pages += added;
        file.allocates |= allocates;
        self.dirty_pages += added;
        self.arm(now);
        if self.dirty_pages > self.thresholds[0] && self.background.is_empty() {
            self.write_back(now);
        }
    }

    /// Notes that a page of a file is the first to need a new block.
    #[inline]
    pub fn extend(&mut self, id: u32, page: u64) {
        if page < SMALL_FILE {
            self.file(id).unplaced.get_or_insert(page);
        }
    }

    /// Drops the guess at where a file's blocks lie apart, since the trace shows its requests.
    pub fn forget_seams(&mut self, id: u32) {
        let file = self.file(id);
        (file.unplaced, file.seams) = (None, 0);
    }

    /// What a writer must wait for, if there are too many dirty pages.
    #[inline]
    pub fn throttle(&self) -> Option<Wait> {
        self.background.front().copied().filter(|_| self.dirty_pages > self.thresholds[1])
    }

    /// Drops dirty pages that will never be written, and with `is_gone` all about the file.
    pub fn discard(&mut self, id: u32, pages: &Range<u64>, is_gone: bool) {
        let removed = self.files.get_mut(&id).map_or(0, |file| file.dirty.remove(pages));
        self.cleaned(id, removed);
        if is_gone && !self.dirty_files.contains(&id) {
            self.files.remove(&id);
        }
    }

    fn cleaned(&mut self, id: u32, pages: u64) {
        let Some(file) = self.files.get_mut(&id).filter(|_| pages > 0) else { return };
        file.dirty_pages -= pages;
        self.dirty_pages -= pages;
        if file.dirty.is_empty() {
            file.allocates = false;
            self.dirty_files.remove(&id);
        }
    }

    /// Journals the extents and size that a file's finished writes have changed.
    pub fn finish_writes(&mut self, id: u32, now: Nanos) {
        let allocated = self.files.get_mut(&id).and_then(|file| file.writes.land(now));
        // The journal has by itself committed what lies further back.
        if allocated.is_some_and(|time| now - time < INTERVAL) {
            self.change(id, true, 0, now);
        }
    }

    /// Writes the first run of dirty pages among `pages`, in one request.
    fn write_run(&mut self, id: u32, pages: &Range<u64>, now: Nanos) -> Option<Wait> {
        self.finish_writes(id, now);
        let file = self.files.get_mut(&id)?;
        if let Some(page) = file.unplaced.take() {
            let is_apart = self.last_placed.replace(id) != Some(id);
            file.seams = file.seams & !(u16::MAX << page) | u16::from(is_apart) << page;
        }
        let mut run = file.dirty.take_run(pages, REQUEST_PAGES)?;
        let mut small = run.start + 1..run.end.min(SMALL_FILE);
        if let Some(seam) = small.find(|page| file.seams >> page & 1 != 0) {
            file.dirty.insert(&(seam..run.end));
            run.end = seam;
        }
        let count = run.end - run.start;
        let wait = self.device.submit(now, Direction::Write, count * PAGE);
        file.cursor = run.end;
        file.writes.0.push_back(Flight { pages: run, wait, allocates: file.allocates });
        self.cleaned(id, count);
        Some(wait)
    }

    /// Starts to write a file's dirty pages. If the disk's queue fills up, it gives the page to go on
    /// from and the wait for room.
    pub fn write_out(&mut self, id: u32, mut pages: Range<u64>, now: Nanos) -> Option<(u64, Wait)> {
        loop {
            self.write_run(id, &pages, now)?;
            pages.start = self.file(id).cursor;
            if let Some(wait) = self.device.full(now) {
                return Some((pages.start, wait));
            }
        }
    }

    /// Has background writeback write all that is dirty now, however new it is.
    pub fn start_writing_all(&mut self, now: Nanos) {
        self.backlog = self.dirty_files.iter().copied().collect();
        self.backlog.iter().for_each(|id| _ = self.files.get_mut(id).map(|file| file.cursor = 0));
        self.is_syncing = true;
        self.write_back(now);
    }

    /// Until it has, the time at which to ask again.
    pub fn writing_all(&self) -> Option<Wait> {
        self.background.front().copied().filter(|_| self.is_syncing)
    }

    /// Writes the metadata that has been committed to its own place, as a sync of everything does.
    pub fn checkpoint(&mut self, now: Nanos) -> Option<Wait> {
        let blocks = self.journal.take_unwritten_blocks();
        let requests = LEAST_BLOCKS + blocks / SMALL_FILE;
        (blocks > 0)
            .then(|| self.device.submit_split(now, Direction::Write, blocks * PAGE, requests))
    }

    /// Makes the next request for the files of the backlog.
    fn write_next(&mut self, now: Nanos) -> Option<Wait> {
        let mut merged = 0;
        while let Some(&id) = self.backlog.front() {
            let file = self.files.get_mut(&id).filter(|file| file.dirty_pages > 0);
            match file {
                Some(file) if file.allocates && file.dirty_pages <= SMALL_FILE => {
                    if merged + file.dirty_pages > REQUEST_PAGES {
                        break;
                    }
                    merged += file.dirty_pages;
                    self.discard(id, &ALL, false);
                    self.change(id, true, 0, now);
                }
                Some(_) if merged > 0 => break,
                Some(file) => {
                    let (rest, allocates) = (file.cursor..ALL.end, file.allocates);
                    if let Some(wait) = self.write_run(id, &rest, now) {
                        if allocates {
                            self.change(id, true, 0, now);
                        }
                        return Some(wait);
                    }
                    let file = self.file(id);
                    (file.cursor, file.dirtied) = (0, now);
                }
                None => {}
            }
            self.backlog.pop_front();
        }
        (merged > 0).then(|| self.device.submit(now, Direction::Write, merged * PAGE))
    }

    /// Keeps background writeback going while it has a backlog or too much is dirty.
    fn write_back(&mut self, now: Nanos) {
        while self.background.pop_front_if(|wait| wait.until <= now).is_some() {}
        while self.background.len() < if self.is_syncing { SYNC_DEPTH } else { BACKGROUND_DEPTH } {
            if self.is_syncing {
                self.is_syncing = !(self.backlog.is_empty() && self.background.is_empty());
            }
            let is_old = |id: &u32| self.files.get(id).is_none_or(|f| now - f.dirtied >= EXPIRY);
            match (self.is_syncing, self.dirty_pages > self.thresholds[0]) {
                (false, true) if self.backlog.is_empty() => self.backlog.extend(&self.dirty_files),
                (false, false) => while self.backlog.pop_front_if(|id| !is_old(id)).is_some() {},
                _ => {}
            }
            if self.backlog.is_empty() {
                return;
            }
            let wait = self.write_next(now);
            self.background.extend(wait);
        }
    }

    /// When it next does something of its own accord.
    #[inline]
    pub fn due(&self) -> Nanos {
        let written = self.background.front().map(|wait| wait.until);
        let never = Nanos(u64::MAX);
        (self.journal.due().unwrap_or(never))
            .min(written.unwrap_or(never))
            .min(self.timer.unwrap_or(never))
    }

    /// Does what is due at `now`.
    pub fn advance(&mut self, now: Nanos) {
        if self.journal.due() == Some(now) {
            return self.journal.advance(now, &mut self.device);
        }
        if self.timer.take_if(|timer| *timer == now).is_some() {
            self.journal.commit(self.journal.latest(), now);
            if self.backlog.is_empty() && !self.is_syncing {
                self.backlog.extend(&self.dirty_files);
            }
            if self.dirty_pages > 0 {
                // On a disk that takes longer than that for a request, there is nothing to do sooner.
                let next = self.background.front().map_or(now, |wait| wait.until - INTERVAL);
                self.arm(now.max(next));
            }
        }
        self.write_back(now);
    }
}
