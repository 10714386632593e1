//! `record` as a user meets it: statuses, owners, signals and refusals.

use crate::recording::{Background, RECORD, Trace, eventually, file_totals};
use iotape_model::{Origin, Sys};
use iotape_testkit::{Case, Scratch, case, iotape_path};
use rustix::process::Signal;
use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::time::{Duration, Instant};

pub fn cases() -> Vec<Case> {
    vec![
        case!(the_command_s_status_is_passed_on, Bpf),
        case!(what_the_command_leaves_running_is_followed_to_its_end, Bpf),
        case!(the_duration_ends_the_tape_and_not_the_command, Bpf),
        case!(
            a_time_namespace_changes_nothing,
            Bpf,
            Program("unshare"),
            File("/proc/self/ns/time")
        ),
        case!(a_signal_goes_to_the_command_and_the_tape_is_complete, Bpf),
        case!(the_command_runs_as_the_user_and_the_tape_is_the_sudo_caller_s, Bpf),
        case!(an_ordinary_user_gets_ptrace_and_is_told_why, Root, Program("setpriv")),
        case!(a_target_that_cannot_start_spares_the_old_tape),
        case!(a_tape_that_cannot_be_made_keeps_the_command_from_running),
        case!(a_full_disk_is_an_error_with_a_cure, Bpf, File("/dev/full")),
    ]
}

fn the_command_s_status_is_passed_on() {
    let scratch = Scratch::new();
    assert_eq!(
        scratch.iotape(RECORD).args(["--", "sh", "-c", "echo out; exit 7"]).exits(7).stdout,
        "out\n"
    );
    scratch.iotape(RECORD).args(["--", "sh", "-c", "kill -TERM $$"]).exits(143);
}

fn what_the_command_leaves_running_is_followed_to_its_end() {
    let scratch = Scratch::new();
    Trace::record(&scratch, &["--", "sh", "-c", "(sleep 0.3; echo late > f) &"]);
    assert_eq!(file_totals(&scratch, "f"), [0, 1, 0, 5]);
}

fn the_duration_ends_the_tape_and_not_the_command() {
    let scratch = Scratch::new();
    let mut recorder = Background::recorder(
        &scratch,
        &["--duration", "50ms", "--", "sh", "-c", "read x; echo > f; exit 3"],
    );
    let tape = scratch.join("t.iot");
    eventually(|| {
        tape.metadata().is_ok_and(|tape| tape.len() > 100) && !Trace::read(&tape).truncated
    });
    drop(recorder.0.stdin.take());
    assert_eq!(recorder.status(), Some(3));
    assert!(scratch.join("f").exists() && Trace::read(&tape).calls_of(Sys::Write).is_empty());
}

fn a_time_namespace_changes_nothing() {
    let scratch = Scratch::new();
    let seen = ["0", "-2", "1000"].map(|offset| {
        let record = scratch.run("unshare").args(["--time", "--fork", "--monotonic", offset]);
        let began = Instant::now();
        record.arg(iotape_path()).args(RECORD).args(["--", "sleep", "0.1"]).ok();
        let trace = Trace::read(&scratch.join("t.iot"));
        let length = Duration::from(trace.events.last().unwrap().time);
        assert!(
            (Duration::from_millis(100)..began.elapsed()).contains(&length),
            "{offset}: {length:?}"
        );
        trace.calls().len()
    });
    assert_eq!(seen, [seen[0]; 3]);
}

fn a_signal_goes_to_the_command_and_the_tape_is_complete() {
    let scratch = Scratch::new();
    let mut recorder =
        Background::recorder(&scratch, &["--", "sh", "-c", "echo > f; exec sleep 600"]);
    eventually(|| scratch.join("f").metadata().is_ok_and(|file| file.len() == 1));
    recorder.signal(Signal::TERM);
    assert_eq!(recorder.status(), Some(143));
    assert!(!Trace::read(&scratch.join("t.iot")).truncated);
    assert_eq!(file_totals(&scratch, "f"), [0, 1, 0, 1]);
}

fn the_command_runs_as_the_user_and_the_tape_is_the_sudo_caller_s() {
    let scratch = Scratch::new();
    let record = scratch.iotape(RECORD).env("SUDO_UID", "1234").env("SUDO_GID", "567");
    assert_eq!(record.args(["--user", "nobody", "--", "id", "-un"]).ok().stdout, "nobody\n");
    let tape = scratch.join("t.iot").metadata().unwrap();
    assert_eq!((tape.uid(), tape.gid(), tape.mode() & 0o777), (1234, 567, 0o600));
}

fn an_ordinary_user_gets_ptrace_and_is_told_why() {
    let scratch = Scratch::new();
    fs::set_permissions(scratch.path(), fs::Permissions::from_mode(0o777)).unwrap();
    scratch.run("install").arg(iotape_path()).arg("iotape").ok();
    let record = || {
        scratch.run("setpriv").args([
            "--reuid=65534",
            "--regid=65534",
            "--clear-groups",
            "./iotape",
            "record",
            "-o",
            "t.iot",
        ])
    };
    let said = record().args(["--", "true"]).ok().stderr;
    assert!(said.contains("tracing with ptrace") && said.contains("needs root"), "{said}");
    assert_eq!(Trace::read(&scratch.join("t.iot")).header.origin, Origin::Ptrace);
    record().args(["--backend", "bpf", "--", "true"]).refused("sudo");
    record().args(["--with", "mmap", "--", "true"]).refused("sudo");
}

fn a_target_that_cannot_start_spares_the_old_tape() {
    let scratch = Scratch::new();
    let old = scratch.write("trace.iot", "old");
    for (args, message) in [
        (&[][..], "nothing to trace"),
        (&["--", "no-such-program"], "no such program"),
        (&["-p", "4194304"], "no such process"),
        (&["--user", "no-such-user", "--", "true"], "no such user"),
        (&["--backend", "ptrace", "--with", "mmap", "--", "true"], "needs BPF"),
        (&["-o", "-", "--", "true"], "would mix"),
    ] {
        scratch.iotape(["record"]).args(args).refused(message);
    }
    assert_eq!(fs::read(old).unwrap(), b"old");
    assert_eq!(fs::read_dir(scratch.path()).unwrap().count(), 1);
}

fn a_tape_that_cannot_be_made_keeps_the_command_from_running() {
    let scratch = Scratch::new();
    scratch.iotape(["record", "-o", "absent/t.iot", "--", "touch", "ran"]).refused("absent/t.iot");
    assert!(!scratch.join("ran").exists());
}

fn a_full_disk_is_an_error_with_a_cure() {
    Scratch::new().iotape(["record", "-o", "/dev/full", "--", "true"]).refused("free some space");
}
