//! A sync that the recording did not make, for commits that shared another's there.
//!
//! It must cost what the log's own syncs do, and leave the file as long as it is. So the log's last
//! bytes are written again first. Where the program wrote at the file's position it most likely made
//! the file longer, and the sync is given a change of the inode to commit as well.

use super::kernel::Issuer;
use iotape_model::Sys;
use iotape_model::constants::{F_GETFL, O_APPEND, RWF_APPEND, SEEK_CUR};
use iotape_workload::{Call, FileOp, Op, PathArgument, PathOp, Slot, Transfer};

/// Repeats a log's calls for one thread.
#[derive(Default)]
pub struct Repeater {
    has_changed_inode: bool,
}

impl Repeater {
    /// Repeats a write or a sync.
    pub fn repeat(&mut self, call: &Call, issuer: &mut Issuer) {
        match call.op {
            Op::File { file, op: FileOp::Write { transfer } } => self.write(file, transfer, issuer),
            _ if std::mem::take(&mut self.has_changed_inode) => {
                _ = issuer.issue(&Call::own(Sys::Fsync, call.op), 0)
            }
            _ => _ = issuer.issue(&Call::own(call.sys, call.op), 0),
        }
    }

    fn write(&mut self, file: Slot, transfer: Transfer, issuer: &mut Issuer) {
        let mut on_file = |sys, op| issuer.issue(&Call::own(sys, Op::File { file, op }), 0);
        // On such a file even a write with an offset goes to the end.
        let flags = on_file(Sys::Fcntl, FileOp::Fcntl { command: F_GETFL, flags: 0 });
        let appends = flags & O_APPEND != 0 || transfer.flags & RWF_APPEND != 0;
        if flags >= 0 && !appends {
            let tell = FileOp::Seek { offset: 0, whence: SEEK_CUR, reached: None };
            let offset = transfer
                .offset
                .unwrap_or_else(|| on_file(Sys::Lseek, tell) - transfer.count as i64);
            if offset >= 0 {
                let transfer = Transfer { offset: Some(offset), vectors: 0, ..transfer };
                on_file(Sys::Pwrite64, FileOp::Write { transfer });
            }
        }
        self.has_changed_inode = appends || transfer.offset.is_none();
        if self.has_changed_inode {
            let path = PathArgument { base: file, ..PathArgument::default() };
            issuer.issue(
                &Call::own(Sys::Utimensat, Op::Path { path, flags: 0, op: PathOp::Utimes }),
                0,
            );
        }
    }
}
