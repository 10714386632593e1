//! Splitting a call's time by cause.
//!
//! Where the trace has off-CPU intervals, the thread's state comes first: it ran, was ready to run,
//! or slept. The kernel's stack says what a sleep was for, and the call's block requests say more
//! precisely where a sleep for storage went. Without such intervals only the requests and the
//! lookups tell anything.

use super::delays::{Delays, OffCpu};
use super::{Evidence, Link, Role};
use iotape_model::{BlockOp, Cause, Holder, KernelWait, Nanos};
use std::cmp::Reverse;
use std::ops::{Index, Range};

/// A sync that writes no more than this itself waits for the device's latency. One that writes more
/// waits because so much was dirty.
const FEW_PAGES: u64 = 1 << 20;

/// A call's time, in parts that add up to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Parts([Nanos; Cause::ALL.len()]);

impl Index<Cause> for Parts {
    type Output = Nanos;

    fn index(&self, cause: Cause) -> &Nanos {
        &self.0[cause as usize]
    }
}

impl Parts {
    /// The parts that have any time, the largest first.
    pub fn ranked(&self) -> Vec<(Cause, Nanos)> {
        let mut parts: Vec<_> = Cause::ALL.iter().copied().zip(self.0).collect();
        parts.retain(|(_, time)| *time > Nanos::ZERO);
        parts.sort_by_key(|(_, time)| Reverse(*time));
        parts
    }

    /// The cause of the largest part.
    pub fn main_cause(&self) -> Cause {
        self.ranked().first().map_or(Cause::Unknown, |(cause, _)| *cause)
    }

    /// The time of all parts.
    pub fn total(&self) -> Nanos {
        self.0.into_iter().sum()
    }

    /// The time that depends on how busy the device is.
    pub fn on_device(&self) -> Nanos {
        use Cause::*;
        [Device, Queue, Flush, Journal, Writeback, DirtyThrottling, Lookup]
            .map(|cause| self[cause])
            .into_iter()
            .sum()
    }

    /// Adds another call's parts.
    pub fn merge(&mut self, other: &Parts) {
        self.0.iter_mut().zip(other.0).for_each(|(own, other)| *own += other);
    }

    /// What a thread's delays alone say of a stretch of time.
    pub(super) fn of_delays(during: &Range<Nanos>, delays: &Delays) -> Parts {
        let known = Known { during, links: &[], delays, has_waits: true, is_unfinished: false };
        known.split(|_| None).parts
    }
}

/// A stretch of a call that the kernel's evidence gives to one cause.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stretch {
    /// When.
    pub during: Range<Nanos>,
    /// What the kernel showed.
    pub wait: KernelWait,
}

/// A request that ended a sleep, though the sleeping thread had not queued it.
pub(super) enum Ending {
    /// A cgroup's limit had held it back until this time.
    Throttled(Nanos),
    /// Another thread was reading the same file, and the pages stay locked during a read.
    ReadBy(Holder),
}

/// All that is known of one call.
pub(super) struct Known<'a> {
    pub during: &'a Range<Nanos>,
    pub links: &'a [Link],
    pub delays: &'a Delays,
    /// Whether the delays have every time that the thread was off the CPU.
    pub has_waits: bool,
    pub is_unfinished: bool,
}

/// A call's parts, and the waits in the kernel that they come from.
pub(super) struct Split {
    pub parts: Parts,
    pub stretches: Vec<Stretch>,
}

