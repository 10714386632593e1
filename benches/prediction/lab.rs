//! Runs, records and replays the programs of `programs/run`, each time on fresh and cold data.

use iotape_testkit::bench::seconds;
use iotape_testkit::{Run, Scratch, SlowDisk, checkout};
use rustix::fs::{Advice, fadvise, syncfs};
use serde_json::Value;
use std::fs::File;
use std::path::{Path, PathBuf};

/// The user that the programs run as, since PostgreSQL refuses root.
const NOBODY: [&str; 6] = ["setpriv", "--reuid", "65534", "--regid", "65534", "--clear-groups"];

/// A file system to run on.
pub struct Storage {
    pub name: String,
    directory: PathBuf,
    _disk: Option<SlowDisk>,
}

impl Storage {
    pub fn disk(microseconds: u32) -> Storage {
        let disk = SlowDisk::new(&["--latency", &microseconds.to_string()]);
        let name = format!("{} ms", f64::from(microseconds) / 1e3);
        Storage { name, directory: disk.directory.clone(), _disk: Some(disk) }
    }

    fn data(&self) -> PathBuf {
        self.directory.join("data")
    }
}

/// A recording, and the directory that its program worked in.
pub struct Tape(PathBuf, PathBuf);

/// Holds the programs, their starting data and the tapes, in memory.
pub struct Lab(Scratch);

impl Lab {
    pub fn new() -> Lab {
        let scratch = Scratch::under("/dev/shm");
        scratch.run("cp").arg("-r").arg(checkout("benches/prediction/programs")).arg(".").ok();
        scratch.run("install").args(["-d", "-m", "777", "sockets", "tmpfs"]).ok();
        Lab(scratch)
    }

    pub fn tmpfs(&self) -> Storage {
        Storage { name: "tmpfs".into(), directory: self.0.join("tmpfs"), _disk: None }
    }

    fn step(&self, first: Run, step: &str, program: &str) -> Run {
        let run = first.args(NOBODY).arg(self.0.join("programs/run")).args([step, program]);
        run.env("SOCKETS", self.0.join("sockets"))
    }

    /// Gives `measure` a copy of a program's starting data, none of whose pages is cached.
    fn on_fresh_data<T>(&self, program: &str, on: &Storage, measure: impl FnOnce(&Path) -> T) -> T {
        let (start, data) = (self.0.join(program), on.data());
        if !start.exists() {
            self.0.run("install").args(["-d", "-o", NOBODY[2], program]).ok();
            self.step(Run::new("env"), "setup", program).current_dir(&start).ok();
        }
        self.0.run("cp").arg("-a").arg(start).arg(&data).ok();
        sync(&data);
        evict(&data);
        let result = measure(&data);
        clear(&data);
        result
    }

    pub fn run(&self, program: &str, on: &Storage) -> f64 {
        let run = self.step(Run::new("env"), "work", program);
        self.on_fresh_data(program, on, |data| seconds(run.current_dir(data)))
    }

    pub fn record(&self, program: &str, on: &Storage) -> Tape {
        let tape = self.0.join(format!("{}.iot", on.name));
        let record =
            self.0.iotape(["record", "--backend=bpf", "-o"]).arg(&tape).args(["--", "env"]);
        self.on_fresh_data(program, on, |data| {
            seconds(self.step(record, "work", program).current_dir(data))
        });
        Tape(tape, on.data())
    }

    /// Gives the transactions a second of PostgreSQL at full speed.
    pub fn saturate(&self, on: &Storage) -> f64 {
        self.serve(on, |run| run.arg("2")).trim().parse().expect("pgbench's rate")
    }

    /// Attaches to PostgreSQL while it gets this many transactions a second.
    pub fn record_server(&self, on: &Storage, rate: u32) -> Tape {
        let tape = self.0.join("server.iot");
        self.serve(on, |run| {
            let run = run.arg("4").arg(rate.to_string()).arg(iotape_testkit::iotape_path());
            run.args(["record", "--backend=bpf", "--duration=2s", "-o"]).arg(&tape)
        });
        Tape(tape, on.data())
    }

    fn serve(&self, on: &Storage, arguments: impl FnOnce(Run) -> Run) -> String {
        let run =
            Run::new(self.0.join("programs/serve-postgres")).env("SOCKETS", self.0.join("sockets"));
        self.on_fresh_data("postgres", on, |data| arguments(run).current_dir(data).ok().stdout)
    }

    /// Gives the replay's report. It must have no mismatch.
    pub fn replay(&self, Tape(tape, data): &Tape, on: &Storage, order: &str) -> Value {
        let root = on.directory.join("root");
        let replay = self.0.iotape(["replay", "--json", "--order", order, "--only"]).arg(data);
        let finished = replay.arg(tape).arg("--root").arg(&root).finish();
        assert!(finished.status < 2, "{}", finished.stderr);
        let report = finished.json();
        assert_eq!(report["mismatches"], 0, "{}", report["first_mismatches"]);
        if report["ratio"].is_null() {
            eprintln!("a replay gave no ratio: {}", report["load"]["differences"]);
        }
        clear(&root);
        report
    }
}

fn sync(directory: &Path) {
    syncfs(File::open(directory).expect("the directory")).expect("a sync");
}

fn evict(path: &Path) {
    let kind = path.symlink_metadata().expect("its attributes").file_type();
    if kind.is_dir() {
        path.read_dir()
            .expect("a listing")
            .for_each(|entry| evict(&entry.expect("an entry").path()));
    } else if kind.is_file() {
        fadvise(File::open(path).expect("the file"), 0, None, Advice::DontNeed)
            .expect("an eviction");
    }
}

fn clear(directory: &Path) {
    std::fs::remove_dir_all(directory).expect("the directory's removal");
    sync(directory.parent().expect("its parent"));
}
