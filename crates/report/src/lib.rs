//! Internal to iotape: the HTML page and static plots.
//!
//! A [`Collector`] takes one trace's operations in a single pass, and gives a [`Collected`] of
//! bounded size: every call while they are few, and bins of calls once they are many.
//!
//! - [`page::write`] makes one HTML file of it. The page's scripts and styles are in `web/`.
//! - [`picture`] draws it as SVG or PNG.

mod bins;
mod collect;
pub mod page;
pub mod picture;
mod what_if;

pub use collect::{Collected, Collector, compare};
pub use what_if::WhatIf;
