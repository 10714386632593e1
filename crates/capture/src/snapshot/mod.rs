//! What a process already has when a recording begins, read from `/proc` and told as events.
//!
//! Paths are as the process sees them: in its mount namespace, and from its root.

mod cgroups;
mod files;
mod host;
mod kernel;
mod mounts;
mod tree;

pub(crate) use cgroups::{CgroupPaths, CgroupTree, cgroup};
pub(crate) use files::{Files, Root};
pub use host::{command_line, describe_process, header};
pub(crate) use tree::process_names;
pub use tree::with_descendants;

use foldhash::{HashMap, HashSet};
use iotape_model::constants::*;
use iotape_model::{Bytes, Device, Event, EventKind, Fd, Field, Fields, Mapping, Nanos, Pid, Tid};
use kernel::Resource;
use std::{fs, io};

/// Mounts are told again after this many, since containers come and go for as long as a watch runs.
const MOST_MOUNTS: usize = 1 << 14;

/// Describes processes. It remembers them, so that an open file that two share is told as one.
#[derive(Default)]
pub struct Snapshot {
    files: Files,
    /// One descriptor of each open file, by device and inode, in the order that `kcmp` defines.
    open_files: HashMap<(i64, i64), Vec<(Tid, Fd)>>,
    mounts: HashSet<(Bytes, Device)>,
}

impl Snapshot {
    /// The events, all at `time`, for a running process and its threads. Fails if the process is
    /// gone (`NotFound`) or may not be inspected. A kernel thread has only a name.
    pub fn running(&mut self, pid: Pid, time: Nanos) -> io::Result<Vec<Event>> {
        let threads = threads(pid)?;
        // A leader that has exited stays listed, without files or memory.
        let first = threads.iter().copied().find(|&tid| Root::of(tid).is_ok());
        let first = first.or(threads.first().copied()).ok_or(io::ErrorKind::NotFound)?;
        let root = Root::of(first).unwrap_or_default();
        let mut kinds = self.surroundings(first, &root);
        kinds.extend(self.descriptors(first, &root, 0)?);
        kinds.extend(self.mappings(first, &root));
        let event = |tid, kind| Event { time, tid, pid: Some(pid), kind };
        let mut events: Vec<_> = kinds.into_iter().map(|kind| event(first, kind)).collect();
        for &child in threads.iter().filter(|&&tid| tid != first) {
            let flags = shared_with(first, child);
            events.push(event(first, EventKind::Spawn { child, flags }));
            let mut own = Vec::from_iter(name(child).map(EventKind::Name));
            if flags & CLONE_FS == 0 {
                own.extend(root.link(child, "cwd").map(EventKind::Directory));
            }
            if flags & CLONE_FILES == 0 {
                own.extend(self.descriptors(child, &root, 0).unwrap_or_default());
            }
            events.extend(own.into_iter().map(|kind| event(child, kind)));
        }
        Ok(events)
    }

    /// The events, all at time 0, for a [`Held`](crate::launch::Held) process: only what its
    /// command will inherit, and nothing of iotape's own.
    pub fn held(&mut self, pid: Pid) -> io::Result<Vec<Event>> {
        let tid = Tid(pid.0);
        let root = Root::of(tid)?;
        let mut kinds = self.surroundings(tid, &root);
        kinds.retain(|kind| !matches!(kind, EventKind::Name(_)));
        kinds.extend(self.descriptors(tid, &root, O_CLOEXEC)?);
        let event = |kind| Event { time: Nanos::default(), tid, pid: Some(pid), kind };
        Ok(kinds.into_iter().map(event).collect())
    }

    /// The mounts that the thread sees, but for those that have been told lately.
    pub fn new_mounts(&mut self, tid: Tid) -> Vec<EventKind> {
        if self.mounts.len() > MOST_MOUNTS {
            self.mounts.clear();
        }
        let new = mounts::of(tid).into_iter();
        let new = new.filter(|mount| self.mounts.insert((mount.path.clone(), mount.device)));
        new.map(EventKind::Mount).collect()
    }

    fn surroundings(&mut self, tid: Tid, root: &Root) -> Vec<EventKind> {
        let mut kinds = Vec::from_iter(name(tid).map(EventKind::Name));
        kinds.extend(cgroup(Pid(tid.0)).filter(|path| &**path != b"/").map(EventKind::Cgroup));
        kinds.extend(self.new_mounts(tid));
        kinds.extend(root.link(tid, "cwd").map(EventKind::Directory));
        kinds
    }

