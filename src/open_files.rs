//! The limit on this process's open files.

use anyhow::{Result, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::io;

/// With fewer, a look for the other files of a set could fail, and be taken to have found none.
const FEWEST: u64 = 12;
const CURE: &str = "; raise `ulimit -n`";

/// Takes all that the hard limit allows. A set of files needs one for each thread or CPU.
pub fn raise_limit() {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    // If this fails, an open that finds no descriptor left says so.
    _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

/// Refuses a limit that no command is sure to work under.
pub fn require_some() -> Result<()> {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    ensure!(limit >= FEWEST, "only {limit} files may be open, and {FEWEST} are the least{CURE}");
    Ok(())
}

/// What to add to an error's message. The limit can strike anywhere, and the crates' errors keep
/// their cause only as text.
pub fn cure(message: &str) -> &'static str {
    let cause = io::Error::from_raw_os_error(libc::EMFILE).to_string();
    if message.contains(&cause) && !message.contains("ulimit -n") { CURE } else { "" }
}
