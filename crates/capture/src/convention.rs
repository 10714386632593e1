//! How each architecture passes a call's arguments: in registers, and in structs behind them.
//!
//! The recorders differ only in how they come by the registers and the bytes.

use iotape_model::constants::*;
use iotape_model::{
    Action, Arch, Arg, Call, Device, Field, Fields, Outcome, Symbols, Sys, Text, handle_digest,
    takes_range,
};

/// The little-endian number of `width` bytes at `offset`.
#[inline]
pub(crate) fn number(bytes: &[u8], offset: usize, width: usize) -> u64 {
    let mut word = [0; 8];
    word[..width].copy_from_slice(&bytes[offset..offset + width]);
    u64::from_le_bytes(word)
}

/// Takes the low `width` bytes as a signed number.
#[inline]
pub(crate) fn signed(value: u64, width: usize) -> i64 {
    let unused = 64 - 8 * width;
    (value << unused) as i64 >> unused
}

/// The width of a pointer.
#[inline]
pub(crate) fn word(arch: Arch) -> usize {
    if arch == Arch::I386 { 4 } else { 8 }
}

/// A C string's text.
pub(crate) fn until_zero(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or(bytes)
}

/// The value of an argument that is no pointer, from its register and the next.
#[inline]
pub(crate) fn from_registers(
    arch: Arch,
    sys: Sys,
    arg: Arg,
    first: u64,
    second: u64,
) -> Option<(Field, i64)> {
    let (compat, low) = (arch == Arch::I386, i64::from(first as u32));
    Some(match arg {
        Arg::Descriptor(field) | Arg::Int(field) => (field, signed(first, 4)),
        Arg::Long(field) => (field, signed(first, word(arch))),
        Arg::Wide(field) | Arg::LowHigh(field) if compat => (field, (second << 32 | first) as i64),
        Arg::Size(field) | Arg::Address(field) | Arg::Wide(field) | Arg::LowHigh(field) => {
            (field, first as i64)
        }
        Arg::HighLow(field) => (field, (first << 32 | second) as i64),
        Arg::Pages(field) => (field, (first << 12) as i64),
        Arg::Octal => (Field::Mode, low & 0xffff),
        Arg::Named(field, Symbols::Open) => (field, arch.canonical_open_flags(low)),
        Arg::Named(field, _) if sys == Sys::Clone => (field, first as i64),
        Arg::Named(field, _) | Arg::Unsigned(field) => (field, low),
        _ => return None,
    })
}

/// How a call ended, from the result register.
#[inline]
pub(crate) fn outcome(arch: Arch, call: &Call, result: i64) -> Outcome {
    match Outcome::from_kernel(signed(result as u64, word(arch))) {
        // A 32-bit result is an error if it looks like one, and otherwise has no sign.
        Outcome::Returned(value) if arch == Arch::I386 => Outcome::Returned(value & 0xffff_ffff),
        Outcome::Returned(flags)
            if arch == Arch::Aarch64
                && call.action() == Action::Fcntl
                && call.get(Field::Command) == Some(F_GETFL) =>
        {
            Outcome::Returned(arch.canonical_open_flags(flags))
        }
        outcome => outcome,
    }
}

/// An open that makes no file leaves anything in the register for the mode.
#[inline]
pub(crate) fn drop_unused_mode(call: &mut Call) {
    let creates = |flags| flags & (O_CREAT | O_TMPFILE & !O_DIRECTORY) != 0;
    if matches!(call.sys, Sys::Open | Sys::Openat) && !call.get(Field::Flags).is_some_and(creates) {
        call.fields.remove(Field::Mode);
    }
}

/// How many bytes [`read_struct`] needs of what the argument points to, if that has one size.
pub(crate) fn struct_bytes(arg: Arg, arch: Arch, sys: Sys) -> Option<usize> {
    Some(match arg {
        Arg::LongPointer(_) | Arg::RingOut => word(arch),
        Arg::WidePointer(_) | Arg::CloneArguments | Arg::PositionOut | Arg::FdPairOut => 8,
        Arg::RangePointer | Arg::XattrArguments => 16,
        Arg::OpenHow => 24,
        Arg::RingParameters => 12,
        Arg::StatOut => {
            stat_members(arch, sys).iter().map(|(offset, width)| offset + width).max()?
        }
        Arg::StatxOut => 144,
        _ => return None,
    })
}

