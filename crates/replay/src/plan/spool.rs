//! Many lanes' steps in one nameless temporary file, in chunks.

use super::step::{Loaded, Mark, Step};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The file.
pub struct Spool {
    file: File,
    length: AtomicU64,
}

/// Where some whole steps of one lane are.
#[derive(Clone, Copy)]
pub struct Chunk {
    offset: u64,
    words: usize,
}

impl Spool {
    pub fn new() -> io::Result<Spool> {
        Ok(Spool { file: tempfile::tempfile()?, length: AtomicU64::new(0) })
    }

    /// The words at which a chunk is full, so that all lanes' chunks together stay small.
    pub fn chunk_words(lanes: usize) -> usize {
        ((1 << 19) / lanes.max(1)).clamp(128, 8192)
    }

    /// Moves `words` to the file, and notes the place in `chunks`.
    pub fn append(&self, words: &mut Vec<u64>, chunks: &mut Vec<Chunk>) -> io::Result<()> {
        if words.is_empty() {
            return Ok(());
        }
        let bytes: &[u8] = bytemuck::cast_slice(words);
        let offset = self.length.fetch_add(bytes.len() as u64, Relaxed);
        let written = self.file.write_all_at(bytes, offset);
        chunks.push(Chunk { offset, words: words.len() });
        words.clear();
        written
    }

    /// Starts to read one lane.
    pub fn read<'a>(&'a self, chunks: &'a [Chunk]) -> io::Result<Reader<'a>> {
        let mut reader = Reader { file: &self.file, chunks, words: Vec::new(), at: 0 };
        reader.load()?;
        Ok(reader)
    }
}

/// Reads one lane's steps.
pub struct Reader<'a> {
    file: &'a File,
    chunks: &'a [Chunk],
    words: Vec<u64>,
    at: usize,
}

impl Reader<'_> {
    #[inline]
    pub fn next(&mut self) -> io::Result<Option<Loaded<'_>>> {
        if self.at == self.words.len() && !self.load()? {
            return Ok(None);
        }
        Ok(Some(Step::decode(&self.words, &mut self.at)))
    }

    /// The next step, which stays unread, and the first mark that it waits for.
    pub fn peek(&mut self) -> io::Result<Option<(Step, Option<Mark>)>> {
        if self.at == self.words.len() && !self.load()? {
            return Ok(None);
        }
        let next = Step::decode(&self.words, &mut { self.at });
        Ok(Some((next.step, next.after.first().copied().map(Mark))))
    }

    fn load(&mut self) -> io::Result<bool> {
        let Some(chunk) = self.chunks.split_off_first() else { return Ok(false) };
        self.words.resize(chunk.words, 0);
        self.file.read_exact_at(bytemuck::cast_slice_mut(&mut self.words), chunk.offset)?;
        self.at = 0;
        Ok(true)
    }
}
