//! Reading a trace: its flags, its passes, and the warnings that every command owes its user.

use crate::{output, progress};
use anyhow::{Context, Result, anyhow};
use iotape_model::units::counted;
use iotape_model::{Bytes, Event, Glob, Header, Health, Nanos, Operation, Source};
use iotape_model::{Damage, Scope, SourceError, Window};
use iotape_resolve::Resolver;
use iotape_transform::Selection;
use std::ffi::OsString;
use std::fs::{self, File, FileType};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

pub use iotape_resolve::Pulled as Item;

/// The flags of every command that reads a trace.
#[derive(clap::Args, Clone, Default)]
#[command(about = None, long_about = None, next_help_heading = "Reading")]
pub struct ReadArgs {
    /// The directory that the program started in, if the trace does not say
    #[arg(long, value_name = "DIR")]
    pub cwd: Option<PathBuf>,
    /// Keep only files whose path matches (* also matches /); repeatable
    #[arg(long, value_name = "GLOB")]
    pub path: Vec<OsString>,
    /// Keep only this process or thread; repeatable
    #[arg(value_name = "PID", id = "selected_pid", long = "pid")]
    pub pid: Vec<u32>,
    /// Keep only what starts at or after this time since the trace began
    #[arg(long, value_name = "TIME")]
    pub from: Option<Nanos>,
    /// Keep only what starts before this time since the trace began
    #[arg(long, value_name = "TIME")]
    pub to: Option<Nanos>,
}

impl ReadArgs {
    pub fn selection(&self) -> Selection {
        Selection {
            paths: self.path.iter().map(|glob| Glob(glob.as_os_str().into())).collect(),
            ids: self.pid.clone(),
            from: self.from,
            to: self.to,
        }
    }
}

/// One pass over a saved trace or a running program.
pub struct Pass<'a> {
    source: Box<dyn Source + 'a>,
    header: Header,
    selection: Selection,
    progress: Option<progress::Reading>,
}

impl<'a> Pass<'a> {
    /// A pass over the trace at `path`, or standard input for `-`.
    pub fn open(path: &Path, args: &ReadArgs) -> Result<Pass<'a>> {
        let trace = iotape_formats::open(path)?;
        let mut pass = Pass::over(trace.source, args)?;
        pass.progress = Some(progress::Reading::new(trace.progress));
        Ok(pass)
    }

    /// A pass over any source, such as a recorder.
    pub fn over(source: Box<dyn Source + 'a>, args: &ReadArgs) -> Result<Pass<'a>> {
        let mut header = source.header().clone();
        if let Some(cwd) = &args.cwd {
            let cwd = std::path::absolute(cwd).context("--cwd")?;
            header.cwd = Some(Bytes::from(cwd.as_path()));
        }
        Ok(Pass { source, header, selection: args.selection(), progress: None })
    }

    pub fn header(&self) -> &Header {
        &self.header
    }

    /// The pass without its progress bar, for a command that prints as it reads.
    pub fn without_progress(self) -> Pass<'a> {
        Pass { progress: None, ..self }
    }

    /// Gives `each` the selected operations.
    pub fn operations(self, mut each: impl FnMut(&Operation) -> Result<()>) -> Result<Health> {
        let mut resolver = Resolver::new(&self.header);
        self.resolve(
            &mut resolver,
            |operation, selected| if selected { each(operation) } else { Ok(()) },
        )
    }

    /// The time that is selected.
    pub fn window(&self) -> Window {
        self.selection.window()
    }

    /// Gives `each` every operation, since those that are not selected explain those that are.
    pub fn scoped(self, each: impl FnMut(&Operation, Scope) -> Result<()>) -> Result<Health> {
        let mut resolver = Resolver::new(&self.header);
        self.resolve_scoped(&mut resolver, each)
    }

    /// Gives `each` every event. The selection does not apply. The events are still resolved,
    /// since only that finds the blind spots that the user must be warned of.
    pub fn events(self, mut each: impl FnMut(&Event) -> Result<()>) -> Result<Health> {
        self.events_and_operations(
            |item| if let Item::Event(event) = item { each(event) } else { Ok(()) },
        )
    }

    /// Gives `each` every event, and after it the selected operations that it completes.
    pub fn events_and_operations(self, mut each: impl FnMut(Item) -> Result<()>) -> Result<Health> {
        let (mut resolver, selection) = (Resolver::new(&self.header), self.selection.clone());
        self.pump(&mut resolver, |item| match item {
            Item::Operation(operation) if !selection.keeps(operation) => Ok(()),
            item => each(item),
        })
    }

    /// Gives `each` every operation, and whether it is selected.
    pub fn resolve(
        self,
        resolver: &mut Resolver,
        mut each: impl FnMut(&Operation, bool) -> Result<()>,
    ) -> Result<Health> {
        self.resolve_scoped(resolver, |operation, scope| each(operation, scope == Scope::Selected))
    }

    fn resolve_scoped(
        self,
        resolver: &mut Resolver,
        mut each: impl FnMut(&Operation, Scope) -> Result<()>,
    ) -> Result<Health> {
        let selection = self.selection.clone();
        let mut has_matched = selection.paths.is_empty();
        let mut health = self.pump(resolver, |item| match item {
            Item::Operation(operation) => {
                let scope = selection.scope(operation);
                has_matched |= scope != Scope::Other && matches!(operation, Operation::Call(_));
                each(operation, scope)
            }
            Item::Event(_) => Ok(()),
        })?;
        selection.window().narrow(&mut health);
        if !has_matched {
            output::warn(
                "no call is selected; --path must match the whole absolute path, as '*/app.db' does",
            );
        }
        Ok(health)
    }

    /// Reads to the end, or until `each` fails.
    fn pump(
        mut self,
        resolver: &mut Resolver,
        each: impl FnMut(Item) -> Result<()>,
    ) -> Result<Health> {
        resolver.run(&mut self, |error| anyhow!(error), each)
    }
}

