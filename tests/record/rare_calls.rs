//! Calls that are new in the kernel, or that few programs make: recorded, resolved and replayed.

use crate::recording::{Trace, add_program, file_totals};
use iotape_model::constants::{AT_SYMLINK_NOFOLLOW, BLKDISCARD, BLKZEROOUT, XATTR_CREATE};
use iotape_model::{Call, Errno, EventKind, Field, Outcome, Sys, Text};
use iotape_testkit::loop_device::LoopDevice;
use iotape_testkit::{Case, Scratch, case};
use serde_json::Value;

const MIB: i64 = 1 << 20;

pub fn cases() -> Vec<Case> {
    vec![
        case!(every_way_to_a_descriptor_names_its_file, Bpf, Program("cc"), Program("strace")),
        case!(the_newest_calls_on_attributes_are_recorded_and_replayed, Bpf, Program("cc")),
        case!(discards_have_their_range_and_are_replayed, Bpf, Program("cc"), Program("strace")),
        case!(a_call_that_seccomp_refuses_is_recorded_with_bpf, Bpf, Program("cc")),
        case!(
            a_fanotify_event_s_descriptor_names_its_file,
            Bpf,
            Program("cc"),
            File("/proc/sys/fs/fanotify")
        ),
        case!(
            a_clone_is_a_copy_of_its_range,
            Bpf,
            Program("cc"),
            Program("strace"),
            Program("mkfs.xfs")
        ),
    ]
}

/// Traces the program into `t.iot`, with one of the recorders or with strace.
fn trace(scratch: &Scratch, tracer: &str, args: &[&str]) -> Trace {
    if tracer == "strace" {
        scratch.run("strace").args(["-qqy", "-o", "t.strace", "./rare_calls"]).args(args).ok();
        let cwd = scratch.path().to_str().unwrap();
        scratch.iotape(["convert", "t.strace", "--cwd", cwd, "-o", "t.iot"]).ok();
    } else {
        let record = ["record", "-o", "t.iot", "--backend", tracer, "--", "./rare_calls"];
        scratch.iotape(record).args(args).ok();
    }
    Trace::read(&scratch.join("t.iot"))
}

/// Replays `t.iot` without a mismatch, and gives the report and the listing of the replay's calls.
fn replay(scratch: &Scratch, only: &str) -> (Value, String) {
    let args = ["replay", "t.iot", "--root", "root", "--timing", "asap", "--only", only];
    let report = scratch.iotape(args).args(["--json", "-o", "r.iot"]).ok().json();
    assert_eq!(report["mismatches"], 0, "{report}");
    (report, scratch.iotape(["print", "r.iot"]).ok().stdout)
}

fn with_files(scratch: Scratch) -> Scratch {
    add_program(&scratch, "rare_calls");
    for name in ["by_handle", "by_pidfd", "tree/below", "by_message", "file"] {
        scratch.write(name, [1; 5000]);
    }
    scratch
}

fn every_way_to_a_descriptor_names_its_file() {
    let scratch = with_files(Scratch::new());
    for tracer in ["bpf", "ptrace", "strace"] {
        trace(&scratch, tracer, &["descriptors"]);
        let names = ["by_handle", "by_pidfd", "tree/below", "by_message"];
        let read = names.map(|name| file_totals(&scratch, name)[2]);
        assert_eq!(read, [1000, 2000, 3000, 4000], "{tracer}");
        assert_eq!(replay(&scratch, ".").0["bytes_read"], 10_000, "{tracer}");
    }
}

fn a_fanotify_event_s_descriptor_names_its_file() {
    let scratch = with_files(Scratch::new());
    trace(&scratch, "bpf", &["notified"]);
    assert_eq!(file_totals(&scratch, "file"), [1, 0, 500, 0]);
}

