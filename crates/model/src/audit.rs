//! A recording's comparison of itself with what the kernel counted meanwhile.

use crate::units::{Size, counted};
use crate::{Device, DeviceInfo, Nanos};

/// What the kernel counted during a recording, beside what the recorder saw.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Audit {
    /// The traced threads' I/O accounting, if calls were recorded and the kernel keeps it.
    pub tasks: Option<TaskAudit>,
    /// Each traced block device's statistics.
    pub devices: Vec<DeviceAudit>,
    /// Whether the trace is only a selection from the recording that the counts describe.
    pub excerpt: bool,
}

/// The sums over all traced threads.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TaskAudit {
    /// The threads that were compared.
    pub threads: u64,
    /// The threads whose counters did not reach the recorder. No sum includes them.
    pub unchecked: u64,
    /// The comparisons.
    pub checks: Vec<AuditCheck>,
    /// The bytes that the threads dirtied in the page cache or wrote directly (`write_bytes`).
    pub bytes_dirtied: u64,
    /// The dirty bytes that they truncated before writeback (`cancelled_write_bytes`).
    pub bytes_cancelled: u64,
    /// Their CPU time, which includes that of the recorder's programs in the kernel.
    pub cpu_time: Nanos,
}

/// The comparisons for one block device.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceAudit {
    /// The device.
    pub device: Device,
    /// The comparisons.
    pub checks: Vec<AuditCheck>,
}

/// One of the kernel's counters, beside the recording's count of the same thing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AuditCheck {
    /// What was counted.
    pub counter: KernelCounter,
    /// The kernel's count.
    pub kernel: u64,
    /// The recording's count. It can be the larger: the kernel leaves out some calls that
    /// fail or move nothing.
    pub recorded: u64,
    /// How much the recording lacks. This is not the plain difference, since one thread's surplus
    /// does not make up for another's shortfall, and requests in flight at either end are excused.
    pub missing: u64,
}

/// Something that the kernel counts for a thread or for a block device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KernelCounter {
    /// Read calls, or read requests.
    Reads,
    /// Write calls, or write requests.
    Writes,
    /// The bytes that they read.
    BytesRead,
    /// The bytes that they wrote.
    BytesWritten,
    /// The bytes that a thread had storage read.
    BytesFetched,
    /// Discard requests.
    Discards,
}

impl KernelCounter {
    /// Every counter, in order: `ALL[counter as usize] == counter`.
    pub const ALL: [KernelCounter; 6] = [
        Self::Reads,
        Self::Writes,
        Self::BytesRead,
        Self::BytesWritten,
        Self::BytesFetched,
        Self::Discards,
    ];

    /// Its name in tapes and JSON.
    pub fn id(self) -> &'static str {
        match self {
            Self::Reads => "reads",
            Self::Writes => "writes",
            Self::BytesRead => "bytes_read",
            Self::BytesWritten => "bytes_written",
            Self::BytesFetched => "bytes_fetched",
            Self::Discards => "discards",
        }
    }

    /// Whether it counts bytes, and not calls or requests.
    pub fn is_bytes(self) -> bool {
        matches!(self, Self::BytesRead | Self::BytesWritten | Self::BytesFetched)
    }

    /// An amount of it in words, where the things counted are each a `unit`: a call or a request.
    fn describe(self, amount: u64, unit: &str) -> String {
        match self {
            Self::Reads => counted(amount, &format!("read {unit}")),
            Self::Writes => counted(amount, &format!("write {unit}")),
            Self::Discards => counted(amount, &format!("discard {unit}")),
            Self::BytesRead => format!("{} read", Size(amount)),
            Self::BytesWritten => format!("{} written", Size(amount)),
            Self::BytesFetched => format!("{} fetched from storage", Size(amount)),
        }
    }
}

impl Audit {
    /// Whether the kernel counted anything that the recording lacks.
    pub fn has_shortfall(&self) -> bool {
        let of_tasks = self.tasks.iter().flat_map(|tasks| &tasks.checks);
        let of_devices = self.devices.iter().flat_map(|device| &device.checks);
        of_tasks.chain(of_devices).any(|check| check.missing > 0)
    }

    /// Adds another recorder's part of the same recording.
    pub fn extend(&mut self, other: Audit) {
        self.tasks = self.tasks.take().or(other.tasks);
        self.devices.extend(other.devices);
    }

    /// A sentence for each shortfall. `names` are the devices of the trace's header.
    pub fn warnings(&self, names: &[DeviceInfo]) -> Vec<String> {
        let mut warnings = Vec::new();
        let of_tasks = self.tasks.iter().flat_map(|tasks| &tasks.checks);
        let (fetches, calls): (Vec<AuditCheck>, Vec<AuditCheck>) =
            of_tasks.partition(|check| check.counter == KernelCounter::BytesFetched);
        warnings.extend(shortfall(&calls, "call", "for the traced threads"));
        for check in fetches.iter().filter(|check| check.missing > 0) {
            warnings.push(format!(
                "shortfall: no recorded call or fault explains {} of the {}, so the figures are too low; the usual causes are swapping, and mapped files whose faults were not recorded",
                Size(check.missing),
                check.counter.describe(check.kernel, "call")
            ));
        }
        for DeviceAudit { device, checks } in &self.devices {
            let place = match names.iter().find(|known| known.device == *device) {
                Some(known) => format!("on {}", known.name),
                None => format!("on device {device}"),
            };
            warnings.extend(shortfall(checks, "request", &place));
        }
        warnings
    }
}

fn shortfall(checks: &[AuditCheck], unit: &str, place: &str) -> Option<String> {
    let lacking = checks.iter().filter(|check| check.missing > 0);
    let amounts: Vec<String> =
        lacking.map(|check| check.counter.describe(check.missing, unit)).collect();
    (!amounts.is_empty()).then(|| {
        format!(
            "shortfall: the kernel counted I/O {place} that the recording lacks ({}), so the figures are too low",
            amounts.join(", ")
        )
    })
}
