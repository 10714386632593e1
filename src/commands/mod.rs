//! The native commands, one a file.

pub mod check;
pub mod compare;
pub mod convert;
pub mod doctor;
pub mod gate;
pub mod install_links;
pub mod latency;
pub mod manual;
pub mod prepare;
pub mod print;
pub mod profile;
pub mod record;
pub mod replay;
pub mod replay_onto;
mod replay_ranks;
pub mod replay_text;
pub mod report;
pub mod several;
pub mod stats;
pub mod stats_devices;
