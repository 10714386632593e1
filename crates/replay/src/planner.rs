//! Builds the graph that some options ask for.

use crate::audit::Recording;
use crate::prepare::left_out;
use crate::{DirectUse, Options, Order, Place, Planned, ReplayError, Timing};
use iotape_model::{Header, Health, Nanos, Operation, Origin, Times};
use iotape_resolve::Resolver;
use iotape_workload::{Assumption, Builder, Inference, Settings};
use std::sync::atomic::Ordering::Relaxed;

/// Takes a trace's operations, from a resolver that infers the starting tree.
pub struct Planner<'a> {
    builder: Builder<'a>,
    options: &'a Options,
    timing: Timing,
    warning: Option<String>,
    origin: Origin,
    recording: Recording,
    direct: DirectUse,
}

impl<'a> Planner<'a> {
    /// Starts a plan for the trace that has this header.
    pub fn new(header: &Header, options: &'a Options) -> Result<Planner<'a>, ReplayError> {
        let (timing, warning) = match (options.timing, header.times) {
            (Some(timing @ (Timing::Diff | Timing::Exact)), Times::None) => {
                return Err(ReplayError::NoTimes(timing.name()));
            }
            (None, Times::None) => {
                (Timing::Asap, Some("the trace has no times, so only asap timing applies".into()))
            }
            (None | Some(Timing::Diff), _) => (Timing::Diff, None),
            (Some(timing), _) => (timing, None),
        };
        let Options { ref map, from, to, ref place, .. } = *options;
        let in_place = matches!(place, Place::InPlace { .. });
        let mut builder =
            Builder::new(header, Settings { map, from, to, in_place, without_rules: left_out() })?;
        for (name, glob) in &options.assume {
            let known = Assumption::ALL.iter().find(|(known, _)| known == name);
            builder.assume(known.ok_or_else(|| ReplayError::UnknownPattern(name.clone()))?.1, glob);
        }
        if !options.assume.is_empty() && !is_adaptive(options, timing) {
            return Err(ReplayError::Options("--assume needs --order adaptive"));
        }
        Ok(Planner {
            builder,
            options,
            timing,
            warning,
            origin: header.origin,
            recording: Recording::new(header),
            direct: DirectUse::default(),
        })
    }

    /// Takes the next operation, as [`Builder::push`] does.
    #[inline]
    pub fn push(&mut self, operation: &Operation, selected: bool) -> Result<(), ReplayError> {
        if self.options.stop.load(Relaxed) {
            return Err(ReplayError::Stopped);
        }
        self.builder.push(operation, selected)?;
        match *operation {
            Operation::Call(op) if self.is_in_window(op.start) => {
                let fate = self.builder.fate();
                self.recording.call(op, fate, &self.options.map);
                if fate.is_ok() {
                    self.direct.see(op);
                }
            }
            Operation::Fault { time, file: Some(file), fault, .. } if self.is_in_window(time) => {
                let is_replayed = selected && self.options.map.apply(&file.path).is_some();
                self.recording.fault(file, fault, is_replayed);
            }
            _ => {}
        }
        Ok(())
    }

    #[inline]
    fn is_in_window(&self, time: Nanos) -> bool {
        let Options { from, to, .. } = *self.options;
        from.is_none_or(|from| time >= from) && to.is_none_or(|to| time < to)
    }

    /// Ends the plan, once the trace has ended in this state of health.
    pub fn finish(self, resolver: Resolver, health: &Health) -> Result<Planned<'a>, ReplayError> {
        let Planner { builder, options, timing, origin, mut recording, direct, .. } = self;
        let unused = builder.unused_assumptions().map(|place| &options.assume[place]);
        let mut warnings = Vec::from_iter(unused.map(|(name, glob)| match origin.stops_threads() {
            true => format!("--assume {name} has no effect, since the trace lacks the threads' waits; record as root"),
            false => format!("--assume {name}={} matches no file that the replay reads, writes or syncs", glob.0),
        }));
        let (graph, tree) = builder.finish(resolver)?;
        let inference = match is_adaptive(options, timing) {
            true => graph.infer(left_out()).map_err(ReplayError::spool)?,
            false => Inference::default(),
        };
        recording.finish(health, options);
        let untraced_time = !origin.stops_threads() || recording.delay.is_some();
        let is_concurrent = graph.threads.len() > 2;
        let doubt = match (origin.stops_threads(), untraced_time) {
            _ if timing != Timing::Diff => None,
            (true, false) => Some(format!(
                "most of the time in this trace from {} is the tracer's, so it predicts no run time; for that, record with `iotape record`",
                origin.name()
            )),
            (true, true) if is_concurrent => Some(
                "ptrace does not see one thread wake another, so the prediction is rough if the threads ran at once; for a close one, record as root".into()
            ),
            _ => None,
        };
        warnings.extend(self.warning.or(doubt));
        Ok(Planned {
            graph,
            inference,
            tree,
            options,
            timing,
            warnings,
            untraced_time,
            recording,
            direct,
        })
    }
}

fn is_adaptive(options: &Options, timing: Timing) -> bool {
    options.order.map_or(timing == Timing::Diff, |order| order == Order::Adaptive)
}