fn the_newest_calls_on_attributes_are_recorded_and_replayed() {
    let scratch = with_files(Scratch::new());
    for tracer in ["bpf", "ptrace"] {
        let trace = trace(&scratch, tracer, &["attributes"]);
        let on_path = [
            (Sys::Setxattrat, Some(100)),
            (Sys::Getxattrat, Some(200)),
            (Sys::Listxattrat, Some(300)),
            (Sys::Removexattrat, None),
            (Sys::FileGetattr, None),
            (Sys::FileSetattr, None),
        ];
        let mut calls = Vec::new();
        for (sys, count) in on_path {
            calls.push(trace.naming(sys, "file"));
            assert_eq!(calls.last().unwrap().get(Field::Count), count, "{tracer} {sys:?}");
        }
        assert_eq!(calls[0].get(Field::Flags), Some(AT_SYMLINK_NOFOLLOW | XATTR_CREATE));
        assert_eq!(calls[0].text(Text::Attribute), Some(&"user.x".into()));
        calls.extend(trace.calls_of(Sys::Cachestat));
        assert_eq!(range(calls[6]), [Some(4096), Some(8192)]);

        let (_, replayed) = replay(&scratch, ".");
        for call in calls.iter().filter(|call| call.outcome.errno() != Some(Errno::ENOSYS)) {
            let name = format!(" {}(", call.sys.name());
            assert_eq!(replayed.contains(&name), !call.outcome.failed(), "{name} in {replayed}");
        }
    }
}

fn range(call: &Call) -> [Option<i64>; 2] {
    [call.get(Field::Offset), call.get(Field::Count)]
}

fn discards_have_their_range_and_are_replayed() {
    let scratch = with_files(Scratch::new());
    let device = LoopDevice::new(&scratch, "image", 8);
    for tracer in ["bpf", "ptrace", "strace"] {
        let trace = trace(&scratch, tracer, &["discards", &device.path]);
        let requests = trace.pick(|kind| match kind {
            EventKind::Call(call) | EventKind::Submit(call) if call.sys == Sys::Ioctl => {
                Some((call.get(Field::Command)?, range(call)))
            }
            _ => None,
        });
        let wanted = [(BLKZEROOUT, 1), (BLKDISCARD, 2), (BLKDISCARD, 3)];
        let wanted = wanted.map(|(request, mib)| (request, [Some(mib * MIB), Some(MIB)]));
        assert_eq!(requests, wanted[..if tracer == "bpf" { 3 } else { 2 }], "{tracer}");

        // Kernels before 6.12 refuse the discard that comes through io_uring.
        let recorded = scratch.iotape(["print", "t.iot"]).ok().stdout;
        let done = |listing: &str| {
            let is_done = |line: &&str| line.contains("ioctl_") && line.contains(" = 0");
            listing.lines().filter(is_done).count()
        };
        assert!(done(&recorded) >= 2, "{recorded}");
        let (_, replayed) = replay(&scratch, "/dev");
        assert_eq!(done(&replayed), done(&recorded), "{replayed}");
    }
}

fn a_call_that_seccomp_refuses_is_recorded_with_bpf() {
    let trace = trace(&with_files(Scratch::new()), "bpf", &["refused"]);
    assert_eq!(trace.calls_of(Sys::Mkdirat).len(), 1);
    let refused = trace.naming(Sys::Mkdirat, "refused");
    assert_eq!(
        (refused.get(Field::Mode), refused.outcome.errno()),
        (Some(0o700), Some(Errno::EPERM))
    );
    assert_eq!(trace.naming(Sys::Unlinkat, "trapped").outcome, Outcome::Unknown);
}

fn a_clone_is_a_copy_of_its_range() {
    let outer = Scratch::new();
    let mut device = LoopDevice::new(&outer, "image", 300);
    let scratch = with_files(Scratch::under(device.mount(&["mkfs.xfs", "-q"])));
    for tracer in ["bpf", "ptrace", "strace"] {
        trace(&scratch, tracer, &["clones"]);
        let listing = scratch.iotape(["print", "t.iot"]).ok().stdout;
        for ending in [
            "/whole>, offset2=0, count=5000) = 5000 at 0 to 0",
            "/part>, offset2=8192, count=4096) = 4096 at 0 to 8192",
        ] {
            assert!(listing.contains(ending), "{tracer}: {listing}");
        }
    }
}
