//! Follows which pages of a file are in the page cache, and works back to those that were at the start.
//!
//! A trace tells how many bytes a call fetched, and the rules of readahead tell which: a read that
//! misses fetches from its first missing page on, a fault around its page, and a hit on a page that
//! readahead brought in goes on from where that readahead stopped. A fetch of pages that the trace
//! has used before shows that they were evicted.

use iotape_model::{Nanos, PAGE, Ranges, first_bytes, pages_of};
use std::borrow::Cow;
use std::ops::Range;

/// A read from the cache takes less than this, even under strace, plus a nanosecond a byte.
const SLOWEST_HIT: Nanos = Nanos(60_000);
/// The kernel's usual readahead, which is what a slow read is taken to have fetched at least.
const READAHEAD: u64 = 128 << 10;
/// Readahead in the background asks for no less, except at the file's end.
const LEAST_AHEAD: u64 = 16 << 10;
/// The most separate ranges that are kept of each kind.
const MOST_RANGES: usize = 1 << 20;

/// A use of some of a file's pages.
pub struct Access {
    pub route: Route,
    pub bytes: Range<u64>,
    /// What the kernel counted as fetched during it.
    pub fetched: Option<u64>,
    pub took: Option<Nanos>,
    /// The file's size at the start, and now; each is `u64::MAX` if the trace has not shown it.
    pub sizes: (u64, u64),
}

/// How pages were asked for.
#[derive(Clone, Copy, PartialEq)]
pub enum Route {
    /// By a read or a minor fault, which can set off readahead.
    Read,
    /// By a fault that waited for storage.
    MajorFault,
    /// By such a fault in code. Newer kernels fetch from its page on, and older ones around it.
    CodeFault,
    /// By advice, or by a write of a part of a page. Neither fetches any other page.
    Exact,
}

impl Route {
    fn is_major_fault(self) -> bool {
        matches!(self, Route::MajorFault | Route::CodeFault)
    }
}

/// The bytes among which an access fetched, and whether some of them had been cached before.
pub struct Fetched {
    pub range: Range<u64>,
    pub again: bool,
}

#[derive(Default)]
pub struct Residency {
    /// The kernel's count of cached bytes before the first access.
    counted: Option<u64>,
    /// Whether the file system is one whose fetches the kernel may not count.
    uncounted: bool,
    history: Option<Kept>,
}

/// A history, in a sixth of the memory if it is simple. Most of a million files are small.
enum Kept {
    Whole(Box<History>),
    /// Each set's one range in pages, where 255 stands for the largest offset.
    Brief {
        sets: [[u8; 2]; 5],
        used: u32,
        fetched: u32,
        guessed: bool,
    },
}

#[derive(Clone, Default)]
struct History {
    /// The pages that have been in the cache at some time.
    known: Ranges,
    /// Those that readahead brought in, and that have not been used since.
    ahead: Ranges,
    /// Those that a replay evicts before their fetch is due.
    cleared: Ranges,
    /// The pages whose first use hit, and those that were fetched before any hit.
    warm: Ranges,
    cold: Ranges,
    used: u64,
    fetched: u64,
    /// Whether some of the evidence is only a latency.
    guessed: bool,
    loses_pages: bool,
}

impl Kept {
    fn of(history: History) -> Kept {
        Kept::brief(&history).unwrap_or_else(|| Kept::Whole(Box::new(history)))
    }

    fn brief(history: &History) -> Option<Kept> {
        let page = |offset: u64| match offset {
            u64::MAX => Some(u8::MAX),
            _ => (offset.is_multiple_of(PAGE) && offset < 255 * PAGE)
                .then_some((offset / PAGE) as u8),
        };
        let set = |set: &Ranges| {
            let mut ranges = set.iter();
            let range = ranges.next().unwrap_or_default();
            Some([page(range.start)?, page(range.end)?]).filter(|_| ranges.next().is_none())
        };
        let History {
            known,
            ahead,
            cleared,
            warm,
            cold,
            used,
            fetched,
            guessed,
            loses_pages: false,
        } = history
        else {
            return None;
        };
        let sets = [set(known)?, set(ahead)?, set(cleared)?, set(warm)?, set(cold)?];
        let (used, fetched) = (u32::try_from(*used).ok()?, u32::try_from(*fetched).ok()?);
        Some(Kept::Brief { sets, used, fetched, guessed: *guessed })
    }

    fn history(&self) -> Cow<'_, History> {
        match *self {
            Kept::Whole(ref history) => Cow::Borrowed(history),
            Kept::Brief { sets, used, fetched, guessed } => {
                let offset = |page| if page == u8::MAX { u64::MAX } else { u64::from(page) * PAGE };
                let [known, ahead, cleared, warm, cold] =
                    sets.map(|[start, end]| Ranges::from(offset(start)..offset(end)));
                let (used, fetched, loses_pages) = (used.into(), fetched.into(), false);
                Cow::Owned(History {
                    known,
                    ahead,
                    cleared,
                    warm,
                    cold,
                    used,
                    fetched,
                    guessed,
                    loses_pages,
                })
            }
        }
    }
}

