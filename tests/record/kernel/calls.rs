//! Calls, their arguments and the attributes of their files.

use crate::recording::{RECORD, Trace, add_program, add_workload, file_totals};
use iotape_model::constants::*;
use iotape_model::{Action, BlindSpot, Call, EventKind, Field, Sys, Text};
use iotape_testkit::loop_device::LoopDevice;
use iotape_testkit::{Case, Scratch, case};
use std::os::unix::fs::MetadataExt;

pub fn cases() -> Vec<Case> {
    let mut cases = vec![
        case!(a_handle_names_a_file_that_the_kernel_has_forgotten, InGuest),
        case!(every_call_is_as_strace_sees_it, Bpf, Program("cc"), Program("strace")),
        case!(calls_carry_the_kernel_s_attributes_and_real_paths, Bpf, Program("cc")),
        case!(paths_in_pages_that_are_not_resident_are_recorded, Bpf, Program("cc")),
        case!(a_path_of_the_greatest_length_is_whole, Bpf),
        case!(a_descriptor_that_comes_through_a_socket_is_described, Bpf, Program("cc")),
        case!(with_a_tiny_ring_recorded_and_lost_add_up, Bpf, Program("cc")),
    ];
    if cfg!(target_arch = "x86_64") {
        cases.push(case!(
            a_32_bit_program_is_as_strace_sees_it,
            Bpf,
            Program("strace"),
            File("/usr/lib32/crt1.o")
        ));
        cases.push(case!(a_call_in_a_foreign_convention_is_a_blind_spot, Bpf, Program("cc")));
    }
    cases
}

/// The workload's own calls, from its first open on.
fn own_calls(trace: &Trace) -> Vec<&Call> {
    let calls = trace.calls().into_iter();
    calls.skip_while(|call| call.text(Text::Path) != Some(&"a".into())).collect()
}

fn compare_with_strace(bits: u32) {
    let (ours, theirs) = (Scratch::new(), Scratch::new());
    add_workload(&ours, bits);
    add_workload(&theirs, bits);
    let recorded = Trace::record(&ours, &["--", "./workload", "every_call"]);
    theirs.run("strace").args(["-f", "-o", "log", "./workload", "every_call"]).ok();
    let witnessed = Trace::read(&theirs.join("log"));
    let (recorded, witnessed) = (own_calls(&recorded), own_calls(&witnessed));
    let names = |calls: &[&Call]| calls.iter().map(|call| call.sys).collect::<Vec<_>>();
    assert_eq!(names(&recorded), names(&witnessed));
    assert!(recorded.len() > 45);
    for (ours, theirs) in recorded.into_iter().zip(witnessed) {
        for (field, value) in theirs.fields.iter().filter(|&(field, _)| field != Field::Address) {
            assert_eq!(ours.get(field), Some(value), "{field:?} of {ours:?} and {theirs:?}");
        }
        for (key, text) in theirs.texts() {
            assert_eq!(ours.text(*key), Some(text), "{ours:?}");
        }
        if ours.action() != Action::Map {
            assert_eq!(ours.outcome, theirs.outcome, "{ours:?}");
        }
    }
}

fn every_call_is_as_strace_sees_it() {
    compare_with_strace(64);
}

fn a_32_bit_program_is_as_strace_sees_it() {
    compare_with_strace(32);
}

fn calls_carry_the_kernel_s_attributes_and_real_paths() {
    let scratch = Scratch::new();
    let trace = Trace::of_workload(&scratch, "every_call");
    let inode = |name| Some(scratch.join(name).metadata().unwrap().ino() as i64);
    let attributes =
        |call: &Call| [Field::Inode, Field::Size, Field::Position].map(|field| call.get(field));

    let created = trace.naming(Sys::Openat, "a");
    assert_eq!(attributes(created), [inode("a"), Some(0), Some(0)]);
    assert_eq!(created.get(Field::FileMode), Some(S_IFREG | 0o640));
    assert_eq!(created.text(Text::OpenedPath), None);
    assert_eq!(attributes(trace.calls_of(Sys::Readv)[0]), [inode("a"), Some(8000), Some(7950)]);
    let copy = trace.calls_of(Sys::CopyFileRange)[0];
    assert_eq!([Field::Inode2, Field::Size2].map(|field| copy.get(field)), [inode("b"), Some(200)]);

    let through_link = trace.naming(Sys::Openat2, "link");
    assert_eq!(through_link.text(Text::OpenedPath), Some(&scratch.join("a").as_path().into()));
    assert_eq!(through_link.get(Field::Links), Some(2));
    assert_eq!(trace.header.cwd, Some(scratch.path().into()));
    assert_eq!(trace.calls()[0].sys, Sys::Execve);
}

