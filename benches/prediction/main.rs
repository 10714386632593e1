//! Does a replay take as long as the program would? Records each workload on one storage, replays
//! it on another, and compares that with the program run there. It needs root.
//!
//! `cargo bench --bench prediction -- [--budget SECONDS] [--size N] [WORKLOAD|STORAGE]…` prints
//! the tables in Markdown.

mod sample;

use iotape_testkit::delay_fs::{Cache, DelayFs, Delays};
use iotape_testkit::workload::{self, Workload};
use iotape_testkit::{Run, Scratch};
use sample::Sample;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

const STORAGE: [&str; 3] = ["tmpfs", "disk", "delayed"];
const MOST_ROUNDS: usize = 200;

struct Choices {
    budget: Duration,
    size: u32,
    workloads: Vec<&'static Workload>,
    storage: Vec<&'static str>,
}

fn choices() -> Choices {
    let mut choices =
        Choices { budget: Duration::from_secs(1800), size: 10, workloads: vec![], storage: vec![] };
    let mut words = std::env::args().skip(1);
    while let Some(word) = words.next() {
        let mut number = || words.next().and_then(|n| n.parse::<u32>().ok()).expect("a number");
        let workload = workload::ALL.iter().find(|workload| workload.name == word);
        match (&word[..], workload, STORAGE.iter().find(|&&name| name == word)) {
            ("--bench", ..) => {}
            ("--budget", ..) => choices.budget = Duration::from_secs(number().into()),
            ("--size", ..) => choices.size = number(),
            (_, Some(workload), _) => choices.workloads.push(workload),
            (_, _, Some(name)) => choices.storage.push(name),
            _ => panic!("{word} is no option, workload or storage"),
        }
    }
    if choices.workloads.is_empty() {
        choices.workloads.extend(workload::ALL);
    }
    if choices.storage.is_empty() {
        choices.storage.extend(STORAGE);
    }
    choices
}

/// One workload's timings, by storage.
struct Trial<'a> {
    workload: &'a Workload,
    /// In memory: the starting data and the tapes.
    scratch: Scratch,
    places: &'a [(&'a str, PathBuf)],
    size: u32,
    real: Vec<Sample>,
    control: Vec<Sample>,
    recorded: Vec<Sample>,
    /// By the storage recorded on, and the one replayed on.
    replayed: Vec<((usize, usize), Sample)>,
}

