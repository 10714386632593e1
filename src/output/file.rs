//! The one way in which a command writes a file.
//!
//! An output is written without a name, and is synced and closed before it takes one, so no
//! failure or signal costs an earlier file. A live output needs its name at once. It moves the
//! earlier file aside, and is locked while it is written. [`naming`] says which earlier files may
//! be replaced at all, and no output ever replaces an input.

use super::naming::{self, Chooser};
use super::note;
use anyhow::{Context, Result, bail};
use iotape_model::Bytes;
use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use rustix::io::Errno;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::{AsRawFd, IntoRawFd};
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use tempfile::TempPath;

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

/// An output file, readable by its owner only. `-` is standard output.
pub struct OutputFile {
    path: PathBuf,
    file: File,
    chooser: Chooser,
    state: State,
    is_public: bool,
}

enum State {
    /// A pipe, a terminal or a descriptor, which is written directly.
    Direct,
    /// A file without a name, which vanishes however the command dies.
    Nameless,
    /// A hidden file, where the file system has no nameless ones.
    Hidden(TempPath),
    /// It has its name and is still written. The file that had the name has this one.
    Live(Option<PathBuf>),
    Kept,
}

impl OutputFile {
    /// Starts a file that the user named, unless it is one of `inputs` or of their sets.
    pub fn create(path: &Path, inputs: &[&Path]) -> Result<OutputFile> {
        Self::start(path, Chooser::User, false, inputs).with_context(|| cannot_write(path))
    }

    /// Starts a file whose name iotape chose, and which therefore replaces nothing. If an
    /// unrelated file has that name, it gets another: see [`OutputFile::path`].
    pub fn create_default(path: &Path, inputs: &[&Path]) -> Result<OutputFile> {
        let free = naming::default_name(path);
        let file = Self::start(&free, Chooser::Iotape, false, inputs)
            .with_context(|| cannot_write(path))?;
        if free != path {
            let (taken, free) = (Bytes::from(path), Bytes::from(&*free));
            note(format_args!("{taken} is not iotape's and stays as it is; writing {free}"));
        }
        Ok(file)
    }

    /// As [`OutputFile::create`], for a [public](OutputFile::public) file that is replaced again and
    /// again. Any user can lock it, so no lock keeps it from being replaced.
    pub fn create_public(path: &Path, inputs: &[&Path]) -> Result<OutputFile> {
        Self::start(path, Chooser::User, true, inputs).with_context(|| cannot_write(path))
    }

    /// Starts the file that the user `named`, or else one of the `default` name.
    pub fn named_or(named: Option<&Path>, default: &Path, inputs: &[&Path]) -> Result<OutputFile> {
        match named {
            Some(path) => Self::create(path, inputs),
            None => Self::create_default(default, inputs),
        }
    }

    fn start(
        path: &Path,
        chooser: Chooser,
        is_public: bool,
        inputs: &[&Path],
    ) -> Result<OutputFile> {
        let output =
            |file, state| Ok(OutputFile { path: path.into(), file, chooser, state, is_public });
        if inputs
            .iter()
            .flat_map(|input| iotape_formats::files_of(input))
            .any(|input| is_same_file(path, &input))
        {
            bail!("it is also the input; choose another name");
        }
        if chooser == Chooser::User
            && let Some(stream) = open_stream(path)?
        {
            return output(stream, State::Direct);
        }
        naming::reserve(path, is_public)?;
        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        match rustix::fs::open(directory_of(path), flags, Mode::RUSR | Mode::WUSR) {
            Ok(file) if Path::new("/proc/self/fd").exists() => output(file.into(), State::Nameless),
            Err(error @ (Errno::NOENT | Errno::ACCESS | Errno::ROFS | Errno::NOTDIR)) => {
                Err(error.into())
            }
            _ => {
                let (file, name) = drafts().tempfile_in(directory_of(path))?.into_parts();
                output(file, State::Hidden(name))
            }
        }
    }

    /// Makes it a file that every user may read, and that stays root's under sudo.
    pub fn public(mut self) -> OutputFile {
        self.is_public = true;
        self
    }

    /// Chooses another name in the same directory, for a name that depends on the content.
    pub fn renamed(mut self, name: &str) -> OutputFile {
        self.path.set_file_name(name);
        self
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
        if matches!(self.state, State::Direct) {
            return Ok(());
        }
        let tried = || {
            self.file.write_all_at(&[0; 4096], 0)?;
            self.close_copy()?;
            self.file.set_len(0)
        };
        tried().with_context(|| self.failure())
    }

    /// Gives the file its name before it is written, so that it can be read meanwhile and
    /// outlasts any failure.
    pub fn go_live(&mut self) -> Result<()> {
        if matches!(self.state, State::Nameless | State::Hidden(_)) {
            // A file system without locks cannot tell a second writer of this one.
            _ = self.file.try_lock();
            let earlier = self.take_name(false).with_context(|| self.failure())?;
            self.state = State::Live(earlier);
        }
        Ok(())
    }

    /// Makes the file durable, and only then lets it replace an earlier one.
    pub fn keep(mut self) -> Result<()> {
        self.finish().with_context(|| self.failure())
    }