fn paths_in_pages_that_are_not_resident_are_recorded() {
    let trace = Trace::of_workload(&Scratch::new(), "absent_pages");
    assert!(!trace.naming(Sys::Openat, "cold-path").outcome.failed());
    assert!(!trace.naming(Sys::Execve, "/bin/true").outcome.failed());
}

fn a_path_of_the_greatest_length_is_whole() {
    let path = "n/".repeat(2047) + "n";
    let trace =
        Trace::record(&Scratch::new(), &["--", "sh", "-c", "! cat \"$0\" 2> /dev/null", &path]);
    assert!(trace.naming(Sys::Openat, &path).outcome.failed());
}

fn a_descriptor_that_comes_through_a_socket_is_described() {
    let scratch = Scratch::new();
    let trace = Trace::of_workload(&scratch, "pass_descriptor");
    let described =
        trace.pick(|kind| if let EventKind::Descriptor(open) = kind { Some(open) } else { None });
    let passed = described.last().unwrap();
    assert_eq!(passed.path, Some(scratch.join("passed").as_path().into()));
    let flags = O_WRONLY | O_APPEND | O_CLOEXEC;
    assert_eq!(passed.attributes.get(Field::OpenFlags).unwrap() & flags, flags);
}

fn with_a_tiny_ring_recorded_and_lost_add_up() {
    let scratch = Scratch::new();
    add_workload(&scratch, 64);
    let lost = |trace: &Trace| -> u64 {
        trace
            .pick(|kind| if let EventKind::Lost(count) = kind { Some(*count) } else { None })
            .iter()
            .sum()
    };
    // The machine's mounts, and how often a thread is off its CPU, differ from run to run.
    // Extents do not pass through the ring.
    let others = |trace: &Trace| {
        trace
            .pick(|kind| {
                (!matches!(
                    kind,
                    EventKind::Mount(_)
                        | EventKind::Extent(_)
                        | EventKind::Wait(_)
                        | EventKind::KernelWait(_)
                        | EventKind::Lost(_)
                        | EventKind::Pending(_)
                ))
                .then_some(())
            })
            .len() as u64
    };
    // The number of faults differs from run to run.
    let target = ["--without", "mmap", "--", "./workload", "flood", "20000"];
    let whole = Trace::record(&scratch, &target);
    assert_eq!((whole.calls_of(Sys::Pwrite64).len(), lost(&whole)), (40_000, 0));

    let said = scratch.iotape(RECORD).args(["--buffer", "4KiB"]).args(target).ok().stderr;
    let partial = Trace::read(&scratch.join("t.iot"));
    assert!(lost(&partial) > 0 && said.contains("--buffer"), "{said}");
    assert_eq!(others(&partial) + lost(&partial), others(&whole));
    assert_eq!(
        scratch.iotape(["stats", "t.iot", "--json"]).finish().json()["lost"],
        lost(&partial)
    );
}

fn a_call_in_a_foreign_convention_is_a_blind_spot() {
    let trace = Trace::of_workload(&Scratch::new(), "foreign_call");
    assert!(
        trace.events.iter().any(|event| event.kind == EventKind::Blind(BlindSpot::ForeignCalls))
    );
}

fn a_handle_names_a_file_that_the_kernel_has_forgotten() {
    let outer = Scratch::new();
    outer.run("modprobe").arg("loop").ok();
    let mut device = LoopDevice::new(&outer, "image", 16);
    let scratch = Scratch::under(device.mount_ext4());
    add_program(&scratch, "rare_calls");
    scratch.write("by_handle", [1; 5000]);
    let trace =
        Trace::record(&scratch, &["--", "./rare_calls", "handle", "/proc/sys/vm/drop_caches"]);
    assert_eq!(trace.calls_of(Sys::OpenByHandleAt)[0].text(Text::OpenedPath), None);
    assert_eq!(file_totals(&scratch, "by_handle"), [1, 0, 1000, 0]);
}
