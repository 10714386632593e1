//! One of the prediction experiment's programs, with its tapes and its real times.

use crate::LazyDisk;
use iotape_testkit::bench::{median, seconds};
use iotape_testkit::{Run, Scratch, SlowDisk, checkout, iotape_path};
use std::fs;
use std::path::{Path, PathBuf};

/// The user that programs run as, since PostgreSQL refuses to run as root.
const NOBODY: &str = "65534";

pub struct Program {
    pub name: String,
    /// Its starting data, tapes and times.
    kept: PathBuf,
    /// A copy of the programs that any user can read, and their sockets.
    scratch: Scratch,
}

impl Program {
    pub fn new(name: &str, kept: &Path) -> Program {
        let program = Program {
            name: name.into(),
            kept: kept.join(name),
            scratch: Scratch::under("/dev/shm"),
        };
        program
            .scratch
            .run("cp")
            .arg("-r")
            .arg(checkout("benches/prediction/programs"))
            .arg(".")
            .ok();
        program
            .scratch
            .shell(&format!("mkdir sockets start; chown {NOBODY} sockets start; chmod 755 ."))
            .ok();
        if !program.kept.join("start").exists() {
            let words = program.words("setup");
            Run::new(&words[0]).args(&words[1..]).current_dir(program.scratch.join("start")).ok();
            fs::create_dir_all(&program.kept).expect("a directory");
            program.scratch.run("mv").arg("start").arg(&program.kept).ok();
        }
        program
    }

    fn words(&self, step: &str) -> Vec<String> {
        let sockets = format!("SOCKETS={}", self.scratch.join("sockets").display());
        let script = self.scratch.join("programs/run").display().to_string();
        let user = ["setpriv", "--reuid", NOBODY, "--regid", NOBODY, "--clear-groups"];
        [&user[..], &["env", &sockets, "bash", &script, step, &self.name]]
            .concat()
            .into_iter()
            .map(String::from)
            .collect()
    }

    /// Puts the starting data on a disk, with nothing of it cached, and gives its directory.
    fn put_on(&self, disk: &SlowDisk) -> PathBuf {
        let data = disk.directory.join("data");
        Run::new("rm").arg("-rf").arg(&data).ok();
        Run::new("cp").arg("-a").arg(self.kept.join("start")).arg(&data).ok();
        disk.remount();
        data
    }

    /// The median of some runs on a disk.
    pub fn real_time(&self, on: &LazyDisk, runs: usize) -> f64 {
        let file = self.kept.join(on.setting.spec().replace('/', "-"));
        let known = fs::read_to_string(&file).unwrap_or_default();
        let mut times =
            Vec::from_iter(known.lines().map(|line| line.parse::<f64>().expect("a time")));
        if times.len() < runs {
            let (disk, words) = (on.disk(), self.words("work"));
            let run =
                || seconds(Run::new(&words[0]).args(&words[1..]).current_dir(self.put_on(disk)));
            times.resize_with(runs, run);
            fs::write(file, String::from_iter(times.iter().map(|time| format!("{time}\n"))))
                .expect("room");
        }
        median(times)
    }

    /// `predict --json` for a recording on a fast disk, of which only the data moves.
    pub fn predict(
        &self,
        fast: &LazyDisk,
        with_block: bool,
        flags: &[String],
    ) -> serde_json::Value {
        let tape = self.kept.join(if with_block { "block.iot" } else { "calls.iot" });
        if !tape.exists() {
            let disk = fast.disk();
            let layers = ["--with", "block", "--device", &disk.device];
            let record = Run::new(iotape_path()).args(["record", "--backend=bpf", "-o"]).arg(&tape);
            let record = record.args(if with_block { &layers[..] } else { &[] });
            record.arg("--").args(self.words("work")).current_dir(self.put_on(disk)).ok();
        }
        Run::new(iotape_path())
            .args(["predict", "--json", "--only", "."])
            .arg(tape)
            .args(flags)
            .ok()
            .json()
    }
}
