//! io_uring: each entry of a submission queue as the call that would do the same, and its result.

use super::decode::Queue;
use super::files::{self, Described};
use super::pieces::Pieces;
use super::records::{self, *};
use crate::convention;
use foldhash::HashMap;
use iotape_model::constants::{BLKDISCARD, S_IFBLK, S_IFMT};
use iotape_model::request_flags::*;
use iotape_model::{Action, Arch, Call, Completion, EventKind, Field, Outcome, Sys, Text};

const FIXED_FILE_ENTRY: u8 = 1;
const SKIP_SUCCESS_ENTRY: u8 = 64;
const ENTRY_FLAGS: [(u8, i64); 6] =
    [(1, FIXED_FILE), (2, DRAIN), (4, LINK), (8, HARD_LINK), (16, ASYNC), (32, BUFFER_SELECT)];
const BLOCK_URING_CMD_DISCARD: u32 = 0x1200;
const FSYNC_DATA_ONLY: u32 = 1;
const SPLICE_FIXED_SOURCE: u32 = 1 << 31;

/// The call that an operation stands for, and whether it uses a registered buffer.
fn operation(opcode: u8) -> (Sys, bool) {
    let sys = match opcode {
        1 | 60 => Sys::Preadv,
        2 | 61 => Sys::Pwritev,
        3 => Sys::Fsync,
        4 | 22 | 49 => Sys::Pread64,
        5 | 23 => Sys::Pwrite64,
        6 => Sys::Poll,
        8 => Sys::SyncFileRange,
        9 | 48 => Sys::Sendmsg,
        10 => Sys::Recvmsg,
        11 | 15 => Sys::Nanosleep,
        13 => Sys::Accept4,
        16 => Sys::Connect,
        17 => Sys::Fallocate,
        18 => Sys::Openat,
        19 => Sys::Close,
        21 => Sys::Statx,
        24 => Sys::Fadvise64,
        25 => Sys::Madvise,
        26 | 47 => Sys::Send,
        27 | 58 => Sys::Recv,
        28 => Sys::Openat2,
        30 => Sys::Splice,
        33 => Sys::Tee,
        35 => Sys::Renameat2,
        36 => Sys::Unlinkat,
        37 => Sys::Mkdirat,
        38 => Sys::Symlinkat,
        39 => Sys::Linkat,
        41 => Sys::Fsetxattr,
        42 => Sys::Setxattr,
        43 => Sys::Fgetxattr,
        44 => Sys::Getxattr,
        45 => Sys::Socket,
        // A command for a driver. `request` keeps only a block device's discard.
        46 | 64 => Sys::Ioctl,
        54 => Sys::Dup,
        55 => Sys::Ftruncate,
        _ => Sys::Other,
    };
    (sys, matches!(opcode, 4 | 5 | 60 | 61))
}

/// The value of `uring_needs`.
pub fn needs() -> [u8; 256] {
    std::array::from_fn(|opcode| {
        let (sys, _) = operation(opcode as u8);
        (match (sys, sys.action()) {
            (Sys::Preadv | Sys::Pwritev, _) => URING_FILE | URING_VECTOR,
            (Sys::Openat2, _) => URING_PATH | URING_OPEN_HOW,
            (Sys::Fsetxattr | Sys::Fgetxattr, _) => URING_FILE | URING_PATH,
            (Sys::Setxattr | Sys::Getxattr, _) => URING_PATH | URING_PATH3,
            (_, Action::Open | Action::Stat | Action::Remove | Action::Mkdir) => URING_PATH,
            (_, Action::Rename | Action::Link | Action::Symlink) => URING_PATH | URING_PATH2,
            (_, Action::Other | Action::Sleep | Action::Socket | Action::Close) => 0,
            (Sys::Madvise, _) => 0,
            _ => URING_FILE,
        }) as u8
    })
}

struct InFlight {
    head: Head,
    id: i64,
    user_data: u64,
}

#[derive(Default)]
struct Ring {
    id: i64,
    submitted: i64,
    in_flight: HashMap<u64, InFlight>,
}

/// The rings, by their addresses in the kernel, which stay out of the trace.
#[derive(Default)]
pub struct Urings {
    rings: HashMap<u64, Ring>,
    made: i64,
}

impl Urings {
    fn ring(&mut self, address: u64) -> &mut Ring {
        self.rings.entry(address).or_insert_with(|| {
            self.made += 1;
            Ring { id: self.made, ..Ring::default() }
        })
    }

