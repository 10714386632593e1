//! The files that btt writes. A data file is made when it has its first line.

use super::device::label;
use super::measures::seconds;
use super::{Create, Options, iostat};
use crate::block::{Error, Output, harmless, put};
use iotape_formats::blktrace::{Record, category};
use iotape_model::Device;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fmt::Arguments;
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Blocks,
    D2C,
    Q2C,
    Q2D,
    Depths,
    QueueSeeks,
    IssueSeeks,
    SeeksPerSecond,
    Iops,
    Mbps,
    Iostat,
    Messages,
}

/// A file's kind, its device unless it is the whole system's, and the end of its name.
type Key = (Kind, Option<Device>, &'static str);

/// The seeks of one second: the times of the first and the last, and their number.
type SeekSecond = (f64, f64, u64);
/// The completions of one second: the second, their number and their sectors.
type RateSecond = (u64, u64, u64);

pub struct DataFiles<'a> {
    options: &'a Options,
    create: Create<'a>,
    open: BTreeMap<Key, Output<'static>>,
    seek_seconds: BTreeMap<Device, SeekSecond>,
    rate_seconds: BTreeMap<Option<Device>, RateSecond>,
}

fn with_suffix(prefix: &Path, suffix: &str) -> PathBuf {
    let mut name = prefix.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

fn direction(record: &Record) -> &'static str {
    if record.is(category::READ) { "_r" } else { "_w" }
}

