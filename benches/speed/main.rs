//! Every speed and memory target, each beside its peer and its limit.
//!
//! `cargo bench --bench speed -- [--scale N] [GROUP]…` prints the table in Markdown.

mod block;
mod dcache;
mod extents;
mod importers;
mod latency;
mod predict;
mod ptrace;
mod published;
mod record;
mod release;
mod replay;
mod report;
mod stacks;
mod tape;
mod verdicts;
mod watch;

use iotape_testkit::bench::Row;

/// A name, and a function that measures its rows at a multiple of their usual size.
type Group = (&'static str, fn(u64) -> Vec<Row>);

const GROUPS: &[Group] = &[
    ("record", record::rows),
    ("cost", record::cost_rows),
    ("faults", |scale| vec![record::faults_row(scale)]),
    ("extents", extents::rows),
    ("stacks", stacks::rows),
    ("ptrace", ptrace::rows),
    ("ptrace-prediction", verdicts::ptrace_rows),
    ("etcd", verdicts::etcd_rows),
    ("dcache", dcache::rows),
    ("importers", importers::rows),
    ("tape", tape::rows),
    ("replay", replay::rows),
    ("predict", predict::rows),
    ("block", block::rows),
    ("published", published::rows),
    ("latency", latency::rows),
    ("watch", watch::cost_rows),
    ("endurance", watch::memory_rows),
    ("report", report::rows),
    ("release", release::rows),
];

fn main() {
    let (mut scale, mut chosen) = (1, Vec::new());
    let mut words = std::env::args().skip(1);
    while let Some(word) = words.next() {
        match &word[..] {
            "--bench" => {}
            "--scale" => {
                scale = words.next().and_then(|n| n.parse().ok()).expect("--scale takes a number")
            }
            name if GROUPS.iter().any(|group| group.0 == name) => chosen.push(word),
            name => panic!("there is no group {name}"),
        }
    }
    println!("| job | measured | target | holds |\n|---|---|---|---|");
    for (name, rows) in GROUPS {
        if chosen.is_empty() || chosen.iter().any(|choice| choice == name) {
            for Row { job, measured, target, holds } in rows(scale) {
                println!(
                    "| {job} | {measured} | {target} | {} |",
                    if holds { "yes" } else { "**no**" }
                );
            }
        }
    }
}
