//! What the BPF recorder costs: for a call, for real programs, for bystanders, and in memory.
//!
//! Each program reports its own time, so that no recorder's start-up counts as a cost of calls.

use iotape_capture::probe::{Object, Session};
use iotape_testkit::bench::{Row, interleaved, peak_mib, rounds, seconds};
use iotape_testkit::{Finished, Run, Scratch, iotape_path};
use std::io::{BufRead, BufReader};
use std::process::Stdio;

const EMPTY_PROGRAMS: &[u8] = include_bytes!("../../crates/capture/bpf/empty.bpf.o");

/// What `latency` shows of reads and writes, by descriptor in place of file.
const HISTOGRAM: &str = "
    tracepoint:syscalls:sys_enter_read, tracepoint:syscalls:sys_enter_write /pid == cpid/ {
        @start[tid] = nsecs; @fd[tid] = args->fd;
    }
    tracepoint:syscalls:sys_exit_read, tracepoint:syscalls:sys_exit_write /@start[tid]/ {
        @time[probe, @fd[tid]] = hist(nsecs - @start[tid]); delete(@start[tid]);
    }";
/// bpftrace needs tracefs, and this mount ends with its namespace.
const WITH_BPFTRACE: &str = r#"mountpoint -q /sys/kernel/tracing || mount -t tracefs none /sys/kernel/tracing
    exec bpftrace -e "$0" -c "/usr/bin/env $*""#;

/// Runs `script` on the command that the caller adds.
pub fn bpftrace(scratch: &Scratch, script: &str) -> Run {
    scratch.run("unshare").args(["-m", "sh", "-c", WITH_BPFTRACE, script])
}

pub fn rows(scale: u64) -> Vec<Row> {
    let scratch = Scratch::new();
    let programs = [("sqlite3", sqlite as Program), ("db_bench", db_bench), ("pgbench", pgbench)];
    let mut rows = programs
        .map(|(name, program)| program_row(name, program, scale))
        .into_iter()
        .collect::<Vec<_>>();
    rows.push(latency_row(&scratch, scale));
    rows.push(memory_row(&scratch, scale));
    rows
}

/// The cost of a call, of work that is nearly all calls, and of starting.
pub fn cost_rows(scale: u64) -> Vec<Row> {
    let scratch = Scratch::under("/dev/shm");
    let mut rows = call_rows(&scratch, scale);
    for number in 0..10_000 * scale {
        let directory = scratch.join(format!("tree/{}/{}", number / 1000, number / 100));
        std::fs::create_dir_all(&directory).expect("a directory");
        let text = "a line of some text\n".repeat(number as usize % 400);
        std::fs::write(directory.join(format!("file{number}.txt")), text).expect("a file");
    }
    let redis = format!(
        "redis-server --port 0 --unixsocket socket --appendonly yes --save '' > /dev/null &
        until [ -S socket ]; do sleep 0.01; done
        time redis-benchmark -s socket -t set -n {} > /dev/null; kill $!; wait",
        50_000 * scale
    );
    let jobs = [
        ("`cp -r`", "time cp -r tree copy"),
        ("`grep -r`", "time grep -rc absent tree tree > /dev/null || :"),
        ("Redis", &redis),
    ];
    rows.extend(jobs.map(|(name, script)| tmpfs_row(&scratch, name, script, scale)));
    rows.extend(start_rows(&scratch));
    rows
}

fn tmpfs_row(scratch: &Scratch, name: &str, script: &str, scale: u64) -> Row {
    let script = format!("TIMEFORMAT='%R seconds'; {script}");
    let time = |tracer: Tracer| {
        scratch.run("rm").args(["-rf", "copy", "appendonlydir"]).ok();
        number_before(&tracer.run(scratch, &["bash", "-c", &script]).stderr, " seconds")
    };
    let plain = || time(Tracer::None);
    let [bare, ours, empty, clock] = interleaved(
        rounds(9, scale),
        [&plain, &|| time(Tracer::Iotape), &|| under(EMPTY, plain), &|| under(CLOCK_ONLY, plain)],
    );
    Row {
        job: format!("{name} on tmpfs while recorded ({bare:.2} s untraced)"),
        measured: format!(
            "{:.3} times untraced; empty programs {:.3}; with the clock {:.3}",
            ours / bare,
            empty / bare,
            clock / bare
        ),
        target: "at most 1.10 times untraced",
        holds: ours <= 1.10 * bare,
    }
}

