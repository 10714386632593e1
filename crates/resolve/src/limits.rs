//! What the resolver takes on. A trace beyond a limit still reads, with a warning, but has no
//! starting tree.

use iotape_model::units::count;
use std::fmt;

/// The longest path that one call can name; the kernel refuses longer ones too.
pub const SPELLING_BYTES: usize = 4096;
/// The longest absolute path.
pub const PATH_BYTES: usize = 32 << 10;
/// The most directories above a file.
pub const DEPTH: usize = 2048;
/// The most threads alive at once.
pub const THREADS: usize = 200_000;
/// The most names in a starting tree, present or absent.
pub const NAMES: usize = 10_000_000;
/// The most symbolic links that are remembered where no starting tree is inferred.
pub const LINKS: usize = 1 << 14;
/// The most async requests in flight at once.
pub const REQUESTS: usize = 1 << 17;
/// The most events held back while a thread's parent or the starting directory is sought.
pub const LOOKAHEAD: usize = 20_000;

/// A limit that a trace went beyond.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Beyond {
    Path,
    Threads,
    Names,
    Links,
}

impl fmt::Display for Beyond {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let figure = |limit: usize| count(limit as u64);
        match self {
            Beyond::Path => write!(
                f,
                "the trace has a path beyond the limit of {} bytes, {} directories, or {} bytes in one call",
                figure(PATH_BYTES),
                figure(DEPTH),
                figure(SPELLING_BYTES)
            ),
            Beyond::Threads => {
                write!(f, "the trace is beyond the limit of {} threads at once", figure(THREADS))
            }
            Beyond::Links => {
                write!(f, "the trace is beyond the limit of {} symbolic links", figure(LINKS))
            }
            Beyond::Names => write!(f, "the trace is beyond the limit of {} paths", figure(NAMES)),
        }
    }
}
