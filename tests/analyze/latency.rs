//! `latency` on saved traces, whose figures are known exactly.

use crate::script::{Script, items, lines, row};
use iotape_testkit::{Case, Scratch, case};
use serde_json::{Value, json};
use std::os::unix::fs::PermissionsExt;

pub fn cases() -> Vec<Case> {
    vec![
        case!(the_histogram_has_dtraces_layout),
        case!(buckets_are_exact_at_their_bounds_in_each_unit),
        case!(a_call_belongs_to_the_interval_in_which_it_ends),
        case!(a_leap_of_years_is_one_interval),
        case!(rules_see_each_file_whatever_the_rows_are),
        case!(too_little_throughput_is_an_alert_but_not_in_the_last_scrap),
        case!(auto_fires_on_a_change_and_not_on_a_file_that_was_always_slow),
        case!(a_flood_of_files_loses_no_call_and_hides_no_busy_file),
        case!(promtool_accepts_a_bounded_exposition, Program("promtool")),
        case!(a_bad_rule_is_refused_before_the_command_runs),
    ]
}

fn latency(scratch: &Scratch, args: &[&str], status: i32) -> Vec<Value> {
    lines(&scratch.iotape(["latency", "t", "--json"]).args(args).exits(status))
}

fn alerted(intervals: &[Value]) -> Vec<usize> {
    (0..intervals.len()).filter(|&at| !items(&intervals[at]["alerts"]).is_empty()).collect()
}

fn the_histogram_has_dtraces_layout() {
    let scratch = Scratch::new();
    let mut script = Script::default();
    script.open(3, "/srv/db/wal").writes(3, 299, 5_000).writes(3, 298, 9_000).writes(3, 1, 17_000);
    script.save(&scratch, "t");
    let text = scratch.iotape(["latency", "t", "--unit", "ms"]).ok().stdout;
    let expected = "\
write  /srv/db/wal                    598 calls  570 KiB/s  p50 5.01 ms  p99 8.98 ms  max 17.0 ms
    (ms) value  ------------- Distribution ------------- count
             2 |                                         0
             4 |@@@@@@@@@@@@@@@@@@@@                     299
             8 |@@@@@@@@@@@@@@@@@@@@                     298
            16 |                                         1
            32 |                                         0
";
    assert!(text.contains(expected), "{text}");
}

fn buckets_are_exact_at_their_bounds_in_each_unit() {
    let scratch = Scratch::new();
    let mut script = Script::default();
    script.open(3, "/f").writes(3, 100, 999).writes(3, 200, 3_999).writes(3, 300, 4_000);
    script.save(&scratch, "t");
    for (unit, buckets) in [
        ("ms", json!([[0, 100], [2, 200], [4, 300]])),
        ("us", json!([[512, 100], [2048, 500]])),
        ("ns", json!([[524288, 100], [2097152, 500]])),
    ] {
        let whole = &latency(&scratch, &["--unit", unit], 0)[0];
        assert_eq!(row(&whole["rows"], "write", "/f")["buckets"], buckets);
        assert_eq!(whole["unit"], unit);
    }
    let slow = &latency(&scratch, &["--slower-than", "3999us"], 0)[0]["slow"];
    assert_eq!(
        (items(slow).len(), &row(slow, "write", "/f")["duration_us"]),
        (300, &json!(4000.0))
    );
}

fn a_call_belongs_to_the_interval_in_which_it_ends() {
    let scratch = Scratch::new();
    let mut script = Script::default();
    script.open(3, "/f").writes(3, 5, 300_000).idle_until_second(3).writes(3, 1, 10);
    script.save(&scratch, "t");
    let intervals = latency(&scratch, &["--interval", "1s"], 0);
    let seen = intervals.iter().map(|line| json!([line["start_s"], line["rows"][0]["count"]]));
    assert_eq!(Value::from_iter(seen), json!([[0.0, 3], [1.0, 2], [2.0, null], [3.0, 1]]));
}

fn a_leap_of_years_is_one_interval() {
    let scratch = Scratch::new();
    Script::default().open(3, "/f").idle_until_second(1 << 28).writes(3, 1, 1).save(&scratch, "t");
    assert_eq!(latency(&scratch, &["--interval", "1ms"], 0).len(), 3);
}

