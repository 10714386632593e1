//! This build beside an earlier one, whose binary `IOTAPE_RELEASE` names.

use crate::{block, importers, latency, record, report};
use iotape_testkit::bench::{Row, interleaved, rounds, seconds};
use iotape_testkit::{Scratch, iotape_path};
use std::path::{Path, PathBuf};

/// The earlier binary, if one is named.
pub fn program() -> Option<PathBuf> {
    std::env::var_os("IOTAPE_RELEASE").map(|path| std::path::absolute(path).expect("its path"))
}

pub fn rows(scale: u64) -> Vec<Row> {
    let Some(release) = program() else { return Vec::new() };
    let mut rows = vec![record::beside_release(scale)];
    let mut measure = |input: &str, commands: &[&str], make: &dyn Fn(&Scratch)| {
        let scratch = Scratch::new();
        make(&scratch);
        rows.extend(commands.iter().map(|command| row(&scratch, command, input, &release, scale)));
    };
    measure("a tape of many calls", &["stats t"], &|scratch| {
        latency::database_tape(scratch, "t", 10_000_000 * scale);
    });
    for (program, command) in importers::PROGRAMS {
        measure(&format!("strace text of {program}"), &["stats t"], &|scratch| {
            importers::repeat(
                scratch,
                "t",
                &importers::sample(scratch, command),
                3_000_000 * scale,
            );
        });
    }
    measure("block events", &["blkparse -i sda -o text", "stats sda"], &|scratch| {
        block::synthetic::write(scratch.path(), 1, 4_000_000 * scale);
    });
    for (input, files, calls) in [("20 files", 20, 4_000_000), ("many files", 100_000, 800_000)] {
        measure(input, &["report t -o t.html"], &|scratch| {
            report::synthetic::write_tape(&scratch.join("t"), files, calls * scale);
        });
    }
    rows
}

fn row(scratch: &Scratch, command: &str, input: &str, release: &Path, scale: u64) -> Row {
    let time = |program: &Path| seconds(scratch.run(program).args(command.split(' ')));
    let [now, before] =
        interleaved(rounds(7, scale), [&|| time(&iotape_path()), &|| time(release)]);
    let name = command.split(' ').next().unwrap_or_default();
    Row {
        job: format!("`{name}` on {input}, beside the release"),
        measured: format!("{now:.2} s; the release {before:.2} s: {:.2} times", now / before),
        target: "at most 1.1 times",
        holds: now <= 1.1 * before,
    }
}
