//! All that the page knows of a trace beside its tables. `web/src/types.d.ts` has the same shapes.
//!
//! Text from the trace is escaped as for a terminal, so that no two names look alike.

use super::columns::{self, Stored};
use crate::Collected;
use crate::collect::{Life, Op, device_name};
use iotape_analyze::Finding;
use iotape_analyze::explain::{Evidence, Explanation, Link};
use iotape_model::{Bytes, Header, Times};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Facts<'a> {
    #[serde(flatten)]
    small: Value,
    #[serde(serialize_with = "escaped")]
    files: &'a [Bytes],
    call_ops: &'a [Op],
    request_ops: &'a [Op],
    /// The tables of calls, requests and traffic, in the order in which they are stored.
    layers: [Vec<Stored>; 3],
}

/// Describes a trace, and appends its tables to `tables`.
pub fn of<'a>(trace: &'a Collected, tables: &mut Vec<u8>) -> Facts<'a> {
    let (summary, header) = (&trace.summary, &trace.summary.header);
    let activities = summary.activities.iter().map(|(activity, tally)| {
        json!({
            "label": activity.label(),
            "storage": activity.is_storage(),
            "count": tally.count,
            "time": tally.time.0,
        })
    });
    let explanations = trace.explanations.iter().map(|slow| explanation(slow, header));
    let small = json!({
        "label": trace.label,
        "command": trace.command(),
        "selection": trace.selection,
        "origin": header.origin.name(),
        "host": header.host.as_ref().map(Bytes::to_string),
        "kernel": header.kernel.as_ref().map(Bytes::to_string),
        "wallClock": header.wall_clock.map(|time| time.0 / 1_000_000),
        "ordinal": header.times == Times::None,
        "hasBlock": header.layers.block,
        "hasLookups": header.layers.lookups,
        "span": trace.span,
        "events": summary.health.events,
        "gaps": trace.gaps(),
        "busy": summary.storage_busy.0,
        "activities": activities.collect::<Value>(),
        "findings": summary.findings.iter().map(finding).collect::<Value>(),
        "filesBinned": trace.files_binned,
        "threads": trace.threads.iter().map(thread).collect::<Value>(),
        "devices": trace.devices,
        "programs": trace.programs,
        "changes": trace.changes.as_ref().map(super::changes::of),
        "tracedFiles": trace.files_on_traced_devices(),
        "linked": trace.linked,
        "explanations": explanations.collect::<Value>(),
    });
    let layers = [&trace.calls, &trace.requests, &trace.traffic];
    Facts {
        small,
        files: &trace.files,
        call_ops: &trace.call_ops,
        request_ops: &trace.request_ops,
        layers: layers.map(|layer| columns::store(layer, trace.span.1 - trace.span.0, tables)),
    }
}

fn escaped<S: Serializer>(paths: &[Bytes], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(paths.iter().map(Bytes::to_string))
}

fn thread(Life { thread, start, end }: &Life) -> Value {
    let name = thread.name.as_ref().map(Bytes::to_string);
    json!([thread.tid.0, thread.pid.0, name, start.0, end.map(|end| end.0)])
}

fn finding(finding: &Finding) -> Value {
    json!({
        "title": finding.title,
        "path": finding.path.to_string(),
        "process": finding.process.as_ref().map(Bytes::to_string),
        "pid": finding.pid.map(|pid| pid.0),
        "time": finding.time.0,
        "evidence": finding.evidence,
        "advice": finding.advice,
    })
}

fn explanation(slow: &Explanation, header: &Header) -> Value {
    let parts = slow.parts;
    let misses = slow.misses.iter().map(|miss| {
        json!({ "name": miss.name.to_string(), "start": miss.during.start.0, "end": miss.during.end.0 })
    });
    json!({
        "tid": slow.tid.0,
        "start": slow.during.start.0,
        "parts": {
            "device": parts.device.0,
            "journal": parts.journal.0,
            "flush": parts.flush.0,
            "queue": parts.queue.0,
            "lookups": parts.lookups.0,
            "runnable": parts.runnable.0,
            "rest": parts.rest.0,
        },
        "linkCount": slow.link_count,
        "links": slow.links.iter().map(|one| link(one, header)).collect::<Value>(),
        "missCount": slow.miss_count,
        "misses": misses.collect::<Value>(),
    })
}

fn link(link: &Link, header: &Header) -> Value {
    json!({
        "device": device_name(header, link.device),
        "op": link.op.name(),
        "role": link.role.name(),
        "observed": link.evidence == Evidence::Observed,
        "sector": link.sector.0,
        "bytes": link.bytes,
        "queued": link.queued.0,
        "issued": link.issued.0,
        "completed": link.completed.0,
    })
}
