//! Ctrl-C, at each stage of the commands that write.

use crate::strain::{file_of, listing_of, names, says, text};
use iotape_model::PathMap;
use iotape_replay::prepare::{Cache, prepare};
use iotape_resolve::Resolver;
use iotape_testkit::{Case, Run, Scratch, case};
use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};

pub fn cases() -> Vec<Case> {
    vec![
        case!(a_bpf_recording_ends_with_a_whole_tape, Bpf),
        case!(a_ptrace_recording_ends_with_a_whole_tape),
        case!(a_killed_recording_leaves_the_earlier_tape_beside_its_own),
        case!(a_half_prepared_root_can_be_used_again),
        case!(a_root_whose_marker_was_never_written_can_be_used_again),
        case!(preparing_heeds_a_stop_within_a_file),
        case!(an_anonymisation_leaves_the_earlier_file),
        case!(profile_ends_while_it_writes_its_report),
    ]
}

/// Starts iotape as a job, and once `condition` holds signals the whole job, as a terminal does.
fn signalled(scratch: &Scratch, signal: &str, command: &str, condition: &str) -> Run {
    scratch.shell(&format!(
        "set -m; \"$IOTAPE\" {command} &
        until {condition}; do kill -0 $!; sleep 0.01; done; kill -{signal} -- -$!; wait $!"
    ))
}

const JOB: &str = "sh -c 'echo 1234 > f; exec sleep 600'";

fn a_bpf_recording_ends_with_a_whole_tape() {
    a_recording_ends_with_a_whole_tape("bpf");
}

fn a_ptrace_recording_ends_with_a_whole_tape() {
    a_recording_ends_with_a_whole_tape("ptrace");
}

fn a_recording_ends_with_a_whole_tape(backend: &str) {
    let scratch = Scratch::new();
    scratch.write("out/t.iot", "earlier");
    let record = format!("record --backend {backend} -o out/t.iot -- {JOB}");
    signalled(&scratch, "INT", &record, "[ -s f ]").exits(130);
    assert_eq!(names(&scratch, "out"), ["t.iot"]);
    let stats = scratch.iotape(["stats", "out/t.iot", "--json", "--path", "*/f"]).ok().json();
    assert!(stats["truncated"] == false && stats["files"][0]["bytes_written"] == 5, "{stats}");
}

fn a_killed_recording_leaves_the_earlier_tape_beside_its_own() {
    let scratch = Scratch::new();
    scratch.write("t.iot.earlier", "first");
    scratch.write("t.iot", "second");
    let record = format!("record --backend ptrace -o t.iot -- {JOB}");
    signalled(&scratch, "KILL", &record, "$IOTAPE stats t.iot &> /dev/null").exits(137);
    assert_eq!(
        [text(&scratch, "t.iot.earlier"), text(&scratch, "t.iot.earlier-2")],
        ["first", "second"]
    );
    assert_eq!(scratch.iotape(["stats", "t.iot", "--json"]).ok().json()["truncated"], true);
}

fn a_half_prepared_root_can_be_used_again() {
    let scratch = Scratch::new();
    scratch.write("long", listing_of(500_000));
    scratch.write("short", file_of(9));
    for (command, signal, status) in
        [("prepare", "INT", 130), ("replay", "INT", 130), ("prepare", "KILL", 137)]
    {
        let started = "[ -n \"$(find root/d -name '~*' -print -quit)\" ]";
        signalled(&scratch, signal, &format!("{command} long --root root"), started).exits(status);
        scratch.iotape(["replay", "short", "--root", "root"]).ok();
        assert_eq!(names(&scratch, "root/d"), ["f"]);
    }
}

fn a_root_whose_marker_was_never_written_can_be_used_again() {
    let scratch = Scratch::new();
    scratch.write("trace", file_of(9));
    let prepare = |root| scratch.iotape(["prepare", "trace", "--root", root]);
    for name in ["root/.iotape-root", "mine/.iotape-root", "mine/precious"] {
        scratch.write(name, "");
    }
    prepare("root").ok();
    prepare("root").ok();
    prepare("mine").refused("did not prepare it");
}

fn preparing_heeds_a_stop_within_a_file() {
    let scratch = Scratch::new();
    let mut source =
        iotape_formats::open(&scratch.write("trace", file_of(64 << 20))).unwrap().source;
    let mut resolver = Resolver::with_tree(source.header());
    while let Some(event) = source.next_event().unwrap() {
        resolver.push(event, &mut |_| {});
    }
    resolver.finish(&mut |_| {});
    let (tree, root, stop) =
        (resolver.starting_tree(), scratch.join("root"), AtomicBool::new(false));
    let mut progress = |_, _| stop.store(true, Ordering::Relaxed);
    let stopped = prepare(&stop, &tree, &root, &PathMap::default(), Cache::Cold, &mut progress);
    says(&stopped.unwrap_err().to_string(), "interrupted");
    assert_eq!(fs::metadata(root.join("d/f")).unwrap().len(), 1 << 20);
}

fn an_anonymisation_leaves_the_earlier_file() {
    let scratch = Scratch::new();
    scratch.write("out/a.iot", "earlier");
    scratch.shell("mkfifo endless").ok();
    let convert = "convert - --anonymize --key out/key -o out/a.iot <> endless";
    let copying = "ls -l /proc/$!/fd | grep '/out/.*deleted'";
    signalled(&scratch, "INT", convert, copying).env("TMPDIR", scratch.join("out")).exits(130);
    assert_eq!(names(&scratch, "out"), ["a.iot"]);
    assert_eq!(text(&scratch, "out/a.iot"), "earlier");
}

fn profile_ends_while_it_writes_its_report() {
    let scratch = Scratch::new();
    // The page does not fit in a pipe that nobody reads.
    scratch.shell("mkfifo t.html").ok();
    let profile = "profile --without block -o t -- true 3<> t.html > summary";
    signalled(&scratch, "INT", profile, "[ -s summary ]").exits(130);
    assert_eq!(scratch.iotape(["stats", "t.iot", "--json"]).ok().json()["truncated"], false);
}
