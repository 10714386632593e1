//! The summary as text: the verdict first, then the tables behind it.

use crate::commands::stats_devices;
use crate::table::Table;
use iotape_analyze::{Activity, CallSummary, FileSummary, Finding, Summary, Tally};
use iotape_model::units::{Size, count, counted};
use iotape_model::{Bytes, FileKind, Nanos, Times, escape, path};
use std::cmp::Reverse;
use std::collections::HashMap;
use std::io::{self, Write};

const LONGEST_COMMAND: usize = 100;

pub fn write(out: &mut impl Write, summary: &Summary, top: usize) -> io::Result<()> {
    let files = summary.files.iter().filter(|file| file.kind.is_storage());
    let total = files.clone().map(FileRow::of).fold(FileRow::default(), FileRow::plus);
    let text = Text { summary, top, total };
    text.headline(out)?;
    text.findings(out)?;
    if text.total.files > 0 {
        text.files(out, files)?;
    }
    text.calls(out)?;
    text.programs(out)?;
    text.faults(out)?;
    text.activities(out)?;
    stats_devices::write(out, &summary.devices)
}

struct Text<'a> {
    summary: &'a Summary,
    top: usize,
    total: FileRow,
}

/// The sum of some files.
#[derive(Clone, Copy, Default)]
struct FileRow {
    files: u64,
    time: Nanos,
    slowest: Nanos,
    reads: u64,
    writes: u64,
    syncs: u64,
    other: u64,
    read: u64,
    written: u64,
}

impl FileRow {
    fn of(file: &FileSummary) -> FileRow {
        FileRow {
            files: 1,
            time: file.time(),
            slowest: file.slowest,
            reads: file.reads.count,
            writes: file.writes.count,
            syncs: file.syncs.count,
            other: file.other.count,
            read: file.bytes_read,
            written: file.bytes_written,
        }
    }

    fn plus(self, more: FileRow) -> FileRow {
        FileRow {
            files: self.files + more.files,
            time: self.time + more.time,
            slowest: self.slowest.max(more.slowest),
            reads: self.reads + more.reads,
            writes: self.writes + more.writes,
            syncs: self.syncs + more.syncs,
            other: self.other + more.other,
            read: self.read.saturating_add(more.read),
            written: self.written.saturating_add(more.written),
        }
    }
}

// A dash for nothing lets the eye find the cells that matter.
fn number(number: u64) -> String {
    if number == 0 { "-".into() } else { count(number).to_string() }
}

fn size(bytes: u64) -> String {
    if bytes == 0 { "-".into() } else { Size(bytes).to_string() }
}

fn share(part: Nanos, whole: Nanos) -> String {
    match 100.0 * part.seconds() / whole.seconds() {
        _ if part == Nanos::ZERO || whole == Nanos::ZERO => "-".into(),
        ..0.5 => "<1%".into(),
        percent => format!("{percent:.0}%"),
    }
}

