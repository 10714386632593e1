//! Internal to iotape: statistics, findings, comparison and rules.
//!
//! Each view takes a trace's operations one at a time, and keeps only totals.
//!
//! - A [`Summarizer`] gives the [`Summary`] that `stats` prints, with its [`Finding`]s.
//! - [`Activity`] tells time on storage from time spent waiting for anything else.
//! - A [`Histogram`] gives percentiles within 1%.

mod activity;
pub mod devices;
mod findings;
mod histogram;
mod paths;
mod summary;

pub use activity::Activity;
pub use findings::Finding;
pub use histogram::Histogram;
pub use summary::*;
