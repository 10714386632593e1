//! The report on many calls and on many files: its time beside `stats`, its size, and how soon it opens.

#[path = "../../tests/report/synthetic.rs"]
pub mod synthetic;

use iotape_model::units::count;
use iotape_testkit::bench::{Row, interleaved, median, rounds, seconds};
use iotape_testkit::{Scratch, checkout};

pub fn rows(scale: u64) -> Vec<Row> {
    let (calls, files) = (10_000_000 * scale, 100_000 * scale);
    let mut rows = measure(&format!("{} random calls on 20 files", count(calls)), 20, calls, scale);
    rows.extend(measure(
        &format!("{} files, 10 calls each", count(files)),
        files,
        8 * files,
        scale,
    ));
    rows
}

fn measure(trace: &str, files: u64, transfers: u64, scale: u64) -> Vec<Row> {
    let scratch = Scratch::new();
    synthetic::write_tape(&scratch.join("big.iot"), files, transfers);
    let run = |command| seconds(scratch.iotape([command, "big.iot"]));
    let [stats, report] = interleaved(rounds(3, scale), [&|| run("stats"), &|| run("report")]);
    let page = scratch.join("big.html");
    let megabytes = page.metadata().expect("the page").len() as f64 / 1e6;
    let browser = scratch.run("node").arg(checkout("crates/report/web/test/opening-time.js"));
    let openings = browser.args([&page; 3]).ok().stdout;
    let opening =
        median(openings.lines().map(|line| line.parse().expect("a time")).collect()) / 1e3;
    vec![
        Row {
            job: format!("`report` on {trace}"),
            measured: format!("{report:.2} s; `stats` {stats:.2} s: {:.1} times", report / stats),
            target: "at most 3 times `stats`",
            holds: report <= 3.0 * stats,
        },
        Row {
            job: format!("the page for {trace}"),
            measured: format!("{megabytes:.1} MB; drawn {opening:.2} s after opening in Chromium"),
            target: "under 15 MB and 2 s",
            holds: megabytes < 15.0 && opening < 2.0,
        },
    ]
}
