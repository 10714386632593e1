//! The block layer: the steps that the kernel reports, and the requests that they add up to.

use crate::{Bytes, Device, Nanos, Pid, Sector, Tid};

/// What a block request asks of the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum BlockOp {
    /// Read data.
    Read,
    /// Write data.
    Write,
    /// Empty the device's write cache; no data.
    Flush,
    /// Forget a range.
    Discard,
    /// Fill a range with zeros.
    WriteZeroes,
    /// Anything else, such as a command passed through to the driver.
    Other,
}

impl BlockOp {
    /// Its name in output.
    pub fn name(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Flush => "flush",
            Self::Discard => "discard",
            Self::WriteZeroes => "write-zeroes",
            Self::Other => "other",
        }
    }
}

/// The bits of [`BlockEvent::flags`] and [`BlockRequest::flags`].
pub mod block_flags {
    /// The cache is flushed first.
    pub const PREFLUSH: u16 = 1;
    /// The write goes past the device's cache.
    pub const FUA: u16 = 2;
    /// Someone waits for it.
    pub const SYNC: u16 = 4;
    /// File system metadata.
    pub const META: u16 = 8;
    /// Readahead.
    pub const READAHEAD: u16 = 16;
    /// A command passed through to the driver.
    pub const PASSTHROUGH: u16 = 32;
    /// A zone append, which is issued for its zone's first sector and completes where it landed.
    pub const ZONE_APPEND: u16 = 64;
    /// On a queueing: a cgroup's limit had held it back until now.
    pub const THROTTLED: u16 = 128;
}

/// A step in a request's life.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BlockAction {
    /// Handed to the block layer.
    Queue,
    /// Joined to the end of an existing request.
    BackMerge,
    /// Joined to the front of an existing request.
    FrontMerge,
    /// Given a request of its own.
    GetRequest,
    /// Waits for a free request.
    SleepRequest,
    /// Handed back by the driver.
    Requeue,
    /// Sent to the driver.
    Issue,
    /// Done.
    Complete,
    /// The thread starts to collect requests.
    Plug,
    /// The collected requests are released.
    Unplug {
        /// How many.
        requests: u64,
        /// Whether the thread's going to sleep released them, not the thread itself.
        timer: bool,
    },
    /// Put in the scheduler's queue.
    Insert,
    /// Cut in two.
    Split {
        /// Where the second part starts.
        at: Sector,
    },
    /// Copied through a bounce buffer.
    Bounce,
    /// Passed down from a partition or a stacked device.
    Remap {
        /// The device that it came from.
        from: Device,
        /// The device that it goes to.
        to: Device,
        /// Its sector on the device that it came from.
        sector: Sector,
    },
    /// A message from the kernel, in the payload.
    Message,
    /// A blktrace action that has no meaning here, by its code.
    Other(u16),
}

/// One step of one block request. The event's thread is the one that was running.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BlockEvent {
    /// The traced device.
    pub device: Device,
    /// The step.
    pub action: BlockAction,
    /// What is asked of the device.
    pub op: BlockOp,
    /// The bits of [`block_flags`].
    pub flags: u16,
    /// The first sector.
    pub sector: Sector,
    /// The length.
    pub bytes: u32,
    /// The error that it ended with, as a positive number; 0 for none.
    pub error: u16,
    /// The CPU that reported it.
    pub cpu: u32,
    /// Its number among that CPU's events.
    pub sequence: Option<u32>,
    /// The id of the cgroup that it is charged to.
    pub cgroup: Option<u64>,
    /// The inode number of the file whose pages it carries.
    pub inode: Option<u64>,
    /// On a queueing: the process that it is for, if that is not the one that queues it, as with
    /// writeback and the journal. It is 0 for work of the kernel's that no process is known for.
    pub owner: Option<Pid>,
    /// A message's text, or a passed-through command.
    pub payload: Option<Bytes>,
}

/// A thread's part in a block request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Queued {
    /// When it was queued.
    pub time: Nanos,
    /// The thread that queued it.
    pub tid: Tid,
    /// That thread's process.
    pub pid: Option<Pid>,
    /// That thread's name.
    pub name: Option<Bytes>,
    /// The first sector.
    pub sector: Sector,
    /// The length.
    pub bytes: u32,
    /// The inode number of the file whose pages it carries.
    pub inode: Option<u64>,
    /// As [`BlockEvent::owner`].
    pub owner: Option<Pid>,
    /// Whether a cgroup's limit had held it back until it was queued.
    pub throttled: bool,
}

/// A block request from queue to completion. A stage that the trace lacks is `None`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BlockRequest {
    /// The device.
    pub device: Device,
    /// What was asked of it.
    pub op: BlockOp,
    /// The bits of [`block_flags`].
    pub flags: u16,
    /// The first sector.
    pub sector: Sector,
    /// The length.
    pub bytes: u64,
    /// The queued pieces that were merged into it, earliest first; that one owns the request.
    pub parts: Vec<Queued>,
    /// Whether it is a piece of something larger that was split.
    pub split: bool,
    /// When it was given a request of its own.
    pub allocated: Option<Nanos>,
    /// When it entered the scheduler.
    pub inserted: Option<Nanos>,
    /// When it last went to the driver.
    pub issued: Option<Nanos>,
    /// When the device had written its data, if it then had to wait for a flush in place of FUA.
    pub data_done: Option<Nanos>,
    /// When it was done for its caller; `None` if the trace lacks its completion.
    pub completed: Option<Nanos>,
    /// How often the driver handed it back.
    pub requeues: u32,
    /// The requests at the device when it was issued, itself included.
    pub depth: Option<u32>,
    /// The sectors between the end of the request issued before it and its start.
    pub seek: Option<i64>,
    /// The error that it ended with; 0 for none.
    pub error: u16,
}

impl BlockRequest {
    /// When its first part was queued.
    #[inline]
    pub fn queued(&self) -> Option<Nanos> {
        self.parts.first().map(|part| part.time)
    }

    /// When its own time at the device ended. A flush that follows it is a request of its own.
    #[inline]
    pub fn left_device(&self) -> Option<Nanos> {
        self.data_done.or(self.completed)
    }

    /// The earliest time known for it.
    #[inline]
    pub fn start(&self) -> Nanos {
        let early = self.queued().or(self.allocated).or(self.inserted);
        early.or(self.issued).or(self.completed).unwrap_or_default()
    }
}
