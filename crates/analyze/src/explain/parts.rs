//! Splitting a call's time among the things that it waited for.

use super::{Link, Miss, Role};
use iotape_model::Nanos;
use std::ops::Range;

/// A call's time, in parts that add up to it. A moment with several causes goes to the first here.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Parts {
    /// The device worked on data or metadata.
    pub device: Nanos,
    /// The device wrote the journal.
    pub journal: Nanos,
    /// The device emptied its cache.
    pub flush: Nanos,
    /// A request waited to be sent to the device.
    pub queue: Nanos,
    /// The file system looked up a name that the dentry cache lacked.
    pub lookups: Nanos,
    /// The thread could have run, and waited for a CPU.
    pub runnable: Nanos,
    /// What cannot be attributed.
    pub rest: Nanos,
}

impl Parts {
    pub(super) fn of(
        call: &Range<Nanos>,
        links: &[Link],
        misses: &[Miss],
        runnable: &[Range<Nanos>],
    ) -> Parts {
        let at_device = |roles: &'static [Role]| {
            let chosen = links.iter().filter(move |link| roles.contains(&link.role));
            chosen.map(|link| link.issued..link.completed)
        };
        let mut cover = Cover { call: call.clone(), spans: Vec::new(), covered: Nanos::ZERO };
        Parts {
            device: cover.add(at_device(&[Role::Data, Role::Metadata])),
            journal: cover.add(at_device(&[Role::Journal])),
            flush: cover.add(at_device(&[Role::Flush])),
            queue: cover.add(links.iter().map(|link| link.queued..link.issued)),
            lookups: cover.add(misses.iter().map(|miss| miss.during.clone())),
            runnable: cover.add(runnable.iter().cloned()),
            rest: cover.add(std::iter::once(call.clone())),
        }
    }
}

/// The moments of a call that have a cause so far.
struct Cover {
    call: Range<Nanos>,
    spans: Vec<Range<Nanos>>,
    covered: Nanos,
}

impl Cover {
    /// Adds spans, and gives the time that they are the first to cover.
    fn add(&mut self, spans: impl Iterator<Item = Range<Nanos>>) -> Nanos {
        self.spans.extend(spans);
        self.spans.sort_by_key(|span| span.start);
        let (mut reached, mut covered) = (self.call.start, Nanos::ZERO);
        for span in &self.spans {
            let end = span.end.min(self.call.end);
            covered += end - span.start.max(reached);
            reached = reached.max(end);
        }
        covered - std::mem::replace(&mut self.covered, covered)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::explain::Evidence;
    use iotape_model::{BlockOp, Device, Sector};

    fn link(role: Role, [queued, issued, completed]: [u64; 3]) -> Link {
        Link {
            device: Device::default(),
            op: BlockOp::Write,
            role,
            evidence: Evidence::Observed,
            sector: Sector(0),
            bytes: 4096,
            queued: Nanos(queued),
            issued: Nanos(issued),
            completed: Nanos(completed),
        }
    }

    #[test]
    fn overlapping_causes_are_counted_once_and_clipped_to_the_call() {
        let links = [
            link(Role::Data, [90, 110, 130]),
            link(Role::Data, [105, 120, 140]),
            link(Role::Journal, [135, 138, 150]),
            link(Role::Flush, [155, 160, 180]),
        ];
        let miss = Miss { name: "a".into(), during: Nanos(178)..Nanos(183) };
        let runnable = [Nanos(10)..Nanos(20), Nanos(196)..Nanos(230)];
        let Parts { device, journal, flush, queue, lookups, runnable, rest } =
            Parts::of(&(Nanos(100)..Nanos(200)), &links, &[miss], &runnable);
        let parts = [device, journal, flush, queue, lookups, runnable, rest];
        assert_eq!(parts.map(|part| part.0), [30, 10, 20, 15, 3, 4, 18]);
    }
}
