//! A FUSE file system that passes calls through to a directory, with delays that a test controls.
//!
//! It needs root and `/dev/fuse`. Delays overlap, as on a device with a deep queue, except where
//! the kernel itself takes turns (writes and syncs of one file). A sync is only its delay: nothing
//! is sent to the backing directory's disk. There are no extended attributes.

mod nodes;
mod server;
mod timer;

use fuser::{BackgroundSession, MountOption};
use rustix::mount::{UnmountFlags, unmount};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use timer::Timer;

/// How long each kind of request takes, at least.
#[derive(Clone, Copy, Debug, Default)]
pub struct Delays {
    /// Each read.
    pub read: Duration,
    /// Each write.
    pub write: Duration,
    /// Each `fsync` or `fdatasync`, of a file or a directory.
    pub sync: Duration,
    /// `(n, time)`: every `n`th write since these delays were set takes `time` more.
    pub every_nth_write: Option<(u64, Duration)>,
    /// Writes and syncs do not return until other delays are set.
    pub hang: bool,
}

/// Whether the kernel may cache file contents.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cache {
    /// Each read or write of up to 1 MiB is one request. Shared mappings are refused.
    None,
    /// Reads go through the page cache, with readahead, and writes go straight through.
    Reads,
}

/// The mounted file system; dropping it unmounts it.
pub struct DelayFs {
    mount: PathBuf,
    timer: Arc<Timer>,
    _session: BackgroundSession,
}

impl DelayFs {
    /// Shows the directory `backing` at `mount`, making both if need be. Any user can use it.
    /// The kernel caches names and sizes, so change `backing` only through `mount`.
    pub fn mount(backing: &Path, mount: &Path, cache: Cache, delays: Delays) -> DelayFs {
        let [backing, mount] = [backing, mount].map(|directory| {
            std::fs::create_dir_all(directory).expect("a directory for the file system");
            directory.canonicalize().expect("its path")
        });
        let timer = Timer::start(delays);
        let options = [
            MountOption::FSName("iotape-delay".into()),
            MountOption::AllowOther,
            MountOption::DefaultPermissions,
            MountOption::NoAtime,
        ];
        let server = server::Server::new(backing, cache, timer.clone());
        let session = fuser::spawn_mount2(server, &mount, &options).expect("a FUSE mount");
        DelayFs { mount, timer, _session: session }
    }

    /// Where it is mounted.
    pub fn path(&self) -> &Path {
        &self.mount
    }

    /// Changes the delays, and lets hanging calls return.
    pub fn set(&self, delays: Delays) {
        self.timer.set(delays);
    }
}

impl Drop for DelayFs {
    fn drop(&mut self) {
        self.timer.stop();
        // A failed test can leave files open, which a plain unmount would refuse.
        let _ = unmount(&self.mount, UnmountFlags::FORCE | UnmountFlags::DETACH);
    }
}
