//! The directory of tapes, and the proof of which files in it are `watch`'s own.
//!
//! A file is removed only if it carries the seal of its own content, name and directory: a tape in
//! its name, and a summary in its last line. So a file that was edited, renamed, copied in or made
//! by anything else is never removed, and nothing has to be remembered from one run to the next.

use super::log;
use crate::output::{OutputFile, give_to_caller, open_regular};
use anyhow::{Context, Result};
use foldhash::HashMap;
use iotape_model::Bytes;
use iotape_model::units::Size;
use jiff::Timestamp;
use std::fs::{self, DirBuilder, File, Metadata};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

const PREFIX: &str = "incident-";
const SEAL_DIGITS: usize = 16;
const SEAL_LINE: &str = "\n--max-size may remove this file, unless it is edited or renamed. Seal: ";
/// A larger file is no summary, and is not read.
const LONGEST_SUMMARY: u64 = 16 << 20;

/// A file as it was when its seal was checked: its name, inode, size, and time of last change.
type Version = (String, u64, u64, i64, i64);

pub struct Directory {
    /// As the user spelled it, and without links.
    path: PathBuf,
    canonical: PathBuf,
    most: Size,
    is_own: HashMap<Version, bool>,
}

impl Directory {
    /// Makes the directory if need be, and fails if no file could be made in it. One that is only
    /// full may have room by the time of the first incident.
    pub fn open(path: &Path, most: Size) -> Result<Directory> {
        let failure = || format!("--dir {}", Bytes::from(path));
        make(path).with_context(failure)?;
        let canonical = path.canonicalize().with_context(failure)?;
        if let Err(error) = OutputFile::create_default(&path.join(PREFIX), &[])
            && !is_full(&error)
        {
            return Err(anyhow::anyhow!("{}: {}", failure(), error.root_cause()));
        }
        Ok(Directory { path: path.into(), canonical, most, is_own: HashMap::default() })
    }

    /// Writes a tape of about `bytes` and its summary, removes the oldest ones to make room, and
    /// gives its path.
    pub fn add(
        &mut self,
        time: Timestamp,
        bytes: u64,
        write_tape: impl FnOnce(&mut dyn Write) -> Result<()>,
        summary: &[u8],
        log: &log::Sender,
    ) -> Result<PathBuf> {
        make(&self.path).with_context(|| format!("cannot make {}", Bytes::from(&*self.path)))?;
        // Two incidents in one second can have the same events, and so the same seal.
        let start = format!("{PREFIX}{}", time.strftime("%Y%m%dT%H%M%S%.3fZ"));
        let tape = OutputFile::create_default(&self.path.join(format!("{start}.iot")), &[])?;
        // A try that is bound to fail would take the last free blocks from the programs beside it.
        let space = rustix::fs::fstatvfs(tape.writer()?)?;
        if space.f_blocks > 0 && space.f_bavail.saturating_mul(space.f_frsize) < 2 * bytes {
            return Err(io::Error::from(rustix::io::Errno::NOSPC)).with_context(|| tape.failure());
        }
        let mut sealing = Sealing(tape.writer()?, self.hasher(&start));
        write_tape(&mut sealing).with_context(|| tape.failure())?;
        let stem = format!("{start}-{}", seal(&sealing.1));
        let tape = tape.renamed(&format!("{stem}.iot"));

        let text = OutputFile::create_default(&tape.path().with_extension("txt"), &[])?;
        let sealed = [summary, self.last_line(&stem, summary).as_bytes()].concat();
        text.writer()?.write_all(&sealed).with_context(|| text.failure())?;

        for file in [&tape, &text] {
            file.sync().with_context(|| file.failure())?;
        }
        self.make_room(sealing.0.metadata()?.len() + sealed.len() as u64, log);
        // The tape comes last, so that whoever sees it finds its summary.
        text.keep()?;
        let path = tape.path().to_owned();
        tape.keep().map(|()| path)
    }

