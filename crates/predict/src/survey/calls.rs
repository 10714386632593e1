//! Turns each call and fault into its demands.

use super::history::History;
use super::names::Names;
use super::off_cpu::OffCpu;
use super::requests::Linker;
use crate::demand::{Demand, Kind, LARGEST, flags::*};
use crate::pages::PAGE;
use foldhash::HashMap;
use iotape_analyze::Op;
use iotape_model::constants::*;
use iotape_model::{
    Action, CallOp, Fault, Field, FileId, FileKind, Nanos, OpenFile, OpenId, Sys, Transfer,
};

/// The most reads of metadata, one after another, that a call is taken to make.
const MOST_LOOKUPS: u64 = 4096;
const TMPFS_MAGIC: i64 = 0x0102_1994;

/// The demands of one call.
pub type Demands = (Demand, Option<Demand>);

/// What the trace has shown of its files.
#[derive(Default)]
pub struct Files {
    pub names: Names,
    histories: HashMap<FileId, History>,
    advice: HashMap<OpenId, u16>,
    pub linker: Option<Linker>,
    /// The pages that were read from the cache and had been there since before the trace.
    pub warm_pages: u64,
}

fn op_number(op: Option<Op>) -> u8 {
    op.map_or(0, |op| op as u8 + 1)
}

/// The range of a call whose length of 0 means the rest of the file.
fn with_range(demand: Demand, op: &CallOp) -> Demand {
    let bytes = op.call.unsigned(Field::Count).filter(|&bytes| bytes > 0).unwrap_or(u64::MAX);
    Demand { offset: op.call.unsigned(Field::Offset).unwrap_or(0), bytes, ..demand }
}

fn file_pages(size: Option<u64>) -> u32 {
    size.and_then(|size| size.div_ceil(PAGE).try_into().ok()).unwrap_or(u32::MAX)
}

impl Files {
    pub fn forget(&mut self, file: FileId) {
        self.histories.remove(&file);
    }

    pub fn release(&mut self, open: OpenId) {
        self.advice.remove(&open);
    }

    /// The demand of a call on an open file, before what it does is known.
    #[inline]
    fn on(&mut self, file: &OpenFile) -> Demand {
        let mut demand = Demand { name: self.names.number(&file.path), ..Demand::default() };
        demand.file = file.file.0 as u32;
        demand.set(DIRECTORY, file.kind == FileKind::Directory);
        demand.set(RAW, file.kind == FileKind::BlockDevice);
        demand
    }

    /// The demands of a call, if it can reach storage. Their times are left to the caller.
    #[inline]
    pub fn call(&mut self, op: &CallOp, off_cpu: OffCpu) -> Option<Demands> {
        let on_storage = |side: &Transfer| side.file.kind.is_storage();
        let (mut first, second) = match (op.read.filter(on_storage), op.write.filter(on_storage)) {
            (Some(read), write) => {
                (self.read(op, &read), write.map(|write| self.write(op, &write, off_cpu)))
            }
            (None, Some(write)) => (self.write(op, &write, off_cpu), None),
            (None, None) => self.other(op, off_cpu)?,
        };
        first.sys = op.call.sys as u16;
        first.set(MORE, second.is_some());
        Some((first, second.map(|second| Demand { sys: first.sys, ..second })))
    }

    #[inline]
    fn transfer(&mut self, op: &CallOp, side: &Transfer, kind: Kind, name: Op) -> Demand {
        let mut demand = Demand { op: op_number(Some(name)), ..self.on(side.file) };
        // A clone shares extents, and moves no data.
        if op.call.sys == Sys::IoctlClone {
            demand.kind = if kind == Kind::Write { Kind::Allocate } else { Kind::Look };
        } else if side.bytes > 0 {
            (demand.kind, demand.bytes) = (kind, side.bytes.min(LARGEST));
            demand.set(DIRECT, side.file.flags.is_some_and(|flags| flags & O_DIRECT != 0));
        }
        demand
    }

    #[inline]
    fn read(&mut self, op: &CallOp, side: &Transfer) -> Demand {
        let mut demand = self.transfer(op, side, Kind::Read, Op::Read);
        if demand.kind != Kind::Read {
            return demand;
        }
        demand.offset = side.offset.unwrap_or(0);
        let mut fetched = op.call.unsigned(Field::Fetched);
        if let Some(linker) = &mut self.linker {
            linker.explain_transfer(&mut demand, op.finish);
            if let Some((rounds, bytes)) = linker.lookups() {
                demand.lookups = rounds.min(MOST_LOOKUPS) as u16;
                fetched = fetched.map(|all| all.saturating_sub(bytes));
            }
        }
        if !demand.has(DIRECT) {
            let history = self.histories.entry(side.file.file).or_default();
            history.size = op.call.unsigned(Field::Size).or(history.size);
            demand.file_pages = file_pages(history.size.filter(|_| !demand.has(RAW)));
            demand.flags |= self.advice.get(&side.file.id).unwrap_or(&0);
            self.warm_pages += history.read(&mut demand, fetched);
        }
        demand
    }

