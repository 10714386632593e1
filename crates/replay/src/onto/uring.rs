//! Transfers through io_uring.

#![allow(unsafe_code)]

use super::engine::{Buffers, Engine, Transfer};
use super::plan::MOST_DEPTH;
use io_uring::types::{Fd, FsyncFlags, SubmitArgs, Timespec};
use io_uring::{IoUring, opcode};
use iotape_model::{BlockOp, Nanos};
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

pub struct Uring<'a> {
    ring: IoUring,
    file: &'a File,
    buffers: &'a mut Buffers,
}

/// A ring, if the kernel gives one that can wait with a time limit.
pub fn ring() -> Option<IoUring> {
    IoUring::new(MOST_DEPTH).ok().filter(|ring| ring.params().is_feature_ext_arg())
}

impl<'a> Uring<'a> {
    pub fn new(ring: IoUring, file: &'a File, buffers: &'a mut Buffers) -> Uring<'a> {
        Uring { ring, file, buffers }
    }
}

impl Engine for Uring<'_> {
    fn submit(&mut self, transfer: Transfer) -> io::Result<()> {
        let (fd, buffer) = (Fd(self.file.as_raw_fd()), self.buffers.address(&transfer));
        let Transfer { tag, op, offset, bytes, fua } = transfer;
        let entry = match op {
            BlockOp::Read => opcode::Read::new(fd, buffer, bytes).offset(offset).build(),
            BlockOp::Write => opcode::Write::new(fd, buffer, bytes)
                .offset(offset)
                .rw_flags(if fua { libc::RWF_DSYNC } else { 0 })
                .build(),
            _ => opcode::Fsync::new(fd).flags(FsyncFlags::DATASYNC).build(),
        };
        // SAFETY: the buffer is long enough and is not freed while it is in flight, and the file
        // outlives the ring.
        unsafe { self.ring.submission().push(&entry.user_data(tag)) }.map_err(io::Error::other)?;
        loop {
            match self.ring.submit() {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                result => return result.map(drop),
            }
        }
    }

    fn reap(&mut self, patience: Nanos, done: &mut Vec<(u64, i64)>) -> io::Result<()> {
        if patience > Nanos::ZERO && self.ring.completion().is_empty() {
            let limit = Timespec::from(std::time::Duration::from(patience));
            match self.ring.submitter().submit_with_args(1, &SubmitArgs::new().timespec(&limit)) {
                Err(error) if !matches!(error.raw_os_error(), Some(libc::ETIME | libc::EINTR)) => {
                    return Err(error);
                }
                _ => {}
            }
        }
        done.extend(self.ring.completion().map(|entry| (entry.user_data(), entry.result().into())));
        Ok(())
    }
}
