//! A mix in fio's options.
//!
//! The sections run one after another, each for a number of requests. So the mix holds on any disk,
//! where jobs that ran side by side for a time would shift it by their speeds.

use super::mix::{Durability, Flow, Layer, Method, Mix};
use iotape_model::Interface;
use iotape_model::units::{Size, counted};
use std::fmt::{self, Display, Formatter};
use std::ops::RangeInclusive;

/// The bounds of the number of requests. With fewer, fio's random choices would stray from the mix.
const FEWEST_REQUESTS: RangeInclusive<u64> = 2000..=30_000;
const MOST_REQUESTS: u64 = 1_000_000;
/// A flow with less than this share of the requests, of the bytes and of the syncs is left out.
const NEGLIGIBLE: f64 = 0.01;
/// `rwmixread` is a whole percentage, which is too coarse for a smaller share.
const SMALLEST_MIXED: f64 = 0.1;
/// How far a whole number of writes between syncs may be from the true number.
const SYNC_TOLERANCE: f64 = 0.03;
const MIB: u64 = 1 << 20;
/// Reads of libraries and settings up to this size are taken for the start of a program.
const START_UP_BYTES: u64 = 4 * MIB;
/// The most that the scratch files of one section take, unless its requests are huge.
const MOST_SCRATCH: u64 = 1024 * MIB;

/// The requests of one direction in a section.
#[derive(Clone)]
struct Side {
    sizes: Vec<(u64, u64)>,
    percent_random: u64,
}

#[derive(Clone)]
struct Section {
    method: Method,
    reads: Option<Side>,
    writes: Option<Side>,
    percent_reads: u64,
    requests: f64,
    depth: u64,
    /// The bytes of files that the traced requests ranged over.
    extent: u64,
    is_cached: bool,
    syncs: f64,
    sync_option: &'static str,
}

/// A job file, which `Display` writes.
pub struct FioJob {
    sections: Vec<Section>,
    /// What the job lacks of the trace, as sentences without their full stops.
    pub warnings: Vec<String>,
}

fn syncs(flow: &Flow) -> u64 {
    flow.fsyncs + flow.fdatasyncs
}

fn share(part: u64, whole: u64) -> f64 {
    part as f64 / whole.max(1) as f64
}

fn percent(part: u64, whole: u64) -> u64 {
    (100.0 * share(part, whole)).round() as u64
}

impl FioJob {
    /// `None` if the trace neither reads nor writes storage.
    pub fn of(mix: Mix) -> Option<FioJob> {
        let has_calls = !mix.calls.flows.is_empty();
        let mut layers = [mix.calls, mix.requests, mix.unissued].into_iter();
        let mut layer = layers.find(|layer| !layer.flows.is_empty())?;
        layer.depths.settle();
        let unsynced = assign_stray_syncs(&mut layer);
        drop_start_up(&mut layer);
        drop_negligible(&mut layer);
        let excess =
            layer.flows.values().map(|flow| syncs(flow).saturating_sub(flow.sizes.count()));
        let lacks = [
            (if has_calls { mix.faults } else { 0 }, "page fault", "maps no files"),
            (if has_calls { 0 } else { mix.discards }, "discard", "names no device"),
            (unsynced + excess.sum::<u64>(), "sync", "syncs at most once for each write"),
        ];

        let requests: u64 = layer.flows.values().map(|flow| flow.sizes.count()).sum();
        let scale =
            share(requests.clamp(fewest_requests(&layer, requests), MOST_REQUESTS), requests);
        let mut methods: Vec<Method> = layer.flows.keys().map(|&(method, _)| method).collect();
        methods.dedup();
        let sections = methods.into_iter().flat_map(|method| sections_of(&layer, method));
        let sections = sections.flat_map(|section| section.scaled(scale).with_whole_sync_periods());
        let notable = lacks.into_iter().filter(|&(count, ..)| share(count, requests) >= NEGLIGIBLE);
        let warnings = notable.map(|(count, what, why)| {
            format!("left out {}, since the job {why}", counted(count, what))
        });
        (requests > 0)
            .then(|| FioJob { sections: sections.collect(), warnings: warnings.collect() })
    }
}

