//! Names for the values of flag and command arguments.

use super::constants::*;
use std::fmt;

struct Set {
    /// The bits that hold one of `choices`; the others are `flags`.
    choice_mask: i64,
    choices: &'static [(&'static str, i64)],
    /// A flag of several bits comes before the flags that it includes.
    flags: &'static [(&'static str, i64)],
}

macro_rules! sets {
    ($($set:ident $doc:literal $mask:literal [$($choice:ident)*] [$($flag:ident)*];)*) => {
        /// A set of names for one argument's values.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Symbols {
            $(#[doc = $doc] $set,)*
        }

        impl Symbols {
            /// Every set.
            pub const ALL: &[Symbols] = &[$(Symbols::$set),*];
        }

        static SETS: &[Set] = &[$(Set {
            choice_mask: $mask,
            choices: &[$((stringify!($choice), $choice)),*],
            flags: &[$((stringify!($flag), $flag)),*],
        }),*];
    };
}

sets! {
    Open "`open` flags" 3 [O_RDONLY O_WRONLY O_RDWR O_ACCMODE] [O_CREAT O_EXCL O_NOCTTY O_TRUNC
        O_APPEND O_NONBLOCK O_SYNC O_DSYNC FASYNC O_DIRECT O_LARGEFILE O_TMPFILE O_DIRECTORY
        O_NOFOLLOW O_NOATIME O_CLOEXEC O_PATH];
    Resolve "`openat2` resolve flags" 0 [] [RESOLVE_NO_XDEV RESOLVE_NO_MAGICLINKS
        RESOLVE_NO_SYMLINKS RESOLVE_BENEATH RESOLVE_IN_ROOT RESOLVE_CACHED];
    At "flags of the `*at` calls" 0 [] [AT_SYMLINK_NOFOLLOW AT_SYMLINK_FOLLOW AT_NO_AUTOMOUNT
        AT_EMPTY_PATH AT_STATX_FORCE_SYNC AT_STATX_DONT_SYNC];
    AccessAt "`faccessat2` flags" 0 [] [AT_SYMLINK_NOFOLLOW AT_EACCESS AT_EMPTY_PATH];
    UnlinkAt "`unlinkat` flags" 0 [] [AT_REMOVEDIR];
    Access "`access` modes" 0 [] [R_OK W_OK X_OK F_OK];
    FileMode "file types and special mode bits" 0xf000 [S_IFREG S_IFDIR S_IFLNK S_IFIFO S_IFSOCK
        S_IFCHR S_IFBLK] [S_ISUID S_ISGID S_ISVTX];
    StatxMask "`statx` masks" 0 [] [STATX_ALL STATX_BASIC_STATS STATX_TYPE STATX_MODE STATX_NLINK
        STATX_UID STATX_GID STATX_ATIME STATX_MTIME STATX_CTIME STATX_INO STATX_SIZE STATX_BLOCKS
        STATX_BTIME STATX_MNT_ID STATX_DIOALIGN];
    CloseRange "`close_range` flags" 0 [] [CLOSE_RANGE_UNSHARE CLOSE_RANGE_CLOEXEC];
    Fcntl "`fcntl` commands" -1 [F_DUPFD F_GETFD F_SETFD F_GETFL F_SETFL F_GETLK F_SETLK F_SETLKW
        F_SETOWN F_GETOWN F_SETSIG F_GETSIG F_GETLK64 F_SETLK64 F_SETLKW64 F_SETOWN_EX F_GETOWN_EX
        F_OFD_GETLK F_OFD_SETLK F_OFD_SETLKW F_SETLEASE F_GETLEASE F_NOTIFY F_DUPFD_CLOEXEC
        F_SETPIPE_SZ F_GETPIPE_SZ F_ADD_SEALS F_GET_SEALS F_GET_RW_HINT F_SET_RW_HINT
        F_GET_FILE_RW_HINT F_SET_FILE_RW_HINT] [];
    DescriptorFlags "`F_SETFD` flags" 0 [] [FD_CLOEXEC];
    LockType "record lock types" -1 [F_RDLCK F_WRLCK F_UNLCK] [];
    Flock "`flock` operations" 0 [] [LOCK_SH LOCK_EX LOCK_NB LOCK_UN];
    Ioctl "`ioctl` requests" -1 [TCGETS TIOCGWINSZ TIOCGPGRP FIONREAD FIONBIO FIONCLEX FIOCLEX
        FICLONE FICLONERANGE BLKDISCARD BLKSECDISCARD BLKZEROOUT] [];
    Whence "where a seek counts from" -1 [SEEK_SET SEEK_CUR SEEK_END SEEK_DATA SEEK_HOLE] [];
    ReadWrite "`preadv2` and `pwritev2` flags" 0 [] [RWF_HIPRI RWF_DSYNC RWF_SYNC RWF_NOWAIT
        RWF_APPEND RWF_NOAPPEND RWF_ATOMIC RWF_DONTCACHE RWF_NOSIGNAL];
    Splice "`splice` flags" 0 [] [SPLICE_F_MOVE SPLICE_F_NONBLOCK SPLICE_F_MORE SPLICE_F_GIFT];
    SyncRange "`sync_file_range` flags" 0 [] [SYNC_FILE_RANGE_WAIT_BEFORE SYNC_FILE_RANGE_WRITE
        SYNC_FILE_RANGE_WAIT_AFTER];
    Msync "`msync` flags" 0 [] [MS_ASYNC MS_INVALIDATE MS_SYNC];
    Fallocate "`fallocate` modes" 0 [] [FALLOC_FL_KEEP_SIZE FALLOC_FL_PUNCH_HOLE
        FALLOC_FL_COLLAPSE_RANGE FALLOC_FL_ZERO_RANGE FALLOC_FL_INSERT_RANGE
        FALLOC_FL_UNSHARE_RANGE FALLOC_FL_NO_HIDE_STALE FALLOC_FL_WRITE_ZEROES];
    Advice "`fadvise` advice" -1 [POSIX_FADV_NORMAL POSIX_FADV_RANDOM POSIX_FADV_SEQUENTIAL
        POSIX_FADV_WILLNEED POSIX_FADV_DONTNEED POSIX_FADV_NOREUSE] [];
    MapAdvice "`madvise` advice" -1 [MADV_NORMAL MADV_RANDOM MADV_SEQUENTIAL MADV_WILLNEED
        MADV_DONTNEED MADV_FREE MADV_REMOVE MADV_DONTFORK MADV_DOFORK MADV_HUGEPAGE MADV_NOHUGEPAGE
        MADV_DONTDUMP MADV_DODUMP MADV_COLD MADV_PAGEOUT MADV_POPULATE_READ MADV_POPULATE_WRITE] [];
    Attribute "`setxattr` flags" 0 [] [XATTR_CREATE XATTR_REPLACE];
    AttributeAt "flags of the `*xattrat` calls" 0 [] [AT_SYMLINK_NOFOLLOW AT_EMPTY_PATH XATTR_CREATE
        XATTR_REPLACE];
    OpenTree "`open_tree` flags" 0 [] [OPEN_TREE_CLONE OPEN_TREE_CLOEXEC AT_SYMLINK_NOFOLLOW
        AT_NO_AUTOMOUNT AT_EMPTY_PATH AT_RECURSIVE];
    Mlock "`mlock2` flags" 0 [] [MLOCK_ONFAULT];
    Seccomp "`seccomp` flags" 0 [] [SECCOMP_FILTER_FLAG_NEW_LISTENER];
    Rename "`renameat2` flags" 0 [] [RENAME_NOREPLACE RENAME_EXCHANGE RENAME_WHITEOUT];
    Protection "page protection" 0 [] [PROT_READ PROT_WRITE PROT_EXEC PROT_NONE];
    Map "`mmap` flags" 0xf [MAP_SHARED MAP_PRIVATE MAP_SHARED_VALIDATE] [MAP_FIXED MAP_ANONYMOUS
        MAP_32BIT MAP_GROWSDOWN MAP_DENYWRITE MAP_EXECUTABLE MAP_LOCKED MAP_NORESERVE MAP_POPULATE
        MAP_NONBLOCK MAP_STACK MAP_HUGETLB MAP_SYNC MAP_FIXED_NOREPLACE];
    Remap "`mremap` flags" 0 [] [MREMAP_MAYMOVE MREMAP_FIXED MREMAP_DONTUNMAP];
    Socket "socket types" 0xf [SOCK_STREAM SOCK_DGRAM SOCK_RAW SOCK_SEQPACKET] [SOCK_CLOEXEC
        SOCK_NONBLOCK];
    Memfd "`memfd_create` flags" 0 [] [MFD_CLOEXEC MFD_ALLOW_SEALING MFD_HUGETLB];
    Handle "flags of event, timer, signal and notification descriptors" 0 [] [O_CLOEXEC O_NONBLOCK
        EFD_SEMAPHORE];
    Clone "`clone` flags" 0xff [SIGCHLD] [CLONE_VM CLONE_FS CLONE_FILES CLONE_SIGHAND CLONE_PIDFD
        CLONE_PTRACE CLONE_VFORK CLONE_PARENT CLONE_THREAD CLONE_NEWNS CLONE_SYSVSEM CLONE_SETTLS
        CLONE_PARENT_SETTID CLONE_CHILD_CLEARTID CLONE_DETACHED CLONE_UNTRACED CLONE_CHILD_SETTID
        CLONE_NEWCGROUP CLONE_NEWUTS CLONE_NEWIPC CLONE_NEWUSER CLONE_NEWPID CLONE_NEWNET CLONE_IO
        CLONE_CLEAR_SIGHAND CLONE_INTO_CGROUP];
    Wait "`wait4` options" 0 [] [WNOHANG WSTOPPED WEXITED WCONTINUED WNOWAIT __WNOTHREAD __WALL
        __WCLONE];
    RingSetup "`io_uring_setup` flags" 0 [] [IORING_SETUP_IOPOLL IORING_SETUP_SQPOLL
        IORING_SETUP_SQ_AFF IORING_SETUP_CQSIZE IORING_SETUP_CLAMP IORING_SETUP_ATTACH_WQ
        IORING_SETUP_R_DISABLED IORING_SETUP_SUBMIT_ALL IORING_SETUP_COOP_TASKRUN
        IORING_SETUP_TASKRUN_FLAG IORING_SETUP_SQE128 IORING_SETUP_CQE32 IORING_SETUP_SINGLE_ISSUER
        IORING_SETUP_DEFER_TASKRUN];
    RingEnter "`io_uring_enter` flags" 0 [] [IORING_ENTER_GETEVENTS IORING_ENTER_SQ_WAKEUP
        IORING_ENTER_SQ_WAIT IORING_ENTER_EXT_ARG IORING_ENTER_REGISTERED_RING];
}

