//! Puts records in time order.
//!
//! Each file of a set is in order, so a set is merged. A stream has each CPU's records in runs
//! that come up to seconds late, so it passes through a window that sorts it.

use super::{Feed, Next, Record, RecordReader, Set, Window, note};
use crate::{Error, Input};
use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque, binary_heap::PeekMut};
use std::time::Duration;

/// blktrace empties its buffers twice a second, so a pipe that is quiet for this long is drained.
const QUIET: Duration = Duration::from_secs(2);
const MOST_NOTES: usize = 4096;

/// One file's records, with times that can be sorted by.
///
/// `blkparse -d` shifts the times of events and not those of notes, so a note's time is lowered
/// to that of the event after it.
struct Member {
    feed: Feed,
    ready: VecDeque<Record>,
    last_time: u64,
    /// A clock note's own time, and the time of day that it gives.
    clock: Option<(u64, u64)>,
}

impl Member {
    fn new(feed: Feed) -> Member {
        Member { feed, ready: VecDeque::new(), last_time: 0, clock: None }
    }

    #[inline]
    fn next(&mut self) -> Result<Next, Error> {
        if let Some(record) = self.ready.pop_front() {
            return Ok(Next::Record(record));
        }
        match self.feed.next(|| QUIET)? {
            Next::Record(record) if record.is_aside() => self.place_notes(record),
            Next::Record(record) => {
                self.last_time = record.time;
                Ok(Next::Record(record))
            }
            other => Ok(other),
        }
    }

    fn place_notes(&mut self, first: Record) -> Result<Next, Error> {
        self.ready.push_back(first);
        while self.ready.len() < MOST_NOTES && self.ready.back().is_some_and(Record::is_aside) {
            let Next::Record(record) = self.feed.next(|| QUIET)? else { break };
            if !record.is_aside() {
                self.last_time = record.time;
            }
            self.ready.push_back(record);
        }
        for record in &mut self.ready {
            if record.is_aside() && record.code == note::CLOCK {
                self.clock = self.clock.or(record.wall_clock().map(|wall| (record.time, wall)));
            }
            record.time = record.time.min(self.last_time);
        }
        self.next()
    }

    /// Writes the next record over `head`, however long it takes to come; false at the end.
    #[inline]
    fn wait(&mut self, head: &mut Record) -> Result<bool, Error> {
        let mut next = if self.ready.is_empty() && self.feed.buffered(head) {
            if !head.is_aside() {
                self.last_time = head.time;
                return Ok(true);
            }
            self.place_notes(std::mem::take(head))?
        } else {
            Next::Idle
        };
        while let Next::Idle = next {
            next = self.next()?;
        }
        let Next::Record(record) = next else { return Ok(false) };
        *head = record;
        Ok(true)
    }
}

/// The records of a set, a merged file or a stream, in time order.
pub struct Ordered {
    members: Vec<Member>,
    /// For a set: each member's next record, and the members by its time.
    heads: Vec<Record>,
    queue: BinaryHeap<Reverse<(u64, usize)>>,
    window: Window,
    set: Option<Set>,
}

impl Ordered {
    /// Reads `input`, and the rest of its set if it has a member's name.
    pub fn open(input: Input) -> Result<Ordered, Error> {
        let path = input.path.clone().filter(|path| super::set::member_name(path).is_some());
        let set = path.as_deref().and_then(Set::find);
        let others = set.iter().flat_map(|set| set.members.values());
        let others = others.filter(|other| Some(*other) != path.as_ref());
        let mut inputs: Vec<_> =
            others.map(|other| Input::open(other, &input.progress)).collect::<Result<_, _>>()?;
        inputs.push(input);
        // Equal times come out in the same order whichever member was named.
        inputs.sort_by(|a, b| a.path.cmp(&b.path));
        let readers = inputs.into_iter().map(RecordReader::new);
        Ordered::of(readers.map(Feed::new).collect(), set)
    }

    /// Merges inputs that are each in order, and that never keep their reader waiting.
    pub(crate) fn merge(inputs: Vec<Input>) -> Result<Ordered, Error> {
        Ordered::of(inputs.into_iter().map(RecordReader::new).map(Feed::stored).collect(), None)
    }

    fn of(feeds: Vec<Feed>, set: Option<Set>) -> Result<Ordered, Error> {
        let window = Window::new(feeds.iter().any(Feed::is_pipe));
        let mut members: Vec<Member> = feeds.into_iter().map(Member::new).collect();
        let (mut heads, mut queue) = (vec![Record::default(); members.len()], BinaryHeap::new());
        if members.len() > 1 {
            for (at, (member, head)) in members.iter_mut().zip(&mut heads).enumerate() {
                if member.wait(head)? {
                    queue.push(Reverse((head.time, at)));
                }
            }
        }
        Ok(Ordered { members, heads, queue, window, set })
    }

    /// The next record.
    #[inline]
    pub fn read(&mut self) -> Result<Next, Error> {
        if let [only] = &mut self.members[..] {
            return self.window.next(|| only.next());
        }
        let mut record = Record::default();
        Ok(if self.merge_into(&mut record)? { Next::Record(record) } else { Next::End })
    }

    /// Writes the next record over `record`, however long it takes to come; false at the end.
    #[inline]
    pub(crate) fn wait(&mut self, record: &mut Record) -> Result<bool, Error> {
        let [only] = &mut self.members[..] else { return self.merge_into(record) };
        loop {
            match self.window.next(|| only.next())? {
                Next::Record(next) => {
                    *record = next;
                    return Ok(true);
                }
                Next::Idle => {}
                Next::End => return Ok(false),
            }
        }
    }

    #[inline]
    fn merge_into(&mut self, record: &mut Record) -> Result<bool, Error> {
        let Some(mut first) = self.queue.peek_mut() else { return Ok(false) };
        let (member, head) = (&mut self.members[first.0.1], &mut self.heads[first.0.1]);
        std::mem::swap(record, head);
        if member.wait(head)? {
            first.0.0 = head.time;
        } else {
            PeekMut::pop(first);
        }
        Ok(true)
    }

    /// The set that is being read.
    pub fn set(&self) -> Option<&Set> {
        self.set.as_ref()
    }

    /// The time of day at the records' `time`, in nanoseconds since the Unix epoch.
    pub fn wall_clock(&self, time: u64) -> Option<u64> {
        let (noted, wall) = self.members.iter().find_map(|member| member.clock)?;
        Some(wall.saturating_add(time.saturating_sub(noted)))
    }

    /// Once the end is reached: a complaint for each file that stops in the middle of a record.
    pub fn take_cut_off(&mut self) -> Vec<Error> {
        self.members.iter_mut().filter_map(|member| member.feed.take_cut_off()).collect()
    }
}
