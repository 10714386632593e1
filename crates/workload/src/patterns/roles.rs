//! Groups the threads that do the same job: they have one name but for its digits, belong to one
//! process or are each a process, and make the same mix of calls.

use super::census::{Census, ThreadCensus};
use crate::Graph;
use foldhash::HashMap;

/// The least cosine between the profiles of two threads of one role.
const ALIKE: f64 = 0.8;
/// The roles that threads of one name can fall into.
const MOST_ROLES: usize = 16;

/// The role of each replay thread, and the threads of each role, the busiest first.
pub struct Roles {
    pub of: Vec<usize>,
    pub members: Vec<Vec<usize>>,
}

pub fn assign(graph: &Graph, census: &Census) -> Roles {
    let mut order = Vec::from_iter(0..graph.threads.len());
    order.sort_by_key(|&thread| std::cmp::Reverse(census.threads[thread].calls()));
    let mut roles = Roles { of: vec![0; order.len()], members: Vec::new() };
    let mut by_kin = HashMap::<u64, Vec<usize>>::default();
    for thread in order {
        let (own, known) =
            (&census.threads[thread], by_kin.entry(graph.threads[thread].kin).or_default());
        let fits = |&role: &usize| {
            let first = &census.threads[roles.members[role][0]];
            if own.calls() > 0 {
                return similarity(own, first) >= ALIKE;
            }
            // A worker that never got a job waits where the others do, or finds none left and ends.
            // One that never led a commit has waited for some. The rest are a runtime's helpers.
            let waits_alike = own.idles_on().is_none() || own.idles_on() == first.idles_on();
            first.calls() == 0 || waits_alike || own.has_committed
        };
        let role = known.iter().copied().find(fits).unwrap_or_else(|| {
            known.extend((known.len() < MOST_ROLES).then_some(roles.members.len()));
            roles.members.push(Vec::new());
            roles.members.len() - 1
        });
        roles.of[thread] = role;
        roles.members[role].push(thread);
    }
    roles
}

/// The cosine between two profiles. Square roots of the counts keep the commonest call from
/// deciding alone.
fn similarity(a: &ThreadCensus, b: &ThreadCensus) -> f64 {
    let common = a
        .profile
        .iter()
        .filter_map(|(call, &count)| Some((count as f64 * *b.profile.get(call)? as f64).sqrt()));
    common.sum::<f64>() / (a.calls() as f64 * b.calls() as f64).sqrt()
}
