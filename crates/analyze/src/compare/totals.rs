//! The totals of two traces, as `compare` and the report list them.

use super::profile::Profile;
use crate::{Measure, Op, Totals};
use iotape_model::Times;

/// One figure of both traces.
#[derive(Debug)]
pub struct Total {
    /// What it is called.
    pub name: &'static str,
    /// What it counts.
    pub unit: Unit,
    /// Its value in A and in B, unless that trace cannot show it.
    pub values: [Option<u64>; 2],
}

/// What a [`Total`] counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Unit {
    /// Nanoseconds.
    Time,
    /// Bytes.
    Bytes,
    /// Calls, faults or requests.
    Count,
}

/// The totals that either trace can show. Those of calls are the ones that `stats` prints.
pub(super) fn list(profiles: &[Profile; 2]) -> Vec<Total> {
    let total = |name, unit, figure: &dyn Fn(&Profile) -> Option<u64>| Total {
        name,
        unit,
        values: profiles.each_ref().map(figure),
    };
    // Without `-T`, strace's text still gives the durations of calls that were resumed.
    let has = |profile: &Profile, unit| {
        unit != Unit::Time || profile.header.times == Times::Full || profile.totals.time.0 > 0
    };
    let of_calls = |name, unit, figure: fn(&Totals) -> u64| {
        total(name, unit, &|one| {
            (!one.is_block_only() && has(one, unit)).then(|| figure(&one.totals))
        })
    };
    let of_faults = |name, unit, figure: fn(&Totals) -> u64| {
        total(name, unit, &|one| one.traces_faults().then(|| figure(&one.totals)))
    };
    let of_requests = |name, unit, ops: &[Op], figure: fn(&Measure) -> u64| {
        total(name, unit, &|one| one.devices().next().map(|_| figure(&requests(one, ops))))
    };
    let mut totals = vec![
        total("run time", Unit::Time, &|one| {
            (one.header.times != Times::None).then_some(one.health.duration.0)
        }),
        of_calls("time in calls", Unit::Time, |totals| totals.time.0),
        of_calls("calls", Unit::Count, |totals| totals.calls),
        of_calls("errors", Unit::Count, |totals| totals.errors),
        of_calls("read", Unit::Bytes, |totals| totals.bytes_read),
        of_calls("written", Unit::Bytes, |totals| totals.bytes_written),
        of_calls("syncs", Unit::Count, |totals| totals.syncs),
    ];
    if profiles.iter().any(|profile| profile.totals.faults.all.count > 0) {
        totals.push(of_faults("page faults", Unit::Count, |totals| totals.faults.all.count));
        totals.push(of_faults("time in faults", Unit::Time, |totals| totals.faults.all.time.0));
    }
    totals.extend([
        of_requests("device requests", Unit::Count, &[Op::Read, Op::Write], |sum| sum.count),
        of_requests("device read", Unit::Bytes, &[Op::Read], |sum| sum.bytes),
        of_requests("device wrote", Unit::Bytes, &[Op::Write], |sum| sum.bytes),
        of_requests("device flushes", Unit::Count, &[Op::Flush], |sum| sum.count),
    ]);
    totals.retain(|total| total.values != [None, None]);
    totals
}

/// The requests of some ops, at the lowest traced devices.
pub(super) fn requests(profile: &Profile, ops: &[Op]) -> Measure {
    let mut sum = Measure::default();
    let rows = profile
        .devices()
        .filter(|device| !profile.is_stacked(device))
        .flat_map(|device| &device.ops);
    rows.filter(|(op, _)| ops.contains(op)).for_each(|(_, measure)| sum.merge(measure));
    sum
}
