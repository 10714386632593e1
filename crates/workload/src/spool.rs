//! Temporary files without names, which keep all that grows with a trace's events.

use crate::Node;
use crate::packing::Pack;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Many threads' nodes in one file. Each thread's are a chain of chunks, and a chunk ends with the
/// offset and length of the next.
pub struct Spool {
    file: File,
    length: AtomicU64,
}

/// The bytes of a chunk's link to the next.
const LINK: usize = 16;

/// The place of one thread's nodes in a [`Spool`].
#[derive(Clone, Copy, Default)]
pub struct NodeList {
    offset: u64,
    length: u64,
}

impl Spool {
    /// Makes the file.
    pub fn new() -> io::Result<Spool> {
        Ok(Spool { file: tempfile::tempfile()?, length: AtomicU64::new(0) })
    }

    /// Starts to read one thread's nodes.
    pub fn read(&self, list: NodeList) -> NodeReader<'_> {
        NodeReader { file: &self.file, rest: list, bytes: Vec::new(), at: 0, last: 0 }
    }
}

/// Writes one thread's nodes.
#[derive(Default)]
pub struct NodeWriter {
    /// The nodes that are not on disk yet.
    pub(crate) bytes: Vec<u8>,
    list: NodeList,
    last_link: Option<u64>,
}

impl NodeWriter {
    /// Adds a node.
    #[inline]
    pub fn push(&mut self, node: &Node) {
        node.pack(&mut self.bytes);
    }

    /// Whether it is time to flush, so that the chunks of this many threads together stay small.
    #[inline]
    pub fn is_full(&self, threads: usize) -> bool {
        self.bytes.len() >= 1 << 16
            || self.bytes.len() >= 1 << 10 && self.bytes.len() * threads >= 4 << 20
    }

    /// Writes out what it holds, and gives the place of all its nodes so far.
    pub fn flush(&mut self, spool: &Spool) -> io::Result<NodeList> {
        if self.bytes.is_empty() {
            return Ok(self.list);
        }
        self.bytes.extend([0; LINK]);
        let length = self.bytes.len() as u64;
        let offset = spool.length.fetch_add(length, Relaxed);
        let written = spool.file.write_all_at(&self.bytes, offset);
        self.bytes.clear();
        let link = [offset, length].map(u64::to_ne_bytes);
        match self.last_link.replace(offset + length - LINK as u64) {
            Some(at) => spool.file.write_all_at(link.as_flattened(), at)?,
            None => self.list = NodeList { offset, length },
        }
        written.map(|()| self.list)
    }
}

/// Reads one thread's nodes.
pub struct NodeReader<'a> {
    file: &'a File,
    rest: NodeList,
    bytes: Vec<u8>,
    at: usize,
    last: usize,
}

impl NodeReader<'_> {
    /// Gives the next node.
    #[inline]
    pub fn next_node(&mut self) -> io::Result<Option<Node<'_>>> {
        if self.at + LINK >= self.bytes.len() && !self.load()? {
            return Ok(None);
        }
        let mut rest = &self.bytes[self.at..];
        let node = Node::unpack(&mut rest);
        self.last = std::mem::replace(&mut self.at, self.bytes.len() - rest.len());
        Ok(Some(node))
    }

    /// Has the node that it last gave come again.
    pub fn put_back(&mut self) {
        self.at = self.last;
    }

    /// Replaces its nodes by those that `fill` packs.
    pub(crate) fn refill<T>(&mut self, fill: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        self.bytes.clear();
        let filled = fill(&mut self.bytes);
        self.bytes.extend([0; LINK]);
        (self.rest, self.at, self.last) = (NodeList::default(), 0, 0);
        filled
    }

    fn load(&mut self) -> io::Result<bool> {
        if self.rest.length == 0 {
            self.last = self.at;
            return Ok(false);
        }
        self.bytes.resize(self.rest.length as usize, 0);
        self.file.read_exact_at(&mut self.bytes, self.rest.offset)?;
        let link = self.bytes[self.bytes.len() - LINK..].as_chunks().0;
        let [offset, length] = [link[0], link[1]].map(u64::from_ne_bytes);
        (self.rest, self.at) = (NodeList { offset, length }, 0);
        Ok(true)
    }
}

/// Numbered records of at most `SIZE` packed bytes in a sparse file, for what is learnt about
/// nodes after they are written.
#[derive(Default)]
pub struct Table<const SIZE: usize> {
    file: Option<File>,
    /// The first failure to write.
    pub failure: Option<io::Error>,
}

impl<const SIZE: usize> Table<SIZE> {
    pub fn set<T: for<'a> Pack<'a>>(&mut self, number: u64, record: Option<T>) {
        let mut bytes = Vec::with_capacity(SIZE + 8);
        record.pack(&mut bytes);
        let file = self.file.take().map_or_else(tempfile::tempfile, Ok);
        let write = |file| self.file.insert(file).write_all_at(&bytes, number * SIZE as u64);
        if let Err(error) = file.and_then(write) {
            self.failure.get_or_insert(error);
        }
    }

    pub fn get<T: for<'a> Pack<'a>>(&self, number: u64) -> io::Result<Option<T>> {
        let mut bytes = [0; SIZE];
        if let Some(file) = &self.file {
            file.read_at(&mut bytes, number * SIZE as u64)?;
        }
        Ok(Pack::unpack(&mut &bytes[..]))
    }
}
