//! Measuring programs side by side.

use crate::{Run, Scratch};
use std::process::Stdio;
use std::time::Instant;

/// One line of the benchmark's table.
pub struct Row {
    /// What was done, with its size.
    pub job: String,
    /// Our figure beside those of the peer and the limit.
    pub measured: String,
    /// The target, in words.
    pub target: &'static str,
    /// Whether the figures meet it.
    pub holds: bool,
}

/// The middle value.
pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    (values[values.len() / 2] + values[(values.len() - 1) / 2]) / 2.0
}

/// The seconds that a program takes, with its output thrown away. It must succeed.
pub fn seconds(run: Run) -> f64 {
    let mut command = run.into_command();
    let start = Instant::now();
    let output = command.stdout(Stdio::null()).output().expect("the program");
    let elapsed = start.elapsed().as_secs_f64();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    elapsed
}

/// How many rounds to take in place of the `usual` ones, when each is `scale` times as long.
pub fn rounds(usual: usize, scale: u64) -> usize {
    usual.div_ceil(scale as usize)
}

/// Takes each measurement in turn, `rounds` times over, and gives each one's median.
pub fn interleaved<const N: usize>(rounds: usize, measures: [&dyn Fn() -> f64; N]) -> [f64; N] {
    let rounds: Vec<[f64; N]> = (0..rounds).map(|_| measures.map(|measure| measure())).collect();
    std::array::from_fn(|which| median(rounds.iter().map(|round| round[which]).collect()))
}

/// The peak resident memory of `iotape` with these arguments, in MiB.
pub fn peak_mib(scratch: &Scratch, args: &[&str]) -> f64 {
    let timed = scratch.run("/usr/bin/time").args(["-f", "%M", "-o", "peak"]);
    seconds(timed.arg(crate::iotape_path()).args(args));
    let kib = std::fs::read_to_string(scratch.join("peak")).expect("time's report");
    kib.trim().parse::<f64>().expect("a size") / 1024.0
}
