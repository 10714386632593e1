//! `ioprofiler`.

use crate::Status;

/// Not built yet
#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args) -> anyhow::Result<Status> {
    anyhow::bail!("ioprofiler is not built yet")
}
