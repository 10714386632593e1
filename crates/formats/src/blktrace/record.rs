//! The kernel's `struct blk_io_trace` of version 7, and `struct blk_io_trace2` of version 8.

use std::ops::Deref;

/// The length of a record without its payload.
pub(super) const FIXED: usize = 48;
const WIDE_FIXED: usize = 64;
/// The first word of a record, less the version in its low byte.
pub(super) const MAGIC: u32 = 0x6561_7400;
pub(super) const VERSION: u32 = 7;
/// The version with more categories.
pub(super) const WIDE_VERSION: u32 = 8;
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
    pub const ZONE_PLUG: u16 = 18;
    pub const ZONE_UNPLUG: u16 = 19;
    /// Not the kernel's: it gives the note of where an append landed the code of a completion.
    pub const ZONE_LANDING: u16 = 0xff;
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

/// The bits of [`Record::extended`].
#[allow(missing_docs)]
pub mod extended {
    use super::category;

    pub const ZONE_APPEND: u16 = 1;
    /// Resetting one zone or all, finishing, opening and closing.
    pub const ZONE_MANAGEMENT: u16 = 0b11_1110;
    pub const WRITE_ZEROES: u16 = 1 << 6;

    /// What stands for each in the RWBS field.
    pub const LETTERS: [(&str, u16); 7] = [
        ("ZA", ZONE_APPEND),
        ("ZRA", 1 << 2),
        ("ZR", 1 << 1),
        ("ZF", 1 << 3),
        ("ZO", 1 << 4),
        ("ZC", 1 << 5),
        ("WZ", WRITE_ZEROES),
    ];

    /// The direction that goes with these bits. Managing a zone writes nothing.
    pub(crate) fn direction(bits: u16) -> u16 {
        if bits & ZONE_MANAGEMENT == 0 { category::WRITE } else { category::READ }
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
    /// The bits of [`extended`], which only version 8 has.
    pub extended: u16,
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
        self.extended = 0;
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

    /// Becomes the record of version 8 at the start of `bytes`, and gives its length if it is whole.
    pub(super) fn decode_wide(&mut self, bytes: &[u8], big: bool) -> Option<usize> {
        let wide = bytes.first_chunk::<WIDE_FIXED>()?;
        let length = WIDE_FIXED + usize::from(half(wide, 50, big));
        let payload = bytes.get(WIDE_FIXED..length)?;
        let (low, high) = if big { (36, 32) } else { (32, 36) };
        let mut fixed = [0; FIXED];
        fixed[..28].copy_from_slice(&wide[..28]);
        fixed[28..32].copy_from_slice(&wide[low..low + 4]);
        fixed[32..36].copy_from_slice(&wide[28..32]);
        fixed[36..].copy_from_slice(&wide[40..52]);
        self.decode(&fixed, payload, big);
        self.extended = word(wide, high, big) as u16;
        if self.extended != 0 {
            let others = self.categories & !(category::READ | category::WRITE);
            self.categories = others | extended::direction(self.extended);
        }
        let is_append = self.extended == extended::ZONE_APPEND;
        if is_append && self.code == action::COMPLETE && !self.is(category::COMPLETE) {
            self.code = action::ZONE_LANDING;
        }
        Some(length)
    }

    /// Appends the record in a version that keeps all of it.
    pub(crate) fn encode_whole(&self, out: &mut Vec<u8>) {
        let start = out.len();
        self.encode(out);
        if self.extended != 0 {
            out[start] = WIDE_VERSION as u8;
            out[start + 28..start + 36].rotate_left(4);
            let complete = if self.code == action::COMPLETE { category::COMPLETE as u8 } else { 0 };
            out[start + 34] |= complete;
            out.splice(start + FIXED..start + FIXED, [0; WIDE_FIXED - FIXED - 4]);
            out.splice(start + 36..start + 36, u32::from(self.extended).to_le_bytes());
        }
    }

    /// Appends the record in version 7, little-endian.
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