/// fio draws each size by chance, so the more they vary, the more it takes to keep their mean.
fn fewest_requests(layer: &Layer, requests: u64) -> u64 {
    const STANDARD_ERROR: f64 = 0.025;
    let all_sizes = || layer.flows.values().map(|flow| &flow.sizes);
    let bytes = all_sizes().map(|sizes| sizes.bytes()).sum();
    let needed =
        all_sizes().filter(|sizes| share(sizes.bytes(), bytes) >= NEGLIGIBLE).map(|sizes| {
            (sizes.relative_variance() / STANDARD_ERROR.powi(2) / share(sizes.count(), requests))
                as u64
        });
    needed.max().unwrap_or(0).clamp(*FEWEST_REQUESTS.start(), *FEWEST_REQUESTS.end())
}

/// Gives them to the writes that are synced most. The result is how many found no writes at all.
fn assign_stray_syncs(layer: &mut Layer) -> u64 {
    let [fsyncs, fdatasyncs] = layer.stray_syncs;
    let writes = layer.flows.iter_mut().filter(|((_, write), _)| *write).map(|(_, flow)| flow);
    let Some(flow) = writes.max_by_key(|flow| (syncs(flow), flow.sizes.count())) else {
        return fsyncs + fdatasyncs;
    };
    flow.fsyncs += fsyncs;
    flow.fdatasyncs += fdatasyncs;
    0
}

/// Loading a program is no part of its load on the disk, unless the trace has little else.
fn drop_start_up(layer: &mut Layer) {
    let bytes = |is_system| -> u64 {
        let flows = layer.flows.iter().filter(|((method, _), _)| method.is_system == is_system);
        flows.map(|(_, flow)| flow.sizes.bytes()).sum()
    };
    let (system, other) = (bytes(true), bytes(false));
    if other > 0 && system < START_UP_BYTES.max(other / 10) {
        layer.flows.retain(|(method, _), _| !method.is_system);
    }
}

fn drop_negligible(layer: &mut Layer) {
    let measures: [fn(&Flow) -> u64; 3] =
        [|flow| flow.sizes.count(), |flow| flow.sizes.bytes(), syncs];
    let totals = measures.map(|measure| layer.flows.values().map(measure).sum());
    layer.flows.retain(|_, flow| {
        measures
            .iter()
            .zip(totals)
            .any(|(measure, total)| share(measure(flow), total) >= NEGLIGIBLE)
    });
}

/// Reads share a section with writes that are not synced. In a section with syncs, many versions of
/// fio would repeat each sync after every read.
fn sections_of(layer: &Layer, method: Method) -> Vec<Section> {
    let section = |reads: Option<&Flow>, writes: Option<&Flow>| {
        let flows = || reads.into_iter().chain(writes);
        let count = |flow: Option<&Flow>| flow.map_or(0, |flow| flow.sizes.count());
        let requests = count(reads) + count(writes);
        let side = |flow: &Flow| Side {
            sizes: flow.sizes.split(if method.direct { direct_unit(flow) } else { 1 }),
            percent_random: percent(flow.random, flow.sizes.count()),
        };
        let is_here = |write| if write { writes.is_some() } else { reads.is_some() };
        let syncs_data = writes.is_some_and(|flow| flow.fdatasyncs > flow.fsyncs);
        Section {
            method,
            reads: reads.map(side),
            writes: writes.map(side),
            percent_reads: percent(count(reads), requests),
            requests: requests as f64,
            depth: layer.depths.of(|(its, write)| its == method && is_here(write)),
            extent: flows().map(|flow| flow.extent).max().unwrap_or(0),
            is_cached: reads.is_some_and(|flow| percent(flow.cached, count(reads)) >= 90),
            syncs: writes.map_or(0, syncs).min(requests) as f64,
            sync_option: if syncs_data { "fdatasync" } else { "fsync" },
        }
    };
    let [reads, writes] = [false, true].map(|write| layer.flows.get(&(method, write)));
    let can_mix = reads.zip(writes).is_some_and(|(reads, writes)| {
        let counts = [reads.sizes.count(), writes.sizes.count()];
        let rarer = share(counts[0].min(counts[1]), counts[0] + counts[1]);
        syncs(writes) <= 1 && rarer >= SMALLEST_MIXED
    });
    if can_mix {
        return vec![section(reads, writes)];
    }
    let reads = reads.map(|reads| section(Some(reads), None));
    reads.into_iter().chain(writes.map(|writes| section(None, Some(writes)))).collect()
}