    #[inline]
    fn write(&mut self, op: &CallOp, side: &Transfer, off_cpu: OffCpu) -> Demand {
        let mut demand = self.transfer(op, side, Kind::Write, Op::Write);
        if demand.kind != Kind::Write {
            return demand;
        }
        let is_copy = op.call.action() == Action::Copy;
        let (open, given) = (side.file.flags.unwrap_or(0), op.call.write_flags());
        demand.set(SYNCS_DATA, open & O_DSYNC != 0 || given & (RWF_DSYNC | RWF_SYNC) != 0);
        demand.set(SYNCS_TIMES, open & O_SYNC == O_SYNC || given & RWF_SYNC != 0);
        let history = self.histories.entry(side.file.file).or_default();
        let size = op.call.unsigned(if is_copy { Field::Size2 } else { Field::Size });
        history.size = size.or(history.size).filter(|_| !demand.has(RAW));
        demand.offset = side.offset.unwrap_or(history.end());
        history.write(&mut demand);
        demand.set(ALLOCATES, op.call.appends(open));
        if let Some(linker) = &mut self.linker {
            linker.explain_transfer(&mut demand, op.finish);
            if !demand.has(DIRECT | SYNCS_DATA) {
                history.unsynced.insert(&demand.pages());
            }
        }
        if !is_copy {
            self.add_lookups(&mut demand, op, off_cpu);
        }
        demand
    }

    /// Adds what a call read that was not its own data: inodes, directories, bitmaps, or the rest
    /// of a page that it wrote a part of.
    #[inline]
    fn add_lookups(&self, demand: &mut Demand, op: &CallOp, off_cpu: OffCpu) {
        let Some(bytes @ 1..) = op.call.unsigned(Field::Fetched) else { return };
        let pages = bytes.min(LARGEST).div_ceil(PAGE);
        let linked = self.linker.as_ref().and_then(Linker::lookups).map(|(rounds, _)| rounds);
        // A sync or a direct write sleeps for its own data as well.
        let sleeps = if demand.has(SYNCS_DATA | DIRECT) { 1 } else { off_cpu.sleeps };
        demand.lookups = linked.unwrap_or(sleeps).clamp(1, pages.min(MOST_LOOKUPS)) as u16;
        if !demand.is_sync() {
            demand.extra_pages = pages as u32;
        }
    }

    #[inline(never)]
    fn other(&mut self, op: &CallOp, off_cpu: OffCpu) -> Option<Demands> {
        let action = op.call.action();
        let (mut demand, file) = match (op.opened, op.first.named, op.first.open) {
            _ if op.call.sys == Sys::Sync => (Demand::default(), None),
            // Its own work, since the requests that it submits have demands of their own.
            _ if action == Action::AsyncEnter => return Some((Demand::default(), None)),
            (Some(open), ..) | (None, None, Some(open)) if open.kind.is_storage() => {
                (self.on(open), Some(open.file))
            }
            (None, Some(named), _) => {
                let name = self.names.number(&named.path);
                let file = named.file.map_or(0, |file| file.0 as u32);
                (Demand { name, file, ..Demand::default() }, named.file)
            }
            _ => return None,
        };
        demand.op = op_number(Op::of_call(op.call));
        let (mut first, second) = match file {
            _ if op.call.outcome.failed() => (demand, None),
            _ if op.call.sys == Sys::Sync => (Demand { kind: Kind::SyncAll, ..demand }, None),
            Some(file) => self.on_file(op, demand, file),
            None => (demand, None),
        };
        if first.kind != Kind::Prefetch {
            self.add_lookups(&mut first, op, off_cpu);
        }
        Some((first, second))
    }

