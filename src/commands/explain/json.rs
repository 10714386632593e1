//! The explanations as JSON.

use crate::json::{with_hex, with_unit};
use iotape_analyze::Summary;
use iotape_analyze::explain::{Competitor, Culprit, Explanation, Group};
use iotape_model::{Bytes, Holder, Stack};
use serde_json::{Value, json};

pub fn document(summary: &Summary, top: usize) -> Value {
    let calls = summary.explanations.iter().take(top).map(|one| call(one, summary));
    let groups = Group::all(&summary.explanations, &summary.neighbours);
    json!({
        "summary": super::opening(summary),
        "groups": groups.iter().map(group).collect::<Value>(),
        "calls": calls.collect::<Value>(),
        "notes": super::gaps(summary),
        "lost": summary.health.lost,
        "truncated": summary.health.damage.truncated,
    })
}

fn group(group: &Group) -> Value {
    let cgroup = match group.culprit {
        Some(Culprit::Neighbour(neighbour)) => neighbour.program.cgroup.as_ref(),
        _ => None,
    };
    let culprit = group.culprit.map(|culprit| {
        json!({
            "role": if matches!(culprit, Culprit::Neighbour(_)) { "competitor" } else { "holder" },
            "process": culprit.name().map(Bytes::lossy),
            "pid": culprit.pid().0,
            "cgroup": cgroup.map(Bytes::lossy),
        })
    });
    json!({
        "cause": group.parts.main_cause().id(),
        "culprit": culprit,
        "count": group.calls.len(),
        "time_s": group.parts.total().seconds(),
        "max_us": group.calls[0].duration().micros(),
        "stack": frames(group.main_stack().map(|(stack, _)| stack)),
    })
}

fn call(call: &Explanation, summary: &Summary) -> Value {
    let parts = call.parts.ranked().into_iter().map(|(cause, time)| {
        let mut part = json!({"cause": cause.id(), "time_s": time.seconds()});
        if let Some(function) = call.place(cause).and_then(|place| place.function.as_ref()) {
            part["function"] = function.lossy().into();
        }
        if let Some(Holder { tid, pid, name }) =
            call.place(cause).and_then(|place| place.holder.as_ref())
        {
            part["holder"] = json!({"process": name.lossy(), "pid": pid.0, "tid": tid.0});
        }
        part
    });
    let value = json!({
        "name": call.name.lossy(),
        "path": call.path.as_ref().map(Bytes::lossy),
        "pid": call.pid.0,
        "tid": call.tid.0,
        "process": call.process.as_ref().map(Bytes::lossy),
        "start_s": call.during.start.seconds(),
        "time_s": call.duration().seconds(),
        "finished": !call.is_unfinished,
        "parts": parts.collect::<Value>(),
        "competitors": call.competitors.iter().map(|one| competitor(one, summary)).collect::<Value>(),
        "behind_competitor": call.behind.is_some(),
        "stack": frames(call.stack.as_ref()),
    });
    with_hex(with_unit(value, call.cgroup.as_ref()), call.path.as_ref())
}

fn competitor(competitor: &Competitor, summary: &Summary) -> Value {
    let device = summary.header.devices.iter().find(|info| info.device == competitor.device);
    let value = json!({
        "process": competitor.name.as_ref().map(Bytes::lossy),
        "pid": competitor.pid.0,
        "cgroup": competitor.cgroup.as_ref().map(Bytes::lossy),
        "bytes": competitor.bytes,
        "requests": competitor.requests,
        "device": device.map_or_else(|| competitor.device.to_string(), |info| info.name.lossy()),
    });
    with_unit(value, competitor.cgroup.as_ref())
}

fn frames(stack: Option<&Stack>) -> Value {
    stack.into_iter().flat_map(Stack::frames).map(|name| Bytes::from(name).lossy()).collect()
}
