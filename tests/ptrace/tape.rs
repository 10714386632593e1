//! Makes a recording, and reads it back.

use iotape_model::{Call, Event, EventKind, Header, Operation, Sys};
use iotape_resolve::Resolver;
use iotape_testkit::{Run, Scratch, iotape_path};
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};

pub const RECORD: [&str; 5] = ["record", "--backend", "ptrace", "-o", "t.iot"];

/// `iotape record` with ptrace; the command is to be added.
pub fn record(scratch: &Scratch) -> Run {
    scratch.iotape(RECORD).arg("--")
}

pub fn compile(scratch: &Scratch, name: &str, flags: &[&str]) -> String {
    let program = scratch.compile(&format!("tests/ptrace/programs/{name}.c"), flags);
    program.to_str().unwrap().into()
}

/// iotape, run by a user without privileges.
pub fn unprivileged(scratch: &Scratch) -> Run {
    if !rustix::process::geteuid().is_root() {
        return scratch.run(iotape_path());
    }
    // That user may not be able to reach the build directory. `cp` makes the copy, since a file
    // that this process wrote could still be open, and so busy, in the fork of a parallel test.
    if !scratch.join("iotape").exists() {
        scratch.run("cp").arg(iotape_path()).arg("iotape").ok();
    }
    fs::set_permissions(scratch.path(), Permissions::from_mode(0o777)).unwrap();
    scratch.run("setpriv").args(["--reuid=65534", "--regid=65534", "--clear-groups", "./iotape"])
}

/// A command that signals to the test's own process group do not reach.
pub fn apart(run: Run) -> Command {
    let mut command = run.into_command();
    command.process_group(0);
    command
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !holds() {
        assert!(Instant::now() < deadline, "never happened: {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// The first word of a line in a process's status; empty if the process is gone.
pub fn status(pid: u32, key: &str) -> String {
    let text = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let line = text.lines().find_map(|line| line.strip_prefix(key));
    line.and_then(|rest| rest.split_whitespace().nth(1)).unwrap_or_default().into()
}

pub fn signal(pid: u32, signal: rustix::process::Signal) {
    let pid = rustix::process::Pid::from_raw(pid as i32).unwrap();
    rustix::process::kill_process(pid, signal).unwrap();
}

pub struct Tape {
    pub header: Header,
    pub events: Vec<Event>,
}

impl Tape {
    pub fn read(scratch: &Scratch) -> Tape {
        Tape::read_if_begun(scratch).expect("a tape")
    }

    /// What has been flushed so far.
    pub fn read_if_begun(scratch: &Scratch) -> Option<Tape> {
        let mut source = iotape_formats::open(&scratch.join("t.iot")).ok()?.source;
        let events = std::iter::from_fn(|| source.next_event().unwrap().cloned()).collect();
        Some(Tape { header: source.header().clone(), events })
    }

    pub fn calls(&self, kinds: &[Sys]) -> Vec<&Call> {
        let calls = self.events.iter().filter_map(|event| match &event.kind {
            EventKind::Call(call) if kinds.contains(&call.sys) => Some(call),
            _ => None,
        });
        calls.collect()
    }

    pub fn count(&self, wanted: impl Fn(&EventKind) -> bool) -> usize {
        self.events.iter().filter(|event| wanted(&event.kind)).count()
    }

    pub fn operations(&self, mut each: impl FnMut(&Operation)) {
        let mut resolver = Resolver::new(&self.header);
        self.events.iter().for_each(|event| resolver.push(event, &mut each));
        resolver.finish(&mut each);
    }

    /// Each read and write of a file in the directory, as `r|w NAME OFFSET+BYTES`.
    pub fn transfers(&self, scratch: &Scratch) -> Vec<String> {
        let mut lines = Vec::new();
        self.operations(|operation| {
            let Operation::Call(call) = operation else { return };
            for (letter, side) in [('r', call.read), ('w', call.write)] {
                let Some(side) = side else { continue };
                if let Ok(name) = side.file.path.as_path().strip_prefix(scratch.path()) {
                    let offset = side.offset.map_or("?".into(), |offset| offset.to_string());
                    lines.push(format!("{letter} {} {offset}+{}", name.display(), side.bytes));
                }
            }
        });
        lines
    }
}
