//! Paths, by number.

use foldhash::HashMap;
use iotape_model::{Bytes, Device, path};

/// The place of what has no file.
pub const NO_FILE: u32 = 0;
const OTHER_FILES: u32 = 1;
/// The room for the paths' bytes, for each path that is allowed.
const BYTES_A_PATH: usize = 160;

/// Paths, numbered as they are first seen. Past a limit they are binned by folder.
pub struct Files {
    pub all: Vec<Bytes>,
    /// Whether some were binned.
    pub binned: bool,
    /// The file system of each, where that was noted.
    pub devices: Vec<Option<Device>>,
    numbers: HashMap<Bytes, u32>,
    folders: HashMap<Bytes, u32>,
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
            folders: HashMap::default(),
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
        let folder = path::split(path).0;
        if let Some(&number) = self.folders.get(folder) {
            return number;
        }
        if self.folders.len() >= self.limit / 16 {
            return OTHER_FILES;
        }
        self.folders.insert(folder.into(), next);
        self.all.push(path::absolute(folder, b"(other files)").into());
        next
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_past_the_limit_are_binned_by_folder_and_then_together() {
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
