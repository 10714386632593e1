//! `prepare`: builds the tree that a trace started from.

use crate::input::{self, Pass, ReadArgs};
use crate::mapping::{CacheArg, MapArgs, warn_about_unused};
use crate::progress::{Bar, Unit};
use crate::{Status, output};
use anyhow::{Result, bail};
use iotape_model::units::{Size, counted};
use iotape_model::{Bytes, ChangeKind, Health, Operation, PathMap};
use iotape_replay::FeatureUse;
use iotape_replay::prepare::prepare;
use iotape_resolve::{Resolver, StartingTree};
use iotape_transform::RuleUse;
use std::io::Write;
use std::path::{Path, PathBuf};

/// The most changes from outside that are named.
const MOST_CHANGES: usize = 5;

/// Build the tree that a trace started from
#[derive(clap::Args)]
#[command(after_help = "Example:\n  iotape prepare app.iot --root /mnt/ssd/try --cache cold")]
pub struct Args {
    /// The trace, or - for standard input
    trace: PathBuf,
    /// The directory that stands for /: new, empty, or holding only what iotape made, which is removed
    #[arg(long, value_name = "DIR")]
    root: PathBuf,
    /// What the page cache holds of the files afterwards
    #[arg(long, value_enum, default_value_t)]
    cache: CacheArg,
    #[command(flatten)]
    map: MapArgs,
    #[command(flatten)]
    read: ReadArgs,
}

pub fn run(args: Args) -> Result<Status> {
    let pass = Pass::open(&args.trace, &args.read)?;
    let map = args.map.load(pass.header(), false)?;
    let Survey { tree, health, .. } = survey(pass, &args.trace, &map)?;
    input::warn_about(&health);
    let bar = Bar::new("preparing", Unit::Bytes);
    let mut progress = |done, total| bar.set(done, total);
    // A signal ends this command at once, so nothing asks it to stop.
    let prepared =
        prepare(&false.into(), &tree, &args.root, &map, args.cache.into(), &mut progress)?;
    drop(bar);
    prepared.warnings.iter().for_each(output::warn);
    let mut out = output::stdout();
    writeln!(
        out,
        "prepared {}: {}, {}, {}",
        Bytes::from(args.root.as_path()),
        counted(prepared.directories, "directory"),
        counted(prepared.files, "file"),
        Size(prepared.bytes)
    )?;
    out.flush()?;
    Ok(Status::Done)
}

/// What a reading of a whole trace shows.
pub struct Survey {
    pub tree: StartingTree,
    pub health: Health,
    /// How many of the path rules cover nothing. They have been named.
    pub unused_rules: u64,
    pub features: FeatureUse,
}

/// Reads a trace through, for its starting tree.
///
/// The tree is the whole trace's whatever is selected, as a replay still makes the changes to
/// names that the selected calls rely on.
pub fn survey(pass: Pass, trace: &Path, map: &PathMap) -> Result<Survey> {
    let mut rules = RuleUse::new(map);
    let mut resolver = Resolver::with_tree(pass.header());
    let (mut calls, mut requests) = (false, false);
    let (mut changes, mut features) = (Vec::new(), FeatureUse::default());
    let mut health = pass.resolve(&mut resolver, |operation, _| {
        if let Operation::Outside { time, change, .. } = operation
            && !change.corrects_guess
            && changes.len() < MOST_CHANGES
        {
            let verb = match change.kind {
                ChangeKind::Made => "made",
                ChangeKind::Removed => "removed",
                ChangeKind::Resized(_) => "resized",
            };
            let path = &change.path;
            changes.push(format!(
                "something untraced had {verb} {path} by {time}; a replay does so too"
            ));
        }

        rules.see(operation);
        features.see(operation, map);
        calls |= matches!(operation, Operation::Call(_));
        requests |= matches!(operation, Operation::Request(_));
        Ok(())
    })?;
    health.damage.warnings.append(&mut changes);
    if requests && !calls {
        bail!(
            "{} has block requests and no calls, so it names no files; replay it with --onto",
            Bytes::from(trace)
        );
    }
    Ok(Survey {
        features,
        tree: resolver.starting_tree(),
        health,
        unused_rules: warn_about_unused(&rules),
    })
}
