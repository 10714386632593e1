//! What iotape's tests and benchmarks share.
//!
//! A test program lists its [`Case`]s with what each [`Need`]s, and hands them to [`main`]. A case
//! works in a [`Scratch`] directory, and runs programs through [`Run`].

pub mod bench;
mod case;
pub mod corpus;
pub mod delay_fs;
mod guest;
pub mod loop_device;
mod run;
mod scratch;
mod slow_disk;
pub mod unpack;
pub mod workload;

pub use case::{Case, Need, main};
pub use guest::{Guest, on_each_kernel};
pub use run::{Finished, Run, iotape_path};
pub use scratch::Scratch;
pub use slow_disk::{DiskCounters, SlowDisk};

use std::path::{Path, PathBuf};

/// A path in the checkout.
pub fn checkout(path: &str) -> PathBuf {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2);
    root.expect("the kit lives two directories down").join(path)
}
