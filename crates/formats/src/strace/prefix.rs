//! Takes off what a mail, a log collector, a job launcher or grep has put before each line.
//!
//! A prefix is whatever stands before the first place at which a line reads as one of strace's.

use super::batch::Body;
use super::line::{Ending, Naming};
use super::survey::{is_call, is_telltale};

/// How far into a line strace's own text is looked for.
pub const LONGEST_PREFIX: usize = 512;
/// How many lines with calls decide whether a text has prefixes.
const SAMPLE: usize = 200;

/// Whether most of the calls at the start of `text` stand behind a prefix.
pub(super) fn is_used(text: &[u8]) -> bool {
    let lines = text.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii_end);
    let has_prefix = |line: &[u8]| match is_call(line) {
        true => Some(false),
        false => start(line).is_some_and(|at| is_call(&line[at..])).then_some(true),
    };
    let (mut prefixed, mut all) = (0, 0);
    for has_prefix in lines.filter_map(has_prefix).take(SAMPLE) {
        (prefixed, all) = (prefixed + usize::from(has_prefix), all + 1);
    }
    2 * prefixed > all
}

/// Takes the prefixes off the lines of `text`.
pub(super) fn remove(text: &mut Vec<u8>) {
    let (mut plain, mut latest) = (Vec::with_capacity(text.len()), &[][..]);
    for line in text.split_inclusive(|&byte| byte == b'\n') {
        let Some(at) = start(line) else {
            // The rest of a call that was wrapped has the same prefix as its start.
            plain.extend_from_slice(line.strip_prefix(latest).unwrap_or(line));
            continue;
        };
        latest = &line[..at];
        if let Some(tid) = thread_in_file_name(latest)
            && Body::parse(&line[at..]).0.naming == Naming::None
        {
            plain.extend_from_slice(tid);
            plain.push(b' ');
        }
        plain.extend_from_slice(&line[at..]);
    }
    *text = plain;
}

/// Where strace's own text starts in `line`.
fn start(line: &[u8]) -> Option<usize> {
    // A call of an unknown name, with no id or time, counts only if nothing surer follows it.
    let mut doubtful = None;
    for at in 0..line.len().min(LONGEST_PREFIX) {
        if line[at] == b'"' && doubtful.is_some() {
            break;
        }
        if !could_start(line, at) {
            continue;
        }
        let text = line[at..].trim_ascii_end();
        match Body::parse(text) {
            (leader, Body::Call(name, _)) if is_telltale(name) || !leader.is_empty() => {
                return Some(at);
            }
            (_, Body::Call(_, rest)) if Ending::find(rest).is_some() => {
                doubtful = doubtful.or(Some(at))
            }
            (_, Body::Resumed(..) | Body::End(_)) => return Some(at),
            (_, Body::Signal) if text.ends_with(b" ---") => return Some(at),
            _ => {}
        }
    }
    doubtful
}

/// Whether `at` is the start of a word, and not the middle of a number, a date or a time.
fn could_start(line: &[u8], at: usize) -> bool {
    match (&line[..at], line[at]) {
        (_, b' ' | b'\t') | ([.., b'0'..=b'9', b'.' | b'-' | b','], _) => false,
        ([.., b'0'..=b'9', b':', b'0'..=b'9', b'0'..=b'9', b':'], b'0'..=b'9')
            if !is_time(&line[at..]) =>
        {
            false
        }
        ([.., before], first) if before.is_ascii_alphanumeric() || *before == b'_' => {
            first == b'[' && line[at..].starts_with(b"[pid ")
        }
        (_, b'[') => line[at..].starts_with(b"[pid "),
        _ => true,
    }
}

fn is_time(text: &[u8]) -> bool {
    let digits = text.iter().take_while(|byte| byte.is_ascii_digit()).count();
    digits > 2 || text.get(digits) == Some(&b':')
}

/// The id in grep's `NAME.ID:`, which is all that names the thread in the files of `strace -ff`.
fn thread_in_file_name(prefix: &[u8]) -> Option<&[u8]> {
    let name =
        prefix.split(|&byte| byte == b':').next().filter(|name| name.len() < prefix.len())?;
    let id = &name[memchr::memrchr(b'.', name)? + 1..];
    let is_id = (1..8).contains(&id.len()) && id[0] != b'0' && id.iter().all(u8::is_ascii_digit);
    (is_id && !name.contains(&b' ')).then_some(id)
}
