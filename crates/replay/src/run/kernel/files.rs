//! Calls on descriptors.

use super::{Issuer, call, close, error, input, is_native, output};
use crate::plan::{Step, traits};
use iotape_model::constants::*;
use iotape_model::{Action, Arch, Sys};

impl Issuer<'_> {
    #[inline(always)]
    pub fn read(&mut self, step: &Step) -> i64 {
        const CALLS: [Sys; 5] = [Sys::Read, Sys::Pread64, Sys::Readv, Sys::Preadv, Sys::Preadv2];
        self.transfer(step, self.buffers.sink(), &CALLS)
    }

    #[inline(always)]
    pub fn write(&mut self, step: &Step) -> i64 {
        const CALLS: [Sys; 5] =
            [Sys::Write, Sys::Pwrite64, Sys::Writev, Sys::Pwritev, Sys::Pwritev2];
        let buffer = self.buffers.source(step.count as usize);
        self.transfer(step, buffer, &CALLS)
    }

    // Some kernels leave the CPU unable to predict the returns after a call, so each frame costs.
    #[inline(always)]
    fn transfer(&mut self, step: &Step, buffer: super::memory::Buffer, calls: &[Sys; 5]) -> i64 {
        let [plain, positioned, vector, positioned_vector, flagged] = *calls;
        let (fd, has_offset) = (self.slots.fd(step.slot), step.has(traits::POSITIONED));
        let is_vector = [vector, positioned_vector, flagged].contains(&step.sys);
        if !is_vector && step.count as usize <= buffer.length {
            let sys = if has_offset { positioned } else { plain };
            // SAFETY: the buffer holds `count` bytes.
            return unsafe { call(sys, [fd, buffer.address as i64, step.count, step.offset]) };
        }
        let (sys, offset) = match has_offset {
            _ if step.sys == flagged => (flagged, if has_offset { step.offset } else { -1 }),
            true => (positioned_vector, step.offset),
            false => (vector, 0),
        };
        let vectors = self.buffers.vectors(buffer, step.count as usize, step.mode);
        // SAFETY: the vectors lie within the buffer.
        unsafe { call(sys, [fd, input(vectors), vectors.len() as i64, offset, 0, step.flags]) }
    }

    pub fn close(&mut self, step: &Step) -> i64 {
        let fd = self.slots.take(step.slot);
        if step.has(traits::VIA_RING) { self.close_through_ring(fd) } else { close(fd) }
    }

    /// Closing any descriptor makes a network file system flush, so a duplicate is closed.
    pub fn close_copy(&mut self, step: &Step) -> i64 {
        let copy = self.slots.take_spare(step.slot);
        close(copy.unwrap_or_else(|| duplicate(self.slots.fd(step.slot))))
    }

    pub fn on_file(&mut self, step: &Step) -> i64 {
        let fd = self.slots.fd(step.slot);
        let Step { sys, offset, count, flags, command, .. } = *step;
        let (sys, arguments) = match sys.action() {
            Action::Copy => return self.copy(step),
            Action::Seek => return seek(fd, step),
            Action::Fcntl | Action::Dup => return self.control(fd, step),
            Action::List | Action::Ioctl => return self.describe(fd, step),
            Action::Flock => (Sys::Flock, [fd, command, 0, 0]),
            Action::Allocate => (Sys::Fallocate, [fd, flags, offset, count]),
            Action::Advise if sys == Sys::Readahead => (sys, [fd, offset, count, 0]),
            Action::Advise => (Sys::Fadvise64, [fd, offset, count, command]),
            // Under a root, only its own file system is the program's to sync.
            Action::Sync => match (sys, self.finder.way.root) {
                (Sys::Sync, Some(root)) => (Sys::Syncfs, [super::resolving::raw(root), 0, 0, 0]),
                (Sys::SyncFileRange2, _) => (Sys::SyncFileRange, [fd, offset, count, flags]),
                _ => (sys, [fd, offset, count, flags]),
            },
            _ => return error(libc::ENOSYS),
        };
        // SAFETY: none of these calls takes a pointer.
        unsafe { call(sys, arguments) }
    }

    fn describe(&mut self, fd: i64, step: &Step) -> i64 {
        let sink = self.buffers.sink();
        let (address, count) = (sink.address as i64, step.count.min(sink.length as i64));
        let (sys, arguments) = match (step.sys, step.command) {
            (Sys::Ioctl, TCGETS | TIOCGWINSZ | TIOCGPGRP) => {
                (Sys::Ioctl, [fd, step.command, address])
            }
            (Sys::Ioctl, _) => (Sys::Ioctl, [fd, FIOCLEX, 0]),
            (sys, _) => (if is_native(sys) { sys } else { Sys::Getdents64 }, [fd, address, count]),
        };
        // SAFETY: the sink holds `count` bytes, and is larger than what these ioctls return.
        unsafe { call(sys, arguments) }
    }

    fn control(&mut self, fd: i64, step: &Step) -> i64 {
        // `struct flock`: type and whence, start, length, process.
        let mut lock = [step.mode, step.offset, step.count, 0];
        let argument = match step.command {
            F_OFD_GETLK | F_OFD_SETLK => output(&mut lock),
            F_SETFL => Arch::HOST.native_open_flags(step.flags),
            F_SETFD => FD_CLOEXEC,
            F_GETFD | F_GETFL => 0,
            _ => {
                let copy = duplicate(fd);
                self.slots.keep_spare(step.slot, copy);
                return copy;
            }
        };
        // SAFETY: only the lock commands take a pointer, and `lock` has their layout.
        unsafe { call(Sys::Fcntl, [fd, step.command, argument]) }
    }

    fn copy(&mut self, step: &Step) -> i64 {
        let (source, target) = (self.slots.fd(step.slot), self.slots.fd(step.other as u32));
        let (mut from, mut to) = (step.offset, step.offset2);
        let from = if step.has(traits::POSITIONED) { output(&mut from) } else { 0 };
        let to = if step.has(traits::POSITIONED2) { output(&mut to) } else { 0 };
        let (sys, arguments) = match step.sys {
            Sys::Sendfile | Sys::Sendfile64 => {
                (Sys::Sendfile, [target, source, from, step.count, 0])
            }
            Sys::Tee => (Sys::Tee, [source, target, step.count, 0, 0]),
            sys => (sys, [source, from, target, to, step.count]),
        };
        // SAFETY: each offset is null or points to a local that outlives the call.
        unsafe { call(sys, arguments) }
    }
}

pub fn duplicate(fd: i64) -> i64 {
    // SAFETY: it takes no pointer.
    unsafe { call(Sys::Fcntl, [fd, F_DUPFD_CLOEXEC, 0]) }
}

fn seek(fd: i64, step: &Step) -> i64 {
    // SAFETY: it takes no pointer.
    let seek = |offset, whence| unsafe { call(Sys::Lseek, [fd, offset, whence]) };
    let result = seek(step.offset, step.command);
    if step.has(traits::POSITIONED) && result != step.offset2 {
        seek(step.offset2, SEEK_SET);
    }
    result
}