fn start_rows(scratch: &Scratch) -> [Row; 2] {
    let record = ["record", "--backend", "bpf", "-o", "t.iot", "--", "true"];
    let [ours, peer] = interleaved(
        9,
        [&|| seconds(scratch.iotape(record)), &|| {
            seconds(bpftrace(scratch, HISTOGRAM).arg("true"))
        }],
    );
    let peak = peak_mib(scratch, &record);
    [
        Row {
            job: "`record -- true`, from start to exit".into(),
            measured: format!("{ours:.2} s; bpftrace {peer:.2} s"),
            target: "at most a third of bpftrace's",
            holds: 3.0 * ours <= peer,
        },
        Row {
            job: "peak memory of `record` for a quiet target".into(),
            measured: format!("{peak:.0} MiB, the kernel's ring included"),
            target: "at most 48 MiB",
            holds: peak <= 48.0,
        },
    ]
}

/// What a program runs under.
#[derive(Clone, Copy)]
enum Tracer {
    None,
    Iotape,
    WithoutFaults,
    Release,
    Strace,
    Perf,
    Latency,
    Bpftrace,
}

impl Tracer {
    /// Runs the command. A recording must lose nothing.
    fn run(self, scratch: &Scratch, command: &[&str]) -> Finished {
        let run = match self {
            Tracer::None => scratch.run("env"),
            Tracer::Iotape => scratch.iotape(["record", "--backend", "bpf", "-o", "t.iot", "--"]),
            Tracer::WithoutFaults => scratch.iotape([
                "record",
                "--backend",
                "bpf",
                "--without",
                "mmap",
                "-o",
                "t.iot",
                "--",
            ]),
            Tracer::Release => scratch
                .run(crate::release::program().expect("an earlier binary"))
                .args(["record", "--backend", "bpf", "-o", "t.iot", "--"]),
            Tracer::Strace => scratch.run("strace").args(["-f", "-ttt", "-T", "-o", "t.strace"]),
            // perf mounts tracefs where it is missing; that must not outlast the run.
            Tracer::Perf => scratch.run("unshare").args([
                "-m",
                "perf",
                "record",
                "-q",
                "-e",
                "raw_syscalls:*",
                "--",
            ]),
            Tracer::Latency => scratch.iotape(["latency", "--backend", "bpf", "--"]),
            Tracer::Bpftrace => bpftrace(scratch, HISTOGRAM),
        };
        let finished = run.args(command).env("LC_ALL", "C").ok();
        assert!(!finished.stderr.contains("iotape: warning"), "{}", finished.stderr);
        finished
    }
}

/// The number that ends just before `mark`.
fn number_before(text: &str, mark: &str) -> f64 {
    let word = text.split_once(mark).and_then(|(before, _)| before.split_whitespace().next_back());
    word.and_then(|word| word.parse().ok()).unwrap_or_else(|| panic!("no {mark:?} in {text}"))
}

/// The nanoseconds that `dd` takes for a call.
fn dd(tracer: Tracer, scratch: &Scratch, calls: u64) -> f64 {
    let count = format!("count={}", calls / 2);
    let said =
        tracer.run(scratch, &["dd", "if=/dev/zero", "of=/dev/null", "bs=512", &count]).stderr;
    number_before(&said, " s,") * 1e9 / calls as f64
}

/// The programs in `empty.bpf.c` for a call's entry and exit.
const EMPTY: [&str; 2] = ["enter_call", "exit_call"];
const CLOCK_ONLY: [&str; 2] = ["time_entry", "time_exit"];

fn under([entry, exit]: [&str; 2], measure: impl Fn() -> f64) -> f64 {
    let session = Session { ring_bytes: Some(0), ..Session::starting_now() };
    let mut object = Object::load(EMPTY_PROGRAMS, &[], None, &session).expect("the empty programs");
    object.attach(entry, "sys_enter").expect("the entry hook");
    object.attach(exit, "sys_exit").expect("the exit hook");
    measure()
}

fn beside_a_recording(scratch: &Scratch, measure: impl Fn() -> f64) -> f64 {
    let mut command = Run::new(iotape_path())
        .args(["record", "-o", "idle.iot", "--", "cat"])
        .current_dir(scratch.path())
        .into_command();
    let mut recorder =
        command.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().expect("iotape");
    let mut said = BufReader::new(recorder.stderr.take().expect("a pipe")).lines();
    assert!(said.next().is_some_and(|line| line.is_ok_and(|line| line.ends_with("with BPF"))));
    let measured = measure();
    assert!(recorder.wait().expect("its status").success());
    measured
}

