//! Every command under a low `ulimit -n`.

use crate::strain::lines;
use iotape_testkit::{Case, Finished, Scratch, case};

pub fn cases() -> Vec<Case> {
    vec![
        case!(a_command_on_a_trace_gives_its_usual_result_or_names_the_limit),
        case!(a_set_of_more_files_than_descriptors_is_read_whole_or_refused),
        case!(a_traced_command_has_the_users_own_limit),
        case!(ptrace_records_or_names_the_limit),
        case!(bpf_records_or_names_the_limit, Bpf),
    ]
}

/// Raises the limit from the least that lets a program start, until the command succeeds. Until
/// then it must name the limit.
fn with_fewest(scratch: &Scratch, command: &str, limits: impl Iterator<Item = u32>) -> Finished {
    for limit in limits {
        let finished =
            scratch.shell(&format!("ulimit -n {limit}; exec $IOTAPE {command}")).finish();
        if finished.status == 0 {
            return finished;
        }
        let is_clear = finished.status == 2 && finished.stderr.contains("`ulimit -n`");
        assert!(is_clear, "{command}, with {limit}: {finished:?}");
    }
    panic!("{command} needs too many descriptors");
}

fn a_command_on_a_trace_gives_its_usual_result_or_names_the_limit() {
    let scratch = Scratch::new();
    let read = |file| {
        format!(
            "1.{file:03}1 open(\"/a/{file}/f\", O_RDONLY) = 3 <0.00001>\n\
             1.{file:03}2 read(3, \"\"..., 99) = 9 <0.00001>\n\
             1.{file:03}3 close(3) = 0 <0.00001>"
        )
    };
    scratch.write("trace", lines(50, read));
    scratch.iotape(["convert", "trace", "-o", "t.iot"]).ok();
    for command in [
        "print t.iot",
        "stats trace",
        "stats t.iot --json",
        "latency t.iot",
        "compare trace t.iot",
        "report t.iot -o page.html",
        "prepare t.iot --root root",
        "check t.iot --root root",
        "check t.iot --in-place --map /a=$PWD/root/a",
        "convert t.iot --to parquet -o -",
        "convert t.iot --anonymize --key key --to csv -o -",
        "manual share",
    ] {
        let usual = scratch.shell(&format!("$IOTAPE {command}")).ok();
        assert_eq!(with_fewest(&scratch, command, 4..16).stdout, usual.stdout, "{command}");
    }
    with_fewest(&scratch, "install-links bin", 4..16);
    for way in ["", "--confine descriptors -o again.iot", "--copies 2"] {
        let replay = format!("replay t.iot --root root --json {way}");
        assert_eq!(with_fewest(&scratch, &replay, 4..32).json()["mismatches"], 0);
    }
}

fn a_set_of_more_files_than_descriptors_is_read_whole_or_refused() {
    let scratch = Scratch::new();
    let calls = |thread| lines(2, |second| format!("{second}.000{thread} sync() = 0 <0.000001>"));
    for thread in 100..400 {
        scratch.write(format!("set.{thread}"), calls(thread));
    }
    let limits = (2..10).map(|power| 1 << power);
    assert_eq!(with_fewest(&scratch, "stats set --json", limits).json()["calls"][0]["count"], 600);
    scratch.shell("ulimit -Sn 20; $IOTAPE stats set").ok();
}

fn a_traced_command_has_the_users_own_limit() {
    let record = "ulimit -Sn 200; $IOTAPE record -- sh -c 'ulimit -Sn'";
    assert_eq!(Scratch::new().shell(record).ok().stdout, "200\n");
}

fn ptrace_records_or_names_the_limit() {
    records("--backend ptrace", 32);
}

fn bpf_records_or_names_the_limit() {
    records("--backend bpf", 256);
}

fn records(backend: &str, most: u32) {
    let scratch = Scratch::new();
    let limits = std::iter::successors(Some(4), |limit| Some(limit + 1 + limit / 3));
    let command =
        format!("profile --without block {backend} -o t --replay-on . -- sh -c 'echo 1234 > f'");
    with_fewest(&scratch, &command, limits.take_while(|&limit| limit <= most));
    let stats = scratch.iotape(["stats", "t.iot", "--json", "--path", "*/f"]).ok().json();
    assert_eq!([&stats["lost"], &stats["files"][0]["bytes_written"]], [0, 5]);
}
