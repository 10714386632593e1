//! The rows of the system call table.

use super::Arg::{self, *};
use super::{Action, Row};
use crate::{Field as F, Symbols as S, Text as T};

/// The architecture has no such call.
pub(super) const NO: u16 = u16::MAX;

const ACCESS: Arg = Named(F::Mode, S::Access);
const ADDRESS: Arg = Address(F::Address);
const ADVICE: Arg = Named(F::Command, S::Advice);
const AT: Arg = Named(F::Flags, S::At);
const ATTRIBUTE: Arg = TextIn(T::Attribute);
const ATTRIBUTE_AT: Arg = Named(F::Flags, S::AttributeAt);
const COUNT: Arg = Size(F::Count);
const FD: Arg = Descriptor(F::Fd);
const FD2: Arg = Descriptor(F::Fd2);
const HANDLE: Arg = Named(F::Flags, S::Handle);
const LENGTH: Arg = Wide(F::Count);
const OFFSET: Arg = Wide(F::Offset);
const OFLAGS: Arg = Named(F::Flags, S::Open);
const PATH: Arg = TextIn(T::Path);
const PATH2: Arg = TextIn(T::Path2);
const PROTECTION: Arg = Named(F::Mode, S::Protection);
const SOCKET: Arg = Named(F::Flags, S::Socket);
const SPLICE: Arg = Named(F::Flags, S::Splice);
const VECTORS: Arg = Int(F::Vectors);
const WAIT: Arg = Named(F::Flags, S::Wait);
const WHENCE: Arg = Named(F::Command, S::Whence);
const XATTR: Arg = Named(F::Flags, S::Attribute);

macro_rules! table {
    ($($sys:ident $name:literal $numbers:tt $action:ident ($($arg:expr),*);)*) => {
        /// A system call. Tapes store its name, so rows can be added anywhere.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum Sys {
            $(#[doc = concat!("`", $name, "`")] $sys,)*
        }

        impl Sys {
            /// Every call, in the table's order: `ALL[sys as usize] == sys`.
            pub const ALL: &[Sys] = &[$(Sys::$sys),*];
        }

        pub(super) static ROWS: &[Row] = &[$(Row {
            name: $name,
            numbers: $numbers,
            action: Action::$action,
            args: &[$($arg),*],
        }),*];
    };
}

