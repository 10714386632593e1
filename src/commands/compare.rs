//! `compare`.

use crate::Status;

/// Not built yet
#[derive(clap::Args)]
pub struct Args {}

pub fn run(_: Args) -> anyhow::Result<Status> {
    anyhow::bail!("compare is not built yet")
}
