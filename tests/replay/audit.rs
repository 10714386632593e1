//! What a replay says about itself: its load, its latencies, and the rules of `--alert`. The times
//! that these tests rest on are written into their traces.

use crate::script::{Script, clean, number, replay};
use iotape_testkit::loop_device::LoopDevice;
use iotape_testkit::{Case, Scratch, case};
use serde_json::{Value, json};
use std::collections::HashSet;
use std::fs;

pub fn cases() -> Vec<Case> {
    vec![
        case!(a_replay_that_leaves_the_data_out_has_no_ratio_and_names_its_directory),
        case!(a_step_of_the_preparation_that_is_left_out_is_reported, Bpf),
        case!(a_replay_whose_calls_fail_has_no_ratio),
        case!(an_strace_gives_the_time_in_calls_and_no_run_time),
        case!(each_call_has_its_median_and_p99),
        case!(a_rule_is_judged_on_the_replayed_calls),
        case!(fetches_are_counted_and_only_a_known_cause_may_change_them, Bpf),
        case!(
            no_two_written_blocks_are_alike_and_none_compresses,
            Bpf,
            Program("fio"),
            Program("zstd")
        ),
        case!(direct_io_that_the_target_would_refuse_is_named_first, Root, Program("mkfs.ext4")),
    ]
}

