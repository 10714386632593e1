//! Cuts time into intervals of one length.

use iotape_model::Nanos;
use std::ops::Range;

/// A longer silence is one interval, since a damaged trace can jump by centuries.
const MOST_EMPTY: u64 = 1000;

pub(super) struct Intervals {
    /// Absent if the whole trace is one.
    length: Option<Nanos>,
    /// The start of the open interval; absent until there is a time.
    start: Option<Nanos>,
    now: Nanos,
}

impl Intervals {
    pub(super) fn new(length: Option<Nanos>) -> Intervals {
        let length = length.filter(|&length| length > Nanos::ZERO);
        Intervals { length, start: None, now: Nanos::ZERO }
    }

    /// Takes out the open interval if it is over by `now`. `is_empty` says whether it had no call.
    #[inline]
    pub(super) fn take_over(&mut self, now: Nanos, is_empty: bool) -> Option<Range<Nanos>> {
        self.now = self.now.max(now);
        let length = self.length?;
        let start = *self.start.get_or_insert_with(|| Nanos(now.0 - now.0 % length.0));
        if now - start < length {
            return None;
        }
        let passed = (now - start).0 / length.0;
        let end =
            start + Nanos(length.0 * if passed > MOST_EMPTY && is_empty { passed } else { 1 });
        self.start = Some(end);
        Some(start..end)
    }

    /// The open interval, as far as it has got.
    pub(super) fn open(&self) -> Range<Nanos> {
        let start = self.start.unwrap_or_default();
        start..self.now.max(start)
    }
}
