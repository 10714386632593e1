//! Opening a device or an image, past the guards against destroying data.

#![allow(unsafe_code)]

use super::contents::Scanner;
use super::{OntoError, signatures};
use iotape_model::{BlockOp, Bytes};
use rustix::fs::{AtFlags, FallocateFlags, OFlags, StatxFlags};
use std::fs::{self, File, Metadata};
use std::io::{self, Seek, SeekFrom};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

/// What a replay may do to its target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Read it.
    Read,
    /// Write it, if it is blank but for what replays have written.
    Write,
    /// Write it, whatever it holds. A device that is in use is still refused.
    Destroy,
}

/// A block device or an image, open for direct I/O.
pub struct Target {
    pub(super) name: Bytes,
    pub(super) file: File,
    /// Its size, in whole blocks.
    pub(super) size: u64,
    /// The unit of direct I/O on it.
    pub(super) block: u64,
    pub(super) is_device: bool,
    /// Whether it is open for writing.
    pub(super) writes: bool,
    /// Whether it may hold data that was not seen, and that must not be destroyed.
    is_only_sampled: bool,
}

impl Target {
    /// Opens what is at `path`; it is never created.
    pub fn open(path: &Path, access: Access) -> Result<Target, OntoError> {
        let name = Bytes::from(path);
        let refuse = |reason: String| OntoError::Refused { target: name.clone(), reason };
        let failed = |cause| OntoError::io::<io::Error>(format!("open {name}"))(cause);
        // Opening some character devices has effects, so the kind is checked first.
        let found = fs::metadata(path).map_err(failed)?;
        let is_device = found.file_type().is_block_device();
        if !is_device && !found.is_file() {
            return Err(refuse("it is neither a block device nor an image file; make an image with `fallocate -l SIZE FILE`".into()));
        }
        let writes = access != Access::Read;
        let exclusive = if writes && is_device { libc::O_EXCL } else { 0 };
        let mut file =
            match File::options().read(true).write(writes).custom_flags(exclusive).open(path) {
                Err(cause) if cause.raw_os_error() == Some(libc::EBUSY) => {
                    return Err(refuse(
                    "it is in use (mounted, swap, or part of a volume), and is never written then"
                        .into(),
                ));
                }
                opened => opened.map_err(failed)?,
            };
        let size = file.seek(SeekFrom::End(0)).map_err(failed)?;
        let block = block_size(&file, is_device);
        if size < block {
            return Err(refuse("it is empty; make an image with `fallocate -l SIZE FILE`".into()));
        }
        if rustix::fs::fcntl_setfl(&file, OFlags::DIRECT).is_err() {
            return Err(refuse("its file system has no direct I/O, so the replay would measure the page cache; put the image on another".into()));
        }
        let size = size - size % block;
        let is_only_sampled = access == Access::Write && !Scanner::reads_whole(size);
        let target =
            Target { name: name.clone(), file, size, block, is_device, writes, is_only_sampled };
        if access == Access::Write {
            if let Some(offset) = Scanner::new(&target.file, block).survey(size).map_err(failed)? {
                return Err(target.holds_data(offset));
            }
            if let Some(device) = loop_device_on(&target.file.metadata().map_err(failed)?) {
                return Err(target.needs_destroy(format!("it backs {device}")));
            }
        }
        Ok(target)
    }

    /// Fails if any of these ranges, which the replay is to change, holds data that the samples of
    /// a large target missed.
    pub(super) fn require_expendable(
        &self,
        ranges: impl Iterator<Item = io::Result<Range<u64>>>,
    ) -> Result<(), OntoError> {
        let mut scanner = Scanner::new(&self.file, self.block);
        for range in ranges.take_while(|_| self.is_only_sampled) {
            let found = range.and_then(|range| scanner.data_in(range));
            if let Some(offset) = found.map_err(OntoError::io(format!("read {}", self.name)))? {
                return Err(self.holds_data(offset));
            }
        }
        Ok(())
    }

    fn holds_data(&self, offset: u64) -> OntoError {
        // Signatures are short and unaligned, so they are read through the page cache.
        let buffered = rustix::fs::fcntl_setfl(&self.file, OFlags::empty());
        let known = buffered.ok().and_then(|()| signatures::find(&self.file, self.size).ok()?);
        self.needs_destroy(match known {
            Some(what) => format!("it holds {what}"),
            None => format!("it holds data that iotape did not write, from byte {offset}"),
        })
    }

    fn needs_destroy(&self, cause: String) -> OntoError {
        let reason = format!(
            "{cause}, which the replay's writes would destroy; if that is what you want, add --destroy"
        );
        OntoError::Refused { target: self.name.clone(), reason }
    }

    /// Discards or zeroes a range, and returns when that is done.
    pub(super) fn erase(&self, op: BlockOp, offset: u64, bytes: u64) -> io::Result<()> {
        const BLKDISCARD: libc::Ioctl = 0x1277;
        if op == BlockOp::Discard && self.is_device {
            // SAFETY: the request reads two 64-bit numbers, and the array outlives the call.
            let status =
                unsafe { libc::ioctl(self.file.as_raw_fd(), BLKDISCARD, [offset, bytes].as_ptr()) };
            return if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) };
        }
        let how = if op == BlockOp::Discard {
            FallocateFlags::PUNCH_HOLE
        } else {
            FallocateFlags::ZERO_RANGE
        };
        Ok(rustix::fs::fallocate(&self.file, how | FallocateFlags::KEEP_SIZE, offset, bytes)?)
    }
}

fn block_size(file: &File, is_device: bool) -> u64 {
    let of_device = || rustix::fs::ioctl_blksszget(file).ok();
    let of_file = || {
        Some(
            rustix::fs::statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::DIOALIGN)
                .ok()?
                .stx_dio_offset_align,
        )
    };
    u64::from(if is_device { of_device() } else { of_file() }.unwrap_or(0).max(512))
}

/// The loop device that is set up on this file or device.
fn loop_device_on(target: &Metadata) -> Option<String> {
    use std::os::unix::ffi::OsStrExt;
    let identity =
        |file: &Metadata| if file.is_file() { (file.dev(), file.ino()) } else { (file.rdev(), 0) };
    fs::read_dir("/sys/block").ok()?.flatten().find_map(|device| {
        let backing = fs::read(device.path().join("loop/backing_file")).ok()?;
        let backing =
            fs::metadata(std::ffi::OsStr::from_bytes(backing.strip_suffix(b"\n")?)).ok()?;
        (identity(&backing) == identity(target))
            .then(|| format!("/dev/{}", device.file_name().display()))
    })
}
