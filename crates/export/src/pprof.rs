//! pprof's profile: calls, bytes and time by stack, as a compressed protobuf message.

use flate2::Compression;
use flate2::write::GzEncoder;
use foldhash::HashMap;
use iotape_analyze::{CallSites, StackWeight};
use iotape_model::{Header, Health, escape};
use prost::Message;
use schema::*;
use std::io::{self, Write};

/// The messages of pprof's schema that are needed, by their field numbers there. A name is an index
/// into [`Profile::strings`].
mod schema {
    use prost::Message;

    #[derive(Message)]
    pub struct Profile {
        #[prost(message, repeated, tag = "1")]
        pub sample_types: Vec<ValueType>,
        #[prost(message, repeated, tag = "2")]
        pub samples: Vec<Sample>,
        #[prost(message, repeated, tag = "4")]
        pub locations: Vec<Location>,
        #[prost(message, repeated, tag = "5")]
        pub functions: Vec<Function>,
        #[prost(string, repeated, tag = "6")]
        pub strings: Vec<String>,
        #[prost(uint64, tag = "9")]
        pub time_nanos: u64,
        #[prost(uint64, tag = "10")]
        pub duration_nanos: u64,
        #[prost(uint64, tag = "14")]
        pub default_sample_type: u64,
    }

    #[derive(Message)]
    pub struct ValueType {
        #[prost(uint64, tag = "1")]
        pub name: u64,
        #[prost(uint64, tag = "2")]
        pub unit: u64,
    }

    #[derive(Message)]
    pub struct Sample {
        /// Innermost first.
        #[prost(uint64, repeated, tag = "1")]
        pub locations: Vec<u64>,
        #[prost(int64, repeated, tag = "2")]
        pub values: Vec<i64>,
        #[prost(message, repeated, tag = "3")]
        pub labels: Vec<Label>,
    }

    #[derive(Message)]
    pub struct Label {
        #[prost(uint64, tag = "1")]
        pub key: u64,
        #[prost(uint64, tag = "2")]
        pub text: u64,
    }

    #[derive(Message)]
    pub struct Location {
        #[prost(uint64, tag = "1")]
        pub id: u64,
        #[prost(message, repeated, tag = "4")]
        pub lines: Vec<Line>,
    }

    #[derive(Message)]
    pub struct Line {
        #[prost(uint64, tag = "1")]
        pub function: u64,
    }

    #[derive(Message)]
    pub struct Function {
        #[prost(uint64, tag = "1")]
        pub id: u64,
        #[prost(uint64, tag = "2")]
        pub name: u64,
    }
}

#[derive(Default)]
struct Builder<'a> {
    profile: Profile,
    strings: HashMap<&'a [u8], u64>,
    /// A function and its one location have the same id.
    functions: HashMap<u64, u64>,
}

impl<'a> Builder<'a> {
    fn string(&mut self, text: &'a [u8]) -> u64 {
        *self.strings.entry(text).or_insert_with(|| {
            self.profile.strings.push(escape(text).to_string());
            self.profile.strings.len() as u64 - 1
        })
    }

    fn location(&mut self, function: &'a [u8]) -> u64 {
        let name = self.string(function);
        *self.functions.entry(name).or_insert_with(|| {
            let id = self.profile.functions.len() as u64 + 1;
            self.profile.functions.push(Function { id, name });
            self.profile.locations.push(Location { id, lines: vec![Line { function: id }] });
            id
        })
    }
}

/// Writes the sites of the trace that has this header and health.
pub fn write_pprof(
    sites: &CallSites,
    header: &Header,
    health: &Health,
    out: impl Write,
) -> io::Result<()> {
    let mut builder = Builder::default();
    builder.string(b"");
    for (name, unit) in [("calls", "count"), ("bytes", "bytes"), ("time", "nanoseconds")] {
        let [name, unit] = [name, unit].map(|text| builder.string(text.as_bytes()));
        builder.profile.sample_types.push(ValueType { name, unit });
    }
    for (site, StackWeight { time, calls, bytes }) in sites.all() {
        let locations = site.frames().rev().map(|name| builder.location(name)).collect();
        let labels = [("thread", &site.thread[..]), ("call", site.sys.name().as_bytes())].map(
            |(key, text)| Label { key: builder.string(key.as_bytes()), text: builder.string(text) },
        );
        let values = [calls, bytes, time].map(|value| value.round() as i64).into();
        builder.profile.samples.push(Sample { locations, values, labels: labels.into() });
    }
    let profile = Profile {
        default_sample_type: builder.string(b"time"),
        time_nanos: header.wall_clock.map_or(0, |zero| zero.0.saturating_add(health.start.0)),
        duration_nanos: health.duration.0,
        ..builder.profile
    };
    let mut packed = GzEncoder::new(out, Compression::default());
    packed.write_all(&profile.encode_to_vec())?;
    packed.finish()?.flush()
}
