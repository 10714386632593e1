//! The causes that need no setting of the machine's.

use crate::stage::{
    Background, Explained, NEEDS, ON_DISK, Stage, items, scratch_with_programs, seconds, time_of,
};
use iotape_testkit::delay_fs::{Cache, DelayFs, Delays};
use iotape_testkit::{Case, Need, Run, Scratch, corpus};
use std::path::Path;
use std::time::{Duration, Instant};

pub fn cases() -> Vec<Case> {
    let on_a_disk: [(&str, fn()); 6] = [
        ("the_device_the_journal_and_a_lookup_are_told_apart", device_journal_and_lookup),
        ("a_flush_is_told_from_the_write_before_it", flush),
        ("much_dirty_data_is_writeback_and_little_is_the_device", writeback),
        ("locks_of_inodes_and_pages_have_their_holders", locks),
        ("a_frozen_file_system_is_named_even_while_the_call_hangs", frozen),
        ("a_wait_for_a_cpu_is_no_wait_for_storage", run_queue),
    ];
    let mut cases = Vec::from(
        on_a_disk.map(|(name, test)| Case::new(format!("explain::{name}"), &NEEDS, test)),
    );
    let needs = [Need::Bpf, Need::Program("cc"), Need::File("/dev/fuse")];
    cases.push(Case::new("explain::a_fuse_server_is_named", &needs, fuse));
    cases.push(Case::new("explain::a_trace_without_evidence_says_so", &[], without_evidence));
    cases
}

fn device_journal_and_lookup() {
    let stage = Stage::new("--latency 15000");
    stage.run("./app sync disk/data 4096 1");
    stage.disk.remount();
    stage.scratch.write(
        "all",
        "stat disk/data; ./app direct-read disk/data 4096 2; ./app commit disk/data 0 2",
    );
    let cold = stage.explain("-- sh all");
    let warm = stage.explain_with_block("sh all");
    for explained in [&cold, &warm] {
        explained.planted("pread64", "device");
        explained.planted("fsync", "journal");
    }
    cold.planted("statx", "lookup");
    warm.has_no_culprit(&["lookup"]);
    stage.run("cat disk/data");
    stage.explain_with_block("./app read disk/data 4096 2").has_no_culprit(&["device", "journal"]);
}

fn flush() {
    let stage = Stage::new("--latency 100 --flush 150000");
    stage.scratch.write("all", "./app sync disk/data 4096 2; ./app commit disk/data 0 1");
    let explained = stage.explain_with_block("sh all");
    explained.planted("fdatasync", "flush");
    explained.planted("fsync", "flush");
    stage.explain_with_block("./app direct-write disk/data 4096 2").has_no_culprit(&["flush"]);
}

fn writeback() {
    let stage = Stage::new("--latency 5000 --mib 40");
    stage
        .scratch
        .write("all", "./app write-behind disk/data 16777216 1; ./app sync disk/data 16777216 1");
    let much = stage.explain_with_block("sh all");
    much.planted("syncfs", "writeback");
    much.planted("fdatasync", "writeback");
    much.has_no_culprit(&[]);
    stage.run("./app sync disk/data-small 4096 1");
    let little = stage.explain_with_block("./app sync disk/data-small 4096 3");
    little.has_no_culprit(&["writeback"]);
}

fn locks() {
    let stage = Stage::new("--latency 10000 --mib 20");
    stage.run("./app sync disk/data 4096 1; ./app sync disk/data-read 4096 1");
    stage
        .explain_with_block("./app write disk/data 100 4")
        .has_no_culprit(&["inode-lock", "page-lock"]);
    stage.run("sync disk/data");

    let reader = stage.neighbour("cold-read disk/data-read 4096 0");
    let explained = stage.explain_with_block("./app read disk/data-read 4096 30");
    assert_eq!(explained.planted("pread64", "page-lock")["holder"]["pid"], reader.0.id());
    drop(reader);

    let writer = stage.neighbour("direct-append disk/data 2097152 0");
    let explained = stage.explain("-- ./app write disk/data 100 4");
    let holder = &explained.planted("pwrite64", "inode-lock")["holder"];
    assert!(holder["pid"] == writer.0.id() && holder["process"] == "backup", "{holder}");
}

/// A file system that is frozen until this is dropped.
struct Frozen<'a>(&'a Path);

impl Drop for Frozen<'_> {
    fn drop(&mut self) {
        Run::new("fsfreeze").arg("--unfreeze").arg(self.0).finish();
    }
}

