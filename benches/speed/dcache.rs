//! Not built yet.

use iotape_testkit::bench::Row;

pub fn rows(_scale: u64) -> Vec<Row> {
    Vec::new()
}