    /// The ring's number in the trace. A new ring may have the address of one that is gone.
    pub fn id(&mut self, address: u64, is_new: bool) -> i64 {
        if is_new {
            self.rings.remove(&address);
        }
        self.ring(address).id
    }

    pub fn submit(&mut self, record: &UringSubmit, pieces: &Pieces, queue: &mut Queue) {
        let ring = self.ring(record.ring);
        ring.submitted += 1;
        let (head, id) = (record.head, ring.submitted);
        let call = request(record, pieces).with(Field::Ring, ring.id).with(Field::Request, id);
        queue.push(&head, EventKind::Submit(call));
        let unknown = |request| {
            EventKind::Complete(Completion { ring: ring.id, request, outcome: Outcome::Unknown })
        };
        // The kernel has used the request's memory again, so it has ended unseen.
        if let Some(earlier) = ring.in_flight.remove(&record.request) {
            queue.push(&Head { time: head.time, ..earlier.head }, unknown(earlier.id));
        }
        if record.sqe.flags & SKIP_SUCCESS_ENTRY != 0 {
            queue.push(&head, unknown(id));
        } else {
            ring.in_flight
                .insert(record.request, InFlight { head, id, user_data: record.sqe.user_data });
        }
    }

    /// False if the request is unknown.
    pub fn complete(&mut self, record: &records::Completion, queue: &mut Queue) -> bool {
        let Some(ring) = self.rings.get_mut(&record.ring) else { return false };
        let request = if record.request == 0 {
            let alike =
                ring.in_flight.iter().filter(|(_, request)| request.user_data == record.user_data);
            alike.min_by_key(|(_, request)| request.id).map_or(0, |(&address, _)| address)
        } else {
            record.request
        };
        let Some(InFlight { head, id, .. }) = ring.in_flight.remove(&request) else { return false };
        let completion =
            Completion { ring: ring.id, request: id, outcome: Outcome::from_kernel(record.result) };
        queue.push(&Head { time: record.head.time, ..head }, EventKind::Complete(completion));
        true
    }
}

fn request(record: &UringSubmit, pieces: &Pieces) -> Call {
    let sqe = &record.sqe;
    let (mut sys, has_fixed_buffer) = operation(sqe.opcode);
    let is_block_device = i64::from(record.attributes.mode) & S_IFMT == S_IFBLK;
    if sys == Sys::Ioctl && !(is_block_device && sqe.offset as u32 == BLOCK_URING_CMD_DISCARD) {
        sys = Sys::Other;
    }
    let mut call = Call::new(sys);
    put_numbers(record, &mut call);
    put_texts(pieces, &mut call);
    if record.head.has(CALL_HAS_ATTRIBUTES) && sys != Sys::Other {
        let (fields, offset) = match sys.action() {
            Action::Copy => (files::SECOND, Field::Offset2),
            _ => (files::FIRST, Field::Offset),
        };
        let moves_data = matches!(sys.action(), Action::Read | Action::Write | Action::Copy);
        record.attributes.put(
            fields,
            moves_data && call.unsigned(offset).is_none(),
            &mut call.fields,
        );
    }
    if let Some(file) = pieces.get(PIECE_OPENED).and_then(Described::read)
        && let Some(path) = file.path().filter(|_| sys.action() != Action::Copy)
    {
        call.set_text(Text::FdPath, path);
        call.set(Field::OpenFlags, Arch::HOST.canonical_open_flags(file.file.flags.into()));
    }

    let set = ENTRY_FLAGS.into_iter().filter(|(bit, _)| sqe.flags & bit != 0);
    let mut flags = set.fold(URING, |flags, (_, flag)| flags | flag);
    flags |= if has_fixed_buffer { FIXED_BUFFER } else { 0 };
    call.set(Field::Unreaped, record.head.number.into());
    if record.head.has(CALL_POLLED) {
        flags |= SQPOLL;
        call.set(Field::Behind, record.head.small.into());
    }
    if matches!(sys.action(), Action::Open | Action::Close | Action::Socket) && sqe.file_index != 0
    {
        flags |= DIRECT_DESCRIPTOR;
        // All ones asks the ring to choose the slot.
        call.set(Field::NewFd, i64::from(sqe.file_index as i32 - 1).max(-1));
        if sys == Sys::Close {
            call.fields.remove(Field::Fd);
        }
    }
    if sys.action() == Action::Copy {
        // The flag is about the source, which is the call's first file.
        let has_fixed_source = sqe.op_flags & SPLICE_FIXED_SOURCE != 0;
        flags = flags & !FIXED_FILE | if has_fixed_source { FIXED_FILE } else { 0 };
        if sqe.flags & FIXED_FILE_ENTRY != 0 {
            call.fields.remove(Field::Fd2);
        }
    }
    call.with(Field::RequestFlags, flags)
}

