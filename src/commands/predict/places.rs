//! Reads the disks that `predict` is given, and finds its directories in the trace.

use anyhow::{Context, Result, anyhow, ensure};
use iotape_model::{Bytes, Header, path};
use iotape_predict::{Disk, Program};
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;

/// No file from `probe` is nearly so long, so no more is read of one.
const LONGEST_FILE: u64 = 1 << 16;

/// Reads a SPEC.
pub fn disk(spec: &str) -> Result<Disk> {
    let load = |name: &str| match File::open(name) {
        Err(error)
            if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::InvalidFilename) =>
        {
            None
        }
        file => Some(file.and_then(|file| {
            let mut bytes = Vec::new();
            file.take(LONGEST_FILE).read_to_end(&mut bytes).map(|_| bytes)
        })),
    };
    Ok(Disk::from_spec(spec, load)?)
}

/// The value of one `--place`.
pub struct Place {
    pub directory: Bytes,
    pub spec: String,
    pub disk: Disk,
}

impl Place {
    /// Both sides may hold `=`, so the directory is the shortest that leaves a SPEC.
    pub fn read(word: &OsStr) -> Result<Place> {
        let bytes = word.as_bytes();
        let mut readings = (1..bytes.len()).filter(|&at| bytes[at] == b'=').map(|at| {
            let spec = String::from_utf8_lossy(&bytes[at + 1..]);
            let disk = disk(&spec).context("--place")?;
            let spec = iotape_model::escape(spec.as_bytes()).to_string();
            Ok(Place { directory: bytes[..at].into(), spec, disk })
        });
        let first: Result<Place> = readings.next().ok_or_else(|| {
            anyhow!(
                "--place {} has no disk; write DIR=SPEC, like /srv/db/wal=io2",
                Bytes::from(word)
            )
        })?;
        // A later `=` that is inside a mistyped SPEC must not make a directory of its first half.
        let is_plausible = |place: &Place| !place.directory.contains(&b',');
        first.or_else(|error| readings.flatten().find(is_plausible).ok_or(error))
    }
}

/// The traced directory that the user means, or the device of a block trace. A relative one starts
/// where the traced program did, or else here.
pub fn find(flag: &str, given: &Bytes, program: &Program, header: &Header) -> Result<Bytes> {
    let start = header.cwd.as_deref().filter(|_| !given.starts_with(b"/")).unwrap_or(b"/");
    let here = given.as_path().canonicalize().ok().map(|real| Bytes::from(real.as_path()));
    let device = given.strip_prefix(b"/dev/").unwrap_or(given);
    let meanings = [Some(path::absolute(start, given).into()), here, Some(device.into())];
    let is_traced = |top: &Bytes| program.paths().any(|path| path::under(path, top).is_some());
    let found = meanings.into_iter().flatten().find(is_traced).ok_or_else(|| {
        let what = if program.has_calls() { "path" } else { "device" };
        anyhow!("{flag} {given} matches no {what} in the trace; `iotape stats` lists them")
    })?;
    ensure!(
        !program.is_stacked(&found),
        "{flag} {given} passes its requests on to another device in the trace; name that one"
    );
    Ok(found)
}
