//! Times a node from just before its first system call to just after its last. The replayer's code
//! around them takes about as long as a cheap call, and is no part of the storage's time.

use crate::pace::now;
use iotape_model::Nanos;
use std::cell::Cell;

#[derive(Clone, Copy)]
enum State {
    Off,
    Armed,
    Timed(Nanos, Nanos),
}

thread_local! {
    static STATE: Cell<State> = const { Cell::new(State::Off) };
}

/// Starts to time this thread's calls.
#[inline]
pub fn arm() {
    STATE.set(State::Armed);
}

/// Stops, and gives their start and end if there were any.
#[inline]
pub fn take() -> Option<(Nanos, Nanos)> {
    match STATE.replace(State::Off) {
        State::Timed(start, end) => Some((start, end)),
        State::Off | State::Armed => None,
    }
}

/// Times `call` as one of them.
#[inline(always)]
pub fn around<T>(call: impl FnOnce() -> T) -> T {
    let start = match STATE.get() {
        State::Off => None,
        State::Armed => Some(now()),
        State::Timed(start, _) => Some(start),
    };
    let result = call();
    if let Some(start) = start {
        STATE.set(State::Timed(start, now()));
    }
    result
}