/// Whole pages suit every disk, so sectors are used only if the trace had such small requests.
fn direct_unit(flow: &Flow) -> u64 {
    if flow.sizes.split(1).iter().any(|&(size, _)| size < 4096) { 512 } else { 4096 }
}

impl Section {
    fn scaled(self, scale: f64) -> Section {
        let syncs = if self.reads.is_some() { self.syncs } else { self.syncs * scale };
        Section { requests: self.requests * scale, syncs, ..self }
    }

    /// fio syncs after a whole number of writes, so 2.5 takes a section with 2 and one with 3.
    fn with_whole_sync_periods(self) -> Vec<Section> {
        let period = self.requests / self.syncs;
        if self.syncs <= 1.0 || (period.round() / period - 1.0).abs() <= SYNC_TOLERANCE {
            return vec![self];
        }
        let (shorter, longer) = (period.floor(), period.ceil());
        let part = |period: f64, syncs: f64| {
            let extent = (self.extent as f64 * syncs * period / self.requests) as u64;
            Section { requests: syncs * period, syncs, extent, ..self.clone() }
        };
        vec![
            part(shorter, self.syncs * (longer - period)),
            part(longer, self.syncs * (period - shorter)),
        ]
    }

    fn sides(&self) -> impl Iterator<Item = &Side> {
        self.reads.iter().chain(&self.writes)
    }

    fn sizes(&self) -> impl Iterator<Item = u64> {
        self.sides().flat_map(|side| &side.sizes).map(|&(size, _)| size)
    }

    fn threads(&self) -> u64 {
        if self.interface() == Interface::Call { self.depth } else { 1 }
    }

    /// With a queue, many versions of fio repeat a sync until the first one is done.
    fn interface(&self) -> Interface {
        if self.syncs >= 1.5 && self.depth > 1 { Interface::Call } else { self.method.interface }
    }

    /// The size of each thread's scratch file.
    fn file_bytes(&self) -> u64 {
        let largest = self.sizes().max().unwrap_or(0);
        let least = (32 * largest).min(MOST_SCRATCH / self.threads()).max(2 * largest);
        (self.extent.min(MOST_SCRATCH) / self.threads()).max(least).next_multiple_of(MIB)
    }

