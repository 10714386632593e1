//! Holds replies back until they are due, so that the one serving thread never sleeps.

use super::Delays;
use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::{Duration, Instant};

type Reply = Box<dyn FnOnce() + Send>;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Read,
    Write,
    Sync,
}

#[derive(Default)]
struct State {
    delays: Delays,
    writes: u64,
    serial: u64,
    due: BTreeMap<(Instant, u64), Reply>,
    hanging: Vec<Reply>,
    stopped: bool,
}

#[derive(Default)]
pub(super) struct Timer {
    state: Mutex<State>,
    changed: Condvar,
}

impl Timer {
    pub(super) fn start(delays: Delays) -> Arc<Timer> {
        let timer = Arc::new(Timer::default());
        timer.set(delays);
        let running = timer.clone();
        std::thread::spawn(move || running.run());
        timer
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("the timer's state")
    }

    pub(super) fn set(&self, delays: Delays) {
        let mut state = self.state();
        (state.delays, state.writes) = (delays, 0);
        state.hanging.drain(..).for_each(|reply| reply());
    }

    pub(super) fn stop(&self) {
        self.set(Delays::default());
        self.state().stopped = true;
        self.changed.notify_one();
    }

    /// Sends `reply` once a request of this kind that came at `came` has taken its time.
    pub(super) fn delay(&self, kind: Kind, came: Instant, reply: impl FnOnce() + Send + 'static) {
        let mut state = self.state();
        let Delays { read, write, sync, every_nth_write, hang } = state.delays;
        state.writes += u64::from(kind == Kind::Write);
        let delay = match (kind, every_nth_write) {
            (Kind::Read, _) => read,
            (Kind::Sync, _) => sync,
            (Kind::Write, Some((n, more))) if state.writes.is_multiple_of(n) => write + more,
            (Kind::Write, _) => write,
        };
        if hang && kind != Kind::Read {
            state.hanging.push(Box::new(reply));
        } else if delay.is_zero() {
            reply();
        } else {
            state.serial += 1;
            let key = (came + delay, state.serial);
            state.due.insert(key, Box::new(reply));
            self.changed.notify_one();
        }
    }

    fn run(&self) {
        // The usual slack would add 50 µs to each delay.
        let _ = rustix::thread::set_current_timer_slack(Some(NonZeroU64::MIN));
        let mut state = self.state();
        while !(state.stopped && state.due.is_empty()) {
            let left = state.due.first_key_value().map_or(Duration::from_secs(60), |(key, _)| {
                key.0.saturating_duration_since(Instant::now())
            });
            if !left.is_zero() && !state.stopped {
                state = self.changed.wait_timeout(state, left).expect("the timer's state").0;
            } else if let Some((_, reply)) = state.due.pop_first() {
                drop(state);
                reply();
                state = self.state();
            }
        }
    }
}
