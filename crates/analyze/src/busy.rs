//! Busy time: the length of the union of intervals that come roughly in the order of their ends.

use iotape_model::Nanos;
use std::ops::Range;

/// A stretch of time, of which `busy` is covered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    /// When the first interval in it starts.
    pub start: Nanos,
    /// When the last one ends.
    pub end: Nanos,
    /// The time that they cover. It is less than the span's length if spans were joined.
    pub busy: Nanos,
}

impl Span {
    fn whole(start: Nanos, end: Nanos) -> Span {
        Span { start, end, busy: end - start }
    }

    /// Its part from `start` to `end`, with its cover taken to be even.
    fn part(&self, start: Nanos, end: Nanos) -> Span {
        let covered = u128::from(self.busy.0) * u128::from((end - start).0);
        Span { start, end, busy: Nanos((covered / u128::from((self.end - self.start).0)) as u64) }
    }
}

/// The time that some intervals cover, in bounded memory.
///
/// When it is full, all but the latest spans are joined, evenly over time. The total stays exact
/// unless a later interval starts or ends inside a joined span.
#[derive(Clone, Debug)]
pub struct Busy {
    spans: Vec<Span>,
    capacity: usize,
}

impl Busy {
    /// No time yet. It keeps up to `capacity` spans apart.
    pub fn new(capacity: usize) -> Busy {
        Busy { spans: Vec::new(), capacity: capacity.max(16) }
    }

    /// Adds an interval.
    #[inline]
    pub fn add(&mut self, Range { start, end }: Range<Nanos>) {
        if end <= start {
            return;
        }
        if self.spans.len() >= self.capacity {
            self.join();
        }
        match self.spans.last() {
            Some(last) if last.end > start => self.overlay(start, end),
            _ => self.spans.push(Span::whole(start, end)),
        }
    }

    #[inline(never)]
    fn overlay(&mut self, start: Nanos, end: Nanos) {
        let later = self.spans.iter().rev().take(8).take_while(|span| span.end > start).count();
        let first = match later {
            8 => self.spans.partition_point(|span| span.end <= start),
            _ => self.spans.len() - later,
        };
        let touched = first..first + self.spans[first..].partition_point(|span| span.start < end);
        let (mut new, mut before, mut after) = (start..end, None, None);
        if let Some(span) = self.spans[touched.clone()].first().filter(|span| span.start < start) {
            match span.busy == span.end - span.start {
                true => new.start = span.start,
                false => before = Some(span.part(span.start, start)),
            }
        }
        if let Some(span) = self.spans[touched.clone()].last().filter(|span| span.end > end) {
            match span.busy == span.end - span.start {
                true => new.end = span.end,
                false => after = Some(span.part(end, span.end)),
            }
        }
        let new = Span::whole(new.start, new.end);
        if (before, after, touched.end) == (None, None, self.spans.len()) {
            self.spans.truncate(first);
            self.spans.push(new);
        } else {
            self.spans.splice(touched, before.into_iter().chain([new]).chain(after));
        }
    }

    /// Leaves the latest quarter of the spans as they are, and makes at most a quarter of the rest.
    #[cold]
    fn join(&mut self) {
        let quarter = self.capacity / 4;
        let older = self.spans.len() - quarter;
        let length = self.spans[older - 1].start - self.spans[0].start;
        let shift = u64::BITS - (length.0 / (quarter as u64 - 1)).leading_zeros();
        let cell = |span: &Span| span.start.0.checked_shr(shift).unwrap_or(0);
        let mut kept = 0;
        for at in 1..older {
            let span = self.spans[at];
            let joined = &mut self.spans[kept];
            if cell(joined) == cell(&span) {
                (joined.end, joined.busy) = (span.end, joined.busy + span.busy);
            } else {
                kept += 1;
                self.spans[kept] = span;
            }
        }
        self.spans.drain(kept + 1..older);
    }

    /// The time that is covered.
    pub fn total(&self) -> Nanos {
        self.spans.iter().map(|span| span.busy).sum()
    }

    /// Where that time lies, in order.
    pub fn spans(&self) -> &[Span] {
        &self.spans
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(capacity: usize, intervals: impl Iterator<Item = Range<usize>>) -> Busy {
        let (mut busy, mut covered) = (Busy::new(capacity), vec![false; 1_000_000]);
        for interval in intervals {
            busy.add(Nanos(interval.start as u64)..Nanos(interval.end as u64));
            covered[interval].fill(true);
        }
        assert_eq!(busy.total().0, covered.iter().filter(|&&covered| covered).count() as u64);
        assert!(busy.spans.windows(2).all(|pair| pair[0].end <= pair[1].start));
        busy
    }

    #[test]
    fn overlapping_calls_count_once_and_old_ones_are_joined_evenly() {
        let (mut random, mut end) = (fastrand::Rng::with_seed(2), 50);
        let next = |_| {
            end += random.usize(..20);
            end - random.usize(..15)..end
        };
        let busy = check(256, (0..50_000).map(next));
        assert!(busy.spans.len() <= 256);
        assert!(busy.spans.iter().all(|span| (span.end - span.start).0 < end as u64 / 25));
    }

    #[test]
    fn the_order_of_the_calls_does_not_matter() {
        let mut random = fastrand::Rng::with_seed(3);
        let next = |_| {
            let start = random.usize(..50_000);
            start..start + random.usize(..40)
        };
        check(4096, (0..3000).map(next));
    }

    #[test]
    fn a_call_as_long_as_the_trace_covers_it_once() {
        let calls = (1..100_000).map(|at| at * 10..at * 10 + 3);
        check(4096, calls.chain(std::iter::once(0..1_000_000)));
    }
}
