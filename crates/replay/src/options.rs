//! What to replay where, and how.

use crate::pace::Timing;
use crate::prepare::Cache;
use iotape_model::{Nanos, PathMap};
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::SystemTime;

/// Where the traced paths lead.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    /// Under this folder, which must be new, empty, or prepared by iotape before.
    Root(PathBuf),
    /// To the real files.
    InPlace {
        /// Whether files that exist may be overwritten, truncated, renamed or removed.
        overwrite: bool,
    },
}

/// How the kernel keeps a replay inside its root.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Confinement {
    /// The replay's threads have the folder as their root. This needs `CAP_SYS_CHROOT`.
    PrivateRoot,
    /// Each path is resolved to a descriptor, by `openat2` with `RESOLVE_IN_ROOT`.
    Descriptors,
}

/// The choices for a replay.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// Where it runs.
    pub place: Place,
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
    /// How many copies run at once, each in a numbered folder of the root.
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
}
