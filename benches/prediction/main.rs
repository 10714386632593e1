//! Does a replay take as long as the program would? Records each program on one disk, replays it
//! on another, and compares that with the program run there. It needs root.
//!
//! `cargo bench --bench prediction -- [--rounds N] [--orders] [SET|PROGRAM]…` prints the tables in
//! Markdown. The sets are `development`, `held-out`, `commits` and `server`. `--orders` also replays
//! in the recorded order.

mod lab;

use iotape_testkit::bench::median;
use lab::{Lab, Storage};
use serde_json::Value;

/// The rules were worked out on the first set. The second only scores them, so never tune to it.
const SETS: [(&str, &[&str]); 2] = [
    (
        "development",
        &[
            "sqlite",
            "git",
            "tar",
            "python-start",
            "postgres",
            "postgres-tpcb",
            "rocksdb-writers",
            "python-threads",
            "node",
            "pipeline",
            "xargs",
        ],
    ),
    (
        "held-out",
        &[
            "sqlite-lookups",
            "rsync",
            "rocksdb-reads",
            "java-start",
            "redis",
            "etcd",
            "java-pool",
            "python-processes",
            "make",
        ],
    ),
];
const COMMITS: [&str; 3] = ["commits-group", "commits-serial", "commits-pool"];

/// The disks' latencies, in microseconds.
const FAST: u32 = 50;
const SLOW: u32 = 700;
/// The transactions a second that the server is recorded under, and the disks that it is judged on.
const RATE: u32 = 1000;
const SERVER_DISKS: [u32; 3] = [700, 2000, 10_000];

struct Choices {
    rounds: usize,
    with_recorded_order: bool,
    names: Vec<String>,
}

impl Choices {
    fn parse() -> Choices {
        let mut choices = Choices { rounds: 5, with_recorded_order: false, names: Vec::new() };
        let mut words = std::env::args().skip(1);
        let sets = SETS.iter().flat_map(|(set, programs)| programs.iter().chain([set]));
        let known = Vec::from_iter(sets.chain(&COMMITS).chain(&["commits", "server"]).copied());
        while let Some(word) = words.next() {
            match &word[..] {
                "--bench" => {}
                "--rounds" => {
                    choices.rounds = words.next().and_then(|n| n.parse().ok()).expect("a number")
                }
                "--orders" => choices.with_recorded_order = true,
                name if known.contains(&name) => choices.names.push(word),
                _ => panic!("{word} is no option, set or program"),
            }
        }
        choices
    }

    fn has(&self, set: &str, program: &str) -> bool {
        self.names.is_empty() || self.names.iter().any(|name| name == set || name == program)
    }
}

/// One program's replays from one storage onto another, and its own runs there.
#[derive(Default)]
struct Cell {
    real: Vec<f64>,
    adaptive: Vec<Value>,
    recorded: Vec<Value>,
}

/// The median of a figure of some reports, or NaN if any lacks it.
fn figure(reports: &[Value], pointer: &str) -> f64 {
    let figures: Option<_> =
        reports.iter().map(|report| report.pointer(pointer)?.as_f64()).collect();
    figures.filter(|_| !reports.is_empty()).map_or(f64::NAN, median)
}

/// A cell's error, whether its range holds the real time, and half that range's relative width.
struct Score {
    error: f64,
    is_inside: bool,
    width: f64,
}

impl Cell {
    fn print(&self, program: &str, from: &Storage, onto: &Storage) -> Score {
        let real = median(self.real.clone());
        let scatter = self.real.iter().map(|time| (time / real - 1.0).abs()).fold(0.0, f64::max);
        let [time, low, high] =
            ["/elapsed_s", "/range_s/low", "/range_s/high"].map(|key| figure(&self.adaptive, key));
        let recorded = Some(figure(&self.recorded, "/elapsed_s")).filter(|time| time.is_finite());
        let patterns = self.adaptive[0]["patterns"].as_array().into_iter().flatten();
        println!(
            "| {program} | {} | {} | {:.0} ms ±{:.0}% | {} | {:.0} to {:.0} ms | {} | {} |",
            from.name,
            onto.name,
            real * 1e3,
            scatter * 100.0,
            percent(time / real),
            low * 1e3,
            high * 1e3,
            recorded.map_or("-".into(), |time| percent(time / real)),
            Vec::from_iter(patterns.filter_map(Value::as_str)).join(", "),
        );
        let (error, width) = ((time / real - 1.0).abs(), (high - low) / 2.0 / time);
        Score { error, is_inside: (low..=high).contains(&real), width }
    }
}