/// Whether the call fills in what the argument points to.
pub(crate) fn is_output(arg: Arg) -> bool {
    use Arg::*;
    matches!(
        arg,
        TextOut(_)
            | PositionOut
            | StatOut
            | StatxOut
            | Listing
            | FdPairOut
            | RingOut
            | IoEventsOut
            | FileHandleOut
    )
}

/// Reads the [`struct_bytes`] that an argument points to.
pub(crate) fn read_struct(arg: Arg, arch: Arch, bytes: &[u8], call: &mut Call) {
    let at = |offset, width| signed(number(bytes, offset, width), width);
    match arg {
        Arg::LongPointer(field) | Arg::WidePointer(field) => call.set(field, at(0, bytes.len())),
        Arg::PositionOut => call.set(Field::Value, at(0, 8)),
        Arg::CloneArguments => call.set(Field::Flags, at(0, 8)),
        Arg::RingParameters => call.set(Field::Flags, number(bytes, 8, 4) as i64),
        Arg::RingOut => call.set(Field::Ring, number(bytes, 0, bytes.len()) as i64),
        Arg::FdPairOut => {
            call.set(Field::NewFd, at(0, 4));
            call.set(Field::NewFd2, at(4, 4));
        }
        Arg::OpenHow => {
            call.set(Field::Flags, arch.canonical_open_flags(at(0, 8)));
            call.set(Field::Mode, at(8, 8));
            call.set(Field::Value, at(16, 8));
        }
        Arg::RangePointer => {
            call.set(Field::Offset, at(0, 8));
            call.set(Field::Count, at(8, 8));
        }
        Arg::XattrArguments => {
            let flags = call.get(Field::Flags).unwrap_or(0);
            call.set(Field::Count, number(bytes, 8, 4) as i64);
            call.set(Field::Flags, flags | at(12, 4) & (XATTR_CREATE | XATTR_REPLACE));
        }
        Arg::FileHandle | Arg::FileHandleOut => call.set(Field::Value, handle_digest(bytes)),
        Arg::StatOut => read_stat(stat_members(arch, call.sys), bytes, &mut call.fields),
        Arg::StatxOut => read_statx(bytes, &mut call.fields),
        _ => {}
    }
}

/// The offset and width of device, inode, links, mode, special device, size and blocks.
fn stat_members(arch: Arch, sys: Sys) -> [(usize, usize); 7] {
    match (arch, sys) {
        (Arch::X86_64, _) => [(0, 8), (8, 8), (16, 8), (24, 4), (40, 8), (48, 8), (64, 8)],
        (Arch::Aarch64, _) => [(0, 8), (8, 8), (20, 4), (16, 4), (32, 8), (48, 8), (64, 8)],
        (Arch::I386, Sys::Stat | Sys::Lstat | Sys::Fstat) => {
            [(0, 4), (4, 4), (10, 2), (8, 2), (16, 4), (20, 4), (28, 4)]
        }
        (Arch::I386, _) => [(0, 8), (88, 8), (20, 4), (16, 4), (32, 8), (44, 8), (56, 8)],
    }
}

fn read_stat(members: [(usize, usize); 7], bytes: &[u8], attributes: &mut Fields) {
    use Field::{Blocks, FileMode, Inode, Links, Size, Special};
    let fields = [Field::Device, Inode, Links, FileMode, Special, Size, Blocks];
    for (field, (offset, width)) in fields.into_iter().zip(members) {
        let value = match (field, number(bytes, offset, width)) {
            (Field::Device | Special, value) => Device::from_stat(value).to_kernel().into(),
            (_, value) => value as i64,
        };
        attributes.set(field, value);
    }
    keep_special_of_devices(attributes);
}

