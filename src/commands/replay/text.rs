//! A replay's report, for the terminal and as JSON.

use super::alerts::Verdicts;
use super::table;
use crate::output;
use crate::table::Table;
use anyhow::Result;
use iotape_model::Nanos;
use iotape_model::units::{Size, count, counted};
use iotape_replay::audit::{Load, Work};
use iotape_replay::{Confinement, Fences, Range, Report, Server, Spread, Timing};
use serde_json::{Value, json};
use std::io::{self, Write};

/// The calls that the table shows.
const ROWS: usize = 10;

pub fn time(seconds: f64) -> Nanos {
    Nanos((seconds * 1e9) as u64)
}

fn by_root(replays: &[(Report, Verdicts)]) -> Vec<(String, &Report)> {
    replays.iter().map(|(report, _)| (report.root.clone().unwrap_or_default(), report)).collect()
}

/// Gives the warnings of one replay, or of one in each root.
pub fn warn_about(replays: &[(Report, Verdicts)]) {
    match replays {
        [(report, _)] => report.warnings.iter().for_each(output::warn),
        _ => table::warn_about(&by_root(replays)),
    }
    for (rule, broken) in replays.iter().take(1).flat_map(|(_, verdicts)| verdicts.each()) {
        if broken.is_none() {
            output::warn(format_args!("no call came under the rule '{rule}'"));
        }
    }
}

/// Prints one document, or a line for each root.
pub fn print_json(replays: &[(Report, Verdicts)]) -> Result<()> {
    #[derive(serde::Serialize)]
    struct Document<'a> {
        #[serde(flatten)]
        report: &'a Report,
        alerts: Vec<Value>,
        rules: Vec<Value>,
    }
    let mut out = output::stdout();
    for (report, verdicts) in replays {
        let alerts = verdicts.alerts.iter().map(crate::commands::latency::json::alert).collect();
        let rule = |(rule, broken)| json!({"rule": format!("{rule}"), "broken": broken});
        let document = Document { report, alerts, rules: verdicts.each().map(rule).collect() };
        match replays {
            [_] => serde_json::to_writer_pretty(&mut out, &document)?,
            _ => serde_json::to_writer(&mut out, &document)?,
        }
        writeln!(out)?;
    }
    Ok(out.flush()?)
}

/// Prints one replay in full, or several in one table.
pub fn print(replays: &[(Report, Verdicts)]) -> Result<()> {
    let out = &mut output::stdout();
    match replays {
        [(report, _)] => {
            write_totals(out, report)?;
            write_calls(out, report)?;
        }
        _ => table::write(out, &by_root(replays))?,
    }
    for (report, verdicts) in replays.iter().filter(|(_, verdicts)| verdicts.has_rules()) {
        let root = report.root.as_ref().filter(|_| replays.len() > 1);
        writeln!(out, "\nRules{}:", root.map(|root| format!(" on {root}")).unwrap_or_default())?;
        write_rules(out, report, verdicts)?;
    }
    Ok(out.flush()?)
}

fn write_rules(out: &mut impl Write, report: &Report, verdicts: &Verdicts) -> io::Result<()> {
    for (rule, broken) in verdicts.each() {
        match broken {
            Some(false) if report.load.faults().next().is_some() => writeln!(
                out,
                "  passed: no alert for '{rule}', but the load was not the program's"
            )?,
            Some(false) => writeln!(out, "  passed: no alert for '{rule}'")?,
            None => writeln!(out, "  no call came under '{rule}'")?,
            Some(true) => {
                for alert in verdicts.alerts.iter().filter(|it| it.rule == rule.to_string()) {
                    writeln!(out, "  ALERT '{rule}': {}", alert.message)?;
                }
            }
        }
    }
    Ok(())
}

