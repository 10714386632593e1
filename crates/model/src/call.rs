//! One system call or async request, with its arguments kept by meaning.

use crate::{Action, Bytes, Device, Errno, Fd, Nanos, Sys};
use std::fmt;

macro_rules! keys {
    ($(#[$doc:meta])* $keys:ident { $($(#[$key_doc:meta])* $key:ident $name:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum $keys {
            $($(#[$key_doc])* $key,)*
        }

        impl $keys {
            /// Every key, in order: `ALL[key as usize] == key`.
            pub const ALL: &[$keys] = &[$($keys::$key),*];

            /// The name under which tapes store it. It never changes.
            pub fn name(self) -> &'static str {
                match self {
                    $($keys::$key => $name,)*
                }
            }
        }
    };
}

keys! {
    /// A number that a call can carry: an argument, or a fact that the kernel knew.
    ///
    /// The attributes are about the call's first file: the one that it opened, else the one that it
    /// named or was given. Those ending in 2 are about [`Field::Fd2`]. Size and position are as
    /// before the call, but for an open, where they are as after it.
    Field {
        /// The descriptor acted on, the directory of an `*at` call, or the source of a copy.
        Fd "fd",
        /// The target of a copy or `dup2`, or the second directory of an `*at` call.
        Fd2 "fd2",
        /// Flags, with the values of [`constants`](crate::constants).
        Flags "flags",
        /// Permissions, access mode, page protection, or `statx` mask.
        Mode "mode",
        /// A command, whence or advice.
        Command "command",
        /// The offset that the program gave; -1 in `preadv2` means the file's position.
        Offset "offset",
        /// The offset given for the target of a copy.
        Offset2 "offset2",
        /// The bytes asked for, a new length, or a number of requests.
        Count "count",
        /// The number of buffers.
        Vectors "vectors",
        /// An address in the program's memory.
        Address "address",
        /// An argument whose meaning is the call's own.
        Value "value",
        /// The first descriptor of a new pair.
        NewFd "new_fd",
        /// The second descriptor of a new pair.
        NewFd2 "new_fd2",
        /// The AIO context or io_uring; unique within the process while it is in use.
        Ring "ring",
        /// An async request's id; unique within its ring while it is in flight.
        Request "request",
        /// How an async request was made: the bits of [`request_flags`].
        RequestFlags "request_flags",
        /// The file system's device, in the kernel's form.
        Device "device",
        /// The inode number.
        Inode "inode",
        /// The file's type and permissions.
        FileMode "file_mode",
        /// The file's size.
        Size "size",
        /// The open file's position.
        Position "position",
        /// The 512-byte blocks that the file takes up.
        Blocks "blocks",
        /// The number of names that the file has.
        Links "links",
        /// The open file's status flags.
        OpenFlags "open_flags",
        /// The device that a device node stands for, in the kernel's form.
        Special "special",
        /// The file system's magic number, as `statfs` gives it.
        FileSystem "file_system",
        /// The bytes of the file that were in the page cache.
        Cached "cached",
        /// A number for the end of a connection that a socket is. The other end's differs from it
        /// in the lowest bit.
        Connection "connection",
        /// [`Field::Device`] of the second file.
        Device2 "device2",
        /// [`Field::Inode`] of the second file.
        Inode2 "inode2",
        /// [`Field::FileMode`] of the second file.
        FileMode2 "file_mode2",
        /// [`Field::Size`] of the second file.
        Size2 "size2",
        /// [`Field::Position`] of the second file.
        Position2 "position2",
        /// The bytes that the thread asked storage for during the call.
        Fetched "fetched",
        /// The CPU time that the thread used since its last call that has this field.
        CpuTime "cpu_time",
        /// The completions in an io_uring that the program had not taken when it made a request.
        Unreaped "unreaped",
        /// The requests that stood behind one in its queue when the polling thread took it.
        Behind "behind",
        /// The time that the recorder took after the call, beyond its usual cost.
        Overhead "overhead",
        /// The time of the calls that [`Text::Stack`] stands for, if it is a sample of quick calls.
        StackTime "stack_time",
        /// 1 if the tracer made up the outcome, and the kernel never ran the call.
        Injected "injected",
        /// The child process that a wait shows to have ended.
        EndedChild "ended_child",
        /// The part of the time since its thread's last call that was the tracer's doing.
        DelayBefore "delay_before",
        /// The part of its duration that was the tracer's doing.
        DelayWithin "delay_within",
    }
}

keys! {
    /// A string that a call can carry. File contents are never among them.
    Text {
        /// The path that the call names, as spelled; for `symlink`, the new link.
        Path "path",
        /// The new name of a `rename` or `link`, as spelled.
        Path2 "path2",
        /// A link's target, or the result of `getcwd`.
        Target "target",
        /// An extended attribute's name.
        Attribute "attribute",
        /// The kernel's name for [`Field::Fd`], as `/proc/PID/fd` shows it.
        FdPath "fd_path",
        /// The kernel's name for [`Field::Fd2`].
        Fd2Path "fd2_path",
        /// The kernel's name for the file that the call opened, with links resolved.
        OpenedPath "opened_path",
        /// The name of a call that is not in the table.
        Name "name",
        /// The user stack at its return, in the form of a [`Stack`](crate::Stack).
        Stack "stack",
    }
}

/// The bits of [`Field::RequestFlags`].
pub mod request_flags {
    /// Made through io_uring; without it, through Linux AIO.
    pub const URING: i64 = 1;
    /// [`Field::Fd`](super::Field::Fd) is an index into the ring's registered files.
    pub const FIXED_FILE: i64 = 2;
    /// The buffer is a registered one.
    pub const FIXED_BUFFER: i64 = 4;
    /// The next request starts only once this one has succeeded.
    pub const LINK: i64 = 8;
    /// The next request starts only once this one has ended, however it ends.
    pub const HARD_LINK: i64 = 16;
    /// Starts only once all earlier requests have ended.
    pub const DRAIN: i64 = 32;
    /// Goes straight to a kernel worker.
    pub const ASYNC: i64 = 64;
    /// Picked up by the ring's polling thread, not by `io_uring_enter`.
    pub const SQPOLL: i64 = 128;
    /// An open that fills, or a close that empties, the registered slot in
    /// [`Field::NewFd`](super::Field::NewFd).
    pub const DIRECT_DESCRIPTOR: i64 = 256;
    /// The ring chooses the buffer, so a count of 0 asks for as much as that buffer holds.
    pub const BUFFER_SELECT: i64 = 512;
}

/// A value for some of the [`Field`]s.
#[derive(Clone)]
pub struct Fields {
    present: u64,
    values: [i64; Field::ALL.len()],
}

impl Fields {
    /// The field's value, if the source had it.
    #[inline]
    pub fn get(&self, field: Field) -> Option<i64> {
        (self.present & 1 << field as u32 != 0).then(|| self.values[field as usize])
    }

    /// Sets the field.
    #[inline]
    pub fn set(&mut self, field: Field, value: i64) {
        self.present |= 1 << field as u32;
        self.values[field as usize] = value;
    }

    /// Makes the field absent.
    #[inline]
    pub fn remove(&mut self, field: Field) {
        self.present &= !(1 << field as u32);
    }

    /// Makes every field absent, without touching the values' memory.
    #[inline]
    pub fn clear(&mut self) {
        self.present = 0;
    }

    /// Which fields are present: bit `field as u32` for each.
    #[inline]
    pub fn present(&self) -> u64 {
        self.present
    }

    /// The fields that are present, in order.
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (Field, i64)> {
        let mut left = self.present;
        std::iter::from_fn(move || {
            let index = left.trailing_zeros() as usize;
            left &= left.wrapping_sub(1);
            Some((*Field::ALL.get(index)?, self.values[index]))
        })
    }
}

impl Default for Fields {
    #[inline]
    fn default() -> Fields {
        Fields { present: 0, values: [0; Field::ALL.len()] }
    }
}

impl PartialEq for Fields {
    fn eq(&self, other: &Fields) -> bool {
        self.iter().eq(other.iter())
    }
}

impl fmt::Debug for Fields {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

/// How a call ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It succeeded with this value.
    Returned(i64),
    /// It failed; some formats do not keep the error.
    Failed(Option<Errno>),
    /// It has not returned, or the trace does not say how.
    Unknown,
}

impl Outcome {
    /// From the value that the kernel leaves in the result register.
    #[inline]
    pub fn from_kernel(value: i64) -> Outcome {
        match value {
            -4095..0 => Outcome::Failed(Some(Errno(-value as u16))),
            _ => Outcome::Returned(value),
        }
    }

    /// The value, if the call succeeded.
    #[inline]
    pub fn value(self) -> Option<i64> {
        match self {
            Outcome::Returned(value) => Some(value),
            _ => None,
        }
    }

    /// The error, if the call failed and the trace says why.
    #[inline]
    pub fn errno(self) -> Option<Errno> {
        match self {
            Outcome::Failed(errno) => errno,
            _ => None,
        }
    }

    /// Whether the call failed.
    #[inline]
    pub fn failed(self) -> bool {
        matches!(self, Outcome::Failed(_))
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Outcome::Returned(value) => write!(f, "{value}"),
            Outcome::Failed(Some(errno)) => write!(f, "-1 {errno}"),
            Outcome::Failed(None) => f.write_str("-1"),
            Outcome::Unknown => f.write_str("?"),
        }
    }
}