    /// Removes the oldest incidents until `needed` more bytes fit.
    fn make_room(&mut self, needed: u64, log: &log::Sender) {
        let files = self.own_files();
        let mut total = needed + files.iter().map(|(_, bytes)| bytes).sum::<u64>();
        for incident in files.chunk_by(|one, other| one.0.file_stem() == other.0.file_stem()) {
            if total <= self.most.0 {
                return;
            }
            for (path, bytes) in incident {
                let name = Bytes::from(&**path);
                match fs::remove_file(path) {
                    Ok(()) => log.note(format!("removed {name}, to stay within --max-size")),
                    Err(error) => log.warn(format!("cannot remove {name}: {error}")),
                }
                total -= bytes;
            }
        }
        if needed > self.most.0 {
            log.warn(format!(
                "the new tape alone takes {}, which is over --max-size",
                Size(needed)
            ));
        }
    }

    /// The files whose seal is right, oldest first, with their sizes.
    fn own_files(&mut self) -> Vec<(PathBuf, u64)> {
        let checked = std::mem::take(&mut self.is_own);
        let mut files: Vec<(PathBuf, Metadata)> = Vec::new();
        for entry in fs::read_dir(&self.path).into_iter().flatten().flatten() {
            let (Ok(name), Ok(found)) = (entry.file_name().into_string(), entry.metadata()) else {
                continue;
            };
            if !name.starts_with(PREFIX) {
                continue;
            }
            let version = (name, found.ino(), found.len(), found.ctime(), found.ctime_nsec());
            let known = checked.get(&version).copied();
            let is_own = known.or_else(|| self.is_sealed(&version.0));
            self.is_own.extend(is_own.map(|is_own| (version, is_own)));
            if is_own == Some(true) {
                files.push((entry.path(), found));
            }
        }
        files.sort_by(|one, other| one.0.cmp(&other.0));
        files.into_iter().map(|(path, found)| (path, found.len())).collect()
    }

    /// `None` if the file cannot be read, or its name is not of the right form.
    fn is_sealed(&self, name: &str) -> Option<bool> {
        let (stem, extension) = name.rsplit_once('.')?;
        let (start, claimed) = stem.rsplit_once('-').filter(|(_, end)| end.len() == SEAL_DIGITS)?;
        let file = open_regular(&self.path.join(name))?;
        match extension {
            "iot" => Some(seal(self.hasher(start).update_reader(file).ok()?) == claimed),
            "txt" => {
                let mut text = Vec::new();
                file.take(LONGEST_SUMMARY).read_to_end(&mut text).ok()?;
                let length = text.len().checked_sub(self.last_line(stem, b"").len())?;
                let (summary, last_line) = text.split_at(length);
                Some(last_line == self.last_line(stem, summary).as_bytes())
            }
            _ => None,
        }
    }

    fn last_line(&self, stem: &str, summary: &[u8]) -> String {
        format!("{SEAL_LINE}{}\n", seal(self.hasher(stem).update(summary)))
    }

    fn hasher(&self, name: &str) -> blake3::Hasher {
        let mut hasher = blake3::Hasher::new_derive_key("iotape watch");
        hasher.update(self.canonical.join(name).as_os_str().as_encoded_bytes()).update(&[0]);
        hasher
    }
}

fn seal(hasher: &blake3::Hasher) -> String {
    hasher.finalize().to_hex()[..SEAL_DIGITS].into()
}

/// A file that hashes what is written to it.
struct Sealing(File, blake3::Hasher);

impl Write for Sealing {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.0.write(bytes)?;
        self.1.update(&bytes[..written]);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

fn make(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    DirBuilder::new().mode(0o700).create(path)?;
    give_to_caller(&File::open(path)?);
    Ok(())
}

fn is_full(error: &anyhow::Error) -> bool {
    let cause = error.root_cause().downcast_ref::<io::Error>().map(io::Error::kind);
    matches!(cause, Some(io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded))
}
