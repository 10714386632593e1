//! Does a replay take as long as the program would? Records each workload on one storage, replays
//! it on another, and compares that with the program run there. It needs root.
//!
//! `cargo bench --bench prediction -- [--budget SECONDS] [--size N] [WORKLOAD|STORAGE]…` prints
//! the tables in Markdown.

mod sample;

use iotape_testkit::bench::seconds;
use iotape_testkit::delay_fs::{Cache, DelayFs, Delays};
use iotape_testkit::workload::{self, Workload};
use iotape_testkit::{Run, Scratch};
use sample::Sample;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

const STORAGE: [&str; 3] = ["tmpfs", "disk", "delayed"];
const LEAST_ROUNDS: usize = 6;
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

/// One workload's timings.
struct Trial<'a> {
    workload: &'a Workload,
    /// In memory: the starting data and the tapes.
    scratch: Scratch,
    size: u32,
    places: Vec<Place<'a>>,
}

/// What was timed on one storage.
struct Place<'a> {
    name: &'a str,
    folder: &'a Path,
    real: Sample,
    control: Sample,
    recorded: Sample,
    /// By the storage that was recorded on.
    replayed: Vec<(usize, Sample)>,
    /// The storage and number of each recording that was replayed, once for each time.
    tapes: Vec<(usize, usize)>,
    spent: Duration,
}

impl Place<'_> {
    fn rounds(&self) -> usize {
        self.real.0.len()
    }

    fn is_resolved(&self) -> bool {
        let replayed = self.replayed.iter().map(|(_, sample)| sample);
        [&self.real, &self.control, &self.recorded]
            .into_iter()
            .chain(replayed)
            .all(Sample::is_resolved)
    }
}