/// A server that logs a line in `/run-dir`, and syncs 100 writes in `/srv/db/wal`. Each sync takes
/// as many milliseconds as its number.
fn server() -> Scratch {
    let mut script = Script::of(
        r#"openat(AT_FDCWD, "/usr/lib/libc.so", O_RDONLY) = 5
        creat("/run-dir/log", 0644) = 3
        write(3, ""..., 8) = 8
        creat("/srv/db/wal/1", 0644) = 4"#,
    );
    script.timed(1, r#"read(5, ""..., 100) = 100"#, 1, 60_000_000).timed(
        1,
        "close(5) = 0",
        60_000_000,
        1,
    );
    for turn in 1..=100 {
        script.timed(1, r#"write(4, ""..., 4096) = 4096"#, (turn - 1) * 1000 + 1, 1);
        script.timed(1, "fdatasync(4) = 0", 1, turn * 1000);
    }
    let scratch = Scratch::under("/dev/shm");
    script.save(&scratch);
    scratch
}

fn first_line(scratch: &Scratch, flags: &[&str]) -> String {
    let replay = scratch.iotape(["replay", "trace", "--root", "root"]).args(flags);
    replay.finish().stdout.lines().next().unwrap().into()
}

fn faults(report: &Value) -> Vec<&str> {
    let differences = report["load"]["differences"].as_array().unwrap().iter();
    let unexplained = differences.filter(|it| it["explained_by"].is_null());
    unexplained.map(|it| it["what"].as_str().unwrap()).collect()
}

fn a_replay_that_leaves_the_data_out_has_no_ratio_and_names_its_directory() {
    let scratch = server();
    for flags in [["--only", "/run-dir"], ["--path", "*/log"]] {
        let flags = [&flags[..], &["--timing", "asap"]].concat();
        let report = clean(replay(&scratch, &flags));
        assert_eq!((faults(&report), &report["load"]["same"]), (vec!["left_out"], &json!(false)));
        assert_eq!(report["load"]["left_out"]["written_bytes"], 409_600);
        let line = first_line(&scratch, &flags);
        assert!(line.contains("no ratio") && line.ends_with("left out, in /srv/db/wal"), "{line}");
    }
    // The minute in the system's library does not count, and neither does what is outside a window.
    for flags in [["--only", "/srv"], ["--from", "64s"]] {
        let report = clean(replay(&scratch, &flags).args(["--timing", "asap"]));
        assert_eq!((faults(&report), &report["load"]["same"]), (vec![], &Value::Null));
    }
}

fn a_replay_whose_calls_fail_has_no_ratio() {
    let scratch = server();
    let limited =
        "trap '' XFSZ; ulimit -f 100; $IOTAPE replay trace --root root --timing asap --json";
    let report = scratch.shell(limited).exits(1).json();
    assert_eq!(faults(&report), ["mismatches", "written_bytes"]);
    let written = ["recorded", "replayed"].map(|side| &report["load"][side]["written_bytes"]);
    assert_eq!(written, [409_608, 102_408]);
}

fn an_strace_gives_the_time_in_calls_and_no_run_time() {
    let scratch = server();
    let report = clean(replay(&scratch, &[]));
    assert!(["ratio", "predicted_s", "range_s"].iter().all(|key| report[key].is_null()));
    let line = first_line(&scratch, &[]);
    assert!(line.contains(" in calls") && line.ends_with("no run time is predicted"), "{line}");
}

fn each_call_has_its_median_and_p99() {
    let report = clean(replay(&server(), &["--only", "/srv", "--scale", "0"]));
    let syncs = &report["by_call"][0];
    assert_eq!(
        (&syncs["name"], &report["load"]["replayed"]["syncs"]),
        (&json!("fdatasync"), &json!(100))
    );
    let figures = |side: &str| ["p50", "p99", "max"].map(|key| syncs[side][key].as_f64().unwrap());
    for (found, millis) in figures("recorded_us").into_iter().zip([50.0, 99.0, 100.0]) {
        assert!((millis * 1000.0..millis * 1010.0).contains(&found), "{syncs}");
    }
    let [p50, p99, max] = figures("replayed_us");
    assert!(0.0 < p50 && p50 <= p99 && p99 <= max, "{syncs}");
    assert!(max <= syncs["replayed_s"].as_f64().unwrap() * 1e6, "{syncs}");
}

fn a_rule_is_judged_on_the_replayed_calls() {
    let scratch = server();
    let judge =
        |rule: &str| replay(&scratch, &["--timing", "asap", "--repeat", "2", "--alert", rule]);
    // The recorded read took a minute.
    let passed = judge("read max > 50s").ok().json();
    assert_eq!(passed["rules"], json!([{"rule": "read max > 50s", "broken": false}]));
    let failed = judge("fsync /srv/*/wal/* p99 > 1ns").exits(1).json();
    let [alert] = &failed["alerts"].as_array().unwrap()[..] else { panic!("{failed:#}") };
    assert_eq!([&alert["op"], &alert["path"]], ["fdatasync", "/srv/db/wal/1"]);
    judge("fsync count > 100").ok();
    judge("fsync count > 99").exits(1);
    assert!(judge("fsync *.sst p99 > 1ns").ok().stderr.contains("no call came under"));
    judge("fsync p99 > 10").refused("not a time with a unit");
    judge("auto").refused("judged as a whole");
}

fn fetches_are_counted_and_only_a_known_cause_may_change_them() {
    let (scratch, memory) = (Scratch::under("/var/tmp"), Scratch::under("/dev/shm"));
    let job =
        "head -c 8M /dev/urandom > data; sync data; dd if=data iflag=nocache count=0 status=none
        $IOTAPE record -o trace -- dd if=data of=/dev/null bs=64k status=none";
    scratch.shell(job).ok();
    let fetched = |report: &Value, side: &str| number(&report["load"][side]["fetched_bytes"]) >> 20;
    let report = clean(replay(&scratch, &["--only", "."]));
    assert_eq!([fetched(&report, "recorded"), fetched(&report, "replayed")], [8, 8]);
    assert!(report["load"]["same"] == true && report["ratio"].is_f64(), "{report:#}");
    assert!(report["load"]["recorded"]["cpu_s"].as_f64() > Some(0.0));

    let warm = replay(&scratch, &["--only", ".", "--cache", "warm"]);
    let elsewhere = scratch.iotape(["replay", "trace", "--only", ".", "--json", "--root"]);
    for run in [warm, elsewhere.arg(memory.join("root"))] {
        let report = clean(run);
        assert_eq!((fetched(&report, "replayed"), &report["load"]["same"]), (0, &json!(false)));
        assert!(faults(&report).is_empty() && report["ratio"].is_f64(), "{report:#}");
    }
    // In place, the pages that the recording brought in are still there.
    let report = clean(scratch.iotape(["replay", "trace", "--only", ".", "--json", "--in-place"]));
    assert_eq!((faults(&report), &report["ratio"]), (vec!["fetched_bytes"], &Value::Null));
}

fn a_step_of_the_preparation_that_is_left_out_is_reported() {
    let scratch = Scratch::under("/var/tmp");
    let job = "head -c 4M /dev/urandom > data; truncate -s 4M wal; sync data wal
        dd if=data iflag=nocache count=0 status=none
        $IOTAPE record -o trace -- dd if=data of=wal bs=1M conv=notrunc,fsync status=none";
    scratch.shell(job).ok();
    let without = |step| clean(replay(&scratch, &["--only", "."]).env("IOTAPE_SKIP_STEP", step));
    let whole = without("");
    assert_eq!(whole["load"]["replayed"]["unwritten_bytes"], 4 << 20);
    assert!(faults(&whole).is_empty() && whole["ratio"].is_f64(), "{whole:#}");
    for (step, fault) in [("allocation", "unwritten_bytes"), ("cache", "fetched_bytes")] {
        let report = without(step);
        assert_eq!((faults(&report), &report["ratio"]), (vec![fault], &Value::Null));
    }
    // In place, the program has filled the holes itself.
    let again = ["replay", "trace", "--only", ".", "--json", "--in-place", "--overwrite"];
    assert_eq!(faults(&clean(scratch.iotape(again))), ["unwritten_bytes"]);
}

fn no_two_written_blocks_are_alike_and_none_compresses() {
    let scratch = Scratch::under("/dev/shm");
    let jobs = [
        ("small", "--bs=512 --size=1M"),
        ("large", "--bs=40M --size=40M"),
        ("queued", "--bs=64k --size=4M --ioengine=libaio --iodepth=16 --iodepth_batch=16"),
        ("mapped", "--bs=4k --size=1M --ioengine=mmap"),
    ];
    let flags =
        jobs.map(|(name, flags)| format!("--name={name} --filename={name} {flags}")).join(" ");
    let fio = format!("fio --rw=write --zero_buffers --fallocate=truncate --thread {flags}");
    scratch.shell(&format!("$IOTAPE record --with mmap -o trace -- {fio}")).ok();
    clean(replay(&scratch, &["--only", ".", "--timing", "asap"]));
    let directory = scratch.join("root").join(scratch.path().strip_prefix("/").unwrap());
    let data = jobs.map(|(name, _)| fs::read(directory.join(name)).unwrap()).concat();
    let blocks = HashSet::<&[u8]>::from_iter(data.chunks(512).map(|block| &block[..16]));
    assert_eq!((data.len(), blocks.len()), (46 << 20, 46 << 11));
    scratch.write("all", &data);
    scratch.run("zstd").args(["-1", "--long=27", "all"]).ok();
    assert!(fs::metadata(scratch.join("all.zst")).unwrap().len() >= 46 << 20);
}

fn direct_io_that_the_target_would_refuse_is_named_first() {
    let scratch = Scratch::new();
    let mut device = LoopDevice::new(&scratch, "disk.img", 16);
    scratch.run("losetup").args(["--sector-size", "4096"]).arg(&device.path).ok();
    let root = device.mount(&["mkfs.ext4", "-q", "-b", "4096"]).join("root");
    let with_writes_of = |bytes: u64, command: &str| {
        let mut script = Script::of(r#"open("/data/log", O_RDWR|O_CREAT|O_DIRECT, 0600) = 3"#);
        script.call(1, &format!(r#"pwrite64(3, ""..., {bytes}, 8192) = {bytes}"#)).save(&scratch);
        scratch.iotape([command, "trace", "--root"]).arg(&root)
    };
    let cause = "/data/log: the target needs direct I/O aligned to 4096 bytes";
    assert!(with_writes_of(512, "check").exits(1).stdout.contains(cause));
    with_writes_of(512, "replay").refused(cause);
    assert!(!root.exists());
    with_writes_of(4096, "check").ok();
    with_writes_of(4096, "replay").ok();
}
