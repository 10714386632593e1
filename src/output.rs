//! Where results and warnings go.

use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Style};
use anyhow::{Context, Result, bail};
use iotape_model::Bytes;
use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use rustix::io::Errno;
use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt};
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

/// Whether `output` is the file at `input`, or the one on standard input if `input` is `-`.
pub fn is_same_file(output: &Path, input: &Path) -> bool {
    let input = if input == Path::new("-") { Path::new("/dev/stdin") } else { input };
    let identity = |path| {
        fs::metadata(path)
            .ok()
            .filter(|found| found.is_file())
            .map(|found| (found.dev(), found.ino()))
    };
    identity(output).is_some_and(|output| Some(output) == identity(input))
}

/// An output file that takes its name only once it is kept, so that a failure spares an earlier
/// file of that name. It is readable by its owner only. `-` is standard output.
pub struct OutputFile {
    path: PathBuf,
    file: File,
    draft: Draft,
}

enum Draft {
    /// A pipe or a terminal, which is written directly.
    None,
    /// A file without a name, which vanishes however the command dies.
    Nameless,
    /// A hidden file, where the file system has no nameless ones.
    Named(TempPath),
}

impl OutputFile {
    /// Starts the file, unless it is one of `inputs` or of their sets.
    pub fn create(path: &Path, inputs: &[&Path]) -> Result<OutputFile> {
        Self::start(path, inputs).with_context(|| cannot_write(path))
    }

    fn start(path: &Path, inputs: &[&Path]) -> Result<OutputFile> {
        let output = |file, draft| Ok(OutputFile { path: path.into(), file, draft });
        if inputs
            .iter()
            .flat_map(|input| iotape_formats::files_of(input))
            .any(|input| is_same_file(path, &input))
        {
            bail!("it is also the input; choose another name");
        }
        if ["-", "/dev/stdout", "/dev/fd/1", "/proc/self/fd/1"].map(Path::new).contains(&path) {
            return output(rustix::io::dup(io::stdout())?.into(), Draft::None);
        }
        let names_descriptor =
            ["/dev/stderr", "/dev/fd", "/proc"].iter().any(|start| path.starts_with(start));
        match fs::metadata(path).map(|existing| existing.file_type()) {
            Ok(kind) if kind.is_block_device() => bail!("it is a block device; name a file"),
            Ok(kind) if !kind.is_file() || names_descriptor => {
                return output(File::options().append(true).open(path)?, Draft::None);
            }
            _ => {}
        }
        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        match rustix::fs::open(folder_of(path), flags, Mode::RUSR | Mode::WUSR) {
            Ok(file) if Path::new("/proc/self/fd").exists() => output(file.into(), Draft::Nameless),
            Err(error @ (Errno::NOENT | Errno::ACCESS | Errno::ROFS | Errno::NOTDIR)) => {
                Err(error.into())
            }
            _ => {
                let (file, name) = drafts().tempfile_in(folder_of(path))?.into_parts();
                output(file, Draft::Named(name))
            }
        }
    }

    /// The name that it is to have.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// A handle to write through.
    pub fn writer(&self) -> Result<File> {
        Ok(self.file.try_clone()?)
    }

    /// The start of the message for an error in writing it.
    pub fn failure(&self) -> String {
        cannot_write(&self.path)
    }

    /// Fails if the disk is full already, for a command that has effects before it writes.
    pub fn require_room(&self) -> Result<()> {
        if matches!(self.draft, Draft::None) {
            return Ok(());
        }
        let tried = self.file.write_all_at(&[0; 4096], 0).and_then(|()| self.file.set_len(0));
        tried.with_context(|| self.failure())
    }

    /// Gives the file its name before it is written, so that what is written outlasts any failure.
    /// An earlier file of that name gets another one, which this returns.
    pub fn keep_beside_earlier(self) -> Result<Option<PathBuf>> {
        let is_free = |path: &Path| fs::symlink_metadata(path).is_err();
        if matches!(self.draft, Draft::None) || is_free(&self.path) {
            return self.keep().map(|()| None);
        }
        let path = self.path.clone();
        let (mut aside, mut number) = (path.with_added_extension("earlier"), 1);
        while !is_free(&aside) {
            number += 1;
            aside = path.with_added_extension(format!("earlier-{number}"));
        }
        fs::rename(&path, &aside).with_context(|| self.failure())?;
        self.keep().inspect_err(|_| _ = fs::rename(&aside, &path))?;
        Ok(Some(aside))
    }

    /// Gives the file its name. Writers stay valid, so a recorder can keep it from the start.
    pub fn keep(self) -> Result<()> {
        let OutputFile { path, file, draft } = self;
        if !matches!(draft, Draft::None) {
            give_to_caller(&file);
        }
        let name = match draft {
            Draft::None => return Ok(()),
            Draft::Named(name) => name,
            // A link cannot replace a file, so it goes to a new name first.
            Draft::Nameless => {
                let nameless = format!("/proc/self/fd/{}", file.as_raw_fd());
                let link = |name: &Path| {
                    Ok(rustix::fs::linkat(CWD, &nameless, CWD, name, AtFlags::SYMLINK_FOLLOW)?)
                };
                drafts()
                    .make_in(folder_of(&path), link)
                    .with_context(|| cannot_write(&path))?
                    .into_temp_path()
            }
        };
        name.persist(&path).map_err(|failed| failed.error).with_context(|| cannot_write(&path))
    }
}

/// Under sudo, gives a new file to the user who called sudo, who could not read it otherwise.
pub fn give_to_caller(file: &File) {
    let id = |name| std::env::var(name).ok()?.parse().ok();
    if rustix::process::geteuid().is_root() {
        // A file system without owners refuses, and the file is still good.
        let _ = std::os::unix::fs::fchown(file, id("SUDO_UID"), id("SUDO_GID"));
    }
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", Bytes::from(path))
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn drafts() -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(".iotape-");
    builder
}
