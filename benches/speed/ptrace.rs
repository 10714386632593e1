//! The ptrace recorder beside strace, with the same calls and the same kind of filter.

use iotape_model::{Arch, Sys};
use iotape_testkit::bench::{Row, interleaved, seconds};
use iotape_testkit::{Run, Scratch};

pub fn rows(scale: u64) -> Vec<Row> {
    let scratch = Scratch::new();
    let (blocks, files) = (10_000 * scale, 2_000 * scale);
    for file in 0..files {
        scratch.write(format!("tree/{}/{file}", file / 50), [0; 1000]);
    }
    let count = format!("count={blocks}");
    let copy = ["dd", "if=/dev/zero", "of=/dev/null", "bs=4k", &count];
    vec![
        row(&scratch, format!("ptrace recorder: dd, {} reads and writes", 2 * blocks), &copy),
        row(
            &scratch,
            format!("ptrace recorder: tar of {files} files"),
            &["tar", "cf", "t", "tree"],
        ),
    ]
}

fn row(scratch: &Scratch, job: String, command: &[&str]) -> Row {
    // `?` lets an older strace pass over a call that it does not know.
    let calls: Vec<_> =
        Sys::recorded(Arch::HOST).map(|(sys, _)| format!("?{}", sys.name())).collect();
    let strace = || {
        let options = ["-f", "--seccomp-bpf", "-ttt", "-T", "-s0", "-o", "t.strace", "-e"];
        scratch.run("strace").args(options).arg(format!("trace={}", calls.join(",")))
    };
    let iotape = || scratch.iotape(["record", "--backend", "ptrace", "-o", "t.iot", "--"]);
    let time = |tracer: Run| seconds(tracer.args(command));
    let [ours, theirs, untraced] =
        interleaved(5, [&|| time(iotape()), &|| time(strace()), &|| time(scratch.run("env"))]);
    Row {
        job,
        measured: format!("{ours:.2} s; strace {theirs:.2} s; untraced {untraced:.3} s"),
        target: "faster than `strace -f --seccomp-bpf`",
        holds: ours < theirs,
    }
}
