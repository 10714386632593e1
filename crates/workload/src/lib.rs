//! Internal to iotape: a trace as a graph, and what may run next.
//!
//! - A [`Builder`] takes a trace's operations and writes a [`Graph`] to a temporary file.
//! - The graph has a list of [`Node`]s for each replay thread. A node is a call, a timer, a wait or
//!   a signal. It has the think time before it, and an [`Edge`] to each node that it depends on.
//! - A [`Scheduler`] turns one thread's nodes into [`Directive`]s, for any [`Timing`]. It has no
//!   clock, thread or I/O: a replay obeys it with real calls, and a simulation with a virtual clock.
//! - The [`rules`] tell which of the recorded time was the storage's doing.
//! - [`Graph::infer`] finds pools, locks, group commit, event loops and untraced clients. Under the
//!   [`Reading`] that it gives, the schedulers share a [`Coordinator`] and keep the adaptive order.

mod adapt;
mod build;
mod call;
mod clue;
mod graph;
mod histogram;
mod node;
mod packing;
mod patterns;
pub mod rules;
mod scheduler;
mod spool;

pub use adapt::{Coordinator, Service};
pub use build::{BuildError, Builder, Settings, Skip};
pub use call::*;
pub use clue::{CallClass, Clue, Release};
pub use graph::{Graph, Needs, OUTSIDE, Summary, ThreadNodes};
pub use histogram::{Buckets, FineHistogram, Histogram, Percentiles};
pub use node::{Dependency, Edge, EdgeKind, Edges, Node, NodeKind, ThinkTime};
pub use patterns::{Assumption, Clients, Inference, Reading};
pub use scheduler::{Directive, Scheduler, Timing};
pub use spool::{NodeList, NodeReader, NodeWriter, Spool};
