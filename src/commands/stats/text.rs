//! The summary as text: the verdict first, then the tables behind it.

use super::cells::{number, share, size, time};
use super::{devices, files};
use crate::table::Table;
use iotape_analyze::{Activity, CallSummary, Earlier, Finding, Summary, Tally, Totals};
use iotape_model::units::{Size, count, counted};
use iotape_model::{Bytes, Nanos, Times, Window};
use std::cmp::Reverse;
use std::io::{self, Write};

const LONGEST_COMMAND: usize = 100;

pub fn write(out: &mut impl Write, summary: &Summary, top: usize) -> io::Result<()> {
    let text = Text { summary, top };
    text.headline(out)?;
    if let Some(sentence) = summary.why_slow() {
        writeln!(out, "{sentence}")?;
    }
    text.findings(out)?;
    files::write(out, summary, top)?;
    text.calls(out)?;
    text.programs(out)?;
    text.faults(out)?;
    text.activities(out)?;
    devices::write(out, &summary.devices)
}

struct Text<'a> {
    summary: &'a Summary,
    top: usize,
}

impl Text<'_> {
    fn time(&self, value: Nanos) -> String {
        time(self.summary, value)
    }

    fn headline(&self, out: &mut impl Write) -> io::Result<()> {
        let Summary { header, health, .. } = self.summary;
        let words: Vec<String> = header.command.iter().map(Bytes::to_string).collect();
        let command = words.join(" ");
        match command.char_indices().nth(LONGEST_COMMAND) {
            Some((cut, _)) => writeln!(out, "{}…", &command[..cut])?,
            None if command.is_empty() => {}
            None => writeln!(out, "{command}")?,
        }
        write!(out, "{}", counted(health.events, "event"))?;
        let is_whole = self.summary.window == Window::default();
        if header.times != Times::None && is_whole {
            write!(out, " in {}", health.duration)?;
        }
        write!(out, ", from {}", header.origin.name())?;
        if health.lost > 0 {
            write!(out, "; {} more were LOST", count(health.lost))?;
        }
        if health.damage.audit.has_shortfall() {
            write!(out, "; a SHORTFALL against the kernel's counters")?;
        }
        writeln!(out, "{}", if health.damage.truncated { "; TRUNCATED" } else { "" })?;
        if !is_whole && health.duration == Nanos::ZERO {
            writeln!(out, "The window is outside the trace.")?;
        } else if !is_whole {
            let (from, to) = (health.start.seconds(), (health.start + health.duration).seconds());
            writeln!(out, "Window: {}, from {from:.3} s to {to:.3} s", health.duration)?;
        }
        if self.summary.activities.is_empty() && self.summary.totals == Totals::default() {
            return self.busy(out, if is_whole { "run" } else { "window" });
        }
        self.volume(out)?;
        if header.times != Times::Full {
            return writeln!(out, "The trace has no durations, so rows are in order of volume.");
        }
        self.busy(out, if is_whole { "run" } else { "window" })?;
        if header.origin.stops_threads() {
            writeln!(out, "Times include the tracer's own cost, which swamps that of fast calls.")?;
        }
        Ok(())
    }

    fn volume(&self, out: &mut impl Write) -> io::Result<()> {
        let Totals { bytes_read, bytes_written, syncs, fetched, faults, .. } = self.summary.totals;
        let (read, written) = (Size(bytes_read), Size(bytes_written));
        let paths = counted(self.summary.storage_file_count(), "path");
        let syncs = counted(syncs, "sync");
        writeln!(out, "Storage: {read} read, {written} written and {syncs}, on {paths}")?;
        if faults.all.count > 0 {
            let (read, written) = (Size(faults.bytes_read), Size(faults.bytes_written));
            let (all, major) = (counted(faults.all.count, "page fault"), count(faults.major));
            writeln!(
                out,
                "Mapped files: {read} read and {written} written, in {all} ({major} major)"
            )?;
        }
        if fetched > 0 {
            writeln!(out, "Fetched from storage, with readahead: {}", Size(fetched))?;
        }
        Ok(())
    }

    fn busy(&self, out: &mut impl Write, whole: &str) -> io::Result<()> {
        let Summary { health, storage_busy, request_busy, earlier, totals, .. } = self.summary;
        let calls = if totals.faults.all.count > 0 { "call or page fault" } else { "call" };
        let on_storage = format!("A {calls} on storage");
        for (what, busy) in
            [(&*on_storage, *storage_busy), ("A block request", request_busy.total())]
        {
            if busy > Nanos::ZERO {
                let share = share(busy, health.duration);
                writeln!(out, "{what} was under way for {busy}, {share} of the {whole}")?;
            }
        }
        if let Some(Earlier { calls, name, path, duration, .. }) = earlier {
            let path = path.as_ref().map(|path| format!(" of {path}")).unwrap_or_default();
            let others =
                if *calls > 1 { format!(", and {} more", count(calls - 1)) } else { String::new() };
            writeln!(
                out,
                "Begun before the window, and in no table: {name}{path}, which took {duration}{others}"
            )?;
        }
        Ok(())
    }

    fn findings(&self, out: &mut impl Write) -> io::Result<()> {
        let findings = &self.summary.findings;
        if !findings.is_empty() {
            writeln!(out, "\nFindings, by time at stake")?;
        }
        for finding in findings.iter().take(self.top) {
            let (Finding { title, evidence, advice, .. }, path) = (finding, finding.subject());
            let who = finding.who().map(|who| format!(", by {who}")).unwrap_or_default();
            writeln!(out, "  {:>7}  {title}: {path}{who}", self.time(finding.time))?;
            writeln!(out, "{:11}{evidence}\n{:11}{advice}", "", "")?;
        }
        if findings.len() > self.top {
            writeln!(out, "{:11}({} more)", "", findings.len() - self.top)?;
        }
        Ok(())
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
        if programs.len() < 2 && programs.iter().all(|program| program.units().is_empty()) {
            return Ok(());
        }
        let total = self.summary.totals.time_with_faults();
        let (shown, others) = programs.split_at(self.top.min(programs.len()));
        let label = |program: &iotape_analyze::ProgramSummary| {
            let name = program.name.as_ref().map_or("(no name)".into(), Bytes::to_string);
            let units: Vec<String> = program.units().iter().map(ToString::to_string).collect();
            if units.is_empty() { name } else { format!("{name} in {}", units.join(", ")) }
        };
        let named = shown.chunks(1).map(|one| (one, label(&one[0])));
        let rest = (!others.is_empty()).then(|| (others, format!("({} more)", others.len())));
        let mut table =
            Table::new(&[">time", ">share", ">calls", ">read", ">written", ">mapped", "program"]);
        for (programs, name) in named.chain(rest) {
            let mut sum = Totals::default();
            programs.iter().for_each(|program| sum.merge(&program.totals));
            let time = sum.time_with_faults();
            let (read, written) = (size(sum.bytes_read), size(sum.bytes_written));
            table.row(&[
                &self.time(time),
                &share(time, total),
                &count(sum.calls),
                &read,
                &written,
                &size(sum.faults.bytes()),
                &name,
            ]);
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