    fn on_file(&mut self, op: &CallOp, mut demand: Demand, file: FileId) -> Demands {
        let call = op.call;
        let whole = Demand { bytes: u64::MAX, ..demand };
        let count = call.unsigned(Field::Count).unwrap_or(0);
        match call.action() {
            Action::Open => demand = self.open(op, demand, file),
            Action::Close => {
                let Some(history) = self.histories.get_mut(&file) else { return (demand, None) };
                if history.is_unlinked {
                    demand = Demand { kind: Kind::Discard, ..whole };
                } else if history.end() > 0 && std::mem::take(&mut history.is_replaced) {
                    demand = Demand { kind: Kind::StartWriteback, ..whole };
                }
            }
            Action::Sync => demand = self.sync(op, whole, file),
            Action::Truncate => {
                self.histories.entry(file).or_default().resize(count);
                let offset = count.checked_next_multiple_of(PAGE).unwrap_or(count);
                demand = Demand { kind: Kind::Discard, offset, ..whole };
            }
            Action::Fallocate => {
                demand = Demand { kind: Kind::Allocate, ..with_range(demand, op) };
                let history = self.histories.entry(file).or_default();
                let mode = call.get(Field::Flags).unwrap_or(0);
                if mode & (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE) != 0 {
                    history.punch(demand.offset, count);
                    demand.kind = Kind::Discard;
                } else if let Some(size) = history.size.filter(|_| mode == 0) {
                    history.resize(size.max(demand.offset.saturating_add(count)));
                }
            }
            Action::Advise => demand = self.advise(op, demand, file),
            Action::AdviseMap => {
                let history = self.histories.entry(file).or_default();
                match call.get(Field::Command) {
                    Some(MADV_NORMAL) => history.mapping_advice = 0,
                    Some(MADV_RANDOM) => history.mapping_advice = RANDOM,
                    Some(MADV_SEQUENTIAL) => history.mapping_advice = SEQUENTIAL,
                    _ => {}
                }
            }
            Action::Remove => {
                let is_last = self.histories.get_mut(&file).is_none_or(|history| {
                    history.is_unlinked = !std::mem::take(&mut history.has_other_name);
                    history.is_unlinked
                });
                demand =
                    Demand { kind: if is_last { Kind::Discard } else { Kind::Change }, ..whole };
                demand.set(NAMES, true);
            }
            Action::Link => {
                // Its old name is often removed next, which then leaves its pages alone.
                let history = self.histories.entry(file).or_default();
                history.has_other_name = !std::mem::take(&mut history.is_unlinked);
                demand.kind = Kind::Change;
            }
            Action::Rename => {
                demand.kind = Kind::Change;
                let replaced = op.second.named.and_then(|named| named.file);
                if let Some(old) = replaced.filter(|&old| old != file) {
                    // A file that takes another's place is written out first.
                    let discard =
                        Demand { kind: Kind::Discard, file: old.0 as u32, op: 0, ..whole };
                    return (Demand { kind: Kind::StartWriteback, ..whole }, Some(discard));
                }
            }
            Action::Mkdir | Action::Mknod | Action::Symlink => {
                demand.kind = Kind::Change;
                demand.set(NAMES, true);
            }
            Action::Chmod
            | Action::Chown
            | Action::Utimes
            | Action::SetAttribute
            | Action::RemoveAttribute => demand.kind = Kind::Change,
            _ => {}
        }
        (demand, None)
    }

    fn open(&mut self, op: &CallOp, mut demand: Demand, file: FileId) -> Demand {
        let given = op.call.get(Field::Flags).unwrap_or(O_CREAT | O_TRUNC);
        let size = op.call.unsigned(Field::Size);
        let is_known = self.histories.contains_key(&file);
        let may_be_new = given & O_CREAT != 0 && op.entries.iter().any(|entry| entry.changed);
        let is_new = given & O_TMPFILE == O_TMPFILE
            || may_be_new && !is_known && size.map_or(given & (O_EXCL | O_TRUNC) != 0, |n| n == 0);
        if is_new || given & O_TRUNC != 0 && !demand.has(RAW) {
            let history = self.histories.entry(file).or_default();
            history.resize(0);
            history.is_replaced = !is_new;
            history.is_unlinked = given & O_TMPFILE == O_TMPFILE;
            demand = Demand { kind: Kind::Discard, bytes: u64::MAX, ..demand };
            demand.set(NAMES, is_new);
        } else if size.is_some() && !demand.has(DIRECTORY) {
            self.histories.entry(file).or_default().size = size;
        }
        if op.call.get(Field::FileSystem) == Some(TMPFS_MAGIC) {
            self.histories.entry(file).and_modify(|history| history.is_in_memory = true);
        }
        demand
    }

