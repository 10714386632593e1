//! Calls that do what a common call does, but spell it in a way of their own. Each gets the fields
//! of the common call here, so that nothing downstream needs to know it.

use foldhash::HashMap;
use iotape_model::constants::*;
use iotape_model::{Bytes, Call, Field, Outcome, Sys, Text, takes_range};

/// The handles that are remembered. An older one is named as one from before the trace is.
const MOST_HANDLES: usize = 100_000;

/// The paths that `name_to_handle_at` made handles of, by the handles' digests.
#[derive(Default)]
pub struct Handles(HashMap<i64, Bytes>);

impl Handles {
    /// The call with the fields of its common form, if it needs any.
    #[inline]
    pub fn equivalent(&self, call: &Call) -> Option<Box<Call>> {
        let equivalent = match call.sys {
            Sys::Ioctl => as_fallocate(call).or_else(|| as_copy(call))?,
            Sys::OpenByHandleAt => self.as_open(call)?,
            Sys::OpenTree | Sys::OpenTreeAttr => as_path_open(call),
            Sys::PidfdGetfd => call.clone().with(Field::Flags, O_CLOEXEC),
            Sys::NameToHandleAt => as_stat(call),
            Sys::Mlock | Sys::Mlock2 if call.get(Field::Mode).unwrap_or(0) & MLOCK_ONFAULT == 0 => {
                call.clone().with(Field::Command, MADV_POPULATE_READ)
            }
            _ => return None,
        };
        Some(Box::new(equivalent))
    }

    /// Takes a `name_to_handle_at` of the file at `path`.
    pub fn remember(&mut self, call: &Call, path: Option<&Bytes>) {
        let digest = call.get(Field::Value).filter(|_| call.outcome.value().is_some());
        if self.0.len() >= MOST_HANDLES {
            self.0.clear();
        }
        self.0.extend(digest.zip(path.filter(|path| path.starts_with(b"/")).cloned()));
    }

    /// An open of the file's absolute path. The kernel knows that path only while the dentry is
    /// cached, and otherwise calls the file `/`. One that nothing names gets a stand-in.
    fn as_open(&self, call: &Call) -> Option<Call> {
        call.outcome.value()?;
        let digest = call.get(Field::Value);
        let is_directory = call.get(Field::FileMode).is_some_and(|mode| mode & S_IFMT == S_IFDIR);
        let path = match call.text(Text::OpenedPath) {
            Some(path) if !path.starts_with(b"/") => return None,
            Some(path) if **path == *b"/" && !is_directory => None,
            Some(path) if **path == *b"/ (deleted)" => None,
            Some(path) if path.ends_with(b" (deleted)") => return None,
            path => path,
        };
        let path = path
            .or_else(|| self.0.get(&digest?))
            .cloned()
            .or_else(|| Some(format!("/unknown-file-{:016x}", digest?).as_str().into()))?;
        let mut open = without_kernel_path(call).with_text(Text::Path, path);
        open.set(Field::Flags, call.get(Field::Flags)? & !(O_CREAT | O_EXCL));
        Some(open)
    }
}

fn without_kernel_path(call: &Call) -> Call {
    let mut copy = call.clone();
    copy.remove_text(Text::OpenedPath);
    copy
}

/// A block device takes `fallocate` for the same work.
fn as_fallocate(call: &Call) -> Option<Call> {
    let request = call.get(Field::Command).filter(|&request| takes_range(request))?;
    call.unsigned(Field::Offset).and(call.unsigned(Field::Count))?;
    let (sys, mode) = match request {
        BLKZEROOUT => (Sys::IoctlZeroout, FALLOC_FL_ZERO_RANGE),
        _ => (Sys::IoctlDiscard, FALLOC_FL_PUNCH_HOLE),
    };
    let mut equivalent = call.clone().with(Field::Flags, mode | FALLOC_FL_KEEP_SIZE);
    equivalent.sys = sys;
    Some(equivalent)
}

/// A clone that succeeded, with its source first. Its length is still to be found if it is 0, which
/// means up to the source's end.
fn as_copy(call: &Call) -> Option<Call> {
    call.get(Field::Command).filter(|&request| matches!(request, FICLONE | FICLONERANGE))?;
    let mut copy = Call::new(Sys::IoctlClone).with(Field::Fd, call.get(Field::Fd2)?);
    for (from, to) in [
        (Field::Fd, Field::Fd2),
        (Field::Device, Field::Device2),
        (Field::Inode, Field::Inode2),
        (Field::FileMode, Field::FileMode2),
        (Field::Size, Field::Size2),
        (Field::Fetched, Field::Fetched),
        (Field::Overhead, Field::Overhead),
    ] {
        call.get(from).into_iter().for_each(|value| copy.set(to, value));
    }
    for (from, to) in [
        (Field::Offset2, Field::Offset),
        (Field::Offset, Field::Offset2),
        (Field::Count, Field::Count),
    ] {
        copy.set(to, call.get(from).unwrap_or(0).max(0));
    }
    if let Some(target) = call.text(Text::FdPath) {
        copy.set_text(Text::Fd2Path, target.clone());
    }
    (copy.outcome, copy.duration) = (Outcome::Returned(call.outcome.value()?), call.duration);
    Some(copy)
}

/// The kernel's path is left out, since it calls a cloned tree `/`.
fn as_path_open(call: &Call) -> Call {
    let given = call.get(Field::Mode).unwrap_or(0);
    let no_follow = if given & AT_SYMLINK_NOFOLLOW != 0 { O_NOFOLLOW } else { 0 };
    without_kernel_path(call).with(Field::Flags, O_PATH | no_follow | given & O_CLOEXEC)
}

/// Unlike `fstatat`, it follows a link only when it is asked to.
fn as_stat(call: &Call) -> Call {
    let given = call.get(Field::Mode).unwrap_or(0);
    let no_follow = if given & AT_SYMLINK_FOLLOW == 0 { AT_SYMLINK_NOFOLLOW } else { 0 };
    call.clone().with(Field::Flags, no_follow | given & AT_EMPTY_PATH)
}