    fn write_pattern(&self, f: &mut Formatter) -> fmt::Result {
        let is_random = self.sides().any(|side| side.percent_random > 0);
        let direction = match (&self.reads, &self.writes) {
            (Some(_), Some(_)) => "rw",
            (Some(_), None) => "read",
            _ => "write",
        };
        writeln!(f, "rw={}{direction}", if is_random { "rand" } else { "" })?;
        if direction == "rw" {
            writeln!(f, "rwmixread={}", self.percent_reads)?;
        }
        let list =
            |value: fn(&Side) -> String| self.sides().map(value).collect::<Vec<_>>().join(",");
        if is_random && self.sides().any(|side| side.percent_random < 100) {
            writeln!(f, "percentage_random={}", list(|side| side.percent_random.to_string()))?;
        }
        if is_random {
            writeln!(f, "blockalign=4k\nnorandommap=1")?;
        }
        if self.sides().all(|side| side.sizes.len() == 1) {
            return writeln!(f, "bs={}", list(|side| in_units(side.sizes[0].0)));
        }
        let split = |side: &Side| {
            let parts =
                side.sizes.iter().map(|&(size, percent)| format!("{}/{percent}", in_units(size)));
            parts.collect::<Vec<_>>().join(":")
        };
        writeln!(f, "bssplit={}", list(split))?;
        // Otherwise fio rounds each size down to a multiple of the smallest.
        let is_uneven =
            |side: &Side| side.sizes.iter().any(|(size, _)| size % side.sizes[0].0 != 0);
        if self.sides().any(is_uneven) { writeln!(f, "bs_unaligned=1") } else { Ok(()) }
    }

    fn write_syncs(&self, f: &mut Formatter) -> fmt::Result {
        match self.method.durability {
            Durability::None => {}
            Durability::Data => writeln!(f, "sync=dsync")?,
            Durability::All => writeln!(f, "sync=1")?,
        }
        let each = self.syncs / self.threads() as f64;
        if each >= 1.5 {
            writeln!(f, "{}={}", self.sync_option, (self.requests / self.syncs).round())?;
        }
        // fio makes no sync after a thread's last write, which matters where syncs are few.
        if self.syncs >= 0.5 && each < 50.0 { writeln!(f, "end_fsync=1") } else { Ok(()) }
    }
}

impl Display for Section {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self.interface() {
            Interface::Call => writeln!(f, "ioengine=psync\nnumjobs={}", self.depth)?,
            Interface::Aio => writeln!(f, "ioengine=libaio\niodepth={}", self.depth)?,
            Interface::Uring => writeln!(f, "ioengine=io_uring\niodepth={}", self.depth)?,
        }
        writeln!(f, "direct={}", u8::from(self.method.direct))?;
        if self.is_cached {
            writeln!(f, "; The page cache served nearly all of the traced reads.\ninvalidate=0")?;
        }
        self.write_pattern(f)?;
        self.write_syncs(f)?;
        if self.extent > MOST_SCRATCH {
            writeln!(f, "; The traced requests ranged over {}.", Size(self.extent))?;
        }
        let requests = (self.requests / self.threads() as f64).round().max(1.0) as u64;
        // fio stops at whichever limit comes first, and this one is to be the number of requests.
        let ample = (requests * self.sizes().max().unwrap_or(1)).max(self.file_bytes());
        writeln!(f, "size={}", in_units(self.file_bytes()))?;
        writeln!(f, "io_size={}\nnumber_ios={requests}", in_units(ample.next_multiple_of(MIB)))
    }
}

impl Display for FioJob {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let scratch = self.sections.iter().map(|section| section.threads() * section.file_bytes());
        writeln!(
            f,
            "; A trace's mix of I/O, written by iotape. Run it in an empty directory on the disk under\n\
             ; test, where it leaves {} of files named iotape-scratch-*. The sections run in turn.\n\n\
             [global]\n\
             filename_format=iotape-scratch-$jobname.$jobnum\n\
             group_reporting=1",
            Size(scratch.sum())
        )?;
        for (number, section) in (1..).zip(&self.sections) {
            let name = match (&section.reads, &section.writes) {
                (Some(_), Some(_)) => "mixed",
                (Some(_), None) => "reads",
                _ => "writes",
            };
            write!(f, "\n[{name}-{number}]\nstonewall\n{section}")?;
        }
        Ok(())
    }
}

fn in_units(bytes: u64) -> String {
    match bytes {
        _ if bytes.is_multiple_of(MIB) => format!("{}m", bytes / MIB),
        _ if bytes.is_multiple_of(1024) => format!("{}k", bytes / 1024),
        _ => bytes.to_string(),
    }
}
