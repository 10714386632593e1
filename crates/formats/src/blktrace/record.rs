//! The kernel's `struct blk_io_trace`, version 7.

use std::ops::Deref;

/// The length of a record without its payload.
pub(super) const FIXED: usize = 48;
/// The first word of a record, less the version in its low byte.
pub(super) const MAGIC: u32 = 0x6561_7400;
pub(super) const VERSION: u32 = 7;
/// The bit of an action's code which says that the payload starts with a cgroup's id.
pub(super) const CGROUP: u16 = 0x100;

/// The codes of [`Record::code`] for events.
#[allow(missing_docs)]
pub mod action {
    pub const QUEUE: u16 = 1;
    pub const BACK_MERGE: u16 = 2;
    pub const FRONT_MERGE: u16 = 3;
    pub const GET_REQUEST: u16 = 4;
    pub const SLEEP_REQUEST: u16 = 5;
    pub const REQUEUE: u16 = 6;
    pub const ISSUE: u16 = 7;
    pub const COMPLETE: u16 = 8;
    pub const PLUG: u16 = 9;
    pub const UNPLUG: u16 = 10;
    pub const UNPLUG_TIMER: u16 = 11;
    pub const INSERT: u16 = 12;
    pub const SPLIT: u16 = 13;
    pub const BOUNCE: u16 = 14;
    pub const REMAP: u16 = 15;
    pub const DRIVER_DATA: u16 = 17;
}

/// The codes of [`Record::code`] for notes.
#[allow(missing_docs)]
pub mod note {
    pub const PROCESS: u16 = 0;
    pub const CLOCK: u16 = 1;
    pub const MESSAGE: u16 = 2;
}

/// The bits of [`Record::categories`], which are also those of blktrace's masks.
#[allow(missing_docs)]
pub mod category {
    pub const READ: u16 = 1;
    pub const WRITE: u16 = 1 << 1;
    pub const FLUSH: u16 = 1 << 2;
    pub const SYNC: u16 = 1 << 3;
    pub const QUEUE: u16 = 1 << 4;
    pub const REQUEUE: u16 = 1 << 5;
    pub const ISSUE: u16 = 1 << 6;
    pub const COMPLETE: u16 = 1 << 7;
    pub const FS: u16 = 1 << 8;
    pub const PASSTHROUGH: u16 = 1 << 9;
    pub const NOTE: u16 = 1 << 10;
    pub const AHEAD: u16 = 1 << 11;
    pub const META: u16 = 1 << 12;
    pub const DISCARD: u16 = 1 << 13;
    pub const DRIVER_DATA: u16 = 1 << 14;
    pub const FUA: u16 = 1 << 15;

    /// The names that `-a` takes, in the order of their bits.
    pub const NAMES: [&str; 16] = [
        "read", "write", "flush", "sync", "queue", "requeue", "issue", "complete", "fs", "pc",
        "notify", "ahead", "meta", "discard", "drv_data", "fua",
    ];

    /// The bit with this name, in either case and with or without `BLK_TC_`.
    pub fn by_name(name: &str) -> Result<u16, String> {
        let lower = name.to_ascii_lowercase();
        let bare = lower.strip_prefix("blk_tc_").unwrap_or(&lower);
        let bit = NAMES.iter().position(|known| *known == bare);
        bit.map(|bit| 1 << bit).ok_or_else(|| format!("the masks are {}", NAMES.join(", ")))
    }

    /// A mask in hexadecimal, as `-A` takes it.
    pub fn from_hex(text: &str) -> Result<u16, String> {
        let digits = text.trim_start_matches("0x").trim_start_matches("0X");
        let mask = u16::from_str_radix(digits, 16).ok().filter(|mask| *mask != 0);
        mask.ok_or_else(|| "a mask is a hexadecimal number from 1 to ffff".into())
    }
}

const INLINE: usize = 22;

/// The bytes after a record. The usual ones are short, and need no allocation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Payload(Stored);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Stored {
    Inline(u8, [u8; INLINE]),
    Boxed(Box<[u8]>),
}

impl Default for Payload {
    #[inline]
    fn default() -> Payload {
        Payload(Stored::Inline(0, [0; INLINE]))
    }
}

impl From<&[u8]> for Payload {
    /// Keeps as much as a record can hold.
    #[inline]
    fn from(bytes: &[u8]) -> Payload {
        match bytes.len() {
            0 => Payload::default(),
            length @ ..=INLINE => {
                let mut inline = [0; INLINE];
                inline[..length].copy_from_slice(bytes);
                Payload(Stored::Inline(length as u8, inline))
            }
            length => Payload(Stored::Boxed(bytes[..length.min(u16::MAX.into())].into())),
        }
    }
}

impl Deref for Payload {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &self.0 {
            Stored::Inline(length, bytes) => &bytes[..usize::from(*length)],
            Stored::Boxed(bytes) => bytes,
        }
    }
}

