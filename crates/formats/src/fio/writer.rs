//! Writes the reads, writes, syncs and trims of a trace as a log that fio replays.

use crate::LeftOut;
use foldhash::HashMap;
use iotape_model::constants::FALLOC_FL_PUNCH_HOLE;
use iotape_model::{
    Action, BlockOp, BlockRequest, Bytes, CallOp, Device, Field, FileKind, Header, Nanos, OpenFile,
    OpenId, Operation, Origin, Sys,
};
use std::io::{self, BufWriter, Write};

/// fio reads a name with `%256s`.
const LONGEST_NAME: usize = 256;
/// fio reads a length into 32 bits.
const LONGEST_REQUEST: u64 = 1 << 31;
/// fio discards a shorter wait, in microseconds.
const SHORTEST_WAIT: u64 = 100;

/// Which version of the log to write.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Version {
    /// With `wait` lines.
    Two,
    /// With a time on each line; it needs fio 3.31.
    #[default]
    Three,
}

#[derive(Default)]
struct File {
    /// The program's open files that have used it; it is open in the log while there are any.
    users: Vec<Option<OpenId>>,
    /// Where its last request ended, which stands in for an offset that the trace does not show.
    position: u64,
}

/// Writes a log. Its names are the traced paths; a block trace's are those of its devices.
pub struct Writer<W: Write> {
    lines: Lines<W>,
    files: HashMap<Bytes, File>,
    /// Absent for a trace of calls, whose block requests are the same I/O over again.
    devices: Option<HashMap<Device, Bytes>>,
    left_out: LeftOut,
}

struct Lines<W: Write> {
    out: BufWriter<W>,
    version: Version,
    /// The time of the last line, in microseconds.
    now: u64,
}

impl<W: Write> Lines<W> {
    fn write(
        &mut self,
        time: Nanos,
        name: &[u8],
        action: &str,
        range: Option<(u64, u64)>,
    ) -> io::Result<()> {
        let micros = (time.0 / 1000).max(self.now);
        if self.version == Version::Three {
            self.now = micros;
            write!(self.out, "{micros} ")?;
        } else if range.is_some() && micros - self.now >= SHORTEST_WAIT {
            self.out.write_all(name)?;
            writeln!(self.out, " wait {} 0", micros - self.now)?;
            self.now = micros;
        }
        self.out.write_all(name)?;
        match range {
            Some((offset, length)) => writeln!(self.out, " {action} {offset} {length}"),
            None => writeln!(self.out, " {action}"),
        }
    }
}

struct Request<'a> {
    time: Nanos,
    name: &'a Bytes,
    user: Option<OpenId>,
    action: &'static str,
    offset: Option<u64>,
    length: u64,
}

impl<W: Write> Writer<W> {
    /// Starts a log.
    pub fn new(out: W, header: &Header, version: Version) -> io::Result<Writer<W>> {
        let mut out = BufWriter::new(out);
        writeln!(out, "fio version {} iolog", if version == Version::Two { 2 } else { 3 })?;
        let names = header
            .devices
            .iter()
            .map(|info| (info.device, [b"/dev/", &info.name[..]].concat().into()));
        let only_blocks = header.origin == Origin::Blktrace
            || header.layers.block && header.command.is_empty() && !header.attached;
        Ok(Writer {
            lines: Lines { out, version, now: 0 },
            files: HashMap::default(),
            devices: only_blocks.then(|| names.collect()),
            left_out: LeftOut::default(),
        })
    }

    /// Writes the operation, or counts it as left out.
    pub fn write(&mut self, operation: &Operation) -> io::Result<()> {
        match operation {
            Operation::Call(op) => return self.write_call(op),
            Operation::Request(request) => return self.write_block_request(request),
            Operation::Release { file, time, .. } => return self.release(file, *time),
            Operation::Fault { .. } => self.left_out.add(b"page faults"),
            Operation::Lookup { .. } => self.left_out.add(b"dentry lookups"),
            _ => {}
        }
        Ok(())
    }

