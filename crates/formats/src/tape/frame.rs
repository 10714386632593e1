//! Frames: finding them, checking them, and getting past those that are damaged.

use super::column::Plain;
use super::wire::Malformed;
use iotape_model::Nanos;
use std::io::{self, Read, Write};

const MARK: &[u8; 4] = b"\xf0IoT";
const HEAD: usize = 52;
/// The most bytes that a frame may hold, stored or plain.
const MOST_BYTES: usize = 32 << 20;
const LEVEL: i32 = 3;

pub const HEADER: u32 = 1;
pub const CHUNK: u32 = 2;
pub const END: u32 = 3;

pub const CUT: Malformed = Malformed("the file ends inside it");

/// What a frame says about itself.
#[derive(Clone, Copy, Debug, Default)]
pub struct Label {
    pub kind: u32,
    pub events: u32,
    pub events_before: u64,
    pub earliest: Nanos,
    pub latest: Nanos,
}

/// A whole frame, ready to write.
pub fn encode(
    label: Label,
    plain: &Plain,
    zstd: &mut zstd::zstd_safe::CCtx<'static>,
) -> io::Result<Vec<u8>> {
    if plain.bytes.len() > MOST_BYTES / 2 {
        return Err(io::Error::other("an event or the header is too large for a tape"));
    }
    let mut encoder = zstd::Encoder::with_context(vec![0; HEAD], zstd);
    encoder.set_parameter(zstd::zstd_safe::CParameter::CompressionLevel(LEVEL))?;
    encoder.set_pledged_src_size(Some(plain.bytes.len() as u64))?;
    let mut done = 0;
    for &end in &plain.breaks {
        encoder.write_all(&plain.bytes[done..end])?;
        encoder.flush()?;
        done = end;
    }
    encoder.write_all(&plain.bytes[done..])?;
    let mut frame = encoder.finish()?;

    let (mut head, stored) = (MARK.to_vec(), &frame[HEAD..]);
    for word in [label.kind, stored.len() as u32, plain.bytes.len() as u32, label.events] {
        head.extend(word.to_le_bytes());
    }
    for long in [label.events_before, label.earliest.0, label.latest.0] {
        head.extend(long.to_le_bytes());
    }
    head.extend(crc32fast::hash(stored).to_le_bytes());
    head.extend(crc32fast::hash(&head).to_le_bytes());
    frame[..HEAD].copy_from_slice(&head);
    Ok(frame)
}

/// A frame that was found.
pub struct Frame<'a> {
    pub label: Label,
    pub offset: u64,
    pub content: Result<&'a [u8], Malformed>,
}

/// Reads frames in turn.
pub struct Frames<R> {
    reader: R,
    offset: u64,
    /// The first run of bytes that belonged to no frame since this was last taken: offset, length.
    pub stray: Option<(u64, u64)>,
    /// Whether the input ended inside a frame.
    pub cut: bool,
    stored: Vec<u8>,
    plain: Vec<u8>,
}

impl<R: Read> Frames<R> {
    pub fn new(reader: R, offset: u64) -> Frames<R> {
        Frames { reader, offset, stray: None, cut: false, stored: Vec::new(), plain: Vec::new() }
    }

    /// The next frame whose head is intact.
    pub fn next(&mut self) -> io::Result<Option<Frame<'_>>> {
        let Some(head) = self.find_head()? else { return Ok(None) };
        let word = |at: usize| u32::from_le_bytes(std::array::from_fn(|byte| head[at + byte]));
        let long = |at: usize| u64::from(word(at)) | u64::from(word(at + 4)) << 32;
        let label = Label {
            kind: word(4),
            events: word(16),
            events_before: long(20),
            earliest: Nanos(long(28)),
            latest: Nanos(long(36)),
        };
        let offset = self.offset - HEAD as u64;
        let (stored, plain) = (word(8) as usize, word(12) as usize);
        self.stored.clear();
        let content = if stored.max(plain) > MOST_BYTES {
            Err(Malformed("it is over the limit of 32 MiB"))
        } else if !self.fill(stored)? {
            self.cut = true;
            Err(CUT)
        } else if crc32fast::hash(&self.stored) != word(44) {
            Err(Malformed("its checksum is wrong"))
        } else {
            self.decompress(plain)
        };
        Ok(Some(Frame { label, offset, content }))
    }

    /// Whether anything is left to read.
    pub fn has_more(&mut self) -> io::Result<bool> {
        self.stored.clear();
        self.fill(1)
    }

    fn decompress(&mut self, length: usize) -> Result<&[u8], Malformed> {
        self.plain.resize(length, 0);
        match zstd::bulk::decompress_to_buffer(&self.stored, &mut self.plain) {
            Ok(written) if written == length => Ok(&self.plain),
            _ => Err(Malformed("it does not decompress")),
        }
    }

    fn find_head(&mut self) -> io::Result<Option<[u8; HEAD]>> {
        self.stored.clear();
        while self.fill(HEAD)? {
            let (head, checksum) = self.stored.split_at(HEAD - 4);
            if head.starts_with(MARK) && crc32fast::hash(head).to_le_bytes() == checksum {
                return Ok(self.stored.first_chunk().copied());
            }
            let skipped = 1 + memchr::memchr(MARK[0], &self.stored[1..]).unwrap_or(HEAD - 1);
            self.stray.get_or_insert((self.offset - HEAD as u64, 0)).1 += skipped as u64;
            self.stored.drain(..skipped);
        }
        self.cut |= !self.stored.is_empty();
        Ok(None)
    }

    /// Reads until `stored` has `length` bytes; false if the input ends first.
    fn fill(&mut self, length: usize) -> io::Result<bool> {
        let had = self.stored.len();
        let result = self.reader.by_ref().take((length - had) as u64).read_to_end(&mut self.stored);
        self.offset += (self.stored.len() - had) as u64;
        match result {
            Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => Err(error),
            _ => Ok(self.stored.len() == length),
        }
    }
}
