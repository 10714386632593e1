//! `btrace`: the block recorder's events, printed as blkparse does.

use super::block_files::conclude;
use super::block_recording::Recording;
use crate::Status;
use anyhow::Result;
use iotape_compat::block::blkparse::{self, Options};
use iotape_compat::block::{Input, Output};

/// Print a block device's events as they happen, as btrace does
#[derive(clap::Args)]
#[command(
    version,
    disable_help_flag = true,
    after_help = "Example:\n  btrace -w 10 -a issue /dev/sda"
)]
pub struct Args {
    #[command(flatten)]
    recording: Recording,
    /// Add totals for each process
    #[arg(short = 's')]
    per_program_stats: bool,
    /// Count processes of one name as one
    #[arg(short = 'h')]
    hash_by_name: bool,
    /// Show the nanoseconds since each request's step before
    #[arg(short = 't')]
    track_ios: bool,
    /// Print help
    #[arg(long, action = clap::ArgAction::Help)]
    help: (),
}

pub fn run(args: Args) -> Result<Status> {
    let options = Options {
        per_process: args.per_program_stats,
        by_name: args.hash_by_name,
        track: args.track_ios,
        mask: args.recording.mask(None),
        ..Options::default()
    };
    let mut input = Input::from_source(args.recording.start()?);
    blkparse::run(
        &mut input,
        &[],
        &options,
        Some(Output::new("-".as_ref(), std::io::stdout())),
        None,
    )?;
    conclude(input)
}
