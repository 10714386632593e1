//! `compare`: what changed between two traces.

use super::several;
use crate::input::{Pass, ReadArgs};
use crate::json::{self, Each, with_hex};
use crate::table::Table;
use crate::{Status, output};
use anyhow::{Context, Result, bail};
use iotape_analyze::compare::{Change, Comparison, Profile, Profiler, Verdict, change};
use iotape_analyze::{Measure, Op, Rule};
use iotape_model::units::{Size, count};
use iotape_model::{Bytes, Health, Nanos, Origin};
use serde_json::Value;
use std::io::Write;
use std::path::{Path, PathBuf};

/// Compare two traces: time, calls, bytes and percentiles for each operation and file
#[derive(clap::Args)]
#[command(after_help = "Example:
  iotape compare before.iot after.iot --fail-if 'fsync count > +10%'

A rule is OPERATION [GLOB] MEASURE >|>=|<|<= LIMIT, as for `latency --alert`. A limit with a sign
(+10%, -5ms) is a change from A; one without is about B alone.")]
pub struct Args {
    /// The trace to compare with, such as the one from before a change
    a: PathBuf,
    /// The trace to judge
    b: PathBuf,
    /// Exit with 1 if the rule is true; repeatable
    #[arg(long, value_name = "RULE")]
    fail_if: Vec<String>,
    /// The rows to show in each table; the rest are summed. JSON always has all
    #[arg(long, value_name = "N", default_value_t = 10)]
    top: usize,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    read: ReadArgs,
}

struct Side<'a> {
    path: &'a Path,
    origin: Origin,
    health: Health,
}

pub fn run(args: Args) -> Result<Status> {
    let rules = args.fail_if.iter().map(|rule| Rule::gate(rule).context("--fail-if"));
    let rules = rules.collect::<Result<Vec<_>>>()?;
    several::refuse_standard_input_twice(&[&args.a, &args.b])?;
    let passes = (Pass::open(&args.a, &args.read)?, Pass::open(&args.b, &args.read)?);
    let ((a, side_a), (b, side_b)) = (read(&args.a, passes.0)?, read(&args.b, passes.1)?);
    let (comparison, sides) = (Comparison::new(a, b, &rules), [side_a, side_b]);
    let printed = if args.json {
        output::json(&Document::of(&comparison, &sides))
    } else {
        let mut out = output::stdout();
        write_text(&mut out, &comparison, &sides, args.top).and_then(|()| Ok(out.flush()?))
    };
    if rules.is_empty() { printed } else { output::even_if_unread(printed) }?;
    warn_about(&comparison, &sides);
    let verdicts = &comparison.verdicts;
    if verdicts.iter().any(|verdict| verdict.broken == Some(true)) {
        return Ok(Status::Found);
    }
    // A gate that cannot see must not pass.
    if let Some(Verdict { rule, message, .. }) = verdicts.iter().find(|one| one.broken.is_none()) {
        bail!("cannot check '{rule}': {message}; both traces need such calls, with durations");
    }
    Ok(Status::Done)
}

fn read<'a>(path: &'a Path, pass: Pass) -> Result<(Profile, Side<'a>)> {
    let (mut profiler, origin) = (Profiler::new(pass.header()), pass.header().origin);
    let health = pass.operations(|operation| {
        profiler.push(operation);
        Ok(())
    })?;
    Ok((profiler.finish(&health), Side { path, origin, health }))
}

fn warn_about(comparison: &Comparison, sides: &[Side; 2]) {
    for Side { path, health, .. } in sides {
        several::warn_about(Bytes::from(*path), health, sides.len());
    }
    if sides[0].origin.stops_threads() != sides[1].origin.stops_threads() {
        output::warn("one trace's times include a slow tracer's cost, and the other's do not");
    }
    for verdict in comparison.verdicts.iter().filter(|verdict| verdict.calls == 0) {
        output::warn(format_args!("no call came under the rule '{}'", verdict.rule));
    }
}

fn write_text(
    out: &mut impl Write,
    comparison: &Comparison,
    sides: &[Side; 2],
    top: usize,
) -> Result<()> {
    for (letter, side) in ["A", "B"].into_iter().zip(sides) {
        writeln!(out, "{letter}: {} (from {})", Bytes::from(side.path), side.origin.name())?;
    }
    write!(out, "\n{}", totals(comparison))?;
    write!(out, "\nOperations on storage, A -> B\n{}", changes(&comparison.ops, top))?;
    write!(out, "\nFiles, A -> B\n{}", changes(&comparison.files, top))?;
    if !comparison.verdicts.is_empty() {
        writeln!(out)?;
    }
    for Verdict { rule, broken, message, .. } in &comparison.verdicts {
        let word = broken.map_or("?", |broken| if broken { "FAIL" } else { "ok" });
        writeln!(out, "{word:<4} [{rule}] {message}")?;
    }
    Ok(())
}

