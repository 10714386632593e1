//! Keeps the candidate findings that matter, and puts them in order.

use super::Finding;
use super::counters::Period;
use super::kinds::Kind;
use super::processes::Leaders;
use crate::Tally;
use iotape_model::{Bytes, Header, Nanos, Times};
use std::cmp::Reverse;

const MOST_PATHS: usize = 1000;

/// What a test found, however little it cost.
pub(super) struct Verdict {
    /// The calls concerned, and the time at stake.
    pub calls: Tally,
    pub who: Leaders,
    pub during: Period,
    pub evidence: String,
}

/// A verdict, with the files that it is about.
pub(super) struct Candidate<'a> {
    pub kind: &'static Kind,
    pub verdict: Verdict,
    pub path: Bytes,
    pub pattern: Option<Bytes>,
    /// The worst first.
    pub paths: Vec<&'a Bytes>,
}

/// How much it takes to be a finding in one trace.
pub(super) struct Bar {
    /// The run, without what stalls and a busy CPU added to it. It is absent without durations.
    run: Option<f64>,
}

impl Bar {
    pub(super) fn new(header: &Header, unhindered: Nanos) -> Bar {
        // A tracer that stops threads makes each call look costly, so more is asked of its traces.
        let margin = if header.origin.stops_threads() { 2.5 } else { 1.0 };
        Bar { run: (header.times == Times::Full).then(|| margin * unhindered.seconds()) }
    }

    pub(super) fn is_met(&self, kind: &Kind, calls: Tally) -> bool {
        calls.count >= kind.calls
            && self.run.is_none_or(|run| {
                calls.time >= kind.time && calls.time.seconds() >= kind.share * run
            })
    }
}

pub(super) fn rank(mut candidates: Vec<Candidate>, bar: &Bar, run: Nanos) -> Vec<Finding> {
    candidates.retain(|one| bar.is_met(one.kind, one.verdict.calls));
    let mut findings: Vec<Finding> = candidates.into_iter().map(Candidate::into_finding).collect();
    if bar.run.is_some() {
        // Threads and async requests overlap, and no cure saves more than the whole run.
        findings.sort_by_key(|finding| Reverse(finding.time));
        findings.iter_mut().for_each(|finding| finding.time = finding.time.min(run));
    }
    findings
}

impl Candidate<'_> {
    fn into_finding(self) -> Finding {
        let Verdict { calls, who, during, evidence } = self.verdict;
        Finding {
            id: self.kind.id,
            path: self.path,
            pattern: self.pattern,
            files: self.paths.len() as u64,
            paths: self.paths.into_iter().take(MOST_PATHS).cloned().collect(),
            during: during.range(),
            pid: who.pids.first().copied(),
            pids: who.pids,
            more_pids: who.more,
            process: who.name,
            time: calls.time,
            title: self.kind.title,
            evidence,
            advice: self.kind.advice,
        }
    }
}
