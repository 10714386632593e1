//! Matching calls with the block requests that were done while they ran.

use super::extents::Extents;
use super::files::{Files, Owner};
use super::processes::owner_of;
use super::{Evidence, Link, Role, Traffic};
use foldhash::HashMap;
use iotape_model::constants::{O_DIRECT, O_DSYNC};
use iotape_model::{
    Action, BlockOp, BlockRequest, CallOp, Device, FileKind, Interface, Nanos, OpenFile, Pid,
    Queued, Sys, Tid, Transfer, Window, block_flags,
};
use std::collections::VecDeque;
use std::ops::Range;

/// How many finished pieces are held for the calls that are still running.
const WINDOW: usize = 1 << 18;
/// The same before the first call, since a trace of requests alone never has one.
const FIRST_WINDOW: usize = 1 << 11;
/// How many of a thread's calls are held for the readahead that outlives them.
const RECENT_CALLS: usize = 1024;
/// How many pieces an async request chooses among.
const CANDIDATES: usize = 256;

/// One thread's part of a finished request.
pub struct Piece {
    pub link: Link,
    pub tid: Tid,
    pid: Option<Pid>,
    /// The process that it is for, which need not be the one that queued it.
    pub process: Option<Pid>,
    pub inode: Option<u64>,
    pub throttled: bool,
    /// The latest completion up to this piece, which never falls along the window.
    reached: Nanos,
    owner: Option<(Owner, Evidence)>,
    /// Whether its bytes belong to what the user selected.
    kept: bool,
    /// Whether an async request has taken it as its own.
    taken: bool,
}

impl Piece {
    /// A call that is kept keeps every piece that it waited for. One that is not takes away only
    /// what it alone accounts for.
    fn link_to(&mut self, call: Option<&Owner>, evidence: Evidence) -> Link {
        let is_kept = call.is_some_and(|call| call.kept);
        let is_shared = self.link.role != Role::Data;
        if self.owner.is_none() || is_kept && is_shared && !self.kept {
            self.owner = call.map(|call| (call.clone(), evidence));
            self.kept = call.map_or(self.kept, |call| call.kept);
        } else if is_kept || self.link.op == BlockOp::Read {
            self.kept = is_kept;
        }
        Link { evidence, ..self.link }
    }

    fn place(&self) -> u64 {
        self.link.sector.0.wrapping_mul(512)
    }
}

/// The recent requests and calls.
#[derive(Default)]
pub struct Linker {
    /// The time that the user selected.
    pub selected: Window,
    has_calls: bool,
    window: VecDeque<Piece>,
    recent: HashMap<Tid, VecDeque<(Range<Nanos>, Owner)>>,
    pub files: Files,
    extents: Extents,
    candidates: Vec<usize>,
}

impl Linker {
    /// How many pieces are to be held.
    pub fn capacity(&self) -> usize {
        if self.has_calls { WINDOW } else { FIRST_WINDOW }
    }

    pub fn request(&mut self, request: &BlockRequest, selected: bool) {
        // A flush that follows a write is a request of its own.
        let Some(completed) = request.left_device() else { return };
        let nobody = Queued {
            time: request.start(),
            tid: Tid(0),
            pid: None,
            name: None,
            sector: request.sector,
            bytes: request.bytes.try_into().unwrap_or(u32::MAX),
            inode: None,
            owner: None,
            throttled: false,
        };
        let parts = if request.parts.is_empty() { &[nobody][..] } else { &request.parts };
        let reached = self.window.back().map_or(completed, |last| last.reached.max(completed));
        for part in parts {
            let link = Link {
                device: request.device,
                op: request.op,
                role: role(request, part),
                evidence: Evidence::Observed,
                sector: part.sector,
                bytes: request.bytes.min(part.bytes.into()),
                queued: part.time,
                issued: request.issued.unwrap_or(part.time),
                completed,
            };
            let (owner, kept) = self
                .owner(request, part)
                .map_or((None, selected), |(owner, how, kept)| (Some((owner, how)), kept));
            let (tid, pid, inode) = (part.tid, part.pid, part.inode);
            self.window.push_back(Piece {
                link,
                tid,
                pid,
                process: owner_of(part),
                inode,
                throttled: part.throttled,
                reached,
                owner,
                kept,
                taken: false,
            });
        }
    }

