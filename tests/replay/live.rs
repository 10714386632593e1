//! Replays of what iotape recorded here, and recordings of those replays.

use crate::script::{as_nobody, bytes_by_file, clean, number, operations};
use iotape_model::{Operation, PathMap};
use iotape_resolve::Resolver;
use iotape_simulate::{Cpus, recorded, simulate};
use iotape_testkit::workload::{self, Workload};
use iotape_testkit::{Case, Need, Run, Scratch, case};
use iotape_workload::{Builder, Settings, Timing};
use serde_json::Value;
use std::collections::BTreeMap;
use std::path::Path;

pub fn cases() -> Vec<Case> {
    let mut cases = vec![
        case!(an_ordinary_user_records_and_replays, Root, Program("setpriv"), Program("sqlite3")),
        case!(
            a_replay_makes_the_same_calls_at_the_same_offsets,
            Bpf,
            Program("sqlite3"),
            Program("fio")
        ),
        case!(a_replay_touches_the_same_pages_and_syncs_them, Bpf, Program("fio")),
    ];
    for workload in workload::ALL {
        let name = format!("live::replays_in_each_timing::{}", workload.name);
        let needs = [workload.needs, &[Need::Bpf]].concat();
        cases.push(Case::new(name, &needs, || replays_in_each_timing(workload)));
    }
    cases
}

fn replay(scratch: &Scratch, flags: &[&str]) -> Run {
    scratch.iotape(["replay", "first.iot", "--root", "root", "--json"]).args(flags)
}

fn replays_in_each_timing(workload: &Workload) {
    let scratch = Scratch::new();
    workload.set_up(&scratch, &scratch.join("data"), 1);
    let record = scratch.iotape(["record", "-o", "../first.iot", "--"]);
    record.args(workload.command(&scratch, 1)).current_dir(scratch.join("data")).ok();
    let stats = scratch.iotape(["stats", "--json", "first.iot"]).ok().json();
    assert_eq!(stats["lost"], 0);
    simulates_to_the_recorded_time(&scratch.join("first.iot"));
    let written: u64 = bytes_by_file(&stats).values().map(|bytes| bytes.1).sum();
    assert!(written > 0);
    for flags in [
        ["--timing=diff", "--cache=recorded"],
        ["--timing=exact", "--cache=warm"],
        ["--timing=asap", "--confine=descriptors"],
    ] {
        assert_eq!(clean(replay(&scratch, &flags))["bytes_written"], written);
    }
}

/// The waits between threads are not among the durations: each must end with its cause.
fn simulates_to_the_recorded_time(tape: &Path) {
    let (mut source, map) = (iotape_formats::open(tape).unwrap().source, &PathMap::default());
    let settings = Settings { map, from: None, to: None, in_place: false, without_rules: &[] };
    let mut builder = Builder::new(source.header(), settings).unwrap();
    let mut resolver = Resolver::with_tree(source.header());
    let mut add = |operation: &Operation| builder.push(operation, true).unwrap();
    while let Some(event) = source.next_event().unwrap() {
        resolver.push(event, &mut add);
    }
    resolver.finish(&mut add);
    let graph = builder.finish(resolver).unwrap().0;
    let simulated = simulate(&graph, Timing::Diff, Cpus::AsRecorded, recorded).unwrap();
    let length = graph.summary.length;
    eprintln!("simulated {} ns, recorded {} ns", simulated.0, length.0);
    assert!(simulated.0.abs_diff(length.0) <= length.0 / 50, "{simulated}, not {length}");
}

fn an_ordinary_user_records_and_replays() {
    let scratch = Scratch::new();
    let program = ["sqlite3", "db", "create table t(v); insert into t values(1)"];
    as_nobody(&scratch).args(["record", "-o", "first.iot", "--"]).args(program).ok();
    clean(as_nobody(&scratch).args(["replay", "first.iot", "--root", "root", "--json"]));
    let replayed = scratch.join("root").join(scratch.join("db").strip_prefix("/").unwrap());
    assert_eq!(replayed.metadata().unwrap().len(), scratch.join("db").metadata().unwrap().len());
}

/// Records `script` in the directory `data`, then records its replay; gives the operations of both
/// on that directory's files. The replay is in place, on what `setup` makes anew, so that nothing
/// is prepared under the recorder's eyes.
pub fn there_and_again(
    scratch: &Scratch,
    setup: &str,
    script: &str,
    with: &[&str],
) -> [Vec<Value>; 2] {
    let data = scratch.join("data").display().to_string();
    let reset = || scratch.shell(&format!("mkdir -p data; cd data; rm -rf ./*; {setup}")).ok();
    let record = |tape| scratch.iotape(["record", "-o", tape]).args(with).arg("--");
    reset();
    record("first.iot").args(["sh", "-ec", &format!("cd data; {script}")]).ok();
    reset();
    let replay = [
        "replay",
        "first.iot",
        "--in-place",
        "--overwrite",
        "--only",
        &data,
        "--cache=warm",
        "--json",
    ];
    clean(record("second.iot").arg(iotape_testkit::iotape_path()).args(replay));
    ["first.iot", "second.iot"].map(|tape| {
        let mut operations = operations(scratch, tape);
        operations.retain(|row| row["path"].as_str().is_some_and(|path| path.starts_with(&data)));
        operations
    })
}

/// By file, the calls of these names in order of their start, with their offsets and sizes.
pub fn calls_by_file(operations: &[Value], names: &[&str]) -> BTreeMap<String, Vec<String>> {
    let mut chosen = Vec::from_iter(
        operations
            .iter()
            .filter(|row| names.iter().any(|name| row["op"] == *name || row["layer"] == *name)),
    );
    chosen.sort_by_key(|row| number(&row["start_ns"]));
    let mut files = BTreeMap::<_, Vec<_>>::new();
    for row in chosen {
        let call = ["op", "layer", "offset", "bytes_read", "bytes_written"]
            .map(|key| row[key].to_string());
        files.entry(row["path"].to_string()).or_default().push(call.join(" "));
    }
    files
}

pub const DATA_CALLS: [&str; 14] = [
    "read",
    "pread64",
    "readv",
    "preadv",
    "preadv2",
    "write",
    "pwrite64",
    "writev",
    "pwritev",
    "pwritev2",
    "fsync",
    "fdatasync",
    "ftruncate",
    "unlink",
];

fn a_replay_makes_the_same_calls_at_the_same_offsets() {
    let script = "sqlite3 db 'create table t(v); insert into t values(zeroblob(99999)); delete from t; vacuum'
        for engine in sync vsync pvsync2; do
            fio --name=$engine --ioengine=$engine --rw=randrw --size=256k --bsrange=4k-16k --direct=1 --fsync=7
        done >/dev/null";
    let [first, second] = there_and_again(&Scratch::new(), ":", script, &[])
        .map(|operations| calls_by_file(&operations, &DATA_CALLS));
    assert!(first.len() >= 5, "{first:?}");
    assert_eq!(second, first);
}

fn a_replay_touches_the_same_pages_and_syncs_them() {
    let job = "fio --name=j --filename=f --size=16m --io_size=200k --rw=randwrite --ioengine=mmap --fsync=10 >/dev/null";
    let both =
        there_and_again(&Scratch::new(), "head -c 16M /dev/urandom > f", job, &["--with", "mmap"]);
    let [first, second] = both.map(|operations| calls_by_file(&operations, &["fault", "msync"]));
    let count = |name| first.values().flatten().filter(|call| call.contains(name)).count();
    assert!(count("fault") >= 50 && count("msync") >= 4, "{first:?}");
    assert_eq!(second, first);
}
