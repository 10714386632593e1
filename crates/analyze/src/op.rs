//! Operations as `latency`, `compare` and rules name them: the forms of one call are one op.

use iotape_model::{Action, BlockOp, Call, Sys};

macro_rules! ops {
    ($($(#[$doc:meta])* $op:ident $name:literal,)*) => {
        /// A kind of call or block request.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum Op {
            $(#[doc = concat!("`", $name, "`")] $op,)*
        }

        impl Op {
            /// Every op.
            pub const ALL: &[Op] = &[$(Op::$op),*];

            /// Its name in output and in rules.
            pub fn name(self) -> &'static str {
                match self {
                    $(Op::$op => $name,)*
                }
            }
        }
    };
}

// Those from `Open` on are what rules call `metadata`.
ops! {
    Read "read", Write "write", Fsync "fsync", Fdatasync "fdatasync", Sync "sync", Flush "flush",
    Discard "discard", Fault "fault", Lock "lock", Seek "seek", Advise "advise", Mmap "mmap",
    Fcntl "fcntl", Ioctl "ioctl", Open "open", Close "close", Stat "stat", Access "access",
    Readlink "readlink", Readdir "readdir", Xattr "xattr", Setattr "setattr", Truncate "truncate",
    Fallocate "fallocate", Mkdir "mkdir", Mknod "mknod", Link "link", Rename "rename",
    Unlink "unlink",
}

impl Op {
    /// The op of a call that moves no data, or of one that only reads or only writes.
    #[inline]
    pub fn of_call(call: &Call) -> Option<Op> {
        match Op::of_sys(call.sys)? {
            Op::Fcntl if call.is_record_lock() => Some(Op::Lock),
            op => Some(op),
        }
    }

    #[inline]
    fn of_sys(sys: Sys) -> Option<Op> {
        use Action as A;
        Some(match sys.action() {
            A::Read => Op::Read,
            A::Write => Op::Write,
            A::Sync if sys == Sys::Fsync => Op::Fsync,
            A::Sync if sys == Sys::Fdatasync => Op::Fdatasync,
            A::Sync => Op::Sync,
            A::Flock => Op::Lock,
            A::Seek => Op::Seek,
            A::Advise => Op::Advise,
            A::Map => Op::Mmap,
            A::Fcntl => Op::Fcntl,
            A::Ioctl => Op::Ioctl,
            A::Open => Op::Open,
            A::Close => Op::Close,
            A::Stat | A::Statfs => Op::Stat,
            A::Access | A::Chdir => Op::Access,
            A::Readlink => Op::Readlink,
            A::ReadDir => Op::Readdir,
            A::GetAttribute | A::ListAttributes | A::SetAttribute | A::RemoveAttribute => Op::Xattr,
            A::Chmod | A::Chown | A::Utimes => Op::Setattr,
            A::Truncate => Op::Truncate,
            A::Fallocate => Op::Fallocate,
            A::Mkdir => Op::Mkdir,
            A::Mknod => Op::Mknod,
            A::Link | A::Symlink => Op::Link,
            A::Rename => Op::Rename,
            A::Remove => Op::Unlink,
            _ => return None,
        })
    }

    pub(crate) fn of_request(op: BlockOp) -> Option<Op> {
        match op {
            BlockOp::Read => Some(Op::Read),
            BlockOp::Write | BlockOp::WriteZeroes => Some(Op::Write),
            BlockOp::Flush => Some(Op::Flush),
            BlockOp::Discard => Some(Op::Discard),
            BlockOp::Other => None,
        }
    }

    /// Whether it is any kind of sync call.
    pub fn is_sync(self) -> bool {
        matches!(self, Op::Fsync | Op::Fdatasync | Op::Sync)
    }

    /// The ops that a word of a rule stands for.
    pub(crate) fn named(word: &str) -> Option<Vec<Op>> {
        let all = Op::ALL.iter().copied();
        Some(match word {
            "any" | "all" | "*" => all.collect(),
            "metadata" => all.filter(|&op| op >= Op::Open).collect(),
            "sync" => all.filter(|op| op.is_sync()).collect(),
            // Few know which of the two their database uses, and a rule that can never fire is
            // worse than none.
            "fsync" => vec![Op::Fsync, Op::Fdatasync],
            "pread" => vec![Op::Read],
            "pwrite" => vec![Op::Write],
            _ => {
                let op = all.into_iter().find(|op| op.name() == word);
                vec![op.or_else(|| Op::of_sys(Sys::from_name(word.as_bytes())?))?]
            }
        })
    }
}
