//! Paths, by number.

use foldhash::HashMap;
use iotape_analyze::FileSummary;
use iotape_model::{Bytes, Device, path};

/// The place of what has no file.
pub const NO_FILE: u32 = 0;
const OTHER_FILES: u32 = 1;
/// The room for the paths' bytes, for each path that is allowed.
const BYTES_A_PATH: usize = 160;

/// Paths, numbered as they are first seen. Past a limit they are binned by directory.
pub struct Files {
    pub all: Vec<Bytes>,
    /// Whether some were binned.
    pub binned: bool,
    /// The file system of each, where that was noted.
    pub devices: Vec<Option<Device>>,
    numbers: HashMap<Bytes, u32>,
    directories: HashMap<Bytes, u32>,
    last: (Bytes, u32),
    limit: usize,
    room: usize,
}

impl Files {
    pub fn new(limit: usize) -> Files {
        Files {
            all: vec!["(no file)".into(), "(other files)".into()],
            binned: false,
            devices: Vec::new(),
            numbers: HashMap::default(),
            directories: HashMap::default(),
            last: (Bytes::default(), NO_FILE),
            limit,
            room: limit * BYTES_A_PATH,
        }
    }

    #[inline]
    pub fn number(&mut self, path: &Bytes) -> u32 {
        if self.last.0.as_ptr() != path.as_ptr() {
            let number = self.numbers.get(path).copied().unwrap_or_else(|| self.add(path));
            self.last = (path.clone(), number);
        }
        self.last.1
    }

    /// The number of a path that has one of its own.
    pub fn find(&self, path: &Bytes) -> Option<u32> {
        self.numbers.get(path).copied()
    }

    /// The numbers that do not stand for exactly one of `files`, each with how many it stands for.
    pub fn unusual_counts<'a>(
        &self,
        files: impl Iterator<Item = &'a FileSummary>,
    ) -> Vec<(u32, u32)> {
        let mut counts = vec![0; self.all.len()];
        for file in files {
            if let Some(number) = self.find(&file.path) {
                counts[number as usize] = file.paths;
            }
        }
        (0..).zip(counts).filter(|&(_, count)| count != 1).collect()
    }

    /// Gives each of some paths the number of another, and closes the gaps. It returns the new
    /// numbers by the old ones.
    pub fn fold(&mut self, paths: &[(Bytes, Bytes)]) -> Vec<u32> {
        let mut moved = HashMap::default();
        for (path, into) in paths {
            if let Some(number) = self.numbers.remove(path) {
                self.room += path.len();
                moved.insert(number, self.number(into));
            }
        }
        self.devices.resize(self.all.len(), None);
        let (mut places, mut kept) = (vec![0; self.all.len()], 0);
        for (old, place) in places.iter_mut().enumerate() {
            if !moved.contains_key(&(old as u32)) {
                self.all.swap(kept, old);
                self.devices.swap(kept, old);
                (*place, kept) = (kept as u32, kept + 1);
            }
        }
        self.all.truncate(kept);
        self.devices.truncate(kept);
        moved.into_iter().for_each(|(old, into)| places[old as usize] = places[into as usize]);
        let numbers = self.numbers.values_mut().chain(self.directories.values_mut());
        numbers.for_each(|number| *number = places[*number as usize]);
        self.last = (Bytes::default(), NO_FILE);
        places
    }

    #[inline]
    pub fn note_device(&mut self, number: u32, device: Device) {
        self.devices.resize(self.all.len(), None);
        self.devices[number as usize] = Some(device);
    }

    fn add(&mut self, path: &Bytes) -> u32 {
        let next = self.all.len() as u32;
        if self.numbers.len() < self.limit && self.room >= path.len() {
            self.room -= path.len();
            self.numbers.insert(path.clone(), next);
            self.all.push(path.clone());
            return next;
        }
        self.binned = true;
        let directory = path::split(path).0;
        if let Some(&number) = self.directories.get(directory) {
            return number;
        }
        if self.directories.len() >= self.limit / 16 {
            return OTHER_FILES;
        }
        self.directories.insert(directory.into(), next);
        self.all.push(path::absolute(directory, b"(other files)").into());
        next
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_past_the_limit_are_binned_by_directory_and_then_together() {
        let mut files = Files::new(16);
        let mut name = |path: String| {
            let number = files.number(&path.into_bytes().into());
            files.all[number as usize].lossy()
        };
        (0..16).for_each(|at| assert_eq!(name(format!("/a/{at}")), format!("/a/{at}")));
        assert_eq!(name("/b/x".into()), "/b/(other files)");
        assert_eq!(name("/b/y".into()), "/b/(other files)");
        assert_eq!(name("/c/x".into()), "(other files)");
        assert_eq!(name("/a/3".into()), "/a/3");
    }
}