impl Residency {
    /// Takes the kernel's count of cached bytes, which tells only before the first access.
    pub fn count(&mut self, cached: u64, counts_fetches: bool) {
        if self.history.is_none() && self.counted.is_none() {
            (self.counted, self.uncounted) = (Some(cached), !counts_fetches);
        }
    }

    /// Whether every page that the file started with was cached then.
    #[inline]
    fn started_warm(&self, size: u64) -> bool {
        size == 0 || self.counted.is_some_and(|counted| counted >= size)
    }

    /// Changes the history of a file that started with `size` bytes.
    fn change<T>(&mut self, size: u64, change: impl FnOnce(&mut History) -> T) -> T {
        let mut history = match &mut self.history {
            Some(Kept::Whole(history)) => return change(history),
            Some(brief) => brief.history().into_owned(),
            None => {
                let first_new = if self.started_warm(size) { 0 } else { pages_of(0..size).end };
                History { known: (first_new..u64::MAX).into(), ..History::default() }
            }
        };
        let result = change(&mut history);
        self.history = Some(Kept::of(history));
        result
    }

    /// Takes a write, whose pages are cached afterwards, to a file that started with `size` bytes.
    #[inline]
    pub fn write(&mut self, bytes: Range<u64>, size: u64) {
        if bytes.start < size && size < u64::MAX && !self.started_warm(size) {
            self.change(size, |History { known, .. }| {
                known.insert(pages_of(bytes));
                known.limit(MOST_RANGES);
            });
        }
    }

    /// Takes an access, and gives what it fetched.
    #[inline]
    pub fn access(&mut self, access: Access) -> Option<Fetched> {
        let is_news = access.fetched.is_some_and(|bytes| bytes > 0);
        if !is_news && self.history.is_none() && self.started_warm(access.sizes.0) {
            return None;
        }
        self.change(access.sizes.0, |history| history.access(access))
    }

    /// Whether the trace had to fetch some page again.
    pub fn loses_pages(&self) -> bool {
        self.history.as_ref().is_some_and(|kept| kept.history().loses_pages)
    }

    /// What was cached of a file that started with `size` bytes.
    pub fn at_start(&self, size: u64) -> Ranges {
        let (all, none) = (Ranges::from(0..size), Ranges::default());
        let history = self.history.as_ref().filter(|_| !self.started_warm(size));
        let Some(history) = history.map(Kept::history) else {
            return (0..self.counted.unwrap_or(size).min(size)).into();
        };
        let missed_percent = history.fetched.saturating_mul(100).checked_div(history.used);
        match (self.counted, history.guessed || self.uncounted) {
            // Readahead hides most misses of a cold file, and a few slow hits are only noise.
            (None, true) if missed_percent.unwrap_or(0) < 5 => all,
            (None, true) if missed_percent >= Some(50) => none,
            (Some(counted), true) => first_bytes(history.warm.within(0..size), counted).collect(),
            // Such hits are of pages that readahead fetched elsewhere than it seemed to.
            (Some(0), false) if history.warm.bytes() <= history.fetched => none,
            (counted, _) => {
                let likely = history.with_unused_pages(size);
                let fits = counted.is_none_or(|counted| likely.bytes() / 5 * 4 <= counted);
                if fits { likely } else { history.warm.within(0..size).collect() }
            }
        }
    }
}

impl History {
    fn access(&mut self, access: Access) -> Option<Fetched> {
        let (pages, length) =
            (pages_of(access.bytes.clone()), access.bytes.end - access.bytes.start);
        let is_slow = access.took.is_some_and(|took| took > SLOWEST_HIT + Nanos(length));
        let fetched = match access.fetched {
            Some(0) if is_slow || access.route.is_major_fault() => {
                // It waited for a fetch, which another thread may be yet to report.
                self.ahead.remove(pages);
                return None;
            }
            Some(bytes) => pages_of(0..bytes).end,
            None if self.known.covers(pages.clone()) && !self.ahead.overlaps(pages.clone()) => 0,
            None => {
                self.guessed = true;
                let missed = is_slow || access.route.is_major_fault();
                if missed { pages_of(0..length.max(READAHEAD)).end } else { 0 }
            }
        };
        if access.fetched.is_some()
            || self.ahead.overlaps(pages.clone())
            || !self.known.covers(pages.clone())
        {
            self.used = self.used.saturating_add(length);
        }
        self.fetched = self.fetched.saturating_add(fetched);
        let found = (fetched > 0).then(|| self.fetch(&access, fetched));
        if !self.known.covers(pages.clone()) {
            self.warm.extend(self.known.gaps(pages.clone()));
            self.known.insert(pages.clone());
        }
        self.cleared.remove(pages.clone());
        self.ahead.remove(pages);
        for set in
            [&mut self.cleared, &mut self.known, &mut self.ahead, &mut self.warm, &mut self.cold]
        {
            set.limit(MOST_RANGES);
        }
        found
    }

