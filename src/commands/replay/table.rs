//! Replays of one trace on several targets, side by side.

use super::text::{no_ratio, time};
use crate::output;
use crate::table::Table;
use iotape_model::units::{Size, count, counted};
use iotape_replay::{CallTimes, Mismatch, Report};
use std::fmt::Display;
use std::io::{self, Write};

/// The calls that get lines of their own.
const CALLS_SHOWN: usize = 6;

/// Shows each replay's warnings and first mismatches; a warning that all have, only once.
pub fn warn_about(replays: &[(String, &Report)]) {
    let is_common = |warning: &&String| replays.iter().all(|(_, it)| it.warnings.contains(warning));
    let first = replays.iter().take(1).flat_map(|(_, first)| &first.warnings);
    first.filter(is_common).for_each(output::warn);
    for (target, report) in replays {
        for warning in report.warnings.iter().filter(|warning| !is_common(warning)) {
            output::warn(format_args!("on {target}: {warning}"));
        }
        for Mismatch { call, path, recorded, replayed } in &report.first_mismatches {
            output::warn(format_args!(
                "on {target}: {call} of {path} gave {replayed}, and had given {recorded}"
            ));
        }
    }
}

/// A column for the recording, and one for each replay.
struct Columns<'a> {
    table: Table,
    replays: &'a [(String, &'a Report)],
}

impl Columns<'_> {
    fn row<T: Display>(
        &mut self,
        label: &str,
        recorded: Option<T>,
        replayed: impl Fn(&Report) -> Option<T>,
    ) {
        let cells = [recorded].into_iter().chain(self.replays.iter().map(|(_, it)| replayed(it)));
        let cells = Vec::from_iter(cells.map(|cell| cell.map(|cell| cell.to_string())));
        if cells.iter().any(Option::is_some) {
            let cells = cells.iter().map(|cell| cell.as_deref().unwrap_or("-"));
            let row = Vec::from_iter([label].into_iter().chain(cells));
            self.table.row(&Vec::from_iter(row.iter().map(|cell| cell as &dyn Display)));
        }
    }

    fn call(&mut self, call: &CallTimes) {
        let own = |report: &Report| report.by_call.iter().find(|it| it.name == call.name).cloned();
        let label = format!("  {} ({})", call.name, count(call.count));
        self.row(&label, call.recorded_s.map(time), |it| own(it)?.replayed_s.map(time));
        let micros = |micros: f64| time(micros / 1e6);
        let recorded = call.recorded_us;
        self.row("    median", recorded.map(|it| micros(it.p50)), |it| {
            Some(micros(own(it)?.replayed_us?.p50))
        });
        self.row("    p99", recorded.map(|it| micros(it.p99)), |it| {
            Some(micros(own(it)?.replayed_us?.p99))
        });
    }
}

/// Writes the recording's figures beside each replay's, which is named by its target.
pub fn write(out: &mut impl Write, replays: &[(String, &Report)]) -> io::Result<()> {
    let Some(&(_, first)) = replays.first() else { return Ok(()) };
    for (target, report) in replays {
        if let Some(reason) = no_ratio(report) {
            writeln!(out, "On {target}, {reason}.")?;
        }
    }
    let on = Vec::from_iter(replays.iter().map(|(target, _)| format!(">on {target}")));
    let headings = ["", ">recorded"].into_iter().chain(on.iter().map(String::as_str));
    let mut columns = Columns { table: Table::new(&Vec::from_iter(headings)), replays };
    if first.untraced_time {
        columns.row("run time", first.untraced_s.map(time), |it| Some(time(it.elapsed_s)));
    }
    columns.row("  ratio", None, |it| Some(format!("{:.2}", it.ratio?)));
    columns.row("  range", None, |it| {
        it.range_s.map(|range| format!("{} to {}", time(range.low), time(range.high)))
    });
    columns.row("keeps up", None, |it| Some(if it.server?.keeps_up { "yes" } else { "no" }));
    columns.row("  headroom", None, |it| Some(format!("{:.2}", it.server?.headroom)));
    columns.row("  response p99", None, |it| Some(time(it.server?.response_us.p99 / 1e6)));
    let in_calls = |report: &Report| report.time_in_calls().map(|seconds| seconds.map(time));
    columns.row("in the replayed calls", in_calls(first)[0], |it| in_calls(it)[1]);
    first.by_call.iter().take(CALLS_SHOWN).for_each(|call| columns.call(call));
    let recorded = first.load.recorded;
    columns.row("fetched", recorded.fetched_bytes.map(Size), |it| {
        it.load.replayed.fetched_bytes.map(Size)
    });
    columns.row("written", Some(Size(recorded.written_bytes)), |it| {
        Some(Size(it.load.replayed.written_bytes))
    });
    columns.row("syncs", Some(count(recorded.syncs)), |it| Some(count(it.load.replayed.syncs)));
    columns.row("mismatches", None, |it| Some(count(it.mismatches)));

    let calls = counted(first.calls, "call");
    writeln!(out, "Replayed {} of {calls}\n{}", count(first.replayed), columns.table)?;
    let skipped = first.skipped.iter().filter(|(_, calls)| **calls > 0);
    let skipped = Vec::from_iter(skipped.map(|(why, calls)| format!("{} {why}", count(*calls))));
    if !skipped.is_empty() {
        writeln!(out, "  Not issued: {}.", skipped.join(", "))?;
    }
    Ok(())
}
