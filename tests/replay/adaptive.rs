//! The adaptive order on real recordings. Its times are tested on the virtual clock, in
//! `crates/simulate`; here it must find the patterns, and do the same work as the recorded order.

use crate::script::{clean, number};
use iotape_testkit::{Case, Need, Run, Scratch, SlowDisk};
use serde_json::Value;
use std::path::Path;

pub fn cases() -> Vec<Case> {
    let needs = [&SlowDisk::NEEDS[..], &[Need::Bpf, Need::Program("cc")]].concat();
    let cases: [(&str, fn()); 4] = [
        ("shares_syncs_only_where_the_program_does", shares_syncs_only_where_the_program_does),
        ("an_assumption_closes_the_range", an_assumption_closes_the_range),
        ("a_pool_leaves_the_same_files", a_pool_leaves_the_same_files),
        ("a_server_falls_behind_on_a_slow_disk", a_server_falls_behind_on_a_slow_disk),
    ];
    cases.map(|(name, run)| Case::new(format!("adaptive::{name}"), &needs, run)).into()
}

fn record(scratch: &Scratch, program: &Path, arguments: &[&str], directory: &Path) {
    let record = scratch.iotape(["record", "-o"]).arg(scratch.join("tape.iot")).arg("--");
    record.arg(program).args(arguments).current_dir(directory).ok();
}

fn replay(scratch: &Scratch, data: &Path, root: &Path) -> Run {
    scratch.iotape(["replay", "tape.iot", "--json", "--only"]).arg(data).arg("--root").arg(root)
}

fn has(report: &Value, pattern: &str) -> bool {
    report["patterns"].as_array().unwrap().iter().any(|found| found == pattern)
}

fn shares_syncs_only_where_the_program_does() {
    let (scratch, disk) = (Scratch::new(), SlowDisk::new(&["--latency", "300"]));
    let program = scratch.compile("benches/prediction/programs/commits.c", &["-DCOMMITS=25"]);
    // On the disk that was recorded, the threads can happen to form the very same groups.
    let memory = Scratch::under("/dev/shm");
    let (data, root) = (&disk.directory, &memory.join("root"));
    for (mode, pattern) in [("group", "group-commit"), ("serial", "lock")] {
        record(&scratch, &program, &[mode, "log"], data);
        let report = clean(replay(&scratch, data, root));
        assert!(has(&report, pattern), "{report:#}");
        let changed =
            report["skipped"]["shared-sync"].as_u64().unwrap_or(0) + number(&report["added_syncs"]);
        assert_eq!(changed > 0, mode == "group", "{report:#}");
        // An added sync writes again what is there, and nothing more.
        let log = root.join(data.strip_prefix("/").unwrap()).join("log");
        assert_eq!(
            [number(&report["bytes_written"]), log.metadata().unwrap().len()],
            [8 * 25 * 100; 2]
        );

        let recorded = clean(replay(&scratch, data, root).args(["--order", "recorded"]));
        assert!(!has(&recorded, pattern) && recorded["skipped"]["shared-sync"].is_null());
    }
}

/// Threads that never meet show nothing of what they would do if they did.
fn an_assumption_closes_the_range() {
    let (scratch, disk) = (Scratch::under("/dev/shm"), SlowDisk::new(&["--latency", "3000"]));
    let flags = ["-DCOMMITS=3", "-DPAUSE_US=(1000+rand()%20000)", "-include", "stdlib.h"];
    let program = scratch.compile("benches/prediction/programs/commits.c", &flags);
    record(&scratch, &program, &["serial", "log"], scratch.path());
    let replay = || replay(&scratch, scratch.path(), &disk.directory.join("root"));
    let spread = |report: &Value| {
        report["range_s"]["high"].as_f64().unwrap() / report["range_s"]["low"].as_f64().unwrap()
    };
    for pattern in ["lock", "group-commit"] {
        let assumed = clean(replay().args(["--assume", &format!("{pattern}=*/log")]));
        assert!(has(&assumed, pattern) && spread(&assumed) < 1.45, "{assumed:#}");
    }
    let unused = replay().args(["--assume", "lock=*/wal"]).ok();
    assert!(unused.stderr.contains("--assume lock=*/wal matches no file"), "{}", unused.stderr);
    replay().args(["--assume", "mutex=*"]).refused("knows no pattern \"mutex\"");
    replay().args(["--assume", "lock=*", "--order", "recorded"]).refused("needs --order adaptive");
}

fn a_pool_leaves_the_same_files() {
    let (scratch, disk) = (Scratch::new(), SlowDisk::new(&["--latency", "200"]));
    let (program, data) = (scratch.compile("tests/replay/workers.c", &[]), &disk.directory);
    record(&scratch, &program, &["pool"], data);
    let list = |directory: &Path| {
        scratch.shell("stat -c '%n %s' log result-*").current_dir(directory).ok().stdout
    };
    let recorded =
        clean(replay(&scratch, data, &scratch.join("root")).args(["--order", "recorded"]));
    for flags in [
        &["--timing=diff"][..],
        &["--timing=asap", "--order=adaptive"],
        &["--timing=exact", "--order=adaptive"],
    ] {
        let report = clean(
            replay(&scratch, data, &scratch.join("root")).args(flags).args(["--assume", "pool=*"]),
        );
        assert!(has(&report, "pool"), "{report:#}");
        for key in ["replayed", "bytes_read", "bytes_written"] {
            assert_eq!(report[key], recorded[key], "{key}");
        }
        assert_eq!(list(&scratch.join("root").join(data.strip_prefix("/").unwrap())), list(data));
    }
}

/// The clients send at most 200 requests a second, and each then takes the disk at least 30 ms.
fn a_server_falls_behind_on_a_slow_disk() {
    let (scratch, disk) = (Scratch::under("/dev/shm"), SlowDisk::new(&["--latency", "15000"]));
    scratch.compile("tests/replay/workers.c", &[]);
    let script = r#"./workers server & server=$!
        ./workers client & trap 'kill $server $!' EXIT
        until [ -s log ]; do sleep 0.01; done
        "$IOTAPE" record -o tape.iot --duration 400ms -p $server"#;
    scratch.shell(script).ok();
    let replay = replay(&scratch, &scratch.join("log"), &disk.directory.join("root"));
    let report = clean(replay.args(["--assume", "lock=*/log"]));
    let server = &report["server"];
    assert!(has(&report, "server") && server["keeps_up"] == false, "{report:#}");
    assert!(server["headroom"].as_f64().unwrap() < 0.9, "{report:#}");
    assert!(server["response_us"]["p50"].as_f64().unwrap() > 30_000.0, "{report:#}");
}
