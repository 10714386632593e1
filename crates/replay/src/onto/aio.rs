//! Transfers through Linux AIO, for kernels where io_uring is off.

#![allow(unsafe_code)]

use super::engine::{Buffers, Engine, Transfer};
use super::plan::MOST_DEPTH;
use crate::run::IoEvent;
use iotape_model::{BlockOp, Nanos};
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

pub struct Aio<'a> {
    context: libc::c_ulong,
    file: &'a File,
    buffers: &'a mut Buffers,
    events: Vec<IoEvent>,
}

fn checked(status: libc::c_long) -> io::Result<usize> {
    usize::try_from(status).map_err(|_| io::Error::last_os_error())
}

impl<'a> Aio<'a> {
    pub fn new(file: &'a File, buffers: &'a mut Buffers) -> io::Result<Aio<'a>> {
        let mut context: libc::c_ulong = 0;
        // SAFETY: the call writes one word, to `context`.
        checked(unsafe { libc::syscall(libc::SYS_io_setup, MOST_DEPTH, &raw mut context) })?;
        Ok(Aio { context, file, buffers, events: vec![IoEvent::default(); MOST_DEPTH as usize] })
    }
}

impl Engine for Aio<'_> {
    fn submit(&mut self, transfer: Transfer) -> io::Result<()> {
        // SAFETY: the struct holds only integers.
        let mut request: libc::iocb = unsafe { std::mem::zeroed() };
        request.aio_data = transfer.tag;
        request.aio_fildes = self.file.as_raw_fd() as u32;
        request.aio_lio_opcode = match transfer.op {
            BlockOp::Read => 0,
            BlockOp::Write => 1,
            _ => 3,
        };
        if transfer.op != BlockOp::Flush {
            request.aio_buf = self.buffers.address(&transfer) as u64;
            request.aio_nbytes = transfer.bytes.into();
            request.aio_offset = transfer.offset as i64;
            request.aio_rw_flags =
                if transfer.fua && transfer.op == BlockOp::Write { libc::RWF_DSYNC } else { 0 };
        }
        let list = [&raw mut request];
        // SAFETY: the kernel is done with the request when the call returns. Its buffer is long
        // enough and is not freed while it is in flight.
        checked(unsafe { libc::syscall(libc::SYS_io_submit, self.context, 1usize, list.as_ptr()) })
            .map(drop)
    }

    fn reap(&mut self, patience: Nanos, done: &mut Vec<(u64, i64)>) -> io::Result<()> {
        let limit = libc::timespec {
            tv_sec: (patience.0 / Nanos::SECOND.0) as _,
            tv_nsec: (patience.0 % Nanos::SECOND.0) as _,
        };
        let (room, events) = (self.events.len(), self.events.as_mut_ptr());
        // SAFETY: the call writes at most `room` events.
        let reaped = checked(unsafe {
            libc::syscall(
                libc::SYS_io_getevents,
                self.context,
                1usize,
                room,
                events,
                &raw const limit,
            )
        });
        match reaped {
            Ok(count) => {
                done.extend(self.events[..count].iter().map(|event| (event.data, event.res)))
            }
            Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error),
            Err(_) => {}
        }
        Ok(())
    }
}

impl Drop for Aio<'_> {
    fn drop(&mut self) {
        // SAFETY: the context is this value's own. The call waits for what is in flight.
        unsafe { libc::syscall(libc::SYS_io_destroy, self.context) };
    }
}
