//! `iotape print`: a line an event.

use crate::input::{self, Item, Pass, ReadArgs};
use crate::target::TargetArgs;
use crate::{Status, listing, output};
use anyhow::{Result, bail};
use iotape_model::{EventKind, Health, Times};
use std::io::Write;
use std::path::PathBuf;

/// Print a line for each event of a trace or a running program
///
/// A line has the start in seconds, the thread, and the event. A call shows its arguments, the
/// file behind each descriptor, its result, the offset that it read or wrote at, and its duration.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  iotape print app.iot --path '*/wal/*' --from 2s\n  iotape print -- cat notes.txt"
)]
pub struct Args {
    /// The trace; - for standard input
    trace: Option<PathBuf>,
    /// Also print each time that a thread was off the CPU, and who woke it
    #[arg(long)]
    waits: bool,
    #[command(flatten)]
    read: ReadArgs,
    #[command(flatten)]
    target: TargetArgs,
}

pub fn run(args: Args) -> Result<Status> {
    let health = match (&args.trace, args.target.is_given()) {
        (Some(trace), false) => print(Pass::open(trace, &args.read)?, &args)?,
        (None, true) => {
            let mut live = args.target.start(args.waits)?;
            let health = print(Pass::over(Box::new(&mut live), &args.read)?, &args);
            live.finish()?;
            health?
        }
        _ => bail!("give either a trace or something to trace, such as `-- CMD` or `-p PID`"),
    };
    input::warn_about(&health);
    Ok(Status::Done)
}

fn print(pass: Pass, args: &Args) -> Result<Health> {
    let selection = args.read.selection();
    let mut lines =
        listing::Listing::new(output::stdout(), pass.header().times != Times::None, args.waits);
    let health = pass.without_progress().events_and_operations(|item| {
        match item {
            Item::Operation(operation) => lines.operation(operation)?,
            Item::Event(event) if matches!(event.kind, EventKind::Tick) => lines.out.flush()?,
            Item::Event(event) if selection.keeps_event(event) => lines.event(event)?,
            Item::Event(_) => {}
        }
        Ok(())
    })?;
    lines.out.flush()?;
    Ok(health)
}
