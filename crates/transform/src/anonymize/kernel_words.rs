//! The kernel's own words: all that anonymising leaves of a trace's text.
//!
//! Users choose many names under `/proc`, `/sys` and `/dev` too: volume groups, network
//! interfaces, ZFS pools, control groups. So a name stays only if it is listed here.

/// Names in `/proc`, `/sys` and `/dev`.
const FILES: &str = "\
    proc self thread-self task fd fdinfo root cwd exe maps smaps smaps_rollup map_files mem auxv \
    cmdline comm environ io limits mountinfo mounts mountstats ns oom_score_adj pagemap sched \
    schedstat stat statm status cpuinfo diskstats filesystems loadavg meminfo partitions pressure \
    swaps uptime version vmstat kernel osrelease pid_max random uuid boot_id vm overcommit_memory \
    max_map_count drop_caches fs file-max aio-max-nr aio-nr net core somaxconn \
    sys block class devices virtual system cpu online possible present node mm \
    transparent_hugepage enabled queue scheduler rotational nr_requests read_ahead_kb \
    logical_block_size physical_block_size max_sectors_kb write_cache size cgroup bpf selinux \
    cgroup.controllers cgroup.procs cpu.max cpu.stat io.max io.stat memory.current memory.max \
    memory.stat dev null zero full urandom tty console ptmx pts stdin stdout stderr shm hugepages \
    mqueue mapper control disk by-id by-label by-path by-uuid md zvol char fuse kvm kmsg \
    loop-control";

/// Drivers that number their devices, as in `loop3` and `nvme0n1p2`.
const NUMBERED_DEVICES: &str =
    "nvme loop dm- md nbd mmcblk ram zram pmem rbd drbd nullb sr bcache ublkb zd tty ttyS";
/// Drivers that give their disks letters, as in `sdb1`.
const LETTERED_DEVICES: &str = "sd vd xvd hd dasd";

const FILE_SYSTEMS: &str = "\
    9p autofs bcachefs binfmt_misc bpf btrfs ceph cgroup cgroup2 cifs configfs debugfs devpts \
    devtmpfs efivarfs erofs exfat ext2 ext3 ext4 f2fs fuse fuseblk fusectl gfs2 hugetlbfs iso9660 \
    jfs lustre mqueue nfs nfs4 nfsd nsfs ntfs3 ocfs2 overlay proc pstore ramfs rootfs securityfs \
    selinuxfs smb3 squashfs sysfs tmpfs tracefs udf vfat virtiofs xfs zfs";

/// What follows `anon_inode:` in a descriptor's name.
const ANONYMOUS_INODES: &str = "\
    [aio] [eventfd] [eventpoll] [fanotify] [io_uring] [perf_event] [pidfd] [signalfd] [timerfd] \
    [userfaultfd] bpf-map bpf-prog inotify";

const ARCHITECTURES: &str = "x86_64 i386 i686 aarch64 armv7l armv8l ppc64le riscv64 s390x";

const ATTRIBUTES: &str = "\
    system.posix_acl_access system.posix_acl_default system.nfs4_acl security.capability \
    security.selinux security.SMACK64 security.ima security.evm";

/// How the names of the kernel's journal and writeback threads start. A device's name can follow.
const THREADS: &str = "jbd2/ kjournald btrfs-transacti f2fs_ckpt xfsaild/ kworker/ kswapd";

/// Common system calls that do no I/O, and that iotape therefore knows only by name.
const OTHER_CALLS: &str = "\
    arch_prctl brk clock_gettime epoll_ctl epoll_pwait epoll_wait futex getegid geteuid getgid \
    getpid getppid getrandom gettid getuid kill poll ppoll prctl prlimit64 pselect6 rseq \
    rt_sigaction rt_sigprocmask rt_sigreturn sched_yield select set_robust_list set_tid_address \
    sigaltstack tgkill uname";

fn words(list: &'static str) -> impl Iterator<Item = &'static [u8]> {
    list.split(' ').map(str::as_bytes)
}

fn has(list: &'static str, word: &[u8]) -> bool {
    words(list).any(|known| known == word)
}

/// Whether the kernel gives this name to something in `/proc`, `/sys` or `/dev`.
pub fn is_file(name: &[u8]) -> bool {
    let after = |drivers| words(drivers).filter_map(|driver| name.strip_prefix(driver));
    let is_number = |rest: &[u8]| {
        rest.len() <= 10
            && rest.first().is_some_and(u8::is_ascii_digit)
            && rest.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'n' | b'p' | b'c'))
    };
    let is_disk = |rest: &[u8]| {
        let letters = rest.iter().take_while(|byte| byte.is_ascii_lowercase()).count();
        matches!(letters, 1 | 2)
            && rest.len() <= 4
            && rest[letters..].iter().all(u8::is_ascii_digit)
    };
    has(FILES, name)
        || after(NUMBERED_DEVICES).any(is_number)
        || after(LETTERED_DEVICES).any(is_disk)
}

/// A file system's type without its subtype, which for FUSE is a program's name.
pub fn file_system(kind: &[u8]) -> Option<&'static [u8]> {
    let main = kind.split(|&byte| byte == b'.').next()?;
    words(FILE_SYSTEMS).find(|known| *known == main)
}

/// The part of a thread's name that says which of the kernel's threads it is.
pub fn thread_prefix(name: &[u8]) -> Option<&'static [u8]> {
    words(THREADS).find(|prefix| name.starts_with(prefix))
}

pub fn is_anonymous_inode(name: &[u8]) -> bool {
    has(ANONYMOUS_INODES, name)
}

pub fn is_architecture(name: &[u8]) -> bool {
    has(ARCHITECTURES, name)
}

pub fn is_attribute(name: &[u8]) -> bool {
    has(ATTRIBUTES, name)
}

pub fn is_call(name: &[u8]) -> bool {
    let is_opcode = |number: &[u8]| number.len() <= 3 && number.iter().all(u8::is_ascii_digit);
    has(OTHER_CALLS, name) || name.strip_prefix(b"io_uring_op_").is_some_and(is_opcode)
}
