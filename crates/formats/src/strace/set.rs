//! The files of `strace -ff`, one a thread, merged by the times at which their calls finish.
//!
//! A file is open only while its thread lives. Where times tie or are missing, a child runs before
//! its parent goes on, since it can rely only on what was done before it was made.

use super::batch::{Batch, Kind};
use super::feed::{DAY, Feed};
use super::line::{Naming, Stamp};
use super::names::note_flags;
use super::runs;
use super::survey::Dialect;
use super::{BLOCK, first_batch};
use crate::{Error, Input, Progress};
use iotape_model::units::counted;
use iotape_model::{Action, Arch, Bytes, Sys};
use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

const SMALL_BLOCK: usize = 16 << 10;
/// How many of the largest files get a worker thread.
const MOST_WORKERS: usize = 4;
const COMPRESSED: [&[u8]; 3] = [b".gz", b".zst", b".xz"];

/// The prefix and the thread in a name like `trace.123` or `trace.123.gz`.
pub(crate) fn split_name(path: &Path) -> Option<(PathBuf, u32)> {
    let name = path.as_os_str().as_bytes();
    let name = COMPRESSED.iter().find_map(|suffix| name.strip_suffix(*suffix)).unwrap_or(name);
    let dot = memchr::memrchr(b'.', name)?;
    let digits =
        str::from_utf8(&name[dot + 1..]).ok().filter(|digits| !digits.starts_with(['0', '+']))?;
    let tid = digits.parse().ok().filter(|&tid| tid <= 1 << 22)?;
    Some((OsStr::from_bytes(&name[..dot]).into(), tid))
}

/// The files that have this prefix, in the order of their threads' ids.
pub(super) fn members(prefix: &Path) -> Vec<(u32, PathBuf)> {
    let directory =
        prefix.parent().filter(|directory| *directory != Path::new("")).unwrap_or(Path::new("."));
    let names = directory.read_dir().into_iter().flatten().flatten().map(|entry| entry.file_name());
    let mut members: Vec<_> = names
        .filter_map(|name| {
            let (stem, tid) = split_name(name.as_ref())?;
            (Some(stem.as_os_str()) == prefix.file_name())
                .then(|| (tid, prefix.with_file_name(name)))
        })
        .filter(|(_, path)| path.is_file())
        .collect();
    members.sort();
    members.dedup_by_key(|(tid, _)| *tid);
    // No program that strace starts has so low an id: `run.1` and `run.2` are separate traces.
    if let Some((1 | 2, path)) = members.first()
        && opening(path).is_ok_and(|batch| starts_program(&batch))
    {
        members.clear();
    }
    members
}

fn opening(path: &Path) -> Result<Batch, Error> {
    Ok(first_batch(Input::open(path, &Arc::default())?, 2048, Some(Arch::HOST))?.0)
}

fn starts_program(batch: &Batch) -> bool {
    batch.records.first().is_some_and(|record| record.sys == Sys::Execve)
}

struct Member {
    /// Among members that start at one time, the lowest goes first.
    precedence: (bool, usize),
    tid: u32,
    path: PathBuf,
    start: u64,
    size: u64,
    feed: Option<Box<Feed>>,
}

pub(super) struct Set {
    members: Vec<Member>,
    dialect: Dialect,
    progress: Arc<Progress>,
    /// Members that are not open yet, by start.
    unborn: BTreeSet<(u64, (bool, usize), usize)>,
    /// Open members by the time of their next record, then the youngest first.
    ready: BinaryHeap<(Reverse<u64>, usize, usize)>,
    /// The member whose record was given last, and its place in the order of birth.
    current: Option<(usize, usize)>,
    /// A file at least this large gets a worker thread.
    large: u64,
    /// The place where a compressed member stopped short.
    pub cut: Option<(String, u64)>,
    /// The first member's warning that the clock stepped.
    pub step_warning: Option<String>,
    /// That files of other runs were left out.
    pub run_warning: Option<String>,
    pub unknown_flags: BTreeSet<Bytes>,
}

impl Set {
    /// The set, and the first lines of the file that starts it; `None` if no file has a call.
    ///
    /// Of several runs, it is that of the `named` thread, or else the latest.
    pub fn open(
        files: Vec<(u32, PathBuf)>,
        named: Option<u32>,
        progress: &Arc<Progress>,
    ) -> Result<Option<(Set, Batch)>, Error> {
        let mut members = Vec::new();
        let mut clock = None;
        for (tid, path) in files {
            let batch = opening(&path)?;
            let dialect = Dialect::of(&batch);
            if batch.block.is_empty() || dialect.naming == Naming::Column {
                continue;
            }
            let stamped = batch.records.iter().find(|record| record.leader.stamp != Stamp::None);
            let start =
                stamped.filter(|_| !dialect.clock.relative).map_or(0, |record| record.leader.nanos);
            clock = clock.or(stamped.map(|record| record.leader.stamp));
            let size = path.metadata().map_or(0, |metadata| metadata.len());
            let precedence = (!starts_program(&batch), members.len());
            members.push(Member { precedence, tid, path, start, size, feed: None });
        }
        carry_past_highest_id(&mut members);
        if clock == Some(Stamp::TimeOfDay) {
            carry_past_midnight(&mut members);
        }
        let run_warning = keep_one_run(&mut members, named)?;
        let Some(first) = members.iter().min_by_key(|member| (member.start, member.precedence))
        else {
            return Ok(None);
        };
        let (batch, _) = first_batch(Input::open(&first.path, &Arc::default())?, BLOCK, None)?;
        let mut dialect = Dialect::of(&batch);
        if dialect.clock.relative {
            // Each counts from the line before it in whichever file that went to.
            (dialect.clock, dialect.coarse) = (Default::default(), true);
            members.iter_mut().for_each(|member| member.start = 0);
        }
        let mut sizes: Vec<u64> = members.iter().map(|member| member.size).collect();
        sizes.sort_by_key(|&size| Reverse(size));
        let set = Set {
            unborn: members
                .iter()
                .enumerate()
                .map(|(index, member)| (member.start, member.precedence, index))
                .collect(),
            large: sizes.get(MOST_WORKERS).map_or(0, |size| size + 1).max(4 * BLOCK as u64),
            members,
            dialect,
            progress: progress.clone(),
            ready: BinaryHeap::new(),
            current: None,
            cut: None,
            step_warning: None,
            run_warning,
            unknown_flags: BTreeSet::new(),
        };
        Ok(Some((set, batch)))
    }

