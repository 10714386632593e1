//! Matching calls with the block requests that were done while they ran.

use super::extents::Extents;
use super::{Evidence, Link, Role, Traffic};
use foldhash::{HashMap, HashSet};
use iotape_model::constants::{O_DIRECT, O_DSYNC};
use iotape_model::{
    Action, BlockOp, BlockRequest, Bytes, CallOp, Device, FileKind, Interface, Nanos, OpenFile,
    Pid, Queued, Tid, Transfer, block_flags,
};
use std::collections::VecDeque;
use std::ops::Range;

/// How many finished pieces are held for the calls that are still running.
pub const WINDOW: usize = 1 << 18;
/// How many of a thread's calls are held for the readahead that outlives them.
const RECENT_CALLS: usize = 1024;
/// How many pieces an async request chooses among.
const CANDIDATES: usize = 256;

/// One thread's part of a finished request.
struct Piece {
    link: Link,
    tid: Tid,
    pid: Option<Pid>,
    inode: Option<u64>,
    /// The latest completion up to this piece, which never falls along the window.
    reached: Nanos,
    owner: Option<(Bytes, Evidence)>,
    /// Whether an async request has taken it as its own.
    taken: bool,
}

impl Piece {
    fn link_to(&mut self, path: Option<&Bytes>, evidence: Evidence) -> Link {
        if self.owner.is_none() {
            self.owner = path.map(|path| (path.clone(), evidence));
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
    window: VecDeque<Piece>,
    recent: HashMap<Tid, VecDeque<(Range<Nanos>, Bytes)>>,
    /// The file that was last used under each inode number.
    inodes: HashMap<u64, (Device, Bytes)>,
    /// Pairs of a file system's device and a traced one that was seen to serve it.
    serves: HashSet<(Device, Device)>,
    extents: Extents,
    candidates: Vec<usize>,
}

impl Linker {
    pub fn request(&mut self, request: &BlockRequest) {
        let Some(completed) = request.completed else { return };
        let nobody = Queued {
            time: request.start(),
            tid: Tid(0),
            pid: None,
            name: None,
            sector: request.sector,
            bytes: request.bytes.try_into().unwrap_or(u32::MAX),
            inode: None,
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
            let owner = self.owner(request.device, part).map(|(path, how)| (path.clone(), how));
            let (tid, pid, inode) = (part.tid, part.pid, part.inode);
            self.window.push_back(Piece { link, tid, pid, inode, reached, owner, taken: false });
        }
    }

    /// The file whose pages a part carries, or else that of the finished call that queued it.
    fn owner(&self, device: Device, part: &Queued) -> Option<(&Bytes, Evidence)> {
        let carried = part.inode.and_then(|inode| self.inodes.get(&inode));
        let on_this_device =
            carried.filter(|(file_system, _)| self.is_served(*file_system, device));
        let of_call = || {
            let calls = self.recent.get(&part.tid)?;
            let (during, path) = calls.get(calls.partition_point(|call| call.0.end < part.time))?;
            (during.start <= part.time).then_some(path)
        };
        let observed = on_this_device.map(|(_, path)| path).or_else(of_call);
        // A file reports its partition and a request its disk, which mostly share a major number.
        let alike = carried.filter(|(file_system, _)| file_system.major == device.major);
        let inferred = alike.map(|(_, path)| (path, Evidence::Inferred));
        observed.map(|path| (path, Evidence::Observed)).or(inferred)
    }

    fn is_served(&self, file_system: Device, device: Device) -> bool {
        file_system == device || self.serves.contains(&(file_system, device))
    }

    /// Gives `sink` the oldest pieces' bytes, until only `held` pieces are left.
    pub fn settle(&mut self, held: usize, sink: &mut impl FnMut(Traffic)) {
        let settled = self.window.len().saturating_sub(held);
        for Piece { link, owner, .. } in self.window.drain(..settled) {
            if matches!(link.op, BlockOp::Read | BlockOp::Write) && link.bytes > 0 {
                sink(Traffic {
                    owner: owner.as_ref().map(|(path, evidence)| (path, *evidence)),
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

    pub fn fault(&mut self, tid: Tid, file: &OpenFile, during: Range<Nanos>) {
        self.note(file);
        self.queued_by(tid, &during, Some(&file.path), &mut Vec::new());
    }

    /// Adds to `links` the requests that a call waited for.
    pub fn call(&mut self, op: &CallOp, links: &mut Vec<Link>) {
        let path = op.file().map(|(path, _)| path);
        let moved = op.write.filter(|write| write.file.kind.is_storage()).or(op.read);
        let file = moved.map(|moved| moved.file).or(op.opened);
        let file = file.or(op.first.open.filter(|_| op.first.named.is_none()));
        if let Some(file) = file {
            self.note(file);
        }
        match (op.interface, moved) {
            (Interface::Call, _) => {
                self.queued_by(op.thread.tid, &(op.start..op.finish), path, links);
            }
            (_, Some(moved)) if has_flag(moved.file, O_DIRECT) => self.in_flight(op, moved, links),
            _ => {}
        }
        if let Some((file_system, _)) = file.and_then(|file| file.inode) {
            self.serves.extend(links.iter().map(|link| (file_system, link.device)));
        }
        let durable = op.call.action() == Action::Sync
            || op.write.is_some_and(|write| has_flag(write.file, O_DSYNC));
        if durable {
            self.on_behalf(op, file, links);
        }
    }

    fn note(&mut self, file: &OpenFile) {
        if let Some((device, inode)) = file.inode {
            self.inodes.insert(inode, (device, file.path.clone()));
        }
    }

    /// The places in the window of the pieces that were done during this time, and a few more.
    fn since(&self, start: Nanos) -> Range<usize> {
        let later = self.window.iter().rev().take_while(|piece| piece.reached > start).count();
        self.window.len() - later..self.window.len()
    }

    /// Links what a thread itself queued while it was held up.
    fn queued_by(
        &mut self,
        tid: Tid,
        during: &Range<Nanos>,
        path: Option<&Bytes>,
        links: &mut Vec<Link>,
    ) {
        for piece in self.window.range_mut(self.since(during.start)) {
            if piece.tid == tid && (during.start..=during.end).contains(&piece.link.queued) {
                let link = piece.link_to(path, Evidence::Observed);
                links.extend((link.completed <= during.end).then_some(link));
            }
        }
        if let Some(path) = path {
            let calls = self.recent.entry(tid).or_default();
            if calls.len() == RECENT_CALLS {
                calls.pop_front();
            }
            calls.push_back((during.clone(), path.clone()));
        }
    }

    /// Links a direct async request with the pieces that fit it best.
    fn in_flight(&mut self, op: &CallOp, moved: Transfer, links: &mut Vec<Link>) {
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
            links.push(piece.link_to(Some(&moved.file.path), Evidence::Inferred));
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
    /// writeback of its file, the journal, and flushes.
    fn on_behalf(&mut self, op: &CallOp, file: Option<&OpenFile>, links: &mut Vec<Link>) {
        let path = file.map(|file| &file.path);
        let inode = file.and_then(|file| file.inode);
        let own = links.len();
        for at in self.since(op.start) {
            let Piece { link, tid, inode: carried, .. } = self.window[at];
            let observed = tid == op.thread.tid && link.queued >= op.start;
            let same_device = match inode {
                Some((file_system, _)) => self.is_served(file_system, link.device),
                None => file.is_none() || links[..own].iter().any(|own| own.device == link.device),
            };
            let needed = match link.role {
                Role::Journal | Role::Flush => true,
                _ => file.is_none() || (carried.is_some() && carried == inode.map(|inode| inode.1)),
            };
            let linked = observed && (op.interface == Interface::Call || self.window[at].taken);
            let during = op.start < link.completed && link.completed <= op.finish;
            if same_device && needed && during && !linked && link.op != BlockOp::Read {
                links.push(self.window[at].link_to(path, Evidence::Inferred));
            }
        }
    }
}

fn has_flag(file: &OpenFile, flag: i64) -> bool {
    file.flags.is_some_and(|flags| flags & flag != 0)
}

fn role(request: &BlockRequest, part: &Queued) -> Role {
    const JOURNAL_THREADS: [&[u8]; 4] = [b"jbd2/", b"kjournald", b"btrfs-transacti", b"f2fs_ckpt"];
    let has = |bits| request.flags & bits == bits;
    let name = part.name.as_deref().unwrap_or_default();
    if request.op == BlockOp::Flush || (request.bytes == 0 && has(block_flags::PREFLUSH)) {
        Role::Flush
    } else if request.op == BlockOp::Write
        && (JOURNAL_THREADS.iter().any(|prefix| name.starts_with(prefix))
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
