//! Internal to iotape: prepares a tree and replays operations in it.
//!
//! [`replay`] does the whole job with some [`Options`], and gives a [`Report`]. Its parts are:
//!
//! - a [`Planner`], which builds the workload graph of a trace's operations;
//! - [`prepare`], which builds the tree that the trace started from, and [`check`], its dry run;
//! - [`Planned::run`], which confines threads to that tree, and has each make its calls
//!   when its scheduler says;
//! - the [`audit`], which sets the replay's load beside the recording's.
//!
//! [`onto`] replays block requests onto a device or image, with the same pacing and report.

mod alignment;
pub mod audit;
pub mod check;
mod error;
mod features;
mod forecast;
mod holes;
mod log;
pub mod onto;
mod options;
pub mod pace;
mod payload;
mod planned;
mod planner;
pub mod prepare;
mod protected;
mod report;
mod run;
mod sites;

pub use alignment::{DirectUse, Misfit};
pub use error::ReplayError;
pub use features::FeatureUse;
pub use holes::Unwritten;
pub use log::Logged;
pub use options::{Confinement, Options, Order, Place};
pub use pace::Timing;
pub use planned::{Planned, Progress, TakeLog};
pub use planner::Planner;
pub use report::{CallTimes, Fences, Mismatch, Range, Report, Server, Spread};

use iotape_model::Source;
use iotape_resolve::{Pulled, Resolver};

/// Reads a trace through, prepares its place, and replays all of it. For a part, give a
/// [`Planner`] the selection.
///
/// The calling thread is not confined, but the process's limit on open files is raised.
pub fn replay(mut source: impl Source, options: &Options) -> Result<Report, ReplayError> {
    let mut resolver = Resolver::with_tree(source.header());
    let mut planner = Planner::new(source.header(), options)?;
    let health = resolver.run(&mut source, ReplayError::Trace, |item| match item {
        Pulled::Operation(operation) => planner.push(operation, true),
        Pulled::Event(_) => Ok(()),
    })?;
    let mut report = planner.finish(resolver, &health)?.run(&mut |_| {})?;
    if health.is_incomplete() {
        report.warnings.push("the trace is incomplete, so the replay is too".into());
    }
    report.warnings.extend(health.blind_spots.iter().map(|spot| spot.message().into()));
    Ok(report)
}
