//! `replay --onto`.

use crate::witness::{JOB, record, requests_on_tape};
use iotape_testkit::delay_fs::{Cache, DelayFs, Delays};
use iotape_testkit::loop_device::LoopDevice;
use iotape_testkit::{Case, Guest, Scratch, case, corpus};
use std::fs;
use std::time::Duration;

pub fn cases() -> Vec<Case> {
    vec![
        case!(
            a_replay_recorded_in_turn_has_the_same_requests,
            Bpf,
            Program("fio"),
            Program("blkparse")
        ),
        case!(without_leave_to_write_the_image_is_unchanged),
        case!(writes_flushes_and_discards_reach_the_image),
        case!(a_smaller_target_never_grows),
        case!(a_replay_without_its_writes_has_no_ratio),
        case!(what_is_read_of_an_image_reaches_its_device, Root, Program("mkfs.ext4")),
        case!(each_written_sector_is_new_and_rules_apply),
        case!(the_timing_modes_keep_the_gaps_or_drop_them),
        case!(the_recorded_depth_is_kept, Bpf, File("/dev/fuse")),
        case!(recordings_of_real_disks_replay_whole),
        case!(it_works_where_io_uring_is_off, Qemu),
        case!(through_linux_aio, InGuest),
    ]
}

/// blkparse's text for requests given as start in milliseconds, kind, sector and sectors. Each is
/// done after `lasting` milliseconds.
pub fn trace(scratch: &Scratch, requests: &[(u64, &str, u64, u64)], lasting: u64) -> &'static str {
    let mut events = Vec::new();
    for &(start, kind, sector, sectors) in requests {
        let place = if sectors == 0 { String::new() } else { format!("{sector} + {sectors} ") };
        let steps = [
            (start, "Q", "job"),
            (start, "G", "job"),
            (start, "D", "job"),
            (start + lasting, "C", "0"),
        ];
        let steps = steps.into_iter().skip(if sectors == 0 { 2 } else { 0 });
        events.extend(
            steps.map(|(time, action, last)| (time, format!("{action} {kind} {place}[{last}]"))),
        );
    }
    events.sort_by_key(|event| event.0);
    let line = |(index, (time, rest)): (usize, &(u64, String))| {
        format!("8,0 0 {} {}.{:03}000000 7 {rest}\n", index + 1, time / 1000, time % 1000)
    };
    scratch.write("trace.txt", events.iter().enumerate().map(line).collect::<String>());
    "trace.txt"
}

pub const MIXED: &[(u64, &str, u64, u64)] =
    &[(0, "R", 0, 8), (2, "WS", 8, 16), (4, "FN", 0, 0), (6, "D", 1024, 1024), (8, "WFS", 64, 8)];

fn a_replay_recorded_in_turn_has_the_same_requests() {
    let scratch = Scratch::new();
    let (first, second) =
        (LoopDevice::new(&scratch, "first.img", 16), LoopDevice::new(&scratch, "second.img", 16));
    // Whether neighbours merge depends on timing, which a replay does not repeat.
    fs::write(format!("/sys/block/{}/queue/nomerges", second.name()), "2").unwrap();
    record(
        &scratch,
        &first.path,
        "job.iot",
        &format!("{JOB}; blkdiscard -f -o 1M -l 1M $D 2>/dev/null"),
    );
    for (events, action) in [("queue", "Q"), ("issue", "D")] {
        let replay = format!(
            "$IOTAPE replay job.iot --onto $D --allow-writes --destroy --timing asap --events {events}"
        );
        record(&scratch, &second.path, "again.iot", &replay);
        assert_eq!(
            requests_on_tape(&scratch, "again.iot", "Q"),
            requests_on_tape(&scratch, "job.iot", action)
        );
    }
    fs::write(format!("/sys/block/{}/queue/nomerges", second.name()), "0").unwrap();
}

fn without_leave_to_write_the_image_is_unchanged() {
    let scratch = Scratch::new();
    let image = scratch.write("disk.img", vec![7; 1 << 20]);
    let finished =
        scratch.iotape(["replay", trace(&scratch, MIXED, 1), "--onto", "disk.img", "--json"]).ok();
    let report = finished.json();
    assert_eq!(
        (&report["calls"], &report["replayed"], &report["skipped"]["device-write"]),
        (&5.into(), &2.into(), &3.into())
    );
    assert!(finished.stderr.contains("--allow-writes"));
    assert!(fs::read(image).unwrap() == vec![7; 1 << 20]);
}

