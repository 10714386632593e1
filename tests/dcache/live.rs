//! Real lookups. Function hooks act on the whole kernel, so these run only in a guest.

use iotape_capture::dcache::{Mechanism, Recorder};
use iotape_capture::launch::Launch;
use iotape_capture::probe::{Session, Target};
use iotape_model::{EventKind, LookupResult, Source, Text};
use iotape_testkit::{Case, Guest, Need, Scratch, case, on_each_kernel};
use serde_json::Value;
use std::collections::HashMap;
use std::fs;
use std::sync::Once;

pub fn cases() -> Vec<Case> {
    let mut cases = vec![
        case!(inside_new_names_miss_once_and_are_referenced_twice, InGuest),
        case!(inside_hits_negative_hits_long_names_and_layers_are_told_apart, InGuest),
        case!(inside_dcstat_counts_what_dcsnoop_prints, InGuest),
        case!(inside_threads_that_preempt_each_other_lose_no_lookup, InGuest),
        case!(inside_runs_that_the_kernel_skips_count_as_lost, InGuest),
        case!(inside_a_tape_ties_each_lookup_to_its_call, InGuest),
        case!(inside_every_process_is_watched_by_default, InGuest),
        case!(inside_both_kinds_of_hook_see_the_same, InGuest),
        case!(function_hooks_are_switched_off_in_a_guest, Qemu),
        case!(switched_off_hooks_are_named_as_the_cause, InGuest),
    ];
    cases.extend(on_each_kernel("lookups_are_right", &[Need::Program("cc")], boot));
    cases
}

/// `probe.c`, built outside the guest, where a compiler is far quicker. It is static, so that it
/// makes no lookups but its own.
const PROBE: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/dcache-probe");

const CROWD: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/dcache-crowd");

fn boot(kernel: &[&str]) {
    static BUILT: Once = Once::new();
    BUILT.call_once(|| {
        for (source, program) in
            [("tests/dcache/probe.c", PROBE), ("tests/record/programs/crowded_cpu.c", CROWD)]
        {
            fs::copy(Scratch::new().compile(source, &["-static"]), program).unwrap();
        }
    });
    Guest(&[kernel, &["--append", "lockdown=integrity", "--disk", "64M"]].concat())
        .run_cases("inside_");
}

/// A directory on ext4 with the probe in it. tmpfs would not do: it keeps no negative entries.
fn workplace() -> Scratch {
    const DISK: &str = "/run/disk";
    if fs::create_dir(DISK).is_ok() {
        Scratch::new().shell(&format!("mkfs.ext4 -q /dev/vda; mount /dev/vda {DISK}")).ok();
    }
    let scratch = Scratch::under(DISK);
    fs::copy(PROBE, scratch.join("probe")).unwrap();
    scratch
}

const CALLS: [&str; 6] = ["stat", "open", "access", "create", "mkdir", "unlink"];

/// Gives 100 new names, `new-CALL-N`, twice to each call.
fn each_call() -> String {
    CALLS.map(|call| format!("./probe {call} new-{call}- 100;")).concat()
}

fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// How many of dcsnoop's lines have this letter, and a name that starts so.
fn lines(text: &str, letter: &str, start: &str) -> usize {
    let rows = text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    rows.filter(
        |row| matches!(row[..], [_, _, "probe", t, file] if t == letter && file.starts_with(start)),
    )
    .count()
}

fn inside_new_names_miss_once_and_are_referenced_twice() {
    let run = workplace().iotape(["dcsnoop", "-a", "--", "sh", "-c", &each_call()]).ok();
    assert!(run.stderr.starts_with("\nlookups ") && !run.stderr.contains("warning"), "{run:?}");
    for call in CALLS {
        let counts = ["M", "R"].map(|letter| lines(&run.stdout, letter, &format!("new-{call}-")));
        assert_eq!(counts, [100, 200], "{call}");
    }
}

