//! Internal to iotape: prepares a tree and replays operations in it.

pub mod check;
pub mod onto;
pub mod prepare;
