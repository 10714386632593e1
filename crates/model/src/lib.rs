//! Internal to iotape: the types that its other crates share. Nothing here does I/O.
//!
//! A [`Source`] yields [`Event`]s: what was observed. Most are a [`Call`], whose arguments are
//! kept by meaning, as the table behind [`Sys`] directs. A resolver turns events into
//! [`Operation`]s: what they meant, with files in place of descriptors.
//!
//! ```
//! use iotape_model::{Call, Field, Outcome, Sys};
//!
//! let call = Call::new(Sys::Read).with(Field::Fd, 3).with(Field::Count, 4096).returning(512);
//! assert_eq!(call.outcome, Outcome::Returned(512));
//! assert_eq!(call.get(Field::Offset), None);
//! ```

mod block;
mod bytes;
mod call;
pub mod encoding;
mod event;
mod glob;
mod ids;
mod operation;
pub mod path;
mod path_map;
mod source;
mod sys;
pub mod units;

pub use block::*;
pub use bytes::{Bytes, escape};
pub use call::*;
pub use event::*;
pub use glob::Glob;
pub use ids::*;
pub use operation::*;
pub use path_map::{PathMap, Placed, ROOT_MARKER, names_root_marker};
pub use source::*;
pub use sys::{Action, Arch, Arg, Errno, Symbols, Sys, constants};
pub use units::Nanos;