fn rules_see_each_file_whatever_the_rows_are() {
    let scratch = Scratch::new();
    let mut script = Script::default();
    script.open(3, "/d/fast").writes(3, 5_000, 100).open(4, "/d/slow").writes(4, 2, 30_000);
    script.call(1, "pipe2([5, 6], 0) = 0").writes(6, 1, 90_000);
    script.call(1, "fsync(3) = -1 EIO (Input/output error)").save(&scratch, "t");
    for rows in [["--by", "op"], ["--by", "process"], ["--by", "mount"], ["--top", "1"]] {
        let whole = &latency(&scratch, &[rows[0], rows[1], "--alert", "write p99 > 20ms"], 1)[0];
        assert_eq!(items(&whole["alerts"]).len(), 1, "{whole}");
        assert_eq!(row(&whole["alerts"], "write", "/d/slow")["value"], 0.03);
        let stored = items(&whole["rows"]).iter().filter(|row| row["storage"] == true);
        assert_eq!(stored.map(|row| row["count"].as_u64().unwrap()).sum::<u64>(), 5_005);
    }
    latency(&scratch, &["--alert", "write /d/f* max > 20ms", "--alert", "write errors > 0"], 0);
    latency(&scratch, &["--alert", "fsync errors > 0"], 1);
    let misspelt = scratch.iotape(["latency", "t", "--alert", "write /e/* max > 1ms"]).ok();
    assert!(misspelt.stderr.contains("no call came under the rule"), "{misspelt:?}");
}

fn too_little_throughput_is_an_alert_but_not_in_the_last_scrap() {
    let scratch = Scratch::new();
    let mut script = Script::default();
    script.open(3, "/f").writes(3, 300, 10).idle_until_second(2).writes(3, 300, 10);
    script.idle_until_second(3).call(10, "close(3) = 0").save(&scratch, "t");
    let args = ["--interval", "1s", "--alert", "write throughput < 1MiB/s"];
    assert_eq!(alerted(&latency(&scratch, &args, 1)), [1]);
}

fn auto_fires_on_a_change_and_not_on_a_file_that_was_always_slow() {
    let scratch = Scratch::new();
    let mut script = Script::default();
    script.open(3, "/quick").open(4, "/slow");
    for second in 1..=8 {
        script.writes(3, 50, 20 + 10 * (second % 3)).writes(4, 10, 40_000);
        match second {
            5 => script.writes(3, 1, 30_000),
            7 => script.writes(3, 5, 30_000),
            _ => &mut script,
        };
        script.idle_until_second(second);
    }
    script.save(&scratch, "t");
    let intervals = latency(&scratch, &["--interval", "1s", "--alert", "auto"], 1);
    assert_eq!(alerted(&intervals), [6]);
    assert_eq!(row(&intervals[6]["alerts"], "write", "/quick")["rule"], "auto");
}

fn passing_files(files: u64) -> Script {
    let mut script = Script::default();
    for file in 0..files {
        script.open(4, &format!("/d/\\\"{file}")).writes(4, 1, 9).call(0, "close(4) = 0");
    }
    script
}

fn a_flood_of_files_loses_no_call_and_hides_no_busy_file() {
    let scratch = Scratch::new();
    passing_files(30_000).open(3, "/late").writes(3, 7, 500).save(&scratch, "t");
    let whole = &latency(&scratch, &["--top", "1", "--alert", "write /d/* count >= 30000"], 1)[0];
    assert_eq!(row(&whole["rows"], "write", "/late")["count"], 7);
    assert_eq!(row(&whole["rows"], "write", "(other)")["count"], 30_000);
    assert_eq!(whole["alerts"][0]["value"], 30_000.0);
}

fn promtool_accepts_a_bounded_exposition() {
    let scratch = Scratch::new();
    passing_files(3_000).save(&scratch, "t");
    latency(&scratch, &["--interval", "1ms", "--by", "file", "--prometheus", "io.prom"], 0);
    let file = scratch.join("io.prom");
    scratch.run("promtool").args(["check", "metrics"]).stdin(&file).ok();
    let text = std::fs::read_to_string(&file).unwrap();
    let counts = text.lines().filter(|line| line.starts_with("iotape_latency_seconds_count"));
    assert!((51..=53).contains(&counts.count()), "{text}");
    assert!(!text.contains("/d/\\\"0\""), "a file that is long gone keeps its place");
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o644);
    scratch.iotape(["latency", "t", "--prometheus", "t"]).refused("also the input");
}

fn a_bad_rule_is_refused_before_the_command_runs() {
    let scratch = Scratch::new();
    let run = scratch.iotape(["latency", "--alert", "fsync p9x > 20ms", "--", "touch", "ran"]);
    run.refused("    fsync p9x > 20ms\n          ^^^\n");
    assert!(!scratch.join("ran").exists());
}
