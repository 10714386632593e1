//! Real recordings, beside what the original tools and the kernel said about them.

use crate::assert_same;
use crate::old_figures::numbers;
use iotape_testkit::{Case, Run, case, corpus, iotape_path};
use serde_json::Value;
use std::path::{Path, PathBuf};

pub fn cases() -> Vec<Case> {
    vec![
        case!(blkparse_prints_the_references),
        case!(btt_prints_the_references),
        case!(blkiomon_prints_the_reference),
        case!(the_old_names_have_the_figures_that_the_originals_miss),
        case!(stats_agrees_with_diskstats),
        case!(stats_has_btts_times_where_nothing_is_merged),
        case!(other_peoples_traces_read_in_full, PublicTraces),
    ]
}

/// Each recording, with the names of its sets; none for a stream.
const RECORDINGS: [(&str, &[&str]); 5] = [
    ("fio-randrw", &["nvme0n1"]),
    ("ext4-fsync", &["nvme0n1"]),
    ("ext4-virtio", &["vda"]),
    ("pipe-stream", &[]),
    ("two-devices", &["vda", "nvme0n1"]),
];

fn file(recording: &str, name: &str) -> PathBuf {
    corpus::path("block").join(recording).join(name)
}

fn iotape(recording: &str, args: &[&str]) -> Run {
    Run::new(iotape_path()).current_dir(file(recording, "")).args(args)
}

/// blkparse's text without the figures of its totals, and without the messages that the original drops.
fn events_and_layout(text: &[u8]) -> String {
    let lines = str::from_utf8(text).unwrap().split_inclusive('\n');
    let hide = |line: &str| match line.trim_start().starts_with(|c: char| c.is_ascii_digit()) {
        true => line.to_string(),
        false => line.replace(|c: char| c.is_ascii_digit() || c == ' ', ""),
    };
    lines.filter(|line| !line.contains(" m   N bfq")).map(hide).collect()
}

/// btt's tables without the median seeks.
fn tables(text: &[u8]) -> String {
    let tables = str::from_utf8(text).unwrap().split("# Per process").next().unwrap();
    let hide = |line: &str| match line.rsplit_once(" | ") {
        Some((figures, mode))
            if mode.contains('(')
                && figures.contains(" | ")
                && mode.starts_with(|c: char| c.is_ascii_digit()) =>
        {
            format!("{} {mode}", &figures[..figures.len() - 15])
        }
        _ => line.to_string(),
    };
    tables.split_inclusive('\n').map(hide).collect()
}

fn the_old_names_have_the_figures_that_the_originals_miss() {
    let blkparse =
        |recording, args: &[&str]| iotape(recording, &["blkparse"]).args(args).ok().stdout;
    let text = blkparse("fio-randrw", &["-s", "-q", "nvme0n1"]);
    assert_eq!(numbers(&text, "fio (201)", "Reads Completed:")[0], 2132.0);
    for input in ["vda", "ref/merged.bin"] {
        assert_eq!(
            blkparse("two-devices", &[input]).matches(" m   N bfq").count(),
            1529,
            "{input}"
        );
    }
    let text = iotape("fio-randrw", &["btt", "-i", "nvme0n1"]).ok().stdout;
    assert!(
        (310_000.0..316_000.0).contains(&numbers(&text, "D2D Seek", "(259,  0) |")[2]),
        "{text}"
    );
    let stream = file("pipe-stream", "stream.bin");
    let text = iotape("pipe-stream", &["blkiomon", "-I", "1", "-h", "-"]).stdin(stream).ok().stdout;
    assert!((31..=33).contains(&text.matches("\ntime: ").count()), "{text}");
}

fn blkparse_prints_the_references() {
    let format = r"%D|%c|%s|%T.%9t|%p|%a|%d|%S|%n|%N|%e|%C\n";
    for (recording, sets) in RECORDINGS {
        for (suffix, flags) in [("", &[][..]), ("-f", &["-q", "-f", format]), ("-s", &["-s"])] {
            let run = iotape(recording, &["blkparse"]).args(flags).args(sets);
            let run = if sets.is_empty() {
                run.arg("-").stdin(file(recording, "stream.bin"))
            } else {
                run
            };
            let name = file(recording, &format!("ref/blkparse{suffix}.txt"));
            let reference = std::fs::read(&name).unwrap();
            let [ours, theirs] =
                [run.ok().stdout_bytes, reference].map(|text| events_and_layout(&text));
            assert_same(ours.as_bytes(), theirs.as_bytes(), &name.to_string_lossy());
        }
    }
}

fn btt_prints_the_references() {
    // The original takes the virtio disk for device-mapper.
    for (recording, sets) in RECORDINGS.into_iter().filter(|(_, sets)| !sets.contains(&"vda")) {
        let reference = std::fs::read(file(recording, "ref/btt.txt")).unwrap();
        let own = sets.iter().filter(|_| sets.len() == 1).map(|set| format!("{set}.blktrace.0"));

        for input in own.chain(["ref/merged.bin".into()]) {
            let printed = iotape(recording, &["btt", "-i", &input]).ok().stdout_bytes;
            assert_same(
                tables(&printed).as_bytes(),
                tables(&reference).as_bytes(),
                &format!("{recording}/{input}"),
            );
        }
    }
}

