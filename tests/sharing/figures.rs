//! The figures of `stats` that the other cases compare with.

use iotape_testkit::Scratch;
use serde_json::Value;
use std::collections::BTreeMap;

/// The bytes read and written, by path.
pub type Moved = BTreeMap<String, (u64, u64)>;

pub fn stats(scratch: &Scratch, arguments: &[&str]) -> Value {
    scratch.iotape(["stats", "--json"]).args(arguments).ok().json()
}

/// The entries of a list of files that moved any byte.
pub fn moved(files: &Value) -> Moved {
    let entry = |file: &Value| {
        let bytes = |key| file[key].as_u64().unwrap();
        (file["path"].as_str().unwrap().to_owned(), (bytes("bytes_read"), bytes("bytes_written")))
    };
    files.as_array().unwrap().iter().map(entry).filter(|(_, bytes)| *bytes != (0, 0)).collect()
}

/// The number of calls of each name.
pub fn calls(stats: &Value) -> BTreeMap<String, u64> {
    let entry =
        |call: &Value| (call["name"].as_str().unwrap().to_owned(), call["count"].as_u64().unwrap());
    stats["calls"].as_array().unwrap().iter().map(entry).collect()
}

/// Copies the golden tape of a real program into the directory, as `det.iot`.
pub fn sample(scratch: &Scratch) -> &'static str {
    scratch.write("det.iot", include_bytes!("../tape/golden/v1-program.iot"));
    "det.iot"
}
