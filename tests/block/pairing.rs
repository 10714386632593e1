//! Events that are missing, repeated, out of order or without a length.

use crate::corpus::rise;
use crate::trace;
use fastrand::Rng;
use iotape_formats::Input;
use iotape_formats::blktrace::{Record, RecordReader, action, category};
use iotape_model::{BlockOp, BlockRequest, EventKind, Nanos, Operation};
use iotape_resolve::Resolver;
use iotape_testkit::{Case, Scratch, case};
use serde_json::{Value, json};
use std::collections::HashMap;
use std::fmt::Write;
use std::sync::Arc;

pub fn cases() -> Vec<Case> {
    vec![
        case!(a_lost_completion_shifts_no_other_request_and_every_view_says_so),
        case!(a_lost_flush_shifts_no_other_flush),
        case!(a_write_that_needs_a_flush_ends_after_it),
        case!(completions_without_a_length_complete_their_pieces),
        case!(merged_pieces_that_were_never_issued_are_one_request),
        case!(text_whose_cpus_follow_one_another_is_sorted_whatever_its_size),
        case!(repeated_lines_count_once),
        case!(sound_recordings_agree_with_diskstats_and_give_no_notice),
        case!(a_missing_cpu_leaves_the_latency_and_the_depth_as_they_were),
        case!(intact_requests_keep_their_latencies_among_damaged_ones),
    ]
}

/// The first device's figures, and the warnings.
pub fn stats(scratch: &Scratch, input: &str) -> (Value, String) {
    let finished = scratch.iotape(["stats", "--json", input]).ok();
    (finished.json()["devices"][0].clone(), finished.stderr)
}

pub fn stats_of(name: &str) -> (Value, String) {
    stats(&Scratch::new(), trace(name).to_str().unwrap())
}

#[track_caller]
pub fn assert_figures(device: &Value, expected: Value) {
    for (key, expected) in expected.as_object().unwrap() {
        let found = device.pointer(&format!("/{key}")).and_then(Value::as_f64);
        let is_close = found.is_some_and(|it| (it - expected.as_f64().unwrap()).abs() < 1e-9);
        assert!(is_close, "{key} is {found:?}, and should be {expected}");
    }
}

fn a_lost_completion_shifts_no_other_request_and_every_view_says_so() {
    let (device, _) = stats_of("lost-completion.txt");
    let figures = json!({"reads": 3, "unfinished": 1, "d2c_mean_s": 0.002, "depth/max": 1});
    assert_figures(&device, figures);
    let scratch = Scratch::new();
    std::fs::copy(trace("lost-completion.txt"), scratch.join("t")).unwrap();
    let notice = "device 8,16: the trace lacks the completion of 1 request";
    for view in ["stats t", "latency t", "compare t t", "report t -o t.html"] {
        let stderr = scratch.iotape(view.split(' ')).ok().stderr;
        assert!(stderr.contains(notice), "{view}: {stderr}");
    }
}

fn a_lost_flush_shifts_no_other_flush() {
    let scratch = Scratch::new();
    // The first flush lacks its completion, and then everything but its queueing.
    for kept in [2, 1] {
        let mut text = String::new();
        for second in 0..4 {
            let steps =
                ["000 7 Q FWS [a]", "001 8 D FN [k]", "003 0 C FN 0 [0]", "003 0 C WS 0 [0]"];
            for step in &steps[..if second == 0 { kept } else { 4 }] {
                writeln!(text, "8,0 0 0 {second}0.{step}").unwrap();
            }
        }
        scratch.write("t", text);
        let (device, warnings) = stats(&scratch, "t");
        let times = json!({"ops/0/d2c_s/max": 0.002, "ops/0/q2c_s/max": 0.003});
        assert_figures(&device, times);
        assert_figures(&device, json!({"flushes": 3, "unfinished": 1}));
        assert!(warnings.contains("lacks the completion of 1 request"), "{warnings}");
    }
}

fn a_write_that_needs_a_flush_ends_after_it() {
    let (device, warnings) = stats_of("flush-after-write.txt");
    assert_figures(&device, json!({"writes": 1, "flushes": 1, "q2c_mean_s": 0.010212}));
    assert_figures(&device, json!({"d2c_mean_s": 0.0002}));
    assert_eq!(warnings, "");
}

