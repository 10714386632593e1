//! A call's registers and pieces, as its fields.

use super::files::{self, Described};
use super::pieces::Pieces;
use super::plan::{Row, Step};
use super::records::{self, *};
use crate::convention;
use iotape_model::constants::{MAP_ANONYMOUS, S_IFMT, S_IFSOCK};
use iotape_model::{Action, Arg, Call, Field, Nanos, Text};

/// Makes `call` what the record says.
#[inline]
pub fn decode(row: &Row, record: &records::Call, pieces: &Pieces, call: &mut Call) {
    let head = &record.head;
    call.reset(row.sys);
    call.duration = Some(Nanos(head.time) - Nanos(record.start));
    let has_returned = u32::from(head.kind) == RECORD_CALL && !head.has(CALL_NEVER_RETURNED);
    for step in &row.steps {
        let index = usize::from(step.register);
        let (value, next) =
            (record.registers[index], record.registers.get(index + 1).copied().unwrap_or(0));
        match convention::from_registers(row.arch, row.sys, step.arg, value, next) {
            Some((field, value)) => call.set(field, value),
            None => follow_pointer(row, step, value, has_returned, pieces, call),
        }
    }
    convention::drop_unused_mode(call);
    if has_returned {
        call.outcome = convention::outcome(row.arch, call, record.result);
        if record.overhead > 0 {
            // Finer figures would only make the tape larger.
            call.set(Field::Overhead, (record.overhead as i64 + 50) / 100 * 100);
        }
    }
    add_attributes(record, has_returned, pieces, call);
}

fn follow_pointer(
    row: &Row,
    step: &Step,
    register: u64,
    has_returned: bool,
    pieces: &Pieces,
    call: &mut Call,
) {
    // As the call returns, the kernel side puts a sum in place of these pointers.
    let sum = i64::try_from(register).ok().filter(|_| has_returned);
    match (step.arg, pieces.get(step.piece.into())) {
        (Arg::Iovec, _) => sum.into_iter().for_each(|bytes| call.set(Field::Count, bytes)),
        (Arg::Listing, _) => sum.into_iter().for_each(|entries| call.set(Field::Value, entries)),
        (Arg::FcntlArgument, lock) => {
            convention::read_fcntl_argument(row.arch, register, lock, call)
        }
        (Arg::IoctlArgument, range) => convention::read_ioctl_argument(register, range, call),
        (_, None) => {}
        (Arg::TextIn(key) | Arg::TextOut(key), Some(text)) => {
            call.set_text(key, convention::until_zero(text).into())
        }
        (Arg::SocketAddress, Some(address)) => convention::read_socket_address(address, call),
        (arg, Some(bytes)) => convention::read_struct(arg, row.arch, bytes, call),
    }
}

#[inline]
fn add_attributes(record: &records::Call, has_returned: bool, pieces: &Pieces, call: &mut Call) {
    let (head, action) = (&record.head, call.action());
    let moves_data = matches!(action, Action::Read | Action::Write | Action::Copy);
    let is_positional = |call: &Call, offset| call.get(offset).is_some_and(|offset| offset >= 0);
    if head.has(CALL_HAS_ATTRIBUTES) && !(action == Action::Map && call.has_flag(MAP_ANONYMOUS)) {
        let uses_position =
            moves_data && !is_positional(call, Field::Offset) || action == Action::Seek;
        record.attributes.put(files::FIRST, uses_position, &mut call.fields);
        let is_socket = i64::from(record.attributes.mode) & S_IFMT == S_IFSOCK;
        if moves_data && is_socket && record.attributes.position != 0 {
            call.set(Field::Connection, record.attributes.position);
        }
    }
    // Of a read, it is worth knowing that it fetched nothing.
    let reads = head.has(CALL_HAS_ATTRIBUTES)
        && record.attributes.is_storage()
        && matches!(action, Action::Read | Action::Copy);
    if (reads || head.number > 0) && has_returned && head.has(CALL_HAS_FETCHED) {
        call.set(Field::Fetched, i64::from(head.number) * 512);
    }
    if let Some(bytes) = pieces.get(PIECE_ATTRIBUTES2) {
        let uses_position = !is_positional(call, Field::Offset2);
        bytemuck::pod_read_unaligned::<Attributes>(bytes).put(
            files::SECOND,
            uses_position,
            &mut call.fields,
        );
    }
    if let Some(opened) = pieces.get(PIECE_OPENED).and_then(Described::read) {
        opened.put_attributes(&mut call.fields);
        if !call.text(Text::Path).is_some_and(|spelled| opened.is_plainly(spelled))
            && let Some(path) = opened.path()
        {
            call.set_text(Text::OpenedPath, path);
        }
    }
}
