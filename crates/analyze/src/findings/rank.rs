//! Keeps the suspicions that matter, and puts them in order.

use super::Finding;
use super::habits::Who;
use super::kinds::Kind;
use crate::Tally;
use iotape_model::units::counted;
use iotape_model::{Bytes, Header, Nanos, Times};
use std::cmp::Reverse;

/// After this many findings of one kind, the other files are summed in one more.
const MOST_OF_A_KIND: usize = 3;

/// A habit that one file shows, however little it cost.
pub(super) struct Suspicion {
    pub kind: &'static Kind,
    pub path: Bytes,
    pub who: Who,
    pub calls: Tally,
    pub evidence: String,
}

/// Shares are of `unhindered`: the run, without what a busy CPU added to it.
pub(super) fn rank(
    mut suspicions: Vec<Suspicion>,
    header: &Header,
    run: Nanos,
    unhindered: Nanos,
) -> Vec<Finding> {
    // A tracer that stops threads makes each call look costly, so more is asked of its traces.
    let doubt = if header.origin.stops_threads() { 2.5 } else { 1.0 };
    let matters = |kind: &Kind, calls: Tally| {
        let costly = calls.time.seconds() >= doubt * kind.share * unhindered.seconds();
        calls.count >= kind.calls && (costly || header.times != Times::Full)
    };
    let group = |one: &Suspicion| (one.kind.id, one.kind.calls);
    suspicions.sort_by_key(|one| (group(one), Reverse((one.calls.time, one.calls.count))));
    let mut findings = Vec::new();
    for alike in suspicions.chunk_by(|a, b| group(a) == group(b)) {
        let kind = alike[0].kind;
        let (mut named, mut rest) = (0, Vec::new());
        for one in alike {
            if named < MOST_OF_A_KIND && matters(kind, one.calls) {
                named += 1;
                findings.push(one.finding(one.calls.time, 0));
            } else if kind.adds_up || matters(kind, one.calls) {
                rest.push(one);
            }
        }
        let mut sum = Tally::default();
        rest.iter().for_each(|one| sum.merge(one.calls));
        if matters(kind, sum) {
            findings.push(rest[0].finding(sum.time, rest.len() as u64 - 1));
        }
    }
    if header.times == Times::Full {
        // Threads and async requests overlap, and no cure saves more than the whole run.
        findings.sort_by_key(|finding| Reverse(finding.time));
        findings.iter_mut().for_each(|finding| finding.time = finding.time.min(run));
    }
    findings
}

impl Suspicion {
    fn finding(&self, time: Nanos, others: u64) -> Finding {
        let mut evidence = self.evidence.clone();
        if others > 0 {
            evidence += &format!(" The time includes {} like it.", counted(others, "more file"));
        }
        Finding {
            id: self.kind.id,
            path: self.path.clone(),
            pid: Some(self.who.pid).filter(|pid| pid.0 != 0),
            process: self.who.name.clone(),
            time,
            title: self.kind.title,
            evidence,
            advice: self.kind.advice,
        }
    }
}