    /// The file whose pages a part carries, or else that of the finished call that queued it, and
    /// whether the part is kept.
    fn owner(&self, request: &BlockRequest, part: &Queued) -> Option<(Owner, Evidence, bool)> {
        let is_write = request.op != BlockOp::Read;
        let carried =
            part.inode.and_then(|inode| self.files.carried(inode, request.device, is_write));
        let call = self.recent.get(&part.tid).and_then(|calls| {
            let (during, call) = calls.get(calls.partition_point(|call| call.0.end < part.time))?;
            (during.start <= part.time).then_some(call)
        });
        match (carried, call) {
            (Some((file, Evidence::Observed)), Some(call)) => {
                let kept = call.kept || is_write && file.kept && self.selected.contains(part.time);
                Some((file.clone(), Evidence::Observed, kept))
            }
            (_, Some(call)) => Some((call.clone(), Evidence::Observed, call.kept)),
            (Some((file, how)), None) => {
                Some((file.clone(), how, file.kept && self.selected.contains(part.time)))
            }
            (None, None) => None,
        }
    }

    /// Gives `sink` the oldest pieces' bytes, until only `held` pieces are left.
    pub fn settle(&mut self, held: usize, sink: &mut impl FnMut(Traffic)) {
        let settled = self.window.len().saturating_sub(held);
        for Piece { link, owner, kept, .. } in self.window.drain(..settled) {
            if kept && matches!(link.op, BlockOp::Read | BlockOp::Write) && link.bytes > 0 {
                sink(Traffic {
                    owner: owner.as_ref().map(|(owner, evidence)| (&owner.path, *evidence)),
                    device: link.device,
                    write: link.op == BlockOp::Write,
                    role: link.role,
                    time: link.queued,
                    bytes: link.bytes,
                });
            }
        }
    }

    pub fn forget(&mut self, tid: Tid) {
        self.recent.remove(&tid);
    }

    pub fn fault(
        &mut self,
        tid: Tid,
        file: &OpenFile,
        during: Range<Nanos>,
        write: bool,
        kept: bool,
    ) {
        self.has_calls = true;
        let owner = self.files.note(file, write, kept);
        self.queued_by(tid, &during, Some(&owner), None, &mut Vec::new());
    }

    /// Adds to `links` the requests that a call waited for.
    pub fn call(&mut self, op: &CallOp, kept: bool, links: &mut Vec<Link>) {
        self.has_calls = true;
        let written = op.write.filter(|write| write.file.kind.is_storage());
        let moved = written.or(op.read);
        let file = moved.map(|moved| moved.file).or(op.opened);
        let file = file.or(op.first.open.filter(|_| op.first.named.is_none()));
        let is_sync = op.call.action() == Action::Sync;
        let owner = match file {
            Some(file) if is_sync => Some(self.files.note_sync(file, kept)),
            Some(file) => Some(self.files.note(file, written.is_some(), kept)),
            None => op.file().map(|(path, _)| Owner { path: path.clone(), kept }),
        };
        let source = op.read.filter(|read| written.is_some() && read.file.kind.is_storage());
        let source = source.map(|read| self.files.note(read.file, false, kept));
        match (op.interface, moved) {
            (Interface::Call, _) => {
                let during = op.start..op.finish;
                self.queued_by(op.thread.tid, &during, owner.as_ref(), source.as_ref(), links);
            }
            (_, Some(moved)) if moved.file.has_flag(O_DIRECT) => {
                self.in_flight(op, moved, owner.as_ref(), links)
            }
            _ => {}
        }
        // A copy's requests can be for either side's device.
        if let Some((file_system, _)) =
            file.and_then(|file| file.inode).filter(|_| source.is_none())
        {
            links.iter().for_each(|link| self.files.learn(file_system, link.device));
        }
        if is_sync || op.write.is_some_and(|write| write.file.has_flag(O_DSYNC)) {
            self.on_behalf(op, file, owner.as_ref(), links);
        }
    }

