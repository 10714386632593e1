//! What `predict` refuses, and what it must survive.

use crate::tape::{Tape, assert_near, on, on_disk};
use iotape_model::constants::*;
use iotape_model::{Call, Field, Sys, Text};
use iotape_testkit::{Case, Scratch, case, corpus};

pub fn cases() -> Vec<Case> {
    vec![
        case!(a_bad_spec_is_shown_with_its_bad_word),
        case!(a_disks_file_may_be_saved_by_any_editor),
        case!(a_trace_without_durations_is_refused_with_the_cure),
        case!(strace_text_gets_a_rough_prediction),
        case!(no_calls_make_it_fail_or_run_faster_on_a_slower_disk),
    ]
}

fn a_bad_spec_is_shown_with_its_bad_word() {
    // The trace is not even opened.
    let scratch = Scratch::new();
    let run = scratch.iotape(["predict", "none.iot", "--disk", "iops=3000,latncy=1ms"]);
    run.refused("\n    iops=3000,latncy=1ms\n              ^^^^^^\n");
}

fn a_disks_file_may_be_saved_by_any_editor() {
    let scratch = Tape::default().open(3, "/db/wal", 0, 10).commits(3, 0..10).save();
    let text = "\u{feff}{\r\n  \"latency_us\": 1e5,\r\n  \"iops\": null\r\n}\r\n";
    scratch.write("a,b=c.json", text);
    scratch.write("wide.json", Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes)));
    assert_near(&on_disk(&scratch, "a,b=c.json")["predicted_s"], 1.0);
    assert_near(&on_disk(&scratch, "wide.json,flush=100ms")["predicted_s"], 2.0);
    scratch.write("typo.json", "{\n\"latency\": 1}");
    for (file, message) in [
        ("typo.json", "unknown field `latency`"),
        ("t.iot", "is not a file from `iotape probe`"),
        ("/dev/zero", "is not a file from `iotape probe`"),
        ("missing.json", "is not a file, a preset"),
        (".", "cannot be read"),
    ] {
        scratch.iotape(["predict", "t.iot", "--disk", file]).refused(message);
    }
}

fn a_trace_without_durations_is_refused_with_the_cure() {
    let scratch = Scratch::new();
    for time in ["", "1700000000.000001 "] {
        scratch.write("t", format!("{time}open(\"/a\", O_RDONLY) = 3\n{time}close(3) = 0\n"));
        scratch.iotape(["predict", "t", "--disk", "gp3"]).refused("strace -f -ttt -T");
    }
}

fn strace_text_gets_a_rough_prediction() {
    let trace = corpus::path("strace/git/trace.strace.zst");
    let scratch = Scratch::new();
    let run = scratch.iotape(["predict", "-", "--json", "--disk", "gp3", "--cache", "cold"]);
    let finished = run.stdin(trace).ok();
    assert!(finished.stderr.contains("the prediction is rough"), "{}", finished.stderr);
    assert!(finished.json()["disks"][0]["traffic"][0]["read_bytes"].as_u64() > Some(0));
}

/// Any call on a few files, with numbers that are mostly small and sometimes absurd.
fn any_call(random: &mut fastrand::Rng) -> Call {
    let mut number = || match random.u8(..40) {
        0 => i64::MAX - random.i64(0..5000),
        1 => 1 << random.u32(32..63),
        _ => random.i64(0..1 << 20) >> random.u32(..20),
    };
    let (offset, count, fetched) = (number(), number(), number() % (1 << 24));
    let path = |random: &mut fastrand::Rng| format!("/db/{}", random.u8(..4)).into_bytes();
    let (fd, flags) = (random.i64(3..7), random.i64(0..8));
    let ranged = |sys| on(sys, fd).with(Field::Offset, offset).with(Field::Count, count);
    let moved = count % (1 << 22);
    match random.u8(..14) {
        0..3 => ranged(Sys::Pwrite64).returning(moved),
        3 => ranged(Sys::Pread64).returning(moved),
        4 => ranged(Sys::Pread64).with(Field::Fetched, fetched).returning(moved),
        5 => on([Sys::Fsync, Sys::Fdatasync, Sys::Syncfs, Sys::Sync][random.usize(..4)], fd),
        6 => ranged(Sys::SyncFileRange).with(Field::Flags, flags),
        7 => ranged(Sys::Fadvise64).with(Field::Command, flags),
        8 => ranged(Sys::Fallocate).with(Field::Flags, flags),
        9 => on(Sys::Ftruncate, fd).with(Field::Count, count),
        10 => Call::new(Sys::Unlink).with_text(Text::Path, path(random)).returning(0),
        11 => {
            let rename = Call::new(Sys::Rename).with_text(Text::Path, path(random));
            rename.with_text(Text::Path2, path(random)).returning(0)
        }
        _ => {
            let how = [0, O_TRUNC, O_DIRECT, O_DSYNC, O_SYNC | O_DIRECT][random.usize(..5)];
            let open = Call::new(Sys::Open).with_text(Text::Path, path(random));
            open.with(Field::Flags, O_RDWR | O_CREAT | how).with(Field::Size, offset).returning(fd)
        }
    }
}

fn no_calls_make_it_fail_or_run_faster_on_a_slower_disk() {
    for seed in 0..24 {
        let (mut tape, mut random) = (Tape::default(), fastrand::Rng::with_seed(seed));
        for _ in 0..300 {
            let pause = if random.u8(..100) == 0 { 20_000_000 } else { 5 };
            tape.by(random.usize(..3)).think(pause).call(any_call(&mut random));
        }
        let cache = ["", "--memory 64KiB", "--memory 4MiB --cache cold", "--without-syncs 1"];
        let disks = "--disk latency=0 --disk iops=50,latency=1ms,flush=2ms --disk iops=0.000001";
        let result =
            crate::tape::predict(&tape.save(), &format!("{disks} {}", cache[seed as usize % 4]));
        let times = [0, 1, 2].map(|at| result["disks"][at]["predicted_s"].as_f64().unwrap());
        assert!(times.is_sorted(), "seed {seed}: {times:?}");
    }
}
