//! Starts a wait again that the stop at an attach has broken, so that the program sees no `EINTR`.
//!
//! The kernel restarts most calls by itself, but those in [`WAITS`] fail after any stop.

#![allow(unsafe_code)]

use super::kernel::ptrace;
use iotape_model::Tid;
use libc::{c_long, user_regs_struct};
use std::mem;

const WAITS: &[c_long] = &[
    #[cfg(target_arch = "x86_64")]
    libc::SYS_epoll_wait,
    libc::SYS_epoll_pwait,
    libc::SYS_epoll_pwait2,
    libc::SYS_rt_sigtimedwait,
    libc::SYS_semop,
    libc::SYS_semtimedop,
    libc::SYS_io_getevents,
];

const GET_REGISTERS: c_long = 0x4204;
const SET_REGISTERS: c_long = 0x4205;
const GENERAL_REGISTERS: usize = 1;

/// Reads or writes one of a thread's sets of registers; false unless that has the size of a `T`.
///
/// # Safety
/// Any bytes must make a valid `T`.
unsafe fn transfer<T>(request: c_long, tid: Tid, set: usize, value: &mut T) -> bool {
    let mut buffer = libc::iovec { iov_base: (&raw mut *value).cast(), iov_len: size_of::<T>() };
    // SAFETY: the kernel stays within the buffer that it is given.
    let result = unsafe { ptrace(request, tid, set, &raw mut buffer as usize) };
    result.is_ok() && buffer.iov_len == size_of::<T>()
}

/// A stopped thread's registers, if it runs a 64-bit program.
fn registers(tid: Tid) -> Option<user_regs_struct> {
    // SAFETY: the struct has only numbers.
    unsafe {
        let mut state = mem::zeroed();
        transfer(GET_REGISTERS, tid, GENERAL_REGISTERS, &mut state).then_some(state)
    }
}

fn set_registers(tid: Tid, mut state: user_regs_struct) {
    // SAFETY: the struct has only numbers.
    unsafe { transfer(SET_REGISTERS, tid, GENERAL_REGISTERS, &mut state) };
}

fn is_broken_wait(number: u64, result: u64) -> bool {
    result as i64 == -i64::from(libc::EINTR) && WAITS.contains(&(number as c_long))
}

/// The kernel has yet to look at the call's result, and restarts the call if that tells it to.
#[cfg(target_arch = "x86_64")]
pub(super) fn broken_wait(tid: Tid) {
    const ERESTARTNOHAND: i64 = 514;
    if let Some(state) = registers(tid).filter(|state| is_broken_wait(state.orig_rax, state.rax)) {
        set_registers(tid, user_regs_struct { rax: -ERESTARTNOHAND as u64, ..state });
    }
}

/// The kernel has already decided against a restart, so this steps back to the call's instruction.
#[cfg(target_arch = "aarch64")]
pub(super) fn broken_wait(tid: Tid) {
    const SVC: [u8; 4] = 0xd400_0001_u32.to_le_bytes();
    let Some(mut state) = registers(tid).filter(|it| is_broken_wait(it.regs[8], it.regs[0])) else {
        return;
    };
    state.pc = state.pc.wrapping_sub(SVC.len() as u64);
    let mut instruction = [0; SVC.len()];
    _ = super::kernel::read_memory(tid, state.pc, &mut instruction);
    if instruction == SVC
        && has_signal(tid) == Some(false)
        && let Some(argument) = first_argument(tid, state.regs[8])
    {
        state.regs[0] = argument;
        set_registers(tid, state);
    }
}

/// Whether a signal is about to be delivered, for which the wait is meant to fail.
#[cfg(target_arch = "aarch64")]
fn has_signal(tid: Tid) -> Option<bool> {
    let set = |name| u64::from_str_radix(&crate::snapshot::status(tid, name)?, 16).ok();
    Some((set("SigPnd")? | set("ShdPnd")?) & !set("SigBlk")? != 0)
}

/// The first argument of the call that has just ended, whose register now holds the result. The
/// kernel has a copy, and shows it only for a thread that is in a call; so this pretends that.
#[cfg(target_arch = "aarch64")]
fn first_argument(tid: Tid, number: u64) -> Option<u64> {
    const SYSTEM_CALL: usize = 0x404;
    // SAFETY: the value is a number.
    let enter = |mut number: i32| unsafe { transfer(SET_REGISTERS, tid, SYSTEM_CALL, &mut number) };
    let line =
        enter(number as i32).then(|| std::fs::read_to_string(format!("/proc/{tid}/syscall")));
    enter(-1);
    u64::from_str_radix(line?.ok()?.split(' ').nth(1)?.strip_prefix("0x")?, 16).ok()
}
