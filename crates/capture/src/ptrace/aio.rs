//! Linux AIO: the requests that `io_submit` offers, and the results that `io_getevents` reaps.

use super::decode::Entered;
use super::memory::{Memory, number, signed};
use iotape_model::{Call, Completion, Field, Outcome, Sys};

/// More than one context can hold under the kernel's default limit.
const MOST: u64 = 1 << 17;

/// The requests of one `io_submit`. They are read at its entry, because a request's memory may be
/// reused as soon as another thread has reaped it.
#[derive(Default)]
pub(super) struct Requests {
    /// `None` for one that has been taken.
    offered: Vec<Option<Call>>,
}

impl Requests {
    pub(super) fn read(memory: &Memory, ring: i64, array: u64, count: u64) -> Requests {
        let word = memory.word();
        let pointer = |index| memory.number(array.checked_add(index * word as u64)?, word);
        let block = |index| pointer(index).and_then(|at| Some((at, memory.array::<64>(at)?)));
        let blocks = (0..count.min(MOST)).map_while(block);
        let request = |(at, block): (u64, [u8; 64])| {
            let call = request(memory, &block).with(Field::Ring, ring);
            Some(call.with(Field::Request, at as i64).with(Field::RequestFlags, 0))
        };
        Requests { offered: blocks.map(request).collect() }
    }

    /// The place of a request that has not been taken.
    pub(super) fn position(&self, ring: i64, request: i64) -> Option<usize> {
        let key = |call: &Call| call.get(Field::Ring).zip(call.get(Field::Request));
        self.offered.iter().position(|call| call.as_ref().and_then(key) == Some((ring, request)))
    }

    /// Takes what is left of the first `count` requests.
    pub(super) fn take_accepted(&mut self, count: usize) -> impl Iterator<Item = Call> {
        self.offered.iter_mut().take(count).filter_map(Option::take)
    }
}

/// A `struct iocb`, as the call that would do the same.
fn request(memory: &Memory, block: &[u8; 64]) -> Call {
    let (buffer, length) = (number(block, 24, 8), number(block, 32, 8));
    let (flags, fd) = (number(block, 12, 4) as i64, signed(number(block, 20, 4), 4));
    let sys = match number(block, 16, 2) {
        0 => Sys::Pread64,
        1 => Sys::Pwrite64,
        2 => return Call::new(Sys::Fsync).with(Field::Fd, fd),
        3 => return Call::new(Sys::Fdatasync).with(Field::Fd, fd),
        7 => Sys::Preadv,
        8 => Sys::Pwritev,
        _ => return Call::new(Sys::Poll).with(Field::Fd, fd),
    };
    let mut call = Call::new(sys).with(Field::Fd, fd);
    call.set(Field::Offset, number(block, 40, 8) as i64);
    if flags != 0 {
        call.set(Field::Flags, flags);
    }
    let mut count = Some(length as i64);
    if matches!(sys, Sys::Preadv | Sys::Pwritev) {
        call.set(Field::Vectors, length as i64);
        count = memory.vector_length(buffer, length);
    }
    count.into_iter().fold(call, |call, count| call.with(Field::Count, count))
}

/// The `count` results that a call has reaped.
pub(super) fn completions(entered: &Entered, count: usize) -> Vec<Completion> {
    const EVENT: usize = 32;
    let ring = entered.call.get(Field::Ring).unwrap_or(0);
    let events = entered.memory.bytes(entered.registers[3], count.saturating_mul(EVENT));
    let completion = |event: &[u8]| Completion {
        ring,
        request: number(event, 8, 8) as i64,
        outcome: Outcome::from_kernel(number(event, 16, 8) as i64),
    };
    events.unwrap_or_default().chunks_exact(EVENT).map(completion).collect()
}
