//! `ioprofiler-trace`, with the installed strace.

use crate::ioreplay::ioreplay;
use crate::{bytes_by_path, stats};
use iotape_testkit::{Case, Scratch, case};
use rustix::process::{Pid, Signal, kill_process_group};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::time::Duration;

pub fn cases() -> Vec<Case> {
    vec![
        case!(a_program_is_traced_into_both_forms, Program("strace"), Program("cc")),
        case!(a_process_is_traced_until_it_ends_or_ctrl_c, Root, Program("strace")),
    ]
}

fn a_program_is_traced_into_both_forms() {
    let scratch = Scratch::new();
    let trace = |words: &[&str]| scratch.iotape(["ioprofiler-trace"]).args(words);
    scratch.compile("tests/importers/workload.c", &[]);
    trace(&["-o", "run", "-b", "./workload", "-p", "1"]).ok();
    let bytes = bytes_by_path(&stats(&scratch, "run.log", &["--cwd", "/w"]).json(), "/w");
    assert_eq!(bytes["/w/log"], (0, 77));
    assert!(
        ioreplay(&scratch, "-P -F bin -f run.bin").ok().stdout.contains(", addr, 1000) = 1000")
    );
    trace(&["false"]).ok();
    assert!(scratch.join("ioproftrace.log").metadata().unwrap().len() > 0);
    trace(&["./absent"]).refused("recorded nothing");
    assert!(trace(&["-h"]).ok().stderr.contains("Usage"));
    trace(&[]).exits(1);
    trace(&["-z", "true"]).exits(1);
}

/// Waits until the log shows `text`. The limit only turns a hang into a failure.
fn wait_for(scratch: &Scratch, text: &str) {
    let log = || std::fs::read_to_string(scratch.join("run.log")).unwrap_or_default();
    for _ in 0..30_000 {
        if log().contains(text) {
            return;
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    panic!("no {text} in {}", log());
}

fn a_process_is_traced_until_it_ends_or_ctrl_c() {
    for is_interrupted in [false, true] {
        let scratch = Scratch::new();
        let mut shell =
            scratch.shell("read; printf hello > out; : < out; read; exit 3").into_command();
        let mut target = shell.stdin(Stdio::piped()).spawn().unwrap();
        let mut lines = target.stdin.take().unwrap();
        let words = ["ioprofiler-trace", "-b", "-o", "run", "-p", &target.id().to_string()];
        let mut tracer = scratch.iotape(words).into_command().process_group(0).spawn().unwrap();
        wait_for(&scratch, "read(0");
        writeln!(lines).unwrap();
        wait_for(&scratch, "\"out\", O_RDONLY");
        if is_interrupted {
            kill_process_group(Pid::from_child(&tracer), Signal::INT).unwrap();
            tracer.wait().unwrap();
        }
        // The process goes on to its own end, traced or not.
        writeln!(lines).unwrap();
        assert_eq!(target.wait().unwrap().code(), Some(3));
        assert_eq!(tracer.wait().unwrap().code(), Some(0));
        let directory = scratch.path().to_str().unwrap();
        let bytes =
            bytes_by_path(&stats(&scratch, "run.log", &["--cwd", directory]).json(), directory);
        assert_eq!(bytes[&format!("{directory}/out")], (0, 5));
        let listing = ioreplay(&scratch, "-P -F bin -f run.bin").ok().stdout;
        assert!(listing.contains("write(1, addr, 5) = 5"), "{listing}");
    }
    // No process has an id above 2^22.
    Scratch::new()
        .iotape(["ioprofiler-trace", "-p", "5000000", "true"])
        .refused("recorded nothing");
}
