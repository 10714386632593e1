//! What changed between two traces, for the page.

use iotape_analyze::Measure;
use iotape_analyze::compare::{Change, Comparison, change};
use iotape_model::Bytes;
use iotape_model::units::counted;
use serde_json::{Value, json};

/// Rows past this many, which are the smallest changes, become one.
const ROWS: usize = 2000;

pub fn of(comparison: &Comparison) -> Value {
    json!({ "ops": rows(&comparison.ops), "files": rows(&comparison.files) })
}

fn rows(changes: &[Change]) -> Vec<Value> {
    let (listed, others) = changes.split_at(changes.len().min(ROWS));
    let one =
        |one: &Change| row(one.op.name(), one.path.as_ref().map(Bytes::to_string), &one.sides);
    let mut rows: Vec<Value> = listed.iter().map(one).collect();
    if !others.is_empty() {
        let mut sides: [Measure; 2] = Default::default();
        for other in others {
            sides.iter_mut().zip(&other.sides).for_each(|(sum, side)| sum.merge(side));
        }
        rows.push(row(
            "any",
            Some(format!("({})", counted(others.len() as u64, "smaller change"))),
            &sides,
        ));
    }
    rows
}

fn row(op: &str, path: Option<String>, sides: &[Measure; 2]) -> Value {
    let pair = |figure: fn(&Measure) -> Option<u64>| sides.each_ref().map(figure);
    json!({
        "op": op,
        "path": path,
        "count": pair(|side| Some(side.count)),
        "bytes": pair(|side| Some(side.bytes)),
        "time": pair(|side| Some(side.time().0)),
        "p50": pair(|side| Some(side.percentile(50.0)?.0)),
        "p99": pair(|side| Some(side.percentile(99.0)?.0)),
        "change": change(sides[0].time().seconds(), sides[1].time().seconds()),
    })
}
