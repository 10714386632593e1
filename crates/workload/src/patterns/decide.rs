//! Turns the counts of the census and the survey into readings.

use super::census::Census;
use super::roles::Roles;
use super::survey::{Survey, Use};
use super::{Assumption, Channel, Clients, Inference, Log, Part, Pool, Reading, Scope, Syncer};
use crate::{CallClass, Dependency, Graph};
use iotape_model::{FileId, Nanos};
use std::collections::BTreeMap;

/// Fewer calls or messages than this show no pattern.
const ENOUGH: u64 = 20;
/// The logs, and the semaphores, that progress counters are left for. Those used most get them.
const MOST_SHARED: usize = (Dependency::COUNTERS - Dependency::THREADS) / 2 - 2;
/// Threads that start this soon after the first of them has ended were still started together.
const START_UP: Nanos = Nanos(5_000_000);
/// What a client on the same machine takes for its next request, where the trace does not show it.
const USUAL_TURNAROUND: Nanos = Nanos(50_000);

pub struct Evidence<'a> {
    pub graph: &'a Graph,
    pub census: Census,
    pub roles: Roles,
    pub survey: Survey,
    pub without: &'a [&'a str],
}

/// How the syncs of one file are made.
#[derive(Clone, Copy, PartialEq)]
enum Syncs {
    Independent,
    Locked,
    Shared(Syncer),
}

/// The most likely way, and the others that the trace allows.
#[derive(Clone, Copy)]
struct Finding {
    likely: Syncs,
    fastest: Syncs,
    slowest: Syncs,
}

impl Finding {
    fn certain(syncs: Syncs) -> Finding {
        Finding { likely: syncs, fastest: syncs, slowest: syncs }
    }
}

/// Which end of what the trace leaves open a reading takes.
#[derive(Clone, Copy, PartialEq)]
enum Lean {
    Likely,
    Fastest,
    Slowest,
}