    /// The thread's descriptors that have none of the flags in `without`.
    fn descriptors(&mut self, tid: Tid, root: &Root, without: i64) -> io::Result<Vec<EventKind>> {
        let mut kinds = Vec::new();
        for fd in numbers(&format!("/proc/{tid}/fd"))? {
            let Some(mut open) = self.files.descriptor(tid, Fd(fd as i32), root) else { continue };
            if open.attributes.get(Field::OpenFlags).unwrap_or(0) & without == 0 {
                open.same_as = self.earlier(tid, open.fd, &open.attributes);
                // iotape has yet to write its notes there, which is no change from outside.
                if is_own_standard_error(&open.attributes) {
                    [Field::Size, Field::Blocks, Field::Position]
                        .into_iter()
                        .for_each(|field| open.attributes.remove(field));
                }
                kinds.push(EventKind::Descriptor(open));
            }
        }
        Ok(kinds)
    }

    /// A known descriptor of the same open file. If there is none, this one becomes known.
    fn earlier(&mut self, tid: Tid, fd: Fd, attributes: &Fields) -> Option<(Tid, Fd)> {
        let file = (attributes.get(Field::Device)?, attributes.get(Field::Inode)?);
        let known = self.open_files.entry(file).or_default();
        let order = |&(other, its): &(Tid, Fd)| {
            kernel::compare(other, tid, Resource::OpenFile(its, fd))
                .unwrap_or(std::cmp::Ordering::Less)
        };
        match known.binary_search_by(order) {
            Ok(at) => Some(known[at]),
            Err(at) => {
                known.insert(at, (tid, fd));
                None
            }
        }
    }

    fn mappings(&mut self, tid: Tid, root: &Root) -> Vec<EventKind> {
        let maps = fs::read(format!("/proc/{tid}/maps")).unwrap_or_default();
        let parsed: Vec<_> = maps.split(|&byte| byte == b'\n').filter_map(parse_mapping).collect();
        let runs = |fields: &Fields| fields.get(Field::Mode).unwrap_or(0) & PROT_EXEC != 0;
        let programs: HashSet<&[u8]> =
            parsed.iter().filter(|(_, fields)| runs(fields)).map(|&(path, _)| path).collect();
        let mapping = |(path, mut fields): (&[u8], Fields)| {
            // The loader asks for this, and it tells a program's other segments from mapped data.
            if programs.contains(path) && fields.get(Field::Flags) == Some(MAP_PRIVATE) {
                fields.set(Field::Flags, MAP_PRIVATE | MAP_DENYWRITE);
            }
            let path = root.relative(path);
            self.files.add_attributes_of_mapping(tid, &path, &mut fields);
            EventKind::Mapping(Mapping { path, fields })
        };
        parsed.into_iter().map(mapping).collect()
    }
}

/// Whether these are the attributes of the regular file that this process has as its standard error.
fn is_own_standard_error(attributes: &Fields) -> bool {
    let is_regular = attributes.get(Field::FileMode).is_some_and(|mode| mode & S_IFMT == S_IFREG);
    is_regular
        && rustix::fs::fstat(io::stderr()).is_ok_and(|own| {
            let device = Device {
                major: rustix::fs::major(own.st_dev),
                minor: rustix::fs::minor(own.st_dev),
            };
            attributes.get(Field::Device) == Some(device.to_kernel().into())
                && attributes.get(Field::Inode) == Some(own.st_ino as i64)
        })
}

/// A line of `/proc/PID/maps`, if it is of a file.
fn parse_mapping(line: &[u8]) -> Option<(&[u8], Fields)> {
    let (numbers, path) = line.split_at(line.iter().position(|&byte| byte == b'/')?);
    let words: Vec<_> = str::from_utf8(numbers).ok()?.split_ascii_whitespace().collect();
    let &[range, access, offset, device, inode] = &words[..] else { return None };
    let hex = |text| u64::from_str_radix(text, 16).ok().map(|number| number as i64);
    let ((start, end), (major, minor)) = (range.split_once('-')?, device.split_once(':')?);
    let device = Device { major: hex(major)? as u32, minor: hex(minor)? as u32 };
    let bit = |letter, value| if access.contains(letter) { value } else { 0 };
    let mut fields = Fields::default();
    fields.set(Field::Address, hex(start)?);
    fields.set(Field::Count, hex(end)?.wrapping_sub(hex(start)?));
    fields.set(Field::Offset, hex(offset)?);
    fields.set(Field::Mode, bit('r', PROT_READ) | bit('w', PROT_WRITE) | bit('x', PROT_EXEC));
    fields.set(Field::Flags, bit('s', MAP_SHARED) | bit('p', MAP_PRIVATE));
    fields.set(Field::Device, device.to_kernel().into());
    fields.set(Field::Inode, inode.parse::<u64>().ok()? as i64);
    Some((path, fields))
}