fn writes_flushes_and_discards_reach_the_image() {
    let scratch = Scratch::new();
    check_mixed_replay(&scratch, "disk.img");
}

fn check_mixed_replay(scratch: &Scratch, image: &str) {
    let path = scratch.write(image, vec![7; 1 << 20]);
    let report = scratch
        .iotape(["replay", trace(scratch, MIXED, 1), "--onto", image, "--allow-writes", "--json"])
        .arg("--destroy")
        .ok()
        .json();
    assert_eq!(
        (&report["replayed"], &report["bytes_read"], &report["bytes_written"]),
        (&5.into(), &4096.into(), &12288.into())
    );
    let content = fs::read(path).unwrap();
    let changed = (0..1024).filter(|sector| content[sector * 512..][..512] != [7; 512]);
    assert!(changed.eq((8..24).chain(64..72)));
    assert!(content[1 << 19..].iter().all(|&byte| byte == 0));
}

fn a_replay_without_its_writes_has_no_ratio() {
    let scratch = Scratch::new();
    scratch.write("disk.img", vec![7; 1 << 20]);
    let replay = || scratch.iotape(["replay", trace(&scratch, MIXED, 1), "--onto", "disk.img"]);
    let text = replay().ok().stdout;
    assert!(text.lines().next().unwrap().ends_with("3 of 5 requests were left out"), "{text}");
    assert!(replay().arg("--json").ok().json()["ratio"].is_null());
    let whole = replay().args(["--json", "--allow-writes", "--destroy"]).ok().json();
    assert!(whole["ratio"].is_f64() && whole["load"]["same"] == true, "{whole:#}");
}

fn what_is_read_of_an_image_reaches_its_device() {
    let scratch = Scratch::new();
    let mut device = LoopDevice::new(&scratch, "under.img", 32);
    let image = device.mount_ext4().join("disk.img");
    let reads = Vec::from_iter((0..100).map(|turn| (turn, "R", turn * 37 % 100 * 64, 8)));
    let trace = trace(&scratch, &reads, 1);
    let sectors_read = || {
        let counters = fs::read_to_string(format!("/sys/block/{}/stat", device.name())).unwrap();
        counters.split_whitespace().nth(2).unwrap().parse::<u64>().unwrap()
    };
    for make in ["fallocate -l 4M", "truncate -s 4M"] {
        // Reading it leaves zeros in the page cache, which hide an unwritten extent from `lseek`.
        scratch.shell(&format!("rm -f {0}; {make} {0}; cat {0} > /dev/null", image.display())).ok();
        let replay = || scratch.iotape(["replay", trace, "--timing", "asap", "--onto"]).arg(&image);
        let text = replay().ok().stdout;
        let first = text.lines().next().unwrap();
        assert!(first.contains("no ratio") && first.contains("--allow-writes fills"), "{text}");
        for flags in [&["--json", "--allow-writes"][..], &["--json"]] {
            let before = sectors_read();
            assert!(replay().args(flags).ok().json()["ratio"].is_f64());
            assert!(sectors_read() - before >= 800);
        }
    }
}

fn each_written_sector_is_new_and_rules_apply() {
    let scratch = Scratch::new();
    let image = scratch.write("disk.img", vec![0; 4 << 20]);
    let writes = Vec::from_iter((0..64).map(|turn| (turn / 8, "W", turn * 128, 128)));
    let replay = |rule| {
        let flags = ["--onto", "disk.img", "--allow-writes", "--alert", rule];
        scratch.iotape(["replay", trace(&scratch, &writes, 1)]).args(flags)
    };
    assert!(replay("write count > 64").ok().stdout.contains("passed"));
    assert!(replay("write p99 > 1ns").exits(1).stdout.contains("over 64 calls"));
    let content = fs::read(image).unwrap();
    let sectors = std::collections::HashSet::<&[u8]>::from_iter(content.chunks(512));
    assert_eq!(sectors.len(), 8192);
}

