//! The what-ifs, the critical path and sizing.

use crate::tape::{Tape, assert_near, on, on_disk, predict};
use iotape_model::Sys;
use iotape_testkit::{Case, Scratch, case};

pub fn cases() -> Vec<Case> {
    vec![
        case!(a_directory_can_stay_or_have_a_disk_of_its_own),
        case!(syncs_can_be_left_out),
        case!(the_saving_ends_where_another_thread_takes_over),
        case!(many_small_files_are_one_line_of_the_critical_path),
        case!(a_sized_disk_meets_its_rule_and_a_smaller_one_does_not),
        case!(a_rule_that_no_limit_can_meet_names_what_forbids_it),
    ]
}

/// Takes turns at syncing a log, which took 1 ms, and a table, which took 2 ms.
fn database() -> Scratch {
    let mut tape = Tape::default();
    tape.open(3, "/db/wal/log", 0, 100).open(4, "/db/base/table", 0, 100);
    for page in 0..100 {
        tape.write(3, page, 1).slow(1000, on(Sys::Fdatasync, 3));
        tape.write(4, page, 1).slow(2000, on(Sys::Fdatasync, 4));
    }
    tape.save()
}

fn a_directory_can_stay_or_have_a_disk_of_its_own() {
    let scratch = database();
    for (flags, seconds) in [
        ("--disk latency=10ms", 2.0),
        ("--disk latency=10ms --only /db/wal", 1.2),
        ("--disk latency=10ms --only base/", 1.1),
        ("--disk latency=10ms --place /db/wal=latency=5ms", 1.5),
        ("--place /db=latency=20ms --place wal=latency=5ms,flush=1ms", 2.6),
        ("--place wal=latency=5ms", 0.7),
        // One disk's limit is shared, and two disks have one each.
        ("--disk iops=20", 9.95),
        ("--disk iops=20 --place wal=iops=20", 4.95),
    ] {
        assert_near(&predict(&scratch, flags)["disks"][0]["predicted_s"], seconds);
    }
    let refused = |flags: &str, message| {
        scratch.iotape(["predict", "t.iot"]).args(flags.split(' ')).refused(message);
    };
    refused("--only /db/wa", "--only /db/wa matches no path");
    refused("--place /db/wal", "write DIR=SPEC");
    refused("--place /db/wal=iops=9,latncy=1ms", "'latncy' is not a key");
    refused("--place wal=gp3 --place /db/wal/=io2", "two disks");
}

fn syncs_can_be_left_out() {
    let scratch = database();
    let result = predict(&scratch, "--without-syncs base/* --disk latency=10ms");
    assert_near(&result["recorded_s"], 0.3);
    assert_near(&result["simulated_s"], 0.1);
    assert_near(&result["disks"][0]["predicted_s"], 1.0);
    assert_near(&result["disks"][0]["with_syncs_s"], 2.0);
    let mistyped = scratch.iotape(["predict", "t.iot", "--without-syncs", "*.log"]).ok();
    assert!(mistyped.stderr.contains("matches no path"), "{mistyped:?}");
}

fn the_saving_ends_where_another_thread_takes_over() {
    let mut tape = Tape::default();
    // The other two together spend longer in their calls, but at the same time.
    for (process, path, micros) in [(0, "/db/a", 10_000), (1, "/db/b", 7000), (2, "/db/b", 7000)] {
        tape.by(process).open(3, path, 0, 1);
        (0..10).for_each(|_| _ = tape.think(1000).slow(micros, on(Sys::Fsync, 3)));
    }
    let result = predict(&tape.save(), "");
    let [only] = &result["critical_path"].as_array().unwrap()[..] else { panic!("{result}") };
    assert_eq!((&only["what"], &only["path"]), (&"fsync".into(), &"/db/a".into()));
    assert_near(&only["time_s"], 0.1);
    assert_near(&only["saved_s"], 0.03);
    assert_near(&result["think_time_s"], 0.01);
}

fn many_small_files_are_one_line_of_the_critical_path() {
    let mut tape = Tape::default();
    for file in 0..200 {
        tape.open(3, &format!("/db/objects/{}/{file}", file % 50), 0, 1).commits(3, 0..1);
        tape.call(on(Sys::Close, 3));
    }
    let first = &on_disk(&tape.save(), "latency=1ms")["critical_path"][0];
    assert_eq!((&first["what"], &first["path"]), (&"fdatasync".into(), &"/db/objects/*".into()));
    assert_near(&first["time_s"], 0.2);
}

fn size_for(scratch: &Scratch, disk: &str, rule: &str, status: i32) -> serde_json::Value {
    let run = scratch.iotape(["predict", "t.iot", "--json", "--disk", disk, "--size-for", rule]);
    run.exits(status).json()["size_for"][0].take()
}

fn a_sized_disk_meets_its_rule_and_a_smaller_one_does_not() {
    let scratch = database();
    // Each rule allows 5 ms for a sync of one page, so 200 IOPS are just enough.
    for rule in ["duration > 1s", "fsync p99 > 5ms", "fsync log mean < 5ms", "write iops < 200"] {
        let found = size_for(&scratch, "latency=1ms", rule, 0);
        let [iops, mib] = ["iops", "throughput_mib_s"].map(|key| found[key].as_f64().unwrap());
        assert!(iops > 200.0 && 0.7 * iops < 200.0, "{found}");
        assert!(mib * 256.0 > 200.0 && 0.7 * mib * 256.0 < 200.0, "{found}");
        let row = on_disk(&scratch, found["disk"].as_str().unwrap());
        assert!(row["predicted_s"].as_f64().unwrap() < 0.95, "{row}");
    }
}

fn a_rule_that_no_limit_can_meet_names_what_forbids_it() {
    let scratch = database();
    assert_eq!(
        size_for(&scratch, "gp3,flush=5ms", "fsync p99 > 5ms", 1)["forbidden_by"],
        "latency"
    );
    assert_eq!(size_for(&scratch, "gp3", "duration > 1ms", 1)["forbidden_by"], "cpu");
    let placed = ["--place", "/db/wal=latency=9ms", "--size-for", "fsync p99 > 5ms"];
    let placed = scratch.iotape(["predict", "t.iot", "--json"]).args(placed).exits(1).json();
    assert_eq!(placed["size_for"][0]["forbidden_by"], "place");
    let unsold = size_for(&scratch, "gp2,size=1GiB", "fsync p99 > 5ms", 1);
    assert!(
        unsold["forbidden_by"] == "vendor" && unsold["iops"].as_f64() > Some(200.0),
        "{unsold}"
    );
    let sizing = |rule| scratch.iotape(["predict", "t.iot", "--size-for", rule]);
    assert!(sizing("fsync max > 500us").exits(1).stdout.contains("latency forbids it"));
    sizing("read p99 > 1ms").refused("no call in the trace comes under");
    sizing("write bytes > 1MiB").refused("is the same on any disk");
}
