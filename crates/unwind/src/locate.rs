//! Opening a process's files, also after it has ended, and in whatever container it ran.
//!
//! The process controls the names, so a name proves nothing. A file is first opened with `O_PATH`,
//! which neither waits for a FIFO nor runs a device's driver. It is opened for reading only once it
//! has proved to be the regular file that the process mapped, or one that the process owns.

use crate::{Code, CodeFile, Identity};
use foldhash::HashSet;
use iotape_model::{Bytes, Pid, mountinfo};
use rustix::fs::{AtFlags, FileType, Mode, OFlags, ResolveFlags, Statx, StatxFlags};
use std::fs::{self, File};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

/// Some file systems keep times no finer than this.
const TIME_GRAIN: Duration = Duration::from_secs(2);
const READABLE_BY_ALL: u16 = 0o004;

/// A regular file that has been found, and is not open for reading yet.
struct Found {
    handle: OwnedFd,
    attributes: Statx,
}

impl Found {
    /// Follows links, so the path must be the kernel's or root's.
    fn at(path: &str) -> Option<Found> {
        Found::new(rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok()?)
    }

    /// As the process with this directory in `/proc` sees it.
    fn seen_by(process: &str, path: &Path) -> Option<Found> {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let root = rustix::fs::open(format!("{process}/root"), flags, Mode::empty()).ok()?;
        let confined = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        let flags = flags | OFlags::NOFOLLOW;
        Found::new(rustix::fs::openat2(root, path, flags, Mode::empty(), confined).ok()?)
    }

    fn new(handle: OwnedFd) -> Option<Found> {
        let wanted = StatxFlags::BASIC_STATS | StatxFlags::MNT_ID;
        let attributes = rustix::fs::statx(&handle, "", AtFlags::EMPTY_PATH, wanted).ok()?;
        let kind = FileType::from_raw_mode(attributes.stx_mode.into());
        (kind == FileType::RegularFile).then_some(Found { handle, attributes })
    }

    fn is(&self, file: &CodeFile) -> bool {
        (self.attributes.stx_ino, self.attributes.stx_size) == (file.inode, file.size)
    }

    fn is_public(&self) -> bool {
        self.attributes.stx_uid == 0 && self.attributes.stx_mode & READABLE_BY_ALL != 0
    }

    /// With `O_NONBLOCK`, a lease on the file makes this fail, where it would otherwise wait.
    fn open(self) -> Option<File> {
        let path = format!("/proc/self/fd/{}", self.handle.as_raw_fd());
        let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK;
        rustix::fs::open(path, flags, Mode::empty()).ok().map(File::from)
    }
}

/// The file of a mapping: through the process while it has that, and otherwise through any mount of
/// its file system.
pub fn mapped_file(pid: Pid, code: &Code) -> Option<File> {
    let (start, end) = (code.addresses.start, code.addresses.end);
    let files = || code.overlay.iter().chain([&code.file]);
    let own = format!("/proc/{pid}");
    let mapped = Found::at(&format!("{own}/map_files/{start:x}-{end:x}"));
    let by_name = || {
        let others = std::iter::once_with(one_in_each_namespace).flatten().map(|(_, other)| other);
        let mut processes = [own, "/proc/self".into()].into_iter().chain(others);
        processes.find_map(|process| files().find_map(|file| among_mounts(&process, file)))
    };
    mapped.filter(|found| files().any(|file| found.is(file))).or_else(by_name)?.open()
}

fn among_mounts(process: &str, file: &CodeFile) -> Option<Found> {
    let text = fs::read(format!("{process}/mountinfo")).ok()?;
    mountinfo::entries(&text).filter(|entry| entry.mount.device == file.device).find_map(|entry| {
        let below = file.path.as_path().strip_prefix(entry.root.as_path()).ok()?;
        // A file can be mounted by itself, and then takes no slash after its name.
        let path: std::path::PathBuf = entry.mount.path.as_path().iter().chain(below).collect();
        // On the same mount, the same inode number is the same file.
        Found::seen_by(process, &path)
            .filter(|found| found.attributes.stx_mnt_id == entry.id && found.is(file))
    })
}

/// Each mount namespace, with the directory in `/proc` of one of its processes.
fn one_in_each_namespace() -> impl Iterator<Item = (u64, String)> {
    let mut seen = HashSet::default();
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse::<u32>().ok());
    pids.filter_map(move |pid| {
        let process = format!("/proc/{pid}");
        let namespace = namespace_of(&process)?;
        seen.insert(namespace).then_some((namespace, process))
    })
}

fn namespace_of(process: &str) -> Option<u64> {
    fs::metadata(format!("{process}/ns/mnt")).ok().map(|namespace| namespace.ino())
}

/// The process's `/tmp/perf-PID.map`, if its user or root wrote that while the process ran.
pub fn perf_map(owner: &Identity) -> Option<File> {
    let namespace = u64::from(owner.mount_namespace);
    let own = format!("/proc/{}", owner.pid);
    let process = if namespace_of(&own).is_some() {
        own
    } else if namespace_of("/proc/self") == Some(namespace) {
        "/proc/self".into()
    } else {
        one_in_each_namespace().find(|(other, _)| *other == namespace)?.1
    };
    let found = Found::seen_by(&process, format!("/tmp/perf-{}.map", owner.inner_pid).as_ref())?;
    may_be_map_of(&found, owner).then(|| found.open())?
}

fn may_be_map_of(found: &Found, owner: &Identity) -> bool {
    let Statx { stx_uid, stx_nlink, stx_mtime, .. } = found.attributes;
    let started = owner.started.duration_since(SystemTime::UNIX_EPOCH + TIME_GRAIN);
    let is_fresh = stx_mtime.tv_sec >= started.unwrap_or_default().as_secs() as i64;
    (stx_uid == owner.uid || found.is_public()) && stx_nlink == 1 && is_fresh
}

/// The separate file with the symbols of a build, where a debug package has installed it.
pub fn debug_file(build_id: &[u8]) -> Option<File> {
    let hex: String = build_id.iter().take(64).map(|byte| format!("{byte:02x}")).collect();
    let (directory, name) = hex.split_at_checked(2)?;
    let found = Found::at(&format!("/usr/lib/debug/.build-id/{directory}/{name}.debug"))?;
    found.is_public().then(|| found.open())?
}

/// The last name of a path.
pub fn base_name(path: &Bytes) -> &[u8] {
    path.rsplit(|&byte| byte == b'/').next().unwrap_or_default()
}
