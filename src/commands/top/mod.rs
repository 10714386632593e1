//! `top`: who is doing what, interval by interval.

mod json;
mod rows;
mod screen;
mod text;

use crate::input::{self, Pass, ReadArgs};
use crate::target::{Layer, TargetArgs};
use crate::{Status, output};
use anyhow::{Result, ensure};
use iotape_analyze::latency::{Frame, Meter};
use iotape_model::{Health, Nanos, Operation, Times};
use rows::{Column, Context, View};
use std::io::Write;
use std::path::PathBuf;

const TEXT_TOP: usize = 10;

/// Show who is doing what I/O, live or from a trace: by process, container, file and device
#[derive(clap::Args)]
#[command(after_help = "Example:
  sudo iotape top
  sudo iotape top --service postgresql --by file
  iotape top app.iot --interval 100ms

With no target and no trace it watches the whole host. Without a terminal it prints a table an interval.")]
pub struct Args {
    /// A saved trace to step through, or - for standard input
    trace: Option<PathBuf>,
    /// The time that each screen or table covers
    #[arg(long, value_name = "TIME", default_value = "1s")]
    interval: Nanos,
    /// What a row stands for
    #[arg(long, value_enum, default_value = "process")]
    by: View,
    /// The column to sort by
    #[arg(long, value_enum, value_name = "COLUMN", default_value = "time")]
    sort: Column,
    /// Without a terminal, print the first N rows, and sum the rest [default: 10; in JSON, all]
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    /// List a call on storage as hanging once it has taken this long
    #[arg(long, value_name = "TIME", default_value = "500ms")]
    hang: Nanos,
    /// Print a line of JSON an interval
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    read: ReadArgs,
    #[command(flatten)]
    target: TargetArgs,
}

pub fn run(mut args: Args) -> Result<Status> {
    ensure!(args.interval > Nanos::ZERO, "--interval must be more than 0");
    ensure!(args.trace.is_none() || !args.target.is_given(), "give a trace or a target, not both");
    if args.trace.is_none() && !args.target.is_given() {
        args.target.all = true;
        args.target.with.push(Layer::Block);
    }
    args.target.keep_rings_small();
    let is_on_screen = !args.json && screen::is_usable();
    match &args.trace {
        Some(trace) if is_on_screen => screen::saved(&args, trace)?,
        None if is_on_screen => screen::live(&args)?,
        Some(trace) => print(&args, Pass::open(trace, &args.read)?)?,
        None => {
            let mut live = args.target.start(false)?;
            let printed = print(&args, Pass::over(Box::new(&mut live), &args.read)?);
            live.finish_with_warning()?;
            printed?;
        }
    }
    Ok(Status::Done)
}

/// The context for the trace's frames, unless it cannot be cut into any.
fn context_of(args: &Args, pass: &Pass) -> Result<Context> {
    ensure!(
        pass.header().times != Times::None,
        "the trace has no times to cut into intervals; add -ttt to strace, or use `iotape stats`"
    );
    Ok(Context { header: pass.header().clone(), is_live: args.trace.is_none() })
}

/// Reads the trace through, and gives `each` its frames. `watch` sees each operation.
fn measure(
    args: &Args,
    pass: Pass,
    mut watch: impl FnMut(&Operation) -> Result<()>,
    mut each: impl FnMut(Frame) -> Result<()>,
) -> Result<Health> {
    let mut meter = Meter::new(pass.header(), args.interval, args.hang);
    let health = pass.without_progress().scoped(|operation, scope| {
        meter.push(operation, scope);
        meter.frames().try_for_each(&mut each)?;
        watch(operation)
    })?;
    each(meter.finish())?;
    Ok(health)
}

fn print(args: &Args, pass: Pass) -> Result<()> {
    let (context, mut out) = (context_of(args, &pass)?, output::stdout());
    let print_frame = |frame| {
        if args.json {
            json::line(&mut out, &frame, &context, args)?;
        } else {
            text::table(&mut out, &frame, &context, args)?;
        }
        Ok(out.flush()?)
    };
    input::warn_about(&measure(args, pass, |_| Ok(()), print_frame)?);
    Ok(())
}
