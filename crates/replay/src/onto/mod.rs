//! Replaying block requests onto a device or an image, with direct async I/O.
//!
//! Requests go into a [`Planner`], which puts them in start order and notes how many others were
//! in flight at each. [`run`] issues the [`Plan`] to a [`Target`], which has passed the guards.

mod aio;
mod audit;
mod contents;
mod engine;
mod fit;
mod holes;
mod plan;
mod run;
mod signatures;
mod target;
mod uring;

pub use fit::Fit;
pub use plan::{Level, Plan, Planner, Request};
pub use run::{Finished, Options, run};
pub use target::{Access, Target};

use iotape_model::Bytes;
use std::io;

/// Why a block replay cannot run.
#[derive(Debug, thiserror::Error)]
pub enum OntoError {
    /// A guard stops it, or it makes no sense.
    #[error("{target}: {reason}")]
    Refused {
        /// The device or image.
        target: Bytes,
        /// Why, and the cure.
        reason: String,
    },
    /// The system refused a step.
    #[error("cannot {doing}: {cause}")]
    Io {
        /// The step.
        doing: String,
        /// The system's reason.
        cause: io::Error,
    },
}

impl OntoError {
    fn io<E: Into<io::Error>>(doing: impl Into<String>) -> impl FnOnce(E) -> OntoError {
        move |cause| OntoError::Io { doing: doing.into(), cause: cause.into() }
    }
}
