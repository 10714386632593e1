//! Each finding, on a real program that has the habit and on a near twin that does not.

use crate::delay_fs::mount;
use crate::script::{entry, items};
use iotape_testkit::delay_fs::{Cache, Delays};
use iotape_testkit::loop_device::LoopDevice;
use iotape_testkit::{Case, Need, Scratch, case};
use serde_json::Value;
use std::time::Duration;

const HABITS: [&str; 9] = [
    "small-reads",
    "small-writes",
    "sync-every-write",
    "random-access",
    "repeated-reads",
    "misaligned-direct-io",
    "repeated-opens",
    "failed-lookups",
    "lock-waits",
];

pub fn cases() -> Vec<Case> {
    let mut cases = vec![
        case!(one_reader_at_a_time_is_a_queue_depth_of_one, Root, File("/dev/fuse"), Program("cc")),
        case!(a_few_slow_writes_are_outliers_and_a_very_slow_one_stalls, Root, File("/dev/fuse")),
        case!(sqlite_is_told_of_its_commits_and_of_a_busy_database, Program("sqlite3")),
        case!(small_synced_writes_are_amplified, Bpf, Program("mkfs.ext4")),
        case!(healthy_programs_get_none, Program("git"), Program("tar")),
    ];
    cases.extend(HABITS.map(|id| {
        let name = format!("analyze::findings::only_the_bad_twin_has_{}", id.replace('-', "_"));
        Case::new(name, &[Need::Program("cc")], move || twins(&Scratch::new(), ".", id))
    }));
    cases
}

fn findings(scratch: &Scratch, directory: &str, command: &[&str]) -> Value {
    let record = scratch.iotape(["record", "-o"]).arg(scratch.join("t.iot")).arg("--");
    record.args(command).current_dir(scratch.join(directory)).ok();
    scratch.iotape(["stats", "t.iot", "--json"]).ok().json()["findings"].take()
}

#[track_caller]
fn assert_lacks(findings: &Value, id: &str) {
    assert!(items(findings).iter().all(|finding| finding["id"] != id), "{findings:#}");
}

fn twins(scratch: &Scratch, directory: &str, id: &str) {
    let program = scratch.compile("tests/analyze/habits.c", &[]);
    let data =
        scratch.write(format!("{directory}/data"), vec![1; 16 << 20]).canonicalize().unwrap();
    let name = id.replace('-', "_");
    let run = |twin| findings(scratch, directory, &[program.to_str().unwrap(), &name, twin]);
    assert_lacks(&run("good"), id);
    let all = run("bad");
    let finding = entry(&all, "id", id);
    let path = if id == "failed-lookups" { scratch.path() } else { &data };
    assert_eq!([&finding["path"], &finding["process"]], [path.to_str().unwrap(), "habits"]);
    let times = items(&all).iter().map(|finding| finding["time_s"].as_f64().unwrap());
    assert!(times.rev().is_sorted() && finding["time_s"].as_f64() > Some(0.0), "{all:#}");
}

fn one_reader_at_a_time_is_a_queue_depth_of_one() {
    let scratch = Scratch::new();
    let delays = Delays { read: Duration::from_millis(1), ..Delays::default() };
    let _slow = mount(&scratch, Cache::None, delays);
    twins(&scratch, "slow", "queue-depth-one");
}

fn a_few_slow_writes_are_outliers_and_a_very_slow_one_stalls() {
    let scratch = Scratch::new();
    let slow = mount(&scratch, Cache::None, Delays::default());
    let run = |nth, millis| {
        let every_nth_write = Some((nth, Duration::from_millis(millis)));
        slow.set(Delays { every_nth_write, ..Delays::default() });
        findings(&scratch, "slow", &["dd", "if=/dev/zero", "of=f", "bs=4k", "count=100"])
    };
    let (uneven, even, stalled) = (run(50, 300), run(1, 12), run(100, 900));
    assert!(entry(&uneven, "id", "outliers")["time_s"].as_f64() >= Some(0.6));
    assert_lacks(&even, "outliers");
    assert!(entry(&stalled, "id", "stalls")["time_s"].as_f64() >= Some(0.9));
    assert_lacks(&even, "stalls");
}

fn sqlite_is_told_of_its_commits_and_of_a_busy_database() {
    let scratch = Scratch::new();
    let rows = "insert into t values (1);".repeat(60);
    let batch = format!("create table t(x); begin; {rows} commit");
    assert_lacks(&findings(&scratch, ".", &["sqlite3", "db", &batch]), "sync-every-write");
    entry(&findings(&scratch, ".", &["sqlite3", "db", &rows]), "id", "sync-every-write");
    let waiter = "sqlite3 db '.timeout 700' 'delete from t' || true";
    scratch.write("waiter", waiter);
    let busy = findings(&scratch, ".", &["sqlite3", "db", "begin exclusive", ".system sh waiter"]);
    assert_eq!(entry(&busy, "id", "lock-waits")["path"], scratch.join("db").to_str().unwrap());
}

fn small_synced_writes_are_amplified() {
    let scratch = Scratch::new();
    let mut device = LoopDevice::new(&scratch, "disk", 64);
    let file = device.mount_ext4().join("log");
    let run = |size: &str| {
        let record =
            scratch.iotape(["record", "-o", "t.iot", "--device", &device.path, "--", "dd"]);
        let output = format!("of={}", file.display());
        record.args(["if=/dev/zero", &output, size, "count=60", "oflag=dsync"]).ok();
        scratch.iotape(["stats", "t.iot", "--json"]).ok().json()["findings"].take()
    };
    assert_eq!(entry(&run("bs=100"), "id", "write-amplification")["path"], file.to_str().unwrap());
    assert_lacks(&run("bs=128k"), "write-amplification");
}

fn healthy_programs_get_none() {
    let scratch = Scratch::new();
    let tree = "mkdir tree; seq 2000000 > big; split -n 300 big tree/; git init -q tree";
    scratch.shell(tree).ok();
    for command in [
        "cp big copy",
        "dd if=big of=copy bs=1M conv=fsync",
        "sha256sum big",
        "tar cf tree.tar tree",
        "tar xf tree.tar",
        "git -C tree add .",
        "git -C tree status",
    ] {
        let all = findings(&scratch, ".", &command.split(' ').collect::<Vec<_>>());
        // Those two speak of the machine, which other tests keep busy.
        let about_the_program = |one: &&Value| one["id"] != "outliers" && one["id"] != "stalls";
        assert_eq!(items(&all).iter().find(about_the_program), None, "{command}");
    }
}
