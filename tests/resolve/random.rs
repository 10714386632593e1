//! Random calls on a real directory, with the kernel as the witness.
//!
//! The resolver must give the kernel's path and offset for each transfer, and the same calls must
//! end the same way in the tree that it infers.

use crate::resolved::Resolved;
use iotape_model::constants::*;
use iotape_model::{
    Bytes, Call, Event, EventKind, Field, Header, Nanos, Outcome, PathMap, Sys, Text, Tid,
};
use iotape_replay::prepare::{Cache, prepare};
use iotape_testkit::{Case, Scratch, case};
use rustix::fs::{self, AtFlags, Mode, OFlags, SeekFrom};
use rustix::io::{self, Errno};
use std::collections::HashMap;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

pub fn cases() -> Vec<Case> {
    vec![case!(random_calls_resolve_as_the_kernel_did_and_repeat_in_the_inferred_tree)]
}

const DIRECTORIES: [&str; 5] = ["", "d/", "e/", "d/e/", "l/"];
const FILES: [&str; 3] = ["f", "g", "h"];

fn random_calls_resolve_as_the_kernel_did_and_repeat_in_the_inferred_tree() {
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let scratch = Scratch::under("/dev/shm");
        let script = script(&mut random, &scratch);
        let mut first = Kernel::new(&scratch.join("w"));
        let calls: Vec<Call> = script.iter().map(|call| first.issue(call)).collect();
        let event = |call: &Call| Event {
            time: Nanos(0),
            tid: Tid(1),
            pid: None,
            kind: EventKind::Call(call.clone()),
        };
        let header = Header { cwd: Some("/w".into()), ..Header::default() };
        let resolved = Resolved::events(&header, &calls.iter().map(event).collect::<Vec<_>>());
        let story = |end: usize| {
            let lines = calls[..end]
                .iter()
                .map(|c| format!("{:?} {:?} {:?} = {}\n", c.sys, c.texts(), c.fields, c.outcome));
            format!("seed {seed}\n{}{:?}", lines.collect::<String>(), resolved.listing())
        };
        assert_eq!(resolved.outside, [""; 0], "{}", story(calls.len()));
        assert_eq!(resolved.transfers.len(), first.transfers.len());
        for (ours, (real, offset)) in resolved.transfers.iter().zip(&first.transfers) {
            let fits = |offset: &str| ours.starts_with(&format!("{real} {offset}+"));
            assert!(
                offset.is_none_or(|offset| fits(&offset.to_string()) || fits("?")),
                "{ours}, not {real} {offset:?}: {}",
                story(calls.len())
            );
        }
        prepare(
            &false.into(),
            &resolved.tree,
            &scratch.join("root"),
            &PathMap::default(),
            Cache::Warm,
            &mut |_, _| {},
        )
        .unwrap();
        let mut second = Kernel::new(&scratch.join("root/w"));
        for (at, (call, recorded)) in script.iter().zip(&calls).enumerate() {
            let again = second.issue(call);
            let same = again.outcome == recorded.outcome
                && again.get(Field::Size) == recorded.get(Field::Size);
            assert!(same, "{again:?}: {}", story(at + 1));
        }
    }
}

/// Makes a starting tree under `w`, and the calls to run in it.
fn script(random: &mut fastrand::Rng, scratch: &Scratch) -> Vec<Call> {
    std::fs::create_dir(scratch.join("w")).unwrap();
    for (directory, file) in
        DIRECTORIES[..4].iter().flat_map(|directory| FILES.map(|file| (directory, file)))
    {
        if random.bool() {
            scratch.write(format!("w/{directory}{file}"), vec![0; random.usize(..300)]);
        }
    }
    std::os::unix::fs::symlink(["d", "e", "d/e"][random.usize(..3)], scratch.join("w/l")).unwrap();
    // The link shows only after calls have gone through it, but before any changes a file.
    let mut calls: Vec<Call> = (0..6).map(|_| named(Sys::Stat, any_file(random))).collect();
    calls.push(named(Sys::Readlink, "l".into()));
    calls.extend((0..80).map(|_| any_call(random)));
    calls
}

fn named(sys: Sys, path: Bytes) -> Call {
    Call::new(sys).with_text(Text::Path, path)
}

fn any_file(random: &mut fastrand::Rng) -> Bytes {
    [DIRECTORIES[random.usize(..5)], FILES[random.usize(..3)]].concat().as_str().into()
}

