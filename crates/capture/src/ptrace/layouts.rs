//! Finds the kernel's structures in a tracee's memory.

use super::memory::{Memory, number};
use crate::convention;
use iotape_model::constants::FIONBIO;
use iotape_model::{Arg, Call, Fd, Field, Sys};

/// An argument that points to a struct of a fixed size.
pub(super) fn fixed(memory: &Memory, arg: Arg, pointer: u64, call: &mut Call) -> Option<()> {
    let bytes = memory.bytes(pointer, convention::struct_bytes(arg, memory.arch, call.sys)?)?;
    convention::read_struct(arg, memory.arch, &bytes, call);
    Some(())
}

pub(super) fn fcntl_argument(memory: &Memory, argument: u64, call: &mut Call) -> Option<()> {
    let length = convention::lock_bytes(memory.arch, call.get(Field::Command)?);
    let lock = length.and_then(|length| memory.bytes(argument, length));
    convention::read_fcntl_argument(memory.arch, argument, lock.as_deref(), call);
    Some(())
}

pub(super) fn ioctl_argument(memory: &Memory, argument: u64, call: &mut Call) -> Option<()> {
    if call.get(Field::Command)? == FIONBIO {
        call.set(Field::Value, memory.number(argument, 4)? as i64);
    }
    let length = convention::range_bytes(call.get(Field::Command)?);
    let range = length.and_then(|length| memory.bytes(argument, length));
    convention::read_ioctl_argument(argument, range.as_deref(), call);
    Some(())
}

pub(super) fn file_handle(memory: &Memory, at: u64, call: &mut Call) -> Option<()> {
    let length = convention::HANDLE_HEADER_BYTES + memory.number(at, 4)? as usize;
    let handle = memory.bytes(at, length.min(convention::HANDLE_BYTES))?;
    convention::read_struct(Arg::FileHandle, memory.arch, &handle, call);
    Some(())
}

pub(super) fn socket_path(memory: &Memory, at: u64, length: u32, call: &mut Call) -> Option<()> {
    let address = memory.bytes(at, convention::SOCKET_ADDRESS_BYTES.min(length as usize))?;
    convention::read_socket_address(&address, call);
    Some(())
}

/// The number of directory entries in a listing of `length` bytes.
pub(super) fn count_entries(memory: &Memory, sys: Sys, at: u64, length: usize) -> Option<i64> {
    const LONGEST: usize = 1 << 24;
    let listing = memory.bytes(at, Some(length).filter(|&length| length <= LONGEST)?)?;
    let size_offset = if sys == Sys::Getdents64 { 16 } else { 2 * memory.word() };
    let (mut rest, mut count) = (&listing[..], 0);
    while rest.len() >= size_offset + 2 {
        rest = rest.get((number(rest, size_offset, 2) as usize).max(1)..)?;
        count += 1;
    }
    Some(count)
}

/// The descriptors in the control data of a received `struct msghdr`.
pub(super) fn passed_descriptors(memory: &Memory, message: u64) -> Vec<Fd> {
    let word = memory.word();
    let member = |index: u64| memory.number(message.checked_add(index * word as u64)?, word);
    let length = member(5).filter(|length| (1..1 << 20).contains(length));
    let control = length.and_then(|length| memory.bytes(member(4)?, length as usize));
    let (mut rest, mut descriptors) = (control.as_deref().unwrap_or_default(), Vec::new());
    while rest.len() >= word + 8 {
        let length = number(rest, 0, word) as usize;
        let Some(data) = rest.get(word + 8..length) else { break };
        let kind = [word, word + 4].map(|offset| number(rest, offset, 4) as i32);
        if kind == [libc::SOL_SOCKET, libc::SCM_RIGHTS] {
            descriptors.extend(data.chunks_exact(4).map(|fd| Fd(number(fd, 0, 4) as i32)));
        }
        rest = rest.get(length.next_multiple_of(word)..).unwrap_or_default();
    }
    descriptors
}
