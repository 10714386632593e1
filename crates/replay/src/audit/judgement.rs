//! Sets a run's figures beside the recording's, and finds what explains each difference.

use super::recording::Fetches;
use super::{Difference, Load, Recording, Work, failures};
use crate::prepare::{Cache, root};
use crate::run::{Outcome, Usage};
use crate::{Options, Place, Report, Timing, Unwritten};
use iotape_model::units::{count, counted};
use iotape_model::{Bytes, Device, Nanos};
use std::path::Path;

/// The file systems that show a file's holes and count a thread's fetches: ext4, XFS, Btrfs and F2FS.
const LOCAL: [u32; 4] = [0xef53, 0x5846_5342, 0x9123_683e, 0xf2f5_2010];
/// NFS counts fetches too.
const NFS: u32 = 0x6969;
/// A few reads of metadata or readahead come and go from one run to the next.
const FEW_BYTES: u64 = 256 << 10;
/// Up to this much less is no difference either, if fetching it was a small part of the time in I/O.
const SOME_BYTES: u64 = 2 << 20;
/// No device reads further ahead than this.
const MOST_READAHEAD: u64 = 16 << 20;
/// The most user time that the replayer itself takes: in all, and for each node.
const OWN_TIME: [Nanos; 2] = [Nanos(50_000_000), Nanos(10_000)];

/// The storage that a replay ran on.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    /// Whether the kernel counts what is fetched from it.
    counts_fetches: bool,
    shows_holes: bool,
    /// Whether it is the very file system that the recording fetched from.
    is_recorded: bool,
}

/// What is known of a run, beside its figures.
pub struct Circumstances<'a> {
    pub options: &'a Options,
    pub target: Target,
    /// The nodes that it played.
    pub nodes: u64,
    pub unwritten: Unwritten,
}

impl Recording {
    /// Looks at the file systems that a replay in `place` uses.
    pub fn target(&self, place: &Place, options: &Options) -> Target {
        let sources = self.fetches.as_ref().map_or(&[][..], |fetches| &fetches.sources);
        let paths: Vec<Bytes> = match place {
            Place::Root(root) => options.roots(root).into_iter().map(Bytes::from).collect(),
            Place::InPlace { .. } => {
                let real = sources.iter().filter_map(|(_, path)| options.map.apply(path));
                real.map(|path| iotape_model::path::split(&path).0.into()).collect()
            }
        };
        let host = rustix::system::uname();
        let is_same_host = self.host.as_deref() == Some(host.nodename().to_bytes());
        let mut target =
            Target { counts_fetches: true, shows_holes: true, is_recorded: is_same_host };
        for path in paths {
            let (device, kind) = file_system_of(path.as_path()).unwrap_or_default();
            let mut known = sources.iter().filter_map(|(device, _)| *device).peekable();
            target.shows_holes &= LOCAL.contains(&kind);
            target.counts_fetches &= LOCAL.contains(&kind) || kind == NFS;
            target.is_recorded &= known.peek().is_some() && known.all(|known| known == device);
        }
        target
    }

    /// The load of the run that `report` describes.
    pub fn audit(&self, report: &Report, run: &Outcome, seen: &Circumstances) -> Load {
        let (copies, Outcome { tally, usage, .. }) = (u64::from(seen.options.copies.get()), run);
        let recorded = Work {
            fetched_bytes: self.fetches.as_ref().map(|it| it.bytes().saturating_mul(copies)),
            written_bytes: self.written.saturating_mul(copies),
            syncs: self.syncs * copies,
            cpu_s: self.cpu.map(|cpu| cpu.seconds() * copies as f64),
            unwritten_bytes: Some(seen.unwritten.recorded),
        };
        let replayed = Work {
            fetched_bytes: Some(usage.fetched),
            written_bytes: tally.bytes_written,
            syncs: tally.syncs,
            cpu_s: Some(usage.cpu().seconds()),
            unwritten_bytes: Some(seen.unwritten.found),
        };
        let (left_out, omission) = self.omissions.beside(self.time, self.written);
        let is_idle = report.replayed == 0 && report.faults == 0;
        let idle = is_idle.then(|| Difference::new("left_out", "no call was replayed".into()));
        let differences = [
            omission.or(idle),
            self.lack.clone().map(|lack| Difference::new("trace", lack)),
            failures(tally.mismatches, report.replayed),
            self.fetches.as_ref().and_then(|it| self.fetched(it, usage.fetched, seen)),
            allocation(seen.unwritten, seen.target),
            syncs(recorded.syncs, replayed.syncs, report),
            self.cpu(*usage, run.elapsed, seen).filter(|_| report.timing == Timing::Diff),
        ];
        Load::new(recorded, replayed, left_out, differences.into_iter().flatten().collect())
    }

