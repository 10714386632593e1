//! What a replay says, beside what the program really does.

use iotape_testkit::bench::{Row, interleaved, seconds};
use iotape_testkit::{Run, Scratch, SlowDisk};

const SET_UP: &str = r#"cp -r /usr/include/linux src; seq 100000 > numbers
    { echo 'pragma synchronous = off; create table t(a);'; seq -f 'insert into t values(%g);' 500; } > rows.sql"#;

/// Serial programs, each of which writes `out` or nothing.
const PROGRAMS: [&[&str]; 6] = [
    &["dd", "if=/dev/zero", "of=out", "bs=512", "count=10000"],
    &["tar", "cf", "out", "src"],
    &["grep", "-rc", "define", "src"],
    &["sqlite3", "out", ".read rows.sql"],
    &["sort", "-R", "--parallel=1", "-o", "out", "numbers"],
    &["sh", "-c", "for file in src/a*.h; do cat $file >> out; done"],
];

/// The run time that is predicted from a ptrace recording, on the same storage.
pub fn ptrace_rows(_: u64) -> Vec<Row> {
    let scratch = Scratch::new();
    scratch.shell(SET_UP).ok();
    let row = |words: &[&str]| {
        let afresh = |run: Run| {
            _ = std::fs::remove_file(scratch.join("out"));
            seconds(run)
        };
        // Both runs must have the same output, since `grep` does less work for /dev/null.
        let predict = || {
            afresh(
                scratch.iotape(["record", "--backend", "ptrace", "-o", "t.iot", "--"]).args(words),
            );
            let replay = ["replay", "t.iot", "--root", "root", "--only", ".", "--json"];
            scratch.iotape(replay).ok().json()["elapsed_s"].as_f64().unwrap()
        };
        let [real, predicted] =
            interleaved(7, [&|| afresh(scratch.run(words[0]).args(&words[1..])), &predict]);
        let error = 100.0 * (predicted / real - 1.0);
        Row {
            job: format!("`{}`, predicted from ptrace", words[0]),
            measured: format!("{:.1} ms for {:.1} ms, {error:+.0}%", predicted * 1e3, real * 1e3),
            target: "within 25%",
            holds: error.abs() <= 25.0,
        }
    };
    PROGRAMS.map(row).into()
}

/// Records five seconds of etcd under 150 puts a second, and judges the tape and its replay.
const ETCD: &str = r#"client=http://127.0.0.1:23795 peer=http://127.0.0.1:23805
    trap 'kill $(jobs -p); wait' EXIT
    etcd --data-dir "$DISK/etcd" --listen-client-urls $client --advertise-client-urls $client \
        --listen-peer-urls $peer --initial-advertise-peer-urls $peer --initial-cluster default=$peer 2> log &
    server=$!
    until etcdctl --endpoints $client endpoint health &> /dev/null; do kill -0 $server; sleep .2; done
    etcdctl --endpoints $client check perf &> /dev/null &
    sleep 1; $IOTAPE record -p $server --duration 5s -o t.iot"#;

/// etcd's rule for its log, on a disk that passes it and on one that fails.
pub fn etcd_rows(_: u64) -> Vec<Row> {
    let row = |flush: &str| {
        let (scratch, disk) =
            (Scratch::new(), SlowDisk::new(&["--latency", "500", "--flush", flush]));
        scratch.shell(ETCD).env("DISK", &disk.directory).ok();
        let judge = |words: &[&str]| {
            let run =
                scratch.iotape(words).args(["--json", "--alert", "fdatasync *.wal p99 > 10ms"]);
            run.args(["--alert", "fdatasync *.wal p99 > 0"]).exits(1).json()["alerts"].clone()
        };
        let [root, data] =
            ["root", "etcd"].map(|name| disk.directory.join(name).display().to_string());
        let alerts = [
            judge(&["latency", "t.iot"]),
            judge(&["replay", "t.iot", "--root", &root, "--only", &data]),
        ];
        let [real, replayed] = alerts.map(|alerts| {
            let verdict = if alerts[1].is_null() { "passes" } else { "fails" };
            (verdict, alerts[0]["value"].as_f64().unwrap() * 1e3)
        });
        Row {
            job: format!("etcd's 10 ms rule, on a disk whose flush takes {flush} µs"),
            measured: format!(
                "etcd {} with a p99 of {:.1} ms; its replay {} with {:.1} ms",
                real.0, real.1, replayed.0, replayed.1
            ),
            target: "the same verdict",
            holds: real.0 == replayed.0,
        }
    };
    ["500", "5000"].map(row).into()
}
