//! The length of the union of intervals that come roughly in the order of their ends.

use iotape_model::Nanos;

const SPANS: usize = 4096;

/// A stretch of time, of which `busy` is covered.
#[derive(Clone, Copy)]
struct Span {
    start: Nanos,
    end: Nanos,
    busy: Nanos,
}

/// Exact, unless an interval starts before the last 2,048 gaps: old spans are joined, and an
/// interval that starts inside a joined span takes that span's cover to be even.
#[derive(Default)]
pub(super) struct Busy(Vec<Span>);

impl Busy {
    #[inline]
    pub(super) fn add(&mut self, start: Nanos, end: Nanos) {
        let mut new = Span { start, end, busy: end - start };
        while let Some(last) = self.0.last_mut().filter(|last| last.end > new.start) {
            if last.busy == last.end - last.start {
                new.start = new.start.min(last.start);
            } else if last.start < new.start {
                let kept = (new.start - last.start).0 as f64 / (last.end - last.start).0 as f64;
                (last.end, last.busy) = (new.start, Nanos((last.busy.0 as f64 * kept) as u64));
                break;
            }
            new.end = new.end.max(last.end);
            new.busy = new.end - new.start;
            self.0.pop();
        }
        if self.0.len() == SPANS {
            self.join_older_half();
        }
        self.0.push(new);
    }

    #[cold]
    fn join_older_half(&mut self) {
        const GROUP: usize = 8;
        for at in 0..SPANS / 2 / GROUP {
            let group = &self.0[at * GROUP..][..GROUP];
            let busy = group.iter().map(|span| span.busy).sum();
            self.0[at] = Span { start: group[0].start, end: group[GROUP - 1].end, busy };
        }
        self.0.drain(SPANS / 2 / GROUP..SPANS / 2);
    }

    pub(super) fn total(&self) -> Nanos {
        self.0.iter().map(|span| span.busy).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlapping_calls_count_once() {
        let mut random = fastrand::Rng::with_seed(2);
        let (mut busy, mut covered, mut end) = (Busy::default(), vec![false; 500_000], 50);
        for _ in 0..20_000 {
            end += random.usize(..20);
            let start = end - random.usize(..15);
            covered[start..end].fill(true);
            busy.add(Nanos(start as u64), Nanos(end as u64));
        }
        assert_eq!(busy.total().0, covered.iter().filter(|&&covered| covered).count() as u64);
    }

    #[test]
    fn a_call_as_long_as_the_trace_covers_it_once() {
        let mut busy = Busy::default();
        (1..100_000).for_each(|at| busy.add(Nanos(at * 10), Nanos(at * 10 + 3)));
        busy.add(Nanos(0), Nanos(1_000_000));
        assert_eq!(busy.total(), Nanos(1_000_000));
    }
}