fn inside_hits_negative_hits_long_names_and_layers_are_told_apart() {
    let scratch = workplace();
    scratch.write("lower/file0", "");
    let overlay = "mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work overlay merged";
    scratch.shell(&format!("mkdir upper work merged; {overlay}")).ok();
    let long = format!("gone/{}", "deeper/".repeat(400));
    let script =
        format!("./probe stat lower/file 2; ./probe stat {long} 1; ./probe open merged/only 1");
    let run = scratch.iotape(["dcsnoop", "-a", "--json", "--", "sh", "-c", &script]).ok();
    scratch.shell("umount merged").ok();
    let lookups = json_lines(&run.stdout);
    let results = |path: &str| -> Vec<_> {
        let named = lookups.iter().filter(|line| line["path"] == path);
        named.map(|line| line["result"].as_str().unwrap()).collect()
    };
    assert_eq!(results("lower/file1"), ["hit", "hit"]);
    assert_eq!(results("file0"), ["hit", "hit"]);
    for absent in ["file1", &format!("{long}0"), "only0"] {
        assert_eq!(results(absent), ["miss", "negative-hit"], "{absent}");
    }
    for line in lookups.iter().filter(|line| line["result"].is_string()) {
        let missed = line["result"] == "miss";
        assert_eq!(line["duration_us"].as_f64().is_some_and(|time| time > 0.0), missed, "{line}");
        assert!(line["slow"] == true || !missed, "{line}");
    }
}

fn inside_dcstat_counts_what_dcsnoop_prints() {
    let scratch = workplace();
    let run = scratch.iotape(["dcstat", "--json", "--", "./probe", "stat", "new", "100"]).ok();
    let counted = json_lines(&run.stdout);
    let sum = |key: &str| counted.iter().map(|line| line[key].as_u64().unwrap()).sum::<u64>();
    let run = scratch.iotape(["dcsnoop", "--json", "--", "./probe", "stat", "other", "100"]).ok();
    let printed = json_lines(&run.stdout);
    assert_eq!(
        printed.iter().filter(|line| line["path"].to_string().contains("other")).count(),
        100
    );
    for key in ["references", "misses", "negative_hits"] {
        assert_eq!(printed.last().unwrap()["summary"][key], sum(key), "{key}");
    }
    assert_eq!(sum("negative_hits"), 100);
    assert!(sum("slow") >= sum("misses"));
}

fn inside_threads_that_preempt_each_other_lose_no_lookup() {
    let scratch = workplace();
    scratch.write("file", "");
    fs::copy(CROWD, scratch.join("crowd")).unwrap();
    let references = |rounds| {
        let run = scratch.iotape(["dcstat", "--json", "--", "./crowd", "lookups", rounds]).ok();
        assert_eq!(run.stderr, "");
        json_lines(&run.stdout).iter().map(|line| line["references"].as_u64().unwrap()).sum::<u64>()
    };
    assert_eq!(references("1000") - references("0"), 6 * 1000);
}

fn inside_a_tape_ties_each_lookup_to_its_call() {
    let scratch = workplace();
    let record = ["record", "--with", "dcache", "-o", "t.iot", "--", "sh", "-c", &each_call()];
    scratch.iotape(record).ok();
    let mut tape = iotape_formats::open(&scratch.join("t.iot")).unwrap().source;
    let (mut waiting, mut tied) = (HashMap::new(), 0);
    while let Some(event) = tape.next_event().unwrap() {
        match &event.kind {
            EventKind::Lookup(lookup) if lookup.name.starts_with(b"new-") => {
                assert_eq!(waiting.insert(event.tid, lookup.name.clone()), None);
            }
            EventKind::Call(call) => {
                if let Some(name) = waiting.remove(&event.tid) {
                    assert_eq!(call.text(Text::Path), Some(&name));
                    tied += 1;
                }
            }
            _ => {}
        }
    }
    assert_eq!(tied, 200 * CALLS.len());
    let misses = scratch.iotape(["dcsnoop", "t.iot"]).ok().stdout;
    assert_eq!(["M", "R"].map(|letter| lines(&misses, letter, "new-")), [100 * CALLS.len(), 0]);
}

