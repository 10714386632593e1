//! Calls on descriptors.

use super::memory::Buffer;
use super::resolving::raw;
use super::{Issuer, call, close, error, input, is_native, output};
use iotape_model::constants::*;
use iotape_model::{Arch, Sys};
use iotape_workload::{Call, FileOp, Slot, Transfer};

/// The plain, positioned, vector, positioned vector and flagged forms.
const READS: [Sys; 5] = [Sys::Read, Sys::Pread64, Sys::Readv, Sys::Preadv, Sys::Preadv2];
const WRITES: [Sys; 5] = [Sys::Write, Sys::Pwrite64, Sys::Writev, Sys::Pwritev, Sys::Pwritev2];

impl Issuer<'_> {
    // Some kernels leave the CPU unable to predict the returns after a call, so each frame costs.
    #[inline(always)]
    pub(super) fn on_file(&mut self, node: &Call, file: Slot, op: FileOp) -> i64 {
        match op {
            FileOp::Read { transfer } => {
                self.transfer(node, file, transfer, self.buffers.sink(), &READS)
            }
            FileOp::Write { transfer } => {
                let (buffer, payload) = self.buffers.source(transfer.count as usize);
                let result = self.transfer(node, file, transfer, buffer, &WRITES);
                self.buffers.give_back(payload);
                result
            }
            _ => self.without_buffer(node, file, op),
        }
    }

    #[inline(always)]
    fn transfer(
        &mut self,
        node: &Call,
        file: Slot,
        transfer: Transfer,
        buffer: Buffer,
        forms: &[Sys; 5],
    ) -> i64 {
        let (fd, Transfer { offset, count, flags, .. }) = (self.slots.fd(file), transfer);
        if flags != 0 || forms[2..].contains(&node.sys) || count as usize > buffer.length {
            return self.with_vector(node.sys, fd, transfer, buffer, forms);
        }
        let sys = forms[usize::from(offset.is_some())];
        // SAFETY: the buffer holds `count` bytes.
        unsafe { call(sys, [fd, buffer.address as i64, count as i64, offset.unwrap_or(0)]) }
    }

    fn with_vector(
        &mut self,
        sys: Sys,
        fd: i64,
        data: Transfer,
        buffer: Buffer,
        forms: &[Sys; 5],
    ) -> i64 {
        let Transfer { offset, count, vectors, flags } = data;
        let sys = if flags != 0 || sys == forms[4] {
            forms[4]
        } else {
            forms[2 + usize::from(offset.is_some())]
        };
        let vectors = self.buffers.vectors(buffer, count as usize, vectors);
        // SAFETY: the vectors lie within the buffer.
        unsafe {
            call(sys, [fd, input(vectors), vectors.len() as i64, offset.unwrap_or(-1), 0, flags])
        }
    }

    fn without_buffer(&mut self, node: &Call, file: Slot, op: FileOp) -> i64 {
        let (fd, sink) = (self.slots.fd(file), self.buffers.sink());
        let mut lock;
        let (sys, arguments) = match op {
            FileOp::Read { .. } | FileOp::Write { .. } => return error(libc::ENOSYS),
            FileOp::Copy { offset, target, target_offset, count } => {
                return copy(
                    node.sys,
                    [(fd, offset), (self.slots.fd(target), target_offset)],
                    count as i64,
                );
            }
            FileOp::Seek { offset, whence, reached } => return seek(fd, offset, whence, reached),
            FileOp::Reopen { flags, mode, into } => {
                return self.reopen(node, file, flags, mode, into);
            }
            FileOp::Map { offset, length, protection, flags, into } => {
                return self.map(file, [length, protection, flags, offset], into);
            }
            FileOp::Evict { offset, count } => return self.evict(fd, offset, count),
            FileOp::Duplicate => {
                let copy = duplicate(fd);
                self.slots.keep_spare(file, copy);
                return copy;
            }
            // Closing any descriptor makes a network file system flush, so a duplicate is closed.
            FileOp::CloseDuplicate => {
                return close(self.slots.take_spare(file).unwrap_or_else(|| duplicate(fd)));
            }
            FileOp::Close if node.via_ring => {
                return self.close_through_ring(self.slots.take(file));
            }
            FileOp::Close => return close(self.slots.take(file)),
            FileOp::Flock { operation } => {
                let holder =
                    self.slots.rest(file).lock_holder.as_ref().map_or(fd, |holder| holder.0);
                (Sys::Flock, [holder, operation, 0, 0])
            }
            FileOp::Fallocate { mode, offset, count } => {
                (Sys::Fallocate, [fd, mode, offset, count])
            }
            FileOp::Advise { offset, count, advice } => (
                if node.sys == Sys::Readahead { node.sys } else { Sys::Fadvise64 },
                [fd, offset, count, advice],
            ),
            // Under roots, only their own file systems are the program's to sync.
            FileOp::Sync { offset, count, flags } => {
                match (node.sys, self.finder.resolution.roots.main) {
                    (Sys::Sync, Some(root)) => {
                        for &(_, other) in &self.finder.resolution.roots.placed {
                            // SAFETY: it takes no pointer.
                            unsafe { call(Sys::Syncfs, [raw(other)]) };
                        }
                        (Sys::Syncfs, [raw(root), 0, 0, 0])
                    }
                    (Sys::Sync | Sys::Syncfs | Sys::Fsync | Sys::Fdatasync, _) => {
                        (node.sys, [fd, 0, 0, 0])
                    }
                    _ => (Sys::SyncFileRange, [fd, offset, count, flags]),
                }
            }
            FileOp::ReadDir { size } => {
                let sys = if node.sys == Sys::Getdents && is_native(node.sys) {
                    node.sys
                } else {
                    Sys::Getdents64
                };
                (sys, [fd, sink.address as i64, size.min(sink.length as i64), 0])
            }
            FileOp::Ioctl { request: request @ (TCGETS | TIOCGWINSZ | TIOCGPGRP) } => {
                (Sys::Ioctl, [fd, request, sink.address as i64, 0])
            }
            FileOp::Ioctl { .. } => (Sys::Ioctl, [fd, FIOCLEX, 0, 0]),
            FileOp::Fcntl { command: F_SETFL, flags } => {
                (Sys::Fcntl, [fd, F_SETFL, Arch::HOST.native_open_flags(flags), 0])
            }
            FileOp::Fcntl { command, .. } => (Sys::Fcntl, [fd, command, FD_CLOEXEC, 0]),
            FileOp::RecordLock { command, kind, start: l_start, length: l_len } => {
                lock = libc::flock { l_type: kind as i16, l_whence: 0, l_start, l_len, l_pid: 0 };
                (Sys::Fcntl, [fd, command, output(&mut lock), 0])
            }
        };
        // SAFETY: the only pointers are to `lock` and to the sink, which is larger than what these
        // ioctls return.
        unsafe { call(sys, arguments) }
    }
}

