//! The command behaves as if it were not traced.

use crate::tape::{RECORD, Tape, apart, compile, eventually, record, signal, status};
use iotape_model::{EventKind, Sys};
use iotape_testkit::{Case, Scratch, case, iotape_path};
use rustix::process::Signal;
use std::fs;
use std::io::Write;
use std::process::Stdio;

pub fn cases() -> Vec<Case> {
    vec![
        case!(the_exit_status_is_the_commands),
        case!(a_command_that_cannot_run_is_refused),
        case!(the_command_inherits_signals_and_descriptors_unchanged),
        case!(the_terminal_and_job_control_work_as_if_untraced, Program("cc")),
        case!(a_stopped_command_stays_stopped_until_it_is_continued),
        case!(a_call_that_hangs_is_on_the_tape_while_it_hangs),
        case!(the_command_and_its_orphans_outlive_the_recording_unharmed),
        case!(a_killed_recorder_leaves_no_broken_process),
    ]
}

fn the_exit_status_is_the_commands() {
    let scratch = Scratch::new();
    record(&scratch).args(["sh", "-c", "exit 42"]).exits(42);
    record(&scratch).args(["sh", "-c", "kill -KILL $$"]).exits(137);
    record(&scratch).args(["sh", "-c", "trap 'exit 5' TRAP; kill -TRAP $$; exit 1"]).exits(5);
    let ended = EventKind::Exit { status: Some(5 << 8) };
    assert_eq!(Tape::read(&scratch).count(|kind| *kind == ended), 1);
}

fn a_command_that_cannot_run_is_refused() {
    let scratch = Scratch::new();
    record(&scratch).arg("./absent").refused("no such program");
    record(&scratch).arg(scratch.write("plain", "")).refused("Permission denied");
    assert!(!scratch.join("t.iot").exists());
}

fn the_command_inherits_signals_and_descriptors_unchanged() {
    let scratch = Scratch::new();
    // The low half of each mask: the C library keeps some real-time signals for itself.
    for show in [r"sed -En 's/^Sig(Ign|Blk):.{9}//p' /proc/self/status", "ls /proc/self/fd"] {
        for setup in ["", "trap '' HUP PIPE INT CHLD TSTP; exec 7</dev/null;"] {
            let seen = |by: &str| scratch.shell(&format!("{setup} exec {by} {show}")).ok().stdout;
            assert_eq!(seen(&format!("$IOTAPE {} --", RECORD.join(" "))), seen(""));
        }
    }
}

fn the_terminal_and_job_control_work_as_if_untraced() {
    let scratch = Scratch::new();
    let program = compile(&scratch, "terminal", &[]);
    let shell = || scratch.run(&program).arg("shell");
    let untraced = shell().args([&program, "job"]).ok().stdout;
    assert_eq!(untraced, "R I d stopped(20) h stopped(20) Z i x ended(143) - ");
    let traced = shell().arg(iotape_path()).args(RECORD).args(["--", &program, "job"]);
    assert_eq!(traced.ok().stdout, untraced);
}

/// The id that a script wrote to the file `pid`.
fn command_id(scratch: &Scratch) -> u32 {
    let read = || fs::read_to_string(scratch.join("pid")).ok()?.strip_suffix('\n')?.parse().ok();
    eventually("the command starts", || read().is_some());
    read().unwrap()
}

fn a_stopped_command_stays_stopped_until_it_is_continued() {
    let scratch = Scratch::new();
    let script = "echo $$ > pid; kill -STOP $$; test -e continued";
    let mut recorder = apart(record(&scratch).args(["sh", "-c", script])).spawn().unwrap();
    let pid = command_id(&scratch);
    // A tracee looks the same at each call, so wait until the tape shows that time has passed.
    eventually("a flush", || Tape::read_if_begun(&scratch).is_some_and(|t| !t.events.is_empty()));
    scratch.write("continued", "");
    eventually("the command goes on", || {
        let pid = rustix::process::Pid::from_raw(pid as i32).unwrap();
        rustix::process::kill_process(pid, Signal::CONT).is_err()
    });
    assert_eq!(recorder.wait().unwrap().code(), Some(0));
}

fn a_call_that_hangs_is_on_the_tape_while_it_hangs() {
    let scratch = Scratch::new();
    let mut recorder = apart(record(&scratch).arg("cat")).stdin(Stdio::piped()).spawn().unwrap();
    let waits = |kind: &EventKind| matches!(kind, EventKind::Pending(c) if c.sys == Sys::Read);
    eventually("a pending read", || {
        Tape::read_if_begun(&scratch).is_some_and(|t| t.count(waits) > 0)
    });
    drop(recorder.stdin.take());
    assert!(recorder.wait().unwrap().success());
}

fn the_command_and_its_orphans_outlive_the_recording_unharmed() {
    let scratch = Scratch::new();
    let script = "read go; (sleep 0.2; echo orphan > late) & echo command > early; exit 3";
    let run = scratch.iotape(RECORD).args(["--duration", "100ms", "--", "sh", "-c", script]);
    let mut recorder = apart(run).stdin(Stdio::piped()).spawn().unwrap();
    eventually("the tape is closed", || {
        let stats = scratch.iotape(["stats", "t.iot", "--json"]).finish();
        stats.status == 0 && stats.json()["truncated"] == false
    });
    recorder.stdin.take().unwrap().write_all(b"\n").unwrap();
    assert_eq!(recorder.wait().unwrap().code(), Some(3));
    assert_eq!(scratch.shell("cat early late").ok().stdout, "command\norphan\n");
    assert_eq!(Tape::read(&scratch).transfers(&scratch), [""; 0]);
}

fn a_killed_recorder_leaves_no_broken_process() {
    let scratch = Scratch::new();
    let run = record(&scratch).args(["sh", "-c", "echo $$ > pid; exec sleep 1000"]);
    let mut recorder = apart(run).spawn().unwrap();
    let pid = command_id(&scratch);
    signal(recorder.id(), Signal::KILL);
    recorder.wait().unwrap();
    eventually("the command ends", || matches!(&*status(pid, "State"), "" | "Z"));
}
