//! Internal to iotape: statistics, findings, comparison and rules.
//!
//! Each view takes a trace's operations one at a time, and keeps only totals.
//!
//! - A [`Summarizer`] gives the [`Summary`] that `stats` prints, with its [`Finding`]s.
//! - A [`latency::Monitor`] gives a [`Measure`] for each [`Op`], file and interval, and checks
//!   [`Rule`]s against them.
//! - Two [`compare::Profile`]s make a [`compare::Comparison`], which the same rules can gate.
//! - [`Activity`] tells time on storage from time spent waiting for anything else.
//! - An [`explain::Explainer`] links calls to the block requests that they waited for.
//! - A [`Histogram`] gives percentiles within 1%.

mod activity;
pub mod compare;
pub mod devices;
pub mod explain;
mod findings;
mod histogram;
pub mod latency;
mod op;
mod paths;
mod rule;
mod sample;
mod summary;
mod visit;

pub use activity::Activity;
pub use findings::Finding;
pub use histogram::Histogram;
pub use op::Op;
pub use rule::{Rule, RuleError};
pub use sample::Measure;
pub use summary::*;
