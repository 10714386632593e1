//! Internal to iotape: selects, maps and anonymises.

pub mod anonymize;
pub mod path_rules;
mod select;

pub use select::Selection;
