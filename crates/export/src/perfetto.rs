//! Perfetto's protobuf trace: a slice for each operation.
//!
//! Slices on one track must nest, so operations that overlap go on tracks of their own, called
//! lanes here. A thread's first lane is the thread's own track.
//!
//! A trace without times gets its slices end to end, in their order.

use crate::Exporter;
use crate::row::{COLUMNS, Cell, Origin, PLACING_COLUMNS, Row};
use foldhash::{HashMap, HashSet};
use iotape_model::{Device, Nanos, Operation, Pid, Tid, escape};
use prost::Message;
use std::io::{self, BufWriter, Write};

/// The few messages of Perfetto's schema that are needed, by their field numbers there.
mod schema {
    use prost::Message;

    pub const SLICE_BEGIN: i32 = 1;
    pub const SLICE_END: i32 = 2;

    #[derive(Message)]
    pub struct Trace {
        #[prost(message, optional, tag = "1")]
        pub packet: Option<Packet>,
    }

    #[derive(Message)]
    pub struct Packet {
        #[prost(uint64, optional, tag = "8")]
        pub timestamp: Option<u64>,
        #[prost(uint32, tag = "10")]
        pub sequence: u32,
        #[prost(message, optional, tag = "11")]
        pub event: Option<TrackEvent>,
        #[prost(message, optional, tag = "60")]
        pub track: Option<Track>,
    }

    #[derive(Message)]
    pub struct Track {
        #[prost(uint64, tag = "1")]
        pub uuid: u64,
        #[prost(string, optional, tag = "2")]
        pub name: Option<String>,
        #[prost(message, optional, tag = "3")]
        pub process: Option<Process>,
        #[prost(message, optional, tag = "4")]
        pub thread: Option<Thread>,
        #[prost(uint64, optional, tag = "5")]
        pub parent: Option<u64>,
    }

    #[derive(Message)]
    pub struct Process {
        #[prost(int32, required, tag = "1")]
        pub pid: i32,
        #[prost(string, optional, tag = "6")]
        pub name: Option<String>,
    }

    #[derive(Message)]
    pub struct Thread {
        #[prost(int32, required, tag = "1")]
        pub pid: i32,
        #[prost(int32, required, tag = "2")]
        pub tid: i32,
        #[prost(string, optional, tag = "5")]
        pub name: Option<String>,
    }

    #[derive(Message)]
    pub struct TrackEvent {
        #[prost(message, repeated, tag = "4")]
        pub annotations: Vec<Annotation>,
        #[prost(int32, tag = "9")]
        pub kind: i32,
        #[prost(uint64, tag = "11")]
        pub track: u64,
        #[prost(string, optional, tag = "22")]
        pub category: Option<String>,
        #[prost(string, optional, tag = "23")]
        pub name: Option<String>,
    }

    #[derive(Message)]
    pub struct Annotation {
        #[prost(int64, optional, tag = "4")]
        pub number: Option<i64>,
        #[prost(string, optional, tag = "6")]
        pub text: Option<String>,
        #[prost(string, tag = "10")]
        pub name: String,
    }
}

