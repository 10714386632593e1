//! The header and end frames: lists of named strings.

use super::audit;
use super::column::Plain;
use super::wire::{Cursor, Malformed, put_string};
use iotape_model::{
    Bytes, Damage, Device, DeviceInfo, Header, Nanos, Origin, RecorderCost, Times, WarmUp,
};
use std::str::FromStr;

const TIMES: [(&str, Times); 3] =
    [("none", Times::None), ("starts", Times::Starts), ("full", Times::Full)];
/// More entries than the longest command line has words.
const MOST_ENTRIES: usize = 1 << 20;

#[derive(Default)]
pub struct Entries(Plain);

impl Entries {
    pub fn put(&mut self, key: &str, value: &[u8]) {
        put_string(&mut self.0.bytes, key.as_bytes());
        put_string(&mut self.0.bytes, value);
    }

    fn texts<'a>(&mut self, key: &str, values: impl IntoIterator<Item = &'a Bytes>) {
        values.into_iter().for_each(|value| self.put(key, value));
    }

    pub fn number(&mut self, key: &str, value: Option<impl Into<u64>>) {
        if let Some(value) = value {
            self.put(key, value.into().to_string().as_bytes());
        }
    }
}

fn each_entry(content: &[u8], mut each: impl FnMut(&[u8], &[u8])) -> Result<(), Malformed> {
    let mut input = Cursor(content);
    for _ in 0..MOST_ENTRIES {
        if input.0.is_empty() {
            return Ok(());
        }
        each(input.string()?, input.string()?);
    }
    Err(Malformed("it has too many entries"))
}

pub fn number<T: FromStr>(value: &[u8]) -> Option<T> {
    str::from_utf8(value).ok()?.parse().ok()
}

pub fn encode(header: &Header) -> Plain {
    let Header {
        origin,
        times,
        wall_clock,
        host,
        kernel,
        architecture,
        command: _,
        with_arguments,
        cwd,
        umask,
        uid,
        cpus,
        attached,
        anonymized,
        layers,
        cost,
        warm_up,
        devices,
    } = header;
    let mut out = Entries::default();
    out.put("origin", origin.name().as_bytes());
    for (name, _) in TIMES.iter().filter(|(_, known)| known == times) {
        out.put("times", name.as_bytes());
    }
    out.number("wall_clock", wall_clock.map(|time| time.0));
    out.texts("host", host);
    out.texts("kernel", kernel);
    out.texts("architecture", architecture);
    out.texts("argument", &header.shareable_command());
    out.number("with_arguments", with_arguments.then_some(1u64));
    out.texts("cwd", cwd);
    out.number("umask", *umask);
    out.number("uid", *uid);
    out.number("cpus", *cpus);
    out.number("attached", attached.then_some(1u64));
    out.number("anonymized", anonymized.then_some(1u64));
    for (name, on) in [
        ("faults", layers.faults),
        ("lookups", layers.lookups),
        ("stacks", layers.stacks),
        ("block", layers.block),
        ("waits", layers.waits),
        ("first-waits", layers.first_waits),
    ] {
        if on {
            out.put("layer", name.as_bytes());
        }
    }
    out.number("cost_inside", cost.map(|cost| cost.inside.0));
    out.number("cost_outside", cost.map(|cost| cost.outside.0));
    out.number("work_warm", warm_up.map(|work| work.warm.0));
    out.number("work_cold", warm_up.map(|work| work.cold.0));
    for device in devices {
        out.number("device", Some(device.device.to_kernel()));
        out.put("device_name", &device.name);
        out.number("device_bytes", device.bytes);
    }
    out.0
}

pub fn decode(content: &[u8]) -> Result<Header, Malformed> {
    let mut header = Header::default();
    each_entry(content, |key, value| apply(&mut header, key, value))?;
    Ok(header)
}

fn apply(header: &mut Header, key: &[u8], value: &[u8]) {
    let time = || Nanos(number(value).unwrap_or(0));
    match (key, value, header.devices.last_mut()) {
        (b"origin", ..) => {
            let known = Origin::ALL.iter().find(|origin| origin.name().as_bytes() == value);
            header.origin = known.copied().unwrap_or_default();
        }
        (b"times", ..) => {
            let known = TIMES.iter().find(|(name, _)| name.as_bytes() == value);
            header.times = known.map_or(Times::Full, |&(_, times)| times);
        }
        (b"wall_clock", ..) => header.wall_clock = number(value).map(Nanos),
        (b"host", ..) => header.host = Some(value.into()),
        (b"kernel", ..) => header.kernel = Some(value.into()),
        (b"architecture", ..) => header.architecture = Some(value.into()),
        (b"argument", ..) => header.command.push(value.into()),
        (b"with_arguments", b"1", _) => header.with_arguments = true,
        (b"cwd", ..) => header.cwd = Some(value.into()),
        (b"umask", ..) => header.umask = number(value),
        (b"uid", ..) => header.uid = number(value),
        (b"cpus", ..) => header.cpus = number(value),
        (b"attached", b"1", _) => header.attached = true,
        (b"anonymized", b"1", _) => header.anonymized = true,
        (b"layer", b"faults", _) => header.layers.faults = true,
        (b"layer", b"lookups", _) => header.layers.lookups = true,
        (b"layer", b"stacks", _) => header.layers.stacks = true,
        (b"layer", b"block", _) => header.layers.block = true,
        (b"layer", b"waits", _) => header.layers.waits = true,
        (b"layer", b"first-waits", _) => header.layers.first_waits = true,
        (b"cost_inside", ..) => {
            header.cost.get_or_insert_with(RecorderCost::default).inside = time()
        }
        (b"cost_outside", ..) => {
            header.cost.get_or_insert_with(RecorderCost::default).outside = time()
        }
        (b"work_warm", ..) => header.warm_up.get_or_insert_with(WarmUp::default).warm = time(),
        (b"work_cold", ..) => header.warm_up.get_or_insert_with(WarmUp::default).cold = time(),
        (b"device", ..) => {
            let device = Device::from_kernel(number(value).unwrap_or(0));
            header.devices.push(DeviceInfo { device, name: Bytes::default(), bytes: None });
        }
        (b"device_name", _, Some(device)) => device.name = value.into(),
        (b"device_bytes", _, Some(device)) => device.bytes = number(value),
        _ => {}
    }
}

/// The end frame keeps the audit, and what was wrong with the trace that the tape was converted from.
pub fn encode_end(damage: &Damage) -> Plain {
    let mut out = Entries::default();
    out.number("unparsed", Some(damage.unparsed).filter(|&lines| lines > 0));
    out.number("truncated", damage.truncated.then_some(1u64));
    audit::encode(&damage.audit, &mut out);
    out.0
}

pub fn decode_end(content: &[u8], damage: &mut Damage) -> Result<(), Malformed> {
    each_entry(content, |key, value| match key {
        b"unparsed" => damage.unparsed = number(value).unwrap_or(0),
        b"truncated" => damage.truncated |= value == b"1",
        _ => audit::apply(&mut damage.audit, key, value),
    })
}
