//! Internal to iotape: prepares a tree and replays operations in it.

pub mod check;
pub mod onto;
mod options;
pub mod pace;
pub mod prepare;
mod report;

pub use options::{Confinement, Options, Place};
pub use pace::Timing;
pub use report::{CallTimes, Mismatch, Report};