impl<'a> Trial<'a> {
    fn new(workload: &'a Workload, storage: &'a [(&'a str, PathBuf)], size: u32) -> Trial<'a> {
        let scratch = Scratch::under("/dev/shm");
        workload.set_up(&scratch, &scratch.join("start"), size);
        let place = |(on, (name, folder)): (usize, &'a (&'a str, PathBuf))| {
            let others = (0..storage.len()).filter(|&from| from != on || storage.len() == 1);
            let replayed = others.map(|from| (from, Sample::default())).collect();
            let (real, control, recorded, tapes, spent) = Default::default();
            Place { name, folder, real, control, recorded, replayed, tapes, spent }
        };
        let places = storage.iter().enumerate().map(place).collect();
        let trial = Trial { workload, scratch, size, places };
        (0..storage.len()).for_each(|on| _ = trial.record(on, 0));
        trial
    }

    /// Takes each timing on one storage once. Replays take each other storage's least used
    /// recording, so that the recordings' own scatter is part of theirs.
    fn round(&mut self, on: usize) {
        let (start, round) = (Instant::now(), self.places[on].rounds());
        let first = self.run(on);
        let recorded = self.record(on, round + 1);
        let choose = |&(from, _): &(usize, Sample)| {
            let uses = |tape: &_| self.places[on].tapes.iter().filter(|&used| used == tape).count();
            let tapes = (0..=self.places[from].rounds()).rev().map(|number| (from, number));
            tapes.min_by_key(uses).expect("a recording")
        };
        let tapes = Vec::from_iter(self.places[on].replayed.iter().map(choose));
        let replays =
            Vec::from_iter(tapes.iter().map(|&(from, number)| self.replay(from, number, on)));
        let last = self.run(on);
        let place = &mut self.places[on];
        let (real, control) = if round % 2 == 0 { (first, last) } else { (last, first) };
        place.tapes.extend(tapes);
        place.real.0.push(real);
        place.control.0.push(control);
        place.recorded.0.push(recorded);
        place.replayed.iter_mut().zip(replays).for_each(|((_, sample), time)| sample.0.push(time));
        place.spent += start.elapsed();
    }

    fn data(&self, on: usize) -> PathBuf {
        self.places[on].folder.join("data")
    }

    fn tape(&self, on: usize, number: usize) -> PathBuf {
        self.scratch.join(format!("{on}-{number}.iot"))
    }

    /// Gives `measure` a fresh data folder.
    fn on_fresh_data(&self, on: usize, measure: impl FnOnce(&Path) -> f64) -> f64 {
        let data = self.data(on);
        self.scratch.run("cp").args(["-a", "start"]).arg(&data).ok();
        sync(&data);
        let time = measure(&data);
        clear(&data);
        time
    }

    fn run(&self, on: usize) -> f64 {
        let command = self.workload.command(&self.scratch, self.size);
        let run = Run::new(&command[0]).args(&command[1..]).env("LC_ALL", "C");
        self.on_fresh_data(on, |data| seconds(run.current_dir(data)))
    }

    /// The time is the tape's, which leaves out the recorder's start.
    fn record(&self, on: usize, number: usize) -> f64 {
        let tape = self.tape(on, number);
        let record = self.scratch.iotape(["record", "--backend=bpf", "-o"]).arg(&tape).arg("--");
        let record =
            record.args(self.workload.command(&self.scratch, self.size)).env("LC_ALL", "C");
        self.on_fresh_data(on, |data| seconds(record.current_dir(data)));
        let stats = self.scratch.iotape(["stats", "--json"]).arg(&tape).ok().json();
        assert_eq!(stats["lost"], 0);
        stats["duration_s"].as_f64().expect("a time")
    }

    fn replay(&self, from: usize, number: usize, on: usize) -> f64 {
        let root = self.places[on].folder.join("root");
        let replay = self.scratch.iotape(["replay", "--json", "--only"]).arg(self.data(from));
        let report = replay.arg(self.tape(from, number)).arg("--root").arg(&root).finish();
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
    let mut trials =
        Vec::from_iter(workloads.into_iter().map(|workload| Trial::new(workload, &places, size)));
    // Once all have enough rounds for an interval, the next goes to the unresolved workload and
    // storage that has had the least time.
    loop {
        let all = (0..trials.len()).flat_map(|trial| (0..places.len()).map(move |on| (trial, on)));
        let open = all.map(|(trial, on)| (trial, on, &trials[trial].places[on]));
        let open = open.filter(|(.., place)| !place.is_resolved() && place.rounds() < MOST_ROUNDS);
        let next = open.min_by_key(|(.., place)| (place.rounds().min(LEAST_ROUNDS), place.spent));
        match next.filter(|(.., place)| place.rounds() == 0 || start.elapsed() < budget) {
            Some((trial, on, _)) => trials[trial].round(on),
            None => break,
        }
    }
    print(&trials);
}

fn percent(fraction: f64) -> String {
    format!("{:+.1}%", fraction * 100.0)
}

fn verdict(samples: [&Sample; 2]) -> &'static str {
    if samples.iter().all(|sample| sample.is_resolved()) { "yes" } else { "no" }
}

fn print(trials: &[Trial]) {
    println!(
        "| workload | recorded on | run on | program | replay | error | runs | resolved |\n|{}",
        "---|".repeat(8)
    );
    let mut errors = Vec::new();
    for Trial { workload, places, .. } in trials {
        let cells = places.iter().flat_map(|on| on.replayed.iter().map(move |cell| (on, cell)));
        for (Place { name: on, real, .. }, (from, replay)) in cells {
            let (name, error) = (workload.name, replay.error(real));
            let (from, resolved) = (places[*from].name, verdict([real, replay]));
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
    for Trial { workload, places, .. } in trials {
        for Place { name, real, control, recorded, .. } in places {
            let [control, recorded] = [control, recorded].map(|other| {
                format!("{} | {}", percent(other.error(real)), verdict([real, other]))
            });
            println!("| {} | {name} | {real} | {control} | {recorded} |", workload.name);
        }
    }
}
