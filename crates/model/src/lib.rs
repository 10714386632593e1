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

mod audit;
mod block;
mod bytes;
mod call;
mod cause;
pub mod encoding;
mod event;
mod extent;
mod glob;
mod ids;
pub mod mountinfo;
mod operation;
pub mod path;
mod path_map;
mod ranges;
mod source;
mod stack;
mod sys;
mod unit;
pub mod units;
mod window;

pub use audit::*;
pub use block::*;
pub use bytes::{Bytes, escape};
pub use call::*;
pub use cause::{Cause, Holder, KernelWait};
pub use event::*;
pub use extent::{Extent, ExtentState, counts_blocks_in_inode, is_on_local_disk};
pub use glob::Glob;
pub use ids::*;
pub use operation::*;
pub use path_map::{
    PathMap, PathRule, Pattern, Placed, ROOT_MARKER, RuleEffect, names_root_marker,
};
pub use ranges::{PAGE, Ranges, first_bytes, pages_of};
pub use source::*;
pub use stack::Stack;
pub use sys::{Action, Arch, Arg, Errno, Symbols, Sys, constants, handle_digest, takes_range};
pub use unit::{Unit, container_id};
pub use units::Nanos;
pub use window::{Scope, Window};
