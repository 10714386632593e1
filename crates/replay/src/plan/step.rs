//! One step of a plan, and its form on disk: a head word, then only the fields that are not zero.

use iotape_model::{Errno, Nanos, Outcome, Sys};

/// A point in one lane's progress: a number of steps done, or a signal given.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Mark(pub u64);

impl Mark {
    /// The largest value.
    pub const END: u64 = (1 << 48) - 1;
    /// How many lanes a mark can name.
    pub const LANES: usize = 30_000;

    /// `lane` has done this many steps. Every lane has done none, so the default is always reached.
    #[inline]
    pub fn step(lane: usize, steps: u64) -> Mark {
        Mark((lane as u64) << 49 | steps.min(Self::END))
    }

    /// `lane` has given a signal of at least this value.
    pub fn signal(lane: usize, value: u64) -> Mark {
        Mark(Mark::step(lane, value).0 | 1 << 48)
    }

    /// The signal that `lane` gives at a recorded time.
    pub fn signal_at(lane: usize, time: Nanos) -> Mark {
        Mark::signal(lane, time.0 / 16 + 1)
    }

    #[inline]
    pub fn lane(self) -> usize {
        (self.0 >> 49) as usize
    }

    #[inline]
    pub fn is_signal(self) -> bool {
        self.0 & 1 << 48 != 0
    }

    #[inline]
    pub fn value(self) -> u64 {
        self.0 & Self::END
    }

    /// The lane and kind: two marks of one track are reached in the order of their values.
    #[inline]
    pub fn track(self) -> u16 {
        (self.0 >> 48) as u16
    }
}

