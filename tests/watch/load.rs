//! The programs of `load.c`, and the commands that watch them.

use crate::recording::Background;
use iotape_testkit::{Run, Scratch, iotape_path};
use rustix::process::Signal;
use serde_json::Value;
use std::fs;
use std::io::{BufRead, BufReader, Lines, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{ChildStderr, ChildStdout};

/// The program. Outside a guest it is compiled; a guest is slow, and runs what its host left.
pub fn program(scratch: &Scratch) -> PathBuf {
    let shared = iotape_path().with_file_name("watch-load");
    if std::env::var_os("IOTAPE_TEST_GUEST").is_some() {
        return shared;
    }
    scratch.compile("tests/watch/load.c", &[])
}

/// Leaves the program where a guest finds it.
pub fn leave_for_guest() {
    let scratch = Scratch::under(iotape_path().parent().unwrap());
    fs::rename(program(&scratch), iotape_path().with_file_name("watch-load")).unwrap();
}

/// A load that has begun.
pub struct Load(pub Background);

impl Load {
    pub fn syncing(scratch: &Scratch, directory: &Path) -> Load {
        let run = Run::new(program(scratch)).arg("sync").current_dir(directory);
        let mut load = Load(Background::start(run));
        load.0.0.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        load
    }

    /// Starts `load serve`, and has it write once.
    pub fn serving(run: Run) -> Load {
        let mut load = Load(Background::start(run));
        load.ask(1);
        load
    }

    /// Has a server write so many times.
    pub fn ask(&mut self, times: usize) {
        self.0.0.stdin.as_mut().unwrap().write_all(&vec![0; times]).unwrap();
        self.0.0.stdout.as_mut().unwrap().read_exact(&mut vec![0; times]).unwrap();
    }

    pub fn pid(&self) -> String {
        self.0.0.id().to_string()
    }
}

/// A live command of iotape's that prints lines of JSON.
pub struct Live {
    pub process: Background,
    out: Lines<BufReader<ChildStdout>>,
    notes: Lines<BufReader<ChildStderr>>,
}

impl Live {
    /// Returns once it traces.
    pub fn start(run: Run) -> Live {
        let mut process = Background::start(run);
        let out = BufReader::new(process.0.stdout.take().unwrap()).lines();
        let notes = BufReader::new(process.0.stderr.take().unwrap()).lines();
        let mut live = Live { process, out, notes };
        live.await_note("tracing with BPF");
        live
    }

    pub fn await_note(&mut self, part: &str) {
        let mut seen = Vec::new();
        let mut notes =
            self.notes.by_ref().map(Result::unwrap).inspect(|note| seen.push(note.clone()));
        assert!(notes.any(|note| note.contains(part)), "no {part:?} in {seen:#?}");
    }

    pub fn line(&mut self) -> Value {
        serde_json::from_str(&self.out.next().expect("another line").unwrap()).unwrap()
    }

    /// Ends it, and gives its status and the lines that were not read yet.
    pub fn stop(mut self) -> (i32, Vec<Value>) {
        self.process.signal(Signal::TERM);
        let lines = self.out.map(|line| serde_json::from_str(&line.unwrap()).unwrap()).collect();
        (self.process.status().unwrap(), lines)
    }
}

/// A file system of the test's own, frozen until this is dropped.
pub struct Frozen(PathBuf);

impl Frozen {
    pub fn new(directory: &Path) -> Frozen {
        Run::new("fsfreeze").arg("--freeze").arg(directory).ok();
        Frozen(directory.into())
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        Run::new("fsfreeze").arg("--unfreeze").arg(&self.0).finish();
    }
}

/// The sum of one figure over the rows of a list, in all lines, that have this value at `key`.
pub fn sum(lines: &[Value], list: &str, (key, value): (&str, &str), figure: &str) -> f64 {
    let rows = lines.iter().flat_map(|line| line[list].as_array().unwrap());
    rows.filter(|row| row[key] == value).map(|row| row[figure].as_f64().unwrap()).sum()
}
