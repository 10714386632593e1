//! The block recorder, against fio, the kernel's own counts and the real blktrace.

use crate::witness::{JOB, WAIT_FOR, record, requests, requests_on_tape};
use iotape_testkit::loop_device::LoopDevice;
use iotape_testkit::{Case, Guest, Need, Scratch, case, on_each_kernel};
use serde_json::Value;

pub fn cases() -> Vec<Case> {
    let mut cases = vec![
        case!(a_loop_device_shows_what_fio_did, Bpf, Program("fio")),
        case!(flushes_and_discards_are_counted_as_what_they_are, Bpf),
        case!(
            the_older_tools_accept_our_files,
            Bpf,
            Program("fio"),
            Program("btt"),
            Program("iowatcher")
        ),
        case!(what_is_no_block_device_is_refused, Bpf),
        case!(lockdown_does_not_stop_a_recording, Qemu),
        case!(beside_blktrace_every_action_is_the_same, InGuest),
        case!(beside_blktrace_a_partition_has_only_its_own_requests, InGuest),
        case!(beside_blktrace_a_mapped_device_shows_remaps_and_errors, InGuest),
        case!(without_a_device_only_the_programs_disks_are_traced, InGuest),
    ];
    let needs = ["blktrace", "dmsetup", "sfdisk", "mkfs.btrfs"].map(Need::Program);
    cases.extend(on_each_kernel("requests_are_right", &needs, boot));
    cases
}

fn device(scratch: &Scratch, tape: &str) -> Value {
    let devices = scratch.iotape(["stats", "--json", tape]).ok().json()["devices"].take();
    assert_eq!(devices.as_array().unwrap().len(), 1, "{devices}");
    devices[0].clone()
}

