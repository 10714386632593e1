//! The installed strace, under mixes of options, on a program whose I/O is known.

use crate::{bytes_by_path, stats};
use iotape_testkit::{Case, Scratch, case};

pub fn cases() -> Vec<Case> {
    vec![case!(any_mix_of_options_gives_the_same_bytes, Program("strace"), Program("cc"))]
}

/// One of each row is chosen.
const OPTIONS: &[&[&str]] = &[
    &["-f -o trace", "-ff -o trace", "-f"],
    &["", "-t", "-tt", "-ttt", "-r", "-r -tt", "--timestamps=unix,ns", "--timestamps=unix,s"],
    &["", "-T", "--syscall-times=ns"],
    &["", "-y", "-yy"],
    &["", "-x", "-xx"],
    &["", "-s0", "-s2000"],
    &["", "-X raw", "-X verbose"],
    &["", "-q", "-qq"],
    &["", "-a1", "-a120"],
    &["", "", "-z", "-e trace=file,desc,process", "-e read=all -e write=all"],
    &["", "-v"],
    &["", "-i"],
    &["", "-n"],
    &["", "--decode-pids=comm"],
];

fn any_mix_of_options_gives_the_same_bytes() {
    let home = Scratch::new();
    let program = home.compile("tests/importers/workload.c", &[]);
    let mut random = fastrand::Rng::with_seed(4);
    let rounds = std::env::var("IOTAPE_MIXES").map_or(60, |rounds| rounds.parse().unwrap());
    for _ in 0..rounds {
        let mut options = Vec::from_iter(OPTIONS.iter().map(|row| row[random.usize(..row.len())]));
        if options.contains(&"-z") {
            // With -z, strace drops the start of a call that another process's line interrupts.
            options[0] = "-ff -o trace";
        }
        let (options, scratch) = (options.join(" "), Scratch::new());
        let traced = scratch.run("strace").args(options.split_whitespace()).arg(&program).ok();
        if !options.contains("-o trace") {
            scratch.write("trace", &traced.stderr);
        }
        let directory = scratch.path().to_str().unwrap();
        let read = stats(&scratch, "trace", &["--cwd", directory]);
        let found: Vec<_> = bytes_by_path(&read.json(), directory).into_iter().collect();
        let expected = [
            (format!("{directory}/a \"b\" <c>, é"), (500, 6000)),
            (format!("{directory}/log"), (0, 77)),
        ];
        assert_eq!(found, expected, "{options}\n{}", read.stderr);
        assert_eq!(read.json()["unparsed"], 0, "{options}\n{}", read.stderr);
    }
}
