//! The names and attributes of another process's files, found without opening them.

use super::{kernel, mounts, value_of};
use foldhash::HashMap;
use iotape_model::constants::{S_IFBLK, S_IFCHR, S_IFMT, S_IFREG};
use iotape_model::{Arch, Bytes, Descriptor, Device, Fd, Field, Fields, Pid, Tid};
use rustix::fs::{AtFlags, CWD, StatxFlags};
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

const FUSE: i64 = 0x6573_5546;
const NFS: i64 = 0x6969;
const SMB: i64 = 0xfe53_4d42;
const CEPH: i64 = 0x00c3_6400;
const PLAN_9: i64 = 0x0102_1997;

/// The directory that a process has as `/`, named within its mount namespace; empty for the top.
#[derive(Clone, Default)]
pub(crate) struct Root(Bytes);

impl Root {
    pub(crate) fn of(tid: Tid) -> io::Result<Root> {
        let path = fs::read_link(format!("/proc/{tid}/root"))?;
        Ok(if path == Path::new("/") { Root::default() } else { Root(path.as_path().into()) })
    }

    /// What a link in the thread's `/proc` directory points to.
    pub(crate) fn link(&self, tid: Tid, name: &str) -> Option<Bytes> {
        self.target(&format!("/proc/{tid}/{name}"))
    }

    fn target(&self, link: &str) -> Option<Bytes> {
        Some(self.relative(fs::read_link(link).ok()?.as_os_str().as_bytes()))
    }

    pub(super) fn relative(&self, path: &[u8]) -> Bytes {
        match path.strip_prefix(&*self.0) {
            Some([]) => "/".into(),
            Some(rest @ [b'/', ..]) => rest.into(),
            _ => path.into(),
        }
    }
}

/// Finds attributes of files. It never waits for a file server, which may itself be a stopped
/// tracee.
#[derive(Default)]
pub(crate) struct Files {
    magic_numbers: HashMap<Device, Option<i64>>,
}

impl Files {
    /// The descriptor with all its attributes, unless it is closed or may not be inspected.
    pub(crate) fn descriptor(&mut self, tid: Tid, fd: Fd, root: &Root) -> Option<Descriptor> {
        let mut attributes = Fields::default();
        let path = self.inspect(tid, fd, root, &mut attributes)?;
        add_position_and_flags(tid, fd, &mut attributes);
        Some(Descriptor { fd, ring: None, path: Some(path), same_as: None, attributes })
    }

    /// Adds the attributes of the descriptor's file, and gives its path.
    pub(crate) fn inspect(
        &mut self,
        tid: Tid,
        fd: Fd,
        root: &Root,
        attributes: &mut Fields,
    ) -> Option<Bytes> {
        let link = format!("/proc/{tid}/fd/{fd}");
        let path = root.target(&link)?;
        self.add_attributes(tid, link.as_ref(), attributes);
        Some(path)
    }

    /// Adds [`Field::Cached`] to the other attributes of a local regular file, where the kernel
    /// tells.
    pub(crate) fn add_cached(pid: Pid, fd: Fd, attributes: &mut Fields) {
        let regular = attributes.get(Field::FileMode).is_some_and(|mode| mode & S_IFMT == S_IFREG);
        // There, closing the borrowed descriptor would flush the file.
        let remote = matches!(
            attributes.get(Field::FileSystem),
            Some(FUSE | NFS | SMB | CEPH | PLAN_9) | None
        );
        if let (true, false, Some(size @ 1..)) = (regular, remote, attributes.get(Field::Size))
            && let Some(bytes) = kernel::cached_bytes(pid, fd)
        {
            attributes.set(Field::Cached, size.min(bytes as i64));
        }
    }

