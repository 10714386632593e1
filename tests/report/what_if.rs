//! The page's plots of predictions.

use crate::page::{PLAYWRIGHT, drive};
use iotape_testkit::{Case, Scratch, case};

pub fn cases() -> Vec<Case> {
    vec![case!(plots_what_the_model_predicts, Program("chromium"), Program("node"), PLAYWRIGHT)]
}

fn plots_what_the_model_predicts() {
    let scratch = Scratch::new();
    let open = "open(\"/db\", O_RDWR) = 3".to_owned();
    let scans =
        (0..16).map(|at| format!("pread64(3, \"\"..., 1048576, {}) = 1048576", (at % 8) << 20));
    let commit = ["pwrite64(3, \"\"..., 4096, 0) = 4096", "fdatasync(3) = 0"].map(String::from);
    let calls = [open].into_iter().chain(scans).chain(commit.into_iter().cycle().take(2000));
    let line = |call| format!("100 1700000000.000000 {call} <0.000000>\n");
    let trace = scratch.write("commits.strace", String::from_iter(calls.map(line)));
    // Standard input can be read only once, and the simulation needs a second pass.
    scratch.iotape(["report", "-", "-o", "commits.html"]).stdin(trace).ok();
    scratch.write("untimed.strace", "open(\"/a\", O_RDONLY) = 3\nclose(3) = 0\n");
    scratch.iotape(["report", "untimed.strace"]).ok();
    drive(&scratch, "what-if.test.js");
}
