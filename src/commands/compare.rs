//! `compare`: what changed between two traces.

use super::several;
use crate::input::{Pass, ReadArgs};
use crate::json::{self, Each, with_hex};
use crate::table::Table;
use crate::{Status, output};
use anyhow::{Context, Result, bail};
use iotape_analyze::compare::{
    Change, Comparison, Profile, Profiler, SIDES, Total, Unit, Verdict, change,
};
use iotape_analyze::{Measure, Options, Rule, Sample, Sampler};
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
(+10%, -5ms) is a change from A; one without is about B alone. The exit status is 2 if a rule
cannot be judged, as when a trace is cut off or a glob matches nothing.")]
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
    let ((a, side_a), (b, side_b)) =
        (read(&args.a, passes.0, &rules)?, read(&args.b, passes.1, &rules)?);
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
        bail!("cannot check '{rule}': {message}");
    }
    Ok(Status::Done)
}

fn read<'a>(path: &'a Path, pass: Pass, rules: &[Rule]) -> Result<(Profile, Side<'a>)> {
    let (mut profiler, origin) = (Profiler::new(pass.header(), rules), pass.header().origin);
    let mut sampler =
        Sampler::new(pass.header(), &Options { window: pass.window(), ..Options::default() });
    let health = pass.scoped(|operation, scope| {
        sampler.push(operation, scope, &mut |sample: &Sample| profiler.add(sample));
        Ok(())
    })?;
    sampler.finish(&mut |sample: &Sample| profiler.add(sample));
    Ok((profiler.finish(&health), Side { path, origin, health }))
}

fn warn_about(comparison: &Comparison, sides: &[Side; 2]) {
    for Side { path, health, .. } in sides {
        several::warn_about(Bytes::from(*path), health, sides.len());
    }
    if sides[0].origin.stops_threads() != sides[1].origin.stops_threads() {
        output::warn("one trace's times include a slow tracer's cost, and the other's do not");
    }
    for verdict in comparison.verdicts.iter().filter(|one| one.calls == 0 && one.broken.is_some()) {
        output::warn(format_args!("no call came under the rule '{}'", verdict.rule));
    }
}

fn write_text(
    out: &mut impl Write,
    comparison: &Comparison,
    sides: &[Side; 2],
    top: usize,
) -> Result<()> {
    for (letter, side) in SIDES.into_iter().zip(sides) {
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
    for &Total { name, unit, values } in &comparison.totals {
        let show = |value: u64| match unit {
            Unit::Time => Nanos(value).to_string(),
            Unit::Bytes => Size(value).to_string(),
            Unit::Count => count(value).to_string(),
        };
        let [a, b] = values.map(|value| value.map_or("-".into(), show));
        let difference = match values {
            [Some(a), Some(b)] => change(a as f64, b as f64),
            [a, _] => format!("not traced in {}", SIDES[usize::from(a.is_some())]),
        };
        table.row(&[&name, &a, &b, &difference]);
    }
    table
}

fn changes(changes: &[Change], top: usize) -> Table {
    let mut table = Table::new(&[">time", ">change", ">calls", ">bytes", ">p50", ">p99", "what"]);
    let mut add = |sides: [Option<&Measure>; 2], remark: Option<String>, what: String| {
        let pair = |show: &dyn Fn(&Measure) -> Option<String>| {
            let [a, b] = sides.map(|side| side.and_then(show).unwrap_or_else(|| "-".into()));
            if a == b { a } else { format!("{a} -> {b}") }
        };
        let at = |percent| pair(&|side| Some(side.percentile(percent)?.to_string()));
        let difference = match sides.map(|side| Some(side?.known_time()?.seconds())) {
            [Some(a), Some(b)] => change(a, b),
            _ => remark.unwrap_or_else(|| "-".into()),
        };
        table.row(&[
            &pair(&|side| (side.latency.count() > 0).then(|| side.time().to_string())),
            &difference,
            &pair(&|side| Some(count(side.count).to_string())),
            &pair(&|side| (side.bytes > 0).then(|| Size(side.bytes).to_string())),
            &at(50.0),
            &at(99.0),
            &what,
        ]);
    };
    let (compared, untraced) =
        changes.split_at(changes.partition_point(|row| row.untraced.is_none()));
    let (shown, others) = compared.split_at(top.min(compared.len()));
    let what = |row: &Change| format!("{} {}", row.op.name(), row.path.clone().unwrap_or_default());
    for row in shown {
        add(row.traced_sides(), None, what(row));
    }
    if !others.is_empty() {
        let rest = Change::sum(others);
        add(rest.each_ref().map(Some), None, format!("({} more)", count(others.len() as u64)));
    }
    for row in untraced.iter().take(top) {
        add(row.traced_sides(), row.untraced_remark(), what(row));
    }
    if untraced.len() > top {
        let more = count((untraced.len() - top) as u64);
        table.row(&[&"", &"not traced", &"", &"", &"", &"", &format!("({more} more)")]);
    }
    table
}

#[derive(serde::Serialize)]
struct Document<'a> {
    a: Value,
    b: Value,
    totals: Each<'a, Total, Value>,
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
                "shortfall": health.damage.audit.has_shortfall(),
                "total": json::measure(&comparison.total[at]),
            })
        });
        let rules = Each(&comparison.verdicts, verdict_json);
        let (ops, files) =
            (Each(&comparison.ops, change_json), Each(&comparison.files, change_json));
        Document { a, b, totals: Each(&comparison.totals, total_json), ops, files, rules }
    }
}

fn total_json(&Total { name, unit, values }: &Total) -> Value {
    let export = |value: u64| {
        if unit == Unit::Time { Nanos(value).seconds().into() } else { Value::from(value) }
    };
    let [a, b] = values.map(|value| value.map(export));
    serde_json::json!({"name": name, "a": a, "b": b})
}

fn verdict_json(Verdict { rule, broken, values: [a, b], message, .. }: &Verdict) -> Value {
    serde_json::json!({"rule": rule, "broken": broken, "a": a, "b": b, "message": message})
}

fn change_json(Change { op, path, sides, untraced }: &Change) -> Value {
    let [a, b] = sides.each_ref().map(json::measure);
    let value = serde_json::json!({"op": op.name(), "path": path.as_ref().map(Bytes::lossy), "a": a, "b": b, "not_traced_in": untraced.map(|side| SIDES[side])});
    with_hex(value, path.as_ref())
}