fn call_rows(scratch: &Scratch, scale: u64) -> Vec<Row> {
    let calls = 1_000_000 * scale;
    let plain = || dd(Tracer::None, scratch, calls);
    let [bare, ours, strace, perf, empty, clock, bystander] = interleaved(
        rounds(5, scale),
        [
            &plain,
            &|| dd(Tracer::Iotape, scratch, calls),
            &|| dd(Tracer::Strace, scratch, calls / 100),
            &|| dd(Tracer::Perf, scratch, calls / 4),
            &|| under(EMPTY, plain),
            &|| under(CLOCK_ONLY, plain),
            &|| beside_a_recording(scratch, plain),
        ],
    );
    let [ours, strace, perf, empty, clock, bystander] =
        [ours, strace, perf, empty, clock, bystander].map(|time| time - bare);
    vec![
        Row {
            job: format!("cost added to a recorded call (`dd bs=512`, {calls} calls, none lost)"),
            measured: format!(
                "{ours:.0} ns, 1/{:.0} of strace's {strace:.0} ns; `perf record` {perf:.0} ns; empty programs {empty:.0} ns; with the clock {clock:.0} ns",
                strace / ours
            ),
            target: "at most 1.4 times the empty programs', and 1/120 of strace's",
            holds: ours <= 1.4 * empty && ours <= strace / 120.0,
        },
        Row {
            job: "cost added to a call of a process that is not traced".into(),
            measured: format!(
                "{bystander:.0} ns, {:.2} times the empty programs' {empty:.0} ns",
                bystander / empty
            ),
            target: "at most 1.3 times the empty programs'",
            holds: bystander <= 1.3 * empty,
        },
    ]
}

/// A recorded call's cost, beside that under an earlier binary.
pub fn beside_release(scale: u64) -> Row {
    let scratch = Scratch::new();
    let time = |tracer| dd(tracer, &scratch, 1_000_000 * scale);
    let [bare, now, before] = interleaved(
        rounds(21, scale),
        [&|| time(Tracer::None), &|| time(Tracer::Iotape), &|| time(Tracer::Release)],
    );
    Row {
        job: "cost added to a recorded call, beside the release".into(),
        measured: format!("{:.0} ns; the release {:.0} ns", now - bare, before - bare),
        target: "no more",
        holds: now <= before,
    }
}

fn latency_row(scratch: &Scratch, scale: u64) -> Row {
    let time = |tracer| dd(tracer, scratch, 500_000 * scale);
    let [bare, ours, peer] = interleaved(
        rounds(3, scale),
        [&|| time(Tracer::None), &|| time(Tracer::Latency), &|| time(Tracer::Bpftrace)],
    );
    Row {
        job: "cost added to a call by `latency`".into(),
        measured: format!("{:.0} ns; a bpftrace script {:.0} ns", ours - bare, peer - bare),
        target: "no more than bpftrace's",
        holds: ours <= peer,
    }
}

/// Does fixed work of this size in a fresh directory on disk, and gives the seconds that it took.
type Program = fn(Tracer, &Scratch, u64) -> f64;

fn program_row(name: &str, program: Program, scale: u64) -> Row {
    let time = |tracer| program(tracer, &Scratch::under(env!("CARGO_TARGET_TMPDIR")), scale);
    let plain = || time(Tracer::None);
    let [bare, ours, empty] =
        interleaved(rounds(21, scale), [&plain, &|| time(Tracer::Iotape), &|| under(EMPTY, plain)]);
    let strace = time(Tracer::Strace);
    Row {
        job: format!("{name} while recorded ({bare:.2} s untraced)"),
        measured: format!(
            "{:.3} times untraced; empty programs {:.3}; strace {:.1}",
            ours / bare,
            empty / bare,
            strace / bare
        ),
        target: "at most 1.05 times untraced",
        holds: ours <= 1.05 * bare,
    }
}

/// A build has many short processes, and so more page faults than most work.
pub fn faults_row(scale: u64) -> Row {
    let time = |tracer| make(tracer, &Scratch::under(env!("CARGO_TARGET_TMPDIR")), scale);
    let [bare, without, with] = interleaved(
        rounds(21, scale),
        [&|| time(Tracer::None), &|| time(Tracer::WithoutFaults), &|| time(Tracer::Iotape)],
    );
    Row {
        job: format!("`make -j2` while recorded ({bare:.2} s untraced)"),
        measured: format!(
            "{:.3} times untraced; {:.3} with `--without mmap`",
            with / bare,
            without / bare
        ),
        target: "faults add at most 3% of the untraced time",
        holds: with - without <= 0.03 * bare,
    }
}

