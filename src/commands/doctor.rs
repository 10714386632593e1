//! `iotape doctor`.

use crate::{Status, output};
use iotape_capture::doctor::{self, Check, Diagnosis};
use std::io::{self, Write};

/// Say what this kernel and user can trace, and how to get the rest
#[derive(clap::Args)]
#[command(after_help = "Example:\n  sudo iotape doctor\n\n\
    The exit status is 1 if no recorder works.")]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<Status> {
    let diagnosis = doctor::examine();
    if args.json {
        output::json(&diagnosis)?;
    } else {
        write(&mut output::stdout(), &diagnosis)?;
    }
    Ok(if diagnosis.backend.is_some() { Status::Done } else { Status::Found })
}

fn write(out: &mut impl Write, diagnosis: &Diagnosis) -> io::Result<()> {
    writeln!(out, "Linux {} on {}\n", diagnosis.kernel, diagnosis.architecture)?;
    for Check { id, ok, detail, cost, cure } in &diagnosis.checks {
        let verdict = ok.map_or("unknown", |ok| if ok { "ok" } else { "MISSING" });
        writeln!(out, "  {verdict:<8} {id:<16} {detail}")?;
        for (label, text) in [("cost:", cost), ("cure:", cure)] {
            if let Some(text) = text {
                writeln!(out, "{label:>27} {text}")?;
            }
        }
    }
    match diagnosis.backend {
        Some(backend) => writeln!(out, "\n`iotape record` will use {backend}."),
        None => writeln!(out, "\nNothing can be recorded here. Saved traces can still be read."),
    }?;
    out.flush()
}