fn a_smaller_target_never_grows() {
    let scratch = Scratch::new();
    let trace = trace(&scratch, &[(0, "W", 2048 + 8, 8), (1, "W", 8192 - 8, 8)], 1);
    for (fit, word, first) in [("wrap", "wrapped", 4096), ("scale", "scaled", 1 << 18)] {
        let image = scratch.write("disk.img", vec![0; 1 << 20]);
        let finished = scratch
            .iotape(["replay", trace, "--onto", "disk.img", "--allow-writes", "--fit", fit])
            .ok();
        assert!(
            finished.stderr.contains(&format!("2 requests were {word}")),
            "{}",
            finished.stderr
        );
        let content = fs::read(image).unwrap();
        assert_eq!(content.len(), 1 << 20);
        assert_eq!(content.chunks(4096).position(|page| page != [0; 4096]), Some(first / 4096));
    }
}

/// The bounds are those that no load on the machine can break: a wait is never short, and one that
/// is dropped would have taken an hour.
fn the_timing_modes_keep_the_gaps_or_drop_them() {
    let scratch = Scratch::new();
    scratch.write("disk.img", vec![7; 1 << 20]);
    let elapsed = |requests: &[_], lasting, timing| {
        let replay = [
            "replay",
            trace(&scratch, requests, lasting),
            "--onto",
            "disk.img",
            "--json",
            "--timing",
            timing,
        ];
        scratch.iotape(replay).ok().json()["elapsed_s"].as_f64().unwrap()
    };
    const HOUR: u64 = 3_600_000;
    assert!(elapsed(&[(0, "R", 0, 8), (300, "R", 16, 8)], 299, "exact") >= 0.3);
    assert!(elapsed(&[(0, "R", 0, 8), (HOUR + 200, "R", 16, 8)], HOUR, "diff") >= 0.2);
    assert!(elapsed(&[(0, "R", 0, 8), (HOUR, "R", 16, 8)], 1, "asap") < 300.0);
}

fn the_recorded_depth_is_kept() {
    let scratch = Scratch::new();
    // On a fast device, each read could end before the next is queued.
    let delays = Delays { read: Duration::from_millis(20), ..Delays::default() };
    let _slow =
        DelayFs::mount(&scratch.join("backing"), &scratch.join("slow"), Cache::Reads, delays);
    let disk = LoopDevice::new(&scratch, "slow/disk.img", 16);
    let requests: Vec<_> = (0..60).map(|index| (index, "R", index * 64, 8)).collect();
    let trace = trace(&scratch, &requests, 3);
    record(
        &scratch,
        &disk.path,
        "again.iot",
        &format!("$IOTAPE replay {trace} --onto $D --timing asap"),
    );
    let (mut depth, mut deepest) = (0, 0);
    for line in scratch.iotape(["print", "again.iot"]).ok().stdout.lines() {
        depth +=
            i32::from(line.contains(" queue: read")) - i32::from(line.contains(" complete: read"));
        deepest = deepest.max(depth);
    }
    assert_eq!(deepest, 3);
}

fn recordings_of_real_disks_replay_whole() {
    let scratch = Scratch::new();
    for (name, events) in [
        ("ext4-fsync/nvme0n1", "queue"),
        ("ext4-fsync/nvme0n1", "issue"),
        ("two-devices/ref/merged.bin", "queue"),
    ] {
        scratch.write("disk.img", vec![0; 8 << 20]);
        let trace = corpus::path("block").join(name);
        let flags = [
            "--onto",
            "disk.img",
            "--allow-writes",
            "--timing",
            "asap",
            "--json",
            "--events",
            events,
        ];
        let report = scratch.iotape(["replay"]).arg(&trace).args(flags).ok().json();
        let stats = scratch.iotape(["stats", "--json"]).arg(&trace).ok().json();
        for key in ["bytes_read", "bytes_written"] {
            let devices = stats["devices"].as_array().unwrap().iter();
            assert_eq!(
                report[key],
                devices.map(|device| device[key].as_u64().unwrap()).sum::<u64>(),
                "{name} {key}"
            );
        }
    }
}

fn it_works_where_io_uring_is_off() {
    Guest(&["--kernel", "6.12", "--append", "sysctl.kernel.io_uring_disabled=2"])
        .run_cases("::through_linux_aio");
}

fn through_linux_aio() {
    assert_eq!(fs::read_to_string("/proc/sys/kernel/io_uring_disabled").unwrap(), "2\n");
    check_mixed_replay(&Scratch::new(), "disk.img");
}
