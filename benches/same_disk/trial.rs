//! Records one program on a disk and replays it there, between readings of the device's counters.

use crate::programs::Program;
use iotape_testkit::{DiskCounters, Run, Scratch, SlowDisk};
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::Value;
use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

/// How long a program that is no server runs before the attach.
const HEAD_START: Duration = Duration::from_millis(15);

pub struct Trial<'a> {
    pub program: &'a Program,
    /// In memory: the starting data, the sockets and the tape.
    scratch: Scratch,
    size: u32,
    ports: [String; 2],
}

impl<'a> Trial<'a> {
    pub fn new(program: &'a Program, size: u32) -> Trial<'a> {
        let scratch = Scratch::under("/dev/shm");
        program.workload.set_up(&scratch, &scratch.join("start"), size);
        let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").expect("a free port"));
        let ports = listeners
            .each_ref()
            .map(|free| free.local_addr().expect("its number").port().to_string());
        Trial { program, scratch, size, ports }
    }

    pub fn iotape<const N: usize>(&self, words: [&str; N]) -> Run {
        self.scratch.iotape(words)
    }

    fn run(&self, words: &[String], disk: &SlowDisk) -> Run {
        let run = Run::new(&words[0]).args(&words[1..]).current_dir(disk.directory.join("data"));
        run.env("PORT", &self.ports[0]).env("PEER_PORT", &self.ports[1])
    }

    /// Puts the starting data on the disk, and nothing else.
    pub fn set_up(&self, disk: &SlowDisk, is_cold: bool) {
        let script = r#"rm -rf "$DISK"/{data,root}; cp -a start "$DISK/data"
            [ ! -f start/image ] || fallocate -o 32M -l 16M "$DISK/data/image""#;
        self.scratch.shell(script).env("DISK", &disk.directory).ok();
        if is_cold { disk.remount() } else { _ = settled(disk) }
    }

    /// Runs the client, or with `probe` only waits until the server answers it.
    fn drive(&self, disk: &SlowDisk, probe: bool) {
        let Some(client) = self.program.client else { return };
        let words = client.command(&self.scratch, self.size);
        let run = || self.run(&words, disk).env("PROBE", if probe { "1" } else { "0" });
        let end = Instant::now() + Duration::from_secs(120);
        while probe && run().finish().status != 0 {
            assert!(Instant::now() < end, "{} does not answer", client.name);
            sleep(Duration::from_millis(200));
        }
        if !probe {
            run().ok();
        }
    }

    /// Starts `iotape record` with these arguments, and waits until it traces.
    fn recorder(&self, disk: &SlowDisk, arguments: &[String]) -> Child {
        let tape = self.scratch.join("t.iot").display().to_string();
        let iotape = iotape_testkit::iotape_path().display().to_string();
        let words = [&[iotape, "record".into(), "-o".into(), tape], arguments].concat();
        let mut command = self.run(&words, disk).into_command();
        let command = command.stdout(Stdio::null()).stderr(Stdio::piped()).process_group(0);
        let mut recorder = command.spawn().expect("iotape");
        let mut notes =
            BufReader::new(recorder.stderr.take().expect("a pipe")).lines().map_while(Result::ok);
        assert!(notes.any(|note| note.contains("tracing with BPF")), "BPF is needed");
        std::thread::spawn(move || notes.for_each(drop));
        recorder
    }

    /// What the disk does for the program when iotape starts it.
    pub fn record_started(&self, disk: &SlowDisk) -> DiskCounters {
        let command = self.program.workload.command(&self.scratch, self.size);
        let before = settled(disk);
        let mut recorder = self.recorder(disk, &[vec!["--".into()], command].concat());
        if self.program.client.is_some() {
            self.drive(disk, true);
            self.drive(disk, false);
            signal(&recorder, Signal::INT);
        }
        recorder.wait().expect("the recorder's end");
        settled(disk).since(before)
    }

    /// Starts the program, in a process group of its own.
    fn start(&self, disk: &SlowDisk) -> Child {
        let command = self.program.workload.command(&self.scratch, self.size);
        let mut command = self.run(&command, disk).into_command();
        let command = command.stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
        command.spawn().expect("the program")
    }

    /// Starts it and brings it to the point of the attach, unless it has ended by then. One that is
    /// no server is stopped there, since the recorder takes longer to start than it to run.
    fn start_for_attach(&self, disk: &SlowDisk) -> Option<Child> {
        let mut program = self.start(disk);
        if self.program.client.is_some() {
            self.drive(disk, true);
        } else {
            sleep(HEAD_START);
            signal(&program, Signal::STOP);
        }
        settled(disk);
        program.try_wait().expect("its status").is_none().then_some(program)
    }

    /// The seconds that it takes untraced, from its start or from the point of the attach. A server
    /// has no such time, since its client sets the pace.
    pub fn time_untraced(&self, disk: &SlowDisk, is_attached: bool) -> Option<f64> {
        if self.program.client.is_some() {
            return None;
        }
        let stopped = if is_attached { Some(self.start_for_attach(disk)?) } else { None };
        let start = Instant::now();
        let stopped = stopped.inspect(|program| signal(program, Signal::CONT));
        stopped.unwrap_or_else(|| self.start(disk)).wait().expect("the program's end");
        Some(start.elapsed().as_secs_f64())
    }

    /// What the disk does for it after an attach, unless it has ended by then; and the seconds of
    /// the recording for which it was still stopped.
    pub fn record_attached(&self, disk: &SlowDisk) -> Option<(DiskCounters, f64)> {
        let (mut program, is_server) =
            (self.start_for_attach(disk)?, self.program.client.is_some());
        let mut recorder = self.recorder(disk, &["-p".into(), program.id().to_string()]);
        let before = disk.counters();
        let resumed = SystemTime::UNIX_EPOCH.elapsed().expect("the time").as_secs_f64();
        if is_server {
            self.drive(disk, false);
            signal(&recorder, Signal::INT);
        } else {
            signal(&program, Signal::CONT);
        }
        recorder.wait().expect("the recorder's end");
        let counted = settled(disk).since(before);
        if is_server {
            signal(&program, Signal::INT);
        }
        program.wait().expect("the program's end");
        let tape = iotape_formats::open(&self.scratch.join("t.iot")).expect("the tape");
        Some((counted, resumed - tape.source.header().wall_clock?.seconds()))
    }

    /// What the disk does for a replay once it is prepared, and the replay's report.
    pub fn replay(&self, disk: &SlowDisk, flags: &[&str]) -> (DiskCounters, Value) {
        let [root, data] = ["root", "data"].map(|name| disk.directory.join(name));
        let mut wait = Duration::from_millis(900);
        loop {
            let start = SystemTime::UNIX_EPOCH.elapsed().expect("the time") + wait;
            let run = self.iotape([
                "replay",
                "t.iot",
                "--json",
                "--start-at",
                &start.as_secs_f64().to_string(),
            ]);
            let run = run.arg("--root").arg(&root).arg("--only").arg(&data).args(flags);
            let replay = run.into_command().stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
            let replay = replay.expect("iotape");
            sleep(wait - Duration::from_millis(300));
            let is_prepared = has_replay_threads(&replay);
            let before = settled(disk);
            let is_early = SystemTime::UNIX_EPOCH.elapsed().expect("the time") < start;
            let output = replay.wait_with_output().expect("the replay's end");
            let report = serde_json::from_slice(&output.stdout);
            let report = report.unwrap_or_else(|_| panic!("{}", output.stderr.escape_ascii()));
            if is_prepared && is_early {
                return (settled(disk).since(before), report);
            }
            wait *= 2;
        }
    }
}

/// Whether a replay has prepared its root, and its threads wait in there for their start.
fn has_replay_threads(replay: &Child) -> bool {
    let threads = std::fs::read_dir(format!("/proc/{}/task", replay.id()));
    let mut threads = threads.into_iter().flatten().flatten();
    threads.any(|thread| {
        thread.path().join("root").read_link().is_ok_and(|root| root.ends_with("root"))
    })
}

/// The counters once all that is dirty is written.
fn settled(disk: &SlowDisk) -> DiskCounters {
    Run::new("sync").arg("-f").arg(&disk.directory).ok();
    disk.counters()
}

/// Signals the process group of a child that leads one.
fn signal(child: &Child, signal: Signal) {
    _ = kill_process_group(Pid::from_child(child), signal);
}
