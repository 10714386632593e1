//! The names that strace's versions have used for calls and constants.

use super::cursor::Cursor;
use foldhash::HashMap;
use iotape_model::constants::*;
use iotape_model::{Bytes, Symbols, Sys};
use std::collections::BTreeSet;
use std::sync::LazyLock;

const CALL_ALIASES: &[(&str, Sys)] = &[
    ("pread", Sys::Pread64),
    ("pwrite", Sys::Pwrite64),
    ("llseek", Sys::Llseek),
    ("_exit", Sys::Exit),
    ("old_mmap", Sys::Mmap),
    ("fadvise", Sys::Fadvise64),
    ("arm_fadvise64_64", Sys::Fadvise64Wide),
    ("arm_sync_file_range", Sys::SyncFileRange2),
    ("fstatat", Sys::Newfstatat),
    ("oldstat", Sys::Stat),
    ("oldlstat", Sys::Lstat),
    ("oldfstat", Sys::Fstat),
    ("clone2", Sys::Clone),
];

const CONSTANT_ALIASES: &[(&str, i64)] = &[
    ("AT_STATX_SYNC_AS_STAT", AT_STATX_SYNC_AS_STAT),
    ("O_NDELAY", O_NONBLOCK),
    ("O_ASYNC", FASYNC),
    ("O_FSYNC", O_SYNC),
    ("__O_SYNC", O_SYNC & !O_DSYNC),
    ("__O_TMPFILE", O_TMPFILE & !O_DIRECTORY),
    ("EFD_CLOEXEC", O_CLOEXEC),
    ("EPOLL_CLOEXEC", O_CLOEXEC),
    ("SFD_CLOEXEC", O_CLOEXEC),
    ("TFD_CLOEXEC", O_CLOEXEC),
    ("IN_CLOEXEC", O_CLOEXEC),
    ("EFD_NONBLOCK", O_NONBLOCK),
    ("SFD_NONBLOCK", O_NONBLOCK),
    ("TFD_NONBLOCK", O_NONBLOCK),
    ("IN_NONBLOCK", O_NONBLOCK),
    ("MAP_ANON", MAP_ANONYMOUS),
    ("WUNTRACED", WSTOPPED),
    ("BTRFS_IOC_CLONE", FICLONE),
    ("BTRFS_IOC_CLONE_RANGE", FICLONERANGE),
];

/// Signals from 1 on.
const SIGNALS: &str = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT \
    CHLD CONT STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS RTMIN";

/// The call of that name, or [`Sys::Other`].
#[inline(always)]
pub(super) fn call(name: &[u8]) -> Sys {
    static CALLS: LazyLock<HashMap<&[u8], Sys>> = LazyLock::new(|| {
        let names =
            Sys::ALL.iter().map(|&sys| (sys.name(), sys)).chain(CALL_ALIASES.iter().copied());
        names.map(|(name, sys)| (name.as_bytes(), sys)).collect()
    });
    match name {
        b"read" => Sys::Read,
        b"write" => Sys::Write,
        _ => CALLS.get(name).copied().unwrap_or(Sys::Other),
    }
}

/// The number of a signal such as `SIGKILL`.
pub(super) fn signal(name: &[u8]) -> Option<i32> {
    let mut name = Cursor(name);
    name.expect(b"SIG")?;
    if name.eat(b"RT_") {
        return Some(32 + (name.digits().0 % 64) as i32);
    }
    Some(SIGNALS.split(' ').position(|known| known.as_bytes() == name.0)? as i32 + 1)
}

/// The most unknown flags that a warning names.
pub(super) const MOST_NAMED_FLAGS: usize = 20;

/// Adds to the unknown flags, keeping one more than can be named.
pub(super) fn note_flags(known: &mut BTreeSet<Bytes>, more: impl IntoIterator<Item = Bytes>) {
    for name in more {
        if known.len() <= MOST_NAMED_FLAGS {
            known.insert(name);
        }
    }
}

/// What the user should know about flags that meant nothing to us.
pub(super) fn flag_warning(unknown: &BTreeSet<Bytes>) -> Option<String> {
    let names: Vec<String> = unknown.iter().take(MOST_NAMED_FLAGS).map(Bytes::to_string).collect();
    let more = if unknown.len() > MOST_NAMED_FLAGS { " and more" } else { "" };
    let names = (!names.is_empty()).then(|| names.join(", "))?;
    Some(format!("calls were read without the flags that iotape does not know: {names}{more}"))
}

/// Names and numbers joined by `|`.
#[derive(Default)]
pub(super) struct Flags {
    /// The bits that were given by name.
    pub named: i64,
    /// The bits that were given as numbers, which can be another architecture's.
    pub numeric: i64,
    /// The names that meant nothing to us.
    pub unknown: Vec<Bytes>,
}

impl Flags {
    pub fn parse(text: &mut Cursor) -> Option<Flags> {
        static VALUES: LazyLock<HashMap<&[u8], i64>> = LazyLock::new(|| {
            let names = Symbols::ALL.iter().flat_map(|set| set.names());
            let names = names.chain(CONSTANT_ALIASES.iter().copied());
            names.map(|(name, value)| (name.as_bytes(), value)).collect()
        });
        let mut flags = Flags::default();
        loop {
            if matches!(text.peek(), b'A'..=b'Z' | b'_') {
                let name = text.word();
                match VALUES.get(name) {
                    Some(value) => flags.named |= value,
                    None if name.iter().any(u8::is_ascii_lowercase) => return None,
                    None => flags.unknown.push(name.into()),
                }
            } else {
                let number = text.number()?;
                // The size of a huge page, which is not kept.
                if text.eat(b"<<") { _ = text.word() } else { flags.numeric |= number }
            }
            text.comment();
            if !text.eat(b"|") {
                return Some(flags);
            }
        }
    }

    pub fn bits(&self) -> i64 {
        self.named | self.numeric
    }
}