    /// Decides which pages the `bytes` were that an access fetched.
    fn fetch(&mut self, access: &Access, bytes: u64) -> Fetched {
        let (pages, end) = (pages_of(access.bytes.clone()), pages_of(0..access.sizes.1).end);
        let is_counted = access.fetched.is_some();
        let was_used = self.known.covers(pages.clone()) && !self.ahead.overlaps(pages.clone());
        self.loses_pages |=
            is_counted && (was_used || self.fetched / 5 * 4 > end.saturating_add(READAHEAD));
        let reached = self.ahead.within(pages.clone()).last();
        let frontier = reached.and_then(|part| self.ahead.within(part.start..end).next());
        let frontier = frontier.map(|run| run.end).filter(|&frontier| {
            is_counted && frontier < end && (bytes >= LEAST_AHEAD || !self.loses_pages)
        });
        let first_missing =
            self.known.gaps(pages.clone()).next().map_or(pages.start, |gap| gap.start);
        let from = |start: u64, length: u64| start..start.saturating_add(length).min(end);
        let evicts = self.loses_pages && is_counted;
        let window = match access.route {
            Route::MajorFault if evicts => from(around(pages.start, bytes), bytes),
            Route::MajorFault => self.around_fault(pages.start, bytes, end),
            Route::CodeFault => around(pages.start, bytes)..from(pages.start, bytes).end,
            Route::Exact if evicts && self.missing(pages.clone()) < bytes => {
                let start = first_missing.min(pages.end.saturating_sub(bytes)).max(pages.start);
                from(start, bytes.min(pages.end - start))
            }
            Route::Exact => pages.clone(),
            Route::Read if evicts => from(frontier.unwrap_or(first_missing), bytes),
            // The kernel passes over the pages that it has.
            Route::Read => {
                let reach = bytes.saturating_mul(8).max(pages.end - pages.start);
                from(frontier.unwrap_or(first_missing), reach)
            }
        };
        let most = if access.route == Route::CodeFault { u64::MAX } else { bytes };
        let new = Vec::from_iter(first_bytes(self.known.gaps(window.clone()), most));
        let again =
            evicts && self.missing(window.clone()) < bytes && self.known.overlaps(window.clone());
        let range = match (new.first(), new.last()) {
            (Some(first), Some(last)) if !again => first.start..last.end,
            _ => window,
        };
        if access.route != Route::Exact {
            self.ahead.extend(new.iter().cloned().chain(again.then(|| range.clone())));
        }
        self.cold.extend(new.iter().cloned());
        self.known.extend(new);
        if again && frontier.is_some() && access.route == Route::Read {
            return self.clear_ahead(range, end);
        }
        Fetched { range, again }
    }

    /// A replay's readahead does not keep step with the recording's. So in a stream that is fetched
    /// again, the pages go two windows early, and none goes after the replay may have fetched it.
    fn clear_ahead(&mut self, window: Range<u64>, end: u64) -> Fetched {
        let to = window.end.saturating_add((window.end - window.start).saturating_mul(2)).min(end);
        let from = self.cleared.gaps(window.start..to).next().map(|gap| gap.start);
        self.cleared.insert(window.end..to);
        self.cleared.remove(window.clone());
        Fetched { range: from.map_or(window, |from| from..to), again: from.is_some() }
    }

    fn missing(&self, range: Range<u64>) -> u64 {
        self.known.gaps(range).map(|gap| gap.end - gap.start).sum()
    }

    /// The smallest window around the page at `offset` that lacks `bytes`.
    fn around_fault(&self, offset: u64, bytes: u64, end: u64) -> Range<u64> {
        let window = |length: u64| {
            let start = around(offset, length);
            start..start.saturating_add(length).min(end)
        };
        let mut length = bytes;
        for _ in 0..16 {
            match bytes.saturating_sub(self.missing(window(length))) {
                0 => break,
                lacking => length = length.saturating_add(lacking),
            }
        }
        window(length)
    }