    fn write_call(&mut self, op: &CallOp) -> io::Result<()> {
        let call = op.call;
        let whole = match call.sys {
            Sys::Fsync => Some(("sync", Some(0), 0)),
            Sys::Fdatasync => Some(("datasync", Some(0), 0)),
            Sys::Fallocate if call.has_flag(FALLOC_FL_PUNCH_HOLE) => call
                .unsigned(Field::Count)
                .map(|length| ("trim", call.unsigned(Field::Offset), length)),
            _ => None,
        };
        let whole = op.first.open.zip(whole.filter(|_| call.outcome.value().is_some()));
        let transfers = [(op.read, "read"), (op.write, "write")].map(|(transfer, action)| {
            transfer
                .filter(|moved| moved.bytes > 0)
                .map(|moved| (moved.file, (action, moved.offset, moved.bytes)))
        });
        // The log has opens, closes and offsets of its own.
        let mut is_kept = matches!(call.action(), Action::Open | Action::Close | Action::Seek);
        for (file, (action, offset, length)) in transfers.into_iter().flatten().chain(whole) {
            if matches!(file.kind, FileKind::Regular | FileKind::BlockDevice) {
                is_kept = true;
                self.request(Request {
                    time: op.start,
                    name: &file.path,
                    user: Some(file.id),
                    action,
                    offset,
                    length,
                })?;
            }
        }
        if !is_kept {
            self.left_out.add(call.name());
        }
        Ok(())
    }

    fn write_block_request(&mut self, request: &BlockRequest) -> io::Result<()> {
        let action = match request.op {
            BlockOp::Read if request.bytes > 0 => Some("read"),
            BlockOp::Write if request.bytes > 0 => Some("write"),
            BlockOp::Discard => Some("trim"),
            BlockOp::Flush => Some("sync"),
            _ => None,
        };
        let (Some(devices), Some(action)) = (&mut self.devices, action) else {
            self.left_out.add(b"block requests");
            return Ok(());
        };
        let Device { major, minor } = request.device;
        let name = devices
            .entry(request.device)
            .or_insert_with(|| format!("/dev/block/{major}:{minor}").as_str().into())
            .clone();
        let offset = Some(if action == "sync" { 0 } else { request.sector.0.saturating_mul(512) });
        self.request(Request {
            time: request.start(),
            name: &name,
            user: None,
            action,
            offset,
            length: request.bytes,
        })
    }

    fn request(&mut self, request: Request) -> io::Result<()> {
        let Request { time, name, action, length, .. } = request;
        if !self.files.contains_key(name) {
            // A line feed in a name would let a trace write lines of its own.
            if name.len() > LONGEST_NAME || name.iter().any(|&byte| byte <= b' ') {
                self.left_out.add(b"requests on names with spaces or over 256 bytes");
                return Ok(());
            }
            self.lines.write(time, name, "add", None)?;
            self.files.insert(name.clone(), File::default());
        }
        let Some(file) = self.files.get_mut(name) else { return Ok(()) };
        if file.users.is_empty() {
            self.lines.write(time, name, "open", None)?;
        }
        if !file.users.contains(&request.user) {
            file.users.push(request.user);
        }
        if length > LONGEST_REQUEST << 16 {
            self.left_out.add(b"requests of over 128 TiB");
            return Ok(());
        }
        let offset = request.offset.unwrap_or(file.position);
        if length > 0 {
            file.position = offset.saturating_add(length);
        }
        (0..length.max(1)).step_by(LONGEST_REQUEST as usize).try_for_each(|done| {
            let range = (offset.saturating_add(done), (length - done).min(LONGEST_REQUEST));
            self.lines.write(time, name, action, Some(range))
        })
    }

    fn release(&mut self, open: &OpenFile, time: Nanos) -> io::Result<()> {
        let file = self.files.get_mut(&open.path).filter(|file| !file.users.is_empty());
        let Some(file) = file else { return Ok(()) };
        file.users.retain(|&user| user != Some(open.id));
        if file.users.is_empty() {
            self.lines.write(time, &open.path, "close", None)
        } else {
            Ok(())
        }
    }

    /// Ends the log, and says what it lacks.
    pub fn finish(mut self) -> io::Result<LeftOut> {
        let open = self.files.iter().filter(|(_, file)| !file.users.is_empty());
        let mut open: Vec<&Bytes> = open.map(|(name, _)| name).collect();
        open.sort();
        open.into_iter().try_for_each(|name| self.lines.write(Nanos(0), name, "close", None))?;
        self.lines.out.flush()?;
        Ok(self.left_out)
    }
}
