//! That a block recording has every event, by the kernel's counters, and says so where it has not.

use crate::witness::record;
use iotape_capture::block::Recorder;
use iotape_capture::probe::Session;
use iotape_formats::tape::Writer;
use iotape_model::{BlockAction, BlockEvent, BlockOp, EventKind, Source, Sys};
use iotape_testkit::loop_device::LoopDevice;
use iotape_testkit::{Case, Scratch, case};
use serde_json::{Value, json};
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::Ordering;

pub fn cases() -> Vec<Case> {
    vec![
        case!(each_write_that_the_kernel_completes_is_recorded_or_lost, Bpf),
        case!(a_hook_that_is_left_out_shows_as_a_shortfall, Bpf),
        case!(calls_and_requests_of_a_running_process_cover_the_same_time, Bpf, Program("fio")),
        case!(writeback_names_its_file_on_xfs, Bpf, Program("mkfs.xfs")),
        case!(beside_btrfs_a_dirtied_page_leads_to_its_disk_and_names_its_file, InGuest),
        case!(beside_the_kernel_preempted_and_interrupted_threads_lose_no_step, InGuest),
        case!(beside_the_kernel_syncing_writers_lose_no_completion, InGuest),
        case!(beside_the_kernel_zone_appends_are_writes, InGuest),
    ]
}

fn stats(scratch: &Scratch) -> Value {
    let stats = scratch.iotape(["stats", "--json", "t.iot"]).ok().json();
    assert_eq!((&stats["lost"], &stats["audit"]["shortfall"]), (&0.into(), &false.into()));
    stats
}

fn events(scratch: &Scratch) -> Vec<BlockEvent> {
    let mut source = iotape_formats::open(&scratch.join("t.iot")).unwrap().source;
    let mut events = Vec::new();
    while let Some(event) = source.next_event().unwrap() {
        if let EventKind::Block(block) = &event.kind {
            events.push(block.clone());
        }
    }
    events
}

/// How much a field of the copies of `stat` in the files `before` and `after` grew.
fn growth(scratch: &Scratch, field: usize) -> u64 {
    let [before, after] = ["before", "after"].map(|name| {
        let stat = fs::read_to_string(scratch.join(name)).unwrap();
        stat.split_whitespace().nth(field).unwrap().parse::<u64>().unwrap()
    });
    after - before
}

fn exact(count: u64) -> Value {
    json!({"kernel": count, "recorded": count, "missing": 0})
}

