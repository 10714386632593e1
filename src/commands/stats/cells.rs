//! Figures as the cells of a table. A dash for nothing lets the eye find the cells that matter.

use iotape_analyze::Summary;
use iotape_model::units::{Size, count};
use iotape_model::{Nanos, Times};

pub fn number(number: u64) -> String {
    if number == 0 { "-".into() } else { count(number).to_string() }
}

pub fn size(bytes: u64) -> String {
    if bytes == 0 { "-".into() } else { Size(bytes).to_string() }
}

pub fn time(summary: &Summary, time: Nanos) -> String {
    if summary.header.times == Times::Full { time.to_string() } else { "-".into() }
}

pub fn share(part: Nanos, whole: Nanos) -> String {
    match 100.0 * part.seconds() / whole.seconds() {
        _ if part == Nanos::ZERO || whole == Nanos::ZERO => "-".into(),
        ..0.5 => "<1%".into(),
        percent => format!("{percent:.0}%"),
    }
}
