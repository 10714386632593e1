//! `watch` beside real stalls.

use crate::load::{Frozen, Live, Load};
use crate::recording::eventually;
use iotape_testkit::loop_device::LoopDevice;
use iotape_testkit::{Case, Scratch, case};
use rustix::process::Signal;
use serde_json::Value;
use std::fs;
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

pub fn cases() -> Vec<Case> {
    vec![
        case!(
            a_frozen_file_system_gives_one_tape_even_if_the_tapes_are_on_it,
            Bpf,
            Program("cc"),
            Program("fsfreeze"),
            Program("mkfs.ext4")
        ),
        case!(a_quiet_run_gives_no_tape, Bpf),
        case!(only_its_own_oldest_files_are_removed, Bpf),
        case!(in_guest_a_tape_waits_for_a_full_disk, InGuest),
    ]
}

fn watch(scratch: &Scratch, directory: &Path, flags: &[&str]) -> Live {
    Live::start(scratch.iotape(["watch", "--json", "--dir"]).arg(directory).args(flags))
}

fn names(directory: &Path) -> Vec<String> {
    let entries = fs::read_dir(directory).unwrap();
    let mut names: Vec<_> =
        entries.map(|one| one.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

fn path(line: &Value, key: &str) -> String {
    line[key].as_str().unwrap().into()
}

fn a_frozen_file_system_gives_one_tape_even_if_the_tapes_are_on_it() {
    let (scratch, memory) = (Scratch::new(), Scratch::under("/dev/shm"));
    let mut device = LoopDevice::new(&memory, "image", 32);
    let disk = device.mount_ext4();
    let (load, tapes, metrics) =
        (Load::syncing(&scratch, &disk), disk.join("tapes"), disk.join("watch.prom"));
    let flags = ["-p", &load.pid(), "--keep", "1s", "--alert", "any max > 900ms", "--prometheus"];
    let mut watch = watch(&scratch, &tapes, &[&flags[..], &[metrics.to_str().unwrap()]].concat());
    // The log was opened long before what is kept.
    sleep(Duration::from_secs(3));
    let frozen = Frozen::new(&disk);
    sleep(Duration::from_millis(1500));
    watch.await_note("ALERT");
    drop(frozen);
    let incident = watch.line();
    assert_eq!(watch.stop(), (1, Vec::new()));
    assert_eq!(names(&tapes).len(), 2);
    let metrics = fs::read_to_string(metrics).unwrap();
    assert!(metrics.contains("iotape_tapes_written_total{monitor=\"watch\"} 1\n"), "{metrics}");

    let tape = path(&incident, "path");
    let slowest = &scratch.iotape(["explain", &tape, "--json"]).ok().json()["calls"][0];
    assert_eq!(slowest["path"], disk.join("wal").to_str().unwrap());
    let [start, time] = ["start_s", "time_s"].map(|key| slowest[key].as_f64().unwrap());
    assert!(start >= 1.0 && time >= 1.4, "{slowest}");
    let mut parts = slowest["parts"].as_array().unwrap().iter();
    assert!(
        parts.any(|part| part["cause"] == "frozen" && part["time_s"].as_f64() > Some(time / 2.0)),
        "{slowest}"
    );
    let summary = fs::read_to_string(path(&incident, "summary")).unwrap();
    assert!(summary.contains("ALERT [hang] write") && summary.contains("frozen"), "{summary}");

    let earlier = scratch.iotape(["stats", &tape, "--json", "--to", "1s"]).ok().json();
    let calls = earlier["calls"].as_array().unwrap();
    assert!(
        earlier["totals"]["syncs"].as_u64() > Some(0)
            && calls.iter().all(|call| call["name"] != "openat")
    );
    let replay = scratch
        .iotape(["replay", &tape, "--root", "root", "--timing", "asap", "--json"])
        .ok()
        .json();
    assert_eq!(replay["mismatches"], 0);
    assert!(replay["bytes_written"].as_u64() > Some(0));
}

fn a_quiet_run_gives_no_tape() {
    let scratch = Scratch::under("/dev/shm");
    // To wait for a pipe is no hang, and nor is to wait for its other end to be opened.
    let flags = ["watch", "--dir", "tapes", "--alert", "write errors > 0", "--", "sh", "-c"];
    let finished = scratch
        .iotape(flags)
        .arg("mkfifo pipe; { sleep 2; echo late > pipe; } & cat pipe | cat > file")
        .ok();
    assert_eq!((&finished.stdout[..], names(&scratch.join("tapes"))), ("", Vec::new()));
    scratch.iotape(["watch", "--dir", "file", "--", "true"]).refused("--dir file");
    scratch.iotape(["watch", "--dir", "unmade"]).refused("nothing to trace");
    assert!(!scratch.join("unmade").exists());
}

fn only_its_own_oldest_files_are_removed() {
    let scratch = Scratch::new();
    let directory = scratch.join("tapes");
    let take = |directory: &Path, limit: &str, count: usize| -> Vec<[String; 2]> {
        let flags = ["--after", "0", "--hang", "1h", "--max-size", limit, "--", "sleep", "600"];
        let mut watch = watch(&scratch, directory, &flags);
        let ask = |_| {
            watch.process.signal(Signal::USR1);
            let line = watch.line();
            ["path", "summary"].map(|key| path(&line, key))
        };
        let files = (0..count).map(ask).collect();
        assert_eq!(watch.stop(), (0, Vec::new()));
        files
    };
    let [foreign] = &take(&scratch.join("elsewhere"), "1GiB", 1)[..] else { unreachable!() };
    let [old, edited, renamed, replaced] = &take(&directory, "1GiB", 4)[..] else { unreachable!() };
    let copied = foreign.clone().map(|path| path.replace("elsewhere", "tapes"));
    foreign.iter().zip(&copied).for_each(|(from, to)| _ = fs::copy(from, to).unwrap());
    fs::write(&edited[1], format!("Ticket 12\n{}", fs::read_to_string(&edited[1]).unwrap()))
        .unwrap();
    let saved = renamed[0].replace("incident-2", "incident-1");
    fs::rename(&renamed[0], &saved).unwrap();
    fs::copy(&foreign[0], &replaced[0]).unwrap();
    let notes = scratch.write("tapes/notes.txt", "mine").to_str().unwrap().to_owned();
    assert!(old.iter().all(|path| Path::new(path).exists()));

    // The newest tape stays, though it is over the limit by itself.
    let newest = take(&directory, "1", 2).remove(1);
    let kept = [copied, newest, [edited[1].clone(), saved], [replaced[0].clone(), notes]];
    let mut kept: Vec<_> =
        kept.concat().iter().map(|path| path.rsplit('/').next().unwrap().to_owned()).collect();
    kept.sort();
    assert_eq!(names(&directory), kept);
}

fn in_guest_a_tape_waits_for_a_full_disk() {
    let scratch = Scratch::new();
    scratch
        .shell(
            "mkdir small; mount -t tmpfs -o size=1m none small; cat /dev/zero > small/filler || :",
        )
        .ok();
    let directory = scratch.join("small/tapes");
    let mut watch =
        watch(&scratch, &directory, &["--after", "0", "--hang", "1h", "--", "sleep", "600"]);
    watch.process.signal(Signal::USR1);
    watch.await_note("No space left on device");
    assert_eq!(names(&directory), [""; 0]);
    fs::remove_file(scratch.join("small/filler")).unwrap();
    eventually(|| names(&directory).len() == 2);
    let stats = scratch.iotape(["stats", "--json", &path(&watch.line(), "path")]).ok().json();
    assert_eq!(stats["truncated"], false);

    scratch.shell("cat /dev/zero > small/filler || :").ok();
    watch.process.signal(Signal::USR1);
    assert_eq!(watch.stop(), (2, Vec::new()));
    assert_eq!(names(&directory).len(), 2);
    scratch.shell("umount small").ok();
}
