//! The cloud vendors' volumes. Their published limits are data, in `presets.json`.

use super::{Disk, MIB};
use iotape_model::Nanos;
use iotape_model::units::Size;
use serde::Deserialize;
use std::collections::BTreeMap;

/// The size of a volume whose SPEC gives none.
const SIZE: u64 = 100 << 30;
const GIB: f64 = (1 << 30) as f64;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Preset {
    as_of: String,
    /// An assumption, since no vendor promises one.
    latency_us: u64,
    iops: Formula,
    mib_s: Formula,
    /// How far each can be raised, if it can.
    most_iops: Option<Formula>,
    most_mib_s: Option<Formula>,
    burst: Option<Burst>,
}

/// A limit that grows with the volume's size or with its IOPS.
#[derive(Deserialize, Default)]
#[serde(default, deny_unknown_fields)]
struct Formula {
    base: f64,
    per_gib: f64,
    per_iops: f64,
    least: f64,
    most: Option<f64>,
    above: Option<Step>,
}

/// The base of volumes above some size.
#[derive(Deserialize)]
struct Step {
    gib: f64,
    base: f64,
}

#[derive(Deserialize)]
struct Burst {
    iops: f64,
    credits: f64,
}

impl Formula {
    fn of(&self, size: u64, iops: f64) -> f64 {
        let gib = size as f64 / GIB;
        let step = self.above.as_ref().filter(|step| gib > step.gib);
        let base = step.map_or(self.base, |step| step.base);
        let value = base + self.per_gib * gib + self.per_iops * iops;
        value.max(self.least).min(self.most.unwrap_or(f64::MAX))
    }

    fn depends_on_size(&self) -> bool {
        self.per_gib > 0.0 || self.above.is_some()
    }
}

/// The presets, by name.
pub fn all() -> BTreeMap<String, Preset> {
    serde_json::from_str(include_str!("presets.json")).expect("the presets are tested")
}

impl Preset {
    /// A volume of this size, for which `iops` were bought.
    pub fn disk(&self, size: Option<u64>, iops: Option<f64>) -> Disk {
        let bytes = size.unwrap_or_else(|| self.assumed_size(iops));
        let iops = iops.unwrap_or_else(|| self.iops.of(bytes, 0.0).min(self.most_iops(size)));
        let burst = self.burst.as_ref().filter(|burst| burst.iops > iops);
        let seconds = burst.map_or(0.0, |burst| burst.credits / (burst.iops - iops));
        Disk {
            latency: Nanos(self.latency_us * 1000),
            iops: Some(iops),
            throughput: Some(self.mib_s.of(bytes, iops) * MIB),
            burst_iops: burst.map(|burst| burst.iops),
            burst_time: Nanos((seconds * 1e9) as u64),
            ..Disk::default()
        }
    }

    /// The size of a volume whose SPEC gives none. Where IOPS come only with size, it has enough.
    fn assumed_size(&self, iops: Option<f64>) -> u64 {
        let Formula { base, per_gib, .. } = self.iops;
        let bought = iops.filter(|_| self.most_iops.is_none() && per_gib > 0.0);
        bought.map_or(SIZE, |iops| SIZE.max((((iops - base) / per_gib).ceil() * GIB) as u64))
    }

    /// What a prediction for it takes for granted.
    pub fn assumptions(&self, has_size: bool, iops: Option<f64>, has_latency: bool) -> String {
        let mut text = format!("limits as of {}", self.as_of);
        if !has_size && (self.iops.depends_on_size() || self.mib_s.depends_on_size()) {
            let size = Size(self.assumed_size(iops));
            text += &format!("; a size of {size} is assumed (set size=)");
        }
        if !has_latency {
            text += "; the latency is assumed, as no vendor promises one (set latency=)";
        }
        text
    }

    /// The most IOPS that a volume of this size can have; without a size, that any can.
    pub fn most_iops(&self, size: Option<u64>) -> f64 {
        self.most_iops.as_ref().unwrap_or(&self.iops).of(size.unwrap_or(u64::MAX), 0.0)
    }

    /// The same for its bytes a second, given its IOPS.
    pub fn most_throughput(&self, size: Option<u64>, iops: f64) -> f64 {
        self.most_mib_s.as_ref().unwrap_or(&self.mib_s).of(size.unwrap_or(u64::MAX), iops) * MIB
    }
}
