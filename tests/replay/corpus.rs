//! Every strace file of the corpus replays with no mismatch, moves the bytes that `stats` shows, and
//! leaves the files as the program did.

use crate::script::{bytes_by_file, clean, number};
use iotape_testkit::{Case, Scratch, corpus};
use serde_json::Value;
use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

const CASES: [&str; 17] = [
    "det",
    "det-32bit",
    "legacy",
    "legacy-32bit",
    "legacy-32bit-stderr",
    "edge-names",
    "edge-names-y",
    "edge-killed",
    "edge-thread-exec",
    "edge-attach",
    "edge-attach-y",
    "shell-a",
    "git",
    "make",
    "fio-psync",
    "fio-libaio",
    "fio-libaio-canonical",
];

pub fn cases() -> Vec<Case> {
    let case = |name: &'static str| {
        Case::new(format!("corpus::replays_as_recorded::{name}"), &[], move || canonical(name))
    };
    let mut cases = Vec::from(CASES.map(case));
    cases.push(iotape_testkit::case!(every_dialect_replays_as_recorded));
    cases
}

fn canonical(name: &str) {
    let directory = corpus::path("strace").join(name);
    let trace = ["trace.strace", "trace.strace.zst"].map(|file| directory.join(file));
    let trace = trace.iter().find(|trace| trace.exists()).expect("a trace");
    let whole = !matches!(name, "edge-attach" | "fio-libaio-canonical");
    for flags in [["--timing=asap", "--confine=descriptors"], ["--timing=diff", "--scale=0.1"]] {
        let report = check(trace, &truth(&directory), &flags, whole);
        assert!(report["outside_changes"] == 0 || name.starts_with("edge-attach"), "{report:#}");
    }
}

fn every_dialect_replays_as_recorded() {
    let directory = corpus::path("strace/dialects");
    let commands = fs::read_to_string(directory.join("command")).unwrap();
    let names = Vec::from_iter(commands.lines().filter_map(|line| Some(line.split_once('\t')?.0)));
    assert!(names.len() >= 25);
    for name in names {
        let trace = [format!("{name}.strace"), format!("{name}.strace.zst")]
            .map(|file| directory.join(file));
        let trace = trace
            .into_iter()
            .find(|trace| trace.exists())
            .unwrap_or(directory.join("ff/trace.strace"));
        check(&trace, &truth(&directory), &["--timing=asap"], name != "plain");
    }
}

/// Lone surrogates stand for bytes that are not UTF-8; here they become private characters.
fn truth(directory: &Path) -> Value {
    let text = fs::read_to_string(directory.join("truth.json")).unwrap();
    let bytes = Vec::from_iter(0x80..=0xff);
    let private = |text: String, byte: &u8| {
        let escape = format!("\\udc{byte:02x}");
        let paired = |at: usize| at >= 6 && text[at - 6..].starts_with("\\ud8");
        let lone = text.match_indices(&escape).map(|(at, _)| at).filter(|&at| !paired(at));
        lone.fold(text.clone(), |mut text, at| {
            text.replace_range(at + 2..at + 4, "e0");
            text
        })
    };
    serde_json::from_str(&bytes.iter().fold(text, private)).unwrap()
}

fn real_name(name: &str) -> PathBuf {
    let bytes = name.chars().flat_map(|c| match c {
        '\u{e080}'..='\u{e0ff}' => vec![c as u8],
        _ => c.to_string().into_bytes(),
    });
    OsString::from_vec(bytes.collect()).into()
}

fn check(trace: &Path, truth: &Value, flags: &[&str], shows_all: bool) -> Value {
    let (scratch, cwd) = (Scratch::new(), truth["cwd"].as_str().unwrap());
    let replay =
        scratch.iotape(["replay", "--root", "root", "--json", "-o", "again.iot", "--cwd", cwd]);
    let report = clean(replay.args(flags).arg(trace));
    let recorded =
        bytes_by_file(&scratch.iotape(["stats", "--json", "--cwd", cwd]).arg(trace).ok().json());
    let replayed = bytes_by_file(&scratch.iotape(["stats", "--json", "again.iot"]).ok().json());
    assert_eq!(replayed, recorded, "{trace:?}");
    let totals = recorded.values().fold((0, 0), |sum, bytes| (sum.0 + bytes.0, sum.1 + bytes.1));
    assert_eq!(
        (number(&report["bytes_read"]), number(&report["bytes_written"])),
        totals,
        "{trace:?}"
    );
    if shows_all {
        check_listing(&scratch.join("root").join(&cwd[1..]), truth, trace);
    }
    report
}

fn check_listing(home: &Path, truth: &Value, trace: &Path) {
    let (before, after) = (&truth["before"], truth["after"].as_object().unwrap());
    for (name, wanted) in after {
        let path = home.join(real_name(name));
        let found = path.symlink_metadata().map(|metadata| match metadata.file_type() {
            kind if kind.is_dir() => "dir".into(),
            kind if kind.is_fifo() => "fifo".into(),
            kind if kind.is_symlink() => {
                format!("-> {}", path.read_link().unwrap().display()).into()
            }
            _ => Value::from(metadata.len()),
        });
        // A trace need not show a file that the program left alone, or the size that one began with.
        let growth = wanted
            .as_u64()
            .zip(before[name].as_u64())
            .and_then(|(now, then)| now.checked_sub(then));
        let fits = match &found {
            Ok(found) => found == wanted || growth.is_some_and(|by| by == 0 || *found == by),
            Err(_) => before[name] == *wanted,
        };
        assert!(fits, "{trace:?}: {name} is {found:?}, not {wanted}");
    }
    for name in before.as_object().unwrap().keys().filter(|name| !after.contains_key(*name)) {
        assert!(
            home.join(real_name(name)).symlink_metadata().is_err(),
            "{trace:?}: {name} is left"
        );
    }
}
