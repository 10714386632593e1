//! Who else used a call's device while the call waited for it.
//!
//! Any untraced process can be a competitor. So can a traced one that runs another program at the
//! same time, as in a recording of the whole machine. A server's own workers are none.

use super::linker::Piece;
use super::parts::{length, merged};
use super::processes::{Processes, owner_of};
use super::{Explanation, Link, Role};
use foldhash::HashMap;
use iotape_model::units::Size;
use iotape_model::{BlockOp, BlockRequest, Bytes, Device, Nanos, Pid};
use std::cmp::Reverse;
use std::ops::Range;

/// The most competitors that are listed for one call.
const LISTED: usize = 8;
/// The most programs whose totals are kept.
const MOST_PROGRAMS: usize = 4096;
/// The most ids that are kept of a program's processes, and paths of its victims.
const MOST_NAMED: usize = 16;

/// Whose changes a commit carries is an estimate. The call's own could be this large, so no less of
/// the journal and metadata makes a competitor.
const ANY_COMMIT: u64 = 128 << 10;

/// Another process whose requests were on a call's device during the call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Competitor {
    /// The process. For writeback and the journal, the one that dirtied the pages.
    pub pid: Pid,
    /// Its name.
    pub name: Option<Bytes>,
    /// Its cgroup.
    pub cgroup: Option<Bytes>,
    /// The device; of stacked ones, that on which it moved the most.
    pub device: Device,
    /// The bytes of its requests that were completed during the call.
    pub bytes: u64,
    /// The number of those requests, before merging.
    pub requests: u64,
    is_traced: bool,
}

/// The processes of one name in one cgroup.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Program {
    /// Their name.
    pub name: Option<Bytes>,
    /// Their cgroup.
    pub cgroup: Option<Bytes>,
    is_traced: bool,
}

impl Competitor {
    fn program(&self) -> Program {
        Program { name: self.name.clone(), cgroup: self.cgroup.clone(), is_traced: self.is_traced }
    }
}

/// A program that calls waited behind, and what it did in the whole trace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Neighbour {
    /// The program.
    pub program: Program,
    /// The first few of its processes that calls waited behind.
    pub pids: Vec<Pid>,
    /// Whether there were more.
    pub more_pids: bool,
    /// The name of the device on which the slowest of those calls waited.
    pub device: Bytes,
    /// The bytes that it read from that device.
    pub bytes_read: u64,
    /// The bytes that it wrote to it, with its writeback and its share of the journal.
    pub bytes_written: u64,
    /// The number of calls that waited behind it.
    pub calls: u64,
    /// The time that they waited.
    pub time: Nanos,
    /// From the start of the first to the end of the last.
    pub during: Range<Nanos>,
    /// A few of their files, starting with that of the slowest.
    pub paths: Vec<Bytes>,
}

impl Neighbour {
    /// What it did, such as `wrote 1.9 GiB to nvme0n1`. It is safe to print.
    pub fn load(&self) -> String {
        let (read, written, device) = (self.bytes_read, self.bytes_written, &self.device);
        match (Size(read), Size(written)) {
            (Size(0), Size(0)) => format!("sent flushes or discards to {device}"),
            (_, bytes) if read < written / 10 || read == 0 => format!("wrote {bytes} to {device}"),
            (bytes, _) if written < read / 10 || written == 0 => {
                format!("read {bytes} from {device}")
            }
            (read, written) => format!("read {read} and wrote {written} on {device}"),
        }
    }
}

/// A neighbour, while the trace is being read.
struct Blamed {
    neighbour: Neighbour,
    device: Device,
    longest: Nanos,
}

#[derive(Default)]
pub(super) struct Neighbours {
    pub processes: Processes,
    /// The bytes that each program read and wrote on each device.
    moved: HashMap<(Program, Device), [u64; 2]>,
    blamed: HashMap<Program, Blamed>,
    /// The process that the latest request was for, and the last completion for any other.
    latest: (Option<Pid>, Nanos),
    other_completed: Nanos,
}

