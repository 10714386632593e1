//! Reads a call's arguments as the table directs: inputs at its entry, outputs at its exit.

use super::memory::Memory;
use super::{aio, layouts};
use crate::convention;
use iotape_model::{Arch, Arg, Call, Field, Nanos, Sys, Tid};

/// A call that a thread has entered.
pub(super) struct Entered {
    pub(super) call: Call,
    pub(super) start: Nanos,
    pub(super) registers: [u64; 6],
    pub(super) memory: Memory,
    /// What an `io_submit` offers.
    pub(super) requests: aio::Requests,
}

pub(super) fn entry(tid: Tid, arch: Arch, sys: Sys, mut registers: [u64; 6]) -> Entered {
    if arch == Arch::I386 {
        registers = registers.map(|register| u64::from(register as u32));
    }
    let mut entered = Entered {
        call: Call::new(sys),
        start: Nanos::ZERO,
        registers,
        memory: Memory::new(tid, arch),
        requests: aio::Requests::default(),
    };
    for (index, arg) in sys.registers(arch) {
        let (first, second) = (registers[index], registers.get(index + 1).copied().unwrap_or(0));
        match convention::from_registers(arch, sys, arg, first, second) {
            Some((field, value)) => entered.call.set(field, value),
            None => drop(read_input(&mut entered, arg, first, second)),
        }
    }
    convention::drop_unused_mode(&mut entered.call);
    entered
}

/// Follows a pointer to something that the call reads. `next` is the register after it.
fn read_input(entered: &mut Entered, arg: Arg, pointer: u64, next: u64) -> Option<()> {
    let Entered { call, memory, .. } = entered;
    match arg {
        Arg::TextIn(key) => call.set_text(key, memory.text(pointer)?),
        Arg::Iovec => call.set(Field::Count, memory.vector_length(pointer, next & 0xffff_ffff)?),
        Arg::FcntlArgument => layouts::fcntl_argument(memory, pointer, call)?,
        Arg::IoctlArgument => layouts::ioctl_argument(memory, pointer, call)?,
        Arg::FileHandle => layouts::file_handle(memory, pointer, call)?,
        Arg::SocketAddress => layouts::socket_path(memory, pointer, next as u32, call)?,
        Arg::Iocbs => {
            let (ring, count) = (call.get(Field::Ring)?, call.unsigned(Field::Count)?);
            entered.requests = aio::Requests::read(memory, ring, pointer, count);
        }
        _ if !convention::is_output(arg) => layouts::fixed(memory, arg, pointer, call)?,
        _ => {}
    }
    Some(())
}

pub(super) fn exit(entered: &mut Entered, result: i64) {
    let Entered { call, memory, registers, .. } = entered;
    let arch = memory.arch;
    call.outcome = convention::outcome(arch, call, result);
    let Some(value) = call.outcome.value() else { return };
    for (index, arg) in call.sys.registers(arch) {
        read_output(memory, call, arg, registers[index], value as usize);
    }
}

/// Follows a pointer to something that the call wrote. `result` is what it returned.
fn read_output(
    memory: &Memory,
    call: &mut Call,
    arg: Arg,
    pointer: u64,
    result: usize,
) -> Option<()> {
    match arg {
        Arg::TextOut(key) => {
            let text = memory.bytes(pointer, result.min(1 << 16))?;
            call.set_text(key, text.strip_suffix(b"\0").unwrap_or(&text).into());
        }
        Arg::FileHandleOut => layouts::file_handle(memory, pointer, call)?,
        Arg::Listing => {
            call.set(Field::Value, layouts::count_entries(memory, call.sys, pointer, result)?);
        }
        _ if convention::is_output(arg) => layouts::fixed(memory, arg, pointer, call)?,
        _ => {}
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use iotape_model::constants::*;
    use iotape_model::{Outcome, Text};

    /// Decodes a call whose pointers are into this process.
    fn decoded(arch: Arch, sys: Sys, given: &[u64], result: i64) -> Call {
        let mut registers = [0; 6];
        registers[..given.len()].copy_from_slice(given);
        let mut entered = entry(Tid(std::process::id()), arch, sys, registers);
        exit(&mut entered, result);
        entered.call
    }

    #[test]
    fn arm_calls_are_read_with_their_own_flags_and_layouts() {
        let tagged = c"/srv/a".as_ptr() as u64 | 0x5a << 56;
        let open = decoded(Arch::Aarch64, Sys::Openat, &[-100i64 as u64, tagged, 0o200002, 7], 3);
        let expected = Call::new(Sys::Openat).with(Field::Fd, AT_FDCWD).returning(3);
        let expected = expected.with(Field::Flags, O_DIRECT | O_RDWR);
        assert_eq!(open, expected.with_text(Text::Path, "/srv/a"));

        let mut stat = [0u64; 16];
        (stat[1], stat[2], stat[6]) = (77, 2 << 32 | 0o100644, 5000);
        let call = decoded(Arch::Aarch64, Sys::Fstat, &[3, stat.as_ptr() as u64], 0);
        let attributes = [Field::Inode, Field::FileMode, Field::Links, Field::Size];
        assert_eq!(attributes.map(|fact| call.get(fact).unwrap()), [77, 0o100644, 2, 5000]);
    }

    #[test]
    fn a_32_bit_call_joins_its_halves_and_has_unsigned_addresses() {
        let write = decoded(Arch::I386, Sys::Pwrite64, &[3, 0, 10, 0x8000_0000, 1], 0xffff_ffe4);
        assert_eq!(write.get(Field::Offset), Some(0x1_8000_0000));
        assert_eq!(write.outcome, Outcome::from_kernel(-28));
        let map = decoded(Arch::I386, Sys::Mmap2, &[0, 4096, 1, 1, 3, 2], -0x1000_0000);
        assert_eq!((map.get(Field::Offset), map.outcome.value()), (Some(8192), Some(0xf000_0000)));
    }

    #[test]
    fn wild_registers_never_panic() {
        let mut random = fastrand::Rng::with_seed(3);
        let noise: Vec<u8> = (0..1 << 14).map(|_| random.u8(..)).collect();
        for arch in [Arch::X86_64, Arch::I386, Arch::Aarch64] {
            for (sys, _) in Sys::recorded(arch).flat_map(|row| [row; 40]) {
                let mut value = || match random.u8(..4) {
                    0 => random.u64(..48),
                    1 => u64::MAX - random.u64(..16),
                    2 => random.u64(..),
                    _ => noise.as_ptr() as u64 + random.u64(..4096),
                };
                let registers: [u64; 6] = std::array::from_fn(|_| value());
                assert_eq!(decoded(arch, sys, &registers, value() as i64).sys, sys);
            }
        }
    }
}
