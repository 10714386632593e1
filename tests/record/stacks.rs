//! `--with stacks`. The case that depends on the kernel is in `kernel/stacks.rs`.

use crate::recording::{Background, Trace, eventually};
use iotape_testkit::{Case, Scratch, case, workload};
use std::collections::BTreeMap;
use std::io::Write;

pub fn cases() -> Vec<Case> {
    vec![
        case!(
            stripped_and_static_programs_unwind,
            Bpf,
            Program("cc"),
            Program("strip"),
            Program("nm")
        ),
        case!(a_sample_of_quick_calls_adds_up_to_all_of_them, Bpf, Program("cc")),
        case!(a_running_program_has_names_after_its_file_is_gone, Bpf, Program("cc")),
        case!(
            a_program_in_a_container_that_has_ended_has_names,
            Bpf,
            Program("cc"),
            Program("unshare")
        ),
        case!(only_names_reach_the_tape_and_anonymizing_hides_them, Bpf, Program("cc")),
        case!(
            only_a_perf_map_that_the_process_owns_is_read,
            Bpf,
            Program("cc"),
            Program("unshare"),
            Program("setpriv")
        ),
        case!(javascript_has_names, Bpf, Program("node"), Program("unshare")),
        case!(a_stripped_go_program_has_names, Bpf, Program("go")),
        case!(postgresql_commits_in_xlogflush, Bpf, File("/usr/lib/postgresql")),
        case!(profile_records_them_unless_told_not_to, Bpf),
        case!(they_need_bpf),
    ]
}

/// Builds `./savers`, which has no frame pointers.
pub fn add_savers(scratch: &Scratch, flags: &[&str]) {
    let flags = [&["-O2", "-fomit-frame-pointer"], flags].concat();
    scratch.compile("tests/record/programs/savers.c", &flags);
}

pub fn record(scratch: &Scratch, command: &[&str]) -> Trace {
    Trace::record(scratch, &[&["--with", "stacks", "--"], command].concat())
}

/// The folded stacks of `t.iot`, with this weight.
pub fn folded(scratch: &Scratch, weight: &str) -> BTreeMap<String, u64> {
    let convert = ["convert", "t.iot", "--to", "folded", "--weight", weight, "-o", "-"];
    let line = |line: &str| {
        let (frames, weight) = line.rsplit_once(' ').unwrap();
        (frames.to_owned(), weight.parse().unwrap())
    };
    scratch.iotape(convert).ok().stdout.lines().map(line).collect()
}

/// The weight of the stacks that have all of these pieces.
pub fn weight_with(stacks: &BTreeMap<String, u64>, pieces: &[&str]) -> u64 {
    let has_all = |frames: &String| pieces.iter().all(|piece| frames.contains(piece));
    stacks.iter().filter(|(frames, _)| has_all(frames)).map(|(_, weight)| weight).sum()
}

#[track_caller]
pub fn assert_30_and_10(scratch: &Scratch) {
    let stacks = folded(scratch, "calls");
    let syncs = ["savers;main;save_state;fsync", "savers;main;save_log;fsync"];
    assert_eq!(syncs.map(|frames| stacks.get(frames)), [Some(&30), Some(&10)], "{stacks:#?}");
}

fn stripped_and_static_programs_unwind() {
    let scratch = Scratch::new();
    for flags in [&["-pie"], &["-no-pie"], &["-static"]] {
        add_savers(&scratch, flags);
        let symbols = scratch.run("nm").arg("savers").ok().stdout;
        let place = |function: &str| {
            let line = symbols.lines().find(|line| line.ends_with(&format!(" {function}")));
            format!("savers+0x{}", line.unwrap()[..16].trim_start_matches('0'))
        };
        scratch.run("strip").arg("savers").ok();
        let trace = record(&scratch, &["./savers"]);
        let syncs = trace.calls_of(iotape_model::Sys::Fsync);
        let count = |function| {
            let callers = [place(function), place("main")].map(String::into_bytes);
            let stacks = syncs.iter().filter_map(|call| call.stack());
            stacks.filter(|stack| stack.frames().skip(1).take(2).eq(&callers)).count()
        };
        assert_eq!([count("save_state"), count("save_log")], [30, 10], "{flags:?}: {syncs:?}");
    }
}

