//! `check`: a dry run of a replay.

use super::prepare::read_tree;
use crate::input::{self, ReadArgs};
use crate::mapping::MapArgs;
use crate::{Status, output};
use anyhow::Result;
use iotape_model::Bytes;
use iotape_model::units::counted;
use iotape_replay::check::{Problem, check, endangered};
use std::io::Write;
use std::path::{Path, PathBuf};

/// The most files named in the note on what a replay would alter.
const MOST_NAMED: usize = 10;

/// List what would make a replay differ from the trace; changes nothing
#[derive(clap::Args)]
#[command(after_help = "Example:\n  iotape check app.iot --in-place --map /srv/db=/mnt/ssd/db")]
#[command(group = clap::ArgGroup::new("place").required(true))]
pub struct Args {
    /// The trace, or - for standard input
    trace: PathBuf,
    /// Check that the starting tree can be built in this folder
    #[arg(long, value_name = "DIR", group = "place")]
    root: Option<PathBuf>,
    /// Check the real paths against the starting tree
    #[arg(long, group = "place")]
    in_place: bool,
    #[command(flatten)]
    map: MapArgs,
    #[command(flatten)]
    read: ReadArgs,
}

pub fn run(args: Args) -> Result<Status> {
    let (tree, map, health) = read_tree(&args.trace, &args.read, &args.map)?;
    input::warn_about(&health);
    let problems = check(&tree, args.root.as_deref(), &map);
    output::even_if_unread(print(&problems, args.root.as_deref()))?;
    let altered = if args.in_place { endangered(&tree, &map) } else { Vec::new() };
    if !altered.is_empty() {
        let files = counted(altered.len() as u64, "existing file");
        output::warn(format_args!(
            "a replay would alter {files}, so it needs --map or --overwrite"
        ));
        for (path, how) in altered.iter().take(MOST_NAMED) {
            output::note(format_args!("  it would {} {path}", how.name()));
        }
    }
    Ok(if problems.is_empty() { Status::Done } else { Status::Found })
}

fn print(problems: &[Problem], root: Option<&Path>) -> Result<()> {
    let mut out = output::stdout();
    for problem in problems {
        writeln!(out, "{problem}")?;
    }
    match root {
        _ if !problems.is_empty() => {
            writeln!(out, "{}", counted(problems.len() as u64, "problem"))?
        }
        Some(root) => {
            let root = Bytes::from(root);
            writeln!(out, "no problems: a replay can build its starting tree in {root}")?;
        }
        None => writeln!(out, "no problems: the files are as the trace found them")?,
    }
    Ok(out.flush()?)
}
