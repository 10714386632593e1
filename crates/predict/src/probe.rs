//! Measures a real disk, with direct I/O on a scratch file that has no name.
//!
//! A limit on operations would pass for latency if requests came back to back. So the limits are
//! measured first, and single requests are then spaced out until none is held back.

use crate::disk::{Disk, FileSystem};
use iotape_model::Nanos;
use iotape_model::units::Size;
use rustix::fs::{
    AtFlags, OFlags, StatxFlags, fcntl_getfl, fcntl_setfl, fstatfs, major, minor, statx,
};
use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

const SMALL: usize = 4096;
const LARGE: usize = 1 << 20;
const LEAST_SIZE: u64 = 16 << 20;
const MOST_SIZE: u64 = 1 << 30;
const MOST_THREADS: usize = 256;
/// The share of the whole time that each kind of phase takes. There are four measurements of a
/// limit with up to five trials before each, and three of single requests.
const FILLING: f64 = 0.1;
const TRIAL: f64 = 0.0125;
const LIMIT: f64 = 0.1;
const SINGLE: f64 = 0.08;

/// Why a disk could not be measured.
#[derive(Debug, thiserror::Error)]
pub enum ProbeError {
    /// The scratch file could not be made.
    #[error("cannot make a scratch file there: {0}")]
    Scratch(io::Error),
    /// The file system does not have `O_DIRECT`.
    #[error("its file system has no direct I/O, so only the page cache could be measured")]
    NoDirect,
    /// The file system is nearly full.
    #[error("only {} are free there, and a probe needs {}", Size(*.0), Size(4 * LEAST_SIZE))]
    NoRoom(u64),
    /// A read, write or sync failed.
    #[error("I/O on the scratch file failed: {0}")]
    Io(#[from] io::Error),
}

/// What a probe found.
#[derive(Clone, Debug)]
pub struct Probed {
    /// The disk.
    pub disk: Disk,
    /// The bytes of the scratch file.
    pub bytes: u64,
    /// Whether the file system is in memory, and has no disk under it.
    pub is_in_memory: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Access {
    Read,
    Write,
}

/// Random bytes that are aligned for direct I/O, so that no disk can compress them.
struct Buffer {
    bytes: Vec<u8>,
    size: usize,
    random: fastrand::Rng,
}

impl Buffer {
    fn new(size: usize) -> Buffer {
        let (mut bytes, mut random) = (vec![0; size + SMALL], fastrand::Rng::new());
        random.fill(&mut bytes);
        Buffer { bytes, size, random }
    }

    fn transfer(&mut self, file: &File, access: Access, offset: u64) -> io::Result<()> {
        let start = self.bytes.as_ptr().align_offset(SMALL);
        let bytes = &mut self.bytes[start..][..self.size];
        if access == Access::Read {
            return file.read_exact_at(bytes, offset);
        }
        // Nor can it find that it has a block already.
        bytes.chunks_mut(SMALL).for_each(|block| self.random.fill(&mut block[..8]));
        file.write_all_at(bytes, offset)
    }
}

/// Whether the file system accepts `O_DIRECT` and ignores it, as ext4 does with `data=journal`, and
/// OpenZFS before 2.3.
fn uses_cache_anyway(file: &File) -> bool {
    const ZFS: u32 = 0x2fc1_2fc1;
    if fstatfs(file).is_ok_and(|found| found.f_type as u32 == ZFS) {
        let setting = std::fs::read("/sys/module/zfs/parameters/zfs_dio_enabled");
        return !setting.is_ok_and(|setting| setting.starts_with(b"1"));
    }
    statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::DIOALIGN).is_ok_and(|found| {
        found.stx_mask & StatxFlags::DIOALIGN.bits() != 0 && found.stx_dio_offset_align == 0
    })
}

struct Scratch {
    file: File,
    bytes: u64,
    time: Duration,
}

impl Scratch {
    fn new(directory: &Path, time: Duration) -> Result<Scratch, ProbeError> {
        let file = tempfile::tempfile_in(directory).map_err(ProbeError::Scratch)?;
        let flags = fcntl_getfl(&file).map_err(io::Error::from)?;
        fcntl_setfl(&file, flags | OFlags::DIRECT).map_err(|_| ProbeError::NoDirect)?;
        if uses_cache_anyway(&file) {
            return Err(ProbeError::NoDirect);
        }
        let space = rustix::fs::fstatvfs(&file).map_err(io::Error::from)?;
        let free = space.f_bavail.saturating_mul(space.f_frsize);
        if free < 4 * LEAST_SIZE {
            return Err(ProbeError::NoRoom(free));
        }
        let (mut buffer, mut bytes, start) = (Buffer::new(LARGE), 0, Instant::now());
        while bytes + LARGE as u64 <= MOST_SIZE.min(free / 4)
            && (bytes == 0 || start.elapsed() < time.mul_f64(FILLING))
        {
            buffer.transfer(&file, Access::Write, bytes)?;
            bytes += LARGE as u64;
        }
        file.sync_all()?;
        Ok(Scratch { file, bytes, time })
    }

