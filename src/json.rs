//! Pieces of JSON that several commands write.

use iotape_analyze::Measure;
use iotape_model::{Bytes, Nanos};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

/// A list whose items are made as they are written, since it can have a million.
pub struct Each<'a, T, U>(pub &'a [T], pub fn(&T) -> U);

impl<T, U: Serialize> Serialize for Each<'_, T, U> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.iter().map(self.1))
    }
}

/// The object with a `path_hex` key, if its path is not UTF-8.
pub fn with_hex(mut object: Value, path: Option<&Bytes>) -> Value {
    if let Some(hex) = path.and_then(Bytes::hex_unless_utf8) {
        object["path_hex"] = hex.into();
    }
    object
}

/// The totals and percentiles of some calls.
pub fn measure(measure: &Measure) -> Value {
    let micros = |percent| measure.percentile(percent).map(Nanos::micros);
    json!({
        "count": measure.count,
        "errors": measure.errors,
        "bytes": measure.bytes,
        "time_s": measure.time().seconds(),
        "p50_us": micros(50.0),
        "p99_us": micros(99.0),
        "max_us": micros(100.0),
    })
}
