//! `iotape manual`: man pages and shell completions, made from the flags' definitions.

use crate::Status;
use crate::cli::Command;
use crate::output::OutputFile;
use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::Shell;
use iotape_model::Bytes;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

/// Write the man pages and the completions for bash, zsh and fish
#[derive(clap::Args)]
#[command(after_help = "Example:\n  iotape manual ~/.local/share")]
pub struct Args {
    /// A data directory, such as /usr/local/share; files go where man and the shells look for them
    #[arg(value_name = "DIR")]
    directory: PathBuf,
}

const COMPLETIONS: [(Shell, &str, &str); 3] = [
    (Shell::Bash, "bash-completion/completions", "iotape"),
    (Shell::Zsh, "zsh/site-functions", "_iotape"),
    (Shell::Fish, "fish/vendor_completions.d", "iotape.fish"),
];

pub fn run(args: Args) -> Result<Status> {
    let mut command = Command::command().disable_help_subcommand(true);
    command.build();
    for command in [&command].into_iter().chain(command.get_subcommands()) {
        let (page, mut text) = (clap_mangen::Man::new(command.clone()), Vec::new());
        page.render(&mut text)?;
        install(&args.directory.join("man/man1"), &page.get_filename(), &text)?;
    }
    for (shell, directory, name) in COMPLETIONS {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut Command::command(), "iotape", &mut script);
        install(&args.directory.join(directory), name, &script)?;
    }
    Ok(Status::Done)
}

/// Replaces an earlier release's file, which starts with the same generated lines. Any other file
/// of that name is kept under a numbered one.
fn install(directory: &Path, name: &str, content: &[u8]) -> Result<()> {
    const PREAMBLE: usize = 48;
    fs::create_dir_all(directory)
        .with_context(|| format!("cannot write under {}", Bytes::from(directory)))?;
    let path = directory.join(name);
    let is_ours = path.is_file() && fs::read(&path)?.starts_with(&content[..PREAMBLE]);
    let file = OutputFile::named_or(is_ours.then_some(&path), &path, &[])?.public();
    file.writer()?.write_all(content).with_context(|| file.failure())?;
    file.keep()
}
