//! The bytes of a trace file: opened, decompressed, and counted as they are read.

use crate::{Error, Place};
use iotape_model::Bytes;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const BUFFER: usize = 128 << 10;

/// How much of a trace's files has been read.
#[derive(Debug, Default)]
pub struct Progress {
    done: AtomicU64,
    total: AtomicU64,
}

impl Progress {
    /// The bytes read and the bytes in all, if that is known.
    pub fn bytes(&self) -> Option<(u64, u64)> {
        let total = self.total.load(Relaxed);
        (total > 0).then(|| (self.done.load(Relaxed).min(total), total))
    }
}

struct Counted<R>(R, Arc<Progress>);

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let bytes = self.0.read(buffer)?;
        self.1.done.fetch_add(bytes as u64, Relaxed);
        Ok(bytes)
    }
}

/// An open trace file. Compressed data that is cut off gives `ErrorKind::UnexpectedEof`.
pub struct Input {
    /// The file's name for messages, escaped.
    pub name: String,
    /// Its path, unless it is a stream.
    pub path: Option<PathBuf>,
    /// Whether the user named a set, and not this member of it.
    pub(crate) stands_for_set: bool,
    /// Its content.
    pub reader: Box<dyn BufRead + Send>,
    /// Shared by the members of a set.
    pub progress: Arc<Progress>,
}

impl Input {
    /// Opens `path`, or standard input for `-`.
    pub fn open(path: &Path, progress: &Arc<Progress>) -> Result<Input, Error> {
        if path == Path::new("-") {
            return Input::stream("standard input", io::stdin());
        }
        let name = Bytes::from(path).to_string();
        let file = File::open(path).map_err(|cause| Error::io(&name, cause))?;
        progress.total.fetch_add(file.metadata().map_or(0, |m| m.len()), Relaxed);
        let mut input = Input::stream(&name, Counted(file, progress.clone()))?;
        input.path = Some(path.into());
        input.progress = progress.clone();
        Ok(input)
    }

    /// Reads from anything.
    pub fn stream(name: &str, stream: impl Read + Send + 'static) -> Result<Input, Error> {
        let reader = Box::new(BufReader::with_capacity(BUFFER, stream));
        let mut input = Input {
            name: name.into(),
            path: None,
            stands_for_set: false,
            reader,
            progress: Arc::default(),
        };
        let magic = input.head(6)?;
        let raw = input.take_reader();
        let plain: Box<dyn Read + Send> = match magic[..] {
            [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(raw)),
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
                Box::new(zstd_decoder(raw).map_err(|cause| Error::io(name, cause))?)
            }
            [0xfd, b'7', b'z', b'X', b'Z', 0] => {
                Box::new(liblzma::bufread::XzDecoder::new_multi_decoder(raw))
            }
            [b'B', b'Z', b'h', b'1'..=b'9', b'1' | 0x17, ..] => {
                return Err(packed(name, "bzip2", "bzcat"));
            }
            [0x04, 0x22, 0x4d, 0x18, ..] => return Err(packed(name, "lz4", "lz4cat")),
            [b'P', b'K', 3, 4, ..] => return Err(packed(name, "zip", "unzip -p")),
            [b'7', b'z', 0xbc, 0xaf, ..] => return Err(packed(name, "7-Zip", "7z e -so")),
            _ => return Ok(Input { reader: raw, ..input }),
        };
        Ok(Input { reader: Box::new(BufReader::with_capacity(BUFFER, plain)), ..input })
    }

    /// The first `bytes` bytes, or all if there are fewer. They are still to be read.
    pub fn head(&mut self, bytes: usize) -> Result<Vec<u8>, Error> {
        let mut head = Vec::new();
        match self.reader.by_ref().take(bytes as u64).read_to_end(&mut head) {
            Err(cause) if head.is_empty() => return Err(Error::io(&self.name, cause)),
            // The reader meets the fault again when it gets there.
            _ => {}
        }
        self.reader = Box::new(Cursor::new(head.clone()).chain(self.take_reader()));
        Ok(head)
    }

    fn take_reader(&mut self) -> Box<dyn BufRead + Send> {
        std::mem::replace(&mut self.reader, Box::new(io::empty()))
    }
}

/// A decoder for any window that `zstd --long` makes. Memory is touched only as the data fills it.
fn zstd_decoder<R: BufRead>(raw: R) -> io::Result<zstd::Decoder<'static, R>> {
    let mut decoder = zstd::Decoder::with_buffer(raw)?;
    decoder.window_log_max(31)?;
    Ok(decoder)
}

fn packed(name: &str, compression: &str, command: &str) -> Error {
    let problem = format!(
        "it is compressed with {compression}, and iotape reads gzip, zstd and xz; pipe it in, as in `{command} FILE | iotape stats -`"
    );
    Error::invalid(name, Place::Whole, problem)
}
