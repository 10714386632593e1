//! `blkiomon`.

use super::block_files::{Outputs, conclude, refuse};
use crate::Status;
use crate::target::stop_on_signals;
use anyhow::{Result, ensure};
use clap::ArgAction;
use iotape_compat::block::{Input, blkiomon};
use std::path::PathBuf;
use std::time::Duration;

/// Summarise a block trace on standard input at intervals, as blkiomon does
#[derive(clap::Args)]
#[command(
    version,
    disable_help_flag = true,
    args_override_self = true,
    after_help = "Example:\n  iotape blktrace /dev/sda -w 3600 -o - | iotape blkiomon -I 10 -h -"
)]
pub struct Args {
    /// The seconds between reports
    #[arg(short = 'I', long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    interval: u32,
    /// Write text to this file, or - for standard output
    #[arg(short, long, value_name = "FILE")]
    human_readable: Option<PathBuf>,
    /// Write binary records to this file, or - for standard output
    #[arg(short, long, value_name = "FILE")]
    binary: Option<PathBuf>,
    #[arg(short, long, hide = true)]
    dump_lldd: Option<PathBuf>,
    #[arg(short = 'D', long, hide = true)]
    debug: Option<PathBuf>,
    #[arg(short = 'Q', long, hide = true)]
    msg_queue: Option<PathBuf>,
    #[arg(short = 'q', long, hide = true)]
    msg_queue_id: Option<String>,
    #[arg(short, long, hide = true)]
    msg_id: Option<String>,
    /// Print help
    #[arg(long, action = ArgAction::Help)]
    help: Option<bool>,
}

pub fn run(args: Args) -> Result<Status> {
    let no_queue = "-b writes the same records to a file or a pipe";
    refuse(
        "blkiomon",
        &[
            (
                args.dump_lldd.is_some(),
                "-d (--dump-lldd)",
                "`blkparse -a drv_data -d FILE` keeps drivers' data",
            ),
            (args.debug.is_some(), "-D (--debug)", "`iotape stats` counts unmatched requests"),
            (args.msg_queue.is_some(), "-Q (--msg-queue)", no_queue),
            (args.msg_queue_id.is_some(), "-q (--msg-queue-id)", no_queue),
            (args.msg_id.is_some(), "-m (--msg-id)", no_queue),
        ],
    )?;
    let has_output = args.human_readable.is_some() || args.binary.is_some();
    ensure!(has_output, "blkiomon has nowhere to write; add `-h -` for text, or `-b FILE`");
    let mut input = Input::open(&["-".into()])?;
    let mut outputs = Outputs::beside(&input);
    let text = args.human_readable.map(|path| outputs.create(&path)).transpose()?;
    let binary = args.binary.map(|path| outputs.create(&path)).transpose()?;
    // A monitor's files are read while it runs.
    outputs.go_live()?;
    input.stop_flag().map_or(Ok(()), stop_on_signals)?;
    blkiomon::run(&mut input, Duration::from_secs(args.interval.into()), text, binary)?;
    outputs.keep()?;
    conclude(input)
}
