//! `explain`: why the slowest calls were slow.

mod json;
mod text;

pub use text::write;

use crate::input::{self, Pass, ReadArgs};
use crate::{Status, output};
use anyhow::Result;
use iotape_analyze::explain::{Explainer, OVERVIEW_CALLS};
use iotape_analyze::{Options, Summary};
use iotape_model::Times;
use std::io::Write;
use std::path::PathBuf;

/// The calls that the text lists, unless the user says otherwise.
pub const TOP: usize = 10;

/// Say why the slowest calls were slow: the wait in the kernel, the neighbour, and the code
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  sudo iotape profile -p 4242 --duration 30s -o db\n  iotape explain db.iot --top 20"
)]
pub struct Args {
    /// A trace in any supported format, or - for standard input
    trace: PathBuf,
    /// The number of calls to list; by default 10, or 100 in JSON
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    read: ReadArgs,
}

pub fn run(args: Args) -> Result<Status> {
    let top = args.top.unwrap_or(if args.json { OVERVIEW_CALLS } else { TOP });
    let summary = summarize(Pass::open(&args.trace, &args.read)?, top)?;
    if args.json {
        output::json(&json::document(&summary, top))?;
    } else {
        let mut out = output::stdout();
        write(&mut out, &summary, top)?;
        out.flush()?;
    }
    input::warn_about(&summary.health);
    Ok(Status::Done)
}

/// Reads the trace through, and takes at least its `top` slowest calls apart.
pub fn summarize(pass: Pass, top: usize) -> Result<Summary> {
    let options = Options { explained: top.max(OVERVIEW_CALLS), ..Options::default() };
    let mut summary = super::stats::summarize(pass, options)?;
    if summary.header.times == Times::Starts {
        summary.explanations.clear();
    }
    Ok(summary)
}

/// The opening sentence, which for a trace without evidence says so.
fn opening(summary: &Summary) -> String {
    summary.why_slow().unwrap_or_else(|| {
        match summary.explanations.first() {
            _ if summary.header.times == Times::Starts => {
                "The trace does not say how long its calls took."
            }
            None => "The trace has no call on storage to explain.",
            Some(slowest) if slowest.duration().0 == 0 => {
                "The trace does not say how long its calls took."
            }
            Some(_) => "The trace does not show what its calls waited for.",
        }
        .into()
    })
}

/// What the trace lacks that would explain more, and how to record it.
fn gaps(summary: &Summary) -> Vec<&'static str> {
    let (header, layers) = (&summary.header, summary.header.layers);
    if !Explainer::has_evidence(header) {
        return vec!["A recording by `iotape profile`, run as root, shows the causes."];
    }
    let slept_unseen = |call: &iotape_analyze::explain::Explanation| {
        call.parts[iotape_model::Cause::Unknown] > iotape_model::Nanos::MILLISECOND
            && !call.name.contains(&b':')
    };
    let calls = &summary.explanations;
    let lacks_stacks =
        calls.iter().any(slept_unseen) && calls.iter().all(|call| call.places.is_empty());
    let gaps = [
        (
            lacks_stacks,
            "The trace has no kernel stacks. `iotape record` takes them as root, where `iotape doctor` says so.",
        ),
        (
            !layers.block,
            "Without block requests no neighbour can be named, and a queue, a flush or a cgroup's limit can pass for the device or the journal; record --with block.",
        ),
        (!layers.stacks, "To see the code that made each call, record --with stacks."),
    ];
    gaps.into_iter()
        .filter_map(|(lacks, words)| (lacks && !calls.is_empty()).then_some(words))
        .collect()
}