    /// Adds the attributes of a mapping's file. To walk its `path` can wait for a file server, so
    /// that is done only by a user who may not follow the mapping's link.
    pub(super) fn add_attributes_of_mapping(
        &mut self,
        tid: Tid,
        path: &Bytes,
        attributes: &mut Fields,
    ) {
        let [start, length] =
            [Field::Address, Field::Count].map(|it| attributes.get(it).unwrap_or(0) as u64);
        let link = format!("/proc/{tid}/map_files/{start:x}-{:x}", start.wrapping_add(length));
        let mut named = PathBuf::from(format!("/proc/{tid}/root")).into_os_string();
        named.push(path.as_path());
        for way in [Path::new(&link), Path::new(&named)] {
            let mut found = attributes.clone();
            self.add_attributes(tid, way, &mut found);
            let is_same = found.get(Field::Inode) == attributes.get(Field::Inode);
            if is_same && found.get(Field::FileMode).is_some() {
                return *attributes = found;
            }
        }
    }

    fn add_attributes(&mut self, tid: Tid, path: &Path, attributes: &mut Fields) {
        let flags = AtFlags::STATX_DONT_SYNC | AtFlags::NO_AUTOMOUNT;
        let Ok(stat) = rustix::fs::statx(CWD, path, flags, StatxFlags::BASIC_STATS) else { return };
        let device = Device { major: stat.stx_dev_major, minor: stat.stx_dev_minor };
        attributes.set(Field::Device, device.to_kernel().into());
        attributes.set(Field::Inode, stat.stx_ino as i64);
        attributes.set(Field::FileMode, stat.stx_mode.into());
        attributes.set(Field::Size, stat.stx_size as i64);
        attributes.set(Field::Blocks, stat.stx_blocks as i64);
        attributes.set(Field::Links, stat.stx_nlink.into());
        if matches!(i64::from(stat.stx_mode) & S_IFMT, S_IFBLK | S_IFCHR) {
            let special = Device { major: stat.stx_rdev_major, minor: stat.stx_rdev_minor };
            attributes.set(Field::Special, special.to_kernel().into());
        }
        let magic = self.magic_numbers.entry(device);
        if let Some(magic) = *magic.or_insert_with(|| magic_number(tid, device, path)) {
            attributes.set(Field::FileSystem, magic);
        }
    }
}

fn magic_number(tid: Tid, device: Device, path: &Path) -> Option<i64> {
    let mount = mounts::of(tid).into_iter().find(|mount| mount.device == device);
    match mount.as_ref().map(|mount| &*mount.file_system) {
        Some(b"nfs" | b"nfs4") => Some(NFS),
        Some(b"cifs" | b"smb3") => Some(SMB),
        Some(b"ceph") => Some(CEPH),
        Some(b"9p") => Some(PLAN_9),
        Some(name) if name.starts_with(b"fuse") && name != b"fusectl" => Some(FUSE),
        _ => Some(i64::from(rustix::fs::statfs(path).ok()?.f_type as u32)),
    }
}

fn add_position_and_flags(tid: Tid, fd: Fd, attributes: &mut Fields) {
    // Both come first, and what follows can be long.
    let mut start = [0; 64];
    let info = File::open(format!("/proc/{tid}/fdinfo/{fd}"));
    let length = info.and_then(|mut info| info.read(&mut start)).unwrap_or(0);
    let text = String::from_utf8_lossy(&start[..length]);
    let number = |key, radix| i64::from_str_radix(value_of(&text, key)?, radix).ok();
    if let (Some(position), Some(flags)) = (number("pos", 10), number("flags", 8)) {
        attributes.set(Field::Position, position);
        attributes.set(Field::OpenFlags, Arch::HOST.canonical_open_flags(flags));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_inside_a_changed_root_start_from_it() {
        let jail = Root("/srv/jail".into());
        let seen = |path: &str| jail.relative(path.as_bytes()).lossy();
        assert_eq!(seen("/srv/jail/etc/a"), "/etc/a");
        assert_eq!(seen("/srv/jail"), "/");
        assert_eq!(seen("/srv/jailer"), "/srv/jailer");
        assert_eq!(seen("pipe:[7]"), "pipe:[7]");
    }
}