impl Symbols {
    /// Each name in the set, with its value.
    pub fn names(self) -> impl Iterator<Item = (&'static str, i64)> {
        let set = &SETS[self as usize];
        set.choices.iter().chain(set.flags).copied()
    }

    /// Shows `value` as C would spell it, with unnamed bits in hexadecimal.
    pub fn show(self, value: i64) -> impl fmt::Display {
        let set = &SETS[self as usize];
        fmt::from_fn(move |f| {
            let mut rest = value;
            let mut bar = "";
            let choice = value & set.choice_mask;
            if let Some((name, _)) = set.choices.iter().find(|(_, v)| *v == choice) {
                f.write_str(name)?;
                rest &= !set.choice_mask;
                bar = "|";
            }
            for &(name, bits) in set.flags {
                if (bits != 0 && rest & bits == bits) || (bits == 0 && value == 0) {
                    write!(f, "{bar}{name}")?;
                    rest &= !bits;
                    bar = "|";
                }
            }
            match rest {
                0 if bar.is_empty() => f.write_str("0"),
                0 => Ok(()),
                _ => write!(f, "{bar}{rest:#x}"),
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_show_by_name_and_the_rest_in_hexadecimal() {
        let show = |set: Symbols, value| set.show(value).to_string();
        assert_eq!(show(Symbols::Open, 0), "O_RDONLY");
        assert_eq!(show(Symbols::Open, O_RDWR | O_SYNC), "O_RDWR|O_SYNC");
        assert_eq!(show(Symbols::Open, O_DSYNC | 1 << 30), "O_RDONLY|O_DSYNC|0x40000000");
        assert_eq!(show(Symbols::Access, 0), "F_OK");
        assert_eq!(show(Symbols::Rename, 0), "0");
        assert_eq!(show(Symbols::At, 0), "0");
        assert_eq!(show(Symbols::Fcntl, 999), "0x3e7");
    }
}
