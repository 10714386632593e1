//! Sets a block replay's load beside its recording's.

use super::plan::Summary;
use crate::Report;
use crate::audit::{Difference, LeftOut, Load, Work, failures};
use iotape_model::Nanos;
use iotape_model::units::{Size, count, counted};

/// The load of a replay that made this many `flushes`, and whose reads met `holes` bytes of holes.
pub fn load(summary: &Summary, report: &Report, flushes: u64, holes: u64) -> Load {
    let [read, written, ..] = summary.bytes;
    let recorded = Work {
        fetched_bytes: Some(read),
        written_bytes: written,
        syncs: summary.recorded[2].0,
        ..Work::default()
    };
    let replayed = Work {
        fetched_bytes: Some(report.bytes_read.saturating_sub(holes)),
        written_bytes: report.bytes_written,
        syncs: flushes,
        ..Work::default()
    };
    let (skipped, (time, written_bytes)) = (report.calls - report.replayed, summary.left_out);
    let times = summary.recorded.iter().filter_map(|&(_, time)| time);
    let all = times.fold(time, |sum, time| sum + time);
    let by_count = skipped as f64 / report.calls.max(1) as f64;
    let share = if all > Nanos::ZERO { time.seconds() / all.seconds() } else { by_count };
    let left_out =
        LeftOut { time_s: time.seconds(), share, written_bytes, directories: Vec::new() };
    let omission = (share.max(by_count) > 0.25).then(|| {
        let (skipped, all) = (count(skipped), counted(report.calls, "request"));
        Difference::new("left_out", format!("{skipped} of {all} were left out"))
    });
    let unread = (holes > report.bytes_read / 10).then(|| {
        let (holes, all) = (Size(holes), Size(report.bytes_read));
        let message = format!(
            "{holes} of the {all} read lay in the image's holes or unwritten extents, and reached no device; --allow-writes fills them first"
        );
        Difference::new("fetched_bytes", message)
    });
    let differences = [omission, unread, failures(report.mismatches, report.replayed)];
    let mut load =
        Load::new(recorded, replayed, left_out, differences.into_iter().flatten().collect());
    if report.mismatches == 0 {
        let resized = load.differences.iter_mut().filter(|it| it.what == "written_bytes");
        resized.for_each(|it| it.explained_by = Some("the target's block size"));
    }
    load
}