    fn fetched(&self, fetches: &Fetches, after: u64, seen: &Circumstances) -> Option<Difference> {
        let Circumstances { options, target, .. } = *seen;
        let each = |bytes: u64| bytes.saturating_mul(options.copies.get().into());
        let before = each(fetches.bytes());
        let is_less = after < before;
        let spared = fetches.time.seconds() * before.abs_diff(after) as f64 / before as f64;
        if before.abs_diff(after) <= (before / 5).max(FEW_BYTES)
            || is_less && before - after <= SOME_BYTES && spared < self.time.seconds() / 20.0
        {
            return None;
        }
        let readahead = each(fetches.demanded) / 5 * 4
            ..before.saturating_add(each(fetches.misses).saturating_mul(MOST_READAHEAD));
        let explained_by = match (options.cache, is_less) {
            (Cache::Warm, true) => Some("--cache warm"),
            (Cache::Cold, false) => Some("--cache cold"),
            (_, true) if !target.counts_fetches => Some("a target that does not count its reads"),
            (_, false) if fetches.has_uncounted && !target.is_recorded => {
                Some("recorded storage that may not count its reads")
            }
            _ if !target.is_recorded && readahead.contains(&after) => {
                Some("the target's readahead")
            }
            _ => None,
        };
        let difference = Difference::of_bytes("fetched_bytes", "had storage read", before, after);
        Some(Difference { explained_by, ..difference })
    }

    /// Time in the kernel is the target's doing, so only user time is judged, and only an excess:
    /// that is a sleep which was replayed as work.
    fn cpu(&self, usage: Usage, elapsed: Nanos, seen: &Circumstances) -> Option<Difference> {
        let (recorded, Options { scale, copies, .. }) = (self.whole_cpu?, seen.options);
        let [always, each_node] = OWN_TIME.map(Nanos::seconds);
        let own = always + each_node * seen.nodes as f64 + usage.spun.seconds();
        // Each sleep on slower storage costs the replayer a wake-up on a cold CPU.
        let own = own + elapsed.seconds() / 10.0;
        let most = 1.5 * recorded.seconds() * scale * f64::from(copies.get()) + own;
        let message =
            format!("the replay took {} of CPU time, and the recording {recorded}", usage.cpu());
        (usage.user.seconds() > most).then(|| Difference::new("cpu_s", message))
    }
}

/// A sync that shares another's is as good as made.
fn syncs(recorded: u64, replayed: u64, report: &Report) -> Option<Difference> {
    let shared = report.skipped.get("shared-sync").copied().unwrap_or(0);
    let covered = replayed + shared;
    let is_alike = covered + recorded / 10 >= recorded
        && covered <= recorded + recorded / 10 + report.added_syncs;
    let (made, recorded) = (counted(replayed, "sync"), count(recorded));
    let message = format!("the replay made {made}, and the recording {recorded}");
    (!is_alike).then(|| Difference::new("syncs", message))
}

/// A write to a hole or an unwritten extent gives the next sync a journal to commit.
fn allocation(Unwritten { recorded, found }: Unwritten, target: Target) -> Option<Difference> {
    let did = "started with holes and unwritten extents of";
    let explained_by = (!target.shows_holes).then_some("a target that may not keep holes");
    let difference = Difference::of_bytes("unwritten_bytes", did, recorded, found);
    (recorded.abs_diff(found) > (recorded / 5).max(FEW_BYTES))
        .then_some(Difference { explained_by, ..difference })
}

/// The device of the file system that holds or would hold `path`, and its magic number.
fn file_system_of(path: &Path) -> Option<(Device, u32)> {
    let directory = root::nearest(path).ok()?;
    let device = Device::from_stat(rustix::fs::fstat(&directory).ok()?.st_dev);
    let kind = rustix::fs::fstatfs(&directory).ok()?.f_type as u32;
    Some((device, kind))
}
