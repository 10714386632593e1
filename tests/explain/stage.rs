//! A disk, a program that is recorded on it, and neighbours that are not.

use iotape_testkit::{Need, Run, Scratch, SlowDisk};
use serde_json::Value;
use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

pub const NEEDS: [Need; 5] =
    [Need::Bpf, Need::Program("cc"), SlowDisk::NEEDS[0], SlowDisk::NEEDS[1], SlowDisk::NEEDS[2]];

/// Only the files that the cases are about, since the programs' own may be cold.
pub const ON_DISK: [&str; 2] = ["--path", "*/data*"];

pub struct Stage {
    pub disk: SlowDisk,
    pub scratch: Scratch,
}

/// A process that is ended with its owner.
pub struct Background(pub Child);

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Compiles `load.c` under the names `app` and `backup`.
pub fn scratch_with_programs() -> Scratch {
    let scratch = Scratch::new();
    scratch.compile("tests/explain/load.c", &["-pthread"]);
    scratch.shell("ln -s load app; ln -s load backup").ok();
    scratch
}

impl Stage {
    /// `options` are those of `tools/slow-disk`. The disk is `disk` in the scratch directory.
    pub fn new(options: &str) -> Stage {
        let options: Vec<&str> = options.split_whitespace().chain(["--size", "512M"]).collect();
        let stage = Stage { disk: SlowDisk::new(&options), scratch: scratch_with_programs() };
        std::os::unix::fs::symlink(&stage.disk.directory, stage.scratch.join("disk")).unwrap();
        stage
    }

    pub fn run(&self, script: &str) {
        self.scratch.shell(script).ok();
    }

    /// Starts `backup` with these arguments, and waits until it is at work.
    pub fn neighbour(&self, arguments: &str) -> Background {
        let mut command = self.scratch.run("./backup").args(arguments.split(' ')).into_command();
        let mut child = Background(command.stdout(Stdio::piped()).spawn().unwrap());
        let ready = BufReader::new(child.0.stdout.take().unwrap()).lines().next();
        assert_eq!(ready.unwrap().unwrap(), "ready");
        child
    }

    /// A plain recording into `t`, with more flags and the command.
    pub fn recording(&self, words: &str) -> Run {
        self.scratch.iotape(["record", "-o", "t"]).args(words.split(' '))
    }

    /// Explains a command, recorded with the disk's requests.
    pub fn explain_with_block(&self, command: &str) -> Explained {
        self.explain(&format!("--device {} -- {command}", self.disk.device))
    }

    pub fn explain(&self, words: &str) -> Explained {
        self.recording(words).ok();
        Explained::of(&self.scratch, "t", &ON_DISK)
    }
}

/// What `explain --json` says.
pub struct Explained(pub Value);

pub fn items(list: &Value) -> &[Value] {
    list.as_array().unwrap_or_else(|| panic!("not a list: {list}"))
}

pub fn seconds(value: &Value) -> f64 {
    value["time_s"].as_f64().unwrap()
}

pub fn time_of(call: &Value, cause: &str) -> f64 {
    items(&call["parts"]).iter().filter(|part| part["cause"] == cause).map(seconds).sum()
}

impl Explained {
    pub fn of(scratch: &Scratch, trace: &str, flags: &[&str]) -> Explained {
        let all = scratch.iotape(["explain", trace, "--json"]).args(flags).ok().json();
        let calls = items(&all["calls"]);
        assert!(calls.is_sorted_by(|a, b| seconds(a) >= seconds(b)));
        for call in calls {
            let sum: f64 = items(&call["parts"]).iter().map(seconds).sum();
            assert!((sum - seconds(call)).abs() < 1e-8, "{call:#}");
        }
        Explained(all)
    }

    pub fn calls(&self) -> &[Value] {
        items(&self.0["calls"])
    }

    /// The part that the planted cause has of the call that it held up most. It must be 80% of
    /// that call, but for the waits for a CPU that a loaded machine adds.
    #[track_caller]
    pub fn planted(&self, name: &str, cause: &str) -> &Value {
        let named = self.calls().iter().filter(|call| call["name"] == name);
        // If the holder has evicted its page again, a reader also waits for a read of its own.
        let named = named.filter(|call| cause != "page-lock" || time_of(call, "device") == 0.0);
        let call = named.max_by(|a, b| time_of(a, cause).total_cmp(&time_of(b, cause)));
        let call = call.unwrap_or_else(|| panic!("no {name}: {:#}", self.0));
        let noise = if cause == "run-queue" { 0.0 } else { time_of(call, "run-queue") };
        let time = time_of(call, cause);
        assert!(time > 0.004 && time >= 0.8 * (seconds(call) - noise), "{cause}: {call:#}");
        items(&call["parts"]).iter().find(|part| part["cause"] == cause).unwrap()
    }

    /// Checks that no call has a competitor or a holder, or any time with one of these causes.
    #[track_caller]
    pub fn has_no_culprit(&self, causes: &[&str]) {
        assert!(!self.calls().is_empty());
        for call in self.calls() {
            let is_named = |part: &Value| part.get("holder").is_some();
            assert!(items(&call["competitors"]).is_empty(), "{call:#}");
            assert!(!items(&call["parts"]).iter().any(is_named), "{call:#}");
            assert!(causes.iter().all(|cause| time_of(call, cause) == 0.0), "{causes:?}: {call:#}");
        }
    }
}