    fn anywhere(&self, buffer: &mut Buffer, access: Access) -> io::Result<()> {
        let offset = buffer.random.u64(..self.bytes / buffer.size as u64) * buffer.size as u64;
        buffer.transfer(&self.file, access, offset)
    }

    /// The requests a second that some threads get done. It counts from one completion to another,
    /// and leaves out the first quarter of the time, in which a limit may still have credit.
    fn rate(&self, access: Access, size: usize, threads: usize, share: f64) -> io::Result<f64> {
        let (stop, done, latest) = (AtomicBool::new(false), AtomicU64::new(0), AtomicU64::new(0));
        let start = Instant::now();
        let work = |mut buffer: Buffer| {
            while !stop.load(Relaxed) {
                self.anywhere(&mut buffer, access).inspect_err(|_| stop.store(true, Relaxed))?;
                latest.fetch_max(Nanos::from(start.elapsed()).0, Relaxed);
                done.fetch_add(1, Relaxed);
            }
            Ok(())
        };
        let sample = |after: f64, beyond: u64| {
            std::thread::sleep(self.time.mul_f64(share * after));
            while done.load(Relaxed) <= beyond && !stop.load(Relaxed) {
                std::thread::sleep(Duration::from_millis(1));
            }
            (done.load(Relaxed), Nanos(latest.load(Relaxed)))
        };
        let buffers = Vec::from_iter((0..threads).map(|_| Buffer::new(size)));
        std::thread::scope(|scope| {
            let spawn = |buffer| std::thread::Builder::new().spawn_scoped(scope, || work(buffer));
            let workers: io::Result<Vec<_>> = buffers.into_iter().map(spawn).collect();
            let workers = workers.inspect_err(|_| stop.store(true, Relaxed))?;
            let first = sample(0.25, 0);
            let last = sample(0.75, first.0);
            stop.store(true, Relaxed);
            workers.into_iter().try_for_each(|worker| -> io::Result<()> {
                worker.join().expect("a worker does not panic")
            })?;
            Ok((last.0 - first.0) as f64 / (last.1 - first.1).seconds().max(1e-6))
        })
    }

    /// The most requests a second. Threads are added only while that helps, since those of a slow
    /// disk take long to drain.
    fn limit(&self, access: Access, size: usize) -> io::Result<f64> {
        let most = if size == LARGE { MOST_THREADS / 4 } else { MOST_THREADS };
        let (mut threads, mut best) = (1, (0.0, 1));
        while threads <= most {
            let rate = self.rate(access, size, threads, TRIAL)?;
            let has_helped = rate > 1.2 * best.0;
            if rate > 0.9 * best.0 {
                best = (rate, threads);
            }
            if !has_helped {
                break;
            }
            threads *= 4;
        }
        self.rate(access, size, best.1, LIMIT)
    }

