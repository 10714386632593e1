//! What `--with stacks` adds to the recorded time of three databases.

use iotape_testkit::bench::{Row, interleaved, rounds};
use iotape_testkit::workload::{self, Workload};
use iotape_testkit::{Scratch, SlowDisk};
use std::path::Path;

pub fn rows(scale: u64) -> Vec<Row> {
    let disk = SlowDisk::new(&["--latency", "200"]);
    let chosen = |workload: &&Workload| ["sqlite", "db_bench", "postgres"].contains(&workload.name);
    let places =
        [(disk.directory.as_path(), "a disk of 200 µs", 12), ("/dev/shm".as_ref(), "tmpfs", 12)];
    let rows = places.into_iter().flat_map(|(parent, place, size)| {
        workload::ALL
            .iter()
            .filter(chosen)
            .map(move |workload| row(workload, parent, place, size, scale))
    });
    rows.collect()
}

fn row(workload: &Workload, parent: &Path, place: &str, size: u32, scale: u64) -> Row {
    let (scratch, tapes, size) =
        (Scratch::under(parent), Scratch::under("/dev/shm"), size * scale as u32);
    workload.set_up(&scratch, &scratch.join("fresh"), size);
    let recorded_time = |flags: &[&str]| {
        scratch.shell("rm -rf data; cp -a fresh data; sync -f .").ok();
        let record = scratch.iotape(["record", "-o"]).arg(tapes.join("t.iot")).args(flags);
        record
            .arg("--")
            .args(workload.command(&scratch, size))
            .current_dir(scratch.join("data"))
            .ok();
        tapes.iotape(["stats", "t.iot", "--json"]).ok().json()["duration_s"].as_f64().unwrap()
    };
    let [before, with, after] = interleaved(
        rounds(9, scale),
        [&|| recorded_time(&[]), &|| recorded_time(&["--with", "stacks"]), &|| recorded_time(&[])],
    );
    let plain = (before + after) / 2.0;
    Row {
        job: format!("stacks: {} on {place}", workload.name),
        measured: format!(
            "{with:.3} s; {plain:.3} s without; {:.3} times; the two series without are {:.1}% apart",
            with / plain,
            100.0 * (before - after).abs() / plain
        ),
        target: "at most 1.05 times",
        holds: with <= 1.05 * plain,
    }
}
