//! Where results and warnings go.

use anstyle::{AnsiColor, Style};
use anyhow::{Context, Result, bail};
use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use tempfile::TempPath;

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

/// A line on standard error that says what is going on.
pub fn note(message: impl Display) {
    let _ = writeln!(io::stderr(), "iotape: {message}");
}

/// A line on standard error that the user should not miss.
pub fn warn(message: impl Display) {
    let style = Style::new().bold().fg_color(Some(AnsiColor::Yellow.into()));
    let _ = writeln!(anstream::stderr(), "iotape: {style}warning:{style:#} {message}");
}

/// An output file that takes its name only once it is kept, so that a failure spares an earlier
/// file of that name. It is readable by its owner only. `-` is standard output.
pub struct OutputFile {
    path: PathBuf,
    file: File,
    draft: Option<TempPath>,
}

impl OutputFile {
    /// Starts the file, unless it is one of `inputs`.
    pub fn create(path: &Path, inputs: &[&Path]) -> Result<OutputFile> {
        Self::start(path, inputs).with_context(|| format!("cannot write {}", path.display()))
    }

    fn start(path: &Path, inputs: &[&Path]) -> Result<OutputFile> {
        let direct = |file| OutputFile { path: path.into(), file, draft: None };
        if path == Path::new("-") {
            return Ok(direct(rustix::io::dup(io::stdout())?.into()));
        }
        if let Ok(existing) = fs::metadata(path) {
            let same = |input: &&Path| {
                fs::metadata(input)
                    .is_ok_and(|m| (m.dev(), m.ino()) == (existing.dev(), existing.ino()))
            };
            if inputs.iter().any(same) {
                bail!("it is also the input; choose another name");
            }
            if !existing.is_file() {
                return Ok(direct(File::options().write(true).open(path)?));
            }
        }
        let folder = path.parent().unwrap_or(Path::new("."));
        let (file, draft) =
            tempfile::Builder::new().prefix(".iotape-").tempfile_in(folder)?.into_parts();
        Ok(OutputFile { path: path.into(), file, draft: Some(draft) })
    }

    /// A handle to write through.
    pub fn writer(&self) -> Result<File> {
        Ok(self.file.try_clone()?)
    }

    /// Gives the file its name. Writers stay valid, so a recorder can keep it from the start.
    pub fn keep(self) -> Result<()> {
        let kept = self.draft.map_or(Ok(()), |draft| draft.persist(&self.path));
        kept.with_context(|| format!("cannot write {}", self.path.display()))
    }
}
