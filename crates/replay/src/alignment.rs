//! Finds direct I/O that a target would refuse, before any call is made.

use crate::prepare::root;
use crate::{Options, Place};
use foldhash::HashMap;
use iotape_model::constants::O_DIRECT;
use iotape_model::units::counted;
use iotape_model::{Bytes, CallOp, Device, path};
use rustix::fs::{self, AtFlags, Mode, OFlags, StatxFlags};
use rustix::io::Errno;
use std::os::fd::OwnedFd;

/// Files in further directories are not looked at.
const MOST_DIRECTORIES: usize = 1000;
/// No device needs more alignment than 2 to the power of this.
const LARGEST: usize = 16;

/// How a trace's direct reads and writes are aligned.
#[derive(Default)]
pub struct DirectUse {
    /// By directory: one of its files, and the number of transfers with each power of two.
    directories: HashMap<Bytes, (Bytes, [u64; LARGEST + 1])>,
}

/// Direct I/O that a target would refuse.
pub struct Misfit {
    /// Whether so much of the direct I/O would fail that a replay would say nothing.
    pub is_fatal: bool,
    /// One of the traced files.
    pub path: Bytes,
    /// The cause and the cure; safe to print.
    pub detail: String,
}

impl DirectUse {
    /// Takes a call.
    #[inline]
    pub fn see(&mut self, op: &CallOp) {
        let Some(data) = op.write.or(op.read) else { return };
        if data.file.flags.unwrap_or(0) & O_DIRECT == 0 || data.bytes == 0 {
            return;
        }
        let directory = path::split(&data.file.path).0;
        if self.directories.len() < MOST_DIRECTORIES && !self.directories.contains_key(directory) {
            self.directories.insert(directory.into(), (data.file.path.clone(), Default::default()));
        }
        if let Some((_, counts)) = self.directories.get_mut(directory) {
            let edges = data.offset.unwrap_or(0) | data.asked.unwrap_or(data.bytes);
            counts[(edges.trailing_zeros() as usize).min(LARGEST)] += 1;
        }
    }

    /// What the storage of a replay in `place` would refuse of it.
    pub fn misfit(&self, place: &Place, options: &Options) -> Option<Misfit> {
        let (mut needs, mut all, mut refused) = (HashMap::default(), 0, Vec::new());
        for (file, counts) in self.directories.values() {
            let Some(directory) = directory_for(file, place, options) else {
                continue;
            };
            let device = fs::fstat(&directory).ok()?.st_dev;
            let need = *needs.entry(device).or_insert_with(|| need_of(&directory, device));
            let smaller = need.map_or(LARGEST + 1, |need| (need.ilog2() as usize).min(LARGEST));
            all += counts.iter().sum::<u64>();
            refused.push((counts[..smaller].iter().sum::<u64>(), file, counts, need));
        }
        let failing = refused.iter().map(|(count, ..)| count).sum::<u64>();
        let (_, file, counts, need) = refused.into_iter().max().filter(|_| failing > 0)?;
        let calls = counted(failing, "direct transfer");
        let detail = match need {
            Some(need) => format!(
                "the target needs direct I/O aligned to {need} bytes, and the trace has {calls} aligned to as little as {}, which would fail with EINVAL; use a device with smaller sectors, or record the program with that block size",
                1 << counts.iter().position(|&count| count > 0)?
            ),
            None => format!(
                "the target has no direct I/O, and the trace has {calls}; use another file system, or record the program without O_DIRECT"
            ),
        };
        Some(Misfit { is_fatal: failing > all / 10, path: file.clone(), detail })
    }
}

/// A directory on the file system where a replay puts the traced `file`.
fn directory_for(file: &[u8], place: &Place, options: &Options) -> Option<OwnedFd> {
    let replayed = options.map.apply(file)?;
    let directory = match place {
        Place::Root(root) => Bytes::from(options.root_of(&replayed, root)),
        Place::InPlace { .. } => path::split(&replayed).0.into(),
    };
    root::nearest(directory.as_path()).ok()
}

/// The alignment that direct I/O needs under a directory, if it is possible at all. Only a regular
/// file can tell, and one without a name leaves nothing behind.
fn need_of(directory: &OwnedFd, device: u64) -> Option<u32> {
    let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
    if let Ok(file) = fs::openat(directory, ".", flags, Mode::RUSR) {
        if fs::fcntl_setfl(&file, OFlags::DIRECT) == Err(Errno::INVAL) {
            return None;
        }
        let found = fs::statx(&file, "", AtFlags::EMPTY_PATH, StatxFlags::DIOALIGN).ok();
        if let Some(found) = found.filter(|it| it.stx_mask & StatxFlags::DIOALIGN.bits() != 0) {
            return Some(found.stx_dio_offset_align.max(1));
        }
    }
    // Before Linux 6.1 only the device says. A partition has its queue in the directory above.
    let Device { major, minor } = Device::from_stat(device);
    let sector = |queue: &str| {
        let file = format!("/sys/dev/block/{major}:{minor}/{queue}/logical_block_size");
        std::fs::read_to_string(file).ok()?.trim().parse::<u32>().ok()
    };
    Some(sector("queue").or_else(|| sector("../queue")).unwrap_or(1).max(1))
}
