//! Opens a file that the target has, or has just had, open.
//!
//! It is a new open, to read. To borrow the target's own would keep its locks alive after its close.

use iotape_model::{
    Action, Bytes, Device, Event, EventKind, Fd, Field, Fields, Text, is_on_local_disk,
};
use rustix::fs::{self, FileType, Mode, OFlags};
use std::os::fd::{AsRawFd, OwnedFd};

/// A file to map, and where to look for it.
pub struct Wanted {
    /// Its device and inode number.
    pub file: (Device, u64),
    /// The paths that may lead to it, the likeliest first.
    paths: Vec<Vec<u8>>,
    /// Where the kernel lists the locks of the target's descriptor.
    locks: Option<String>,
}

/// The file that an event shows to be open or mapped, with its attributes.
pub fn file_of(event: &Event) -> Option<((Device, u64), &Fields)> {
    let attributes = match &event.kind {
        EventKind::Call(call) if call.action() == Action::Open => &call.fields,
        EventKind::Descriptor(descriptor) => &descriptor.attributes,
        EventKind::Mapping(mapping) => &mapping.fields,
        _ => return None,
    };
    let device = Device::from_kernel(attributes.get(Field::Device)? as u32);
    Some(((device, attributes.get(Field::Inode)? as u64), attributes))
}

impl Wanted {
    /// `file` is what [`file_of`] gave for `event`; the target started in `cwd`.
    pub fn new(file: (Device, u64), event: &Event, cwd: Option<&Bytes>) -> Wanted {
        let (fd, path, directory) = match &event.kind {
            EventKind::Call(call) => (
                call.outcome.value().map(|fd| Fd(fd as i32)),
                call.text(Text::OpenedPath).or(call.text(Text::Path)),
                call.fd(Field::Fd).filter(|fd| fd.0 >= 0),
            ),
            EventKind::Descriptor(open) => (Some(open.fd), open.path.as_ref(), None),
            EventKind::Mapping(mapping) => (None, Some(&mapping.path), None),
            _ => (None, None, None),
        };
        let thread = format!("/proc/{}", event.tid);
        let mut paths = Vec::from_iter(fd.map(|fd| format!("{thread}/fd/{fd}").into_bytes()));
        if let Some(path) = path {
            let (base, once_gone) = match directory {
                _ if path.starts_with(b"/") => (format!("{thread}/root"), Some(&b""[..])),
                Some(directory) => (format!("{thread}/fd/{directory}"), None),
                None => (format!("{thread}/cwd"), cwd.map(|cwd| &cwd[..])),
            };
            let bases = std::iter::once(base.as_bytes()).chain(once_gone);
            paths.extend(bases.map(|base| [base, b"/", path].concat()));
        }
        Wanted { file, paths, locks: fd.map(|fd| format!("{thread}/fdinfo/{fd}")) }
    }

    /// Opens it, unless it is gone or an open would disturb the target.
    pub fn open(&self) -> Option<OwnedFd> {
        // Only `O_PATH` has no effect on whatever else a reused descriptor or name now stands for.
        let find =
            |path: &Vec<u8>| fs::open(&path[..], OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
        let found = self.paths.iter().flat_map(find).find(|found| self.is(found))?;
        let locks = self.locks.as_ref().and_then(|path| std::fs::read_to_string(path).ok());
        if locks.is_some_and(|locks| locks.contains("LEASE")) {
            return None;
        }
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        fs::open(format!("/proc/self/fd/{}", found.as_raw_fd()), flags, Mode::empty()).ok()
    }

    fn is(&self, found: &OwnedFd) -> bool {
        let is_local = |found: fs::StatFs| is_on_local_disk((found.f_type as u32).into());
        let is_same = |stat: fs::Stat| {
            // btrfs and overlays give `stat` other devices than they have inside the kernel.
            let (device, (wanted, inode)) = (Device::from_stat(stat.st_dev), self.file);
            FileType::from_raw_mode(stat.st_mode) == FileType::RegularFile
                && stat.st_ino == inode
                && (device == wanted || wanted.major == 0)
        };
        fs::fstatfs(found).is_ok_and(is_local) && fs::fstat(found).is_ok_and(is_same)
    }
}
