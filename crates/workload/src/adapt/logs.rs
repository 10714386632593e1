//! Group commit. A commit needs a sync that starts after it does, and one sync serves all the
//! commits that are waiting when it starts.
//!
//! Some commits made the sync in the recording, and the others waited for theirs. Of those that
//! wait together here, one of the first kind leads and the rest skip their syncs. If there is none,
//! a thread repeats the log's last write and sync. A leader makes its write only once it is its
//! turn, as a program does: an earlier one would leave its sync nothing to do.

use crate::patterns::Syncer;
use crate::{Call, CallClass, Dependency, Edges, FileOp, Node, NodeKind, Op, PathOp};

/// One thread's commit.
#[derive(Clone, Copy, Default)]
pub struct Commit {
    pub log: usize,
    /// Whether it made a sync in the recording. If not, `edge` is what ended its wait there.
    pub has_sync: bool,
    pub edge: Dependency,
    /// The number of the sync that will serve it; 0 until it has joined the queue.
    needs: u64,
    may_lead: bool,
}

impl Commit {
    pub fn with_own_sync(log: usize) -> Commit {
        Commit { log, has_sync: true, ..Commit::default() }
    }

    pub fn follower(log: usize, edge: Dependency) -> Commit {
        Commit { log, edge, ..Commit::default() }
    }
}

/// What a commit does next.
pub enum Turn {
    Served,
    /// It makes the sync, and then calls [`LogState::end_sync`].
    Lead,
    /// It waits until this many syncs have ended, and asks again.
    Wait(u64),
    /// The same, but it asks sooner if the writer passes the sync that served it in the recording.
    WaitForWriter(u64),
}

#[derive(Default)]
pub struct LogState {
    started: u64,
    ended: u64,
    /// Whether the next sync has a leader that brings its own call, and one that would repeat one.
    has_leader: bool,
    has_stand_in: bool,
    is_repeating: bool,
    /// Whether the last sync has started, and the one who makes it has yet to wake.
    is_unclaimed: bool,
    /// The last write and sync, while their open files are sure to be as they were then.
    write: Option<Node<'static>>,
    sync: Option<Node<'static>>,
    /// With a writer: the commits that wait, those that it has served, and its syncs so far.
    waiting: u64,
    served: u64,
    passed: u64,
}

impl LogState {
    pub fn next_turn(&mut self, commit: &mut Commit, syncer: Syncer) -> Turn {
        if commit.needs == 0 {
            commit.needs = self.started + 1;
            match syncer {
                Syncer::Writer { .. } if !commit.has_sync => {
                    self.waiting += 1;
                    return Turn::WaitForWriter(commit.needs);
                }
                // It skips its syncs while more commits are served than were by then in the recording.
                Syncer::Writer { commits_per_sync } => {
                    self.passed += 1;
                    if self.served as f64 >= self.passed as f64 * commits_per_sync {
                        return Turn::Served;
                    }
                }
                Syncer::Leader | Syncer::EventLoop => {}
            }
        }
        let is_appointed = commit.may_lead && commit.has_sync != self.is_repeating;
        if is_appointed && self.started == commit.needs && std::mem::take(&mut self.is_unclaimed) {
            return Turn::Lead;
        }
        if self.started < commit.needs && !commit.may_lead {
            let taken = if commit.has_sync { &mut self.has_leader } else { &mut self.has_stand_in };
            commit.may_lead = !std::mem::replace(taken, true);
        }
        if self.ended >= commit.needs {
            Turn::Served
        } else if self.started >= commit.needs
            || !commit.may_lead
            || !commit.has_sync && self.has_leader
        {
            Turn::Wait(commit.needs)
        } else if self.started > self.ended {
            Turn::Wait(self.started)
        } else {
            self.start_sync();
            Turn::Lead
        }
    }

    /// Joins the queue, if that makes a commit with a sync of its own the next leader.
    pub fn reserve(&mut self, log: usize) -> Option<Commit> {
        let commit =
            Commit { needs: self.started + 1, may_lead: true, ..Commit::with_own_sync(log) };
        (!std::mem::replace(&mut self.has_leader, true)).then_some(commit)
    }

    fn start_sync(&mut self) {
        self.is_repeating = !self.has_leader;
        (self.has_leader, self.has_stand_in) = (false, false);
        self.started += 1;
        self.served += std::mem::take(&mut self.waiting);
    }

    /// Gives the number of syncs that have ended. The next one starts at once for those who wait, so
    /// those whom this one has served cannot slip into it while its leader wakes.
    pub fn end_sync(&mut self) -> u64 {
        (self.ended, self.is_repeating) = (self.started, false);
        self.is_unclaimed = self.has_leader || self.has_stand_in;
        if self.is_unclaimed {
            self.start_sync();
        }
        self.ended
    }

    /// Keeps a write or sync that is about to be made, so that it can be repeated.
    pub fn keep(&mut self, node: &Node) {
        let NodeKind::Call { call: call @ Call { op: Op::File { file, op }, .. } } = node.kind
        else {
            return;
        };
        let call = Call { traced: false, lenient: true, op: Op::File { file, op }, ..call };
        let copy = Node { kind: NodeKind::Call { call }, edges: Edges(&[]), ..*node };
        match op {
            FileOp::Write { transfer } if call.recorded.value() == Some(transfer.count as i64) => {
                self.write = Some(copy)
            }
            FileOp::Sync { .. } => self.sync = Some(copy),
            _ => {}
        }
    }

    pub fn kept(&self, class: CallClass) -> Option<Node<'static>> {
        self.sync.and(if class == CallClass::Write { self.write } else { self.sync })
    }

    /// Forgets the kept calls. If one is being repeated, gives the sync to wait for.
    pub fn disturb(&mut self) -> Option<u64> {
        (self.write, self.sync) = (None, None);
        self.is_repeating.then_some(self.started)
    }
}

/// Whether a call on a log's file may close a descriptor of it, move one, or make it shorter.
pub fn is_disturbed_by(node: &Node) -> bool {
    let NodeKind::Call { call } = node.kind else { return false };
    !matches!(
        call.op,
        Op::File { op: FileOp::Read { .. } | FileOp::Advise { .. } | FileOp::Sync { .. }, .. }
            | Op::Path { op: PathOp::Stat { .. }, .. }
    )
}
