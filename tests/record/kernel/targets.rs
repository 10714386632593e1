//! Programs that are already running.

use crate::recording::{Background, Trace, add_workload, eventually, file_totals};
use iotape_model::{EventKind, Field, Pid, Sys};
use iotape_testkit::{Case, Scratch, case};
use rustix::process::Signal;
use std::fs;
use std::io::{Read, Write};

pub fn cases() -> Vec<Case> {
    vec![
        case!(a_running_process_is_described_followed_and_left_unharmed, Bpf, Program("cc")),
        case!(a_killed_recorder_leaves_its_target_and_a_readable_tape, Bpf, Program("cc")),
        case!(a_cgroup_is_traced_with_processes_that_join_it_and_no_outsider, InGuest),
        case!(all_processes_are_traced_but_the_recorder, InGuest),
    ]
}

/// The workload that appends 100 bytes to `served` whenever it is asked.
struct Server(Background);

impl Server {
    fn start(scratch: &Scratch) -> Server {
        let mut server =
            Server(Background::start(scratch.run(add_workload(scratch, 64)).arg("serve")));
        server.ask(1);
        server
    }

    fn ask(&mut self, times: usize) {
        self.0.0.stdin.as_mut().unwrap().write_all(&vec![0; times]).unwrap();
        self.0.0.stdout.as_mut().unwrap().read_exact(&mut vec![0; times]).unwrap();
    }

    fn id(&self) -> String {
        self.0.0.id().to_string()
    }
}

fn interrupt(mut recorder: Background, scratch: &Scratch) -> Trace {
    recorder.signal(Signal::INT);
    assert_eq!(recorder.status(), Some(0));
    let trace = Trace::read(&scratch.join("t.iot"));
    assert!(!trace.truncated && trace.header.attached);
    trace
}

fn a_running_process_is_described_followed_and_left_unharmed() {
    let scratch = Scratch::new();
    let mut server = Server::start(&scratch);
    let recorder = Background::recorder(&scratch, &["-p", &server.id()]);
    // Its read began before the recording did.
    let hangs =
        |kind: &EventKind| matches!(kind, EventKind::Pending(call) if call.sys == Sys::Read);
    eventually(|| {
        scratch.join("t.iot").metadata().is_ok_and(|tape| tape.len() > 100)
            && Trace::read(&scratch.join("t.iot")).events.iter().any(|event| hangs(&event.kind))
    });
    server.ask(3);
    let trace = interrupt(recorder, &scratch);
    server.ask(1);

    assert_eq!(file_totals(&scratch, "served"), [0, 3, 0, 300]);
    assert_eq!(trace.calls_of(Sys::Read).len(), 3);
    assert_eq!(trace.calls_of(Sys::Write)[0].get(Field::Position), Some(1100));
    let replayed = scratch
        .iotape(["replay", "t.iot", "--root", "root", "--timing", "asap", "--json"])
        .ok()
        .json();
    assert_eq!((&replayed["mismatches"], &replayed["bytes_written"]), (&0.into(), &300.into()));
}

fn a_killed_recorder_leaves_its_target_and_a_readable_tape() {
    let scratch = Scratch::new();
    let mut server = Server::start(&scratch);
    let mut recorder = Background::recorder(&scratch, &["-p", &server.id()]);
    server.ask(2);
    let tape = scratch.join("t.iot");
    eventually(|| {
        tape.metadata().is_ok_and(|tape| tape.len() > 100)
            && Trace::read(&tape).calls_of(Sys::Write).len() == 4
    });
    recorder.signal(Signal::KILL);
    assert_eq!(recorder.status(), None);
    server.ask(1);
    assert!(Trace::read(&tape).truncated);
    assert_eq!(file_totals(&scratch, "served"), [0, 2, 0, 200]);
}

fn a_cgroup_is_traced_with_processes_that_join_it_and_no_outsider() {
    let [scratch, late, outside] = [(); 3].map(|()| Scratch::new());
    let mut servers = [&scratch, &late, &outside].map(Server::start);
    fs::create_dir_all("/sys/fs/cgroup/traced/below").unwrap();
    fs::write("/sys/fs/cgroup/traced/below/cgroup.procs", servers[0].id()).unwrap();
    let recorder = Background::recorder(&scratch, &["--cgroup", "/sys/fs/cgroup/traced"]);
    fs::write("/sys/fs/cgroup/traced/cgroup.procs", servers[1].id()).unwrap();
    servers.iter_mut().for_each(|server| server.ask(2));
    // This one is gone before the recorder hears of it.
    recorder.signal(Signal::STOP);
    scratch.run("sh").args(["-c", "exec 3> held; echo $$ > /sys/fs/cgroup/traced/cgroup.procs; echo one >&3; echo three > brief"]).ok();
    recorder.signal(Signal::CONT);
    let trace = interrupt(recorder, &scratch);

    assert_eq!(file_totals(&scratch, "served"), [0, 2, 0, 200]);
    assert_eq!(file_totals(&scratch, late.join("served").to_str().unwrap()), [0, 2, 0, 200]);
    assert_eq!(file_totals(&scratch, "held"), [0, 1, 0, 4]);
    assert_eq!(file_totals(&scratch, "brief"), [0, 1, 0, 6]);
    assert!(trace.events.iter().all(|event| event.pid != Some(Pid(servers[2].0.0.id()))));
    scratch.iotape(["record", "--cgroup", "."]).refused("not a cgroup");
}

fn all_processes_are_traced_but_the_recorder() {
    let scratch = Scratch::new();
    let mut server = Server::start(&scratch);
    let recorder = Background::recorder(&scratch, &["--all"]);
    let own = Some(Pid(recorder.0.id()));
    server.ask(2);
    scratch.run("sh").args(["-c", "echo new > fresh"]).ok();
    let trace = interrupt(recorder, &scratch);
    assert_eq!(file_totals(&scratch, "served"), [0, 2, 0, 200]);
    assert_eq!(file_totals(&scratch, "fresh"), [0, 1, 0, 4]);
    assert!(trace.events.iter().all(|event| event.pid != own));
}