    /// The median time of something that `then` does after `first`, at a pace that the limit of
    /// `iops` never holds back.
    fn median(
        &self,
        iops: f64,
        mut first: impl FnMut() -> io::Result<()>,
        mut then: impl FnMut() -> io::Result<()>,
    ) -> io::Result<Nanos> {
        let (mut times, start) = (Vec::new(), Instant::now());
        let spacing = Duration::from_secs_f64(1.25 / iops);
        while times.len() < 3 || start.elapsed() < self.time.mul_f64(SINGLE) {
            let round = Instant::now();
            first()?;
            let timed = Instant::now();
            then()?;
            times.push(timed.elapsed());
            std::thread::sleep(spacing.saturating_sub(round.elapsed()));
        }
        let middle = times.len() / 2;
        Ok((*times.select_nth_unstable(middle).1).into())
    }

    /// A setting of the queue of the device that the file is on.
    fn queue_setting(&self, name: &str) -> Option<u64> {
        let device = self.file.metadata().ok()?.dev();
        let node = PathBuf::from(format!("/sys/dev/block/{}:{}", major(device), minor(device)));
        // A partition has its disk's.
        let read = |queue: &str| std::fs::read_to_string(node.join(queue).join(name)).ok();
        read("queue").or_else(|| read("../queue"))?.trim().parse().ok()
    }
}

/// Measures the disk under `directory`, in about `time`. `progress` is told of each phase.
pub fn probe(
    directory: &Path,
    time: Duration,
    mut progress: impl FnMut(&str),
) -> Result<Probed, ProbeError> {
    progress("writing a scratch file");
    let scratch = Scratch::new(directory, time)?;
    let mut measure = |access, name: &str| -> io::Result<(f64, f64, Nanos)> {
        progress(&format!("measuring {name}"));
        let throughput = scratch.limit(access, LARGE)? * LARGE as f64;
        let iops = scratch.limit(access, SMALL)?;
        let mut buffer = Buffer::new(SMALL);
        let latency = scratch.median(iops, || Ok(()), || scratch.anywhere(&mut buffer, access))?;
        Ok((iops, throughput, latency))
    };
    let (iops, throughput, latency) = measure(Access::Read, "reads")?;
    let (write_iops, write_throughput, write_latency) = measure(Access::Write, "writes")?;
    progress("measuring flushes");
    let mut buffer = Buffer::new(SMALL);
    let overwrite = || scratch.anywhere(&mut buffer, Access::Write);
    let magic = fstatfs(&scratch.file).map_err(io::Error::from)?.f_type as u32;
    let file_system = match magic {
        0xef53 => Some(FileSystem::Ext4),
        0x5846_5342 => Some(FileSystem::Xfs),
        0x9123_683e => Some(FileSystem::Btrfs),
        _ => None,
    };
    let is_btrfs = file_system == Some(FileSystem::Btrfs);
    let pace = write_iops / if is_btrfs { 4.0 } else { 1.0 };
    let mut flush = scratch.median(pace, overwrite, || scratch.file.sync_data())?;
    let fua = scratch.queue_setting("fua") == Some(1);
    if is_btrfs {
        // It overwrites nothing in place, so each sync is a commit.
        flush = Nanos((flush - write_latency - write_latency).0 / if fua { 1 } else { 2 });
    }
    // A disk that moves more than its limit would allow in operations of the usual size counts
    // larger ones.
    let moved = (throughput / iops).max(write_throughput / write_iops);
    let disk = Disk {
        latency,
        iops: Some(iops),
        throughput: Some(throughput),
        flush,
        write_latency: Some(write_latency),
        write_iops: Some(write_iops),
        write_throughput: Some(write_throughput),
        operation_size: (moved > 1.2 * (256 << 10) as f64).then_some(2 * LARGE as u64),
        fua,
        readahead: scratch.queue_setting("read_ahead_kb").map(|kib| kib << 10),
        file_system,
        ..Disk::default()
    };
    Ok(Probed { disk, bytes: scratch.bytes, is_in_memory: magic == 0x0102_1994 })
}
