//! What is recorded with no flag, and the flags that leave it out.

use crate::recording::{Background, Trace, add_workload, eventually, file_totals};
use iotape_model::{EventKind, Fault};
use iotape_testkit::loop_device::LoopDevice;
use iotape_testkit::{Case, Scratch, case};
use serde_json::{Value, json};
use std::os::unix::fs::{FileExt, MetadataExt};

pub fn cases() -> Vec<Case> {
    let mut cases = vec![
        case!(running_descendants_are_followed_unless_they_are_left_out, Bpf),
        case!(attaching_to_its_own_parent_leaves_the_recorder_out, Bpf),
        case!(a_running_program_s_own_executable_is_no_mapped_data, Bpf),
        case!(omissions_that_make_no_sense_are_refused),
    ];
    if cfg!(target_arch = "x86_64") {
        cases.push(case!(a_mapped_database_is_recorded_and_replayed, Bpf, Program("sqlite3")));
        cases.push(case!(a_running_thread_that_makes_no_call_has_its_faults, Bpf, Program("cc")));
    }
    cases
}

fn stats(scratch: &Scratch) -> Value {
    scratch.iotape(["stats", "t.iot", "--json"]).ok().json()
}

/// Attaches to a shell script that has made the file `ready`, and lets it run to its end.
fn attach(scratch: &Scratch, script: &str, flags: &[&str]) {
    scratch.shell("rm -f ready t.iot go; mkfifo go").ok();
    let mut server = Background::start(scratch.run("sh").args(["-c", script]));
    eventually(|| scratch.join("ready").exists());
    let record = scratch.iotape(["record", "-o", "t.iot", "-p", &server.0.id().to_string()]);
    let mut recorder = Background::start(record.args(flags));
    eventually(|| scratch.join("t.iot").metadata().is_ok_and(|tape| tape.len() > 0));
    std::fs::write(scratch.join("go"), "\n").unwrap();
    assert_eq!((server.status(), recorder.status()), (Some(0), Some(0)));
}

fn running_descendants_are_followed_unless_they_are_left_out() {
    let scratch = Scratch::new();
    let script = "( (exec 3> log; : > ready; read x < go; echo row >&3) & wait ) & wait";
    for backend in ["bpf", "ptrace"] {
        attach(&scratch, script, &["--backend", backend]);
        assert_eq!(file_totals(&scratch, "log"), [0, 1, 0, 4], "{backend}");
        attach(&scratch, script, &["--backend", backend, "--without", "children"]);
        assert!(!stats(&scratch)["files"].to_string().contains("/log"), "{backend}");
    }
}

fn attaching_to_its_own_parent_leaves_the_recorder_out() {
    let scratch = Scratch::new();
    let script = "timeout 600 $IOTAPE record -o t.iot -p $$ --duration 50ms; echo $$";
    let shell: u32 = scratch.shell(script).ok().stdout.trim().parse().unwrap();
    let trace = Trace::read(&scratch.join("t.iot"));
    let pids: Vec<_> = trace.events.iter().filter_map(|event| event.pid).collect();
    assert!(!pids.is_empty() && pids.iter().all(|pid| pid.0 == shell), "{pids:?}");
}

fn a_running_program_s_own_executable_is_no_mapped_data() {
    let scratch = Scratch::new();
    scratch.run("install").args(["/bin/sh", "app"]).ok();
    for flags in [["--backend", "ptrace"], ["--without", "mmap"]] {
        attach(&scratch, "exec ./app -c ': > ready; read x < go'", &flags);
        assert_eq!(stats(&scratch)["blind_spots"], json!([]), "{flags:?}");
    }
}

fn omissions_that_make_no_sense_are_refused() {
    let scratch = Scratch::new();
    let record = |flags: &[&str]| scratch.iotape(["record"]).args(flags).args(["--", "true"]);
    record(&["--with", "mmap", "--without", "mmap"]).refused("contradict");
    record(&["--without", "children"]).refused("-p PID");
}

fn a_mapped_database_is_recorded_and_replayed() {
    let outer = Scratch::new();
    let mut device = LoopDevice::new(&outer, "image", 64);
    let scratch = Scratch::under(device.mount_ext4());
    let fill = "CREATE TABLE t AS SELECT randomblob(1000) b FROM generate_series(1, 8192)";
    scratch.run("sqlite3").args(["app.db", fill]).ok();
    let file = scratch.join("app.db").metadata().unwrap();
    let scan = |flags: &[&str]| {
        scratch.shell("sync app.db; dd if=app.db iflag=nocache count=0").ok();
        let query = "PRAGMA mmap_size=1000000000; SELECT sum(length(b)) FROM t";
        let record = scratch.iotape(["record", "-o", "t.iot"]).args(flags);
        record.args(["--", "sqlite3", "app.db", query]).ok();
        Trace::read(&scratch.join("t.iot")).pick(|kind| match kind {
            EventKind::Fault(fault) if fault.file?.1 == file.ino() => Some(*fault),
            _ => None,
        })
    };
    assert_eq!(scan(&["--without", "mmap"]), []);
    assert_eq!(stats(&scratch)["blind_spots"], json!(["mmap"]));

    // The program reads the file's first pages with calls, and the rest through its mapping.
    let faults: Vec<Fault> = scan(&[]);
    let fetched: u64 = faults.iter().filter_map(|fault| fault.fetched).sum();
    assert!(
        (file.len() - (1 << 20)..=file.len()).contains(&fetched),
        "{fetched} of {}",
        file.len()
    );
    assert_eq!(stats(&scratch)["blind_spots"], json!([]));
    let replay = ["replay", "t.iot", "--root", "root", "--only", ".", "--timing", "asap", "--json"];
    let report = scratch.iotape(replay).ok().json();
    assert_eq!((&report["faults"], &report["mismatches"]), (&faults.len().into(), &0.into()));
}

fn a_running_thread_that_makes_no_call_has_its_faults() {
    let scratch = Scratch::new();
    let path = scratch.write("mapped", vec![0; 8 << 20]);
    let file = std::fs::File::options().read(true).write(true).open(path).unwrap();
    let target = Background::start(scratch.run(add_workload(&scratch, 64)).arg("touch_on_demand"));
    let mut flags = [0; 2];
    eventually(|| file.read_exact_at(&mut flags, 0).is_ok() && flags[1] == 1);
    let mut recorder = Background::recorder(&scratch, &["-p", &target.0.id().to_string()]);
    file.write_all_at(&[1], 0).unwrap();
    assert_eq!(recorder.status(), Some(0));
    let inode = file.metadata().unwrap().ino();
    let offsets = Trace::read(&scratch.join("t.iot")).pick(|kind| match kind {
        EventKind::Fault(fault) if fault.file?.1 == inode => Some(fault.offset),
        _ => None,
    });
    assert!(offsets.contains(&(4 << 20)), "{offsets:?}");
}
