//! Tapes of a selected part of a trace.

use crate::figures::{moved, sample, stats};
use iotape_testkit::{Case, Scratch, case, corpus};

pub fn cases() -> Vec<Case> {
    vec![
        case!(an_excerpt_has_the_figures_of_the_selection),
        case!(excerpts_of_real_traces_do_too, Corpus),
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
        let trace = corpus::path("traces/strace").join(case).join("trace.strace.zst");
        assert_excerpt_agrees(
            &Scratch::new(),
            &[trace.to_str().unwrap(), "--cwd", &format!("/srv/demo/{case}")],
            &selection,
        );
    }
}
