//! A replay's report, for the terminal.

use crate::output;
use crate::table::Table;
use iotape_model::Nanos;
use iotape_model::units::{Size, count, counted};
use iotape_replay::{Report, Spread, Timing};
use std::io::{self, Write};

/// The calls that the table shows.
const ROWS: usize = 10;

fn time(seconds: f64) -> Nanos {
    Nanos((seconds * 1e9) as u64)
}

pub fn print(report: &Report) -> io::Result<()> {
    let out = &mut output::stdout();
    write_totals(out, report)?;
    if !report.by_call.is_empty() {
        let mut table = Table::new(&["call", ">count", ">recorded", ">replayed"]);
        for call in report.by_call.iter().take(ROWS) {
            let show = |seconds: Option<f64>| seconds.map_or("-".into(), |s| time(s).to_string());
            table.row(&[
                &call.name,
                &count(call.count),
                &show(call.recorded_s),
                &show(call.replayed_s),
            ]);
        }
        write!(out, "\n{table}")?;
    }
    if !report.first_mismatches.is_empty() {
        let mut table = Table::new(&["call", "recorded", "replayed", "file"]);
        for first in &report.first_mismatches {
            table.row(&[&first.call, &first.recorded, &first.replayed, &first.path]);
        }
        write!(out, "\nThe first mismatches:\n{table}")?;
    }
    out.flush()
}

fn write_totals(out: &mut impl Write, report: &Report) -> io::Result<()> {
    let Report { elapsed_s, original_s, lateness_us: late, .. } = *report;
    write!(out, "time        {} in {} timing", time(elapsed_s), report.timing.name())?;
    if original_s > 0.0 {
        write!(out, "; {:.2} times the recorded {}", elapsed_s / original_s, time(original_s))?;
    }
    writeln!(out)?;
    if report.runs_s.len() > 1 {
        let Spread { min, max } = report.spread_s;
        let runs = report.runs_s.len();
        writeln!(
            out,
            "spread      {} to {}; the time is the median of {runs} runs",
            time(min),
            time(max)
        )?;
    }
    writeln!(out, "replayed    {} of {}", count(report.replayed), counted(report.calls, "call"))?;
    if !report.skipped.is_empty() {
        let reasons =
            report.skipped.iter().map(|(reason, &calls)| format!("{} {reason}", count(calls)));
        writeln!(out, "skipped     {}", Vec::from_iter(reasons).join(", "))?;
    }
    writeln!(
        out,
        "moved       {} read, {} written",
        Size(report.bytes_read),
        Size(report.bytes_written)
    )?;
    if report.faults > 0 {
        writeln!(out, "touched     {} of mapped files", counted(report.faults, "page"))?;
    }
    if report.outside_changes > 0 {
        writeln!(
            out,
            "outside     {} that something untraced had made",
            counted(report.outside_changes, "change")
        )?;
    }
    if report.timing != Timing::Asap {
        let [p50, p99, max] = [late.p50, late.p99, late.max].map(|micros| time(micros / 1e6));
        writeln!(out, "lateness    median {p50}, p99 {p99}, at most {max}")?;
    }
    writeln!(out, "mismatches  {}", count(report.mismatches))
}