impl<'a> DataFiles<'a> {
    pub fn new(options: &'a Options, create: Create<'a>) -> DataFiles<'a> {
        let (open, seek_seconds, rate_seconds) = Default::default();
        DataFiles { options, create, open, seek_seconds, rate_seconds }
    }

    /// What a kind's file names start and go on with, if that kind is wanted.
    fn naming(&self, kind: Kind) -> Option<(&'a Path, &'static str)> {
        let options = self.options;
        let (prefix, infix) = match kind {
            Kind::Blocks => (&options.block_numbers, ""),
            Kind::D2C => (&options.d2c, "_d2c"),
            Kind::Q2C => (&options.q2c, "_q2c"),
            Kind::Q2D => (&options.q2d, "_q2d"),
            Kind::Depths => (&options.depths, "_aqd"),
            Kind::QueueSeeks => (&options.seeks, "_q2q"),
            Kind::IssueSeeks => (&options.seeks, "_d2d"),
            Kind::SeeksPerSecond => (&options.seeks_per_second, ""),
            Kind::Iops => (&options.output, "_iops_fp"),
            Kind::Mbps => (&options.output, "_mbps_fp"),
            Kind::Iostat => (&options.iostat, ""),
            Kind::Messages if options.output.is_none() => return Some(("-".as_ref(), "")),
            Kind::Messages => (&options.output, ".msg"),
        };
        Some((prefix.as_deref()?, infix))
    }

    #[inline]
    fn write(&mut self, key: Key, text: Arguments) -> Result<(), Error> {
        let Some((prefix, infix)) = self.naming(key.0) else { return Ok(()) };
        let output = match self.open.entry(key) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let device = key.1.map_or("sys".into(), |device| device.to_string());
                let name = format!("{device}{infix}{}.dat", key.2);
                entry.insert((self.create)(&match key.0 {
                    Kind::Iostat | Kind::Messages => with_suffix(prefix, infix),
                    Kind::Iops | Kind::Mbps => prefix.with_file_name(name),
                    _ => with_suffix(prefix, &format!("_{name}")),
                })?)
            }
        };
        put!(output.buffer, "{text}");
        output.spill()
    }

    pub fn blocks(&mut self, device: Device, record: &Record, end: u64) -> Result<(), Error> {
        let (time, start) = (seconds(record.time), record.sector);
        [direction(record), "_c"].into_iter().try_for_each(|which| {
            self.write(
                (Kind::Blocks, Some(device), which),
                format_args!("{time:15.9} {start} {end}\n"),
            )
        })
    }

    pub fn latency(&mut self, device: Device, kind: Kind, at: u64, took: u64) -> Result<(), Error> {
        let [at, took] = [at, took].map(|nanos| nanos as f64 / 1e9);
        self.write((kind, Some(device), ""), format_args!("{at:.6} {took:.6}\n"))
    }

    pub fn depth(&mut self, device: Device, time: u64, old: u64, new: u64) -> Result<(), Error> {
        let time = seconds(time);
        self.write(
            (Kind::Depths, Some(device), ""),
            format_args!("{time:.6} {old}\n{time:.6} {new}\n"),
        )
    }

    pub fn seek(
        &mut self,
        device: Device,
        kind: Kind,
        record: &Record,
        by: i64,
    ) -> Result<(), Error> {
        let (time, letter) = (seconds(record.time), &direction(record)[1..]);
        for which in [direction(record), "_c"] {
            self.write(
                (kind, Some(device), which),
                format_args!("{time:15.9} {by:13} {letter}\n"),
            )?;
        }
        if kind == Kind::QueueSeeks && self.options.seeks_per_second.is_some() {
            let second = self.seek_seconds.entry(device).or_insert((time, time, 0));
            if time - second.0 >= 1.0 {
                let over = std::mem::replace(second, (time, time, 1));
                return self.seek_second(device, over);
            }
            *second = (second.0, time, second.2 + 1);
        }
        Ok(())
    }

    fn seek_second(
        &mut self,
        device: Device,
        (first, last, seeks): SeekSecond,
    ) -> Result<(), Error> {
        let rate = seeks as f64 / if last > first { last - first } else { 1.0 };
        self.write(
            (Kind::SeeksPerSecond, Some(device), ""),
            format_args!("{first:15.9} {rate:.2}\n"),
        )
    }

    /// Counts a completion towards the requests and the MiB of each second.
    pub fn rates(&mut self, device: Device, record: &Record) -> Result<(), Error> {
        let (now, sectors) = (record.time / 1_000_000_000, u64::from(record.bytes / 512));
        for owner in [Some(device), None].into_iter().filter(|_| self.options.output.is_some()) {
            let second = self.rate_seconds.entry(owner).or_insert((now, 0, 0));
            if now > second.0 {
                let over = std::mem::replace(second, (now, 1, sectors));
                self.rate_second(owner, over)?;
            } else {
                *second = (second.0, second.1 + 1, second.2 + sectors);
            }
        }
        Ok(())
    }

    fn rate_second(&mut self, owner: Option<Device>, rates: RateSecond) -> Result<(), Error> {
        let (second, requests, sectors) = rates;
        self.write((Kind::Iops, owner, ""), format_args!("{second} {requests}\n"))?;
        self.write(
            (Kind::Mbps, owner, ""),
            format_args!("{second} {:.6}\n", sectors as f64 / 2048.0),
        )
    }

    pub fn message(&mut self, record: &Record) -> Result<(), Error> {
        let (device, time) = (label(Device::from_kernel(record.device)), seconds(record.time));
        let text = harmless(record.text());
        let text = String::from_utf8_lossy(&text);
        self.write((Kind::Messages, None, ""), format_args!("{device} {time:15.9} {text}\n"))
    }

    pub fn iostat(&mut self, rows: &[u8]) -> Result<(), Error> {
        let key = (Kind::Iostat, None, "");
        let heading = if self.open.contains_key(&key) { "" } else { iostat::HEADING };
        self.write(key, format_args!("{heading}{}", String::from_utf8_lossy(rows)))
    }

    /// Ends the data files, and writes the report: its tables, their easily parsed form and the
    /// activity; and with `-o` the sizes at queueing and at issue.
    pub fn finish(mut self, report: [Vec<u8>; 3], sizes: [Vec<u8>; 2]) -> Result<(), Error> {
        for (device, second) in std::mem::take(&mut self.seek_seconds) {
            self.seek_second(device, second)?;
        }
        for (owner, second) in std::mem::take(&mut self.rate_seconds) {
            self.rate_second(owner, second)?;
        }
        self.write((Kind::Messages, None, ""), format_args!(""))?;
        self.open.values_mut().try_for_each(Output::flush)?;
        let mut save = |path: &Path, buffer| Output { buffer, ..(self.create)(path)? }.flush();
        let ([tables, easy, activity], [queued, issued]) = (report, sizes);
        let easy = self.options.easy_parse.then_some(easy);
        let Some(prefix) = &self.options.output else {
            return save(Path::new("-"), [tables, activity].concat());
        };
        let files =
            [(".avg", tables), (".dat", activity), ("_qhist.dat", queued), ("_dhist.dat", issued)];
        let mut files = files.into_iter().chain(easy.map(|easy| (".xvg", easy)));
        files.try_for_each(|(suffix, text)| save(&with_suffix(prefix, suffix), text))
    }
}