use schema::{
    Annotation, Packet, Process, SLICE_BEGIN, SLICE_END, Thread, Trace, Track, TrackEvent,
};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Owner {
    Thread(Pid, Tid),
    /// A thread's work below or beside its calls, by layer.
    Layer(Pid, Tid, &'static str),
    Device(Device),
}

struct Lane {
    track: u64,
    free_from: Nanos,
}

/// A trace for ui.perfetto.dev.
pub struct Perfetto<W: Write> {
    out: BufWriter<W>,
    origin: Origin,
    lanes: HashMap<Owner, Vec<Lane>>,
    /// Each process with each name that it has been given.
    processes: HashSet<(Pid, Option<iotape_model::Bytes>)>,
    tracks: u64,
    /// In a trace without times, where the last slice ended.
    reached: Nanos,
}

/// A process's track is numbered after its id, and all others from here on.
const FIRST_TRACK: u64 = 1 << 33;

impl<W: Write> Perfetto<W> {
    /// Writes to `out`.
    pub fn new(out: W, origin: Origin) -> Perfetto<W> {
        let (lanes, processes, reached) = Default::default();
        Perfetto {
            out: BufWriter::new(out),
            origin,
            lanes,
            processes,
            tracks: FIRST_TRACK,
            reached,
        }
    }

    fn send(&mut self, packet: Packet) -> io::Result<()> {
        self.out
            .write_all(&Trace { packet: Some(Packet { sequence: 1, ..packet }) }.encode_to_vec())
    }

    fn declare(&mut self, track: Track) -> io::Result<()> {
        self.send(Packet { track: Some(track), ..Packet::default() })
    }

    /// The track of a lane that is free for `row`, which then holds it until `finish`.
    fn track(&mut self, row: &Row, finish: Nanos) -> io::Result<u64> {
        let (pid, tid) = (row.pid.unwrap_or_default(), row.tid.unwrap_or_default());
        let name = || row.process.map(ToString::to_string);
        let process_track = u64::from(pid.0) + 1;
        let owner = match (row.device, row.layer) {
            (Some(device), _) => Owner::Device(device),
            (None, "call") => Owner::Thread(pid, tid),
            (None, layer) => Owner::Layer(pid, tid, layer),
        };
        let leader_name = row.process.filter(|_| pid.0 == tid.0);
        if row.device.is_none() && self.processes.insert((pid, leader_name.cloned())) {
            let process = Process { pid: pid.0 as i32, name: leader_name.and_then(|_| name()) };
            self.declare(Track {
                uuid: process_track,
                process: Some(process),
                ..Track::default()
            })?;
        }
        let lanes = self.lanes.entry(owner).or_default();
        if let Some(lane) = lanes.iter_mut().find(|lane| lane.free_from <= row.start) {
            lane.free_from = finish;
            return Ok(lane.track);
        }
        self.tracks += 1;
        lanes.push(Lane { track: self.tracks, free_from: finish });
        let mut track = Track { uuid: self.tracks, ..Track::default() };
        match owner {
            Owner::Device(device) => track.name = Some(format!("device {device}")),
            Owner::Thread(..) if lanes.len() == 1 => {
                track.thread = Some(Thread { pid: pid.0 as i32, tid: tid.0 as i32, name: name() })
            }
            _ => {
                (track.name, track.parent) =
                    (Some(format!("{} of {tid}", row.layer)), Some(process_track))
            }
        }
        self.declare(track)?;
        Ok(self.tracks)
    }

    fn annotations(&self, row: &Row) -> Vec<Annotation> {
        let annotation = |(name, _, cell): &crate::row::Column| {
            let (number, text) = match cell(&self.origin, row) {
                Cell::Null => return None,
                Cell::Number(number) => (Some(number), None),
                Cell::Text(text) => (None, Some(escape(&text).to_string())),
            };
            Some(Annotation { number, text, name: (*name).into() })
        };
        COLUMNS[PLACING_COLUMNS..].iter().filter_map(annotation).collect()
    }
}

impl<W: Write> Exporter for Perfetto<W> {
    fn write(&mut self, operation: &Operation) -> io::Result<()> {
        let Some(mut row) = Row::of(operation) else { return Ok(()) };
        let finish = if self.origin.timed {
            row.start + row.duration.unwrap_or_default()
        } else {
            row.start = self.reached;
            self.reached += row.duration.unwrap_or(Nanos::MICROSECOND);
            self.reached
        };
        let track = self.track(&row, finish)?;
        let begin = TrackEvent {
            annotations: self.annotations(&row),
            kind: SLICE_BEGIN,
            track,
            category: Some(row.layer.into()),
            name: Some(escape(row.op).to_string()),
        };
        let end = TrackEvent { kind: SLICE_END, track, ..TrackEvent::default() };
        for (time, event) in [(row.start, begin), (finish, end)] {
            self.send(Packet { timestamp: Some(time.0), event: Some(event), ..Packet::default() })?;
        }
        Ok(())
    }

    fn finish(mut self) -> io::Result<()> {
        self.out.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use iotape_model::{Header, Lookup, LookupResult, ProcessId, ThreadId, Times};

    #[test]
    fn slices_without_times_follow_each_other_on_one_track() {
        let header = Header { times: Times::None, ..Header::default() };
        let mut file = Vec::new();
        let mut perfetto = Perfetto::new(&mut file, Origin::new(&header, "t".into()));
        let (id, process, tid, pid) = (ThreadId(0), ProcessId(0), Tid(7), Pid(7));
        let thread =
            &iotape_model::Thread { id, process, tid, pid, name: None, umask: None, cgroup: None };
        for duration in [Some(Nanos(50)), None, Some(Nanos(20))] {
            let result = LookupResult::Miss;
            let lookup = &Lookup { name: "a".into(), result, slow: true, duration };
            perfetto.write(&Operation::Lookup { thread, time: Nanos::ZERO, lookup }).unwrap();
        }
        perfetto.finish().unwrap();
        let (mut rest, mut times, mut tracks) = (&file[..], Vec::new(), HashSet::default());
        while let [_tag, after @ ..] = rest {
            rest = after;
            let packet = Packet::decode_length_delimited(&mut rest).unwrap();
            times.extend(packet.timestamp);
            tracks.extend(packet.event.map(|event| event.track));
        }
        assert_eq!((&times[..], tracks.len()), (&[0, 50, 50, 1050, 1050, 1070][..], 1));
    }
}
