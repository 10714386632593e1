//! Linux AIO and io_uring: a recording of the replay must look like that of the program.

use crate::live::{DATA_CALLS, calls_by_file, there_and_again};
use crate::script::{clean, number, operations};
use iotape_testkit::delay_fs::{Cache, DelayFs, Delays};
use iotape_testkit::{Case, Need, Scratch, case};
use serde_json::Value;
use std::ops::Range;
use std::time::Duration;

pub fn cases() -> Vec<Case> {
    let mut cases = vec![
        case!(
            requests_that_ended_at_once_fill_the_queue_on_slow_storage,
            Bpf,
            File("/dev/fuse"),
            Program("fio")
        ),
        case!(a_chain_opens_writes_syncs_closes_and_renames_in_order, Bpf, Program("cc")),
        case!(a_read_into_a_selected_buffer_moves_the_recorded_bytes, Bpf, Program("cc")),
        case!(
            requests_are_made_one_by_one_where_io_uring_is_off,
            Bpf,
            Program("cc"),
            Program("strace")
        ),
        case!(links_stay_within_their_chain, Bpf, Program("cc")),
        case!(another_thread_may_use_a_file_of_a_single_issuer_ring, Bpf, Program("cc")),
    ];
    for engine in [
        "libaio",
        "libaio --iodepth_batch=4 --iodepth_batch_complete=4",
        "io_uring",
        "io_uring --fixedbufs --registerfiles --nonvectored=0",
        "io_uring --sqthread_poll=1",
    ] {
        let name = format!("rings::requests_keep_their_interface_and_depth::{engine}");
        let needs = [Need::Bpf, Need::File("/dev/fuse"), Need::Program("fio")];
        cases.push(Case::new(name, &needs, || requests_keep_their_interface_and_depth(engine)));
    }
    cases
}

/// Storage so slow that the depth is the program's choice, however busy the machine is.
fn slow_storage(scratch: &Scratch, directory: &str) -> DelayFs {
    let delay = Duration::from_millis(80);
    let delays = Delays { read: delay, write: delay, ..Delays::default() };
    DelayFs::mount(&scratch.join("backing"), &scratch.join(directory), Cache::Reads, delays)
}

fn is_request(row: &Value) -> bool {
    row["layer"] == "aio" || row["layer"] == "io_uring"
}

fn spans(operations: &[Value]) -> Vec<Range<u64>> {
    let requests = operations.iter().filter(|row| is_request(row));
    let spans = requests.map(|row| (number(&row["start_ns"]), number(&row["duration_ns"])));
    spans.map(|(start, duration)| start..start + duration).collect()
}

/// The usual number of requests in flight halfway through one, and the most at any time. Unlike a
/// mean over time, the first does not change when a busy machine stalls a thread.
fn depth(operations: &[Value]) -> (usize, usize) {
    let spans = spans(operations);
    let at = |time: u64| spans.iter().filter(|span| span.contains(&time)).count();
    let mut halfway = Vec::from_iter(spans.iter().map(|span| at(span.start.midpoint(span.end))));
    halfway.sort();
    (halfway[halfway.len() / 2], spans.iter().map(|span| at(span.start)).max().unwrap())
}

fn fio(engine: &str, rw: &str) -> String {
    let job = "--name=j --filename=f --size=1m --direct=1 --iodepth=16";
    format!("fio {job} --rw={rw} --ioengine={engine} >/dev/null")
}

const FILE: &str = "dd if=/dev/urandom of=f bs=1M count=1 iflag=fullblock conv=fsync status=none";

fn requests_keep_their_interface_and_depth(engine: &str) {
    let scratch = Scratch::new();
    let _slow = slow_storage(&scratch, "data");
    let [first, second] = there_and_again(&scratch, FILE, &fio(engine, "randrw"), &[]);
    let requests = |operations: &[Value]| {
        let mut calls =
            Vec::from_iter(calls_by_file(operations, &DATA_CALLS).into_values().flatten());
        calls.retain(|call| !call.contains("\"call\""));
        calls.sort();
        calls
    };
    assert_eq!(requests(&first).len(), 256);
    assert!(requests(&second) == requests(&first), "{:?}", requests(&second).first());
    let ((recorded, _), (replayed, most)) = (depth(&first), depth(&second));
    assert!(recorded > 12 && replayed.abs_diff(recorded) <= 1, "{replayed} for {recorded}");
    assert_eq!(most, 16);
}

