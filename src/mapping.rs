//! The flags that `check`, `prepare` and `replay` share: where paths go, and what is cached.

use crate::output;
use anyhow::{Result, ensure};
use iotape_model::units::counted;
use iotape_model::{Header, PathMap};
use iotape_replay::prepare::Cache;
use iotape_transform::RuleUse;
use iotape_transform::path_rules::{self, Syntax};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// The most unused rules that are named.
const MOST_NAMED: usize = 20;

#[derive(clap::Args, Clone, Default)]
#[command(about = None, long_about = None, next_help_heading = "Paths")]
pub struct MapArgs {
    /// Move the directory OLD to NEW, or files and directories as a file of "OLD NEW" lines says; repeatable
    #[arg(long, value_name = "OLD=NEW|FILE")]
    pub map: Vec<OsString>,
    /// Leave out the paths that match a line of this file, and all under them; repeatable
    #[arg(long, value_name = "FILE")]
    pub ignore: Vec<PathBuf>,
    /// Leave out all but the files under this traced directory; repeatable
    #[arg(long, value_name = "DIR")]
    pub only: Vec<PathBuf>,
    #[arg(skip)]
    pub syntax: Syntax,
}

impl MapArgs {
    /// Reads the rules, for the trace that has this header, and for the real paths or a root.
    pub fn load(&self, header: &Header, in_place: bool) -> Result<PathMap> {
        let mut map = PathMap::new(header.cwd.clone());
        for rule in &self.map {
            path_rules::add_map(&mut map, rule, self.syntax)?;
        }
        for file in &self.ignore {
            path_rules::add_ignore(&mut map, file, self.syntax)?;
        }
        for only in &self.only {
            path_rules::add_only(&mut map, only);
        }
        if in_place {
            path_rules::follow_links(&mut map);
        }
        Ok(map)
    }

    /// The files that the rules may be read from, which no output may replace.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.map.iter().map(Path::new).chain(self.ignore.iter().map(PathBuf::as_path))
    }
}

/// Names the rules that cover no path of the trace, and gives their number.
pub fn warn_about_unused(rules: &RuleUse) -> u64 {
    let mut unused = rules.unused();
    // A rule without a label is iotape's own.
    unused.retain(|rule| !rule.label.is_empty());
    for rule in unused.iter().take(MOST_NAMED) {
        output::warn(format_args!("{} matches nothing in the trace", rule.label));
    }
    if let Some(more @ 1..) = unused.len().checked_sub(MOST_NAMED) {
        output::warn(format_args!("and so it is with {}", counted(more as u64, "more rule")));
    }
    unused.len() as u64
}

/// Stops a replay on the real paths that has unused rules.
pub fn refuse_unused(unused: u64) -> Result<()> {
    ensure!(
        unused == 0,
        "a replay in place does not start with {} matching nothing, since a file that was to be left out or moved may be unprotected; correct or remove each, by the paths that `iotape stats` shows",
        counted(unused, "rule")
    );
    Ok(())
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
