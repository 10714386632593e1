//! The secret behind pseudonyms, and the owner's table for looking them up.

use crate::output::{self, OutputFile};
use anyhow::{Context, Result, bail, ensure};
use iotape_model::Bytes;
use iotape_transform::anonymize::Pseudonyms;
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

const SHORT_SECRET: usize = 16;
const LONGEST_SECRET: u64 = 1 << 20;

/// The content of the key file, which is made if it is missing. Without one, a secret for this run.
pub fn secret(key: Option<&Path>) -> Result<Vec<u8>> {
    let mut random = [0u8; 32];
    rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty())
        .context("cannot get random bytes")?;
    let fresh: String = random.iter().map(|byte| format!("{byte:02x}")).collect();
    let Some(key) = key else { return Ok(fresh.into()) };
    let name = Bytes::from(key);
    if make(key, &fresh).with_context(|| format!("cannot make {name}"))? {
        output::note(format_args!("made a new key in {name}; keep it to yourself"));
    }
    let mut secret = Vec::new();
    let read = File::open(key).and_then(|file| file.take(LONGEST_SECRET).read_to_end(&mut secret));
    read.with_context(|| format!("cannot read {name}"))?;
    // An editor's line end must not change the pseudonyms.
    let secret = secret.trim_ascii().to_vec();
    match secret.len() {
        0 => bail!("{name}: the key is empty; remove the file, and iotape makes a new key there"),
        1..SHORT_SECRET => output::warn(format_args!("the key in {name} is short enough to guess")),
        _ => {}
    }
    Ok(secret)
}

/// Writes a new key, unless there is one. It takes its name only once it is whole, so that
/// conversions which start together all read the same key.
fn make(key: &Path, secret: &str) -> io::Result<bool> {
    if key.symlink_metadata().is_ok() {
        return Ok(false);
    }
    let key = std::path::absolute(key)?;
    let mut draft =
        tempfile::NamedTempFile::with_prefix_in(".iotape-", key.parent().unwrap_or(&key))?;
    output::give_to_caller(draft.as_file());
    writeln!(draft, "{secret}")?;
    draft.as_file().sync_all()?;
    match draft.persist_noclobber(&key) {
        Ok(_) => Ok(true),
        Err(failed) if failed.error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
        Err(failed) => Err(failed.error),
    }
}

/// Where the table of a key's pseudonyms is.
pub fn table_of(key: &Path) -> PathBuf {
    key.with_added_extension("names")
}

/// Adds the pseudonyms to the table beside the key: a line each, with a tab before the name.
pub fn add_to_table(key: &Path, pseudonyms: &Pseudonyms) -> Result<()> {
    let table = table_of(key);
    let failed = || format!("cannot update {}", Bytes::from(table.as_path()));
    // Conversions that share a key take turns, so that none drops another's lines.
    let turn = File::open(key).with_context(failed)?;
    turn.lock().with_context(failed)?;
    let earlier = match fs::read_to_string(&table) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
        read => read.with_context(failed)?,
    };
    let new = pseudonyms.made().map(|(pseudonym, name)| format!("{pseudonym}\t{name}"));
    let lines: BTreeSet<String> = earlier.lines().map(String::from).chain(new).collect();
    ensure!(
        earlier.lines().all(|line| line.contains('\t')),
        "{} is not a table of pseudonyms; move it away, or choose another name for the key",
        Bytes::from(table.as_path())
    );
    let file = OutputFile::create(&table, &[])?;
    let mut out = BufWriter::new(file.writer()?);
    lines
        .iter()
        .try_for_each(|line| writeln!(out, "{line}"))
        .and_then(|()| out.flush())
        .with_context(failed)?;
    file.keep()
}