fn totals(comparison: &Comparison) -> Table {
    let mut table = Table::new(&["", ">A", ">B", ">change"]);
    let mut add = |name: &str, [a, b]: [u64; 2], show: fn(u64) -> String| {
        table.row(&[&name, &show(a), &show(b), &change(a as f64, b as f64)]);
    };
    let of = |wanted: fn(Op) -> bool, figure: fn(&Measure) -> u64| {
        let rows = comparison.ops.iter().filter(|row| wanted(row.op) && row.path.is_none());
        let figures = |side: usize| rows.clone().map(move |row| figure(&row.sides[side]));
        [0, 1].map(|side| figures(side).fold(0, u64::saturating_add))
    };
    let time = |time| Nanos(time).to_string();
    let (number, size) = (|number| count(number).to_string(), |size| Size(size).to_string());
    add("run time", comparison.duration.map(|duration| duration.0), time);
    add("time in calls", of(|_| true, |calls| calls.time().0), time);
    add("calls", of(|_| true, |calls| calls.count), number);
    add("errors", of(|_| true, |calls| calls.errors), number);
    add("read", of(|op| op == Op::Read, |calls| calls.bytes), size);
    add("written", of(|op| op == Op::Write, |calls| calls.bytes), size);
    add("syncs", of(Op::is_sync, |calls| calls.count), number);
    table
}

fn changes(changes: &[Change], top: usize) -> Table {
    let mut table = Table::new(&[">time", ">change", ">calls", ">bytes", ">p50", ">p99", "what"]);
    let mut add = |sides: &[Measure; 2], what: String| {
        let pair = |show: &dyn Fn(&Measure) -> Option<String>| {
            let [a, b] = sides.each_ref().map(|side| show(side).unwrap_or_else(|| "-".into()));
            if a == b { a } else { format!("{a} -> {b}") }
        };
        let at = |percent| pair(&|side| Some(side.percentile(percent)?.to_string()));
        table.row(&[
            &pair(&|side| (side.latency.count() > 0).then(|| side.time().to_string())),
            &change(sides[0].time().seconds(), sides[1].time().seconds()),
            &pair(&|side| Some(count(side.count).to_string())),
            &pair(&|side| (side.bytes > 0).then(|| Size(side.bytes).to_string())),
            &at(50.0),
            &at(99.0),
            &what,
        ]);
    };
    let (shown, others) = changes.split_at(top.min(changes.len()));
    for Change { op, path, sides } in shown {
        add(sides, format!("{} {}", op.name(), path.clone().unwrap_or_default()));
    }
    if !others.is_empty() {
        let mut rest: [Measure; 2] = Default::default();
        for other in others {
            rest.iter_mut().zip(&other.sides).for_each(|(sum, side)| sum.merge(side));
        }
        add(&rest, format!("({} more)", count(others.len() as u64)));
    }
    table
}

#[derive(serde::Serialize)]
struct Document<'a> {
    a: Value,
    b: Value,
    ops: Each<'a, Change, Value>,
    files: Each<'a, Change, Value>,
    rules: Each<'a, Verdict, Value>,
}

impl<'a> Document<'a> {
    fn of(comparison: &'a Comparison, sides: &[Side; 2]) -> Document<'a> {
        let [a, b] = [0, 1].map(|at| {
            let Side { path, origin, health } = &sides[at];
            serde_json::json!({
                "trace": path.to_string_lossy(),
                "origin": origin.name(),
                "duration_s": health.duration.seconds(),
                "lost": health.lost,
                "unparsed": health.damage.unparsed,
                "truncated": health.damage.truncated,
                "total": json::measure(&comparison.total[at]),
            })
        });
        let rules = Each(&comparison.verdicts, verdict_json);
        let (ops, files) =
            (Each(&comparison.ops, change_json), Each(&comparison.files, change_json));
        Document { a, b, ops, files, rules }
    }
}

fn verdict_json(Verdict { rule, broken, values: [a, b], message, .. }: &Verdict) -> Value {
    serde_json::json!({"rule": rule, "broken": broken, "a": a, "b": b, "message": message})
}

fn change_json(Change { op, path, sides }: &Change) -> Value {
    let [a, b] = sides.each_ref().map(json::measure);
    let value = serde_json::json!({"op": op.name(), "path": path.as_ref().map(Bytes::lossy), "a": a, "b": b});
    with_hex(value, path.as_ref())
}
