//! Parquet, CSV, JSON Lines and Perfetto, read by the programs that they are for.

use crate::figures::{Moved, calls, moved, sample, stats};
use iotape_testkit::{Case, Need, Run, Scratch, case, checkout};
use serde_json::Value;
use std::collections::BTreeMap;

/// The test command makes this environment.
const PYTHON: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/python/bin/python");
const ENGINES: Need = Need::File(PYTHON);

pub fn cases() -> Vec<Case> {
    vec![
        case!(duckdb_gives_the_figures_of_stats, ENGINES),
        case!(spark_gives_the_figures_of_stats, ENGINES, Program("java")),
        case!(perfettos_schema_finds_one_slice_a_call, ENGINES),
        case!(json_lines_and_csv_have_a_row_a_call),
        case!(names_stay_text_in_a_spreadsheet),
        case!(the_format_comes_from_the_flag_or_the_name),
    ]
}

fn engine(scratch: &Scratch, name: &str) -> Run {
    // Spark's executors find its version in these, which only its own launch scripts set.
    let python =
        scratch.run(PYTHON).env("SPARK_LOCAL_IP", "127.0.0.1").env("SPARK_SCALA_VERSION", "2.13");
    python.env("PYSPARK_PYTHON", PYTHON).arg(checkout("tests/sharing/engines.py")).arg(name)
}

fn duckdb_gives_the_figures_of_stats() {
    assert_fleet_figures("duckdb");
}

fn spark_gives_the_figures_of_stats() {
    assert_fleet_figures("spark");
}

/// Two hosts' tapes: the sample, whose host is unknown, and a recording made here.
fn assert_fleet_figures(name: &str) {
    let scratch = Scratch::new();
    let job = "for n in 1 2 3; do dd if=/dev/zero of=data bs=1k count=${n}00 conv=fsync status=none; done; cp data copy";
    scratch.iotape(["record", "-o", "here.iot", "--", "sh", "-c", job]).ok();
    std::fs::create_dir(scratch.join("fleet")).unwrap();
    let tapes = [sample(&scratch), "here.iot"];
    for tape in tapes {
        scratch.iotape(["convert", tape, "-o", &format!("fleet/{tape}.parquet")]).ok();
    }
    let queries = ["hottest_files", "p99_by_host", "syncs_per_second"]
        .map(|query| checkout(&format!("sql/{query}.sql")));
    let answers = engine(&scratch, name).arg("fleet").args(queries).ok().json();
    let all = tapes.map(|tape| stats(&scratch, &[tape]));

    let mut expected = Moved::new();
    for (path, (read, written)) in all.iter().flat_map(|stats| moved(&stats["files"])) {
        let sums = expected.entry(path).or_default();
        *sums = (sums.0 + read, sums.1 + written);
    }
    expected.retain(|path, _| {
        path.starts_with('/')
            && !["/dev/", "/proc/", "/sys/"].iter().any(|kernel| path.starts_with(kernel))
    });
    assert_eq!(moved(&answers[0]), expected);

    for (tape, stats) in tapes.into_iter().zip(&all) {
        let op = if tape == "here.iot" { "fsync" } else { "pread64" };
        let found = |rows: &Value, matches: &dyn Fn(&Value) -> bool| {
            rows.as_array().unwrap().iter().find(|row| matches(row)).unwrap().clone()
        };
        let row = found(&answers[1], &|row| {
            row["op"] == op && row["host"].is_null() == (tape != "here.iot")
        });
        let call = found(&stats["calls"], &|call| call["name"] == op);
        assert_eq!(row["calls"], call["storage"]["count"]);
        let ratio =
            row["p99_ns"].as_f64().unwrap() / (call["storage"]["p99_us"].as_f64().unwrap() * 1e3);
        assert!((ratio - 1.0).abs() <= 0.01, "{row} against {call}");

        let seconds = answers[2].as_array().unwrap().iter().filter(|row| row["trace"] == tape);
        let syncs = calls(stats)
            .into_iter()
            .filter(|(name, _)| name.contains("sync"))
            .map(|(_, count)| count);
        assert_eq!(
            seconds.map(|row| row["syncs"].as_u64().unwrap()).sum::<u64>(),
            syncs.sum::<u64>()
        );
    }
}

fn counted(names: impl Iterator<Item = String>) -> BTreeMap<String, u64> {
    let mut counts = BTreeMap::new();
    names.for_each(|name| *counts.entry(name).or_default() += 1);
    counts
}

fn perfettos_schema_finds_one_slice_a_call() {
    let scratch = Scratch::new();
    let tape = sample(&scratch);
    scratch.iotape(["convert", tape, "-o", "det.pftrace"]).ok();
    let slices = engine(&scratch, "perfetto").arg("det.pftrace").ok().json();
    let slices = slices.as_array().unwrap();
    assert_eq!(
        counted(slices.iter().map(|slice| slice["name"].as_str().unwrap().into())),
        calls(&stats(&scratch, &[tape]))
    );
    assert!(slices.iter().any(|slice| slice["path"] == "/srv/demo/det/out.dat" && slice["bytes_written"] == 4096));
}

fn json_lines_and_csv_have_a_row_a_call() {
    let scratch = Scratch::new();
    let tape = sample(&scratch);
    let export = |format| scratch.iotape(["convert", tape, "--to", format, "-o", "-"]).ok().stdout;
    let expected = calls(&stats(&scratch, &[tape]));
    let rows: Vec<Value> =
        export("jsonl").lines().map(|row| serde_json::from_str(row).unwrap()).collect();
    assert_eq!(counted(rows.iter().map(|row| row["op"].as_str().unwrap().into())), expected);
    assert_eq!(rows[0]["time"], "2026-12-25T09:54:00.955665Z");

    let csv = export("csv");
    let op = csv.lines().next().unwrap().split(',').position(|name| name == "op").unwrap();
    assert_eq!(
        counted(
            csv.lines().skip(1).map(|row| row.split(',').nth(op).unwrap().trim_matches('"').into())
        ),
        expected
    );
}

fn names_stay_text_in_a_spreadsheet() {
    let scratch = Scratch::new();
    let calls = "7 1.000100 execve(\"/bin/=1+2\", [...], 0x1) = 0 <0.000020>\n7 1.000200 mkdir(\"/a\\n=2,\\\"\\377\", 0755) = 0 <0.000020>\n";
    scratch.write("@odd.strace", calls);
    let csv = scratch.iotape(["convert", "@odd.strace", "--to", "csv", "-o", "-"]).ok().stdout;
    assert_eq!(csv.lines().count(), 3);
    for cell in [r#","'@odd.strace","#, r#","'=1+2","#, r#","/a\n=2,""\xff","2f610a3d322c22ff","#] {
        assert!(csv.contains(cell), "no {cell} in {csv}");
    }
}

fn the_format_comes_from_the_flag_or_the_name() {
    let scratch = Scratch::new();
    let tape = sample(&scratch);
    scratch.iotape(["convert", tape, "-o", "out.txt"]).refused("add --to");
    scratch.iotape(["convert", tape, "-o", "out.csv", "--to", "excel"]).refused("give a format");
    scratch
        .iotape(["convert", tape, "-o", "out.bin", "--to", "blktrace"])
        .refused("no block events");
    scratch.iotape(["convert", tape, "-o", "out.csv", "--to", "parquet", "--to", "1ms"]).ok();
    assert!(std::fs::read(scratch.join("out.csv")).unwrap().starts_with(b"PAR1"));
}
