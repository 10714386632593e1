//! Completions as the pairing sees them: whose each is, and how long.
//!
//! A completion's event names whichever thread the interrupt hit. On a stacked device it may have
//! no length, or cover only the last part of a piece that was split.

use foldhash::HashSet;
use iotape_formats::blktrace::{self, Record, action, category};
use iotape_model::{BlockOp, BlockRequest, Event, EventKind, Nanos, Tid};
use iotape_resolve::block::Requests;

pub struct Completions {
    /// Whether every device's events are paired. If not, only those of stacked devices are.
    pairs_all: bool,
    requests: Requests,
    /// The devices that have issued a request, and the latest to be looked up.
    issuing: HashSet<u32>,
    latest: Option<u32>,
    event: Event,
}

impl Completions {
    pub fn new(pairs_all: bool) -> Completions {
        let (requests, issuing, latest) = Default::default();
        let event = Event { time: Nanos::ZERO, tid: Tid(0), pid: None, kind: EventKind::Tick };
        Completions { pairs_all, requests, issuing, latest, event }
    }

    /// Gives `sink` a completion for each read or write that `record` ends, with the thread that
    /// queued it. True if its device is a stacked one, as far as the trace has shown.
    #[inline]
    pub fn take(&mut self, record: &Record, mut sink: impl FnMut(&Record, bool)) -> bool {
        if self.latest != Some(record.device) {
            if record.code == action::ISSUE {
                self.issuing.insert(record.device);
            }
            self.latest = self.issuing.get(&record.device).copied().or(self.latest);
        }
        let is_stacked = self.latest != Some(record.device);
        if self.pairs_all || is_stacked {
            (self.event.time, self.event.tid) = (Nanos(record.time), Tid(record.pid));
            blktrace::set_block_event(&mut self.event.kind, record);
            self.requests.push(&self.event, &mut |request| {
                completion(request, record).inspect(|completion| sink(completion, is_stacked));
            });
        }
        is_stacked
    }

    /// Gives `sink` the completions that were held back.
    pub fn finish(&mut self, mut sink: impl FnMut(&Record)) {
        self.requests.finish(&mut |request| {
            completion(request, &Record::default()).inspect(|completion| sink(completion));
        });
    }
}

/// The completion of a read or a write. `event` lends it a thread if its queueing is unknown.
fn completion(request: &BlockRequest, event: &Record) -> Option<Record> {
    let direction = match request.op {
        BlockOp::Read => category::READ,
        BlockOp::Write | BlockOp::WriteZeroes => category::WRITE,
        _ => return None,
    };
    Some(Record {
        time: request.completed?.0,
        bytes: request.bytes.try_into().unwrap_or(u32::MAX),
        pid: request.parts.first().map_or(event.pid, |part| part.tid.0),
        device: event.device,
        cpu: event.cpu,
        code: action::COMPLETE,
        categories: blktrace::categories_of(request.flags)
            | direction
            | category::COMPLETE
            | category::FS,
        ..Record::default()
    })
}
