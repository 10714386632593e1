//! The range of a replay's time, and the verdict on a server. Both come from simulations in which
//! each kind of call takes as long as it did in the replay.

use crate::run::Outcome;
use crate::{Planned, Range, ReplayError, Report, Server, Timing};
use iotape_model::{Nanos, Sys};
use iotape_simulate::{Bounds, Cpus, Storage, StorageStep, bounds, headroom, keeps_up, margin};
use iotape_workload::{CallClass, Node, NodeKind};
use std::collections::BTreeMap;
use std::num::NonZeroU32;

/// A reading that moves the time by less than this factor is not worth a word.
const NOTABLE: f64 = 1.15;

/// What is added to the margin of a trace that does not tell work from waiting.
const UNSEEN_WAITS: f64 = 0.10;

/// The sum and the count of the replayed calls' durations, by kind.
#[derive(Default)]
pub struct Durations(BTreeMap<(Sys, u32), (Nanos, u64)>);

impl Durations {
    /// A call's kind is its name and the size of its recorded time, which tells a read that missed
    /// the cache from one that hit it.
    fn kind(node: &Node) -> Option<(Sys, u32)> {
        let NodeKind::Call { call } = node.kind else { return None };
        let size = (node.duration.0 / CallClass::SLOW.0 + 1).ilog(8).min(1);
        let is_sync = node.class() == Some(CallClass::Sync);
        let size = if is_sync { 0 } else { size + u32::from(node.duration >= CallClass::SLOW) };
        call.timed.then_some((call.sys, size))
    }

    pub fn add(&mut self, node: &Node, took: Nanos) {
        let Some(kind) = Durations::kind(node) else { return };
        let (sum, count) = self.0.entry(kind).or_default();
        (*sum, *count) = (*sum + took, *count + 1);
    }

    pub fn merge(&mut self, other: Durations) {
        for (kind, (time, calls)) in other.0 {
            let (sum, count) = self.0.entry(kind).or_default();
            (*sum, *count) = (*sum + time, *count + calls);
        }
    }
}

impl Storage for &Durations {
    fn begin(&mut self, _: usize, node: &Node, _: Nanos) -> StorageStep {
        let measured = Durations::kind(node).and_then(|kind| self.0.get(&kind));
        match measured.map_or(Nanos::ZERO, |&(sum, count)| Nanos(sum.0 / count)) {
            mean if mean < CallClass::SLOW => StorageStep::EndAfterWork(mean),
            mean => StorageStep::EndAfter(mean),
        }
    }
}

impl Planned<'_> {
    /// Whether a run must note its [`Durations`].
    pub(crate) fn needs_durations(&self) -> bool {
        let inference = &self.inference;
        self.timing == Timing::Diff
            && (!inference.others.is_empty() || inference.likely.clients.is_some())
    }

    /// Adds the patterns, the range and the verdict to the report of this run.
    pub(crate) fn forecast(
        &self,
        outcome: &Outcome,
        report: &mut Report,
    ) -> Result<(), ReplayError> {
        let (graph, inference, durations) =
            (&self.graph, &self.inference, &outcome.tally.durations);
        report.patterns.clone_from(&inference.found);
        if self.timing != Timing::Diff {
            return Ok(());
        }
        let cpus = std::thread::available_parallelism().map_or(1, usize::from)
            / self.options.copies.get() as usize;
        let cpus = Cpus::Count(NonZeroU32::new(cpus as u32).unwrap_or(NonZeroU32::MIN));
        let Bounds { low, high } = bounds(graph, inference, cpus, || durations)?;
        let cpu_share = outcome.usage.cpu().seconds() / outcome.elapsed.max(Nanos(1)).seconds();
        let mut margin = margin(cpu_share, !inference.found.is_empty());
        if !graph.has_waits {
            margin += UNSEEN_WAITS;
        }
        let (shortest, longest) = (report.spread_s.min, report.spread_s.max);
        report.range_s = Some(Range {
            low: shortest.min(report.elapsed_s * low / margin),
            high: longest.max(report.elapsed_s * high * margin),
        });
        let mut is_open = high / low > NOTABLE;
        if let (Some(clients), Some(service)) = (&inference.likely.clients, &outcome.service) {
            let headroom = |reading| {
                headroom(graph, reading, service, self.options.scale, cpus, &mut &*durations)
            };
            let likely = headroom(&inference.likely)?;
            for other in &inference.others {
                is_open |= (headroom(other)? / likely).ln().abs() > NOTABLE.ln();
            }
            let keeps_up = keeps_up(clients, service, self.options.scale);
            report.server = Some(Server {
                keeps_up,
                headroom: likely,
                response_us: service.responses.summary(),
            });
        }
        if is_open {
            report.advice.push(match &inference.open_file {
                Some(path) => format!(
                    "the trace does not show whether threads share their syncs of {path} or take turns; record under more load or on slower storage, or give --assume group-commit=GLOB, lock=GLOB or independent=GLOB"
                ),
                None => "the trace does not show how the threads would share their work if they had to wait for storage; record under more load or on slower storage, or give --assume pool=GLOB or group-commit=GLOB".into(),
            });
        }
        Ok(())
    }
}
