//! Follows each queued piece through the events, as btt matches them.

use super::data_files::{DataFiles, Kind};
use super::device::{DeviceState, Piece};
use super::measures::{Busy, Measures, Sizes, Stage, WAIT_LIMITS, between, seconds};
use super::stacking::Stacking;
use super::tree::Id;
use super::{Options, iostat, plots, report};
use crate::block::input::is_cgroup_message;
use crate::block::{Error, harmless};
use foldhash::HashMap;
use iotape_formats::blktrace::{Record, action, category, note};
use iotape_model::{Bytes, Device};
use std::collections::BTreeMap;

/// Processes of one name count as one.
#[derive(Default)]
pub struct Processes {
    pub measures: Vec<Measures>,
    pub by_name: BTreeMap<Bytes, usize>,
    by_pid: HashMap<u32, usize>,
}

impl Processes {
    /// The place of a thread's process, which `name` names if the thread is new.
    fn place(&mut self, pid: u32, name: impl FnOnce() -> Bytes) -> usize {
        *self.by_pid.entry(pid).or_insert_with(|| {
            *self.by_name.entry(name()).or_insert_with(|| {
                self.measures.push(Measures::default());
                self.measures.len() - 1
            })
        })
    }
}

pub struct Analysis<'a> {
    pub options: &'a Options,
    pub system: Measures,
    pub busy: Busy,
    /// In the order of their first events.
    pub devices: Vec<DeviceState>,
    pub processes: Processes,
    pub queued_sizes: Sizes,
    pub issued_sizes: Sizes,
    pub files: DataFiles<'a>,
    places: HashMap<u32, usize>,
    /// The start of the current iostat interval, and the latest event.
    interval: Option<(u64, u64)>,
    found: Vec<Id>,
    stacking: Stacking,
}

fn end(record: &Record) -> u64 {
    record.sector.saturating_add((record.bytes / 512).into())
}

