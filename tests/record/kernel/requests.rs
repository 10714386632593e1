//! Linux AIO and io_uring, with fio as the witness.

use crate::recording::{Trace, add_workload, file_totals};
use iotape_model::request_flags::*;
use iotape_model::{Call, EventKind, Field, Outcome, Sys, Text};
use iotape_testkit::{Case, Scratch, case};

pub fn cases() -> Vec<Case> {
    vec![
        case!(each_fio_engine_moves_what_fio_says_in_threads, Bpf, Program("fio")),
        case!(each_fio_engine_moves_what_fio_says_in_processes, Bpf, Program("fio")),
        case!(only_the_requests_that_io_submit_accepts_are_recorded, Bpf, Program("cc")),
        case!(a_linked_chain_opens_writes_and_closes_through_the_ring, Bpf, Program("cc")),
    ]
}

const ENGINES: [(&str, &[&str]); 8] = [
    ("psync", &[]),
    ("pvsync2", &[]),
    ("posixaio", &[]),
    ("libaio", &[]),
    ("io_uring", &[]),
    ("io_uring", &["--nonvectored=0", "--fsync=16"]),
    ("io_uring", &["--registerfiles", "--fixedbufs"]),
    ("io_uring", &["--registerfiles", "--sqthread_poll"]),
];

fn compare_with_fio(way: &[&str]) {
    let scratch = Scratch::new();
    let mut args = vec!["--", "fio", "--output-format=json", "--output=fio.json", "--rw=randrw"];
    args.extend(["--size=256k", "--bsrange=1k-8k", "--iodepth=8"].iter().chain(way));
    let names: Vec<String> = (0..ENGINES.len()).map(|index| format!("file{index}")).collect();
    for (name, (engine, options)) in names.iter().zip(ENGINES) {
        // A file that is there already is not laid out by writes that fio leaves uncounted.
        scratch.write(name, vec![1; 256 << 10]);
        args.extend(
            ["--name", name, "--filename", name, "--ioengine", engine].iter().chain(options),
        );
    }
    Trace::record(&scratch, &args);
    let report = std::fs::read_to_string(scratch.join("fio.json")).unwrap();
    let report: serde_json::Value =
        serde_json::from_str(&report[report.find('{').unwrap()..]).unwrap();
    for (index, name) in names.iter().enumerate() {
        let counted = [
            ("read", "total_ios"),
            ("write", "total_ios"),
            ("read", "io_bytes"),
            ("write", "io_bytes"),
        ]
        .map(|(side, key)| report["jobs"][index][side][key].as_u64().unwrap());
        assert!(counted.iter().all(|&count| count > 0));
        assert_eq!(file_totals(&scratch, name), counted, "{:?}", ENGINES[index]);
    }
}

fn each_fio_engine_moves_what_fio_says_in_threads() {
    compare_with_fio(&["--thread"]);
}

fn each_fio_engine_moves_what_fio_says_in_processes() {
    compare_with_fio(&[]);
}

/// Each request, with the outcome of its completion.
fn requests(trace: &Trace) -> Vec<(&Call, Outcome)> {
    let completions =
        trace.pick(|kind| if let EventKind::Complete(done) = kind { Some(done) } else { None });
    trace.pick(|kind| {
        let EventKind::Submit(call) = kind else { return None };
        let id = (call.get(Field::Ring)?, call.get(Field::Request)?);
        Some((
            call,
            completions.iter().find(|done| (done.ring, done.request) == id).unwrap().outcome,
        ))
    })
}

fn only_the_requests_that_io_submit_accepts_are_recorded() {
    let scratch = Scratch::new();
    add_workload(&scratch, 64);
    let trace = Trace::record(&scratch, &["--", "./workload", "partial_batch"]);
    let seen = requests(&trace).into_iter();
    let seen: Vec<_> = seen
        .map(|(call, outcome)| (call.sys, call.get(Field::Offset), call.get(Field::Count), outcome))
        .collect();
    assert_eq!(seen, [(Sys::Pwritev, Some(512), Some(123), Outcome::Returned(123)); 2]);
}

fn a_linked_chain_opens_writes_and_closes_through_the_ring() {
    let scratch = Scratch::new();
    let trace = Trace::of_workload(&scratch, "linked_requests");
    let requests = requests(&trace);
    let brief = |(call, outcome): &(&Call, Outcome)| {
        (call.sys, call.get(Field::RequestFlags).unwrap() & !URING, outcome.value())
    };
    assert_eq!(
        requests.iter().map(brief).collect::<Vec<_>>(),
        [
            (Sys::Openat, LINK | DIRECT_DESCRIPTOR, Some(0)),
            (Sys::Pwritev, LINK | FIXED_FILE, Some(123)),
            (Sys::Fdatasync, LINK | FIXED_FILE, Some(0)),
            (Sys::Close, LINK | DIRECT_DESCRIPTOR, Some(0)),
            (Sys::Renameat2, 0, Some(0)),
        ]
    );
    assert_eq!(requests[4].0.text(Text::Path2), Some(&"final".into()));
    assert_eq!(
        trace.calls_of(Sys::IoUringEnter)[0].get(Field::Ring),
        requests[0].0.get(Field::Ring)
    );
    assert_eq!(file_totals(&scratch, "draft"), [0, 1, 0, 123]);
}