fn write_calls(out: &mut impl Write, report: &Report) -> io::Result<()> {
    if !report.by_call.is_empty() {
        let mut table = Table::new(&[
            "call",
            ">count",
            ">recorded",
            ">median",
            ">p99",
            ">replayed",
            ">median",
            ">p99",
        ]);
        let show = |seconds: Option<f64>| seconds.map_or("-".into(), |s| time(s).to_string());
        for call in report.by_call.iter().take(ROWS) {
            let [recorded, replayed] = [call.recorded_us, call.replayed_us].map(|durations| {
                [durations.map(|it| it.p50 / 1e6), durations.map(|it| it.p99 / 1e6)].map(show)
            });
            table.row(&[
                &call.name,
                &count(call.count),
                &show(call.recorded_s),
                &recorded[0],
                &recorded[1],
                &show(call.replayed_s),
                &replayed[0],
                &replayed[1],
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
    Ok(())
}

/// Why the replay's time must not be set against the recording's, if it must not.
pub fn no_ratio(report: &Report) -> Option<String> {
    let faults = Vec::from_iter(report.load.faults().map(|fault| fault.message.as_str()));
    (!faults.is_empty())
        .then(|| format!("no ratio, since the load was not the same: {}", faults.join("; ")))
}

fn write_time(out: &mut impl Write, report: &Report) -> io::Result<()> {
    let (elapsed, timing) = (time(report.elapsed_s), report.timing.name());
    match report.time_in_calls() {
        [recorded, Some(replayed)] if !report.untraced_time && report.timing == Timing::Diff => {
            write!(out, "time        {} in calls", time(replayed))?;
            if let Some(recorded) = recorded {
                write!(out, ", and {} under the tracer", time(recorded))?;
            }
            write!(out, "; no run time is predicted")?;
        }
        _ => write!(out, "time        {elapsed} in {timing} timing")?,
    }
    let original = time(report.original_s);
    match (report.ratio.zip(report.untraced_s.map(time)), no_ratio(report)) {
        (Some((ratio, untraced)), _) if untraced < original => {
            writeln!(out, "; {ratio:.2} times the recorded {untraced} without the tracer's delay")
        }
        (Some((ratio, _)), _) => writeln!(out, "; {ratio:.2} times the recorded {original}"),
        (None, Some(reason)) => writeln!(out, "; {reason}"),
        (None, None) if report.predicted_s.is_some() && report.original_s > 0.0 => {
            writeln!(out, "; the recording took {original} with the tracer's delay")
        }
        (None, None) => writeln!(out),
    }
}

fn write_forecast(out: &mut impl Write, report: &Report) -> io::Result<()> {
    if let Some(Server { keeps_up, headroom, response_us }) = report.server {
        let verdict = if keeps_up { "keeps up" } else { "does not keep up" };
        let [p50, p99] = [response_us.p50, response_us.p99].map(|micros| time(micros / 1e6));
        writeln!(out, "server      {verdict} with the recorded load; headroom {headroom:.2}")?;
        writeln!(out, "responses   median {p50}, p99 {p99}")?;
    }
    if let Some(Range { low, high }) = report.range_s {
        writeln!(out, "range       {} to {}", time(low), time(high))?;
    }
    if !report.patterns.is_empty() {
        writeln!(out, "patterns    {}", report.patterns.join(", "))?;
    }
    report.advice.iter().try_for_each(|advice| writeln!(out, "narrow it   {advice}"))
}

fn describe(work: &Work) -> String {
    let parts = [
        work.fetched_bytes.map(|bytes| format!("{} fetched", Size(bytes))),
        Some(format!("{} written", Size(work.written_bytes))),
        Some(counted(work.syncs, "sync")),
        work.cpu_s.map(|cpu| format!("{} of CPU time", time(cpu))),
    ];
    Vec::from_iter(parts.into_iter().flatten()).join(", ")
}

fn write_load(out: &mut impl Write, load: &Load) -> io::Result<()> {
    writeln!(out, "load        replayed: {}", describe(&load.replayed))?;
    writeln!(out, "            recorded: {}", describe(&load.recorded))?;
    for difference in &load.differences {
        if let Some(cause) = difference.explained_by {
            writeln!(out, "            {} differs because of {cause}", difference.what)?;
        }
    }
    if load.left_out.share >= 0.01 && !load.left_out.directories.is_empty() {
        let (percent, place) = (100.0 * load.left_out.share, load.left_out.directories.join(", "));
        writeln!(out, "left out    {percent:.0}% of the time in I/O, in {place}")?;
    }
    Ok(())
}

fn write_totals(out: &mut impl Write, report: &Report) -> io::Result<()> {
    let late = report.lateness_us;
    write_time(out, report)?;
    write_forecast(out, report)?;
    if report.runs_s.len() > 1 && (report.untraced_time || report.timing != Timing::Diff) {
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
    write_load(out, &report.load)?;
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
    if let Some(Fences { paths, landlock }) = report.confinement {
        let paths = match paths {
            Confinement::PrivateRoot => "a private root",
            Confinement::Descriptors => "descriptors resolved within the root",
        };
        let landlock = if landlock { " and Landlock" } else { "; this kernel offers no Landlock" };
        writeln!(out, "confined    by {paths}{landlock}")?;
    }
    writeln!(out, "mismatches  {}", count(report.mismatches))
}
