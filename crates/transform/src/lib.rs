//! Internal to iotape: selects, maps and anonymises.
//!
//! A [`Selection`] says which operations to keep. [`path_rules`] reads `--map` and `--ignore`.
//! [`anonymize::Anonymized`] is a source with every name replaced.

pub mod anonymize;
pub mod path_rules;
mod select;

pub use select::Selection;
