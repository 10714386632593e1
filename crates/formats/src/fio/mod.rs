//! fio's I/O log, versions 2 and 3: a line for each file that is added, opened or closed, and for
//! each request. Version 3 starts each line with a time in microseconds; version 2 has `wait`
//! lines, each with the milliseconds since the start.

mod reader;
mod writer;

pub use reader::open;
pub use writer::{Version, Writer};

use crate::text::decode_head;

/// How many lines of title may come before fio's own first line.
const TITLE_LINES: usize = 20;

/// Whether a file that starts so is of this format.
pub fn detect(head: &[u8]) -> bool {
    let text = decode_head(&head[..head.len().min(16 << 10)]);
    text.split(|&byte| byte == b'\n').take(TITLE_LINES).any(|line| version(line).is_some())
}

/// The version that `line` announces.
fn version(line: &[u8]) -> Option<&[u8]> {
    line.trim_ascii().strip_prefix(b"fio version ")?.strip_suffix(b" iolog")
}
