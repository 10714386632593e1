//! An interval as one line of JSON.

use crate::json::{Each, measure, with_hex, with_unit};
use anyhow::Result;
use iotape_analyze::Op;
use iotape_analyze::latency::{Alert, Interval, Row, SlowCall};
use iotape_model::{Bytes, Nanos};
use serde_json::{Value, json};
use std::io::Write;

const MOST_SLOW: usize = 100_000;

/// The slow calls of the open interval.
#[derive(Default)]
pub struct SlowCalls {
    listed: Vec<SlowCall>,
    omitted: u64,
}

impl SlowCalls {
    pub fn push(&mut self, call: SlowCall) {
        if self.listed.len() < MOST_SLOW {
            self.listed.push(call);
        } else {
            self.omitted += 1;
        }
    }
}

#[derive(serde::Serialize)]
struct Line<'a> {
    start_s: f64,
    duration_s: f64,
    start_unix_s: Option<f64>,
    unit: &'a str,
    lost: u64,
    rows: Each<'a, Row, Value>,
    alerts: Each<'a, Alert, Value>,
    slow: Each<'a, SlowCall, Value>,
    slow_omitted: u64,
}

pub fn line(
    out: &mut impl Write,
    interval: &Interval,
    unit: &str,
    clock: Option<Nanos>,
    slow: SlowCalls,
) -> Result<()> {
    let line = Line {
        start_s: interval.start.seconds(),
        duration_s: interval.length.seconds(),
        start_unix_s: clock.map(|clock| (clock + interval.start).seconds()),
        unit,
        lost: interval.lost,
        rows: Each(&interval.rows, row),
        alerts: Each(&interval.alerts, alert),
        slow: Each(&slow.listed, slow_call),
        slow_omitted: slow.omitted,
    };
    serde_json::to_writer(&mut *out, &line)?;
    Ok(writeln!(out)?)
}

fn row(row: &Row) -> Value {
    let label = row.label();
    let mut value = json!({"op": row.op.name(), "path": label.lossy(), "storage": row.storage});
    if let (Value::Object(keys), Value::Object(more)) = (&mut value, measure(&row.measure)) {
        keys.extend(more);
    }
    value["buckets"] = json!(row.buckets().filter(|bucket| bucket.1 > 0).collect::<Vec<_>>());
    with_hex(with_unit(value, row.cgroup.as_ref()), Some(&label))
}

pub fn alert(alert: &Alert) -> Value {
    let value = json!({
        "rule": alert.rule,
        "op": alert.op.map(Op::name),
        "path": alert.path.as_ref().map(Bytes::lossy),
        "value": alert.value,
        "message": alert.message,
    });
    with_hex(value, alert.path.as_ref())
}

pub fn slow_call(call: &SlowCall) -> Value {
    let value = json!({
        "start_s": call.start.seconds(),
        "duration_us": call.duration.micros(),
        "op": call.op.name(),
        "path": call.path.lossy(),
        "pid": call.pid.0,
        "process": call.process.as_ref().map(Bytes::lossy),
        "offset": call.offset,
        "bytes": call.bytes,
        "failed": call.failed,
    });
    with_hex(with_unit(value, call.cgroup.as_ref()), Some(&call.path))
}