fn a_sample_of_quick_calls_adds_up_to_all_of_them() {
    let scratch = Scratch::new();
    add_savers(&scratch, &[]);
    let trace = record(&scratch, &["./savers", "reads"]);
    let reads = trace.calls_of(iotape_model::Sys::Pread64);
    let sampled = reads.iter().filter(|call| call.stack().is_some()).count();
    // aarch64 is tested under emulation, where few calls are quick and only the rate limit holds.
    let seconds = trace.events.last().unwrap().time.seconds();
    let rate_limit = if cfg!(target_arch = "aarch64") { (2000.0 * seconds) as usize } else { 0 };
    let most = reads.len() / 4 + rate_limit;
    assert!(sampled < most, "{sampled} of {} calls have a stack, in {seconds} s", reads.len());
    // An estimate from n independent samples has a variance of the sum of their squared weights.
    let stacks = folded(&scratch, "calls");
    for (function, calls) in [("read_often", 150_000.0), ("read_seldom", 50_000.0)] {
        let squares = reads.iter().filter_map(|call| {
            call.stack()?.frames().find(|name| *name == function.as_bytes())?;
            Some((call.stack_time()?.0 as f64 / call.duration?.0 as f64).powi(2))
        });
        let deviation = squares.sum::<f64>().sqrt();
        let estimate = weight_with(&stacks, &[function]) as f64;
        assert!((estimate - calls).abs() < 8.0 * deviation, "{function}: {estimate} ± {deviation}");
    }
}

fn a_running_program_has_names_after_its_file_is_gone() {
    let scratch = Scratch::new();
    add_savers(&scratch, &[]);
    let mut program = Background::start(scratch.run(scratch.join("savers")).arg("wait"));
    eventually(|| scratch.join("data").exists());
    std::fs::rename(scratch.write("other", "no program"), scratch.join("savers")).unwrap();
    let pid = program.0.id().to_string();
    let mut recorder = Background::recorder(&scratch, &["--with", "stacks", "-p", &pid]);
    // It stays until its input ends, as a server would.
    program.0.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    let has_sync = || {
        let trace = scratch.iotape(["print", "t.iot"]).finish().stdout;
        trace.contains("fdatasync")
    };
    eventually(has_sync);
    drop(program.0.stdin.take());
    assert_eq!(recorder.status(), Some(0));
    assert_30_and_10(&scratch);
}

fn a_program_in_a_container_that_has_ended_has_names() {
    let scratch = Scratch::new();
    add_savers(&scratch, &[]);
    scratch
        .shell(
            "mkdir -p image/app root/{usr,opt}; mv savers image/app; cp -d /lib /lib64 root || :",
        )
        .ok();
    // There the program is /opt/savers, and the process's id is 1.
    let inside =
        "mount --bind /usr root/usr; mount --bind image/app root/opt; exec chroot root /opt/savers";
    record(&scratch, &["unshare", "--mount", "--pid", "--fork", "sh", "-ec", inside]);
    assert_30_and_10(&scratch);
}

fn only_names_reach_the_tape_and_anonymizing_hides_them() {
    let scratch = Scratch::new();
    add_savers(&scratch, &[]);
    record(&scratch, &["./savers"]);
    let plain = |name: &str| {
        let tape = std::fs::read(scratch.join(name)).unwrap();
        let starts =
            (0..tape.len()).filter(|&at| tape[at..].starts_with(&[0x28, 0xb5, 0x2f, 0xfd]));
        let mut all = Vec::new();
        for start in starts {
            let mut frame = zstd::Decoder::new(&tape[start..]).unwrap().single_frame();
            _ = std::io::copy(&mut frame, &mut all);
        }
        String::from_utf8_lossy(&all).into_owned()
    };
    assert!(plain("t.iot").contains("save_state") && !plain("t.iot").contains("hunter2"));

    let weights = |stacks: BTreeMap<String, u64>| {
        let mut weights: Vec<u64> = stacks.into_values().collect();
        weights.sort_unstable();
        weights
    };
    let before = weights(folded(&scratch, "time"));
    scratch.iotape(["convert", "t.iot", "--anonymize", "-o", "hidden.iot"]).ok();
    for name in ["save_state", "savers", "libc", "main"] {
        assert!(!plain("hidden.iot").contains(name), "{name}");
    }
    std::fs::rename(scratch.join("hidden.iot"), scratch.join("t.iot")).unwrap();
    assert_eq!(weights(folded(&scratch, "time")), before);
}

/// Runs a script as process 1 of a container whose `/tmp` is the scratch directory's `tmp`. Another
/// process keeps the container's mounts until the recording is over.
fn record_with_own_tmp(scratch: &Scratch, script: &str) {
    let mut keeper = scratch.run("unshare").args(["--mount", "sh", "-ec"]);
    keeper = keeper.arg(
        "mkdir -p -m 1777 tmp; mount --no-canonicalize --bind tmp /tmp; touch /tmp/ready; exec cat",
    );
    let keeper = Background::start(keeper);
    eventually(|| std::fs::remove_file(scratch.join("tmp/ready")).is_ok());
    let target = keeper.0.id().to_string();
    let script = format!("cd /tmp; {script}");
    let enter = ["nsenter", "--mount", "--target", &target];
    record(scratch, &[&enter[..], &["unshare", "--pid", "--fork", "sh", "-ec", &script]].concat());
}