fn blkiomon_prints_the_reference() {
    let run = |flag| {
        let run = iotape("pipe-stream", &["blkiomon", "-I", "3600", flag, "-"]);
        run.stdin(file("pipe-stream", "stream.bin")).ok().stdout_bytes
    };
    // Each starts with the time of the run.
    for (flag, name, skip) in [("-h", "ref/blkiomon.txt", 32), ("-b", "ref/blkiomon.bin", 8)] {
        let reference = std::fs::read(file("pipe-stream", name)).unwrap();
        assert_same(&run(flag)[skip..], &reference[skip..], name);
    }
}

fn stats(recording: &str, input: &str) -> Value {
    let finished = iotape(recording, &["stats", "--json", input]).ok();
    assert_eq!(finished.stderr, "");
    finished.json()
}

/// How much each of a disk's 17 counters rose between two copies of the kernel's `diskstats`.
pub fn rise(before: &Path, after: &Path, disk: &str) -> [u64; 17] {
    let [before, after] = [before, after].map(|path| {
        let text = std::fs::read_to_string(path).unwrap();
        let mut lines = text.lines().map(|line| Vec::from_iter(line.split_whitespace()));
        let words = lines.find(|words| words.contains(&disk)).unwrap();
        words.last_chunk::<17>().unwrap().map(|count| count.parse::<u64>().unwrap())
    });
    std::array::from_fn(|counter| after[counter].saturating_sub(before[counter]))
}

fn stats_agrees_with_diskstats() {
    // The readaheads before the first reading, and the empty flushes, which count as writes there.
    for (recording, input, disk, readaheads, empty_flushes) in [
        ("fio-randrw", "nvme0n1", "nvme0n1", 0, 0),
        ("ext4-fsync", "nvme0n1.blktrace.1", "nvme0n1", 3, 4),
        ("ext4-virtio", "vda", "vda", 0, 2),
        ("pipe-stream", "stream.bin", "nvme0n1", 0, 0),
        ("two-devices", "vda", "vda", 0, 0),
        ("two-devices", "nvme0n1", "nvme0n1", 0, 0),
    ] {
        let [before, after] =
            ["diskstats.before", "diskstats.after"].map(|name| file(recording, name));
        let (kernel, device) =
            (rise(&before, &after, disk), &stats(recording, input)["devices"][0]);
        for (key, expected) in [
            ("reads", kernel[0] + readaheads),
            ("bytes_read", (kernel[2] + 8 * readaheads) * 512),
            ("writes", kernel[4] - empty_flushes),
            ("bytes_written", kernel[6] * 512),
            ("merges", kernel[1] + kernel[5]),
            ("discards", kernel[11]),
            ("flushes", kernel[15]),
            ("unfinished", 0),
        ] {
            assert_eq!(device[key], expected, "{key} of {recording}/{input}");
        }
        let owners = device["processes"].as_array().unwrap();
        assert!(owners.iter().all(|owner| owner["pid"].as_u64() > Some(0)), "{owners:?}");
    }
}

fn stats_has_btts_times_where_nothing_is_merged() {
    let device = &stats("fio-randrw", "nvme0n1")["devices"][0];
    let btt = std::fs::read_to_string(file("fio-randrw", "ref/btt.txt")).unwrap();
    for (row, key) in [("Q2C ", "q2c_mean_s"), ("D2C ", "d2c_mean_s")] {
        let line = btt.lines().find(|line| line.starts_with(row)).unwrap();
        let mean = format!("{:.9}", device[key].as_f64().unwrap());
        assert_eq!(line.split_whitespace().nth(2).unwrap(), mean);
    }
}

fn other_peoples_traces_read_in_full() {
    for (input, reads, writes, flushes, unfinished) in [
        ("blktrace/nvme-one-cpu.blktrace.0", 963, 0, 0, 0),
        ("blktrace/sda", 0, 109, 0, 0),
        ("blktrace/loop-merged.bin", 1024, 0, 0, 0),
        ("blkparse/nvme-dmcrypt-flush.txt", 0, 119, 23, 0),
        ("blkparse/issue-only.txt", 0, 0, 0, 677),
    ] {
        let summary = Run::new(iotape_path()).current_dir(corpus::public().unwrap());
        let summary = summary.args(["stats", "--json", input]).ok().json();
        assert_eq!((&summary["unparsed"], &summary["lost"]), (&0.into(), &0.into()), "{input}");
        let [device] = &summary["devices"].as_array().unwrap()[..] else { panic!("{summary}") };
        let counts =
            ["reads", "writes", "flushes", "unfinished"].map(|key| device[key].as_u64().unwrap());
        assert_eq!(counts, [reads, writes, flushes, unfinished], "{input}");
    }
}