/// Records three writers that sync each write, and gives the device's audit. The file system is
/// mounted only during the recording, so that the device is idle at both ends.
fn audit_of_syncing_writers(scratch: &Scratch, writes: u64) -> Value {
    let disk = LoopDevice::new(scratch, "disk.img", 64);
    scratch.run("mkfs.ext4").args(["-q", "-E", "lazy_itable_init=0", &disk.path]).ok();
    let job = format!(
        "mkdir m; cat /sys/block/${{D#/dev/}}/stat > before
        unshare -m sh -ec 'mount $D m; for file in a b c; do
            dd if=/dev/zero of=m/$file bs=8k count={writes} oflag=dsync & done; wait; umount m'
        cat /sys/block/${{D#/dev/}}/stat > after"
    );
    record(scratch, &disk.path, "t.iot", &job);
    let mut stats = scratch.iotape(["stats", "--json", "t.iot"]).ok().json();
    assert!(growth(scratch, 4) > 3 * writes);
    assert_eq!(stats["audit"]["devices"][0]["name"], disk.name());
    stats["audit"]["devices"][0].take()
}

/// This machine's kernel may be one that does not report every completion. `record` checks that
/// what is missing is counted as lost.
fn each_write_that_the_kernel_completes_is_recorded_or_lost() {
    let scratch = Scratch::new();
    let writes = &audit_of_syncing_writers(&scratch, 300)["writes"];
    let [kernel, recorded, missing] =
        ["kernel", "recorded", "missing"].map(|key| writes[key].as_u64().unwrap());
    assert_eq!(kernel, growth(&scratch, 4));
    assert!(recorded + missing >= kernel && missing < recorded, "{writes}");
}

fn beside_the_kernel_syncing_writers_lose_no_completion() {
    let scratch = Scratch::new();
    scratch.shell("modprobe -a loop ext4").ok();
    let audited = audit_of_syncing_writers(&scratch, 40);
    assert_eq!(audited["writes"], exact(growth(&scratch, 4)));
    assert_eq!(audited["bytes_written"], exact(growth(&scratch, 6) * 512));
    assert_eq!(audited["reads"], exact(growth(&scratch, 0)));
    assert_eq!(audited["bytes_read"], exact(growth(&scratch, 2) * 512));
}

fn a_hook_that_is_left_out_shows_as_a_shortfall() {
    let scratch = Scratch::new();
    let disk = LoopDevice::new(&scratch, "disk.img", 16);
    let session = Session { left_out: Some("block_rq_complete"), ..Session::starting_now() };
    let mut recorder = Recorder::start(&[disk.path.clone().into()], &session).unwrap();
    let read = "dd if=$D of=/dev/null bs=4k count=30 iflag=direct";
    scratch.shell(read).env("D", &disk.path).ok();
    session.stop.store(true, Ordering::Relaxed);
    let tape = File::create(scratch.join("t.iot")).unwrap();
    let mut tape = Writer::new(tape, recorder.header()).unwrap();
    while let Some(event) = recorder.next_event().unwrap() {
        tape.write(event).unwrap();
    }
    tape.finish(&recorder.damage()).unwrap();

    let said =
        format!("on {} that the recording lacks (30 read requests, 120 KiB read)", disk.name());
    for command in [&["stats", "t.iot"][..], &["blkparse", "-i", "t.iot"]] {
        let warned = scratch.iotape(command).ok().stderr;
        assert!(warned.contains(&said), "{command:?}: {warned}");
    }
    let stats = scratch.iotape(["stats", "--json", "t.iot"]).ok().json();
    let reads = &stats["audit"]["devices"][0]["reads"];
    assert_eq!(*reads, json!({"kernel": 30, "recorded": 0, "missing": 30}));
    assert_eq!(stats["lost"], 30);
}

/// Each direct read is one request. Only the read that is under way at the start can lack its
/// request; those before the calls' recorder follows the process are there as requests alone.
fn calls_and_requests_of_a_running_process_cover_the_same_time() {
    let scratch = Scratch::new();
    let disk = LoopDevice::new(&scratch, "disk.img", 16);
    let script = "fio --name=job --thread --filename=$D --direct=1 --rw=randread --time_based \
            --runtime=600 --thinktime=1000 > /dev/null & trap 'kill $!; wait' EXIT
        until [ $(awk '{ print $1 }' /sys/block/${D#/dev/}/stat) -gt $((BEFORE + 20)) ]; do sleep 0.1; done
        \"$IOTAPE\" record -o t.iot -p $! --device $D --duration 1s";
    let script = format!("BEFORE=$(awk '{{ print $1 }}' /sys/block/${{D#/dev/}}/stat)\n{script}");
    scratch.shell(&script).env("D", &disk.path).ok();
    let mut source = iotape_formats::open(&scratch.join("t.iot")).unwrap().source;
    let (mut calls, mut queued) = (0, 0);
    while let Some(event) = source.next_event().unwrap() {
        match &event.kind {
            EventKind::Block(block) if block.action == BlockAction::Queue => queued += 1,
            EventKind::Call(call) if call.sys == Sys::Pread64 => {
                calls += 1;
                assert!(queued + 1 >= calls, "read {calls} has no request");
            }
            _ => {}
        }
    }
    assert!(calls > 0);
}

/// The bytes that were queued for writing from the pages of this file.
fn written_from(scratch: &Scratch, file: &str) -> u32 {
    let inode = scratch.join(file).metadata().unwrap().ino();
    let carries = |event: &&BlockEvent| event.op == BlockOp::Write && event.inode == Some(inode);
    events(scratch).iter().filter(carries).map(|event| event.bytes).sum()
}

/// The write starts in the middle of a large folio.
fn writeback_names_its_file_on_xfs() {
    let scratch = Scratch::new();
    let mut disk = LoopDevice::new(&scratch, "disk.img", 320);
    disk.mount(&["mkfs.xfs", "-q"]);
    scratch.shell("dd if=/dev/zero of=disk.mounted/f bs=1M count=1 conv=fsync").ok();
    let job = "dd if=/dev/zero of=disk.mounted/f bs=64k seek=2 count=1 conv=notrunc; sync -f disk.mounted";
    record(&scratch, &disk.path, "t.iot", job);
    assert_eq!(written_from(&scratch, "disk.mounted/f"), 65536);
}

/// `sync -f` leaves a file's pages to a kernel worker, so only their dirtying leads to the disk.
fn beside_btrfs_a_dirtied_page_leads_to_its_disk_and_names_its_file() {
    let scratch = Scratch::new();
    scratch.shell("modprobe -a loop btrfs").ok();
    let mut disk = LoopDevice::new(&scratch, "disk.img", 128);
    disk.mount(&["mkfs.btrfs", "-q"]);
    let job = "dd if=/dev/zero of=disk.mounted/f bs=64k count=4; sync -f disk.mounted";
    scratch.iotape(["record", "--with", "block", "-o", "t.iot", "--", "sh", "-c", job]).ok();
    assert_eq!(written_from(&scratch, "disk.mounted/f"), 256 << 10);
}

/// Four readers share a CPU. Timers complete the requests in hard interrupts, and wake the readers.
fn beside_the_kernel_preempted_and_interrupted_threads_lose_no_step() {
    const READS: usize = 4 * 1000;
    let scratch = Scratch::new();
    scratch.shell("modprobe null_blk gb=1 irqmode=2 completion_nsec=20000").ok();
    let job = "for reader in 0 1 2 3; do
            taskset -c 0 dd if=$D of=/dev/null bs=4k skip=${reader}0000 count=1000 iflag=direct &
        done; wait";
    record(&scratch, "/dev/nullb0", "t.iot", job);
    scratch.shell("rmmod null_blk").ok();
    assert_eq!(stats(&scratch)["audit"]["devices"][0]["reads"], exact(READS as u64));
    let events = events(&scratch);
    let steps =
        [BlockAction::Queue, BlockAction::GetRequest, BlockAction::Issue, BlockAction::Complete];
    let counts = steps.map(|step| events.iter().filter(|event| event.action == step).count());
    assert_eq!(counts, [READS; 4]);
}

fn beside_the_kernel_zone_appends_are_writes() {
    let scratch = Scratch::new();
    let prepare = "modprobe null_blk zoned=1 zone_size=16 gb=1 memory_backed=1; modprobe btrfs
        mkfs.btrfs -q -m single -d single /dev/nullb0; mkdir m";
    scratch.shell(prepare).ok();
    let job = "cat /sys/block/nullb0/stat > before; mount $D m
        dd if=/dev/zero of=m/f bs=1M count=2 conv=fsync; umount m; cat /sys/block/nullb0/stat > after";
    record(&scratch, "/dev/nullb0", "t.iot", job);
    scratch.shell("rmmod null_blk").ok();
    let device = &stats(&scratch)["devices"][0];
    assert!(growth(&scratch, 6) * 512 > 2 << 20);
    assert_eq!(device["bytes_written"], growth(&scratch, 6) * 512);
    assert_eq!(device["unfinished"], 0);
}