    fn sync(&mut self, op: &CallOp, whole: Demand, file: FileId) -> Demand {
        let given = op.call.get(Field::Flags).unwrap_or(0);
        let mut demand = Demand { kind: Kind::Sync, ..whole };
        match op.call.sys {
            Sys::Syncfs => demand.kind = Kind::SyncFileSystem,
            Sys::SyncFileRange | Sys::SyncFileRange2 => {
                demand = with_range(demand, op);
                let waits = given & (SYNC_FILE_RANGE_WAIT_AFTER | SYNC_FILE_RANGE_WAIT_BEFORE);
                match (given & SYNC_FILE_RANGE_WRITE, waits) {
                    (0, 0) => demand.kind = Kind::Look,
                    (_, 0) | (1.., SYNC_FILE_RANGE_WAIT_BEFORE) => {
                        demand.kind = Kind::StartWriteback
                    }
                    _ => demand.set(AWAITS_WRITEBACK, true),
                }
            }
            Sys::Msync if given & MS_SYNC == 0 => demand.kind = Kind::Look,
            Sys::Msync => demand.set(SYNCS_DATA | MAPPED, true),
            Sys::Fdatasync => demand.set(SYNCS_DATA, true),
            _ => demand.set(SYNCS_DATA | SYNCS_TIMES, true),
        }
        if let Some(linker) = self.linker.as_mut().filter(|_| demand.has(SYNCS_DATA)) {
            let dirty =
                self.histories.get_mut(&file).map(|past| std::mem::take(&mut past.unsynced));
            linker.explain_sync(&mut demand, op.start..op.finish, dirty.unwrap_or_default());
        }
        demand
    }

    fn advise(&mut self, op: &CallOp, demand: Demand, file: FileId) -> Demand {
        let mut demand = with_range(demand, op);
        let history = self.histories.entry(file).or_default();
        let pattern = match op.call.get(Field::Command).unwrap_or(POSIX_FADV_WILLNEED) {
            POSIX_FADV_WILLNEED => {
                demand.kind = Kind::Prefetch;
                demand.bytes = demand.bytes.min(LARGEST);
                demand.file_pages = file_pages(history.size);
                // Only the BPF recorder counts fetches, and it says nothing of a call that made none.
                if let Some(bytes @ 1..) = op.call.unsigned(Field::Fetched) {
                    demand.set(OBSERVED | COLD | RANDOM, true);
                    history.fetch(&mut demand, bytes);
                }
                None
            }
            POSIX_FADV_DONTNEED => {
                history.evict(&demand.pages());
                demand.kind = Kind::Evict;
                None
            }
            POSIX_FADV_NORMAL => Some(0),
            POSIX_FADV_RANDOM => Some(RANDOM),
            POSIX_FADV_SEQUENTIAL => Some(SEQUENTIAL),
            _ => None,
        };
        self.advice.extend(op.first.open.map(|open| open.id).zip(pattern));
        demand
    }

    /// The demand of an async request that has not ended, and perhaps never will in this trace.
    pub fn submitted(&mut self, op: &CallOp) -> Option<Demand> {
        let file = op.write.or(op.read).map(|side| side.file).or(op.first.open)?;
        file.kind.is_storage().then(|| Demand { sys: op.call.sys as u16, ..self.on(file) })
    }

    pub fn fault(&mut self, file: &OpenFile, fault: &Fault) -> Demands {
        let mut read = Demand {
            kind: Kind::Read,
            offset: fault.offset,
            bytes: fault.bytes.clamp(1, LARGEST),
            op: op_number(Some(Op::Fault)),
            sys: Sys::Other as u16,
            ..self.on(file)
        };
        let history = self.histories.entry(file.file).or_default();
        read.flags |= MAPPED | history.mapping_advice;
        read.file_pages = file_pages(history.size);
        let write = fault.write.then(|| {
            let mut write = Demand { kind: Kind::Write, op: 0, ..read };
            // The page lies within the file, whatever size the trace last showed.
            let end = write.offset.saturating_add(write.bytes);
            history.size = history.size.map(|size| size.max(end));
            history.write(&mut write);
            if self.linker.is_some() {
                history.unsynced.insert(&write.pages());
            }
            write
        });
        let fetched = fault.fetched.or(fault.major.map(|major| u64::from(major) * fault.bytes));
        self.warm_pages += history.read(&mut read, fetched);
        read.set(MORE, write.is_some());
        (read, write)
    }
}

/// The longest that a call on cached data is taken to compute, if the trace does not show sleeps.
pub fn most_work(demand: &Demand) -> Nanos {
    let moves = matches!(demand.kind, Kind::Read | Kind::Write) && !demand.has(DIRECT);
    Nanos(30_000 + if moves { demand.bytes / 2 } else { 0 })
}
