//! `iotape manual`: man pages and shell completions, made from the flags' definitions.

use crate::Status;
use crate::cli::Command;
use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;
use iotape_model::Bytes;
use std::path::{Path, PathBuf};
use std::{fs, io};

/// Write the man pages and the completions for bash, zsh and fish
#[derive(clap::Args)]
#[command(after_help = "Example:\n  iotape manual ~/.local/share")]
pub struct Args {
    /// A data folder, such as /usr/local/share; files go where man and the shells look for them
    #[arg(value_name = "DIR")]
    folder: PathBuf,
}

const COMPLETIONS: [(Shell, &str, &str); 3] = [
    (Shell::Bash, "bash-completion/completions", "iotape"),
    (Shell::Zsh, "zsh/site-functions", "_iotape"),
    (Shell::Fish, "fish/vendor_completions.d", "iotape.fish"),
];

pub fn run(args: Args) -> Result<Status> {
    write(&args.folder)
        .with_context(|| format!("cannot write under {}", Bytes::from(args.folder.as_path())))?;
    Ok(Status::Done)
}

fn write(share: &Path) -> io::Result<()> {
    let made = |folder: &str| fs::create_dir_all(share.join(folder)).map(|()| share.join(folder));
    clap_mangen::generate_to(Command::command().disable_help_subcommand(true), made("man/man1")?)?;
    for (shell, folder, name) in COMPLETIONS {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut Command::command(), "iotape", &mut script);
        fs::write(made(folder)?.join(name), script)?;
    }
    Ok(())
}
