//! Measures what being traced adds to a call, by tracing a child that makes calls which do nothing.

use super::delay::{Calibration, Meters};
use super::tracer::{Ending, Subject};
use super::{Error, POLL, filter, run};
use crate::launch::{Held, LaunchError};
use iotape_model::{Event, EventKind, Nanos, RecorderCost, Sys};
use libc::sock_filter;

/// What a rehearsal shows. Both are absent if the child was killed before it did.
pub(super) struct Costs {
    pub(super) of_call: Option<RecorderCost>,
    pub(super) of_stop: Option<Calibration>,
}

/// The filter, which is empty where the kernel refuses one, and the costs under it.
pub(super) fn measure_best() -> Result<(Vec<sock_filter>, Costs), Error> {
    let filter = filter::program();
    match measure(&filter) {
        Err(Error::Launch(LaunchError::Filter(_))) => Ok((Vec::new(), measure(&[])?)),
        cost => Ok((filter, cost?)),
    }
}

/// The costs under this filter.
pub(super) fn measure(filter: &[sock_filter]) -> Result<Costs, Error> {
    let held = Held::rehearsal(filter)?;
    let subject = Subject::Rehearsal(held.pid());
    let meters = Meters::for_rehearsal();
    let (mut tracer, _child) = run(held, subject, !filter.is_empty(), Ending::default(), meters)?;
    while !tracer.await_events(POLL).is_over() {}
    tracer.join()?;
    let mut events = Vec::new();
    let mut journal = tracer.journal();
    journal.take(&mut events);
    Ok(Costs { of_call: from_idle_calls(&events), of_stop: journal.meters.calibrate() })
}

fn from_idle_calls(events: &[Event]) -> Option<RecorderCost> {
    let is_idle = |event: &&Event| matches!(&event.kind, EventKind::Call(c) if c.sys == Sys::Lseek);
    let calls: Vec<_> = events.iter().filter(is_idle).collect();
    let inside = median(calls.iter().map(|call| call.time - call.start()).collect())?;
    let outside = median(calls.windows(2).map(|pair| pair[1].start() - pair[0].time).collect())?;
    Some(RecorderCost { inside, outside })
}

fn median(mut times: Vec<Nanos>) -> Option<Nanos> {
    times.sort_unstable();
    times.get(times.len() / 2).copied()
}
