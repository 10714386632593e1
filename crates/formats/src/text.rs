//! Text as people save it, cut into blocks of whole lines.
//!
//! A byte-order mark is dropped, UTF-16 and UTF-32 become UTF-8, and where lines end in a bare
//! carriage return those become line feeds. A carriage return before a line feed stays.

use crate::{Error, Input, Place};
use iotape_model::encoding::Encoding;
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
    iotape_model::encoding::decode(head)
}

/// Cuts a stream into blocks.
pub(crate) struct Blocks {
    reader: Box<dyn Read + Send>,
    encoding: Encoding,
    bare_returns: bool,
    size: usize,
    /// Bytes that are not yet a whole character.
    undecoded: Vec<u8>,
    /// The start of the next block's first line.
    carry: Vec<u8>,
}

impl Blocks {
    /// Blocks of about `size` bytes.
    pub fn new(mut input: Input, size: usize) -> Result<Blocks, Error> {
        let head = input.head(16 << 10)?;
        let (encoding, mark) = Encoding::detect(&head);
        input.reader.consume(mark);
        let bare_returns = head.contains(&b'\r') && !head.contains(&b'\n');
        let (undecoded, carry) = Default::default();
        Ok(Blocks { reader: input.reader, encoding, bare_returns, size, undecoded, carry })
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
        let mut part = self.reader.by_ref().take(self.size as u64);
        let read = if self.encoding == Encoding::Bytes {
            block.reserve(self.size + 32);
            part.read_to_end(block)
        } else {
            let read = part.read_to_end(&mut self.undecoded);
            let used = self.encoding.decode_into(&self.undecoded, block);
            self.undecoded.drain(..used);
            read
        };
        if self.bare_returns {
            block[old..].iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
        }
        read
    }
}