fn put_numbers(record: &UringSubmit, call: &mut Call) {
    use Field::*;
    let sqe = &record.sqe;
    let (fd, offset, address) = ((Fd, i64::from(sqe.fd)), sqe.offset as i64, sqe.address as i64);
    let (length, flags) = (i64::from(sqe.length), i64::from(sqe.op_flags));
    let numbers: &[(Field, i64)] = match call.sys {
        Sys::Pread64 | Sys::Pwrite64 => &[fd, (Offset, offset), (Count, length)],
        Sys::Preadv | Sys::Pwritev => {
            &[fd, (Offset, offset), (Count, record.bytes), (Vectors, length)]
        }
        Sys::SyncFileRange => &[fd, (Offset, offset), (Count, length), (Flags, flags)],
        Sys::Fallocate => &[fd, (Offset, offset), (Count, address), (Flags, length)],
        Sys::Fadvise64 => &[
            fd,
            (Offset, offset),
            (Count, if address == 0 { length } else { address }),
            (Command, flags),
        ],
        Sys::Ioctl => &[fd, (Command, BLKDISCARD), (Offset, address), (Count, sqe.address3 as i64)],
        Sys::Madvise => &[
            (Address, address),
            (Count, if offset == 0 { length } else { offset }),
            (Command, flags),
        ],
        Sys::Ftruncate => &[fd, (Count, offset)],
        Sys::Openat => &[fd, (Flags, Arch::HOST.canonical_open_flags(flags)), (Mode, length)],
        Sys::Statx => &[fd, (Flags, flags), (Mode, length)],
        Sys::Unlinkat | Sys::Accept4 => &[fd, (Flags, flags)],
        Sys::Mkdirat => &[fd, (Mode, length)],
        Sys::Renameat2 | Sys::Linkat => &[fd, (Fd2, (sqe.length as i32).into()), (Flags, flags)],
        Sys::Send | Sys::Recv | Sys::Fgetxattr => &[fd, (Count, length)],
        Sys::Fsetxattr => &[fd, (Count, length), (Flags, flags)],
        Sys::Getxattr => &[(Count, length)],
        Sys::Setxattr => &[(Count, length), (Flags, flags)],
        Sys::Socket => &[(Flags, offset)],
        Sys::Splice | Sys::Tee => &[
            (Fd, (sqe.file_index as i32).into()),
            (Fd2, fd.1),
            (Count, length),
            (Flags, flags & !i64::from(SPLICE_FIXED_SOURCE)),
        ],
        Sys::Other | Sys::Nanosleep | Sys::Poll => &[],
        _ => &[fd],
    };
    numbers.iter().for_each(|&(field, value)| call.set(field, value));
    match call.sys {
        Sys::Fsync if sqe.op_flags & FSYNC_DATA_ONLY != 0 => call.sys = Sys::Fdatasync,
        Sys::Pread64 | Sys::Pwrite64 | Sys::Preadv | Sys::Pwritev if flags != 0 => {
            call.set(Flags, flags)
        }
        Sys::Splice => {
            let offsets = [(Offset, address), (Offset2, offset)].into_iter();
            offsets.filter(|&(_, at)| at >= 0).for_each(|(field, at)| call.set(field, at));
        }
        Sys::Other => {
            call.set_text(Text::Name, format!("io_uring_op_{}", sqe.opcode).as_str().into())
        }
        _ => {}
    }
    if call.get(Count).is_some_and(|count| count < 0) {
        call.fields.remove(Count);
    }
}

fn put_texts(pieces: &Pieces, call: &mut Call) {
    let keys: &[Text] = match call.action() {
        Action::Symlink => &[Text::Target, Text::Path],
        Action::GetAttribute | Action::SetAttribute => &[Text::Attribute, Text::Path],
        Action::Rename | Action::Link => &[Text::Path, Text::Path2],
        _ => &[Text::Path],
    };
    for (piece, &key) in (0..).zip(keys) {
        pieces.get(piece).into_iter().for_each(|text| call.set_text(key, text.into()));
    }
    if let Some(how) = pieces.get(1).filter(|_| call.sys == Sys::Openat2) {
        convention::read_struct(iotape_model::Arg::OpenHow, Arch::HOST, how, call);
    }
    convention::drop_unused_mode(call);
}
