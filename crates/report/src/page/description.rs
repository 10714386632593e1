//! All that the page knows of a trace beside its tables. `web/src/types.d.ts` has the same shapes.
//!
//! Text from the trace is escaped as for a terminal, so that no two names look alike.

use super::columns::{self, Stored};
use crate::Collected;
use crate::collect::{FlameGraph, Life, Op, Program, device_name};
use iotape_analyze::Finding;
use iotape_analyze::explain::{Culprit, Evidence, Explanation, Link, Stretch};
use iotape_model::{Bytes, Header, Times, escape};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Description<'a> {
    #[serde(flatten)]
    small: Value,
    #[serde(serialize_with = "escaped")]
    files: &'a [Bytes],
    call_ops: &'a [Op],
    request_ops: &'a [Op],
    flames: &'a FlameGraph,
    /// The tables of calls, requests, shares, traffic and busy time, in the order in which they are stored.
    layers: [Vec<Stored>; 5],
}

/// Describes a trace, and appends its tables to `tables`.
pub fn of<'a>(trace: &'a Collected, tables: &mut Vec<u8>) -> Description<'a> {
    let (summary, header) = (&trace.summary, &trace.summary.header);
    let activities = summary.activities.iter().map(|(activity, tally)| {
        json!({
            "label": activity.label(),
            "storage": activity.is_storage(),
            "count": tally.count,
            "time": tally.time.0,
        })
    });
    let explanations = summary.explanations.iter().map(|slow| explanation(slow, header));
    let findings = summary.findings.iter().zip(&trace.finding_files).map(finding);
    let programs = trace.programs.iter().map(|Program { name, pid }| json!([name, pid]));
    let small = json!({
        "label": trace.label,
        "command": trace.command(),
        "selection": trace.selection,
        "whatIf": trace.what_if.as_ref().map(|what_if| match what_if {
            Ok(curves) => json!(curves),
            Err(reason) => json!(reason),
        }),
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
        "activities": activities.collect::<Value>(),
        "findings": findings.collect::<Value>(),
        "fileCounts": trace.file_counts,
        "filesBinned": trace.files_binned,
        "threads": trace.threads.iter().map(thread).collect::<Value>(),
        "devices": trace.devices,
        "beneath": trace.beneath(),
        "deviceSeconds": trace.device_seconds(),
        "onlyIssued": trace.only_issued,
        "programs": programs.collect::<Value>(),
        "changes": trace.changes.as_ref().map(super::changes::of),
        "tracedFiles": trace.files_on_traced_devices(),
        "linked": trace.linked,
        "whySlow": summary.why_slow(),
        "explanations": explanations.collect::<Value>(),
    });
    let layers = [&trace.calls, &trace.requests, &trace.shares, &trace.traffic, &trace.busy()];
    Description {
        small,
        files: &trace.files,
        call_ops: &trace.call_ops,
        request_ops: &trace.request_ops,
        flames: &trace.flames,
        layers: layers.map(|layer| columns::store(layer, trace.span.1 - trace.span.0, tables)),
    }
}

fn escaped<S: Serializer>(paths: &[Bytes], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(paths.iter().map(Bytes::to_string))
}

fn thread(Life { thread, start, end }: &Life) -> Value {
    let name = thread.name.as_ref().map(Bytes::to_string);
    let unit = thread.cgroup.as_deref().and_then(iotape_model::Unit::of).map(|it| it.to_string());
    json!([thread.tid.0, thread.pid.0, name, start.0, end.map(|end| end.0), unit])
}

fn finding((finding, files): (&Finding, &Vec<u32>)) -> Value {
    json!({
        "title": finding.title,
        "subject": finding.subject().to_string(),
        "files": files,
        "during": [finding.during.start.0, finding.during.end.0],
        "who": finding.who(),
        "time": finding.time.0,
        "evidence": finding.evidence,
        "advice": finding.advice,
    })
}

fn explanation(slow: &Explanation, header: &Header) -> Value {
    let parts = slow.parts.ranked().into_iter().map(|(cause, time)| {
        let holder = slow.place(cause).and_then(|place| place.holder.as_ref());
        json!({ "cause": cause.id(), "time": time.0, "holder": holder.map(|one| Culprit::Holder(one).who()) })
    });
    let in_kernel = slow.in_kernel.iter().map(|Stretch { during, wait }| {
        let function = wait.function.as_ref().map(Bytes::to_string);
        json!({ "cause": wait.cause.id(), "function": function, "start": during.start.0, "end": during.end.0 })
    });
    let competitors = slow.competitors.iter().map(|one| {
        let [name, cgroup] =
            [&one.name, &one.cgroup].map(|text| text.as_ref().map(Bytes::to_string));
        json!({ "name": name, "pid": one.pid.0, "cgroup": cgroup, "bytes": one.bytes })
    });
    let frames = slow.stack.iter().flat_map(|stack| stack.frames());
    let misses = slow.misses.iter().map(|miss| {
        json!({ "name": miss.name.to_string(), "start": miss.during.start.0, "end": miss.during.end.0 })
    });
    json!({
        "tid": slow.tid.0,
        "start": slow.during.start.0,
        "parts": parts.collect::<Value>(),
        "inKernel": in_kernel.collect::<Value>(),
        "competitors": competitors.collect::<Value>(),
        "behind": slow.behind.is_some(),
        "frames": frames.map(|name| escape(name).to_string()).collect::<Value>(),
        "linkCount": slow.link_count,
        "links": slow.links.iter().map(|one| link(one, header)).collect::<Value>(),
        "missCount": slow.miss_count,
        "misses": misses.collect::<Value>(),
        "runnable": slow.runnable.iter().map(|wait| json!([wait.start.0, wait.end.0])).collect::<Value>(),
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
