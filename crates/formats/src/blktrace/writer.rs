//! Writes events as blktrace does: a file for each device and CPU, or one stream.

use super::{Encoder, Record};
use iotape_model::{Device, Event, Header};
use std::collections::BTreeMap;
use std::io::{self, Write};

const BUFFER: usize = 64 << 10;
/// The kernel's own limit. A file is made for every CPU below the highest, so there must be one.
const MOST_CPUS: u32 = 8192;

struct Output<W> {
    file: W,
    buffer: Vec<u8>,
    events: u64,
    bytes: u64,
}

impl<W: Write> Output<W> {
    fn new(file: W) -> Output<W> {
        Output { file, buffer: Vec::new(), events: 0, bytes: 0 }
    }

    fn write(&mut self, record: &Record) -> io::Result<()> {
        let before = self.buffer.len();
        record.encode(&mut self.buffer);
        self.events += u64::from(!record.is_aside());
        self.bytes += (self.buffer.len() - before) as u64;
        if self.buffer.len() >= BUFFER { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        let written = self.file.write_all(&self.buffer);
        self.buffer.clear();
        written.and_then(|()| self.file.flush())
    }
}

type Create<'a, W> = Box<dyn FnMut(Device, u32) -> io::Result<W> + 'a>;

/// Writes block events, and passes over other events. It buffers, so it must be finished.
pub struct Writer<'a, W> {
    encoder: Encoder,
    records: Vec<Record>,
    cpus: u32,
    /// Absent if there is one stream, which is then under the default device.
    create: Option<Create<'a, W>>,
    outputs: BTreeMap<Device, Vec<Output<W>>>,
}

impl<'a, W: Write> Writer<'a, W> {
    /// Writes a set for each device. `create` makes the file of a device and a CPU; it is called
    /// for idle CPUs too, because blkparse stops at a gap, and at once for the header's devices.
    pub fn new(
        header: &Header,
        create: impl FnMut(Device, u32) -> io::Result<W> + 'a,
    ) -> io::Result<Writer<'a, W>> {
        let mut writer = Writer::with(header, Some(Box::new(create)), BTreeMap::new());
        for info in &header.devices {
            writer.output(info.device, 0)?;
        }
        Ok(writer)
    }

    /// Writes one stream in time order, which blkparse, btt and fio all read.
    pub fn merged(header: &Header, file: W) -> Writer<'a, W> {
        Writer::with(header, None, [(Device::default(), vec![Output::new(file)])].into())
    }

    fn with(
        header: &Header,
        create: Option<Create<'a, W>>,
        outputs: BTreeMap<Device, Vec<Output<W>>>,
    ) -> Writer<'a, W> {
        let cpus = header.cpus.unwrap_or(1).min(MOST_CPUS);
        Writer { encoder: Encoder::new(header), records: Vec::new(), cpus, create, outputs }
    }

    /// Keeps only the events in one of these [`category`](super::category) bits.
    pub fn set_mask(&mut self, mask: u16) {
        self.encoder.set_mask(mask);
    }

    /// Writes an event.
    pub fn write(&mut self, event: &Event) -> io::Result<()> {
        let mut records = std::mem::take(&mut self.records);
        self.encoder.encode(event, &mut records);
        for record in records.drain(..) {
            self.output(Device::from_kernel(record.device), record.cpu)?.write(&record)?;
        }
        self.records = records;
        Ok(())
    }

    fn output(&mut self, device: Device, cpu: u32) -> io::Result<&mut Output<W>> {
        let Some(create) = &mut self.create else {
            return Ok(&mut self.outputs.entry(Device::default()).or_default()[0]);
        };
        if cpu >= MOST_CPUS {
            return Err(io::Error::other(format!("the trace names CPU {cpu}, which cannot be")));
        }
        let outputs = self.outputs.entry(device).or_default();
        for missing in outputs.len() as u32..self.cpus.max(cpu + 1) {
            outputs.push(Output::new(create(device, missing)?));
        }
        Ok(&mut outputs[cpu as usize])
    }

    /// The events, notes aside, and the bytes written to each file: device, CPU, events, bytes.
    pub fn totals(&self) -> impl Iterator<Item = (Device, u32, u64, u64)> {
        self.outputs.iter().flat_map(|(&device, outputs)| {
            (0..).zip(outputs).map(move |(cpu, output)| (device, cpu, output.events, output.bytes))
        })
    }

    /// Hands on what is buffered, as a live stream needs at each tick.
    pub fn flush(&mut self) -> io::Result<()> {
        self.outputs.values_mut().flatten().try_for_each(Output::flush)
    }

    /// Writes what is buffered.
    pub fn finish(mut self) -> io::Result<()> {
        self.flush()
    }
}