fn a_loop_device_shows_what_fio_did() {
    let scratch = Scratch::new();
    let disk = LoopDevice::new(&scratch, "disk.img", 16);
    record(&scratch, &disk.path, "job.iot", JOB);
    let job = scratch.run("cat").arg("fio.json").ok().json()["jobs"][0].take();
    let device = device(&scratch, "job.iot");
    assert_eq!(device["bytes_read"], job["read"]["io_bytes"]);
    assert_eq!(device["bytes_written"], job["write"]["io_bytes"]);
    assert_eq!(requests_on_tape(&scratch, "job.iot", "Q").len(), 300);
    let rows = scratch.iotape(["convert", "job.iot", "--to", "jsonl", "-o", "-"]).ok().stdout;
    let owners =
        rows.lines().filter(|row| row.contains(r#""layer":"block""#) && row.contains("bytes_"));
    assert!(
        owners.clone().count() > 200
            && owners.clone().all(|row| row.contains(r#""process":"fio""#))
    );
}

fn flushes_and_discards_are_counted_as_what_they_are() {
    let scratch = Scratch::new();
    let disk = LoopDevice::new(&scratch, "disk.img", 16);
    record(
        &scratch,
        &disk.path,
        "job.iot",
        "blkdiscard -f -o 1M -l 2M $D 2>/dev/null; sync $D; sync $D",
    );
    let device = device(&scratch, "job.iot");
    assert_eq!(
        (&device["discards"], &device["flushes"], &device["writes"]),
        (&1.into(), &2.into(), &0.into())
    );
}

fn the_older_tools_accept_our_files() {
    let scratch = Scratch::new();
    let disk = LoopDevice::new(&scratch, "disk.img", 16);
    let script = format!(
        "{WAIT_FOR} \"$IOTAPE\" blktrace -o job $D > summary & wait_for job.blktrace.0; {JOB}; kill -INT $!; wait $!
         blkparse -i job -O -d job.bin; btt -i job.bin > btt.txt; iowatcher -t job -o job.svg
         fio --name=again --read_iolog=job.bin --replay_redirect=$D --direct=1 --replay_no_stall=1 \
             --output-format=json --output=again.json"
    );
    scratch.shell(&script).env("D", &disk.path).ok();
    let text = |name| std::fs::read_to_string(scratch.join(name)).unwrap();
    assert!(text("summary").starts_with(&format!("=== {} ===\n  CPU  0: ", disk.name())));
    assert!(text("summary").contains("events (dropped 0), "));
    let q2c =
        text("btt.txt").lines().find(|line| line.starts_with("Q2C")).map(String::from).unwrap();
    assert!(q2c.ends_with(" 300"), "{q2c}");
    assert!(text("job.svg").contains("Device IO"));
    let written = |name| {
        serde_json::from_str::<Value>(&text(name)).unwrap()["jobs"][0]["write"]["io_bytes"].take()
    };
    assert_eq!(written("again.json"), written("fio.json"));
}

fn what_is_no_block_device_is_refused() {
    let scratch = Scratch::new();
    scratch.write("file", "");
    scratch
        .iotape(["record", "--device", "file", "--duration", "1ms"])
        .refused("file: it is not a block device");
    scratch.iotape(["blktrace", "-w", "1", "missing"]).refused("missing: No such file");
    assert_eq!(std::fs::read_dir(scratch.path()).unwrap().count(), 1);
}

fn boot(kernel: &[&str]) {
    // Btrfs takes a zoned device only since Linux 5.12.
    let left_out = Vec::from_iter(kernel.contains(&"5.10").then_some("zone_appends"));
    Guest(&[kernel, &["--nvme", "64M", "--nvme", "64M", "--disk", "64M"]].concat())
        .run_cases_except("::beside_", &left_out);
}

fn lockdown_does_not_stop_a_recording() {
    Guest(&["--append", "lockdown=integrity", "--disk", "64M", "--disk", "64M"])
        .run_cases("::without_a_device");
}

/// Records `job` with both tools at once, and checks that they saw the same. Gives what they saw.
fn record_with_both(scratch: &Scratch, device: &str, job: &str) -> String {
    let script = format!(
        "{WAIT_FOR} \"$IOTAPE\" blktrace -o ours $D > ours.out & ours=$!; blktrace -o theirs $D > theirs.out & theirs=$!
         wait_for ours.blktrace.0; until [ -e theirs.blktrace.1 ]; do sleep 0.1; done; sleep 1
         {job}
         sleep 1; kill -INT $ours $theirs; wait $ours; wait $theirs"
    );
    scratch.shell(&script).env("D", device).ok();
    let seen = |name| {
        let listing = format!(
            "blkparse -q -i {name} -f '%D %a %d %S %n %p %e\\n' | grep -v -e ^Input -e ' m ' | sort"
        );
        scratch.shell(&listing).ok().stdout
    };
    let (ours, theirs) = (seen("ours"), seen("theirs"));
    // The newest kernels leave FUA writes out of the format that Debian 12's blktrace asks for.
    let is_comparable = |line: &&str| !line.contains(" WFS ") || theirs.contains(" WFS ");
    assert!(ours.lines().filter(is_comparable).eq(theirs.lines()), "{ours}\nbeside\n{theirs}");
    ours
}

fn beside_blktrace_every_action_is_the_same() {
    let scratch = Scratch::new();
    scratch.shell("echo mq-deadline > /sys/block/nvme0n1/queue/scheduler; echo 64 > /sys/block/nvme0n1/queue/max_sectors_kb").ok();
    let job = "dd if=/dev/zero of=$D bs=4k count=64 conv=fsync status=none
        dd if=$D of=/dev/null bs=256k count=2 iflag=direct status=none
        dd if=/dev/zero of=$D bs=4k count=1 oflag=direct,dsync status=none
        blkdiscard -f -o 8M -l 1M $D";
    let seen = record_with_both(&scratch, "/dev/nvme0n1", job);
    for step in ["Q", "G", "I", "D", "C", "M", "X", "P", "U", "D FN", "Q DS", "Q WFS"] {
        assert!(seen.contains(&format!(" {step} ")), "no {step} in {seen}");
    }
}

fn beside_blktrace_a_partition_has_only_its_own_requests() {
    let scratch = Scratch::new();
    scratch.shell("printf ',16M\\n,16M\\n' | sfdisk -q /dev/vda").ok();
    let job = "for part in 1 2; do dd if=/dev/vda$part of=/dev/null bs=8k count=$part iflag=direct status=none; done";
    record_with_both(&scratch, "/dev/vda2", job);
    assert_eq!(requests(&scratch, "ours", "C"), ["R 34816 16", "R 34832 16"]);
}

fn beside_blktrace_a_mapped_device_shows_remaps_and_errors() {
    let scratch = Scratch::new();
    let table = "0 2048 linear /dev/nvme1n1 4096\\n2048 2048 error\\n";
    scratch
        .shell(&format!("modprobe dm-mod; printf '{table}' | dmsetup create --noudevsync mapped"))
        .ok();
    let job =
        "dd if=/dev/dm-0 of=/dev/null bs=4k skip=255 count=2 iflag=direct status=none || true";
    let seen = record_with_both(&scratch, "/dev/dm-0", job);
    assert!(seen.lines().any(|line| line.contains(" 2048 8 ") && !line.ends_with(" 0")), "{seen}");
    assert!(record_with_both(&Scratch::new(), "/dev/nvme1n1", job).contains(" 6136 8 "));
}

fn without_a_device_only_the_programs_disks_are_traced() {
    let scratch = Scratch::new();
    let script = "while :; do dd if=/dev/vdb of=/dev/null count=1 iflag=direct status=none; done &
        \"$IOTAPE\" record --with block -o job.iot -- dd if=/dev/vda of=/dev/null bs=4k count=5 iflag=direct; kill $!";
    scratch.shell(script).ok();
    let device = device(&scratch, "job.iot");
    assert_eq!((&device["name"], &device["reads"]), (&"vda".into(), &5.into()));
}