    /// The warm pages, and those that the trace never used and that lie among warm ones. A replay's
    /// readahead goes by the pages next to a miss, so they must be much as they were.
    fn with_unused_pages(&self, size: u64) -> Ranges {
        let mut told = self.warm.clone();
        told.extend(self.cold.iter());
        let mostly_warm = self.warm.bytes() >= self.cold.bytes();
        let mut likely = Ranges::from_iter(self.warm.within(0..size));
        likely.extend(told.gaps(0..size).filter(|gap| {
            let before = gap.start.checked_sub(1).map(|last| self.warm.contains(last));
            let after = (gap.end < size).then(|| self.warm.contains(gap.end));
            if before.is_some() && before == after { before == Some(true) } else { mostly_warm }
        }));
        likely
    }
}

/// Where a window of `length` bytes starts that has the page at `offset` in its middle.
fn around(offset: u64, length: u64) -> u64 {
    offset.saturating_sub(length / 2 / PAGE * PAGE)
}

#[cfg(test)]
mod tests {
    use super::*;

    const PAGES: u64 = 1024;
    const SIZE: u64 = PAGES * PAGE;

    impl Residency {
        /// An access to one page that fetches some; gives the pages to evict before it.
        fn touch(&mut self, route: Route, page: u64, fetched: u64) -> Option<Range<u64>> {
            let (bytes, fetched) = (page * PAGE..(page + 1) * PAGE, Some(fetched * PAGE));
            let found =
                self.access(Access { route, bytes, fetched, took: None, sizes: (SIZE, SIZE) })?;
            found.again.then_some(found.range.start / PAGE..found.range.end / PAGE)
        }

        fn warm_pages(&self) -> String {
            let warm = self.at_start(SIZE);
            format!("{:?}", Vec::from_iter(warm.iter().map(|r| r.start / PAGE..r.end / PAGE)))
        }
    }

    fn after(fetched: Option<u64>, micros: u64) -> String {
        let (mut file, took) = (Residency::default(), Some(Nanos(micros * 1000)));
        file.access(Access {
            route: Route::Read,
            bytes: 0..PAGE,
            fetched,
            took,
            sizes: (SIZE, SIZE),
        });
        file.warm_pages()
    }

    #[test]
    fn what_a_read_fetched_counts_for_more_than_its_latency() {
        assert_eq!(after(None, 900), "[]");
        assert_eq!(after(None, 9), "[0..1024]");
        assert_eq!(after(Some(0), 900), "[0..1024]");
        assert_eq!(after(Some(PAGE), 9), "[]");
    }

    #[test]
    fn the_kernels_count_tells_only_before_the_first_access() {
        let mut early = Residency::default();
        early.count(SIZE / 4, true);
        (768..PAGES).for_each(|page| _ = early.touch(Route::Read, page, 0));
        assert_eq!(early.warm_pages(), "[768..1024]");
        let mut late = Residency::default();
        late.touch(Route::Read, 0, 1);
        late.count(SIZE, true);
        assert_eq!(late.warm_pages(), "[]");
    }

    #[test]
    fn readahead_explains_hits_and_a_second_pass_evicts_each_window() {
        let mut file = Residency::default();
        let mut pass = || {
            let fetched = |page| match page {
                0 => 4,
                1 => 8,
                4 => 16,
                _ => 0,
            };
            Vec::from_iter((0..28).filter_map(|page| file.touch(Route::Read, page, fetched(page))))
        };
        assert_eq!(pass(), []);
        assert_eq!(pass(), [0..4, 4..28, 28..60]);
        assert_eq!(file.warm_pages(), "[]");
    }

    #[test]
    fn a_fault_fetches_the_missing_pages_around_it() {
        let mut file = Residency::default();
        assert_eq!(file.touch(Route::MajorFault, 100, 32), None);
        assert_eq!(file.touch(Route::MajorFault, 120, 20), None);
        (0..PAGES).for_each(|page| _ = file.touch(Route::Read, page, 0));
        assert_eq!(file.warm_pages(), "[0..84, 136..1024]");
        assert_eq!(file.touch(Route::MajorFault, 500, 32), Some(484..516));
    }

    #[test]
    fn a_fault_in_code_may_have_fetched_around_its_page_or_from_it_on() {
        let mut file = Residency::default();
        assert_eq!(file.touch(Route::CodeFault, 100, 32), None);
        (0..PAGES).for_each(|page| _ = file.touch(Route::Read, page, 0));
        assert_eq!(file.warm_pages(), "[0..84, 132..1024]");
    }

    #[test]
    fn unused_pages_are_like_their_neighbours() {
        let mut file = Residency::default();
        for page in (0..PAGES).step_by(8) {
            file.touch(Route::Read, page, (page < 256).into());
        }
        assert_eq!(file.warm_pages(), "[249..1024]");
    }

    #[test]
    fn a_page_that_was_written_and_is_fetched_has_been_evicted() {
        let mut file = Residency::default();
        file.write(0..8 * PAGE, SIZE);
        assert_eq!(file.touch(Route::Exact, 9, 1), None);
        assert_eq!(file.touch(Route::Exact, 3, 1), Some(3..4));
    }
}