fn inside_every_process_is_watched_by_default() {
    let script = "$IOTAPE dcsnoop > seen 2> summary & until grep -qs TIME seen; do sleep 0.1; done
        ./probe stat new 100; kill -TERM $!; wait $!; cat seen; $IOTAPE dcstat 0.1 2 >&2";
    let run = workplace().shell(script).ok();
    assert_eq!(lines(&run.stdout, "M", "new"), 100);
    assert!(!run.stdout.contains(" iotape "), "its own lookups: {}", run.stdout);
    assert_eq!(run.stderr.lines().count(), 3, "{}", run.stderr);
}

fn inside_both_kinds_of_hook_see_the_same() {
    Mechanism::preferred().into_iter().for_each(count_with);
}

/// Runs the script, and gives the results of its lookups of names that start so, and the losses.
fn watch(
    scratch: &Scratch,
    mechanism: Mechanism,
    script: &str,
    start: &str,
) -> (HashMap<LookupResult, u64>, u64) {
    let script = format!("cd {}; {script}", scratch.path().display());
    let command = ["sh", "-c", &script].map(Into::into).into();
    let held = Launch { command, user: None }.hold().unwrap();
    let (target, session) = (Target::Held(held.pid()), Session::starting_now());
    let mut recorder = Recorder::start_with(&target, &session, &[mechanism]).unwrap();
    let mut child = held.release().unwrap();
    let (mut counts, mut lost) = (HashMap::new(), 0);
    while let Some(event) = recorder.next_event().unwrap() {
        match &event.kind {
            EventKind::Lookup(lookup) if lookup.name.starts_with(start.as_bytes()) => {
                *counts.entry(lookup.result).or_insert(0) += 1;
            }
            EventKind::Lost(count) => lost += count,
            _ => {}
        }
    }
    assert_eq!(child.wait().unwrap(), 0);
    (counts, lost)
}

fn count_with(mechanism: Mechanism) {
    let (counts, _) = watch(&workplace(), mechanism, &each_call(), "new-");
    let results = [LookupResult::Miss, LookupResult::NegativeHit, LookupResult::Hit];
    assert_eq!(results.map(|result| counts[&result]), [600, 400, 200], "{mechanism:?}");
}

/// The guest preempts fentry programs, so here the kernel does skip them.
fn inside_runs_that_the_kernel_skips_count_as_lost() {
    let scratch = workplace();
    scratch.write("file", "");
    fs::copy(CROWD, scratch.join("crowd")).unwrap();
    let (counts, lost) = watch(&scratch, Mechanism::Trampolines, "./crowd lookups 1000", "file");
    let seen: u64 = counts.values().sum();
    assert!(seen + lost >= 6 * 1000, "{seen} lookups seen, {lost} lost");
}

/// The newest kernels no longer let function hooks be switched off.
fn function_hooks_are_switched_off_in_a_guest() {
    Guest(&["--kernel", "6.1"]).run_cases("::switched_off_");
}

fn switched_off_hooks_are_named_as_the_cause() {
    const SWITCH: &str = "/proc/sys/kernel/ftrace_enabled";
    let scratch = Scratch::new();
    let verdict = || {
        let diagnosis = scratch.iotape(["doctor", "--json"]).ok().json();
        let mut checks = diagnosis["checks"].as_array().unwrap().iter();
        checks.find(|check| check["id"] == "hooks-functions").unwrap()["ok"].clone()
    };
    assert_eq!(verdict(), true);
    fs::write(SWITCH, "0").unwrap();
    let commands = [&["dcsnoop"][..], &["dcstat"], &["record", "--with", "dcache"]];
    let runs = commands.map(|words| scratch.iotape(words).args(["--", "touch", "ran"]).finish());
    let without = verdict();
    fs::write(SWITCH, "1").unwrap();
    for run in runs {
        assert!(run.status == 2 && run.stderr.contains("offers no function hooks"), "{run:?}");
    }
    assert!(without == false && !scratch.join("ran").exists());
}
