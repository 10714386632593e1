//! Faults on file mappings.

use crate::recording::{Background, Trace, add_workload, eventually};
use iotape_model::{EventKind, Fault, Sys};
use iotape_testkit::{Case, Scratch, case};
use rustix::process::Signal;
use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;

const PAGE: u64 = 4096;

pub fn cases() -> Vec<Case> {
    vec![
        case!(a_call_that_brings_in_pages_shows_their_range, Bpf, Program("cc")),
        case!(
            minor_faults_are_timed_once_data_is_mapped_and_none_is_a_failed_one,
            Bpf,
            Program("cc")
        ),
        case!(faults_have_their_file_s_offsets_and_only_shared_ones_write, Bpf, Program("cc")),
        case!(faults_cover_the_pages_that_fio_touched_and_start_nowhere_else, Bpf, Program("fio")),
    ]
}

fn faults_on(trace: &Trace, scratch: &Scratch, name: &str) -> Vec<Fault> {
    let inode = scratch.join(name).metadata().unwrap().ino();
    trace.pick(|kind| match kind {
        EventKind::Fault(fault) if fault.file?.1 == inode => Some(*fault),
        _ => None,
    })
}

fn faults_have_their_file_s_offsets_and_only_shared_ones_write() {
    let scratch = Scratch::new();
    let program = add_workload(&scratch, 64);
    let trace = Trace::record(&scratch, &["--", "./workload", "touch_pages"]);
    let seen: Vec<_> = faults_on(&trace, &scratch, "mapped")
        .iter()
        .map(|fault| (fault.offset, fault.write))
        .collect();
    assert_eq!(seen, [(16 << 20, true), (32 << 20, false), (PAGE, false)]);
    let writes = trace
        .pick(|kind| matches!(kind, EventKind::Fault(Fault { write: true, .. })).then_some(()));
    assert_eq!(writes.len(), 1, "shared anonymous memory is no file");

    let mapped =
        trace.pick(
            |kind| if let EventKind::Mapping(mapping) = kind { Some(&mapping.path) } else { None },
        );
    assert!(mapped.contains(&&program.as_path().into()), "{mapped:?}");
    assert!(!faults_on(&trace, &scratch, "workload").is_empty());
}

fn a_call_that_brings_in_pages_shows_their_range() {
    let scratch = Scratch::new();
    add_workload(&scratch, 64);
    let trace = Trace::record(&scratch, &["--", "./workload", "populate"]);
    let pages = |fault: &Fault| (fault.offset / PAGE, fault.bytes / PAGE, fault.write);
    let seen: Vec<_> = faults_on(&trace, &scratch, "mapped").iter().map(pages).collect();
    let mut expected = vec![(30, 11, false), (20, 2, false), (1, 4, false)];
    expected.extend((!trace.calls_of(Sys::Madvise)[0].outcome.failed()).then_some((10, 5, true)));
    assert_eq!(seen, expected);
}

fn minor_faults_are_timed_once_data_is_mapped_and_none_is_a_failed_one() {
    let scratch = Scratch::new();
    add_workload(&scratch, 64);
    let mut recorder = Background::recorder(&scratch, &["--", "./workload", "touch_in_turns"]);
    let tape = scratch.join("t.iot");
    // A call is reported as pending many ticks after the one that adds the hook.
    eventually(|| {
        scratch.join("mapped").exists()
            && tape.metadata().is_ok_and(|tape| tape.len() > 100)
            && Trace::read(&tape)
                .events
                .iter()
                .any(|event| matches!(event.kind, EventKind::Pending(_)))
            && !faults_on(&Trace::read(&tape), &scratch, "mapped").is_empty()
    });
    drop(recorder.0.stdin.take());
    assert_eq!(recorder.status(), Some(128 + Signal::BUS.as_raw()));
    let faults = faults_on(&Trace::read(&tape), &scratch, "mapped");
    let seen: Vec<_> =
        faults.iter().map(|fault| (fault.offset, fault.duration.is_some())).collect();
    assert_eq!(seen, [(0, false), (4 << 20, true)]);
}

fn faults_cover_the_pages_that_fio_touched_and_start_nowhere_else() {
    let scratch = Scratch::new();
    let mut args = vec![
        "--with",
        "mmap",
        "--",
        "fio",
        "--thread",
        "--ioengine=mmap",
        "--size=8m",
        "--io_size=800k",
    ];
    let jobs = [("randread", "randread.log"), ("randwrite", "randwrite.log")];
    for (name, log) in jobs {
        scratch.write(name, vec![1; 8 << 20]);
        args.extend(["--name", name, "--filename", name, "--rw", name, "--write_iolog", log]);
    }
    let trace = Trace::record(&scratch, &args);
    for (name, log) in jobs {
        let log = std::fs::read_to_string(scratch.join(log)).unwrap();
        let transfers = log
            .lines()
            .filter_map(|line| line.strip_suffix(" 4096")?.rsplit(' ').next()?.parse().ok());
        let touched: BTreeSet<u64> = transfers.collect();
        assert_eq!(touched.len(), 200);
        let mut covered = BTreeSet::new();
        for fault in faults_on(&trace, &scratch, name) {
            assert!(
                touched.contains(&fault.offset) && fault.write == (name == "randwrite"),
                "{fault:?}"
            );
            let (start, length) = fault.around.unwrap_or((fault.offset, fault.bytes));
            covered.extend((start..start + length).step_by(PAGE as usize));
        }
        assert_eq!(touched.difference(&covered).collect::<Vec<_>>(), [&0; 0], "{name}");
    }
}
