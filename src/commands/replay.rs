//! `replay`.

use crate::Status;
use crate::input::ReadArgs;
use anyhow::Result;
use iotape_model::{Header, Health};
use iotape_replay::{Options, Report};
use std::path::Path;

/// Not built yet
#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args) -> Result<Status> {
    anyhow::bail!("replay is not built yet")
}

/// Replays `trace` with the options that `choose` gives for its header. The caller shows the
/// report's warnings, and those of the trace's health.
pub fn replay(
    _trace: &Path,
    _read: &ReadArgs,
    _choose: impl FnOnce(&Header) -> Result<Options>,
) -> Result<(Report, Health)> {
    anyhow::bail!("replay is not built yet")
}
