//! The parts of a line, written without the formatting machinery, which would take most of the time.

use crate::block::put;
use iotape_formats::blktrace::{Record, action, category, extended};

/// All that a line can show.
pub struct Line<'a> {
    pub record: &'a Record,
    pub letters: &'static [u8],
    pub name: &'a [u8],
    /// With `-t`, the time since the request's step before.
    pub elapsed: Option<u64>,
    /// The time of day at time 0.
    pub wall_clock: u64,
}

/// An event's action; `None` for one that blkparse does not show.
#[inline]
pub fn letters(record: &Record) -> Option<&'static [u8]> {
    Some(match record.code {
        action::QUEUE => b"Q",
        action::GET_REQUEST => b"G",
        action::SLEEP_REQUEST => b"S",
        action::REQUEUE => b"R",
        action::ISSUE => b"D",
        action::COMPLETE => b"C",
        action::INSERT => b"I",
        _ if record.is(category::PASSTHROUGH) => return None,
        action::BACK_MERGE => b"M",
        action::FRONT_MERGE => b"F",
        action::PLUG => b"P",
        action::UNPLUG => b"U",
        action::UNPLUG_TIMER => b"UT",
        action::SPLIT => b"X",
        action::BOUNCE => b"B",
        action::REMAP => b"A",
        _ => return None,
    })
}

/// Appends the RWBS field, padded.
#[inline]
pub fn direction(out: &mut Vec<u8>, record: &Record, width: isize) {
    let direction = match record.bytes {
        _ if record.is(category::DISCARD) => b'D',
        _ if record.is(category::WRITE) => b'W',
        0 => b'N',
        _ => b'R',
    };
    let named = (record.extended != 0)
        .then(|| extended::LETTERS.iter().find(|(_, bit)| record.extended & bit != 0));
    let direction =
        named.flatten().map_or(std::slice::from_ref(&direction), |(name, _)| name.as_bytes());
    let mut letters = [b'F'; 9];
    let mut length = usize::from(record.is(category::FLUSH));
    letters[length..length + direction.len()].copy_from_slice(direction);
    length += direction.len();
    for (letter, applies) in [
        (b'F', record.is(category::FUA)),
        (b'A', record.is(category::AHEAD)),
        (b'S', record.is(category::SYNC)),
        (b'M', record.is(category::META)),
    ] {
        letters[length] = letter;
        length += usize::from(applies);
    }
    text(out, &letters[..length], width);
}

/// Appends text, set flush right in `width`, or flush left if that is negative.
#[inline]
pub fn text(out: &mut Vec<u8>, text: &[u8], width: isize) {
    let padding = width.unsigned_abs().saturating_sub(text.len());
    if width > 0 {
        out.resize(out.len() + padding, b' ');
    }
    out.extend_from_slice(text);
    if width < 0 {
        out.resize(out.len() + padding, b' ');
    }
}

#[inline]
pub fn number(out: &mut Vec<u8>, number: impl itoa::Integer, width: isize) {
    text(out, itoa::Buffer::new().format(number).as_bytes(), width);
}

/// Appends the nanoseconds within a time's second, with zeros up to `width`.
#[inline]
pub fn nanoseconds(out: &mut Vec<u8>, time: u64, width: usize) {
    let mut digits = itoa::Buffer::new();
    let digits = digits.format((time % 1_000_000_000) as u32);
    out.resize(out.len() + width.saturating_sub(digits.len()), b'0');
    out.extend_from_slice(digits.as_bytes());
}

#[inline]
pub fn device(out: &mut Vec<u8>, device: u32) {
    number(out, device >> 20, 3);
    out.push(b',');
    number(out, device & 0xfffff, -3);
}

/// The bytes of a passed-through command, at the steps where blkparse shows them.
pub fn command(record: &Record) -> &[u8] {
    let is_shown = matches!(record.code, action::INSERT | action::ISSUE | action::COMPLETE);
    if is_shown && record.is(category::PASSTHROUGH) { &record.payload } else { &[] }
}

/// Appends bytes in hexadecimal, with `..` for the zeros at their end.
pub fn hexadecimal(out: &mut Vec<u8>, bytes: &[u8]) {
    let significant = bytes.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1);
    for (index, byte) in bytes.iter().take(significant + 1).enumerate() {
        put!(out, "{}{byte:02x}", if index > 0 { " " } else { "" });
    }
    if significant < bytes.len() {
        out.extend_from_slice(b" ..");
    }
}
