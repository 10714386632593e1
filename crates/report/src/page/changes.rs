//! What changed between two traces, for the page.

use iotape_analyze::Measure;
use iotape_analyze::compare::{Change, Comparison, Total};
use iotape_model::Bytes;
use iotape_model::units::counted;
use serde_json::{Value, json};

/// Rows past this many, which are the smallest changes, become one.
const ROWS: usize = 2000;

pub fn of(comparison: &Comparison) -> Value {
    let total = |Total { name, unit, values }: &Total| json!({ "name": name, "unit": unit, "values": values });
    json!({
        "totals": comparison.totals.iter().map(total).collect::<Value>(),
        "ops": rows(&comparison.ops),
        "files": rows(&comparison.files),
    })
}

fn rows(changes: &[Change]) -> Vec<Value> {
    let (listed, others) = changes.split_at(changes.len().min(ROWS));
    let one = |one: &Change| {
        let path = one.path.as_ref().map(Bytes::to_string);
        row(one.op.name(), path, one.traced_sides(), one.untraced_remark())
    };
    let mut rows: Vec<Value> = listed.iter().map(one).collect();
    if !others.is_empty() {
        let name = format!("({})", counted(others.len() as u64, "smaller change"));
        rows.push(row("any", Some(name), Change::sum(others).each_ref().map(Some), None));
    }
    rows
}

fn row(
    op: &str,
    path: Option<String>,
    sides: [Option<&Measure>; 2],
    untraced: Option<String>,
) -> Value {
    let pair = |figure: fn(&Measure) -> Option<u64>| sides.map(|side| figure(side?));
    json!({
        "op": op,
        "path": path,
        "count": pair(|side| Some(side.count)),
        "bytes": pair(|side| Some(side.bytes)),
        "time": pair(|side| Some(side.known_time()?.0)),
        "p50": pair(|side| Some(side.percentile(50.0)?.0)),
        "p99": pair(|side| Some(side.percentile(99.0)?.0)),
        "untraced": untraced,
    })
}
