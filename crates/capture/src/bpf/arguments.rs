//! A call's registers and pieces, as its fields.

use super::files::{self, Described};
use super::pieces::Pieces;
use super::plan::{Row, Step};
use super::records::{self, *};
use super::stat::{self, number};
use iotape_model::constants::{F_SETFL, MAP_ANONYMOUS};
use iotape_model::{Action, Arch, Arg, Call, Field, Nanos, Outcome, Symbols, Sys, Text};

const AF_UNIX: u64 = 1;

/// Makes `call` what the record says.
#[inline]
pub fn decode(row: &Row, record: &records::Call, pieces: &Pieces, call: &mut Call) {
    let head = &record.head;
    call.reset(row.sys);
    call.duration = Some(Nanos(head.time) - Nanos(record.start));
    let has_returned = u32::from(head.kind) == RECORD_CALL && !head.has(CALL_NEVER_RETURNED);
    if has_returned {
        call.outcome = Outcome::from_kernel(record.result);
    }
    for step in &row.steps {
        match step.arg {
            // The kernel side puts a number in these registers only as the call returns.
            Arg::Iovec | Arg::Listing if !has_returned => {}
            _ => decode_argument(row, step, &record.registers, pieces, call),
        }
    }
    add_facts(record, has_returned, pieces, call);
}

#[inline]
fn decode_argument(row: &Row, step: &Step, registers: &[u64; 6], pieces: &Pieces, call: &mut Call) {
    let narrow = row.arch == Arch::I386;
    let value = registers[usize::from(step.register)];
    let next = || registers[usize::from(step.register) + 1];
    let (field, value) = match step.arg {
        Arg::Descriptor(field) | Arg::Int(field) => (field, value as i32 as i64),
        Arg::Long(field) if narrow => (field, value as i32 as i64),
        Arg::Wide(field) | Arg::LowHigh(field) if narrow => (field, (value | next() << 32) as i64),
        Arg::HighLow(field) => (field, (value << 32 | next()) as i64),
        Arg::Long(field)
        | Arg::Size(field)
        | Arg::Address(field)
        | Arg::Wide(field)
        | Arg::LowHigh(field) => (field, value as i64),
        Arg::Pages(field) => (field, (value << 12) as i64),
        Arg::Octal => (Field::Mode, value as u16 as i64),
        Arg::Named(field, Symbols::Open) => {
            (field, row.arch.canonical_open_flags(value as u32 as i64))
        }
        Arg::Named(field, _) if row.sys == Sys::Clone => (field, value as i64),
        Arg::Unsigned(field) | Arg::Named(field, _) => (field, value as u32 as i64),
        Arg::Iovec if value as i64 >= 0 => (Field::Count, value as i64),
        Arg::Listing if value as i64 >= 0 => (Field::Value, value as i64),
        Arg::Skip | Arg::Iovec | Arg::Listing | Arg::Iocbs | Arg::IoEventsOut => return,
        _ => match pieces.get(step.piece.into()) {
            Some(bytes) => {
                decode_memory(row, step.arg, bytes, call);
                return;
            }
            None if step.arg != Arg::FcntlArgument => return,
            None if call.get(Field::Command) == Some(F_SETFL) => {
                (Field::Value, row.arch.canonical_open_flags(value as u32 as i64))
            }
            None => (Field::Value, value as i32 as i64),
        },
    };
    call.set(field, value);
}

fn decode_memory(row: &Row, arg: Arg, bytes: &[u8], call: &mut Call) -> Option<()> {
    let signed = |offset, width: usize| {
        let unused = 64 - 8 * width as u32;
        Some((number(bytes, offset, width)? as i64) << unused >> unused)
    };
    match arg {
        Arg::TextIn(key) | Arg::TextOut(key) => call.set_text(key, until_zero(bytes).into()),
        Arg::LongPointer(field) | Arg::WidePointer(field) => {
            call.set(field, signed(0, bytes.len())?)
        }
        Arg::PositionOut => call.set(Field::Value, signed(0, 8)?),
        Arg::CloneArguments => call.set(Field::Flags, signed(0, 8)?),
        Arg::RingParameters => call.set(Field::Flags, number(bytes, 8, 4)? as i64),
        Arg::RingOut => call.set(Field::Ring, number(bytes, 0, bytes.len())? as i64),
        Arg::StatOut => stat::Layout::of(row.sys, row.arch).read(bytes, &mut call.fields),
        Arg::StatxOut => stat::read_statx(bytes, &mut call.fields),
        Arg::FdPairOut => {
            call.set(Field::NewFd, signed(0, 4)?);
            call.set(Field::NewFd2, signed(4, 4)?);
        }
        Arg::OpenHow => put_open_how(bytes, row.arch, call)?,
        Arg::FcntlArgument => {
            // Start and length end the copied part of every struct flock.
            let width = if bytes.len() == 12 { 4 } else { 8 };
            call.set(Field::Value, signed(0, 2)?);
            call.set(Field::Mode, signed(2, 2)?);
            call.set(Field::Offset, signed(bytes.len() - 2 * width, width)?);
            call.set(Field::Count, signed(bytes.len() - width, width)?);
        }
        Arg::SocketAddress if number(bytes, 0, 2)? == AF_UNIX && *bytes.get(2)? != 0 => {
            call.set_text(Text::Path, until_zero(&bytes[2..]).into());
        }
        _ => {}
    }
    Some(())
}

/// Reads a `struct open_how`.
pub fn put_open_how(bytes: &[u8], arch: Arch, call: &mut Call) -> Option<()> {
    call.set(Field::Flags, arch.canonical_open_flags(number(bytes, 0, 8)? as i64));
    call.set(Field::Mode, number(bytes, 8, 8)? as i64);
    call.set(Field::Value, number(bytes, 16, 8)? as i64);
    Some(())
}

/// A C string's text.
pub fn until_zero(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or(bytes)
}

#[inline]
fn add_facts(record: &records::Call, has_returned: bool, pieces: &Pieces, call: &mut Call) {
    let (head, action) = (&record.head, call.action());
    let moves_data = matches!(action, Action::Read | Action::Write | Action::Copy);
    let is_positional = |call: &Call, offset| call.get(offset).is_some_and(|offset| offset >= 0);
    if head.has(CALL_HAS_FACTS) && !(action == Action::Map && call.has_flag(MAP_ANONYMOUS)) {
        let uses_position =
            moves_data && !is_positional(call, Field::Offset) || action == Action::Seek;
        record.facts.put(files::FIRST, uses_position, &mut call.fields);
        let reads = record.facts.is_storage() && matches!(action, Action::Read | Action::Copy);
        if reads && has_returned && head.has(CALL_HAS_FETCHED) {
            call.set(Field::Fetched, i64::from(head.number) * 512);
        }
    }
    if let Some(bytes) = pieces.get(PIECE_FACTS2) {
        let uses_position = !is_positional(call, Field::Offset2);
        bytemuck::pod_read_unaligned::<Facts>(bytes).put(
            files::SECOND,
            uses_position,
            &mut call.fields,
        );
    }
    if let Some(opened) = pieces.get(PIECE_OPENED).and_then(Described::read) {
        opened.put_facts(&mut call.fields);
        if !call.text(Text::Path).is_some_and(|spelled| opened.is_plainly(spelled))
            && let Some(path) = opened.path()
        {
            call.set_text(Text::OpenedPath, path);
        }
    }
}
