//! What to replay where, and how.

use crate::pace::Timing;
use crate::prepare::Cache;
use iotape_model::{Bytes, Glob, Nanos, PathMap, PathRule, Pattern, RuleEffect, path};
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::SystemTime;

/// Where the traced paths lead.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    /// Under this directory, which must be new, empty, or prepared by iotape before.
    Root(PathBuf),
    /// To the real files.
    InPlace {
        /// Whether files that exist may be overwritten, truncated, renamed or removed.
        overwrite: bool,
    },
}

/// How the kernel keeps a replay inside its root.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Confinement {
    /// The replay's threads have the directory as their root. This needs `CAP_SYS_CHROOT`.
    PrivateRoot,
    /// Each path is resolved to a descriptor, by `openat2` with `RESOLVE_IN_ROOT`.
    Descriptors,
}

/// Which thread makes which call, and in what order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// As the program would on the target.
    Adaptive,
    /// As in the recording.
    Recorded,
}

/// The choices for a replay.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// Where it runs.
    pub place: Place,
    /// The replayed paths that lie under a root of their own, each with that root.
    pub(crate) placed: Vec<(Bytes, PathBuf)>,
    /// Without a choice it is `adaptive` in `diff` timing, and `recorded` in the others.
    pub order: Option<Order>,
    /// The patterns that the user vouches for, by name, each with the files that it is about.
    pub assume: Vec<(String, Glob)>,
    /// How its calls are placed in time. Without a choice it is `diff`, or `asap` for a trace that
    /// has no times.
    pub timing: Option<Timing>,
    /// What the gaps between calls are multiplied by.
    pub scale: f64,
    /// What the page cache holds at the start.
    pub cache: Cache,
    /// The paths that are moved or left out.
    pub map: PathMap,
    /// The time in the trace at which the replay begins.
    pub from: Option<Nanos>,
    /// The time in the trace at which it ends.
    pub to: Option<Nanos>,
    /// How many times it is run, one after another.
    pub repeat: NonZeroU32,
    /// How many copies run at once, each in a numbered directory of the root.
    pub copies: NonZeroU32,
    /// When the first call is made; preparation comes before.
    pub start_at: Option<SystemTime>,
    /// Whether to time each call in `asap` timing too, which slows it a little.
    pub time_calls: bool,
    /// The way to confine it; without a choice, the first that works.
    pub confinement: Option<Confinement>,
    /// Set this from another thread, or from a signal handler, to end the replay early. A replay
    /// in place sets it too, if it must stop to spare a file.
    pub stop: Arc<AtomicBool>,
}

impl Options {
    /// The defaults of `iotape replay`.
    pub fn new(place: Place) -> Options {
        Options {
            place,
            placed: Vec::new(),
            order: None,
            assume: Vec::new(),
            timing: None,
            scale: 1.0,
            cache: Cache::default(),
            map: PathMap::default(),
            from: None,
            to: None,
            repeat: NonZeroU32::MIN,
            copies: NonZeroU32::MIN,
            start_at: None,
            time_calls: false,
            confinement: None,
            stop: Arc::default(),
        }
    }

    /// Puts the traced `directory`, an absolute path, under a root of its own. The map must be set
    /// before, and gains a rule with this `label`. Says false if the map leaves the directory out.
    #[must_use]
    pub fn place_apart(&mut self, directory: Bytes, root: PathBuf, label: String) -> bool {
        let Some(replayed) = self.map.apply(&directory).map(|it| Bytes::from(&it[..])) else {
            return false;
        };
        // A call on a path that is moved gets that whole path, through no link, which tells its root.
        let (effect, patterns) =
            (RuleEffect::Move(replayed.clone()), vec![Pattern::Path(directory)]);
        self.map.add(PathRule { effect, patterns, recursive: true, label });
        self.placed.push((replayed, root));
        true
    }

    /// The roots of a replay in `main`: that one, and then each that a directory is placed in.
    pub(crate) fn roots<'a>(&'a self, main: &'a Path) -> Vec<&'a Path> {
        let mut roots = vec![main];
        for (_, root) in &self.placed {
            if !roots.contains(&root.as_path()) {
                roots.push(root);
            }
        }
        roots
    }

    /// Which of those holds a replayed path.
    pub(crate) fn root_of<'a>(&'a self, replayed: &[u8], main: &'a Path) -> &'a Path {
        let above = self.placed.iter().filter(|(top, _)| path::under(replayed, top).is_some());
        above.max_by_key(|(top, _)| top.len()).map_or(main, |(_, root)| root)
    }
}
