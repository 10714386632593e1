//! Makes a replay fetch what the program did: it evicts pages that the program had lost, and reads
//! in place of the metadata that the program found cold.
//!
//! Linux has no way to drop one tree's inodes and directories from memory, short of unmounting its
//! file system. So a call that read some gets as many direct reads, of as many bytes, from a
//! nameless file beside the tree.

use super::resolving::raw;
use super::{Issuer, News, call, input, output};
use crate::prepare::{Cache, Step};
use crate::run::Roots;
use iotape_model::constants::{MADV_PAGEOUT, POSIX_FADV_DONTNEED};
use iotape_model::{PAGE, Sys};
use iotape_workload::{Call, ColdMetadata, Op, Slot};
use rustix::fs::{Mode, OFlags};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};

/// The bounds of a stand-in file's size. The least holds the longest read of metadata.
const STAND_IN_BYTES: [u64; 2] = [1 << 20, 16 << 20];
const LARGEST_FOLIO: u64 = 2 << 20;

/// What one copy of a replay does about the caches while it runs.
pub struct Paging {
    /// Whether it follows the recording's misses. If not, what is cached stays so.
    misses: bool,
    /// For each root, by its descriptor, the file that stands in for its metadata.
    stand_ins: Vec<(i64, File)>,
    stand_in_pages: u64,
}

impl Paging {
    /// For a replay whose calls fetched this many bytes of `metadata`.
    pub fn new(roots: &Roots, cache: Cache, metadata: u64) -> Paging {
        let misses = cache != Cache::Warm && !Step::Cache.is_left_out();
        let bytes = metadata.clamp(STAND_IN_BYTES[0], STAND_IN_BYTES[1]);
        let roots = roots.all().filter(|_| misses && metadata > 0);
        let stand_ins = roots.filter_map(|root| Some((raw(root), stand_in(root, bytes).ok()?)));
        Paging { misses, stand_ins: stand_ins.collect(), stand_in_pages: bytes / PAGE }
    }
}

fn stand_in(root: BorrowedFd, bytes: u64) -> io::Result<File> {
    let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::NOATIME | OFlags::CLOEXEC;
    let mut file = File::from(rustix::fs::openat(root, ".", flags, Mode::RUSR | Mode::WUSR)?);
    let mut data = vec![0; bytes as usize];
    fastrand::fill(&mut data);
    file.write_all(&data)?;
    file.sync_all()?;
    rustix::fs::fcntl_setfl(&file, OFlags::DIRECT | OFlags::NOATIME)?;
    Ok(file)
}

impl Issuer<'_> {
    /// Makes the reads that stand in for the metadata which a call fetched.
    #[cold]
    pub(super) fn fetch_metadata(
        &mut self,
        node: &Call,
        ColdMetadata { pages, reads }: ColdMetadata,
    ) {
        let (paging, roots) = (&self.copy.paging, self.finder.resolution.roots);
        if !paging.misses {
            return;
        }
        let root = match node.op {
            Op::Path { path, .. } if !path.text.is_empty() => roots.of(path.text.to_bytes()),
            Op::Path { path, .. } => roots.of(&self.slots.rest(path.base).path),
            Op::File { file: slot, .. } | Op::Mapping { mapping: slot, .. } => {
                roots.of(&self.slots.rest(slot).path)
            }
            Op::Ring { .. } => roots.main,
        };
        let found = paging.stand_ins.iter().find(|(known, _)| Some(*known) == root.map(raw));
        let Some((_, file)) = found else {
            return self.news.push(News::Warning(
                "the program read inodes or directories from storage, and the replay found them cached",
            ));
        };
        let sink = self.buffers.sink();
        for read in 0..reads {
            let length = pages * (read + 1) / reads - pages * read / reads;
            let offset = fastrand::u64(..=paging.stand_in_pages.saturating_sub(length)) * PAGE;
            let count = (length * PAGE).min(sink.length as u64);
            let arguments = [raw(file.as_fd()), sink.address as i64, count as i64, offset as i64];
            // SAFETY: the sink holds `count` bytes.
            unsafe { call(Sys::Pread64, arguments) };
        }
    }

    /// Unmaps a part of a mapping, whose pages could not be evicted otherwise.
    pub(super) fn evict_mapped(&self, slot: Slot, offset: i64, length: i64) -> i64 {
        let mapping = self.slots.rest(slot).mapping.filter(|_| self.copy.paging.misses);
        let Some(mapping) = mapping.filter(|mapping| offset < mapping.length) else { return 0 };
        let length = length.min(mapping.length - offset);
        // SAFETY: the range lies within the slot's mapping, to which nothing else refers.
        unsafe { call(Sys::Madvise, [mapping.address + offset, length, MADV_PAGEOUT]) }
    }

    /// Takes some pages of an open file out of the cache.
    pub(super) fn evict(&self, fd: i64, offset: u64, count: u64) -> i64 {
        const WRITE_AND_WAIT: i64 = 7;
        if !self.copy.paging.misses {
            return 0;
        }
        let (mut start, mut end) = (offset, offset.saturating_add(count));
        let range = |start: u64, end: u64, how| [fd, start as i64, (end - start) as i64, how];
        let found = cached(fd, offset, count);
        if found.is_some_and(|found| found.pages == 0) {
            return 0;
        }
        if found.is_none_or(|found| found.dirty + found.writeback > 0) {
            // SAFETY: it takes no pointer.
            unsafe { call(Sys::SyncFileRange, range(start, end, WRITE_AND_WAIT)) };
        }
        // The kernel keeps a folio that lies only partly in the range. Reclaim, too, takes it whole.
        let edges = [offset, end.saturating_sub(PAGE)];
        let mut unit = PAGE;
        loop {
            // SAFETY: it takes no pointer.
            unsafe { call(Sys::Fadvise64, range(start, end, POSIX_FADV_DONTNEED)) };
            let stays = |page| cached(fd, page, PAGE).is_some_and(|found| found.pages > 0);
            let first = stays(edges[0]);
            let last = if count > PAGE { stays(edges[1]) } else { first };
            unit *= 2;
            if !first && !last || unit > LARGEST_FOLIO {
                return 0;
            }
            if first {
                start = start / unit * unit;
            }
            if last {
                end = end.div_ceil(unit).saturating_mul(unit);
            }
        }
    }
}

/// The kernel's `struct cachestat`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct CacheStat {
    pages: u64,
    dirty: u64,
    writeback: u64,
    evicted: [u64; 2],
}

/// What the page cache holds of a range, where the kernel tells (Linux 6.5).
fn cached(fd: i64, offset: u64, count: u64) -> Option<CacheStat> {
    const CACHESTAT: libc::c_long = 451;
    let (range, mut found) = ([offset, count], CacheStat::default());
    // SAFETY: the two have the layouts of `struct cachestat_range` and `struct cachestat`.
    let result = unsafe { libc::syscall(CACHESTAT, fd, input(&range), output(&mut found), 0) };
    (result == 0).then_some(found)
}
