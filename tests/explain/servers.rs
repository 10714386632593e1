//! Real databases on a slow disk.

use crate::stage::{Explained, NEEDS, Stage, seconds, time_of};
use iotape_testkit::Case;
use iotape_testkit::workload::{self, Workload};

pub fn cases() -> Vec<Case> {
    let is_database = |one: &&Workload| ["sqlite", "db_bench", "postgres"].contains(&one.name);
    let case = |workload: &'static Workload| {
        let name = format!("explain::little_of_the_slowest_calls_is_unknown_in_{}", workload.name);
        Case::new(name, &[&NEEDS, workload.needs].concat(), move || little_is_unknown(workload))
    };
    workload::ALL.iter().filter(is_database).map(case).collect()
}

/// Even a plain recording, which has no block requests, must tell.
fn little_is_unknown(workload: &Workload) {
    let Stage { disk, scratch } = &Stage::new("--latency 1000");
    let directory = disk.directory.join("data");
    workload.set_up(scratch, &directory, 1);
    let record = scratch.iotape(["record", "-o"]).arg(scratch.join("t")).arg("--");
    record.args(workload.command(scratch, 1)).current_dir(directory).ok();
    let explained = Explained::of(scratch, "t", &["--top", "100"]);
    let calls = explained.calls();
    let unknown: f64 = calls.iter().map(|call| time_of(call, "unknown")).sum();
    let whole: f64 = calls.iter().map(|call| seconds(call) - time_of(call, "run-queue")).sum();
    println!(
        "{}: {:.2}% of {whole:.3} s is unknown",
        workload.name,
        (100.0 * unknown / whole).abs()
    );
    assert!(calls.len() == 100 && unknown < 0.1 * whole, "{:#}", explained.0["groups"]);
}