impl Neighbours {
    pub(super) fn request(&mut self, request: &BlockRequest) {
        let Some(completed) = request.left_device() else { return };
        for part in &request.parts {
            let Some(pid) = owner_of(part) else { continue };
            if self.latest.0 != Some(pid) {
                self.other_completed = self.latest.1;
            }
            self.latest = (Some(pid), self.latest.1.max(completed));
            let is_traced = self.processes.is_traced(pid, part.time);
            let process = self.processes.entry(pid);
            if process.name.is_none() && part.owner.is_none() {
                process.name = part.name.clone();
            }
            let program =
                Program { name: process.name.clone(), cgroup: process.cgroup.clone(), is_traced };
            let direction = match request.op {
                BlockOp::Read => 0,
                BlockOp::Write => 1,
                _ => continue,
            };
            if self.moved.len() >= MOST_PROGRAMS {
                self.forget_the_slight();
            }
            let moved = &mut self.moved.entry((program, request.device)).or_default()[direction];
            *moved = moved.saturating_add(request.bytes.min(part.bytes.into()));
        }
    }

    #[cold]
    fn forget_the_slight(&mut self) {
        let sum = |[read, written]: &[u64; 2]| read.saturating_add(*written);
        let mut sums: Vec<u64> = self.moved.values().map(sum).collect();
        let median = *sums.select_nth_unstable(MOST_PROGRAMS / 2).1;
        self.moved.retain(|_, moved| sum(moved) > median);
    }

    /// Whether a request for another process than this has completed since `start`.
    #[inline]
    pub(super) fn may_compete(&self, pid: Pid, start: Nanos) -> bool {
        start < if self.latest.0 == Some(pid) { self.other_completed } else { self.latest.1 }
    }