/// The `clone` flags that would make `thread` from `first`. Without `kcmp`, a thread shares all.
fn shared_with(first: Tid, thread: Tid) -> i64 {
    let flag = |resource, flag| match kernel::compare(first, thread, resource) {
        Some(order) if order.is_ne() => 0,
        _ => flag,
    };
    CLONE_VM
        | CLONE_THREAD
        | flag(Resource::Files, CLONE_FILES)
        | flag(Resource::Directory, CLONE_FS)
}

/// The process's threads, with its leader first.
pub fn threads(pid: Pid) -> io::Result<Vec<Tid>> {
    let mut threads = numbers(&format!("/proc/{pid}/task"))?;
    threads.sort_by_key(|&tid| tid != pid.0);
    Ok(threads.into_iter().map(Tid).collect())
}

/// The process that a thread belongs to, if the thread exists.
pub fn process_of(tid: Tid) -> Option<Pid> {
    status(tid, "Tgid")?.parse().ok().map(Pid)
}

/// The thread's name.
pub(crate) fn name(tid: Tid) -> Option<Bytes> {
    let name = fs::read(format!("/proc/{tid}/comm")).ok()?;
    Some(name.strip_suffix(b"\n")?.into())
}

/// Whether the thread sleeps in the open of a named pipe, until that has another end. A look at the
/// path could itself hang.
pub(crate) fn awaits_other_end(tid: Tid) -> bool {
    let place = fs::read(format!("/proc/{tid}/wchan")).unwrap_or_default();
    [&b"wait_for_partner"[..], b"fifo_open"].iter().any(|function| place.starts_with(function))
}

/// The first word after `key` in the thread's `status` file.
pub(crate) fn status(tid: Tid, key: &str) -> Option<String> {
    let text = fs::read(format!("/proc/{tid}/status")).ok()?;
    value_of(&String::from_utf8_lossy(&text), key).map(str::to_owned)
}

fn value_of<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    let rest = text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))?;
    rest.split_ascii_whitespace().next()
}

/// The numbers that name entries of a directory, in order.
fn numbers(directory: &str) -> io::Result<Vec<u32>> {
    let entries = fs::read_dir(directory)?.flatten();
    let mut numbers: Vec<_> =
        entries.filter_map(|e| e.file_name().to_str()?.parse().ok()).collect();
    numbers.sort_unstable();
    Ok(numbers)
}

#[cfg(test)]
mod tests {
    use super::*;
    use iotape_model::Descriptor;
    use std::io::{Seek, SeekFrom};

    #[test]
    fn open_files_have_their_path_position_and_sharing() {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        file.as_file().set_len(100).unwrap();
        file.seek(SeekFrom::Start(42)).unwrap();
        let _copy = file.as_file().try_clone().unwrap();
        let _again = fs::File::open(file.path()).unwrap();
        let path = Some(Bytes::from(file.path().canonicalize().unwrap().as_path()));

        let events = Snapshot::default().running(Pid(std::process::id()), Nanos::default());
        let found = events.unwrap().into_iter().filter_map(|event| match event.kind {
            EventKind::Descriptor(open) if open.path == path => Some(open),
            _ => None,
        });
        let summary = |open: Descriptor| {
            let fact = |field| open.attributes.get(field).unwrap();
            let access = fact(Field::OpenFlags) & O_ACCMODE;
            (fact(Field::Size), fact(Field::Position), access, open.same_as.is_some())
        };
        let mut found: Vec<_> = found.map(summary).collect();
        found.sort_unstable();
        let expected =
            [(100, 0, O_RDONLY, false), (100, 42, O_RDWR, false), (100, 42, O_RDWR, true)];
        assert_eq!(found, expected);
    }

    #[test]
    fn only_file_mappings_are_told() {
        let line = b"7f00-9f00 rw-s 00003000 fe:01 77     /srv/a b.db";
        let (path, fields) = parse_mapping(line).unwrap();
        assert_eq!(path, b"/srv/a b.db");
        let numbers = [Field::Count, Field::Offset, Field::Mode, Field::Flags, Field::Inode];
        let expected = [0x2000, 0x3000, PROT_READ | PROT_WRITE, MAP_SHARED, 77];
        assert_eq!(numbers.map(|field| fields.get(field).unwrap()), expected);
        assert_eq!(parse_mapping(b"7f00-9f00 rw-p 00000000 00:00 0   [anon:a/b]"), None);
    }
}
