//! Text as people save it, cut into blocks of whole lines.
//!
//! A byte-order mark is dropped, UTF-16 becomes UTF-8, and where lines end in a bare
//! carriage return those become line feeds. A carriage return before a line feed stays.

use crate::{Error, Input, Place};
use iotape_model::encoding;
use std::io::{self, Read};

/// The longest line that a text format may have, in bytes.
pub const LINE_LIMIT: usize = 8 << 20;

/// What comes after a block.
#[derive(Debug, Default)]
pub(crate) enum Next {
    #[default]
    More,
    End,
    /// Compressed data stops short.
    Cut,
    LongLine,
    Failure(io::Error),
}

impl Next {
    /// The error that stops reading at `line`, if this is one.
    pub fn error(self, name: &str, line: u64) -> Option<Error> {
        match self {
            Next::More | Next::End | Next::Cut => None,
            Next::Failure(cause) => Some(Error::io(name, cause)),
            Next::LongLine => {
                let problem = format!(
                    "the line is longer than the limit of {} MiB; if strace wrote it, record with a smaller -s",
                    LINE_LIMIT >> 20
                );
                Some(Error::invalid(name, Place::Line(line), problem))
            }
        }
    }
}

/// The start of a file as UTF-8 with line feeds, for telling its format.
pub(crate) fn decode_head(head: &[u8]) -> Vec<u8> {
    encoding::decode(head)
}

/// Cuts a stream into blocks.
pub(crate) struct Blocks {
    reader: Box<dyn Read + Send>,
    bare_returns: bool,
    size: usize,
    /// The start of the next block's first line.
    carry: Vec<u8>,
}

impl Blocks {
    /// Blocks of about `size` bytes.
    pub fn new(mut input: Input, size: usize) -> Result<Blocks, Error> {
        let head = input.head(16 << 10)?;
        let bare_returns = head.contains(&b'\r') && !head.contains(&b'\n');
        let reader = Box::new(encoding::decoded(input.reader));
        Ok(Blocks { reader, bare_returns, size, carry: Vec::new() })
    }

    /// Replaces `block` with the next lines. Only the last block can lack a final line feed.
    pub fn fill(&mut self, block: &mut Vec<u8>) -> Next {
        block.clear();
        block.shrink_to(2 * self.size);
        block.append(&mut self.carry);
        loop {
            let old = block.len();
            let read = self.read(block);
            let first_end = memchr::memchr(b'\n', &block[old..]).map(|at| old + at);
            if first_end.unwrap_or(block.len()) > LINE_LIMIT {
                block.clear();
                return Next::LongLine;
            }
            match read {
                Ok(bytes) if bytes < self.size => return Next::End,
                Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => return Next::Cut,
                Err(cause) => return Next::Failure(cause),
                Ok(_) => {}
            }
            if let Some(last) = memchr::memrchr(b'\n', &block[old..]) {
                self.carry.extend_from_slice(&block[old + last + 1..]);
                block.truncate(old + last + 1);
                return Next::More;
            }
        }
    }

    fn read(&mut self, block: &mut Vec<u8>) -> io::Result<usize> {
        let old = block.len();
        block.reserve(self.size + 32);
        let read = self.reader.by_ref().take(self.size as u64).read_to_end(block);
        if self.bare_returns {
            block[old..].iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
        }
        read
    }
}

/// Reads a text line by line.
pub(crate) struct LineReader {
    pub name: String,
    /// The number of the latest line.
    pub number: u64,
    /// Once the end is reached: whether compressed data stopped short.
    pub is_cut_off: bool,
    blocks: Blocks,
    block: Vec<u8>,
    /// Where the next line starts in `block`.
    start: usize,
    after_block: Next,
}

impl LineReader {
    pub fn new(input: Input) -> Result<LineReader, Error> {
        let (number, is_cut_off, block, start, after_block) = Default::default();
        let (name, blocks) = (input.name.clone(), Blocks::new(input, 64 << 10)?);
        Ok(LineReader { name, number, is_cut_off, blocks, block, start, after_block })
    }

    /// The next line, with its line feed if it has one.
    #[inline]
    pub fn next(&mut self) -> Result<Option<&[u8]>, Error> {
        self.number += 1;
        while self.start == self.block.len() {
            match std::mem::replace(&mut self.after_block, Next::End) {
                Next::More => self.after_block = self.blocks.fill(&mut self.block),
                last => {
                    self.is_cut_off |= matches!(last, Next::Cut);
                    return last.error(&self.name, self.number).map_or(Ok(None), Err);
                }
            }
            self.start = 0;
        }
        let rest = &self.block[self.start..];
        let length = memchr::memchr(b'\n', rest).map_or(rest.len(), |end| end + 1);
        self.start += length;
        Ok(Some(&rest[..length]))
    }
}