impl Known<'_> {
    /// `ending` gives the request that ended a sleep, if that one tells more than the stack does.
    pub(super) fn split(&self, ending: impl Fn(&Range<Nanos>) -> Option<Ending>) -> Split {
        let Known { during, links, delays, .. } = *self;
        let stretches = self.stretches(ending);
        let mut timeline = Timeline { free: vec![during.clone()], parts: Parts::default() };
        delays.summed.iter().for_each(|(during, parts)| timeline.share_out(during, parts));
        let runnable = || delays.off_cpu.iter().map(|one| one.woken..one.end);
        if self.has_waits {
            timeline.give(Cause::RunQueue, runnable());
        }
        let of = |causes: &[Cause]| -> Vec<Range<Nanos>> {
            let chosen = stretches.iter().filter(|one| causes.contains(&one.wait.cause));
            chosen.map(|one| one.during.clone()).collect()
        };
        let at_device = |roles: &'static [Role]| {
            let chosen = links.iter().filter(move |link| roles.contains(&link.role));
            chosen.map(|link| link.issued..link.completed)
        };
        // A commit's flushes are the device's doing, and no fault of the journal.
        timeline.give(Cause::Flush, overlap(of(&[Cause::Journal]), at_device(&[Role::Flush])));
        let mut vague = vec![Cause::Device, Cause::Unknown];
        vague.extend(self.writes_few_pages().then_some(Cause::Writeback));
        // Reclaim comes first, since a thread can sleep for anything within it.
        for &cause in [Cause::Reclaim].iter().chain(Cause::ALL) {
            if !vague.contains(&cause) && stretches.iter().any(|one| one.wait.cause == cause) {
                timeline.give(cause, of(&[cause]));
            }
        }
        if self.has_waits {
            let asleep = delays.off_cpu.iter().map(|one| one.start..one.end);
            let asleep = asleep.chain(of(&vague)).chain(self.unreported_end());
            timeline.give(Cause::Cpu, without(std::slice::from_ref(during), &merged(asleep)));
        }
        timeline.give(Cause::Device, at_device(&[Role::Data, Role::Metadata]));
        timeline.give(Cause::Journal, at_device(&[Role::Journal]));
        timeline.give(Cause::Flush, at_device(&[Role::Flush]));
        timeline.give(Cause::Queue, links.iter().map(|link| link.queued..link.issued));
        timeline.give(Cause::Device, of(&[Cause::Device, Cause::Writeback]));
        timeline.give(Cause::Lookup, delays.misses.iter().map(|miss| miss.during.clone()));
        timeline.give(Cause::RunQueue, runnable());
        timeline.give(Cause::Unknown, [during.clone()]);
        Split { parts: timeline.parts, stretches }
    }

    /// The kernel's waits within the call, with the sleeps that its samples stand for.
    fn stretches(&self, ending: impl Fn(&Range<Nanos>) -> Option<Ending>) -> Vec<Stretch> {
        let Known { during: call, delays, .. } = *self;
        let within = delays.in_kernel.iter().filter(|(during, _)| during.end > call.start);
        let mut all: Vec<Stretch> = within
            .map(|(during, wait)| {
                let end = if wait.unfinished && self.is_unfinished { call.end } else { during.end };
                Stretch {
                    during: during.start.max(call.start)..end.min(call.end),
                    wait: wait.clone(),
                }
            })
            .collect();
        all.retain(|one| !one.during.is_empty());
        all.extend(self.unsampled(&all));
        let mut throttled = Vec::new();
        for Stretch { during, wait } in &mut all {
            if !matches!(wait.cause, Cause::Device | Cause::Writeback | Cause::Flush) {
                continue;
            }
            match ending(during) {
                Some(Ending::Throttled(until)) if during.start < until => {
                    let wait = KernelWait { cause: Cause::CgroupLimit, ..wait.clone() };
                    throttled.push(Stretch { during: during.start..until, wait });
                    during.start = until;
                }
                Some(Ending::ReadBy(holder)) if wait.cause == Cause::Device => {
                    (wait.cause, wait.holder) = (Cause::PageLock, Some(holder));
                }
                _ => {}
            }
        }
        all.extend(throttled);
        all
    }

    /// The recorder takes the stacks of only some short sleeps. Each of the others is taken to be
    /// like the next one that has a stack, or else the last.
    fn unsampled(&self, known: &[Stretch]) -> Vec<Stretch> {
        let is_short = |during: &Range<Nanos>| during.end - during.start < KernelWait::ALWAYS_FROM;
        let samples: Vec<&Stretch> = known
            .iter()
            .filter(|one| is_short(&one.during) && one.wait.cause != Cause::Reclaim)
            .collect();
        let like_a_sample = |one: &OffCpu| {
            let during = one.start..one.woken;
            let next = samples.partition_point(|sample| sample.during.end <= during.start);
            let sample = samples.get(next).or(samples.last())?;
            let is_sampled = sample.during.start < during.end && during.start < sample.during.end;
            let is_unsampled =
                !is_sampled && is_short(&during) && during.start >= self.during.start;
            (is_unsampled && !during.is_empty())
                .then(|| Stretch { during, wait: sample.wait.clone() })
        };
        self.delays.off_cpu.iter().filter_map(like_a_sample).collect()
    }

    /// Whether all the data that the call waited for was a few pages that it had queued itself.
    fn writes_few_pages(&self) -> bool {
        let data = || {
            self.links.iter().filter(|link| (link.role, link.op) == (Role::Data, BlockOp::Write))
        };
        data().all(|link| link.evidence == Evidence::Observed)
            && (1..=FEW_PAGES).contains(&data().map(|link| link.bytes).sum())
    }

    /// A thread's sleep is reported when it ends, so a call that has not returned may be in one.
    fn unreported_end(&self) -> Option<Range<Nanos>> {
        let last = self.delays.off_cpu.last().map_or(Nanos::ZERO, |one| one.end);
        self.is_unfinished.then(|| last.max(self.during.start)..self.during.end)
    }
}

