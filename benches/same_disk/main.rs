//! Does a replay on the disk that was recorded put the same load on it, and take the same time?
//! The device's own counters are the witness. It needs root.
//!
//! `cargo bench --bench same_disk -- [--size N] [--rounds N] [PROGRAM|ext4|xfs|started|attached|cold|warm|verdict]…`
//! prints the tables in Markdown. A word narrows the runs of its kind. Each figure is the median of its rounds.

mod programs;
mod trial;

use iotape_testkit::bench::median;
use iotape_testkit::{DiskCounters, SlowDisk};
use programs::Program;
use serde_json::Value;
use trial::Trial;

/// Differences below these are the replay's own marker and the readings' own syncs.
const NOISE: DiskCounters =
    DiskCounters { reads: 4, bytes_read: 64 << 10, bytes_written: 128 << 10, flushes: 4 };

/// Those of `all` that are among the `words`, or else all.
fn chosen<'a>(all: &[&'a str], words: &[String]) -> Vec<&'a str> {
    let named =
        Vec::from_iter(all.iter().copied().filter(|one| words.iter().any(|word| word == one)));
    if named.is_empty() { all.to_vec() } else { named }
}

fn main() {
    let mut words = Vec::from_iter(std::env::args().skip(1));
    let mut number = |flag: &str, usual: u32| {
        let given = words.iter().position(|word| word == flag).map(|at| words.remove(at + 1));
        given.map_or(usual, |given| given.parse().expect("a number"))
    };
    let (size, rounds) = (number("--size", 4), number("--rounds", 1));
    let programs = programs::all();
    let names =
        Vec::from_iter(programs.iter().map(|program| program.workload.name).chain(["verdict"]));
    let names = chosen(&names, &words);
    let can_run = |program: &&Program| {
        let lacking = Vec::from_iter(program.workload.needs.iter().filter(|need| !need.is_met()));
        lacking.iter().for_each(|need| eprintln!("{} needs {need:?}", program.workload.name));
        lacking.is_empty()
    };
    let file_systems = chosen(&["ext4", "xfs"], &words);

    println!(
        "| program | run | reads | KiB read | KiB written | flushes | ms | ms while recorded | ms of CPU | audit |"
    );
    println!("|---|---|---|---|---|---|---|---|---|---|");
    let named = programs.iter().filter(|program| names.contains(&program.workload.name));
    for trial in named.filter(can_run).map(|program| Trial::new(program, size)) {
        for file_system in &file_systems {
            let disk = SlowDisk::new(&["--latency", "500", "--flush", "1000", "--fs", file_system]);
            for how in chosen(&["started", "attached"], &words) {
                for cache in chosen(&["cold", "warm"], &words) {
                    let round = |_| {
                        trial.set_up(&disk, cache == "cold");
                        let untraced = trial.time_untraced(&disk, how == "attached");
                        trial.set_up(&disk, cache == "cold");
                        let (program, stopped) = match how {
                            "started" => (trial.record_started(&disk), 0.0),
                            _ => trial.record_attached(&disk)?,
                        };
                        let untraced = untraced.map(|time| time + stopped);
                        let (replay, report) = trial.replay(&disk, &[]);
                        Some(Round { untraced, program, replay, report })
                    };
                    let cells = cells(&Vec::from_iter((0..rounds).filter_map(round)));
                    println!(
                        "| {} | {file_system}, {how}, {cache} | {cells} |",
                        trial.program.workload.name
                    );
                }
            }
        }
    }
    let etcd = programs.iter().filter(|program| program.workload.name == "etcd");
    if let Some(etcd) = etcd.filter(|_| names.contains(&"verdict")).find(can_run) {
        verdicts(&Trial::new(etcd, size), &file_systems);
    }
}

/// One recording and its replay.
struct Round {
    /// The seconds of a run without the recorder, if it is no server's.
    untraced: Option<f64>,
    program: DiskCounters,
    replay: DiskCounters,
    report: Value,
}

/// The program's figures and the replay's. Those that differ by over 10% are bold.
fn cells(rounds: &[Round]) -> String {
    if rounds.is_empty() {
        return "ended before the attach | | | | | | |".into();
    }
    let middle = |of: &dyn Fn(&Round) -> f64| median(rounds.iter().map(of).collect());
    let pair = |program: f64, replay: f64, noise: f64| {
        let stress = if (replay - program).abs() > noise.max(program / 10.0) { "**" } else { "" };
        format!("{stress}{program:.0} / {replay:.0}{stress}")
    };
    let counted = |of: fn(DiskCounters) -> u64| {
        let [program, replay] =
            [middle(&|it| of(it.program) as f64), middle(&|it| of(it.replay) as f64)];
        pair(program, replay, of(NOISE) as f64)
    };
    let millis =
        |key| middle(&|it| it.report.pointer(key).and_then(Value::as_f64).unwrap_or(0.0) * 1e3);
    let untraced = Vec::from_iter(rounds.iter().filter_map(|round| round.untraced));
    let time = if untraced.is_empty() { millis("/original_s") } else { median(untraced) * 1e3 };
    let any = |fails: fn(&Value) -> bool| rounds.iter().any(|round| fails(&round.report));
    let audit = match (any(|it| it["mismatches"] != 0), any(|it| it["load"]["same"] != true)) {
        (true, _) => "mismatches",
        (false, true) => "not the same",
        (false, false) => "same",
    };
    [
        counted(|counters| counters.reads),
        counted(|counters| counters.bytes_read >> 10),
        counted(|counters| counters.bytes_written >> 10),
        counted(|counters| counters.flushes),
        pair(time, millis("/elapsed_s"), 0.0),
        format!("{:.0}", millis("/original_s")),
        format!("{:.0} / {:.0}", millis("/load/recorded/cpu_s"), millis("/load/replayed/cpu_s")),
        audit.into(),
    ]
    .join(" | ")
}

/// Judges etcd and its replay by etcd's rule. The slower disk passes it if the log's blocks are
/// taken to be written already, and fails it in truth.
fn verdicts(etcd: &Trial, file_systems: &[&str]) {
    const RULE: &str = "fdatasync p99 > 10ms";
    println!("\n| disk | etcd | its replay |\n|---|---|---|");
    for file_system in file_systems {
        for (latency, flush) in [("200", "300"), ("1000", "4000")] {
            let disk =
                SlowDisk::new(&["--latency", latency, "--flush", flush, "--fs", file_system]);
            etcd.set_up(&disk, false);
            etcd.record_attached(&disk);
            etcd.replay(&disk, &["-o", "replay.iot"]);
            let [real, replayed] = ["t.iot", "replay.iot"].map(|tape| {
                let judged =
                    etcd.iotape(["latency", tape, "--path", "*.wal", "--alert", RULE]).finish();
                assert!(judged.status < 2, "{}", judged.stderr);
                let row = judged.stdout.lines().find(|line| line.starts_with("fdatasync"));
                let row = Vec::from_iter(row.unwrap_or_default().split_whitespace()).join(" ");
                format!("{} (`{row}`)", if judged.status == 0 { "passes" } else { "fails" })
            });
            println!("| {file_system}, {latency} µs, flush {flush} µs | {real} | {replayed} |");
        }
    }
}
