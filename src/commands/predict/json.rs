//! The result of `predict` as JSON.

use super::{Answers, Row, Sized};
use crate::json::with_hex;
use iotape_analyze::Rule;
use iotape_model::{Bytes, Nanos};
use iotape_predict::{Contribution, CriticalPath, DiskFile, Sizing};
use serde_json::{Value, json};

pub fn of(answers: &Answers) -> Value {
    let mut disks = Vec::from_iter(answers.rows.iter().map(disk));
    if let Some((first, path)) = disks.first_mut().zip(answers.first_path.as_ref()) {
        first["critical_path"] = critical_path(path);
    }
    let memory = answers.memory.iter().map(|(size, misses)| {
        json!({
            "bytes": size.0,
            "miss_ratio": misses.ratio(),
            "pages_read": misses.pages_read,
            "pages_missed": misses.pages_missed,
            "fetched_bytes": misses.fetched_bytes,
        })
    });
    let places = answers.places.iter().map(|(directory, spec)| {
        with_hex(json!({"path": directory.lossy(), "disk": spec}), Some(directory))
    });
    let sized = answers.goal.iter().flat_map(|(goal, all)| all.iter().map(|one| sized(goal, one)));
    json!({
        "recorded_s": answers.recorded.seconds(),
        "simulated_s": answers.simulated.seconds(),
        "basis": answers.basis,
        "patterns": answers.patterns,
        "disks": disks,
        "places": places.collect::<Value>(),
        "critical_path": critical_path(&answers.recorded_path),
        "think_time_s": answers.has_calls.then(|| answers.recorded_path.think_time.seconds()),
        "memory": memory.collect::<Value>(),
        "size_for": sized.collect::<Value>(),
    })
}

fn disk(row: &Row) -> Value {
    let (outcome, [low, high]) = (&row.prediction.outcome, row.prediction.range);
    let server = row.prediction.server.map(|server| {
        json!({
            "keeps_up": server.keeps_up,
            "headroom": server.headroom,
            "response_us": {"p50": server.p50.micros(), "p99": server.p99.micros()},
        })
    });
    json!({
        "disk": row.name,
        "predicted_s": outcome.time.seconds(),
        "range_s": {"low": low.seconds(), "high": high.seconds()},
        "limit": outcome.limit,
        "server": server,
        "with_syncs_s": row.with_syncs.map(Nanos::seconds),
        "bursts": outcome.has_burst,
        "traffic": outcome.traffic,
        "settings": row.disk.as_ref().map(DiskFile::from),
        "assumptions": row.disk.as_ref().and_then(|disk| disk.assumptions.as_ref()),
    })
}

fn critical_path(path: &CriticalPath) -> Value {
    let entry = |Contribution { what, path, time, saved }: &Contribution| {
        let entry = json!({
            "what": what,
            "path": path.as_ref().map(Bytes::lossy),
            "time_s": time.seconds(),
            "saved_s": saved.map(Nanos::seconds),
        });
        with_hex(entry, path.as_ref())
    };
    path.calls.iter().map(entry).collect()
}

fn sized(goal: &Rule, Sized { like, sizing }: &Sized) -> Value {
    let (disk, forbidden_by, verdict) = match sizing {
        Sizing::Found(disk, verdict) => (Some(disk), None, verdict),
        Sizing::NotSold(disk, verdict) => (Some(disk), Some("vendor"), verdict),
        Sizing::PlaceForbids(verdict) => (None, Some("place"), verdict),
        Sizing::LatencyForbids(verdict) => (None, Some("latency"), verdict),
        Sizing::ProgramForbids(verdict) => (None, Some("cpu"), verdict),
    };
    json!({
        "rule": goal.to_string(),
        "like": like,
        "feasible": forbidden_by.is_none(),
        "forbidden_by": forbidden_by,
        "disk": disk.map(ToString::to_string),
        "iops": disk.and_then(|disk| disk.iops),
        "throughput_mib_s": disk.and_then(|disk| disk.throughput).map(|rate| rate / f64::from(1 << 20)),
        "value": goal.export(verdict.value),
    })
}
