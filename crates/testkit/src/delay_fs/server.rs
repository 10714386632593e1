//! Serves the kernel's requests from the backing directory.

use super::Cache;
use super::nodes::{self, Name, Nodes, attributes, by_descriptor};
use super::timer::{Kind, Timer};
use fuser::consts::{FOPEN_DIRECT_IO, FOPEN_KEEP_CACHE, FUSE_ASYNC_DIO, FUSE_PARALLEL_DIROPS};
use fuser::{
    FileAttr, FileType, Filesystem, KernelConfig, ReplyAttr, ReplyCreate, ReplyData,
    ReplyDirectory, ReplyEmpty, ReplyEntry, ReplyOpen, ReplyStatfs, ReplyWrite, Request, TimeOrNow,
};
use rustix::fs::{AtFlags, CWD, FallocateFlags, Mode, RenameFlags, Timespec, Timestamps};
use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Permissions};
use std::io::{Error, Result};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirEntryExt, FileExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

const VALID: &Duration = &Duration::from_secs(3600);

type Listing = Vec<(u64, FileType, OsString)>;

pub(super) struct Server {
    nodes: Nodes,
    open_flags: u32,
    timer: Arc<Timer>,
    files: HashMap<u64, File>,
    listings: HashMap<u64, Listing>,
    handles: u64,
}

/// Replies with `$success` if `$result` is `Ok($value)`, else with its error.
macro_rules! answer {
    ($reply:ident, $result:expr, $value:pat => $success:expr) => {
        match $result {
            Ok($value) => $success,
            Err(error) => $reply.error(Error::raw_os_error(&error).unwrap_or(libc::EIO)),
        }
    };
}

fn timespec(time: Option<TimeOrNow>) -> Timespec {
    match time {
        None => Timespec { tv_sec: 0, tv_nsec: rustix::fs::UTIME_OMIT },
        Some(TimeOrNow::Now) => Timespec { tv_sec: 0, tv_nsec: rustix::fs::UTIME_NOW },
        Some(TimeOrNow::SpecificTime(time)) => {
            let since = time.duration_since(UNIX_EPOCH).unwrap_or_default();
            Timespec { tv_sec: since.as_secs() as i64, tv_nsec: since.subsec_nanos().into() }
        }
    }
}

impl Server {
    pub(super) fn new(backing: PathBuf, cache: Cache, timer: Arc<Timer>) -> Server {
        let open_flags = if cache == Cache::None { FOPEN_DIRECT_IO } else { FOPEN_KEEP_CACHE };
        let (files, listings) = Default::default();
        Server { nodes: Nodes::new(backing), open_flags, timer, files, listings, handles: 0 }
    }

    /// Has `make` create `name`, and gives it to the caller, with `mode` whatever our own umask.
    fn make(
        &mut self,
        caller: &Request,
        name: Name,
        mode: Option<u32>,
        make: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<FileAttr> {
        let path = self.nodes.child(name)?;
        make(&path)?;
        std::os::unix::fs::lchown(&path, Some(caller.uid()), Some(caller.gid()))?;
        if let Some(mode) = mode {
            fs::set_permissions(&path, Permissions::from_mode(mode & 0o7777))?;
        }
        self.nodes.look_up(name)
    }

    fn make_node(&mut self, caller: &Request, name: Name, mode: u32) -> Result<FileAttr> {
        let kind = rustix::fs::FileType::from_raw_mode(mode);
        self.make(caller, name, Some(mode), |path| {
            Ok(rustix::fs::mknodat(CWD, path, kind, Mode::empty(), 0)?)
        })
    }

    fn open_node(&mut self, node: u64, flags: i32) -> Result<u64> {
        let write = flags & libc::O_ACCMODE != libc::O_RDONLY;
        let file = File::options().read(true).write(write).open(self.nodes.path(node)?)?;
        self.handles += 1;
        self.files.insert(self.handles, file);
        Ok(self.handles)
    }

    fn file(&self, handle: u64) -> Result<&File> {
        self.files.get(&handle).ok_or(rustix::io::Errno::BADF.into())
    }

    fn attributes_of(&self, node: u64) -> Result<FileAttr> {
        Ok(attributes(node, &self.nodes.pin(node)?.metadata()?))
    }

    fn list(&self, node: u64) -> Result<Listing> {
        let mut listing = [".", ".."].map(|name| (node, FileType::Directory, name.into())).to_vec();
        for entry in fs::read_dir(self.nodes.path(node)?)? {
            let entry = entry?;
            listing.push((entry.ino(), nodes::kind(entry.file_type()?), entry.file_name()));
        }
        Ok(listing)
    }
}

impl Filesystem for Server {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> std::result::Result<(), i32> {
        let _ = config.add_capabilities(FUSE_ASYNC_DIO | FUSE_PARALLEL_DIROPS);
        let _ = config.set_max_background(256);
        Ok(())
    }