impl<'a> Trial<'a> {
    fn new(workload: &'a Workload, places: &'a [(&'a str, PathBuf)], size: u32) -> Trial<'a> {
        let scratch = Scratch::under("/dev/shm");
        workload.set_up(&scratch, &scratch.join("start"), size);
        let samples = || places.iter().map(|_| Sample::default()).collect();
        let pairs = (0..places.len()).flat_map(|on| (0..places.len()).map(move |from| (from, on)));
        let pairs = pairs.filter(|(from, on)| from != on || places.len() == 1);
        let replayed = pairs.map(|pair| (pair, Sample::default())).collect();
        Trial {
            workload,
            scratch,
            places,
            size,
            real: samples(),
            control: samples(),
            recorded: samples(),
            replayed,
        }
    }

    /// Takes each timing once. Every round records anew, so that the recording's own scatter is
    /// part of the replay's.
    fn round(&mut self) {
        for on in 0..self.places.len() {
            let times = [false, true, false].map(|recorded| self.run(on, recorded));
            let swap = self.real[on].0.len() % 2 * 2;
            self.real[on].0.push(times[swap]);
            self.recorded[on].0.push(times[1]);
            self.control[on].0.push(times[2 - swap]);
        }
        for cell in 0..self.replayed.len() {
            let time = self.replay(self.replayed[cell].0);
            self.replayed[cell].1.0.push(time);
        }
    }

    fn data(&self, on: usize) -> PathBuf {
        self.places[on].1.join("data")
    }

    fn tape(&self, on: usize) -> PathBuf {
        self.scratch.join(format!("{on}.iot"))
    }

    /// Runs the program on fresh data. A shell times it, so that the recorder's start is left out.
    fn run(&self, on: usize, recorded: bool) -> f64 {
        let data = self.data(on);
        self.scratch.run("cp").args(["-a", "start"]).arg(&data).ok();
        sync(&data);
        let timer = r#"from=$EPOCHREALTIME; "$@" >/dev/null; echo "$from $EPOCHREALTIME""#;
        let run = match recorded {
            true => self
                .scratch
                .iotape(["record", "--backend=bpf", "-o"])
                .arg(self.tape(on))
                .args(["--", "bash"]),
            false => Run::new("bash"),
        };
        let run =
            run.args(["-ec", timer, "timer"]).args(self.workload.command(&self.scratch, self.size));
        let times = run.current_dir(&data).env("LC_ALL", "C").ok().stdout;
        let times = Vec::from_iter(
            times.split_whitespace().map(|time| time.parse::<f64>().expect("a time")),
        );
        clear(&data);
        times[1] - times[0]
    }

    fn replay(&self, (from, on): (usize, usize)) -> f64 {
        let (data, root) = (self.data(from), self.places[on].1.join("root"));
        let replay = self.scratch.iotape(["replay", "--json", "--only"]).arg(&data);
        let report = replay.arg(self.tape(from)).arg("--root").arg(&root).finish();
        assert!(report.status < 2, "{}", report.stderr);
        let report = report.json();
        if report["mismatches"] != 0 {
            eprintln!(
                "{}: {} mismatches: {}",
                self.workload.name, report["mismatches"], report["first_mismatches"][0]
            );
        }
        clear(&root);
        report["elapsed_s"].as_f64().expect("a time")
    }

    fn is_resolved(&self) -> bool {
        let replayed = self.replayed.iter().map(|(_, sample)| sample);
        self.real
            .iter()
            .chain(&self.control)
            .chain(&self.recorded)
            .chain(replayed)
            .all(Sample::is_resolved)
    }
}

fn sync(folder: &Path) {
    rustix::fs::syncfs(std::fs::File::open(folder).expect("the folder")).expect("a sync");
}

fn clear(folder: &Path) {
    std::fs::remove_dir_all(folder).expect("the folder's removal");
    sync(folder.parent().expect("its parent"));
}

fn main() {
    let Choices { budget, size, workloads, storage } = choices();
    let (memory, disk) = (Scratch::under("/dev/shm"), Scratch::under("/var/tmp"));
    let [tmpfs, backing, mount] = ["tmpfs", "backing", "mount"].map(|name| memory.join(name));
    [&tmpfs, &backing, &mount]
        .map(std::fs::create_dir)
        .into_iter()
        .for_each(|made| made.expect("a folder"));
    let [read, write, sync] = [100, 100, 500].map(Duration::from_micros);
    let delays = Delays { read, write, sync, ..Delays::default() };
    let _mounted = storage
        .contains(&"delayed")
        .then(|| DelayFs::mount(&backing, &mount, Cache::Reads, delays));
    let places = STORAGE.into_iter().zip([tmpfs, disk.path().into(), mount]);
    let places = Vec::from_iter(places.filter(|(name, _)| storage.contains(name)));

    let start = Instant::now();
    let mut trials = Vec::from_iter(
        workloads.into_iter().map(|workload| (Trial::new(workload, &places, size), Duration::ZERO)),
    );
    // The next round goes to the unresolved workload that has had the least time.
    loop {
        let open = trials
            .iter_mut()
            .filter(|(trial, _)| !trial.is_resolved() && trial.real[0].0.len() < MOST_ROUNDS);
        let Some((trial, spent)) =
            open.min_by_key(|(trial, spent)| (trial.real[0].0.len().min(6), *spent))
        else {
            break;
        };
        if start.elapsed() > budget && *spent > Duration::ZERO {
            break;
        }
        let round = Instant::now();
        trial.round();
        *spent += round.elapsed();
    }
    print(&Vec::from_iter(trials.iter().map(|(trial, _)| trial)));
}

fn percent(fraction: f64) -> String {
    format!("{:+.1}%", fraction * 100.0)
}

fn verdict(samples: [&Sample; 2]) -> &'static str {
    if samples.iter().all(|sample| sample.is_resolved()) { "yes" } else { "no" }
}

fn print(trials: &[&Trial]) {
    println!(
        "| workload | recorded on | run on | program | replay | error | runs | resolved |\n|{}",
        "---|".repeat(8)
    );
    let mut errors = Vec::new();
    for Trial { workload, places, real, replayed, .. } in trials {
        for ((from, on), replay) in replayed {
            let (name, real, error) = (workload.name, &real[*on], replay.error(&real[*on]));
            let (from, on, resolved) = (places[*from].0, places[*on].0, verdict([real, replay]));
            println!(
                "| {name} | {from} | {on} | {real} | {replay} | {} | {} | {resolved} |",
                percent(error),
                real.0.len()
            );
            errors.push((error.abs(), resolved == "yes"));
        }
    }
    for (which, only_resolved) in [("all", false), ("resolved", true)] {
        let chosen = Vec::from_iter(
            errors.iter().filter(|cell| cell.1 || !only_resolved).map(|cell| cell.0 * 100.0),
        );
        if let Some(worst) = chosen.iter().copied().reduce(f64::max) {
            let mean = chosen.iter().sum::<f64>() / chosen.len() as f64;
            println!(
                "\nOver {which} {} cells: mean error {mean:.1}%, largest {worst:.1}%.",
                chosen.len()
            );
        }
    }
    println!(
        "\n| workload | storage | program | again (control) | resolved | while recorded | resolved |\n|{}",
        "---|".repeat(7)
    );
    for Trial { workload, places, real, control, recorded, .. } in trials {
        for (on, real) in real.iter().enumerate() {
            let [control, recorded] = [&control[on], &recorded[on]].map(|other| {
                format!("{} | {}", percent(other.error(real)), verdict([real, other]))
            });
            println!("| {} | {} | {real} | {control} | {recorded} |", workload.name, places[on].0);
        }
    }
}
