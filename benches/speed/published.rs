//! Reading the CSV sets of block requests that storage papers use.

use iotape_testkit::Scratch;
use iotape_testkit::bench::{Row, interleaved, peak_mib, rounds, seconds};
use std::fs::File;
use std::io::{BufWriter, Write};

/// A set's name, and its row for a time in microseconds, a direction and an offset in bytes.
type Set = (&'static str, fn(u64, bool, u64) -> String);

const SETS: [Set; 2] = [
    ("Alibaba", |time, write, offset| {
        format!(
            "{},{},{offset},4096,{}",
            time % 7,
            ["R", "W"][write as usize],
            1_577_808_000_000_000 + time
        )
    }),
    ("MSR", |time, write, offset| {
        let (stamp, direction) =
            (128_166_372_000_000_000 + 10 * time, ["Read", "Write"][write as usize]);
        format!("{stamp},hm,{},{direction},{offset},4096,{}", time % 2, 1000 + offset % 9973)
    }),
];

fn write(scratch: &Scratch, name: &str, rows: u64, (_, row): Set) {
    let mut random = fastrand::Rng::with_seed(1);
    let mut out = BufWriter::new(File::create(scratch.join(name)).expect("a file"));
    for number in 0..rows {
        let row = row(100 * number + random.u64(..100), random.bool(), random.u64(..1 << 24) << 12);
        writeln!(out, "{row}").expect("room for the rows");
    }
}

pub fn rows(scale: u64) -> Vec<Row> {
    let count = 10_000_000 * scale;
    let measure = |set: Set| {
        let scratch = Scratch::new();
        write(&scratch, "all", count, set);
        write(&scratch, "tenth", count / 10, set);
        let [time] = interleaved(rounds(3, scale), [&|| seconds(scratch.iotape(["stats", "all"]))]);
        let [peak, small_peak] = ["all", "tenth"].map(|name| peak_mib(&scratch, &["stats", name]));
        let millions = count as f64 / time / 1e6;
        Row {
            job: format!("`stats` on {} million rows of the {} set", 10 * scale, set.0),
            measured: format!(
                "{millions:.1} million a second; {peak:.0} MiB, and {small_peak:.0} MiB on a tenth"
            ),
            target: "3 million a second, in flat memory",
            holds: millions >= 3.0 && peak <= 1.25 * small_peak,
        }
    };
    SETS.map(measure).into()
}
