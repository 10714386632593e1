//! Each limit of the starting tree, just within it and just beyond it, under a memory cap.

use crate::strain::{capped, file_of, lines, listing_of, says};
use iotape_testkit::{Case, Scratch, case};

pub fn cases() -> Vec<Case> {
    vec![
        case!(a_path_in_one_call),
        case!(the_length_of_an_absolute_path),
        case!(the_depth_of_an_absolute_path),
        case!(threads_alive_at_once),
        case!(threads_in_a_replay),
        case!(async_requests_in_flight),
        case!(files_in_a_tree),
        case!(bytes_to_prepare),
    ]
}

const MEBIBYTES: u32 = 512;

fn saved(trace: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.write("trace", trace);
    scratch
}

fn run(scratch: &Scratch, command: &str) -> iotape_testkit::Run {
    capped(scratch, MEBIBYTES, &format!("{command} trace --cwd /"))
}

/// Nothing is made for the trace, and each command names the limit.
#[track_caller]
fn is_refused(trace: &str, limit: &str) -> Scratch {
    let scratch = saved(trace);
    run(&scratch, "prepare --root root").refused(limit);
    run(&scratch, "replay --root root").refused(limit);
    let problem = run(&scratch, "check --root root").exits(1).stdout;
    assert!(problem.starts_with("refused") && problem.contains(limit), "{problem}");
    assert!(!scratch.join("root").exists());
    scratch
}

#[track_caller]
fn is_refused_but_shown(trace: &str, limit: &str) {
    let scratch = is_refused(trace, limit);
    says(&run(&scratch, "stats").ok().stderr, limit);
    run(&scratch, "prepare --root root --only /elsewhere").refused("`iotape convert`");
}

#[track_caller]
fn replays(trace: &str) {
    let scratch = saved(trace);
    assert_eq!(run(&scratch, "stats").ok().stderr, "");
    // The second time, the tree is removed first.
    let report = run(&scratch, "replay --root root --repeat 2 --json").ok().json();
    assert_eq!(report["replayed"], trace.lines().count());
    scratch.shell("rm -r root").ok();
}

/// A relative path of so many bytes, in names of at most 100.
fn path_of(bytes: usize) -> String {
    (1..=bytes).map(|at| if at % 100 == 0 && at < bytes { '/' } else { 'a' }).collect()
}

fn a_path_in_one_call() {
    let trace = |bytes| format!("access(\"{}\", F_OK) = 0\n", path_of(bytes));
    replays(&trace(4095));
    is_refused_but_shown(&trace(4097), "4,096 bytes in one call");
}

fn the_length_of_an_absolute_path() {
    let trace = |bytes: usize| {
        let down = lines(16, |_| format!("chdir(\"{}\") = 0", path_of(1999)));
        format!("{down}access(\"{}\", F_OK) = 0\n", path_of(bytes - 32_001))
    };
    replays(&trace(32_767));
    run(&saved(&trace(32_768)), "prepare --root root").ok();
    is_refused(&trace(32_769), "32,768 bytes");
    is_refused_but_shown(&trace(34_000), "32,768 bytes");
}

fn the_depth_of_an_absolute_path() {
    let trace = |names: usize| {
        let down = lines(2, |_| format!("chdir(\"{}\") = 0", "d/".repeat(1000)));
        format!("{down}access(\"{}f\", F_OK) = 0\n", "d/".repeat(names - 2001))
    };
    replays(&trace(2048));
    is_refused(&trace(2049), "2,048 directories");
    is_refused_but_shown(&trace(2100), "2,048 directories");
}

/// So many threads, which all call before any ends.
fn crowd(threads: usize) -> String {
    let flags = "CLONE_VM|CLONE_FS|CLONE_FILES|CLONE_SIGHAND|CLONE_THREAD";
    lines(threads - 1, |thread| {
        let tid = thread + 2;
        format!(
            "1 clone(child_stack=0x1000, flags={flags}) = {tid}\n{tid} access(\"/f\", F_OK) = 0"
        )
    })
}

fn threads_alive_at_once() {
    assert_eq!(run(&saved(&crowd(200_000)), "prepare --root root").ok().stderr, "");
    let scratch = saved(&crowd(200_001));
    says(&run(&scratch, "stats").ok().stderr, "200,000 threads");
    run(&scratch, "prepare --root root").refused("200,000 threads");
    // The cure that it names works.
    run(&scratch, "convert --pid 2 -o part.iot").ok();
    scratch.iotape(["prepare", "part.iot", "--root", "root"]).ok();
}

fn threads_in_a_replay() {
    let scratch = saved(&crowd(30_000));
    run(&scratch, "replay --root root").refused("29,999 threads");
    assert!(!scratch.join("root").exists());
    // Within the limit, it is the memory that cannot hold their stacks.
    for threads in [29_999, 5000] {
        run(&saved(&crowd(threads)), "replay --root root")
            .refused("cannot start the replay's threads");
    }
}

fn async_requests_in_flight() {
    let warnings = |requests| {
        let submit = |id| {
            format!(
                "io_submit(0x1000, 1, [{{aio_data={id:#x}, aio_lio_opcode=IOCB_CMD_PREAD, aio_fildes=3, aio_buf=0x2000, aio_nbytes=1, aio_offset=0}}]) = 1"
            )
        };
        let trace = format!("open(\"/f\", O_RDONLY) = 3\n{}", lines(requests, submit));
        run(&saved(&trace), "stats").ok().stderr
    };
    assert_eq!(warnings(131_072), "");
    says(&warnings(131_073), "131,072");
}

fn files_in_a_tree() {
    is_refused(&listing_of(10_000_000), "10,000,001 files, beyond the limit of 10,000,000");
    let within = run(&saved(&listing_of(9_999_999)), "check --root root").finish();
    assert!(
        within.stdout.starts_with("no problems") || within.stdout.starts_with("no space"),
        "{within:?}"
    );
}

fn bytes_to_prepare() {
    let writes = |bytes: u64| format!("creat(\"/f\", 0644) = 3\nfallocate(3, 0, 0, {bytes}) = 0\n");
    for trace in [file_of, writes] {
        is_refused(&trace((64 << 40) + 1), "beyond the limit of 64.0 TiB");
        says(&run(&saved(&trace(64 << 40)), "check --root root").exits(1).stdout, "no space");
    }
}
