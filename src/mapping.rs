//! The flags that `check`, `prepare` and `replay` share: where paths go, and what is cached.

use anyhow::{Context, Result, bail};
use iotape_model::{Bytes, Header, PathMap, path};
use iotape_replay::prepare::Cache;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

#[derive(clap::Args, Clone, Default)]
#[command(about = None, long_about = None, next_help_heading = "Paths")]
pub struct MapArgs {
    /// Move the folder OLD to NEW, or single paths as a file of "OLD NEW" lines says; repeatable
    #[arg(long, value_name = "OLD=NEW|FILE")]
    pub map: Vec<OsString>,
    /// Leave out the paths that match a line of this file; repeatable
    #[arg(long, value_name = "FILE")]
    pub ignore: Vec<PathBuf>,
    /// Leave out all but the files under this traced folder; repeatable
    #[arg(long, value_name = "DIR")]
    pub only: Vec<PathBuf>,
}

impl MapArgs {
    /// Reads the rules, for the trace that has this header.
    pub fn load(&self, header: &Header) -> Result<PathMap> {
        let mut map = PathMap { cwd: header.cwd.clone(), ..PathMap::default() };
        for rule in &self.map {
            add_rule(&mut map, rule)?;
        }
        for only in &self.only {
            map.only.push(tidy(only.as_os_str().as_bytes()));
        }
        Ok(map)
    }
}

fn add_rule(map: &mut PathMap, rule: &OsStr) -> Result<()> {
    let text = rule.as_bytes();
    match text.iter().position(|&byte| byte == b'=') {
        Some(at) if !Path::new(rule).is_file() => {
            let (old, new) = (&text[..at], &text[at + 1..]);
            if old.is_empty() || new.is_empty() {
                bail!("--map {} needs a folder on each side of the =", rule.display());
            }
            let new = std::path::absolute(OsStr::from_bytes(new)).context("--map")?;
            map.folders.push((tidy(old), new.as_path().into()));
        }
        _ => bail!("map files are not built yet"),
    }
    Ok(())
}

/// An absolute path as the resolver spells it; a relative one waits for the trace's folder.
fn tidy(given: &[u8]) -> Bytes {
    if given.starts_with(b"/") { path::absolute(b"/", given).into() } else { given.into() }
}

/// The values of `--cache`.
#[derive(clap::ValueEnum, Clone, Copy, Default)]
pub enum CacheArg {
    /// Evict the files from the page cache
    Cold,
    /// Load them into it
    Warm,
    /// Load those that the recording found there, and evict the others
    #[default]
    Recorded,
}

impl From<CacheArg> for Cache {
    fn from(arg: CacheArg) -> Cache {
        match arg {
            CacheArg::Cold => Cache::Cold,
            CacheArg::Warm => Cache::Warm,
            CacheArg::Recorded => Cache::Recorded,
        }
    }
}
