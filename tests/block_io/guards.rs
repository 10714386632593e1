//! What stands between a block replay and someone's data.

use crate::replaying::{MIXED, trace};
use iotape_testkit::loop_device::LoopDevice;
use iotape_testkit::{Case, Scratch, case, iotape_path};
use std::fs;

pub fn cases() -> Vec<Case> {
    vec![
        case!(
            an_image_that_holds_something_needs_destroy,
            Program("mkfs.ext4"),
            Program("sfdisk"),
            Program("mkswap")
        ),
        case!(an_image_behind_a_loop_device_needs_destroy, Root),
        case!(a_mounted_device_is_never_written, Root, Program("mkfs.ext4")),
        case!(no_file_of_the_trace_is_a_target),
        case!(
            a_replay_in_place_reads_a_device_and_never_writes_to_it,
            Root,
            Program("strace"),
            Program("cc")
        ),
        case!(what_is_no_target_or_no_block_trace_is_refused),
    ]
}

fn an_image_that_holds_something_needs_destroy() {
    let scratch = Scratch::new();
    let replay = ["replay", trace(&scratch, MIXED, 1), "--onto", "disk.img", "--allow-writes"];
    let put = |bytes: &str, at: u64| {
        format!("printf '{bytes}' | dd of=disk.img bs=1 seek={at} conv=notrunc")
    };
    for (make, held) in [
        ("mkfs.ext4 -q disk.img".into(), "ext4 file system"),
        ("echo , | sfdisk -q disk.img".into(), "partition table"),
        ("echo 'label: gpt' | sfdisk -q disk.img; dd if=/dev/zero of=disk.img count=64 conv=notrunc".into(), "GPT"),
        ("mkswap disk.img".into(), "swap space"),
        (put("LABELONE", 512), "LVM"),
        (put(r"\374\116\053\251", (8 << 20) - 8192), "RAID"),
    ] {
        scratch.shell(&format!("rm -f disk.img; truncate -s 8M disk.img; {make}")).ok();
        let before = fs::read(scratch.join("disk.img")).unwrap();
        assert!(scratch.iotape(replay).refused(held).stderr.contains("--destroy"));
        assert!(fs::read(scratch.join("disk.img")).unwrap() == before);
        scratch.iotape(replay).arg("--destroy").ok();
        assert!(fs::read(scratch.join("disk.img")).unwrap() != before);
    }
}

fn an_image_behind_a_loop_device_needs_destroy() {
    let scratch = Scratch::new();
    let disk = LoopDevice::new(&scratch, "disk.img", 4);
    fs::hard_link(&disk.image, scratch.join("other-name.img")).unwrap();
    let replay =
        ["replay", trace(&scratch, MIXED, 1), "--onto", "other-name.img", "--allow-writes"];
    scratch.iotape(replay).refused(&format!("it backs {}", disk.path));
}

fn a_mounted_device_is_never_written() {
    let scratch = Scratch::new();
    let mut disk = LoopDevice::new(&scratch, "disk.img", 16);
    disk.mount_ext4();
    let replay = ["replay", trace(&scratch, MIXED, 1), "--onto", &disk.path];
    scratch.iotape(replay).args(["--allow-writes", "--destroy"]).refused("it is in use");
    scratch.iotape(replay).ok();
}

fn what_is_no_target_or_no_block_trace_is_refused() {
    let scratch = Scratch::new();
    let trace = trace(&scratch, MIXED, 1);
    scratch.write("empty.img", "");
    for (target, message) in [
        ("missing.img", "No such file"),
        ("empty.img", "it is empty"),
        (".", "neither a block device"),
        (trace, "the trace itself"),
    ] {
        scratch.iotape(["replay", trace, "--onto", target, "--allow-writes"]).refused(message);
    }
    assert!(!scratch.join("missing.img").exists());
    scratch.write("disk.img", vec![0; 4096]);
    scratch.write("calls.strace", "7 1.000100 sync() = 0 <0.000020>\n");
    scratch.iotape(["replay", "calls.strace", "--onto", "disk.img"]).refused("no block requests");
}

fn no_file_of_the_trace_is_a_target() {
    let scratch = Scratch::new();
    scratch.iotape(["convert", trace(&scratch, MIXED, 1), "-o", "set.blktrace.0"]).ok();
    fs::copy(scratch.join("set.blktrace.0"), scratch.join("set.blktrace.1")).unwrap();
    for (trace, target) in [("set", "set.blktrace.0"), ("set.blktrace.0", "set.blktrace.1")] {
        let before = fs::read(scratch.join(target)).unwrap();
        scratch
            .iotape(["replay", trace, "--onto", target, "--allow-writes"])
            .refused("one of its files");
        assert_eq!(fs::read(scratch.join(target)).unwrap(), before);
    }
}

fn a_replay_in_place_reads_a_device_and_never_writes_to_it() {
    let scratch = Scratch::new();
    let disk = LoopDevice::new(&scratch, "disk.img", 1);
    let device = &disk.path;
    let job = format!("dd if={device} of={device} bs=4k count=3 seek=8 conv=fsync status=none");
    scratch.shell(&format!("strace -f -tttT -o trace {job}")).ok();
    let before = fs::read(device).unwrap();
    let replay = ["replay", "trace", "--in-place", "--overwrite", "--json", "--only", device];
    let report = scratch.iotape(replay).ok().json();
    assert_eq!([&report["bytes_read"], &report["bytes_written"]], [3 * 4096, 0]);
    assert!(report["skipped"]["device-write"].as_u64() >= Some(3), "{report:#}");
    assert!(fs::read(device).unwrap() == before);

    // `creat` has no flags that could be taken away.
    scratch.write("job.c", "#include <fcntl.h>\nint main(int n, char **v) { creat(v[1], 0); }");
    scratch.shell(&format!("cc -o job job.c; strace -f -tttT -o trace ./job {device}")).ok();
    scratch.run("strace").args(["-f", "-o", "made"]).arg(iotape_path()).args(replay).ok();
    let made = fs::read_to_string(scratch.join("made")).unwrap();
    let is_open =
        |line: &&str| [" creat(", " open(", " openat("].iter().any(|call| line.contains(call));
    let opens = Vec::from_iter(made.lines().filter(is_open).filter(|line| line.contains(device)));
    assert!(!opens.is_empty() && opens.iter().all(|line| line.contains("O_RDONLY")), "{opens:#?}");
}
