//! Are `predict` and `probe` right? Compares them with real runs on `tools/slow-disk`. It needs
//! root and a quiet machine.
//!
//! `cargo bench --bench sizing -- [--keep DIR] [--runs N] [times|probe|size-for|PROGRAM]…` prints the
//! tables in Markdown. With `--keep`, tapes and real times stay in DIR and are used again, so that a
//! change of the model is scored in seconds.

mod program;

use iotape_testkit::{Run, Scratch, SlowDisk, iotape_path};
use program::Program;
use std::cell::OnceCell;
use std::path::PathBuf;

/// The programs of the prediction experiment, without those that the model was developed on.
const PROGRAMS: &[&str] = &[
    "sqlite-lookups",
    "rsync",
    "python-start",
    "rocksdb-reads",
    "pipeline",
    "redis",
    "make",
    "python-threads",
    "node",
    "rocksdb-writers",
    "postgres",
];

/// The settings of a slow disk: microseconds of latency and for a flush, IOPS, and MiB a second.
#[derive(Clone, Copy)]
struct Setting([u64; 4]);

const FAST: Setting = Setting([0; 4]);
const SETTINGS: [(&str, Setting); 3] = [
    ("latency", Setting([1500, 0, 0, 0])),
    ("IOPS", Setting([200, 0, 800, 0])),
    ("flushes", Setting([500, 3000, 0, 0])),
];

impl Setting {
    fn disk(self) -> SlowDisk {
        let flags = ["--latency", "--flush", "--iops", "--mib"].into_iter().zip(self.0);
        let words =
            Vec::from_iter(flags.flat_map(|(flag, value)| [flag.into(), value.to_string()]));
        SlowDisk::new(&Vec::from_iter(words.iter().map(String::as_str)))
    }

    fn spec(self) -> String {
        let [latency, flush, iops, mib] = self.0;
        let mut spec = format!("latency={latency}us,flush={flush}us");
        spec.extend((iops > 0).then(|| format!(",iops={iops}")));
        spec.extend((mib > 0).then(|| format!(",throughput={mib}MiB/s")));
        spec
    }
}

/// The microseconds of a read and of a flush, as fio measures them. The loop driver and FUSE add
/// to those of the setting, most of all where the CPUs are slow to wake.
fn measured(disk: &SlowDisk, Setting([_, _, iops, mib]): Setting) -> Setting {
    let fio = |flags: &str, pointer| {
        let job = "--name=j --size=4M --direct=1 --runtime=1 --time_based --output-format=json";
        let pace = format!("--rate_iops={}", if iops > 0 { iops * 3 / 4 } else { 0 });
        let words = job.split(' ').chain(flags.split(' ')).chain([&pace[..]]);
        let report = Run::new("fio").args(words).current_dir(&disk.directory).ok().json();
        report["jobs"][0].pointer(pointer).and_then(|ns| ns.as_u64()).expect("a median") / 1000
    };
    let latency = fio("--rw=randread", "/read/clat_ns/percentile/50.000000");
    let flush = fio("--rw=randwrite --fdatasync=1", "/sync/lat_ns/percentile/50.000000");
    Setting([latency, flush, iops, mib])
}

/// A disk of some setting, which is only made if a time or a tape is not known yet.
struct LazyDisk {
    setting: Setting,
    disk: OnceCell<SlowDisk>,
}

impl LazyDisk {
    fn new(setting: Setting) -> LazyDisk {
        LazyDisk { setting, disk: OnceCell::new() }
    }

    fn disk(&self) -> &SlowDisk {
        self.disk.get_or_init(|| self.setting.disk())
    }
}

fn main() {
    let scratch = Scratch::under("/var/tmp");
    let (mut kept, mut runs) = (PathBuf::from(scratch.path()), 3);
    let (mut parts, mut names) = (Vec::new(), Vec::new());
    let mut words = std::env::args().skip(1);
    while let Some(word) = words.next() {
        match &word[..] {
            "--bench" => {}
            "--keep" => {
                kept = std::path::absolute(words.next().expect("a directory")).expect("a path")
            }
            "--runs" => runs = words.next().and_then(|n| n.parse().ok()).expect("a number"),
            "times" | "probe" | "size-for" => parts.push(word),
            _ => names.push(word),
        }
    }
    let is_all = parts.is_empty() && names.is_empty();
    let wants = |part: &str| is_all || parts.iter().any(|chosen| chosen == part);
    if wants("times") && names.is_empty() {
        names.extend(PROGRAMS.iter().map(ToString::to_string));
    }
    if !names.is_empty() {
        times(names.iter().map(|name| Program::new(name, &kept)), runs);
    }
    if wants("probe") {
        probes();
    }
    if wants("size-for") {
        sizes(["rsync", "sqlite-lookups", "make"].map(|name| Program::new(name, &kept)), runs);
    }
}

