//! `ioprofiler`: the report, opened in the browser.

use crate::commands::report;
use crate::input::ReadArgs;
use crate::{Status, output};
use anyhow::{Context, Result};
use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// What `ioprofiler-trace` writes.
const USUAL_TRACE: &str = "ioproftrace.log";

/// Write a trace's report and open it in the browser ($BROWSER, or else xdg-open)
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ioprofiler app.strace")]
pub struct Args {
    /// The trace, in any format [default: ioproftrace.log, as ioprofiler-trace writes it]
    trace: Option<PathBuf>,
    /// The page to write [default: the trace's name with .html, in this directory]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    read: ReadArgs,
}

pub fn run(args: Args) -> Result<Status> {
    let usual = || Some(PathBuf::from(USUAL_TRACE)).filter(|trace| trace.exists());
    let trace = args.trace.or_else(usual).with_context(|| {
        format!(
            "there is no {USUAL_TRACE} here; name a trace, or make one with `ioprofiler-trace CMD`"
        )
    })?;
    let page = report::write(&[trace], &args.read, args.output.as_deref())?;
    report::announce(&page);
    if page != Path::new("-") && !open(&std::path::absolute(&page)?) {
        output::warn("found no browser to start; open the page yourself, or set BROWSER");
    }
    Ok(Status::Done)
}

/// Starts the first browser that can be started, and says whether one could.
fn open(page: &Path) -> bool {
    let has_desktop = ["DISPLAY", "WAYLAND_DISPLAY"].iter().any(|name| env::var_os(name).is_some());
    let chosen = env::var("BROWSER").unwrap_or_default();
    chosen.split(':').chain(has_desktop.then_some("xdg-open")).any(|browser| {
        let mut words = browser.split_whitespace();
        let Some(program) = words.next() else { return false };
        let flags = words.filter(|word| *word != "%s").map(OsString::from);
        let mut command = Command::new(program);
        command.args(flags).arg(page);
        // The browser outlives us, so it must not hold our caller's pipes open.
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().is_ok()
    })
}
