//! Between records and calls, with the format's quirks.

use super::{Record, Tag};
use crate::strace::unescape;
use iotape_model::constants::*;
use iotape_model::{Action, Call, Field, Nanos, Outcome, Sys, Text, Tid};

/// The mode of an open that had none.
const NO_MODE: i64 = -666;
/// ioreplay has no room for a longer path, and does not check.
const LONGEST_PATH: usize = 511;
/// The open flags that a 64-bit ioreplay keeps, beside the whole of `O_SYNC`.
const OPEN_FLAGS: i64 = O_ACCMODE
    | O_CREAT
    | O_EXCL
    | O_NOCTTY
    | O_TRUNC
    | O_APPEND
    | O_NONBLOCK
    | FASYNC
    | O_DIRECT
    | O_DIRECTORY
    | O_NOFOLLOW
    | O_NOATIME;

impl Record {
    /// Makes `call` this record's call.
    pub(super) fn to_call(&self, call: &mut Call) {
        use Field::*;
        let (sys, fields): (Sys, &[Field]) = match self.tag {
            Tag::Read => (Sys::Read, &[Fd, Count]),
            Tag::Write => (Sys::Write, &[Fd, Count]),
            Tag::Pread => (Sys::Pread64, &[Fd, Count, Offset]),
            Tag::Pwrite => (Sys::Pwrite64, &[Fd, Count, Offset]),
            Tag::Open => (Sys::Open, &[Flags]),
            Tag::Close => (Sys::Close, &[Fd]),
            Tag::Unlink => (Sys::Unlink, &[]),
            Tag::Lseek => (Sys::Lseek, &[Fd, Command, Offset]),
            Tag::Llseek => (Sys::Llseek, &[Fd, Offset, Value, Command]),
            Tag::Clone => (Sys::Clone, &[Flags]),
            Tag::Mkdir => (Sys::Mkdir, &[Mode]),
            Tag::Rmdir => (Sys::Rmdir, &[]),
            Tag::Dup => (Sys::Dup, &[Fd2, Fd]),
            Tag::Dup2 => (Sys::Dup2, &[Fd2, Fd]),
            Tag::Dup3 => (Sys::Dup3, &[Fd2, Fd, Flags]),
            Tag::Pipe => (Sys::Pipe, &[NewFd, NewFd2]),
            Tag::Access => (Sys::Access, &[Mode]),
            Tag::Stat => (Sys::Stat, &[]),
            Tag::Socket => (Sys::Socket, &[]),
            Tag::Sendfile => (Sys::Sendfile, &[Fd2, Fd, Offset, Count]),
        };
        call.reset(sys);
        fields.iter().zip(self.numbers).for_each(|(&field, value)| call.set(field, value));
        call.duration = Some(Nanos(self.duration.max(0) as u64 * 1000));
        let result = self.result();
        call.outcome = if result < 0 { Outcome::Failed(None) } else { Outcome::Returned(result) };
        if !self.path.is_empty() {
            let mut path = Vec::new();
            unescape(&self.path, &mut path);
            call.set_text(Text::Path, path.into());
        }
        self.undo_quirks(call);
    }

    fn undo_quirks(&self, call: &mut Call) {
        // SEEK_DATA and SEEK_HOLE are stored as SEEK_SET, but the position that they led to is right.
        let from_start = call.get(Field::Command) == Some(SEEK_SET) && self.result() >= 0;
        match self.tag {
            Tag::Open if self.numbers[1] >= 0 => {
                let mode = rebase(self.numbers[1], 10, 8);
                call.set(Field::Mode, mode & 0o7777);
            }
            Tag::Lseek if from_start => call.set(Field::Offset, self.result()),
            Tag::Llseek if from_start => call.set(Field::Offset, self.numbers[2]),
            Tag::Llseek if self.result() < 0 => call.fields.remove(Field::Value),
            Tag::Dup => call.fields.remove(Field::Fd2),
            Tag::Sendfile if self.numbers[2] == -1 => call.fields.remove(Field::Offset),
            _ => {}
        }
    }

    /// Becomes the record nearest in meaning to `call` on `path`, if the format has one.
    pub fn set_call(&mut self, call: &Call, path: Option<&[u8]>) -> Option<()> {
        let result = match call.outcome {
            Outcome::Returned(value) => value,
            Outcome::Failed(_) => -1,
            Outcome::Unknown => return None,
        };
        self.path.clear();
        let (tag, numbers) = match path {
            Some(path) => {
                escape_as_strace(path, &mut self.path);
                named(call, result).filter(|_| (1..=LONGEST_PATH).contains(&self.path.len()))?
            }
            None => unnamed(call, result)?,
        };
        (self.tag, self.numbers) = (tag, numbers);
        Some(())
    }

    /// Sets who made the call, and when since the epoch.
    pub fn set_time(&mut self, tid: Tid, start: Nanos, duration: Nanos) {
        self.tid = tid.0 as i32;
        self.duration = (duration.0 / 1000).try_into().unwrap_or(i32::MAX);
        self.seconds = (start.0 / 1_000_000_000) as u32;
        self.micros = (start.0 % 1_000_000_000 / 1000) as i32;
    }
}

