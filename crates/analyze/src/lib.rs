//! Internal to iotape: statistics, findings, comparison and rules.
//!
//! Each view takes a trace's operations one at a time, and keeps only totals. A figure that two
//! views show is defined here, once.
//!
//! - A [`Sampler`] turns each call, page fault and block request into an [`Access`], and decides
//!   which file its time goes to. [`Totals`], [`Measure`] and [`Busy`] add accesses up.
//! - A [`Summarizer`] gives the [`Summary`] that `stats` prints, with its [`Finding`]s.
//! - A [`latency::Monitor`] gives a [`Measure`] for each [`Op`], file and interval, and checks
//!   [`Rule`]s against them.
//! - Two [`compare::Profile`]s make a [`compare::Comparison`], which the same rules can gate.
//! - [`Activity`] tells time on storage from time spent waiting for anything else.
//! - An [`explain::Explainer`] links calls to block requests, and says why the slowest were slow.
//! - [`CallSites`] adds up time, calls and bytes by stack.
//! - A [`Histogram`] gives percentiles within 1%.

mod access;
mod activity;
mod busy;
pub mod compare;
pub mod devices;
pub mod explain;
mod findings;
mod gone;
mod histogram;
pub mod latency;
mod measure;
mod op;
mod paths;
mod rule;
mod sample;
mod stacks;
mod summary;

pub use access::{Access, Class};
pub use activity::Activity;
pub use busy::{Busy, Span};
pub use findings::Finding;
pub use histogram::Histogram;
pub use measure::Measure;
pub use op::Op;
pub use rule::{Rule, RuleError};
pub use sample::{Observer, Options, Sample, Sampler};
pub use stacks::{CallSite, CallSites, StackWeight};
pub use summary::*;
