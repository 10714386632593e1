//! The audit of calls, whose counters each kernel keeps in its own way.

use crate::recording::{Background, Trace};
use iotape_testkit::{Case, Scratch, case};
use rustix::process::Signal;
use serde_json::{Value, json};
use std::fs;
use std::io::{BufRead, BufReader, Write};

pub fn cases() -> Vec<Case> {
    vec![
        case!(processes_that_come_and_go_have_the_kernels_counts, Bpf),
        case!(calls_that_are_under_way_at_either_end_are_no_shortfall, Bpf),
        case!(what_a_process_does_outside_the_cgroup_is_no_shortfall, InGuest),
    ]
}

/// The audit of the threads on `t.iot`, which must have no shortfall.
fn tasks(scratch: &Scratch) -> Value {
    let mut audit = scratch.iotape(["stats", "--json", "t.iot"]).ok().json()["audit"].take();
    assert_eq!(audit["shortfall"], false, "{audit}");
    assert_eq!(audit["tasks"]["unchecked"], 0);
    audit["tasks"].take()
}

fn exact(count: u64) -> Value {
    json!({"kernel": count, "recorded": count, "missing": 0})
}

/// The kernel counts its own reads of each program, also of a script and of one that it refuses.
/// `cat` copies with `copy_file_range`, which counts as a read and as a write.
fn processes_that_come_and_go_have_the_kernels_counts() {
    let scratch = Scratch::new();
    scratch.write("script", "#!/bin/sh\ndd if=/dev/zero of=a bs=1000 count=7 status=none");
    scratch.shell("install script runnable; install /dev/null empty").ok();
    Trace::record(&scratch, &["--", "sh", "-c", "./runnable; ./empty; cat a > b; true"]);
    let tasks = tasks(&scratch);
    assert_eq!(tasks["threads"], 5);
    assert_eq!(tasks["bytes_written"], exact(14_000));
    assert_eq!(tasks["bytes_read"]["recorded"], tasks["bytes_read"]["kernel"]);
    // The kernel leaves out the copy that finds the end of the file.
    assert_eq!(tasks["writes"], json!({"kernel": 8, "recorded": 9, "missing": 0}));
    assert_eq!(tasks["reads"]["recorded"], tasks["reads"]["kernel"].as_u64().unwrap() + 1);
    assert!(tasks["cpu_s"].as_f64().unwrap() > 0.0);
}

/// `dd` is nearly always inside a long read.
fn calls_that_are_under_way_at_either_end_are_no_shortfall() {
    let scratch = Scratch::new();
    let copy = scratch.run("dd").args(["if=/dev/urandom", "of=/dev/null", "bs=256k"]);
    let reader = Background::start(copy);
    let counted = || {
        let io = fs::read_to_string(format!("/proc/{}/io", reader.0.id())).unwrap();
        io.lines().find_map(|line| line.strip_prefix("syscw: ")?.parse::<u64>().ok()).unwrap()
    };
    let mut recorder = Background::recorder(&scratch, &["-p", &reader.0.id().to_string()]);
    let before = counted();
    crate::recording::eventually(|| counted() > before + 5);
    recorder.signal(Signal::INT);
    assert_eq!(recorder.status(), Some(0));
    let tasks = tasks(&scratch);
    assert_eq!(tasks["threads"], 1);
    assert!((5..=counted()).contains(&tasks["writes"]["kernel"].as_u64().unwrap()), "{tasks}");
}

fn what_a_process_does_outside_the_cgroup_is_no_shortfall() {
    let scratch = Scratch::new();
    fs::create_dir_all("/sys/fs/cgroup/audited").unwrap();
    let script = "join() { echo 0 > /sys/fs/cgroup/$1/cgroup.procs; }
        read -r go; join audited; echo in > a; join .; echo out > a; echo out > a
        join audited; echo in > a; join .; echo done; read -r end";
    let mut shell = Background::start(scratch.run("sh").args(["-c", script]));
    let mut recorder = Background::recorder(&scratch, &["--cgroup", "/sys/fs/cgroup/audited"]);
    shell.0.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    BufReader::new(shell.0.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    recorder.signal(Signal::INT);
    assert_eq!(recorder.status(), Some(0));
    // Twice "in", and the two writes that took it out. The second that brought it in can show too.
    let writes = tasks(&scratch)["writes"]["kernel"].as_u64().unwrap();
    assert!((4..=5).contains(&writes), "{writes}");
}