fn named(call: &Call, result: i64) -> Option<(Tag, [i64; 5])> {
    let mode = call.get(Field::Mode);
    Some(match call.action() {
        Action::Open if call.has_flag(O_TMPFILE) => return None,
        Action::Open => {
            let flags = if call.sys == Sys::Creat {
                O_WRONLY | O_CREAT | O_TRUNC
            } else {
                call.get(Field::Flags)?
            };
            let sync = if flags & O_SYNC == O_SYNC { O_SYNC } else { 0 };
            let mode = mode.map_or(NO_MODE, |mode| rebase(mode & 0o177777, 8, 10));
            (Tag::Open, [flags & OPEN_FLAGS | sync, mode, result, 0, 0])
        }
        Action::Remove if call.sys == Sys::Rmdir || call.has_flag(AT_REMOVEDIR) => return None,
        Action::Remove => (Tag::Unlink, [result, 0, 0, 0, 0]),
        Action::Mkdir => (Tag::Mkdir, [mode?, result, 0, 0, 0]),
        Action::Access => (Tag::Access, [mode?, result, 0, 0, 0]),
        Action::Stat => (Tag::Stat, [result, 0, 0, 0, 0]),
        _ => return None,
    })
}

fn unnamed(call: &Call, result: i64) -> Option<(Tag, [i64; 5])> {
    let (fd, fd2) = (call.get(Field::Fd), call.get(Field::Fd2));
    let count = call.get(Field::Count).unwrap_or(result.max(0));
    let offset = call.get(Field::Offset);
    let whence =
        call.get(Field::Command).filter(|whence| (0..=SEEK_END).contains(whence)).unwrap_or(0);
    let duplicates = matches!(call.get(Field::Command), Some(F_DUPFD | F_DUPFD_CLOEXEC));
    Some(match (call.action(), offset.filter(|&offset| offset != -1)) {
        (Action::Read, None) => (Tag::Read, [fd?, count, result, 0, 0]),
        (Action::Write, None) => (Tag::Write, [fd?, count, result, 0, 0]),
        (Action::Read, Some(offset)) => (Tag::Pread, [fd?, count, offset, result, 0]),
        (Action::Write, Some(offset)) => (Tag::Pwrite, [fd?, count, offset, result, 0]),
        (Action::Close, _) => (Tag::Close, [fd?, result, 0, 0, 0]),
        (Action::Seek, _) if call.sys == Sys::Llseek => {
            (Tag::Llseek, [fd?, offset?, call.get(Field::Value).unwrap_or(0), whence, result])
        }
        (Action::Seek, _) => (Tag::Lseek, [fd?, whence, offset?, result, 0]),
        (Action::Clone, _) => {
            (Tag::Clone, [call.get(Field::Flags).unwrap_or(0) & CLONE_FILES, result, 0, 0, 0])
        }
        (Action::Dup, _) if call.sys == Sys::Dup3 => {
            (Tag::Dup3, [fd2?, fd?, call.get(Field::Flags)? & O_CLOEXEC, result, 0])
        }
        (Action::Dup, _) if call.sys == Sys::Dup2 => (Tag::Dup2, [fd2?, fd?, 0, result, 0]),
        (Action::Dup, _) => (Tag::Dup, [result, fd?, 0, result, 0]),
        (Action::Fcntl, _) if duplicates => (Tag::Dup, [result, fd?, 0, result, 0]),
        (Action::Pipe | Action::Socket, _)
            if call.action() == Action::Pipe || call.sys == Sys::Socketpair =>
        {
            (Tag::Pipe, [call.get(Field::NewFd)?, call.get(Field::NewFd2)?, 0, result, 0])
        }
        (Action::Socket | Action::AnonymousFd, _) => {
            let fd = if call.outcome.failed() { result } else { call.new_descriptor()? };
            (Tag::Socket, [fd, 0, 0, 0, 0])
        }
        (Action::Copy, _) if call.sys != Sys::Tee && call.get(Field::Offset2).is_none() => {
            (Tag::Sendfile, [fd2?, fd?, offset.unwrap_or(-1), count, result])
        }
        _ => return None,
    })
}

/// The number that has, in base `to`, the digits that `value` has in base `from`.
fn rebase(value: i64, from: i64, to: i64) -> i64 {
    if value == 0 { 0 } else { rebase(value / from, from, to) * to + value % from }
}

fn escape_as_strace(path: &[u8], text: &mut Vec<u8>) {
    for (at, &byte) in path.iter().enumerate() {
        let letter = b"\\\n\r\t\x0b\x0c".iter().position(|&special| special == byte);
        match letter {
            Some(which) => text.extend([b'\\', b"\\nrtvf"[which]]),
            None if matches!(byte, b' '..=b'~') && byte != b'"' => text.push(byte),
            None => {
                let width = if matches!(path.get(at + 1), Some(b'0'..=b'7')) { 3 } else { 1 };
                text.extend(format!("\\{byte:0width$o}").bytes());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn there_and_back(call: &Call) -> (Record, Call) {
        let (mut record, mut back) = (Record::default(), Call::new(Sys::Other));
        record.set_call(call, call.text(Text::Path).map(|path| &path[..])).unwrap();
        record.to_call(&mut back);
        (record, back)
    }

    #[test]
    fn every_mode_and_any_path_survive_their_quirks() {
        let mut random = fastrand::Rng::with_seed(2);
        for mode in 0..0o10000 {
            let path: Vec<u8> = (0..random.usize(1..40)).map(|_| random.u8(1..)).collect();
            let open = Call::new(Sys::Open).with(Field::Flags, O_CREAT).with(Field::Mode, mode);
            let open = open.with_text(Text::Path, path).returning(3);
            let (record, back) = there_and_back(&open);
            assert_eq!(record.numbers[1].to_string(), format!("{mode:o}"));
            assert_eq!((&back.fields, back.texts()), (&open.fields, open.texts()));
        }
    }

    #[test]
    fn a_seek_to_data_becomes_a_seek_to_where_it_led() {
        let seek = Call::new(Sys::Lseek).with(Field::Fd, 3).with(Field::Offset, 5);
        let (_, back) = there_and_back(&seek.with(Field::Command, SEEK_DATA).returning(8192));
        assert_eq!(
            (back.get(Field::Command), back.get(Field::Offset)),
            (Some(SEEK_SET), Some(8192))
        );
    }
}
