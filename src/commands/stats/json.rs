//! The summary as JSON.

use crate::json::{Each, faults, with_hex};
use iotape_analyze::devices::DeviceSummary;
use iotape_analyze::{CallSummary, FileSummary, Finding, Summary, Tally};
use iotape_model::{Bytes, Nanos, Times};
use serde::Serialize;
use serde_json::{Value, json};

#[derive(Serialize)]
pub struct Document<'a> {
    events: u64,
    lost: u64,
    unparsed: u64,
    truncated: bool,
    audit: Value,
    start_s: f64,
    duration_s: f64,
    origin: &'static str,
    has_durations: bool,
    blind_spots: Vec<&'static str>,
    storage_busy_s: f64,
    request_busy_s: f64,
    totals: Value,
    earlier: Option<Value>,
    activities: Vec<Value>,
    failed_lookups: Value,
    calls: Each<'a, CallSummary, Value>,
    files: Each<'a, FileSummary, File>,
    directories: Vec<File>,
    unnamed: Each<'a, FileSummary, File>,
    programs: Vec<Value>,
    devices: &'a [DeviceSummary],
    why_slow: Option<String>,
    findings: Each<'a, Finding, Value>,
}

impl Document<'_> {
    pub fn of(summary: &Summary) -> Document<'_> {
        let Summary { health, totals, .. } = summary;
        let activities = summary.activities.iter().map(|(activity, Tally { count, time })| {
            json!({"name": activity.id(), "count": count, "time_s": time.seconds()})
        });
        let programs = summary.programs.iter().map(|program| {
            json!({
                "name": program.name.as_ref().map(Bytes::lossy),
                "pid": program.pid.0,
                "units": program.units().iter().map(|unit| unit.name().lossy()).collect::<Value>(),
                "count": program.totals.calls,
                "time_s": program.totals.time_with_faults().seconds(),
                "bytes_read": program.totals.bytes_read,
                "bytes_written": program.totals.bytes_written,
                "faults": faults(&program.totals.faults),
            })
        });
        let Tally { count, time } = summary.failed_lookups;
        Document {
            events: health.events,
            lost: health.lost,
            unparsed: health.damage.unparsed,
            truncated: health.damage.truncated,
            audit: crate::json::audit(&health.damage.audit, &summary.header.devices),
            start_s: health.start.seconds(),
            duration_s: health.duration.seconds(),
            origin: summary.header.origin.name(),
            has_durations: summary.header.times == Times::Full,
            blind_spots: health.blind_spots.iter().map(|spot| spot.id()).collect(),
            storage_busy_s: summary.storage_busy.seconds(),
            request_busy_s: summary.request_busy.total().seconds(),
            totals: json!({
                "calls": totals.calls,
                "errors": totals.errors,
                "syncs": totals.syncs,
                "bytes_read": totals.bytes_read,
                "bytes_written": totals.bytes_written,
                "bytes_fetched": totals.fetched,
                "time_s": totals.time.seconds(),
                "files": summary.storage_file_count(),
                "faults": faults(&totals.faults),
            }),
            earlier: summary.earlier.as_ref().map(|earlier| {
                let value = json!({
                    "count": earlier.calls,
                    "name": earlier.name.lossy(),
                    "path": earlier.path.as_ref().map(Bytes::lossy),
                    "time_s": earlier.duration.seconds(),
                });
                with_hex(value, earlier.path.as_ref())
            }),
            activities: activities.collect(),
            failed_lookups: json!({"count": count, "time_s": time.seconds()}),
            calls: Each(&summary.calls, call),
            files: Each(&summary.files, file),
            directories: summary
                .directories()
                .iter()
                .map(|one| File { paths: Some(one.paths), ..file(&one.sum) })
                .collect(),
            unnamed: Each(&summary.unnamed, file),
            programs: programs.collect(),
            devices: &summary.devices,
            why_slow: summary.why_slow(),
            findings: Each(&summary.findings, finding),
        }
    }
}

fn call(call: &CallSummary) -> Value {
    let micros = |percent| call.latency.percentile(percent).map(|time| Nanos(time).micros());
    json!({
        "name": call.name.lossy(),
        "count": call.all.count,
        "errors": call.errors,
        "time_s": call.all.time.seconds(),
        "storage": {
            "count": call.storage.count,
            "errors": call.storage_errors,
            "time_s": call.storage.time.seconds(),
            "p50_us": micros(50.0),
            "p99_us": micros(99.0),
            "max_us": micros(100.0),
        },
    })
}

#[derive(Serialize)]
struct File {
    path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    path_hex: Option<String>,
    kind: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    paths: Option<u64>,
    reads: u64,
    writes: u64,
    bytes_read: u64,
    bytes_written: u64,
    bytes_fetched: u64,
    cache_hits: u64,
    cache_misses: u64,
    syncs: u64,
    other_calls: u64,
    errors: u32,
    time_s: f64,
    read_time_s: f64,
    write_time_s: f64,
    sync_time_s: f64,
    max_us: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    faults: Option<Value>,
}

fn file(file: &FileSummary) -> File {
    File {
        path: file.path.lossy(),
        path_hex: file.path.hex_unless_utf8(),
        kind: file.kind.name(),
        paths: file.is_folded().then_some(file.paths.into()),
        reads: file.reads.count,
        writes: file.writes.count,
        bytes_read: file.bytes_read,
        bytes_written: file.bytes_written,
        bytes_fetched: file.fetched,
        cache_hits: file.cache_hits,
        cache_misses: file.cache_misses,
        syncs: file.syncs.count,
        other_calls: file.other.count,
        errors: file.errors,
        time_s: file.time().seconds(),
        read_time_s: file.reads.time.seconds(),
        write_time_s: file.writes.time.seconds(),
        sync_time_s: file.syncs.time.seconds(),
        max_us: file.slowest.micros(),
        faults: file.faults.as_deref().map(faults),
    }
}

fn finding(finding: &Finding) -> Value {
    let value = json!({
        "id": finding.id,
        "path": finding.path.lossy(),
        "pattern": finding.pattern.as_ref().map(Bytes::lossy),
        "files": finding.files,
        "pids": finding.pids.iter().map(|pid| pid.0).collect::<Vec<_>>(),
        "pid": finding.pid.map(|pid| pid.0),
        "process": finding.process.as_ref().map(Bytes::lossy),
        "time_s": finding.time.seconds(),
        "message": format!("{} {}", finding.evidence, finding.advice),
    });
    with_hex(value, Some(&finding.path))
}
