//! Internal to iotape: prepares a tree and replays operations in it.
//!
//! [`replay`] does the whole job with some [`Options`], and gives a [`Report`]. Its parts are:
//!
//! - a [`Planner`], which takes a trace's operations and writes each thread's steps to disk, with
//!   what each waits for and the time before it;
//! - [`prepare`], which builds the tree that the trace started from, and [`check`], its dry run;
//! - [`Planned::run`], which confines threads to that tree, and has them issue the steps at the
//!   pace of [`pace`].
//!
//! [`onto`] replays block requests onto a device or image, with the same pacing and report.

pub mod check;
mod chill;
mod error;
mod idling;
mod log;
pub mod onto;
mod options;
pub mod pace;
mod plan;
mod planned;
mod planner;
pub mod prepare;
mod report;
mod run;

pub use error::ReplayError;
pub use log::Logged;
pub use options::{Confinement, Options, Place};
pub use pace::Timing;
pub use planned::{Planned, Progress};
pub use planner::Planner;
pub use report::{CallTimes, Mismatch, Report, Spread};

use iotape_model::Source;
use iotape_resolve::{Pulled, Resolver};

/// Reads a trace through, prepares its place, and replays all of it. For a part, give a
/// [`Planner`] the selection.
///
/// The calling thread is not confined, but the process's limit on open files is raised.
pub fn replay(mut source: impl Source, options: &Options) -> Result<Report, ReplayError> {
    let mut resolver = Resolver::with_tree(source.header());
    let mut planner = Planner::new(source.header(), options)?;
    let (mut more, mut failure) = (true, None);
    while more && failure.is_none() {
        let mut plan = |item: Pulled| {
            if let (Pulled::Operation(operation), None) = (item, &failure) {
                failure = planner.push(operation, true).err();
            }
        };
        more = resolver.pull(&mut source, &mut plan).map_err(ReplayError::Trace)?;
    }
    failure.map_or(Ok(()), Err)?;
    let health = resolver.health(source.damage());
    let mut report = planner.finish(resolver.starting_tree())?.run(&mut |_| {})?;
    if health.lost > 0 || health.damage.unparsed > 0 || health.damage.truncated {
        report.warnings.push("the trace is incomplete, so the replay is too".into());
    }
    report.warnings.extend(health.blind_spots.iter().map(|spot| spot.message().into()));
    Ok(report)
}