/// A system call, or an async request spelled as the call that would do the same.
#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    /// Which call.
    pub sys: Sys,
    /// How it ended.
    pub outcome: Outcome,
    /// From entry to return; for a pending call, so far.
    pub duration: Option<Nanos>,
    /// Its numbers.
    pub fields: Fields,
    texts: Vec<(Text, Bytes)>,
}

impl Call {
    /// The `RWF_*` flags of a write: those of `pwritev2`, or of an async request.
    #[inline]
    pub fn write_flags(&self) -> i64 {
        let takes_them = matches!(self.sys, Sys::Pwritev2 | Sys::Pwritev | Sys::Pwrite64);
        self.get(Field::Flags).filter(|_| takes_them).unwrap_or(0)
    }

    /// Whether a write goes to the end of a file that is open with `open_flags`. On Linux an offset
    /// does not keep it from that.
    #[inline]
    pub fn appends(&self, open_flags: i64) -> bool {
        use crate::constants::{O_APPEND, RWF_APPEND, RWF_NOAPPEND};
        let flags = self.write_flags();
        flags & RWF_APPEND != 0 || open_flags & O_APPEND != 0 && flags & RWF_NOAPPEND == 0
    }

    /// A call with no arguments and an unknown outcome.
    #[inline]
    pub fn new(sys: Sys) -> Call {
        Call {
            sys,
            outcome: Outcome::Unknown,
            duration: None,
            fields: Fields::default(),
            texts: Vec::new(),
        }
    }

