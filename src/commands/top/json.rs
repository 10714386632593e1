//! A frame as one line of JSON.

use super::Args;
use super::rows::{self, Context, View, per_second};
use crate::commands::latency::json::slow_call;
use crate::json::{Each, faults, with_hex, with_unit};
use anyhow::Result;
use iotape_analyze::Op;
use iotape_analyze::latency::{Frame, SlowCall, Subject, Usage};
use iotape_model::{Bytes, Nanos};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};
use std::io::Write;

#[derive(Serialize)]
struct Line<'a> {
    start_s: f64,
    duration_s: f64,
    start_unix_s: Option<f64>,
    lost: u64,
    totals: Value,
    processes: Rows<'a>,
    containers: Rows<'a>,
    files: Rows<'a>,
    mounts: Rows<'a>,
    devices: Rows<'a>,
    hanging: Each<'a, SlowCall, Value>,
}

/// The rows of one view, which are made as they are written.
#[derive(Clone, Copy)]
struct Rows<'a> {
    frame: &'a Frame,
    context: &'a Context,
    args: &'a Args,
    view: View,
    are_requests: bool,
}

pub fn line(out: &mut impl Write, frame: &Frame, context: &Context, args: &Args) -> Result<()> {
    let of = |view| Rows { frame, context, args, view, are_requests: false };
    let total = frame.total();
    let mut totals = with_figures(json!({}), &total, frame.length);
    totals["time_s"] = total.totals.time.seconds().into();
    let line = Line {
        start_s: frame.start.seconds(),
        duration_s: frame.length.seconds(),
        start_unix_s: context.header.wall_clock.map(|clock| (clock + frame.start).seconds()),
        lost: frame.lost,
        totals,
        processes: of(View::Process),
        containers: of(View::Container),
        files: of(View::File),
        mounts: of(View::Device),
        devices: Rows { are_requests: true, ..of(View::Device) },
        hanging: Each(&frame.hanging, slow_call),
    };
    serde_json::to_writer(&mut *out, &line)?;
    Ok(writeln!(out)?)
}

impl Serialize for Rows<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut rows = rows::sorted(self.frame, self.view, &[], self.args.sort);
        rows.retain(|(subject, _)| matches!(subject, Subject::Requests(_)) == self.are_requests);
        rows.truncate(self.args.top.unwrap_or(usize::MAX));
        let row = |(subject, usage): &(Subject, Usage)| {
            with_figures(self.names(subject), usage, self.frame.length)
        };
        serializer.collect_seq(rows.iter().map(row))
    }
}

impl Rows<'_> {
    fn names(&self, subject: &Subject) -> Value {
        let lossy = |name: Option<&Bytes>| name.map(Bytes::lossy);
        match subject {
            Subject::Process(process) => {
                let names = json!({"pid": process.pid.0, "name": lossy(process.name.as_ref())});
                with_unit(names, process.cgroup.as_ref())
            }
            Subject::Container(name) | Subject::Requests(name) => json!({"name": name.lossy()}),
            Subject::File(path) => with_hex(json!({"path": lossy(path.as_ref())}), path.as_ref()),
            Subject::FileSystem(device) => {
                let mount = device.and_then(|device| self.frame.mounts.get(&device));
                let name = device.and_then(|device| self.context.device_name(device));
                json!({
                    "path": lossy(mount.map(|mount| &mount.path)),
                    "file_system": lossy(mount.map(|mount| &mount.file_system)),
                    "device": device.map(|device| device.to_string()),
                    "name": lossy(name.as_ref()),
                })
            }
            Subject::Op(op) => json!({"op": op.map(Op::name)}),
        }
    }
}

fn with_figures(mut object: Value, usage: &Usage, length: Nanos) -> Value {
    let totals = &usage.totals;
    let micros = |percent| usage.percentile(percent).map(Nanos::micros);
    let figures = json!({
        "calls": totals.calls,
        "errors": totals.errors,
        "syncs": totals.syncs,
        "bytes_read": totals.bytes_read,
        "bytes_written": totals.bytes_written,
        "time_s": totals.time_with_faults().seconds(),
        "faults": faults(&totals.faults),
        "iops": per_second(totals.calls, length),
        "read_bytes_per_s": per_second(totals.bytes_read, length),
        "written_bytes_per_s": per_second(totals.bytes_written, length),
        "p50_us": micros(50.0),
        "p99_us": micros(99.0),
        "max_us": micros(100.0),
        "hanging": usage.hanging,
    });
    if let (Value::Object(keys), Value::Object(more)) = (&mut object, figures) {
        keys.extend(more);
    }
    object
}