fn only_a_perf_map_that_the_process_owns_is_read() {
    let scratch = Scratch::new();
    scratch.compile("tests/record/programs/compiles.c", &[]);
    scratch.shell("mkdir -m 1777 tmp; mv compiles tmp").ok();
    let map = "echo '10000000 1000 compiled;name' >";
    for (making, is_read) in [
        (format!("{map} perf-1.map; chown 65534 perf-1.map"), true),
        (format!("{map} perf-1.map; chown 65533 perf-1.map"), false),
        (format!("{map} private; chmod 600 private; ln -s private perf-1.map"), false),
        (format!("{map} private; chmod 600 private; ln private perf-1.map"), false),
        (
            format!("{map} perf-1.map; chown 65534 perf-1.map; touch -d '1 hour ago' perf-1.map"),
            false,
        ),
        ("mkfifo perf-1.map; chown 65534 perf-1.map".into(), false),
    ] {
        let run = "exec setpriv --reuid 65534 ./compiles";
        record_with_own_tmp(&scratch, &format!("rm -f private perf-1.map; {making}; {run}"));
        let stacks = folded(&scratch, "calls");
        let name = if is_read { "compiled:name" } else { "[unknown]" };
        assert_eq!(
            stacks.get(&format!("compiles;main;{name};fsync")),
            Some(&1),
            "{making}: {stacks:#?}"
        );
    }
}

fn javascript_has_names() {
    let scratch = Scratch::new();
    let script = "const fs = require('fs'), fd = fs.openSync('data', 'w');
        function saveState() { fs.fsyncSync(fd); }
        for (let i = 0; i < 5; i++) saveState();";
    scratch.write("tmp/app.js", script);
    record_with_own_tmp(
        &scratch,
        "exec node --perf-basic-prof --interpreted-frames-native-stack app.js",
    );
    let stacks = folded(&scratch, "calls");
    assert_eq!(
        weight_with(&stacks, &["node::Start", "saveState /tmp/app.js", ";fsync"]),
        5,
        "{stacks:#?}"
    );
}

fn a_stripped_go_program_has_names() {
    let scratch = Scratch::new();
    let source =
        "package main\nimport \"os\"\n//go:noinline\nfunc saveState(f *os.File) { f.Sync() }
        func main() { f, _ := os.Create(\"data\"); saveState(f); saveState(f) }";
    scratch.write("app.go", source);
    let build = scratch.run("go").args(["build", "-ldflags=-s -w", "app.go"]);
    build.env("GOCACHE", scratch.join("cache")).ok();
    record(&scratch, &["./app"]);
    let stacks = folded(&scratch, "calls");
    assert_eq!(
        weight_with(&stacks, &["main.main;main.saveState;os.(*File).Sync;", ";fsync"]),
        2,
        "{stacks:#?}"
    );
}

fn postgresql_commits_in_xlogflush() {
    let scratch = Scratch::new();
    let postgres = workload::ALL.iter().find(|workload| workload.name == "postgres").unwrap();
    let directory = scratch.join("data");
    postgres.set_up(&scratch, &directory, 1);
    let record = scratch.iotape(["record", "--with", "stacks", "-o"]).arg(scratch.join("t.iot"));
    record.arg("--").args(postgres.command(&scratch, 1)).current_dir(directory).ok();
    let stacks = folded(&scratch, "calls");
    // Two clients commit 25 times each, and one sync can serve both.
    let commits = weight_with(
        &stacks,
        &["main;PostmasterMain", "CommitTransactionCommand", "XLogFlush", ";fdatasync"],
    );
    assert!(commits >= 25, "{stacks:#?}");
}

fn profile_records_them_unless_told_not_to() {
    let scratch = Scratch::new();
    let profile = |flags: &[&str]| {
        scratch
            .iotape(["profile", "--without=block", "-o", "t"])
            .args(flags)
            .args(["--", "sync", "."])
            .ok();
    };
    profile(&[]);
    assert_eq!(weight_with(&folded(&scratch, "calls"), &["sync;", ";fsync"]), 1);
    for flags in [["--without", "stacks"], ["--backend", "ptrace"]] {
        profile(&flags);
        scratch.iotape(["convert", "t.iot", "-o", "t.folded"]).refused("--with stacks");
        assert!(!scratch.join("t.folded").exists());
    }
}

fn they_need_bpf() {
    let record = ["record", "--backend", "ptrace", "--with", "stacks", "--", "true"];
    Scratch::new().iotape(record).refused("--with stacks needs BPF");
}
