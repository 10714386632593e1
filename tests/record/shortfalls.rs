//! Shortfalls, and fetches from storage that must not be taken for one.

use crate::recording::RECORD;
use iotape_capture::bpf::{Options, Recorder};
use iotape_capture::launch::Launch;
use iotape_capture::probe::{Session, Target};
use iotape_formats::tape::Writer;
use iotape_model::Source;
use iotape_testkit::loop_device::LoopDevice;
use iotape_testkit::{Case, Scratch, case};
use serde_json::{Value, json};
use std::fs::File;

pub fn cases() -> Vec<Case> {
    vec![
        case!(every_command_shows_the_shortfall_of_a_hook_that_is_left_out, Bpf),
        case!(fetches_are_a_shortfall_only_if_nothing_recorded_explains_them, Bpf, Program("fio")),
    ]
}

fn audit(scratch: &Scratch, tape: &str) -> Value {
    scratch.iotape(["stats", "--json", tape]).ok().json()["audit"].take()
}

fn every_command_shows_the_shortfall_of_a_hook_that_is_left_out() {
    let scratch = Scratch::new();
    let output = format!("of={}", scratch.join("out").display());
    let words = ["dd", "if=/dev/zero", &output, "bs=1k", "count=50", "status=none"];
    let launch = Launch { command: words.map(Into::into).into(), user: None };
    let held = launch.hold().unwrap();
    let mut session = Session { left_out: Some("sys_exit"), ..Session::starting_now() };
    let target = Target::Held(held.pid());
    let mut recorder =
        Recorder::start(&target, &launch.command, Options::default(), &mut session).unwrap();
    assert_eq!(held.release().unwrap().wait().unwrap(), 0);
    let tape = File::create(scratch.join("t.iot")).unwrap();
    let mut tape = Writer::new(tape, recorder.header()).unwrap();
    while let Some(event) = recorder.next_event().unwrap() {
        tape.write(event).unwrap();
    }
    tape.finish(&recorder.damage()).unwrap();

    let found = audit(&scratch, "t.iot");
    assert_eq!(found["shortfall"], true);
    assert_eq!(found["tasks"]["writes"], json!({"kernel": 50, "recorded": 0, "missing": 50}));
    assert_eq!(found["tasks"]["bytes_written"]["missing"], 50 << 10);
    let commands = [
        "stats t.iot",
        "print t.iot",
        "latency t.iot",
        "report t.iot -o t.html",
        "compare t.iot t.iot",
        "check t.iot --root root",
        "replay t.iot --root root",
        "convert t.iot -o copy.iot",
        "convert t.iot --anonymize -o anonymous.iot",
        "convert t.iot --to 1h -o excerpt.iot",
    ];
    for command in commands {
        let said = scratch.iotape(command.split(' ')).finish().stderr;
        assert!(said.contains("shortfall") && said.contains("50 write calls"), "{command}: {said}");
    }
    assert!(scratch.iotape(["stats", "t.iot"]).ok().stdout.contains("SHORTFALL"));
    assert_eq!(audit(&scratch, "copy.iot"), found);
    assert_eq!(audit(&scratch, "anonymous.iot"), found);
    assert_eq!(audit(&scratch, "excerpt.iot")["excerpt"], true);
}

/// fio empties the page cache of its file before each job.
fn fetches_are_a_shortfall_only_if_nothing_recorded_explains_them() {
    const BYTES: u64 = 8 << 20;
    let scratch = Scratch::new();
    let mut disk = LoopDevice::new(&scratch, "disk.img", 32);
    disk.mount_ext4();
    scratch
        .shell("dd if=/dev/urandom of=disk.mounted/f bs=1M count=8 conv=fsync; fio --version")
        .ok();
    let fetched = |flags: &[&str], engines: &[&str]| {
        let job = |engine| [format!("--name={engine}"), format!("--ioengine={engine}")];
        let fio =
            ["--", "fio", "--filename=disk.mounted/f", "--bs=64k", "--iodepth=8", "--stonewall"];
        let record = scratch.iotape(RECORD).args(flags).args(fio);
        let said = record.args(engines.iter().flat_map(job)).ok().stderr;
        let check = &audit(&scratch, "t.iot")["tasks"]["bytes_fetched"];
        let [kernel, missing] = ["kernel", "missing"].map(|key| check[key].as_u64().unwrap());
        assert!(kernel >= BYTES * engines.len() as u64, "{check}");
        assert_eq!(said.contains("no recorded call or fault explains"), missing > 0, "{said}");
        missing
    };
    assert_eq!(fetched(&[], &["psync", "libaio", "io_uring", "mmap", "splice"]), 0);
    assert!(fetched(&["--without", "mmap"], &["mmap"]) > BYTES / 2);
}
