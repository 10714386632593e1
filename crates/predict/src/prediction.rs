//! A run time with its range, and a server's verdict where the clients set the pace.

use crate::block::{Pacing, RequestList, Served};
use crate::machine::Machine;
use crate::outcome::Labels;
use crate::program::{Calls, Work};
use crate::scenario::Plan;
use crate::{Outcome, PredictError, Program, Scenario};
use iotape_model::Nanos;
use iotape_simulate::{headroom, margin};

/// What a model of the disk adds to the margin of a replay, which has a real one.
const MODEL_ERROR: f64 = 0.07;
/// The largest headroom that is looked for.
const MOST_HEADROOM: f64 = 1024.0;

/// What is predicted for one scenario.
#[derive(Clone, Debug)]
pub struct Prediction {
    /// The likeliest run.
    pub outcome: Outcome,
    /// The least and the most that it may take, given what the trace leaves open and the model's
    /// own error.
    pub range: [Nanos; 2],
    /// Only if untraced clients drive the program.
    pub server: Option<Server>,
}

/// How a server copes with its recorded load.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Server {
    /// Whether it does.
    pub keeps_up: bool,
    /// The multiple of that load at which it stops keeping up.
    pub headroom: f64,
    /// Its median response time.
    pub p50: Nanos,
    /// The 99th percentile of that.
    pub p99: Nanos,
}

impl Prediction {
    /// `others` are the times of the other readings that the trace allows.
    fn new(
        outcome: Outcome,
        others: &[Nanos],
        is_concurrent: bool,
        server: Option<Server>,
    ) -> Prediction {
        let cpu_share = 1.0 - outcome.disk_time.seconds() / outcome.time.seconds().max(1e-9);
        let margin = margin(cpu_share, is_concurrent) + MODEL_ERROR;
        let least = others.iter().copied().fold(outcome.time, Nanos::min);
        let most = others.iter().copied().fold(outcome.time, Nanos::max);
        let range =
            [least.0 as f64 / margin, most.0 as f64 * margin].map(|time| Nanos(time as u64));
        // The clients' pauses are no limit of a server's.
        let limit = outcome.longest_wait.filter(|_| server.is_some()).unwrap_or(outcome.limit);
        Prediction { outcome: Outcome { limit, ..outcome }, range, server }
    }
}

impl Program {
    /// Predicts the run in a scenario.
    pub fn predict(&self, scenario: &Scenario) -> Result<Prediction, PredictError> {
        let plan = scenario.plan(self);
        match &self.work {
            Work::Calls(calls) => predict_calls(calls, scenario, &plan),
            Work::Requests(list) => predict_requests(list, scenario, &plan),
        }
    }
}

fn predict_calls(
    calls: &Calls,
    scenario: &Scenario,
    plan: &Plan,
) -> Result<Prediction, PredictError> {
    let (inference, labels) = (&calls.inference, &Labels::None);
    let outcome = calls.run(scenario, plan, labels, &inference.likely)?;
    let time = |reading| Ok(calls.run(scenario, plan, labels, reading)?.time);
    let mut others = inference.others.iter().map(time).collect::<Result<Vec<_>, PredictError>>()?;
    // Any part of the time between calls may have been the tracer's.
    others.extend(calls.is_rough.then_some(outcome.disk_time));
    let server = outcome.service.as_ref().map(|service| {
        let mut machine = Machine::new(calls, scenario, plan, labels);
        let headroom = headroom(
            &calls.graph,
            &inference.likely,
            service,
            1.0,
            calls.cpus(plan),
            &mut machine,
        )?;
        let [p50, p99] = [0.5, 0.99].map(|fraction| service.responses.quantile(fraction));
        Ok::<_, PredictError>(Server { keeps_up: !outcome.is_behind, headroom, p50, p99 })
    });
    let server = server.transpose()?;
    Ok(Prediction::new(outcome, &others, !inference.found.is_empty(), server))
}

fn predict_requests(
    list: &RequestList,
    scenario: &Scenario,
    plan: &Plan,
) -> Result<Prediction, PredictError> {
    let Served { outcome: open, responses } = list.run(scenario, plan, Pacing::Open(1.0))?;
    if !list.is_served {
        let closed = list.run(scenario, plan, Pacing::Closed)?.outcome;
        return Ok(Prediction::new(closed, &[open.time], true, None));
    }
    // With all its requests there at once, a disk is never idle, so that is the least it needs.
    let needed = list.run(scenario, plan, Pacing::Open(f64::INFINITY))?.outcome.time;
    let percentile = |percent| Nanos(responses.percentile(percent).unwrap_or(0));
    let server = Server {
        keeps_up: !open.is_behind,
        headroom: (list.length.seconds() / needed.seconds().max(1e-9)).min(MOST_HEADROOM),
        p50: percentile(50.0),
        p99: percentile(99.0),
    };
    Ok(Prediction::new(open, &[], false, Some(server)))
}