/// Copies from the first descriptor to the second, each at its offset or else its position.
fn copy(sys: Sys, mut sides: [(i64, Option<i64>); 2], count: i64) -> i64 {
    let [(source, from), (target, to)] =
        sides.each_mut().map(|(fd, offset)| (*fd, offset.as_mut().map_or(0, output)));
    let (sys, arguments) = match sys {
        Sys::IoctlClone => return clone(sides, count),
        Sys::Sendfile | Sys::Sendfile64 => (Sys::Sendfile, [target, source, from, count, 0]),
        Sys::Tee => (Sys::Tee, [source, target, count, 0, 0]),
        Sys::Splice => (sys, [source, from, target, to, count]),
        _ => (Sys::CopyFileRange, [source, from, target, to, count]),
    };
    // SAFETY: each offset is null or points to a local that outlives the call.
    unsafe { call(sys, arguments) }
}

fn clone([(source, from), (target, to)]: [(i64, Option<i64>); 2], count: i64) -> i64 {
    let [src_offset, dest_offset] = [from, to].map(|offset| offset.unwrap_or(0) as u64);
    let range = libc::file_clone_range {
        src_fd: source,
        src_offset,
        src_length: count as u64,
        dest_offset,
    };
    // SAFETY: the kernel only reads `range`.
    match unsafe { call(Sys::Ioctl, [target, FICLONERANGE, input(&range)]) } {
        0 => count,
        error => error,
    }
}

pub fn duplicate(fd: i64) -> i64 {
    // SAFETY: it takes no pointer.
    unsafe { call(Sys::Fcntl, [fd, F_DUPFD_CLOEXEC, 0]) }
}

fn seek(fd: i64, offset: i64, whence: i64, reached: Option<i64>) -> i64 {
    // SAFETY: it takes no pointer.
    let seek = |offset, whence| unsafe { call(Sys::Lseek, [fd, offset, whence]) };
    let result = seek(offset, whence);
    if let Some(reached) = reached.filter(|&reached| reached != result) {
        seek(reached, SEEK_SET);
    }
    result
}