fn frozen() {
    let stage = Stage::new("");
    let app = ["./app", "write", "disk/data", "100", "1"];
    stage.explain(&format!("-- {}", app.join(" "))).has_no_culprit(&["frozen"]);

    let start = |run: Run| Background(run.into_command().spawn().unwrap());
    let (hung, mut recorder);
    {
        Run::new("fsfreeze").arg("--freeze").arg(&stage.disk.directory).ok();
        let _frozen = Frozen(&stage.disk.directory);
        stage.scratch.write("later", format!("echo $$ > pid; exec {}", app.join(" ")));
        recorder = start(stage.scratch.iotape(["record", "-o", "whole", "--", "sh", "later"]));
        hung = start(stage.scratch.run(app[0]).args(&app[1..]));
        await_freezing(|| Some(hung.0.id()));
        await_freezing(|| {
            std::fs::read_to_string(stage.scratch.join("pid")).ok()?.trim().parse().ok()
        });
        let attached = stage.explain(&format!("-p {} --duration 600ms", hung.0.id()));
        attached.planted("pwrite64", "frozen");
        assert_eq!(attached.calls()[0]["finished"], false);
    }
    assert!(recorder.0.wait().unwrap().success());
    let whole = Explained::of(&stage.scratch, "whole", &ON_DISK);
    whole.planted("pwrite64", "frozen");
    let sentence = whole.0["summary"].as_str().unwrap();
    assert!(sentence.ends_with("waited for a frozen file system."), "{sentence}");
    stage.scratch.iotape(["convert", "whole", "--anonymize", "-o", "anonymous.iot"]).ok();
    let anonymous = Explained::of(&stage.scratch, "anonymous.iot", &[]);
    assert_eq!(anonymous.planted("pwrite64", "frozen").get("function"), None);
}

fn await_freezing(pid: impl Fn() -> Option<u32>) {
    let deadline = Instant::now() + Duration::from_secs(120);
    let place = || std::fs::read_to_string(format!("/proc/{}/wchan", pid()?)).ok();
    while !place().is_some_and(|function| function.contains("rwsem")) {
        assert!(Instant::now() < deadline, "the program never met the frozen file system");
        std::thread::sleep(Duration::from_millis(10));
    }
}

fn run_queue() {
    let stage = Stage::new("");
    // A hole never needs the device, even if its pages are evicted.
    stage.run("truncate --size 64M disk/data");
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let allowed = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).unwrap();
    let cpu = allowed.trim().split([',', '-']).next().unwrap();
    let read = format!("-- taskset -c {cpu} ./app read disk/data 67108864 2");
    let alone = stage.explain(&read);
    alone.planted("pread64", "cpu");
    alone.has_no_culprit(&["device", "unknown"]);

    let spin = ["-c", cpu, "sh", "-c", "while :; do :; done"];
    let spinner = || Background(Run::new("taskset").args(spin).into_command().spawn().unwrap());
    stage.scratch.write("crowded", format!("echo > started; exec {}", &read[3..]));
    let mut recorder = Background(stage.recording("-- sh crowded").into_command().spawn().unwrap());
    while !stage.scratch.join("started").exists() {
        assert_eq!(recorder.0.try_wait().unwrap(), None);
        std::thread::sleep(Duration::from_millis(1));
    }
    let spinners: Vec<Background> = (0..9).map(|_| spinner()).collect();
    assert!(recorder.0.wait().unwrap().success());
    drop(spinners);
    Explained::of(&stage.scratch, "t", &ON_DISK).planted("pread64", "run-queue");
}

fn fuse() {
    let scratch = scratch_with_programs();
    let delays = Delays { sync: Duration::from_millis(100), ..Delays::default() };
    let _slow =
        DelayFs::mount(&scratch.join("backing"), &scratch.join("slow"), Cache::None, delays);
    let explain = |file: &str| {
        scratch.iotape(["record", "-o", "t", "--", "./app", "sync", file, "100", "2"]).ok();
        Explained::of(&scratch, "t", &ON_DISK)
    };
    assert_eq!(
        explain("slow/data").planted("fdatasync", "fuse")["holder"]["pid"],
        std::process::id()
    );
    let twin = explain("backing/data");
    assert!(twin.calls().iter().all(|call| time_of(call, "fuse") == 0.0), "{:#}", twin.0);
}

fn without_evidence() {
    let scratch = Scratch::new();
    let trace = corpus::path("strace/git/trace.strace.zst");
    let explained = Explained::of(&scratch, trace.to_str().unwrap(), &["--top", "3"]);
    assert_eq!(explained.0["summary"], "The trace does not show what its calls waited for.");
    assert_eq!(items(&explained.0["calls"]).len(), 3);
    assert!(explained.calls().iter().all(|call| time_of(call, "unknown") == seconds(call)));
}
