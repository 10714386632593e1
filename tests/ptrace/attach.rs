//! Recording a program that is already running.

use crate::tape::{RECORD, Tape, apart, compile, eventually, signal, status, unprivileged};
use iotape_model::EventKind;
use iotape_testkit::{Case, Scratch, case};
use rustix::process::Signal;
use std::fs;
use std::io::{Read, Write};
use std::process::{Child, Stdio};

pub fn cases() -> Vec<Case> {
    // Where Yama is strict, only root may attach to a process that is no descendant.
    vec![
        case!(a_running_program_is_recorded_and_left_unharmed, Root, Program("cc")),
        case!(a_killed_recorder_leaves_it_unharmed, Root, Program("cc")),
        case!(a_stopped_program_is_still_stopped_afterwards, Root, Program("cc")),
        case!(paths_are_those_of_its_mount_namespace, Root, Program("cc"), Program("unshare")),
        case!(a_refusal_names_its_cause, Root, Program("cc"), Program("setpriv")),
    ]
}

/// `programs/server.c`, running.
struct Server(Child);

impl Server {
    fn start(scratch: &Scratch) -> Server {
        Server::start_with(scratch.run(compile(scratch, "server", &[])))
    }

    fn start_with(run: iotape_testkit::Run) -> Server {
        let child = apart(run).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut server = Server(child);
        server.await_answer();
        server
    }

    fn await_answer(&mut self) {
        self.0.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    }

    fn order(&mut self, letter: u8) {
        self.0.stdin.as_mut().unwrap().write_all(&[letter]).unwrap();
        self.await_answer();
    }

    fn id(&self) -> String {
        self.0.id().to_string()
    }

    fn attach(&self, scratch: &Scratch) -> Child {
        let recorder = apart(scratch.iotape(RECORD).args(["-p", &self.id()])).spawn().unwrap();
        eventually("the recorder attaches", || Tape::read_if_begun(scratch).is_some());
        recorder
    }

    /// It must still work, untraced, and end well.
    fn finish(mut self) {
        assert_eq!(status(self.0.id(), "TracerPid"), "0");
        self.order(b'w');
        drop(self.0.stdin.take());
        assert!(self.0.wait().unwrap().success());
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill();
    }
}

fn interrupt(mut recorder: Child) {
    signal(recorder.id(), Signal::TERM);
    assert!(recorder.wait().unwrap().success());
}

fn a_running_program_is_recorded_and_left_unharmed() {
    let scratch = Scratch::new();
    let mut server = Server::start(&scratch);
    server.order(b'w');
    let recorder = server.attach(&scratch);
    assert_eq!(status(server.0.id(), "Seccomp_filters"), status(recorder.id(), "Seccomp_filters"));
    b"wfw".iter().for_each(|&letter| server.order(letter));
    interrupt(recorder);
    server.finish();

    let tape = Tape::read(&scratch);
    assert!(tape.header.attached);
    assert_eq!(tape.transfers(&scratch), ["w log 16+10", "w log 26+10", "w log 36+10"]);
    assert_eq!(tape.count(|kind| matches!(kind, EventKind::Spawn { .. })), 2);
    let replay = scratch.iotape(["replay", "t.iot", "--root", "root", "--json"]).ok().json();
    assert_eq!((&replay["mismatches"], &replay["bytes_written"]), (&0.into(), &30.into()));
}

fn a_killed_recorder_leaves_it_unharmed() {
    let scratch = Scratch::new();
    let mut server = Server::start(&scratch);
    let mut recorder = server.attach(&scratch);
    server.order(b'w');
    // If its tracer dies while a thread is held at a call's entry, the kernel interrupts that call.
    eventually("every thread sleeps", || {
        let threads = fs::read_dir(format!("/proc/{}/task", server.id())).unwrap();
        let id = |thread: fs::DirEntry| thread.file_name().to_str().unwrap().parse().unwrap();
        threads.flatten().all(|thread| status(id(thread), "State") == "S")
    });
    recorder.kill().unwrap();
    recorder.wait().unwrap();
    server.finish();
    assert_eq!(fs::metadata(scratch.join("log")).unwrap().len(), 26);
}

fn a_stopped_program_is_still_stopped_afterwards() {
    let scratch = Scratch::new();
    let server = Server::start(&scratch);
    let is_stopped = || status(server.0.id(), "State") == "T";
    signal(server.0.id(), Signal::STOP);
    eventually("it stops", is_stopped);
    scratch.iotape(RECORD).args(["-p", &server.id(), "--duration", "50ms"]).ok();
    eventually("it is stopped again", is_stopped);
}

fn paths_are_those_of_its_mount_namespace() {
    let scratch = Scratch::new();
    compile(&scratch, "server", &[]);
    let script = "mkdir outer inner; mount --bind outer inner; cd inner; exec ../server";
    let mut server = Server::start_with(scratch.run("unshare").args(["-m", "sh", "-ec", script]));
    let recorder = server.attach(&scratch);
    server.order(b'w');
    interrupt(recorder);
    server.finish();
    assert_eq!(Tape::read(&scratch).transfers(&scratch), ["w inner/log 6+10"]);
    assert!(scratch.join("outer/log").exists());
}

fn a_refusal_names_its_cause() {
    let scratch = Scratch::new();
    let server = Server::start(&scratch);
    let again = ["record", "--backend", "ptrace", "-o", "second.iot", "-p"];
    unprivileged(&scratch).args(again).arg(server.id()).refused("another user's; use sudo");
    let recorder = server.attach(&scratch);
    scratch.iotape(again).arg(server.id()).refused("already traces it");
    scratch.iotape(again).arg("4194305").refused("no such process");
    interrupt(recorder);
    server.finish();
}
