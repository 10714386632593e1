//! A frame as sorted rows of text, which the screen and the plain table share.

use iotape_analyze::latency::{Frame, Grouping, SlowCall, Subject, Usage};
use iotape_model::units::{Size, count};
use iotape_model::{Bytes, Device, Header, Nanos, Times, Unit};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use std::cmp::Reverse;

/// A way to group the rows.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum View {
    Process,
    /// The container or systemd service
    #[value(aliases = ["service", "cgroup"])]
    Container,
    File,
    /// Calls by file system, and block requests by device
    #[value(alias = "mount")]
    Device,
    /// The operation
    Op,
}

impl View {
    pub fn grouping(self) -> Grouping {
        match self {
            View::Process => Grouping::Process,
            View::Container => Grouping::Container,
            View::File => Grouping::File,
            View::Device => Grouping::Device,
            View::Op => Grouping::Op,
        }
    }

    pub fn heading(self) -> &'static str {
        match self {
            View::Process => "process",
            View::Container => "container or service",
            View::File => "file",
            View::Device => "device",
            View::Op => "operation",
        }
    }
}

/// A column of figures.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Column {
    Read,
    Write,
    Iops,
    Time,
    P99,
}

impl Column {
    pub const ALL: [Column; 5] = [Self::Read, Self::Write, Self::Iops, Self::Time, Self::P99];

    pub fn heading(self) -> &'static str {
        ["read/s", "write/s", "IOPS", "in I/O", "p99"][self as usize]
    }

    fn value(self, usage: &Usage) -> u64 {
        match self {
            Column::Read => usage.totals.bytes_read,
            Column::Write => usage.totals.bytes_written,
            Column::Iops => usage.totals.calls,
            Column::Time => usage.totals.time_with_faults().0,
            Column::P99 => usage.latency.percentile(99.0).unwrap_or(0),
        }
    }

    /// The figure for an interval of this length.
    pub fn show(self, usage: &Usage, length: Nanos) -> String {
        let value = self.value(usage);
        match (self, per_second(value, length)) {
            _ if value == 0 => "-".into(),
            (Column::Time | Column::P99, _) => Nanos(value).to_string(),
            (_, None) => "?".into(),
            (Column::Read | Column::Write, Some(rate)) => Size(rate.round() as u64).to_string(),
            (Column::Iops, Some(rate @ ..0.95)) => format!("{rate:.2}"),
            (Column::Iops, Some(rate @ 999_999.5..)) => format!("{:.2}M", rate / 1e6),
            (Column::Iops, Some(rate)) => count(rate.round() as u64).to_string(),
        }
    }
}

pub fn per_second(value: u64, length: Nanos) -> Option<f64> {
    (length > Nanos::ZERO).then(|| value as f64 / length.seconds())
}

/// The rows of a view, the largest first. A call that hangs has no time yet, and outranks all that do.
pub fn sorted(frame: &Frame, view: View, within: &[Subject], by: Column) -> Vec<(Subject, Usage)> {
    let mut rows = frame.rows(view.grouping(), within);
    let is_latency = matches!(by, Column::Time | Column::P99);
    rows.sort_by_cached_key(|(_, usage)| {
        Reverse((is_latency && usage.hanging > 0, by.value(usage), Column::Time.value(usage)))
    });
    rows
}

/// What is needed to show the frames of one trace.
#[derive(Clone)]
pub struct Context {
    pub header: Header,
    pub is_live: bool,
}

impl Context {
    /// The name of a row, escaped for a terminal. That of a process lacks its id and its container.
    pub fn label(&self, subject: &Subject, frame: &Frame) -> String {
        match subject {
            Subject::Process(process) => {
                process.name.as_ref().map_or("(no name)".into(), Bytes::to_string)
            }
            Subject::Container(name) | Subject::File(Some(name)) => name.to_string(),
            Subject::File(None) | Subject::Op(None) => "(other)".into(),
            Subject::FileSystem(device) => match device.and_then(|one| frame.mounts.get(&one)) {
                Some(mount) => {
                    let name = self.device_name(mount.device);
                    format!("{} on {}", name.as_ref().unwrap_or(&mount.file_system), mount.path)
                }
                None => "(unknown file system)".into(),
            },
            Subject::Requests(device) => format!("{device} (block requests)"),
            Subject::Op(Some(op)) => op.name().into(),
        }
    }

    pub fn device_name(&self, device: Device) -> Option<Bytes> {
        let traced = self.header.devices.iter().find(|known| known.device == device);
        traced.map(|known| known.name.clone()).or_else(|| {
            let path = format!("/sys/dev/block/{}:{}", device.major, device.minor);
            let link = self.is_live.then(|| std::fs::read_link(path));
            Some(link?.ok()?.file_name()?.into())
        })
    }

    /// The frame's place in the trace, and the local time at its end.
    pub fn when(&self, frame: &Frame) -> String {
        let end = frame.start + frame.length;
        let span = format!("{:.3} s to {:.3} s", frame.start.seconds(), end.seconds());
        let since_epoch = self.header.wall_clock.map(|clock| (clock + end).0.into());
        match since_epoch.and_then(|time| Timestamp::from_nanosecond(time).ok()) {
            Some(time) => {
                format!("{span} ({})", time.to_zoned(TimeZone::system()).strftime("%T %Z"))
            }
            None => span,
        }
    }

    /// The sum of the frame's calls, as a sentence.
    pub fn headline(&self, frame: &Frame) -> String {
        let total = frame.total();
        let show = |column: Column| column.show(&total, frame.length);
        let mut parts = Vec::new();
        if frame.lost > 0 {
            parts.push(format!("{} LOST", iotape_model::units::counted(frame.lost, "event")));
        }
        let words = [
            (Column::Iops, "", " IOPS"),
            (Column::Read, "read ", "/s"),
            (Column::Write, "write ", "/s"),
            (Column::Time, "", " in I/O"),
            (Column::P99, "p99 ", ""),
        ];
        let known = words.into_iter().filter(|(column, ..)| column.value(&total) > 0);
        parts.extend(
            known.map(|(column, before, after)| format!("{before}{}{after}", show(column))),
        );
        if parts.is_empty() {
            parts.push("no call on storage ended".into());
        } else if self.header.times != Times::Full {
            parts.push("the trace has no durations".into());
        }
        parts.join(", ")
    }
}

/// The id of a row's process, and its container or service.
pub fn pid_and_unit(subject: &Subject) -> [String; 2] {
    let Subject::Process(process) = subject else { return Default::default() };
    let unit = process.cgroup.as_deref().and_then(Unit::of);
    let pid = if process.pid.0 == 0 { "(many)".into() } else { process.pid.to_string() };
    [pid, unit.map(|unit| unit.to_string()).unwrap_or_default()]
}

/// A call that hangs: its time so far, its operation and its process. Its file is to follow.
pub fn hang(call: &SlowCall) -> String {
    format!("{:>7}  {}  {}  ", call.duration, call.op.name(), call.who())
}
