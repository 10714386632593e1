//! What `watch` and `top` cost when they are left running.

use iotape_testkit::Scratch;
use iotape_testkit::bench::{Row, interleaved, rounds};
use rustix::process::{Pid, Signal, kill_process};
use std::fs;
use std::process::{Child, Stdio};
use std::time::Duration;

/// The memory is read this many times a run, and a tape is asked for at every fourth.
const READINGS: u64 = 20;

/// The time of a call under `watch`, beside that under `record`.
pub fn cost_rows(scale: u64) -> Vec<Row> {
    let (scratch, calls) = (Scratch::new(), 1_000_000 * scale);
    let count = format!("count={}", calls / 2);
    let dd = |tracer: &[&str]| {
        let command = ["--", "dd", "if=/dev/zero", "of=/dev/null", "bs=512", &count];
        let said = scratch.iotape(tracer).args(command).env("LC_ALL", "C").ok().stderr;
        assert!(!said.contains("iotape: warning"), "{said}");
        let seconds = said.split(" s,").next().and_then(|before| before.rsplit(' ').next());
        seconds.and_then(|word| word.parse::<f64>().ok()).expect("dd's time") * 1e9 / calls as f64
    };
    let record = || dd(&["record", "-o", "t.iot"]);
    let watch = || dd(&["watch", "--dir", "tapes", "--alert", "any p99 > 1s"]);
    let [first, watched, second] = interleaved(rounds(9, scale), [&record, &watch, &record]);
    vec![Row {
        job: format!("a call's time under `watch` (`dd bs=512`, {calls} calls, none lost)"),
        measured: format!(
            "{watched:.0} ns; two series under `record` {first:.0} and {second:.0} ns"
        ),
        target: "no more than under `record`, within 3%",
        holds: watched <= 1.03 * first.max(second),
    }]
}

/// Their memory through a minute, or `scale` minutes, of files and processes that come and go.
pub fn memory_rows(scale: u64) -> Vec<Row> {
    let scratch = Scratch::under("/dev/shm");
    let program = Scratch::new();
    let load = scratch.run(program.compile("tests/watch/load.c", &[])).arg("churn");
    let mut load = load.into_command().stdin(Stdio::piped()).spawn().expect("the load");
    let pid = load.id().to_string();
    let start = |flags: &[&str]| {
        let mut command = scratch.iotape(flags).args(["-p", &pid]).into_command();
        command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().expect("iotape")
    };
    let keep = format!("{}s", 3 * scale);
    let watch =
        ["watch", "--dir", "tapes", "--keep", &keep, "--hang", "1m", "--prometheus", "watch.prom"];
    let commands = [("watch", start(&watch)), ("top", start(&["top", "--json"]))];
    let reading = |number: u64| {
        std::thread::sleep(Duration::from_secs(60 * scale / READINGS));
        if number % 4 == 1 {
            kill_process(Pid::from_child(&commands[0].1), Signal::USR1).expect("a signal");
        }
        commands.each_ref().map(|(_, child)| [mib(child, "VmRSS:"), mib(child, "VmHWM:")])
    };
    let readings: Vec<_> = (0..READINGS).map(reading).collect();
    drop(load.stdin.take());
    assert!(load.wait().expect("its status").success());
    let row = |(which, (name, child)): (usize, (&str, Child))| {
        let ended = child.wait_with_output().expect("its status");
        let said = String::from_utf8_lossy(&ended.stderr);
        assert!(ended.status.success() && !said.contains("warning"), "{said}");
        let most =
            |part: &[[[f64; 2]; 2]]| part.iter().map(|one| one[which][0]).fold(0.0, f64::max);
        let quarters: Vec<f64> = readings.chunks(READINGS as usize / 4).map(most).collect();
        let peak = readings[readings.len() - 1][which][1];
        Row {
            job: format!(
                "`{name}` memory through {scale} min of files and processes that come and go"
            ),
            measured: format!("{quarters:.1?} MiB by quarter; peak {peak:.1} MiB"),
            target: "under 100 MiB; the last quarter at most 1.05 times the second",
            holds: peak < 100.0 && quarters[3] <= 1.05 * quarters[1],
        }
    };
    commands.into_iter().enumerate().map(row).collect()
}

fn mib(process: &Child, key: &str) -> f64 {
    let status = fs::read_to_string(format!("/proc/{}/status", process.id())).expect("its status");
    let line = status.lines().find_map(|line| line.strip_prefix(key)).expect("a running process");
    line.trim().trim_end_matches(" kB").parse::<f64>().expect("a size") / 1024.0
}
