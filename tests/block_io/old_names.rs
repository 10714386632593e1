//! blktrace, btrace, btrecord and btreplay, through links of those names.

use crate::witness::{JOB, WAIT_FOR, record, requests, requests_on_tape};
use iotape_testkit::loop_device::LoopDevice;
use iotape_testkit::{Case, Guest, Run, Scratch, case, corpus};

pub fn cases() -> Vec<Case> {
    vec![
        case!(btrecord_writes_the_originals_bytes),
        case!(the_live_pipelines_run_unchanged, Bpf),
        case!(
            blktrace_keeps_only_the_categories_asked_for,
            Bpf,
            Program("fio"),
            Program("blkparse")
        ),
        case!(btreplay_issues_the_recorded_requests, Bpf, Program("fio"), Program("blkparse")),
        case!(btreplay_needs_no_more_memory_for_more_iterations),
        case!(left_out_flags_and_bad_files_are_refused_by_name),
        case!(the_real_btreplay_and_a_full_disk_are_tried_in_a_guest, Qemu, Program("btreplay")),
        case!(inside_btreplay_takes_our_files, InGuest),
        case!(inside_a_full_disk_fails_blktrace, InGuest),
    ]
}

/// A script that finds iotape under the old names.
fn linked(scratch: &Scratch, script: &str) -> Run {
    scratch.iotape(["install-links", "bin"]).ok();
    scratch.shell(&format!("PATH=$PWD/bin:$PATH; {WAIT_FOR} {script}"))
}

fn btrecord_writes_the_originals_bytes() {
    for case in ["fio-randrw", "ext4-fsync", "ext4-virtio", "two-devices"] {
        let script = "mkdir -p ref/btrecord; btrecord -v -F -d \"$CASE\" -D ref/btrecord > said 2>&1
            diff -r ref/btrecord \"$CASE/ref/btrecord\"; diff <(sort said) <(sort \"$CASE/ref/btrecord.txt\")";
        linked(&Scratch::new(), script).env("CASE", corpus::path("block").join(case)).ok();
    }
}

fn the_live_pipelines_run_unchanged() {
    let scratch = Scratch::new();
    let disk = LoopDevice::new(&scratch, "disk.img", 4);
    let script = "while :; do dd if=$D of=/dev/null bs=4k skip=3 count=1 iflag=direct status=none; sleep 0.05; done &
        trap \"kill $!\" EXIT
        blktrace $D -w 1 -o - | blkparse -i - > piped
        btrace -w 1 $D > traced
        blktrace $D -w 1 -o - | blkiomon -I 10 -h - > monitored";
    linked(&scratch, script).env("D", &disk.path).ok();
    let text = |name| std::fs::read_to_string(scratch.join(name)).unwrap();
    for name in ["piped", "traced"] {
        assert!(
            text(name).contains(" 24 + 8 [dd]\n") && text(name).contains("Reads Completed:"),
            "{}",
            text(name)
        );
    }
    assert!(text("monitored").contains("min 4096, max 4096"), "{}", text("monitored"));
}

fn record_job(scratch: &Scratch, device: &str, flags: &str) {
    let script = format!(
        "blktrace -d $D -o job -D files {flags} & wait_for files/job.blktrace.0; {JOB}; kill -INT $!; wait $!"
    );
    linked(scratch, &script).env("D", device).ok();
}

fn blktrace_keeps_only_the_categories_asked_for() {
    let scratch = Scratch::new();
    let disk = LoopDevice::new(&scratch, "disk.img", 16);
    record_job(&scratch, &disk.path, "-a issue -b 1024 -n 8");
    assert!(requests(&scratch, "files/job", "D").len() > 200);
    assert_eq!(
        (requests(&scratch, "files/job", "Q"), requests(&scratch, "files/job", "C")),
        (vec![], vec![])
    );
}

