//! The native commands, each in a file or a directory of its own.

pub mod check;
pub mod compare;
pub mod convert;
pub mod doctor;
pub mod explain;
pub mod gate;
pub mod install_links;
pub mod latency;
pub mod manual;
pub mod predict;
pub mod prepare;
pub mod print;
pub mod probe;
pub mod profile;
pub mod record;
pub mod replay;
pub mod report;
pub mod several;
pub mod stats;
pub mod top;
pub mod watch;
