//! Reading block traces, beside blkparse and btt.

#[path = "../../tests/block/synthetic.rs"]
#[allow(dead_code)]
pub mod synthetic;

use iotape_testkit::Scratch;
use iotape_testkit::bench::{Row, interleaved, peak_mib, rounds, seconds};

pub fn rows(scale: u64) -> Vec<Row> {
    // The events are shared between two devices, of which one is read.
    let events = 2_000_000 * scale;
    let [scratch, small] = [events, events / 10].map(|events| {
        let scratch = Scratch::new();
        synthetic::write(scratch.path(), 1, 2 * events);
        scratch
    });
    let time = |script: &str| seconds(scratch.shell(script));
    let [parse, their_parse, stats, their_stats] = interleaved(
        rounds(3, scale),
        [
            &|| time("$IOTAPE blkparse -i sda > text"),
            &|| time("blkparse -i sda > text"),
            &|| time("$IOTAPE stats sda"),
            &|| time("blkparse -O -d merged -i sda; btt -i merged"),
        ],
    );
    let speed = |job: &str, ours: f64, peer: &str, theirs: f64, (factor, target)| Row {
        job: format!("`{job}` on {} million block events", 2 * scale),
        measured: format!("{ours:.2} s; {peer} {theirs:.2} s: {:.1} times as fast", theirs / ours),
        target,
        holds: theirs >= factor * ours,
    };
    let [peak, small_peak] = [&scratch, &small].map(|set| peak_mib(set, &["stats", "sda"]));
    vec![
        speed("blkparse", parse, "the original", their_parse, (8.0, "8 times as fast")),
        speed("stats", stats, "`blkparse -O -d` and `btt`", their_stats, (5.0, "5 times as fast")),
        Row {
            job: format!("`stats`' memory on {} million block events", 2 * scale),
            measured: format!("{peak:.1} MiB; {small_peak:.1} MiB on a tenth of them"),
            target: "flat: within 2 MiB",
            holds: peak <= small_peak + 2.0,
        },
    ]
}
