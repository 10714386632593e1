//! `top`'s figures, with `stats` as the witness.

use crate::load::{self, Frozen, Live, Load, sum};
use iotape_formats::tape::Writer;
use iotape_model::{
    Call, Damage, Event, EventKind, Field, Header, Nanos, Origin, Pid, Sys, Text, Tid,
};
use iotape_testkit::loop_device::LoopDevice;
use iotape_testkit::{Case, Scratch, case, corpus};
use serde_json::Value;
use std::fs::File;

pub fn cases() -> Vec<Case> {
    vec![
        case!(the_intervals_of_a_trace_add_up_to_what_stats_says),
        case!(a_devices_requests_add_up_to_what_stats_says),
        case!(a_crowded_interval_keeps_its_totals_and_its_largest_rows),
        case!(a_live_view_counts_what_a_recording_beside_it_does, Bpf, Program("cc")),
        case!(
            a_call_shows_while_it_hangs,
            Bpf,
            Program("cc"),
            Program("fsfreeze"),
            Program("mkfs.ext4")
        ),
    ]
}

fn lines(scratch: &Scratch, trace: &str, interval: &str) -> Vec<Value> {
    let text = scratch.iotape(["top", trace, "--json", "--interval", interval]).ok().stdout;
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Compares the totals, and the rows of each program and file. Two recorders read the clock apart.
fn assert_same(lines: &[Value], stats: &Value, with_times: bool) {
    let assert_equal = |found: f64, expected: &Value, what: &str| {
        let expected = expected.as_f64().unwrap();
        let is_compared = with_times || !what.ends_with("time_s");
        assert!(!is_compared || (found - expected).abs() < 1e-7, "{what}: {found} for {expected}");
    };
    for figure in ["calls", "errors", "syncs", "bytes_read", "bytes_written", "time_s"] {
        let total = lines.iter().map(|line| line["totals"][figure].as_f64().unwrap()).sum();
        assert_equal(total, &stats["totals"][figure], figure);
    }
    assert!(stats["totals"]["calls"].as_u64() > Some(10));
    let files = stats["files"].as_array().unwrap().iter().filter(|file| file["kind"] == "file");
    let files = files.take(50).map(|file| (file, "files", "path"));
    let programs =
        stats["programs"].as_array().unwrap().iter().filter(|one| one["name"].is_string());
    for (row, list, key) in files.chain(programs.map(|program| (program, "processes", "name"))) {
        let name = row[key].as_str().unwrap();
        for figure in ["bytes_read", "bytes_written", "time_s"] {
            assert_equal(
                sum(lines, list, (key, name), figure),
                &row[figure],
                &format!("{name} {figure}"),
            );
        }
    }
}

fn the_intervals_of_a_trace_add_up_to_what_stats_says() {
    let (scratch, trace) = (Scratch::new(), corpus::path("strace/git/trace.strace.zst"));
    let trace = trace.to_str().unwrap();
    let (lines, stats) =
        (lines(&scratch, trace, "50ms"), scratch.iotape(["stats", trace, "--json"]).ok().json());
    assert!(lines.len() > 2);
    assert_same(&lines, &stats, true);
    let longest = |rows: Vec<&Value>| {
        rows.iter().filter_map(|row| row["max_us"].as_f64()).fold(0.0, f64::max)
    };
    let of_calls = stats["calls"].as_array().unwrap().iter().map(|call| &call["storage"]);
    assert_eq!(
        longest(lines.iter().map(|line| &line["totals"]).collect()),
        longest(of_calls.collect())
    );
}

fn a_devices_requests_add_up_to_what_stats_says() {
    let (scratch, trace) = (Scratch::new(), corpus::path("block/ext4-fsync/nvme0n1"));
    let trace = trace.to_str().unwrap();
    let device = &scratch.iotape(["stats", trace, "--json"]).ok().json()["devices"][0];
    let lines = lines(&scratch, trace, "100ms");
    let rows = || lines.iter().flat_map(|line| line["devices"].as_array().unwrap());
    for figure in ["bytes_read", "bytes_written"] {
        let total: u64 = rows().map(|row| row[figure].as_u64().unwrap()).sum();
        assert!(total > 0 && total == device[figure], "{figure}: {total} in {device}");
    }
}

/// Writes `t.iot`. Each item is a millisecond, in which a process opens a file and writes to it.
pub fn write_tape(
    scratch: &Scratch,
    items: impl IntoIterator<Item = (u32, String, String, Nanos)>,
) {
    let header = Header { origin: Origin::Bpf, cwd: Some("/".into()), ..Header::default() };
    let mut tape = Writer::new(File::create(scratch.join("t.iot")).unwrap(), &header).unwrap();
    for (millisecond, (pid, name, path, duration)) in (0..).zip(items) {
        let open = Call::new(Sys::Open).with(Field::Flags, 1).with_text(Text::Path, &path[..]);
        let write = Call::new(Sys::Write).with(Field::Fd, 3).with(Field::Count, 1024);
        let (mut open, mut write) = (open.returning(3), write.returning(1024));
        (open.duration, write.duration) = (Some(Nanos::ZERO), Some(duration));
        let start = Nanos(millisecond * Nanos::MILLISECOND.0);
        let kinds = [
            (start, EventKind::Name(name.as_str().into())),
            (start, EventKind::Cgroup(format!("/{name}.service").as_str().into())),
            (start, EventKind::Call(open)),
            (start + duration, EventKind::Call(write)),
        ];
        for (time, kind) in kinds {
            tape.write(&Event { time, tid: Tid(pid), pid: Some(Pid(pid)), kind }).unwrap();
        }
    }
    tape.finish(&Damage::default()).unwrap();
}

fn a_crowded_interval_keeps_its_totals_and_its_largest_rows() {
    let scratch = Scratch::new();
    let item = |number: u32| match number % 100 {
        0 => (1, "db".into(), "/wal".into(), Nanos(900_000)),
        _ => (2 + number % 7, "cc".into(), format!("/tmp/{number}"), Nanos(1000)),
    };
    write_tape(&scratch, (0..15_000).map(item));
    let lines = lines(&scratch, "t.iot", "1h");
    let (files, wal) = (lines[0]["files"].as_array().unwrap(), &lines[0]["files"][0]);
    assert!(files.len() < 10_000 && files.iter().any(|file| file["path"].is_null()));
    assert_eq!((&wal["path"], &wal["bytes_written"]), (&"/wal".into(), &(150 * 1024).into()));
    assert!((wal["p99_us"].as_f64().unwrap() - 900.0).abs() <= 9.0);
    assert_eq!(sum(&lines, "containers", ("name", "cc.service"), "calls"), 2.0 * 14_850.0);
}

fn a_live_view_counts_what_a_recording_beside_it_does() {
    let scratch = Scratch::new();
    let mut server = Load::serving(scratch.run(load::program(&scratch)).args(["serve", "file"]));
    let recorder = Live::start(scratch.iotape(["record", "-o", "t.iot", "-p", &server.pid()]));
    let top =
        Live::start(scratch.iotape(["top", "--json", "--interval", "20ms", "-p", &server.pid()]));
    (0..5).for_each(|_| server.ask(200));
    let ((status, lines), _) = (top.stop(), recorder.stop());
    assert_eq!((status, sum(&lines, "processes", ("name", "load"), "calls")), (0, 1000.0));
    assert_same(&lines, &scratch.iotape(["stats", "t.iot", "--json"]).ok().json(), false);
}

fn a_call_shows_while_it_hangs() {
    let scratch = Scratch::new();
    let mut device = LoopDevice::new(&scratch, "image", 32);
    let disk = device.mount_ext4();
    let load = Load::syncing(&scratch, &disk);
    let mut top =
        Live::start(scratch.iotape(["top", "--json", "--interval", "100ms", "-p", &load.pid()]));
    let mut await_line =
        |holds: &dyn Fn(&Value) -> bool| (0..3000).map(|_| top.line()).find(holds).unwrap();
    let mount = &await_line(&|line| line["totals"]["syncs"] != 0)["mounts"][0];
    assert_eq!((&mount["name"], &mount["path"]), (&device.name().into(), &disk.to_str().into()));
    let frozen = Frozen::new(&disk);
    let line = await_line(&|line| line["hanging"][0]["op"] == "write");
    assert_eq!(line["hanging"][0]["path"], disk.join("wal").to_str().unwrap());
    assert_eq!(
        (&line["processes"][0]["hanging"], &line["totals"]["calls"]),
        (&1.into(), &0.into())
    );
    drop(frozen);
    await_line(&|line| {
        line["hanging"][0].is_null() && line["totals"]["max_us"].as_f64() >= Some(5e5)
    });
}
