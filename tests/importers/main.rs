//! strace, ioapps and fio files through the binary, and ioapps' two command lines.

mod corpus;
mod fio;
mod ioprofiler_trace;
mod ioreplay;
mod live_strace;
mod pasted;

use iotape_testkit::{Finished, Scratch};
use serde_json::Value;
use std::collections::BTreeMap;
use std::ffi::OsStr;

fn main() -> std::process::ExitCode {
    let groups = [
        corpus::cases(),
        fio::cases(),
        ioprofiler_trace::cases(),
        ioreplay::cases(),
        live_strace::cases(),
        pasted::cases(),
    ];
    iotape_testkit::main(groups.into_iter().flatten())
}

fn stats(scratch: &Scratch, trace: impl AsRef<OsStr>, flags: &[&str]) -> Finished {
    scratch.iotape(["stats", "--json"]).arg(trace).args(flags).ok()
}

/// The bytes read and written of each file under `directory` that moved any.
fn bytes_by_path(stats: &Value, directory: &str) -> BTreeMap<String, (u64, u64)> {
    let files = stats["files"].as_array().unwrap().iter();
    let files = files.map(|file| (file["path"].as_str().unwrap().to_owned(), moved(file)));
    files.filter(|(path, bytes)| path.starts_with(directory) && *bytes != (0, 0)).collect()
}

fn moved(file: &Value) -> (u64, u64) {
    (file["bytes_read"].as_u64().unwrap(), file["bytes_written"].as_u64().unwrap())
}