// The numbers are for x86-64, i386 and aarch64. No kernel has the calls named `ioctl_…`: they are
// the resolver's names for the requests of `ioctl` that change the data of a file or a device.
table! {
    Open "open" [2, 5, NO] Open (PATH, OFLAGS, Octal);
    Creat "creat" [85, 8, NO] Open (PATH, Octal);
    Openat "openat" [257, 295, 56] Open (FD, PATH, OFLAGS, Octal);
    Openat2 "openat2" [437, 437, 437] Open (FD, PATH, OpenHow);
    OpenByHandleAt "open_by_handle_at" [304, 342, 265] Open (FD, FileHandle, OFLAGS);
    OpenTree "open_tree" [428, 428, 428] Open (FD, PATH, Named(F::Mode, S::OpenTree));
    OpenTreeAttr "open_tree_attr" [467, 467, 467] Open (FD, PATH, Named(F::Mode, S::OpenTree));
    PidfdGetfd "pidfd_getfd" [438, 438, 438] Open (FD, Int(F::Value));
    Close "close" [3, 6, 57] Close (FD);
    CloseRange "close_range" [436, 436, 436] CloseRange (FD, Unsigned(F::Value), Named(F::Flags, S::CloseRange));
    Dup "dup" [32, 41, 23] Dup (FD);
    Dup2 "dup2" [33, 63, NO] Dup (FD, FD2);
    Dup3 "dup3" [292, 330, 24] Dup (FD, FD2, OFLAGS);
    Fcntl "fcntl" [72, 55, 25] Fcntl (FD, Named(F::Command, S::Fcntl), FcntlArgument);
    Fcntl64 "fcntl64" [NO, 221, NO] Fcntl (FD, Named(F::Command, S::Fcntl), FcntlArgument);
    Ioctl "ioctl" [16, 54, 29] Ioctl (FD, Named(F::Command, S::Ioctl), IoctlArgument);
    Lseek "lseek" [8, 19, 62] Seek (FD, Long(F::Offset), WHENCE);
    Llseek "_llseek" [NO, 140, NO] Seek (FD, HighLow(F::Offset), PositionOut, WHENCE);
    Read "read" [0, 3, 63] Read (FD, Skip, COUNT);
    Pread64 "pread64" [17, 180, 67] Read (FD, Skip, COUNT, OFFSET);
    Readv "readv" [19, 145, 65] Read (FD, Iovec, VECTORS);
    Preadv "preadv" [295, 333, 69] Read (FD, Iovec, VECTORS, LowHigh(F::Offset));
    Preadv2 "preadv2" [327, 378, 286] Read (FD, Iovec, VECTORS, LowHigh(F::Offset), Named(F::Flags, S::ReadWrite));
    Write "write" [1, 4, 64] Write (FD, Skip, COUNT);
    Pwrite64 "pwrite64" [18, 181, 68] Write (FD, Skip, COUNT, OFFSET);
    Writev "writev" [20, 146, 66] Write (FD, Iovec, VECTORS);
    Pwritev "pwritev" [296, 334, 70] Write (FD, Iovec, VECTORS, LowHigh(F::Offset));
    Pwritev2 "pwritev2" [328, 379, 287] Write (FD, Iovec, VECTORS, LowHigh(F::Offset), Named(F::Flags, S::ReadWrite));
    Sendfile "sendfile" [40, 187, 71] Copy (FD2, FD, LongPointer(F::Offset), COUNT);
    Sendfile64 "sendfile64" [NO, 239, NO] Copy (FD2, FD, WidePointer(F::Offset), COUNT);
    Splice "splice" [275, 313, 76] Copy (FD, WidePointer(F::Offset), FD2, WidePointer(F::Offset2), COUNT, SPLICE);
    Tee "tee" [276, 315, 77] Copy (FD, FD2, COUNT, SPLICE);
    CopyFileRange "copy_file_range" [326, 377, 285] Copy (FD, WidePointer(F::Offset), FD2, WidePointer(F::Offset2), COUNT, Unsigned(F::Flags));
    IoctlClone "ioctl_clone" [NO, NO, NO] Copy (FD, OFFSET, FD2, Wide(F::Offset2), COUNT);
    Vmsplice "vmsplice" [278, 316, 75] Vmsplice (FD, Iovec, VECTORS, SPLICE);
    Fsync "fsync" [74, 118, 82] Sync (FD);
    Fdatasync "fdatasync" [75, 148, 83] Sync (FD);
    Syncfs "syncfs" [306, 344, 267] Sync (FD);
    Sync "sync" [162, 36, 81] Sync ();
    SyncFileRange "sync_file_range" [277, 314, 84] Sync (FD, OFFSET, LENGTH, Named(F::Flags, S::SyncRange));
    SyncFileRange2 "sync_file_range2" [NO, NO, NO] Sync (FD, Named(F::Flags, S::SyncRange), OFFSET, LENGTH);
    Msync "msync" [26, 144, 227] Sync (ADDRESS, COUNT, Named(F::Flags, S::Msync));
    Truncate "truncate" [76, 92, 45] Truncate (PATH, Long(F::Count));
    Truncate64 "truncate64" [NO, 193, NO] Truncate (PATH, LENGTH);
    Ftruncate "ftruncate" [77, 93, 46] Truncate (FD, Long(F::Count));
    Ftruncate64 "ftruncate64" [NO, 194, NO] Truncate (FD, LENGTH);
    Fallocate "fallocate" [285, 324, 47] Fallocate (FD, Named(F::Flags, S::Fallocate), OFFSET, LENGTH);
    IoctlDiscard "ioctl_discard" [NO, NO, NO] Fallocate (FD, Named(F::Command, S::Ioctl), OFFSET, LENGTH);
    IoctlZeroout "ioctl_zeroout" [NO, NO, NO] Fallocate (FD, Named(F::Command, S::Ioctl), OFFSET, LENGTH);
    Fadvise64 "fadvise64" [221, 250, 223] Advise (FD, OFFSET, COUNT, ADVICE);
    Fadvise64Wide "fadvise64_64" [NO, 272, NO] Advise (FD, OFFSET, LENGTH, ADVICE);
    Readahead "readahead" [187, 225, 213] Advise (FD, OFFSET, COUNT);
    Stat "stat" [4, 106, NO] Stat (PATH, StatOut);
    Lstat "lstat" [6, 107, NO] Stat (PATH, StatOut);
    Fstat "fstat" [5, 108, 80] Stat (FD, StatOut);
    Stat64 "stat64" [NO, 195, NO] Stat (PATH, StatOut);
    Lstat64 "lstat64" [NO, 196, NO] Stat (PATH, StatOut);
    Fstat64 "fstat64" [NO, 197, NO] Stat (FD, StatOut);
    Newfstatat "newfstatat" [262, NO, 79] Stat (FD, PATH, StatOut, AT);
    Fstatat64 "fstatat64" [NO, 300, NO] Stat (FD, PATH, StatOut, AT);
    Statx "statx" [332, 383, 291] Stat (FD, PATH, AT, Named(F::Mode, S::StatxMask), StatxOut);
    NameToHandleAt "name_to_handle_at" [303, 341, 264] Stat (FD, PATH, FileHandleOut, Skip, Named(F::Mode, S::At));
    FileGetattr "file_getattr" [468, 468, 468] Stat (FD, PATH, Skip, Skip, AT);
    Cachestat "cachestat" [451, 451, 451] Stat (FD, RangePointer);
    Statfs "statfs" [137, 99, 43] Statfs (PATH);
    Fstatfs "fstatfs" [138, 100, 44] Statfs (FD);
    Statfs64 "statfs64" [NO, 268, NO] Statfs (PATH);
    Fstatfs64 "fstatfs64" [NO, 269, NO] Statfs (FD);
    Access "access" [21, 33, NO] Access (PATH, ACCESS);
    Faccessat "faccessat" [269, 307, 48] Access (FD, PATH, ACCESS);
    Faccessat2 "faccessat2" [439, 439, 439] Access (FD, PATH, ACCESS, Named(F::Flags, S::AccessAt));
    Readlink "readlink" [89, 85, NO] Readlink (PATH, TextOut(T::Target), COUNT);
    Readlinkat "readlinkat" [267, 305, 78] Readlink (FD, PATH, TextOut(T::Target), COUNT);
    Getdents "getdents" [78, 141, NO] ReadDir (FD, Listing, COUNT);
    Getdents64 "getdents64" [217, 220, 61] ReadDir (FD, Listing, COUNT);
    Getxattr "getxattr" [191, 229, 8] GetAttribute (PATH, ATTRIBUTE, Skip, COUNT);
    Lgetxattr "lgetxattr" [192, 230, 9] GetAttribute (PATH, ATTRIBUTE, Skip, COUNT);
    Fgetxattr "fgetxattr" [193, 231, 10] GetAttribute (FD, ATTRIBUTE, Skip, COUNT);
    Getxattrat "getxattrat" [464, 464, 464] GetAttribute (FD, PATH, ATTRIBUTE_AT, ATTRIBUTE, XattrArguments);
    Listxattr "listxattr" [194, 232, 11] ListAttributes (PATH, Skip, COUNT);
    Llistxattr "llistxattr" [195, 233, 12] ListAttributes (PATH, Skip, COUNT);
    Flistxattr "flistxattr" [196, 234, 13] ListAttributes (FD, Skip, COUNT);
    Listxattrat "listxattrat" [465, 465, 465] ListAttributes (FD, PATH, ATTRIBUTE_AT, Skip, COUNT);
    Setxattr "setxattr" [188, 226, 5] SetAttribute (PATH, ATTRIBUTE, Skip, COUNT, XATTR);
    Lsetxattr "lsetxattr" [189, 227, 6] SetAttribute (PATH, ATTRIBUTE, Skip, COUNT, XATTR);
    Fsetxattr "fsetxattr" [190, 228, 7] SetAttribute (FD, ATTRIBUTE, Skip, COUNT, XATTR);
    Setxattrat "setxattrat" [463, 463, 463] SetAttribute (FD, PATH, ATTRIBUTE_AT, ATTRIBUTE, XattrArguments);
    Removexattr "removexattr" [197, 235, 14] RemoveAttribute (PATH, ATTRIBUTE);
    Lremovexattr "lremovexattr" [198, 236, 15] RemoveAttribute (PATH, ATTRIBUTE);
    Fremovexattr "fremovexattr" [199, 237, 16] RemoveAttribute (FD, ATTRIBUTE);
    Removexattrat "removexattrat" [466, 466, 466] RemoveAttribute (FD, PATH, ATTRIBUTE_AT, ATTRIBUTE);
    Chmod "chmod" [90, 15, NO] Chmod (PATH, Octal);
    Fchmod "fchmod" [91, 94, 52] Chmod (FD, Octal);
    Fchmodat "fchmodat" [268, 306, 53] Chmod (FD, PATH, Octal);
    Fchmodat2 "fchmodat2" [452, 452, 452] Chmod (FD, PATH, Octal, AT);
    Chown "chown" [92, 182, NO] Chown (PATH);
    Lchown "lchown" [94, 16, NO] Chown (PATH);
    Fchown "fchown" [93, 95, 55] Chown (FD);
    Chown32 "chown32" [NO, 212, NO] Chown (PATH);
    Lchown32 "lchown32" [NO, 198, NO] Chown (PATH);
    Fchown32 "fchown32" [NO, 207, NO] Chown (FD);
    Fchownat "fchownat" [260, 298, 54] Chown (FD, PATH, Skip, Skip, AT);
    Utime "utime" [132, 30, NO] Utimes (PATH);
    Utimes "utimes" [235, 271, NO] Utimes (PATH);
    Futimesat "futimesat" [261, 299, NO] Utimes (FD, PATH);
    Utimensat "utimensat" [280, 320, 88] Utimes (FD, PATH, Skip, AT);
    UtimensatTime64 "utimensat_time64" [NO, 412, NO] Utimes (FD, PATH, Skip, AT);
    FileSetattr "file_setattr" [469, 469, 469] Utimes (FD, PATH, Skip, Skip, AT);
    Mkdir "mkdir" [83, 39, NO] Mkdir (PATH, Octal);
    Mkdirat "mkdirat" [258, 296, 34] Mkdir (FD, PATH, Octal);
    Mknod "mknod" [133, 14, NO] Mknod (PATH, Octal);
    Mknodat "mknodat" [259, 297, 33] Mknod (FD, PATH, Octal);
    Rmdir "rmdir" [84, 40, NO] Remove (PATH);
    Unlink "unlink" [87, 10, NO] Remove (PATH);
    Unlinkat "unlinkat" [263, 301, 35] Remove (FD, PATH, Named(F::Flags, S::UnlinkAt));
    Link "link" [86, 9, NO] Link (PATH, PATH2);
    Linkat "linkat" [265, 303, 37] Link (FD, PATH, FD2, PATH2, AT);
    Symlink "symlink" [88, 83, NO] Symlink (TextIn(T::Target), PATH);
    Symlinkat "symlinkat" [266, 304, 36] Symlink (TextIn(T::Target), FD, PATH);
    Rename "rename" [82, 38, NO] Rename (PATH, PATH2);
    Renameat "renameat" [264, 302, 38] Rename (FD, PATH, FD2, PATH2);
    Renameat2 "renameat2" [316, 353, 276] Rename (FD, PATH, FD2, PATH2, Named(F::Flags, S::Rename));
    Flock "flock" [73, 143, 32] Flock (FD, Named(F::Command, S::Flock));
    Chdir "chdir" [80, 12, 49] Chdir (PATH);
    Fchdir "fchdir" [81, 133, 50] Chdir (FD);
    Chroot "chroot" [161, 61, 51] Chroot (PATH);
    Fchroot "fchroot" [472, 472, 472] Chroot (FD);
    Getcwd "getcwd" [79, 183, 17] Getcwd (TextOut(T::Target), COUNT);
    Umask "umask" [95, 60, 166] Umask (Octal);
    Mmap "mmap" [9, NO, 222] Map (ADDRESS, COUNT, PROTECTION, Named(F::Flags, S::Map), FD, Long(F::Offset));
    Mmap2 "mmap2" [NO, 192, NO] Map (ADDRESS, COUNT, PROTECTION, Named(F::Flags, S::Map), FD, Pages(F::Offset));
    Munmap "munmap" [11, 91, 215] Unmap (ADDRESS, COUNT);
    Mremap "mremap" [25, 163, 216] Remap (ADDRESS, Size(F::Value), COUNT, Named(F::Flags, S::Remap));
    Madvise "madvise" [28, 219, 233] AdviseMap (ADDRESS, COUNT, Named(F::Command, S::MapAdvice));
    Mlock "mlock" [149, 150, 228] AdviseMap (ADDRESS, COUNT);
    Mlock2 "mlock2" [325, 376, 284] AdviseMap (ADDRESS, COUNT, Named(F::Mode, S::Mlock));
    Mlockall "mlockall" [151, 152, 230] AdviseMap ();
    Pipe "pipe" [22, 42, NO] Pipe (FdPairOut);
    Pipe2 "pipe2" [293, 331, 59] Pipe (FdPairOut, OFLAGS);
    Socket "socket" [41, 359, 198] Socket (Skip, SOCKET);
    Socketpair "socketpair" [53, 360, 199] Socket (Skip, SOCKET, Skip, FdPairOut);
    Accept "accept" [43, NO, 202] Socket (FD);
    Accept4 "accept4" [288, 364, 242] Socket (FD, Skip, Skip, SOCKET);
    Socketcall "socketcall" [NO, 102, NO] Socketcall (Int(F::Command));
    Bind "bind" [49, 361, 200] Bind (FD, SocketAddress);
    Connect "connect" [42, 362, 203] Connect (FD, SocketAddress);
    Recvfrom "recvfrom" [45, 371, 207] Read (FD, Skip, COUNT);
    Recv "recv" [NO, NO, NO] Read (FD, Skip, COUNT);
    Recvmsg "recvmsg" [47, 372, 212] Read (FD);
    Sendto "sendto" [44, 369, 206] Write (FD, Skip, COUNT);
    Send "send" [NO, NO, NO] Write (FD, Skip, COUNT);
    Sendmsg "sendmsg" [46, 370, 211] Write (FD);
    Recvmmsg "recvmmsg" [299, 337, 243] Socketcall (FD, Skip, Unsigned(F::Vectors));
    RecvmmsgTime64 "recvmmsg_time64" [NO, 417, NO] Socketcall (FD, Skip, Unsigned(F::Vectors));
    Sendmmsg "sendmmsg" [307, 345, 269] Socketcall (FD, Skip, Unsigned(F::Vectors));
    MemfdCreate "memfd_create" [319, 356, 279] AnonymousFd (Skip, Named(F::Flags, S::Memfd));
    Eventfd "eventfd" [284, 323, NO] AnonymousFd ();
    Eventfd2 "eventfd2" [290, 328, 19] AnonymousFd (Skip, HANDLE);
    EpollCreate "epoll_create" [213, 254, NO] AnonymousFd ();
    EpollCreate1 "epoll_create1" [291, 329, 20] AnonymousFd (HANDLE);
    Signalfd "signalfd" [282, 321, NO] AnonymousFd ();
    Signalfd4 "signalfd4" [289, 327, 74] AnonymousFd (Skip, Skip, Skip, HANDLE);
    TimerfdCreate "timerfd_create" [283, 322, 85] AnonymousFd (Skip, HANDLE);
    InotifyInit "inotify_init" [253, 291, NO] AnonymousFd ();
    InotifyInit1 "inotify_init1" [294, 332, 26] AnonymousFd (HANDLE);
    PidfdOpen "pidfd_open" [434, 434, 434] AnonymousFd ();
    MemfdSecret "memfd_secret" [447, 447, 447] AnonymousFd (HANDLE);
    Userfaultfd "userfaultfd" [323, 374, 282] AnonymousFd (HANDLE);
    FanotifyInit "fanotify_init" [300, 338, 262] AnonymousFd ();
    PerfEventOpen "perf_event_open" [298, 336, 241] AnonymousFd ();
    MqOpen "mq_open" [240, 277, 180] AnonymousFd ();
    Fsopen "fsopen" [430, 430, 430] AnonymousFd ();
    Fsmount "fsmount" [432, 432, 432] AnonymousFd ();
    Fspick "fspick" [433, 433, 433] AnonymousFd ();
    Bpf "bpf" [321, 357, 280] AnonymousFd (Unsigned(F::Command));
    Seccomp "seccomp" [317, 354, 277] AnonymousFd (Skip, Named(F::Flags, S::Seccomp));
    LandlockCreateRuleset "landlock_create_ruleset" [444, 444, 444] AnonymousFd (Skip, COUNT);
    Clone "clone" [56, 120, 220] Clone (Named(F::Flags, S::Clone));
    Clone3 "clone3" [435, 435, 435] Clone (CloneArguments);
    Fork "fork" [57, 2, NO] Clone ();
    Vfork "vfork" [58, 190, NO] Clone ();
    Unshare "unshare" [272, 310, 97] Unshare (Named(F::Flags, S::Clone));
    Execve "execve" [59, 11, 221] Exec (PATH);
    Execveat "execveat" [322, 358, 281] Exec (FD, PATH, Skip, Skip, AT);
    Exit "exit" [60, 1, 93] Exit (Int(F::Value));
    ExitGroup "exit_group" [231, 252, 94] Exit (Int(F::Value));
    Wait4 "wait4" [61, 114, 260] Wait (Int(F::Value), Skip, WAIT);
    Waitpid "waitpid" [NO, 7, NO] Wait (Int(F::Value), Skip, WAIT);
    Waitid "waitid" [247, 284, 95] Wait (Skip, Int(F::Value), Skip, WAIT);
    IoSetup "io_setup" [206, 245, 0] AsyncSetup (Unsigned(F::Count), RingOut);
    IoDestroy "io_destroy" [207, 246, 1] AsyncControl (Address(F::Ring));
    IoCancel "io_cancel" [210, 249, 3] Other (Address(F::Ring));
    IoSubmit "io_submit" [209, 248, 2] AsyncEnter (Address(F::Ring), Long(F::Count), Iocbs);
    IoGetevents "io_getevents" [208, 247, 4] AsyncEnter (Address(F::Ring), Long(F::Value), Long(F::Count), IoEventsOut);
    IoPgetevents "io_pgetevents" [333, 385, 292] AsyncEnter (Address(F::Ring), Long(F::Value), Long(F::Count), IoEventsOut);
    IoPgeteventsTime64 "io_pgetevents_time64" [NO, 416, NO] AsyncEnter (Address(F::Ring), Long(F::Value), Long(F::Count), IoEventsOut);
    IoUringSetup "io_uring_setup" [425, 425, 425] AsyncSetup (Unsigned(F::Count), RingParameters);
    IoUringEnter "io_uring_enter" [426, 426, 426] AsyncEnter (FD, Unsigned(F::Count), Unsigned(F::Value), Named(F::Flags, S::RingEnter));
    IoUringRegister "io_uring_register" [427, 427, 427] AsyncControl (FD, Unsigned(F::Command), Skip, Unsigned(F::Count));
    Mount "mount" [165, 21, 40] Other ();
    Umount2 "umount2" [166, 52, 39] Other ();
    Fsconfig "fsconfig" [431, 431, 431] Other ();
    MoveMount "move_mount" [429, 429, 429] Other ();
    PivotRoot "pivot_root" [155, 217, 41] Other ();
    Quotactl "quotactl" [179, 131, 60] Other ();
    QuotactlFd "quotactl_fd" [443, 443, 443] Other (FD);
    Swapon "swapon" [167, 87, 224] Other ();
    Swapoff "swapoff" [168, 115, 225] Other ();
    Acct "acct" [163, 51, 89] Other ();
    FinitModule "finit_module" [313, 350, 273] Other (FD);
    KexecFileLoad "kexec_file_load" [320, NO, 294] Other (FD);
    ProcessMadvise "process_madvise" [440, 440, 440] Other (FD);
    RemapFilePages "remap_file_pages" [216, 257, 234] Other ();
    Poll "poll" [7, 168, NO] Sleep ();
    Ppoll "ppoll" [271, 309, 73] Sleep ();
    Select "select" [23, NO, NO] Sleep ();
    Newselect "_newselect" [NO, 142, NO] Sleep ();
    Pselect6 "pselect6" [270, 308, 72] Sleep ();
    EpollWait "epoll_wait" [232, 256, NO] Sleep ();
    EpollPwait "epoll_pwait" [281, 319, 22] Sleep ();
    EpollPwait2 "epoll_pwait2" [441, 441, 441] Sleep ();
    Nanosleep "nanosleep" [35, 162, 101] Sleep ();
    ClockNanosleep "clock_nanosleep" [230, 267, 115] Sleep ();
    Futex "futex" [202, 240, 98] Sleep ();
    FutexWait "futex_wait" [455, 455, 455] Sleep ();
    FutexWaitv "futex_waitv" [449, 449, 449] Sleep ();
    Pause "pause" [34, 29, NO] Sleep ();
    RtSigsuspend "rt_sigsuspend" [130, 179, 133] Sleep ();
    RtSigtimedwait "rt_sigtimedwait" [128, 177, 137] Sleep ();
    ClockNanosleepTime64 "clock_nanosleep_time64" [NO, 407, NO] Sleep ();
    Pselect6Time64 "pselect6_time64" [NO, 413, NO] Sleep ();
    PpollTime64 "ppoll_time64" [NO, 414, NO] Sleep ();
    RtSigtimedwaitTime64 "rt_sigtimedwait_time64" [NO, 421, NO] Sleep ();
    FutexTime64 "futex_time64" [NO, 422, NO] Sleep ();
    Other "other" [NO, NO, NO] Other ();
}
