//! `stats`: which files and calls took the time.

mod cells;
mod devices;
mod files;
mod json;
mod text;

use crate::input::{self, Pass, ReadArgs};
use crate::{Status, output};
use anyhow::Result;
use iotape_analyze::{Options, Summarizer, Summary};
use std::io::Write;
use std::path::PathBuf;

const TOP: usize = 10;

/// Summarise a trace: which files, calls and devices took the time, and what to try
#[derive(clap::Args)]
#[command(after_help = "Example:\n  iotape stats app.iot --path '/srv/db/*' --top 20")]
pub struct Args {
    /// A trace in any supported format, or - for standard input
    trace: PathBuf,
    /// The rows to show in each table; the rest are summed. JSON always has all
    #[arg(long, value_name = "N", default_value_t = TOP)]
    top: usize,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    read: ReadArgs,
}

pub fn run(args: Args) -> Result<Status> {
    let summary = summarize(Pass::open(&args.trace, &args.read)?, Options::default())?;
    if args.json {
        output::json(&json::Document::of(&summary))?;
    } else {
        print_top(&summary, args.top)?;
    }
    input::warn_about(&summary.health);
    Ok(Status::Done)
}

/// Reads the trace through. The window is that of `pass`, whatever `options` says.
pub fn summarize(pass: Pass, options: Options) -> Result<Summary> {
    let mut summarizer =
        Summarizer::with(pass.header(), Options { window: pass.window(), ..options });
    let health = pass.scoped(|operation, scope| {
        summarizer.push_scoped(operation, scope);
        Ok(())
    })?;
    Ok(summarizer.finish(health))
}

/// Prints the summary as `stats` does, without the warnings.
pub fn print(summary: &Summary) -> Result<()> {
    print_top(summary, TOP)
}

fn print_top(summary: &Summary, top: usize) -> Result<()> {
    let mut out = output::stdout();
    text::write(&mut out, summary, top)?;
    Ok(out.flush()?)
}
