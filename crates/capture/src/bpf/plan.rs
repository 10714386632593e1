//! The table of system calls, as instructions for the kernel side and for the decoder.

use super::records::*;
use crate::convention;
use bytemuck::Zeroable;
use iotape_model::{Action, Arch, Arg, Field, Sys};

/// The calls behind `socketcall`, by its first argument.
const SOCKET_CALLS: [(u32, Sys); 14] = [
    (1, Sys::Socket),
    (2, Sys::Bind),
    (3, Sys::Connect),
    (5, Sys::Accept),
    (8, Sys::Socketpair),
    (9, Sys::Send),
    (10, Sys::Recv),
    (11, Sys::Sendto),
    (12, Sys::Recvfrom),
    (16, Sys::Sendmsg),
    (17, Sys::Recvmsg),
    (18, Sys::Accept4),
    (19, Sys::Recvmmsg),
    (20, Sys::Sendmmsg),
];

/// One argument, and where to find it in a record.
#[derive(Clone, Copy)]
pub struct Step {
    pub arg: Arg,
    pub register: u8,
    /// The piece that holds what it points to, if it points to anything.
    pub piece: u8,
}

/// How to record and decode one call of one architecture.
pub struct Row {
    pub sys: Sys,
    pub arch: Arch,
    pub plan: Plan,
    pub steps: Vec<Step>,
}

/// The rows of this machine, in the order of `plans`.
pub fn rows(host: Arch) -> Vec<Option<Row>> {
    let mut rows: Vec<_> = (0..ROWS).map(|_| None).collect();
    let mut add = |index: u32, sys, arch| rows[index as usize] = Some(Row::new(sys, arch));
    Sys::recorded(host).for_each(|(sys, number)| add(number.into(), sys, host));
    if host == Arch::X86_64 {
        for (sys, number) in Sys::recorded(Arch::I386) {
            add(ROW_I386 + u32::from(number), sys, Arch::I386);
        }
        for (command, sys) in SOCKET_CALLS {
            add(ROW_SOCKETCALL + command, sys, Arch::I386);
        }
    }
    rows
}

/// The value of `plans`.
pub fn plans(rows: &[Option<Row>]) -> Vec<Plan> {
    rows.iter().map(|row| row.as_ref().map_or(Plan::zeroed(), |row| row.plan)).collect()
}

impl Row {
    fn new(sys: Sys, arch: Arch) -> Row {
        let mut plan = Plan { kind: kind(sys, arch) as u8, ..Plan::zeroed() };
        let mut steps = Vec::new();
        let mut piece = 0;
        for (register, arg) in sys.registers(arch) {
            plan.registers = (register + arg.registers(arch)) as u8;
            let register = register as u8;
            match arg {
                Arg::Skip => continue,
                Arg::Descriptor(Field::Fd) if has_attributes(sys) => plan.fd = register + 1,
                Arg::Descriptor(Field::Fd2) if sys.action() == Action::Copy => {
                    plan.fd2 = register + 1
                }
                _ => {}
            }
            steps.push(Step { arg, register, piece });
            if let Some((how, bytes)) = copy(sys, arch, arg) {
                plan.copies[usize::from(piece)] = Copy { how: how as u8, index: register, bytes };
                piece += 1;
            }
        }
        // The kernel side reads the registers after these arguments too.
        match sys {
            Sys::Bind | Sys::Connect | Sys::Recvmsg => plan.registers = 3,
            Sys::Recvmmsg => plan.registers = 4,
            _ => {}
        }
        Row { sys, arch, plan, steps }
    }
}

/// Whether the call is about its descriptor, and does not tell the attributes itself. The
/// descriptor of a call with a path is only where that path starts.
fn has_attributes(sys: Sys) -> bool {
    let has_path = sys.args().contains(&Arg::TextIn(iotape_model::Text::Path));
    !has_path
        && !matches!(
            sys.action(),
            Action::Stat | Action::Open | Action::CloseRange | Action::Socket
        )
}

fn kind(sys: Sys, arch: Arch) -> u32 {
    let has = |arg| sys.args().contains(&arg);
    match (sys, sys.action()) {
        (_, Action::Open) => PLAN_OPEN,
        (_, Action::Exec) => PLAN_EXEC,
        (Sys::Getdents, _) if arch == Arch::I386 => PLAN_COMPAT_LIST,
        (_, Action::Map) => PLAN_MAP,
        (Sys::Madvise, _) => PLAN_ADVISE_MAP,
        (Sys::Mlock | Sys::Mlock2, _) => PLAN_LOCK_RANGE,
        (Sys::Mlockall, _) => PLAN_LOCK_ALL,
        (Sys::Socketcall, _) => PLAN_SOCKETCALL,
        (Sys::Recvmsg, _) => PLAN_RECEIVE,
        (Sys::Recvmmsg | Sys::RecvmmsgTime64, _) => PLAN_RECEIVE_MANY,
        (Sys::IoUringSetup, _) => PLAN_URING_SETUP,
        (Sys::IoUringEnter, _) => PLAN_URING_ENTER,
        (Sys::IoUringRegister, _) => PLAN_URING_REGISTER,
        _ if has(Arg::Listing) => PLAN_LIST,
        _ if has(Arg::Iovec) => PLAN_VECTOR,
        _ if has(Arg::Iocbs) => PLAN_AIO_SUBMIT,
        _ if has(Arg::IoEventsOut) => PLAN_AIO_REAP,
        _ => PLAN_PLAIN,
    }
}

/// How to copy what the argument points to, and how many bytes of it.
fn copy(sys: Sys, arch: Arch, arg: Arg) -> Option<(u32, u16)> {
    let (how, bytes) = match arg {
        Arg::TextIn(_) => (COPY_TEXT_IN, 0),
        Arg::TextOut(_) => (COPY_RESULT_OUT, 0),
        Arg::FcntlArgument => (COPY_LOCK_IN, 0),
        Arg::IoctlArgument => (COPY_RANGE_IN, 0),
        Arg::FileHandle => (COPY_HANDLE_IN, convention::HANDLE_BYTES),
        Arg::FileHandleOut => (COPY_HANDLE_OUT, convention::HANDLE_BYTES),
        Arg::SocketAddress => (COPY_SIZED_IN, convention::SOCKET_ADDRESS_BYTES),
        _ if convention::is_output(arg) => {
            (COPY_BYTES_OUT, convention::struct_bytes(arg, arch, sys)?)
        }
        _ => (COPY_BYTES_IN, convention::struct_bytes(arg, arch, sys)?),
    };
    Some((how, bytes as u16))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_call_of_every_architecture_fits_its_plan() {
        for host in [Arch::X86_64, Arch::Aarch64] {
            assert!(Sys::recorded(host).all(|(_, number)| u32::from(number) < ROW_I386));
            for row in rows(host).iter().flatten() {
                let place = |arg| row.steps.iter().find(|step| step.arg == arg).map(|s| s.register);
                for (arg, register) in
                    [(Arg::Iovec, 1), (Arg::Listing, 1), (Arg::Iocbs, 2), (Arg::IoEventsOut, 3)]
                {
                    assert!(place(arg).is_none_or(|found| found == register), "{:?}", row.sys);
                }
                assert!(row.plan.registers <= 6, "{:?}", row.sys);
            }
        }
    }
}
