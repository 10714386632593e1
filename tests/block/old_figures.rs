//! The figures that the original blkparse, btt and blkiomon get wrong.

use crate::corpus::rise;
use crate::trace;
use iotape_formats::blktrace::{Record, action, category, note};
use iotape_testkit::{Case, Scratch, case};

pub fn cases() -> Vec<Case> {
    vec![
        case!(blkparses_totals_agree_with_diskstats),
        case!(blkparse_counts_the_bytes_of_completions_without_a_length),
        case!(blkparse_credits_a_completion_to_the_process_that_queued_it),
        case!(blkparse_prints_messages_that_name_a_cgroup),
        case!(btt_gives_the_median_seek),
        case!(btt_tells_a_virtio_disk_from_device_mapper),
        case!(btt_times_a_piece_that_was_split),
        case!(btts_iostat_has_the_queues_length_and_a_true_total),
        case!(blkiomon_counts_no_flush_as_a_read),
        case!(blkiomon_follows_the_traces_times_and_has_the_throughput_of_a_large_request),
    ]
}

fn run(tool: &str, name: &str) -> String {
    Scratch::new().iotape(tool.split(' ')).arg(trace(name)).ok().stdout
}

/// What a tool prints for these lines of blkparse's text, which are in the file `t`.
fn run_on(script: &str, lines: &[&str]) -> String {
    let scratch = Scratch::new();
    scratch.write("t", lines.join("\n") + "\n");
    scratch.shell(&format!("$IOTAPE {script}")).ok().stdout
}

/// The numbers in the first line that has `label`, of those after `heading`.
#[track_caller]
pub fn numbers(text: &str, heading: &str, label: &str) -> Vec<f64> {
    let line = text.split_once(heading).and_then(|(_, rest)| rest.split_once(label));
    let line = line.unwrap_or_else(|| panic!("no {heading} {label} in {text}")).1.lines().next();
    let words = line.unwrap().split(|c: char| !c.is_ascii_digit() && !".-".contains(c));
    words.filter_map(|word| word.parse().ok()).collect()
}

fn blkparses_totals_agree_with_diskstats() {
    // The readaheads before the first reading, and the empty flushes, which count as writes there.
    for (name, disk, readaheads, empty_flushes) in [
        ("ext4-nvme", "nvme0n1", 3, 4),
        ("ext4-virtio", "vda", 0, 2),
        ("hot-sector", "nvme0n1", 0, 118),
    ] {
        let [before, after] = ["before", "after"].map(|when| trace(&format!("{name}.{when}")));
        let kernel = rise(&before, &after, disk);
        let expected = [
            kernel[0] + readaheads,
            kernel[2] / 2 + 4 * readaheads,
            kernel[4] - empty_flushes,
            kernel[6] / 2,
        ];
        let text = run("blkparse", &format!("{name}.bin.zst"));
        for row in ["Reads Completed:", "Read Dispatches:"] {
            assert_eq!(numbers(&text, "Total (", row), expected.map(|it| it as f64), "{name}");
        }
    }
}

fn blkparse_counts_the_bytes_of_completions_without_a_length() {
    let text = run("blkparse", "md-completion-no-length.txt");
    assert_eq!(numbers(&text, "Total (", "Reads Completed:"), [0.0, 0.0, 2.0, 1024.0]);
}

fn blkparse_credits_a_completion_to_the_process_that_queued_it() {
    let lines = [
        "8,0 0 1 0.1 7 Q R 8 + 8 [b]",
        "8,0 0 2 0.2 7 D R 8 + 8 [b]",
        "8,0 0 3 0.3 9 Q W 80 + 2 [a]",
        "8,0 0 4 0.4 9 C R 8 + 8 [0]",
    ];
    let text = run_on("blkparse -q -s t", &lines);
    assert_eq!(numbers(&text, "b (7)", "Reads Completed:"), [1.0, 4.0, 0.0, 0.0]);
    assert_eq!(numbers(&text, "a (9)", "Reads Completed:"), [0.0; 4]);
    for (key, is_b_first) in [("Q", true), ("W", false), ("q", false), ("c", true)] {
        let text = run_on(&format!("blkparse -q -s -S {key} t"), &lines);
        assert_eq!(text.find("b (7)") < text.find("a (9)"), is_b_first, "{key}");
    }
}

fn blkparse_prints_messages_that_name_a_cgroup() {
    let (scratch, mut bytes) = (Scratch::new(), Vec::new());
    let (categories, payload) = (category::NOTE, b"bfq idle"[..].into());
    let message =
        Record { code: note::MESSAGE, categories, cgroup: Some(1), payload, ..Record::default() };
    Record { time: 5, ..message.clone() }.encode(&mut bytes);
    Record { time: 10, code: action::PLUG, categories: category::QUEUE, ..Record::default() }
        .encode(&mut bytes);
    Record { time: 15, ..message }.encode(&mut bytes);
    scratch.write("a.blktrace.0", &bytes);
    scratch.write("stream", &bytes);
    for input in ["a", "stream"] {
        let text = scratch.iotape(["blkparse", "-q", input]).ok().stdout;
        assert_eq!(text.matches(" m   N bfq idle\n").count(), 2, "{text}");
        assert!(
            text.contains("0.000000000     0  P") && text.contains("0.000000005     0  m"),
            "{text}"
        );
    }
}

