//! What the trace has done to a file so far, which tells what its next access means.

use crate::demand::{Demand, LARGEST, flags::*};
use crate::pages::{ALL, PAGE, PageSet, overlap, pages_of};
use std::ops::Range;

#[derive(Default)]
pub struct History {
    pub size: Option<u64>,
    /// The pages that were read, written or fetched, and those of them that were fetched.
    cached: PageSet,
    fetched: PageSet,
    written: PageSet,
    /// The end of the furthest write.
    written_end: u64,
    /// From where on it has no blocks but those that were written since.
    bare_from: Option<u64>,
    /// Spans the pages that the program has asked the kernel to drop.
    dropped: Range<u64>,
    /// Whether it is on tmpfs, where the kernel drops none.
    pub is_in_memory: bool,
    /// The last two fetches, if one followed the other.
    window: Range<u64>,
    /// The pages that were written since the last sync, if block requests are to be compared with them.
    pub unsynced: PageSet,
    /// Whether it was emptied, in which case a close starts its writeback.
    pub is_replaced: bool,
    pub is_unlinked: bool,
    pub has_other_name: bool,
    /// The advice that was given for a mapping of it.
    pub mapping_advice: u16,
}

impl History {
    /// Completes the demand of a read through the cache, which `fetched` these bytes. Gives the
    /// number of its pages that must have been cached since before the trace.
    #[inline]
    pub fn read(&mut self, demand: &mut Demand, fetched: Option<u64>) -> u64 {
        let pages = demand.pages();
        if (fetched.is_none() || self.is_in_memory) && overlap(&self.dropped, &pages) {
            demand.set(COLD, true);
            return 0;
        }
        demand.set(OBSERVED, fetched.is_some());
        if let Some(bytes @ 1..) = fetched {
            self.fetch(demand, bytes);
        }
        demand.set(COLD, self.fetched.has_any(&pages));
        self.cached.insert(&pages)
    }

    /// Works out which pages were fetched, given only how many. Readahead goes on where it last
    /// stopped, and anything else starts at the first page that was missing.
    pub fn fetch(&mut self, demand: &mut Demand, bytes: u64) {
        let (pages, count) = (demand.pages(), bytes.min(LARGEST).div_ceil(PAGE));
        let missing = self.cached.first_absent(&pages);
        let start = match missing {
            // A fault reads around its page.
            Some(page) if demand.has(MAPPED) && !demand.has(SEQUENTIAL) => {
                let around = page.saturating_sub(count / 2)..page + 1;
                self.cached.first_absent(&around).filter(|&at| at + count > page).unwrap_or(page)
            }
            Some(page) => page,
            None if demand.has(RANDOM) || count <= pages.end - pages.start => pages.start,
            None if self.window.contains(&pages.start) => self.window.end,
            None => {
                let ahead = pages.end..pages.end + 2 * count;
                self.cached.first_absent(&ahead).unwrap_or(pages.start)
            }
        };
        let run = start..start + count;
        self.window =
            if start == self.window.end { pages.start.min(start) } else { start }..run.end;
        demand.set(REFETCHES, self.cached.insert(&run) == 0);
        self.fetched.insert(&run);
        demand.fetched_from = (i128::from(start) - i128::from(pages.start)) as i32;
        demand.extra_pages = count as u32;
    }

    #[inline]
    pub fn write(&mut self, demand: &mut Demand) {
        let (pages, end) = (demand.pages(), demand.offset.saturating_add(demand.bytes));
        let is_first = self.written.insert(&pages) > 0;
        let grows = self.size.is_some_and(|size| end > size);
        demand.set(FIRST, is_first || end > self.written_end);
        demand.set(ALLOCATES, grows || is_first && self.bare_from.is_some_and(|from| end > from));
        if is_first && !demand.has(DIRECT) {
            self.cached.insert(&pages);
        }
        self.written_end = self.written_end.max(end);
        self.size = self.size.map(|size| size.max(end));
    }

    /// Where a write goes whose offset the trace does not show.
    pub fn end(&self) -> u64 {
        self.size.unwrap_or(0).max(self.written_end)
    }

    pub fn evict(&mut self, pages: &Range<u64>) {
        self.cached.remove(pages);
        self.window = 0..0;
        let before = if self.dropped.is_empty() { pages } else { &self.dropped };
        self.dropped = before.start.min(pages.start)..before.end.max(pages.end);
    }

    pub fn punch(&mut self, offset: u64, bytes: u64) {
        let pages = pages_of(offset, bytes);
        self.cached.remove(&pages);
        self.written.remove(&pages);
        self.unsynced.remove(&pages);
        self.fetched.remove(&pages);
        self.bare_from = Some(self.bare_from.unwrap_or(offset).min(offset));
    }

    pub fn resize(&mut self, size: u64) {
        let kept = self.size.unwrap_or(size).min(size);
        self.punch(kept.checked_next_multiple_of(PAGE).unwrap_or(kept), ALL.end * PAGE);
        (self.size, self.written_end) = (Some(size), self.written_end.min(size));
    }
}