impl Text<'_> {
    fn timed(&self) -> bool {
        self.summary.header.times == Times::Full
    }

    fn time(&self, time: Nanos) -> String {
        if self.timed() { time.to_string() } else { "-".into() }
    }

    fn headline(&self, out: &mut impl Write) -> io::Result<()> {
        let Summary { header, health, storage_busy, activities, .. } = self.summary;
        let words: Vec<String> = header.command.iter().map(Bytes::to_string).collect();
        let command = words.join(" ");
        match command.char_indices().nth(LONGEST_COMMAND) {
            Some((cut, _)) => writeln!(out, "{}…", &command[..cut])?,
            None if command.is_empty() => {}
            None => writeln!(out, "{command}")?,
        }
        write!(out, "{}", counted(health.events, "event"))?;
        if header.times != Times::None {
            write!(out, " in {}", health.duration)?;
        }
        write!(out, ", from {}", header.origin.name())?;
        if health.lost > 0 {
            write!(out, "; {} more were LOST", count(health.lost))?;
        }
        writeln!(out, "{}", if health.damage.truncated { "; TRUNCATED" } else { "" })?;
        if activities.is_empty() {
            return Ok(());
        }
        let FileRow { files, read, written, syncs, .. } = self.total;
        let (read, written) = (Size(read), Size(written));
        let (syncs, files) = (counted(syncs, "sync"), counted(files, "path"));
        writeln!(out, "Storage: {read} read, {written} written and {syncs}, on {files}")?;
        if !self.timed() {
            return writeln!(out, "The trace has no durations, so rows are in order of volume.");
        }
        if *storage_busy > Nanos::ZERO {
            let share = share(*storage_busy, health.duration);
            writeln!(
                out,
                "A call on storage was under way for {storage_busy}, {share} of the run"
            )?;
        }
        if header.origin.stops_threads() {
            writeln!(out, "Times include the tracer's own cost, which swamps that of fast calls.")?;
        }
        Ok(())
    }

    fn findings(&self, out: &mut impl Write) -> io::Result<()> {
        let findings = &self.summary.findings;
        if !findings.is_empty() {
            writeln!(out, "\nFindings, by time at stake")?;
        }
        for finding in findings.iter().take(self.top) {
            let Finding { title, path, evidence, advice, .. } = finding;
            let who = match (&finding.process, finding.pid) {
                (Some(name), Some(pid)) => format!(", by {name} ({pid})"),
                (None, Some(pid)) => format!(", by process {pid}"),
                (_, None) => String::new(),
            };
            writeln!(out, "  {:>7}  {title}: {path}{who}", self.time(finding.time))?;
            writeln!(out, "{:11}{evidence}\n{:11}{advice}", "", "")?;
        }
        if findings.len() > self.top {
            writeln!(out, "{:11}({} more)", "", findings.len() - self.top)?;
        }
        Ok(())
    }

    /// Adds a table of folders when no few files stand out, as in a build or a checkout.
    fn files<'a>(
        &self,
        out: &mut impl Write,
        files: impl Iterator<Item = &'a FileSummary> + Clone,
    ) -> io::Result<()> {
        let rows = files.clone().map(|file| (&file.path[..], FileRow::of(file)));
        let rest = self.paths(out, "Files", rows)?;
        if rest.time.0 <= self.total.time.0 / 3 {
            return Ok(());
        }
        let mut folders: HashMap<&[u8], FileRow> = HashMap::new();
        for file in files {
            let is_folder = file.kind == FileKind::Folder;
            let folder = if is_folder { &file.path } else { path::split(&file.path).0 };
            let row = folders.entry(folder).or_default();
            *row = row.plus(FileRow::of(file));
        }
        let mut folders: Vec<_> = folders.into_iter().collect();
        folders.sort_unstable_by_key(|&(path, row)| (Reverse(row.time), path));
        self.paths(out, "Folders, each with the files directly in it", folders.into_iter())?;
        Ok(())
    }

    /// Writes the top rows and the sum of the rest, and gives that sum.
    fn paths<'a>(
        &self,
        out: &mut impl Write,
        title: &str,
        mut rows: impl Iterator<Item = (&'a [u8], FileRow)>,
    ) -> io::Result<FileRow> {
        let mut table = Table::new(&[
            ">time", ">share", ">reads", ">read", ">writes", ">written", ">syncs", ">other",
            ">slowest", "path",
        ]);
        let mut add = |row: FileRow, name: String| {
            table.row(&[
                &self.time(row.time),
                &share(row.time, self.total.time),
                &number(row.reads),
                &size(row.read),
                &number(row.writes),
                &size(row.written),
                &number(row.syncs),
                &number(row.other),
                &self.time(row.slowest),
                &name,
            ]);
        };
        rows.by_ref().take(self.top).for_each(|(path, row)| add(row, escape(path).to_string()));
        let (more, rest) =
            rows.fold((0, FileRow::default()), |(more, sum), (_, row)| (more + 1, sum.plus(row)));
        if more > 0 {
            add(rest, format!("({} more)", count(more)));
        }
        write!(out, "\n{title}\n{table}")?;
        Ok(rest)
    }

    fn calls(&self, out: &mut impl Write) -> io::Result<()> {
        let mut calls: Vec<&CallSummary> =
            self.summary.calls.iter().filter(|call| call.storage.count > 0).collect();
        if calls.is_empty() {
            return Ok(());
        }
        calls.sort_by_key(|call| Reverse((call.storage.time, call.storage.count)));
        let total = calls.iter().map(|call| call.storage.time).sum();
        let (shown, others) = calls.split_at(self.top.min(calls.len()));
        let mut rest = CallSummary::default();
        rest.name = format!("({} more)", others.len()).into_bytes().into();
        for call in others {
            rest.storage.merge(call.storage);
            rest.storage_errors += call.storage_errors;
            rest.latency.merge(&call.latency);
        }
        let mut table =
            Table::new(&[">time", ">share", ">calls", ">errors", ">p50", ">p99", ">max", "call"]);
        for call in shown.iter().copied().chain((!others.is_empty()).then_some(&rest)) {
            let at = |percent| call.latency.percentile(percent).map(Nanos);
            let at = |percent| at(percent).map_or("-".into(), |time| time.to_string());
            table.row(&[
                &self.time(call.storage.time),
                &share(call.storage.time, total),
                &count(call.storage.count),
                &number(call.storage_errors),
                &at(50.0),
                &at(99.0),
                &at(100.0),
                &call.name,
            ]);
        }
        write!(out, "\nCalls on storage\n{table}")
    }

    fn programs(&self, out: &mut impl Write) -> io::Result<()> {
        let programs = &self.summary.programs;
        if programs.len() < 2 {
            return Ok(());
        }
        let total = programs.iter().map(|program| program.storage.time).sum();
        let (shown, others) = programs.split_at(self.top.min(programs.len()));
        let named = shown
            .chunks(1)
            .map(|one| (one, one[0].name.as_ref().map_or("(no name)".into(), Bytes::to_string)));
        let rest = (!others.is_empty()).then(|| (others, format!("({} more)", others.len())));
        let mut table = Table::new(&[">time", ">share", ">calls", ">read", ">written", "program"]);
        for (programs, name) in named.chain(rest) {
            let (mut calls, mut read, mut written) = (Tally::default(), 0u64, 0u64);
            for program in programs {
                calls.merge(program.storage);
                read = read.saturating_add(program.bytes_read);
                written = written.saturating_add(program.bytes_written);
            }
            let (time, share) = (self.time(calls.time), share(calls.time, total));
            table.row(&[&time, &share, &count(calls.count), &size(read), &size(written), &name]);
        }
        write!(out, "\nPrograms on storage\n{table}")
    }

    fn faults(&self, out: &mut impl Write) -> io::Result<()> {
        let files = self.summary.files.iter();
        let mut mapped: Vec<_> =
            files.filter_map(|file| Some((file.faults.as_ref()?, &file.path))).collect();
        if mapped.is_empty() {
            return Ok(());
        }
        mapped.sort_by_key(|(faults, _)| Reverse((faults.all.time, faults.all.count)));
        let mut table = Table::new(&[">time", ">faults", ">major", ">read", ">written", "path"]);
        for (faults, path) in mapped.iter().take(self.top) {
            let Tally { count, time } = faults.all;
            let time = if time == Nanos::ZERO { "-".into() } else { time.to_string() };
            let (read, written) = (size(faults.bytes_read), size(faults.bytes_written));
            table.row(&[&time, &number(count), &number(faults.major), &read, &written, path]);
        }
        if mapped.len() > self.top {
            table.row(&[&"", &"", &"", &"", &"", &format!("({} more)", mapped.len() - self.top)]);
        }
        write!(out, "\nPage faults on mapped files\n{table}")
    }

    fn activities(&self, out: &mut impl Write) -> io::Result<()> {
        let Summary { activities, failed_lookups, .. } = self.summary;
        if activities.is_empty() {
            return Ok(());
        }
        let mut table = Table::new(&[">time", ">calls", "spent on"]);
        for &(activity, tally) in activities {
            let mut label = activity.label().to_string();
            if activity == Activity::Storage && failed_lookups.count > 0 {
                label += &format!(" ({} found no such path)", count(failed_lookups.count));
            }
            table.row(&[&self.time(tally.time), &count(tally.count), &label]);
        }
        write!(out, "\nAll calls, summed over threads\n{table}")
    }
}