fn times(programs: impl Iterator<Item = Program>, runs: usize) {
    println!(
        "| program | bound by | real | from calls | with block requests | limit | in range |\n|{}",
        "---|".repeat(7)
    );
    let (fast, slow) = (LazyDisk::new(FAST), SETTINGS.map(|(_, setting)| LazyDisk::new(setting)));
    let (mut errors, mut in_range) = ([Vec::new(), Vec::new()], 0);
    let specs = slow.each_ref().map(|on| measured(on.disk(), on.setting).spec());
    let flags = Vec::from_iter(specs.iter().flat_map(|spec| ["--disk".into(), spec.clone()]));
    for program in programs {
        let results = [false, true].map(|with_block| program.predict(&fast, with_block, &flags));
        for (at, (bound, _)) in SETTINGS.into_iter().enumerate() {
            let real = program.real_time(&slow[at], runs);
            let cells = [0, 1].map(|basis| {
                let error = results[basis]["disks"][at]["predicted_s"].as_f64().expect("a time")
                    / real
                    - 1.0;
                errors[basis].push(100.0 * error.abs());
                format!("{:+.0}%", 100.0 * error)
            });
            let row = &results[0]["disks"][at];
            let [low, high] =
                ["low", "high"].map(|end| row["range_s"][end].as_f64().expect("a time"));
            let is_inside = (low..=high).contains(&real);
            in_range += usize::from(is_inside);
            println!(
                "| {} | {bound} | {:.0} ms | {} | {} | {} |",
                program.name,
                real * 1e3,
                cells.join(" | "),
                row["limit"].as_str().expect("a limit"),
                if is_inside { "yes" } else { "no" }
            );
        }
    }
    for (basis, errors) in ["From calls", "With block requests"].into_iter().zip(&errors) {
        let mean = errors.iter().sum::<f64>() / errors.len() as f64;
        println!(
            "\n{basis}: mean error {mean:.1}%, largest {:.1}%.",
            errors.iter().copied().fold(0.0, f64::max)
        );
    }
    println!("\nAs fio measures them, the disks are {}.", specs.join(" and "));
    println!("\nThe real time is in the range in {in_range} of {} cases.\n", errors[0].len());
}

fn probes() {
    println!("| slow disk | latency | flush | IOPS | throughput | took |\n|{}", "---|".repeat(6));
    for setting in [Setting([1000, 2000, 3000, 125]), Setting([5000, 10_000, 150, 20])] {
        let (disk, start) = (setting.disk(), std::time::Instant::now());
        let found =
            Run::new(iotape_path()).args(["probe", "--json"]).arg(&disk.directory).ok().json();
        let took = start.elapsed().as_secs_f64();
        let error = |(key, set): (&str, u64)| {
            format!("{:+.1}%", 100.0 * (found[key].as_f64().expect("a figure") / set as f64 - 1.0))
        };
        for (name, truth) in [("set to", setting), ("by fio", measured(&disk, setting))] {
            let keys =
                ["latency_us", "flush_us", "iops", "throughput_mib_s"].into_iter().zip(truth.0);
            let errors = Vec::from_iter(keys.map(error)).join(" | ");
            println!("| {name} `{}` | {errors} | {took:.0} s |", truth.spec());
        }
    }
    println!();
}

fn sizes(programs: [Program; 3], runs: usize) {
    println!(
        "| program | chosen for `duration > 2s` | real | with 30% less |\n|{}",
        "---|".repeat(4)
    );
    let fast = LazyDisk::new(FAST);
    for program in programs {
        let flags = ["--disk", "latency=500us", "--size-for", "duration > 2s"].map(String::from);
        let found = &program.predict(&fast, false, &flags)["size_for"][0];
        let [iops, mib] =
            ["iops", "throughput_mib_s"].map(|key| found[key].as_f64().expect("a limit"));
        let on = |share: f64| {
            let [iops, mib] = [iops, mib].map(|limit| (limit * share).ceil() as u64);
            program.real_time(&LazyDisk::new(Setting([500, 0, iops, mib])), runs)
        };
        println!(
            "| {} | {iops} IOPS, {mib:.1} MiB/s | {:.2} s | {:.2} s |",
            program.name,
            on(1.0),
            on(0.7)
        );
    }
}
