//! Infers how much of a file was in the page cache when the trace began.

use iotape_model::Nanos;

/// A read from the cache takes less than this, even under strace, plus a nanosecond a byte.
const SLOWEST_HIT: Nanos = Nanos(60_000);
/// A miss is taken to bring in the kernel's usual readahead, or else what was asked for.
const READAHEAD: u64 = 128 << 10;

/// The evidence, the best first: the kernel's count, what reads fetched, and how long they took.
#[derive(Clone, Debug, Default)]
pub struct Warmth {
    counted: Option<u64>,
    read: u64,
    missed: u64,
}

impl Warmth {
    /// Takes the kernel's count of cached bytes, which tells only before the trace reads any.
    pub fn count(&mut self, cached: u64) {
        if self.read == 0 {
            self.counted.get_or_insert(cached);
        }
    }

    /// Takes a read of starting content from a file of `size` bytes.
    #[inline]
    pub fn read(&mut self, bytes: u64, size: u64, fetched: Option<u64>, took: Option<Nanos>) {
        // Once as much as the file holds has been read, the trace has warmed it itself.
        if self.read >= size {
            return;
        }
        let slow = took.is_some_and(|took| took > SLOWEST_HIT + Nanos(bytes));
        let missed = fetched.unwrap_or(if slow { bytes.max(READAHEAD) } else { 0 });
        self.read = self.read.saturating_add(bytes);
        self.missed = self.missed.saturating_add(missed);
    }

    /// The bytes that were cached, of `size`.
    pub fn cached(&self, size: u64) -> u64 {
        if let Some(counted) = self.counted {
            return counted.min(size);
        }
        // Readahead hides most misses of a cold file, and a few slow hits are only noise.
        match self.missed.saturating_mul(100).checked_div(self.read).unwrap_or(0) {
            0..5 => size,
            50.. => 0,
            percent => size / 100 * (100 - percent),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SIZE: u64 = 1 << 20;

    fn after(fetched: Option<u64>, micros: u64) -> Warmth {
        let mut warmth = Warmth::default();
        warmth.read(4096, SIZE, fetched, Some(Nanos(micros * 1000)));
        warmth
    }

    #[test]
    fn what_a_read_fetched_counts_for_more_than_its_latency() {
        assert_eq!(after(None, 900).cached(SIZE), 0);
        assert_eq!(after(None, 9).cached(SIZE), SIZE);
        assert_eq!(after(Some(0), 900).cached(SIZE), SIZE);
        assert_eq!(after(Some(4096), 9).cached(SIZE), 0);
    }

    #[test]
    fn the_kernels_count_tells_only_before_the_first_read() {
        let mut early = Warmth::default();
        early.count(8192);
        early.read(4096, SIZE, Some(0), None);
        assert_eq!(early.cached(SIZE), 8192);
        let mut late = after(Some(4096), 9);
        late.count(SIZE);
        assert_eq!(late.cached(SIZE), 0);
    }
}
