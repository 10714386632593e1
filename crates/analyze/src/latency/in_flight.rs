//! The calls and async requests that have not ended, so that a hang shows while it lasts.

use super::{Alert, SlowCall, cells};
use crate::{Activity, Rule, Sampler};
use foldhash::HashMap;
use iotape_model::{CallOp, Interface, Nanos, ProcessId, Thread, ThreadId};

/// Requests whose ends a trace never shows must not pile up.
const MOST: usize = 1 << 16;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key {
    Call(ThreadId),
    Request(u64),
}

pub(super) struct Unfinished {
    pub call: SlowCall,
    pub rules: u128,
    process: ProcessId,
    pub storage: bool,
    announced: bool,
}

#[derive(Default)]
pub(super) struct InFlight(HashMap<Key, Unfinished>);

fn key(call: &CallOp) -> Key {
    match call.interface {
        Interface::Call => Key::Call(call.thread.id),
        _ => Key::Request(call.serial),
    }
}

impl InFlight {
    /// Takes a pending call or a submission.
    pub(super) fn note(&mut self, rules: &[Rule], sampler: &Sampler, call: &CallOp) {
        let known = self.0.get_mut(&key(call)).filter(|known| known.call.start == call.start);
        if let Some(known) = known {
            known.call.duration = call.finish - call.start;
        } else if self.0.len() < MOST {
            let announced = self.0.get(&key(call)).is_some_and(|known| known.announced);
            sampler.unfinished(call, |sample| {
                let (Some(op), Some(path)) = (sample.op, sample.path) else { return };
                let unfinished = Unfinished {
                    call: SlowCall::of(op, path, sample),
                    rules: cells::rules_for(rules, op, path, sample),
                    process: call.thread.process,
                    storage: Activity::of(call).is_storage(),
                    announced,
                };
                self.0.insert(key(call), unfinished);
            });
        }
    }

    /// Takes a call that has ended, and says whether it had an alert as a hang.
    #[inline]
    pub(super) fn end(&mut self, call: &CallOp) -> bool {
        !self.0.is_empty() && self.0.remove(&key(call)).is_some_and(|ended| ended.announced)
    }

    pub(super) fn exit(&mut self, thread: &Thread, last: bool) {
        self.0.remove(&Key::Call(thread.id));
        if last && !self.0.is_empty() {
            self.0.retain(|_, unfinished| unfinished.process != thread.process);
        }
    }

    /// After a loss, any of them may have ended. Calls that have not are reported again.
    pub(super) fn clear(&mut self) {
        self.0.clear();
    }

    /// Nothing reports on a request between its submission and its end, so the clock has to.
    pub(super) fn age_requests(&mut self, now: Nanos) {
        for (_, request) in self.0.iter_mut().filter(|(key, _)| matches!(key, Key::Request(_))) {
            request.call.duration = now - request.call.start;
        }
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Unfinished> {
        self.0.values()
    }

    /// An alert for each hang, longest first; with `only_new`, for those that had none yet.
    pub(super) fn hangs(&mut self, limit: Nanos, only_new: bool) -> Vec<Alert> {
        let mut hangs: Vec<&mut Unfinished> = (self.0.values_mut())
            .filter(|one| one.storage && one.call.duration >= limit && !(only_new && one.announced))
            .collect();
        hangs.sort_by_key(|hang| hang.call.start);
        hangs.into_iter().map(Unfinished::announce).collect()
    }
}

impl Unfinished {
    fn announce(&mut self) -> Alert {
        self.announced = true;
        self.call.as_hang(true)
    }
}
