//! Tapes of a selected part of a trace.

use crate::figures::{moved, sample, stats};
use iotape_testkit::{Case, Scratch, case, corpus};

pub fn cases() -> Vec<Case> {
    vec![
        case!(an_excerpt_has_the_figures_of_the_selection),
        case!(a_requests_later_steps_go_with_its_queueing),
        case!(excerpts_of_real_traces_do_too),
    ]
}

fn assert_excerpt_agrees(scratch: &Scratch, trace: &[&str], selection: &[&str]) {
    let arguments = [trace, selection].concat();
    scratch.iotape(["convert", "-o", "part.iot"]).args(&arguments).ok();
    let selected = moved(&stats(scratch, &arguments)["files"]);
    assert!(
        !selected.is_empty() && selected != moved(&stats(scratch, trace)["files"]),
        "{arguments:?} selects all or nothing"
    );
    assert_eq!(moved(&stats(scratch, &["part.iot"])["files"]), selected, "{arguments:?}");
    let places = |arguments: &[&str]| {
        let rows =
            scratch.iotape(["convert", "--to", "jsonl", "-o", "-"]).args(arguments).ok().stdout;
        let rows = rows.lines().map(|row| serde_json::from_str::<serde_json::Value>(row).unwrap());
        let transfers = rows.filter(|row| row["kind"] == "file" && row.get("offset").is_some());
        transfers
            .map(|row| ["op", "path", "offset", "result"].map(|key| row[key].to_string()))
            .collect::<Vec<_>>()
    };
    assert!(places(&["part.iot"]) == places(&arguments), "{arguments:?}");
}

fn an_excerpt_has_the_figures_of_the_selection() {
    let scratch = Scratch::new();
    for selection in [
        &["--from", "9ms"][..],
        &["--from", "5ms", "--to", "12ms"],
        &["--path", "*/out.dat"],
        &["--pid", "12288"],
    ] {
        assert_excerpt_agrees(&scratch, &[sample(&scratch)], selection);
    }
}

fn excerpts_of_real_traces_do_too() {
    for (case, selection) in [
        ("git", ["--from", "200ms"]),
        ("make", ["--path", "*.o"]),
        ("fio-libaio", ["--from", "400ms"]),
    ] {
        let trace = corpus::path("strace").join(case).join("trace.strace.zst");
        assert_excerpt_agrees(
            &Scratch::new(),
            &[trace.to_str().unwrap(), "--cwd", &format!("/srv/demo/{case}")],
            &selection,
        );
    }
}

fn a_requests_later_steps_go_with_its_queueing() {
    // The write of 100 is split and completes in an interrupt. The read of 200 completes in 100.
    let steps = [
        "200 Q R 900 + 8 [b]",
        "200 G R 900 + 8 [b]",
        "200 D R 900 + 8 [b]",
        "100 Q W 64 + 32 [a]",
        "100 X W 64 / 80 [a]",
        "100 G W 64 + 16 [a]",
        "100 G W 80 + 16 [a]",
        "100 D W 64 + 16 [a]",
        "100 D W 80 + 16 [a]",
        "100 C R 900 + 8 [0]",
        "0 C W 64 + 16 [0]",
        "0 C W 80 + 16 [0]",
    ];
    let scratch = Scratch::new();
    let lines =
        (0..).zip(steps).map(|(at, step)| format!("8,0 0 {} 0.{at:03}000000 {step}\n", at + 1));
    scratch.write("steps", lines.collect::<String>());
    for (selection, expected) in [
        (["--pid", "100"], [0, 16384]),
        (["--pid", "200"], [4096, 0]),
        (["--from", "2.5ms"], [0, 16384]),
        (["--to", "3.5ms"], [4096, 16384]),
    ] {
        scratch.iotape(["convert", "steps", "-o", "part.iot"]).args(selection).ok();
        for trace in [&["part.iot"][..], &["steps", selection[0], selection[1]]] {
            let device = &stats(&scratch, trace)["devices"][0];
            let bytes = ["bytes_read", "bytes_written"].map(|key| device[key].as_u64().unwrap());
            assert_eq!(bytes, expected, "{trace:?} {selection:?}");
        }
    }
}
