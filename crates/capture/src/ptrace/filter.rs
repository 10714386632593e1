//! Which calls stop: the conventions that the tracer knows, and the seccomp program for them.

use iotape_model::{Arch, Sys};
use libc::{BPF_ABS, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_LD, BPF_RET, BPF_W, sock_filter};
use std::sync::LazyLock;

/// The conventions that this host runs, by the kernel's `AUDIT_ARCH_*` values.
const CONVENTIONS: &[(u32, Arch)] = match Arch::HOST {
    Arch::Aarch64 => &[(0xc000_00b7, Arch::Aarch64)],
    _ => &[(0xc000_003e, Arch::X86_64), (0x4000_0003, Arch::I386)],
};

/// x32 calls have x86-64's audit value, and numbers from here on.
const X32: u32 = 0x4000_0000;

/// What a call is to the tracer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Interest {
    Recorded(Arch, Sys),
    /// `prctl`, which can rename the thread.
    Control,
    /// In a convention that the table lacks.
    Foreign,
    None,
}

/// Each convention's calls, by number.
static TABLES: LazyLock<Vec<Vec<Interest>>> = LazyLock::new(|| {
    let table = |&(_, arch): &(u32, Arch)| {
        let highest = Sys::recorded(arch).map(|(_, number)| number).max().unwrap_or(0);
        let mut table = vec![Interest::None; usize::from(highest) + 1];
        for (sys, number) in Sys::recorded(arch) {
            table[usize::from(number)] = Interest::Recorded(arch, sys);
        }
        table[prctl_number(arch)] = Interest::Control;
        table
    };
    CONVENTIONS.iter().map(table).collect()
});

fn prctl_number(arch: Arch) -> usize {
    match arch {
        Arch::X86_64 => 157,
        Arch::I386 => 172,
        Arch::Aarch64 => 167,
    }
}

pub(super) fn interest(audit_arch: u32, number: u32) -> Interest {
    match CONVENTIONS.iter().position(|&(value, _)| value == audit_arch) {
        Some(_) if (X32..2 * X32).contains(&number) => Interest::Foreign,
        Some(at) => TABLES[at].get(number as usize).copied().unwrap_or(Interest::None),
        None => Interest::Foreign,
    }
}

const fn statement(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

const TRACE: sock_filter = statement(BPF_RET, libc::SECCOMP_RET_TRACE);
const ALLOW: sock_filter = statement(BPF_RET, libc::SECCOMP_RET_ALLOW);
const LOAD_NUMBER: sock_filter = statement(BPF_LD | BPF_W | BPF_ABS, 0);
const LOAD_ARCH: sock_filter = statement(BPF_LD | BPF_W | BPF_ABS, 4);

/// Stops exactly the calls of [`interest`]. It reads no argument, so the kernel can cache its
/// verdicts, and the other calls never run it.
pub(super) fn program() -> Vec<sock_filter> {
    let mut program = vec![LOAD_ARCH];
    for &(audit_arch, _) in CONVENTIONS {
        let body = search(&runs(audit_arch));
        program.push(sock_filter { jt: 1, ..statement(BPF_JMP | BPF_JEQ, audit_arch) });
        program.push(statement(BPF_JMP | libc::BPF_JA, body.len() as u32 + 1));
        program.push(LOAD_NUMBER);
        program.extend(body);
    }
    program.push(TRACE);
    program
}

/// The first number of each run of calls that share a verdict, and whether they stop.
fn runs(audit_arch: u32) -> Vec<(u32, bool)> {
    let table_end = TABLES.iter().map(Vec::len).max().unwrap_or(0) as u32;
    let numbers = (0..=table_end).chain([X32, 2 * X32]);
    let mut runs: Vec<_> =
        numbers.map(|number| (number, interest(audit_arch, number) != Interest::None)).collect();
    runs.dedup_by_key(|&mut (_, stops)| stops);
    runs
}

/// A binary search. Long jumps are unconditional, since a condition can skip only 255 steps.
fn search(runs: &[(u32, bool)]) -> Vec<sock_filter> {
    if let [(_, stops)] = runs {
        return vec![if *stops { TRACE } else { ALLOW }];
    }
    let (low, high) = runs.split_at(runs.len() / 2);
    let below = search(low);
    let test = sock_filter { jf: 1, ..statement(BPF_JMP | BPF_JGE, high[0].0) };
    let skip = statement(BPF_JMP | libc::BPF_JA, below.len() as u32);
    [vec![test, skip], below, search(high)].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stops(program: &[sock_filter], audit_arch: u32, number: u32) -> bool {
        let (mut at, mut value) = (0, 0);
        loop {
            let sock_filter { code, jt, jf, k } = program[at];
            let branch = |taken| usize::from(if taken { jt } else { jf });
            at += 1;
            match u32::from(code) {
                BPF_RET => return k == libc::SECCOMP_RET_TRACE,
                BPF_JMP => at += k as usize,
                code if code == BPF_JMP | BPF_JEQ => at += branch(value == k),
                code if code == BPF_JMP | BPF_JGE => at += branch(value >= k),
                _ => value = if k == 0 { number } else { audit_arch },
            }
        }
    }

    #[test]
    fn the_filter_stops_exactly_the_calls_of_interest() {
        let program = program();
        for audit_arch in [0xc000_003e, 0x4000_0003, 0xc000_00b7, 0x4000_0028] {
            for number in (0..1024).chain([X32 - 1, X32, X32 + 1, u32::MAX]) {
                let wanted = interest(audit_arch, number) != Interest::None;
                assert_eq!(stops(&program, audit_arch, number), wanted, "{audit_arch:x} {number}");
            }
        }
        let host = CONVENTIONS[0].0;
        assert!(stops(&program, host, libc::SYS_pwrite64 as u32));
        assert!(!stops(&program, host, libc::SYS_futex as u32));
        assert_eq!(interest(host, libc::SYS_prctl as u32), Interest::Control);
    }
}