    /// Fills in a call's competitors from the pieces on its devices, and the one that it waited behind.
    pub(super) fn compete<'a>(
        &self,
        call: &mut Explanation,
        pieces: impl Iterator<Item = &'a Piece>,
    ) {
        let pieces: Vec<&Piece> = pieces.collect();
        let is_record = |link: &Link| link.op == BlockOp::Write && link.role != Role::Data;
        let is_rivals = |piece: &&&Piece| piece.process.is_some_and(|pid| self.competes(pid, call));
        let records = pieces.iter().filter(is_rivals).filter(|piece| is_record(&piece.link));
        let has_records = records.map(|piece| piece.link.bytes).sum::<u64>() > ANY_COMMIT;
        let mut loads: HashMap<(Device, Option<Pid>), (u64, u64)> = HashMap::default();
        let mut busy = Vec::new();
        for Piece { link, process, .. } in pieces {
            let counts = has_records || !is_record(link);
            let rival = process.filter(|&pid| counts && self.competes(pid, call));
            let (bytes, requests) = loads.entry((link.device, rival)).or_default();
            let has_data =
                matches!(link.op, BlockOp::Read | BlockOp::Write) && link.role != Role::Flush;
            (*bytes, *requests) = (*bytes + if has_data { link.bytes } else { 0 }, *requests + 1);
            busy.extend(
                rival.map(|_| {
                    link.queued.max(call.during.start)..link.completed.min(call.during.end)
                }),
            );
        }
        let mut all: Vec<Competitor> = Vec::new();
        for (&(device, pid), &(bytes, requests)) in &loads {
            let Some(pid) = pid else { continue };
            let process = self.processes.get(pid).cloned().unwrap_or_default();
            let is_traced = self.processes.is_traced(pid, call.during.start);
            let (name, cgroup) = (process.name, process.cgroup);
            all.push(Competitor { pid, name, cgroup, device, bytes, requests, is_traced });
        }
        all.sort_by_key(|one| (Reverse((one.bytes, one.requests)), one.pid, one.device));
        let mut listed = foldhash::HashSet::default();
        all.retain(|one| listed.insert(one.pid));

        let mut programs: HashMap<Program, (u64, u64)> = HashMap::default();
        for one in &all {
            let (bytes, requests) = programs.entry(one.program()).or_default();
            (*bytes, *requests) = (*bytes + one.bytes, *requests + one.requests);
        }
        let whole = loads.values().fold((0, 0), |sum, one| (sum.0 + one.0, sum.1 + one.1));
        programs.retain(|_, load| matters(*load, whole));
        all.retain(|one| programs.contains_key(&one.program()));
        let Some(device) = all.first().map(|one| one.device) else { return };
        let theirs = programs.values().fold((0, 0), |sum, one| (sum.0 + one.0, sum.1 + one.1));
        let rest = loads.get(&(device, None)).copied().unwrap_or_default();
        let waited = call.parts.on_device();
        let is_behind = waited.0 >= call.duration().0 / 2
            && length(&merged(busy)).0 >= waited.0 / 2
            && (theirs.0 > rest.0 || theirs.1 >= 2 * rest.1);
        let busiest = programs.into_iter().map(|(program, load)| (load, program)).max();
        call.behind = busiest.map(|(_, program)| program).filter(|_| is_behind);
        // The program that is blamed comes first, even if another has the busiest single process.
        all.sort_by_cached_key(|one| Some(one.program()) != call.behind);
        all.truncate(LISTED);
        all.shrink_to_fit();
        call.competitors = all;
    }

    fn competes(&self, pid: Pid, call: &Explanation) -> bool {
        let name = |pid| self.processes.get(pid).and_then(|process| process.name.as_ref());
        pid != call.pid
            && (!self.processes.is_traced(pid, call.during.start)
                || name(pid) != call.process.as_ref()
                    && !self.processes.had_ended(pid, call.during.start))
    }

    /// Counts a selected call against the program that it waited behind.
    pub(super) fn blame(&mut self, call: &Explanation) {
        let (Some(program), Some(first)) = (&call.behind, call.competitors.first()) else { return };
        if self.blamed.len() >= MOST_PROGRAMS && !self.blamed.contains_key(program) {
            let least =
                self.blamed.iter().map(|(program, one)| (one.neighbour.time, program)).min();
            least.map(|(_, program)| program.clone()).and_then(|least| self.blamed.remove(&least));
        }
        let new = || Neighbour {
            program: program.clone(),
            pids: Vec::new(),
            more_pids: false,
            device: Bytes::default(),
            bytes_read: 0,
            bytes_written: 0,
            calls: 0,
            time: Nanos::ZERO,
            during: call.during.clone(),
            paths: Vec::new(),
        };
        let new = || Blamed { neighbour: new(), device: first.device, longest: Nanos::ZERO };
        let Blamed { neighbour, device, longest } =
            self.blamed.entry(program.clone()).or_insert_with(new);
        neighbour.calls += 1;
        neighbour.time += call.parts.on_device();
        neighbour.during.start = neighbour.during.start.min(call.during.start);
        neighbour.during.end = neighbour.during.end.max(call.during.end);
        for one in call.competitors.iter().take_while(|one| one.program() == *program) {
            if !neighbour.pids.contains(&one.pid) {
                neighbour.more_pids |= neighbour.pids.len() == MOST_NAMED;
                neighbour.pids.extend((!neighbour.more_pids).then_some(one.pid));
            }
        }
        let is_slowest = call.duration() > *longest;
        if is_slowest {
            (*longest, *device) = (call.duration(), first.device);
            neighbour.paths.retain(|path| Some(path) != call.path.as_ref());
        }
        if let Some(path) = call.path.as_ref().filter(|path| !neighbour.paths.contains(path)) {
            neighbour
                .paths
                .insert(if is_slowest { 0 } else { neighbour.paths.len() }, path.clone());
            neighbour.paths.truncate(MOST_NAMED);
        }
    }

    /// The programs that calls waited behind, the worst first.
    pub(super) fn blamed(&self, name_of: impl Fn(Device) -> Bytes) -> Vec<Neighbour> {
        let complete = |Blamed { neighbour, device, .. }: &Blamed| {
            let moved = self.moved.get(&(neighbour.program.clone(), *device));
            let [bytes_read, bytes_written] = moved.copied().unwrap_or_default();
            Neighbour { device: name_of(*device), bytes_read, bytes_written, ..neighbour.clone() }
        };
        let mut all: Vec<Neighbour> = self.blamed.values().map(complete).collect();
        all.sort_by(|a, b| (b.time, &a.program).cmp(&(a.time, &b.program)));
        all
    }
}

/// Whether a program's bytes and requests are more than a trifle beside all that the devices did.
fn matters((bytes, requests): (u64, u64), (all_bytes, all_requests): (u64, u64)) -> bool {
    bytes > all_bytes / 50 || requests >= (all_requests / 10).max(8)
}
