//! Finds a call's own text where the program's output ran into it.
//!
//! strace prints a call's inputs, lets it run, and prints the rest. Whatever else is written to
//! the same stream meanwhile lands between the two, with nothing to mark it off.

use super::arguments::Arguments;
use super::line::Ending;
use iotape_model::{Outcome, Sys};
use memchr::memmem;

/// How many bytes may be parsed in each search.
const BUDGET: usize = 1 << 19;
/// How much of a call's start can be strace's own.
const LONGEST_HEAD: usize = 4096;

/// Reads the call that has `head` after its parenthesis and ends with `tail`.
pub(super) fn read(
    arguments: &mut Arguments,
    (sys, name): (Sys, &[u8]),
    head: &[u8],
    tail: &[u8],
) -> Option<(Outcome, Option<u64>)> {
    let whole = [head, tail].concat();
    let close = head.len() + Ending::find(tail)?.0;
    let longest = head.len().min(LONGEST_HEAD);
    // Usually the output follows the last input: try each shorter head, with and without the
    // start of the tail.
    let cuts = [head.len()].into_iter().chain((0..longest).rev());
    let after_inputs = cuts.flat_map(|cut| [(cut, head.len()), (cut, close)]);
    // Or it comes between a comma and a buffer that the call filled.
    let commas = memmem::find_iter(&whole[..longest], b", ").map(|at| at + 2).take(4);
    let before_outputs = commas.flat_map(|cut| {
        let opens = (cut..close)
            .rev()
            .filter(|&at| matches!(whole[at..], [b'"' | b'[' | b'{', ..] | [b'0', b'x', ..]));
        opens.take(16).map(move |resume| (cut, resume))
    });
    let tries = BUDGET / (longest + tail.len() + 16) + 2;
    let mut text = Vec::new();
    after_inputs.take(tries).chain(before_outputs).find_map(|(cut, resume)| {
        text.clear();
        text.extend_from_slice(&whole[..cut]);
        text.extend_from_slice(&whole[resume..]);
        arguments.read(sys, name, &text).map(|ending| (ending.outcome, ending.duration))
    })
}