    /// Makes this equal to [`Call::new`], keeping its memory.
    #[inline]
    pub fn reset(&mut self, sys: Sys) {
        self.sys = sys;
        self.outcome = Outcome::Unknown;
        self.duration = None;
        self.fields.clear();
        self.texts.clear();
    }

    /// The call's name, also if it is not in the table.
    #[inline]
    pub fn name(&self) -> &[u8] {
        match (self.sys, self.text(Text::Name)) {
            (Sys::Other, Some(name)) => name,
            _ => self.sys.name().as_bytes(),
        }
    }

    /// What the call does.
    #[inline]
    pub fn action(&self) -> Action {
        self.sys.action()
    }

    /// The field's value, if the source had it.
    #[inline]
    pub fn get(&self, field: Field) -> Option<i64> {
        self.fields.get(field)
    }

    /// The field's value as a size or offset; absent if it is negative.
    #[inline]
    pub fn unsigned(&self, field: Field) -> Option<u64> {
        self.get(field)?.try_into().ok()
    }

    /// The field's value as a descriptor.
    #[inline]
    pub fn fd(&self, field: Field) -> Option<Fd> {
        self.get(field).map(|fd| Fd(fd as i32))
    }

    /// The field's value as a device.
    #[inline]
    pub fn device(&self, field: Field) -> Option<Device> {
        self.get(field).map(|number| Device::from_kernel(number as u32))
    }

    /// Whether [`Field::Flags`] has all of `bits`.
    #[inline]
    pub fn has_flag(&self, bits: i64) -> bool {
        self.get(Field::Flags).is_some_and(|flags| flags & bits == bits)
    }

    /// Whether it is an `fcntl` that takes, frees or asks about a record lock.
    #[inline]
    pub fn is_record_lock(&self) -> bool {
        use crate::constants::*;
        self.action() == Action::Fcntl
            && matches!(
                self.get(Field::Command),
                Some(F_GETLK..=F_SETLKW | F_GETLK64..=F_SETLKW64 | F_OFD_GETLK..=F_OFD_SETLKW)
            )
    }

    /// The result, if it succeeded and that is a new descriptor. Ask only of calls that can make one.
    pub fn new_descriptor(&self) -> Option<i64> {
        const BPF_PROG_STREAM_READ_BY_FD: i64 = 37;
        self.outcome.value().filter(|&result| match self.sys {
            Sys::Bpf => result > 0 && self.get(Field::Command) != Some(BPF_PROG_STREAM_READ_BY_FD),
            Sys::Seccomp => self.has_flag(crate::constants::SECCOMP_FILTER_FLAG_NEW_LISTENER),
            // Without a ruleset, it asks for a version.
            Sys::LandlockCreateRuleset => self.get(Field::Count) != Some(0),
            _ => true,
        })
    }

    /// Sets the field.
    #[inline]
    pub fn set(&mut self, field: Field, value: i64) {
        self.fields.set(field, value);
    }

    /// The text, if the source had it.
    #[inline]
    pub fn text(&self, key: Text) -> Option<&Bytes> {
        self.texts.iter().find(|(k, _)| *k == key).map(|(_, text)| text)
    }

    /// The texts that are present, in the order of their keys.
    #[inline]
    pub fn texts(&self) -> &[(Text, Bytes)] {
        &self.texts
    }

    /// Sets the text.
    pub fn set_text(&mut self, key: Text, text: Bytes) {
        match self.texts.binary_search_by_key(&key, |(k, _)| *k) {
            Ok(at) => self.texts[at].1 = text,
            Err(at) => self.texts.insert(at, (key, text)),
        }
    }

    /// Makes the text absent.
    pub fn remove_text(&mut self, key: Text) {
        self.texts.retain(|(k, _)| *k != key);
    }

    /// The call with one more field.
    pub fn with(mut self, field: Field, value: i64) -> Call {
        self.set(field, value);
        self
    }

    /// The call with one more text.
    pub fn with_text(mut self, key: Text, text: impl Into<Bytes>) -> Call {
        self.set_text(key, text.into());
        self
    }

    /// The call with this result from the kernel: a value, or an error number negated.
    pub fn returning(mut self, value: i64) -> Call {
        self.outcome = Outcome::from_kernel(value);
        self
    }
}
