//! The one table of system calls: name, number per architecture, and the meaning of each argument.

pub mod constants;
mod errno;
mod symbols;
mod table;

pub use errno::Errno;
pub use symbols::Symbols;
pub use table::Sys;

use crate::{Field, Text};
use foldhash::HashMap;
use std::sync::LazyLock;
use table::{NO, ROWS};

struct Row {
    name: &'static str,
    numbers: [u16; 3],
    action: Action,
    args: &'static [Arg],
}

/// A system call convention.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Arch {
    /// 64-bit x86.
    X86_64,
    /// 32-bit x86, also under a 64-bit kernel.
    I386,
    /// 64-bit ARM.
    Aarch64,
}

impl Arch {
    /// Swaps open flags between this architecture's values and those of [`constants`].
    ///
    /// ARM permutes four bits. The first list is its order, and the second is x86's.
    fn permute(self, flags: i64, to_canonical: bool) -> i64 {
        use constants::{O_DIRECT, O_DIRECTORY, O_LARGEFILE, O_NOFOLLOW};
        const ARM: [i64; 4] = [0x4000, 0x8000, 0x10000, 0x20000];
        const X86: [i64; 4] = [O_DIRECTORY, O_NOFOLLOW, O_DIRECT, O_LARGEFILE];
        if self != Arch::Aarch64 {
            return flags;
        }
        let (from, to) = if to_canonical { (ARM, X86) } else { (X86, ARM) };
        let set = from.into_iter().zip(to).filter(|(bit, _)| flags & bit != 0);
        set.fold(flags & !0x3c000, |flags, (_, bit)| flags | bit)
    }

    /// Converts this architecture's open flags to the values in [`constants`].
    pub fn canonical_open_flags(self, flags: i64) -> i64 {
        self.permute(flags, true)
    }

    /// Converts open flags from the values in [`constants`] to this architecture's.
    pub fn native_open_flags(self, flags: i64) -> i64 {
        self.permute(flags, false)
    }

    /// The architecture that this program was built for.
    pub const HOST: Arch = if cfg!(target_arch = "aarch64") { Arch::Aarch64 } else { Arch::X86_64 };
}

/// What a call does. Calls that differ only in spelling share an action.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[allow(missing_docs, reason = "the table lists each action's calls")]
pub enum Action {
    Open,
    Close,
    CloseRange,
    Dup,
    Fcntl,
    Ioctl,
    Seek,
    Read,
    Write,
    /// Moves bytes from [`Field::Fd`] to [`Field::Fd2`].
    Copy,
    Vmsplice,
    Sync,
    Truncate,
    Fallocate,
    Advise,
    Stat,
    Statfs,
    Access,
    Readlink,
    ReadDir,
    GetAttribute,
    ListAttributes,
    SetAttribute,
    RemoveAttribute,
    Chmod,
    Chown,
    /// Sets a file's times, or its inode flags.
    Utimes,
    Mkdir,
    Mknod,
    Remove,
    Link,
    Symlink,
    Rename,
    Flock,
    Chdir,
    Chroot,
    Getcwd,
    Umask,
    Map,
    Unmap,
    Remap,
    AdviseMap,
    Pipe,
    Socket,
    /// Any other call on a socket; its result is no count of bytes.
    Socketcall,
    Bind,
    Connect,
    /// Makes a descriptor that has no path: an event, a timer, a memory file.
    AnonymousFd,
    Clone,
    Unshare,
    Exec,
    Exit,
    Wait,
    AsyncSetup,
    AsyncControl,
    /// Submits or reaps async requests.
    AsyncEnter,
    /// Waits for time to pass or for another thread. The recorders leave these out.
    Sleep,
    /// A call whose effects are not followed, such as `mount`. One outside the table has its name
    /// in [`Text::Name`].
    Other,
}

