//! The storage model, on programs whose times can be worked out by hand.

use crate::tape::{PAGE, Tape, assert_near, on, on_disk, predict, transfer};
use iotape_model::constants::*;
use iotape_model::{Call, Field, Sys, Text};
use iotape_testkit::{Case, case};

pub fn cases() -> Vec<Case> {
    vec![
        case!(an_overwrite_needs_a_flush_and_an_append_a_commit),
        case!(each_limit_is_named),
        case!(those_who_sync_at_once_share_commits),
        case!(only_what_is_still_there_is_written_back),
        case!(a_writer_is_throttled_once_memory_is_dirty),
        case!(readahead_overlaps_the_programs_work),
        case!(a_cold_scan_is_read_ahead_and_random_reads_are_not),
        case!(a_cache_keeps_a_scan_only_if_all_of_it_fits),
    ]
}

const DISK: &str = "latency=10ms,flush=3ms";

fn an_overwrite_needs_a_flush_and_an_append_a_commit() {
    let overwrites = Tape::default().open(3, "/db/wal", 0, 100).commits(3, 0..100).save();
    assert_near(&on_disk(&overwrites, DISK)["predicted_s"], 100.0 * 0.013);
    let appends = Tape::default().open(3, "/db/wal", 0, 0).commits(3, 0..100).save();
    for (scratch, settings, writes, flushes) in [
        (&appends, "fs=ext4", 3.0, 2.0),
        (&appends, "fua=yes", 3.0, 1.0),
        (&appends, "fs=xfs", 2.0, 2.0),
        (&overwrites, "fs=btrfs", 3.0, 2.0),
    ] {
        let row = on_disk(scratch, &format!("{DISK},{settings}"));
        assert_near(&row["predicted_s"], writes + 0.3 * flushes);
        assert_near(&row["traffic"][0]["flushes"], 100.0 * flushes);
    }
}

fn each_limit_is_named() {
    let mut tape = Tape::default();
    tape.open(3, "/db/data", O_DIRECT, 6400);
    (0..100).for_each(|at| _ = tape.think(1000).write(3, at * 64, 64).sync(3));
    let disks = ["iops=10", "throughput=5MiB/s", "latency=9ms", "flush=19ms", "latency=100us"];
    let flags = disks.map(|disk| format!("--disk {disk}")).join(" ");
    let result = predict(&tape.save(), &flags);
    assert_eq!(result["basis"], "calls");
    assert_near(&result["recorded_s"], 0.1);
    assert_eq!(result["simulated_s"], result["recorded_s"]);
    // After 5 s the journal commits the file's times, which takes two more operations.
    let expected =
        [("iops", 10.1), ("throughput", 4.95), ("latency", 1.0), ("flush", 2.0), ("cpu", 0.11)];
    for (at, (limit, seconds)) in expected.into_iter().enumerate() {
        let row = &result["disks"][at];
        assert_eq!((&row["disk"], &row["limit"]), (&disks[at].into(), &limit.into()));
        assert_near(&row["predicted_s"], seconds);
        let [low, high] = ["low", "high"].map(|end| row["range_s"][end].as_f64().unwrap());
        assert!(low < seconds && seconds < high, "{row}");
    }
}

fn those_who_sync_at_once_share_commits() {
    let mut tape = Tape::default();
    for process in 0..8 {
        tape.by(process).open(3, &format!("/db/{process}"), 0, 0).commits(3, 0..50);
    }
    let row = on_disk(&tape.save(), "latency=100us,flush=10ms");
    // Alone, each would need 50 commits of two flushes. One that just misses a commit takes the next.
    let flushes = row["traffic"][0]["flushes"].as_u64().unwrap();
    assert!((100..=204).contains(&flushes), "{row}");
}

fn only_what_is_still_there_is_written_back() {
    let mut tape = Tape::default();
    tape.open(3, "/db/kept", 0, 0).open(4, "/db/temporary", 0, 0);
    (0..5).for_each(|_| _ = tape.write(3, 0, 100).write(4, 0, 1000));
    tape.call(Call::new(Sys::Unlink).with_text(Text::Path, "/db/temporary").returning(0));
    let written = |tape: &mut Tape| {
        let row = on_disk(&tape.call(on(Sys::Fstat, 3)).save(), DISK);
        row["traffic"][0]["written_bytes"].as_i64().unwrap() / PAGE
    };
    // After 5 s the journal commits, and after 30 s the pages are old.
    assert_eq!(written(tape.think(4_000_000)), 0);
    assert_eq!(written(tape.think(20_000_000)), 10);
    assert!((100..120).contains(&written(tape.think(20_000_000))));
}

fn a_writer_is_throttled_once_memory_is_dirty() {
    let mut tape = Tape::default();
    tape.open(3, "/db/dump", 0, 0);
    (0..1000).for_each(|at| _ = tape.write(3, at * 256, 256));
    let scratch = tape.save();
    assert_eq!(on_disk(&scratch, "throughput=100MiB/s")["predicted_s"], 0.0);
    let row = on_disk(&scratch, "throughput=100MiB/s --memory 1000MiB");
    assert_eq!(row["limit"], "throughput");
    // 175 MiB may stay dirty, and 20 MiB are in flight.
    assert_near(&row["predicted_s"], 8.05);
}

fn readahead_overlaps_the_programs_work() {
    let mut tape = Tape::default();
    tape.open(3, "/db/table", 0, 3200).read(3, 0, 64);
    for page in 1..3200 {
        tape.think(100).read(3, page, if page % 32 == 0 && page < 3168 { 32 } else { 0 });
    }
    let scratch = tape.save();
    // A window of 32 pages lasts the program 3.2 ms.
    assert_near(&on_disk(&scratch, "latency=3ms")["predicted_s"], 0.323);
    assert_near(&on_disk(&scratch, "iops=100")["predicted_s"], 0.983);
    assert_eq!(on_disk(&scratch, "iops=100 --cache warm")["traffic"][0]["operations"], 0);
}

fn a_cold_scan_is_read_ahead_and_random_reads_are_not() {
    let operations = |step: i64, settings: &str| {
        let mut tape = Tape::default();
        tape.open(3, "/db/table", 0, 3200 * step);
        (0..3200).for_each(|at| _ = tape.read(3, at * step, 0));
        let row = on_disk(&tape.save(), &format!("{settings} --cache cold"));
        row["traffic"][0]["operations"].clone()
    };
    // Windows of 4, 8 and 16 pages come before the full ones.
    assert_eq!(operations(1, "iops=100"), 103);
    assert_eq!(operations(1, "iops=100,readahead=0"), 3200);
    assert_eq!(operations(50, "iops=100"), 3200);
}

fn a_cache_keeps_a_scan_only_if_all_of_it_fits() {
    let mut tape = Tape::default();
    tape.open(3, "/db/table", 0, 2560);
    for at in 0..160 {
        let fetched = if at < 40 { 64 * PAGE } else { 0 };
        tape.call(transfer(Sys::Pread64, 3, at % 40 * 64, 64).with(Field::Fetched, fetched));
    }
    let scratch = tape.save();
    for (memory, ratio) in [(5u64, 1.0), (11, 0.25)] {
        let result = predict(&scratch, &format!("--memory {memory}MiB --disk throughput=10MiB/s"));
        assert_eq!(result["memory"][0]["bytes"], memory << 20);
        assert_near(&result["memory"][0]["miss_ratio"], ratio);
        assert_near(&result["disks"][0]["traffic"][0]["read_bytes"], ratio * f64::from(40 << 20));
    }
}
