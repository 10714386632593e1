//! The flags that `check`, `prepare` and `replay` share: where paths go, and what is cached.

use anyhow::Result;
use iotape_model::{Header, PathMap};
use iotape_replay::prepare::Cache;
use iotape_transform::path_rules;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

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
            path_rules::add_map(&mut map, rule)?;
        }
        for file in &self.ignore {
            path_rules::add_ignore(&mut map, file)?;
        }
        for only in &self.only {
            map.only.push(path_rules::traced(only.as_os_str().as_bytes()));
        }
        Ok(map)
    }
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
