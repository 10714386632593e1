//! A replay's audit of itself: was its load on the storage the program's?
//!
//! A [`Recording`] adds up what the trace's calls did, as they are planned, and [`LeftOut`] what
//! those did that are not replayed. After a run, [`Recording::audit`] sets the replay's own figures
//! beside those. A difference that neither the target nor a flag explains takes the ratio away.

mod judgement;
mod left_out;
mod recording;

pub(crate) use judgement::Circumstances;
pub use left_out::SYSTEM_DIRECTORIES;
pub(crate) use recording::Recording;

use iotape_model::units::Size;
use serde::Serialize;

/// The load of a replay beside that of its recording.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Load {
    /// Whether the two are alike, and little was left out; absent where the trace does not say.
    pub same: Option<bool>,
    /// What the replayed calls did in the recording.
    pub recorded: Work,
    /// What they did in the replay.
    pub replayed: Work,
    /// Where the two are not alike.
    pub differences: Vec<Difference>,
    /// The calls on storage that were not replayed.
    pub left_out: LeftOut,
}

/// What some calls asked of the storage and the CPUs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Work {
    /// The bytes that storage had to read, readahead and metadata included.
    pub fetched_bytes: Option<u64>,
    /// The bytes that the calls wrote.
    pub written_bytes: u64,
    /// The sync calls that succeeded, or the flush requests.
    pub syncs: u64,
    /// The CPU time of all threads.
    pub cpu_s: Option<f64>,
    /// The bytes of the files' holes and unwritten extents at the start.
    pub unwritten_bytes: Option<u64>,
}

/// One way in which a replay's load was not the recording's. Its texts are safe to print.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Difference {
    /// The key in [`Work`], or `left_out`, `mismatches` or `trace`.
    pub what: &'static str,
    /// The figures, as a clause.
    pub message: String,
    /// The flag or the trait of the target that explains it. Without one there is no ratio.
    pub explained_by: Option<&'static str>,
}

/// The calls on storage that a replay left out, but for reads of the system's directories.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct LeftOut {
    /// Their recorded time.
    pub time_s: f64,
    /// Its share of the time in I/O, from 0 to 1.
    pub share: f64,
    /// The bytes that they wrote.
    pub written_bytes: u64,
    /// The directories that hold most of it; safe to print.
    pub directories: Vec<String>,
}

impl Difference {
    pub(crate) fn new(what: &'static str, message: String) -> Difference {
        Difference { what, message, explained_by: None }
    }

    /// The difference between two amounts of bytes that the replay and the recording `did`.
    fn of_bytes(what: &'static str, did: &str, recorded: u64, replayed: u64) -> Difference {
        let (recorded, replayed) = (Size(recorded), Size(replayed));
        Difference::new(what, format!("the replay {did} {replayed}, and the recording {recorded}"))
    }
}

impl Load {
    /// Compares what any kind of replay has, and adds the differences that its own kind has found.
    pub(crate) fn new(
        recorded: Work,
        replayed: Work,
        left_out: LeftOut,
        mut differences: Vec<Difference>,
    ) -> Load {
        let (before, after) = (recorded.written_bytes, replayed.written_bytes);
        if before.abs_diff(after) > before / 10 {
            differences.push(Difference::of_bytes("written_bytes", "wrote", before, after));
        }
        let same =
            if differences.is_empty() { recorded.fetched_bytes.map(|_| true) } else { Some(false) };
        Load { same, recorded, replayed, differences, left_out }
    }

    /// The differences that neither the target nor a flag explains.
    pub fn faults(&self) -> impl Iterator<Item = &Difference> {
        self.differences.iter().filter(|difference| difference.explained_by.is_none())
    }
}

/// A difference, if more than a tenth of the calls ended otherwise than they had.
pub(crate) fn failures(mismatches: u64, replayed: u64) -> Option<Difference> {
    let share = 100.0 * mismatches as f64 / replayed.max(1) as f64;
    let message = format!("{share:.0}% of the calls ended otherwise than in the recording");
    (mismatches > replayed / 10).then(|| Difference::new("mismatches", message))
}
