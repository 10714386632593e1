//! The corpus, against what is known of the programs that made them.

use crate::{bytes_by_path, moved, stats};
use iotape_testkit::{Case, Scratch, case, corpus};
use serde_json::Value;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

pub fn cases() -> Vec<Case> {
    vec![
        case!(every_case_gives_its_true_bytes),
        case!(every_dialect_gives_the_true_bytes),
        case!(any_member_of_a_set_brings_in_the_others),
        case!(every_public_file_is_understood, PublicTraces),
        case!(what_a_trace_cannot_show_is_said),
    ]
}

fn listing(directory: PathBuf) -> Vec<PathBuf> {
    let mut paths: Vec<_> =
        directory.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

fn is_trace(path: &Path) -> bool {
    [".strace", ".strace.zst"].iter().any(|end| path.to_string_lossy().ends_with(end))
}

fn truth(directory: &Path) -> Value {
    // A byte outside UTF-8 is written as a lone surrogate, and `stats` shows it as U+FFFD.
    let text = std::fs::read_to_string(directory.join("truth.json")).unwrap();
    let text =
        (0x80..=0xff).fold(text, |text, byte| text.replace(&format!("\\udc{byte:x}"), "\u{fffd}"));
    serde_json::from_str(&text).unwrap()
}

#[track_caller]
fn assert_true_bytes(trace: &Path, truth: &Value, key: &str) {
    let cwd = truth["cwd"].as_str().unwrap();
    let stats = stats(&Scratch::new(), trace, &["--cwd", cwd]).json();
    assert_eq!((&stats["unparsed"], &stats["truncated"]), (&0.into(), &false.into()), "{trace:?}");
    let mut found = bytes_by_path(&stats, cwd);
    let files = truth[key].as_object().unwrap().iter();
    let expected: BTreeMap<_, _> = files.map(|(path, file)| (path.clone(), moved(file))).collect();
    for path in truth["left_out"].as_array().into_iter().flatten() {
        found.remove(path.as_str().unwrap());
    }
    assert_eq!(found, expected, "{trace:?}");
}

fn every_case_gives_its_true_bytes() {
    let directories = listing(corpus::path("strace"))
        .into_iter()
        .filter(|path| path.is_dir() && !path.ends_with("dialects"));
    let traces: Vec<_> = directories.flat_map(listing).filter(|path| is_trace(path)).collect();
    assert!(traces.len() >= 17);
    for trace in traces {
        assert_true_bytes(&trace, &truth(trace.parent().unwrap()), "files");
    }
}

fn every_dialect_gives_the_true_bytes() {
    let truth = truth(&corpus::path("strace/dialects"));
    let traces: Vec<_> = listing(corpus::path("strace/dialects"))
        .into_iter()
        .filter(|path| is_trace(path))
        .collect();
    assert!(traces.len() >= 24);
    for trace in traces {
        let key = if trace.ends_with("plain.strace") { "files_without_f" } else { "files" };
        assert_true_bytes(&trace, &truth, key);
    }
}

fn any_member_of_a_set_brings_in_the_others() {
    let truth = truth(&corpus::path("strace/dialects"));
    let prefix = corpus::path("strace/dialects/ff/trace.strace");
    for trace in listing(corpus::path("strace/dialects/ff")).into_iter().chain([prefix]) {
        assert_true_bytes(&trace, &truth, "files");
    }
}

fn every_public_file_is_understood() {
    let scratch = Scratch::new();
    let public = corpus::public().unwrap();
    let warnings = stats(&scratch, public.join("strace/io-uring-cat.strace"), &[]).stderr;
    assert!(warnings.contains("io_uring"), "{warnings}");
    for trace in [listing(public.join("strace")), listing(public.join("fio"))].concat() {
        if trace.ends_with("summary-only.strace") {
            scratch.iotape(["stats"]).arg(trace).refused("record with `strace -f");
            continue;
        }
        let stats = stats(&scratch, &trace, &[]).json();
        assert_eq!(
            (&stats["unparsed"], &stats["truncated"]),
            (&0.into(), &false.into()),
            "{trace:?}"
        );
        assert!(stats["events"].as_u64().unwrap() >= 9, "{trace:?}");
    }
}

fn what_a_trace_cannot_show_is_said() {
    for (trace, words, applies) in [
        ("strace/fio-libaio-canonical/trace.strace", "Linux AIO", true),
        ("strace/fio-libaio/trace.strace.zst", "Linux AIO", false),
        ("strace/fio-psync/trace.strace.zst", "Linux AIO", false),
        ("strace/dialects/plain.strace", "add -f", true),
        ("strace/dialects/stderr.strace", "add -f", false),
    ] {
        let stderr = stats(&Scratch::new(), corpus::path(trace), &[]).stderr;
        assert_eq!(stderr.contains(words), applies, "{trace}: {stderr}");
    }
}
