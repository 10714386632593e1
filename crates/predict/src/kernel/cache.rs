//! The page cache as a reader meets it: what is there, and what a miss or a mark reads ahead.
//!
//! It has no clock. It says which pages are fetched, and its caller says how long that takes.

use super::residency::{Page, Residency};
use crate::demand::{Demand, Kind, flags::*};
use crate::pages::PAGE;
use crate::program::Calls;
use foldhash::HashMap;
use iotape_resolve::Data;
use std::ops::Range;

/// Linux's usual `read_ahead_kb`, in bytes.
pub const READAHEAD: u64 = 128 << 10;
/// A larger setting is taken as this.
const MOST_READAHEAD: u64 = 256 << 20;
/// The pages of the largest request that Linux usually makes.
pub const REQUEST_PAGES: u64 = 320;

/// What the page cache holds at the start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CacheStart {
    /// What the recording found there.
    #[default]
    Recorded,
    /// No file's data.
    Cold,
    /// All that the program reads.
    Warm,
}

/// How reads through a page cache of some size fared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Misses {
    /// The pages that were read. Reading on within a page does not count again.
    pub pages_read: u64,
    /// Those of them that had to come from the disk, on demand or by readahead.
    pub pages_missed: u64,
    /// The bytes that came from the disk, with readahead that was never used.
    pub fetched_bytes: u64,
    /// The pages that were fetched or written, each as often as it entered the cache.
    pub(crate) pages_added: u64,
}

impl Misses {
    /// The share of the pages read that were missed; 0 if none was read.
    pub fn ratio(&self) -> f64 {
        self.pages_missed as f64 / self.pages_read.max(1) as f64
    }
}

/// A file's latest readahead window.
#[derive(Clone, Copy, Default)]
struct Window {
    start: u64,
    size: u64,
    /// The pages at its end, the first of which starts the next window when it is read.
    ahead: u64,
    /// Where the last read ended, in bytes.
    position: u64,
}

pub struct Cache<'a> {
    calls: &'a Calls,
    start: CacheStart,
    pages: Residency,
    windows: HashMap<u32, Window>,
    random: fastrand::Rng,
    /// The runs of pages that the caller must fetch.
    pub fetches: Vec<Range<u64>>,
    pub misses: Misses,
}

