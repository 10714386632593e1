//! Reads a stopped tracee's memory. Its pointers are untrusted: a bad one gives `None`.

use super::kernel;
use crate::convention;
pub(super) use crate::convention::{number, signed};
use iotape_model::{Arch, Bytes, Tid};
use std::cell::Cell;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

const PATH_MAX: usize = 4096;
/// The most buffers that the kernel takes in one call.
const IOV_MAX: u64 = 1024;

/// A thread's memory, during one call.
pub(super) struct Memory {
    tid: Tid,
    pub(super) arch: Arch,
    refused: Cell<bool>,
}

impl Memory {
    pub(super) fn new(tid: Tid, arch: Arch) -> Memory {
        Memory { tid, arch, refused: Cell::new(false) }
    }

    /// The width of a pointer.
    pub(super) fn word(&self) -> usize {
        convention::word(self.arch)
    }

    /// Whether a read failed for want of permission, so that the call is not fully known.
    pub(super) fn was_refused(&self) -> bool {
        self.refused.get()
    }

    /// Reads up to the first page that is not there.
    fn read_some(&self, address: u64, buffer: &mut [u8]) -> usize {
        if address == 0 {
            return 0;
        }
        // ARM lets a pointer carry a tag in its top byte.
        let address = if self.arch == Arch::Aarch64 { address << 8 >> 8 } else { address };
        let read = kernel::read_memory(self.tid, address, buffer).or_else(|error| {
            match error.raw_os_error() {
                // Sandboxes often forbid the quick way alone.
                Some(libc::EPERM | libc::ENOSYS) => {
                    File::open(format!("/proc/{}/mem", self.tid))?.read_at(buffer, address)
                }
                _ => Err(error),
            }
        });
        if read.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied) {
            self.refused.set(true);
        }
        read.unwrap_or(0)
    }

    pub(super) fn fill(&self, address: u64, buffer: &mut [u8]) -> Option<()> {
        (self.read_some(address, buffer) == buffer.len()).then_some(())
    }

    pub(super) fn array<const N: usize>(&self, address: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.fill(address, &mut bytes).map(|()| bytes)
    }

    pub(super) fn bytes(&self, address: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.fill(address, &mut bytes).map(|()| bytes)
    }

    /// The unsigned number of `width` bytes at `address`.
    pub(super) fn number(&self, address: u64, width: usize) -> Option<u64> {
        let mut word = [0; 8];
        self.fill(address, &mut word[..width]).map(|()| u64::from_le_bytes(word))
    }

    /// A string that ends in a zero byte. One that is too long for a path is cut where the kernel
    /// stops reading it, so that it is still too long.
    pub(super) fn text(&self, address: u64) -> Option<Bytes> {
        let (mut text, mut length) = ([0; PATH_MAX], 0);
        // Most paths are short, and each page that is read costs time.
        for end in [256, PATH_MAX] {
            length += self.read_some(address.checked_add(length as u64)?, &mut text[length..end]);
            if let Some(zero) = text[..length].iter().position(|&byte| byte == 0) {
                return Some(text[..zero].into());
            }
        }
        (length == PATH_MAX).then(|| text[..].into())
    }

    /// The summed length of an array of `count` buffers.
    pub(super) fn vector_length(&self, address: u64, count: u64) -> Option<i64> {
        if count > IOV_MAX {
            return None;
        }
        let (word, mut part, mut sum) = (self.word(), [0; 1024], 0i64);
        let size = count as usize * 2 * word;
        for done in (0..size).step_by(part.len()) {
            let part = &mut part[..(size - done).min(1024)];
            self.fill(address.checked_add(done as u64)?, part)?;
            for buffer in part.chunks_exact(2 * word) {
                sum = sum.checked_add_unsigned(number(buffer, word, word))?;
            }
        }
        Some(sum)
    }
}
