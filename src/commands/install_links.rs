//! `iotape install-links`: the older tools' names, as links to this program.

use crate::cli::OLD_NAMES;
use crate::{Status, output};
use anyhow::{Context, Result};
use iotape_model::Bytes;
use std::io::{ErrorKind, Write};
use std::path::PathBuf;

/// Make a link for each older tool's name, so that old scripts run iotape
///
/// Nothing is overwritten. The exit status is 1 if something else already has one of the names.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  iotape install-links ~/.local/bin")]
pub struct Args {
    /// The directory for the links; made if missing
    #[arg(value_name = "DIR")]
    directory: PathBuf,
}

pub fn run(args: Args) -> Result<Status> {
    let program = std::env::current_exe().context("cannot find this program's own path")?;
    std::fs::create_dir_all(&args.directory)
        .with_context(|| format!("cannot make {}", Bytes::from(args.directory.as_path())))?;
    let (mut status, mut out) = (Status::Done, output::stdout());
    for link in OLD_NAMES.iter().map(|name| args.directory.join(name)) {
        let shown = Bytes::from(link.as_path());
        match std::os::unix::fs::symlink(&program, &link) {
            Ok(()) => writeln!(out, "{shown}")?,
            Err(error) if error.kind() != ErrorKind::AlreadyExists => {
                return Err(error).context(format!("cannot make {shown}"));
            }
            Err(_) if output::is_same_file(&link, &program) => {}
            Err(_) => {
                output::warn(format_args!("{shown} exists, and was left as it is"));
                status = Status::Found;
            }
        }
    }
    output::even_if_unread(out.flush().map_err(Into::into))?;
    Ok(status)
}
