//! One trace's totals, kept for a comparison.

use crate::paths::Paths;
use crate::sample::Sampler;
use crate::{Measure, Op, Rule};
use iotape_model::{Bytes, Header, Health, Nanos, Operation};

/// Takes a trace's operations, and gives its [`Profile`].
pub struct Profiler {
    sampler: Sampler,
    paths: Paths,
    profile: Profile,
}

/// One trace's totals for each op and file on storage.
pub struct Profile {
    pub(super) cwd: Option<Bytes>,
    pub(super) duration: Nanos,
    pub(super) files: Vec<File>,
    /// Whether it has more than block requests.
    pub(super) has_calls: bool,
}

pub(super) struct File {
    pub path: Bytes,
    /// Whether its ops are block requests.
    pub is_device: bool,
    pub ops: Vec<(Op, Measure)>,
}

impl Profiler {
    /// A profiler for the trace that has this header.
    pub fn new(header: &Header) -> Profiler {
        let cwd = header.cwd.clone();
        let profile = Profile { cwd, duration: Nanos::ZERO, files: Vec::new(), has_calls: false };
        Profiler { sampler: Sampler::new(header), paths: Paths::default(), profile }
    }

    /// Takes the next operation.
    #[inline]
    pub fn push(&mut self, operation: &Operation) {
        let Profile { files, has_calls, .. } = &mut self.profile;
        let is_device = matches!(operation, Operation::Request(_));
        self.sampler.finished(operation, |sample| {
            if !sample.is_storage() {
                return;
            }
            *has_calls |= !is_device;
            let index = self.paths.index(sample.path, |index| &files[index].path);
            if index == files.len() {
                files.push(File { path: sample.path.clone(), is_device, ops: Vec::new() });
            }
            let ops = &mut files[index].ops;
            let at = ops.iter().position(|(op, _)| *op == sample.op).unwrap_or_else(|| {
                ops.reserve_exact(1);
                ops.push((sample.op, Measure::default()));
                ops.len() - 1
            });
            ops[at].1.add(sample);
        });
    }

    /// The profile, given what the whole trace turned out to be.
    pub fn finish(self, health: &Health) -> Profile {
        Profile { duration: health.duration, ..self.profile }
    }
}

impl Profile {
    /// The calls that `rule` covers. Beside calls, block requests count only if it names a device.
    pub(super) fn sum(&self, rule: &Rule) -> Measure {
        let mut sum = Measure::default();
        let with_devices = !self.has_calls || rule.has_glob() || rule.is_for_devices();
        for file in self.files.iter().filter(|file| with_devices || !file.is_device) {
            let covered = file.ops.iter().filter(|(op, _)| rule.covers(*op, &file.path));
            covered.for_each(|(_, measure)| sum.merge(measure));
        }
        sum
    }
}