/// The events themselves, for a job that does not resolve them. The selection does not apply.
impl Source for Pass<'_> {
    fn header(&self) -> &Header {
        &self.header
    }

    #[inline]
    fn next_event(&mut self) -> Result<Option<&Event>, SourceError> {
        if let Some(progress) = &mut self.progress {
            progress.tick();
        }
        self.source.next_event()
    }

    fn damage(&self) -> Damage {
        self.source.damage()
    }
}

/// A trace that can be opened more than once. A stream is first copied to a temporary file.
pub struct Rereadable {
    path: PathBuf,
    _copy: Option<File>,
}

impl Rereadable {
    pub fn new(path: &Path) -> Result<Rereadable> {
        let is_stream =
            |kind: FileType| kind.is_fifo() || kind.is_char_device() || kind.is_socket();
        let mut stream: Box<dyn Read> = match fs::metadata(path) {
            _ if path == Path::new("-") => Box::new(io::stdin()),
            Ok(metadata) if is_stream(metadata.file_type()) => Box::new(File::open(path)?),
            _ => return Ok(Rereadable { path: path.into(), _copy: None }),
        };
        // It has no name, so that nothing is left behind however the command ends.
        let copy = tempfile::tempfile()
            .and_then(|mut copy| io::copy(&mut stream, &mut copy).map(|_| copy));
        let copy = copy.context(
            "cannot copy the input to a temporary file; set TMPDIR to a directory with room",
        )?;
        Ok(Rereadable {
            path: format!("/proc/self/fd/{}", copy.as_raw_fd()).into(),
            _copy: Some(copy),
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

/// Says on standard error what the trace lacks. Every command that reads one calls this once.
pub fn warn_about(health: &Health) {
    for warning in health.damage.messages() {
        output::warn(warning);
    }
    if health.lost > 0 {
        output::warn(format_args!(
            "lost {}, so the figures are too low",
            counted(health.lost, "event")
        ));
    }
    if health.damage.unparsed > 0 {
        output::warn(format_args!(
            "could not understand {}",
            counted(health.damage.unparsed, "line")
        ));
    }
    if health.damage.truncated {
        output::warn("the trace is truncated: it ends before the recording did");
    }
    for spot in &health.blind_spots {
        output::warn(spot.message());
    }
}
