//! Very many threads, and very many files.

use crate::strain::{capped, lines, says};
use iotape_testkit::{Case, Scratch, case};
use std::collections::BTreeSet;

pub fn cases() -> Vec<Case> {
    vec![
        case!(five_thousand_threads_are_recorded_with_bpf_and_replayed, Bpf, Program("cc")),
        case!(five_thousand_threads_are_recorded_with_ptrace_and_replayed, Program("cc")),
        case!(a_million_files_are_summarised_and_checked_in_bounded_memory),
        case!(a_hundred_thousand_files_are_prepared_and_replayed, File("/dev/shm")),
    ]
}

fn five_thousand_threads_are_recorded_with_bpf_and_replayed() {
    five_thousand_threads("bpf");
}

fn five_thousand_threads_are_recorded_with_ptrace_and_replayed() {
    five_thousand_threads("ptrace");
}

fn five_thousand_threads(backend: &str) {
    let scratch = Scratch::new();
    scratch.compile("tests/survival/threads.c", &[]);
    let record = format!("ulimit -n 256; $IOTAPE record --backend {backend} -o t.iot -- ./threads");
    scratch.shell(&record).ok();
    assert_eq!(capped(&scratch, 256, "stats t.iot --json").ok().json()["lost"], 0);
    let rows = capped(&scratch, 256, "convert t.iot --path '*/log' --to jsonl -o -").ok().stdout;
    let rows = rows.lines().map(|row| serde_json::from_str::<serde_json::Value>(row).unwrap());
    let writes: Vec<_> = rows.filter(|row| row["op"] == "pwrite64").collect();
    for key in ["tid", "offset"] {
        let different = BTreeSet::from_iter(writes.iter().map(|row| row[key].as_u64()));
        assert_eq!((writes.len(), different.len()), (5000, 5000), "{key}");
    }
    capped(&scratch, 256, "report t.iot").ok();
    let replay = "replay t.iot --root root --timing asap --json";
    assert_eq!(scratch.iotape(replay.split(' ')).ok().json()["bytes_written"], 50_000);
}

/// A trace that reads 100 bytes from each of so many files, a thousand to a directory.
fn reading(files: usize) -> String {
    lines(files, |file| {
        let path = format!("/data/{}/{file}", file / 1000);
        format!("open(\"{path}\", O_RDONLY) = 3\nread(3, \"\"..., 4096) = 100\nclose(3) = 0")
    })
}

fn a_million_files_are_summarised_and_checked_in_bounded_memory() {
    let scratch = Scratch::new();
    scratch.write("trace", reading(1_000_000));
    says(&capped(&scratch, 512, "stats trace").ok().stdout, "1,000,000 paths");
    let checked =
        capped(&scratch, 768, "check trace --in-place --cwd / --map /data=$PWD/absent").exits(1);
    says(&checked.stdout, "/absent: a directory\n1 problem");
}

fn a_hundred_thousand_files_are_prepared_and_replayed() {
    let scratch = Scratch::under("/dev/shm");
    scratch.write("trace", reading(100_000));
    let prepared = capped(&scratch, 256, "prepare trace --root root").ok();
    says(&prepared.stdout, "100,000 files");
    capped(&scratch, 256, "check trace --in-place --cwd / --map /data=$PWD/root/data").ok();
    let report = capped(&scratch, 256, "replay trace --root root --json").ok().json();
    assert_eq!([&report["replayed"], &report["bytes_read"]], [300_000, 10_000_000]);
}
