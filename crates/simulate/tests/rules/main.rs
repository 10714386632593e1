//! The graph's edges and timing rules, on the virtual clock. Every time here is exact.

mod committers;
mod ordering;
mod patterns;
mod races;
mod random;
mod tape;
mod timing;

use iotape_model::{Event, Glob, Header, Nanos, Operation, PathMap};
use iotape_resolve::Resolver;
use iotape_workload::{Assumption, Builder, Graph, Settings};

fn millis(count: u64) -> Nanos {
    Nanos(count * Nanos::MILLISECOND.0)
}

fn build(header: &Header, events: &[Event], without_rules: &[&str]) -> Graph {
    build_assuming(header, events, without_rules, None)
}

/// The assumption is about all files.
fn build_assuming(
    header: &Header,
    events: &[Event],
    without_rules: &[&str],
    assumption: Option<Assumption>,
) -> Graph {
    let all = Glob(b"*"[..].into());
    let map = &PathMap::default();
    let settings = Settings { map, from: None, to: None, in_place: false, without_rules };
    let mut builder = Builder::new(header, settings).unwrap();
    assumption.into_iter().for_each(|assumption| builder.assume(assumption, &all));
    let mut resolver = Resolver::with_tree(header);
    let mut add = |operation: &Operation| builder.push(operation, true).unwrap();
    events.iter().for_each(|event| resolver.push(event, &mut add));
    resolver.finish(&mut add);
    builder.finish(resolver).unwrap().0
}
