//! `--place DIR=ROOT`, which `replay` and `check` share.

use super::ranks::with_rank;
use anyhow::{Context, Result, bail, ensure};
use iotape_model::{Bytes, Header, path};
use iotape_replay::Options;
use iotape_transform::RuleUse;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

const FLAG: &str = "--place ";

/// Puts the directories that these values name under their roots. The options' map must be set.
pub fn add(options: &mut Options, values: &[OsString], header: &Header) -> Result<()> {
    let mut placed = Vec::new();
    for value in values {
        let (text, label) = (value.as_bytes(), format!("{FLAG}{}", Bytes::from(value.as_os_str())));
        let sign = text.iter().position(|&byte| byte == b'=');
        let Some(sign) = sign.filter(|&at| at > 0 && at + 1 < text.len()) else {
            bail!("{label}: give a traced directory and a root, as in /srv/db/wal=/mnt/fast/try");
        };
        let (given, root) = (&text[..sign], Path::new(OsStr::from_bytes(&text[sign + 1..])));
        let start = if given.starts_with(b"/") { Some(&b"/"[..]) } else { header.cwd.as_deref() };
        let start = start.with_context(|| {
            format!(
                "{label}: the trace does not say where it started; give the whole path, or --cwd"
            )
        })?;
        let directory = Bytes::from(path::absolute(start, given));
        ensure!(directory.len() > 1, "{label}: the root of all the rest is given with --root");
        ensure!(!placed.contains(&directory), "{label}: that directory is placed twice");
        placed.push(directory.clone());
        ensure!(
            options.place_apart(directory, with_rank(root)?, label.clone()),
            "{label}: --only or --ignore leaves that directory out; keep it too"
        );
    }
    Ok(())
}

/// Fails if a directory that is placed has no path of the trace, since all would then go to one disk.
pub fn require_used(rules: &RuleUse) -> Result<()> {
    match rules.unused().iter().find(|rule| rule.label.starts_with(FLAG)) {
        Some(rule) => bail!(
            "{} matches nothing in the trace; give the directory as `iotape stats` shows it, with its links resolved",
            rule.label
        ),
        None => Ok(()),
    }
}