fn completions_without_a_length_complete_their_pieces() {
    let (device, _) = stats_of("md-completion-no-length.txt");
    let figures =
        json!({"writes": 2, "bytes_written": 1_048_576, "q2c_mean_s": 0.004, "unfinished": 0});
    assert_figures(&device, figures);
    let scratch = Scratch::new();
    scratch.write("t", "9,0 0 1 0.001 7 Q R 64 + 8 [a]\n9,0 0 2 0.004 0 C N 64 [0]\n");
    assert_figures(&stats(&scratch, "t").0, json!({"bytes_read": 4096, "q2c_mean_s": 0.003}));
}

fn merged_pieces_that_were_never_issued_are_one_request() {
    assert_figures(&stats_of("merged-never-issued.txt").0, json!({"unfinished": 1, "merges": 2}));
}

fn text_whose_cpus_follow_one_another_is_sorted_whatever_its_size() {
    let figures = |writes: u64| json!({"writes": writes, "unfinished": 0, "q2c_mean_s": 0.004});
    assert_figures(&stats_of("blkparse-out-of-order.txt").0, figures(2));
    let scratch = Scratch::new();
    // The first is longer than the window in time, and the second in events.
    for (writes, input) in [(2000, "- < <(cat t)"), (70_000, "t")] {
        let mut text = String::new();
        for (cpu, action, delay, last) in [(0, 'C', 4, "0"), (1, 'Q', 0, "app")] {
            for number in 1..=writes {
                let (time, sector) = (number * 10 + delay, number % 50 * 8);
                let time = format!("{}.{:03}", time / 1000, time % 1000);
                writeln!(text, "9,2 {cpu} {number} {time} 7 {action} ZA {sector} + 8 [{last}]")
                    .unwrap();
            }
        }
        scratch.write("t", text);
        let script = format!("bash -c '$IOTAPE stats --json {input}'");
        let finished = scratch.shell(&script).ok();
        assert_figures(&finished.json()["devices"][0], figures(writes));
        assert_eq!(finished.stderr, "");
    }
}

fn repeated_lines_count_once() {
    let (device, warnings) = stats_of("blkparse-repeated-lines.txt");
    assert_figures(&device, json!({"writes": 1, "unfinished": 0}));
    assert!(warnings.contains("left out 4 repeated events"), "{warnings}");
}

fn sound_recordings_agree_with_diskstats_and_give_no_notice() {
    for (name, disk) in [
        ("ext4-virtio", "vda"),
        ("hot-sector", "nvme0n1"),
        ("flushes", "nvme0n1"),
        ("twins", "nullb0"),
        ("zoned", "nullb0"),
    ] {
        let [before, after] = ["before", "after"].map(|when| trace(&format!("{name}.{when}")));
        let (kernel, (device, warnings)) =
            (rise(&before, &after, disk), stats_of(&format!("{name}.bin.zst")));
        let figures = json!({
            "reads": kernel[0], "bytes_written": kernel[6] * 512, "flushes": kernel[15], "unfinished": 0,
        });
        assert_figures(&device, figures);
        assert_eq!(warnings, "", "{name}");
        let requests = resolve(&records(name), true);
        assert!(requests.iter().all(|request| request.issued.is_some()), "{name}");
    }
}

fn records(name: &str) -> Vec<Record> {
    let input = Input::open(&trace(&format!("{name}.bin.zst")), &Arc::default()).unwrap();
    let mut reader = RecordReader::new(input);
    let all = std::iter::from_fn(|| reader.read().unwrap());
    all.filter(|record| !record.is(category::NOTE) && record.code != action::REMAP).collect()
}

/// The requests of a stream of `records`. Unless `told`, gaps in their numbering are not passed on,
/// as they are not in text or when a CPU's file is missing.
fn resolve(records: &[Record], told: bool) -> Vec<BlockRequest> {
    let mut bytes = Vec::new();
    // Times count from the first event, so that one is always the same.
    Record { code: action::PLUG, cpu: 99, ..Record::default() }.encode(&mut bytes);
    records.iter().for_each(|record| record.encode(&mut bytes));
    let input = Input::stream("test", std::io::Cursor::new(bytes)).unwrap();
    let mut source = iotape_formats::from_input(input).unwrap().source;
    let (mut resolver, mut requests) = (Resolver::new(source.header()), Vec::new());
    let mut sink = |operation: &Operation| {
        if let Operation::Request(request) = operation {
            requests.push((*request).clone());
        }
    };
    while let Some(event) = source.next_event().unwrap() {
        if told || !matches!(event.kind, EventKind::Lost(_)) {
            resolver.push(event, &mut sink);
        }
    }
    resolver.finish(&mut sink);
    requests
}

