//! Checks rules against one interval.

use super::Alert;
use super::cells::Cell;
use super::in_flight::InFlight;
use crate::{Measure, Op, Rule};
use iotape_model::units::counted;
use iotape_model::{Bytes, Nanos};
use std::collections::BTreeMap;

/// A dead disk breaks a rule on every file; this many say enough.
pub(super) const MOST_OF_A_KIND: usize = 20;

/// The totals of each op on each file, whichever processes made the calls.
pub(super) type ByFile<'a> = BTreeMap<(Op, Option<&'a Bytes>), Measure>;

pub(super) fn by_file<'a>(cells: impl Iterator<Item = &'a Cell>) -> ByFile<'a> {
    let mut files = ByFile::new();
    for cell in cells {
        files.entry((cell.row.op, cell.path.as_ref())).or_default().merge(&cell.row.measure);
    }
    files
}

/// Keeps the first few alerts, and says in the last how many more there were.
pub(super) fn first_few(mut alerts: Vec<Alert>) -> Vec<Alert> {
    if let more @ 1.. = alerts.len().saturating_sub(MOST_OF_A_KIND) {
        alerts.truncate(MOST_OF_A_KIND);
        alerts[MOST_OF_A_KIND - 1].message += &format!(" (and {more} more like it)");
    }
    alerts
}

/// A latency is checked for each file, so that fast files cannot hide a slow one. A call that has
/// not ended counts with its time so far.
pub(super) fn check_each_file(
    rule: &Rule,
    bit: u128,
    cells: &[Cell],
    in_flight: &InFlight,
) -> Vec<Alert> {
    let mut files = by_file(cells.iter().filter(|cell| cell.rules & bit != 0));
    for one in in_flight.all().filter(|one| one.rules & bit != 0 && rule.is_ceiling()) {
        let calls = files.entry((one.call.op, Some(&one.call.path))).or_default();
        calls.latency.record(one.call.duration.0);
    }
    let broken = files.into_iter().filter_map(|((op, path), calls)| {
        let metric = rule.metric;
        let value = metric.of(&calls, Nanos::ZERO).filter(|&value| rule.is_broken(0.0, value))?;
        let file = path.map_or("(other)".into(), Bytes::to_string);
        let (shown, of) = (metric.show(value), counted(calls.latency.count(), "call"));
        let mut message = format!("{} {file}: {metric} is {shown} over {of}", op.name());
        if calls.latency.count() > calls.count {
            message += &format!(", {} still under way", calls.latency.count() - calls.count);
        }
        let (rule, value) = (rule.to_string(), metric.export(value));
        let longest = calls.percentile(100.0).unwrap_or_default();
        Some(Alert { rule, op: Some(op), path: path.cloned(), value, longest, message })
    });
    let mut alerts: Vec<Alert> = broken.collect();
    alerts.sort_by(|a, b| b.value.total_cmp(&a.value));
    first_few(alerts)
}

/// A count or a rate is checked for all the rule's files together, also if there was no call.
pub(super) fn check_sum(rule: &Rule, bit: u128, cells: &[Cell], length: Nanos) -> Option<Alert> {
    let metric = rule.metric;
    let covered = cells.iter().filter(|cell| cell.rules & bit != 0);
    let mut sum = Measure::default();
    covered.clone().for_each(|cell| sum.merge(&cell.row.measure));
    let value = metric.of(&sum, length).filter(|&value| rule.is_broken(0.0, value))?;
    let part = |cell: &Cell| metric.of(&cell.row.measure, length).unwrap_or(0.0);
    let most = covered.max_by(|a, b| part(a).total_cmp(&part(b)).then(b.path.cmp(&a.path)));
    let mut message = format!("{metric} is {}", metric.show(value));
    if let Some((cell, path)) = most.and_then(|cell| Some((cell, cell.path.as_ref()?))) {
        message += &format!("; {} {path} has {}", cell.row.op.name(), metric.show(part(cell)));
    }
    Some(Alert {
        rule: rule.to_string(),
        op: most.map(|cell| cell.row.op),
        path: most.and_then(|cell| cell.path.clone()),
        value: metric.export(value),
        longest: Nanos::ZERO,
        message,
    })
}
