//! Each figure that two of `stats`, the report, `latency` and `compare` share is equal in both.
//!
//! These cases run the commands. `crates/report/web/test/figures.test.js` compares what they gave,
//! and takes the report's figures from the page's own scripts.

use crate::page::drive;
use crate::{known, texts};
use iotape_testkit::{Case, Need, Scratch, case, corpus, workload};
use std::path::{Path, PathBuf};

/// `npm ci` in crates/report/web installs it.
const D3: Need =
    Need::File(concat!(env!("CARGO_MANIFEST_DIR"), "/crates/report/web/node_modules/d3"));

pub fn cases() -> Vec<Case> {
    let fresh = workload::ALL.iter().map(|workload| {
        let name = format!("{}::agree_on_a_fresh_tape_of_{}", module_path!(), workload.name);
        let needs = [workload.needs, &[Need::Bpf, Need::Program("node"), D3]].concat();
        Case::new(name, &needs, || agree_on_a_fresh_tape(workload))
    });
    let others = [
        case!(agree_on_made_up_traces, Program("node"), D3),
        case!(faults_that_one_trace_lacks_leave_a_rule_on_calls_alone),
        case!(agree_on_a_trace_whose_removed_files_are_folded, Program("node"), D3),
        case!(agree_on_every_trace_of_the_corpus, Program("node"), D3),
    ];
    fresh.chain(others).collect()
}

fn agree_on_a_fresh_tape(workload: &workload::Workload) {
    let scratch = Scratch::new();
    let (data, tape) = (scratch.join("data"), scratch.join("fresh.iot"));
    workload.set_up(&scratch, &data, 1);
    let record = scratch.iotape(["record", "-o"]).arg(&tape).arg("--");
    record.args(workload.command(&scratch, 1)).current_dir(&data).ok();
    check(&scratch, &[tape]);
}

fn agree_on_made_up_traces() {
    let scratch = Scratch::new();
    let tapes = ["known.iot", "stacked.iot", "mapped.iot"].map(|name| scratch.join(name));
    known::write_tape(&tapes[0], 200);
    known::write_stacked_tape(&tapes[1]);
    known::write_mapped_tape(&tapes[2]);
    let texts = [
        scratch.write("server.strace", texts::server()),
        scratch.write("merged.txt", texts::merged_request()),
        scratch.write("two-layers.txt", texts::stacked_devices()),
        scratch.write("flushed.txt", texts::write_then_flush()),
        scratch.write("issues.txt", texts::only_issues()),
    ];
    check(&scratch, &[&tapes[..], &texts].concat());
}

fn agree_on_a_trace_whose_removed_files_are_folded() {
    let scratch = Scratch::new();
    let stats = run_views(&scratch, &scratch.write("t", texts::temporary_files()), "0-whole", &[]);
    assert!(stats["files"].as_array().unwrap().len() < 3000);
    scratch.write("traces.json", r#"[{"trace": "t", "number": 0}]"#);
    drive(&scratch, "figures.test.js");
}

fn faults_that_one_trace_lacks_leave_a_rule_on_calls_alone() {
    let scratch = Scratch::new();
    known::write_mapped_tape(&scratch.join("mapped.iot"));
    let calls = "open(\"/a\", O_RDWR) = 3\nmmap(NULL, 8192, PROT_READ|PROT_WRITE, MAP_SHARED, 3, 0) = 0x70000000\nfsync(3) = 0\n";
    scratch.write("calls.strace", calls);
    for [a, b] in [["calls.strace", "mapped.iot"], ["mapped.iot", "calls.strace"]] {
        let gate = |rule| scratch.iotape(["compare", a, b, "--fail-if", rule]);
        assert!(gate("any count > +0%").ok().stdout.contains("from 3 to 3"));
        gate("fault count > +0%").refused("not traced");
    }
}

fn agree_on_every_trace_of_the_corpus() {
    let mut traces = Vec::new();
    find_traces(&corpus::path(""), &mut traces);
    if let Some(public) = corpus::public() {
        find_traces(&public, &mut traces);
    }
    traces.sort();
    assert!(traces.len() > 45, "{traces:#?}");
    check(&Scratch::new(), &traces);
}

fn find_traces(directory: &Path, traces: &mut Vec<PathBuf>) {
    const ENDINGS: [&str; 5] = [".strace", ".strace.zst", ".blktrace.0", ".bin", ".iolog"];
    for entry in directory.read_dir().unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_name().unwrap().to_string_lossy();
        // Any file of `strace -ff` stands for its whole set, and `ref` has the reference tools' output.
        let is_first_of_set =
            directory.ends_with("ff") && !traces.iter().any(|one| one.starts_with(directory));
        if path.is_dir() && name != "ref" {
            find_traces(&path, traces);
        } else if ENDINGS.iter().any(|ending| name.ends_with(ending))
            && name != "summary-only.strace"
            || directory.ends_with("blkparse")
            || is_first_of_set
        {
            traces.push(path);
        }
    }
}

fn check(scratch: &Scratch, traces: &[PathBuf]) {
    let mut listed = Vec::new();
    for (number, trace) in traces.iter().enumerate() {
        let whole = run_views(scratch, trace, &format!("{number}-whole"), &[]);
        let [start, length] = ["start_s", "duration_s"].map(|key| whole[key].as_f64().unwrap());
        let window = (length > 0.0)
            .then(|| [0.3, 0.7].map(|share| format!("{:.9}", start + share * length)));
        if let Some([from, to]) = &window {
            let flags = [format!("--from={from}s"), format!("--to={to}s")];
            run_views(scratch, trace, &format!("{number}-window"), &flags);
        }
        listed.push(serde_json::json!({"trace": trace, "number": number, "window": window}));
    }
    scratch.write("traces.json", serde_json::to_string(&listed).unwrap());
    drive(scratch, "figures.test.js");
}

/// Saves each command's output under `name`, and gives that of `stats`.
fn run_views(scratch: &Scratch, trace: &Path, name: &str, flags: &[String]) -> serde_json::Value {
    let run = |words: &[&str]| scratch.iotape(words).arg(trace).args(flags);
    run(&["report", "-o", &format!("{name}.html")]).ok();
    scratch.write(format!("{name}.compare"), run(&["compare", "--json"]).arg(trace).ok().stdout);
    let stats = run(&["stats", "--json"]).ok();
    scratch.write(format!("{name}.stats"), &stats.stdout);
    let stats = stats.json();
    let devices = stats["devices"].as_array().unwrap();
    if stats["has_durations"] == true
        && devices.iter().all(|device| device["has_completions"] == true)
    {
        // A hang would be an alert, and so another exit status.
        let latency = run(&["latency", "--json", "--hang", "100h"]).ok().stdout;
        scratch.write(format!("{name}.latency"), latency);
    }
    stats
}