macro_rules! ops {
    ($($(#[$doc:meta])* $op:ident,)*) => {
        /// What a step does.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Op {
            $($(#[$doc])* $op,)*
        }

        const OPS: &[Op] = &[$(Op::$op),*];
    };
}

ops! {
    /// Only takes its time and waits for its marks.
    Wait,
    /// Sleeps for `count` nanoseconds, as one of the run of timeouts numbered `other`, and as
    /// number `mode` in the run of polls numbered `offset`. If `TIMED`, it stands for a change of
    /// attributes that took `count` and is not made.
    Sleep,
    /// Gives the signal `count`. It is not numbered among the lane's steps.
    Signal,
    /// Reads `count` bytes of `slot`, into `mode` buffers.
    Read,
    /// Writes `count` bytes to `slot`, from `mode` buffers.
    Write,
    /// The call `sys` on the descriptor in `slot`.
    OnFile,
    /// The call `sys` on the path of the first text, or on `slot` if that is empty.
    OnPath,
    /// Opens the first text into the slot `other`.
    Open,
    /// Opens the file in `slot` once more, into the slot `other`.
    Reopen,
    /// Closes a descriptor of `slot` that is not its last.
    CloseCopy,
    /// Closes `slot`, and frees it.
    Close,
    /// The call `sys` on the mapping in `slot`; `mmap` maps `slot` into `other`.
    OnMapping,
    /// Touches the page at `offset` of the mapping in `slot`; a write if `mode` is 1.
    Touch,
    /// Makes the file numbered `other` at the first text, as something untraced did.
    Arrive,
    /// Removes the first text, as something untraced did.
    Vanish,
    /// Sets the first text's size to `count`, as something untraced did.
    Resize,
    /// Makes a ring of `count` entries in `slot`; an io_uring with `flags` if `mode` is 1.
    SetUp,
    /// Adds the request `command`, the call `sys` on `slot`, to the batch of the ring in `other`.
    Queue,
    /// Notes that the request `command` of the ring in `other` had completed by now.
    Expect,
    /// Submits the batch of the ring in `other`. With `mode` 1 it waits for as many completions as
    /// are expected, less `count`, and for those of `slot`; without a call if `flags` is 1. With
    /// `command` 1 it has the kernel post completions even if it waits for none.
    Enter,
    /// Waits for all requests of the ring in `slot`, and frees it.
    TearDown,
}

/// The bits of [`Step::traits`].
pub mod traits {
    /// It stands for a call of the trace: it is counted, and its outcome is checked.
    pub const COUNTED: u8 = 1;
    /// The value that it returns is checked too.
    pub const EXACT: u8 = 2;
    /// It raced with another call, so any outcome is right.
    pub const LENIENT: u8 = 4;
    /// Its time is the storage's. Without this bit it is spent out of the thread's own time.
    pub const TIMED: u8 = 8;
    /// It has an offset of its own, and does not use the file's position.
    pub const POSITIONED: u8 = 16;
    /// It goes through an io_uring.
    pub const VIA_RING: u8 = 32;
    /// Later steps depend on this very request, not just on a free place in the queue.
    pub const AWAITED: u8 = 64;
    /// As `POSITIONED`, for the target of a copy.
    pub const POSITIONED2: u8 = 128;
}

/// The [`Step::expect`] of a call that failed with an error that the trace does not name.
pub const ANY_ERROR: i64 = -4096;

macro_rules! step {
    ($($(#[$doc:meta])* $field:ident: $bit:literal,)*) => {
        /// One thing that a lane does. [`Op`] says what the fields mean.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct Step {
            pub op: Op,
            pub sys: Sys,
            pub traits: u8,
            /// An open file, mapping or ring; 0 is none.
            pub slot: u32,
            $($(#[$doc])* pub $field: i64,)*
        }

        impl Step {
            #[inline]
            pub fn new(op: Op, sys: Sys) -> Step {
                Step { op, sys, traits: 0, slot: 0, $($field: 0,)* }
            }

            #[inline(always)]
            fn pack(&self, words: &mut Vec<u64>) -> u64 {
                let mut present = 0;
                $(if self.$field != 0 {
                    present |= 1 << $bit;
                    words.push(self.$field as u64);
                })*
                present
            }

            #[inline]
            fn unpack(&mut self, present: u64, words: &[u64], at: &mut usize) {
                $(if present & 1 << $bit != 0 {
                    self.$field = words[*at] as i64;
                    *at += 1;
                })*
            }
        }
    };
}

step! {
    /// In `diff` timing the thread's own time before it; in `exact` its start, plus one.
    time: 0,
    /// The calls that were skipped in that own time. In a log, the step's duration.
    skipped: 1,
    offset: 2,
    count: 3,
    /// The recorded result, as the kernel gives it. In a log, the replayed one.
    expect: 4,
    flags: 5,
    mode: 6,
    command: 7,
    /// A second slot, or a number.
    other: 8,
    offset2: 9,
    /// Where in the first text the part starts that is relative to `slot` or the working folder.
    relative: 10,
    /// The same for the second text and `other`.
    relative2: 11,
}

const HAS_TAIL: u64 = 1 << 15;

/// The longest text of a step.
pub const LONGEST_TEXT: usize = u16::MAX as usize - 1;
/// The highest slot.
pub const LAST_SLOT: u32 = (1 << 24) - 1;

/// A step as it is read, with what it waits for and its texts, each of which ends in a zero byte.
pub struct Loaded<'a> {
    pub step: Step,
    pub after: &'a [u64],
    pub texts: [&'a [u8]; 2],
}

impl Step {
    #[inline]
    pub fn has(&self, bits: u8) -> bool {
        self.traits & bits != 0
    }

    /// Sets what the call is expected to return.
    #[inline]
    pub fn expect(&mut self, outcome: Outcome) {
        self.expect = match outcome {
            Outcome::Returned(value) => value.max(0),
            Outcome::Failed(Some(Errno(number))) => -i64::from(number),
            Outcome::Failed(None) | Outcome::Unknown => ANY_ERROR,
        };
    }

    /// Whether `result`, as the kernel gives it, agrees with the recording.
    #[inline]
    pub fn accepts(&self, result: i64) -> bool {
        result == self.expect
            || self.has(traits::LENIENT)
            || if result < 0 {
                self.expect == ANY_ERROR
            } else {
                self.expect >= 0 && !self.has(traits::EXACT)
            }
    }

    /// Appends the step to `words`.
    #[inline(always)]
    pub fn encode(mut self, after: &[Mark], texts: [&[u8]; 2], words: &mut Vec<u64>) {
        let head = words.len();
        words.push(0);
        // Most calls move all that they ask for, and then this takes no room.
        self.expect ^= self.count;
        let mut present = self.pack(words);
        if !after.is_empty() || !texts[0].is_empty() || !texts[1].is_empty() {
            present |= HAS_TAIL;
            encode_tail(after, texts, words);
        }
        words[head] = self.op as u64
            | (self.sys as u64) << 8
            | u64::from(self.traits) << 16
            | present << 24
            | u64::from(self.slot) << 40;
    }

    /// Reads the step at `at`, and moves `at` past it.
    #[inline]
    pub fn decode<'a>(words: &'a [u64], at: &mut usize) -> Loaded<'a> {
        let head = words[*at];
        *at += 1;
        let mut step = Step::new(OPS[head as u8 as usize], Sys::ALL[(head >> 8) as u8 as usize]);
        (step.traits, step.slot) = ((head >> 16) as u8, (head >> 40) as u32);
        step.unpack(head >> 24, words, at);
        step.expect ^= step.count;
        let mut loaded = Loaded { step, after: &[], texts: [b"\0"; 2] };
        if head >> 24 & HAS_TAIL != 0 {
            let sizes = words[*at];
            *at += 1;
            let mut take = |count: usize| {
                *at += count;
                &words[*at - count..*at]
            };
            loaded.after = take((sizes >> 32) as usize);
            for (text, length) in loaded.texts.iter_mut().zip([sizes as u16, (sizes >> 16) as u16])
            {
                if length > 0 {
                    let length = usize::from(length) + 1;
                    *text = &bytemuck::cast_slice(take(length.div_ceil(8)))[..length];
                }
            }
        }
        loaded
    }

    /// The own time of the encoded step that starts `words`, if it has any.
    pub fn encoded_time(words: &mut [u64]) -> Option<&mut u64> {
        (words[0] >> 24 & 1 != 0).then(|| &mut words[1])
    }
}

fn encode_tail(after: &[Mark], texts: [&[u8]; 2], words: &mut Vec<u64>) {
    let texts = texts.map(|text| &text[..text.len().min(LONGEST_TEXT)]);
    words.push((after.len() as u64) << 32 | (texts[1].len() as u64) << 16 | texts[0].len() as u64);
    words.extend(after.iter().map(|mark| mark.0));
    for text in texts.into_iter().filter(|text| !text.is_empty()) {
        let start = words.len();
        words.resize(start + (text.len() + 1).div_ceil(8), 0);
        bytemuck::cast_slice_mut(&mut words[start..])[..text.len()].copy_from_slice(text);
    }
}

const _: () = assert!(Sys::ALL.len() <= 256, "a step's head has one byte for the call");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steps_read_back_as_they_were_written() {
        let mut random = fastrand::Rng::with_seed(7);
        let (mut words, mut written) = (Vec::new(), Vec::new());
        for _ in 0..2000 {
            let mut step =
                Step::new(OPS[random.usize(..OPS.len())], Sys::ALL[random.usize(..Sys::ALL.len())]);
            (step.traits, step.slot) = (random.u8(..), random.u32(..=LAST_SLOT));
            let Step { time, count, expect, other, relative2, .. } = &mut step;
            for field in [time, count, expect, other, relative2] {
                *field = random.i64(..) * random.i64(0..2);
            }
            let after: Vec<Mark> = (0..random.u8(..3)).map(|_| Mark(random.u64(..))).collect();
            let texts = [(); 2].map(|()| vec![random.u8(1..); random.usize(..18)]);
            step.encode(&after, [&texts[0], &texts[1]], &mut words);
            written.push((step, after, texts));
        }
        let mut at = 0;
        for (step, after, texts) in written {
            let loaded = Step::decode(&words, &mut at);
            assert_eq!(loaded.step, step);
            assert!(loaded.after.iter().copied().map(Mark).eq(after));
            assert_eq!(loaded.texts.map(Vec::from), texts.map(|text| [text, vec![0]].concat()));
        }
        assert_eq!(at, words.len());
    }

    #[test]
    fn only_a_data_call_must_return_the_same_value() {
        let call = Step { expect: 5, ..Step::new(Op::Open, Sys::Open) };
        assert!(call.accepts(9) && !call.accepts(-2));
        assert!(!Step { traits: traits::EXACT, ..call }.accepts(4));
        let failed = Step { expect: -2, ..call };
        assert!(failed.accepts(-2) && !failed.accepts(-13) && !failed.accepts(0));
        let unnamed = Step { expect: ANY_ERROR, ..call };
        assert!(unnamed.accepts(-13) && !unnamed.accepts(0));
    }
}