/// Compiles and archives C files that each have some headers and a few dozen small functions.
fn make(tracer: Tracer, scratch: &Scratch, scale: u64) -> f64 {
    let function = |n| {
        format!(
            "int f{n}(char *s) {{ int sum = 0; while (*s) sum += printf(\"%d\", *s++ * {n}); return sum; }}\n"
        )
    };
    let functions: String = (0..30).map(function).collect();
    for file in 0..20 * scale {
        let headers = "#include <stdio.h>\n#include <stdlib.h>\n#include <string.h>\n";
        scratch.write(format!("{file}.c"), format!("{headers}{functions}"));
    }
    scratch.write(
        "Makefile",
        "CFLAGS = -O2\nall.a: $(patsubst %.c,%.o,$(wildcard *.c))\n\tar rc $@ $^\n",
    );
    let script = "TIMEFORMAT='%R seconds'; time make -s -j2";
    number_before(&tracer.run(scratch, &["bash", "-c", script]).stderr, " seconds")
}

fn sqlite(tracer: Tracer, scratch: &Scratch, scale: u64) -> f64 {
    let inserts = "insert into t values (randomblob(200));\n".repeat(400 * scale as usize);
    scratch.write("work.sql", format!("create table t (v);\n{inserts}"));
    let script = "TIMEFORMAT='%R seconds'; time sqlite3 db < work.sql";
    number_before(&tracer.run(scratch, &["bash", "-c", script]).stderr, " seconds")
}

fn db_bench(tracer: Tracer, scratch: &Scratch, scale: u64) -> f64 {
    let keys = format!("--num={}", 40_000 * scale);
    let command = [
        "db_bench",
        "--db=db",
        "--benchmarks=fillrandom,readrandom",
        "--write_buffer_size=1048576",
        "--seed=1",
        &keys,
    ];
    let report = tracer.run(scratch, &command).stdout;
    let phases = report.lines().filter(|line| line.contains("micros/op"));
    phases.map(|line| number_before(line, " micros/op") * 0.04 * scale as f64).sum()
}

/// The server and its client are both traced. They run as nobody, since PostgreSQL refuses root.
fn pgbench(tracer: Tracer, scratch: &Scratch, scale: u64) -> f64 {
    const PRELUDE: &str = "PATH=$PATH:$(echo /usr/lib/postgresql/*/bin); export PGHOST=$PWD PGDATABASE=postgres PGDATA=data
        start() { pg_ctl -s -l log -o \"-c listen_addresses= -k $PWD\" start; }; trap 'pg_ctl -s -m immediate stop' EXIT";
    let shared = Scratch::under("/var/tmp");
    std::os::unix::fs::chown(shared.path(), Some(65534), Some(65534))
        .expect("the directory's owner");
    let as_nobody = |tracer: Tracer, script: String| {
        let script = format!("cd {}; {PRELUDE}; {script}", shared.path().display());
        tracer.run(
            scratch,
            &[
                "setpriv",
                "--reuid=65534",
                "--regid=65534",
                "--clear-groups",
                "bash",
                "-ec",
                &script,
            ],
        )
    };
    as_nobody(
        Tracer::None,
        "initdb -N -A trust > /dev/null; start; pgbench -iq; psql -qc checkpoint".into(),
    );
    let transactions = 1000 * scale;
    let report = as_nobody(tracer, format!("start; pgbench -t {transactions}")).stdout;
    transactions as f64 / number_before(&report, " (without initial")
}

fn memory_row(scratch: &Scratch, scale: u64) -> Row {
    let [small, large] = [2, 20].map(|millions| {
        let count = format!("count={}", millions * 500_000 * scale);
        peak_mib(
            scratch,
            &[
                "record",
                "--backend",
                "bpf",
                "--",
                "dd",
                "if=/dev/zero",
                "of=/dev/null",
                "bs=512",
                &count,
            ],
        )
    });
    Row {
        job: format!("peak memory of `record` at {} and {} million calls", 2 * scale, 20 * scale),
        measured: format!("{small:.0} MiB and {large:.0} MiB, the kernel's rings included"),
        target: "under 200 MiB, and at most 1.25 times as much",
        holds: large < 200.0 && large <= 1.25 * small,
    }
}