impl<'a> Cache<'a> {
    pub fn new(calls: &'a Calls, start: CacheStart, bytes: Option<u64>) -> Cache<'a> {
        Cache {
            calls,
            start,
            pages: Residency::new(bytes.map(|bytes| (bytes / PAGE).max(1))),
            windows: HashMap::default(),
            random: fastrand::Rng::with_seed(1),
            fetches: Vec::new(),
            misses: Misses::default(),
        }
    }

    /// Whether a page that the run has not touched yet is in the cache from before it.
    fn is_warm(&mut self, demand: &Demand) -> bool {
        let is_absent =
            |file: &Data| demand.offset < file.size && !file.cached.contains(demand.offset);
        let was_cold = || self.calls.starting.get(&demand.file).is_some_and(is_absent);
        let was_warm = match self.start {
            CacheStart::Recorded => !demand.has(COLD) && (demand.has(OBSERVED) || !was_cold()),
            start => start == CacheStart::Warm,
        };
        let Some(capacity) = self.pages.capacity().filter(|_| was_warm) else { return was_warm };
        // Of more data than fits, a program that starts finds none, and one that was running has a
        // share, though no trace tells which.
        let warm = self.calls.warm_pages.max(1);
        (warm <= capacity || self.calls.is_attached)
            && self.random.u64(..warm) < capacity.saturating_sub(self.misses.pages_added)
    }

    /// Takes a read on from the page `from`, as far as it gets before it fetches a second time, and
    /// gives the page that it has reached. Its disk has `readahead` bytes of that.
    pub fn read(&mut self, demand: &Demand, from: u64, readahead: u64) -> u64 {
        let (file, pages) = (demand.file, demand.pages());
        if from == pages.start {
            self.expect_refetch(demand);
        }
        let mut window = self.windows.get(&file).copied().unwrap_or_default();
        let reads_on = !demand.offset.is_multiple_of(PAGE) && window.position == demand.offset;
        let mut page = from;
        while page < pages.end {
            match self.pages.state(file, page) {
                Page::Present => {}
                Page::NeverSeen if self.is_warm(demand) => _ = self.pages.add(file, page, false),
                _ if page > from => break,
                state => {
                    let most = readahead.min(MOST_READAHEAD) / PAGE
                        * if demand.has(SEQUENTIAL) { 2 } else { 1 };
                    self.read_ahead(demand, page..pages.end, state, most, &mut window);
                }
            }
            if !(reads_on && page == pages.start) {
                self.misses.pages_read += 1;
                self.misses.pages_missed += u64::from(self.pages.read(file, page));
            }
            page += 1;
        }
        window.position = demand.offset.saturating_add(demand.bytes).min(page * PAGE);
        self.windows.insert(file, window);
        page
    }

    /// With as much memory as in the recording, what was evicted there is evicted here.
    fn expect_refetch(&mut self, demand: &Demand) {
        let is_as_recorded = self.start == CacheStart::Recorded && self.pages.capacity().is_none();
        if demand.has(REFETCHES) && is_as_recorded {
            self.pages.remove(demand.file, &demand.fetched(), false);
        }
    }

    /// Chooses what to fetch, as Linux does, for a read of `wanted` whose first page is missing or
    /// marked. `most` is the pages of the largest window.
    fn read_ahead(
        &mut self,
        demand: &Demand,
        wanted: Range<u64>,
        state: Page,
        mut most: u64,
        window: &mut Window,
    ) {
        let (file, page, count) = (demand.file, wanted.start, wanted.end - wanted.start);
        if demand.has(RANDOM) || most == 0 {
            return self.fetch(demand, wanted, None);
        }
        if demand.has(MAPPED) && !demand.has(SEQUENTIAL) && state != Page::Marked {
            *window = Window {
                start: page.saturating_sub(most / 2),
                size: most,
                ahead: most / 4,
                ..*window
            };
            return self.fetch_window(demand, *window);
        }
        most = most.max(count.min(REQUEST_PAGES));
        let grown = |size: u64| (size * if size < most / 16 { 4 } else { 2 }).min(most);
        let (start, size, ahead);
        if state == Page::Marked {
            if page == window.start + window.size - window.ahead {
                (start, size) = (window.start + window.size, grown(window.size));
            } else {
                let mut beyond = page + 1..=page + most;
                let Some(gap) = beyond.find(|&next| !self.pages.has(file, next)) else { return };
                (start, size) = (gap, grown(gap - page + count));
            }
            ahead = size;
        } else if page == 0
            || count > most
            || page.wrapping_sub(window.position.saturating_sub(1) / PAGE) <= 1
        {
            let rounded = count.next_power_of_two();
            (start, size) = (page, (rounded * if rounded <= most / 32 { 4 } else { 2 }).min(most));
            ahead = if size > count { size - count } else { size / 2 };
        } else {
            // Cached pages just before a miss may have been left by a sequential reader.
            let before = (page.saturating_sub(most)..page).rev();
            let history =
                before.take_while(|&earlier| self.pages.has(file, earlier)).count() as u64;
            if history <= count {
                return self.fetch(demand, wanted, None);
            }
            let history = if history == page { 2 * history } else { history };
            (start, size, ahead) = (page, (history + count).min(most), 1);
        }
        *window = Window { start, size, ahead, ..*window };
        self.fetch_window(demand, *window);
    }

    fn fetch_window(&mut self, demand: &Demand, Window { start, size, ahead, .. }: Window) {
        self.fetch(demand, start..start + size, Some(start + size - ahead));
    }

    /// Fetches those of the pages that are missing and lie within the file.
    fn fetch(&mut self, demand: &Demand, pages: Range<u64>, mark: Option<u64>) {
        let started_with =
            self.calls.starting.get(&demand.file).map(|file| file.size.div_ceil(PAGE));
        let size = match demand.file_pages {
            u32::MAX => started_with.filter(|_| !demand.has(RAW)).unwrap_or(u64::MAX),
            known => known.into(),
        };
        let read = if demand.kind == Kind::Read { demand.pages().end } else { 0 };
        for page in pages.start..pages.end.min(size.max(read)) {
            if !self.pages.add(demand.file, page, true) {
                continue;
            }
            if mark == Some(page) {
                self.pages.mark(demand.file, page);
            }
            self.misses.pages_added += 1;
            self.misses.fetched_bytes += PAGE;
            match self.fetches.last_mut() {
                Some(run) if run.end == page => run.end += 1,
                _ => self.fetches.push(page..page + 1),
            }
        }
    }

    /// Takes any demand but a read.
    pub fn change(&mut self, demand: &Demand) {
        let (file, pages) = (demand.file, demand.pages());
        match demand.kind {
            Kind::Write if !demand.has(DIRECT) => {
                self.misses.pages_added +=
                    pages.filter(|&page| self.pages.add(file, page, false)).count() as u64;
            }
            Kind::Prefetch if demand.has(OBSERVED) && self.start == CacheStart::Recorded => {
                self.expect_refetch(demand);
                self.fetch(demand, demand.fetched(), None);
            }
            Kind::Prefetch => {
                let is_warm =
                    self.pages.state(file, pages.start) == Page::NeverSeen && self.is_warm(demand);
                if !is_warm {
                    // The kernel reads no more than one window for such advice.
                    self.fetch(
                        demand,
                        pages.start..pages.end.min(pages.start + REQUEST_PAGES),
                        None,
                    );
                }
            }
            Kind::Evict | Kind::Write => self.pages.remove(file, &pages, false),
            Kind::Discard => {
                self.pages.remove(file, &pages, true);
                self.windows.remove(&file);
            }
            _ => {}
        }
    }
}
