//! Keeps each file's [`Contents`], in memory that does not grow with the files that were only read.

use super::order::Contents;
use crate::Dependency;
use crate::spool::Table;
use foldhash::HashMap;
use iotape_model::FileId;
use std::collections::hash_map::Entry;
use std::io;

/// With this many in memory, those of a closed file that was only read go to a temporary file.
const MOST_IN_MEMORY: usize = 1 << 15;

#[derive(Default)]
pub struct FileContents {
    in_memory: HashMap<FileId, Box<Contents>>,
    /// By file id, its [`Contents::readers`].
    on_disk: Table<20>,
    /// One more than the highest id there.
    span: u64,
}

impl FileContents {
    #[inline]
    pub fn entry(&mut self, file: FileId) -> Entry<'_, FileId, Box<Contents>> {
        if file.0 < self.span && !self.in_memory.contains_key(&file) {
            match self.on_disk.get::<[Dependency; 2]>(file.0) {
                Ok(found) => {
                    self.in_memory.extend(found.map(|it| (file, Box::new(Contents::read_by(it)))))
                }
                Err(error) => _ = self.on_disk.failure.get_or_insert(error),
            }
        }
        self.in_memory.entry(file)
    }

    /// Notes that an open file of it was closed.
    pub fn rest(&mut self, file: FileId) {
        let is_crowded = self.in_memory.len() > MOST_IN_MEMORY;
        let Some(contents) = self.in_memory.get_mut(&file) else { return };
        contents.rest();
        if let Some(readers) = contents.readers().filter(|_| is_crowded) {
            self.on_disk.set(file.0, Some(readers));
            self.span = self.span.max(file.0 + 1);
            self.in_memory.remove(&file);
        }
    }

    /// Forgets a file whose id will not come again.
    pub fn remove(&mut self, file: &FileId) {
        self.in_memory.remove(file);
    }

    /// Frees it all, and gives the first failure of the temporary file.
    pub fn finish(self) -> io::Result<()> {
        self.on_disk.failure.map_or(Ok(()), Err)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_files_readers_come_back_from_the_temporary_file() {
        let (mut all, files) = (FileContents::default(), MOST_IN_MEMORY as u64 + 100);
        let readers = |id| [Dependency::node(3, id + 1), Dependency::node(3, id)];
        for id in 0..files {
            all.entry(FileId(id)).or_insert(Box::new(Contents::read_by(readers(id))));
            all.rest(FileId(id));
        }
        assert_eq!(all.in_memory.len(), MOST_IN_MEMORY);
        for id in 0..files {
            assert_eq!(all.entry(FileId(id)).or_default().readers(), Some(readers(id)));
        }
        all.finish().unwrap();
    }
}
