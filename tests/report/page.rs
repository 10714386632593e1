//! The page. The checks in Chromium are in `crates/report/web/test`; these cases make their reports.

use crate::{known, synthetic, texts};
use iotape_testkit::{Case, Need, Scratch, case, checkout, corpus};
use std::fs;
use std::time::{Duration, Instant};

/// `npm ci` in crates/report/web installs it.
pub const PLAYWRIGHT: Need = Need::File(concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/crates/report/web/node_modules/playwright-core"
));

pub fn cases() -> Vec<Case> {
    vec![
        case!(works_in_chromium, Program("chromium"), Program("node"), PLAYWRIGHT),
        case!(keeps_its_choices_in_the_url, Program("chromium"), Program("node"), PLAYWRIGHT),
        case!(
            shows_the_right_figures_in_each_view,
            Program("chromium"),
            Program("node"),
            PLAYWRIGHT
        ),
        case!(agrees_with_stats_on_real_traces, Program("chromium"), Program("node"), PLAYWRIGHT),
        case!(draws_a_flame_graph, Program("chromium"), Program("node"), PLAYWRIGHT),
        case!(is_named_after_its_trace_and_never_replaces_it),
        case!(ioprofiler_opens_it_in_the_browser),
    ]
}

pub fn drive(scratch: &Scratch, script: &str) {
    let script = checkout("crates/report/web/test").join(script);
    scratch.run("node").arg(script).timeout(Duration::from_secs(1800)).ok();
}

/// Makes the small traces and a report for each of `commands`, and runs a script's checks on them.
fn check_reports(scratch: &Scratch, commands: &[&str], script: &str) {
    known::write_tape(&scratch.join("known.iot"), 200);
    known::write_tape(&scratch.join("half.iot"), 100);
    known::write_stacked_tape(&scratch.join("stacked.iot"));
    known::write_mapped_tape(&scratch.join("mapped.iot"));
    scratch.write("server.strace", texts::server());
    scratch.write(
        "untimed.strace",
        "open(\"/a\", O_RDONLY) = 3\nread(3, \"\"..., 9) = 9\nclose(3) = 0\n",
    );
    for words in ["known.iot", "known.iot half.iot -o both.html"].iter().chain(commands) {
        scratch.iotape(["report"]).args(words.split(' ')).ok();
    }
    drive(scratch, script);
}

fn works_in_chromium() {
    let scratch = Scratch::new();
    synthetic::write_tape(&scratch.join("dense.iot"), 2000, 420_000);
    let commands = [
        "stacked.iot",
        "dense.iot",
        "untimed.strace",
        "known.iot --path /nothing -o empty.html",
        "dense.iot --from 1s --to 1.1s -o detail.html",
    ];
    check_reports(&scratch, &commands, "page.test.js");
}

fn draws_a_flame_graph() {
    let scratch = Scratch::new();
    known::write_stacks_tape(&scratch.join("stacks.iot"));
    scratch.iotape(["report", "stacks.iot"]).ok();
    drive(&scratch, "code.test.js");
}

fn keeps_its_choices_in_the_url() {
    check_reports(&Scratch::new(), &["server.strace"], "address.test.js");
}

fn shows_the_right_figures_in_each_view() {
    let scratch = Scratch::new();
    let long = ["before", "after"]
        .map(|end| format!("{}{end}.iot", "nightly-run-of-the-database-".repeat(3)));
    long.iter().for_each(|name| known::write_tape(&scratch.join(name), 10));
    known::write_mapped_tape(&scratch.join("copy.iot"));
    scratch.write("merged.txt", texts::merged_request());
    scratch.write("two-layers.txt", texts::stacked_devices());
    scratch.write("issues.txt", texts::only_issues());
    scratch.write("twenty.txt", texts::many_devices(20));
    let commands = [
        "server.strace",
        "mapped.iot",
        "merged.txt",
        "two-layers.txt",
        "issues.txt",
        "twenty.txt",
        "mapped.iot copy.iot -o mapped-twice.html",
        "known.iot server.strace -o one-device.html",
        "untimed.strace untimed.strace -o untimed-twice.html",
        "untimed.strace known.iot -o mixed.html",
        "known.iot --from 820ms --to 870ms -o in-fsync.html",
        &format!("{} -o long-names.html", long.join(" ")),
    ];
    check_reports(&scratch, &commands, "views.test.js");
}

fn agrees_with_stats_on_real_traces() {
    let scratch = Scratch::new();
    for (name, trace) in [
        ("git", "strace/git/trace.strace.zst"),
        ("edge-names", "strace/edge-names/trace.strace"),
        ("two-devices", "block/two-devices/vda.blktrace.0"),
        ("ext4-fsync", "block/ext4-fsync/nvme0n1.blktrace.0"),
    ] {
        let trace = corpus::path(trace);
        scratch.iotape(["report", "-o", &format!("{name}.html")]).arg(&trace).ok();
        scratch.write(
            format!("{name}.json"),
            scratch.iotape(["stats", "--json"]).arg(&trace).ok().stdout,
        );
    }
    drive(&scratch, "corpus.test.js");
}

fn is_named_after_its_trace_and_never_replaces_it() {
    let scratch = Scratch::new();
    let tape = scratch.write("traces/app.v2.iot", "");
    known::write_tape(&tape, 10);
    let warnings = scratch.iotape(["report", "traces/app.v2.iot"]).ok().stderr;
    assert!(warnings.contains("lost 3 events"), "{warnings}");
    let page = fs::read_to_string(scratch.join("app.v2.html")).unwrap();
    assert!(page.contains("Permission to use, copy, modify"), "D3's licence is missing");
    assert!(!page.contains("onerror=alert"));
    assert!(
        scratch.iotape(["report", "-", "-o", "-"]).stdin(&tape).ok().stdout.ends_with("</html>\n")
    );

    scratch.iotape(["report", "-o"]).args([&tape, &tape]).refused("also the input");
    scratch.iotape(["report", "-", "-"]).refused("only one trace");
    scratch.iotape(["report", "-o", "/dev/full"]).arg(&tape).refused("No space left");
    scratch.write("junk", "not a trace\n");
    scratch.iotape(["report", "junk", "-o", "app.v2.html"]).refused("junk");
    assert_eq!(fs::read_to_string(scratch.join("app.v2.html")).unwrap(), page);
}

fn ioprofiler_opens_it_in_the_browser() {
    let scratch = Scratch::new();
    scratch.iotape(["ioprofiler"]).refused("ioproftrace.log");
    known::write_tape(&scratch.join("ioproftrace.log"), 10);
    scratch.write("browser", "printf %s \"$*\" > draft && mv draft opened\n");
    scratch.iotape(["ioprofiler"]).env("BROWSER", "./missing:sh browser").ok();
    let deadline = Instant::now() + Duration::from_secs(120);
    while !scratch.join("opened").exists() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(10));
    }
    let opened = fs::read_to_string(scratch.join("opened")).unwrap();
    assert_eq!(scratch.join("ioproftrace.html"), opened);
    assert!(fs::read_to_string(opened).unwrap().starts_with("<!doctype html>"));
}
