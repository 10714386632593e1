//! Which file an inode number in a block request stands for, and which device a file is on.

use super::Evidence;
use foldhash::{HashMap, HashSet};
use iotape_model::{Bytes, Device, FileId, Mount, OpenFile};

const LOOP_MAJOR: u32 = 7;

/// The file that a request's bytes go to.
#[derive(Clone)]
pub struct Owner {
    pub path: Bytes,
    /// Whether the user selected the call, or any call on the file.
    pub kept: bool,
}

struct Inode {
    file_system: Device,
    file: FileId,
    /// The path under which it was last used.
    used: Owner,
    /// The path under which it was last written. Its writeback goes to the row that has those
    /// writes, even if it has been renamed since.
    written: Option<Owner>,
}

#[derive(Default)]
pub struct Files {
    /// The latest file that had each inode number, on each file system.
    inodes: HashMap<u64, Vec<Inode>>,
    /// The traced devices that were seen to serve each file system.
    servers: HashMap<Device, Vec<Device>>,
    /// File systems that lie on a disk, but report a device number of their own.
    anonymous: HashSet<Device>,
    /// The file system at each mount point.
    mounts: HashMap<Bytes, Device>,
}

impl Files {
    pub fn mount(&mut self, mount: &Mount) {
        if matches!(&mount.file_system[..], b"btrfs" | b"bcachefs" | b"overlay") {
            self.anonymous.insert(mount.device);
        }
        self.mounts.insert(mount.path.clone(), mount.device);
    }

    /// The file system that has this path.
    pub fn mounted_at(&self, path: &Bytes) -> Option<Device> {
        let mut ancestors = path.as_path().ancestors();
        ancestors.find_map(|point| self.mounts.get(point.as_os_str().as_encoded_bytes())).copied()
    }

    /// The traced devices that are known to serve a file system.
    pub fn servers_of(&self, file_system: Device) -> impl Iterator<Item = Device> {
        self.servers.get(&file_system).into_iter().flatten().copied()
    }

    /// Notes a use of a file, and gives the owner of the requests that the use leads to.
    pub fn note(&mut self, file: &OpenFile, write: bool, kept: bool) -> Owner {
        if let Some(inode) = self.inode(file) {
            let mut written = write.then(|| {
                inode.written.get_or_insert_with(|| Owner { path: file.path.clone(), kept })
            });
            for known in [Some(&mut inode.used), written.take()].into_iter().flatten() {
                if known.path.as_ptr() != file.path.as_ptr() {
                    known.path = file.path.clone();
                }
                known.kept |= kept;
            }
        }
        Owner { path: file.path.clone(), kept }
    }

    /// The same for a sync, whose requests belong with the writes that it makes durable.
    pub fn note_sync(&mut self, file: &OpenFile, kept: bool) -> Owner {
        let written = self.inode(file).and_then(|inode| inode.written.as_ref());
        Owner { path: written.map_or(&file.path, |written| &written.path).clone(), kept }
    }

    fn inode(&mut self, file: &OpenFile) -> Option<&mut Inode> {
        let (file_system, number) = file.inode?;
        let new = || Inode {
            file_system,
            file: file.file,
            used: Owner { path: file.path.clone(), kept: false },
            written: None,
        };
        let alike = self.inodes.entry(number).or_insert_with(|| vec![new()]);
        let at = alike.iter().position(|inode| inode.file_system == file_system);
        let at = at.unwrap_or_else(|| {
            alike.push(new());
            alike.len() - 1
        });
        if alike[at].file != file.file {
            alike[at] = new();
        }
        Some(&mut alike[at])
    }

    /// Notes that a call on a file system waited for a request on a device.
    pub fn learn(&mut self, file_system: Device, device: Device) {
        let servers = self.servers.entry(file_system).or_default();
        if !servers.contains(&device) {
            servers.push(device);
        }
    }

    /// Whether a traced device is known to serve the file.
    pub fn is_traced(&self, file: &OpenFile) -> bool {
        file.inode.is_some_and(|(file_system, _)| self.servers.contains_key(&file_system))
    }

    /// Whether a traced device serves a file system, and how that is known.
    pub fn serves(&self, device: Device, file_system: Device) -> Option<Evidence> {
        let servers = self.servers.get(&file_system);
        if file_system == device || servers.is_some_and(|servers| servers.contains(&device)) {
            return Some(Evidence::Observed);
        }
        // A file reports its partition and a request its disk, which mostly share a major number.
        let is_partition = file_system.major == device.major && device.major != LOOP_MAJOR;
        let may_serve = is_partition && servers.is_none() || self.anonymous.contains(&file_system);
        may_serve.then_some(Evidence::Inferred)
    }

    /// The file whose pages a request on `device` carries, if they have this inode number.
    pub fn carried(&self, number: u64, device: Device, write: bool) -> Option<(&Owner, Evidence)> {
        let served = self.inodes.get(&number)?.iter().filter_map(|inode| {
            let owner = inode.written.as_ref().filter(|_| write).unwrap_or(&inode.used);
            Some((owner, self.serves(device, inode.file_system)?))
        });
        served.min_by_key(|(_, evidence)| *evidence != Evidence::Observed)
    }
}
