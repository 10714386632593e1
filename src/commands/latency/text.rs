//! Intervals, alerts and slow calls as text, with histograms in DTrace's layout.

use iotape_analyze::latency::{Alert, Interval, Row, SlowCall};
use iotape_model::units::{Size, count, counted};
use iotape_model::{Nanos, Unit};
use std::io::{Result, Write};

const BAR: usize = 40;

pub fn interval(
    out: &mut impl Write,
    interval: &Interval,
    unit: &str,
    clock: Option<Nanos>,
) -> Result<()> {
    let Interval { start, length, lost, rows, alerts } = interval;
    let end = *start + *length;
    write!(out, "--- {:.3} s to {:.3} s", start.seconds(), end.seconds())?;
    if let Some(clock) = clock {
        let second = (clock + end).0 / Nanos::SECOND.0;
        write!(out, " ({:02}:{:02}:{:02} UTC)", second / 3600 % 24, second / 60 % 60, second % 60)?;
    }
    write!(out, ": {}", counted(rows.iter().map(|row| row.measure.count).sum(), "call"))?;
    if *lost > 0 {
        write!(out, ", and {} LOST", counted(*lost, "event"))?;
    }
    writeln!(out, "\n")?;
    let (named, sums) = rows.split_at(rows.partition_point(|row| row.name.is_some()));
    for row in named {
        title(out, row, *length)?;
        histogram(out, row, unit)?;
    }
    sums.iter().try_for_each(|row| title(out, row, *length))?;
    alerts.iter().try_for_each(|one| alert(out, one))?;
    if !sums.is_empty() || !alerts.is_empty() {
        writeln!(out)?;
    }
    Ok(())
}

fn title(out: &mut impl Write, row: &Row, length: Nanos) -> Result<()> {
    let measure = &row.measure;
    let mut name = format!("{}  {}", row.op.name(), row.label());
    let unit = row.cgroup.as_deref().and_then(Unit::of);
    if let Some(unit) = unit.filter(|unit| unit.name() != row.label()) {
        name += &format!(" in {unit}");
    }
    write!(out, "{name:<36}  {}", counted(measure.count, "call"))?;
    if measure.errors > 0 {
        write!(out, "  {}", counted(measure.errors, "error"))?;
    }
    match measure.bytes {
        0 => {}
        bytes if length == Nanos::ZERO => write!(out, "  {}", Size(bytes))?,
        bytes => write!(out, "  {}/s", Size((bytes as f64 / length.seconds()) as u64))?,
    }
    if let [Some(p50), Some(p99), Some(max)] = [50.0, 99.0, 100.0].map(|at| measure.percentile(at))
    {
        write!(out, "  p50 {p50}  p99 {p99}  max {max}")?;
    }
    if let untimed @ 1.. = measure.count.saturating_sub(measure.latency.count()) {
        write!(out, "  {} not timed", count(untimed))?;
    }
    writeln!(out, "{}", if row.storage || row.name.is_none() { "" } else { "  (not storage)" })
}

/// As in DTrace, an empty bucket stands on each side.
fn histogram(out: &mut impl Write, row: &Row, unit: &str) -> Result<()> {
    let mut buckets: Vec<(u64, u64)> = row.buckets().collect();
    let Some(first) = buckets.iter().position(|bucket| bucket.1 > 0) else { return writeln!(out) };
    let next = buckets.last().and_then(|last| last.0.checked_mul(2));
    buckets.extend(next.map(|bound| (bound.max(1), 0)));
    writeln!(out, "    ({unit}) value  ------------- Distribution ------------- count")?;
    for &(bound, count) in &buckets[first.saturating_sub(1)..] {
        let share = count as f64 / row.measure.latency.count() as f64;
        let bar = "@".repeat((share * BAR as f64).round() as usize);
        writeln!(out, "{bound:>14} |{bar:<BAR$} {count}")?;
    }
    writeln!(out)
}

pub fn alert(out: &mut impl Write, alert: &Alert) -> Result<()> {
    writeln!(out, "ALERT [{}] {}", alert.rule, alert.message)
}

pub fn slow_call(out: &mut impl Write, call: &SlowCall) -> Result<()> {
    let SlowCall { op, path, start, duration, .. } = call;
    let (start, op, who) = (start.seconds(), op.name(), call.who());
    write!(out, "slow {start:>11.6} s  {duration:>7}  {who}  {op}  {path}")?;
    if call.bytes > 0 {
        write!(out, "  {}", Size(call.bytes))?;
    }
    if let Some(offset) = call.offset {
        write!(out, " at {offset}")?;
    }
    writeln!(out, "{}", if call.failed { "  failed" } else { "" })
}