/// An event or a note, as blktrace stores it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Record {
    /// Nanoseconds on the kernel's clock.
    pub time: u64,
    /// The first sector.
    pub sector: u64,
    /// Its number among the events of its device and CPU; 0 for a note.
    pub sequence: u32,
    /// The length.
    pub bytes: u32,
    /// The running thread.
    pub pid: u32,
    /// The device, in the kernel's form.
    pub device: u32,
    /// The CPU.
    pub cpu: u32,
    /// One of [`action`], or of [`note`].
    pub code: u16,
    /// The bits of [`category`].
    pub categories: u16,
    /// The low bits of a negative error number.
    pub error: u16,
    /// The id of a cgroup, which a file keeps at the start of the payload.
    pub cgroup: Option<u64>,
    /// The rest of the payload.
    pub payload: Payload,
}

impl Record {
    /// Whether it is in any of these categories.
    #[inline]
    pub fn is(&self, categories: u16) -> bool {
        self.categories & categories != 0
    }

    /// Whether it is a note other than a message, and so has no place among the events.
    #[inline]
    pub fn is_aside(&self) -> bool {
        self.is(category::NOTE) && self.code != note::MESSAGE
    }

    /// The payload as text: a thread's name or a message.
    pub fn text(&self) -> &[u8] {
        self.payload.split(|byte| *byte == 0).next().unwrap_or_default()
    }

    /// The number in the payload of an unplug or a split.
    #[inline]
    pub fn number(&self) -> u64 {
        self.payload.first_chunk().map_or(0, |bytes| u64::from_be_bytes(*bytes))
    }

    /// A remap's source device, target device and source sector.
    #[inline]
    pub fn remap(&self) -> (u32, u32, u64) {
        let whole = self.payload.first_chunk().map_or(0, |bytes| u128::from_be_bytes(*bytes));
        ((whole >> 96) as u32, (whole >> 64) as u32, whole as u64)
    }

    /// A clock note's nanoseconds since the Unix epoch.
    pub fn wall_clock(&self) -> Option<u64> {
        let both = u64::from_le_bytes(self.payload[..].try_into().ok()?);
        Some((both & 0xffff_ffff) * 1_000_000_000 + (both >> 32))
    }

    /// Becomes a whole record, as [`length`] measured it. It is written in place, because moving a
    /// record that has just been put together stalls the processor for longer than reading it takes.
    #[inline]
    pub(super) fn decode(&mut self, fixed: &[u8; FIXED], mut payload: &[u8], big: bool) {
        let action = word(fixed, 28, big);
        self.cgroup = None;
        if action as u16 & CGROUP != 0
            && let Some((id, rest)) = payload.split_first_chunk::<8>()
        {
            (self.cgroup, payload) = (Some(long(id, 0, big)), rest);
        }
        self.sequence = word(fixed, 4, big);
        self.time = long(fixed, 8, big);
        self.sector = long(fixed, 16, big);
        self.bytes = word(fixed, 24, big);
        self.code = action as u16 & !CGROUP;
        self.categories = (action >> 16) as u16;
        self.pid = word(fixed, 32, big);
        self.device = word(fixed, 36, big);
        self.cpu = word(fixed, 40, big);
        self.error = half(fixed, 44, big);
        if !(payload.is_empty() && self.payload.is_empty()) {
            self.payload = payload.into();
        }
        // Other payloads are big-endian on every machine.
        if big && self.is(category::NOTE) && self.code == note::CLOCK && payload.len() == 8 {
            let words = [0, 4].map(|at| word(payload, at, big).to_le_bytes());
            self.payload = words.as_flattened().into();
        }
    }

    /// Appends the record, little-endian.
    #[inline]
    pub fn encode(&self, out: &mut Vec<u8>) {
        let id_length = if self.cgroup.is_some() { 8 } else { 0 };
        let payload = &self.payload[..self.payload.len().min(usize::from(u16::MAX) - id_length)];
        let code = if self.cgroup.is_some() { self.code | CGROUP } else { self.code };
        let words = [
            MAGIC | VERSION,
            self.sequence,
            self.time as u32,
            (self.time >> 32) as u32,
            self.sector as u32,
            (self.sector >> 32) as u32,
            self.bytes,
            u32::from(self.categories) << 16 | u32::from(code),
            self.pid,
            self.device,
            self.cpu,
            ((id_length + payload.len()) as u32) << 16 | u32::from(self.error),
        ];
        out.extend_from_slice(words.map(u32::to_le_bytes).as_flattened());
        if let Some(id) = self.cgroup {
            out.extend_from_slice(&id.to_le_bytes());
        }
        out.extend_from_slice(payload);
    }
}

/// Whether bytes that start so are a big-endian record, and its version; `None` if they are none.
#[inline]
pub(super) fn identify(start: &[u8]) -> Option<(bool, u32)> {
    let start = start.first_chunk::<4>()?;
    let big = [false, true].into_iter().find(|&big| word(start, 0, big) & !0xff == MAGIC)?;
    Some((big, word(start, 0, big) & 0xff))
}

/// The length of a record with its payload.
#[inline]
pub(super) fn length(fixed: &[u8; FIXED], big: bool) -> usize {
    FIXED + usize::from(half(fixed, 46, big))
}

macro_rules! field_readers {
    ($($name:ident: $type:ty),*) => {$(
        #[inline]
        fn $name(bytes: &[u8], at: usize, big: bool) -> $type {
            let field = bytes[at..].first_chunk().copied().unwrap_or_default();
            if big { <$type>::from_be_bytes(field) } else { <$type>::from_le_bytes(field) }
        }
    )*};
}

field_readers!(half: u16, word: u32, long: u64);
