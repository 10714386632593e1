//! What a node asks of the kernel. Flags, modes and commands have the model's values.
//!
//! Calls that do the same share an operation, so a new row of the system call table needs no code
//! here unless it does something new.

use crate::packing::packed;
use iotape_model::constants::O_ACCMODE;
use iotape_model::request_flags::BUFFER_SELECT;
use iotape_model::{Errno, FileId, Outcome, Sys};
use std::ffi::CStr;

/// The place of one of the replay's open files, mappings or rings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Slot(pub u32);

impl Slot {
    /// No place. What a call puts there is closed at once.
    pub const NONE: Slot = Slot(0);
}

packed! {
    /// A call, and how to judge it.
    pub struct Call<'a> {
        /// The call that the program made; the replay makes the very same where it can.
        sys: Sys,
        /// How it ended in the recording.
        recorded: Outcome,
        /// Whether it is one of the trace's calls, which are counted and judged. Others only set
        /// the scene for those.
        traced: bool,
        /// Whether it raced with another call, so that any outcome is right.
        lenient: bool,
        /// Whether its time is the storage's. If not, it is spent out of the next think time.
        timed: bool,
        /// Whether it goes through an io_uring, on its own.
        via_ring: bool,
        /// The metadata that it had to read in the recording.
        cold_metadata: Option<ColdMetadata>,
        /// What it does.
        op: Op<'a>,
    }

    /// Inodes, directories or bitmaps that a call fetched.
    pub struct ColdMetadata {
        /// How much, in pages.
        pages: u64,
        /// In how many reads, one after another.
        reads: u64,
    }

    /// What a call acts on, and what it does to that.
    pub enum Op<'a> {
        /// An open file; none for `sync`.
        File { file: Slot, op: FileOp },
        /// A path, with the call's `AT_*`, `O_*`, `RENAME_*` or `XATTR_*` flags.
        Path { path: PathArgument<'a>, flags: i64, op: PathOp<'a> },
        /// A mapping of a file.
        Mapping { mapping: Slot, op: MappingOp },
        /// An AIO context or io_uring.
        Ring { ring: Slot, op: RingOp },
    }

    /// The arguments of a read or write.
    #[derive(Default)]
    pub struct Transfer {
        /// Absent if it uses the file's position.
        offset: Option<i64>,
        /// The bytes asked for.
        count: u64,
        /// The number of buffers; 0 for a call that takes no vector.
        vectors: i64,
        /// The `RWF_*` flags.
        flags: i64,
    }

    /// A call on an open file.
    pub enum FileOp {
        /// Any of the reads.
        Read { transfer: Transfer },
        /// Any of the writes.
        Write { transfer: Transfer },
        /// Copies or clones to the file in `target`.
        Copy { offset: Option<i64>, target: Slot, target_offset: Option<i64>, count: u64 },
        /// The replay's file may end elsewhere, so it then moves on to where the program `reached`.
        Seek { offset: i64, whence: i64, reached: Option<i64> },
        /// Any of the syncs; the arguments are those of `sync_file_range`.
        Sync { offset: i64, count: i64, flags: i64 },
        /// `fallocate`.
        Fallocate { mode: i64, offset: i64, count: i64 },
        /// `fadvise` or `readahead`.
        Advise { offset: i64, count: i64, advice: i64 },
        /// Takes pages out of the cache, as something had done before the program's next call.
        Evict { offset: u64, count: u64 },
        /// Reads a directory into a buffer of `size` bytes.
        ReadDir { size: i64 },
        /// One of the `ioctl`s that only ask.
        Ioctl { request: i64 },
        /// Gets or sets the descriptor's or the file's flags.
        Fcntl { command: i64, flags: i64 },
        /// Makes a duplicate, which lasts until the next [`FileOp::CloseDuplicate`].
        Duplicate,
        /// `flock`.
        Flock { operation: i64 },
        /// `F_OFD_SETLK` or `F_OFD_GETLK`.
        RecordLock { command: i64, kind: i64, start: i64, length: i64 },
        /// Opens the file once more.
        Reopen { flags: i64, mode: i64, into: Slot },
        /// Maps it.
        Map { offset: i64, length: i64, protection: i64, flags: i64, into: Slot },
        /// Closes a descriptor that is not the open file's last.
        CloseDuplicate,
        /// Closes the file, and frees its slot.
        Close,
    }

    /// A path that a call is given.
    #[derive(Default)]
    pub struct PathArgument<'a> {
        /// The absolute path. If it is empty, the call acts on the open file in `base`.
        text: &'a CStr,
        /// Where the part starts that the program gave, if that was relative; else 0.
        relative: usize,
        /// The directory that this part starts from; without one, the working directory.
        base: Slot,
    }

    /// A call on a path.
    pub enum PathOp<'a> {
        /// Any of the opens.
        Open { mode: i64, into: Slot },
        /// Any of the `stat`s, with the mask of `statx`.
        Stat { mask: i64 },
        /// `statfs`.
        Statfs,
        /// `access`.
        Access { mode: i64 },
        /// `readlink`, into a buffer of `size` bytes.
        Readlink { size: i64 },
        /// Sets the file's times to now.
        Utimes,
        /// `chmod`.
        Chmod { mode: i64 },
        /// `truncate`; without a system call, a change of size that an untraced task made.
        Truncate { size: i64 },
        /// Gets, lists, sets or removes extended attributes, as the call's action says.
        Xattr { name: &'a CStr, size: i64 },
        /// Changes the thread's working directory.
        Chdir,
        /// `mkdir`.
        Mkdir { mode: i64 },
        /// Makes a regular file, a named pipe or a socket.
        Mknod { mode: i64 },
        /// `symlink`.
        Symlink { target: &'a CStr },
        /// `unlink` or `rmdir`.
        Remove,
        /// `rename`.
        Rename { to: PathArgument<'a> },
        /// `link`.
        Link { to: PathArgument<'a> },
        /// Makes one of the starting tree's arrivals, as an untraced task did.
        Arrive { file: FileId },
        /// Removes whatever is there, as an untraced task did.
        Vanish,
    }

    /// A call on a mapping. Offsets count from the mapping's start.
    pub enum MappingOp {
        /// Unmaps all of it, and frees its slot.
        Unmap,
        /// Changes its length.
        Remap { length: i64 },
        /// `madvise`.
        Advise { offset: i64, length: i64, advice: i64 },
        /// Unmaps pages, so that the [`FileOp::Evict`] after it can take them.
        Evict { offset: i64, length: i64 },
        /// `msync`.
        Sync { offset: i64, length: i64, flags: i64 },
        /// Touches each page of a range, which starts at `file_offset` in the file.
        Touch { offset: i64, length: u64, file_offset: u64, write: bool },
    }

    /// A step of async I/O. A request is known by the serial number of its nodes.
    pub enum RingOp {
        /// Makes an io_uring with these setup flags, or else an AIO context.
        SetUp { uring: bool, entries: i64, flags: i64 },
        /// Adds a read, write or sync to the batch, with the model's request flags.
        Queue { file: Slot, request: FileOp, flags: i64 },
        /// Notes that the request had completed by now. If it is `awaited`, later nodes depend on
        /// this very request, and not just on a free place in the queue.
        Expect { awaited: bool },
        /// Submits the batch. With `collects`, the kernel posts completions even if it waits for none.
        Enter { wait: Option<RingWait>, collects: bool },
        /// Waits for all requests, and frees the ring's slot.
        TearDown,
    }

    /// The completions that a thread waits for.
    #[derive(Default)]
    pub struct RingWait {
        /// It waits for as many as are expected, less this many.
        spare: usize,
        /// It also waits for all on this file.
        file: Slot,
        /// Whether it spins on the completion queue, and makes no call.
        spins: bool,
    }
}

impl FileOp {
    /// Its arguments, if it is a read or a write.
    #[inline]
    pub fn transfer(self) -> Option<Transfer> {
        match self {
            FileOp::Read { transfer } | FileOp::Write { transfer } => Some(transfer),
            _ => None,
        }
    }
}

/// Whether a request with these flags reads into a buffer that its ring chooses. Its length is then
/// known only from its completion; see [`Graph::selected_bytes`](crate::Graph::selected_bytes).
pub fn selects_buffer(request: FileOp, flags: i64) -> bool {
    matches!(request, FileOp::Read { transfer } if transfer.count == 0 || flags & BUFFER_SELECT != 0)
}

impl<'a> Op<'a> {
    /// An operation on an absolute path, without flags.
    pub fn at(text: &'a CStr, op: PathOp<'a>) -> Op<'a> {
        Op::Path { path: PathArgument { text, ..PathArgument::default() }, flags: 0, op }
    }
}

impl<'a> Call<'a> {
    /// A call that is not one of the trace's, and takes none of its time.
    pub fn own(sys: Sys, op: Op<'a>) -> Call<'a> {
        let recorded = Outcome::Returned(0);
        Call {
            sys,
            recorded,
            traced: false,
            lenient: false,
            timed: false,
            via_ring: false,
            cold_metadata: None,
            op,
        }
    }

    /// The same call, but if it opens a file, then only to read.
    pub fn read_only(mut self) -> Call<'a> {
        if let Op::Path { flags, op: PathOp::Open { .. }, .. }
        | Op::File { op: FileOp::Reopen { flags, .. }, .. } = &mut self.op
        {
            *flags &= !O_ACCMODE;
        }
        self
    }

    /// How it ended in the recording, as the kernel gives a result.
    pub fn recorded_result(&self) -> i64 {
        self.recorded.value().unwrap_or(-i64::from(self.recorded.errno().unwrap_or(Errno::EIO).0))
    }

    /// Whether it reads, and whether it writes, as many bytes as it returns.
    #[inline]
    pub fn moves_data(&self) -> (bool, bool) {
        match self.op {
            Op::File { op, .. } | Op::Ring { op: RingOp::Queue { request: op, .. }, .. } => (
                matches!(op, FileOp::Read { .. } | FileOp::Copy { .. }),
                matches!(op, FileOp::Write { .. } | FileOp::Copy { .. }),
            ),
            _ => (false, false),
        }
    }

    /// Whether `replayed` agrees with the recording. Only a count of bytes must be the same value.
    #[inline]
    pub fn accepts(&self, replayed: Outcome) -> bool {
        replayed == self.recorded
            || self.lenient
            || match self.recorded {
                Outcome::Returned(_) => !replayed.failed() && self.moves_data() == (false, false),
                Outcome::Failed(None) | Outcome::Unknown => replayed.failed(),
                Outcome::Failed(Some(_)) => false,
            }
    }
}
