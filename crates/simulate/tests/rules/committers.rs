//! A model of threads that commit to one log. It gives both a recording on storage of one latency
//! and the true run time on another.

use crate::tape::{MAIN, Tape};
use std::collections::VecDeque;

#[derive(Clone, Copy, PartialEq)]
pub enum Commits {
    /// The first in the queue syncs for all who are in it.
    InGroups,
    /// Each syncs for itself, under a mutex.
    InTurn,
    /// The main thread syncs for all who are in the queue.
    ByWriter,
}

/// A thread, and since when it has waited.
type Waiter = (u32, u64);

pub const THREADS: u32 = 6;
pub const EACH: u64 = 100;

/// Each thread sleeps for up to `pause` before each commit. Gives the tape and the time of its end.
pub fn run(commits: Commits, pause: u64, latency: u64) -> (Tape, u64) {
    let mut tape = Tape::new(THREADS + 1);
    let mut pauses =
        Vec::from_iter((0..=THREADS + 1).map(|tid| fastrand::Rng::with_seed(tid.into())));
    let mut left = [EACH; THREADS as usize + 2];
    // Who comes when, who waits, and the leader, start and members of a sync.
    let mut coming = Vec::new();
    let mut queue = VecDeque::<Waiter>::new();
    let mut sync: Option<(u32, u64, Vec<Waiter>)> = None;
    let (mut free, mut last_leader, mut idle_since) =
        (Vec::from_iter(MAIN + 1..=THREADS + 1), MAIN, 0);
    for now in 0.. {
        if let Some((leader, _, members)) = sync.take_if(|(_, start, _)| *start + latency == now) {
            for &(tid, since) in members.iter().filter(|&&(tid, _)| tid != leader) {
                tape.futex(tid, since, now, tid.into(), leader);
            }
            free.extend(members.iter().map(|&(tid, _)| tid));
            (last_leader, idle_since) = (leader, now);
        }
        for tid in free.drain(..) {
            if left[tid as usize] == 0 {
                tape.exit(tid, now);
                continue;
            }
            left[tid as usize] -= 1;
            let end = now + pauses[tid as usize].u64(1..=pause);
            tape.nap(tid, now, end);
            coming.push((tid, end));
        }
        queue.extend(coming.extract_if(.., |&mut (_, time)| time == now));
        match queue.front() {
            Some(&(first, since)) if sync.is_none() => {
                let leader = if commits == Commits::ByWriter { MAIN } else { first };
                if leader == MAIN && idle_since < now {
                    tape.futex(MAIN, idle_since, now, 1, first);
                } else if leader != MAIN && since < now {
                    tape.futex(first, since, now, first.into(), last_leader);
                }
                tape.append(leader, now).sync(leader, now, now + latency);
                let count = if commits == Commits::InTurn { 1 } else { queue.len() };
                sync = Some((leader, now, queue.drain(..count).collect()));
            }
            None if sync.is_none() && coming.is_empty() => {
                return (tape, now);
            }
            _ => {}
        }
    }
    unreachable!("the threads run out of commits")
}
