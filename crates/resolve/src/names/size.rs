//! Follows a file's size, and works back to the size that it started with.

/// Until something shows the size, it is `max(starting size + appended, reach)`, and `start` is
/// the least starting size that fits the reads so far.
#[derive(Clone, Debug)]
pub struct Size {
    known: bool,
    /// The size, or if that is not known the furthest end of a write.
    reach: u64,
    appended: u64,
    pub start: u64,
    /// Where the starting content may end: no further than a truncation or the first write.
    untouched: u64,
    /// Bytes that were read below a write may have been data or a hole. Up to here, data is assumed.
    presumed: u64,
    /// The span of the starting content that was read.
    pub read_from: u64,
    pub read_to: u64,
    /// Whether a read found the end of the starting content.
    pub read_to_end: bool,
}

impl Size {
    pub const UNKNOWN: Size = Size {
        known: false,
        reach: 0,
        appended: 0,
        start: 0,
        untouched: u64::MAX,
        presumed: u64::MAX,
        read_from: u64::MAX,
        read_to: 0,
        read_to_end: false,
    };
    pub const EMPTY: Size = Size { known: true, untouched: 0, ..Size::UNKNOWN };

    #[inline]
    pub fn get(&self) -> Option<u64> {
        self.known.then_some(self.reach)
    }

    /// The least size that fits the trace.
    #[inline]
    pub fn at_least(&self) -> u64 {
        if self.known {
            self.reach
        } else {
            self.reach.max(self.start.saturating_add(self.appended))
        }
    }

    /// Takes a size that a call showed. False if the trace's own calls don't explain it.
    #[inline]
    pub fn observe(&mut self, size: u64) -> bool {
        if self.known || size < self.at_least() {
            return self.known && self.reach == size;
        }
        if size > self.reach {
            self.start = size - self.appended;
        }
        (self.known, self.reach) = (true, size);
        true
    }

    /// Takes a read that got bytes up to `end`. False if the file was shorter than that.
    #[inline]
    pub fn read(&mut self, offset: u64, end: u64) -> bool {
        if !self.known {
            let shown =
                if end > self.reach { end } else { end.min(self.untouched).min(self.presumed) };
            self.start = self.start.max(shown.saturating_sub(self.appended));
        }
        if offset < self.start {
            self.read_from = self.read_from.min(offset);
            self.read_to = self.read_to.max(end.min(self.start));
        }
        !self.known || end <= self.reach
    }

    /// Takes a sign that the file started with no more than `size` bytes.
    pub fn presume_at_most(&mut self, size: u64) {
        self.presumed = self.presumed.min(size.saturating_sub(self.appended));
    }

    /// The size at the start and now, if the trace has shown them; else the largest.
    #[inline]
    pub fn at_start_and_now(&self) -> (u64, u64) {
        if self.known { (self.start, self.reach) } else { (u64::MAX, u64::MAX) }
    }

    #[inline]
    pub fn write(&mut self, offset: u64, end: u64) {
        self.untouched = self.untouched.min(offset);
        self.reach = self.reach.max(end);
    }

    pub fn append(&mut self, bytes: u64) {
        if self.known || self.reach > 0 {
            self.reach = self.at_least().saturating_add(bytes);
        }
        self.appended = self.appended.saturating_add(bytes);
    }

    pub fn set(&mut self, size: u64) {
        self.untouched = self.untouched.min(size);
        (self.known, self.reach) = (true, size);
    }

    /// Takes in what was learned of the same file under another name.
    pub fn absorb(&mut self, other: &Size) {
        self.start = self.start.max(other.start);
        self.read_from = self.read_from.min(other.read_from);
        self.read_to = self.read_to.max(other.read_to);
        if other.known && (!self.known || other.reach != other.start) {
            self.set(other.reach);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_seen_after_appends_gives_the_starting_size() {
        let mut size = Size::UNKNOWN;
        size.append(30);
        assert!(size.observe(130));
        assert_eq!((size.start, size.get()), (100, Some(130)));
    }

    #[test]
    fn reading_back_its_own_writes_shows_nothing_of_the_start() {
        let mut size = Size::UNKNOWN;
        size.write(0, 100);
        assert!(size.read(0, 100) && size.observe(100));
        assert_eq!(size.start, 0);
        assert!(!size.read(50, 101));
    }
}