/// How to read one argument, and which field of a [`Call`](crate::Call) it goes to.
///
/// An argument takes one register unless it says otherwise, and one place in strace's text.
/// Those named `…Out` are read after the call, and only if it succeeded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arg {
    /// Not kept.
    Skip,
    /// A descriptor, or `AT_FDCWD`.
    Descriptor(Field),
    /// A signed 32-bit number.
    Int(Field),
    /// An unsigned 32-bit number.
    Unsigned(Field),
    /// A signed number as wide as a register.
    Long(Field),
    /// An unsigned number as wide as a register.
    Size(Field),
    /// An address.
    Address(Field),
    /// A 64-bit number; on i386 it takes two registers, low half first.
    Wide(Field),
    /// A 64-bit number in two registers, low first; 64-bit programs use only the first.
    LowHigh(Field),
    /// A 64-bit number in two registers, high first.
    HighLow(Field),
    /// An offset in units of 4096 bytes, kept in bytes (as strace shows it).
    Pages(Field),
    /// Permission bits and file type, to [`Field::Mode`].
    Octal,
    /// Flags or a command, 32 bits wide but for `clone`.
    Named(Field, Symbols),
    /// A string that ends in a zero byte; the text is absent if the pointer is null.
    TextIn(Text),
    /// A buffer that the call fills with a path.
    TextOut(Text),
    /// Null, or points to an offset as wide as a register. Keeps the value before the call.
    LongPointer(Field),
    /// Null, or points to a 64-bit offset. Keeps the value before the call.
    WidePointer(Field),
    /// The new position of `_llseek`, to [`Field::Value`].
    PositionOut,
    /// An array of buffers; their summed length goes to [`Field::Count`].
    Iovec,
    /// A `struct stat`, to the attributes of the first file.
    StatOut,
    /// A `struct statx`, to the attributes of the first file.
    StatxOut,
    /// A buffer of directory entries; their number, if known, goes to [`Field::Value`].
    Listing,
    /// Two new descriptors, to [`Field::NewFd`] and [`Field::NewFd2`].
    FdPairOut,
    /// A `struct open_how`, to [`Field::Flags`], [`Field::Mode`] and (`resolve`) [`Field::Value`].
    OpenHow,
    /// A `struct clone_args`; its flags go to [`Field::Flags`].
    CloneArguments,
    /// A number, to [`Field::Value`]; or for the lock commands a `struct flock` as passed in:
    /// type to `Value`, whence to `Mode`, start to `Offset`, length to `Count`.
    FcntlArgument,
    /// For a request that [takes a range](takes_range), as [`Arg::RangePointer`]. For a clone, the
    /// source goes to [`Field::Fd2`], and a range to `Offset2`, `Count` and `Offset`. `FIONBIO`'s
    /// switch goes to [`Field::Value`], where the source reads it. Else not kept.
    IoctlArgument,
    /// Points to two 64-bit numbers, which go to [`Field::Offset`] and [`Field::Count`].
    RangePointer,
    /// A `struct xattr_args`; its size goes to [`Field::Count`], and its flags join [`Field::Flags`].
    XattrArguments,
    /// A `struct file_handle`; its [digest](handle_digest) goes to [`Field::Value`].
    FileHandle,
    /// The same, filled in by the call.
    FileHandleOut,
    /// A socket address; only the path of a named Unix socket is kept, in [`Text::Path`].
    SocketAddress,
    /// A new AIO context, to [`Field::Ring`].
    RingOut,
    /// A `struct io_uring_params`; its flags go to [`Field::Flags`].
    RingParameters,
    /// AIO requests; each accepted one becomes a submission event, before the call's own.
    Iocbs,
    /// AIO results; each becomes a completion event, before the call's own.
    IoEventsOut,
}

/// Whether the argument of this `ioctl` request points to a range of a block device's bytes.
pub fn takes_range(request: i64) -> bool {
    matches!(request, constants::BLKDISCARD | constants::BLKSECDISCARD | constants::BLKZEROOUT)
}

/// A number that stands for a file handle throughout a trace: FNV-1a of its bytes.
pub fn handle_digest(handle: &[u8]) -> i64 {
    let step = |hash: u64, &byte: &u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    handle.iter().fold(0xcbf2_9ce4_8422_2325, step) as i64
}

impl Arg {
    /// The field that it fills, if it is a plain number.
    pub fn number(self) -> Option<Field> {
        use Arg::*;
        match self {
            Int(field) | Unsigned(field) | Long(field) | Size(field) | Wide(field) => Some(field),
            LowHigh(field) | HighLow(field) | Pages(field) => Some(field),
            LongPointer(field) | WidePointer(field) => Some(field),
            _ => None,
        }
    }

    /// How many registers the argument takes.
    pub fn registers(self, arch: Arch) -> usize {
        match self {
            Arg::LowHigh(_) | Arg::HighLow(_) => 2,
            Arg::Wide(_) if arch == Arch::I386 => 2,
            _ => 1,
        }
    }
}

