//! The `iotape` command. [`cli`] lists the commands; each has a module in [`commands`] or [`old_names`].

mod cli;
mod commands;
mod input;
mod json;
mod key_file;
mod listing;
mod mapping;
mod old_names;
mod open_files;
mod output;
mod progress;
mod table;
mod target;

use std::process::ExitCode;

/// How a command that could run ended. One that could not returns an error, and the status is 2.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Status {
    /// Done: 0.
    Done,
    /// It found something, such as a mismatch or an alert: 1.
    Found,
    /// Another program's status, or an old tool's.
    Code(u8),
}

fn main() -> ExitCode {
    let command = cli::parse();
    // A bare container has no /tmp. Temporary files have no names, so they disturb no directory.
    if std::env::var_os("TMPDIR").is_none() && !std::env::temp_dir().is_dir() {
        let _ = tempfile::env::override_temp_dir(".".as_ref());
    }
    match open_files::require_some().and_then(|()| command.run()) {
        Ok(Status::Done) => ExitCode::SUCCESS,
        Ok(Status::Found) => ExitCode::from(1),
        Ok(Status::Code(code)) => ExitCode::from(code),
        Err(error) if output::is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            let message = format!("{error:#}");
            output::note(format_args!("{message}{}", open_files::cure(&message)));
            ExitCode::from(2)
        }
    }
}