fn read_statx(bytes: &[u8], attributes: &mut Fields) {
    let filled = number(bytes, 0, 4) as i64;
    for (field, bit, offset, width) in [
        (Field::Links, STATX_NLINK, 16, 4),
        (Field::FileMode, STATX_TYPE, 28, 2),
        (Field::Inode, STATX_INO, 32, 8),
        (Field::Size, STATX_SIZE, 40, 8),
        (Field::Blocks, STATX_BLOCKS, 48, 8),
    ] {
        if filled & bit != 0 {
            attributes.set(field, number(bytes, offset, width) as i64);
        }
    }
    for (field, offset) in [(Field::Special, 128), (Field::Device, 136)] {
        let [major, minor] = [offset, offset + 4].map(|at| number(bytes, at, 4) as u32);
        attributes.set(field, Device { major, minor }.to_kernel().into());
    }
    keep_special_of_devices(attributes);
}

/// Only a device node stands for a device.
pub(crate) fn keep_special_of_devices(attributes: &mut Fields) {
    if !matches!(attributes.get(Field::FileMode).unwrap_or(0) & S_IFMT, S_IFBLK | S_IFCHR) {
        attributes.remove(Field::Special);
    }
}

/// How many bytes [`read_fcntl_argument`] needs of the `struct flock`, if the command has one.
pub(crate) fn lock_bytes(arch: Arch, command: i64) -> Option<usize> {
    match command {
        F_GETLK | F_SETLK | F_SETLKW => Some(3 * word(arch)),
        F_GETLK64 | F_SETLK64 | F_SETLKW64 | F_OFD_GETLK | F_OFD_SETLK | F_OFD_SETLKW => {
            Some(word(arch) + 16)
        }
        _ => None,
    }
}

/// The third argument of `fcntl`: a lock, a number, or nothing.
pub(crate) fn read_fcntl_argument(arch: Arch, register: u64, lock: Option<&[u8]>, call: &mut Call) {
    if let Some(lock) = lock {
        let (start, width) = (word(arch), (lock.len() - word(arch)) / 2);
        let members = [(0, 2), (2, 2), (start, width), (start + width, width)];
        let fields = [Field::Value, Field::Mode, Field::Offset, Field::Count];
        for (field, (offset, width)) in fields.into_iter().zip(members) {
            call.set(field, signed(number(lock, offset, width), width));
        }
        return;
    }
    match call.get(Field::Command) {
        None | Some(F_GETFD | F_GETFL) => {}
        Some(command) if lock_bytes(arch, command).is_some() => {}
        Some(F_SETFL) => call.set(Field::Value, arch.canonical_open_flags(signed(register, 4))),
        Some(_) => call.set(Field::Value, signed(register, 4)),
    }
}

/// How many bytes [`read_ioctl_argument`] needs of the range, if the request has one.
pub(crate) fn range_bytes(request: i64) -> Option<usize> {
    if request == FICLONERANGE { Some(32) } else { takes_range(request).then_some(16) }
}

/// The third argument of `ioctl`: the source of a clone, a range, or nothing that is kept.
pub(crate) fn read_ioctl_argument(register: u64, range: Option<&[u8]>, call: &mut Call) {
    let fields: &[Field] = match call.get(Field::Command) {
        Some(FICLONE) => return call.set(Field::Fd2, signed(register, 4)),
        Some(FICLONERANGE) => &[Field::Fd2, Field::Offset2, Field::Count, Field::Offset],
        _ => &[Field::Offset, Field::Count],
    };
    for (&field, &bytes) in fields.iter().zip(range.unwrap_or_default().as_chunks().0) {
        call.set(field, i64::from_le_bytes(bytes));
    }
}

/// A `struct file_handle` starts with the number of bytes that follow this header.
pub(crate) const HANDLE_HEADER_BYTES: usize = 8;
/// The most that it can take, with that header.
pub(crate) const HANDLE_BYTES: usize = HANDLE_HEADER_BYTES + 128;

/// The most that a socket address with a path can take.
pub(crate) const SOCKET_ADDRESS_BYTES: usize = size_of::<libc::sockaddr_un>();

/// Keeps the path of a named Unix socket.
pub(crate) fn read_socket_address(address: &[u8], call: &mut Call) {
    let Some((family, rest)) = address.split_first_chunk() else { return };
    let path = until_zero(rest);
    if i32::from(u16::from_le_bytes(*family)) == libc::AF_UNIX && !path.is_empty() {
        call.set_text(Text::Path, path.into());
    }
}
