//! The kernel's structures, as each convention lays them out.

use super::memory::{Memory, number, signed};
use iotape_model::constants::*;
use iotape_model::{Arch, Call, Device, Fd, Field, Sys, Text};

/// A member's offset and width.
type Member = (usize, usize);

const STAT_FACTS: [Field; 7] = [
    Field::Device,
    Field::Inode,
    Field::Links,
    Field::FileMode,
    Field::Special,
    Field::Size,
    Field::Blocks,
];

/// Where `struct stat` has each of [`STAT_FACTS`].
fn stat_members(arch: Arch, sys: Sys) -> [Member; 7] {
    match (arch, sys) {
        (Arch::X86_64, _) => [(0, 8), (8, 8), (16, 8), (24, 4), (40, 8), (48, 8), (64, 8)],
        (Arch::Aarch64, _) => [(0, 8), (8, 8), (20, 4), (16, 4), (32, 8), (48, 8), (64, 8)],
        (Arch::I386, Sys::Stat | Sys::Lstat | Sys::Fstat) => {
            [(0, 4), (4, 4), (10, 2), (8, 2), (16, 4), (20, 4), (28, 4)]
        }
        (Arch::I386, _) => [(0, 8), (88, 8), (20, 4), (16, 4), (32, 8), (44, 8), (56, 8)],
    }
}

pub(super) fn stat(memory: &Memory, pointer: u64, call: &mut Call) -> Option<()> {
    let (members, mut bytes) = (stat_members(memory.arch, call.sys), [0; 96]);
    let length = members.iter().map(|(offset, width)| offset + width).max()?;
    memory.fill(pointer, &mut bytes[..length])?;
    for (field, (offset, width)) in STAT_FACTS.into_iter().zip(members) {
        let value = match (field, number(&bytes, offset, width)) {
            (Field::Device | Field::Special, value) => Device::from_stat(value).to_kernel().into(),
            (_, value) => value as i64,
        };
        call.set(field, value);
    }
    keep_special_of_devices(call);
    Some(())
}

pub(super) fn statx(memory: &Memory, pointer: u64, call: &mut Call) -> Option<()> {
    let bytes = memory.array::<144>(pointer)?;
    let filled = number(&bytes, 0, 4) as i64;
    for (field, bit, offset, width) in [
        (Field::Links, STATX_NLINK, 16, 4),
        (Field::FileMode, STATX_TYPE, 28, 2),
        (Field::Inode, STATX_INO, 32, 8),
        (Field::Size, STATX_SIZE, 40, 8),
        (Field::Blocks, STATX_BLOCKS, 48, 8),
    ] {
        if filled & bit != 0 {
            call.set(field, number(&bytes, offset, width) as i64);
        }
    }
    for (field, offset) in [(Field::Special, 128), (Field::Device, 136)] {
        let [major, minor] = [offset, offset + 4].map(|at| number(&bytes, at, 4) as u32);
        call.set(field, Device { major, minor }.to_kernel().into());
    }
    keep_special_of_devices(call);
    Some(())
}

fn keep_special_of_devices(call: &mut Call) {
    if !matches!(call.get(Field::FileMode).unwrap_or(0) & S_IFMT, S_IFBLK | S_IFCHR) {
        call.fields.remove(Field::Special);
    }
}

/// The third argument of `fcntl`: a lock, a number, or nothing.
pub(super) fn fcntl_argument(memory: &Memory, argument: u64, call: &mut Call) -> Option<()> {
    let (start, width) = match (call.get(Field::Command)?, memory.word()) {
        (F_GETLK | F_SETLK | F_SETLKW, word) => (word, word),
        (F_GETLK64 | F_SETLK64 | F_SETLKW64 | F_OFD_GETLK | F_OFD_SETLK | F_OFD_SETLKW, word) => {
            (word, 8)
        }
        (F_GETFD | F_GETFL, _) => return Some(()),
        (command, _) => {
            let value = signed(argument, 4);
            let flags = memory.arch.canonical_open_flags(value);
            call.set(Field::Value, if command == F_SETFL { flags } else { value });
            return Some(());
        }
    };
    let mut lock = [0; 24];
    memory.fill(argument, &mut lock[..start + 2 * width])?;
    let members = [(0, 2), (2, 2), (start, width), (start + width, width)];
    let fields = [Field::Value, Field::Mode, Field::Offset, Field::Count];
    for (field, (offset, width)) in fields.into_iter().zip(members) {
        call.set(field, signed(number(&lock, offset, width), width));
    }
    Some(())
}

/// Keeps the path of a named Unix socket.
pub(super) fn socket_path(memory: &Memory, at: u64, length: u32, call: &mut Call) -> Option<()> {
    let mut address = [0; size_of::<libc::sockaddr_un>()];
    let length = address.len().min(length as usize);
    memory.fill(at, &mut address[..length])?;
    let path = address[2..].split(|&byte| byte == 0).next()?;
    if number(&address, 0, 2) == libc::AF_UNIX as u64 && !path.is_empty() {
        call.set_text(Text::Path, path.into());
    }
    Some(())
}

/// The number of folder entries in a listing of `length` bytes.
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