fn percent(ratio: f64) -> String {
    format!("{:+.0}%", (ratio - 1.0) * 100.0)
}

/// Scores each program on each pair of storage to record on and to replay onto. Each round makes
/// a new recording, so that the recordings' own scatter is part of the replays'.
fn score(
    lab: &Lab,
    choices: &Choices,
    set: &str,
    programs: &[&str],
    pairs: &[(&Storage, &Storage)],
) {
    println!(
        "\n| {set} | recorded on | run on | program | replay | range | in recorded order | patterns |\n|{}",
        "---|".repeat(8)
    );
    let mut scores = Vec::new();
    for (program, &(from, onto)) in
        programs.iter().flat_map(|program| pairs.iter().map(move |pair| (program, pair)))
    {
        let mut cell = Cell::default();
        for _ in 0..choices.rounds {
            let tape = lab.record(program, from);
            cell.real.push(lab.run(program, onto));
            let adaptive = lab.replay(&tape, onto, "adaptive");
            if choices.with_recorded_order {
                let recorded = lab.replay(&tape, onto, "recorded");
                assert!(
                    ["bytes_read", "bytes_written"]
                        .iter()
                        .all(|key| recorded[key] == adaptive[key])
                );
                cell.recorded.push(recorded);
            }
            cell.adaptive.push(adaptive);
        }
        scores.push(cell.print(program, from, onto));
    }
    let errors = || scores.iter().map(|score| score.error * 100.0);
    println!(
        "\nMean error {:.1}%, largest {:.1}%. The real time is inside {} of {} ranges, whose median is ±{:.0}%.",
        errors().sum::<f64>() / scores.len() as f64,
        errors().fold(0.0, f64::max),
        scores.iter().filter(|score| score.is_inside).count(),
        scores.len(),
        median(scores.iter().map(|score| score.width * 100.0).collect()),
    );
}

fn judge_server(lab: &Lab, rounds: usize, from: &Storage) {
    println!(
        "\n| server on | real headroom | replay's headroom | error | keeps up |\n|{}",
        "---|".repeat(5)
    );
    let tape = lab.record_server(from, RATE);
    for onto in SERVER_DISKS.into_iter().map(Storage::disk) {
        let real = median((0..rounds).map(|_| lab.saturate(&onto) / f64::from(RATE)).collect());
        let reports = Vec::from_iter((0..rounds).map(|_| lab.replay(&tape, &onto, "adaptive")));
        let headroom = figure(&reports, "/server/headroom");
        let keeps_up = reports.iter().filter(|report| report["server"]["keeps_up"] == true).count();
        println!(
            "| {} | {real:.2} | {headroom:.2} | {} | {keeps_up} of {rounds} |",
            onto.name,
            percent(headroom / real)
        );
    }
}

fn main() {
    let (choices, lab) = (Choices::parse(), Lab::new());
    let (fast, slow) = (Storage::disk(FAST), Storage::disk(SLOW));
    let chosen = |set, all: &[&'static str]| {
        Vec::from_iter(all.iter().copied().filter(|it| choices.has(set, it)))
    };
    for (set, programs) in SETS.map(|(set, all)| (set, chosen(set, all))) {
        if !programs.is_empty() {
            score(&lab, &choices, set, &programs, &[(&fast, &slow), (&slow, &fast)]);
        }
    }
    let programs = chosen("commits", &COMMITS);
    if !programs.is_empty() {
        let (from, tmpfs, onto) = (Storage::disk(200), lab.tmpfs(), Storage::disk(2000));
        score(&lab, &choices, "commits", &programs, &[(&from, &onto), (&tmpfs, &onto)]);
    }
    if choices.has("server", "server") {
        judge_server(&lab, choices.rounds, &fast);
    }
}
