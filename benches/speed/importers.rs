//! `stats` on strace text, beside `grep -c` on the same file.

use iotape_testkit::Scratch;
use iotape_testkit::bench::{Row, interleaved, peak_mib, rounds, seconds};
use std::fs::File;
use std::io::{BufWriter, Write};

/// The programs that are traced, and their commands.
pub const PROGRAMS: [(&str, &str); 3] = [
    ("dd", "dd if=/dev/zero of=data bs=512 count=20000"),
    ("sqlite3", "sqlite3 db <work.sql"),
    (
        "fio with 4 threads",
        "fio --name=j --thread --numjobs=4 --rw=randrw --size=8m --bs=1k --invalidate=0",
    ),
];

/// Traces `command` with the canonical options, and gives the text.
pub fn sample(scratch: &Scratch, command: &str) -> String {
    let inserts = "insert into t values (randomblob(200));\n".repeat(500);
    scratch.write("work.sql", format!("pragma synchronous=off; create table t(a);\n{inserts}"));
    let strace = "strace -q -a1 -s0 -f -tttT -osample -e trace=file,desc,process,socket";
    scratch.shell(&format!("{strace} {command}")).ok();
    std::fs::read_to_string(scratch.join("sample")).unwrap()
}

/// Writes about `lines` lines as `name`: the sample over and over, each time a minute later.
pub fn repeat(scratch: &Scratch, name: &str, sample: &str, lines: u64) {
    let mut out = BufWriter::new(File::create(scratch.join(name)).unwrap());
    for round in 0..lines.div_ceil(sample.lines().count() as u64) {
        for line in sample.lines() {
            let (start, rest) = line.split_once('.').unwrap();
            let (tid, second) = start.rsplit_once(' ').unwrap();
            writeln!(out, "{tid} {}.{rest}", second.parse::<u64>().unwrap() + 60 * round).unwrap();
        }
    }
    out.flush().unwrap();
}

pub fn rows(scale: u64) -> Vec<Row> {
    let scratch = Scratch::new();
    let lines = 3_000_000 * scale;
    let mut rows = Vec::new();
    for (program, command) in PROGRAMS {
        let sample = sample(&scratch, command);
        repeat(&scratch, "trace", &sample, lines);
        // grep stops at the first match if its output is /dev/null.
        let grep = || seconds(scratch.shell("grep -c read trace >count").env("LC_ALL", "C"));
        let [ours, grep] = interleaved(
            rounds(11, scale),
            [&|| seconds(scratch.iotape(["stats", "trace"])), &grep],
        );
        rows.push(Row {
            job: format!("`stats` on {} million lines of strace text, of {program}", 3 * scale),
            measured: format!("{ours:.2} s; `grep -c read` {grep:.2} s; {:.1} times", ours / grep),
            target: "at most 4 times `grep -c`",
            holds: ours <= 4.0 * grep,
        });
        if program == "dd" {
            repeat(&scratch, "tenth", &sample, lines / 10);
            let [small, large] =
                ["tenth", "trace"].map(|name| peak_mib(&scratch, &["stats", name]));
            rows.push(Row {
                job: "Peak memory of that, and of a tenth of it".into(),
                measured: format!("{large:.1} MiB; {small:.1} MiB"),
                target: "under 200 MiB, and at most 1.25 times",
                holds: large < 200.0 && large <= 1.25 * small,
            });
        }
    }
    rows
}
