//! blkparse: a line an event, then totals for each process, CPU and device.

mod completions;
mod fields;
mod format;
mod layout;
mod processes;
mod totals;
mod track;

pub use format::Formats;
pub use processes::SortKey;

use super::input::Step;
use super::{Error, Input, Output};
use completions::Completions;
use fields::Line;
use foldhash::HashMap;
use iotape_formats::blktrace::{Record, action, category, note};
use iotape_model::Device;
use processes::Processes;
use totals::DeviceTotals;
use track::Tracks;

/// blkparse's flags.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// `-f` and `-F`.
    pub formats: Formats,
    /// `-a` and `-A`: the categories to show.
    pub mask: Option<u16>,
    /// `-w`: the first and last time to show, in nanoseconds.
    pub window: Option<(u64, u64)>,
    /// `-s`.
    pub per_process: bool,
    /// `-S`.
    pub sort_key: Option<SortKey>,
    /// `-h`.
    pub by_name: bool,
    /// `-t`.
    pub track: bool,
    /// `-q`.
    pub quiet: bool,
    /// `-M`.
    pub no_messages: bool,
}

impl Options {
    /// Whether an event is past the window's start, and in the mask.
    #[inline]
    fn shows(&self, record: &Record) -> bool {
        self.window.is_none_or(|(from, _)| record.time >= from)
            && record.is(self.mask.unwrap_or(u16::MAX))
    }
}

/// Reads `input` to its end, printing to `text` and copying the merged records to `dump`.
/// `names` are what the totals call the input's sets.
///
/// What was read before a fault in the input is still printed, with its totals.
pub fn run(
    input: &mut Input,
    names: &[String],
    options: &Options,
    text: Option<Output>,
    dump: Option<Output>,
) -> Result<(), Error> {
    let mut printer = Printer {
        options,
        text,
        dump,
        devices: names.iter().cloned().map(DeviceTotals::new).collect(),
        places: HashMap::default(),
        processes: Processes::new(options.by_name),
        completions: Completions::new(options.per_process),
        tracks: Tracks::default(),
        clock_noted: None,
        wall_clock: 0,
    };
    let read = input.read(|step: Step| printer.take(step));
    if let Err(Error::Write { .. }) = read {
        return read;
    }
    printer.finish()?;
    read
}

struct Printer<'a, 'b, 'c> {
    options: &'a Options,
    text: Option<Output<'b>>,
    dump: Option<Output<'c>>,
    devices: Vec<DeviceTotals>,
    /// Where a stream's devices are in `devices`.
    places: HashMap<u32, usize>,
    processes: Processes,
    completions: Completions,
    tracks: Tracks,
    /// The clock note's own time.
    clock_noted: Option<u64>,
    /// The time of day of the first event.
    wall_clock: u64,
}

impl Printer<'_, '_, '_> {
    #[inline]
    fn take(&mut self, step: Step) -> Result<bool, Error> {
        match step {
            Step::Event(set, record) => return self.event(set, record),
            Step::Aside(record) => {
                match record.code {
                    note::PROCESS => self.processes.name(record.pid, record.text()),
                    note::CLOCK => {
                        self.clock_noted = Some(record.time);
                        self.wall_clock = record.wall_clock().unwrap_or(0);
                    }
                    _ => {}
                }
                self.copy(record)?;
            }
            Step::Origin(time) => {
                let since = self.clock_noted.map_or(0, |noted| time.saturating_sub(noted));
                self.wall_clock = self.wall_clock.saturating_add(since);
            }
            Step::Batch(time) => return Ok(self.options.window.is_none_or(|(_, end)| time <= end)),
            Step::Idle => self.flush()?,
        }
        Ok(true)
    }

    #[inline]
    fn event(&mut self, set: Option<usize>, record: &mut Record) -> Result<bool, Error> {
        let (from, until) = self.options.window.unwrap_or((0, u64::MAX));
        let place = set.unwrap_or_else(|| self.place(record.device));
        if set.is_none() && !(from..until).contains(&record.time) {
            return Ok(true);
        }
        let device = &mut self.devices[place];
        device.see(record, set.is_none());
        if record.time > until {
            return Ok(false);
        }
        device.last_time = record.time;
        if self.text.is_some() && !record.is(category::NOTE) {
            self.count(place, record);
        }
        if !self.options.shows(record) {
            return Ok(true);
        }
        self.devices[place].count_event(record.time);
        self.print(record)?;
        if !(self.options.no_messages && record.is(category::NOTE)) {
            self.copy(record)?;
        }
        Ok(true)
    }

    fn place(&mut self, device: u32) -> usize {
        *self.places.entry(device).or_insert_with(|| {
            self.devices.push(DeviceTotals::new(Device::from_kernel(device).to_string()));
            self.devices.len() - 1
        })
    }

    #[inline]
    fn count(&mut self, place: usize, record: &Record) {
        let (options, device, processes) =
            (self.options, &mut self.devices[place], &mut self.processes);
        let is_stacked = self.completions.take(record, |completion, is_stacked| {
            if is_stacked && options.shows(completion) {
                device.count(completion);
            }
            if options.per_process && options.shows(completion) {
                processes.count(completion);
            }
        });
        if !options.shows(record) || fields::letters(record).is_none() {
            return;
        }
        let is_paired = record.code == action::COMPLETE && !record.is(category::PASSTHROUGH);
        if !(is_paired && is_stacked) {
            device.count(record);
        }
        if options.per_process {
            processes.see(record);
            if !is_paired {
                processes.count(record);
            }
        }
    }

    #[inline]
    fn print(&mut self, record: &mut Record) -> Result<(), Error> {
        let Some(text) = &mut self.text else { return Ok(()) };
        if record.is(category::NOTE) {
            layout::message(&mut text.buffer, record);
            return text.spill();
        }
        let Some(letters) = fields::letters(record) else { return Ok(()) };
        let mut elapsed = None;
        if self.options.track {
            elapsed = self.tracks.step(record, &mut self.processes);
        }
        let name = self.processes.name_of(record.pid);
        let line = Line { record, letters, name, elapsed, wall_clock: self.wall_clock };
        match self.options.formats.of(letters[0]) {
            Some(format) => format.write(&mut text.buffer, &line),
            None => {
                layout::event(&mut text.buffer, &line);
                // blkparse's dump has the device that its text showed.
                if record.code == action::REMAP {
                    record.device = record.remap().1;
                }
            }
        }
        text.spill()
    }

    #[inline]
    fn copy(&mut self, record: &Record) -> Result<(), Error> {
        let Some(dump) = &mut self.dump else { return Ok(()) };
        record.encode(&mut dump.buffer);
        dump.spill()
    }

    fn flush(&mut self) -> Result<(), Error> {
        self.text.as_mut().map_or(Ok(()), Output::flush)?;
        self.dump.as_mut().map_or(Ok(()), Output::flush)
    }

    fn finish(mut self) -> Result<(), Error> {
        if let Some(Output { buffer: out, .. }) = &mut self.text {
            if self.options.per_process {
                self.completions.finish(|completion| {
                    if self.options.shows(completion) {
                        self.processes.count(completion);
                    }
                });
                self.processes.write(out, self.options.sort_key);
            }
            for (number, device) in self.devices.iter().enumerate().filter(|_| !self.options.quiet)
            {
                out.extend((number > 0).then_some(b'\n'));
                device.write(out);
            }
        }
        self.flush()
    }
}
