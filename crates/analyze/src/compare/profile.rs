//! One trace's totals, kept for a comparison.

use super::align;
use crate::gone::{self, Presence, Row, Sweeper};
use crate::paths::Paths;
use crate::{Measure, Op, Rule, Sample, Totals};
use iotape_model::{Bytes, Device, Header, Health, path};

/// With this many folded rows, further names are not told apart by their shape.
const SHAPES: usize = 4096;

/// Takes a trace's samples, and gives its [`Profile`].
pub struct Profiler {
    paths: Paths,
    sweeper: Sweeper,
    rules: Vec<Rule>,
    profile: Profile,
}

/// One trace's totals for each op and file on storage.
pub struct Profile {
    pub(super) header: Header,
    pub(super) health: Health,
    pub(super) files: Vec<File>,
    pub(super) totals: Totals,
    /// The calls on storage, each once.
    pub(super) calls: Measure,
    /// Whether it has more than block requests.
    pub(super) has_calls: bool,
}

pub(super) struct File {
    pub path: Bytes,
    /// The device, if its ops are block requests.
    pub device: Option<Device>,
    /// Whether any of those completed. If none did, they are counted as they were issued.
    has_completions: bool,
    presence: Presence,
    pub ops: Vec<(Op, Measure)>,
}

impl File {
    fn new(path: &Bytes, device: Option<Device>, presence: Presence) -> File {
        File { path: path.clone(), device, has_completions: false, presence, ops: Vec::new() }
    }

    fn measure(&mut self, op: Op) -> &mut Measure {
        let at = self.ops.iter().position(|(known, _)| *known == op).unwrap_or_else(|| {
            self.ops.reserve_exact(1);
            self.ops.push((op, Measure::default()));
            self.ops.len() - 1
        });
        &mut self.ops[at].1
    }

    pub fn is_device(&self) -> bool {
        self.device.is_some()
    }
}

impl Profiler {
    /// A profiler for the trace that has this header. It keeps apart the files that `rules` do.
    pub fn new(header: &Header, rules: &[Rule]) -> Profiler {
        let profile = Profile {
            header: header.clone(),
            health: Health::default(),
            files: Vec::new(),
            totals: Totals::default(),
            calls: Measure::default(),
            has_calls: false,
        };
        Profiler {
            paths: Paths::default(),
            sweeper: Sweeper::default(),
            rules: rules.into(),
            profile,
        }
    }

    /// Takes the next sample.
    #[inline]
    pub fn add(&mut self, sample: &Sample) {
        let Profile { files, totals, calls, has_calls, .. } = &mut self.profile;
        *has_calls |= !sample.is_request;
        totals.add(sample);
        if let Some(time) = sample.storage_time().filter(|_| sample.is_storage_call()) {
            calls.latency.record(time.0);
        }
        let (Some(op), Some(path), true) = (sample.op, sample.path, sample.is_storage()) else {
            return;
        };
        let index = self.paths.index(path, |index| &files[index].path);
        if index == files.len() {
            let device = sample.request.map(|request| request.device);
            files.push(File::new(path, device, Presence::default()));
        }
        let file = &mut files[index];
        match sample.request.map(|request| request.completed.is_some()) {
            Some(false) if file.has_completions => return,
            Some(true) if !std::mem::replace(&mut file.has_completions, true) => file.ops.clear(),
            _ => {}
        }
        file.presence.note(sample);
        file.measure(op).add(sample);
        if self.sweeper.is_due(files.len()) {
            self.sweep(false);
        }
    }

    /// Folds the files that are gone and did little, under the names that they would be compared by.
    #[cold]
    fn sweep(&mut self, last: bool) {
        let files = &mut self.profile.files;
        let rows = files.iter_mut().map(|File { path, presence, ops, .. }| {
            let time = ops.iter().map(|(_, measure)| measure.time()).sum();
            let bytes = ops.iter().fold(0, |sum, (_, measure)| measure.bytes.saturating_add(sum));
            Row { path, presence, is_little: gone::did_little(time, bytes) }
        });
        let mut moves = self.sweeper.sweep(rows, last);
        let has_room = files.iter().filter(|file| file.presence.is_folded()).count() < SHAPES;
        moves.retain_mut(|(at, into)| {
            let old = &files[*at].path;
            let rest = path::under(old, into).unwrap_or_default();
            let shape = align::shape(rest);
            let is_telling = has_room && shape.contains(&b'*');
            *into = path::absolute(into, if is_telling { &shape[1..] } else { b"*" }).into();
            into != old
                && self.rules.iter().all(|rule| rule.matches_path(old) == rule.matches_path(into))
        });
        if moves.is_empty() {
            return;
        }
        let new = |_: &File, path: &Bytes| File::new(path, None, Presence::FOLDED);
        gone::fold(
            files,
            &moves,
            |file| &file.path,
            new,
            |sum, file| {
                file.ops.iter().for_each(|(op, measure)| sum.measure(*op).merge(measure));
            },
        );
        self.paths = Paths::of(files.len(), |index| &files[index].path);
    }

    /// The profile, given what the whole trace turned out to be.
    pub fn finish(mut self, health: &Health) -> Profile {
        self.sweep(true);
        let Profile { totals, calls, .. } = self.profile;
        let bytes = totals.bytes_read.saturating_add(totals.bytes_written);
        let calls = Measure { count: totals.calls, errors: totals.errors, bytes, ..calls };
        Profile { health: health.clone(), calls, ..self.profile }
    }
}

impl Profile {
    pub(super) fn devices(&self) -> impl Iterator<Item = &File> {
        self.files.iter().filter(|file| file.is_device())
    }

    /// Whether it is a trace of block requests alone.
    pub(super) fn is_block_only(&self) -> bool {
        !self.has_calls && self.devices().next().is_some()
    }

    /// Whether the trace would show page faults, had there been any.
    pub(super) fn traces_faults(&self) -> bool {
        self.header.layers.faults || self.totals.faults.all.count > 0
    }

    /// Whether the trace would show this op on another trace's file, had it happened.
    pub(super) fn traces(&self, op: Op, file: &File) -> bool {
        if file.is_device() {
            let is_named = self.header.devices.iter().any(|device| device.name == file.path);
            return is_named || self.devices().any(|device| device.path == file.path);
        }
        !self.is_block_only() && (op != Op::Fault || self.traces_faults())
    }

    /// Whether a device passes its requests down to another that is traced, which shows them again.
    pub(super) fn is_stacked(&self, file: &File) -> bool {
        let is_traced = |lower| self.devices().any(|one| one.device == Some(lower));
        let mut pairs = self.health.stacked.iter();
        pairs.any(|&(upper, lower)| file.device == Some(upper) && is_traced(lower))
    }
}