impl Evidence<'_> {
    pub fn decide(&self) -> Inference {
        let synced = self.uses().filter_map(|(scope, class, syncs)| match (scope, class) {
            (Scope::File(file), CallClass::Sync) => Some((file, self.judge_syncs(file, syncs)?)),
            _ => None,
        });
        let files = Vec::from_iter(synced.take(MOST_SHARED / 2));
        let [likely, fastest, slowest] =
            [Lean::Likely, Lean::Fastest, Lean::Slowest].map(|lean| self.read(&files, lean));
        let is_open = |(_, finding): &&(FileId, Finding)| finding.fastest != finding.slowest;
        let open = files.iter().find(is_open);
        let differs = |other: &Reading| {
            open.is_some() || other.locks != likely.locks || other.pools != likely.pools
        };
        let has_mutex = !likely.mutexes.is_empty() || !likely.locks.is_empty();
        let found = [
            ("pool", !likely.pools.is_empty() || !likely.child_pools.is_empty()),
            ("lock", has_mutex),
            ("group-commit", !likely.logs.is_empty()),
            ("event-loop", likely.threads.iter().any(|part| part.channel.is_some())),
            ("server", likely.clients.is_some()),
        ];
        Inference {
            others: [fastest, slowest].into_iter().filter(differs).collect(),
            open_file: open.and_then(|(file, _)| self.graph.named.paths.get(file).cloned()),
            found: found.iter().filter(|(_, is_found)| *is_found).map(|&(name, _)| name).collect(),
            likely,
        }
    }

    fn is_on(&self, pattern: &str) -> bool {
        !self.without.contains(&pattern)
    }

    /// The survey's counts, those with the most calls first.
    fn uses(&self) -> impl Iterator<Item = (Scope, CallClass, &Use)> {
        let mut uses = Vec::from_iter(&self.survey.uses);
        uses.sort_unstable_by_key(|&(&key, it)| (std::cmp::Reverse(it.calls), key));
        uses.into_iter().map(|(&(scope, class), it)| (scope, class, it))
    }

    /// Whether a role's threads carry a runtime's tasks. Their waits are then the runtime's search
    /// for work, and what the tasks wait for is not in the trace.
    fn is_runtime(&self, role: usize) -> bool {
        self.roles.members[role].iter().any(|&thread| self.census.threads[thread].shares_poll_set)
    }

    fn judge_syncs(&self, file: FileId, syncs: &Use) -> Option<Finding> {
        const LEADER: Syncs = Syncs::Shared(Syncer::Leader);
        let finding = match self.graph.named.assumed.get(&file) {
            Some(Assumption::Lock) => Finding::certain(Syncs::Locked),
            Some(Assumption::Independent | Assumption::Pool) => {
                Finding::certain(Syncs::Independent)
            }
            Some(Assumption::GroupCommit) if syncs.is_shared => Finding::certain(LEADER),
            Some(Assumption::GroupCommit) => {
                Finding::certain(self.judge_one_syncer(syncs)?.fastest)
            }
            None if syncs.calls < ENOUGH => return None,
            None if !syncs.is_shared => self.judge_one_syncer(syncs)?,
            // A clock's readings on two CPUs can make calls overlap that did not.
            None if syncs.overlaps * 50 > syncs.calls => return None,
            None if syncs.roles.iter().any(|&role| self.is_runtime(role)) => {
                Finding::certain(Syncs::Locked)
            }
            None => {
                let commits = &syncs.commits;
                let shared = commits.batches + commits.served;
                // A thread that was served may lead the next group at once, and so look unserved.
                let (likely, is_certain) = if shared > 0 && shared * 5 >= commits.unserved {
                    (LEADER, shared >= 5 && shared * 2 >= commits.unserved)
                } else if commits.unserved >= 3 {
                    (Syncs::Locked, commits.unserved >= ENOUGH * shared.max(1))
                } else if syncs.handovers >= 10 * ENOUGH {
                    (Syncs::Locked, true)
                } else {
                    (if syncs.handovers > 0 { LEADER } else { Syncs::Independent }, false)
                };
                // A few meetings may have been about something else.
                let is_exclusive = shared + commits.unserved >= 5 || syncs.handovers >= ENOUGH;
                let fastest = if is_exclusive { LEADER } else { Syncs::Independent };
                let open = Finding { likely, fastest, slowest: Syncs::Locked };
                if is_certain { Finding::certain(likely) } else { open }
            }
        };
        let is_off = match finding.likely {
            Syncs::Shared(_) => !self.is_on("group-commit"),
            Syncs::Locked => !self.is_on("lock"),
            Syncs::Independent => false,
        };
        (!is_off).then_some(finding)
    }

    /// A file that one thread syncs: for the threads that wait for it, or for its own clients.
    fn judge_one_syncer(&self, syncs: &Use) -> Option<Finding> {
        let commits = &syncs.commits;
        let waits: u64 = commits.waits.values().sum();
        let replies = self.census.threads[syncs.caller].replies;
        let (syncer, is_certain) = if commits.waits.len() >= 2 && 2 * waits >= syncs.calls {
            let commits_per_sync = waits as f64 / syncs.calls as f64;
            (Syncer::Writer { commits_per_sync }, commits.batches >= 3)
        } else if replies >= ENOUGH && commits.waits.is_empty() {
            (Syncer::EventLoop, commits.gathered >= 3)
        } else {
            return None;
        };
        let shared = Finding::certain(Syncs::Shared(syncer));
        // Many a server with one thread syncs for each request, whatever is waiting.
        let likely = if syncer == Syncer::EventLoop { Syncs::Independent } else { shared.likely };
        Some(if is_certain {
            shared
        } else {
            Finding { likely, slowest: Syncs::Independent, ..shared }
        })
    }

    fn read(&self, files: &[(FileId, Finding)], lean: Lean) -> Reading {
        let part = |&role: &usize| Part { role, ..Part::default() };
        let mut reading =
            Reading { threads: self.roles.of.iter().map(part).collect(), ..Reading::default() };
        // The roles whose waits for storage are now a log's or a lock's.
        let mut queued = vec![false; self.roles.members.len()];
        for &(file, finding) in files {
            let syncs = &self.survey.uses[&(Scope::File(file), CallClass::Sync)];
            let mut roles = syncs.roles.clone();
            match [finding.likely, finding.fastest, finding.slowest][lean as usize] {
                Syncs::Independent => continue,
                Syncs::Locked => add_lock(&mut reading, Scope::File(file), CallClass::Sync, 1),
                Syncs::Shared(syncer) => {
                    let often = syncs.commits.waits.iter().filter(|&(_, &waits)| waits >= 3);
                    roles.extend(often.map(|(&thread, _)| self.roles.of[thread]));
                    reading.log_of.insert(file, reading.logs.len());
                    reading.logs.push(Log { roles: roles.iter().copied().collect(), syncer });
                }
            }
            roles.into_iter().for_each(|role| queued[role] = true);
        }
        if self.is_on("lock") {
            self.add_locks(&mut reading, &mut queued, lean);
            reading.mutexes.clone_from(&self.census.mutexes);
        }
        for (role, members) in self.roles.members.iter().enumerate() {
            let contends = self.is_on("lock") && self.contends(role, queued[role]);
            members.iter().for_each(|&thread| reading.threads[thread].contends = contends);
            if self.is_on("pool") && !queued[role] {
                self.add_pool(&mut reading, role, lean);
            }
        }
        for &(parent, places) in self.graph.child_pools.iter().filter(|_| self.is_on("pool")) {
            if reading.semaphores.len() < MOST_SHARED {
                reading.child_pools.insert(parent, reading.semaphores.len());
                reading.semaphores.push(places);
            }
        }
        if self.is_on("event-loop") {
            self.add_channels(&mut reading);
        }
        if self.is_on("server") && self.survey.clients.replies >= ENOUGH {
            self.add_clients(&mut reading);
        }
        reading
    }

    /// Adds a lock for the calls that never overlap, or only up to some number, while threads wait.
    fn add_locks(&self, reading: &mut Reading, queued: &mut [bool], lean: Lean) {
        for (scope, class, calls) in self.uses().filter(|(.., calls)| calls.is_shared) {
            let slow = calls.slow_calls();
            let is_judged = class == CallClass::Sync
                && (matches!(scope, Scope::File(_))
                    || calls.roles.iter().any(|&role| queued[role]));
            if is_judged
                || slow < ENOUGH
                || calls.roles.iter().any(|&role| self.is_runtime(role))
                || reading.semaphores.len() >= MOST_SHARED
            {
                continue;
            }
            let is_exclusive = calls.slow_overlaps() * 50 <= slow;
            let seats = if is_exclusive { 1 } else { calls.slow.len() };
            let threads: usize = calls.roles.iter().map(|&it| self.roles.members[it].len()).sum();
            // Left alone, threads are seldom all in a call at once; a limit is reached all the time.
            let is_limit = is_exclusive || seats < threads && calls.slow[seats - 1] * 2 >= slow;
            let is_contended = calls.handovers * 4 >= slow
                || is_exclusive
                    && lean == Lean::Slowest
                    && class == CallClass::Sync
                    && calls.handovers > 0;
            if is_limit && is_contended {
                add_lock(reading, scope, class, seats as u64);
                calls.roles.iter().for_each(|&role| queued[role] = true);
            }
        }
    }

    /// The slow calls of a role, and those among them that began during another of their class.
    fn slow_calls(&self, role: usize) -> (u64, u64) {
        let classes = [CallClass::Sync, CallClass::Write, CallClass::Read, CallClass::Other];
        let uses = classes.map(|class| self.survey.uses.get(&(Scope::Role(role), class)));
        let counts = uses.into_iter().flatten().map(|it| (it.slow_calls(), it.slow_overlaps()));
        counts.fold((0, 0), |sum, counts| (sum.0 + counts.0, sum.1 + counts.1))
    }

    /// Whether the waits of a role's threads for each other can go. They stay if the threads took
    /// turns for a reason that no log or lock stands for.
    fn contends(&self, role: usize, is_queued: bool) -> bool {
        let (slow, overlaps) = self.slow_calls(role);
        if self.is_runtime(role) {
            !is_queued && slow >= ENOUGH && overlaps * 3 >= slow
        } else {
            is_queued || slow < ENOUGH || overlaps * 50 > slow
        }
    }

    fn add_pool(&self, reading: &mut Reading, role: usize, lean: Lean) {
        let Some(backlog) = self.survey.backlogs.get(&role) else { return };
        let threads = &self.roles.members[role];
        let all = || threads.iter().map(|&thread| &self.census.threads[thread]);
        let is_assumed = all().any(|thread| thread.is_assumed_pooled);
        let has_connections = all().any(|thread| {
            let received = thread.profile.get(&None).copied().unwrap_or(0);
            received >= ENOUGH
        });
        let are_processes = self.graph.threads[threads[0]].is_process;
        let last_start = all().filter(|it| it.calls() > 0).map(|it| it.life.0).max();
        let first_end = all().map(|it| it.life.1).min();
        let live_together =
            last_start <= first_end.map(|end| if are_processes { end } else { end + START_UP });
        let is_pool = live_together
            && !has_connections
            && all().map(|thread| thread.calls()).sum::<u64>()
                >= ENOUGH * threads.len().min(4) as u64
            && (!self.is_runtime(role) || self.contends(role, false));
        if all().any(|thread| thread.is_bound)
            || threads.contains(&crate::OUTSIDE)
            || !(is_pool || is_assumed)
        {
            return;
        }
        // Storage that never made a thread wait let the first few workers do all the jobs.
        let is_constant = is_assumed || lean == Lean::Fastest && self.slow_calls(role).0 < ENOUGH;
        let backlog = if is_constant { backlog.constant() } else { backlog.clone() };
        threads.iter().for_each(|&thread| reading.threads[thread].pool = Some(reading.pools.len()));
        reading.pools.push(Pool { threads: threads.clone(), backlog });
    }

    /// Gives a channel to the threads of one role that all take turns with one other thread.
    fn add_channels(&self, reading: &mut Reading) {
        let mut peers = BTreeMap::<(usize, usize), Vec<usize>>::new();
        for (thread, census) in self.census.threads.iter().enumerate() {
            let all: u64 = census.messages.values().flatten().sum();
            for (&other, &[sent, received]) in &census.messages {
                let takes_turns =
                    sent.min(received) >= ENOUGH / 2 && sent.abs_diff(received) <= sent / 4;
                if takes_turns && (sent + received) * 10 >= all * 9 {
                    peers.entry((other, self.roles.of[thread])).or_default().push(thread);
                }
            }
        }
        for ((event_loop, _), threads) in peers.into_iter().filter(|(_, threads)| threads.len() > 1)
        {
            let to_loop = reading.semaphores.len();
            if to_loop >= MOST_SHARED {
                return;
            }
            reading.semaphores.extend([0, 0]);
            let channel = Channel { event_loop, to_loop, from_loop: to_loop + 1 };
            threads.into_iter().for_each(|thread| reading.threads[thread].channel = Some(channel));
        }
    }

    fn add_clients(&self, reading: &mut Reading) {
        for (part, census) in reading.threads.iter_mut().zip(&self.census.threads) {
            part.serves = census.replies > 0;
        }
        let ((gaps, count), clients) = (&self.census.turnarounds, self.survey.clients);
        let turnaround =
            if 2 * count >= clients.replies { gaps.quantile(0.5) } else { USUAL_TURNAROUND };
        reading.clients = Some(Clients { turnaround, ..clients });
    }
}

fn add_lock(reading: &mut Reading, scope: Scope, class: CallClass, seats: u64) {
    reading.locks.insert((scope, class), reading.semaphores.len());
    reading.semaphores.push(seats);
}
