//! `check`: a dry run of a replay.

use super::prepare::{Survey, survey};
use super::replay::places;
use crate::input::{self, Pass, ReadArgs};
use crate::mapping::MapArgs;
use crate::{Status, output};
use anyhow::Result;
use iotape_model::Bytes;
use iotape_model::units::counted;
use iotape_replay::check::{Cause, Problem, check_replay, endangered};
use iotape_replay::{Options, Place};
use iotape_resolve::Alteration;
use std::ffi::OsString;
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
    /// Check that the starting tree can be built in this directory
    #[arg(long, value_name = "DIR", group = "place")]
    root: Option<PathBuf>,
    /// With this traced directory under a root of its own; repeatable
    #[arg(long = "place", value_name = "DIR=ROOT", conflicts_with = "in_place")]
    placed: Vec<OsString>,
    /// Check the real paths against the starting tree
    #[arg(long, group = "place")]
    in_place: bool,
    #[command(flatten)]
    map: MapArgs,
    #[command(flatten)]
    read: ReadArgs,
}

pub fn run(args: Args) -> Result<Status> {
    let pass = Pass::open(&args.trace, &args.read)?;
    let place = args.root.clone().map_or(Place::InPlace { overwrite: false }, Place::Root);
    let mut options = Options::new(place);
    options.map = args.map.load(pass.header(), args.in_place)?;
    places::add(&mut options, &args.placed, pass.header())?;
    let map = &options.map;
    let Survey { tree, health, unused_rules, features } = survey(pass, &args.trace, map)?;
    input::warn_about(&health);
    args.root.iter().flat_map(|root| features.lacking(root)).for_each(output::warn);
    let mut problems = check_replay(&tree, &features.direct, &options.place, &options);
    if args.in_place && unused_rules > 0 {
        let detail = format!("no path in it comes under {}", counted(unused_rules, "rule"));
        let path = args.trace.as_path().into();
        problems.push(Problem { path, cause: Cause::Refused, detail, bytes: None });
    }
    output::even_if_unread(print(&problems, args.root.as_deref()))?;
    let altered = if args.in_place { endangered(&tree, map) } else { Vec::new() };
    if !altered.is_empty() {
        let new = altered.iter().filter(|(_, how)| *how == Alteration::Create).count() as u64;
        let existing = altered.len() as u64 - new;
        let harms = [
            (existing > 0).then(|| format!("alter {}", counted(existing, "existing file"))),
            (new > 0).then(|| {
                format!("create {} among the system's or another user's", counted(new, "file"))
            }),
        ];
        let harms = Vec::from_iter(harms.into_iter().flatten()).join(" and ");
        output::warn(format_args!("a replay would {harms}, so it needs --map or --overwrite"));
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