    fn lookup(&mut self, _: &Request, parent: u64, name: &OsStr, reply: ReplyEntry) {
        answer!(reply, self.nodes.look_up((parent, name)), attr => reply.entry(VALID, &attr, 0));
    }

    fn forget(&mut self, _: &Request, node: u64, lookups: u64) {
        self.nodes.forget(node, lookups);
    }

    fn getattr(&mut self, _: &Request, node: u64, _: Option<u64>, reply: ReplyAttr) {
        answer!(reply, self.attributes_of(node), attr => reply.attr(VALID, &attr));
    }

    #[rustfmt::skip]
    fn setattr(
        &mut self, _: &Request, node: u64, mode: Option<u32>, uid: Option<u32>, gid: Option<u32>,
        size: Option<u64>, atime: Option<TimeOrNow>, mtime: Option<TimeOrNow>,
        _: Option<SystemTime>, _: Option<u64>, _: Option<SystemTime>, _: Option<SystemTime>,
        _: Option<SystemTime>, _: Option<u32>, reply: ReplyAttr,
    ) {
        let changed = self.nodes.pin(node).and_then(|pinned| {
            let path = by_descriptor(&pinned);
            if uid.is_some() || gid.is_some() {
                std::os::unix::fs::chown(&path, uid, gid)?;
            }
            if let Some(mode) = mode {
                fs::set_permissions(&path, Permissions::from_mode(mode & 0o7777))?;
            }
            if let Some(size) = size {
                File::options().write(true).open(&path)?.set_len(size)?;
            }
            let (last_access, last_modification) = (timespec(atime), timespec(mtime));
            let times = Timestamps { last_access, last_modification };
            rustix::fs::utimensat(CWD, &path, &times, AtFlags::empty())?;
            self.attributes_of(node)
        });
        answer!(reply, changed, attr => reply.attr(VALID, &attr));
    }

    fn readlink(&mut self, _: &Request, node: u64, reply: ReplyData) {
        let target = self.nodes.path(node).and_then(fs::read_link);
        answer!(reply, target, target => reply.data(target.as_os_str().as_bytes()));
    }

    #[rustfmt::skip]
    fn mknod(
        &mut self, caller: &Request, parent: u64, name: &OsStr, mode: u32, _: u32, _: u32,
        reply: ReplyEntry,
    ) {
        let made = self.make_node(caller, (parent, name), mode);
        answer!(reply, made, attr => reply.entry(VALID, &attr, 0));
    }

    #[rustfmt::skip]
    fn mkdir(
        &mut self, caller: &Request, parent: u64, name: &OsStr, mode: u32, _: u32,
        reply: ReplyEntry,
    ) {
        let made = self.make(caller, (parent, name), Some(mode), |path| fs::create_dir(path));
        answer!(reply, made, attr => reply.entry(VALID, &attr, 0));
    }

    fn symlink(&mut self, caller: &Request, at: u64, name: &OsStr, to: &Path, reply: ReplyEntry) {
        let made = self.make(caller, (at, name), None, |path| std::os::unix::fs::symlink(to, path));
        answer!(reply, made, attr => reply.entry(VALID, &attr, 0));
    }

    fn link(&mut self, _: &Request, node: u64, parent: u64, name: &OsStr, reply: ReplyEntry) {
        let linked = self.nodes.path(node).and_then(|old| {
            fs::hard_link(old, self.nodes.child((parent, name))?)?;
            self.nodes.look_up((parent, name))
        });
        answer!(reply, linked, attr => reply.entry(VALID, &attr, 0));
    }

    fn unlink(&mut self, _: &Request, parent: u64, name: &OsStr, reply: ReplyEmpty) {
        let removed = self.nodes.change(&[(parent, name)], |paths| fs::remove_file(&paths[0]));
        answer!(reply, removed, () => reply.ok());
    }

    fn rmdir(&mut self, _: &Request, parent: u64, name: &OsStr, reply: ReplyEmpty) {
        let removed = self.nodes.change(&[(parent, name)], |paths| fs::remove_dir(&paths[0]));
        answer!(reply, removed, () => reply.ok());
    }

    #[rustfmt::skip]
    fn rename(
        &mut self, _: &Request, parent: u64, name: &OsStr, new_parent: u64, new_name: &OsStr,
        flags: u32, reply: ReplyEmpty,
    ) {
        let renamed = self.nodes.change(&[(parent, name), (new_parent, new_name)], |paths| {
            let flags = RenameFlags::from_bits_retain(flags);
            Ok(rustix::fs::renameat_with(CWD, &paths[0], CWD, &paths[1], flags)?)
        });
        answer!(reply, renamed, () => reply.ok());
    }

