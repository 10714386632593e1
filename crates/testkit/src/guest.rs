//! Running test cases under another kernel, in QEMU.

use crate::{Run, Scratch, checkout};
use std::time::Duration;

const MARK: &str = "IOTAPE_TEST_GUEST";

pub(crate) fn is_inside() -> bool {
    std::env::var_os(MARK).is_some()
}

/// A throw-away machine, described by the options of `tools/guest`.
pub struct Guest<'a>(pub &'a [&'a str]);

impl Guest<'_> {
    /// Boots it, and runs this test program's cases whose names contain `filter`.
    /// At least one must run, and all must pass. Scratch folders are in the guest's memory.
    pub fn run_cases(&self, filter: &str) {
        assert!(!is_inside(), "the filter {filter} matches the case that boots the guest");
        let scratch = Scratch::new();
        let program = std::env::current_exe().expect("the test program's path");
        let finished = Run::new(checkout("tools/guest"))
            .args(["--timeout", "1200"])
            .args(self.0)
            .args(["--", "env", "CI=true", "TMPDIR=/run", &format!("{MARK}=1")])
            .arg(program)
            .args([filter, "--test-threads=1"])
            .current_dir(scratch.path())
            .timeout(Duration::from_secs(1800))
            .ok();
        assert!(!finished.stdout.contains(" 0 passed"), "no case matches {filter}");
    }
}
