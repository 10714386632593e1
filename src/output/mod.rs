//! Where results and warnings go: the terminal here, and every file through [`OutputFile`].

mod file;
mod naming;

pub use file::{OutputFile, give_to_caller, is_same_file, set_aside};
pub use naming::open_regular;

use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Style};
use anyhow::Result;
use std::fmt::Display;
use std::io::{self, BufWriter, Write};

/// Buffered standard output. Write to it with `writeln!`, so that a closed pipe is no panic,
/// and flush it at the end, so that a full disk is an error.
pub fn stdout() -> BufWriter<io::StdoutLock<'static>> {
    BufWriter::with_capacity(1 << 16, io::stdout().lock())
}

/// Writes `value` to standard output as one JSON document.
pub fn json(value: &impl serde::Serialize) -> Result<()> {
    let mut out = stdout();
    serde_json::to_writer_pretty(&mut out, value)?;
    writeln!(out)?;
    Ok(out.flush()?)
}

/// Whether the reader of the output has gone, which is no failure.
pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.chain().any(|cause| {
        let io = cause.downcast_ref::<io::Error>().map(io::Error::kind);
        let json = || cause.downcast_ref::<serde_json::Error>()?.io_error_kind();
        io.or_else(json) == Some(io::ErrorKind::BrokenPipe)
    })
}

/// Passes over a closed pipe, for a command that still has a file to write or a status to give.
pub fn even_if_unread(printed: Result<()>) -> Result<()> {
    printed.or_else(|error| if is_closed_pipe(&error) { Ok(()) } else { Err(error) })
}

/// A line on standard error that says what is going on.
pub fn note(message: impl Display) {
    // One write, so that the line stays whole among a traced command's output.
    let _ = io::stderr().write_all(format!("iotape: {message}\n").as_bytes());
}

/// A line on standard error that the user should not miss.
pub fn warn(message: impl Display) {
    let style = Style::new().bold().fg_color(Some(AnsiColor::Yellow.into()));
    let plain = AutoStream::choice(&io::stderr()) == ColorChoice::Never;
    let style = if plain { Style::new() } else { style };
    note(format_args!("{style}warning:{style:#} {message}"));
}