    fn open(&mut self, _: &Request, node: u64, flags: i32, reply: ReplyOpen) {
        answer!(reply, self.open_node(node, flags), handle => reply.opened(handle, self.open_flags));
    }

    #[rustfmt::skip]
    fn create(
        &mut self, caller: &Request, parent: u64, name: &OsStr, mode: u32, _: u32, flags: i32,
        reply: ReplyCreate,
    ) {
        let made = self.make_node(caller, (parent, name), mode | libc::S_IFREG);
        let opened = made.and_then(|attr| Ok((self.open_node(attr.ino, flags)?, attr)));
        answer!(reply, opened, (handle, attr) => {
            reply.created(VALID, &attr, 0, handle, self.open_flags)
        });
    }

    #[rustfmt::skip]
    fn read(
        &mut self, _: &Request, _: u64, handle: u64, offset: i64, size: u32, _: i32,
        _: Option<u64>, reply: ReplyData,
    ) {
        let (came, mut data) = (Instant::now(), vec![0; size as usize]);
        let read = self.file(handle).and_then(|file| file.read_at(&mut data, offset as u64));
        answer!(reply, read, length => {
            self.timer.delay(Kind::Read, came, move || reply.data(&data[..length]))
        });
    }

    #[rustfmt::skip]
    fn write(
        &mut self, _: &Request, _: u64, handle: u64, offset: i64, data: &[u8], _: u32, _: i32,
        _: Option<u64>, reply: ReplyWrite,
    ) {
        let (came, length) = (Instant::now(), data.len() as u32);
        let written = self.file(handle).and_then(|file| file.write_all_at(data, offset as u64));
        answer!(reply, written, () => {
            self.timer.delay(Kind::Write, came, move || reply.written(length))
        });
    }

    #[rustfmt::skip]
    fn release(
        &mut self, _: &Request, _: u64, handle: u64, _: i32, _: Option<u64>, _: bool,
        reply: ReplyEmpty,
    ) {
        self.files.remove(&handle);
        reply.ok();
    }

    fn fsync(&mut self, _: &Request, _: u64, _: u64, _: bool, reply: ReplyEmpty) {
        self.timer.delay(Kind::Sync, Instant::now(), || reply.ok());
    }

    fn fsyncdir(
        &mut self,
        caller: &Request,
        node: u64,
        handle: u64,
        data: bool,
        reply: ReplyEmpty,
    ) {
        self.fsync(caller, node, handle, data, reply);
    }

    fn opendir(&mut self, _: &Request, _: u64, _: i32, reply: ReplyOpen) {
        self.handles += 1;
        reply.opened(self.handles, 0);
    }

    fn readdir(&mut self, _: &Request, node: u64, handle: u64, at: i64, mut reply: ReplyDirectory) {
        // Later parts come from the first one's listing, so that removals do not shift them.
        let listing = match self.listings.remove(&handle) {
            Some(listing) if at > 0 => Ok(listing),
            _ => self.list(node),
        };
        answer!(reply, listing, listing => {
            for (next, (node, kind, name)) in (1..).zip(&listing).skip(at as usize) {
                if reply.add(*node, next, *kind, name) {
                    break;
                }
            }
            self.listings.insert(handle, listing);
            reply.ok();
        });
    }

    fn releasedir(&mut self, _: &Request, _: u64, handle: u64, _: i32, reply: ReplyEmpty) {
        self.listings.remove(&handle);
        reply.ok();
    }

    fn statfs(&mut self, _: &Request, _: u64, reply: ReplyStatfs) {
        let root = self.nodes.path(fuser::FUSE_ROOT_ID);
        answer!(reply, root.and_then(|root| Ok(rustix::fs::statvfs(root)?)), of => {
            let (size, longest) = (of.f_frsize as u32, of.f_namemax as u32);
            let (blocks, free, files) = (of.f_blocks, of.f_bavail, of.f_files);
            reply.statfs(blocks, free, free, files, of.f_ffree, size, longest, size)
        });
    }

    #[rustfmt::skip]
    fn fallocate(
        &mut self, _: &Request, _: u64, handle: u64, offset: i64, length: i64, mode: i32,
        reply: ReplyEmpty,
    ) {
        let mode = FallocateFlags::from_bits_retain(mode as u32);
        let allocate = |file| Ok(rustix::fs::fallocate(file, mode, offset as u64, length as u64)?);
        answer!(reply, self.file(handle).and_then(allocate), () => reply.ok());
    }
}