    pub fn dialect(&self) -> Dialect {
        self.dialect
    }

    pub fn len(&self) -> usize {
        self.members.len()
    }

    /// The feed whose current record is next.
    pub fn advance(&mut self) -> Result<Option<&Feed>, Error> {
        if let Some((rank, index)) = self.current.take() {
            if let Some(child) = self.child_of(index) {
                self.start(child)?;
            }
            self.step(rank, index)?;
        }
        while let Some(&(start, _, index)) = self.unborn.first()
            && self.ready.peek().is_none_or(|&(Reverse(next), ..)| start < next)
        {
            self.start(index)?;
        }
        let Some((_, rank, index)) = self.ready.pop() else { return Ok(None) };
        self.current = Some((rank, index));
        Ok(self.members[index].feed.as_deref())
    }

    /// The member that this one's current record made.
    fn child_of(&self, index: usize) -> Option<usize> {
        let record = self.members[index].feed.as_ref()?.record();
        let child = record.outcome.value().filter(|_| record.sys.action() == Action::Clone)?;
        self.members.binary_search_by_key(&child, |member| member.tid.into()).ok()
    }

    fn start(&mut self, index: usize) -> Result<(), Error> {
        let member = &mut self.members[index];
        if !self.unborn.remove(&(member.start, member.precedence, index)) {
            return Ok(());
        }
        let workers = usize::from(member.size >= self.large);
        let input = Input::open(&member.path, &self.progress)?;
        let name = input.name.clone();
        let size = if workers > 0 { BLOCK } else { SMALL_BLOCK };
        let (batch, blocks) = first_batch(input, size, Some(self.dialect.arch))?;
        let mut feed = Feed::new(name, batch, Some(blocks), workers)?;
        feed.tid = Some(member.tid);
        feed.clock = self.dialect.clock;
        (feed.clock.now, feed.clock.midnight) = (member.start, member.start / DAY * DAY);
        member.feed = Some(Box::new(feed));
        self.step(self.members.len() - self.unborn.len(), index)
    }

    fn step(&mut self, rank: usize, index: usize) -> Result<(), Error> {
        let Some(feed) = &mut self.members[index].feed else { return Ok(()) };
        if !feed.advance()? {
            if feed.cut {
                self.cut = Some((feed.name.clone(), feed.line_number()));
            }
            self.step_warning = self.step_warning.take().or_else(|| feed.step_warning());
            note_flags(&mut self.unknown_flags, std::mem::take(&mut feed.unknown_flags));
            self.members[index].feed = None;
            return Ok(());
        }
        let record = feed.record();
        // A clone takes effect, and a descriptor is free again, before the call returns.
        let early = matches!(record.sys.action(), Action::Clone | Action::Close);
        let lasts = record.kind == Kind::Call && !self.dialect.coarse && !early;
        let time =
            record.leader.nanos.saturating_add(record.duration.filter(|_| lasts).unwrap_or(0));
        self.ready.push((Reverse(time), rank, index));
        Ok(())
    }
}

/// Drops the members that other runs of strace left behind, and gives a warning if there are any.
fn keep_one_run(members: &mut Vec<Member>, named: Option<u32>) -> Result<Option<String>, Error> {
    let files = members.iter().map(|member| runs::File {
        tid: member.tid,
        path: &member.path,
        start: member.start,
        starts_program: !member.precedence.0,
    });
    let starts = runs::later_starts(files.collect())?;
    let named = members.iter().find(|member| Some(member.tid) == named);
    let run_of = |member: &Member| starts.partition_point(|&start| start <= member.start);
    let (run, all) = (named.map_or(starts.len(), run_of), members.len());
    members.retain(|member| run_of(member) == run);
    Ok((members.len() < all).then(|| {
        let files = counted((all - members.len()) as u64, "file");
        format!(
            "left out {files} of other runs of strace -ff; name a file of a run to read that run"
        )
    }))
}

/// Ids start again from the bottom once they reach the kernel's limit.
fn carry_past_highest_id(members: &mut [Member]) {
    let highest = members.last().map_or(0, |member| member.tid).max(1 << 15);
    if let Some(last_low) =
        members.windows(2).position(|pair| pair[1].tid - pair[0].tid > highest / 2)
    {
        let count = members.len();
        members[..=last_low].iter_mut().for_each(|member| member.precedence.1 += count);
    }
}

/// The trace began after the longest time of day in which no thread did.
fn carry_past_midnight(members: &mut [Member]) {
    let mut starts: Vec<u64> = members.iter().map(|member| member.start).collect();
    starts.sort_unstable();
    if let Some(pair) = starts.windows(2).find(|pair| pair[1] - pair[0] > DAY / 2) {
        members
            .iter_mut()
            .filter(|member| member.start < pair[1])
            .for_each(|member| member.start += DAY);
    }
}