fn a_missing_cpu_leaves_the_latency_and_the_depth_as_they_were() {
    // 20,000 reads of 2 ms at depth 4, on 5,000 sectors. A third complete on the missing CPU.
    let (mut random, mut records) = (Rng::with_seed(1), Vec::new());
    for number in 0..20_000u64 {
        let (time, sector) = (number * 500_001 + 1, (number * 7919 % 5000) * 8);
        let read = Record { sector, bytes: 4096, categories: category::READ, ..Record::default() };
        records.push(Record { time, code: action::QUEUE, ..read.clone() });
        records.push(Record { time: time + 1000, code: action::ISSUE, ..read.clone() });
        if random.u32(..3) > 0 {
            records.push(Record { time: time + 2_001_000, code: action::COMPLETE, ..read });
        }
    }
    let requests = resolve(&records, false);
    for request in requests.iter().filter(|request| request.completed.is_some()) {
        assert_eq!(request.completed.unwrap() - request.start(), Nanos(2_001_000));
    }
    let depths: u32 = requests.iter().map(|request| request.depth.unwrap()).sum();
    assert!((3.5..6.0).contains(&(f64::from(depths) / 20_000.0)), "{depths}");
}

/// Whether `record` may be one of the request's own events.
fn is_own(request: &BlockRequest, record: &Record) -> bool {
    let during = (request.start()..=request.completed.unwrap()).contains(&Nanos(record.time));
    let sectors = |first: u64, bytes: u64| first..first + (bytes / 512).max(1);
    let [ours, its] = [
        sectors(request.sector.0, request.bytes),
        sectors(record.sector.min(1 << 60), record.bytes.into()),
    ];
    let is_plug = matches!(record.code, action::PLUG | action::UNPLUG | action::UNPLUG_TIMER);
    if request.op == BlockOp::Flush {
        // A write that waits for it is known by its sector.
        let is_waiter = request.parts.iter().any(|part| {
            part.time == Nanos(record.time) || record.sector > 0 && part.sector.0 == record.sector
        });
        return is_waiter || during && !is_plug && record.is(category::FLUSH);
    }
    during && !is_plug && ours.start < its.end && its.start < ours.end
}

fn intact_requests_keep_their_latencies_among_damaged_ones() {
    let times = |request: &BlockRequest| (request.queued(), request.issued, request.completed);
    let (mut checked, mut wrong) = (0, Vec::new());
    for name in ["ext4-nvme", "ext4-virtio", "random", "hot-sector"] {
        let sound = records(name);
        let expected = resolve(&sound, false);
        for seed in 0..12 {
            let mut random = Rng::with_seed(seed);
            let (mut damaged, mut changed) = (Vec::new(), Vec::<Record>::new());
            for record in &sound {
                let is_data_completion = record.code == action::COMPLETE && record.bytes > 0;
                // Without one request's completion and the next one's issue, the two are one.
                let mut losses = changed.iter().rev().filter(|it| it.code == action::COMPLETE);
                let is_needed = record.code == action::ISSUE
                    && losses.any(|lost| record.time - lost.time < 2_000_000);
                match random.u32(..100) {
                    _ if is_needed => damaged.push(record.clone()),
                    0 | 1 => changed.push(record.clone()),
                    2 => damaged.extend([record.clone(), record.clone()]),
                    3 if is_data_completion => {
                        changed.push(record.clone());
                        damaged.push(Record { bytes: 0, ..record.clone() });
                    }
                    _ => damaged.push(record.clone()),
                }
            }
            for _ in 0..damaged.len() / 20 {
                let places = [0; 2].map(|_| random.usize(..damaged.len()));
                damaged.swap(places[0], places[1]);
            }
            let found = resolve(&damaged, seed % 2 == 0);
            let found: HashMap<_, _> =
                found.iter().map(|it| ((it.op, it.sector, it.left_device()), times(it))).collect();
            for request in expected.iter().filter(|request| request.completed.is_some()) {
                if changed.iter().any(|record| is_own(request, record)) {
                    continue;
                }
                checked += 1;
                let its = found.get(&(request.op, request.sector, request.left_device()));
                if its != Some(&times(request)) {
                    wrong.push(format!(
                        "{name}, seed {seed}: {:?} {} {:?} is {its:?}",
                        request.op,
                        request.sector,
                        times(request)
                    ));
                }
            }
        }
    }
    assert!(checked > 10_000, "{checked}");
    assert!(wrong.is_empty(), "{} of {checked}:\n{}", wrong.len(), wrong.join("\n"));
}