fn btt_gives_the_median_seek() {
    let starts =
        [100, 208, 1216, 1234, 51_242].map(|sector| format!("8,0 0 0 0.1 7 Q R {sector} + 8 [a]"));
    let text = run_on("btt -i t", &starts.each_ref().map(String::as_str));
    assert_eq!(numbers(&text, "Q2Q Seek", "(  8,  0) |")[..3], [5.0, 10_242.0, 100.0]);
}

fn btt_tells_a_virtio_disk_from_device_mapper() {
    let text = run("btt -i", "ext4-virtio.bin.zst");
    assert!(!text.contains("Q2Cdm") && !text.contains("Q2Qdm"), "{text}");
    assert_eq!(numbers(&text, "All Devices", "\nQ2C ")[3], 1129.0);
    assert_eq!(numbers(&text, "Device Overhead", "(254,  0) |").len(), 5);
    let text =
        run_on("btt -i t", &["254,0 0 1 0.1 7 Q R 8 + 8 [a]", "254,0 0 2 0.3 0 C R 8 + 8 [0]"]);
    assert_eq!(numbers(&text, "All Devices", "\nQ2Cdm "), [0.2, 0.2, 0.2, 1.0]);
}

fn btt_times_a_piece_that_was_split() {
    let lines = [
        "8,0 0 1 0.1 7 Q R 8 + 16 [a]",
        "8,0 0 2 0.2 7 D R 8 + 8 [a]",
        "8,0 0 3 0.3 7 D R 16 + 8 [a]",
        "8,0 0 4 0.4 0 C R 16 + 8 [0]",
        "8,0 0 5 0.5 0 C R 8 + 8 [0]",
    ];
    let text = run_on("btt -i t", &lines);
    assert_eq!(numbers(&text, "All Devices", "\nQ2C "), [0.4, 0.4, 0.4, 1.0]);
    assert_eq!(numbers(&text, "All Devices", "\nD2C "), [0.3, 0.3, 0.3, 1.0]);
}

fn btts_iostat_has_the_queues_length_and_a_true_total() {
    // For half a second one device has a write of three pieces, and then the other has a read.
    let lines = [
        "8,0 0 1 0.0 7 Q W 8 + 8 [a]",
        "8,0 0 2 0.0 7 G W 8 + 8 [a]",
        "8,0 0 3 0.0 7 Q W 16 + 8 [a]",
        "8,0 0 4 0.0 7 M W 16 + 8 [a]",
        "8,0 0 5 0.0 7 Q W 24 + 8 [a]",
        "8,0 0 6 0.0 7 M W 24 + 8 [a]",
        "8,0 0 7 0.0 7 D W 8 + 24 [a]",
        "8,0 0 8 0.5 0 C W 8 + 24 [0]",
        "8,16 0 1 0.5 7 Q R 8 + 8 [a]",
        "8,16 0 2 0.5 7 D R 8 + 8 [a]",
        "8,16 0 3 1.0 7 D R 80 + 8 [a]",
    ];
    let text = run_on("btt -i t -S 9 -I rows > /dev/null; cat rows", &lines);
    let [first, second, total] =
        ["(  8,  0)", "(  8, 16)", "\nTOTAL"].map(|row| numbers(&text, "Stamp", row));
    assert_eq!((first[9], first[12], second[12]), (0.5, 50.0, 50.0), "{text}");
    assert_eq!(total[..8], [0.0, 2.0, 2.0, 1.0, 16.0, 24.0, 8.0, 12.0]);
}

fn blkiomon_counts_no_flush_as_a_read() {
    let scratch = Scratch::new();
    let run =
        scratch.iotape(["blkiomon", "-I", "100", "-h", "-"]).stdin(trace("ext4-virtio.bin.zst"));
    let text = run.ok().stdout;
    let reads = numbers(&text, "time:", "d2c read (usec):");
    assert_eq!((reads[0], reads[5].round()), (2.0, 1068.0));
    assert_eq!(numbers(&text, "time:", "d2c write (usec):")[0], 372.0);
}

fn blkiomon_follows_the_traces_times_and_has_the_throughput_of_a_large_request() {
    let lines = (0..32).flat_map(|second| {
        [
            format!("8,0 0 0 {second}.1 7 D R 8 + 16384 [a]"),
            format!("8,0 0 0 {second}.108 0 C R 8 + 16384 [0]"),
        ]
    });
    let lines: Vec<String> = lines.collect();
    let lines: Vec<&str> = lines.iter().map(String::as_str).collect();
    let text = run_on("blkparse -O -d stream t; $IOTAPE blkiomon -I 1 -h - < stream", &lines);
    assert_eq!(text.matches("\ntime: ").count(), 32);
    assert_eq!(numbers(&text, "time:", "throughput read (bytes/msec):")[..2], [1.0, 1_048_576.0]);
}
