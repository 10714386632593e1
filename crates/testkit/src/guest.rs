//! Running test cases under another kernel, in QEMU.

use crate::{Case, Need, Run, Scratch, checkout};
use std::time::Duration;

const MARK: &str = "IOTAPE_TEST_GUEST";

/// The kernels that every recorder is tested on: a name for the case, and the guest's options.
/// Each that can may preempt a task anywhere in the kernel, the hardest setting for a BPF program.
const KERNELS: [(&str, &[&str]); 4] = [
    ("5_10", &["--kernel", "5.10"]),
    ("6_1", &["--kernel", "6.1", "--append", "preempt=full"]),
    ("6_12", &["--kernel", "6.12", "--append", "preempt=full"]),
    ("newest", &["--kernel", "newest", "--append", "preempt=full"]),
];

/// One case for each kernel of the matrix, named such as `name_on_linux_6_12`. `boot` gets the
/// options of `tools/guest` that select the kernel.
pub fn on_each_kernel(name: &str, needs: &[Need], boot: fn(&[&str])) -> [Case; 4] {
    let needs = [&[Need::Qemu], needs].concat();
    KERNELS.map(|(kernel, options)| {
        Case::new(format!("{name}_on_linux_{kernel}"), &needs, move || boot(options))
    })
}

pub(crate) fn is_inside() -> bool {
    std::env::var_os(MARK).is_some()
}

/// A throw-away machine, described by the options of `tools/guest`.
pub struct Guest<'a>(pub &'a [&'a str]);

impl Guest<'_> {
    /// Boots it, and runs this test program's cases whose names contain `filter`.
    /// At least one must run, and all must pass. Scratch directories are in the guest's memory.
    pub fn run_cases(&self, filter: &str) {
        self.run_cases_except(filter, &[]);
    }

    /// The same, without the cases whose names contain one of `left_out`.
    pub fn run_cases_except(&self, filter: &str, left_out: &[&str]) {
        assert!(!is_inside(), "the filter {filter} matches the case that boots the guest");
        let scratch = Scratch::new();
        let program = std::env::current_exe().expect("the test program's path");
        let finished = Run::new(checkout("tools/guest"))
            .args(["--timeout", "1200"])
            .args(self.0)
            .args(["--", "env", "CI=true", "TMPDIR=/run", &format!("{MARK}=1")])
            .arg(program)
            .args([filter, "--test-threads=1"])
            .args(left_out.iter().map(|name| format!("--skip={name}")))
            .current_dir(scratch.path())
            .timeout(Duration::from_secs(1800))
            .ok();
        assert!(!finished.stdout.contains(" 0 passed"), "no case matches {filter}");
    }
}
