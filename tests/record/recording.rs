//! Making a recording, and looking into it.

use iotape_model::{Call, Event, EventKind, Header, Sys, Text};
use iotape_testkit::{Run, Scratch};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::sync::OnceLock;

pub const RECORD: [&str; 5] = ["record", "-o", "t.iot", "--backend", "bpf"];

/// Puts `programs/workload.c` in the directory as `./workload`. It is built once for each width.
pub fn add_workload(scratch: &Scratch, bits: u32) -> PathBuf {
    static BUILT: [OnceLock<Vec<u8>>; 2] = [OnceLock::new(), OnceLock::new()];
    let program = BUILT[usize::from(bits == 32)].get_or_init(|| {
        let flags: &[&str] = if bits == 32 { &["-O0", "-m32"] } else { &["-O0"] };
        std::fs::read(Scratch::new().compile("tests/record/programs/workload.c", flags)).unwrap()
    });
    // Another test's fork could hold a file that this process wrote open, and so busy.
    scratch.write("image", program);
    scratch.run("install").args(["image", "workload"]).ok();
    scratch.join("workload")
}

/// Builds `programs/NAME.c` as `./NAME`.
pub fn add_program(scratch: &Scratch, name: &str) {
    scratch.compile(&format!("tests/record/programs/{name}.c"), &["-O0"]);
}

/// A trace, read whole.
pub struct Trace {
    pub header: Header,
    pub events: Vec<Event>,
    pub truncated: bool,
}

impl Trace {
    pub fn read(path: &Path) -> Trace {
        let mut source = iotape_formats::open(path).unwrap().source;
        let mut events = Vec::new();
        while let Some(event) = source.next_event().unwrap() {
            events.push(event.clone());
        }
        Trace { header: source.header().clone(), events, truncated: source.damage().truncated }
    }

    /// Records with these arguments. Nothing may be lost.
    pub fn record(scratch: &Scratch, args: &[&str]) -> Trace {
        let said = scratch.iotape(RECORD).args(args).ok().stderr;
        assert!(!said.contains("warning"), "{said}");
        Trace::read(&scratch.join("t.iot"))
    }

    /// Records one mode of the workload.
    pub fn of_workload(scratch: &Scratch, mode: &str) -> Trace {
        add_workload(scratch, 64);
        Trace::record(scratch, &["--", "./workload", mode])
    }

    /// What `pick` takes from each event.
    pub fn pick<'a, T>(&'a self, pick: impl Fn(&'a EventKind) -> Option<T>) -> Vec<T> {
        self.events.iter().filter_map(|event| pick(&event.kind)).collect()
    }

    pub fn calls(&self) -> Vec<&Call> {
        self.pick(|kind| if let EventKind::Call(call) = kind { Some(call) } else { None })
    }

    pub fn calls_of(&self, sys: Sys) -> Vec<&Call> {
        self.calls().into_iter().filter(|call| call.sys == sys).collect()
    }

    pub fn naming(&self, sys: Sys, path: &str) -> &Call {
        let found =
            self.calls_of(sys).into_iter().find(|call| call.text(Text::Path) == Some(&path.into()));
        found.unwrap_or_else(|| panic!("no {sys:?} of {path}"))
    }
}

/// Reads, writes, bytes read and bytes written of one file, as `stats` gives them for `t.iot`.
pub fn file_totals(scratch: &Scratch, name: &str) -> [u64; 4] {
    let stats = scratch.iotape(["stats", "t.iot", "--json"]).ok().json();
    assert_eq!(stats["lost"], 0);
    let path = scratch.join(name);
    let file = stats["files"]
        .as_array()
        .unwrap()
        .iter()
        .find(|file| file["path"] == path.to_str().unwrap());
    let file = file.unwrap_or_else(|| panic!("no {name} in {}", stats["files"]));
    ["reads", "writes", "bytes_read", "bytes_written"].map(|key| file[key].as_u64().unwrap())
}

/// A process of the test's own, which is ended if the test fails.
pub struct Background(pub Child);

impl Background {
    pub fn start(run: Run) -> Background {
        let mut command = run.into_command();
        Background(
            command
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .stderr(Stdio::piped())
                .spawn()
                .unwrap(),
        )
    }

    /// Starts a recorder, and returns once it says that it is tracing.
    pub fn recorder(scratch: &Scratch, target: &[&str]) -> Background {
        let mut recorder =
            Background::start(scratch.iotape(["record", "-o", "t.iot"]).args(target));
        let mut line = String::new();
        BufReader::new(recorder.0.stderr.as_mut().unwrap()).read_line(&mut line).unwrap();
        assert_eq!(line, "iotape: tracing with BPF\n");
        recorder
    }

    pub fn signal(&self, signal: rustix::process::Signal) {
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.0), signal).unwrap();
    }

    pub fn status(&mut self) -> Option<i32> {
        self.0.wait().unwrap().code()
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Waits for something that a running recorder will bring about.
pub fn eventually(mut holds: impl FnMut() -> bool) {
    for _ in 0..1200 {
        if holds() {
            return;
        }
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
    panic!("it never happened");
}
