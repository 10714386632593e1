//! Traces written to order, as strace would write them, and what the tests ask of a replay.

use iotape_testkit::{Run, Scratch};
use serde_json::Value;
use std::collections::BTreeMap;
use std::fmt::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// The ordinary user that tests become when they are root.
pub const NOBODY: u32 = 65534;

/// A trace in which each call starts a millisecond after the last, unless it is told otherwise.
#[derive(Default)]
pub struct Script {
    text: String,
    micros: u64,
}

impl Script {
    /// A trace of these lines, each `TID CALL = RESULT`, or only `CALL = RESULT` for thread 1.
    pub fn of(lines: &str) -> Script {
        let mut script = Script::default();
        for line in lines.lines().map(str::trim).filter(|line| !line.is_empty()) {
            match line.split_once(' ').and_then(|(tid, call)| Some((tid.parse().ok()?, call))) {
                Some((tid, call)) => script.call(tid, call),
                None => script.call(1, line),
            };
        }
        script
    }

    pub fn call(&mut self, tid: u32, call: &str) -> &mut Script {
        self.timed(tid, call, 1000, 1)
    }

    /// Adds a call that starts `gap` microseconds after the last one's start, and takes `took`.
    pub fn timed(&mut self, tid: u32, call: &str, gap: u64, took: u64) -> &mut Script {
        self.micros += gap;
        let (seconds, micros) = (1_700_000_000 + self.micros / 1_000_000, self.micros % 1_000_000);
        write!(self.text, "{tid} {seconds}.{micros:06} {call}").unwrap();
        if !call.starts_with("+++") {
            write!(self.text, " <{}.{:06}>", took / 1_000_000, took % 1_000_000).unwrap();
        }
        self.text.push('\n');
        self
    }

    /// Saves it as `trace`.
    pub fn save(&self, scratch: &Scratch) {
        scratch.write("trace", &self.text);
    }
}

/// `iotape replay trace --root root --json` with more flags.
pub fn replay(scratch: &Scratch, flags: &[&str]) -> Run {
    scratch.iotape(["replay", "trace", "--root", "root", "--json"]).args(flags)
}

/// Runs a replay that must have no mismatch, and gives its report.
#[track_caller]
pub fn clean(replay: Run) -> Value {
    let report = replay.ok().json();
    let skipped: u64 = report["skipped"].as_object().unwrap().values().map(number).sum();
    assert_eq!(number(&report["calls"]), number(&report["replayed"]) + skipped, "{report:#}");
    assert_eq!(report["mismatches"], 0, "{report:#}");
    report
}

#[track_caller]
pub fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or_else(|| panic!("{value} is no count"))
}

/// `iotape` as the ordinary user, to whom the scratch directory is given.
pub fn as_nobody(scratch: &Scratch) -> Run {
    let program = scratch.join("iotape");
    if !program.exists() {
        // Were it written here, another test's child could inherit it open, and keep it from running.
        scratch.run("cp").arg(iotape_testkit::iotape_path()).arg(&program).ok();
    }
    scratch.run("chown").args(["-hR", &format!("{NOBODY}:{NOBODY}"), "."]).ok();
    let id = NOBODY.to_string();
    scratch.run("setpriv").args(["--reuid", &id, "--regid", &id, "--clear-groups"]).arg(program)
}

/// Everything under a directory, without following links.
pub fn walk(directory: &Path) -> BTreeMap<PathBuf, std::fs::Metadata> {
    let mut found = BTreeMap::new();
    for entry in std::fs::read_dir(directory).unwrap() {
        let path = entry.unwrap().path();
        let metadata = path.symlink_metadata().unwrap();
        if metadata.is_dir() {
            found.extend(walk(&path));
        }
        found.insert(path, metadata);
    }
    found
}

/// A directory's state. Any change to a file or its attributes moves its change time.
pub fn fingerprint(directory: &Path) -> Vec<String> {
    let all =
        walk(directory).into_iter().chain([(directory.into(), directory.metadata().unwrap())]);
    let line = |(path, metadata): (PathBuf, std::fs::Metadata)| {
        let times =
            [metadata.ctime(), metadata.ctime_nsec(), metadata.mtime(), metadata.mtime_nsec()];
        format!("{path:?} {:o} {} {} {times:?}", metadata.mode(), metadata.size(), metadata.nlink())
    };
    all.map(line).collect()
}

/// From `stats --json`, the bytes read and written of each file on storage that moved any.
pub fn bytes_by_file(stats: &Value) -> BTreeMap<String, (u64, u64)> {
    let on_storage = |path: &str| {
        let special =
            ["/proc/", "/sys/", "/dev/"].iter().any(|directory| path.starts_with(directory));
        path.starts_with("/dev/shm/") || path.starts_with('/') && !special
    };
    let files = stats["files"].as_array().unwrap().iter();
    let files = files.filter(|file| on_storage(file["path"].as_str().unwrap()));
    let files = files.filter(|file| file.get("kind").is_none_or(|kind| kind == "file"));
    let row = |file: &Value| {
        let name = file.get("path_hex").unwrap_or(&file["path"]).as_str().unwrap().to_string();
        (name, (number(&file["bytes_read"]), number(&file["bytes_written"])))
    };
    files.map(row).filter(|(_, bytes)| *bytes != (0, 0)).collect()
}

/// A trace's operations, as `convert --to jsonl` gives them.
pub fn operations(scratch: &Scratch, trace: &str) -> Vec<Value> {
    let lines = scratch.iotape(["convert", trace, "--to", "jsonl", "-o", "-"]).ok().stdout;
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}
