//! Asks a file system for a file's extents.

#![allow(unsafe_code)]

use iotape_model::{Device, Extent, ExtentState};
use std::os::fd::{AsRawFd, OwnedFd};

const FS_IOC_FIEMAP: u32 = 0xc020_660b;
const EXTENT_LAST: u32 = 1;
const EXTENT_DELALLOC: u32 = 4;
const EXTENT_UNWRITTEN: u32 = 0x800;

/// The extents of one call, for which some file systems keep the file's writers waiting.
const BATCH: usize = 128;
/// No more of a file is mapped, since its extent tree may have to be read from storage.
const MOST_BATCHES: usize = 2048;

/// The kernel's `struct fiemap`, with room for a batch.
#[repr(C)]
struct Request {
    start: u64,
    length: u64,
    flags: u32,
    mapped: u32,
    room: u32,
    reserved: u32,
    extents: [KernelExtent; BATCH],
}

/// The kernel's `struct fiemap_extent`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct KernelExtent {
    logical: u64,
    physical: u64,
    length: u64,
    reserved: [u64; 2],
    flags: u32,
    more_reserved: [u32; 3],
}

/// The runs of the open `file` from its start, as far as they can be had. It writes nothing back.
pub fn extents(open: &OwnedFd, file: (Device, u64)) -> Vec<Extent> {
    let Ok(size) = rustix::fs::fstat(open).map(|stat| stat.st_size as u64) else {
        return Vec::new();
    };
    let mut runs: Vec<Extent> = Vec::new();
    let mut start = 0;
    let mut extend = |start: &mut u64, end: u64, state| {
        match runs.last_mut() {
            _ if end <= *start => return,
            Some(last) if last.state == state => last.range.end = end,
            _ => runs.push(Extent { file, range: *start..end, state }),
        }
        *start = end;
    };
    for _ in 0..MOST_BATCHES {
        let Some(batch) = batch_from(open, start) else { break };
        for found in &batch {
            let state = match found.flags {
                flags if flags & EXTENT_DELALLOC != 0 => ExtentState::Delayed,
                flags if flags & EXTENT_UNWRITTEN != 0 => ExtentState::Unwritten,
                _ => ExtentState::Data,
            };
            extend(&mut start, found.logical, ExtentState::Hole);
            extend(&mut start, found.logical.saturating_add(found.length), state);
        }
        if batch.last().is_none_or(|last| last.flags & EXTENT_LAST != 0) {
            extend(&mut start, size, ExtentState::Hole);
            break;
        }
    }
    runs
}

fn batch_from(open: &OwnedFd, start: u64) -> Option<Vec<KernelExtent>> {
    let mut request = Request {
        start,
        length: u64::MAX - start,
        flags: 0,
        mapped: 0,
        room: BATCH as u32,
        reserved: 0,
        extents: [KernelExtent::default(); BATCH],
    };
    // SAFETY: the request has the kernel's layout, and room for as many extents as it says.
    let result = unsafe { libc::ioctl(open.as_raw_fd(), FS_IOC_FIEMAP as _, &mut request) };
    request.extents.get(..request.mapped as usize).filter(|_| result == 0).map(Vec::from)
}