    fn finish(&mut self) -> Result<()> {
        self.sync()?;
        let earlier = match &mut self.state {
            State::Direct | State::Kept => return Ok(()),
            State::Live(earlier) => earlier.take(),
            State::Nameless | State::Hidden(_) => self.take_name(true)?,
        };
        self.state = State::Kept;
        let Some(earlier) = earlier else { return Ok(()) };
        let replace = || {
            File::open(directory_of(&self.path))?.sync_all()?;
            fs::remove_file(&earlier)
        };
        if self.chooser == Chooser::Iotape || replace().is_err() {
            tell_of_move(&self.path, &earlier);
        }
        Ok(())
    }

    /// Makes what has been written durable. NFS and FUSE can accept a write, and report a full disk
    /// only at a sync or a close.
    pub fn sync(&self) -> io::Result<()> {
        if !self.file.metadata()?.is_file() {
            return Ok(());
        }
        match rustix::fs::fsync(&self.file) {
            Ok(()) | Err(Errno::INVAL | Errno::NOTSUP) => self.close_copy(),
            Err(error) => Err(error.into()),
        }
    }

    /// Closing any descriptor of a file makes a network file system flush it.
    fn close_copy(&self) -> io::Result<()> {
        Ok(nix::unistd::close(self.file.try_clone()?.into_raw_fd())?)
    }

    /// Gives the draft its name, and says where the file that had it has moved to.
    fn take_name(&mut self, is_complete: bool) -> Result<Option<PathBuf>> {
        if self.is_public {
            self.file.set_permissions(Permissions::from_mode(0o644))?;
        } else {
            give_to_caller(&self.file);
        }
        let holder = naming::reserve(&self.path, self.is_public)?;
        let is_equal = |holder: &File| naming::are_equal(holder, &self.file).unwrap_or(false);
        let replaces =
            is_complete && (self.chooser == Chooser::User || holder.as_ref().is_some_and(is_equal));
        let draft = self.draft_name()?;
        if replaces {
            return Ok(draft.persist(&self.path).map(|()| None).map_err(|failed| failed.error)?);
        }
        let earlier = match self.path.symlink_metadata() {
            Ok(_) => Some(naming::move_to_free(&self.path, self.chooser.names_aside(&self.path))?),
            Err(_) => None,
        };
        // Another iotape may have taken the name in this very moment.
        let names = [self.path.clone()].into_iter().chain(Chooser::Iotape.names_aside(&self.path));
        let taken = naming::move_to_free(&draft, names).inspect_err(|_| self.put_back(&earlier))?;
        if taken != self.path {
            let (wanted, taken) = (Bytes::from(&*self.path), Bytes::from(&*taken));
            note(format_args!("something else has just made {wanted}; writing {taken}"));
        }
        self.path = taken;
        Ok(earlier)
    }

    /// A link cannot replace a file, so a nameless draft gets a hidden name first.
    fn draft_name(&mut self) -> io::Result<TempPath> {
        if let State::Hidden(name) = std::mem::replace(&mut self.state, State::Nameless) {
            return Ok(name);
        }
        let nameless = format!("/proc/self/fd/{}", self.file.as_raw_fd());
        let link = |name: &Path| {
            Ok(rustix::fs::linkat(CWD, &nameless, CWD, name, AtFlags::SYMLINK_FOLLOW)?)
        };
        Ok(drafts().make_in(directory_of(&self.path), link)?.into_temp_path())
    }

    fn put_back(&self, earlier: &Option<PathBuf>) {
        if let Some(earlier) = earlier
            && naming::move_to_free(earlier, [self.path.clone()].into_iter()).is_err()
        {
            tell_of_move(&self.path, earlier);
        }
    }
}

/// A live file that was not kept stays as far as it got. One that got nowhere gives its name back.
impl Drop for OutputFile {
    fn drop(&mut self) {
        let State::Live(earlier) = &self.state else { return };
        let is_empty = self.file.metadata().is_ok_and(|found| found.len() == 0);
        if is_empty && naming::names(&self.path, &self.file) {
            _ = fs::remove_file(&self.path);
        }
        self.put_back(earlier);
    }
}

/// Moves the file at `path` to a numbered name, and says so.
pub fn set_aside(path: &Path) -> Result<()> {
    let moved = || -> Result<PathBuf> {
        let _reserved = naming::reserve(path, false)?;
        Ok(naming::move_to_free(path, Chooser::Iotape.names_aside(path))?)
    };
    let earlier = moved().with_context(|| format!("cannot move {} aside", Bytes::from(path)))?;
    tell_of_move(path, &earlier);
    Ok(())
}

fn tell_of_move(from: &Path, to: &Path) {
    note(format_args!("the earlier {} is now {}", Bytes::from(from), Bytes::from(to)));
}

/// Opens what `path` names, if that is a pipe, a terminal or a descriptor, and so no file to make.
fn open_stream(path: &Path) -> Result<Option<File>> {
    if ["-", "/dev/stdout", "/dev/fd/1", "/proc/self/fd/1"].map(Path::new).contains(&path) {
        return Ok(Some(rustix::io::dup(io::stdout())?.into()));
    }
    let is_in = |top| path.starts_with(top) && directory_of(path).ends_with("fd");
    let names_descriptor = path == Path::new("/dev/stderr") || is_in("/dev/fd") || is_in("/proc");
    match fs::metadata(path).map(|existing| existing.file_type()) {
        Ok(kind) if kind.is_block_device() => bail!("it is a block device; name a file"),
        Ok(kind) if !kind.is_file() || names_descriptor => {
            Ok(Some(File::options().append(true).open(path)?))
        }
        _ => Ok(None),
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

fn directory_of(path: &Path) -> &Path {
    path.parent().filter(|directory| !directory.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn drafts() -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(".iotape-");
    builder
}