    /// The devices that a call may have waited for, given its links; `None` stands for all.
    pub fn devices_of(&self, op: &CallOp, links: &[Link]) -> Option<Vec<Device>> {
        let files = [op.read, op.write].into_iter().flatten().map(|side| side.file);
        let mut files =
            files.chain(op.opened).chain(op.first.open.filter(|_| op.first.named.is_none()));
        let file_system = match op.file() {
            Some((path, _)) => {
                files.find_map(|file| Some(file.inode?.0)).or_else(|| self.files.mounted_at(path))
            }
            None if op.call.action() == Action::Sync => return None,
            None => None,
        };
        let mut devices: Vec<Device> = links.iter().map(|link| link.device).collect();
        devices.extend(file_system.into_iter().flat_map(|one| self.files.servers_of(one)));
        devices.sort();
        devices.dedup();
        Some(devices)
    }

    /// The pieces on these devices that were completed during this time.
    pub fn completed<'a>(
        &'a self,
        devices: &'a Option<Vec<Device>>,
        during: &'a Range<Nanos>,
    ) -> impl Iterator<Item = &'a Piece> {
        self.window.range(self.since(during.start)).filter(|Piece { link, .. }| {
            (during.start < link.completed && link.completed <= during.end)
                && devices.as_ref().is_none_or(|devices| devices.contains(&link.device))
        })
    }

    /// The last piece on these devices that was completed during this time.
    pub fn last_completed<'a>(
        &'a self,
        devices: &'a Option<Vec<Device>>,
        during: &Range<Nanos>,
    ) -> Option<&'a Piece> {
        let end = self.window.partition_point(|piece| piece.reached <= during.end);
        let within =
            self.window.range(..end).rev().take_while(|piece| piece.reached > during.start);
        within.take(CANDIDATES).find(|piece| {
            devices.as_ref().is_none_or(|devices| devices.contains(&piece.link.device))
        })
    }

    /// The places in the window of the pieces that were done during this time, and a few more.
    fn since(&self, start: Nanos) -> Range<usize> {
        let later = self.window.iter().rev().take_while(|piece| piece.reached > start).count();
        self.window.len() - later..self.window.len()
    }

    /// Links what a thread itself queued while it was held up. A copy's reads are its `source`'s.
    fn queued_by(
        &mut self,
        tid: Tid,
        during: &Range<Nanos>,
        owner: Option<&Owner>,
        source: Option<&Owner>,
        links: &mut Vec<Link>,
    ) {
        for piece in self.window.range_mut(self.since(during.start)) {
            if piece.tid == tid && (during.start..=during.end).contains(&piece.link.queued) {
                let source = source.filter(|_| piece.link.op == BlockOp::Read);
                let link = piece.link_to(source.or(owner), Evidence::Observed);
                links.extend((link.completed <= during.end).then_some(link));
            }
        }
        if let Some(owner) = owner {
            let calls = self.recent.entry(tid).or_default();
            if calls.len() == RECENT_CALLS {
                calls.pop_front();
            }
            calls.push_back((during.clone(), owner.clone()));
        }
    }

    /// Links a direct async request with the pieces that fit it best.
    fn in_flight(
        &mut self,
        op: &CallOp,
        moved: Transfer,
        owner: Option<&Owner>,
        links: &mut Vec<Link>,
    ) {
        let direction = if op.write.is_some() { BlockOp::Write } else { BlockOp::Read };
        let asked = moved.asked.unwrap_or(moved.bytes);
        let inode = moved.file.inode.filter(|_| moved.file.kind == FileKind::Regular);
        let fits = |piece: &Piece| {
            (piece.tid == op.thread.tid || piece.pid == Some(op.thread.pid))
                && !piece.taken
                && (piece.link.op, piece.link.role) == (direction, Role::Data)
                && piece.link.queued >= op.start
                && piece.link.completed <= op.finish
                && piece.link.bytes <= asked
                && piece.inode.zip(inode).is_none_or(|(carried, own)| carried == own.1)
        };
        let mut candidates = std::mem::take(&mut self.candidates);
        candidates.clear();
        candidates.extend(self.since(op.start).filter(|&at| fits(&self.window[at])));
        candidates.sort_by_key(|&at| self.window[at].link.queued);
        candidates.truncate(CANDIDATES);
        // A request's pieces are queued one after another, so the rest follow the first.
        let first = self.likeliest(&candidates, moved);
        let mut left = moved.bytes;
        for &at in &candidates[first..] {
            let piece = &mut self.window[at];
            if left == 0 {
                break;
            }
            left = left.saturating_sub(piece.link.bytes);
            piece.taken = true;
            links.push(piece.link_to(owner, Evidence::Inferred));
        }
        self.candidates = candidates;
    }

    /// Which of the candidates lies where the transfer starts; the earliest, if nothing tells.
    fn likeliest(&mut self, candidates: &[usize], moved: Transfer) -> usize {
        let Some(offset) = moved.offset else { return 0 };
        let mut best = (0, 0);
        for (index, &at) in candidates.iter().enumerate() {
            let shift = self.window[at].place().wrapping_sub(offset);
            if shift == 0 && moved.file.kind == FileKind::BlockDevice {
                return index;
            }
            let votes = self.extents.vote(moved.file.file, shift);
            if votes > best.1 {
                best = (index, votes);
            }
        }
        best.0
    }

    /// Links what other threads queued and a call that makes data durable must wait for: the
    /// writeback of its file or file system, the journal, and flushes.
    fn on_behalf(
        &mut self,
        op: &CallOp,
        file: Option<&OpenFile>,
        owner: Option<&Owner>,
        links: &mut Vec<Link>,
    ) {
        let syncs_all = file.is_none() || op.call.sys == Sys::Syncfs;
        let inode = file.and_then(|file| file.inode);
        let own = links.len();
        for at in self.since(op.start) {
            let Piece { link, tid, inode: carried, .. } = self.window[at];
            let observed = tid == op.thread.tid && link.queued >= op.start;
            let same_device = match inode {
                Some((file_system, _)) => self.files.serves(link.device, file_system).is_some(),
                None => file.is_none() || links[..own].iter().any(|own| own.device == link.device),
            };
            let needed = match link.role {
                Role::Journal | Role::Flush => true,
                _ => syncs_all || (carried.is_some() && carried == inode.map(|inode| inode.1)),
            };
            let linked = observed && (op.interface == Interface::Call || self.window[at].taken);
            let during = op.start < link.completed && link.completed <= op.finish;
            if same_device && needed && during && !linked && link.op != BlockOp::Read {
                links.push(self.window[at].link_to(owner, Evidence::Inferred));
            }
        }
    }
}

/// Whether a thread of this name writes a file system's journal.
pub fn is_journal_thread(name: &[u8]) -> bool {
    const PREFIXES: [&[u8]; 4] = [b"jbd2/", b"kjournald", b"btrfs-transacti", b"f2fs_ckpt"];
    PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

fn role(request: &BlockRequest, part: &Queued) -> Role {
    let has = |bits| request.flags & bits == bits;
    let name = part.name.as_deref().unwrap_or_default();
    if request.op == BlockOp::Flush || (request.bytes == 0 && has(block_flags::PREFLUSH)) {
        Role::Flush
    } else if request.op == BlockOp::Write
        && (is_journal_thread(name)
            // XFS writes its log from any thread, and always like this.
            || has(block_flags::META | block_flags::FUA))
    {
        Role::Journal
    } else if has(block_flags::META) {
        Role::Metadata
    } else {
        Role::Data
    }
}
