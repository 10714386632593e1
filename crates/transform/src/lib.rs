//! Internal to iotape: selects, maps and anonymises.
//!
//! A [`Selection`] says which operations to keep. [`path_rules`] reads `--map`, `--ignore` and
//! `--only`, and a [`RuleUse`] finds the rules that cover nothing.
//! [`anonymize::Anonymized`] is a source with every name replaced.

pub mod anonymize;
pub mod path_rules;
mod rule_use;
mod select;

pub use rule_use::RuleUse;
pub use select::Selection;
