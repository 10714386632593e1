//! From cells to panels.

use super::axis::{Axis, Unit};
use super::panel::{Bins, Marks, Panel, Raster, Series};
use super::svg::COLOURS;
use super::{Graph, Options, Stage};
use crate::Collected;
use crate::bins::Cell;
use crate::collect::Traits;
use iotape_analyze::Class;
use iotape_model::Times;
use std::collections::BTreeMap;
use std::ops::Range;

/// Pixels to a point of a line, and to the side of a dot.
const STEP: u32 = 6;
const DOT: u32 = 2;
/// The most devices that get a plot of offsets each; the rest share the last.
const DEVICE_PANELS: u32 = 16;

/// What a series is of. Parts that it does not tell apart are `None`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    trace: usize,
    device: Option<u32>,
    program: Option<u32>,
    kind: Option<Class>,
}

/// A cell, with the trace that it is from and what it did.
struct Item<'a> {
    trace: usize,
    cell: Cell,
    op: &'a Traits,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Of {
    Calls,
    Requests,
}

pub struct Plotter<'a> {
    traces: &'a [Collected],
    options: &'a Options,
    time: Axis,
    /// Whether any trace has times.
    timed: bool,
}

impl<'a> Plotter<'a> {
    pub fn new(traces: &'a [Collected], options: &'a Options) -> Plotter<'a> {
        let first = traces.iter().map(|trace| trace.span.0).min().unwrap_or(0);
        let last = traces.iter().map(|trace| trace.span.1).max().unwrap_or(1);
        let from = options.times.0.map_or(first, |time| time.0);
        let to = options.times.1.map_or(last, |time| time.0);
        let timed = traces.iter().any(|trace| trace.summary.header.times != Times::None);
        let unit = if timed { Unit::Nanoseconds } else { Unit::Count };
        Plotter { traces, options, time: Axis::linear(from as f64, to as f64, unit), timed }
    }

    pub fn calls(&self) -> Vec<Panel> {
        let moved = |item: &Item| is_transfer(item).then_some(item.cell.bytes);
        let made = |item: &Item| item.op.counted.then_some(item.cell.count);
        let mut panels = Vec::new();
        if self.timed {
            panels.push(self.rate(Of::Calls, "Throughput of calls", Unit::BytesPerSecond, moved));
            panels.push(self.rate(Of::Calls, "Calls a second", Unit::Count, made));
        }
        let latency = |item: &Item| item.op.timed.then(|| item.cell.mean(item.cell.duration));
        panels.push(self.scatter(
            Of::Calls,
            "timeline",
            "Latency of calls",
            Unit::Nanoseconds,
            latency,
        ));
        panels
    }

    pub fn requests(&self, graph: Graph) -> Vec<Panel> {
        let rate = |title, unit, amount: fn(&Cell) -> u64| {
            self.rate(Of::Requests, title, unit, |item| {
                (is_transfer(item) && item.op.counted).then(|| amount(&item.cell))
            })
        };
        vec![match graph {
            Graph::Offsets => return self.offsets(),
            Graph::Throughput => rate("Device throughput", Unit::BytesPerSecond, |cell| cell.bytes),
            Graph::Iops => rate("Device IOPS", Unit::Count, |cell| cell.count),
            Graph::Seeks => rate("Seeks a second", Unit::Count, |cell| cell.seeks),
            Graph::Latency => {
                self.mean("Mean latency, queue to completion", Unit::Nanoseconds, |item| {
                    (item.op.timed && is_transfer(item))
                        .then_some((self.key(Of::Requests, item), item.cell.duration))
                })
            }
            Graph::QueueDepth => self.mean("Mean queue depth at issue", Unit::Count, |item| {
                let key = Key { kind: None, ..self.key(Of::Requests, item) };
                item.op.has_depth.then_some((key, item.cell.load))
            }),
            Graph::Sizes => {
                let size = |item: &Item| is_transfer(item).then(|| item.cell.mean(item.cell.bytes));
                self.scatter(Of::Requests, "pattern", "Request size", Unit::Bytes, size)
            }
        }]
    }

    fn items(&self, of: Of, table: &'static str) -> impl Iterator<Item = Item<'a>> + use<'a> {
        self.traces.iter().enumerate().flat_map(move |(trace, collected)| {
            let (layer, ops) = match of {
                Of::Calls => (&collected.calls, &collected.call_ops),
                Of::Requests => (&collected.requests, &collected.request_ops),
            };
            layer.cells(table).map(move |cell| Item {
                trace,
                cell,
                op: &ops[cell.op as usize].traits,
            })
        })
    }

    /// Tells apart traces and devices, or, where there is one of each, kinds.
    fn key(&self, of: Of, item: &Item) -> Key {
        let devices = of == Of::Requests && self.traces[item.trace].devices.len() > 1;
        let kind = (self.traces.len() == 1 && !devices).then_some(item.op.kind);
        Key { trace: item.trace, device: devices.then_some(item.cell.place), program: None, kind }
    }

    fn series(&self, marks: impl IntoIterator<Item = (Key, Marks)>) -> Vec<Series> {
        let series = |(at, (key, marks)): (usize, (Key, Marks))| {
            let trace = &self.traces[key.trace];
            let program_name =
                |at: u32| trace.programs.get(at as usize).map_or("(others)", |one| &one.name);
            let words = [
                (self.traces.len() > 1
                    || key.kind.is_none() && key.device.or(key.program).is_none())
                .then(|| trace.label.clone()),
                key.device.map(|device| trace.devices[device as usize].clone()),
                key.program.map(|program| program_name(program).to_owned()),
                key.kind.map(|kind| format!("{kind:?}").to_lowercase()),
            ];
            let colour = match key.kind {
                Some(kind) if self.traces.len() == 1 => kind as usize,
                None if key.device.or(key.program).is_none() => key.trace,
                _ => at,
            };
            Series {
                label: words.into_iter().flatten().collect::<Vec<_>>().join(" "),
                colour,
                marks,
            }
        };
        marks.into_iter().enumerate().map(series).collect()
    }

    fn places(&self, from: u64, to: u64) -> Range<f64> {
        self.time.place(from as f64)..self.time.place(to as f64)
    }

    fn points(&self) -> usize {
        (self.options.size.0 / STEP).max(1) as usize
    }

    /// The nanoseconds to a point of a line.
    fn step(&self) -> f64 {
        self.time.span() / self.points() as f64
    }

    /// For each series, the amounts that `share` gives, each spread between two times.
    fn sums(
        &self,
        of: Of,
        share: impl Fn(&Item) -> Option<(Key, Range<u64>, u64)>,
    ) -> BTreeMap<Key, Bins> {
        let mut sums = BTreeMap::new();
        for (key, during, amount) in self.items(of, "timeline").filter_map(|item| share(&item)) {
            let bins = sums.entry(key).or_insert_with(|| Bins(vec![0.0; self.points()]));
            bins.spread(self.places(during.start, during.end), amount as f64);
        }
        let window = (self.options.rolling.0 as f64 / self.step()).round() as usize;
        sums.values_mut().for_each(|bins| bins.roll(window));
        sums
    }

    fn lines(&self, title: &str, unit: Unit, lines: Vec<(Key, Vec<Option<f64>>)>) -> Panel {
        let values = lines.iter().flat_map(|(_, line)| line).flatten();
        let top = values.fold(0.0, |top, &value| value.max(top));
        let series = self.series(lines.into_iter().map(|(key, line)| (key, Marks::Line(line))));
        Panel { title: title.into(), x: self.time, y: Axis::linear(0.0, top * 1.05, unit), series }
    }

    fn scaled(&self, title: &str, unit: Unit, sums: BTreeMap<Key, Bins>, factor: f64) -> Panel {
        let line = |bins: Bins| bins.0.into_iter().map(|sum| Some(sum * factor)).collect();
        self.lines(title, unit, sums.into_iter().map(|(key, bins)| (key, line(bins))).collect())
    }

    fn rate(
        &self,
        of: Of,
        title: &str,
        unit: Unit,
        amount: impl Fn(&Item) -> Option<u64>,
    ) -> Panel {
        let share = |item: &Item| Some((self.key(of, item), starts(item), amount(item)?));
        self.scaled(title, unit, self.sums(of, share), 1e9 / self.step())
    }

    /// The mean over time of a sum, of the requests for which `sum` gives it.
    fn mean(&self, title: &str, unit: Unit, sum: impl Fn(&Item) -> Option<(Key, u64)>) -> Panel {
        let sums =
            self.sums(Of::Requests, |item| sum(item).map(|(key, sum)| (key, starts(item), sum)));
        let counts =
            self.sums(Of::Requests, |item| Some((sum(item)?.0, starts(item), item.cell.count)));
        let means = |((key, sums), counts): ((Key, Bins), Bins)| {
            let mean = |(sum, count): (f64, f64)| (count > 1e-9).then(|| sum / count);
            (key, sums.0.into_iter().zip(counts.0).map(mean).collect())
        };
        self.lines(title, unit, sums.into_iter().zip(counts.into_values()).map(means).collect())
    }

    fn raster(&self, dot: u32) -> Raster {
        let (width, height) = self.options.size;
        Raster::new((width / dot).clamp(1, 1000) as usize, (height / dot).clamp(1, 400) as usize)
    }

    fn dots(&self, title: String, y: Axis, rasters: BTreeMap<Key, Raster>) -> Panel {
        let series = self.series(rasters.into_iter().map(|(key, dots)| (key, Marks::Dots(dots))));
        Panel { title, x: self.time, y, series }
    }

    /// A value of each cell against time, on a logarithmic axis.
    fn scatter(
        &self,
        of: Of,
        table: &'static str,
        title: &str,
        unit: Unit,
        value: impl Fn(&Item) -> Option<u64>,
    ) -> Panel {
        let values = || self.items(of, table).filter_map(|item| value(&item));
        let (low, high) = (values().filter(|&value| value > 0).min(), values().max());
        let y = Axis::logarithmic(low.unwrap_or(1) as f64, high.unwrap_or(1) as f64, unit);
        let mut rasters = BTreeMap::new();
        for item in self.items(of, table) {
            let Some(value) = value(&item) else { continue };
            let place = y.place(value as f64).max(0.0);
            let key = Key { kind: None, ..self.key(of, &item) };
            let raster = rasters.entry(key).or_insert_with(|| self.raster(2 * DOT));
            raster.fill(
                self.places(item.cell.start, item.cell.last),
                place..place,
                item.cell.count,
            );
        }
        self.dots(title.into(), y, rasters)
    }

    /// A panel for each trace's first device, one for its second, and so on.
    fn offsets(&self) -> Vec<Panel> {
        let devices = self.traces.iter().map(|trace| trace.devices.len() as u32).max().unwrap_or(0);
        (0..devices.clamp(1, DEVICE_PANELS)).map(|device| self.offsets_of(device)).collect()
    }

    fn offsets_of(&self, device: u32) -> Panel {
        let shown = |item: &Item| {
            item.cell.place.min(DEVICE_PANELS - 1) == device && item.cell.has_offset()
        };
        let items = || self.items(Of::Requests, "pattern").filter(shown);
        let low = self.options.offsets.0.or_else(|| items().map(|item| item.cell.low).min());
        let high = self.options.offsets.1.or_else(|| items().map(|item| item.cell.high).max());
        let y = Axis::linear(low.unwrap_or(0) as f64, high.unwrap_or(0) as f64, Unit::Bytes);
        let programs: Vec<Vec<u32>> = self.traces.iter().map(first_of_each_name).collect();
        let program_of = |item: &Item| (item.trace, programs[item.trace][item.cell.actor as usize]);
        let busiest = busiest_programs(items().map(|item| (program_of(&item), item.cell.count)));
        let mut rasters = BTreeMap::new();
        for item in items() {
            let (Item { trace, cell, op }, program) = (&item, program_of(&item));
            let (trace, program) =
                (*trace, if busiest.contains(&program) { program.1 } else { u32::MAX });
            let program = self.options.by_program.then_some(program);
            let key =
                Key { trace, device: None, program, kind: program.is_none().then_some(op.kind) };
            let delay = match self.options.stage {
                Stage::Queued => 0,
                Stage::Issued => cell.mean(cell.wait),
                Stage::Completed if op.timed => cell.mean(cell.duration),
                Stage::Completed => continue,
            };
            let x = self.places(cell.start.saturating_add(delay), cell.last.saturating_add(delay));
            let offsets = y.place(cell.low as f64)..y.place(cell.high as f64);
            rasters.entry(key).or_insert_with(|| self.raster(DOT)).fill(x, offsets, cell.count);
        }
        let title = match self.traces {
            [trace]
                if trace.devices.len() > DEVICE_PANELS as usize && device == DEVICE_PANELS - 1 =>
            {
                "Offsets on the other devices".into()
            }
            [trace] if trace.has_requests() => {
                format!("Offsets on {}", trace.devices[device as usize])
            }
            _ => "Offsets".into(),
        };
        self.dots(title, y, rasters)
    }
}

/// For each process, the first that has its name. The processes of one program share a colour.
fn first_of_each_name(trace: &Collected) -> Vec<u32> {
    let mut firsts = BTreeMap::new();
    (0..)
        .zip(&trace.programs)
        .map(|(at, program)| *firsts.entry(&program.name).or_insert(at))
        .collect()
}

/// The programs with the most requests, as many as there are colours to spare.
fn busiest_programs(requests: impl Iterator<Item = ((usize, u32), u64)>) -> Vec<(usize, u32)> {
    let mut counts = BTreeMap::<_, u64>::new();
    requests.for_each(|(program, count)| *counts.entry(program).or_default() += count);
    let mut programs: Vec<_> = counts.keys().copied().collect();
    programs.sort_by_key(|program| std::cmp::Reverse(counts[program]));
    programs.truncate(COLOURS.len() - 1);
    programs
}

fn is_transfer(item: &Item) -> bool {
    matches!(item.op.kind, Class::Read | Class::Write)
}

fn starts(item: &Item) -> Range<u64> {
    item.cell.start..item.cell.last
}
