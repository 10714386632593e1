//! What the BPF recorder costs: for a call, for real programs, for bystanders, and in memory.
//!
//! Each program reports its own time, so that no recorder's start-up counts as a cost of calls.

use iotape_capture::probe::{Object, Session};
use iotape_testkit::bench::{Row, interleaved, peak_mib, rounds};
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
    let mut rows = call_rows(&scratch, scale);
    rows.extend(
        [("sqlite3", sqlite as Program), ("db_bench", db_bench), ("pgbench", pgbench)]
            .map(|(name, program)| program_row(name, program, scale)),
    );
    rows.push(latency_row(&scratch, scale));
    rows.push(memory_row(&scratch, scale));
    rows
}

/// What a program runs under.
#[derive(Clone, Copy)]
enum Tracer {
    None,
    Iotape,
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

fn under_empty_programs(measure: impl Fn() -> f64) -> f64 {
    let session = Session { ring_bytes: Some(0), ..Session::starting_now() };
    let mut object = Object::load(EMPTY_PROGRAMS, &[], None, &session).expect("the empty programs");
    object.attach("enter_call", "sys_enter").expect("the entry hook");
    object.attach("exit_call", "sys_exit").expect("the exit hook");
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
    let [bare, ours, strace, perf, empty, bystander] = interleaved(
        rounds(5, scale),
        [
            &plain,
            &|| dd(Tracer::Iotape, scratch, calls),
            &|| dd(Tracer::Strace, scratch, calls / 100),
            &|| dd(Tracer::Perf, scratch, calls / 4),
            &|| under_empty_programs(plain),
            &|| beside_a_recording(scratch, plain),
        ],
    );
    let [ours, strace, perf, empty, bystander] =
        [ours, strace, perf, empty, bystander].map(|time| time - bare);
    vec![
        Row {
            job: format!("cost added to a recorded call (`dd bs=512`, {calls} calls, none lost)"),
            measured: format!(
                "{ours:.0} ns, 1/{:.0} of strace's {strace:.0} ns; `perf record` {perf:.0} ns; empty programs {empty:.0} ns",
                strace / ours
            ),
            target: "at most 1/100 of strace's, and below perf's",
            holds: ours <= strace / 100.0 && ours < perf,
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

/// Does fixed work of this size in a fresh folder on disk, and gives the seconds that it took.
type Program = fn(Tracer, &Scratch, u64) -> f64;

fn program_row(name: &str, program: Program, scale: u64) -> Row {
    let time = |tracer| program(tracer, &Scratch::under(env!("CARGO_TARGET_TMPDIR")), scale);
    let plain = || time(Tracer::None);
    let [bare, ours, empty] = interleaved(
        rounds(21, scale),
        [&plain, &|| time(Tracer::Iotape), &|| under_empty_programs(plain)],
    );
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
    std::os::unix::fs::chown(shared.path(), Some(65534), Some(65534)).expect("the folder's owner");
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
