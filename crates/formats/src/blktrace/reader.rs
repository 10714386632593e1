//! The records of one file, in the order in which they are stored.

use super::record::{FIXED, Record, VERSION, WIDE_VERSION, identify, length};
use crate::{Error, Input, Place};
use std::io::{ErrorKind, Read};

/// Room for the longest record and as much again.
const BUFFER: usize = 132 << 10;

/// Reads records.
pub struct RecordReader {
    input: Input,
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    /// The place in the file of `start`.
    offset: u64,
    cut_off: bool,
}

impl RecordReader {
    /// A reader at the start of `input`.
    pub fn new(input: Input) -> RecordReader {
        RecordReader { input, buffer: vec![0; BUFFER], start: 0, end: 0, offset: 0, cut_off: false }
    }

    /// Whether the input is a pipe or the like, which can keep its reader waiting.
    pub fn is_live(&self) -> bool {
        self.input.path.as_ref().is_none_or(|path| !path.is_file())
    }

    /// Once the end is reached: the complaint, if the file stops in the middle of a record.
    pub fn cut_off(&self) -> Option<Error> {
        let problem =
            "the file is cut off in the middle of an event; was the disk full, or a copy stopped?";
        self.cut_off.then(|| self.fault(problem))
    }

    /// The next record; `None` at the end.
    #[inline]
    pub fn read(&mut self) -> Result<Option<Record>, Error> {
        let mut record = Record::default();
        while !self.buffered(&mut record) {
            let rest = &self.buffer[self.start..self.end];
            match identify(rest) {
                Some((_, VERSION | WIDE_VERSION)) => {}
                None if rest.len() < 4 => {}
                other => return Err(self.junk(other)),
            }
            if !self.fill()? {
                return Ok(None);
            }
        }
        Ok(Some(record))
    }

    /// Writes the next record over `record`, if it is sound and can be had without waiting.
    #[inline]
    pub(super) fn buffered(&mut self, record: &mut Record) -> bool {
        let rest = &self.buffer[self.start..self.end];
        let (Some((big, VERSION)), Some(fixed)) = (identify(rest), rest.first_chunk::<FIXED>())
        else {
            return self.buffered_wide(record);
        };
        let length = length(fixed, big);
        let Some(payload) = rest.get(FIXED..length) else { return false };
        record.decode(fixed, payload, big);
        self.start += length;
        self.offset += length as u64;
        true
    }

    fn buffered_wide(&mut self, record: &mut Record) -> bool {
        let rest = &self.buffer[self.start..self.end];
        let Some((big, WIDE_VERSION)) = identify(rest) else { return false };
        let Some(length) = record.decode_wide(rest, big) else { return false };
        self.start += length;
        self.offset += length as u64;
        true
    }

    fn fill(&mut self) -> Result<bool, Error> {
        self.buffer.copy_within(self.start..self.end, 0);
        (self.start, self.end) = (0, self.end - self.start);
        loop {
            match self.input.reader.read(&mut self.buffer[self.end..]) {
                Ok(0) => self.cut_off |= self.end > 0,
                Ok(bytes) => {
                    self.end += bytes;
                    return Ok(true);
                }
                Err(cause) if cause.kind() == ErrorKind::Interrupted => continue,
                Err(cause) if cause.kind() == ErrorKind::UnexpectedEof => self.cut_off = true,
                Err(cause) => return Err(Error::io(&self.input.name, cause)),
            }
            return Ok(false);
        }
    }

    #[cold]
    fn junk(&self, found: Option<(bool, u32)>) -> Error {
        self.fault(&match (found, self.offset) {
            (Some((_, version)), _) => {
                format!("it has version {version} of blktrace's format, and iotape reads {VERSION} and {WIDE_VERSION}")
            }
            (None, 0) => "it is not a blktrace file; record one with `blktrace DEVICE`".into(),
            (None, offset) => format!(
                "the file is damaged: no event starts here; `head -c {offset}` keeps the sound part"
            ),
        })
    }

    fn fault(&self, problem: &str) -> Error {
        Error::invalid(&self.input.name, Place::Byte(self.offset), problem)
    }
}
