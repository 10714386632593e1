//! The part of `stats`' text that is about block devices.

use crate::table::Table;
use iotape_analyze::devices::{DeviceSummary, Spread};
use iotape_model::units::{Size, count, counted};
use iotape_model::{Nanos, escape};
use std::io::{self, Write};

const MOST_PROCESSES: usize = 10;

/// Writes each device's tables, each after a blank line.
pub fn write(out: &mut impl Write, devices: &[DeviceSummary]) -> io::Result<()> {
    for device in devices {
        let name = device.name.as_ref().map(|name| format!(" ({})", escape(name.as_bytes())));
        write!(out, "\nDevice {}{}", device.device, name.unwrap_or_default())?;
        write!(out, ", over {}", time(device.duration_s))?;
        if let (Some(iops), Some(rate)) = (device.iops, device.bytes_per_s) {
            write!(out, ": {} IOPS, {}/s", figure(iops), size(rate))?;
        }
        if !device.has_completions {
            write!(
                out,
                ": the trace has no completions, so these are the requests that were issued"
            )?;
        }
        writeln!(out, "\n{}", ops(device))?;
        for line in remarks(device) {
            writeln!(out, "  {line}")?;
        }
        if !device.stages.is_empty() {
            write!(out, "\n{}", stages(device))?;
        }
        if device.processes.iter().any(|process| process.pid.is_some()) {
            write!(out, "\n{}", processes(device))?;
        }
        if device.processes.len() > MOST_PROCESSES {
            let more = count((device.processes.len() - MOST_PROCESSES) as u64);
            writeln!(out, "  and {more} more; --json lists them all")?;
        }
    }
    Ok(())
}

fn ops(device: &DeviceSummary) -> Table {
    let mut table = Table::new(&[
        "request",
        if device.has_completions { ">completed" } else { ">issued" },
        ">bytes",
        ">median size",
        ">largest",
        ">mean time",
        ">p99",
        ">max",
    ]);
    for op in &device.ops {
        let [median, largest] = op.size_bytes.map_or_else(dashes, |s| [s.p50, s.max].map(size));
        let [mean, p99, max] = times(op.q2c_s.or(op.d2c_s));
        let (requests, bytes) = match device.has_completions {
            true => (op.count, op.bytes),
            false => (op.unfinished, op.unfinished_bytes),
        };
        table.row(&[&op.op, &count(requests), &Size(bytes), &median, &largest, &mean, &p99, &max]);
    }
    table
}

fn remarks(device: &DeviceSummary) -> Vec<String> {
    let mut lines = Vec::new();
    if device.unfinished > 0 {
        let open = device.ops.iter().filter(|op| op.unfinished > 0);
        let open = open.map(|op| {
            format!("{} {} ({})", count(op.unfinished), op.op, Size(op.unfinished_bytes))
        });
        lines.push(format!("No completion in the trace: {}", open.collect::<Vec<_>>().join(", ")));
    }
    if device.errors > 0 {
        lines.push(format!("Failed: {}", counted(device.errors, "request")));
    }
    lines.push(format!(
        "Merged: {}; split: {}; requeued: {}",
        counted(device.merges, "piece"),
        counted(device.splits, "request"),
        counted(device.requeues, "time")
    ));
    if let Some(Spread { mean, p99, max, .. }) = device.depth {
        lines.push(format!("Queue depth at issue: mean {mean:.1}, p99 {p99}, max {max}"));
    }
    if let moves @ 1.. = device.sequential + device.seeks {
        let share = 100.0 * device.sequential as f64 / moves as f64;
        let far = device.seek_bytes.map(|far| format!(", median {}", size(far.p50)));
        let seeks = counted(device.seeks, "seek");
        lines.push(format!("Sequential: {share:.1}%; {seeks}{}", far.unwrap_or_default()));
    }
    lines
}

fn stages(device: &DeviceSummary) -> Table {
    let mut table =
        Table::new(&["stage of a read or write", "", ">count", ">mean", ">p50", ">p99", ">max"]);
    for stage in &device.stages {
        let [mean, p99, max] = times(Some(stage.time_s));
        let (id, p50) = (stage.id.to_uppercase(), time(stage.time_s.p50));
        table.row(&[&stage.meaning, &id, &count(stage.time_s.count), &mean, &p50, &p99, &max]);
    }
    table
}

fn processes(device: &DeviceSummary) -> Table {
    let mut table = Table::new(&[
        "queued by",
        ">pid",
        ">reads",
        ">read",
        ">writes",
        ">written",
        ">flushes",
        ">discards",
        ">mean time",
        ">p99",
    ]);
    for process in device.processes.iter().take(MOST_PROCESSES) {
        let [mean, p99, _] = times(process.q2c_s.or(process.d2c_s));
        table.row(&[
            &escape(process.name.as_deref().unwrap_or("(unknown)").as_bytes()),
            &process.pid.map_or("-".into(), |pid| pid.to_string()),
            &count(process.reads),
            &Size(process.bytes_read),
            &count(process.writes),
            &Size(process.bytes_written),
            &count(process.flushes),
            &count(process.discards),
            &mean,
            &p99,
        ]);
    }
    table
}

fn times(spread: Option<Spread>) -> [String; 3] {
    spread.map_or_else(dashes, |spread| [spread.mean, spread.p99, spread.max].map(time))
}

fn dashes<const N: usize>() -> [String; N] {
    std::array::from_fn(|_| "-".into())
}

fn time(seconds: f64) -> String {
    Nanos((seconds * 1e9).round() as u64).to_string()
}

fn size(bytes: f64) -> String {
    Size(bytes.round() as u64).to_string()
}

fn figure(value: f64) -> String {
    if value < 100.0 { format!("{value:.1}") } else { count(value.round() as u64).to_string() }
}