fn requests_that_ended_at_once_fill_the_queue_on_slow_storage() {
    let scratch = Scratch::new();
    // Cached reads end within their submission, long before fio looks.
    let cached =
        fio("io_uring", "randread").replace("--direct=1", "--invalidate=0 --fadvise_hint=1");
    scratch.shell(&format!("mkdir data; cd data; {FILE}")).ok();
    let record = scratch.iotape(["record", "-o", "../first.iot", "--", "sh", "-c", &cached]);
    record.current_dir(scratch.join("data")).ok();
    assert_eq!(depth(&operations(&scratch, "first.iot")).1, 1);

    let _slow = slow_storage(&scratch, "slow");
    let replay = ["replay", "first.iot", "--root=slow/root", "--cache=cold", "-o", "second.iot"];
    clean(scratch.iotape(replay).args(["--json", "--only"]).arg(scratch.join("data")));
    assert_eq!(depth(&operations(&scratch, "second.iot")).1, 16);
}

/// Of the program and of its replay, each request on a file as `op path`, in order of its end.
fn requests_of(mode: &str, scratch: &Scratch) -> [Vec<String>; 2] {
    let program = scratch.compile("tests/replay/chains.c", &["-luring", "-pthread"]);
    let script = format!("{} {mode}", program.display());
    there_and_again(scratch, "echo 123456789 > old", &script, &[]).map(|operations| {
        let requests = operations.iter().filter(|row| is_request(row));
        let line = |row: &Value| {
            let name = row["path"].as_str().unwrap().rsplit('/').next().unwrap();
            format!("{} {name}", row["op"].as_str().unwrap())
        };
        requests.map(line).collect()
    })
}

fn a_chain_opens_writes_syncs_closes_and_renames_in_order() {
    let scratch = Scratch::new();
    let [first, second] = requests_of("publish", &scratch);
    let steps = ["pwrite64 draft", "fsync draft", "close draft"];
    assert_eq!(first, [&["openat draft"][..], &steps, &["renameat2 draft"]].concat());
    assert_eq!(second, [&["openat2 draft"][..], &steps].concat());
    assert_eq!(scratch.join("data/final").metadata().unwrap().len(), 100);
}

/// Were the short read linked to the read after it, that one would be cancelled; and the last read
/// finds its bytes only if it is made after the `fallocate` that it is linked behind.
fn links_stay_within_their_chain() {
    let [first, second] = requests_of("apart", &Scratch::new());
    let reads = |requests: &[String]| requests.iter().filter(|it| *it == "pread64 old").count();
    assert_eq!([reads(&first), reads(&second)], [3, 3]);
}

fn another_thread_may_use_a_file_of_a_single_issuer_ring() {
    let [first, second] = requests_of("shared", &Scratch::new());
    assert_eq!(first, ["pwrite64 old"]);
    assert_eq!(second, first);
}

fn a_read_into_a_selected_buffer_moves_the_recorded_bytes() {
    let scratch = Scratch::new();
    requests_of("chosen", &scratch);
    let reads = operations(&scratch, "second.iot").into_iter();
    let reads = reads.filter(|row| row["layer"] != "call" && row["op"] == "pread64");
    assert_eq!(Vec::from_iter(reads.map(|row| number(&row["bytes_read"]))), [3, 3]);
}

fn requests_are_made_one_by_one_where_io_uring_is_off() {
    let scratch = Scratch::new();
    let program = scratch.compile("tests/replay/chains.c", &["-luring", "-pthread"]);
    scratch.iotape(["record", "-o", "t.iot", "--"]).arg(program).arg("publish").ok();
    let report = clean(scratch.shell(
        "strace -fo /dev/null -e inject=io_uring_setup:error=EPERM $IOTAPE replay t.iot --root root --only . --json",
    ));
    assert_eq!(report["bytes_written"], 100);
    assert_eq!(report["warnings"].to_string().matches("io_uring_disabled").count(), 1);
}
