//! Writes the reads, writes, syncs and trims of a trace as a log that fio replays.
//!
//! fio writes to whatever a log names, so the log names scratch files in fio's working directory,
//! and a real file or device only where the user's map leads to one.

use crate::LeftOut;
use foldhash::HashMap;
use iotape_model::constants::FALLOC_FL_PUNCH_HOLE;
use iotape_model::{
    Action, BlockOp, BlockRequest, Bytes, CallOp, Device, Field, FileKind, Header, Nanos, OpenFile,
    OpenId, Operation, Origin, PathMap, Placed, Sys, path,
};
use std::io::{self, BufWriter, Write};

/// fio reads a name with `%256s`.
const LONGEST_NAME: usize = 256;
/// fio reads a length into 32 bits.
const LONGEST_REQUEST: u64 = 1 << 31;
/// How much of a traced file's name is in that of its scratch file.
const NAME_IN_SCRATCH: usize = 64;

/// Which version of the log to write.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Version {
    /// With `wait` lines.
    Two,
    /// With a time on each line; it needs fio 3.31.
    #[default]
    Three,
}

struct File {
    /// Its name in the log.
    name: Bytes,
    /// The program's open files that have used it; it is open in the log while there are any.
    users: Vec<Option<OpenId>>,
    /// Where its last request ended, which stands in for an offset that the trace does not show.
    position: u64,
}

/// Writes a log.
pub struct Writer<'a, W: Write> {
    lines: Lines<W>,
    /// By traced path. That of a block trace's device is `/dev/NAME`.
    files: HashMap<Bytes, File>,
    map: &'a PathMap,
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
        } else if range.is_some() && micros / 1000 > self.now / 1000 {
            // Whatever its manual says, fio takes this as milliseconds since its start.
            self.out.write_all(name)?;
            writeln!(self.out, " wait {} 0", micros / 1000)?;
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
    path: &'a Bytes,
    user: Option<OpenId>,
    action: &'static str,
    offset: Option<u64>,
    length: u64,
}

impl<'a, W: Write> Writer<'a, W> {
    /// Starts a log.
    pub fn new(out: W, header: &Header, version: Version, map: &'a PathMap) -> io::Result<Self> {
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
            map,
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
            let is_possible = match file.kind {
                FileKind::Regular => action != "trim",
                FileKind::BlockDevice => action != "trim" || self.is_mapped(&file.path),
                _ => false,
            };
            if is_possible {
                is_kept = true;
                self.request(Request {
                    time: op.start,
                    path: &file.path,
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
        if action == "trim" && !self.is_mapped(&name) {
            self.left_out.add(b"discards");
            return Ok(());
        }
        let offset = Some(if action == "sync" { 0 } else { request.sector.0.saturating_mul(512) });
        self.request(Request {
            time: request.start(),
            path: &name,
            user: None,
            action,
            offset,
            length: request.bytes,
        })
    }

    /// fio can trim only a device, and a scratch file is none.
    fn is_mapped(&self, traced: &[u8]) -> bool {
        matches!(self.map.place(traced), Placed::Moved(_))
    }

    fn name_in_log(&self, traced: &[u8]) -> Vec<u8> {
        if let Placed::Moved(target) = self.map.place(traced) {
            return target.into();
        }
        let is_plain = |byte: &&u8| byte.is_ascii_alphanumeric() || b"._-".contains(byte);
        let own = path::split(traced).1.iter().filter(is_plain).take(NAME_IN_SCRATCH);
        let start = format!("iotape-scratch-{}-", self.files.len() + 1);
        start.as_bytes().iter().chain(own).copied().collect()
    }

    fn request(&mut self, request: Request) -> io::Result<()> {
        let Request { time, path, action, length, .. } = request;
        if !self.files.contains_key(path) {
            let name = self.name_in_log(path);
            // A line feed in a name would let a trace write lines of its own.
            if name.len() > LONGEST_NAME || name.iter().any(|&byte| byte <= b' ') {
                self.left_out.add(b"requests on mapped names with spaces or over 256 bytes");
                return Ok(());
            }
            self.lines.write(time, &name, "add", None)?;
            let file = File { name: name.into(), users: Vec::new(), position: 0 };
            self.files.insert(path.clone(), file);
        }
        let Some(file) = self.files.get_mut(path) else { return Ok(()) };
        let name = &file.name;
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
            self.lines.write(time, &file.name, "close", None)
        } else {
            Ok(())
        }
    }

    /// Ends the log, and says what it lacks.
    pub fn finish(mut self) -> io::Result<LeftOut> {
        let open = self.files.values().filter(|file| !file.users.is_empty());
        let mut open: Vec<&Bytes> = open.map(|file| &file.name).collect();
        open.sort();
        open.into_iter().try_for_each(|name| self.lines.write(Nanos(0), name, "close", None))?;
        self.lines.out.flush()?;
        Ok(self.left_out)
    }
}
