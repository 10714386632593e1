//! Tells what a thread slept on, from the call that a wait's object names.

use crate::Clue;
use iotape_model::{Action, Arch, Header, ProcessId, Sys};
use std::hash::BuildHasher;

/// The low bits of an object hold one more than the number of the call.
const CALL_BITS: u32 = 10;

/// The calls of the recorded machine, by those bits.
#[derive(Default)]
pub struct SleepCalls(Vec<Option<Sys>>);

impl SleepCalls {
    pub fn new(header: &Header) -> SleepCalls {
        let is_arm = header.architecture.as_ref().is_some_and(|name| **name == *b"aarch64");
        let arch = if is_arm { Arch::Aarch64 } else { Arch::X86_64 };
        let mut calls = vec![None; 1 << CALL_BITS];
        for &sys in Sys::ALL {
            let place = sys.number(arch).and_then(|number| calls.get_mut(usize::from(number) + 1));
            place.into_iter().for_each(|place| *place = Some(sys));
        }
        SleepCalls(calls)
    }

    /// The clue of an interruptible sleep.
    pub fn clue(&self, object: Option<u64>, process: ProcessId) -> Clue {
        use Sys::*;
        let Some(object) = object else { return Clue::Poll { object: None } };
        let Some(&Some(sys)) = self.0.get(object as usize % (1 << CALL_BITS)) else {
            return Clue::None;
        };
        // An address or a descriptor means something only within its process.
        let object = hash((object, process));
        match sys {
            Futex | FutexWait | FutexWaitv => Clue::Futex { object, release: None },
            EpollWait | EpollPwait | EpollPwait2 => Clue::Poll { object: Some(object) },
            Poll | Ppoll | Select | Pselect6 | Accept | Accept4 => Clue::Poll { object: None },
            _ if sys.action() == Action::Read => Clue::Poll { object: None },
            _ => Clue::None,
        }
    }
}

/// A hash that is the same in every run, so that a trace always gives the same graph.
pub fn hash(value: impl std::hash::Hash) -> u64 {
    foldhash::quality::FixedState::default().hash_one(value)
}