impl<'a> Analysis<'a> {
    pub fn new(options: &'a Options, files: DataFiles<'a>) -> Analysis<'a> {
        Analysis {
            options,
            system: Measures::default(),
            busy: Busy::default(),
            devices: Vec::new(),
            processes: Processes::default(),
            queued_sizes: Sizes::default(),
            issued_sizes: Sizes::default(),
            files,
            places: HashMap::default(),
            interval: None,
            found: Vec::new(),
            stacking: Stacking::default(),
        }
    }

    /// Takes a record, and says whether more are wanted.
    pub fn take(&mut self, record: &Record) -> Result<bool, Error> {
        if self.stacking.holds(record) { self.catch_up() } else { self.follow(record) }
    }

    fn catch_up(&mut self) -> Result<bool, Error> {
        while let Some(record) = self.stacking.release() {
            if !self.follow(&record)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn follow(&mut self, record: &Record) -> Result<bool, Error> {
        if record.is(category::NOTE) && record.code == note::PROCESS {
            let name = record.text().split(|byte| *byte == b'/').next().unwrap_or_default();
            let name = if record.pid == 0 { b"kernel" } else { name };
            self.processes.place(record.pid, || harmless(name)[..].into());
        }

        let is_message = record.is(category::NOTE) && !record.is_aside();
        if is_message && (is_cgroup_message(record) || self.arrive(record).is_some()) {
            self.files.message(record)?;
        }
        let now = seconds(record.time);
        if record.is(category::NOTE | category::PASSTHROUGH) || Some(now) < self.options.from {
            return Ok(true);
        }
        if self.options.until.is_some_and(|until| now > until) {
            return Ok(false);
        }

        self.keep_interval(record.time)?;
        match record.code {
            action::PLUG | action::UNPLUG | action::UNPLUG_TIMER => self.plug(record, now),
            action::REMAP if !self.options.no_remaps => self.remap(record),
            action::REQUEUE => {
                if let Some((place, _)) = self.arrive(record) {
                    self.devices[place].count_queued();
                    if record.bytes > 0 {
                        self.leave_device(place, record.time)?;
                    }
                }
            }
            action::QUEUE..=action::COMPLETE | action::INSERT if record.bytes > 0 => {
                if let Some((place, process)) = self.arrive(record) {
                    match record.code {
                        action::QUEUE => self.queue(record, place, process)?,
                        action::ISSUE => self.issue(record, place)?,
                        action::COMPLETE => self.complete(record, place, process)?,
                        _ => self.schedule(record, place),
                    }
                }
            }
            _ => {}
        }
        Ok(true)
    }

    /// The places of an event's device and process, if the device's events count yet.
    fn arrive(&mut self, record: &Record) -> Option<(usize, usize)> {
        let now = seconds(record.time);
        let place = *self.places.entry(record.device).or_insert_with(|| {
            let device = Device::from_kernel(record.device);
            let is_remapper = self.stacking.is_stacked(record.device);
            self.devices.push(DeviceState {
                device,
                is_remapper,
                span: (now, 0.0),
                ..DeviceState::default()
            });
            self.devices.len() - 1
        });
        let state = &mut self.devices[place];
        state.has_started |= matches!(record.code, action::QUEUE | action::REMAP);
        if !state.has_started {
            return None;
        }
        state.span.1 = now;
        let nameless = || format!("pid{:09}", record.pid).into_bytes().into();
        Some((place, self.processes.place(record.pid, nameless)))
    }

    fn measures(&mut self, place: usize, process: usize) -> [&mut Measures; 3] {
        [&mut self.system, &mut self.devices[place].measures, &mut self.processes.measures[process]]
    }

    /// Counts the time from one of a piece's steps, if it had that step, until `now`.
    fn measure(&mut self, place: usize, piece: &Piece, stage: Stage, from: Option<u64>, now: u64) {
        if let Some(from) = from {
            for measures in self.measures(place, piece.process) {
                measures.add(stage, between(from, now));
            }
        }
    }

    fn plug(&mut self, record: &Record, now: f64) {
        let Some(&place) = self.places.get(&record.device) else { return };
        let plugs = &mut self.devices[place].plugs;
        match record.code {
            action::PLUG => drop(plugs.since.get_or_insert(now)),
            code => plugs.unplug(now, record.number(), code == action::UNPLUG_TIMER),
        }
    }

    fn remap(&mut self, record: &Record) {
        let (from, _, sector) = record.remap();
        self.arrive(record);
        let Some(&place) = self.places.get(&from) else { return };
        let source = &mut self.devices[place];
        let stage = if source.is_remapper { Stage::Q2Adm } else { Stage::Q2A };
        if let Some(&mut piece) = source.piece_at(sector) {
            self.measure(place, &piece, stage, Some(piece.queued), record.time);
        }
    }

    fn queue(&mut self, record: &Record, place: usize, process: usize) -> Result<(), Error> {
        let state = &mut self.devices[place];
        // A piece takes the place of an unfinished one that starts where it does.
        let id = state.pieces.entry(record.sector);
        let (start, end) = (record.sector, end(record));
        let piece = Piece {
            start,
            end,
            left: end - start,
            process,
            queued: record.time,
            ..Piece::default()
        };
        let unfinished = std::mem::replace(state.pieces.value(id), piece);
        state.iostat.free(unfinished.requests, record.time);
        state.count_queued();
        let seek = state.queue_seeks.add(start, end, self.options.seek_absolute);
        self.files.seek(state.device, Kind::QueueSeeks, record, seek)?;
        let stage = if state.is_remapper { Stage::Q2Qdm } else { Stage::Q2Q };
        if stage == Stage::Q2Q {
            self.queued_sizes.add(record.bytes);
        }
        let pause = self.options.range_delta;
        for measures in self.measures(place, process) {
            measures.queue(stage, record.time, pause);
        }
        Ok(())
    }

    /// The steps between queueing and issue.
    fn schedule(&mut self, record: &Record, place: usize) {
        let (state, now) = (&mut self.devices[place], record.time);
        if let action::BACK_MERGE | action::FRONT_MERGE = record.code {
            state.iostat.merge(record);
            state.waiting.0 = state.waiting.0.saturating_sub(1);
        }
        let Some(piece) = state.piece_at(record.sector) else { return };
        let before = *piece;
        let (step, stage, from) = match record.code {
            action::SLEEP_REQUEST => (&mut piece.slept, Stage::S2G, None),
            action::GET_REQUEST => (&mut piece.allocated, Stage::Q2G, Some(before.queued)),
            action::INSERT => (&mut piece.inserted, Stage::G2I, before.allocated),
            _ => (&mut piece.merged, Stage::Q2M, Some(before.queued)),
        };
        *step = Some(now);
        if stage == Stage::Q2G {
            piece.requests = piece.requests.saturating_add(1);
            state.iostat.allocate(now);
        }
        self.measure(place, &before, stage, from, now);
        if stage == Stage::Q2G {
            self.measure(place, &before, Stage::S2G, before.slept, now);
        }
    }

    fn issue(&mut self, record: &Record, place: usize) -> Result<(), Error> {
        let (state, now) = (&mut self.devices[place], record.time);
        let device = state.device;
        state.issued += 1;
        state.waiting.0 = state.waiting.0.saturating_sub(1);
        state.iostat.issue(record);
        let seek = state.issue_seeks.add(record.sector, end(record), self.options.seek_absolute);
        self.files.seek(device, Kind::IssueSeeks, record, seek)?;
        self.files.blocks(device, record, end(record))?;
        self.files.depth(device, now, state.at_device, state.at_device + 1)?;
        state.at_device += 1;
        if !state.is_remapper {
            self.issued_sizes.add(record.bytes);
        }
        state.pieces_over(record.sector, end(record), &mut self.found);
        for index in 0..self.found.len() {
            let state = &mut self.devices[place];
            let piece = state.pieces.value(self.found[index]);
            // A piece that was split is issued with its first part.
            if piece.start < record.sector && piece.issued.is_some() {
                continue;
            }
            piece.issued = Some(now);
            let piece = *piece;
            let wait = now.saturating_sub(piece.queued);
            state.waits[WAIT_LIMITS.partition_point(|limit| *limit <= seconds(wait))] += 1;
            self.files.latency(device, Kind::Q2D, now, wait)?;
            let stage = if piece.inserted.is_some() { Stage::I2D } else { Stage::M2D };
            self.measure(place, &piece, stage, piece.inserted.or(piece.merged), now);
        }
        Ok(())
    }

    fn complete(&mut self, record: &Record, place: usize, process: usize) -> Result<(), Error> {
        let (now, pause) = (record.time, self.options.range_delta);
        self.leave_device(place, now)?;
        let state = &mut self.devices[place];
        let device = state.device;
        state.completed_sectors.add((record.bytes / 512).into());
        self.files.rates(device, record)?;
        let whole = if state.is_remapper { Stage::Q2Cdm } else { Stage::Q2C };
        state.pieces_over(record.sector, end(record), &mut self.found);
        let pieces = self.found.iter().map(|&id| *state.pieces.value(id));
        let owner = pieces.min_by_key(|piece| piece.queued).map_or(process, |piece| piece.process);
        for measures in self.measures(place, owner) {
            measures.completing.add(now, pause);
        }
        for index in 0..self.found.len() {
            let state = &mut self.devices[place];
            let piece = state.pieces.value(self.found[index]);
            let done = piece.end.min(end(record)) - piece.start.max(record.sector);
            piece.left = piece.left.saturating_sub(done);
            // Device-mapper reports only the last part of a piece that it split, once all are done.
            if piece.left > 0 && !(state.is_remapper && piece.end <= end(record)) {
                continue;
            }
            let piece = state.pieces.remove(self.found[index]);
            state.iostat.free(piece.requests, now);
            self.files.latency(device, Kind::Q2C, piece.queued, between(piece.queued, now))?;
            if let Some(issued) = piece.issued {
                state.busy.add(issued, now);
                self.busy.add(issued, now);
                state.iostat.complete(&piece, now);
                self.files.latency(device, Kind::D2C, now, between(issued, now))?;
            }
            self.measure(place, &piece, whole, Some(piece.queued), now);
            self.measure(place, &piece, Stage::D2C, piece.issued, now);
        }
        Ok(())
    }

    fn leave_device(&mut self, place: usize, now: u64) -> Result<(), Error> {
        let state = &mut self.devices[place];
        if state.at_device > 0 {
            self.files.depth(state.device, now, state.at_device, state.at_device - 1)?;
            state.at_device -= 1;
            state.iostat.leave_device(now);
        }
        Ok(())
    }

    /// The places of the devices that `-D` chose, or else of all.
    fn chosen(&self) -> Vec<usize> {
        let place = |device: &Device| self.places.get(&device.to_kernel()).copied();
        match &self.options.devices {
            Some(devices) => devices.iter().filter_map(place).collect(),
            None => (0..self.devices.len()).collect(),
        }
    }

    fn keep_interval(&mut self, time: u64) -> Result<(), Error> {
        if self.options.iostat.is_none() {
            return Ok(());
        }
        let mut start = self.interval.map_or(time, |(start, _)| start);
        if time.saturating_sub(start) as f64 >= self.options.iostat_interval * 1e9 {
            let chosen = self.chosen();
            let rows = iostat::interval(&mut self.devices, &chosen, start, time);
            self.files.iostat(&rows)?;
            start = time;
        }
        self.interval = Some((start, time));
        Ok(())
    }

    pub fn finish(mut self) -> Result<(), Error> {
        self.stacking.settle();
        self.catch_up()?;
        let mut wanted = self.options.devices.iter().flatten();
        if let Some(absent) = wanted.find(|device| !self.places.contains_key(&device.to_kernel())) {
            return Err(Error::Usage(format!("-D: the trace has no events of device {absent}")));
        }
        let mut chosen = self.chosen();
        chosen.retain(|&place| self.devices[place].queued + self.devices[place].issued > 0);
        let last = self.interval.map_or(0, |(_, last)| last);
        let rows = iostat::whole(&mut self.devices, &chosen, last);
        self.files.iostat(&rows)?;
        for state in &mut self.devices {
            state.plugs.unplug(state.span.1, 0, false);
        }
        let devices: Vec<&DeviceState> = chosen.iter().map(|&place| &self.devices[place]).collect();
        let (tables, easy) = report::tables(&self, &devices);
        let activity = plots::activity(&self, &devices);
        let sizes = plots::sizes(&self);
        self.files.finish([tables, easy, activity], sizes)
    }

    /// The processes that `-e` chose, or else all by name.
    pub fn chosen_processes(&self) -> Vec<(&Bytes, &Measures)> {
        let Processes { by_name, measures, .. } = &self.processes;
        let chosen: Vec<_> = match &self.options.programs {
            Some(names) => names.iter().filter_map(|name| by_name.get_key_value(name)).collect(),
            None => by_name.iter().collect(),
        };
        chosen.into_iter().map(|(name, &place)| (name, &measures[place])).collect()
    }
}
