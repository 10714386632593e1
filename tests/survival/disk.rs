//! A disk that fills while a command writes to it. The disk is a guest's.

use crate::strain::{file_of, lines, names, says, text};
use iotape_testkit::{Case, Guest, Scratch, case};
use std::fs::{self, File};

const FULL: &str = "No space left on device";

pub fn cases() -> Vec<Case> {
    vec![
        case!(a_guest_fills_its_disk, Qemu, Program("mkfs.ext4")),
        case!(inside_a_recording_does_not_start_on_a_full_disk, InGuest),
        case!(inside_a_recording_leaves_a_cut_tape_and_the_earlier_one, InGuest),
        case!(inside_prepare_names_the_file_and_the_root_can_be_used_again, InGuest),
        case!(inside_a_replay_says_why_its_writes_failed, InGuest),
        case!(inside_a_replay_names_the_directory_of_its_plan, InGuest),
        case!(inside_a_conversion_leaves_the_earlier_file, InGuest),
    ]
}

fn a_guest_fills_its_disk() {
    Guest(&["--disk", "4M"]).run_cases("disk::inside_");
}

/// A scratch directory with a new ext4 file system of under 3 MiB on `small`.
struct Disk(Scratch);

impl Disk {
    fn new() -> Disk {
        let scratch = Scratch::new();
        scratch.shell("mkfs.ext4 -qF -m0 /dev/vda; mkdir small; mount /dev/vda small; rmdir small/lost+found").ok();
        Disk(scratch)
    }

    /// Takes all but so many KiB.
    fn leave(&self, kibibytes: u32) {
        let script =
            format!("head -c {kibibytes}K /dev/zero > small/gap; sync; {FILL}; rm small/gap; sync");
        self.0.shell(&script).ok();
    }
}

/// Large writes leave a few blocks.
const FILL: &str = "cat /dev/zero >> small/filler || sync; dd if=/dev/zero bs=1k status=none >> small/filler || true";

impl Drop for Disk {
    fn drop(&mut self) {
        self.0.shell("umount small").finish();
    }
}

fn inside_a_recording_does_not_start_on_a_full_disk() {
    let disk = Disk::new();
    let scratch = &disk.0;
    scratch.write("small/t.iot", "earlier");
    disk.leave(0);
    says(
        &scratch.shell("$IOTAPE record -o small/t.iot -- touch ran").refused(FULL).stderr,
        "small/t.iot",
    );
    assert!(!scratch.join("ran").exists());
    assert_eq!(text(scratch, "small/t.iot"), "earlier");
}

fn inside_a_recording_leaves_a_cut_tape_and_the_earlier_one() {
    for backend in ["ptrace", "bpf"] {
        let disk = Disk::new();
        let scratch = &disk.0;
        scratch.write("small/t.iot", "earlier");
        disk.leave(200);
        let job = format!(
            "echo 1234 > first
            until $IOTAPE print small/t.iot --path '*/first' 2>&1 | grep -q write; do sleep 0.5; done
            {FILL}
            for i in $(seq 1000); do : < first; done
            touch ended"
        );
        scratch.write("job", job);
        let record = format!("$IOTAPE record --backend {backend} -o small/t.iot -- sh job");
        let said =
            scratch.shell(&record).refused("cannot write small/t.iot, which ends early").stderr;
        says(&said, &format!("recording has stopped: {FULL}"));
        says(&said, "the earlier small/t.iot is now small/t.iot.earlier");
        assert_eq!(text(scratch, "small/t.iot.earlier"), "earlier");
        assert!(scratch.join("ended").exists());
        let stats =
            scratch.iotape(["stats", "small/t.iot", "--json", "--path", "*/first"]).ok().json();
        assert!(stats["truncated"] == true && stats["files"][0]["bytes_written"] == 5, "{stats}");
    }
}

/// Makes the check of space too hopeful: it counts on a file of the root, which this holds open.
fn hold_space(scratch: &Scratch) -> File {
    scratch.write("large", file_of(2 << 20));
    scratch.iotape(["prepare", "large", "--root", "small/root"]).ok();
    File::open(scratch.join("small/root/d/f")).unwrap()
}

fn inside_prepare_names_the_file_and_the_root_can_be_used_again() {
    let disk = Disk::new();
    let scratch = &disk.0;
    let held = hold_space(scratch);
    let run = |command| scratch.iotape([command, "large", "--root", "small/root"]);
    run("prepare").refused(&format!("cannot make small/root/d/f: {FULL}"));
    drop(held);
    run("replay").ok();
    assert_eq!(fs::metadata(scratch.join("small/root/d/f")).unwrap().len(), 2 << 20);
}

fn inside_a_replay_says_why_its_writes_failed() {
    let disk = Disk::new();
    let scratch = &disk.0;
    let writes = lines(2048, |_| "write(3, \"\"..., 1024) = 1024".into());
    scratch.write("trace", format!("creat(\"/f\", 0644) = 3\n{writes}"));
    scratch.write("small/out.iot", "earlier");
    let replay = || scratch.iotape(["replay", "trace", "--root", "small/root"]);
    let held = hold_space(scratch);
    says(&replay().exits(1).stderr, "the file system filled up");
    drop(held);
    let held = hold_space(scratch);
    replay().args(["-o", "small/out.iot"]).refused(&format!("cannot write small/out.iot: {FULL}"));
    assert_eq!(text(scratch, "small/out.iot"), "earlier");
    drop(held);
    replay().ok();
}

fn inside_a_replay_names_the_directory_of_its_plan() {
    let disk = Disk::new();
    let scratch = &disk.0;
    let writes = lines(10_000, |_| "write(3, \"\"..., 1) = 1".into());
    scratch.write("trace", format!("creat(\"/f\", 0644) = 3\n{writes}"));
    scratch.write("out.iot", "earlier");
    // First the plan does not fit, and then the log of the replay's own calls.
    for kibibytes in [16, 400] {
        disk.leave(kibibytes);
        let replay = scratch.iotape(["replay", "trace", "--root", "root", "-o", "out.iot"]);
        says(&replay.env("TMPDIR", scratch.join("small")).refused(FULL).stderr, "set TMPDIR");
        assert_eq!(text(scratch, "out.iot"), "earlier");
        fs::remove_file(scratch.join("small/filler")).unwrap();
    }
}

fn inside_a_conversion_leaves_the_earlier_file() {
    let disk = Disk::new();
    let scratch = &disk.0;
    let create = |file| {
        format!(
            "creat(\"/{:x}\", 0644) = 3\nclose(3) = 0",
            fastrand::Rng::with_seed(file as u64).u128(..)
        )
    };
    scratch.write("trace", lines(2000, create));
    scratch.write("small/out", "earlier");
    disk.leave(16);
    for format in ["iot", "iot --anonymize", "parquet", "jsonl", "perfetto", "ioapps"] {
        let convert = format!("$IOTAPE convert trace -o small/out --to {format}");
        says(&scratch.shell(&convert).refused(FULL).stderr, "cannot write small/out");
        assert_eq!(names(scratch, "small"), ["filler", "out"]);
        assert_eq!(text(scratch, "small/out"), "earlier");
    }
}