fn btreplay_issues_the_recorded_requests() {
    let scratch = Scratch::new();
    let (first, second) =
        (LoopDevice::new(&scratch, "first.img", 16), LoopDevice::new(&scratch, "second.img", 16));
    record_job(&scratch, &first.path, "");
    scratch.iotape(["btrecord", "-d", "files", "job"]).ok();
    scratch.write("map", format!("\u{feff}job\t{}\r\n\r\n", second.name()));
    let recorded = requests(&scratch, "files/job", "Q");

    record(&scratch, &second.path, "reads.iot", "$IOTAPE btreplay -N -I 2 -M map job");
    let reads = requests_on_tape(&scratch, "reads.iot", "Q");
    assert!(
        reads.len() == 2 * recorded.len() && reads.iter().all(|request| request.starts_with('R'))
    );

    record(&scratch, &second.path, "writes.iot", "$IOTAPE btreplay -W --destroy -x 2 -M map job");
    assert_eq!(requests_on_tape(&scratch, "writes.iot", "Q"), recorded);

    scratch.run("mkfs.ext4").args(["-q", "-F", &second.path]).ok();
    scratch.iotape(["btreplay", "-W", "-M", "map", "job"]).refused("ext4 file system");
}

/// Each iteration has buffers of 16 MiB, so 60 of them would not fit in the limit.
fn btreplay_needs_no_more_memory_for_more_iterations() {
    let scratch = Scratch::new();
    let trace = crate::replaying::trace(&scratch, &[(0, "R", 0, 8), (1, "R", 8, 8)], 1);
    scratch.iotape(["convert", trace, "-o", "job.blktrace.0"]).ok();
    scratch.iotape(["btrecord", "job"]).ok();
    let image = scratch.write("disk.img", vec![0; 1 << 20]);
    scratch.write("map", format!("job {}\n", image.display()));
    scratch.shell("ulimit -d 300000; $IOTAPE btreplay -N -I 60 -M map job").ok();
}

fn left_out_flags_and_bad_files_are_refused_by_name() {
    let scratch = Scratch::new();
    scratch.write("junk.blktrace.0", [1; 100]);
    scratch.write("junk.replay.0", [1; 100]);
    scratch.write("map", "one\n");
    scratch.write("twice", "junk a\njunk /dev/a\njunk b\n");
    for (line, message) in [
        ("blktrace -l", "'-l'"),
        ("blktrace -r /mnt/debug none", "'-r'"),
        ("btreplay -c 2 junk", "'-c'"),
        ("btreplay -D here junk", "-D is btrecord's"),
        ("btrecord none", "no file none.blktrace.CPU"),
        ("btrecord junk", "junk.blktrace.0"),
        ("btreplay junk", "not one of btrecord's files"),
        ("btreplay -M map junk", "map:1: "),
        ("btreplay -M twice junk", "twice:3: junk is already mapped to a;"),
        ("btreplay -M /dev/zero junk", "larger than the limit"),
        ("blktrace -I /dev/zero", "larger than the limit"),
    ] {
        scratch.iotape(line.split(' ')).refused(message);
    }
}

fn the_real_btreplay_and_a_full_disk_are_tried_in_a_guest() {
    Guest(&["--disk", "32M"]).run_cases("old_names::inside_");
}

fn inside_btreplay_takes_our_files() {
    let scratch = Scratch::new();
    // The original skips a file of one bunch, so each CPU gets three reads, and a bunch two.
    let script = "blktrace /dev/vda & wait_for vda.blktrace.0
        for cpu in 0 1; do
            taskset -c $cpu dd if=/dev/vda of=/dev/null bs=8k skip=${cpu}5 count=3 iflag=direct status=none
        done
        kill -INT $!; wait $!; btrecord -M 2 vda";
    linked(&scratch, script).ok();
    let recorded = requests(&scratch, "vda", "Q");
    assert_eq!(recorded.len(), 6);

    record(&scratch, "/dev/vda", "ours.iot", "$IOTAPE btreplay vda");
    assert_eq!(requests_on_tape(&scratch, "ours.iot", "Q"), recorded);

    // It does not always exit, so it is ended once the disk has read the 96 sectors.
    let theirs = "sectors() { awk '{ print $3 }' /sys/block/vda/stat; }
        all=$(($(sectors) + 96))
        btreplay -N vda &
        while [ $(sectors) -lt $all ] && kill -0 $!; do sleep 0.1; done
        kill -KILL $! || true";
    record(&scratch, "/dev/vda", "theirs.iot", theirs);
    assert_eq!(requests_on_tape(&scratch, "theirs.iot", "Q"), recorded);
}

fn inside_a_full_disk_fails_blktrace() {
    let script = "mkdir small; mount -t tmpfs -o size=16k small small; trap 'umount small' EXIT
        blktrace -D small /dev/vda & wait_for small/vda.blktrace.0
        dd if=/dev/vda of=/dev/null count=500 iflag=direct status=none; wait $!";
    linked(&Scratch::new(), script).refused("No space left on device");
}