impl Sys {
    #[inline]
    fn row(self) -> &'static Row {
        &ROWS[self as usize]
    }

    /// The kernel's name for the call, as strace prints it.
    #[inline]
    pub fn name(self) -> &'static str {
        self.row().name
    }

    /// What the call does.
    #[inline]
    pub fn action(self) -> Action {
        self.row().action
    }

    /// The call's arguments, up to the last one that is kept.
    #[inline]
    pub fn args(self) -> &'static [Arg] {
        self.row().args
    }

    /// Each argument with the index of its first register.
    pub fn registers(self, arch: Arch) -> impl Iterator<Item = (usize, Arg)> {
        self.args().iter().scan(0, move |next, &arg| {
            let index = *next;
            *next += arg.registers(arch);
            Some((index, arg))
        })
    }

    /// The call's number, if the architecture has it.
    pub fn number(self, arch: Arch) -> Option<u16> {
        Some(self.row().numbers[arch as usize]).filter(|&number| number != NO)
    }

    /// The calls that a recorder traces on `arch`, with their numbers.
    pub fn recorded(arch: Arch) -> impl Iterator<Item = (Sys, u16)> {
        let wanted = Sys::ALL.iter().filter(|sys| sys.action() != Action::Sleep);
        wanted.filter_map(move |&sys| Some((sys, sys.number(arch)?)))
    }

    /// The call of that name; never [`Sys::Other`].
    pub fn from_name(name: &[u8]) -> Option<Sys> {
        static BY_NAME: LazyLock<HashMap<&[u8], Sys>> = LazyLock::new(|| {
            let known = Sys::ALL.iter().filter(|&&sys| sys != Sys::Other);
            known.map(|&sys| (sys.name().as_bytes(), sys)).collect()
        });
        BY_NAME.get(name).copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ARCHES: [Arch; 3] = [Arch::X86_64, Arch::I386, Arch::Aarch64];

    #[test]
    fn no_two_calls_share_a_number_and_none_needs_a_seventh_register() {
        for arch in ARCHES {
            let mut seen = HashMap::default();
            for (sys, number) in Sys::recorded(arch) {
                assert_eq!(seen.insert(number, sys), None, "{sys:?} on {arch:?}");
                let registers: usize = sys.args().iter().map(|arg| arg.registers(arch)).sum();
                assert!(registers <= 6, "{sys:?} on {arch:?}");
            }
        }
    }

    #[test]
    fn numbers_agree_with_the_c_library() {
        for (sys, number) in [
            (Sys::Openat, libc::SYS_openat),
            (Sys::Pwritev2, libc::SYS_pwritev2),
            (Sys::Newfstatat, libc::SYS_newfstatat),
            (Sys::CopyFileRange, libc::SYS_copy_file_range),
            (Sys::IoUringEnter, libc::SYS_io_uring_enter),
            (Sys::OpenByHandleAt, libc::SYS_open_by_handle_at),
            (Sys::NameToHandleAt, libc::SYS_name_to_handle_at),
            (Sys::OpenTree, libc::SYS_open_tree),
            (Sys::PidfdGetfd, libc::SYS_pidfd_getfd),
            (Sys::Mlock, libc::SYS_mlock),
            (Sys::Mlock2, libc::SYS_mlock2),
            (Sys::Mlockall, libc::SYS_mlockall),
            (Sys::Recvmmsg, libc::SYS_recvmmsg),
            (Sys::Sendmmsg, libc::SYS_sendmmsg),
            (Sys::MemfdSecret, libc::SYS_memfd_secret),
            (Sys::Userfaultfd, libc::SYS_userfaultfd),
            (Sys::FanotifyInit, libc::SYS_fanotify_init),
            (Sys::PerfEventOpen, libc::SYS_perf_event_open),
            (Sys::MqOpen, libc::SYS_mq_open),
            (Sys::Fsopen, libc::SYS_fsopen),
            (Sys::Fsmount, libc::SYS_fsmount),
            (Sys::Fspick, libc::SYS_fspick),
            (Sys::Fsconfig, libc::SYS_fsconfig),
            (Sys::Bpf, libc::SYS_bpf),
            (Sys::Seccomp, libc::SYS_seccomp),
            (Sys::LandlockCreateRuleset, libc::SYS_landlock_create_ruleset),
            (Sys::IoCancel, libc::SYS_io_cancel),
            (Sys::Mount, libc::SYS_mount),
            (Sys::Umount2, libc::SYS_umount2),
            (Sys::MoveMount, libc::SYS_move_mount),
            (Sys::PivotRoot, libc::SYS_pivot_root),
            (Sys::Quotactl, libc::SYS_quotactl),
            (Sys::QuotactlFd, libc::SYS_quotactl_fd),
            (Sys::Swapon, libc::SYS_swapon),
            (Sys::Swapoff, libc::SYS_swapoff),
            (Sys::Acct, libc::SYS_acct),
            (Sys::FinitModule, libc::SYS_finit_module),
            (Sys::KexecFileLoad, libc::SYS_kexec_file_load),
            (Sys::ProcessMadvise, libc::SYS_process_madvise),
            (Sys::RemapFilePages, libc::SYS_remap_file_pages),
            (Sys::FutexWaitv, libc::SYS_futex_waitv),
        ] {
            assert_eq!(sys.number(Arch::HOST).map(i64::from), Some(number));
        }
    }

    #[test]
    fn arm_open_flags_convert_both_ways() {
        use constants::{O_CLOEXEC, O_DIRECT, O_DIRECTORY};
        let arm = Arch::Aarch64;
        assert_eq!(arm.canonical_open_flags(0o2040000), O_DIRECTORY | O_CLOEXEC);
        assert_eq!(arm.native_open_flags(O_DIRECT), 0o200000);
        for flags in (0..0x40).map(|bits| bits << 13) {
            assert_eq!(arm.native_open_flags(arm.canonical_open_flags(flags)), flags);
        }
    }
}
