//! `-P`, `-c` and `-S`: the trace as ioapps' records, quirks and all.

use super::{Format, nothing_understood};
use crate::output::{self, OutputFile};
use crate::{Status, input};
use anyhow::{Context, Result, anyhow};
use iotape_compat::ioapps::{self, Converter, Totals};
use iotape_formats::ioapps::{Record, Records};
use iotape_formats::{Error, Input};
use iotape_model::units::counted;
use iotape_model::{Bytes, Event, EventKind, Health, Source};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::sync::Arc;

pub struct Trace<'a> {
    path: &'a Path,
    format: Format,
    /// Whether it is a binary trace of no records.
    pub is_empty: bool,
}

impl<'a> Trace<'a> {
    /// A binary trace is read through first, since none of a damaged one is used.
    pub fn open(path: &'a Path, format: Format) -> Result<Trace<'a>> {
        let mut trace = Trace { path, format, is_empty: false };
        if format == Format::Bin {
            trace.is_empty = trace.each_record(|_| Ok(()))? == 0;
        } else if iotape_formats::strace::first_member(path).is_none() {
            path.metadata().map_err(|cause| Error::io(&Bytes::from(path).to_string(), cause))?;
        }
        Ok(trace)
    }

    /// Gives `each` the records, and counts them.
    fn each_record(&self, mut each: impl FnMut(&Record) -> Result<()>) -> Result<u64> {
        let mut count = 0;
        let mut give = |record: &Record| {
            count += 1;
            each(record)
        };
        if self.format == Format::Bin {
            let mut records = Records::new(Input::open(self.path, &Arc::default())?);
            while let Some(record) = records.next_record()? {
                give(record)?;
            }
            return records.cut_short().map_or(Ok(count), |error| Err(error.into()));
        }
        let mut source = iotape_formats::open(self.path)?.source;
        let mut converter = Converter::new(source.header());
        let health =
            each_event(&mut *source, |event| converter.convert(event).map_or(Ok(()), &mut give))?;
        input::warn_about(&health);
        if converter.dropped.total() > 0 {
            output::warn(format_args!(
                "dropped {} that ioapps' format lacks ({}); -r on this trace replays them, and `iotape convert --to ioapps` translates most",
                counted(converter.dropped.total(), "call"),
                converter.dropped
            ));
        }
        Ok(count)
    }

    pub fn print(&self) -> Result<Status> {
        let mut out = output::stdout();
        let count = self.each_record(|record| Ok(ioapps::print(record, &mut out)?))?;
        out.flush()?;
        if count == 0 { nothing_understood() } else { Ok(Status::Done) }
    }

    pub fn convert(&self, file: OutputFile) -> Result<Status> {
        let failed = || file.failure();
        let mut out = BufWriter::new(file.writer()?);
        if self.each_record(|record| record.write(&mut out).with_context(failed))? == 0 {
            return nothing_understood();
        }
        out.flush().with_context(failed)?;
        file.keep()?;
        Ok(Status::Done)
    }

    /// `alone` says that no action follows to warn of the trace's faults.
    pub fn print_totals(&self, alone: bool) -> Result<()> {
        if self.format == Format::Bin {
            output::warn("-S needs strace's text; `iotape stats` reads the binary form too");
            return Ok(());
        }
        let mut totals = Totals::default();
        let health = each_event(&mut *iotape_formats::open(self.path)?.source, |event| {
            totals.add(event);
            Ok(())
        })?;
        if alone {
            input::warn_about(&health);
        }
        let mut out = output::stdout();
        totals.print(&mut out)?;
        Ok(out.flush()?)
    }
}

/// Reads the events without resolving them; the health has only what is wrong.
pub fn each_event(
    source: &mut dyn Source,
    mut each: impl FnMut(&Event) -> Result<()>,
) -> Result<Health> {
    let mut health = Health::default();
    while let Some(event) = source.next_event().map_err(|error| anyhow!(error))? {
        match event.kind {
            EventKind::Lost(count) => health.lost = health.lost.saturating_add(count),
            EventKind::Blind(spot) if !health.blind_spots.contains(&spot) => {
                health.blind_spots.push(spot)
            }
            _ => {}
        }
        each(event)?;
    }
    Ok(Health { damage: source.damage(), ..health })
}
