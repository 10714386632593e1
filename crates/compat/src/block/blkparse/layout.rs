//! The default line for each action.

use super::fields::{self, Line, number, text};
use crate::block::harmless;
use iotape_formats::blktrace::{Record, action, category};
use iotape_model::Device;

/// Appends the line of a kernel's message.
pub fn message(out: &mut Vec<u8>, record: &Record) {
    header(out, record, record.device, 0, 0);
    out.extend_from_slice(b" m   N ");
    out.extend_from_slice(&harmless(record.text()));
    out.push(b'\n');
}

#[inline]
fn header(out: &mut Vec<u8>, record: &Record, device: u32, sequence: u32, pid: u32) {
    fields::device(out, device);
    out.push(b' ');
    number(out, record.cpu, 2);
    out.push(b' ');
    number(out, sequence as i32, 8);
    out.push(b' ');
    number(out, record.time / 1_000_000_000, 5);
    out.push(b'.');
    fields::nanoseconds(out, record.time, 9);
    out.push(b' ');
    number(out, pid, 5);
    out.push(b' ');
}

/// Appends the line of an event.
#[inline]
pub fn event(out: &mut Vec<u8>, line: &Line) {
    let record = line.record;
    let device = if record.code == action::REMAP { record.remap().1 } else { record.device };
    header(out, record, device, record.sequence, record.pid);
    text(out, line.letters, 2);
    out.push(b' ');
    fields::direction(out, record, 3);
    out.push(b' ');
    match record.code {
        action::REMAP => remap(out, record),
        action::COMPLETE | action::REQUEUE => {
            outcome(out, line);
            bracketed(out, itoa::Buffer::new().format(record.error).as_bytes());
        }
        action::UNPLUG | action::UNPLUG_TIMER => {
            bracketed(out, line.name);
            out.push(b' ');
            number(out, record.number() as u32, 0);
        }
        _ => {
            subject(out, line);
            bracketed(out, line.name);
        }
    }
    out.push(b'\n');
}

#[inline]
fn subject(out: &mut Vec<u8>, line: &Line) {
    let record = line.record;
    match record.code {
        action::PLUG => {}
        action::SPLIT => {
            number(out, record.sector, 0);
            out.extend_from_slice(b" / ");
            number(out, record.number() as u32, 0);
            out.push(b' ');
        }
        action::QUEUE | action::INSERT | action::ISSUE if record.is(category::PASSTHROUGH) => {
            number(out, record.bytes, 0);
            out.push(b' ');
            command(out, record);
        }
        _ => {
            if record.bytes >= 512 {
                range(out, record);
            }
            elapsed(out, line);
        }
    }
}

#[inline]
fn outcome(out: &mut Vec<u8>, line: &Line) {
    let record = line.record;
    if record.is(category::PASSTHROUGH) {
        return command(out, record);
    }
    if record.bytes >= 512 {
        range(out, record);
    } else {
        number(out, record.sector, 0);
        out.push(b' ');
    }
    elapsed(out, line);
}

fn remap(out: &mut Vec<u8>, record: &Record) {
    let (from, _, sector) = record.remap();
    let from = Device::from_kernel(from);
    range(out, record);
    out.extend_from_slice(b"<- (");
    number(out, from.major, 0);
    out.push(b',');
    number(out, from.minor, 0);
    out.extend_from_slice(b") ");
    number(out, sector, 0);
}

#[inline]
fn range(out: &mut Vec<u8>, record: &Record) {
    number(out, record.sector, 0);
    out.extend_from_slice(b" + ");
    number(out, record.bytes / 512, 0);
    out.push(b' ');
}

#[inline]
fn elapsed(out: &mut Vec<u8>, line: &Line) {
    if let Some(elapsed) = line.elapsed {
        out.push(b'(');
        number(out, elapsed, 8);
        out.extend_from_slice(b") ");
    }
}

fn command(out: &mut Vec<u8>, record: &Record) {
    if let bytes @ [_, ..] = fields::command(record) {
        out.push(b'(');
        fields::hexadecimal(out, bytes);
        out.extend_from_slice(b") ");
    }
}

#[inline]
fn bracketed(out: &mut Vec<u8>, text: &[u8]) {
    out.push(b'[');
    out.extend_from_slice(text);
    out.push(b']');
}