fn any_call(random: &mut fastrand::Rng) -> Call {
    let directory = |random: &mut fastrand::Rng| Bytes::from(["d", "e", "d/e"][random.usize(..3)]);
    let (file, other, count) = (any_file(random), any_file(random), random.i64(1..200));
    let on = |sys, fd| Call::new(sys).with(Field::Fd, fd).with(Field::Count, count);
    let (fd, offset) = (random.i64(3..6), random.i64(..).rem_euclid(300));
    let flags = [0, 0, O_CREAT, O_CREAT | O_EXCL, O_TRUNC, O_APPEND, O_CREAT | O_APPEND];
    match random.u8(..24) {
        0..5 => named(Sys::Open, file)
            .with(Field::Flags, O_RDWR | flags[random.usize(..7)])
            .with(Field::NewFd, fd),
        5..8 => on(Sys::Read, fd),
        8..10 => on(Sys::Write, fd),
        10 => on(Sys::Pread64, fd).with(Field::Offset, offset),
        11 => on(Sys::Pwrite64, fd).with(Field::Offset, offset),
        12 => on(Sys::Lseek, fd).with(Field::Offset, 0).with(Field::Command, SEEK_END),
        13 => on(Sys::Ftruncate, fd),
        14 => on(Sys::Dup2, fd).with(Field::Fd2, random.i64(3..6)),
        15 => on(Sys::Close, fd),
        16 | 17 => named(Sys::Stat, file),
        18 => named(Sys::Unlink, file),
        19 => named(Sys::Rename, file).with_text(Text::Path2, other),
        20 => named(Sys::Link, file).with_text(Text::Path2, other),
        21 => named(Sys::Mkdir, directory(random)),
        22 => named(Sys::Rename, directory(random)).with_text(Text::Path2, "moved"),
        _ => named(Sys::Rename, "moved".into()).with_text(Text::Path2, directory(random)),
    }
}

/// Issues calls in a directory, with descriptor numbers of its own.
struct Kernel {
    top: PathBuf,
    directory: OwnedFd,
    files: HashMap<i64, (OwnedFd, String)>,
    /// The verb and path of each transfer, and its offset if it moved anything.
    transfers: Vec<(String, Option<u64>)>,
}

impl Kernel {
    fn new(directory: &Path) -> Kernel {
        let open = fs::open(directory, OFlags::DIRECTORY, Mode::empty()).unwrap();
        Kernel {
            top: directory.parent().unwrap().into(),
            directory: open,
            files: HashMap::new(),
            transfers: Vec::new(),
        }
    }

    /// The call as strace would show it.
    fn issue(&mut self, call: &Call) -> Call {
        let mut done = call.clone();
        let result = match call.get(Field::Fd) {
            Some(fd) => self.on_descriptor(fd, call),
            None => self.on_path(&mut done),
        };
        done.outcome =
            Outcome::from_kernel(result.unwrap_or_else(|error| -i64::from(error.raw_os_error())));
        done
    }

    fn on_path(&mut self, call: &mut Call) -> io::Result<i64> {
        let (path, other) =
            (call.text(Text::Path).unwrap().clone(), call.text(Text::Path2).cloned());
        let (at, path, other) = (&self.directory, &path[..], other.as_deref().unwrap_or(b""));
        match call.sys {
            Sys::Open => {
                let flags = call.get(Field::Flags).unwrap();
                let native = iotape_model::Arch::HOST.native_open_flags(flags) as u32;
                let file =
                    fs::openat(at, path, OFlags::from_bits_retain(native), Mode::from(0o644))?;
                let real =
                    std::fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).unwrap();
                let fd = call.get(Field::NewFd).unwrap();
                self.files.insert(
                    fd,
                    (file, format!("/{}", real.strip_prefix(&self.top).unwrap().display())),
                );
                return Ok(fd);
            }
            Sys::Stat => {
                let found = fs::statat(at, path, AtFlags::empty())?;
                call.set(Field::FileMode, found.st_mode.into());
                call.set(Field::Size, found.st_size);
            }
            Sys::Readlink => {
                call.set_text(Text::Target, fs::readlinkat(at, path, [])?.as_bytes().into())
            }
            Sys::Unlink => fs::unlinkat(at, path, AtFlags::empty())?,
            Sys::Rename => fs::renameat(at, path, at, other)?,
            Sys::Link => fs::linkat(at, path, at, other, AtFlags::empty())?,
            _ => fs::mkdirat(at, path, Mode::from(0o755))?,
        }
        Ok(0)
    }

    fn on_descriptor(&mut self, fd: i64, call: &Call) -> io::Result<i64> {
        let (file, path) = self.files.get(&fd).ok_or(Errno::BADF)?;
        let (count, offset) = (call.unsigned(Field::Count).unwrap(), call.unsigned(Field::Offset));
        let buffer = &mut vec![0; count as usize][..];
        let (verb, moved) = match (call.sys, offset) {
            (Sys::Read, _) => ("read", io::read(file, buffer)?),
            (Sys::Write, _) => ("write", io::write(file, buffer)?),
            (Sys::Pread64, Some(offset)) => ("read", io::pread(file, buffer, offset)?),
            (Sys::Pwrite64, Some(offset)) => ("write", io::pwrite(file, buffer, offset)?),
            (Sys::Lseek, _) => return Ok(fs::seek(file, SeekFrom::End(0))? as i64),
            (Sys::Ftruncate, _) => return fs::ftruncate(file, count).map(|()| 0),
            (Sys::Dup2, _) => {
                let (new, copy) = (call.get(Field::Fd2).unwrap(), (io::dup(file)?, path.clone()));
                self.files.insert(new, copy);
                return Ok(new);
            }
            _ => return self.files.remove(&fd).map(|_| 0).ok_or(Errno::BADF),
        };
        let end = match offset {
            _ if verb == "write" && fs::fcntl_getfl(file)?.contains(OFlags::APPEND) => {
                fs::fstat(file)?.st_size as u64
            }
            Some(offset) => offset + moved as u64,
            None => fs::tell(file)?,
        };
        self.transfers.push((format!("{verb} {path}"), (moved > 0).then(|| end - moved as u64)));
        Ok(moved as i64)
    }
}