/// A call's moments, each of which goes to the first cause that claims it.
struct Timeline {
    /// What has no cause yet, in order.
    free: Vec<Range<Nanos>>,
    parts: Parts,
}

impl Timeline {
    /// Takes what is free of these spans, and says how much that was.
    fn take(&mut self, spans: impl IntoIterator<Item = Range<Nanos>>) -> Nanos {
        let before = length(&self.free);
        self.free = without(&self.free, &merged(spans));
        before - length(&self.free)
    }

    fn give(&mut self, cause: Cause, spans: impl IntoIterator<Item = Range<Nanos>>) {
        let taken = self.take(spans);
        self.parts.0[cause as usize] += taken;
    }

    /// Gives a span to several causes, in the proportions of `parts`.
    fn share_out(&mut self, span: &Range<Nanos>, parts: &Parts) {
        let (taken, total) = (self.take([span.clone()]), parts.total().0.max(1));
        let share = |part: Nanos| u128::from(part.0) * u128::from(taken.0) / u128::from(total);
        let shares = Parts(parts.0.map(|part| Nanos(share(part) as u64)));
        self.parts.merge(&shares);
        self.parts.0[parts.main_cause() as usize] += taken - shares.total();
    }
}

pub(super) fn length(spans: &[Range<Nanos>]) -> Nanos {
    spans.iter().map(|span| span.end - span.start).sum()
}

/// The same moments, as spans that are in order and apart.
pub(super) fn merged(spans: impl IntoIterator<Item = Range<Nanos>>) -> Vec<Range<Nanos>> {
    let mut spans: Vec<_> = spans.into_iter().filter(|span| !span.is_empty()).collect();
    spans.sort_by_key(|span| span.start);
    spans.dedup_by(|next, kept| {
        let touches = next.start <= kept.end;
        if touches {
            kept.end = kept.end.max(next.end);
        }
        touches
    });
    spans
}

/// The moments of `spans` that are not in `holes`. Both are in order and apart.
fn without(spans: &[Range<Nanos>], mut holes: &[Range<Nanos>]) -> Vec<Range<Nanos>> {
    let mut left = Vec::new();
    for span in spans {
        holes = &holes[holes.partition_point(|hole| hole.end <= span.start)..];
        let mut from = span.start;
        for hole in holes.iter().take_while(|hole| hole.start < span.end) {
            left.push(from..hole.start);
            from = hole.end;
        }
        left.push(from..span.end);
    }
    left.retain(|span| !span.is_empty());
    left
}

fn overlap(
    these: impl IntoIterator<Item = Range<Nanos>>,
    those: impl IntoIterator<Item = Range<Nanos>>,
) -> Vec<Range<Nanos>> {
    let these = merged(these);
    without(&these, &without(&these, &merged(those)))
}

#[cfg(test)]
mod tests;
